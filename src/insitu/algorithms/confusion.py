"""Measures of a classifier: the confusion matrix, the log loss and the AUC, from one query."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlglot import exp

from insitu import limits
from insitu.algorithms.metrics import Evaluation, Metrics, row_counts
from insitu.arrays import Floats
from insitu.sql import build as b
from insitu.sql.build import Level, Sql
from insitu.sql.dialects import Dialect
from insitu.tables.design import level_of

# The log loss of a probability of 0 is that of this one, as in scikit-learn.
LEAST_PROBABILITY = float(np.finfo(float).eps)
# Each class's AUC takes a sort of all the rows.
RANKED_CLASSES = 16
BANDS_PER_UNIT, FAINT = 2_048, 1e-9
_KEYS = ("actual", "stranger", "predicted")


class Classification(Metrics):
    reads_probabilities = True

    def __init__(self, has_few_scores: bool) -> None:
        self.has_few_scores = has_few_scores

    def on_rows(self, given: Evaluation) -> dict[str, Any]:
        classes = given.design.classes
        count = len(classes.levels)
        ranked = [1] if count == 2 else list(range(count)) if count <= RANKED_CLASSES else []
        rows, dialect = self._scored(given, ranked), given.frame.dialect
        if dialect.is_distributed and ranked and not self.has_few_scores:
            rows = _cells(_banded(dialect, rows), ranked, by_band=True)
        found = given.fetch(_cells(rows, ranked).limit(2 * limits.CLASSES**2, copy=False))
        cells = [_Cell(*cell) for cell in found]
        first = [cell for cell in cells if cell.position == 0]
        scored = [
            cell
            for cell in first
            if cell.predicted is not None and (cell.actual, cell.stranger) != (None, None)
        ]
        counts = row_counts(sum(cell.rows for cell in scored), sum(cell.rows for cell in first))
        strangers = sorted({cell.stranger for cell in scored if cell.stranger is not None})
        limits.check(
            len(strangers), limits.CLASSES, "classes that the model has never seen", "Check the target."
        )
        labels = [*classes.labels, *strangers]
        place = {name: i for i, name in enumerate(labels)}
        confusion = np.zeros((len(labels), len(labels)))
        for cell, predicted in zip(scored, classes.codes_of(cell.predicted for cell in scored), strict=True):
            confusion[cell.actual if cell.stranger is None else place[cell.stranger], predicted] += (
                cell.weight
            )
        return {
            **counts,
            **confusion_metrics(labels, confusion),
            "log_loss": -sum(cell.surprise for cell in scored) / float(confusion.sum()),
            "auc": _auc(cells, confusion.sum(axis=1)[:count], ranked),
        }

    def _scored(self, given: Evaluation, ranked: Sequence[int]) -> Sql:
        """A row for each row and ranked class, with that class's `position` among them and its `score`."""
        assert given.target
        frame, dialect, classes = given.frame, given.frame.dialect, given.design.classes
        actual = frame.let(classes.sql(dialect, *given.target))
        chances = [frame.let(given.outputs[f"probability_{name}"]) for name in classes.labels]
        chance = b.when(b.is_known(actual), b.switch(actual, chances), dialect.number(0))
        keys = {
            "actual": actual,
            # A class that the model has never seen is told by its text.
            "stranger": b.when(b.is_null(actual), b.as_text(level_of(dialect, *given.target))),
            "predicted": given.outputs["prediction"],
            **{f"score{i}": chances[k] for i, k in enumerate(ranked)},
        }
        surprise = b.call("LN", b.call("GREATEST", chance, dialect.number(LEAST_PROBABILITY)))
        sums = {
            "rows": b.integer(1),
            "weight": given.weight,
            "surprise": b.times(given.weight, surprise),
        }
        if self.has_few_scores:
            sums = {name: b.call("SUM", value) for name, value in sums.items()}
        rows = frame.select(b.aliases(keys | sums), group=b.positions(len(keys) * self.has_few_scores))
        kept = [*map(b.column, (*_KEYS, *sums)), b.alias(dialect.number(0), "lead")]
        scores = [b.column(f"score{i}") for i in range(len(ranked))]
        if len(ranked) < 2:
            return b.select(
                [*kept, *b.aliases({"position": b.integer(0), "score": (scores or [b.integer(0)])[0]})], rows
            )
        position = b.column("position")
        query = b.select([*kept, position, b.alias(b.switch(position, scores), "score")], dialect.fence(rows))
        positions = b.union_all([b.select([b.alias(b.integer(i), "position")]) for i in range(len(ranked))])
        return b.crossed(query, b.subquery(positions, "positions"))


class _Cell(NamedTuple):
    """Sums over the rows of one actual and predicted class, for one ranked class."""

    actual: int | None
    stranger: str | None
    predicted: Level | None
    position: int
    rows: int
    weight: float
    surprise: float
    lead: float
    """Over pairs of a row of the ranked class and another: 1 where the first outranks, -1 where it is outranked."""


def _banded(dialect: Dialect, scored: Sql) -> Sql:
    """Narrow bands of the log odds, within which a cluster's tasks can sort rows side by side."""
    number, score = dialect.number, b.column("score")
    odds = b.over(b.plus(score, number(FAINT)), b.minus(number(1 + FAINT), score))
    band = b.call("FLOOR", b.times(b.call("LN", odds), number(BANDS_PER_UNIT)))
    return b.select([exp.Star(), b.alias(band, "band")], scored)


def _cells(scored: Sql, ranked: Sequence[int], by_band: bool = False) -> exp.Select:
    """Each row counts the other side's rows that score no more. A tie counts once each way, and cancels.

    `by_band` counts only within each band, and gives rows like those it took, with the band for a score.
    """
    position, score, actual, weight, lead = map(b.column, ("position", "score", "actual", "weight", "lead"))
    keys, sums = [*map(b.column, _KEYS), position], ("rows", "weight", "surprise")
    bands = [b.column("band")] * by_band
    if ranked:
        own, parts = (position, [position, *bands]) if len(ranked) > 1 else (b.integer(ranked[0]), bands)
        hit, miss = (b.all_of([test(actual, own), b.is_known(score)]) for test in (b.equal, b.unequal))
        hits, misses = (b.window(b.call("SUM", b.when(side, weight)), parts, [score]) for side in (hit, miss))
        passed = b.times(weight, b.case([(hit, misses), (miss, exp.Neg(this=hits))]))
        lead = b.plus(lead, b.call("COALESCE", passed, b.integer(0)))
    rows = b.select([*keys, *bands, *map(b.column, sums), b.alias(lead, "lead")], scored)
    totals = b.aliases({name: b.call("SUM", b.column(name)) for name in (*sums, "lead")})
    return b.select([*keys, *totals, *(b.alias(band, "score") for band in bands)], rows, None, keys + bands)


def _auc(cells: Sequence[_Cell], totals: Floats, ranked: Sequence[int]) -> float | None:
    """P(a row of the class outranks one of another), with ties as halves; for many classes, the mean."""
    leads = np.bincount([c.position for c in cells], [c.lead for c in cells], len(ranked))[: len(ranked)]
    pairs = (totals * (totals.sum() - totals))[list(ranked)]
    return float(np.mean(leads[pairs > 0] / pairs[pairs > 0] + 1) / 2) if (pairs > 0).any() else None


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
