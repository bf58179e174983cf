"""Turns the rows of an array into columns between two hosts, again and again.

usage: dask_outages.py SCHEDULER_ADDRESS WORKER_ADDRESS COMMAND... FOLDER
"""

import asyncio
import sys

import dask.array
import numpy
from dask_shuffle import lead, work
from distributed import Client, Scheduler, Worker
from distributed.core import ConnectionPool
from rounds import rounds

SIDE = 1024
STRIPE = SIDE // 2
POOLED = 6  # More than a round uses at once.


async def fill_pool(pool: ConnectionPool, addresses: list[str]) -> None:
    """No library can make a new connection to an address whose link has failed."""
    for address in addresses:
        for comm in [await pool.connect(address) for _ in range(POOLED)]:
            pool.reuse(address, comm)


async def connect_worker(addresses: list[str], dask_worker: Worker) -> None:
    await fill_pool(dask_worker.rpc, [each for each in addresses if each != dask_worker.address])


async def connect_scheduler(addresses: list[str], dask_scheduler: Scheduler) -> None:
    await fill_pool(dask_scheduler.rpc, addresses)


async def shuffle_until_stopped(client: Client) -> None:
    workers = list(await client.nthreads())
    everyone = [*workers, client.scheduler.address]
    await fill_pool(client.rpc, everyone)
    await client.run(connect_worker, everyone)
    await client.run_on_scheduler(connect_scheduler, workers)

    for number, _ in enumerate(rounds(sys.argv[-1])):
        matrix = numpy.arange(SIDE * SIDE, dtype="int64").reshape(SIDE, SIDE) + number
        stripes = []
        for worker, rows in zip(workers, numpy.vsplit(matrix, len(workers)), strict=True):
            placed = await client.scatter(rows, workers=[worker], direct=True)
            stripes.append(dask.array.from_delayed(placed, rows.shape, rows.dtype))
        method = ("p2p", "tasks")[number % 2]
        columns = dask.array.concatenate(stripes).rechunk((SIDE, STRIPE), method=method)
        assert numpy.array_equal(await client.compute(columns), matrix), method
    print("the rounds are over", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "--work":
        asyncio.run(work(*sys.argv[2:]))
    else:
        asyncio.run(lead(shuffle_until_stopped, sys.argv[1], sys.argv[2], sys.argv[3:-1]))
