"""Latency and bandwidth by size, Weft beside UCX: for each transport, an SVG and a PNG."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib  # type: ignore[import-not-found]
from matplotlib import ticker
from matplotlib.figure import Figure  # type: ignore[import-not-found]

from .context import Context
from .results import Row, Table

SWEEPS = {"sm": "Shared memory", "tcp": "TCP loopback"}
SWEEPS |= {f"{key}-fresh": f"{transport}, fresh" for key, transport in SWEEPS.items()}
# Told apart by shape as well as by colour.
LOOKS = (("Weft", "#0072b2", "o"), ("UCX", "#d55e00", "s"))
STYLE = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",  # Text stays text, which keeps the file small.
    "svg.hashsalt": "weft",  # The same figures give the same file.
}


def _size_label(size: float, _position: int) -> str:
    power = (int(size).bit_length() - 1) // 10
    return f"{int(size) >> 10 * power} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def _draw_panel(context: Context, axes: Any, rows: Sequence[Row], title: str) -> None:
    judged = [(row.size, context.judge(row).medians) for row in rows]
    for column, (name, colour, marker) in enumerate(LOOKS):
        sizes = [size for size, each in judged if each[column] is not None]
        medians = [each[column] for _, each in judged if each[column] is not None]
        axes.plot(sizes, medians, color=colour, marker=marker, markersize=3, label=name)
    axes.set_title(title, loc="left", fontsize="medium")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_locator(ticker.FixedLocator([8 << shift for shift in range(0, 28, 4)]))
    axes.xaxis.set_major_formatter(_size_label)
    axes.set_xlabel("Message size")
    axes.grid(color="#e5e5e5")
    axes.legend(frameon=False, loc="upper left")


def _draw(context: Context, rows: Sequence[Row], transport: str) -> Any:
    figure = Figure(figsize=(8.4, 3.1), layout="constrained")
    left, right = figure.subplots(1, 2)
    latency = [row for row in rows if row.test == "tag_lat"]
    _draw_panel(context, left, latency, f"{transport}: latency in µs (lower is better)")
    left.set_yscale("log")
    left.yaxis.set_major_formatter("{x:,g}")
    left.minorticks_off()
    bandwidth = [row for row in rows if row.test == "tag_bw"]
    _draw_panel(context, right, bandwidth, f"{transport}: bandwidth in GB/s (higher is better)")
    right.set_ylim(bottom=0)
    return figure


def draw_all(context: Context, tables: dict[str, Table], folder: Path) -> None:
    for key, transport in SWEEPS.items():
        table = tables.get(f"sweep-{key}")
        rows = [row for row in table.rows if row.series[0].is_sound] if table else []
        if {row.test for row in rows} != {"tag_lat", "tag_bw"}:
            continue
        with matplotlib.rc_context(STYLE):
            figure = _draw(context, sorted(rows, key=lambda row: row.size), transport)
            figure.savefig(folder / f"{key}.svg", metadata={"Date": None, "Creator": None})
            figure.savefig(folder / f"{key}.png", dpi=130)
