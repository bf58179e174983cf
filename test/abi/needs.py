"""What the comparisons with UCX need. Each function skips the test if its thing is missing."""

import shutil
import sys
from pathlib import Path
from typing import NoReturn

SKIPPED = 77


def skip(reason: str) -> NoReturn:
    print(f"skipped: {reason}")
    sys.exit(SKIPPED)


def ucx(prefix: str) -> Path:
    version = Path(prefix, "include/ucp/api/ucp_version.h")
    if not prefix or not version.exists():
        skip("configure with -DWEFT_UCX_PREFIX=<where UCX 1.22 is installed>")
    if "UCP_VERSION(1, 22)" not in version.read_text():
        skip(f"the UCX in {prefix} is not 1.22")
    return Path(prefix).resolve()


def program(name: str) -> None:
    if not shutil.which(name):
        skip(f"{name} is not installed")
