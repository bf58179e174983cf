"""UCC's collectives under conda-forge's Open MPI 5."""

from collections.abc import Iterator

from .context import Command, Context, Settings, Trial, find
from .mpi import OPEN_MPI, TUNED_TCP, compile_program, read_figures
from .results import Row, Target

UNITS = {
    f"{collective}, {size}": "us"
    for collective in ("Allreduce", "Alltoall")
    for size in ("8 B", "64 KiB", "1 MiB")
}
# Open MPI's own messages keep off UCP, so any traffic there is UCC's.
THROUGH_UCC = {
    "OMPI_MCA_coll_ucc_enable": "1",
    "OMPI_MCA_coll_ucc_priority": "100",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,sm",
    "OMPI_MCA_mpi_yield_when_idle": "0",
}


def against_best_ucx(context: Context, rows: list[Row]) -> Iterator[Row]:
    """Puts the better of UCX's two columns first, and aims to be no slower than it."""
    for row in rows:
        if len(row.series) > 2 and context.judge(row).best_rival == 2:
            row.series[1:] = reversed(row.series[1:])
        row.target = Target(1)
        yield row


def collectives(transport: str, context: Context) -> Iterator[Row]:
    command: Command = [
        OPEN_MPI / "bin/mpiexec",
        *"-n 2 --allow-run-as-root --map-by hwthread --bind-to hwthread".split(),
        compile_program(context, OPEN_MPI / "bin/mpicc", "collectives"),
        "0.001" if context.quick else "0.1",
        *UNITS,
    ]
    common = {**THROUGH_UCC, "UCX_TLS": f"{transport},self"}

    def on_weft() -> dict[str, float]:
        output = context.run([context.program("weft_run"), *command], common | {"WEFT_STATS": "y"})
        find(f"stats: .* transport=({transport}) protocol=rndv", output)
        return read_figures(output, True, UNITS)

    def on_ucx(settings: Settings) -> dict[str, float]:
        return read_figures(context.run(command, settings), False, UNITS)

    trials: dict[str, Trial] = {"Weft": on_weft, "UCX": lambda: on_ucx(common)}
    if transport == "tcp":
        trials["UCX, tuned"] = lambda: on_ucx(common | TUNED_TCP)
    yield from against_best_ucx(context, context.interleave(UNITS, trials))
