"""Checks with UCXX and Dask."""

from __future__ import annotations

import itertools
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from . import job
from .hosts import FIRST, SECOND, linked_hosts
from .proof import MIB, Traffic, prove
from .setting import CACHE, SOURCES, Setting, Skipped, installed, require

VENV = CACHE / "python/dask"
PYTHON = VENV / "bin/python"
PROGRESS_MODES = "thread", "blocking", "polling"
# Each transport and each progress mode at least once.
QUICK_SET_UPS = ("sm", "thread"), ("sm", "polling"), ("tcp", "blocking")
SHUFFLE = SOURCES / "python/dask_shuffle.py"
SUITE_LIMIT_S = 1800

# The only tests that are left out.
FAIL_ON_UCX = (
    "test_ucx_config_w_env_var",  # Its scheduler builds an RMM pool, which takes a GPU.
    # These call a private function of UCXX's with an argument that its 0.52.0 wheel does not take.
    "test_listener_handler_exception_log_does_not_retain_context",
    "test_listener_handler_clears_context_before_final_decrement",
)
# distributed-ucxx's close() can send its notice between two sends of a write(), on UCX too. The
# reader then finds the notice, a one and fifteen zeros, where it expects a frame.
CLOSED_IN_MID_WRITE = "ExtraData(1, b'" + r"\x00" * 15
REPEATS_MAX = 3
# UCXX writes its own lines through our log.
FROM_UCXX = r"\] UCXX "
# Errors that the suites cause on purpose.
PROVOKED = FROM_UCXX + r"|255\.255\.255\.255|SEG_SIZE|[Uu]nreachable|refused"


def _over(transport: str) -> dict[str, str]:
    """Connections start from a listener, so tcp is always there; with sm they must move to it."""
    return {"UCX_TLS": "tcp,self" if transport == "tcp" else "sm,tcp,self"}


def _shuffle(
    setting: Setting, command: job.Command, env: Mapping[str, str], traffic: Traffic
) -> None:
    for mode in itertools.islice(itertools.cycle(PROGRESS_MODES), 20 if setting.full else 1):
        outcome = job.run(setting, command, {**env, "UCXPY_PROGRESS_MODE": mode})
        require("the shuffle passed" in outcome.output, outcome.output)
        prove(setting, outcome, traffic, FROM_UCXX)


def dask(setting: Setting, transport: str) -> None:
    command: job.Command = [installed(PYTHON), SHUFFLE, "127.0.0.1"]
    _shuffle(setting, command, _over(transport), Traffic(transport, 2, 4 * MIB, beside=("tcp",)))


def dask_two_hosts(setting: Setting) -> None:
    python = installed(PYTHON)
    # UCX would take two namespaces of one machine for one host.
    env = _over("tcp") if setting.on_ucx else {}
    with linked_hosts(setting) as hosts:
        command: job.Command = [*hosts.on_first, python, SHUFFLE, FIRST, SECOND, *hosts.on_second]
        _shuffle(setting, command, env, Traffic("tcp", 2, 4 * MIB, beside=("sm",)))


def _run_suite(setting: Setting, command: job.Command, env: Mapping[str, str]) -> job.Outcome:
    for _ in range(REPEATS_MAX):
        try:
            return job.run(setting, command, env, limit_s=SUITE_LIMIT_S)
        except job.JobFailed as failure:
            if CLOSED_IN_MID_WRITE not in failure.output:
                raise
            print("  distributed-ucxx closed a connection in mid-write, so the suite runs again")
    return job.run(setting, command, env, limit_s=SUITE_LIMIT_S)


def run_pytest(
    setting: Setting, python: Path, tests: Path, chosen: str, env: Mapping[str, str]
) -> job.Outcome:
    # A copy, or pytest would import the sources around the tests instead of the installed package.
    copy = shutil.copytree(tests, setting.scratch / "tests")
    command: list[str | Path] = [python, "-m", "pytest", copy, "-k", chosen]
    command += ["-q", "-rfEs", "--tb=short", "-p", "no:cacheprovider", "-o", "asyncio_mode=auto"]

    outcome = _run_suite(setting, command, {**env, "UCXPY_IFNAME": "lo"})
    summaries = re.findall(r"\d+ passed.*", outcome.output)
    require(summaries, f"no tests ran:\n{outcome.output}")
    print(f"  {summaries[-1]}")
    return outcome


def _pytest(setting: Setting, tests: Path, quick_cut: str, transport: str, mode: str) -> None:
    chosen = [f"not {name}" for name in FAIL_ON_UCX] + ([] if setting.full else [f"({quick_cut})"])
    env = {**_over(transport), "UCXPY_PROGRESS_MODE": mode}
    outcome = run_pytest(setting, installed(PYTHON), tests, " and ".join(chosen), env)
    # Some of the tests choose their own transports, and most talk within one worker.
    prove(setting, outcome, Traffic(transport, 1, 1, beside=("sm", "tcp")), PROVOKED)


def distributed_ucxx(setting: Setting, transport: str, mode: str) -> None:
    if not setting.full and (transport, mode) not in QUICK_SET_UPS:
        raise Skipped("distributed-ucxx's other set-ups run with --full")
    tests = next(installed(VENV).glob("lib/*/site-packages/distributed_ucxx/tests"))
    _pytest(
        setting, tests, "ping_pong or deserialize or client_server or localcluster", transport, mode
    )


def ucxx_tests(layer: str) -> Path:
    source = os.environ.get("WEFT_UCXX_SOURCE")
    if not source:
        raise Skipped("UCXX's packages omit its tests; name its 0.52 sources in WEFT_UCXX_SOURCE")
    tests = Path(source, "python/ucxx/ucxx", layer, "tests")
    require(tests.is_dir(), f"WEFT_UCXX_SOURCE is set, but there is no {tests}")
    return tests


def ucxx(setting: Setting, transport: str, mode: str) -> None:
    _pytest(
        setting,
        ucxx_tests("_lib_async"),
        "test_send_recv_bytes or test_from_worker_address",
        transport,
        mode,
    )


def ucxx_core(setting: Setting, transport: str) -> None:
    """These tests go through the progress modes by themselves."""
    _pytest(setting, ucxx_tests("_lib"), "test_server_client and thread", transport, "thread")
