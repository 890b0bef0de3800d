"""What differs between the engines' SQL."""

import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import ClassVar, cast

from sqlglot import Dialect as Grammar
from sqlglot import exp

from insitu.errors import ParameterError, did_you_mean
from insitu.sql import build as b
from insitu.sql.build import Level, Sql

# A CASE tries its branches in turn, so longer lists go through an array or a hash table.
LONGEST_CASE = 8
# Products of numbers above this size cannot underflow.
ORDINARY = 1e-90
_DOUBLES = exp.DataType(this=exp.DType.ARRAY, expressions=[exp.DataType(this=exp.DType.DOUBLE)], nested=True)


class Dialect(ABC):
    name: str
    columnar = True
    """Whether a scan of one column is cheaper than a scan of all."""
    grouping_sets = 1
    """How many columns are best counted in one GROUP BY."""
    is_distributed = False
    shares_regression_sums = False
    """Whether `REGR_SXX`, `REGR_SXY` and the like cost no more together than one does."""
    has_vectors = False
    """Whether `LIST_INNER_PRODUCT` and `LIST_DISTANCE` exist."""
    hashing: ClassVar[Mapping[str, str]] = {}
    """The settings, if any are needed, under which a GROUP BY of many rows into few groups does not sort."""
    brackets = "[]"
    longest_name = 10_000
    ignores_case = True

    def render(self, tree: Sql, pretty: bool = False) -> str:
        return self._grammar.generate(tree, copy=False, pretty=pretty, comments=False)

    @cached_property
    def _grammar(self) -> Grammar:
        return Grammar.get_or_raise(self.name)

    def number(self, value: float) -> Sql:
        """A literal of type double, which remembers its value."""
        literal = self._spelled(value := float(value) + 0.0)
        literal.meta["double"] = value
        return literal

    def _spelled(self, value: float) -> Sql:
        """Without an exponent, it would be read as a decimal."""
        if not math.isfinite(value):
            return b.verbatim(f"CAST('{json.dumps(value)}' AS DOUBLE)")
        return b.numeral(digits if "e" in (digits := repr(value)) else digits + "e0")

    def numbers(self, values: Iterable[float]) -> Sql:
        """An array of doubles as one literal, which is planned many times faster than as many."""
        listed = json.dumps([*map(float, values)], separators=(",", ":"))[1:-1]
        return exp.Cast(this=b.text(self.brackets[0] + listed + self.brackets[1]), to=_DOUBLES)

    def nan_for_null(self, value: Sql) -> Sql:
        return b.call("COALESCE", value, self.number(math.nan))

    def literal(self, value: Level) -> Sql:
        if isinstance(value, bool):
            return exp.Boolean(this=value)
        if isinstance(value, str):
            return b.text(value)
        return b.integer(value) if isinstance(value, int) else self.number(value)

    def is_finite(self, value: Sql) -> Sql:
        """All three engines order NaN above infinity."""
        return b.less(b.call("ABS", value), self.number(math.inf))

    def finite(self, value: Sql) -> Sql:
        """The value, or NULL where it is NaN or infinite."""
        return b.when(self.is_finite(value), value)

    def flush(self, value: Sql) -> Sql:
        """The value, made safe to multiply by another without an underflow error."""
        return value

    def gap(self, value: Sql, origin: float) -> Sql:
        """`value - origin`, as safe. A difference from an ordinary number is 0 or ordinary itself."""
        gap = b.minus(value, self.number(origin)) if origin else value
        return gap if abs(origin) > ORDINARY else self.flush(gap)

    def pick(self, code: Sql, values: Sequence[Sql]) -> Sql:
        """`values[code]`, for a code that is NULL or in range."""
        if len(values) <= LONGEST_CASE:
            return b.case(((b.integer(i), value) for i, value in enumerate(values)), subject=code)
        doubles = [value.meta.get("double") for value in values]
        array = (
            exp.Array(expressions=list(values))
            if None in doubles
            else self.numbers(cast("list[float]", doubles))
        )
        return self.element(array, b.plus(b.as_integer(code), b.integer(1)))

    def position(self, value: Sql, levels: Sequence[Level | None]) -> Sql:
        """The index of the value among `levels`, or NULL. A level of None matches nothing."""
        known = {level: i for i, level in reversed(list(enumerate(levels))) if level is not None}
        if len(known) > LONGEST_CASE and not any(isinstance(level, float) for level in known):
            first = levels[0]
            if isinstance(first, int) and list(levels) == list(range(first, first + len(levels))):
                bounds = (b.integer(first), b.integer(first + len(levels) - 1))
                inside = b.all_of([b.at_least(value, bounds[0]), b.at_most(value, bounds[1])])
                return b.when(inside, b.as_integer(b.minus(value, bounds[0])))
            return self.look_up(b.as_text(value), {str(k): i for k, i in reversed(known.items())})
        branches = [(self.literal(level), b.integer(i)) for level, i in reversed(known.items())]
        return b.case(branches, subject=value) if branches else b.as_integer(exp.Null())

    def bucket(self, value: Sql, bounds: Sequence[float], first: int = 0) -> Sql:
        """How many of the rising bounds the value reaches. NaN reaches all; NULL gives that too, or NULL."""
        if not bounds:
            return b.integer(first)
        half = len(bounds) // 2
        below = self.bucket(value, bounds[:half], first)
        above = self.bucket(value, bounds[half + 1 :], first + half + 1)
        return b.when(b.less(value, self.number(bounds[half])), below, above)

    def bytewise(self, text: Sql) -> Sql:
        """The text, to be compared by its bytes whatever its column's collation."""
        return text

    def fence(self, query: exp.Select) -> exp.Select:
        """Make the engine compute a subquery's columns once, however often they are used."""
        return query

    def shared(self, query: Sql) -> Sql:
        """Make the engine run a common table expression once, however often it is read."""
        return query

    def series(self, rows: int, name: str) -> Sql:
        """A table of the numbers from 1, in one column."""
        numbers = exp.GenerateSeries(start=b.integer(1), end=b.integer(rows))
        return exp.Table(
            this=numbers, alias=exp.TableAlias(this=b.identifier("series"), columns=[b.identifier(name)])
        )

    def star_without(self, names: Sequence[str]) -> Sql:
        return exp.Star(except_=[b.column(name) for name in names] or None)

    def distinct_names(self, names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
        """The names, numbered where the engine would confuse them with each other or with `taken`."""

        def cut(name: str, room: int = 0) -> str:
            return name.encode()[: self.longest_name - room].decode(errors="ignore")

        def key(name: str) -> str:
            return name.lower() if self.ignores_case else name

        used, result = {key(name) for name in taken}, []
        for name in names:
            candidate, copy = cut(name), 1
            while key(candidate) in used:
                copy += 1
                candidate = f"{cut(name, len(str(copy)) + 1)}_{copy}"
            used.add(key(candidate))
            result.append(candidate)
        return result

    @abstractmethod
    def element(self, array: Sql, position: Sql) -> Sql:
        """An array's element, counting from 1."""

    @abstractmethod
    def look_up(self, value: Sql, codes: Mapping[str, int]) -> Sql:
        """The code of a text, or NULL, in less than linear time."""

    @abstractmethod
    def matches(self, value: Sql, pattern: str) -> Sql:
        """Whether a regular expression is found in a text."""

    @abstractmethod
    def hash(self, values: Sequence[Sql]) -> Sql:
        """A repeatable, evenly spread integer in [0, 2^63)."""


class DuckDB(Dialect):
    name = "duckdb"
    has_vectors = True

    def element(self, array: Sql, position: Sql) -> Sql:
        return b.call("LIST_EXTRACT", array, position)

    def look_up(self, value: Sql, codes: Mapping[str, int]) -> Sql:
        enum = exp.DataType(this=exp.DType.ENUM, expressions=[b.text(level) for level in codes])
        index = b.as_integer(b.call("ENUM_CODE", exp.TryCast(this=value, to=enum)))
        if list(codes.values()) == list(range(len(codes))):
            return index
        return self.pick(index, [b.integer(code) for code in codes.values()])

    def matches(self, value: Sql, pattern: str) -> Sql:
        return b.call("REGEXP_MATCHES", value, b.text(pattern))

    def hash(self, values: Sequence[Sql]) -> Sql:
        # Several values' hashes are combined weakly, so the result is mixed again.
        mixed = b.call("HASH", b.call("HASH", *values))
        return b.cast(exp.BitwiseRightShift(this=mixed, expression=b.integer(1)), exp.DType.BIGINT)


class Postgres(Dialect):
    name = "postgres"
    columnar = False
    grouping_sets = 100
    shares_regression_sums = True
    hashing: ClassVar = {"enable_sort": "off", "work_mem": "32MB"}
    brackets = "{}"
    longest_name = 63
    ignores_case = False

    def _spelled(self, value: float) -> Sql:
        """Even with an exponent, PostgreSQL reads a bare literal as NUMERIC."""
        return b.verbatim(f"'{json.dumps(value)}'::float8")

    def flush(self, value: Sql) -> Sql:
        tiny = self.number(1e-130)
        return b.minus(b.plus(value, tiny), tiny)

    def bucket(self, value: Sql, bounds: Sequence[float], first: int = 0) -> Sql:
        return b.call("WIDTH_BUCKET", value, self.numbers(bounds))

    def bytewise(self, text: Sql) -> Sql:
        return exp.Collate(this=text, expression=b.identifier("C"))

    def fence(self, query: exp.Select) -> exp.Select:
        """A volatile column, though it is never evaluated, stops the planner from inlining.

        OFFSET 0 would cost the parallel plan, and a set-returning function evaluates the others twice.
        """
        once = b.when(exp.false(), b.call("CLOCK_TIMESTAMP"))
        query.append("expressions", b.alias(once, "insitu_once"))
        return query

    def element(self, array: Sql, position: Sql) -> Sql:
        return exp.Bracket(this=exp.Paren(this=array), expressions=[position], offset=1)

    def look_up(self, value: Sql, codes: Mapping[str, int]) -> Sql:
        table = b.cast(b.text(json.dumps(codes, ensure_ascii=False)), exp.DType.JSONB)
        return b.as_integer(b.call("JSONB_OBJECT_FIELD", table, value))

    def matches(self, value: Sql, pattern: str) -> Sql:
        return b.call("TEXTREGEXEQ", self.bytewise(value), b.text(pattern))

    def hash(self, values: Sequence[Sql]) -> Sql:
        mixed = b.call("HASHTEXTEXTENDED", b.as_text(b.call("ROW", *values)), b.integer(0))
        return exp.BitwiseAnd(this=mixed, expression=b.integer(2**63 - 1))


class Spark(Dialect):
    name = "spark"
    grouping_sets = 6
    is_distributed = True

    def render(self, tree: Sql, pretty: bool = False) -> str:
        """Before it parses a statement, Spark puts a setting in place of each `${name}`, even inside quotes."""
        sql = super().render(tree, pretty)
        return super().render(tree.transform(self._unsubstituted), pretty) if "${" in sql else sql

    def _unsubstituted(self, node: Sql) -> Sql:
        if isinstance(node, exp.Identifier) and re.search(r"\$\{\S+?\}", node.name):
            raise ParameterError(
                f"Spark would take part of the name {node.name!r} for a variable. Rename it."
            )
        if isinstance(node, exp.Literal) and node.is_string:
            return b.verbatim(node.sql(self.name).replace("${", "$\\{"))
        return node

    def shared(self, query: Sql) -> Sql:
        """Spark writes it out at each use, unless it has a volatile column."""
        return b.select([exp.Star(), b.alias(b.call("MONOTONICALLY_INCREASING_ID"), "insitu_once")], query)

    def numbers(self, values: Iterable[float]) -> Sql:
        return exp.Array(expressions=[*map(self.number, values)])

    def element(self, array: Sql, position: Sql) -> Sql:
        """Where no element is NULL, `ELEMENT_AT` can give the last one for a NULL position."""
        return b.call("TRY_ELEMENT_AT", array, position)

    def look_up(self, value: Sql, codes: Mapping[str, int]) -> Sql:
        pairs = (part for level, code in codes.items() for part in (b.text(level), b.integer(code)))
        return b.call("TRY_ELEMENT_AT", b.call("MAP", *pairs), value)

    def matches(self, value: Sql, pattern: str) -> Sql:
        return b.call("REGEXP_LIKE", value, b.text(pattern))

    def hash(self, values: Sequence[Sql]) -> Sql:
        return b.call("SHIFTRIGHTUNSIGNED", b.call("XXHASH64", *values), b.integer(1))


DUCKDB, POSTGRES, SPARK = DuckDB(), Postgres(), Spark()
DIALECTS: dict[str, Dialect] = {"duckdb": DUCKDB, "postgres": POSTGRES, "spark": SPARK}


def dialect_named(name: str) -> Dialect:
    key = name.lower().replace("postgresql", "postgres")
    if key not in DIALECTS:
        raise ParameterError(f"There is no SQL dialect {name!r}. {did_you_mean(name, DIALECTS)}")
    return DIALECTS[key]
