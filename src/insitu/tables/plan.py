"""Choosing a model's columns: what is a number, what is a category, and what is of no use."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from insitu import limits
from insitu.errors import ColumnError, DataError, ParameterError, listing
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.frame import Frame
from insitu.summaries.shifts import MOST_AGGREGATES, chunks
from insitu.tables.design import Category, Design, LeftOut, Numeric, Variable, in_order
from insitu.tables.levels import Census, census
from insitu.tables.spec import Needs, Spec
from insitu.tables.table import Table

NAMED_LIKE_A_KEY = re.compile(
    r"(?i:(^|[ _.-])(id|key)$|^id[ _.-]|^(index|row_?(id|num|number|names)|column_?[01]+|unnamed.*)$)|[a-z](Id|ID)$"
)
# A numeric target with more values than this is taken for a measurement, unless its values repeat.
FEW_CLASSES = 20


@dataclass
class Plan:
    design: Design
    table: Table
    """The rows that count: those with a positive weight."""
    unweighted_rows: int
    passes: int
    labelled_rows: int = 0
    """How many of them have a class, if the target is one."""


class Planner:
    """Decides on each column by its type, and by counting its values where the type is not enough."""

    def __init__(self, table: Table, spec: Spec, needs: Needs, title: str) -> None:
        self.table, self.spec, self.needs, self.title = table, spec, needs, title
        self.dialect, self.schema = table.engine.dialect, table.schema
        self.weight = None if spec.weights is None else b.double(b.column(spec.weights))
        self.passes = 0

    def plan(self) -> Plan:
        try:
            return self._plan()
        except ColumnError:
            # Without rows, columns have no types to speak of.
            if self.table.engine.count(self.table.relation, 1):
                raise
            raise DataError("The table has no rows.") from None

    def _plan(self) -> Plan:
        spec, needs = self.spec, self.needs
        if needs.target and spec.target is None:
            raise ParameterError(f"{self.title} needs a target: the column to predict.")
        names = spec.candidates(self.schema)
        limits.check(len(names), limits.COLUMNS, "columns", "Choose some with columns= (--columns).")
        keys = self._keys(names)
        unweighted_rows = self._keep_weighted_rows()
        counted = self._census(names)
        target = self._target(counted) if needs.target else None
        columns: list[Variable] = []
        left_out = []
        for name in names:
            choice = "a key" if name in keys else self._variable(name, counted.get(name))
            if not isinstance(choice, str):
                columns.append(choice)
            elif spec.columns is None:
                left_out.append(LeftOut(name, choice))
            else:
                remedy = "name it in categorical= (--categorical)" if needs.categories else "cast it"
                raise ColumnError(
                    f"{self.title} cannot use {name!r}: it is {choice}. Leave it out, or {remedy}."
                )
        if spec.missing == "mean" and needs.complete_rows:
            columns = self._imputed(columns, counted)
        design = Design(tuple(columns), target, spec.weights, tuple(left_out), spec.columns is not None)
        check_has_columns(design, self.title)
        labelled_rows = counted[target.name].rows if isinstance(target, Category) else 0
        return Plan(design, self.table, unweighted_rows, self.passes, labelled_rows)

    def plan_like(self, design: Design) -> Plan:
        """The same variables as an earlier design, with the levels that this table has."""
        unweighted_rows = self._keep_weighted_rows()
        categories = {self.table.column(v.name): v for v in design.variables if isinstance(v, Category)}
        counted = self._count(dict.fromkeys(categories, limits.LEVELS), set(categories))
        for name, values in counted.items():
            limits.check(values.distinct, limits.LEVELS, f"levels in {name!r}", "Merge some of them.")
        found = (one.seen_in(self.schema[name], counted[name].levels) for name, one in categories.items())
        return Plan(design.having(found), self.table, unweighted_rows, self.passes)

    def _keep_weighted_rows(self) -> int:
        self.passes += self.spec.weights is not None
        self.table, others = with_positive_weights(self.table, self.spec.weights)
        return others

    def _aggregate(self, outputs: list[Sql]) -> list[float]:
        self.passes += 1
        frame = Frame(self.dialect, self.table.relation)
        return [
            v
            for some in chunks(outputs, MOST_AGGREGATES)
            for v in self.table.engine.fetch(frame.select(some))[0]
        ]

    def _keys(self, names: list[str]) -> set[str]:
        integers = [
            name for name in names if self.schema[name] == "integer" and name not in self.spec.categorical
        ]
        if not integers:
            return set()
        declared = self.table.engine.key(self.table.relation)
        keys = set(declared) if len(declared) == 1 else set()
        if suspects := [name for name in integers if name not in keys and NAMED_LIKE_A_KEY.search(name)]:
            counts = [b.call("COUNT", b.distinct(b.column(name))) for name in suspects]
            rows, *distinct = self._aggregate([b.count_rows(), *counts])
            keys.update(name for name, count in zip(suspects, distinct, strict=True) if count == rows > 1)
        return keys

    def _census(self, names: list[str]) -> dict[str, Census]:
        spec, needs = self.spec, self.needs
        most = {}
        for name in names:
            if name in spec.categorical or self.schema[name] in ("text", "boolean"):
                by_name = spec.columns is not None or name in spec.categorical
                most[name] = 0 if not needs.categories else limits.LEVELS if by_name else needs.most_levels
        forced = set(spec.categorical)
        if spec.target is not None and needs.target == "class":
            most[spec.target] = limits.CLASSES
            forced.add(spec.target)
        elif spec.target is not None and needs.target and self.schema[spec.target] == "text":
            most[spec.target] = 0
        return self._count(most, forced)

    def _count(self, most: dict[str, int], forced: set[str]) -> dict[str, Census]:
        self.passes += bool(most)
        return census(self.table, most, forced, self.weight)

    def _variable(self, name: str, values: Census | None) -> Variable | str:
        """The column as a variable, or what it is instead."""
        kind, forced = self.schema[name], name in self.spec.categorical
        if values is None:
            return Numeric(name, kind) if kind in ("integer", "number") else _UNUSABLE[kind]
        if not forced:
            _refuse_stray_words(name, values)
        if not self.needs.categories:
            return "a category, and this model needs numbers"
        if not forced and values.looks_like_identifiers:
            return "text that identifies rows"
        if len(values.levels) < values.distinct and not values.levels:
            if forced or self.spec.columns is not None:
                limits.check(
                    values.distinct, limits.LEVELS, f"levels in {name!r}", "Merge some, or leave it out."
                )
            return f"a category with {values.distinct:,} levels"
        if not values.levels:
            return "empty"
        return Category(name, kind, in_order(values.levels))

    def _target(self, counted: dict[str, Census]) -> Variable:
        name = self.spec.target
        assert name is not None
        kind = self.schema[name]
        if self.needs.target == "number":
            if kind in ("integer", "number", "boolean"):
                return Numeric(name, kind)
            if name in counted:
                _refuse_stray_words(name, counted[name])
                if not counted[name].distinct:
                    raise ColumnError(f"The target {name!r} is missing in every row.")
            raise ColumnError(
                f"{self.title} needs numbers in the target, but {name!r} is of type {kind}. "
                "Cast it, or use a classifier: logistic, naive-bayes or tree."
            )
        values = counted[name]
        if not values.distinct:
            raise ColumnError(f"The target {name!r} is missing in every row.")
        unrepeated = values.distinct > 0.5 * max(values.rows, values.weight)
        measured = values.distinct > FEW_CLASSES and (values.has_fractions or unrepeated)
        if kind in ("integer", "number") and measured and name not in self.spec.categorical:
            raise ColumnError(
                f"{self.title} predicts classes, but the target {name!r} looks continuous: it has "
                f"{values.distinct:,} different values. Use linear regression, cut it into ranges, or name it "
                "in categorical= (--categorical)."
            )
        limits.check(values.distinct, limits.CLASSES, f"classes in {name!r}", "Merge the rare ones.")
        return Category(name, kind, in_order(values.levels))

    def _imputed(self, columns: list[Variable], counted: dict[str, Census]) -> list[Variable]:
        """A number is filled with its mean, and a category with its commonest level."""
        numbers = [column.name for column in columns if isinstance(column, Numeric)]
        weight = self.weight or self.dialect.number(1)
        outputs = []
        for name in numbers:
            x = self.dialect.finite(b.double(b.column(name)))
            outputs += [b.call("SUM", b.times(weight, x)), b.call("SUM", b.when(b.is_known(x), weight))]
            outputs += [b.call("MIN", x), b.call("MAX", x)]
        found = chunks(self._aggregate(outputs), 4) if outputs else ()
        means = {
            n: min(max(total / count, low), high) if count else 0.0
            for n, (total, count, low, high) in zip(numbers, found, strict=True)
        }

        def filled(column: Variable) -> Variable:
            if isinstance(column, Numeric):
                return replace(column, fill=means[column.name])
            weights = [counted[column.name].levels[level] for level in column.levels]
            return replace(column, fill=weights.index(max(weights)))

        return [filled(column) for column in columns]


_UNUSABLE = {"time": "a date or a time", "other": "neither a number nor text"}


def with_positive_weights(table: Table, weights: str | None) -> tuple[Table, int]:
    """The rows with a positive weight, and how many others there are."""
    if weights is None:
        return table, 0
    if table.schema[weights] not in ("integer", "number"):
        raise ColumnError(f"The weights must be numbers, but {weights!r} does not hold numbers.")
    dialect = table.engine.dialect
    known = dialect.finite(b.double(b.column(weights)))
    positive = b.greater(known, dialect.number(0))
    outputs = [b.call("MIN", known), b.count_rows(), b.call("COUNT", b.when(positive, known))]
    least, rows, kept = table.engine.fetch(table.relation.select(outputs))[0]
    if least is not None and least < 0:
        raise DataError(f"Weights cannot be negative, but {weights!r} holds {least:g}.")
    return table.where(dialect.render(positive)) if kept < rows else table, rows - kept


def check_numbers(table: Table, variables: Iterable[Variable]) -> None:
    """Before scoring: text may stand where a model was fitted on numbers, if all of it is numbers."""
    names = [table.column(variable.name) for variable in variables if isinstance(variable, Numeric)]
    texts = [name for name in names if table.schema[name] == "text"]
    for name, values in census(table, dict.fromkeys(texts, 0), set(), None).items():
        if values.word_weight:
            example = f" such as {listing(values.words)}" if values.words else ""
            raise ColumnError(
                f"The model needs numbers in {name!r}, but it holds text{example}. Correct those values."
            )


def check_has_columns(design: Design, title: str) -> None:
    if not design.columns:
        why = "; ".join(f"{column.name!r} is {column.reason}" for column in design.left_out[:12])
        raise ColumnError(f"{title} has no column to use{': ' + why if why else ''}.")


def _refuse_stray_words(name: str, values: Census) -> None:
    if values.has_stray_words:
        raise ColumnError(
            f"{name!r} holds numbers, but also text such as {listing(values.words)}. Correct those values, "
            "leave the column out (exclude=, --exclude), or name it in categorical= (--categorical)."
        )
