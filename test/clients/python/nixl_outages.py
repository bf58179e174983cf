"""An agent reads from one on another host and writes to it, again and again.

usage: nixl_outages.py PYTHON_ON_THAT_HOST FOLDER
"""

import multiprocessing
import sys

import nixl_blocks
from nixl_blocks import Process, read_and_write
from rounds import rounds

# Short rounds, so that an outage meets many transfers.
nixl_blocks.BLOCKS //= 8
nixl_blocks.SLOTS //= 8

if __name__ == "__main__":
    origin = Process("origin")
    multiprocessing.set_executable(sys.argv[1])
    target = Process("target")
    origin.meet(*target.introduction())
    for _ in rounds(sys.argv[2]):
        read_and_write(origin, target)
    origin.leave()
    target.leave()
    print("outages passed")
