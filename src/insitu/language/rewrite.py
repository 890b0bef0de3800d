"""Rewriting a SELECT that has MATE BY, to read from the roll-up instead.

    SELECT list FROM source WHERE w MATE BY ... GROUP BY ... HAVING h ORDER BY ...
 -> SELECT list FROM (roll-up of source and w) AS insitu_mate WHERE h ORDER BY ...

Only our own words are replaced. Every other token stays where it was, so no clause can be lost.
"""

from itertools import pairwise

from sqlglot import exp

from insitu import limits
from insitu.language.mate import METRICS, MateSelect, dotted_at, is_star, metric_at
from insitu.language.rollup import REMEDY, Shape, mate_query
from insitu.language.tokens import CLAUSES, Token, key_at
from insitu.sql import build as b

RELATION = "insitu_mate"
# Words that come before a bracket without being a function.
_OPERATORS = CLAUSES | set(
    "AND OR NOT IN IS BY WHEN THEN ELSE CASE OVER BETWEEN LIKE DISTINCT ALL ANY NUMERIC DECIMAL VARCHAR".split()  # noqa: SIM905
)


def rewritten(select: MateSelect) -> list[Token]:
    return _Rewriter(select).tokens()


class _Rewriter:
    def __init__(self, select: MateSelect) -> None:
        self.select, self.dialect, self.names = select, select.dialect, select.names
        self.hidden = dict(
            zip(
                METRICS,
                self.dialect.distinct_names((f"insitu_{m}" for m in METRICS), self.names),
                strict=True,
            )
        )
        self.tables = {select.key(t) for t in _flat(select.source) if t.is_name}
        clauses = [select.opening, *(item.value for item in select.items), select.having, select.tail]
        # Counts are ready in the roll-up. Any other aggregate needs the rows, and the engine's own GROUP BY.
        self.is_counted = select.is_grouped and not any(map(_may_aggregate, clauses))
        self.wants_metrics = False

    def tokens(self) -> list[Token]:
        select, first = self.select, self.select.opening[0]
        listed, taken = list[Token](), list(self.names)
        metrics: dict[str, str] = {}
        for item in select.items:
            metric = metric_at(item.value, 0) if len(item.value) == 2 else None
            alias = item.alias
            if metric and not alias:
                taken += self.dialect.distinct_names([metric], taken)
                alias = [first.becomes(f"AS {self._quoted(taken[-1])}")]
            if metric:
                metrics[select.key(item.alias[-1]) if item.alias else taken[-1]] = metric
            everything = [item.value[0].becomes(", ".join(map(self._column, self.names)))]
            value = everything if is_star(item.value) else self._replaced(item.value)
            listed += [*value, *alias, Token("sql", ",", first.at, "")]
        opening, tail = self._replaced(select.opening), self._replaced(select.tail)
        having = self._replaced(select.having, metrics)
        columns = [*self.names, *list(self.hidden.values())[: 3 if self.wants_metrics else 1]]
        grouping = []
        if self.is_counted and having:
            having[0] = having[0].becomes("WHERE")
        elif select.is_grouped and not self.is_counted:
            grouping = [first.becomes(f"GROUP BY {', '.join(map(self._column, columns))}")]
        return [*opening, *listed[:-1], *select.into, self._source(columns), *grouping, *having, *tail]

    def _source(self, columns: list[str]) -> Token:
        select, conditions = self.select, len(self.names) - 1
        depth = min(select.depth or conditions, conditions)
        shape = Shape(conditions, depth, self.wants_metrics, repeated=not self.is_counted)
        limits.check(shape.combinations, limits.MATE_COMBINATIONS, "combinations of conditions", REMEDY)
        before, after = mate_query(shape, self.dialect)
        closing = f"{after}\n) AS {RELATION}({', '.join(map(self._quoted, columns))})"
        return Token("sql", f"FROM (\n{before}", select.source[0].at, "\n", select.input, closing)

    def _quoted(self, name: str) -> str:
        return self.dialect.render(b.identifier(name))

    def _column(self, name: str) -> str:
        return f"{RELATION}.{self._quoted(name)}"

    def _metric(self, name: str) -> str:
        self.wants_metrics |= name != "count"
        return "COUNT(*)" if name == "count" and not self.is_counted else self._column(self.hidden[name])

    def _replaced(self, tokens: list[Token], aliases: dict[str, str] | None = None) -> list[Token]:
        """With metrics and qualified columns taken from the roll-up. A subquery has its own."""
        result, i = list[Token](), 0
        while i < len(tokens):
            token, parts = tokens[i], dotted_at(tokens, i)
            width = max(2 * len(parts) - 1, 1)
            is_column = parts and key_at(tokens, i + width) != "(" and key_at(tokens, i - 1) != "."
            found = self.select.matching(parts) if is_column else []
            if metric := metric_at(tokens, i):
                result.append(token.becomes(self._metric(metric)))
                width = 2
            elif len(found) > 1:
                problem = (
                    f"expected a table's name before {parts[-1].text}, as MATE BY has several of that name"
                )
                raise self.select.reader.statement.error(token.at, problem)
            elif found and len(parts) > 1 and self.select.key(parts[-2]) in self.tables:
                result.append(token.becomes(self._column(self.names[found[0]])))
            elif is_column and not found and width == 1 and self.select.key(token) in (aliases or {}):
                result.append(token.becomes(self._metric((aliases or {})[self.select.key(token)])))
            else:
                if token.kind == "group" and not token.is_query:
                    token.items = self._replaced(token.items, aliases)
                result += tokens[i : i + width]
            i += width
        return result


def _flat(tokens: list[Token]) -> list[Token]:
    return [one for token in tokens for one in ([token] if token.is_query else [token, *_flat(token.items)])]


def _may_aggregate(tokens: list[Token]) -> bool:
    """Whether anything is called that is neither a metric, a window function, nor known to act on one row."""
    for i, (token, following) in enumerate(pairwise(tokens)):
        is_call = token.kind in ("word", "name") and following.key == "(" and token.key not in _OPERATORS
        if is_call and not metric_at(tokens, i) and key_at(tokens, i + 2) != "OVER":
            known = exp.FUNCTION_BY_NAME.get(token.key)
            if known is None or issubclass(known, exp.AggFunc | exp.List):
                return True
    return any(_may_aggregate(t.items) for t in tokens if t.kind == "group" and not t.is_query)
