"""The plain SQL of Mate: every combination of the conditions, with its count, entropy and gain.

The source is scanned once, into the *base*: one row for each distinct row. All else is computed from that.
Conditions are called c0, c1, ..., and NULL in one means that it is not in the combination.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from math import comb, log

from sqlglot import exp

from insitu import limits
from insitu.language.flavours import flavour_of
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.dialects import Dialect

SOURCE = "insitu_source"
REMEDY = "Add DEPTH n, which keeps the combinations of at most n conditions, or use fewer conditions."
# PostgreSQL takes no more than this in one query.
MOST_GROUPING_SETS = 4_096
MASK_BITS = 62
# Metrics are rounded to 12 decimals, so that equal gains are equal and no gain is exactly 0.
GRID = 1e12


@dataclass(frozen=True)
class Shape:
    conditions: int
    depth: int
    metrics: bool
    """Whether entropy and gain are wanted."""
    repeated: bool
    """Whether each combination appears once for each row that has it, and not just once."""

    @property
    def combinations(self) -> int:
        return sum(comb(self.conditions, size) for size in range(1, self.depth + 1))


@lru_cache(maxsize=64)
def mate_query(shape: Shape, dialect: Dialect) -> tuple[str, str]:
    """The query, as the text before and after its source, whose columns are the conditions and the class.

    It gives the conditions, the class, the count and, if they are wanted, the entropy and the gain.
    """
    before, _, after = dialect.render(_Rollup(shape, dialect).query(), pretty=True).partition(SOURCE)
    return before, after


def _sum(value: Sql) -> Sql:
    return b.call("SUM", value)


def flag(condition: Sql, value: int = 1) -> Sql:
    return b.when(condition, b.integer(value), b.integer(0))


class _Rollup:
    def __init__(self, shape: Shape, dialect: Dialect) -> None:
        self.shape, self.dialect, self.flavour = shape, dialect, flavour_of(dialect)
        self.names = [f"c{i}" for i in range(shape.conditions)]
        self.columns = [b.column(name) for name in self.names]
        self.label, self.n = b.column("label"), b.column("n")
        self.total = b.alias(b.cast(_sum(self.n), exp.DType.BIGINT), "n")
        self.size = b.total([flag(b.is_known(column)) for column in self.columns])
        self.tables: dict[str, Sql] = {}

    def query(self) -> Sql:
        shape, keys = self.shape, [*self.columns, self.label]
        names = exp.TableAlias(this=b.identifier("t"), columns=[key.this for key in keys])
        source = exp.Subquery(this=b.verbatim(SOURCE), alias=names)
        counted = [*keys, b.alias(b.count_rows(), "n")]
        base = self._define("base", b.select(counted, source, b.is_known(self.label), keys))
        verdict = b.select([exp.Star()], self._define("guard", self._guard(base)))
        allowed = b.subquery(b.select([exp.Star()], base, exp.Subquery(this=verdict)))
        # Rolling up shares work between combinations, but passes through many that a small DEPTH drops.
        is_sparse = shape.depth <= shape.conditions / 2 or not self.flavour.materializes
        if is_sparse and shape.combinations <= MOST_GROUPING_SETS:
            cells = self._grouping_sets(allowed)
        else:
            cells = self._rolled_up(allowed)
        query = self._with_metrics(cells) if shape.metrics else b.select([*keys, self.n], cells)
        if shape.repeated:
            query = b.select([exp.Column(this=exp.Star(), table=b.identifier("t"))], query)
            copies = self.flavour.series.format(count=self.dialect.render(b.column("n", "t")))
            query.append("joins", exp.Join(this=b.verbatim(f"LATERAL {copies} AS copies")))
        # One line a step is easier to read, in EXPLAIN, than one line a column.
        b.with_tables(
            query, {name: b.verbatim(self.dialect.render(one)) for name, one in self.tables.items()}
        )
        for table in query.args["with_"].expressions:
            if self.flavour.materializes and table.alias != f"insitu_step{shape.conditions - 1}":
                table.set("materialized", True)
        return query

    def _define(self, name: str, query: Sql) -> Sql:
        self.tables[f"insitu_{name}"] = query
        return b.table(f"insitu_{name}")

    def _guard(self, base: Sql) -> Sql:
        """True, unless the result could pass its limit: then the query fails, before any roll-up.

        With m distinct rows, K classes and v_i values of condition i, the combination S has at most m rows,
        and at most K Π v_i over S. The sum of those products is below K Π (1 + v_i); and over the C(k, j)
        combinations of j conditions, it is at most K C(k, j) mean(v)^j, by Maclaurin's inequality.
        """
        shape, number = self.shape, self.dialect.number
        limit = limits.MATE_ROWS if shape.repeated else limits.MATE_GROUPS
        rows = b.double(_sum(self.n) if shape.repeated else b.count_rows())
        bound = b.times(rows, number(shape.combinations))
        message = limits.marked(f"MATE BY could give more rows than its limit of {limit:,}. {REMEDY}")

        def verdict(estimate: Sql) -> Sql:
            # The estimate is part of the message, so that no planner takes the failure for a constant.
            told = b.call("CONCAT", b.text(message), b.as_text(b.cast(estimate, exp.DType.BIGINT)))
            refusal = b.verbatim(self.flavour.refusal.format(message=self.dialect.render(told)))
            return b.alias(b.when(b.greater(estimate, number(limit)), refusal, exp.true()), "fits")

        if shape.repeated:
            return b.select([verdict(b.column("bound"))], b.select([b.alias(bound, "bound")], base))
        values = [b.double(b.call("COUNT", b.distinct(column))) for column in self.columns]
        facts = {
            "m": rows,
            "classes": b.double(b.call("COUNT", b.distinct(self.label))),
            "mean": b.over(b.total(values), number(shape.conditions)),
            "spread": b.total([b.call("LN", b.plus(v, number(1))) for v in values]),
        }
        m, classes, mean, spread = map(b.column, facts)
        by_size = [
            b.times(
                number(comb(shape.conditions, size)),
                b.call("LEAST", m, b.times(classes, b.call("POWER", mean, number(size)))),
            )
            for size in range(1, shape.depth + 1)
        ]
        product = b.times(classes, b.call("EXP", b.call("LEAST", spread, number(100))))
        # Distinct values are counted only if the cheap bound does not settle it.
        in_doubt = exp.Subquery(this=b.select([b.greater(bound, number(limit))], base))
        known = b.select([b.alias(value, name) for name, value in facts.items()], base, in_doubt)
        closer = b.select([b.alias(b.call("LEAST", b.total(by_size), product), "bound")], known)
        return b.select([verdict(b.column("bound"))], closer)

    def _rolled_up(self, rows: Sql) -> Sql:
        """Step i keeps the rows that know condition i, and adds all rows summed over it: Σ 2^i groupings
        become k, each on a table no larger than the result."""
        for i, column in enumerate(self.columns):
            keeps = b.is_known(column)
            if i >= self.shape.depth:
                so_far = b.total([flag(b.is_known(earlier)) for earlier in self.columns[:i]])
                keeps = b.all_of([keeps, b.less(so_far, b.integer(self.shape.depth))])
            others = [*self.columns[:i], *self.columns[i + 1 :], self.label]

            def outputs(value: Sql, n: Sql, i: int = i, others: list[Sql] = others) -> list[Sql]:
                return [*others[:i], b.alias(value, self.names[i]), *others[i:], n]

            if self.flavour.materializes:
                kept = b.select(outputs(column, self.n), rows, keeps)
                step = b.union_all([kept, b.select(outputs(exp.Null(), self.total), rows, None, others)])
            else:
                # Reading the last step twice would double the plan each time.
                value = b.when(b.column("keep"), column)
                wanted = b.any_of([b.negated(b.column("keep")), keeps])
                step = b.select(outputs(value, self.total), rows, wanted, [*others, value])
                both = b.union_all([b.select([b.alias(exp.Boolean(this=v), "keep")]) for v in (True, False)])
                step = b.crossed(step, b.subquery(both, "sides"))
            rows = self._define(f"step{i}", step)
        known = b.any_of([b.is_known(column) for column in self.columns])
        return b.select([exp.Star()], rows, known)

    def _grouping_sets(self, rows: Sql) -> Sql:
        sets = [
            exp.Tuple(expressions=[*subset, self.label])
            for size in range(1, self.shape.depth + 1)
            for subset in combinations(self.columns, size)
        ]
        left_out = b.total([b.as_integer(b.call("GROUPING", column)) for column in self.columns])
        query = b.select([*self.columns, self.label, self.total, b.alias(left_out, "left_out")], rows)
        query.set("group", exp.Group(grouping_sets=[exp.GroupingSets(expressions=sets)]))
        # A group that has a missing value among its own conditions is no combination.
        is_whole = b.at_least(b.plus(self.size, b.column("left_out")), b.integer(self.shape.conditions))
        return b.select([*self.columns, self.label, self.n], query, is_whole)

    def _with_metrics(self, rows: Sql) -> Sql:
        """For counts n that sum to N, N·H = N ln N − Σ n ln n. Call that their *disorder*.

        Entro is the sum of the disorder of the classes in each part of the partition, over N ln 2.
        Gain is the disorder of the classes in the whole, over N ln 2, less Entro.
        """
        masks = {
            f"mask{start // MASK_BITS}": b.total(
                [
                    b.cast(flag(b.is_known(column), 1 << bit), exp.DType.BIGINT)
                    for bit, column in enumerate(self.columns[start : start + MASK_BITS])
                ]
            )
            for start in range(0, len(self.columns), MASK_BITS)
        }
        subset, number = [b.column(name) for name in masks], self.dialect.number
        cells = self._define("cells", b.select([exp.Star(), *map(b.alias, masks.values(), masks)], rows))

        def n_log_n(count: Sql) -> Sql:
            return b.times(count, b.call("LN", count))

        n, zero = b.double(self.n), number(0)
        disorder = b.minus(n_log_n(_sum(n)), _sum(n_log_n(n)))
        parts = b.select([*subset, b.alias(disorder, "within")], cells, None, [*subset, *self.columns])
        classes = b.select([*subset, b.alias(_sum(n), "n")], cells, None, [*subset, self.label])
        whole = [*subset, zero, disorder, _sum(n)]
        within = [*subset, b.column("within"), b.alias(zero, "whole"), b.alias(zero, "n")]
        terms = b.union_all([b.select(within, parts), b.select(whole, classes, None, subset)])

        def in_bits(nats: Sql) -> Sql:
            scaled = b.times(b.over(nats, _sum(self.n)), number(GRID / log(2)))
            return b.over(b.call("ROUND", b.call("ABS", scaled)), number(GRID))

        left, before = _sum(b.column("within")), _sum(b.column("whole"))
        measures = {"entro": in_bits(left), "gain": in_bits(b.minus(before, left))}
        metrics = b.select([*subset, *map(b.alias, measures.values(), measures)], terms, None, subset)
        query = b.select([*self.columns, self.label, self.n, *map(b.column, measures)], cells)
        join = exp.Join(this=self._define("metrics", metrics), using=[b.identifier(name) for name in masks])
        query.append("joins", join)
        return query
