"""One model per group, which predicts, evaluates and saves as one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeAlias

from msgspec.structs import replace
from sqlglot import exp

from insitu import documents
from insitu.algorithms.metrics import Metrics
from insitu.algorithms.model import Fit, Model, R, left_out_notes, run_facts
from insitu.algorithms.predictor import Predictor, Run, Source, Wanted
from insitu.records import Record, require
from insitu.reports.blocks import Cell, Facts, Grid, Section
from insitu.sql import build as b
from insitu.sql.build import Level, Sql
from insitu.sql.dialects import Dialect
from insitu.sql.frame import Frame
from insitu.tables.design import Category, Design, Variable, in_order, label
from insitu.tables.keys import Key, key_code

GroupKey: TypeAlias = Level | Key | None
_ARITHMETIC: dict[type, Callable[[Sql, Sql], Sql]] = {exp.Add: b.plus, exp.Sub: b.minus, exp.Mul: b.times}


class Members(Record, Generic[R], frozen=True):
    by: tuple[Category, ...]
    design: Design
    """As it was planned for the whole table."""
    run: Run
    fits: tuple[tuple[Key, Fit[R]], ...]
    failures: tuple[tuple[Key, str], ...] = ()

    def __post_init__(self) -> None:
        require(self.fits, "there must be at least one model")
        require(
            all(len(key) == len(self.by) for key, _ in (*self.fits, *self.failures)), "a key does not fit"
        )


class ModelSet(Predictor, Mapping[GroupKey, Model[Any]]):
    """Maps each group's key to its model: a value, or a tuple of values where `by` named several columns."""

    def __init__(self, template: Model[Any], members: Members[Any]) -> None:
        self.template, self.members = template.with_fit(None), members
        self._models = {_public(key): template.with_fit(fit) for key, fit in members.fits}

    def __getitem__(self, key: GroupKey) -> Model[Any]:
        return self._models[key]

    def __iter__(self) -> Iterator[GroupKey]:
        return iter(self._models)

    def __len__(self) -> int:
        return len(self._models)

    def __repr__(self) -> str:
        return f"<{len(self):,} x {self.template!r} by {', '.join(self.by_)}>"

    @property
    def name(self) -> str:
        return self.template.name

    @property
    def by_(self) -> list[str]:
        return [category.name for category in self.members.by]

    @property
    def failures_(self) -> dict[GroupKey, str]:
        """The groups that could not be fitted, and why. Their rows are predicted as NULL."""
        return {_public(key): reason for key, reason in self.members.failures}

    @property
    def run_(self) -> Run:
        return self.members.run

    def with_run(self, run: Run) -> "ModelSet":
        return ModelSet(self.template, replace(self.members, run=run))

    @property
    def design_(self) -> Design:
        design = self.members.design
        if not isinstance(design.target, Category):
            return design
        classes = in_order(level for model in self.values() for level in model.design_.classes.levels)
        return replace(design, target=replace(design.target, levels=classes))

    @property
    def _inputs(self) -> Sequence[Variable]:
        return list({column.name: column for model in self.values() for column in model._inputs}.values())

    @property
    def _metrics(self) -> Metrics:
        return next(iter(self.values()))._metrics

    def _outputs(self, source: Source, wanted: Wanted) -> dict[str, Sql]:
        """Each model names its steps alike, so they are merged step by step, and a row pays for one model."""
        frame, dialect = source.frame, source.frame.dialect
        located = [source.locate(category) for category in self.members.by]
        code = key_code(dialect, self.members.by, located, [key for key, _ in self.members.fits])
        group = frame.let(code, "insitu_group")
        frames = [Frame(dialect, frame.relation, sketch=True) for _ in self]
        outputs = [
            m._outputs(Source(f, source.table), wanted) for m, f in zip(self.values(), frames, strict=True)
        ]
        steps = [one.named() for one in frames]
        stages = {name: stage for one in steps for name, (stage, _) in one.items()}
        for name in sorted(stages, key=stages.__getitem__):
            values = [one[name][1] if name in one else exp.Null() for one in steps]
            frame.let(_merged(dialect, group, values), name)
        names = list(dict.fromkeys(name for one in outputs for name in one))
        if wanted.probabilities:
            chances = [f"probability_{name}" for name in self.design_.classes.labels]
            names = [name for name in names if name not in chances] + chances
            outputs = [
                dict.fromkeys(chances, b.when(b.is_known(o["prediction"]), dialect.number(0))) | o
                for o in outputs
            ]
        merged = {
            name: _merged(dialect, group, [one.get(name, exp.Null()) for one in outputs]) for name in names
        }
        return {name: b.when(b.is_known(group), value) for name, value in merged.items()}

    def to_dict(self) -> dict[str, Any]:
        return documents.wrap(
            "model-set", self.members, algorithm=self.name, parameters=self.template.get_params()
        )

    def table(self) -> Grid:
        tables = [(key, self[_public(key)].table()) for key, _ in self.members.fits]
        header = list(dict.fromkeys(name for _, table in tables for name in table.header))
        rows = [
            (*map(label, key), *map(dict(zip(table.header, row, strict=True)).get, header))
            for key, table in tables
            for row in table.rows
        ]
        first = tables[0][1]
        return Grid(first.title, (*self.by_, *header), rows, digits=first.digits, formats=first.formats)

    @property
    def heading(self) -> str:
        return f"{next(iter(self.values())).heading}, by {', '.join(self.by_)}"

    def sections(self) -> list[Section]:
        fits, failures = self.members.fits, self.members.failures
        sizes: list[tuple[Cell, ...]] = [
            (*map(label, key), f.run.rows_used, f.run.rows_dropped) for key, f in fits
        ]
        sections: list[Section] = [
            run_facts(self.run_),
            Facts({"Groups fitted": len(fits), "Not fitted": len(failures)}),
        ]
        sections.append(Grid("Groups", (*self.by_, "rows_used", "rows_dropped"), sizes, most=30))
        if failures:
            reasons = [(*map(label, key), reason) for key, reason in failures]
            sections.append(Grid("Groups that could not be fitted", (*self.by_, "reason"), reasons, most=30))
        return [*sections, self.table().narrowed(14), *left_out_notes(self.members.design)]


