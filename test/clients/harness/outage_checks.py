"""Jobs on two hosts whose links take turns failing. MPI's launcher uses a third that stays up."""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Callable, Mapping

from . import job
from .dask_checks import FROM_UCXX, PYTHON
from .hosts import TwoHosts, linked_hosts
from .mpi import MPIS
from .mpi_checks import ALL_ON_UCP
from .outages import Link, Outages
from .proof import MIB, Traffic, prove
from .setting import SOURCES, Setting, Skipped, installed, require
from .wheel_checks import NIXL_PYTHON

FULL_S = 60
LANES_LINE = re.compile(r"lanes: .* device=(\S+) opened=(\d+) lost=(\d+) bytes=(\d+) resent=(\d+)")
NEWS = r"tcp: the link to worker \w+ on weft[12] is (lost|back)"


def _survive(
    setting: Setting,
    command: Callable[[TwoHosts], job.Command],
    env: Mapping[str, str],
    traffic: Traffic,
) -> str:
    """The command gets the folder that Outages describes as its last argument."""
    if setting.on_ucx:
        raise Skipped("UCX waits for a link that has failed")
    with linked_hosts(setting) as hosts:
        outages = Outages(hosts, setting.scratch)
        names = [link.name for link in outages.links]
        env = {**env, "UCX_NET_DEVICES": ",".join([*names, "lo"])}
        with outages.lasting(FULL_S if setting.full else 0):
            outcome = job.run(setting, [*command(hosts), outages.folder], env)
    print(f"  {outages.rounds} rounds through {outages.count} outages")
    prove(setting, outcome, traffic, f"{NEWS}|{FROM_UCXX}")

    log = "\n".join(outcome.log)
    totals: dict[str, Counter[str]] = {name: Counter() for name in names}
    for device, *counts in LANES_LINE.findall(log):
        counters = zip(("opened", "lost", "bytes", "resent"), map(int, counts), strict=True)
        totals.setdefault(device, Counter()).update(dict(counters))
    for device, total in totals.items():
        print(f"  {device}: {dict(total)}")
    for name in names:
        require(totals[name]["bytes"] >= MIB, f"{name} carried next to nothing")
    require(any(totals[name]["lost"] for name in names), "no link was counted as lost")
    require("back" in re.findall(NEWS, log), "no link was taken back")
    return outcome.output


def outages_mpi(setting: Setting) -> None:
    mpi = MPIS["openmpi5"]
    binary = mpi.compile(setting, ["outages.c", "world.c"])
    traffic = Traffic("tcp", 2, 8 * MIB, ("eager", "rndv", "put", "get", "atomic"))
    output = _survive(setting, lambda hosts: [*mpi.launcher(2, hosts), binary], ALL_ON_UCP, traffic)
    require(len(re.findall(r"rank \d passed", output)) == 2, output)


def outages_dask(setting: Setting) -> None:
    program: job.Command = [installed(PYTHON), "-B", SOURCES / "python/dask_outages.py"]

    def command(hosts: TwoHosts) -> job.Command:
        link = Link(hosts, 1)
        return [*hosts.on_first, *program, link.address(1), link.address(2), *hosts.on_second]

    output = _survive(setting, command, {}, Traffic("tcp", 2, 8 * MIB, beside=("sm",)))
    # Dask would hide a broken connection by making another. It may complain of its own shutdown.
    working, _, closing = output.partition("the rounds are over")
    require("the shuffle passed" in closing and not re.search("Error|Traceback", working), output)


def outages_nixl(setting: Setting) -> None:
    python = installed(NIXL_PYTHON)

    def command(hosts: TwoHosts) -> job.Command:
        far = setting.scratch / "python"
        far.write_text(f'#!/bin/sh\nexec {shlex.join([*hosts.on_second, str(python)])} "$@"\n')
        far.chmod(0o755)
        return [*hosts.on_first, python, "-B", SOURCES / "python/nixl_outages.py", far]

    env = {"NIXL_LOG_LEVEL": "WARN", "OPENBLAS_NUM_THREADS": "1"}
    output = _survive(setting, command, env, Traffic("tcp", 1, 8 * MIB, ("put", "get")))
    require(output == "outages passed\n", output)
