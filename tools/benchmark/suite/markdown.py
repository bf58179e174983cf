"""The results as tables for docs/performance.md."""

import math
import re
from collections.abc import Sequence

from .results import Row, Series, Table, Target
from .sections import SECTIONS, Section

PAR = Target(1)


def _number(value: float) -> str:
    """Three significant digits, with no exponent."""
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{max(decimals, 0)}f}"


def _plain(text: str) -> str:
    """What a program printed, made harmless in a table's cell."""
    return re.sub(r"([\\|`*_<\[])", r"\\\1", re.sub(r"[^ -~]", "?", text))


def _figure(row: Row, series: Series) -> str:
    if not series.is_sound:
        return _plain(series.error)
    if not row.unit:
        return f"{series.median:,.0f}"
    _, _, variant = series.name.partition(", ")
    unit = row.unit.replace("us", "µs")
    return f"{_number(series.median)} {unit}" + (f" ({variant})" if variant else "")


def _ratio(row: Row, rival: int) -> str:
    ratio = row.ratio(rival)
    return "" if ratio is None else f"{_number(ratio)}×"


def _target(row: Row) -> str:
    if not row.target:
        return ""
    unit = "×" if row.target.relative else f" {row.unit}".rstrip()
    verdict = {True: "", False: " **missed**", None: " (not judged)"}[row.reaches(row.target)]
    return f"{'≥' if row.higher_is_better else '≤'} {row.target.goal:g}{unit}{verdict}"


def _grid(rows: Sequence[Row], rivals: Sequence[str]) -> list[str]:
    has_targets = any(row.target for row in rows)
    heading = ["Workload", "Weft", *(title for rival in rivals for title in (rival, "Ratio"))]
    heading += ["Target"] * has_targets
    lines = [f"| {' | '.join(heading)} |", "|---" * len(heading) + "|"]
    for row in rows:
        cells = [row.name, _figure(row, row.series[0])]
        for rival in range(1, len(rivals) + 1):
            cells += [_figure(row, row.series[rival]), _ratio(row, rival)]
        cells += [_target(row)] * has_targets
        lines.append(f"| {' | '.join(cells)} |")
    return lines


def _shortfall(row: Row) -> float:
    ratio = row.ratio() or 1
    return 1 / ratio if row.higher_is_better else ratio


def _digest(rows: Sequence[Row]) -> tuple[str, list[Row]]:
    """A sentence, and the rows that fall short, with the worst of each test in any case."""
    short = [row for row in rows if not row.reaches(row.target or PAR)]
    tests = {row.test for row in rows}
    worst = [max((row for row in rows if row.test == test), key=_shortfall) for test in tests]
    verb = "meets its target" if rows[0].target else "is level or ahead"
    sentence = f"Weft {verb} in {len(rows) - len(short)} of {len(rows)} rows."
    sentence += " These are the others, and" if short else " These are"
    return f"{sentence} the worst of each test.", [row for row in rows if row in short + worst]


def section(which: Section, table: Table) -> str:
    lines = [f"## {which.title}", ""]
    if table.quick:
        lines += ["**Taken with `--quick`: these figures mean nothing.**", ""]
    if table.trouble:
        lines += [f"**Incomplete:** {_plain(table.trouble)}", ""]
    rows = table.rows
    if rows and which.by_size:
        sentence, rows = _digest(rows)
        lines += [sentence, ""]
    if rows:
        lines += [*_grid(rows, which.rivals), ""]
    return "\n".join(lines)


def page(tables: dict[str, Table]) -> str:
    machines = sorted({table.machine for table in tables.values()})
    parts = [section(each, tables[each.key]) for each in SECTIONS if each.key in tables]
    return "\n".join([f"Measured on {'; '.join(machines)}.\n", *parts])
