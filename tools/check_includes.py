#!/usr/bin/env python3
"""Checks that the includes of the given sources point one way between the folders of src/."""

import re
import sys
from collections.abc import Iterator
from pathlib import PurePosixPath

# Each folder, and those that it builds on. It may include them, and all that they may include.
# A folder can name only those above it in this table, so there can be no circle.
ROOMS: dict[str, list[str]] = {
    "ucs": [],
    "ucs/containers": ["ucs"],
    "ucs/log": ["ucs/containers"],
    "ucs/sys": ["ucs/log"],
    "ucs/config": ["ucs/sys"],
    "ucs/memory": ["ucs/sys"],
    "uct": ["ucs/config", "ucs/memory"],
    "uct/wireup": ["uct"],
    "uct/self": ["uct"],
    "uct/sm": ["uct/wireup"],
    "uct/tcp": ["uct/wireup"],
    "uct/ib": ["uct"],
    "uct/rdmacm": ["uct/wireup"],
    "uct/cuda": ["uct"],
    "uct/cuda_copy": ["uct/cuda"],
    "uct/cuda_ipc": ["uct/cuda"],
    "ucp": ["uct"],
    "ucp/context": ["ucp"],
    "ucp/session": ["ucp"],
    "ucp/core": ["ucp/context", "ucp/session", "uct/wireup"],
    "ucp/transfer": ["ucp/core"],
    "ucp/tag": ["ucp/transfer"],
    "ucp/am": ["ucp/transfer"],
    "ucp/stream": ["ucp/transfer"],
    "ucp/rma": ["ucp/transfer"],
    "ucp/api": ["ucp/tag", "ucp/am", "ucp/stream", "ucp/rma"],
    "compat/ucs": ["ucs/config"],
    "compat": ["compat/ucs"],
    "compat/dlopen": ["ucs"],
}

INCLUDE = re.compile(r'#\s*include\s+"(.+)/[^/]+"')


def visible_rooms() -> dict[str, set[str]]:
    visible: dict[str, set[str]] = {}
    for room, below in ROOMS.items():
        visible[room] = {room}.union(*(visible[each] for each in below))
    return visible


def faults_in(path: str, visible: dict[str, set[str]]) -> Iterator[str]:
    room = str(PurePosixPath(path).parent.relative_to("src"))
    if room not in visible:
        yield f"{path}: {room} has no place in {sys.argv[0]}"
        return
    with open(path, encoding="utf-8") as source:
        for number, line in enumerate(source, 1):
            match = INCLUDE.match(line)
            if match and match[1] not in visible[room]:
                yield f"{path}:{number}: {room} may not include from {match[1]}"


def main() -> int:
    visible = visible_rooms()
    faults = [fault for path in sys.argv[1:] for fault in faults_in(path, visible)]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
