"""Measuring a model on rows that it was not fitted on."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from insitu.algorithms.fitting import Job, solve_summary
from insitu.algorithms.metrics import metric_name, metric_sections
from insitu.algorithms.model import Model
from insitu.algorithms.predictor import Predictor
from insitu.errors import DataError
from insitu.placement.modes import Mode, choose
from insitu.reports.blocks import Cell, Grid, Reported, Section
from insitu.summaries.moments import leaving_one_out
from insitu.tables.read import read
from insitu.tables.spec import Spec
from insitu.tables.splits import Key
from insitu.tables.summary import Summary
from insitu.tables.table import Table


class CrossValidation(Reported, Mapping[str, float]):
    """Maps each measure to its mean over the folds. `folds` has each fold's own."""

    def __init__(self, folds: list[dict[str, Any]], passes: int) -> None:
        self.folds, self.passes = folds, passes
        measures = [
            k for k in folds[0] if not k.startswith("rows") and all(isinstance(f[k], float) for f in folds)
        ]
        self._values = {name: np.array([fold[name] for fold in folds]) for name in measures}

    def __getitem__(self, name: str) -> float:
        return float(self._values[name].mean())

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"CrossValidation({dict(self)})"

    @property
    def heading(self) -> str:
        return f"{len(self.folds)}-fold cross-validation"

    def sections(self) -> list[Section]:
        rows: list[tuple[Cell, ...]] = [
            (metric_name(name), *map(float, (v.mean(), v.std(ddof=1), v.min(), v.max())))
            for name, v in self._values.items()
        ]
        return [Grid("", ("measure", "mean", "std", "min", "max"), rows)]


def cross_validate(
    model: Model[Any], source: Any, spec: Spec, k: int, key: Key, seed: int, mode: Mode
) -> CrossValidation:
    table = read(source)
    mode = choose(table, mode)
    is_summarised = model.from_summary and not (spec.by or spec.missing == "mean" or model._folds)
    # Only `local` promises that summaries stay inside the database.
    if is_summarised and (mode != "local" or table.engine.embedded):
        try:
            return _from_one_pass(model, Job(table, spec, mode), k, key, seed)
        except DataError:
            pass  # a fold may be too ill-conditioned for its summary; any other fault recurs below
    fits = [
        (_fitted(model, train, spec, mode), test)
        for train, test in table.folds(k, seed, key, _strata(model, spec))
    ]
    return CrossValidation(
        [fit.evaluate(test) for fit, test in fits], sum(fit.run_.passes + 1 for fit, _ in fits)
    )


def fit_and_validate(
    model: Model[Any],
    table: Table,
    spec: Spec,
    mode: Mode,
    test_size: float | None,
    k: int | None,
    key: Key,
    seed: int,
) -> tuple[Predictor, dict[str, Any]]:
    """The model, and as plain data, whichever of `held_out` and `cross_validation` was asked for."""
    measures: dict[str, Any] = {}
    if k is not None:
        folds = cross_validate(model, table, spec, k, key, seed, mode)
        measures["cross_validation"] = {"mean": dict(folds), "folds": folds.folds}
    if test_size is None:
        return _fitted(model, table, spec, mode), measures
    train, test = table.split(test_size, seed, key, _strata(model, spec))
    fitted = _fitted(model, train, spec, mode)
    return fitted, {"held_out": fitted.evaluate(test), **measures}


def validated_report(fitted: Predictor, measures: Mapping[str, Any]) -> list[tuple[str, list[Section]]]:
    """The headings and sections for what `fit_and_validate` gave."""
    parts = [(fitted.heading, fitted.sections())]
    if "held_out" in measures:
        parts.append(("Held-out rows", metric_sections(measures["held_out"])))
    if "cross_validation" in measures:
        folds = CrossValidation(measures["cross_validation"]["folds"], passes=0)
        parts.append((folds.heading, folds.sections()))
    return parts


def _fitted(model: Model[Any], table: Table, spec: Spec, mode: Mode) -> Predictor:
    return model.with_fit(None).fit_spec(table, spec, mode)


def _strata(model: Model[Any], spec: Spec) -> str | None:
    return spec.target if model.needs.target == "class" else None


def _from_one_pass(model: Model[Any], job: Job, k: int, key: Key, seed: int) -> CrossValidation:
    """With each fold's moments, the others add up to the training summary, and its own give the error."""
    with job.reading(model.needs, model.title, folds=(k, seed, key)) as data:
        design = data.summary().design
    assert data.fold_moments is not None
    results = []
    for train, held in leaving_one_out([data.fold_moments[i] for i in range(k)]):
        if not held.rows:
            raise DataError("A fold has no complete rows.")
        fitted = model.with_fit(solve_summary(model, Summary(design, train)))
        counts = {"rows": int(held.rows), "rows_skipped": int(held.seen - held.rows)}
        results.append(counts | fitted._held_out(Summary(design, held)))
    return CrossValidation(results, job.run(0, 0).passes)
