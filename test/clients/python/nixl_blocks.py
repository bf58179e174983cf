"""NIXL agents, each in a process of its own, move scattered blocks of host memory.

nixl_blocks.py exchange   each of two agents reads from the other, and writes to it
nixl_blocks.py restart    the target is killed, and comes back under the same name
"""

import contextlib
import itertools
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from nixl_cu13 import _bindings, nixl_agent

BLOCKS = 8192
BLOCK_BYTES = 2048
# Only every other slot is used, so that no two blocks can be merged and a stray byte shows.
SLOTS = 2 * BLOCKS
LIMIT_S = 120
LOST = _bindings.nixlRemoteDisconnectError, _bindings.nixlBackendError

seeds = itertools.count(1)


def contents(seed: int) -> np.ndarray:
    """No word is the same as any other, of this seed or another."""
    count = SLOTS * BLOCK_BYTES // 8
    words = np.arange(seed * count, (seed + 1) * count, dtype=np.uint64)
    words *= np.uint64(0x9E3779B97F4A7C15)
    return words.view(np.uint8).reshape(SLOTS, BLOCK_BYTES)


def scattered(seed: int) -> np.ndarray:
    return 2 * np.random.default_rng(seed).permutation(BLOCKS)


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + LIMIT_S
    while not condition():
        assert time.monotonic() < deadline, "still waiting"
        time.sleep(0.001)


def descriptors(base: int, slots: np.ndarray) -> list[tuple[int, int, int]]:
    return [(base + int(slot) * BLOCK_BYTES, BLOCK_BYTES, 0) for slot in slots]


class Agent:
    def __init__(self, name: str) -> None:
        self.nixl = nixl_agent(name)
        self.memory = np.zeros((SLOTS, BLOCK_BYTES), np.uint8)
        self.base = self.memory.ctypes.data
        self.nixl.register_memory([(self.base, self.memory.nbytes, 0, "")], "DRAM")

    def introduction(self) -> tuple[bytes, int]:
        return self.nixl.get_agent_metadata(), self.base

    def meet(self, metadata: bytes, base: int) -> None:
        self.peer, self.peer_base = self.nixl.add_remote_agent(metadata).decode(), base

    def forget_peer(self) -> None:
        # NIXL has done so already if it heard of the death from a transfer under way.
        with contextlib.suppress(_bindings.nixlNotFoundError):
            self.nixl.remove_remote_agent(self.peer)

    def fill(self, seed: int) -> None:
        self.memory[:] = contents(seed)

    def post(self, operation: str, seed: int, peer_seed: int) -> None:
        mine = self.nixl.get_xfer_descs(descriptors(self.base, scattered(seed)), "DRAM")
        theirs = self.nixl.get_xfer_descs(descriptors(self.peer_base, scattered(peer_seed)), "DRAM")
        self.transfer = self.nixl.initialize_xfer(operation, mine, theirs, self.peer, b"moved")
        try:
            self.state = self.nixl.transfer(self.transfer)
        except LOST:
            self.state = "ERR"

    def has_ended(self) -> bool:
        try:
            if self.state == "PROC":
                self.state = self.nixl.check_xfer_state(self.transfer)
        except LOST:
            self.state = "ERR"
        return self.state != "PROC"

    def finish(self) -> str:
        wait_until(self.has_ended)
        self.transfer.release()
        return self.state

    def await_notice(self, origin: str) -> None:
        wait_until(lambda: self.nixl.check_remote_xfer_done(origin, b"moved"))

    def holds(self, seed: int, source_seed: int | None = None) -> bool:
        """Whether every byte is as it was filled, but for the blocks from the source."""
        expected = contents(seed)
        if source_seed:
            expected[scattered(seed)] = contents(source_seed)[scattered(source_seed)]
        return np.array_equal(self.memory.view(np.uint64), expected.view(np.uint64))


def serve(name: str, pipe: Connection) -> None:
    agent = Agent(name)
    for method, arguments in iter(pipe.recv, None):
        pipe.send(getattr(agent, method)(*arguments))


class Process:
    """Calls the methods of an agent in another process."""

    def __init__(self, name: str) -> None:
        spawning = multiprocessing.get_context("spawn")
        self.name = name
        self.pipe, theirs = spawning.Pipe()
        self.process = spawning.Process(target=serve, args=(name, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: object) -> Any:
            self.pipe.send((method, arguments))
            return self.pipe.recv()

        return call

    def stop(self) -> None:
        os.kill(self.process.pid, signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def kill(self) -> None:
        self.process.kill()
        self.process.join()

    def leave(self) -> None:
        self.pipe.send(None)
        self.process.join()
        assert self.process.exitcode == 0


def read_and_write(origin: Process, target: Process) -> None:
    for operation in "READ", "WRITE":
        origin_seed, target_seed = next(seeds), next(seeds)
        origin.fill(origin_seed)
        target.fill(target_seed)
        origin.post(operation, origin_seed, target_seed)
        assert origin.finish() == "DONE"
        target.await_notice(origin.name)
        assert origin.holds(origin_seed, target_seed if operation == "READ" else None)
        assert target.holds(target_seed, origin_seed if operation == "WRITE" else None)


def exchange() -> None:
    first, second = Process("first"), Process("second")
    for origin, target in (first, second), (second, first):
        origin.meet(*target.introduction())
        read_and_write(origin, target)
    first.leave()
    second.leave()


def restart() -> None:
    origin, target = Process("origin"), Process("target")
    origin.meet(*target.introduction())
    read_and_write(origin, target)
    for operation in "READ", "WRITE":
        # Within a host, the origin may finish by itself while the target is stopped.
        in_mid_transfer = operation == "WRITE" and "sm" not in os.environ["UCX_TLS"]
        if in_mid_transfer:
            target.stop()
        else:
            target.kill()
        origin.post(operation, next(seeds), next(seeds))
        target.kill()
        assert origin.finish() == "ERR"

        target = Process("target")
        origin.forget_peer()
        origin.meet(*target.introduction())
        read_and_write(origin, target)
    origin.leave()
    target.leave()


if __name__ == "__main__":
    {"exchange": exchange, "restart": restart}[sys.argv[1]]()
    print(sys.argv[1], "passed")
