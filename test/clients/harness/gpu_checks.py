"""Checks with GPU buffers. The MPI is the distribution's Open MPI, which knows nothing of CUDA, and
the Python is the one that runs this."""

from __future__ import annotations

import ctypes
import importlib.util
import re
import sys
from pathlib import Path

from . import dask_checks, job
from .mpi import MPIS
from .mpi_checks import run_ranks
from .proof import MIB, Traffic, prove
from .setting import REPOSITORY, SOURCES, Setting, Skipped, installed, require

MPI = MPIS["openmpi4"]
HOST_TRANSPORTS = ("sm",)
CAPTURING_SECONDS = 30
SERVING_SECONDS = 60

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


def _require_modules(*names: str) -> None:
    _require_gpu()
    for name in names:
        if importlib.util.find_spec(name) is None:
            raise Skipped(f"{sys.executable} has no {name}")


def _run_python(setting: Setting, script: str, allocator: str, *arguments: str) -> None:
    _require_modules("mpi4py", allocator.partition("-")[0])
    python: job.Command = [sys.executable, "-m", "mpi4py", SOURCES / "python" / script]
    command = [*MPI.launcher(2), *python, allocator, *arguments]
    run_ranks(setting, command, {}, Traffic("cuda_ipc", 2, 64 * MIB, ("rndv",), HOST_TRANSPORTS))


def gpu_python(setting: Setting, allocator: str) -> None:
    _run_python(setting, "gpu_buffers.py", allocator)


def gpu_graphs(setting: Setting, allocator: str) -> None:
    _run_python(setting, "gpu_graphs.py", allocator, str(CAPTURING_SECONDS))


def gpu_kv_cache(setting: Setting, allocator: str) -> None:
    _require_modules("nixl_cu13", "torch")
    script = SOURCES / "python/gpu_kv_cache.py"
    traffic = Traffic("cuda_ipc", 2, 1024 * MIB, ("put", "get"), HOST_TRANSPORTS)
    run_ranks(setting, [sys.executable, script, allocator, str(SERVING_SECONDS)], {}, traffic)


def gpu_kv_example(setting: Setting) -> None:
    _require_modules("nixl_cu13", "torch")
    outcome = job.run(setting, [sys.executable, REPOSITORY / "examples/kv_cache.py"], {})
    require("blocks on cuda:0, and all are right" in outcome.output, outcome.output)
    prove(setting, outcome, Traffic("cuda_ipc", 1, 50 * MIB, ("get",), HOST_TRANSPORTS))


def gpu_dask(setting: Setting) -> None:
    _require_modules("cupy", "dask_cuda", "distributed_ucxx", "rmm")
    command: job.Command = [sys.executable, SOURCES / "python/dask_cuda_shuffle.py"]
    outcome = job.run(setting, command, {})
    require("the shuffle passed" in outcome.output, outcome.output)
    require(not re.search(" - ERROR - |Traceback", outcome.output), outcome.output)
    traffic = Traffic("cuda_ipc", 2, 1024 * MIB, ("rndv",), ("sm", "tcp"))
    prove(setting, outcome, traffic, dask_checks.FROM_UCXX)


def gpu_ucxx(setting: Setting) -> None:
    _require_modules("cupy", "pytest_asyncio", "rmm", "ucxx")
    tests = dask_checks.ucxx_tests("_lib_async")
    # The third kind of data in the last is CuPy's. Another CuPy test wants more than two GPUs.
    chosen = "test_send_recv_cupy or (test_send_recv_am and data2)"
    outcome = dask_checks.run_pytest(setting, Path(sys.executable), tests, chosen, {})
    # A module of tests for cuDF skips as it is imported, before any are chosen.
    require(not re.search(r"^SKIPPED(?!.*'cudf')", outcome.output, re.MULTILINE), outcome.output)
    traffic = Traffic("cuda_ipc", 1, MIB, beside=("sm", "tcp"))
    prove(setting, outcome, traffic, dask_checks.PROVOKED)
