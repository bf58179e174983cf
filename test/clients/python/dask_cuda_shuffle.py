"""Two dask-cuda workers with RMM pools share the first GPU, and shuffle a matrix of CuPy arrays."""

import asyncio
import ctypes
import os
import signal
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import dask_shuffle
from distributed import Client, Future, wait

SIDE = 16384  # of 4-byte numbers, so 1 GiB
# By the number of parts to a side. Dask's own time drifts, so each gets seconds' worth of rounds.
ROUNDS = {4: 101, 16: 13}


def block(row: int, column: int, parts: int) -> Any:
    import cupy

    width = SIDE // parts
    rows, columns = (cupy.arange(i * width, (i + 1) * width, dtype="int32") for i in (row, column))
    return rows[:, None] * SIDE + columns


def join(blocks: list[Any]) -> Any:
    import cupy

    joined = cupy.concatenate(blocks)
    cupy.cuda.Device().synchronize()
    return joined


def is_right(stripe: Any, column: int, parts: int) -> bool:
    return bool((stripe == join([block(row, column, parts) for row in range(parts)])).all())


async def shuffle_once(client: Client, workers: list[str], parts: int) -> float:
    """Each worker starts with every other stripe of rows, and ends with those of columns."""

    def submit(stripe: int, function: Callable[..., Any], *arguments: Any) -> Future:
        return client.submit(function, *arguments, workers=[workers[stripe % 2]], pure=False)

    each = range(parts)
    blocks = [[submit(row, block, row, column, parts) for row in each] for column in each]
    await wait(blocks)
    started = time.perf_counter()
    stripes = [submit(column, join, blocks[column]) for column in each]
    await wait(stripes)
    seconds = time.perf_counter() - started
    checks = [submit(column, is_right, stripes[column], column, parts) for column in each]
    assert all(await client.gather(checks))
    return seconds


async def shuffle(client: Client) -> None:
    workers = list(await client.nthreads())
    print("Weft is", "loaded" if hasattr(ctypes.CDLL(None), "weft_version") else "absent")
    for parts, rounds in ROUNDS.items():
        _warm_up, *times = [await shuffle_once(client, workers, parts) for _ in range(1 + rounds)]
        print(f"Shuffle, 1 GiB in {parts**2} blocks: {statistics.median(times) * 1e3:g} ms")


async def work(scheduler: str, address: str) -> None:
    from dask_cuda import CUDAWorker

    worker = CUDAWorker(
        scheduler,
        host=address,
        protocol="ucx",
        dashboard=False,
        rmm_pool_size="4GiB",
        rmm_allocator_external_lib_list=["cupy"],
    )
    terminated = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, terminated.set)
    await worker
    await terminated.wait()
    await worker.close()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--work"]:
        asyncio.run(work(*sys.argv[2:]))
    else:
        first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        os.environ["CUDA_VISIBLE_DEVICES"] = first_gpu
        asyncio.run(dask_shuffle.lead(shuffle, "127.0.0.1", "127.0.0.1", []))
