"""Measuring a model on rows that it was not fitted on."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from insitu.algorithms.fitting import Job, solve_summary
from insitu.algorithms.metrics import metric_name
from insitu.algorithms.model import Model
from insitu.algorithms.predictor import Predictor
from insitu.errors import DataError
from insitu.placement.modes import Mode, choose
from insitu.reports.blocks import Cell, Grid, Reported, Section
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


def hold_out(
    model: Model[Any],
    table: Table,
    spec: Spec,
    test_size: float,
    key: Key = None,
    seed: int = 0,
    mode: Mode = "auto",
) -> tuple[Predictor, dict[str, Any]]:
    """The model fitted on a training split, and its measures on the rest."""
    train, test = table.split(test_size, seed, key, _strata(model, spec))
    fitted = _fitted(model, train, spec, mode)
    return fitted, fitted.evaluate(test)


def _fitted(model: Model[Any], table: Table, spec: Spec, mode: Mode) -> Predictor:
    return model.with_fit(None).fit_spec(table, spec, mode)


def _strata(model: Model[Any], spec: Spec) -> str | None:
    return spec.target if model.needs.target == "class" else None


def _from_one_pass(model: Model[Any], job: Job, k: int, key: Key, seed: int) -> CrossValidation:
    """With each fold's moments, the others add up to the training summary, and its own give the error."""
    with job.reading(model.needs, model.title, folds=(k, seed, key)) as data:
        design = data.summary().design
    assert data.fold_moments is not None
    folds, results = [data.fold_moments[i] for i in range(k)], []
    for held in folds:
        if not held.rows:
            raise DataError("A fold has no complete rows.")
        others = [fold for fold in folds if fold is not held]
        fitted = model.with_fit(solve_summary(model, Summary(design, sum(others[1:], others[0]))))
        counts = {"rows": int(held.rows), "rows_skipped": int(held.seen - held.rows)}
        results.append(counts | fitted._held_out(Summary(design, held)))
    return CrossValidation(results, job.run(0, 0).passes)
