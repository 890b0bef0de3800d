"""From a table to a `Fit`: choose the place, plan the columns, open one snapshot, and solve."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from insitu.algorithms.model import Fit, Model
from insitu.algorithms.predictor import Run
from insitu.engines.scan import Scan
from insitu.errors import ParameterError
from insitu.placement.modes import Mode, choose
from insitu.records import to_plain
from insitu.sql.build import Sql
from insitu.summaries.terms import Codes
from insitu.tables.dataset import FOLD, Dataset, scanning
from insitu.tables.design import Design
from insitu.tables.plan import Plan, Planner
from insitu.tables.read import read
from insitu.tables.spec import Missing, Names, Needs, Spec
from insitu.tables.splits import Key, fold_numbers
from insitu.tables.summary import Summary
from insitu.tables.table import Table
from insitu.threads import one_blas_thread

if TYPE_CHECKING:
    from insitu.algorithms.model_set import ModelSet

M = TypeVar("M", bound=Model[Any])

# On narrower matrices, waking BLAS's threads costs more than they save, and they spin through the next pass.
WIDE = 400


@dataclass
class Job:
    """One use of a table: its mode, its snapshot, and the record of what it cost."""

    table: Table
    spec: Spec
    mode: Mode
    scan: Scan | None = None
    started: float = field(default_factory=time.perf_counter)

    def __post_init__(self) -> None:
        self._bytes_before = self.table.engine.bytes_out
        self.spec = self.spec.resolved(self.table)

    @contextmanager
    def reading(
        self,
        needs: Needs,
        title: str,
        like: Design | None = None,
        folds: tuple[int, int, Key] | None = None,
        extra: Mapping[str, Sql] | None = None,
    ) -> Iterator[Dataset]:
        """Plan the columns, or take them from `like`, and scan them. `folds` is (k, seed, key)."""
        narrow = len(self.spec.columns or self.table.schema) < WIDE
        with self.table.engine.transaction(read_only=True), one_blas_thread() if narrow else nullcontext():
            planner, extra = Planner(self.table, self.spec, needs, title), dict(extra or {})
            plan = planner.plan() if like is None else planner.plan_like(like)
            if folds:
                extra[FOLD] = self._add_folds(plan, *folds)
            with scanning(plan, title, extra, self.mode == "cloud") as (data, self.scan):
                data.folds = Codes(data.scanned[FOLD][0], folds[0]) if folds else None
                yield data

    def _add_folds(self, plan: Plan, k: int, seed: int, key: Key) -> Sql:
        """Folds are drawn on the whole table, as `Table.folds` draws them, before weights narrow it."""
        relation, fold = fold_numbers(self.table, k, seed, key, None)
        for condition in plan.table.relation.filters[len(self.table.relation.filters) :]:
            relation = relation.where(condition)
        plan.table = Table(self.table.engine, relation)
        return fold

    def run(self, rows_used: int, rows_dropped: int) -> Run:
        moved, seconds = self.table.engine.bytes_out - self._bytes_before, time.perf_counter() - self.started
        return Run(self.mode, self.scan.passes if self.scan else 0, rows_used, rows_dropped, moved, seconds)


def fit(model: M, source: Any, spec: Spec, mode: Mode) -> "M | ModelSet":
    model._check_parameters()  # they may have been assigned since it was made
    if isinstance(source, Summary):
        model._fit = fit_summary(model, source, spec)
        return model
    table = read(source)
    job = Job(table, spec, mode)
    job.mode = choose(table, mode, lambda: model.suggest_spec(table, spec).best)
    if job.mode == "local" and not table.engine.embedded:
        return _fit_inside(model, job)
    if spec.by:
        from insitu.algorithms.groups import fit_groups

        return fit_groups(model, job)
    folds = None if model._folds is None else (model._folds, 0, None)
    with job.reading(model.needs, model.title, folds=folds) as data:
        result = model._solve(data)
    model._fit = finished(model, data, result, job.run(data.rows_used, data.rows_dropped))
    return model


def finished(model: Model[Any], data: Dataset, result: Any, run: Run) -> Fit[Any]:
    return Fit(data.design, run, result, data.known if model.from_summary else None)


def fit_summary(model: Model[Any], summary: Summary, spec: Spec) -> Fit[Any]:
    if not model.from_summary:
        raise ParameterError(f"{model.title} cannot be fitted from a summary. Give it the table.")
    return solve_summary(model, summary.select(spec, model.needs, model.title))


def solve_summary(model: Model[Any], summary: Summary, job: Job | None = None) -> Fit[Any]:
    started = time.perf_counter()
    data = Dataset(summary.design, model.title, known=summary)
    result = model._solve(data)
    rows = data.rows_used, data.rows_dropped
    run = job.run(*rows) if job else Run("local", 0, *rows, 0, time.perf_counter() - started)
    return finished(model, data, result, run)


def update(model: Model[Any], source: Any) -> Fit[Any]:
    earlier = model.fit_
    if not model.from_summary:
        job = _job_on_more(source, earlier.design)
        with job.reading(model.needs, model.title, like=model._scanned_design) as data:
            result = model._solve_more(data, earlier)
        rows = earlier.run.rows_used + data.rows_used, earlier.run.rows_dropped + data.rows_dropped
        return finished(model, data, result, job.run(*rows))
    if earlier.summary is None:
        raise ParameterError(
            "This fit was so ill-conditioned that it needed a second pass over the rows, so its summary "
            "cannot stand in for them. Fit again on all the rows."
        )
    design = earlier.summary.design
    if isinstance(source, Summary):
        chosen = Spec.of(
            design.target.name if design.target else None, [column.name for column in design.columns]
        )
        return solve_summary(model, earlier.summary + source.select(chosen, model.needs, model.title))
    job = _job_on_more(source, design)
    with job.reading(model.needs, model.title, like=design) as data:
        more = data.scan.summarize(data.moments_of(data.design))
    return solve_summary(model, earlier.summary + Summary(data.design, more, data.unweighted_rows), job)


def summarize(
    table: Any,
    columns: Names | None = None,
    *,
    exclude: Names = (),
    categorical: Names = (),
    missing: Missing = "drop",
    weights: str | None = None,
) -> Summary:
    """The moments of a table's complete rows: enough to fit regression, PCA, SVD and SSVS without it."""
    rows = read(table)
    job = Job(rows, Spec.of(None, columns, exclude, categorical, missing, weights), choose(rows, "hybrid"))
    with job.reading(Needs(), "A summary") as data:
        return data.summary()


def _job_on_more(source: Any, design: Design) -> Job:
    table = read(source)
    return Job(table, Spec(weights=design.weights), choose(table, "hybrid"))


def _fit_inside(model: M, job: Job) -> "M | ModelSet":
    from insitu.algorithms.storage import loads

    options = to_plain(model.get_params()) | to_plain(job.spec)
    fitted: Any = loads(
        job.table.engine.fit_inside(model.name, job.table.relation, options), "The database's answer"
    )
    inside = fitted.run_
    run = msgspec.structs.replace(job.run(inside.rows_used, inside.rows_dropped), passes=inside.passes)
    if not isinstance(fitted, Model):
        models: ModelSet = fitted.with_run(run)
        return models
    model._fit = msgspec.structs.replace(fitted.fit_, run=run)
    return model
