"""A lazy source of rows: a table or a query, with filters."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from sqlglot import exp
from sqlglot.errors import SqlglotError

from insitu.errors import ParameterError
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.dialects import Dialect

Kind: TypeAlias = Literal["integer", "number", "boolean", "text", "time", "other"]
Schema: TypeAlias = dict[str, Kind]

_NAME = r'(?:[^\W\d]\w*|"(?:[^"]|"")+"|`[^`]+`)'
_PLAIN_QUERY = re.compile(
    rf"select\s+(?P<columns>\*|{_NAME}(?:\s*,\s*{_NAME})*)\s+from\s+(?P<table>{_NAME}(?:\.{_NAME}){{0,2}})"
    r"(?:\s+where\s+(?P<where>.+))?",
    re.IGNORECASE | re.DOTALL,
)
_NOT_A_COLUMN = re.compile(
    r'(?i)(?<![\w"])(true|false|null|(session_)?user|current_\w+|localtime\w*)(?![\w"])'
)
_BEYOND_A_FILTER = re.compile(
    r"(?i);|--|/\*|\b(select|order|limit|offset|"
    r"fetch|group|having|qualify|window|union|intersect|except|minus|for|using|sample|sort|cluster|distribute)\b"
)


@dataclass(frozen=True)
class Relation:
    """Filters are kept apart from the source, so that a filtered table is still known to be a table."""

    source: exp.Table | str
    filters: tuple[str, ...] = ()
    columns: str = "*"
    """The select list, which holds only names."""

    @classmethod
    def of_query(cls, sql: str, dialect: Dialect) -> "Relation":
        """A query that only picks columns and rows of one table is recognised as that table."""
        sql = sql.strip().rstrip("; \n")
        plain = _PLAIN_QUERY.fullmatch(sql) if len(sql) < 100_000 else None
        if (
            not plain
            or _BEYOND_A_FILTER.search(plain["where"] or "")
            or _NOT_A_COLUMN.search(plain["columns"])
        ):
            return cls(sql)
        filters = (plain["where"],) if plain["where"] else ()
        table = table_named(plain["table"], dialect)
        return cls(table, filters, plain["columns"])

    @property
    def table(self) -> exp.Table | None:
        return None if isinstance(self.source, str) else self.source

    @property
    def star(self) -> Sql:
        return b.verbatim(self.columns)

    def where(self, condition: str) -> "Relation":
        return replace(self, filters=(*self.filters, condition))

    def select(self, outputs: Iterable[Sql] = (), limit: int | None = None) -> exp.Select:
        source = b.subquery(_written(self.source)) if isinstance(self.source, str) else self.source
        conditions = [exp.Paren(this=_written(condition)) for condition in self.filters]
        where = b.all_of(conditions) if conditions else None
        return b.select(list(outputs) or [self.star], source, where, limit=limit)


def _written(sql: str) -> Sql:
    """Users' SQL goes to the engine as they wrote it. The line break ends a trailing comment."""
    return b.verbatim(sql + "\n" if "--" in sql else sql)


def table_named(name: str, dialect: Dialect) -> exp.Table:
    """Read `sales`, `public.sales` or `"My Schema"."08-Sales"`. Any other text is one name, as written."""
    if not name.strip():
        raise ParameterError("A table's name cannot be empty.")
    try:
        parsed = exp.to_table(name, dialect=dialect.name)
    except (SqlglotError, ValueError, RecursionError):
        return b.table(name)
    parts = parsed.parts if isinstance(parsed, exp.Table) else []  # `a;b` parses as two statements
    spelled = ".".join(part.sql(dialect.name) for part in parts)
    if spelled != name.strip() or not all(isinstance(part, exp.Identifier) for part in parts):
        return b.table(name)
    names = [p.name if p.args.get("quoted") or dialect.ignores_case else p.name.lower() for p in parts]
    return b.table(*names)
