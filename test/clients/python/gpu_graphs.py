"""One thread of each rank captures and replays PyTorch's graphs, while another passes tensors round
a ring and gives their memory back to the driver.

usage: gpu_graphs.py torch|torch-expandable SECONDS
"""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from mpi4py import MPI

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = f"expandable_segments:{sys.argv[1] == 'torch-expandable'}"
import torch

SLICES = 16
COUNTS = 1 << 10, 1 << 16, 1 << 23
ROUND_SECONDS = 0.15  # several captures begin and end within it

# PyTorch's own calls would spoil a capture from another thread, so the two threads take turns at
# those. Transfers do not take the lock.
using_torch = threading.Lock()
finished = threading.Event()


def capture_and_replay() -> int:
    """Returns the number of graphs. A capture that is spoiled raises an error."""
    graphs = 0
    with using_torch:
        total = torch.zeros(1024, device="cuda")
        total += 0  # loads the kernel
    while not finished.is_set():
        with using_torch:
            graph = torch.cuda.CUDAGraph()
            mode = ("global", "thread_local", "relaxed")[graphs % 3]
            with torch.cuda.graph(graph, capture_error_mode=mode):
                for _ in range(10):
                    total += 1
                    time.sleep(0.002)
            graph.replay()
            graph.replay()
            graphs += 1
            assert bool((total == 20 * graphs).all())
            del graph
        time.sleep(0.001)
    return graphs


def pass_round_the_ring(count: int, start: int) -> None:
    world = MPI.COMM_WORLD
    following, previous = (world.rank + 1) % world.size, (world.rank - 1) % world.size
    with using_torch:
        counting = torch.arange(start, start + count, dtype=torch.int32, device="cuda")
        out, into = counting + world.rank, torch.zeros_like(counting)
        torch.cuda.synchronize()
        sources, targets = (
            [MPI.buffer.fromaddress(part.data_ptr(), part.nbytes) for part in whole.chunk(SLICES)]
            for whole in (out, into)
        )

    deadline = time.monotonic() + ROUND_SECONDS
    while world.allreduce(time.monotonic() < deadline, MPI.LOR):
        requests = [world.Irecv([target, MPI.INT], previous) for target in targets]
        requests += [world.Isend([source, MPI.INT], following) for source in sources]
        MPI.Request.Waitall(requests)

    with using_torch:
        assert bool((into == counting + previous).all()), count
        del counting, out, into
        torch.cuda.empty_cache()


def main() -> None:
    world = MPI.COMM_WORLD
    rounds = 0
    with ThreadPoolExecutor(1) as pool:
        graphs = pool.submit(capture_and_replay)
        deadline = time.monotonic() + float(sys.argv[2])
        try:
            while world.allreduce(time.monotonic() < deadline and not graphs.done(), MPI.LAND):
                pass_round_the_ring(COUNTS[rounds % len(COUNTS)], rounds)
                rounds += 1
        finally:
            finished.set()
    assert graphs.result() > 0
    print(f"{graphs.result()} graphs beside {rounds} rounds of transfers")
    print(f"rank {world.rank} passed", flush=True)


if __name__ == "__main__":
    main()
