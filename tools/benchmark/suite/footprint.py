"""What scale costs, by weft_footprint. These figures hardly vary, so each is taken once."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .context import Command, Context, Trouble, find
from .results import Row, Series, Target

LINGER_SECONDS = 2
# Whatever the size of the burst.
KEPT_MB = 5


@dataclass(frozen=True)
class Figure:
    name: str
    key: str  # In weft_footprint's output.
    unit: str
    divisor: float
    target: Target


def _rows(
    context: Context, arguments: str, figures: Sequence[Figure], tls: str = "", ucx: bool = True
) -> Iterator[Row]:
    rows = [(f, Row(f.name, f.unit, [], f.target)) for f in figures if context.only in f.name]
    for library in ("Weft", "UCX") if rows else ():
        counts, error = None, ""
        try:
            settings = {"UCX_TLS": tls or "all"}
            if library == "UCX":
                settings["LD_LIBRARY_PATH"] = str(context.ucx_lib)
            if library == "Weft" or ucx:
                command: Command = [context.program("weft_footprint"), *arguments.split()]
                output = context.run(command, settings, limit=90)
                counts = json.loads(find(rf'^(\{{"library": "{library}".*)', output))
        except Trouble as trouble:
            error = str(trouble)
        for figure, row in rows:
            measured = [counts[figure.key] / figure.divisor] if counts else []
            row.series.append(Series(library, measured, error=error))
    yield from (row for _, row in rows)


def _bursts(context: Context) -> Iterator[Row]:
    yield from _rows(context, "request", [Figure("A request", "bytes", "B", 1, Target(1))])

    usual, linger_ms = (2000, 1) if context.quick else (200_000, 1000 * LINGER_SECONDS)
    kept = Target(KEPT_MB, relative=False)
    for mode, count in ("sends", usual), ("sends", 10 * usual), ("receives", usual):
        name = f"{count:,} outstanding 8 B {mode}"
        if mode == "sends":
            sides = ["sender", "receiver"]
            moments = {
                "sender_absent": "each, at the sender, passive receiver",
                "sender_polled": "each, at the sender",
                "receiver_polled": "each, at the receiver",
            }
        else:
            sides, moments = ["receiver"], {"receiver_polled": "each"}
        figures = [
            Figure(f"{name}, {moment}", key, "B", count, Target(1))
            for key, moment in moments.items()
        ]
        figures += [
            Figure(f"{name}, kept afterwards by the {side}", f"{side}_kept", "MB", 1e6, kept)
            for side in sides
        ]
        yield from _rows(context, f"{mode} {count} {linger_ms}", figures, "sm,self")


def memory(context: Context) -> Iterator[Row]:
    endpoints, messages, ranks = (100, 1000, 4) if context.quick else (10_000, 1_000_000, 64)
    none = Target(0, relative=False)

    # UCX connects at once, so it cannot be given workers that are gone.
    for mode, whither, ucx in ("endpoints", "one worker", True), ("peers", "a worker each", False):
        name = f"{endpoints:,} unused endpoints to {whither}"
        figures = [
            Figure(f"{name}, each", "bytes", "B", endpoints, Target(512, relative=False)),
            Figure(f"{name}, descriptors", "descriptors", "", 1, none),
        ]
        yield from _rows(context, f"{mode} {endpoints}", figures, ucx=ucx)

    for mode, note in ("unexpected", ""), ("searched", " that a receive has searched"):
        name = f"{messages:,} unexpected 8 B messages{note}, each"
        figure = Figure(name, "bytes", "B", messages, Target(128, relative=False))
        yield from _rows(context, f"{mode} {messages}", [figure], "sm,self")

    yield from _bursts(context)

    for size, rounds in ("8 B", 20), ("4 KiB", 20), ("64 KiB", 20), ("256 KiB", 3):
        figure = Figure(f"{ranks} processes, all to all, {size}", "bytes", "MB", 1e6, Target(1))
        arguments = f"all-to-all {ranks} {size.replace(' ', '')} {rounds}"
        yield from _rows(context, arguments, [figure], "sm,self")

    for tls in "sm", "tcp":
        for size in "8 B", "256 KiB":
            name = f"Pages that two threads' workers both write, {size}, {tls}"
            figure = Figure(name, "shared", "", 1, none)
            yield from _rows(context, f"threads {size.replace(' ', '')}", [figure], tls)
