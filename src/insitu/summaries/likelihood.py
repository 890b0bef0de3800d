"""The naive Bayes log likelihood of each class, as a term; and the likeliest class, as a grouping."""

import numpy as np

from insitu import limits
from insitu.arrays import Floats, Ints
from insitu.records import Record, require
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.frame import Frame
from insitu.summaries.choice import Choice, among, between
from insitu.summaries.columns import addresses
from insitu.summaries.terms import Codes, Inputs, per_category

# In scoring, a value this large counts as infinite, and so as missing: its square would overflow.
LARGEST = 1e140


class Likeliest(Record, frozen=True, tag=True):
    """argmax over classes of log prior + sum of log N(x; mean, variance) + sum of log P(level).

    A missing value adds nothing. Arrays have one row per class.
    """

    numbers: Inputs
    categories: tuple[Codes, ...]
    log_prior: Floats
    mean: Floats
    variance: Floats
    log_level: Floats

    def __post_init__(self) -> None:
        levels = sum(category.size for category in self.categories)
        require(
            self.log_prior.ndim == 1 and 0 < self.size <= limits.CLASSES, "there must be one prior per class"
        )
        gaussians = (self.size, self.numbers.width)
        require(self.mean.shape == self.variance.shape == gaussians, "one Gaussian per class and number")
        require(self.log_level.shape == (self.size, levels), "one probability per class and level")

    @property
    def size(self) -> int:
        return len(self.log_prior)

    def _gaussians(self) -> tuple[Floats, Floats]:
        """log N(x) = height + curvature * (x - mean)^2. An infinite variance marks a column to ignore."""
        height = np.where(np.isinf(self.variance), 0, -0.5 * np.log(2 * np.pi * self.variance))
        return height, -0.5 / self.variance

    def codes(self, block: Floats) -> Ints:
        from insitu.summaries import loops

        scores = np.repeat(self.log_prior[:, None], block.shape[1], axis=1)
        x = self.numbers.values(block)
        loops.add_gaussians(addresses(x), self.mean, *self._gaussians(), scores)
        for category, logs in per_category(self.categories, self.log_level):
            scores += np.column_stack([logs, np.zeros(self.size)])[:, category.codes(block)]
        return loops.first_largest(scores)

    def choice(self, frame: Frame) -> Choice:
        return between(frame, self._logit(frame)) if self.size == 2 else among(frame, self._scores(frame))

    def sql(self, frame: Frame) -> Sql:
        return frame.let(self.choice(frame).code)

    def _scores(self, frame: Frame) -> list[Sql]:
        dialect, number = frame.dialect, frame.dialect.number
        numbers = [frame.let(b.when(_is_known(frame, x), dialect.flush(x))) for x in self.numbers.sql(frame)]
        height, curvature = self._gaussians()
        mean = np.where(np.abs(self.mean) < 1e-140, 0, self.mean)
        scores = []
        for k in range(self.size):
            terms = []
            for j, x in enumerate(numbers):
                gap = b.minus(x, number(mean[k, j]))
                term = b.plus(number(height[k, j]), b.times(number(curvature[k, j]), b.times(gap, gap)))
                terms.append(b.call("COALESCE", term, number(0)))
            scores.append(
                b.total([number(self.log_prior[k]), *terms, *self._levels(frame, self.log_level[k])])
            )
        return scores

    def _logit(self, frame: Frame) -> Sql:
        """The second class's score less the first's, which is one parabola for each number.

        It is taken about the mean of the narrower class, so that its terms do not cancel.
        """
        number, (height, curvature) = frame.dialect.number, self._gaussians()
        centres = np.choose(curvature.argmin(axis=0), self.mean)
        gaps = centres - self.mean
        parabolas = np.diff([curvature, 2 * curvature * gaps, height + curvature * gaps**2], axis=1)[:, 0].T
        terms = [number(self.log_prior[1] - self.log_prior[0])]
        for x, centre, (bend, slope, level) in zip(self.numbers.sql(frame), centres, parabolas, strict=True):
            # DuckDB looks for repeated terms in time quadratic in their number.
            z = frame.staged(frame.dialect.gap(x, centre))
            term = b.plus(b.times(b.plus(b.times(number(bend), z), number(slope)), z), number(level))
            terms.append(b.when(_is_known(frame, z), term, number(0)))
        return b.total([*terms, *self._levels(frame, self.log_level[1] - self.log_level[0])])

    def _levels(self, frame: Frame, logs: Floats) -> list[Sql]:
        dialect, number = frame.dialect, frame.dialect.number
        return [
            b.call("COALESCE", dialect.pick(category.sql(frame), [*map(number, own)]), number(0))
            for category, own in per_category(self.categories, logs)
        ]


def _is_known(frame: Frame, x: Sql) -> Sql:
    return b.less(b.call("ABS", x), frame.dialect.number(LARGEST))
