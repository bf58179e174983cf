"""Two dask-cuda workers with RMM pools share the first GPU, and shuffle a matrix of CuPy arrays."""

import asyncio
import ctypes
import os
import signal
import statistics
import sys
import time
from typing import Any

import dask_shuffle
from distributed import Client, wait

SIDE = 16384  # of 4-byte numbers, so 1 GiB
PARTS = 4
WIDTH = SIDE // PARTS
ROUNDS = 7


def block(row: int, column: int) -> Any:
    import cupy

    rows, columns = (cupy.arange(i * WIDTH, (i + 1) * WIDTH, dtype="int32") for i in (row, column))
    return rows[:, None] * SIDE + columns


def join(blocks: list[Any]) -> Any:
    import cupy

    joined = cupy.concatenate(blocks)
    cupy.cuda.Device().synchronize()
    return joined


def is_right(stripe: Any, column: int) -> bool:
    return bool((stripe == join([block(row, column) for row in range(PARTS)])).all())


async def shuffle_once(client: Client, workers: list[str]) -> float:
    """Each worker starts with every other stripe of rows, and ends with those of columns."""

    def on(stripe: int) -> dict[str, Any]:
        return {"workers": [workers[stripe % 2]], "pure": False}

    parts = range(PARTS)
    blocks = [[client.submit(block, row, column, **on(row)) for row in parts] for column in parts]
    await wait(blocks)
    started = time.perf_counter()
    stripes = [client.submit(join, blocks[column], **on(column)) for column in parts]
    await wait(stripes)
    seconds = time.perf_counter() - started
    checks = [client.submit(is_right, stripes[column], column, **on(column)) for column in parts]
    assert all(await client.gather(checks))
    return seconds


async def shuffle(client: Client) -> None:
    workers = list(await client.nthreads())
    _warm_up, *times = [await shuffle_once(client, workers) for _ in range(1 + ROUNDS)]
    print("Weft is", "loaded" if hasattr(ctypes.CDLL(None), "weft_version") else "absent")
    print(f"Shuffle, 1 GiB: {statistics.median(times) * 1e3:g} ms")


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
