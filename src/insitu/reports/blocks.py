"""What a report is made of. Blocks hold plain values, which each renderer escapes in its own way."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

Cell: TypeAlias = str | int | float | None


@dataclass(frozen=True)
class Facts:
    values: Mapping[str, Cell]


@dataclass(frozen=True)
class Grid:
    """A table. Reports show the first `most` rows, and say how many more there are."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    most: int | None = 100
    digits: int = 6
    formats: Mapping[str, Callable[[float], str]] = field(default_factory=dict)
    """How to print the numbers of particular columns."""

    def printed(self) -> list[list[str]]:
        forms = [self.formats.get(name) for name in self.header]
        return [
            [
                form(cell)
                if form and isinstance(cell, int | float) and not math.isnan(cell)
                else show(cell, self.digits)
                for form, cell in zip(forms, row, strict=True)
            ]
            for row in self.shown
        ]

    def to_columns(self) -> dict[str, list[Cell]]:
        """By column, with NaN as None. A name that repeats gains an underscore."""
        columns: dict[str, list[Cell]] = {}
        for i, name in enumerate(self.header):
            while name in columns:
                name += "_"
            columns[name] = [None if row[i] != row[i] else row[i] for row in self.rows]
        return columns

    def narrowed(self, columns: int) -> "Grid":
        """Only the first columns, if there are more."""
        if len(self.header) <= columns:
            return self
        title = f"{self.title} (the first {columns} of {len(self.header):,} columns)"
        return replace(
            self, title=title, header=self.header[:columns], rows=[row[:columns] for row in self.rows]
        )

    @property
    def shown(self) -> Sequence[Sequence[Cell]]:
        return self.rows[: self.most]

    @property
    def remark(self) -> str:
        hidden = len(self.rows) - len(self.shown)
        return f"… and {hidden:,} more rows" if hidden else ""

    def is_numeric(self, column: int) -> bool:
        return not any(isinstance(row[column], str) for row in self.shown)


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Listing:
    """Lines whose layout matters, such as a tree."""

    title: str
    lines: Sequence[str]


@dataclass(frozen=True)
class Chart:
    """A Vega-Lite specification, built only if it is drawn. Users' text goes in its data and nowhere else."""

    title: str
    spec: Callable[[], dict[str, Any]]


Section: TypeAlias = Facts | Grid | Note | Listing | Chart


class Reported(ABC):
    """Anything that prints as a report, and shows as one with charts in a notebook."""

    @property
    @abstractmethod
    def heading(self) -> str: ...

    @abstractmethod
    def sections(self) -> list[Section]: ...

    def __str__(self) -> str:
        from insitu.reports.text import to_text

        return to_text(self.heading, self.sections())

    def to_html(self, page: bool = True) -> str:
        """A self-contained report: a whole page, or a fragment to put in another."""
        from insitu.reports.html import to_fragment, to_page

        return (to_page if page else to_fragment)(self.heading, self.sections())

    def _repr_html_(self) -> str | None:
        return self.to_html(page=False)


def show(value: Cell, digits: int = 6) -> str:
    """A value as a report prints it."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, int):
        return f"{value:,}"
    if math.isnan(value):
        return ""
    if 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value + 0.0:,.{digits}g}"


def p_value(p: float) -> str:
    return "< 1e-16" if p < 1e-16 else show(p, 3)


def printable(text: str) -> str:
    """With control characters spelled out, so that a value cannot steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
