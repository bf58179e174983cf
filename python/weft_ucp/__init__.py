"""Weft, a library with UCX's UCP interface. To run UCXX, Dask, NIXL or mpi4py on it:

import weft_ucp

weft_ucp.enable()  # before the client is imported
"""

import os
import subprocess
from pathlib import Path

from . import _loader

__all__ = ["PREFIX", "TooLateError", "enable"]

PREFIX = Path(__file__).resolve().parent
"""Weft's installed tree, with bin, lib and include."""

# The shell that runs weft_run sets these for itself.
_OF_THE_SHELL = {"_", "OLDPWD", "PWD", "SHLVL"}


class TooLateError(RuntimeError):
    """The process has already loaded a UCX or an MPI, and cannot be moved to Weft."""


def enable() -> None:
    """Puts this process on Weft, and every process that it starts from now on.

    It does nothing in a process that is on Weft already. It raises TooLateError, and changes
    nothing, if a client has been imported.
    """
    if _loader.has_weft():
        return
    if library := _loader.find_client_library():
        raise TooLateError(
            f"this process has already loaded {library}, so it cannot switch to Weft. Call "
            "weft_ucp.enable() before importing UCXX, NIXL or mpi4py (in a notebook, restart the "
            "kernel first), or start the program with weft_run"
        )
    environment = _environment_under_weft_run()
    preloads = map(Path, environment["LD_PRELOAD"].replace(" ", ":").split(":"))
    _loader.load_weft([file for file in preloads if file.is_relative_to(PREFIX)], PREFIX / "lib")
    os.environ.update(environment)


def _environment_under_weft_run() -> dict[str, str]:
    done = subprocess.run(
        [PREFIX / "bin/weft_run", "/usr/bin/env", "-0"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if done.returncode:
        raise RuntimeError(f"cannot switch to Weft: {os.fsdecode(done.stderr).strip()}")
    entries = (entry.partition("=") for entry in os.fsdecode(done.stdout).split("\0"))
    return {name: value for name, _, value in entries if name and name not in _OF_THE_SHELL}
