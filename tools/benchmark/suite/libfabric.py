"""libfabric's fi_pingpong beside weft_perf. Both give half of a round trip."""

import functools
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from .context import TWO_CORES, Command, Context, Job, Trial, Trouble, find, gist
from .results import Row

PORT = 47592
# The tcp provider has tags only under another layer, which would connect while it is being timed.
PROVIDERS = {"sm": "-p shm -e rdm -m tagged", "tcp": "-p tcp -e msg"}
# Round trips. fi_pingpong does not warm up, so they must outlast its first, slow ones.
WORKLOADS = {
    ("sm", "8 B"): (8, 300_000),
    ("sm", "64 KiB"): (64 << 10, 20_000),
    ("sm", "1 MiB"): (1 << 20, 1500),
    ("tcp", "8 B"): (8, 20_000),
    ("tcp", "64 KiB"): (64 << 10, 6000),
    ("tcp", "1 MiB"): (1 << 20, 800),
}


def _await_listener(server: Job) -> None:
    deadline = time.monotonic() + 10
    while f":{PORT:04X} 00000000:0000 0A" not in Path("/proc/net/tcp").read_text():
        if server.process.poll() is not None or time.monotonic() > deadline:
            raise Trouble(f"the server did not listen: {gist(server.output)}")
        time.sleep(0.005)


def _libfabric(
    context: Context, name: str, transport: str, size: int, rounds: int
) -> dict[str, float]:
    command = f"fi_pingpong {PROVIDERS[transport]} -S {size} -I {rounds}".split()
    with context.start([*command, "-B", str(PORT)], {}, TWO_CORES[-1:]) as server:
        _await_listener(server)
        output = context.run([*command, "-P", str(PORT), "127.0.0.1"], {}, cores=TWO_CORES[:1])
        server.finish(5)
    return {name: float(find(r"usec/xfer.*\n(?:\S+ +){6}(\S+)", output))}


def _weft(context: Context, name: str, transport: str, size: int, rounds: int) -> dict[str, float]:
    command: Command = [context.program("weft_perf"), *f"-t tag_lat -s {size} -n {rounds}".split()]
    output = context.run(command, {"UCX_TLS": f"{transport},self"})
    return {name: float(find(r"^tag_lat .* ([\d.]+) us", output))}


def pingpong(context: Context) -> Iterator[Row]:
    if not shutil.which("fi_pingpong"):
        raise Trouble("fi_pingpong is not on PATH; Debian has it in libfabric-bin")
    for (transport, label), (size, rounds) in WORKLOADS.items():
        name = f"Latency, {label}, {transport}"
        arguments = context, name, transport, size, 5 if context.quick else rounds
        trials: dict[str, Trial] = {
            "Weft": functools.partial(_weft, *arguments),
            "libfabric": functools.partial(_libfabric, *arguments),
        }
        yield from context.interleave({name: "us"}, trials)
