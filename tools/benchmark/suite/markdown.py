"""The results as tables for docs/performance.md."""

import re
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

from .context import Context
from .results import Judgement, Row, Series, Table, Target
from .sections import SECTIONS, Section

PAR = Target(1)
RELATIONS = {"<=": "≤", ">=": "≥"}
VERDICTS = {"met": "", "MISSED": " **missed**", "": " (not judged)"}


def _plain(text: str) -> str:
    """What a program printed, made harmless in a table's cell."""
    return re.sub(r"([\\|`*_<\[])", r"\\\1", re.sub(r"[^ -~]", "?", text))


def _figure(row: Row, series: Series, figure: str) -> str:
    if not series.is_sound:
        return _plain(series.error)
    _, _, variant = series.name.partition(", ")
    text = f"{Decimal(figure):,f} {row.unit.replace('us', 'µs')}".rstrip()
    return f"{text} ({variant})" if variant else text


def _target(row: Row, judged: Judgement) -> str:
    if not row.target:
        return ""
    unit = "×" if row.target.relative else f" {row.unit.replace('us', 'µs')}".rstrip()
    return f"{RELATIONS[judged.relation]} {row.target.goal:g}{unit}{VERDICTS[judged.verdict]}"


def _grid(context: Context, rows: Sequence[Row], rivals: Sequence[str]) -> list[str]:
    has_targets = any(row.target for row in rows)
    heading = ["Workload", "Weft", *(title for rival in rivals for title in (rival, "Ratio"))]
    heading += ["Target"] * has_targets
    lines = [f"| {' | '.join(heading)} |", "|---" * len(heading) + "|"]
    for row in rows:
        judged = context.judge(row)
        cells = [row.name, _figure(row, row.series[0], judged.figures[0])]
        for rival in range(1, len(rivals) + 1):
            ratio = judged.ratios[rival] and f"{Decimal(judged.ratios[rival]):,f}×"
            cells += [_figure(row, row.series[rival], judged.figures[rival]), ratio]
        cells += [_target(row, judged)] * has_targets
        lines.append(f"| {' | '.join(cells)} |")
    return lines


def _digest(context: Context, rows: Sequence[Row]) -> tuple[str, list[Row]]:
    """A sentence, and the rows that fall short, with the worst of each test in any case."""
    judged = {row.name: context.judge(replace(row, target=row.target or PAR)) for row in rows}
    short = [row for row in rows if judged[row.name].verdict != "met"]
    worst_last = sorted(reversed(rows), key=lambda row: judged[row.name].shortfall)
    worst = list({row.test: row for row in worst_last}.values())
    verb = "meets its target" if rows[0].target else "is level or ahead"
    sentence = f"Weft {verb} in {len(rows) - len(short)} of {len(rows)} rows."
    sentence += " These are the others, and" if short else " These are"
    return f"{sentence} the worst of each test.", [row for row in rows if row in short + worst]


def section(context: Context, which: Section, table: Table) -> str:
    lines = [f"## {which.title}", ""]
    if table.quick:
        lines += ["**Taken with `--quick`: these figures mean nothing.**", ""]
    if table.trouble:
        lines += [f"**Incomplete:** {_plain(table.trouble)}", ""]
    rows = table.rows
    if rows and which.by_size:
        sentence, rows = _digest(context, rows)
        lines += [sentence, ""]
    if rows:
        lines += [*_grid(context, rows, which.rivals), ""]
    return "\n".join(lines)


def page(context: Context, tables: dict[str, Table]) -> str:
    machines = sorted({table.machine for table in tables.values()})
    parts = [section(context, each, tables[each.key]) for each in SECTIONS if each.key in tables]
    return "\n".join([f"Measured on {'; '.join(machines)}.\n", *parts])
