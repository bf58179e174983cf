"""Checks with GPU buffers, under the distribution's Open MPI, which knows nothing of CUDA."""

from __future__ import annotations

import ctypes
import importlib.util
import sys

from .mpi import MPIS
from .mpi_checks import run_ranks
from .proof import MIB, Traffic
from .setting import SOURCES, Setting, Skipped, installed

MPI = MPIS["openmpi4"]
HOST_TRANSPORTS = ("sm",)

# The ring is an allgather that never copies a slice with the CPU.
RING_ALLGATHER = {
    "OMPI_MCA_coll": "tuned,basic,self,libnbc",
    "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
    "OMPI_MCA_coll_tuned_allgather_algorithm": "4",
}


def _require_gpu() -> None:
    try:
        status = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError:
        raise Skipped("no NVIDIA driver is installed") from None
    if status != 0:
        raise Skipped(f"no usable GPU: cuInit returned {status}")


def gpu_mpi(setting: Setting) -> None:
    toolkit = installed("nvcc").resolve().parent.parent
    cudart = [f"-I{toolkit}/include", f"-L{toolkit}/lib64", f"-L{toolkit}/lib"]
    cudart += ["-lcudart_static", "-ldl", "-lrt"]
    binary = MPI.compile(setting, ["gpu.c", "world.c"], cudart)
    _require_gpu()

    # Between GPUs a rank sends each size seven times: once round the ring, and to three peers in
    # each gather. All of that from 1 MiB up must go by IPC.
    large = 7 * sum(MIB << doubling for doubling in range(7))
    traffic = Traffic("cuda_ipc", 4, large, ("rndv",), HOST_TRANSPORTS)
    for scheme in "auto", "put_zcopy", "get_zcopy":
        env = {**RING_ALLGATHER, "UCX_RNDV_SCHEME": scheme}
        run_ranks(setting, [*MPI.launcher(4), binary], env, traffic)


def gpu_python(setting: Setting, package: str) -> None:
    _require_gpu()
    for name in "mpi4py", package:
        if importlib.util.find_spec(name) is None:
            raise Skipped(f"{sys.executable} has no {name}")
    command = [
        *MPI.launcher(2),
        sys.executable,
        "-m",
        "mpi4py",
        SOURCES / "python/gpu_buffers.py",
        package,
    ]
    run_ranks(setting, command, {}, Traffic("cuda_ipc", 2, 64 * MIB, ("rndv",), HOST_TRANSPORTS))
