"""MPI programs in which a rank computes while its communication is under way."""

import functools
import os
from collections.abc import Iterator, Mapping

from . import mpi
from .context import Command, Context, Trial
from .mpi import ALL_ON_UCP, MPICH_5, Mpi
from .results import Row, Target

# In milliseconds.
ONE_SIDED = {
    f"{operation} and flush, {flavour} window": 0.3
    for flavour in ("created", "allocated")
    for operation in ("Put", "Get", "Fetch-and-op")
}
GOALS_BY_RANKS: dict[int, dict[str, float]] = {
    2: {"First small send": 5, "26 small sends": 2, **ONE_SIDED},
    7: {"A small send to each peer": 2},
}
HALO_UNITS = {
    f"{name}, {size} MiB": unit
    for size in (1, 8)
    for name, unit in (("Exchange alone", "ms"), ("Share hidden", "%"))
}
HIDDEN_PERCENT = 80


def _beside_ucx(
    context: Context, which: Mpi, ranks: int, program: Command, units: Mapping[str, str]
) -> Iterator[Row]:
    command: Command = [*which.launcher(ranks), *program]

    def trial(transport: str, on_weft: bool) -> dict[str, float]:
        output = which.run(
            context, command, {**ALL_ON_UCP, "UCX_TLS": f"{transport},self"}, on_weft
        )
        figures = mpi.read_figures(output, on_weft, units)
        return {f"{name}, {transport}": figure for name, figure in figures.items()}

    for transport in "sm", "tcp":
        trials: dict[str, Trial] = {
            name: functools.partial(trial, transport, name == "Weft") for name in ("Weft", "UCX")
        }
        names = {f"{name}, {transport}": unit for name, unit in units.items()}
        yield from context.interleave(names, trials)


def absent_rank(which: Mpi, context: Context) -> Iterator[Row]:
    program = mpi.compile_program(context, which.tool("mpicc"), "absent")
    command: Command = [program, "0.01" if context.quick else "0.1"]
    for ranks, goals in GOALS_BY_RANKS.items():
        for row in _beside_ucx(context, which, ranks, command, dict.fromkeys(goals, "ms")):
            # MPICH does these with messages of its own, which only its target can answer.
            if not (which is MPICH_5 and row.name.startswith("Fetch")):
                row.target = Target(goals[row.name.rpartition(",")[0]], relative=False)
            yield row


def halo(which: Mpi, context: Context) -> Iterator[Row]:
    cores = len(os.sched_getaffinity(0))
    ranks = 4 if cores >= 8 else 2
    program = mpi.compile_program(context, which.tool("mpicc"), "halo")
    command: Command = [program, "1" if context.quick else "15"]
    for row in _beside_ucx(context, which, ranks, command, HALO_UNITS):
        # Only a spare core can move data while every rank computes.
        if row.unit == "%" and cores >= 2 * ranks:
            row.target = Target(HIDDEN_PERCENT, relative=False)
        yield row
