"""A first look at each column of a table."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from insitu import limits
from insitu.reports.blocks import Facts, Grid, Note, Reported, Section
from insitu.sql import build as b
from insitu.sql.frame import Frame
from insitu.summaries.profile import ProfileOf
from insitu.summaries.shifts import MOST_AGGREGATES, chunks
from insitu.summaries.terms import Inputs
from insitu.tables.design import in_order, label
from insitu.tables.levels import census
from insitu.tables.table import Table

MOST_LEVELS, SHOWN_LEVELS = 1_000, 5


class Description(Reported, Mapping[str, dict[str, Any]]):
    """Maps each column to its statistics, and prints as a table."""

    def __init__(self, rows: int, columns: dict[str, dict[str, Any]], notes: tuple[str, ...]) -> None:
        self.rows, self._columns, self.notes = rows, columns, notes

    def __getitem__(self, name: str) -> dict[str, Any]:
        return self._columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        return str(self)

    @property
    def heading(self) -> str:
        return "Table"

    def sections(self) -> list[Section]:
        def grid(title: str, fields: tuple[str, ...]) -> list[Section]:
            rows = [
                (name, *(_cell(c[f]) for f in fields))
                for name, c in self.items()
                if set(fields) == set(c) - {"count"}
            ]
            return [Grid(title, ("column", *fields), rows, most=None)] if rows else []

        return [
            Facts({"Rows": self.rows, "Columns": len(self)}),
            *grid("Numbers", ("kind", "missing", "mean", "std", "min", "max")),
            *grid("Categories", ("kind", "missing", "distinct", "commonest")),
            *grid("Dates and times", ("kind", "missing", "min", "max")),
            *grid("Other columns", ("kind", "missing")),
            *map(Note, self.notes),
        ]


def describe(table: Table) -> Description:
    engine, schema = table.engine, table.schema
    limits.check(len(schema), limits.COLUMNS, "columns", "Select some of them first.")
    numbers = [name for name, kind in schema.items() if kind in ("integer", "number")]
    categories = [name for name, kind in schema.items() if kind in ("text", "boolean")]
    times = [name for name, kind in schema.items() if kind == "time"]
    others = [name for name, kind in schema.items() if kind in ("time", "other")]
    found: dict[str, dict[str, Any]] = {}
    frame = Frame(engine.dialect, table.relation, [b.double(b.column(name)) for name in numbers])
    with engine.transaction(read_only=True):
        outputs = [b.count_rows(), *(b.call("COUNT", b.column(name)) for name in others)]
        outputs += [b.as_text(b.call(end, b.column(name))) for name in times for end in ("MIN", "MAX")]
        rows, *rest = (
            v for some in chunks(outputs, MOST_AGGREGATES) for v in engine.fetch(frame.select(some))[0]
        )
        found |= {name: {"count": count} for name, count in zip(others, rest, strict=False)}
        for name, (low, high) in zip(times, chunks(rest[len(others) :], 2), strict=True):
            found[name] |= {"min": low, "max": high}
        if numbers:
            with engine.scan(frame) as scan:
                profile = scan.summarize(ProfileOf((Inputs(tuple(range(len(numbers)))),)))
            for j, name in enumerate(numbers):
                count, exact = int(profile.count[j]), int if schema[name] == "integer" else float
                found[name] = {
                    "count": count,
                    "mean": float(profile.mean[j]) if count else None,
                    "std": math.sqrt(profile.scatter[j] / (count - 1)) if count > 1 else None,
                    "min": exact(profile.minimum[j]) if count else None,
                    "max": exact(profile.maximum[j]) if count else None,
                }
        notes = []
        for name, values in census(table, dict.fromkeys(categories, MOST_LEVELS), set(), None).items():
            commonest = sorted(in_order(values.levels), key=lambda level: -values.levels[level])[
                :SHOWN_LEVELS
            ]
            shown = {label(level): int(values.levels[level]) for level in commonest}
            found[name] = {"count": values.rows, "distinct": values.distinct, "commonest": shown}
            if values.has_stray_words:
                notes.append(f"{name!r} holds numbers, but also text such as {values.words[0]!r}.")
    columns = {
        name: {"kind": kind, "missing": rows - found[name]["count"], **found[name]}
        for name, kind in schema.items()
    }
    return Description(rows, columns, tuple(notes))


def _cell(value: Any) -> Any:
    return (
        ", ".join(f"{level} ({rows:,})" for level, rows in value.items())
        if isinstance(value, dict)
        else value
    )
