"""Measures Weft beside UCX and others, and writes results.json, results.md and plots.

A section that is run again replaces its rows and keeps those of the others, so the whole can be
taken in parts. The exit status is 1 if a figure of Weft's could not be measured.
"""

import argparse
import fnmatch
import socket
import sys
import tempfile
import time
from pathlib import Path

from suite import markdown, results
from suite.context import CACHE, REPOSITORY, Context, Trouble, describe_machine
from suite.sections import SECTIONS, Section


def positive(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 999:
        raise argparse.ArgumentTypeError(f"takes a whole number from 1 to 999, not {text!r}")
    return int(text)


def parse_arguments() -> tuple[argparse.Namespace, list[Section]]:
    listing = "\n".join(f"  {s.key:12} {s.seconds:>3} s  {s.title}" for s in SECTIONS)
    parser = argparse.ArgumentParser(
        prog="tools/benchmark/run.sh",
        description=__doc__,
        epilog=f"sections, and about how long they take on two idle cores:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help="names or patterns (the usual ones)")
    add("--build", type=Path, default=REPOSITORY / "build", help="Weft's build folder (build)")
    add("--ucx", type=Path, default=CACHE / "conda/ucx", help="UCX's prefix (the tests' UCX)")
    add("--out", type=Path, help="where the results go (BUILD/benchmark)")
    add("--pairs", type=positive, help="runs on each contender (5, or 9 where they are brief)")
    add("--only", default="", metavar="TEXT", help="take only the rows whose names contain TEXT")
    add(
        "--ucx-limit",
        type=positive,
        default=10,
        metavar="S",
        help="for UCX's longest MPI jobs (10)",
    )
    add("--quick", action="store_true", help="tiny counts, to try the tools; figures mean nothing")
    add("--report", action="store_true", help="measure nothing; write the table and plots again")
    arguments = parser.parse_args()

    keys = [section.key for section in SECTIONS]
    usual = {section.key for section in SECTIONS if not section.optional}
    chosen = set() if arguments.sections or arguments.report else usual
    for pattern in arguments.sections:
        if not (found := fnmatch.filter(keys, pattern)):
            parser.error(f"no section matches {pattern!r}; choose from {', '.join(keys)}")
        chosen.update(found)
    if chosen and [name for _, name in socket.if_nameindex()] != ["lo"]:
        parser.error("this needs a network namespace of its own, which run.sh makes")
    for program in "bin/weft_perf", "bin/weft_judge":
        if not (arguments.build / program).exists():
            parser.error(f"{arguments.build} has no {program}; name Weft's build with --build")
    arguments.out = arguments.out or arguments.build / "benchmark"
    return arguments, [section for section in SECTIONS if section.key in chosen]


def take(section: Section, context: Context) -> results.Table:
    """Keeps whatever was measured before any trouble."""
    table = results.Table(machine=describe_machine(), quick=context.quick)
    started = time.monotonic()
    try:
        for row in section.measure(context):
            table.rows.append(row)
    except Trouble as trouble:
        table.trouble = str(trouble)
    table.seconds = round(time.monotonic() - started, 1)
    return table


def draw(context: Context, tables: dict[str, results.Table], folder: Path) -> None:
    try:
        from suite import plots
    except ModuleNotFoundError as error:
        print(f"No plots: {error}; run.sh installs it", file=sys.stderr)
    else:
        plots.draw_all(context, tables, folder)


def main() -> int:
    arguments, sections = parse_arguments()
    out: Path = arguments.out
    try:
        out.mkdir(parents=True, exist_ok=True)
        tables = results.load(out / "results.json")
    except (OSError, ValueError) as error:
        sys.exit(f"cannot use {out}: {error}")

    complete = True
    with tempfile.TemporaryDirectory() as scratch:
        context = Context(
            build=arguments.build.resolve(),
            ucx=arguments.ucx.resolve(),
            scratch=Path(scratch),
            chosen_pairs=arguments.pairs,
            only=arguments.only,
            ucx_limit=arguments.ucx_limit,
            quick=arguments.quick,
        )
        for section in sections:
            table = take(section, context)
            complete &= table.is_complete
            print(
                markdown.section(context, section, table),
                f"({table.seconds} s)\n",
                sep="\n",
                flush=True,
            )
            results.merge(tables, section.key, table, partial=bool(context.only))
            results.save(tables, out / "results.json")

    (out / "results.md").write_text(markdown.page(context, tables), encoding="utf-8")
    draw(context, tables, out)
    print(f"The results are in {out}")
    return 0 if complete else 1


if __name__ == "__main__":
    sys.exit(main())
