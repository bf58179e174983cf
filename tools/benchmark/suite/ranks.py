"""Open MPI with a rank on each core: on Weft, on its own shared memory, and on UCX."""

import functools
import os
import statistics
from collections.abc import Callable, Iterator, Mapping

from . import mpi
from .context import Command, Context, Trial, find
from .results import Row, Target

MOST_RANKS = 16
OWN = "Open MPI's own"
RIVALS = OWN, "UCX"

PINNED = "--use-hwthread-cpus --bind-to hwthread"
# Open MPI 5 has renamed vader to sm, and knows it by both names.
ON_ITS_OWN = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "vader,self"}
ON_UCP = {**mpi.THROUGH_UCP, "UCX_TLS": "sm,self"}

COLLECTIVES = ["Barrier"] + [
    f"{collective}, {size}"
    for collective in ("Allreduce", "Bcast", "Alltoall", "Halo")
    for size in ("8 B", "1 KiB", "16 KiB", "128 KiB", "1 MiB")
]
MEAN = "Geometric mean"
TIMES_OWN = 1.05
MEAN_TIMES_OWN = 0.75
LIMIT_SECONDS = 120

# Runs the job once on the contender that is named, and gives a figure for each row.
Contest = Callable[[str], Mapping[str, float]]


def count() -> int:
    return max(2, min(len(os.sched_getaffinity(0)), MOST_RANKS))


def run(which: mpi.Mpi, context: Context, program: Command, contender: str) -> str:
    command: Command = [*which.launcher(count(), PINNED), *program]
    if contender == OWN:
        return context.run(command, ON_ITS_OWN, LIMIT_SECONDS)
    if contender == "UCX":
        return which.run(context, command, ON_UCP, False, LIMIT_SECONDS)
    output = which.run(context, command, ON_UCP | {"WEFT_STATS": "y"}, True, LIMIT_SECONDS)
    find("stats: .* transport=(sm) ", output)
    return output


def _in_full(name: str) -> str:
    return f"{name}, {count()} ranks"


def compare(context: Context, units: Mapping[str, str], contest: Contest) -> list[Row]:
    def trial(contender: str) -> dict[str, float]:
        return {_in_full(name): figure for name, figure in contest(contender).items()}

    trials: dict[str, Trial] = {name: functools.partial(trial, name) for name in ("Weft", *RIVALS)}
    return context.interleave({_in_full(name): unit for name, unit in units.items()}, trials)


def collectives(which: mpi.Mpi, context: Context) -> Iterator[Row]:
    with_mean = context.only in _in_full(MEAN)
    names = [name for name in COLLECTIVES if with_mean or context.only in _in_full(name)]
    program: Command = [
        mpi.compile_program(context, which.tool("mpicc"), "collectives"),
        "0.001" if context.quick else "0.1",
        *names,
    ]

    def contest(contender: str) -> dict[str, float]:
        output = run(which, context, program, contender)
        figures = mpi.read_figures(output, contender == "Weft", names)
        return {**figures, MEAN: statistics.geometric_mean(figures.values())}

    for row in compare(context, dict.fromkeys([*names, MEAN], "us"), contest):
        if count() == MOST_RANKS:
            row.target = Target(MEAN_TIMES_OWN if row.name.startswith(MEAN) else TIMES_OWN)
        yield row
