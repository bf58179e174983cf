"""Checks with UCXX and Dask."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from . import job
from .hosts import FIRST, SECOND, linked_hosts
from .proof import KIB, MIB, Traffic, prove
from .setting import CACHE, SOURCES, Setting, Skipped, installed, require

VENV = CACHE / "python/dask"
PROGRESS_MODES = "thread", "blocking", "polling"
SHUFFLE = SOURCES / "python/dask_shuffle.py"


def _over(transport: str) -> dict[str, str]:
    """Connections start from a listener, so tcp is always there; with sm they must move to it."""
    return {"UCX_TLS": "tcp,self" if transport == "tcp" else "sm,tcp,self"}


def _shuffle(
    setting: Setting, command: job.Command, env: Mapping[str, str], transport: str
) -> None:
    for round_ in range(20 if setting.full else 1):
        mode = {"UCXPY_PROGRESS_MODE": PROGRESS_MODES[round_ % len(PROGRESS_MODES)]}
        outcome = job.run(setting, command, {**env, **mode})
        require("the shuffle passed" in outcome.output, outcome.output)
        beside = ("sm", "tcp") if env.get("UCX_TLS") != "tcp,self" else ()
        prove(setting, outcome, Traffic(transport, 2, 4 * MIB, beside=beside))


def dask(setting: Setting, transport: str) -> None:
    python = installed(VENV / "bin/python")
    _shuffle(setting, [python, SHUFFLE, "127.0.0.1"], _over(transport), transport)


def dask_two_hosts(setting: Setting) -> None:
    python = installed(VENV / "bin/python")
    with linked_hosts(setting) as hosts:
        command = [*hosts.on_first, python, SHUFFLE, FIRST, SECOND, *hosts.on_second]
        _shuffle(setting, command, _over("tcp") if setting.on_ucx else {}, "tcp")


def _pytest(setting: Setting, tests: Path, transport: str, mode: str, chosen: list[str]) -> None:
    # A copy, because pytest would import the package that the tests lie in from beside them.
    copy = shutil.copytree(tests, setting.scratch / tests.parent.name.strip("_") / "tests")
    command = [installed(VENV / "bin/python"), "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    command += [
        "-o",
        "asyncio_mode=auto",
        "-rfEs",
        "--tb=short",
        f"--rootdir={copy}",
        copy,
        *chosen,
    ]
    env = {**_over(transport), "UCXPY_PROGRESS_MODE": mode, "UCXPY_IFNAME": "lo"}
    outcome = job.run(setting, command, env, limit_s=1800)
    summary = re.search(r"\d+ passed.*", outcome.output)
    require(summary, f"no tests ran:\n{outcome.output}")
    print(f"  {summary and summary[0]}")
    prove(setting, outcome, Traffic(transport, 1, 64 * KIB, beside=("sm", "tcp")))


def distributed_ucxx(setting: Setting, transport: str, mode: str) -> None:
    installed(VENV)
    tests = next(VENV.glob("lib/*/site-packages/distributed_ucxx/tests"))
    _pytest(setting, tests, transport, mode, [])


def ucxx(setting: Setting, transport: str, mode: str) -> None:
    source = os.environ.get("WEFT_UCXX_SOURCE")
    if not source:
        raise Skipped("UCXX's packages omit its tests; name its 0.52 sources in WEFT_UCXX_SOURCE")
    for layer in "_lib", "_lib_async":
        _pytest(setting, Path(source, "python/ucxx/ucxx", layer, "tests"), transport, mode, [])
