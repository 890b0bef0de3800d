"""Queries that compute in stages, so that a value used many times is written and evaluated once."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlglot import exp

from insitu.arrays import Floats
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.dialects import Dialect
from insitu.sql.relation import Relation

WIDE, MANY_PRODUCTS = 200, 64
# PostgreSQL allows 1,664 columns at each step of a plan.
MOST_CARRIED = 1_660


@dataclass
class _Step:
    tree: Sql
    text: str
    uses: list[str]
    stage: int


@dataclass
class Frame:
    """A relation seen as numbered inputs: doubles, or integer codes of categories.

    `let` names a value. `select` then nests one subquery per stage, each carrying only what later stages
    use.
    """

    dialect: Dialect
    relation: Relation
    inputs: Sequence[Sql] = ()
    pretty: bool = False
    sketch: bool = False
    """A frame that is only read by `named` saves rendering its values, and may name equal ones twice. Its
    names are never those that another frame gives, so they can be brought into one."""
    _steps: dict[str, _Step] = field(default_factory=dict)
    _names: dict[str, str] = field(default_factory=dict)
    _sizes: Counter[int] = field(default_factory=Counter)

    def where(self, condition: Sql) -> "Frame":
        """The same inputs, on the rows that meet a condition on the relation's own columns."""
        return Frame(self.dialect, self.relation.where(self.dialect.render(condition)), self.inputs)

    def input(self, index: int) -> Sql:
        return self.repeatable(self.inputs[index])

    def repeatable(self, value: Sql) -> Sql:
        """The value, in a form that is cheap to use several times."""
        is_plain = isinstance(value, exp.Cast) and isinstance(value.this, exp.Column)
        return value if is_plain else self.let(value)

    def let(self, value: Sql, name: str | None = None) -> Sql:
        """A reference to the number `value`, computed in an earlier stage than whatever uses it."""
        if name is None and isinstance(value, exp.Column):
            return value
        text = str(id(value)) if self.sketch else self.dialect.render(value)
        if name or text not in self._names:
            uses = _columns_in([value])
            stage = 1 + self._last_stage(uses)
            self._sizes[stage] += 1
            prefix = "insitu_own" if self.sketch else "insitu"
            name = self._names[text] = name or f"{prefix}_{stage}_{self._sizes[stage]}"
            self._steps[name] = _Step(value, text, uses, stage)
        return b.column(self._names[text])

    def staged(self, value: Sql) -> Sql:
        """`let`, where a further stage is cheap. On an engine that works by rows, each stage copies the row."""
        return self.let(value) if self.dialect.columnar else value

    def takes_vectors(self, width: int, uses: int) -> bool:
        """Whether `uses` sums over the same `width` values are quicker to plan and run as calls on one list."""
        is_large = width >= WIDE or (uses > 2 and width * uses >= MANY_PRODUCTS)
        return self.dialect.has_vectors and is_large and not self.sketch

    def on_vectors(self, function: str, values: Sequence[Sql], constants: Floats) -> list[Sql]:
        """The function of the list of values and each row of constants. It is NaN where a value is missing."""
        vector = self._vector(values)
        return [b.call(function, vector, self.dialect.numbers(row)) for row in constants]

    def inner_products(self, values: Sequence[Sql], weights: Floats) -> list[list[Sql]]:
        """For each row of weights, terms that add up to `weights @ values`."""
        if self.takes_vectors(len(values), len(weights)):
            return [[product] for product in self.on_vectors("LIST_INNER_PRODUCT", values, weights)]
        values = [self.let(value) for value in values] if len(weights) > 2 else values
        return [[*map(b.times, map(self.dialect.number, row), values)] for row in weights]

    def squared_length(self, values: Sequence[Sql]) -> Sql:
        if self.takes_vectors(len(values), 1):
            vector = self._vector(values)
            return b.call("LIST_INNER_PRODUCT", vector, vector)
        return b.total([b.times(value, value) for value in map(self.let, values)])

    def _vector(self, values: Sequence[Sql]) -> Sql:
        return self.let(b.call("LIST_VALUE", *map(self.dialect.nan_for_null, values)))

    def named(self) -> dict[str, tuple[int, Sql]]:
        """The stage and value behind each reference."""
        return {name: (step.stage, step.tree) for name, step in self._steps.items()}

    def select(
        self,
        outputs: Sequence[Sql],
        *,
        where: Sql | None = None,
        group: Sequence[Sql] = (),
        uses: Sequence[Sql] = (),
        first: int | None = None,
        star: bool = False,
    ) -> exp.Select:
        """A query over the frame.

        `uses` lists references that `outputs` holds only as rendered text. `first` reads only that many
        rows of the relation. `star` puts all of the relation's columns, whatever they are, first.
        """
        needed = _columns_in([*outputs, *group, *uses, *([where] if where else [])])
        stages = []
        for stage in range(self._last_stage(needed), 0, -1):
            stages.append(needed)
            needed = list(dict.fromkeys(used for name in needed for used in self._uses(name, stage)))
        query = self.relation.select(limit=first)
        if not stages and first is None and where is None:
            query = self.relation.select([exp.Star(), *outputs] if star else outputs)
            return query.group_by(*group, copy=False) if group else query
        stages.reverse()
        if not self.dialect.columnar and (star or any(len(names) > MOST_CARRIED for names in stages)):
            every = [exp.Column(this=exp.Star(), table=b.identifier("t"))] * star
            query = b.select([*every, *outputs], query, where, group)
            return _with_laterals(query, self._computed(stages), max(len(needed), len(self.inputs)))
        if star:
            return self._with_every_column(outputs, self._computed(stages))
        for stage, names in enumerate(stages, 1):
            values = [self._carried(name, stage) for name in names]
            query = self.relation.select(values) if stage == 1 and first is None else b.select(values, query)
            query = self.dialect.fence(query)
        return b.select(outputs, query, where, group)

    def doubles(self) -> exp.Select:
        """Every input as a double, named `input0`, `input1`, ...: the rows that kernels are fed."""
        return self.select([b.alias(b.double(value), f"input{i}") for i, value in enumerate(self.inputs)])

    def stacked(self, columns: Sequence[Sql], beside: Sequence[Sql] = (), where: Sql | None = None) -> Sql:
        """One row per row and column, as `position`, `value`, `key0`, `key1`, ... The types must agree."""
        keys = [b.alias(value, f"key{i}") for i, value in enumerate(beside)]

        if self.dialect.columnar or len(columns) == 1:
            stacks = ({"position": b.integer(i), "value": value} for i, value in enumerate(columns))
            return b.union_all([self.select([*b.aliases(one), *keys], where=where) for one in stacks])
        # Above UNNEST, PostgreSQL would group in one process. Above a join, its workers share that too.
        rows = self.dialect.fence(
            self.select([b.alias(exp.Array(expressions=list(columns)), "stack"), *keys], where=where)
        )
        place = b.column("place")
        outputs = {
            "position": b.minus(place, b.integer(1)),
            "value": self.dialect.element(b.column("stack"), place),
        }
        query = b.select([*b.aliases(outputs), *(b.column(key.alias) for key in keys)], rows)
        # An outer join keeps the rows in the outer loop, whatever the planner takes their number for.
        query.append(
            "joins", exp.Join(this=self.dialect.series(len(columns), "place"), side="LEFT", on=exp.true())
        )
        return query

    def _with_every_column(self, outputs: Sequence[Sql], steps: list[list[Sql]]) -> exp.Select:
        query = self.relation.select([exp.Star(), *steps[0]])
        for later in steps[1:]:
            query = b.select([exp.Star(), *later], query)
        own = [value.alias for step in steps for value in step]
        return b.select([self.dialect.star_without(own), *outputs], query)

    def _computed(self, stages: list[list[str]]) -> list[list[Sql]]:
        """What each stage adds to the row."""
        return [
            [self._carried(name, stage) for name in names if self._last_stage([name]) == stage]
            for stage, names in enumerate(stages, 1)
        ]

    def _last_stage(self, names: Iterable[str]) -> int:
        return max((self._steps[name].stage for name in names if name in self._steps), default=0)

    def _uses(self, name: str, stage: int) -> list[str]:
        step = self._steps.get(name)
        return step.uses if step and step.stage == stage else [name]

    def _carried(self, name: str, stage: int) -> Sql:
        step = self._steps.get(name)
        if step is None or step.stage != stage:
            return b.column(name)
        return b.alias(step.tree if self.pretty else b.verbatim(step.text), name)


def _with_laterals(query: exp.Select, steps: list[list[Sql]], width: int) -> exp.Select:
    """For PostgreSQL, which has no `* EXCEPT`: each stage as a subquery beside a row of at least that many columns.

    A stage that would make the row too wide is left for the planner to write out wherever it is used.
    """
    for stage, step in enumerate(steps, 1):
        values = b.select(step)
        if width + len(step) <= MOST_CARRIED:
            values, width = values.offset(0, copy=False), width + len(step)
        query.append("joins", exp.Join(this=exp.Lateral(this=b.subquery(values, f"stage{stage}"))))
    return query


def _columns_in(trees: Iterable[Sql]) -> list[str]:
    """From left to right. SQLGlot's own walk takes four times as long."""
    names: dict[str, None] = {}
    waiting: list[Any] = list(trees)[::-1]
    while waiting:
        node = waiting.pop()
        if type(node) is exp.Column:
            names[node.name] = None
        elif type(node) is list:
            waiting += node[::-1]
        elif arguments := getattr(node, "args", None):
            waiting += reversed(arguments.values())
    return list(names)
