"""The logistic likelihood with its first two derivatives, and groupings of rows by what the model predicts.

In all of them, `logits` gives each class's log odds against the first class, whose own are 0.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import combinations
from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from insitu import limits
from insitu.arrays import Bools, Floats, Ints, is_worth_compiling
from insitu.records import Record, require
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.frame import Frame
from insitu.summaries.choice import Choice, among, between, log_sum_exp
from insitu.summaries.columns import addresses
from insitu.summaries.request import Block, Fetch, Request, as_floats, workspace
from insitu.summaries.shifts import MOST_AGGREGATES, chunks
from insitu.summaries.terms import Codes, Forms, Inputs, first_slots

# With more numbers than this, BLAS multiplies them faster than the compiled loop does.
WIDEST_LOOP = 200
BANDS = 200


def scores_of(logits: Forms, frame: Frame) -> list[Sql]:
    """Every class's logit, the first included; all NULL where one is missing or infinite."""
    dialect, others = frame.dialect, [frame.let(logit) for logit in logits.sql(frame)]
    known = dialect.is_finite(b.total(others))
    return [frame.let(b.when(known, score)) for score in (dialect.number(0), *others)]


class Predicted(Record, frozen=True, tag=True):
    """The class with the largest logit; of equals, the first."""

    logits: Forms

    @property
    def size(self) -> int:
        return self.logits.width + 1

    def codes(self, block: Floats) -> Ints:
        logits = self.logits.values(block)
        codes = logits[0] > 0 if len(logits) == 1 else np.pad(logits, [(1, 0), (0, 0)]).argmax(axis=0)
        return np.where(np.isfinite(logits.sum(axis=0)), codes, -1).astype(np.int32)

    def choice(self, frame: Frame) -> Choice:
        if self.size == 2:
            return between(frame, self.logits.sql(frame)[0])
        return among(frame, scores_of(self.logits, frame))

    def sql(self, frame: Frame) -> Sql:
        return frame.let(self.choice(frame).code)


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
        others = [np.zeros(block.shape[1]), *self.logits.values(block)]
        t = others.pop(self.label) - reduce(np.logaddexp, others) - self.middle
        band = t / (abs(t) + self.reach) * (BANDS / 2) + (BANDS + 1) / 2
        return np.where((band >= 0) & (band < self.size), band, -1).astype(np.int32)

    def sql(self, frame: Frame) -> Sql:
        dialect, number, others = frame.dialect, frame.dialect.number, scores_of(self.logits, frame)
        own = others.pop(self.label)
        rest = log_sum_exp(frame, others)
        t = frame.let(dialect.flush(b.minus(b.minus(own, rest), number(self.middle))))
        share = b.over(t, b.plus(b.call("ABS", t), number(self.reach)))
        band = b.plus(b.times(share, number(BANDS / 2)), number((BANDS + 1) / 2))
        return frame.let(b.as_integer(b.call("FLOOR", band)))


class Likelihood(Record, frozen=True):
    """Sums over the complete rows, with z = [1, numbers - centre, indicators] and p the probabilities."""

    loss: float
    """-sum(w log p[y])."""
    residuals: Floats
    """sum(w (y[k] - p[k]) z), for each class but the first."""
    moments: Floats
    """The lower triangle of sum(w p[k] p[l] z z'), for each pair of classes k < l, or for none."""

    def __post_init__(self) -> None:
        require(self.residuals.ndim == 2, "the residuals need a row per class")
        others, width = self.residuals.shape
        pairs = others * (others + 1) // 2 * bool(len(self.moments))
        require(self.moments.shape == (pairs, width, width), "sizes differ")

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.loss + other.loss, self.residuals + other.residuals, self.moments + other.moments
        )


