"""Which columns a model reads, and how each becomes a number or a code."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

from msgspec.structs import replace
from sqlglot import exp

from insitu.errors import ColumnError, listing
from insitu.records import Record, require
from insitu.sql import build as b
from insitu.sql.build import Level, Sql
from insitu.sql.dialects import Dialect
from insitu.sql.relation import Kind
from insitu.summaries.terms import Codes, Inputs

NUMBER = r"^ *[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][+-]?[0-9][0-9]?)? *$"
TRUTHS = {
    "true": True,
    "t": True,
    "yes": True,
    "1": True,
    "false": False,
    "f": False,
    "no": False,
    "0": False,
}


class Numeric(Record, frozen=True, tag="number"):
    name: str
    kind: Kind = "number"
    fill: float | None = None
    """What stands in for a missing value."""

    def sql(self, dialect: Dialect, name: str, kind: Kind) -> Sql:
        """The value, from a column that may have another name and kind than in training."""
        if kind in ("time", "other"):
            raise ColumnError(f"The model needs numbers in {name!r}, but it holds another type. Cast it.")
        value = b.double(b.as_integer(b.column(name)) if kind == "boolean" else b.column(name))
        if self.fill is None:
            return value
        return b.call("COALESCE", dialect.finite(value), dialect.number(self.fill))


class Category(Record, frozen=True, tag="category"):
    name: str
    kind: Kind
    levels: tuple[Level, ...]
    """In code-point order, or numeric order for numbers. A level's position is its code."""
    fill: int | None = None

    def __post_init__(self) -> None:
        require(self.fill is None or 0 <= self.fill < len(self.levels), "the fill is not a level")

    @property
    def labels(self) -> list[str]:
        return [label(level) for level in self.levels]

    def sql(self, dialect: Dialect, name: str, kind: Kind, unseen: int | None = None) -> Sql:
        """The code: NULL where the value is missing, and `unseen` where it is not among the levels."""
        value = level_of(dialect, name, kind)
        levels = [as_kind(level, kind) for level in self.levels]
        compared = value
        if kind == "number" and all(isinstance(level, int | None) for level in levels):
            exact = b.less(b.call("ABS", value), dialect.number(2**53))
            compared = b.when(
                b.all_of([exact, b.equal(value, b.call("FLOOR", value))]), b.cast(value, exp.DType.BIGINT)
            )
        elif kind == "number":
            levels = [None if level is None else float(level) for level in levels]
        elif kind == "text" and self.kind in ("integer", "number"):
            compared, levels = (
                b.when(dialect.matches(value, NUMBER), b.double(value)),
                [*map(float, self.levels)],
            )
        elif kind == "text" and self.kind == "boolean":
            code = [self.levels.index(truth) if truth in self.levels else None for truth in TRUTHS.values()]
            found = dialect.position(b.call("LOWER", value), list(TRUTHS))
            compared, levels = dialect.pick(found, [b.integer(-1 if c is None else c) for c in code]), [0, 1]
        options = [dialect.position(compared, levels)]
        if self.fill is not None:
            options.append(b.when(b.is_null(value), b.integer(self.fill)))
        if unseen is not None:
            options.append(b.when(b.is_known(value), b.integer(unseen)))
        return b.call("COALESCE", *options) if len(options) > 1 else options[0]

    def seen_in(self, kind: Kind, levels: Iterable[Level]) -> "Category":
        """With the levels of another table, whose column may be of another kind."""
        known = {as_kind(level, kind): level for level in self.levels}
        converted = {level: known.get(level, as_kind(level, self.kind)) for level in levels}
        if strangers := [level for level, new in converted.items() if new is None]:
            raise ColumnError(f"{self.name!r} was of type {self.kind}, but now holds {listing(strangers)}.")
        return replace(self, levels=in_order(new for new in converted.values() if new is not None))

    def joined(self, other: "Category") -> "Category":
        """With the levels of both."""
        return replace(self, levels=in_order((*self.levels, *other.levels)))

    def codes_of(self, levels: Iterable[Level | None]) -> list[int]:
        """Each level's code here, or -1."""
        codes: dict[Level | None, int] = {level: code for code, level in enumerate(self.levels)}
        return [codes.get(level, -1) for level in levels]

    def keeping(self, present: Iterable[object]) -> "Category":
        """Only the levels that are marked present."""
        levels = tuple(level for level, keep in zip(self.levels, present, strict=True) if keep)
        if len(levels) == len(self.levels):
            return self
        fill = None if self.fill is None else self.levels[self.fill]
        return replace(self, levels=levels, fill=levels.index(fill) if fill in levels else None)


