"""Measures of fit, as SQL aggregates over a model's scoring expression."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from insitu import limits
from insitu.arrays import Floats
from insitu.errors import DataError
from insitu.reports import charts
from insitu.reports.blocks import Chart, Facts, Grid, Section
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.frame import Frame
from insitu.sql.relation import Kind
from insitu.summaries.request import Fetch
from insitu.tables.design import Design, Numeric, label, level_of

# The log loss of a probability of 0 is that of this one, as in scikit-learn.
LEAST_PROBABILITY = float(np.finfo(float).eps)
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
        return _row_counts(rows, seen), sums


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
        first = given.fetch(frame.select([y], where=b.is_known(error)).limit(1, copy=False))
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


class Classification(Metrics):
    reads_probabilities = True

    def on_rows(self, given: Evaluation) -> dict[str, Any]:
        assert given.target
        frame, dialect, classes = given.frame, given.frame.dialect, given.design.classes
        actual = frame.let(classes.sql(dialect, *given.target))
        chances = [frame.let(given.outputs[f"probability_{name}"]) for name in classes.labels]
        chance = b.when(b.is_known(actual), b.switch(actual, chances), dialect.number(0))
        surprise = b.call("LN", b.call("GREATEST", chance, dialect.number(LEAST_PROBABILITY)))
        # A class that the model has never seen is told by its text.
        stranger = b.when(b.is_null(actual), b.as_text(level_of(dialect, *given.target)))
        sums = [b.count_rows(), b.call("SUM", given.weight), b.call("SUM", b.times(given.weight, surprise))]
        keys = [actual, stranger, given.outputs["prediction"]]
        query = frame.select([*keys, *sums], group=[b.integer(i + 1) for i in range(3)])
        cells = given.fetch(query.limit(2 * limits.CLASSES**2, copy=False))
        scored = [
            cell for cell in cells if cell[2] is not None and (cell[0] is not None or cell[1] is not None)
        ]
        counts = _row_counts(sum(cell[3] for cell in scored), sum(cell[3] for cell in cells))
        strangers = sorted({cell[1] for cell in scored if cell[0] is None})
        limits.check(
            len(strangers), limits.CLASSES, "classes that the model has never seen", "Check the target."
        )
        labels = [*classes.labels, *strangers]
        place = {name: i for i, name in enumerate(labels)}
        confusion = np.zeros((len(labels), len(labels)))
        for code, text, predicted, _, weight, _ in scored:
            confusion[place[text] if code is None else int(code), classes.levels.index(predicted)] += weight
        result = {**counts, **confusion_metrics(labels, confusion)}
        result["log_loss"] = -sum(cell[5] for cell in scored) / float(confusion.sum())
        result["auc"] = _auc(given, actual, chances, confusion.sum(axis=1)[: len(chances)])
        return result


def _auc(given: Evaluation, actual: Sql, chances: list[Sql], totals: Floats) -> float | None:
    """P(a row of the class outranks one of another), with ties as halves; for many classes, the mean."""
    frame, zero = given.frame, given.frame.dialect.number(0)
    present = [k for k, total in enumerate(totals) if 0 < total < totals.sum()]
    if not present or len(chances) > CHARTED_CLASSES:
        return None
    ranked = [1] if len(chances) == 2 else present
    stacked = frame.stacked([chances[k] for k in ranked], [actual, given.weight])
    position, score, code, weight = map(b.column, ("position", "value", "key0", "key1"))
    is_class = b.equal(code, frame.dialect.pick(position, [b.integer(k) for k in ranked]))
    sides = {"hits": b.when(is_class, weight, zero), "others": b.when(is_class, zero, weight)}
    sums = [b.alias(b.call("SUM", value), name) for name, value in sides.items()]
    ties = b.select(
        [position, score, *sums], stacked, b.all_of([b.is_known(score), b.is_known(code)]), [position, score]
    )
    hits, others = b.column("hits"), b.column("others")
    beaten = b.minus(b.window(b.call("SUM", others), [position], [score]), b.over(others, b.integer(2)))
    pairs = b.select([position, b.alias(b.times(hits, beaten), "won")], ties)
    won = given.fetch(b.select([position, b.call("SUM", b.column("won"))], pairs, None, [position]))
    return float(
        np.mean([pairs / (totals[ranked[i]] * (totals.sum() - totals[ranked[i]])) for i, pairs in won])
    )


def confusion_metrics(labels: Sequence[str], confusion: Floats) -> dict[str, Any]:
    """What follows from the weights at `[actual, predicted]`."""
    right, actual, predicted = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)

    def shares(wholes: Floats) -> dict[str, float | None]:
        return {
            k: float(part / whole) if whole else None
            for k, part, whole in zip(labels, right, wholes, strict=True)
        }

    whole = bool((confusion == confusion.round()).all())
    return {
        "accuracy": float(right.sum() / actual.sum()),
        "majority_accuracy": float(actual.max() / actual.sum()),
        "classes": list(labels),
        "recall": shares(actual),
        "precision": shares(predicted),
        "confusion": (confusion.astype(np.int64) if whole else confusion).tolist(),
    }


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


def _row_counts(rows: int, seen: int) -> dict[str, int]:
    if not rows:
        raise DataError(f"None of the {seen:,} rows can be evaluated: each lacks the target or an input.")
    return {"rows": int(rows), "rows_skipped": int(seen - rows)}
