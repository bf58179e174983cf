"""UCXX's own benchmark, ucxx.benchmarks.send_recv: a ping-pong between two Python processes."""

import functools
import re
from collections.abc import Iterator

from .context import CACHE, TWO_CORES, Command, Context, Trial, find, installed
from .results import Row

PYTHON = CACHE / "python/dask/bin/python"

# Endpoints handle errors, as they do by default and under Dask.
WORKLOADS = {
    "Latency, 8 B, core API, polling": (8, 3000, "--backend ucxx-core --progress-mode polling"),
    "Latency, 8 B, asyncio, progress thread": (8, 500, "--backend ucxx-async"),
    "Bandwidth, 4 MiB, asyncio, progress thread": (4 << 20, 50, "--backend ucxx-async"),
}


def _trial(context: Context, name: str, on_weft: bool) -> dict[str, float]:
    size, rounds, options = WORKLOADS[name]
    options += f" --n-bytes {size} --n-iter {2 if context.quick else rounds} --reuse-alloc"
    options += f" -b {TWO_CORES[0]} -c {TWO_CORES[-1]} -s 127.0.0.1 --no-detailed-report"
    command: Command = [PYTHON, "-m", "ucxx.benchmarks.send_recv", *options.split()]
    settings = {"UCXPY_IFNAME": "lo", "RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY": "true"}
    settings["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's threads would spin for a while.
    # UCXX falls back in silence to the UCX that it bundles, so each library must show itself.
    if on_weft:
        command = [context.program("weft_run"), *command]
        settings["UCX_PROTO_INFO"] = "y"
    else:
        settings |= {**context.ucx_first, "UCX_LOG_LEVEL": "info"}
    output = context.run(command, settings)
    find(r"(weft\[)" if on_weft else f"loaded from ({re.escape(str(context.ucx_lib))})", output)

    nanoseconds = float(find(r"^Latency \(median\).*?(\d+) ns", output))
    return {name: nanoseconds / 1e3 if name.startswith("Latency") else size / nanoseconds}


def send_recv(context: Context) -> Iterator[Row]:
    installed(PYTHON)
    for name in WORKLOADS:
        trials: dict[str, Trial] = {
            library: functools.partial(_trial, context, name, library == "Weft")
            for library in ("Weft", "UCX")
        }
        yield from context.interleave(
            {name: "us" if name.startswith("Latency") else "GB/s"}, trials
        )
