"""Runs one command under weft_run, within a time limit, and collects what it and Weft printed."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .setting import Failed, Setting

Command = Sequence[str | Path]

# Only a hang takes this long.
LIMIT_S = 300
# A job's own settings would change what a check shows.
FOREIGN = ("OMPI_", "PRTE_", "MPIR_", "HYDRA_", "SLURM_", "UCXPY_")


@dataclass(frozen=True)
class Outcome:
    output: str
    log: list[str]  # Every line from the UCP library, wherever it went.


class JobFailed(Failed):
    """The command itself failed or hung."""

    def __init__(self, trouble: str, output: str) -> None:
        super().__init__(trouble)
        self.output = output


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Asks first, because only a launcher knows its ranks, which are in groups of their own."""
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(10)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def run(
    setting: Setting,
    command: Command,
    env: Mapping[str, str],
    limit_s: int = LIMIT_S,
    weft_run: bool = True,
) -> Outcome:
    folder = Path(tempfile.mkdtemp(prefix="", dir=setting.scratch))
    words = [str(word) for word in ((setting.weft_run, *command) if weft_run else command)]
    own = {**env, "WEFT_STATS": "y", "UCX_LOG_FILE": f"{folder}/log.%p"}
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN)}
    print("$", shlex.join([*(f"{name}={value}" for name, value in env.items()), *words]))

    started = time.monotonic()
    with open(folder / "output", "wb") as output:
        process = subprocess.Popen(
            words,
            env={**inherited, **own, "TMPDIR": str(folder)},
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        status = process.wait(limit_s)
        trouble = f"exit status {status}" if status else None
    except subprocess.TimeoutExpired:
        trouble = f"still running after {limit_s} s"
    finally:
        _stop(process)

    text = (folder / "output").read_text(errors="replace")
    log = re.findall(r"weft\[.*", text)
    for file in sorted(folder.glob("log.*")):
        log += file.read_text(errors="replace").splitlines()
    if trouble or setting.verbose:
        print(text, *log, sep="\n")
    if trouble:
        raise JobFailed(trouble, text)
    print(f"  ran for {time.monotonic() - started:.1f} s")
    return Outcome(text, log)