class LikelihoodOf(Request[Likelihood], frozen=True):
    logits: Forms
    classes: Codes
    weight: Inputs | None = None
    class_weights: Floats | None = None
    with_moments: bool = True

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
        return list(combinations(range(self.classes.size), 2)) if self.with_moments else []

    @property
    def first_slots(self) -> list[int]:
        return first_slots(self.logits.numbers.width, self.logits.categories)

    @property
    def cells(self) -> int:
        return self.classes.size * self.logits.width // 2 * (self.width + 4) ** 2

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
        # The compiled product writes whole tiles of three, so it needs a margin.
        self.moments = np.zeros((len(self.pairs), request.width + 3, request.width + 3))
        self.starts = np.array(request.first_slots, np.int32)[:, None]
        self.centre = np.ascontiguousarray(request.logits.centre)

    def add(self, block: Block) -> None:
        request, values = self.request, block.columns
        x, rows = request.logits.numbers.values(values), values.shape[1]
        logits, labels = request.logits.values(values), request.classes.codes(values)
        # A NaN or an infinity reaches the logits even through a coefficient of 0.
        complete = np.isfinite(logits[0]) & (labels >= 0)
        w = request.weight.values(values)[0] if request.weight else np.ones(rows)
        if request.class_weights is not None:
            w = w * request.class_weights[labels]
        if not complete.all():
            logits[:, ~complete], w = 0, np.where(complete, w, 0)
        chances, residuals = self._fit(logits, labels, w)
        curvatures = (w * chances[one] * chances[other] for one, other in self.pairs)
        codes = np.array([one.codes(values) for one in request.logits.categories], np.int32).reshape(-1, rows)
        slots = np.maximum(codes, 0) + self.starts
        suits_loops = len(x) <= WIDEST_LOOP or not self.pairs or request.width > 2 * len(x)
        add = (
            self._in_loops
            if suits_loops and is_worth_compiling(rows, request.width**2 // 50)
            else self._by_blas
        )
        add(x, slots, complete, residuals, curvatures)

    def _fit(self, logits: Floats, labels: Ints, w: Floats) -> tuple[Floats, Floats]:
        """Add the loss, and return the probabilities and the weighted residuals."""
        is_own = labels == np.arange(1, len(logits) + 1, dtype=np.int32)[:, None]
        top = logits.max(axis=0, initial=0)
        chances = np.empty((len(logits) + 1, len(w)))
        np.negative(top, out=chances[0])
        np.subtract(logits, top, out=chances[1:])
        whole = np.exp(chances, out=chances).sum(axis=0)
        chances /= whole
        self.loss += float(w @ (np.log(whole) + (top - (logits * is_own).sum(axis=0))))
        return chances, (is_own - chances[1:]) * w

    def _by_blas(
        self, x: Floats, slots: Ints, complete: Bools, residuals: Floats, curvatures: Iterable[Floats]
    ) -> None:
        """With the indicators written out."""
        width, rows = self.request.width, len(complete)
        z, scaled = workspace(2 * width, rows).reshape(2, width, rows)
        z[0], z[1 + len(x) :] = 1, 0
        np.subtract(x, self.centre[:, None], out=z[1 : 1 + len(x)])
        z[slots, np.arange(rows)] = 1
        z[:, ~complete] = 0
        self.residuals += residuals @ z.T
        for sums, curvature in zip(self.moments, curvatures, strict=True):
            sums[:width, :width] += np.multiply(z, np.sqrt(curvature), out=scaled) @ scaled.T

    def _in_loops(
        self, x: Floats, slots: Ints, complete: Bools, residuals: Floats, curvatures: Iterable[Floats]
    ) -> None:
        from insitu.summaries import loops

        columns, groups = addresses(x), complete.astype(np.int32) - 1
        for sums, residual in zip(self.residuals, residuals, strict=True):
            loops.add_weighted_sums(columns, residual, self.centre, sums)
            for slot in slots:
                sums += np.bincount(slot, residual, len(sums))
        for sums, curvature in zip(self.moments, curvatures, strict=True):
            loops.add_products(columns, curvature, True, complete, self.centre, sums)
            if len(slots):
                loops.add_level_products(columns, slots, curvature, groups, self.centre[None], sums[None])

    def result(self) -> Likelihood:
        width = self.request.width
        return Likelihood(self.loss, self.residuals, np.tril(self.moments[:, :width, :width]))


class _Queries:
    """One query for the numbers, one for all the levels, and one for all the pairs of levels."""

    def __init__(self, request: LikelihoodOf, frame: Frame, fetch: Fetch) -> None:
        self.request, self.frame, self.fetch = request, frame, fetch
        dialect, number, logits = frame.dialect, frame.dialect.number, request.logits
        scores, label = scores_of(logits, frame), request.classes.sql(frame)
        chances = [frame.let(chance) for chance in among(frame, scores).chances]
        factors = [] if request.class_weights is None else [*map(number, request.class_weights)]
        w = dialect.flush(dialect.pick(label, factors)) if factors else b.when(b.is_known(label), number(1))
        if request.weight:
            w = dialect.flush(b.times(w, dialect.flush(request.weight.sql(frame)[0])))
        w = frame.let(w)

        def weighted(value: Sql) -> Sql:
            return frame.let(dialect.flush(b.times(w, dialect.flush(value))))

        self.loss = weighted(b.minus(log_sum_exp(frame, scores), b.switch(label, scores)))
        self.residuals = [
            weighted(b.minus(b.when(b.equal(label, b.integer(k)), number(1), number(0)), chances[k]))
            for k in range(1, len(scores))
        ]
        self.weights = [weighted(b.times(chances[one], chances[other])) for one, other in request.pairs]
        numbers = zip(logits.numbers.sql(frame), logits.centre, strict=True)
        self.z = [frame.let(dialect.gap(x, at)) for x, at in numbers]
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
        moments[:, i, j] = found[1 + len(firsts) :].reshape(len(moments), len(i))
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
        for some in chunks(cells * bool(self.weights), MOST_AGGREGATES):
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
