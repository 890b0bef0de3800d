"""Measures of fit, as SQL aggregates over a model's scoring expression."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from insitu.errors import DataError
from insitu.reports import charts
from insitu.reports.blocks import Chart, Facts, Grid, Section
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.frame import Frame
from insitu.sql.relation import Kind
from insitu.summaries.request import Fetch
from insitu.tables.design import Design, Numeric, label

CHARTED_CLASSES = 16


@dataclass(frozen=True)
class Evaluation:
    frame: Frame
    fetch: Fetch
    outputs: Mapping[str, Sql]
    weight: Sql
    design: Design
    target: tuple[str, Kind] | None

    def sums(self, values: Sequence[Sql]) -> tuple[dict[str, int], list[float]]:
        """Row counts, and the weighted sums of 1 and of each value, over the rows where the first is known."""
        known = b.is_known(values[0])
        terms = [self.weight, *(b.times(self.weight, value) for value in values)]
        outputs = [
            b.count_rows(),
            b.call("COUNT", values[0]),
            *(b.call("SUM", b.when(known, t)) for t in terms),
        ]
        seen, rows, *sums = self.fetch(self.frame.select(outputs))[0]
        return row_counts(rows, seen), sums


class Metrics(ABC):
    reads_probabilities = False
    reads_errors = False

    @abstractmethod
    def on_rows(self, given: Evaluation) -> dict[str, Any]: ...


class Regression(Metrics):
    def on_rows(self, given: Evaluation) -> dict[str, Any]:
        frame, dialect, target = given.frame, given.frame.dialect, given.design.target
        assert isinstance(target, Numeric)
        assert given.target
        y = frame.let(dialect.finite(target.sql(dialect, *given.target)))
        error = frame.let(dialect.flush(b.minus(y, given.outputs["prediction"])))
        # One of the target's own values is the origin for its variance, so that large values do not cancel.
        first = given.fetch(frame.select([y], where=b.is_known(y)).limit(1, copy=False))
        gap = frame.let(dialect.flush(b.minus(y, dialect.number(first[0][0] if first else 0))))
        counts, (n, squared, absolute, gaps, gaps_squared) = given.sums(
            [b.times(error, error), b.call("ABS", error), gap, b.times(gap, gap)]
        )
        return {**counts, **self.of(n, squared, gaps_squared - gaps * gaps / n), "mae": absolute / n}

    @staticmethod
    def of(n: float, residual: float, total: float) -> dict[str, Any]:
        return {"r2": 1 - residual / total if total > 0 else None, "rmse": math.sqrt(max(residual, 0) / n)}


class Distortion(Metrics):
    """How far rows lie from what the model keeps of them: a reconstruction, or a cluster's centre."""

    reads_errors = True

    def __init__(self, name: str) -> None:
        self.name = name

    def on_rows(self, given: Evaluation) -> dict[str, Any]:
        counts, (n, squared) = given.sums([given.frame.let(given.outputs["squared_error"])])
        return {**counts, **self.of(n, squared)}

    def of(self, n: float, squared: float) -> dict[str, Any]:
        return {self.name: squared, "rms_distance": math.sqrt(max(squared, 0) / n)}


NAMES = {
    "rows": "Rows scored",
    "rows_skipped": "Rows with no target or prediction",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "auc": "AUC",
    "majority_accuracy": "Accuracy of always guessing the majority",
    "rms_distance": "RMS distance",
}


def metric_name(key: str) -> str:
    return NAMES.get(key, key.replace("_", " ").capitalize())


def metric_sections(metrics: Mapping[str, Any], where: str = "") -> list[Section]:
    """The result of `evaluate`, or of `confusion_metrics`, as part of a report."""
    single = {k: v for k, v in metrics.items() if isinstance(v, int | float) and (v or k != "rows_skipped")}
    sections: list[Section] = [
        Facts({metric_name(k) + (where if k == "accuracy" else ""): v for k, v in single.items()})
    ]
    if "confusion" in metrics:
        labels, confusion = [label(name) for name in metrics["classes"]], metrics["confusion"]
        rows = [
            (k, sum(row), metrics["recall"][k], metrics["precision"][k])
            for k, row in zip(labels, confusion, strict=True)
        ]
        sections.append(Grid(f"Classes{where}", ("class", "rows", "recall", "precision"), rows, digits=4))
        if len(labels) <= CHARTED_CLASSES:
            cells = np.array(confusion, dtype=float)
            draw = partial(charts.heatmap, labels, labels, cells, ("actual", "predicted"), ",.0f")
            sections.append(Chart(f"Confusion matrix{where}", draw))
    return sections


def row_counts(rows: float, seen: float) -> dict[str, int]:
    if not rows:
        raise DataError(f"None of the {seen:,.0f} rows can be evaluated: each lacks the target or an input.")
    return {"rows": int(rows), "rows_skipped": int(seen - rows)}
