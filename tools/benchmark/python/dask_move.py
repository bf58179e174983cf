"""Moves an array from one local Dask worker to another, and prints the median time.

The time is the client's, from submitting a task that needs the array until that task's result.
"""

import argparse
import asyncio
import statistics
import sys
import time
from typing import Any

import distributed  # type: ignore[import-not-found]
import numpy  # type: ignore[import-not-found]

LIMIT_SECONDS = 60
PLACE = {"host": "127.0.0.1", "dashboard_address": None}


def make(words: int, first: int) -> Any:
    return numpy.arange(first, first + words, dtype="int64")


def total(array: Any) -> int:
    return int(array.sum())


async def work(scheduler: str, protocol: str) -> None:
    async with distributed.Worker(scheduler, protocol=protocol, nthreads=1, **PLACE) as worker:
        await worker.finished()


async def move(client: Any, words: int, first: int) -> float:
    source, destination = sorted(await client.nthreads())
    array = client.submit(make, words, first, workers=[source])
    await distributed.wait(array)
    started = time.perf_counter()
    length = await client.submit(len, array, workers=[destination])
    seconds = time.perf_counter() - started

    arrived = await client.submit(total, array, workers=[destination])
    if (length, arrived) != (words, words * first + words * (words - 1) // 2):
        sys.exit("error: the array that arrived is not the one that was sent")
    await client.cancel(array)
    return seconds


async def lead(protocol: str, mebibytes: int, rounds: int) -> None:
    async with distributed.Scheduler(protocol=protocol, **PLACE) as scheduler:
        command = [sys.executable, *sys.argv, "--work-for", scheduler.address]
        workers = [await asyncio.create_subprocess_exec(*command) for _ in range(2)]
        async with distributed.Client(scheduler.address, asynchronous=True) as client:
            await client.wait_for_workers(2, timeout=LIMIT_SECONDS)
            # The first move also connects the two.
            _, *times = [await move(client, mebibytes << 17, each) for each in range(1 + rounds)]
        print(f"Milliseconds: {1e3 * statistics.median(times):.2f}", flush=True)
        # Closing the scheduler under its workers sometimes crashes it, on UCX too.
        for name in list(scheduler.workers):
            scheduler.close_worker(name)
        for worker in workers:
            await asyncio.wait_for(worker.wait(), LIMIT_SECONDS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("protocol", choices=["ucx", "tcp"])
    parser.add_argument("mebibytes", type=int)
    parser.add_argument("rounds", type=int)
    parser.add_argument("--work-for", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work_for:
        asyncio.run(work(options.work_for, options.protocol))
    else:
        asyncio.run(lead(options.protocol, options.mebibytes, options.rounds))
