"""What was measured, and its form in JSON."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Series:
    """One contender on one row: a figure from each pair of runs, or why there is none."""

    name: str
    figures: list[float] = field(default_factory=list)
    path: str = ""
    error: str = ""

    @property
    def is_sound(self) -> bool:
        return bool(self.figures) and not self.error


@dataclass
class Target:
    goal: float  # The most for a cost, and the least for a speed.
    relative: bool = True  # To the first rival; otherwise it is in the row's unit.

    @classmethod
    def rounded(cls, goal: float) -> "Target":
        """One in the row's unit, which follows from another measurement."""
        return cls(float(f"{goal:.3g}"), relative=False)


@dataclass
class Row:
    name: str
    unit: str
    series: list[Series]  # Weft's, and then its rivals'.
    target: Target | None = None
    test: str = ""  # With `size`, the row's place in a sweep.
    size: int = 0


@dataclass(frozen=True)
class Judgement:
    """What weft_judge makes of a row. The lists are by contender."""

    medians: list[float | None]
    figures: list[str]  # The medians, rounded for a table.
    ratios: list[str]  # Weft's figure over each; empty where there is none.
    best_rival: int
    relation: str  # "<=" or ">=": how a result must compare with its goal.
    verdict: str  # "met", "MISSED", or empty.
    shortfall: float  # How many times worse than the first rival Weft is.


@dataclass
class Table:
    """The rows of one section."""

    machine: str
    quick: bool
    rows: list[Row] = field(default_factory=list)
    trouble: str = ""  # Why it stopped early.
    seconds: float = 0

    @property
    def is_complete(self) -> bool:
        return not self.trouble and all(row.series[0].is_sound for row in self.rows)


def merge(tables: dict[str, Table], key: str, new: Table, partial: bool) -> None:
    """Rows outlast a later run of their section only if that was partial, or stopped early."""
    old = tables.get(key)
    if old and (partial or new.trouble):
        new.rows = list({row.name: row for row in old.rows + new.rows}.values())
        new.quick |= old.quick
    tables[key] = new


def _row(fields: dict[str, Any]) -> Row:
    series = [Series(**each) for each in fields["series"]]
    target = fields["target"] and Target(**fields["target"])
    return Row(**{**fields, "series": series, "target": target})


def load(file: Path) -> dict[str, Table]:
    if not file.exists():
        return {}
    try:
        return {
            key: Table(**{**fields, "rows": [_row(row) for row in fields["rows"]]})
            for key, fields in json.loads(file.read_text()).items()
        }
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{file.name} is not this benchmark's: {error}") from error


def save(tables: dict[str, Table], file: Path) -> None:
    """An interruption leaves the old file whole."""
    draft = file.with_suffix(".draft")
    draft.write_text(json.dumps({key: asdict(table) for key, table in tables.items()}, indent=1))
    draft.replace(file)
