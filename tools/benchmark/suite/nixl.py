"""Scattered blocks through NIXL's Python API, on Weft and on the UCX that its wheel bundles."""

import functools
from collections.abc import Iterator
from pathlib import Path

from .context import CACHE, Command, Context, Settings, Trial, installed, on_path
from .mpi import read_figures
from .results import Row, Target

SCRIPT = Path(__file__).resolve().parent.parent / "python/nixl_speed.py"
UNITS = {"READ": "GB/s", "READ, a block": "us", "WRITE": "GB/s", "WRITE, a block": "us"}
LIMIT_SECONDS = 120


def _beside_ucx(context: Context, python: Path, blocks: str, path: Settings) -> Iterator[Row]:
    command: Command = [python, SCRIPT, *blocks.split(), *(["--seconds=0"] * context.quick)]
    settings = {**path, "NIXL_LOG_LEVEL": "WARN", "OPENBLAS_NUM_THREADS": "1"}

    def trial(on_weft: bool) -> dict[str, float]:
        if on_weft:
            output = context.run([context.program("weft_run"), *command], settings, LIMIT_SECONDS)
        else:  # The wheel's UCX crashes at exit with its ib module.
            output = context.run(command, {**settings, "UCX_MODULES": "^ib"}, LIMIT_SECONDS)
        return read_figures(output, on_weft, UNITS)

    trials: dict[str, Trial] = {
        library: functools.partial(trial, library == "Weft") for library in ("Weft", "UCX")
    }
    yield from context.interleave(UNITS, trials)


def host_blocks(context: Context) -> Iterator[Row]:
    python = installed(CACHE / "python/nixl/bin/python")
    for row in _beside_ucx(context, python, "host 8192 512", {"UCX_TLS": "tcp,self"}):
        if row.name == "READ":
            row.target = Target(4)
        yield row


def gpu_blocks(context: Context) -> Iterator[Row]:
    blocks = f"cuda {100 if context.quick else 10000} 65536"
    for row in _beside_ucx(context, on_path("python3"), blocks, {}):
        row.target = Target(250 if row.unit == "GB/s" else 0.25, relative=False)
        yield row
