"""LAMMPS and HPC Challenge from the distribution's packages, under its Open MPI."""

import math
from collections.abc import Iterator
from pathlib import Path

from . import ranks
from .context import Command, Context, Trouble, find, on_path
from .mpi import SYSTEM_OPEN_MPI
from .results import Row, Target

INPUTS = Path(__file__).resolve().parent.parent / "inputs"
ATOMS_A_RANK = 2000
ATOMS_A_CELL = 4
# The square of this, in words, is a rank's share of the matrix and of RandomAccess's table.
ORDER_A_RANK = 1024
# RandomAccess would pass with 1% of its table wrong, so we ask for more. But beyond this many ranks
# it keeps several receives posted, and on any MPI may end with a received message still unread.
RANKS_WITH_ONE_RECEIVE = 4
UPDATES_A_MESSAGE = 1024
# For each row: its key in hpcc's summary, its unit, and what to multiply the figure by.
HPCC_FIGURES = {
    "HPC Challenge, MPIFFT": ("MPIFFT_Gflops", "Gflop/s", 1),
    "HPC Challenge, MPIRandomAccess": ("MPIRandomAccess_GUPs", "M/s", 1000),
}


def _not_slowest(context: Context, rows: list[Row]) -> Iterator[Row]:
    for row in rows:
        judged = context.judge(row)
        if rivals := [median for median in judged.medians[1:] if median]:
            row.target = Target.rounded(max(rivals) if judged.relation == "<=" else min(rivals))
        yield row


def _lammps(context: Context) -> Iterator[Row]:
    cells = round((ranks.count() * ATOMS_A_RANK / ATOMS_A_CELL) ** (1 / 3))
    steps = 20 if context.quick else 2000
    name = f"LAMMPS, {ATOMS_A_CELL * cells**3:,} atoms melt for {steps:,} steps"
    options = f"-log none -var cells {cells} -var steps {steps}".split()
    energies: set[tuple[str, str]] = set()

    def contest(contender: str) -> dict[str, float]:
        program: Command = [on_path("lmp"), "-in", INPUTS / "melt.lammps", *options]
        output = ranks.run(SYSTEM_OPEN_MPI, context, program, contender)
        energies.add((contender, find(r"^Final potential energy: (-[\d.]+)$", output)))
        return {name: float(find(r"^Loop time of (\S+)", output))}

    rows = ranks.compare(context, {name: "s"}, contest)
    # Every run does the same arithmetic in the same order, and chaos magnifies any difference.
    if len({energy for _, energy in energies}) > 1:
        listing = ", ".join(f"{energy} on {contender}" for contender, energy in sorted(energies))
        raise Trouble(f"LAMMPS's final energies differ: {listing}")
    yield from _not_slowest(context, rows)


def _hpcc(context: Context) -> Iterator[Row]:
    count = ranks.count()
    grid_rows = max(n for n in range(1, math.isqrt(count) + 1) if count % n == 0)
    order = math.ceil((128 if context.quick else ORDER_A_RANK) * math.sqrt(count))
    template = (INPUTS / "hpccinf.txt").read_text()
    (context.scratch / "hpccinf.txt").write_text(
        template.format(order=order, rows=grid_rows, columns=count // grid_rows)
    )
    report = context.scratch / "hpccoutf.txt"

    def contest(contender: str) -> dict[str, float]:
        report.write_text("")  # hpcc appends.
        ranks.run(SYSTEM_OPEN_MPI, context, [on_path("hpcc")], contender)
        summary = report.read_text()
        if (success := find("^Success=(.*)", summary)) != "1":
            raise Trouble(f"hpcc reports Success={success}")
        errors = int(find(r"^MPIRandomAccess_Errors=(\d+)", summary))
        if errors > (UPDATES_A_MESSAGE if count > RANKS_WITH_ONE_RECEIVE else 0):
            raise Trouble(f"hpcc reports MPIRandomAccess_Errors={errors}")
        return {
            name: factor * float(find(rf"^{key}=([\d.].*)", summary))
            for name, (key, _, factor) in HPCC_FIGURES.items()
        }

    units = {name: unit for name, (_, unit, _) in HPCC_FIGURES.items()}
    yield from _not_slowest(context, ranks.compare(context, units, contest))


def from_packages(context: Context) -> Iterator[Row]:
    yield from _lammps(context)
    yield from _hpcc(context)
