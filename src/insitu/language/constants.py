"""Rows that are known in Python, as a query. It needs no right to write, and is a table like any other."""

import datetime
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

import msgspec
from sqlglot import exp

from insitu.language.flavours import flavour_of
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.dialects import Dialect

# In order: a bool is an int, and a datetime is a date.
_TYPES: dict[type | tuple[type, ...], exp.DType] = {
    bool: exp.DType.BOOLEAN,
    int: exp.DType.BIGINT,
    (int, float): exp.DType.DOUBLE,
    datetime.datetime: exp.DType.TIMESTAMP,
    datetime.date: exp.DType.DATE,
}


class Column(NamedTuple):
    name: str
    values: Sequence[object]
    type: exp.DType | None = None
    """By default, the narrowest that holds the values exactly."""


def constant_rows(dialect: Dialect, names: Sequence[str], rows: Iterable[Sequence[object]]) -> exp.Select:
    columns = list(zip(*rows, strict=True)) or [()] * len(names)
    return constant_table(dialect, [Column(*pair) for pair in zip(names, columns, strict=True)])


def constant_table(dialect: Dialect, columns: Sequence[Column]) -> exp.Select:
    """The values travel as JSON arrays, which engines read far faster than a VALUES list."""
    flavour = flavour_of(dialect)

    def elements(values: object) -> Sql:
        array = dialect.render(b.text(msgspec.json.encode(values).decode()))
        return b.verbatim(flavour.element.format(array=array))

    def listed(column: Column) -> Sql:
        if flavour.integers and column.type in (exp.DType.INT, exp.DType.BIGINT):
            numbers = msgspec.json.encode(msgspec.convert(column.values, list[int | None])).decode()
            return b.verbatim(flavour.integers.format(numbers=numbers[1:-1]))
        return elements(_texts(column))

    if flavour.integers:
        source = b.select(b.alias(listed(column), f"v{i}") for i, column in enumerate(columns))
        cells = [b.column(f"v{i}") for i in range(len(columns))]
    else:
        source = b.select([b.alias(elements(list(zip(*map(_texts, columns), strict=True))), "row")])
        cells = [dialect.element(b.column("row"), b.integer(i + 1)) for i in range(len(columns))]
    typed = (
        exp.Cast(this=cell, to=exp.DataType(this=column.type) if column.type else _type_of(column.values))
        for cell, column in zip(cells, columns, strict=True)
    )
    names = dialect.distinct_names(column.name or "column" for column in columns)
    return b.select(map(b.alias, typed, names), source)


def _texts(column: Column) -> list[str | None]:
    return [value if value is None or isinstance(value, str) else _text(value) for value in column.values]


def _text(value: object) -> str:
    if isinstance(value, dict | list | bool):
        return msgspec.json.encode(value, enc_hook=str).decode()
    if isinstance(value, float) and value - value != 0:
        return str(Decimal(value))  # NaN or Infinity, as every engine spells them
    return str(value)


def _type_of(values: Sequence[object]) -> exp.DataType:
    known = [value for value in values if value is not None]
    if exact := [Decimal(value) for value in known if isinstance(value, Decimal | int)]:
        needs_digits = any(isinstance(value, Decimal) for value in known) or max(map(abs, exact)) >= 2**63
        if needs_digits and len(exact) == len(known):
            return _decimal(exact)
    if any(isinstance(value, datetime.datetime) and value.tzinfo for value in known):
        return exp.DataType(this=exp.DType.TIMESTAMPTZ)
    fitting = (to for kind, to in _TYPES.items() if known and all(isinstance(v, kind) for v in known))
    return exp.DataType(this=next(fitting, exp.DType.TEXT))


def _decimal(values: Sequence[Decimal]) -> exp.DataType:
    if all(value.is_finite() for value in values):
        scale = max(0, *(-int(value.as_tuple().exponent) for value in values))
        if scale + max(0, *(value.adjusted() + 1 for value in values)) <= 38:
            return exp.DataType.build(f"DECIMAL(38, {scale})")
    return exp.DataType(this=exp.DType.TEXT)
