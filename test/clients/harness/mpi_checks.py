"""Checks with MPI and OpenSHMEM programs on host memory."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from . import job
from .hosts import linked_hosts
from .mpi import MPIS, Mpi
from .proof import KIB, MIB, Traffic, prove
from .setting import CACHE, Failed, Setting, Skipped, installed, require


@dataclass(frozen=True)
class Program:
    name: str
    bytes_each: int  # Less than any rank sends, and far more than an MPI's own chatter.
    protocols: tuple[str, ...]

    def compile(self, setting: Setting, mpi: Mpi) -> Path:
        return mpi.compile(setting, [f"{self.name}.c", "world.c"])

    def traffic(self, transport: str, ranks: int) -> Traffic:
        return Traffic(transport, ranks, self.bytes_each, self.protocols)


POINT_TO_POINT = Program("point_to_point", 48 * MIB, ("eager", "rndv"))
COLLECTIVES = Program("collectives", 4 * MIB, ("eager", "rndv"))
ONE_SIDED = Program("one_sided", 4 * MIB, ("put", "get"))
THREADS = Program("threads", 4 * MIB, ("eager",))
PROGRAMS = POINT_TO_POINT, COLLECTIVES, ONE_SIDED, THREADS

# fmt: off
MPI4PY_MODULES = (
    "p2p_buf", "p2p_buf_matched", "p2p_obj", "p2p_obj_matched", "request", "grequest", "threads",
    "cco_buf", "cco_nb_buf", "cco_vec", "cco_obj", "cco_ngh_buf", "rma", "rma_nb", "win",
)
# fmt: on
MPI4PY_QUICK_MODULES = "p2p_obj", "p2p_buf_matched", "request", "threads", "cco_obj", "rma_nb"

# What weft_run leaves to the MPIs: MPICH's traffic within a host, and Open MPI's windows.
ALL_ON_UCP = {"MPIR_CVAR_NOLOCAL": "1", "OMPI_MCA_osc": "ucx,sm"}


def only(transport: str) -> dict[str, str]:
    return {**ALL_ON_UCP, "UCX_TLS": f"{transport},self"}


def _require_passes(outcome: job.Outcome, ranks: int) -> None:
    passed = len(re.findall(r"rank \d+ passed", outcome.output))
    require(passed == ranks, f"only {passed} ranks passed:\n{outcome.output}")


def run_ranks(
    setting: Setting,
    command: job.Command,
    env: Mapping[str, str],
    traffic: Traffic,
    weft_run: bool = True,
) -> None:
    """Runs a program of our own, in which every rank is a sender and reports that it passed."""
    outcome = job.run(setting, command, env, weft_run=weft_run)
    _require_passes(outcome, traffic.senders)
    prove(setting, outcome, traffic)


def _rank_counts(setting: Setting) -> tuple[int, ...]:
    # UCX never yields, so that four ranks on two cores would take minutes.
    return (2,) if setting.on_ucx else (2, 4)


def programs(setting: Setting, mpi: Mpi, transport: str) -> None:
    for program in PROGRAMS:
        binary = program.compile(setting, mpi)
        for ranks in _rank_counts(setting):
            traffic = program.traffic(transport, ranks)
            run_ranks(setting, [*mpi.launcher(ranks), binary], only(transport), traffic)


def same_windows(setting: Setting, mpi: Mpi) -> None:
    """With nothing set, a program gets under weft_run what it gets without."""
    command = [*mpi.launcher(2), mpi.compile(setting, ["windows.c", "world.c"])]
    _require_passes(job.run(setting, command, {}, weft_run=False), 2)
    outcome = job.run(setting, command, {})
    _require_passes(outcome, 2)
    prove(setting, outcome, Traffic("sm", 0, 0))


def far_window(setting: Setting, mpi: Mpi) -> None:
    """With nothing set, a window can span two hosts."""
    binary = mpi.compile(setting, ["far_window.c", "world.c"])
    with linked_hosts(setting) as hosts:
        _require_passes(job.run(setting, [*mpi.launcher(2, hosts), binary], {}), 2)


def any_source(setting: Setting, mpi: Mpi) -> None:
    """Weft is preloaded by hand. Messages come by it, and by the MPI's own shared memory too."""
    if setting.on_ucx:
        raise Skipped("MPICH 5 hangs on UCX")
    binary = mpi.compile(setting, ["any_source.c", "world.c"])
    env = {"LD_PRELOAD": str(setting.lib / "libucp.so.0")}
    traffic = Traffic("tcp", 4, 128 * KIB, beside=("sm",))
    with linked_hosts(setting) as hosts:
        run_ranks(setting, [*mpi.launcher(4, hosts), binary], env, traffic, weft_run=False)


