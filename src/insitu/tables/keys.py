"""The groups of `by=`: finding their keys, and numbering a row by its key."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from sqlglot import exp

from insitu import limits
from insitu.errors import DataError, LimitError
from insitu.sql import build as b
from insitu.sql.build import Level, Sql
from insitu.sql.dialects import Dialect
from insitu.sql.relation import Kind
from insitu.tables.design import Category, as_kind, in_order, level_of
from insitu.tables.table import Table

Key: TypeAlias = tuple[Level | None, ...]


def find_keys(table: Table, by: Sequence[str]) -> tuple[tuple[Category, ...], list[Key]]:
    """The columns as categories, and the keys that occur, in order. NULL is a key like any other."""
    kinds = [table.schema[name] for name in by]
    values = [level_of(table.engine.dialect, name, kind) for name, kind in zip(by, kinds, strict=True)]
    query = table.relation.select(values, limit=limits.GROUPS + 1).distinct(copy=False)
    rows = table.engine.fetch(query)
    if len(rows) > limits.GROUPS:
        raise LimitError(
            f"There are more than {limits.GROUPS:,} groups, which is the limit. Group by fewer values."
        )
    if not rows:
        raise DataError("The table has no rows.")
    keys = {
        tuple(None if v is None else as_kind(v, kind) for v, kind in zip(row, kinds, strict=True))
        for row in rows
    }
    levels = [in_order(level for key in keys if (level := key[i]) is not None) for i in range(len(by))]
    categories = tuple(map(Category, by, kinds, levels))
    return categories, sorted(keys, key=lambda key: [(level is None, level) for level in key])


def key_code(
    dialect: Dialect, by: Sequence[Category], located: Sequence[tuple[str, Kind]], keys: Sequence[Key]
) -> Sql:
    """The position of a row's key among `keys`, or NULL. Each column's code is one digit of a number."""
    digits: list[Sql] = []
    numbers, stride = [0] * len(keys), 1
    for i, (category, (name, kind)) in reversed(list(enumerate(zip(by, located, strict=True)))):
        code, size = category.sql(dialect, name, kind), len(category.levels)
        codes = [size if code < 0 else code for code in category.codes_of(key[i] for key in keys)]
        if size in codes:
            code = b.when(b.is_null(level_of(dialect, name, kind)), b.integer(size), code)
            size += 1
        digits.append(b.times(b.cast(code, exp.DType.BIGINT), b.integer(stride)) if stride > 1 else code)
        numbers = [number + digit * stride for number, digit in zip(numbers, codes, strict=True)]
        stride *= size
    limits.check(
        math.ceil(math.log10(stride)),
        18,
        "digits in the number of possible groups",
        "Group by fewer columns.",
    )
    return b.total(digits) if stride == len(keys) else dialect.position(b.total(digits), numbers)
