"""The logistic likelihood with its first two derivatives, and groupings of rows by what the model predicts.

In all of them, `logits` gives each class's log odds against the first class, whose own are 0.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from insitu import limits
from insitu.arrays import Floats, Ints, is_worth_compiling
from insitu.records import Record, require
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.frame import Frame
from insitu.summaries.columns import addresses
from insitu.summaries.request import Block, Fetch, Request, as_floats, workspace
from insitu.summaries.shifts import MOST_AGGREGATES, chunks
from insitu.summaries.terms import Codes, Forms, Inputs, largest, per_category, softmax

# Up to this many indicators are written out and multiplied by BLAS. More are summed per level.
FEW_LEVELS = 16
BANDS = 200


def scores_of(logits: Forms, frame: Frame) -> list[Sql]:
    """Every class's logit, the first included; all NULL where one is missing or infinite."""
    dialect, others = frame.dialect, [frame.let(logit) for logit in logits.sql(frame)]
    known = dialect.is_finite(b.total(others))
    return [frame.let(b.when(known, score)) for score in (dialect.number(0), *others)]


def _scores(logits: Floats) -> Floats:
    return np.concatenate([np.zeros((1, logits.shape[1])), logits])


class Predicted(Record, frozen=True, tag=True):
    """The class with the largest logit; of equals, the first."""

    logits: Forms

    @property
    def size(self) -> int:
        return self.logits.width + 1

    def codes(self, block: Floats) -> Ints:
        logits = self.logits.values(block)
        codes = logits[0] > 0 if len(logits) == 1 else _scores(logits).argmax(axis=0)
        return np.where(np.isfinite(logits.sum(axis=0)), codes, -1).astype(np.int32)

    def sql(self, frame: Frame) -> Sql:
        return frame.let(largest(frame, scores_of(self.logits, frame))[1])


class Band(Record, frozen=True, tag=True):
    """One class's log odds against all the rest, cut into ranges that are narrowest near `middle`."""

    logits: Forms
    label: Annotated[int, Meta(ge=0)]
    middle: float
    reach: Annotated[float, Meta(gt=0)]

    def __post_init__(self) -> None:
        require(self.label <= self.logits.width > 0, "the class is out of range")

    @property
    def size(self) -> int:
        return BANDS + 1

    def codes(self, block: Floats) -> Ints:
        scores = _scores(self.logits.values(block))
        rest = np.logaddexp.reduce(np.delete(scores, self.label, axis=0))
        t = scores[self.label] - rest - self.middle
        band = t / (abs(t) + self.reach) * (BANDS / 2) + (BANDS + 1) / 2
        return np.where((band >= 0) & (band < self.size), band, -1).astype(np.int32)

    def sql(self, frame: Frame) -> Sql:
        dialect, number, others = frame.dialect, frame.dialect.number, scores_of(self.logits, frame)
        own = others.pop(self.label)
        rest = _log_sum_exp(frame, others)
        t = frame.let(dialect.flush(b.minus(b.minus(own, rest), number(self.middle))))
        share = b.over(t, b.plus(b.call("ABS", t), number(self.reach)))
        band = b.plus(b.times(share, number(BANDS / 2)), number((BANDS + 1) / 2))
        return frame.let(b.as_integer(b.call("FLOOR", band)))


def _log_sum_exp(frame: Frame, scores: Sequence[Sql]) -> Sql:
    if len(scores) == 1:
        return scores[0]
    best, _ = largest(frame, scores)
    odds = [frame.let(frame.dialect.exponential(b.minus(score, best))) for score in scores]
    return b.plus(best, b.call("LN", b.total(odds)))


