#!/usr/bin/env python3
"""Runs real clients on Weft, each in a network namespace of its own."""

from __future__ import annotations

import argparse
import fnmatch
import os
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import (
    dask_checks,
    gpu_checks,
    mercury_checks,
    mpi_checks,
    outage_checks,
    ucc_checks,
    ucx_tool_checks,
    watch_checks,
    weft_run_checks,
    wheel_checks,
)
from harness.mpi import MPIS
from harness.setting import REPOSITORY, Failed, Setting, Skipped, weft_run_over_ucx

EXIT_SKIPPED = 77

Check = Callable[[Setting], None]


def all_checks() -> dict[str, Check]:
    checks: dict[str, Check] = {}

    def add(function: Callable[..., None], **arguments: object) -> None:
        parts = [str(getattr(value, "name", value)) for value in arguments.values()]
        checks[".".join([function.__name__, *parts])] = partial(function, **arguments)

    add(weft_run_checks.weft_run_environment)
    add(weft_run_checks.weft_run_errors)
    add(wheel_checks.wheel_is_replaced)
    add(wheel_checks.wheel_is_never_mixed)
    add(mpi_checks.proof_has_teeth)
    add(dask_checks.dask_two_hosts)
    add(outage_checks.outages_mpi)
    add(outage_checks.outages_dask)
    add(outage_checks.outages_nixl)
    add(ucc_checks.ucc_settings)
    add(ucc_checks.ucc_leaves_the_process_alone)
    add(ucc_checks.libucs_services)
    add(ucx_tool_checks.ucx_info)
    add(ucx_tool_checks.ucx_perftest_refuses_uct)
    add(mercury_checks.mercury_info)
    for mpi in MPIS.values():
        add(weft_run_checks.weft_run_remote, mpi=mpi)
        add(wheel_checks.wheel_remote, mpi=mpi)
        add(mpi_checks.two_hosts, mpi=mpi)
        add(mpi_checks.same_windows, mpi=mpi)
        add(watch_checks.mismatched_tag, mpi=mpi)
        if mpi.family == "openmpi":
            add(mpi_checks.far_window, mpi=mpi)
        if mpi.family == "mpich":
            add(mpi_checks.any_source, mpi=mpi)
        if mpi.name != "mpich4":  # It cannot spawn over UCP.
            add(mpi_checks.spawn, mpi=mpi)
    for transport in "sm", "tcp":
        add(mpi_checks.netpipe, transport=transport)
        add(ucc_checks.ucc, transport=transport)
        add(ucx_tool_checks.ucx_perftest, transport=transport)
        add(mercury_checks.mercury, transport=transport)
        add(wheel_checks.nixl, transport=transport)
        add(wheel_checks.nixl_restart, transport=transport)
        add(dask_checks.dask, transport=transport)
        add(dask_checks.ucxx_core, transport=transport)
        for mode in dask_checks.PROGRESS_MODES:
            add(dask_checks.distributed_ucxx, transport=transport, mode=mode)
            add(dask_checks.ucxx, transport=transport, mode=mode)
        for mpi in MPIS.values():
            add(mpi_checks.programs, mpi=mpi, transport=transport)
            if mpi.family == "openmpi":
                add(mpi_checks.openshmem, mpi=mpi, transport=transport)
            if mpi.prefix:
                add(mpi_checks.absent_rank, mpi=mpi, transport=transport)
                add(mpi_checks.mpi4py, mpi=mpi, transport=transport)
    add(gpu_checks.gpu_kv_example)
    add(gpu_checks.gpu_mpi)
    add(gpu_checks.gpu_dask)
    add(gpu_checks.gpu_ucxx)
    for allocator in "cupy", "torch", "torch-expandable":
        add(gpu_checks.gpu_python, allocator=allocator)
    for allocator in "torch", "torch-expandable":
        add(gpu_checks.gpu_graphs, allocator=allocator)
        add(gpu_checks.gpu_kv_cache, allocator=allocator)
    return dict(sorted(checks.items()))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", default=["*"], metavar="CHECK", help="a name, or a shell pattern")
    add("--list", action="store_true", help="print the names of the checks")
    add("--build", type=Path, default=REPOSITORY / "build", help="Weft's build folder or prefix")
    add("--ucx", type=Path, metavar="PREFIX", help="run on this UCX instead, as the baseline")
    add("--full", action="store_true", help="run in full, as WEFT_TEST_FULL=1 also does")
    add("--verbose", action="store_true", help="show the output of jobs that succeed too")
    add("--no-netns", action="store_true", help="stay in this network namespace")
    return parser.parse_args()


def enter_network_namespace() -> None:
    in_netns = str(REPOSITORY / "test/support/in_netns.sh")
    trial = subprocess.run([in_netns, "true"], stderr=subprocess.PIPE, text=True, check=False)
    if trial.returncode:
        print(f"skipped: cannot make a network namespace: {trial.stderr.strip()}")
        sys.exit(EXIT_SKIPPED)
    os.execv(in_netns, [in_netns, sys.executable, "-u", *sys.argv, "--no-netns"])


def verdict(name: str, check: Check, options: argparse.Namespace) -> str:
    # Not under TMPDIR, whose length could overflow the names of the MPIs' Unix sockets.
    with tempfile.TemporaryDirectory(prefix="weft.", dir="/tmp") as folder:
        scratch, build = Path(folder), options.build.resolve()
        full = options.full or os.environ.get("WEFT_TEST_FULL") == "1"
        try:
            weft_run = build / "bin/weft_run"
            if options.ucx:
                weft_run = weft_run_over_ucx(options.ucx.resolve(), scratch)
            check(Setting(scratch, weft_run, bool(options.ucx), full, options.verbose))
        except Skipped as reason:
            print(f"{name}: skipped: {reason}")
            return "skipped"
        except Failed as reason:
            print(f"{name}: FAILED: {reason}")
            return "failed"
    print(f"{name}: passed")
    return "passed"


def main() -> int:
    options, checks = parse_arguments(), all_checks()
    for pattern in options.patterns:
        if not fnmatch.filter(checks, pattern):
            sys.exit(f"no check matches '{pattern}'; --list names them")
    names = [name for name in checks if any(fnmatch.fnmatch(name, p) for p in options.patterns)]
    if options.list:
        print(*names, sep="\n")
        return 0
    if not options.ucx and not (options.build / "bin/weft_run").exists():
        sys.exit(f"{options.build} has no bin/weft_run; name Weft's build folder with --build")
    if not options.no_netns:
        enter_network_namespace()

    # Unwinding stops the job that is running.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    count = Counter(verdict(name, checks[name], options) for name in names)
    print(f"{count['passed']} passed, {count['failed']} failed, {count['skipped']} skipped")
    if count["failed"]:
        return 1
    return 0 if count["passed"] else EXIT_SKIPPED


if __name__ == "__main__":
    sys.exit(main())