Variable: TypeAlias = Numeric | Category


class LeftOut(Record, frozen=True):
    name: str
    reason: str


class Design(Record, frozen=True, dict=True):
    columns: tuple[Variable, ...]
    target: Variable | None = None
    weights: str | None = None
    left_out: tuple[LeftOut, ...] = ()
    by_name: bool = False
    """Whether the user named the columns, so that a constant one keeps its place."""

    @cached_property
    def numbers(self) -> list[Numeric]:
        return [column for column in self.columns if isinstance(column, Numeric)]

    @cached_property
    def categories(self) -> list[Category]:
        return [column for column in self.columns if isinstance(column, Category)]

    @cached_property
    def variables(self) -> list[Variable]:
        """The columns and the target, numbers first: the order of a frame's inputs."""
        every = [*self.columns, *([self.target] if self.target else [])]
        return sorted(every, key=lambda variable: isinstance(variable, Category))

    @cached_property
    def positions(self) -> dict[str, range]:
        """Where each variable is in the moments, which have an indicator for each level."""
        found, start = {}, 0
        for variable in self.variables:
            width = len(variable.levels) if isinstance(variable, Category) else 1
            found[variable.name] = range(start, start := start + width)
        return found

    @property
    def classes(self) -> Category:
        assert isinstance(self.target, Category)
        return self.target

    @property
    def imputes(self) -> bool:
        return any(column.fill is not None for column in self.columns)

    def without(self, reasons: Mapping[str, str]) -> "Design":
        if not reasons:
            return self
        columns = tuple(column for column in self.columns if column.name not in reasons)
        return replace(
            self, columns=columns, left_out=self.left_out + tuple(LeftOut(*item) for item in reasons.items())
        )

    def having(self, variables: Iterable[Variable]) -> "Design":
        """With these variables in place of their namesakes."""
        new = {variable.name: variable for variable in variables}
        columns = tuple(new.get(column.name, column) for column in self.columns)
        return replace(self, columns=columns, target=self.target and new.get(self.target.name, self.target))

    def scoring_inputs(self, spare: int = 0) -> tuple[Inputs, tuple[Codes, ...]]:
        """Where a scoring frame holds the columns. A spare code in each category is for unseen levels."""
        count = len(self.numbers)
        codes = tuple(Codes(count + i, len(one.levels) + spare) for i, one in enumerate(self.categories))
        return Inputs(tuple(range(count))), codes


def level_of(dialect: Dialect, name: str, kind: Kind) -> Sql:
    """A column's value as a level: itself if it is a boolean or a number, and otherwise its text."""
    if kind == "number":
        return dialect.finite(b.double(b.column(name)))
    return b.column(name) if kind in ("integer", "boolean") else b.as_text(b.column(name))


def label(level: Level | None) -> str:
    return "NULL" if level is None else str(level).lower() if isinstance(level, bool) else str(level)


def as_kind(level: Level, kind: Kind) -> Level | None:
    """The level as a column of that kind would hold it, if it can."""
    text = label(level)
    if kind == "boolean":
        return TRUTHS.get(text.lower())
    if kind not in ("integer", "number"):
        return text
    if isinstance(level, bool):
        return int(level)
    try:
        value = float(text)
    except ValueError:
        return None
    if text.lstrip("+-").isdecimal() and kind == "integer":
        return int(text)
    if value.is_integer() and abs(value) < 2**53:
        return int(value)
    return value if kind == "number" and abs(value) < float("inf") else None


def in_order(levels: Iterable[Level]) -> tuple[Level, ...]:
    distinct: Sequence[Level] = list(set(levels))
    return tuple(sorted(distinct, key=lambda level: (isinstance(level, str), level)))
