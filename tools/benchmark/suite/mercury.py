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
    rounds: int
    buffers: int = 1
    scale: float = 1  # From the first figure that the client prints for a size.


WORKLOADS = (
    Workload("RPC round trip, 8 B", "us", "hg_rate", 8, 10_000),
    Workload("Bulk read, 1 MiB", "GB/s", "hg_bw_read", 1 << 20, 50, 8, 1e-3),
    Workload("Bulk write, 1 MiB", "GB/s", "hg_bw_write", 1 << 20, 50, 8, 1e-3),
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
    rounds = 2 if context.quick else workload.rounds
    size = workload.size
    options = f"--mbps -y {size} -z {size} -w {workload.buffers} -l {rounds}".split()
    serve = [*launcher, on_path("hg_perf_server"), *common]
    with context.start(serve, settings, TWO_CORES[-1:]) as server:
        _await_address(server, address)
        call = [*launcher, on_path(workload.client), *common, *options]
        output = context.run(call, settings, cores=TWO_CORES[:1])
        server.finish(5)
    if launcher:
        find(f"stats: .* transport=({transport}) ", output)
    return {workload.name: float(find(rf"^{size} +(\S+)", output)) * workload.scale}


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
