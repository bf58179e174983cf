"""What a check runs on, and the ways in which it can end."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).resolve().parent.parent
REPOSITORY = SOURCES.parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "weft"


class Failed(Exception):
    """The client misbehaved."""


class Skipped(Exception):
    """The check cannot run on this machine."""


@dataclass(frozen=True)
class Setting:
    scratch: Path  # Removed when the check ends.
    weft_run: Path
    on_ucx: bool
    full: bool
    verbose: bool

    @property
    def lib(self) -> Path:
        return self.weft_run.resolve().parent.parent / "lib"


def require(holding: object, message: str) -> None:
    if not holding:
        raise Failed(message)


def installed(name: str | Path) -> Path:
    """Finds a program on PATH or a file in the cache, or skips the check."""
    found = shutil.which(name) if isinstance(name, str) else name
    if found is None or not os.path.exists(found):
        hint = "tools/test.sh installs it"
        if Path(name).is_relative_to(CACHE / "conda"):
            hint += " if micromamba, mamba or conda is on PATH"
        raise Skipped(f"{name} is absent; {hint}")
    return Path(found)


def weft_run_over_ucx(ucx_prefix: Path, scratch: Path) -> Path:
    """Lays UCX out as Weft is installed, so that the baseline takes the very same commands."""
    tree = scratch / "ucx"
    (tree / "bin").mkdir(parents=True)
    (tree / "lib").mkdir()
    installed(ucx_prefix / "lib/libucp.so.0")
    for file in (ucx_prefix / "lib").glob("libuc[mpst]*.so*"):
        (tree / "lib" / file.name).symlink_to(file)
    (tree / "lib/ucx").symlink_to(ucx_prefix / "lib/ucx")
    # UCX has nothing like it, so it is a library that is loaded anyway.
    (tree / "lib/libweft_dlopen.so").symlink_to("libucm.so.0")
    return Path(shutil.copy(REPOSITORY / "tools/weft_run/weft_run", tree / "bin"))
