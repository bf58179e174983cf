"""What the call does to the environment, and when it refuses.

call.py environment    it sets what weft_run sets, and only once
call.py late MODULE    it refuses after that import, and changes nothing
"""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import weft_ucp


def of_child(*prefix: object) -> dict[bytes, bytes]:
    listing = subprocess.run([*prefix, "env", "-0"], capture_output=True, check=True).stdout
    entries = dict(entry.split(b"=", 1) for entry in listing.split(b"\0") if entry)
    return {name: entries[name] for name in entries.keys() - {b"_", b"PWD", b"SHLVL"}}


def environment() -> None:
    os.environb.update({b"OMPI_MCA_pml": b"ob1", b"UCX_NOTE": b"a 'b'\n\xff=$c"})
    expected = of_child(weft_ucp.PREFIX / "bin/weft_run")
    for _ in range(2):
        weft_ucp.enable()
        assert of_child() == expected
    assert expected[b"OMPI_MCA_pml"] == b"ob1" and b"libucp" in expected[b"LD_PRELOAD"]


def late(module: str) -> None:
    importlib.import_module(module)
    before = dict(os.environ)
    try:
        weft_ucp.enable()
    except weft_ucp.TooLateError as error:
        print(error)
    assert os.environ == before
    assert str(weft_ucp.PREFIX) not in Path("/proc/self/maps").read_text()


{"environment": environment, "late": late}[sys.argv[1]](*sys.argv[2:])
