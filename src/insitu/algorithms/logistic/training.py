"""Between the design matrix and the table: posing the likelihood, and measuring the fitted model."""

from itertools import combinations

import numpy as np
from msgspec.structs import replace

from insitu.algorithms.logistic.newton import Point, Problem, Solution
from insitu.algorithms.matrix import Matrix
from insitu.arrays import Floats, leading
from insitu.summaries.counts import CountsOf
from insitu.summaries.logistic import Band, LikelihoodOf, Predicted
from insitu.summaries.terms import Forms

# A column with less than this share of its variance to call its own is lost in the rounding of the sums.
REDUNDANT = 1e-11
RANKED_CLASSES = 10


class Training:
    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.data = matrix, matrix.data
        design, summary = self.data.design, matrix.summary
        at = summary.design.positions
        scanned = {one.name: one for one in (*summary.design.categories, summary.design.classes)}
        # Where the request's z = [1, numbers, indicators], and the classes, are in the summary's moments.
        slots = [at[number.name].start for number in design.numbers]
        for category in (*design.categories, design.classes):
            codes = scanned[category.name].codes_of(category.levels)
            slots += [at[category.name].start + code for code in codes]
        classes = slots[-len(design.classes.levels) :]
        place = {slot: i for i, slot in enumerate(slots, 1)}
        self.features = np.array([0, *(place[position] for position in matrix.positions)])
        self.indicators = self.features > len(design.numbers)
        self.shares: Floats = summary.moments.mean[classes]
        self.cross: Floats = summary.moments.scatter[classes][:, matrix.positions]
        """For each class, the sum of x - mean over its rows."""
        moments = matrix.moments
        self.offset = np.append(0, np.where(self.indicators[1:], moments.mean, moments.offset))
        """u = z - offset."""

    def forms(self, coef: Floats) -> Forms:
        """The logits on a scoring frame."""
        return self.matrix.forms(coef[:, 1:], coef[:, 0])

    def _logits(self, coef: Floats) -> Forms:
        """The logits on the frame that is being scanned, which has no unseen levels."""
        forms, design = self.forms(coef), self.data.design
        spare = forms.numbers.width + np.cumsum([one.size for one in forms.categories], dtype=int) - 1
        return replace(
            forms,
            numbers=self.data.inputs(design.numbers),
            categories=tuple(map(self.data.codes, design.categories)),
            weights=np.delete(forms.weights, spare, axis=1),
        )

    def unused(self, alpha: float) -> list[int]:
        """The constant features; and without a penalty, those that are combinations of earlier ones."""
        squares = self.matrix.moments.scatter.diagonal()
        if alpha:
            return np.flatnonzero(squares == 0).tolist()
        orthogonal = self.matrix.orthogonal()
        return np.flatnonzero(orthogonal.redundant | (orthogonal.squares <= REDUNDANT * squares)).tolist()

    def solve(
        self, class_weights: Floats | None, unused: list[int], alpha: float, most_iterations: int
    ) -> Solution:
        """From the model with only intercepts, whose gradient and information the summary already gives."""
        matrix, data = self.matrix, self.data
        factors = np.ones(len(self.shares)) if class_weights is None else class_weights
        n = matrix.n * float(factors @ self.shares)
        chances = matrix.n * factors * self.shares / n
        covariance = np.pad(matrix.moments.scatter / matrix.n, (1, 0))
        covariance[0, 0] = 1
        coef, gradient = np.zeros((2, len(chances) - 1, len(covariance)))
        coef[:, 0] = np.log(chances[1:] / chances[0])
        gradient[:, 1:] = (factors[:, None] * self.cross - np.outer(chances, factors @ self.cross))[1:]
        moments = np.array([n * one * other * covariance for one, other in combinations(chances, 2)])
        start = Point(-n * float(chances @ np.log(chances)), gradient, moments)

        def evaluate(coef: Floats, with_moments: bool) -> Point:
            classes = data.codes(data.design.classes)
            request = LikelihoodOf(self._logits(coef), classes, data.weight, class_weights, with_moments)
            found = data.scan.summarize(request, keep=True)
            sums = found.moments + np.tril(found.moments, -1).swapaxes(1, 2)
            return Point(
                found.loss, self._centred(found.residuals), self._centred(self._centred(sums).swapaxes(1, 2))
            )

        used = np.delete(np.arange(len(covariance)), np.add(unused, 1).astype(int))
        problem = Problem(evaluate, covariance, used, self.indicators, n, float(matrix.moments.rows), alpha)
        return problem.solve(coef, start, most_iterations)

    def _centred(self, sums: Floats) -> Floats:
        """From sums with z on the last axis, those with u."""
        centred: Floats = sums.take(self.features, -1) - sums[..., :1] * self.offset
        return centred

    def ranking(self, coef: Floats) -> tuple[Floats, dict[int, Floats]]:
        """The confusion matrix; and for the commonest classes, points of the ROC curve against the rest."""
        data, logits, count = self.data, self._logits(coef), len(self.shares)
        ranked = [1] if count == 2 else leading(self.shares, RANKED_CLASSES).tolist()
        every, covariance = np.pad(coef, [(1, 0), (0, 0)]), self.matrix.moments.scatter / self.matrix.n

        def band(k: int) -> Band:
            rest = np.delete(every, k, axis=0)
            slopes = every[k, 1:] - rest[:, 1:].mean(axis=0)
            # A column with outliers would put nearly all the rows in one band.
            reach = np.clip(np.sqrt(max(slopes @ covariance @ slopes, 0)), 1e-6, 4)
            return Band(
                logits,
                k,
                float(every[k, 0] - np.logaddexp.reduce(rest[:, 0])) * bool(reach < 4),
                float(reach),
            )

        request = CountsOf(
            (Predicted(logits), *map(band, ranked)), data.codes(data.design.classes), data.weight
        )
        confusion, *bands = data.scan.summarize(request).tables
        return confusion[:-1].T.copy(), {
            k: _roc(table[:-1], k) for k, table in zip(ranked, bands, strict=True)
        }


def _roc(bands: Floats, k: int) -> Floats:
    """The false and true positive rates, as the threshold falls through the bands that have rows."""
    bands = bands[bands.any(axis=1)][::-1]
    passed = np.cumsum([np.delete(bands, k, axis=1).sum(axis=1), bands[:, k]], axis=1)
    rates: Floats = np.pad(passed / passed[:, -1:], [(0, 0), (1, 0)])
    return rates
