"""Starts a Dask cluster over UCXX, shuffles an array between its two workers, and shuts it down.

usage: dask_shuffle.py SCHEDULER_ADDRESS [WORKER_ADDRESS COMMAND...]

The second worker runs beside the rest, or at WORKER_ADDRESS, on the host that COMMAND runs on.
"""

import asyncio
import subprocess
import sys
from collections.abc import Awaitable, Callable

import dask.array
import numpy
from distributed import Client, Scheduler, Worker

SIDE = 1536
STRIPE = SIDE // 8


async def work(scheduler: str, address: str) -> None:
    async with Worker(
        scheduler, host=address, protocol="ucx", nthreads=1, dashboard_address=None
    ) as worker:
        await worker.finished()


async def shuffle(client: Client) -> None:
    """Turns rows into columns. Each worker starts with half the rows, so needs the other's too."""
    matrix = numpy.arange(SIDE * SIDE, dtype="int64").reshape(SIDE, SIDE)
    workers = list(await client.nthreads())
    stripes = []
    for index, rows in enumerate(numpy.vsplit(matrix, SIDE // STRIPE)):
        placed = await client.scatter(rows, workers=[workers[index % 2]], direct=True)
        stripes.append(dask.array.from_delayed(placed, rows.shape, rows.dtype))

    for method in "tasks", "p2p":
        columns = dask.array.concatenate(stripes).rechunk((SIDE, STRIPE), method=method)
        assert numpy.array_equal(await client.compute(columns), matrix), method


async def arrival(workers: list[subprocess.Popen[bytes]], scheduler: Scheduler) -> None:
    while len(scheduler.running) < len(workers):
        assert all(worker.poll() is None for worker in workers), "a worker has failed to start"
        await asyncio.sleep(0.05)


async def close_workers(workers: list[subprocess.Popen[bytes]], scheduler: Scheduler) -> None:
    """Nannies must close their own workers, in turn. Otherwise Dask complains, on UCX too."""
    if any(state.nanny for state in scheduler.workers.values()):
        for worker in workers:
            worker.terminate()
            await asyncio.to_thread(worker.wait, 120)
    else:
        for name in list(scheduler.workers):
            scheduler.close_worker(name)


async def lead(
    task: Callable[[Client], Awaitable[None]],
    address: str,
    second_address: str,
    on_second_host: list[str],
) -> None:
    """The workers are the running program again, with --work."""
    async with Scheduler(host=address, protocol="ucx", dashboard_address=None) as scheduler:
        command = [sys.executable, sys.argv[0], "--work", scheduler.address]
        workers = [
            subprocess.Popen([*command, address]),
            subprocess.Popen([*on_second_host, *command, second_address]),
        ]
        async with Client(scheduler.address, asynchronous=True) as client:
            await asyncio.wait_for(arrival(workers, scheduler), 120)
            await task(client)
        # Workers go first. Closing the scheduler under them sometimes crashes it, on UCX too.
        await close_workers(workers, scheduler)
        for worker in workers:
            assert await asyncio.to_thread(worker.wait, 120) == 0
    print("the shuffle passed")


if __name__ == "__main__":
    if sys.argv[1] == "--work":
        asyncio.run(work(*sys.argv[2:]))
    else:
        asyncio.run(lead(shuffle, sys.argv[1], (sys.argv[2:] or sys.argv[1:])[0], sys.argv[3:]))
