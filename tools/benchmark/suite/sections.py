"""The sections, in the order in which they run and are shown."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from . import (
    applications,
    dask,
    footprint,
    gpu,
    libfabric,
    mercury,
    mpi,
    nixl,
    overlap,
    perf,
    ranks,
    ucc,
    ucxx,
    unexpected,
)
from .context import Context
from .results import Row


@dataclass(frozen=True)
class Section:
    key: str
    seconds: int  # Roughly, on an idle host.
    title: str
    measure: Callable[[Context], Iterator[Row]]
    rivals: tuple[str, ...] = ("UCX",)  # The columns after Weft's.
    by_size: bool = False  # Too long to list: the table has only the rows that need attention.
    optional: bool = False  # It runs only when it is asked for.


FORCED = ("Best forced",)
OPEN_MPI = ("UCX", "Open MPI's own")

# fmt: off
SECTIONS = (
    Section("sm", 55, "Shared memory", partial(perf.targets, "sm")),
    Section("no-cma", 20, "Shared memory without cross-memory attach",
            partial(perf.targets, "no-cma")),
    Section("tcp", 50, "TCP loopback", partial(perf.targets, "tcp")),
    Section("sweep-sm", 40, "Shared memory by size", partial(perf.sweep, "sm"), by_size=True),
    Section("sweep-tcp", 70, "TCP loopback by size", partial(perf.sweep, "tcp"), by_size=True),
    Section("sweep-sm-fresh", 40, "Shared memory by size, freshly written",
            partial(perf.sweep, "sm", fresh=True), by_size=True),
    Section("sweep-tcp-fresh", 70, "TCP loopback by size, freshly written",
            partial(perf.sweep, "tcp", fresh=True), by_size=True),
    Section("cliffs-sm", 80, "Cliffs, shared memory", partial(perf.cliffs, "sm"), FORCED, True),
    Section("cliffs-tcp", 20, "Cliffs, TCP loopback", partial(perf.cliffs, "tcp"), FORCED, True),
    Section("idle", 5, "Idle peers", perf.idle_peers, ("With none",)),
    Section("passive", 25, "The other side is computing",
            partial(perf.targets_on_both_paths, "passive")),
    Section("background", 30, "What background progress costs a polling pair",
            perf.background_cost, ("Without it",)),
    Section("blocks", 35, "Scattered blocks", partial(perf.targets_on_both_paths, "blocks")),
    Section("links", 70, "Links", partial(perf.targets_on_both_paths, "links")),
    Section("bursts", 90, "Threads on one worker, and bursts of flushes",
            partial(perf.targets_on_both_paths, "bursts")),
    Section("memory", 75, "Memory and locks at scale", footprint.memory),
    Section("mpich", 20, "More ranks than cores, under MPICH 5", mpi.oversubscribed),
    Section("ompi-sm", 20, "Open MPI 5, shared memory", partial(mpi.open_mpi, "sm"), OPEN_MPI),
    Section("ompi-tcp", 30, "Open MPI 5, TCP loopback", partial(mpi.open_mpi, "tcp"), OPEN_MPI),
    Section("absent-ompi", 50, "A rank outside Open MPI 5",
            partial(overlap.absent_rank, mpi.OPEN_MPI_5)),
    Section("absent-mpich", 40, "A rank outside MPICH 5",
            partial(overlap.absent_rank, mpi.MPICH_5)),
    Section("halo-ompi", 30, "A halo exchange under Open MPI 5",
            partial(overlap.halo, mpi.OPEN_MPI_5)),
    Section("halo-mpich", 30, "A halo exchange under MPICH 5",
            partial(overlap.halo, mpi.MPICH_5)),
    Section("halo-system", 30, "A halo exchange under the distribution's Open MPI",
            partial(overlap.halo, mpi.SYSTEM_OPEN_MPI), optional=True),
    Section("queue-ompi", 30, "A queue of unexpected messages under Open MPI 5",
            partial(unexpected.last_first, mpi.OPEN_MPI_5)),
    Section("queue-mpich", 30, "A queue of unexpected messages under MPICH 5",
            partial(unexpected.last_first, mpi.MPICH_5)),
    Section("ranks-ompi", 60, "A rank on each core, under Open MPI 5",
            partial(ranks.collectives, mpi.OPEN_MPI_5), ranks.RIVALS),
    Section("ranks-system", 60, "A rank on each core, under the distribution's Open MPI",
            partial(ranks.collectives, mpi.SYSTEM_OPEN_MPI), ranks.RIVALS, optional=True),
    Section("applications", 120, "Applications, under the distribution's Open MPI",
            applications.from_packages, ranks.RIVALS, optional=True),
    Section("ucc-sm", 20, "UCC under Open MPI 5, shared memory", partial(ucc.collectives, "sm")),
    Section("ucc-tcp", 30, "UCC under Open MPI 5, TCP loopback", partial(ucc.collectives, "tcp")),
    Section("mercury-sm", 30, "Mercury, on one host", partial(mercury.rpc_and_bulk, "sm"),
            optional=True),
    Section("mercury-tcp", 45, "Mercury, TCP loopback", partial(mercury.rpc_and_bulk, "tcp"),
            optional=True),
    Section("nixl", 15, "NIXL, 8,192 blocks of 512 B over TCP", nixl.host_blocks),
    Section("ucxx", 90, "UCXX's send_recv", ucxx.send_recv),
    Section("dask", 80, "Dask, an array of 256 MiB", dask.move, dask.RIVALS),
    Section("libfabric", 30, "Beside fi_pingpong", libfabric.pingpong, ("libfabric",)),
    Section("gpu-mpi", 30, "Four Open MPI ranks on one GPU", gpu.allgather, optional=True),
    Section("gpu-dask", 200, "Two dask-cuda workers on one GPU", gpu.dask_cuda, optional=True),
    Section("gpu-nixl", 100, "NIXL, 10,000 blocks of 64 KiB on one GPU", nixl.gpu_blocks,
            optional=True),
)
# fmt: on
