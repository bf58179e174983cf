"""A burst of unexpected messages under MPI, received last first."""

import functools
from collections.abc import Iterator

from . import mpi
from .context import Command, Context, Trial
from .results import Row, Target

WHOLE = "sent and received"
SPANS = WHOLE, "received last first"
TIMES_UCX = 0.5
GROWTH = 10
# A longer queue fits the caches less well, so each message may cost this much more.
GROWTH_ALLOWANCE = 1.5


def _burst(which: mpi.Mpi, context: Context, program: Command, count: int) -> list[Row]:
    command: Command = [*which.launcher(2), *program, str(count)]
    settings = {**mpi.ALL_ON_UCP, "UCX_TLS": "sm,self"}
    names = {span: f"{count:,} unexpected 8 B messages, {span}" for span in SPANS}

    def trial(on_weft: bool) -> dict[str, float]:
        limit = 60 if on_weft else context.ucx_limit
        output = which.run(context, command, settings, on_weft, limit)
        figures = mpi.read_figures(output, on_weft, SPANS)
        return {names[span]: figure for span, figure in figures.items()}

    trials: dict[str, Trial] = {
        name: functools.partial(trial, name == "Weft") for name in ("Weft", "UCX")
    }
    return context.interleave(dict.fromkeys(names.values(), "ms"), trials)


def last_first(which: mpi.Mpi, context: Context) -> Iterator[Row]:
    count = 300 if context.quick else 30_000
    program = [mpi.compile_program(context, which.tool("mpicc"), "unexpected")]

    times: dict[str, float | None] = {}
    for row in _burst(which, context, program, count):
        if row.name.endswith(WHOLE):
            row.target = Target(TIMES_UCX)
        times[row.name.rpartition(", ")[2]] = context.judge(row).medians[0]
        yield row
    for row in _burst(which, context, program, GROWTH * count):
        if time := times.get(row.name.rpartition(", ")[2]):
            row.target = Target.rounded(GROWTH * GROWTH_ALLOWANCE * time)
        yield row
