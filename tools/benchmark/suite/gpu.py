"""Real clients with buffers on the first GPU: the distribution's Open MPI, and dask-cuda."""

import functools
from collections.abc import Iterator, Mapping

from . import mpi
from .context import REPOSITORY, Command, Context, Settings, Trial, on_path
from .results import Row, Target

ALLGATHERS = {f"Allgather, {size} a rank": "us" for size in ("8 B", "8 KiB", "1 MiB", "16 MiB")}
SHUFFLES = {f"Shuffle, 1 GiB in {count} blocks": "ms" for count in (16, 256)}
SHUFFLE = REPOSITORY / "test/clients/python/dask_cuda_shuffle.py"
LIMIT_SECONDS = 120

# The ring is an allgather that never copies a slice with the CPU.
RING_ALLGATHER = {
    "OMPI_MCA_coll": "tuned,basic,self,libnbc",
    "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
    "OMPI_MCA_coll_tuned_allgather_algorithm": "4",
}


def _beside_ucx(
    context: Context, command: Command, settings: Settings, units: Mapping[str, str]
) -> Iterator[Row]:
    def trial(on_weft: bool) -> dict[str, float]:
        if on_weft:
            output = context.run([context.program("weft_run"), *command], settings, LIMIT_SECONDS)
        else:
            output = context.run(command, {**settings, **context.ucx_first}, LIMIT_SECONDS)
        return mpi.read_figures(output, on_weft, units)

    trials: dict[str, Trial] = {
        library: functools.partial(trial, library == "Weft") for library in ("Weft", "UCX")
    }
    for row in context.interleave(units, trials):
        row.target = Target(1)
        yield row


def allgather(context: Context) -> Iterator[Row]:
    command: Command = [
        *mpi.SYSTEM_OPEN_MPI.launcher(4),
        mpi.compile_program(context, on_path("mpicc.openmpi"), "gpu_allgather"),
        "0.001" if context.quick else "0.1",
    ]
    return _beside_ucx(context, command, mpi.THROUGH_UCP | RING_ALLGATHER, ALLGATHERS)


def dask_cuda(context: Context) -> Iterator[Row]:
    command: Command = [on_path("python3"), SHUFFLE]
    settings = {"RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY": "true"}
    return _beside_ucx(context, command, settings, SHUFFLES)