def absent_rank(setting: Setting, mpi: Mpi, transport: str) -> None:
    """Sends, a halo exchange and one-sided calls end while a rank provably makes no MPI call."""
    if setting.on_ucx:
        raise Skipped("UCX waits for the absent rank")
    # MPICH does locks and atomics with messages of its own, which only its target can answer.
    atomics = ["atomics"] if mpi.family == "openmpi" else []
    command = [*mpi.launcher(8), mpi.compile(setting, ["absent.c", "world.c"]), *atomics]
    outcome = job.run(setting, command, {**only(transport), "OMPI_MCA_osc": "ucx"})
    _require_passes(outcome, 8)
    prove(setting, outcome, Traffic(transport, 2, 8 * MIB, ("rndv", "put", "get")))


def spawn(setting: Setting, mpi: Mpi) -> None:
    command = [*mpi.launcher(2), mpi.compile(setting, ["spawn.c", "world.c"])]
    # Open MPI 5 gives another job only its addresses on the network.
    for transport in ("tcp",) if mpi.name == "openmpi5" else ("sm", "tcp"):
        run_ranks(setting, command, only(transport), Traffic(transport, 4, MIB))


def proof_has_teeth(setting: Setting) -> None:
    """A job that passes on another transport, or without Weft, must not count."""
    if setting.on_ucx:
        raise Skipped("UCX has no counters")
    mpi = MPIS["openmpi4"]
    command = [*mpi.launcher(2), COLLECTIVES.compile(setting, mpi)]
    for env in only("tcp"), {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader"}:
        outcome = job.run(setting, command, env)
        try:
            prove(setting, outcome, COLLECTIVES.traffic("sm", 2))
        except Failed:
            continue
        raise Failed(f"the run under {env} passed for one over Weft's sm")


def two_hosts(setting: Setting, mpi: Mpi) -> None:
    """Weft gets no hint: it must find tcp between the hosts, and sm within each."""
    # UCX would take two namespaces of one machine for one host.
    env = only("tcp") if setting.on_ucx else ALL_ON_UCP
    with linked_hosts(setting) as hosts:
        for program in PROGRAMS if setting.full else (POINT_TO_POINT,):
            binary = program.compile(setting, mpi)
            traffic = program.traffic("tcp", 2)
            run_ranks(setting, [*mpi.launcher(2, hosts), binary], env, traffic)
        if not setting.on_ucx:
            binary = COLLECTIVES.compile(setting, mpi)
            mixed = [Traffic(a, 4, MIB, beside=(b,)) for a, b in (("tcp", "sm"), ("sm", "tcp"))]
            outcome = job.run(setting, [*mpi.launcher(4, hosts), binary], env)
            for traffic in mixed:
                prove(setting, outcome, traffic)


def openshmem(setting: Setting, mpi: Mpi, transport: str) -> None:
    binary = mpi.compile(setting, ["openshmem.c"], wrapper="oshcc")
    for ranks in _rank_counts(setting):
        traffic = Traffic(transport, ranks, 2 * MIB, ("put", "get", "atomic"))
        run_ranks(setting, [*mpi.launcher(ranks), binary], only(transport), traffic)


def netpipe(setting: Setting, transport: str) -> None:
    largest = 8 * MIB if setting.full else 2 * MIB
    integrity: job.Command = [installed("NPopenmpi"), "-i", "-n", "5", "-u", str(largest)]
    outcome = job.run(setting, [*MPIS["openmpi4"].launcher(2), *integrity], only(transport))
    sizes = re.findall(r"(\d+) bytes .* Integrity check passed", outcome.output)
    require(
        "failed" not in outcome.output and max(map(int, sizes), default=0) > largest // 2,
        f"NetPIPE did not pass every size:\n{outcome.output}",
    )
    prove(setting, outcome, Traffic(transport, 2, largest, ("eager", "rndv")))


def mpi4py(setting: Setting, mpi: Mpi, transport: str) -> None:
    launcher = mpi.launcher(2)
    main = installed(CACHE / "mpi4py/test/main.py")
    python = installed(CACHE / "python/mpi4py/bin/python")
    modules = [
        f"test_{name}" for name in (MPI4PY_MODULES if setting.full else MPI4PY_QUICK_MODULES)
    ]
    env = {**only(transport), "MPI4PY_LIBMPI": f"{mpi.prefix}/lib/libmpi.so"}
    outcome = job.run(setting, [*launcher, python, main, "-q", *modules], env, limit_s=1200)
    counts = re.findall(r"Ran (\d+) tests", outcome.output)
    require(len(counts) == 2 and "0" not in counts, f"no tests ran:\n{outcome.output}")
    print(f"  {counts[0]} tests on each rank")
    prove(setting, outcome, Traffic(transport, 2, 64 * KIB))
