"""The commands that pip and conda put on PATH. Each becomes the program of its name."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from . import PREFIX


def _become(name: str) -> NoReturn:
    # As it starts, Python ignores these signals and may set LC_CTYPE. A job must inherit neither.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    entries = (
        each.partition(b"=") for each in Path("/proc/self/environ").read_bytes().split(b"\0")
    )
    environment = {variable: value for variable, _, value in entries if variable}
    program = str(PREFIX / "bin" / name)
    os.execve(program, [program, *sys.argv[1:]], environment)


def weft_info() -> NoReturn:
    _become("weft_info")


def weft_perf() -> NoReturn:
    _become("weft_perf")


def weft_run() -> NoReturn:
    _become("weft_run")
