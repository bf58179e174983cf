"""The sections that weft_perf measures. It interleaves the runs itself, and knows the targets."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from .context import Command, Context, Trouble
from .results import Row, Series, Target

LIMIT_SECONDS_A_PAIR = 60
STEP_LIMIT_SECONDS = 15
# The largest sizes take seconds each, and a slow moment matters less to them.
SWEEP_PASSES = ("1..16M,64M,256M", "1..16M", "1..16M")

TITLES = {
    "tag_lat": "Latency",
    "tag_bw": "Bandwidth",
    "tag_rate": "Rate",
    "tag_exchange": "Exchange",
    "ucp_put_bw": "Put",
    "flush_burst": "Burst of puts, each with a flush",
    "fence_burst": "Burst of puts, each with a fence",
    "queue_full": "10,000 receives deep, full mask",
    "queue_partial": "10,000 receives deep, partial mask",
    "startup": "Process start to first message",
    "ucp_fadd": "Fetching add",
    "blocks_get": "Blocks, get",
    "blocks_put": "Blocks, put",
    "blocks_memcpy": "Blocks, `memcpy`",
    "overlap": "Send to a receiver that has posted and left",
    "behind": "Longest 8 B round trip behind a send",
    "pause_down": "Longest pause when the link goes down",
    "pause_silent": "Longest pause when the link goes silent",
}
PHRASES = {
    r" sleep": ", waiting in `ucp_worker_wait`",
    r" peer-errors": ", peer error handling",
    r" fresh": ", freshly written",
    r" threads (\d+)": r", \1 threads on each worker",
    r" passive": ", passive target",
    r" window (\d+)": r", \1 in flight",
    r" idle (\d+)": r", \1 idle peers",
}


def _row(fields: dict[str, Any], names_setup: bool) -> Row:
    setup, test, rest = fields["row"].split(" ", 2)
    for pattern, phrase in PHRASES.items():
        rest = re.sub(pattern, phrase, rest)
    name = f"{TITLES[test]}, {rest}" + (f", {setup}" if names_setup else "")
    goal = re.match(r"[<>]= ([\d.]+)(x?)", fields["target"])
    target = goal and Target(float(goal[1]), relative=bool(goal[2]))
    series = [Series(**each) for each in fields["series"]]
    return Row(name, fields["unit"], series, target, test, fields["size"])


def _compare(context: Context, options: Command, names_setup: bool = False) -> Iterator[Row]:
    command = [context.program("weft_perf"), "--json", f"--timeout={STEP_LIMIT_SECONDS}", *options]
    if context.chosen_pairs or context.quick:
        command += [f"--pairs={context.pairs}"]
    if context.quick:
        command += ["-n1"]
    if context.only:
        command += [f"--only={context.only}"]

    trouble = None
    with context.start(command, {}) as job:
        try:
            job.finish(LIMIT_SECONDS_A_PAIR * context.pairs)
        except Trouble as error:
            trouble = error
        lines = re.findall(r'^\{"row".*\}$', job.output, re.MULTILINE)
        # Exit status 1 is how it ends when a row has failed, and that row says why.
        explained = job.process.returncode == 1 and "weft_perf: " not in job.output
    above = 0.0
    for fields in map(json.loads, lines):
        row = _row(fields, names_setup)
        if row.target and fields["target"].endswith("above"):
            row.target = Target(float(f"{row.target.goal * above:.3g}"), False) if above else None
        else:
            above = context.judge(row).medians[0] or 0
        yield row
    if trouble and not (lines and explained):
        raise trouble


def targets(suite: str, context: Context) -> Iterator[Row]:
    return _compare(context, ["--compare", context.ucx_lib, "--suite", suite])


def targets_on_both_paths(suite: str, context: Context) -> Iterator[Row]:
    return _compare(context, ["--compare", context.ucx_lib, "--suite", suite], names_setup=True)


def _extend(series: Series, more: Series) -> None:
    series.figures += more.figures
    series.error = series.error or more.error
    if series.name != more.name:  # The better settings were not always the same.
        series.name = series.name.partition(",")[0]


def sweep(suite: str, context: Context, fresh: bool = False) -> Iterator[Row]:
    """In passes, or a moment when the machine is slow would put a dent in the curves."""
    options = ["--suite", suite, "--brief", "--pairs=3", "-t", "tag_lat,tag_bw"]
    if fresh:
        options += ["--fresh"]
    rows: dict[str, Row] = {}
    try:
        for sizes in ("8,1k,64k",) * 2 if context.quick else SWEEP_PASSES:
            for row in _compare(context, ["--compare", context.ucx_lib, *options, "-s", sizes]):
                first = rows.setdefault(row.name, replace(row, target=None, series=row.series[:2]))
                for series, more in zip(first.series, row.series, strict=False):
                    if series is not more:
                        _extend(series, more)
    except Trouble:
        yield from rows.values()
        raise
    yield from rows.values()


def cliffs(suite: str, context: Context) -> Iterator[Row]:
    return _compare(context, ["--cliffs", "--suite", suite, *(["-s8"] if context.quick else [])])


def idle_peers(context: Context) -> Iterator[Row]:
    options = ["-I10"] if context.quick else [] if context.chosen_pairs else ["--pairs=31"]
    return _compare(context, ["--idle-cost", *options], names_setup=True)


def background_cost(context: Context) -> Iterator[Row]:
    options = [] if context.quick or context.chosen_pairs else ["--pairs=15"]
    return _compare(context, ["--background-cost", *options], names_setup=True)
