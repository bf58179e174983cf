"""What the tests of weft_info share. Each is run as: FILE BUILD_DIR [TEST...]"""

import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SKIPPED = 77
BUILD = Path(sys.argv[1]).resolve()
PROGRAM = str(BUILD / "bin/weft_info")

# The settings that bring in the stand-in CUDA driver, if it was built.
STAND_IN = {"LD_LIBRARY_PATH": f"{BUILD}/lib/stand-in"} if (BUILD / "lib/stand-in").exists() else {}


def run(*command: str, **settings: str) -> subprocess.CompletedProcess[str]:
    inherited = {
        name: value for name, value in os.environ.items() if not re.search("UCX_|WEFT_", name)
    }
    environment = {**inherited, "HOME": "", "UCX_NET_DEVICES": "lo", **settings}
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=200, check=False
    )


def quiet_output(*options: str, **settings: str) -> str:
    result = run(PROGRAM, *options, **settings)
    assert (result.returncode, result.stderr) == (0, ""), result
    return result.stdout


def scratch_folder(test: unittest.TestCase) -> Path:
    folder = tempfile.TemporaryDirectory(prefix="weft-", dir="/tmp")
    test.addCleanup(folder.cleanup)
    return Path(folder.name)


def main() -> None:
    outcome = unittest.main(argv=[sys.argv[0], *sys.argv[2:]], verbosity=2, exit=False).result
    if not outcome.wasSuccessful():
        sys.exit(1)
    sys.exit(SKIPPED if outcome.skipped else 0)
