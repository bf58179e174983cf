"""Two engines move blocks to and from each other's caches through NIXL. Meanwhile a thread of each
captures graphs of matrix products and replays them. Every block is checked, and so is memory use.

usage: gpu_kv_cache.py torch|torch-expandable SECONDS
"""

import itertools
import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = f"expandable_segments:{sys.argv[1] == 'torch-expandable'}"
import numpy as np
from nixl_cu13 import nixl_agent

# isort: split
# NIXL's import crashes if conda-forge's PyTorch has been loaded first.
import torch

DEVICE = "cuda"
BLOCKS = 4096
BLOCK_WORDS = 8192
BLOCK_BYTES = 4 * BLOCK_WORDS
# A cache has three parts: what others get, what its owner has read, and what others have written.
SOURCE, READ, WRITTEN = range(3)
# A round moves each block once, in lists of many lengths, and lasts for a capture and its replays.
LIST_ENDS = 1, 3, 20, 276, 1000, 2048
PAUSE_SECONDS = 0.005

MATRIX_SIDE = 4096
PRODUCTS, REPLAYS = 4, 25
GROWTH_ALLOWED = 32 << 20
LIMIT_SECONDS = 60

# PyTorch's own calls would spoil a capture from another thread, so the two threads take turns at
# those. Transfers do not take the lock.
using_torch = threading.Lock()
finished = threading.Event()


def capture_and_replay() -> int:
    """Returns the number of graphs. A capture that is spoiled raises an error."""
    with using_torch:
        ones = torch.ones(MATRIX_SIDE, MATRIX_SIDE, dtype=torch.bfloat16, device=DEVICE)
        product, total = torch.empty_like(ones), torch.zeros(MATRIX_SIDE, device=DEVICE)
        stream = torch.cuda.Stream()

        def step() -> None:
            torch.matmul(ones, ones, out=product)
            total.add_(product[0] == MATRIX_SIDE)

        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            step()  # cuBLAS allocates its workspace for this stream.
        torch.cuda.synchronize()
        total.zero_()

    for graphs in itertools.count():
        with using_torch:
            assert bool((total == (PRODUCTS * REPLAYS if graphs else 0)).all())
            if finished.is_set():
                return graphs
            total.zero_()
            graph = torch.cuda.CUDAGraph()
            mode = ("global", "thread_local", "relaxed")[graphs % 3]
            with torch.cuda.graph(graph, stream=stream, capture_error_mode=mode):
                for _ in range(PRODUCTS):
                    step()
                    time.sleep(0.002)
            for _ in range(REPLAYS):
                graph.replay()
        time.sleep(0.01)


def memory_in_use() -> tuple[int, int]:
    """On the whole GPU, and in this process."""
    free, total = torch.cuda.mem_get_info()
    resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
    return total - free, resident_pages * os.sysconf("SC_PAGE_SIZE")


class Engine:
    def __init__(self, rank: int, pipe: Connection) -> None:
        self.rank, self.pipe = rank, pipe
        self.cache = torch.zeros(3, BLOCKS, BLOCK_WORDS, dtype=torch.int32, device=DEVICE)
        self.counting = torch.arange(BLOCKS * BLOCK_WORDS, dtype=torch.int32, device=DEVICE)
        self.counting = self.counting.view(BLOCKS, BLOCK_WORDS)
        self.base = self.cache.data_ptr()
        self.kind = "VRAM" if self.cache.is_cuda else "DRAM"
        self.agent = nixl_agent(f"engine{rank}")
        self.agent.register_memory(self.cache)
        metadata, self.peer_base = self.swap((self.agent.get_agent_metadata(), self.base))
        self.peer = self.agent.add_remote_agent(metadata)

    def swap(self, ours: object = None) -> Any:
        self.pipe.send(ours)
        assert self.pipe.poll(LIMIT_SECONDS), "the other engine does not answer"
        return self.pipe.recv()

    def blocks(self, base: int, part: int, slots: np.ndarray) -> Any:
        addresses = base + (part * BLOCKS + slots) * BLOCK_BYTES
        return self.agent.get_xfer_descs(
            [(a, BLOCK_BYTES, 0) for a in addresses.tolist()], self.kind
        )

    def transfer(self, operation: str, ours: Any, theirs: Any) -> None:
        handle = self.agent.initialize_xfer(operation, ours, theirs, self.peer)
        deadline = time.monotonic() + LIMIT_SECONDS
        state = self.agent.transfer(handle)
        while state == "PROC" and time.monotonic() < deadline:
            time.sleep(0)  # The other thread needs the interpreter.
            state = self.agent.check_xfer_state(handle)
        assert state == "DONE", f"a {operation} ended in state {state}"
        handle.release()

    def exchange(self, number: int) -> None:
        with using_torch:
            torch.add(self.counting, 2 * number + self.rank, out=self.cache[SOURCE])
            torch.cuda.synchronize()
        self.swap()

        shuffling = np.random.default_rng(number)
        sources, order = shuffling.permutation(BLOCKS), shuffling.permutation(BLOCKS)
        base, peer = self.base, self.peer_base
        for to in np.split(order, LIST_ENDS):
            self.transfer(
                "READ", self.blocks(base, READ, to), self.blocks(peer, SOURCE, sources[to])
            )
            self.transfer(
                "WRITE", self.blocks(base, SOURCE, sources[to]), self.blocks(peer, WRITTEN, to)
            )
            time.sleep(PAUSE_SECONDS)
        self.swap()

        with using_torch:
            expected = self.counting[torch.from_numpy(sources).to(DEVICE)]
            expected += 2 * number + 1 - self.rank
            assert torch.equal(self.cache[READ], expected), f"wrong READ in round {number}"
            assert torch.equal(self.cache[WRITTEN], expected), f"wrong WRITE in round {number}"
            del expected
            torch.cuda.empty_cache()


def check_flat(samples: list[tuple[int, int]]) -> str:
    """Temporaries come and go, so the least in each stretch counts. The first is the warm-up."""
    assert len(samples) >= 4, "too few rounds to judge the use of memory"
    _, early, _, late = np.array_split(np.array(samples), 4)
    gpu, host = late.min(axis=0) - early.min(axis=0)
    growth = f"memory grew by {gpu / 1e6:.1f} MB on the GPU and {host / 1e6:.1f} MB on the host"
    assert max(gpu, host) <= GROWTH_ALLOWED, growth
    return growth


def run(rank: int, pipe: Connection) -> None:
    engine = Engine(rank, pipe)
    samples = []
    with ThreadPoolExecutor(1) as pool:
        graphs = pool.submit(capture_and_replay)
        deadline = time.monotonic() + float(sys.argv[2])
        try:
            for number in itertools.count(1):
                engine.exchange(number)
                more = (time.monotonic() < deadline or number < 4) and not graphs.done()
                more &= engine.swap(more)
                with using_torch:
                    samples.append(memory_in_use())
                if not more:
                    break
        finally:
            finished.set()
    assert graphs.result() > 0
    growth = check_flat(samples)
    print(f"{graphs.result()} graphs beside {2 * BLOCKS * len(samples):,} blocks; {growth}")
    engine.swap()
    print(f"rank {rank} passed", flush=True)


if __name__ == "__main__":
    spawning = multiprocessing.get_context("spawn")
    our_end, their_end = spawning.Pipe()
    other = spawning.Process(target=run, args=(1, their_end), daemon=True)
    other.start()
    their_end.close()
    run(0, our_end)
    other.join(LIMIT_SECONDS)
    sys.exit(other.exitcode != 0)
