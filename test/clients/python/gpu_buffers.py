"""mpi4py passes CuPy arrays or PyTorch tensors round a ring.

usage: gpu_buffers.py cupy|torch|torch-expandable
"""

import os
import sys
from typing import Any

from mpi4py import MPI

COUNTS = 1, 1000, 1 << 16, 1 << 20, 1 << 24


class CuPy:
    def __init__(self) -> None:
        import cupy

        self.cupy = cupy

    def counting(self, start: int, count: int) -> Any:
        array = self.cupy.arange(start, start + count, dtype="int32")
        self.cupy.cuda.Device().synchronize()
        return array

    def return_memory_to_driver(self) -> None:
        self.cupy.get_default_memory_pool().free_all_blocks()


class PyTorch:
    def __init__(self, expandable: bool) -> None:
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = f"expandable_segments:{expandable}"
        import torch

        self.torch = torch
        probe = torch.empty(1, device="cuda")
        assert {segment["is_expandable"] for segment in torch.cuda.memory_snapshot()} == {
            expandable
        }
        del probe

    def counting(self, start: int, count: int) -> Any:
        tensor = self.torch.arange(start, start + count, dtype=self.torch.int32, device="cuda")
        self.torch.cuda.synchronize()
        return tensor

    def return_memory_to_driver(self) -> None:
        self.torch.cuda.empty_cache()


def pass_round_the_ring(arrays: CuPy | PyTorch, count: int, start: int) -> None:
    """Receives into a slice, whose neighbours show any byte that went astray."""
    world = MPI.COMM_WORLD
    following, previous = (world.rank + 1) % world.size, (world.rank - 1) % world.size
    out = arrays.counting(start + world.rank, count)
    framed = arrays.counting(-count - 2, count + 2)

    world.Sendrecv([out, MPI.INT], following, recvbuf=[framed[1:-1], MPI.INT], source=previous)
    assert (framed[1:-1] == arrays.counting(start + previous, count)).all(), count
    assert (int(framed[0]), int(framed[-1])) == (-count - 2, -1), count


def main() -> None:
    arrays = CuPy() if sys.argv[1] == "cupy" else PyTorch(sys.argv[1] == "torch-expandable")
    for count in COUNTS:
        for start in 100, 200:
            pass_round_the_ring(arrays, count, start)
            arrays.return_memory_to_driver()
    print(f"rank {MPI.COMM_WORLD.rank} passed", flush=True)


if __name__ == "__main__":
    main()