def _public(key: Key) -> GroupKey:
    return key[0] if len(key) == 1 else key


def _merged(dialect: Dialect, group: Sql, values: Sequence[Sql]) -> Sql:
    """One expression for `values[group]`. Arithmetic of the same shape is shared, and looks up its constants."""

    def part(child: Callable[[Sql], Sql]) -> Sql:
        return _merged(dialect, group, [_bare(child(value)) for value in values])

    first = values[0]
    if all(type(value) is type(first) for value in values):
        if join := _ARITHMETIC.get(type(first)):
            return join(part(lambda value: value.this), part(lambda value: value.expression))
        if all(value is first or value == first for value in values):
            return first
        if all(
            isinstance(value, exp.Anonymous) and value.name == "COALESCE" and len(value.expressions) == 2
            for value in values
        ):
            return b.call(
                "COALESCE", part(lambda value: value.expressions[0]), part(lambda value: value.expressions[1])
            )
        if (guard := _guard(first)) and all(_guard(value) == guard for value in values):
            otherwise = part(lambda value: value.args.get("default") or exp.Null())
            return b.when(guard, part(lambda value: value.args["ifs"][0].args["true"]), otherwise)
    if all(type(value) in (exp.Literal, exp.Var) or not value.find(exp.Column) for value in values):
        return dialect.pick(group, values)
    return b.switch(group, values)


def _guard(value: Sql) -> Sql | None:
    """The condition of a CASE that has only one."""
    is_guarded = isinstance(value, exp.Case) and not value.this and len(value.args["ifs"]) == 1
    return value.args["ifs"][0].this if is_guarded else None


def _bare(value: Sql) -> Sql:
    return value.this if isinstance(value, exp.Paren) and isinstance(value.this, exp.Binary) else value
