"""Times READ and WRITE of scattered blocks between two NIXL agents, and checks every byte."""

import argparse
import ctypes
import multiprocessing
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np  # type: ignore[import-not-found]
from nixl_cu13 import nixl_agent  # type: ignore[import-not-found]

ORIGIN, TARGET = range(2)
LIMIT_SECONDS = 60


class HostMemory:
    kind = "DRAM"

    def __init__(self, size: int) -> None:
        self.words = np.zeros(size // 8, np.uint64)
        self.address: int = self.words.ctypes.data

    def write(self, words: Any) -> None:
        self.words[:] = words

    def read(self) -> Any:
        return self.words


class GpuMemory:
    """From the driver itself, so that it takes no package."""

    kind = "VRAM"

    def __init__(self, size: int) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.size = size
        context, pointer = ctypes.c_void_p(), ctypes.c_uint64()
        self._call("cuInit", 0)
        self._call("cuDevicePrimaryCtxRetain", ctypes.addressof(context), 0)
        self._call("cuCtxSetCurrent", context.value)
        self._call("cuMemAlloc_v2", ctypes.addressof(pointer), size)
        self.address = pointer.value

    def _call(self, name: str, *arguments: int | None) -> None:
        if error := self.driver[name](*map(ctypes.c_void_p, arguments)):
            raise RuntimeError(f"{name} failed with error {error}")

    def write(self, words: Any) -> None:
        self._call("cuMemcpyHtoD_v2", self.address, words.ctypes.data, self.size)
        self._call("cuCtxSynchronize")

    def read(self) -> Any:
        words = np.empty(self.size // 8, np.uint64)
        self._call("cuMemcpyDtoH_v2", words.ctypes.data, self.address, self.size)
        return words


class Side:
    """Block i of a transfer is in slot places[side][i] of each side's one region."""

    def __init__(self, side: int, pipe: Connection, options: argparse.Namespace) -> None:
        self.side, self.pipe = side, pipe
        self.count, self.size, self.seconds = options.count, options.size, options.seconds
        self.places = [np.random.default_rng(each).permutation(self.count) for each in range(2)]
        length = self.count * self.size
        self.memory = GpuMemory(length) if options.memory == "cuda" else HostMemory(length)
        self.agent = nixl_agent(f"side{side}")
        self.agent.register_memory([(self.memory.address, length, 0, "")], self.memory.kind)
        metadata, self.peer_address = self.swap(
            (self.agent.get_agent_metadata(), self.memory.address)
        )
        self.peer = self.agent.add_remote_agent(metadata)

    def swap(self, ours: object = None) -> Any:
        self.pipe.send(ours)
        if not self.pipe.poll(LIMIT_SECONDS):
            raise TimeoutError("the other side does not answer")
        return self.pipe.recv()

    def contents(self, seed: int, slots: Any) -> Any:
        """What a side filled these slots with. No word is like another, of any seed."""
        words, odd = self.size // 8, np.uint64(0x9E3779B97F4A7C15)
        firsts = (slots.astype(np.uint64) + np.uint64(seed * self.count)) * np.uint64(words) * odd
        return (firsts[:, None] + np.arange(words, dtype=np.uint64) * odd).reshape(-1)

    def descriptors(self, address: int, side: int) -> Any:
        blocks = [(address + int(slot) * self.size, self.size, 0) for slot in self.places[side]]
        return self.agent.get_xfer_descs(blocks, self.memory.kind)

    def time_transfers(self, operation: str, seconds: float) -> float:
        """The mean time from posting to completion, of one transfer or more."""
        ours = self.descriptors(self.memory.address, ORIGIN)
        theirs = self.descriptors(self.peer_address, TARGET)
        transfer = self.agent.initialize_xfer(operation, ours, theirs, self.peer)
        rounds, start = 0, time.perf_counter()
        while not rounds or time.perf_counter() - start < seconds:
            state = self.agent.transfer(transfer)
            while state == "PROC" and time.perf_counter() - start < seconds + LIMIT_SECONDS:
                state = self.agent.check_xfer_state(transfer)
            if state != "DONE":
                raise RuntimeError(f"a {operation} ended in state {state}")
            rounds += 1
        elapsed = time.perf_counter() - start
        transfer.release()
        return elapsed / rounds

    def measure(self, operation: str, source: int) -> None:
        if self.side == ORIGIN:
            self.time_transfers(operation, 0)
        self.swap()
        slots = np.arange(self.count)
        self.memory.write(self.contents(2 * source + self.side, slots))
        self.swap()
        seconds = self.time_transfers(operation, self.seconds) if self.side == ORIGIN else 0
        self.swap()
        slots[self.places[self.side]] = self.places[source]
        if not np.array_equal(self.memory.read(), self.contents(3 * source, slots)):
            raise RuntimeError(f"wrong data after a {operation}")
        self.swap()
        if self.side == ORIGIN:
            print(f"{operation}: {self.count * self.size / seconds / 1e9:.4g} GB/s", flush=True)
            print(f"{operation}, a block: {seconds / self.count * 1e6:.4g} us", flush=True)


def run(side: int, pipe: Connection, options: argparse.Namespace) -> None:
    ours = Side(side, pipe, options)
    ours.measure("READ", source=TARGET)
    ours.measure("WRITE", source=ORIGIN)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("memory", choices=("host", "cuda"))
    parser.add_argument("count", type=int, help="of blocks")
    parser.add_argument("size", type=int, help="of a block, in bytes")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each operation (0.3)")
    options = parser.parse_args()
    if options.count < 1 or options.size < 8 or options.size % 8:
        parser.error("it takes at least one block, whose size is a multiple of 8")

    print("Weft is", "loaded" if hasattr(ctypes.CDLL(None), "weft_version") else "absent")
    spawning = multiprocessing.get_context("spawn")
    ours, theirs = spawning.Pipe()
    target = spawning.Process(target=run, args=(TARGET, theirs, options), daemon=True)
    target.start()
    theirs.close()
    run(ORIGIN, ours, options)
    target.join(LIMIT_SECONDS)
    return 0 if target.exitcode == 0 else 1


if __name__ == "__main__":
    raise SystemExit(main())
