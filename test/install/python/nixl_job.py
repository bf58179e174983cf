"""An agent that switched by the call and one in its child read and write each other.

NIXL comes into sight only after the call, as when a notebook installs it.
"""

import os
import sys

import weft_ucp

if __name__ == "__main__":
    weft_ucp.enable()
    print("switched:", os.getpid())
    sys.path.append(sys.argv[1])
    import nixl_blocks

    parent, child = nixl_blocks.Agent("parent"), nixl_blocks.Process("child")
    parent.name = "parent"
    for origin, target in (parent, child), (child, parent):
        origin.meet(*target.introduction())
        nixl_blocks.read_and_write(origin, target)
    child.leave()
    print("the job passed")
