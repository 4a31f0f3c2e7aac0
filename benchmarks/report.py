"""Rows of results, the targets that they count towards, and both as Markdown and JSON."""

import contextlib
import dataclasses
import json
import statistics
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from benchmarks.timing import Timing, rounded


class DisagreementError(Exception):
    """Two contestants gave different results, so their times cannot be compared."""


@dataclass(frozen=True)
class Figure:
    value: float
    unit: str = "x"

    def __str__(self) -> str:
        return rounded(self.value) + self.unit


@dataclass(frozen=True)
class Target:
    name: str
    bound: float
    unit: str = "x"
    rule: Literal["at least", "at most", "geometric mean at least"] = "at least"

    def combine(self, scores: Sequence[float]) -> float:
        if self.rule == "geometric mean at least":
            return statistics.geometric_mean(scores)
        return max(scores) if self.rule == "at most" else min(scores)

    def margin(self, score: float) -> float:
        """1 or more if the score is good enough."""
        return self.bound / score if self.rule == "at most" else score / self.bound


@dataclass(frozen=True)
class Row:
    table: str
    name: str
    cells: Mapping[str, object] = field(default_factory=dict)  # Timings, figures and text.
    scores: Mapping[Target, float] = field(default_factory=dict)
    fault: str | None = None
    spoils: Sequence[Target] = ()  # What a row with a fault would have counted towards.


@dataclass
class Report:
    facts: dict[str, str]
    targets: list[Target] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)

    def add(self, row: Row) -> None:
        self.rows.append(row)
        cells = " | ".join(map(str, _cells(row).values()))
        print(f"{row.table}: {cells}", file=sys.stderr, flush=True)

    @contextlib.contextmanager
    def attempting(self, table: str, name: str, targets: Sequence[Target] = ()) -> Iterator[None]:
        """Turns an error into a failed row, so that the other rows are still measured."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, DisagreementError):
                traceback.print_exc()
            first_line = str(error).partition("\n")[0]
            fault = f"{type(error).__name__}: {first_line}"
            self.add(Row(table, name, fault=fault, spoils=targets))

    def scores(self, target: Target) -> list[float]:
        return [row.scores[target] for row in self.rows if target in row.scores]

    def verdict(self, target: Target) -> str:
        if any(target in row.spoils for row in self.rows):
            return "failed"
        if not (scores := self.scores(target)):
            return "not measured"
        return "reached" if target.margin(target.combine(scores)) >= 1 else "missed"

    def markdown(self) -> str:
        tables: dict[str, list[Mapping[str, object]]] = {}
        for row in self.rows:
            tables.setdefault(row.table, []).append(_cells(row))
        tables["Targets"] = [self._summary(target) for target in self.targets]
        facts = "\n".join(f"- {name}: {fact}" for name, fact in self.facts.items())
        sections = (f"## {title}\n\n{_table(rows)}" for title, rows in tables.items())
        return "\n\n".join([facts, *sections]) + "\n"

    def json(self) -> str:
        document = {
            "facts": self.facts,
            "rows": [{"table": row.table, **_cells(row)} for row in self.rows],
            "targets": [self._summary(target) for target in self.targets],
        }
        return json.dumps(document, indent=1, default=_plain)

    def _summary(self, target: Target) -> dict[str, object]:
        scores = self.scores(target)
        return {
            "target": target.name,
            "must be": f"{target.rule} {Figure(target.bound, target.unit)}",
            "rows": len(scores),
            "measured": Figure(target.combine(scores), target.unit) if scores else "",
            "verdict": self.verdict(target),
        }


def _cells(row: Row) -> dict[str, object]:
    return {"work": row.name, **row.cells, **({"FAILED": row.fault} if row.fault else {})}


def _table(rows: Sequence[Mapping[str, object]]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    body = ([str(row.get(column, "")).replace("|", "/") for column in columns] for row in rows)
    lines = [columns, ["---"] * len(columns), *body]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _plain(cell: Timing | Figure) -> dict[str, Any]:
    derived = {"median": cell.median, "spread": cell.spread} if isinstance(cell, Timing) else {}
    return {**derived, **dataclasses.asdict(cell)}
