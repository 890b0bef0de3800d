"""Constructors for syntax trees that mean the same on every engine.

SQLGlot's own builders copy their arguments, which is quadratic on long expressions. These never copy.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from sqlglot import exp

Sql: TypeAlias = exp.Expr
Level: TypeAlias = bool | int | float | str


def identifier(name: str) -> exp.Identifier:
    return exp.Identifier(this=name, quoted=True)


def column(name: str, table: str | None = None) -> Sql:
    return exp.Column(this=identifier(name), table=identifier(table) if table else None)


def alias(value: Sql, name: str) -> Sql:
    return exp.Alias(this=value, alias=identifier(name))


def aliases(values: Mapping[str, Sql]) -> list[Sql]:
    return [alias(value, name) for name, value in values.items()]


def table(*parts: str) -> exp.Table:
    """From the parts of a dotted name, unquoted."""
    return exp.Table(**dict(zip(("this", "db", "catalog"), map(identifier, parts[::-1]), strict=False)))


def verbatim(sql: str) -> Sql:
    """SQL that is already written: a user's own query, or a tree rendered earlier. Never a name or value."""
    return exp.Var(this=sql)


def numeral(digits: str) -> Sql:
    """A number as Python spells it. A model can hold millions, so each is one node, sign and all."""
    return exp.Literal(this=f"({digits})" if digits[0] == "-" else digits, is_string=False)


def integer(value: int) -> Sql:
    return numeral(str(value))


def positions(count: int) -> list[Sql]:
    """For GROUP BY: the first outputs. A key that is constant would itself be read as a position."""
    return [integer(i + 1) for i in range(count)]


def text(value: str) -> Sql:
    return exp.Literal(this=value, is_string=True)


def call(function: str, *arguments: Sql) -> Sql:
    """A function call that is rendered as spelled, with none of SQLGlot's translations."""
    return exp.Anonymous(this=function, expressions=list(arguments))


def cast(value: Sql, to: exp.DType) -> Sql:
    return exp.Cast(this=value, to=exp.DataType(this=to))


def double(value: Sql) -> Sql:
    is_double = isinstance(value, exp.Cast) and value.to.this == exp.DType.DOUBLE
    return value if is_double else cast(value, exp.DType.DOUBLE)


def as_integer(value: Sql) -> Sql:
    return cast(value, exp.DType.INT)


def as_text(value: Sql) -> Sql:
    return cast(value, exp.DType.TEXT)


def _enclosed(value: Sql) -> Sql:
    return exp.Paren(this=value) if isinstance(value, exp.Binary | exp.Not | exp.In) else value


def _operator(kind: type[exp.Expression], **options: bool) -> Callable[[Sql, Sql], Sql]:
    return lambda left, right: kind(this=_enclosed(left), expression=_enclosed(right), **options)


plus, minus, times = _operator(exp.Add), _operator(exp.Sub), _operator(exp.Mul)
over, modulo = _operator(exp.Div), _operator(exp.Mod)
equal, unequal = _operator(exp.EQ), _operator(exp.NEQ)
less, at_most = _operator(exp.LT), _operator(exp.LTE)
greater, at_least = _operator(exp.GT), _operator(exp.GTE)


def _balanced(join: Callable[[Sql, Sql], Sql], terms: Sequence[Sql]) -> Sql:
    """Engines limit how deep expressions nest, so long chains are split in halves."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return join(_balanced(join, terms[:half]), _balanced(join, terms[half:]))


def total(terms: Sequence[Sql]) -> Sql:
    return _balanced(plus, terms)


def all_of(conditions: Sequence[Sql]) -> Sql:
    return _balanced(_operator(exp.And), conditions) if conditions else exp.true()


def any_of(conditions: Sequence[Sql]) -> Sql:
    return _balanced(_operator(exp.Or), conditions) if conditions else exp.false()


def negated(condition: Sql) -> Sql:
    return exp.Not(this=_enclosed(condition))


def is_null(value: Sql) -> Sql:
    return exp.Is(this=_enclosed(value), expression=exp.Null())


def is_known(value: Sql) -> Sql:
    return exp.Not(this=is_null(value))


def case(branches: Iterable[tuple[Sql, Sql]], default: Sql | None = None, subject: Sql | None = None) -> Sql:
    ifs = [exp.If(this=test, true=value) for test, value in branches]
    return exp.Case(this=subject, ifs=ifs, default=default) if ifs else default or exp.Null()


def when(condition: Sql, value: Sql, otherwise: Sql | None = None) -> Sql:
    return case([(condition, value)], otherwise)


def switch(code: Sql, values: Sequence[Sql], first: int = 0) -> Sql:
    """`values[code]` by binary search, evaluating only that one. The code must not be NULL."""
    # PostgreSQL would take a CASE of nothing but NULLs for text.
    if len(values) == 1 or all(isinstance(value, exp.Null) for value in values):
        return values[0]
    half = len(values) // 2
    return when(
        less(code, integer(first + half)),
        switch(code, values[:half], first),
        switch(code, values[half:], first + half),
    )


def count_rows() -> Sql:
    return call("COUNT", exp.Star())


def distinct(value: Sql) -> Sql:
    return exp.Distinct(expressions=[value])


def window(function: Sql, partition: Sequence[Sql] = (), order: Sequence[Sql] = ()) -> Sql:
    ordering = exp.Order(expressions=list(order)) if order else None
    return exp.Window(this=function, partition_by=list(partition), order=ordering, over="OVER")


def subquery(query: Sql, name: str = "t") -> Sql:
    return exp.Subquery(this=query, alias=exp.TableAlias(this=identifier(name)))


def select(
    outputs: Iterable[Sql],
    source: Sql | None = None,
    where: Sql | None = None,
    group: Sequence[Sql] = (),
    limit: int | None = None,
) -> exp.Select:
    """A query over `source`: a table, an aliased subquery, or another query."""
    if isinstance(source, exp.Select | exp.Union):
        source = subquery(source)
    return exp.Select(
        expressions=list(outputs),
        from_=exp.From(this=source) if source else None,
        where=exp.Where(this=where) if where else None,
        group=exp.Group(expressions=list(group)) if group else None,
        limit=None if limit is None else exp.Limit(expression=integer(limit)),
    )


def crossed(query: exp.Select, other: Sql) -> exp.Select:
    """The query, with each row of its source beside each of the other's."""
    query.append("joins", exp.Join(this=other, kind="CROSS"))
    return query


def union_all(queries: Sequence[Sql]) -> Sql:
    def join(left: Sql, right: Sql) -> Sql:
        return exp.Union(this=exp.Subquery(this=left), expression=exp.Subquery(this=right), distinct=False)

    return _balanced(join, queries)


def with_tables(query: Sql, tables: Mapping[str, Sql]) -> Sql:
    """Put common table expressions in front of a query."""
    named = [exp.CTE(this=body, alias=exp.TableAlias(this=identifier(name))) for name, body in tables.items()]
    query.set("with_", exp.With(expressions=named))
    return query
