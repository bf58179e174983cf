"""Checks with Mercury's own programs. Debian, PyPI and conda-forge do not have it, so these run
where a build with its UCX plug-in and its tests is on PATH."""

from __future__ import annotations

import re
import shutil

from . import job
from .pair import pair
from .proof import KIB, MIB, Traffic, prove
from .setting import Setting, Skipped, require

# Mercury sets UCX_TLS to its protocol, and connects through a listener.
PROTOCOLS = {"sm": "all", "tcp": "tcp"}


def _program(name: str) -> str:
    if not shutil.which(name):
        raise Skipped(f"Mercury's {name} is not on PATH, and tools/test.sh has no package of it")
    return name


def mercury_info(setting: Setting) -> None:
    outcome = job.run(setting, [_program("hg_info")], {})
    require(re.search(r"ucx +tcp +lo\n", outcome.output), f"it listed:\n{outcome.output}")
    require(not outcome.log, f"Weft printed {outcome.log}")


def mercury(setting: Setting, transport: str) -> None:
    """Its tests of RPCs and bulk transfers, and its benchmarks as they verify every byte."""
    common = f"-c ucx -p {PROTOCOLS[transport]} -H 127.0.0.1".split()
    verified = f"--verify -l 10 -w 4 -y 1 -z {MIB}".split()
    for server, client, options, traffic in (
        ("hg_test_server", "hg_test_rpc", [], Traffic(transport, 2, KIB, ("eager",))),
        ("hg_test_server", "hg_test_bulk", [], Traffic(transport, 1, MIB, ("get",))),
        ("hg_perf_server", "hg_bw_read", verified, Traffic(transport, 1, 40 * MIB, ("put",))),
        ("hg_perf_server", "hg_bw_write", verified, Traffic(transport, 1, 40 * MIB, ("get",))),
    ):
        command = pair(
            [_program(server), *common],
            ["test", "-s", "port.cfg"],
            [_program(client), *common, *options],
        )
        outcome = job.run(setting, command, {})
        require(
            re.search("PASSED" if not options else f"^{MIB} ", outcome.output, re.MULTILINE)
            and "FAILED" not in outcome.output,
            outcome.output,
        )
        prove(setting, outcome, traffic)
