"""Mercury's own benchmarks, from a build with its UCX plug-in that is on PATH."""

import functools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .context import TWO_CORES, Command, Context, Job, Settings, Trial, Trouble, find, gist, on_path
from .mpi import TUNED_TCP
from .results import Row
from .ucc import against_best_ucx

# Mercury sets UCX_TLS to its protocol. It connects through a listener, which "sm" would not allow.
PROTOCOLS = {"sm": "all", "tcp": "tcp"}


@dataclass(frozen=True)
class Workload:
    name: str
    unit: str
    client: str
    size: int
    rounds: int  # Over TCP. Shared memory gets more.
    buffers: int
    figure: str  # Finds it in the client's table, under the right heading.
    scale: float


# Weft's statistics may come between a heading and its figures.
TIME = r"ops/s.*Time \(us\)(?s:.*)^\d+ +\S+ +(\S+)"
BANDWIDTH = r"Size +\W?Bandwidth \(MiB/s\)(?s:.*)^\d+ +(\S+)"
MIB = 1 << 20
WORKLOADS = (
    Workload("RPC round trip, 8 B", "us", "hg_rate", 8, 10_000, 1, TIME, 1),
    Workload("Bulk read, 1 MiB", "GB/s", "hg_bw_read", MIB, 60, 4, BANDWIDTH, MIB / 1e9),
    Workload("Bulk write, 1 MiB", "GB/s", "hg_bw_write", MIB, 60, 4, BANDWIDTH, MIB / 1e9),
)


def _await_address(server: Job, file: Path) -> None:
    deadline = time.monotonic() + 10
    while not file.read_text():
        if server.process.poll() is not None or time.monotonic() > deadline:
            raise Trouble(f"the server did not listen: {gist(server.output)}")
        time.sleep(0.005)


def _trial(
    context: Context, workload: Workload, transport: str, launcher: Command, settings: Settings
) -> dict[str, float]:
    address = context.scratch / "address"
    address.write_text("")
    common = f"-c ucx -p {PROTOCOLS[transport]} -H 127.0.0.1 --busy -f {address}".split()
    rounds = 2 if context.quick else workload.rounds * (4 if transport == "sm" else 1)
    size = workload.size
    options = f"-y {size} -z {size} -w {workload.buffers} -l {rounds}".split()
    serve = [*launcher, on_path("hg_perf_server"), *common]
    with context.start(serve, settings, TWO_CORES[-1:]) as server:
        _await_address(server, address)
        call = [*launcher, on_path(workload.client), *common, *options]
        output = context.run(call, settings, cores=TWO_CORES[:1])
        server.finish(5)
    if launcher:
        find(f"stats: .* transport=({transport}) ", output)
    return {workload.name: float(find(workload.figure, output)) * workload.scale}


def rpc_and_bulk(transport: str, context: Context) -> Iterator[Row]:
    on_path("hg_perf_server")
    contenders: dict[str, tuple[Command, Settings]] = {
        "Weft": ([context.program("weft_run")], {"WEFT_STATS": "y"}),
        "UCX": ([], context.ucx_first),
    }
    if transport == "tcp":
        contenders["UCX, tuned"] = [], context.ucx_first | TUNED_TCP
    for workload in WORKLOADS:
        trials: dict[str, Trial] = {
            name: functools.partial(_trial, context, workload, transport, *how)
            for name, how in contenders.items()
        }
        rows = context.interleave({workload.name: workload.unit}, trials)
        yield from against_best_ucx(context, rows)