class Likelihood(Record, frozen=True):
    """Sums over the complete rows, with z = [1, numbers - centre, indicators] and p the probabilities."""

    loss: float
    """-sum(w log p[y])."""
    residuals: Floats
    """sum(w (y[k] - p[k]) z), for each class but the first."""
    moments: Floats
    """The lower triangle of sum(w p[k] p[l] z z'), for each pair of classes k < l."""

    def __post_init__(self) -> None:
        require(self.residuals.ndim == 2, "the residuals need a row per class")
        others, width = self.residuals.shape
        require(self.moments.shape == (others * (others + 1) // 2, width, width), "sizes differ")

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.loss + other.loss, self.residuals + other.residuals, self.moments + other.moments
        )


class LikelihoodOf(Request[Likelihood], frozen=True):
    logits: Forms
    classes: Codes
    weight: Inputs | None = None
    class_weights: Floats | None = None

    def __post_init__(self) -> None:
        require(
            1 < self.classes.size == self.logits.width + 1 <= limits.CLASSES, "one logit per further class"
        )
        require(self.weight is None or self.weight.width == 1, "the weight must be one input")
        fits = self.class_weights is None or self.class_weights.shape == (self.classes.size,)
        require(fits, "each class needs one weight")

    @property
    def width(self) -> int:
        return 1 + int(self.logits.weights.shape[1])

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return list(combinations(range(self.classes.size), 2))

    @property
    def first_slots(self) -> list[int]:
        """Where each category's indicators start in z."""
        sizes = [1 + self.logits.numbers.width, *(category.size for category in self.logits.categories)]
        return [int(start) for start in np.cumsum(sizes)[:-1]]

    @property
    def cells(self) -> int:
        return (self.classes.size * (self.width + 1)) ** 2 // 2

    @property
    def compiled(self) -> bool:
        """The kernel does without Numba on a small table, and then is much quicker than a query a pass."""
        return False

    def kernel(self) -> "_Kernel":
        return _Kernel(self)

    def query(self, frame: Frame, fetch: Fetch) -> Likelihood:
        return _Queries(self, frame, fetch).run()


class _Kernel:
    def __init__(self, request: LikelihoodOf) -> None:
        self.request, self.pairs, self.loss = request, request.pairs, 0.0
        self.residuals = np.zeros((request.logits.width, request.width))
        self.moments = np.zeros((len(self.pairs), request.width, request.width))
        self.dense = 1 + request.logits.numbers.width
        self.starts = np.array(request.first_slots, np.int32)[:, None]

    def add(self, block: Block) -> None:
        request, values, dense = self.request, block.values, self.dense
        logits, rows = request.logits, values.shape[1]
        codes = np.array([one.codes(values) for one in logits.categories], np.int32).reshape(-1, rows)
        sparse = request.width > dense + FEW_LEVELS and is_worth_compiling(rows, request.width**2 // 50)
        height = dense if sparse else request.width
        z, scaled = workspace(2 * height, rows).reshape(2, height, rows)
        z[0] = 1
        np.subtract(logits.numbers.values(values), logits.centre[:, None], out=z[1:dense])
        scores = logits.weights[:, : dense - 1] @ z[1:dense] + logits.constant[:, None]
        for code, (_, effects) in zip(
            codes, per_category(logits.categories, logits.weights[:, dense - 1 :]), strict=True
        ):
            scores += effects[:, code]
        labels, w = request.classes.codes(values), self._weights(values)
        # A NaN or an infinity reaches the scores even through a weight of 0.
        complete = np.isfinite(scores.sum(axis=0)) & (labels >= 0) & (codes >= 0).all(axis=0)
        if request.class_weights is not None:
            w = w * request.class_weights[labels]
        if not complete.all():
            z[:, ~complete], scores[:, ~complete], w = 0, 0, np.where(complete, w, 0)
        chances, residuals = self._fit(_scores(scores), labels, w)
        slots = np.maximum(codes, 0) + self.starts
        if sparse:
            self._add_levels(z[1:], slots, complete, w, chances, residuals)
        elif len(slots):
            z[dense:] = 0
            z[slots, np.arange(rows)] = 1
        self.residuals[:, :height] += residuals @ z.T
        for sums, (one, other) in zip(self.moments, self.pairs, strict=True):
            out = z if len(self.pairs) == 1 else scaled
            np.multiply(z, np.sqrt(w * chances[one] * chances[other]), out=out)
            sums[:height, :height] += out @ out.T

    def _weights(self, values: Floats) -> Floats:
        return self.request.weight.values(values)[0] if self.request.weight else np.ones(values.shape[1])

    def _fit(self, scores: Floats, labels: Ints, w: Floats) -> tuple[Floats, Floats]:
        """Add the loss, and return the probabilities and the weighted residuals."""
        is_own = labels == np.arange(len(scores), dtype=np.int32)[:, None]
        scores -= scores.max(axis=0)
        chances = np.exp(scores)
        whole = chances.sum(axis=0)
        chances /= whole
        self.loss += float(w @ (np.log(whole) - (scores * is_own).sum(axis=0)))
        return chances, (is_own[1:] - chances[1:]) * w

    def _add_levels(
        self, x: Floats, slots: Ints, complete: Ints, w: Floats, chances: Floats, residuals: Floats
    ) -> None:
        from insitu.summaries.loops import add_level_products

        groups, origin = complete.astype(np.int32) - 1, np.zeros((1, len(x)))
        for sums, (one, other) in zip(self.moments, self.pairs, strict=True):
            add_level_products(
                addresses(x), slots, w * chances[one] * chances[other], groups, origin, sums[None]
            )
        for sums, residual in zip(self.residuals, residuals, strict=True):
            for slot in slots:
                sums += np.bincount(slot, residual, len(sums))

    def result(self) -> Likelihood:
        return Likelihood(self.loss, self.residuals, np.tril(self.moments))


class _Queries:
    """One query for the numbers, one for all the levels, and one for all the pairs of levels."""

    def __init__(self, request: LikelihoodOf, frame: Frame, fetch: Fetch) -> None:
        self.request, self.frame, self.fetch = request, frame, fetch
        dialect, number, logits = frame.dialect, frame.dialect.number, request.logits
        scores, label = scores_of(logits, frame), request.classes.sql(frame)
        chances = [frame.let(chance) for chance in softmax(frame, scores)]
        factors = [] if request.class_weights is None else [*map(number, request.class_weights)]
        w = dialect.flush(dialect.pick(label, factors)) if factors else b.when(b.is_known(label), number(1))
        if request.weight:
            w = dialect.flush(b.times(w, dialect.flush(request.weight.sql(frame)[0])))
        w = frame.let(w)

        def weighted(value: Sql) -> Sql:
            return frame.let(dialect.flush(b.times(w, dialect.flush(value))))

        self.loss = weighted(b.minus(_log_sum_exp(frame, scores), b.switch(label, scores)))
        self.residuals = [
            weighted(b.minus(b.when(b.equal(label, b.integer(k)), number(1), number(0)), chances[k]))
            for k in range(1, len(scores))
        ]
        self.weights = [weighted(b.times(chances[one], chances[other])) for one, other in request.pairs]
        numbers = zip(logits.numbers.sql(frame), logits.centre, strict=True)
        self.z = [frame.let(dialect.flush(b.minus(x, number(at)) if at else x)) for x, at in numbers]
        self.slots = [
            b.plus(b.as_integer(category.sql(frame)), b.integer(start))
            for category, start in zip(logits.categories, request.first_slots, strict=True)
        ]

    def run(self) -> Likelihood:
        width, dense, others = self.request.width, 1 + len(self.z), len(self.residuals)
        residuals, moments = np.zeros((others, width)), np.zeros((len(self.weights), width, width))
        weighted = [self._times_z(w) for w in self.weights]
        firsts = [value for r in self.residuals for value in self._times_z(r)]
        i, j = np.tril_indices(dense)
        products = [
            (wz[row], self.z[column - 1] if column else None)
            for wz in weighted
            for row, column in zip(i, j, strict=True)
        ]
        found = self._sums([(self.loss, None), *((value, None) for value in firsts), *products])
        residuals[:, :dense] = found[1 : 1 + len(firsts)].reshape(others, dense)
        moments[:, i, j] = found[1 + len(firsts) :].reshape(len(moments), -1)
        if self.slots:
            slots, sums = self._per_key(
                self.slots, [*self.residuals, *(value for wz in weighted for value in wz)]
            )
            residuals[:, slots] = sums[:, :others].T
            moments[:, slots, :dense] = (
                sums[:, others:].reshape(len(slots), len(moments), dense).swapaxes(0, 1)
            )
            moments[:, slots, slots] = moments[:, slots, 0]
        cells = [b.plus(b.times(two, b.integer(width)), one) for one, two in combinations(self.slots, 2)]
        for some in chunks(cells, MOST_AGGREGATES):
            keys, sums = self._per_key(some, self.weights)
            moments[:, keys // width, keys % width] = sums.T
        return Likelihood(float(found[0]), residuals, moments)

    def _times_z(self, factor: Sql) -> list[Sql]:
        return [factor, *(self.frame.let(self.frame.dialect.flush(b.times(factor, z))) for z in self.z)]

    def _sums(self, products: Sequence[tuple[Sql, Sql | None]]) -> Floats:
        found = []
        for some in chunks(products, MOST_AGGREGATES):
            sums = [b.call("SUM", b.times(left, right) if right else left) for left, right in some]
            found.append(as_floats(self.fetch(self.frame.select(sums)), len(sums))[0])
        return np.concatenate(found)

    def _per_key(self, keys: Sequence[Sql], values: Sequence[Sql]) -> tuple[Ints, Floats]:
        """The sums of the values for each number that any of the keys takes. No two keys share a number."""
        key, parts = b.column("value"), []
        for some in chunks(values, MOST_AGGREGATES):
            sums = [b.call("SUM", b.column(f"key{i}")) for i in range(len(some))]
            rows = self.fetch(b.select([key, *sums], self.frame.stacked(keys, some), b.is_known(key), [key]))
            parts.append(as_floats(sorted(rows, key=lambda row: row[0]), 1 + len(some)))
        return parts[0][:, 0].astype(int), np.hstack([part[:, 1:] for part in parts])
