"""Newton's method on the logistic likelihood, one pass a step.

Coefficients are `[class, feature]` for every class but the first, on features u = [1, x - mean].
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from insitu.algorithms.orthogonal import upper_inverse
from insitu.arrays import Bools, Floats, Ints

# A last step that changes the log odds by less than this leaves an error near its square in the
# coefficients, and of a quarter of it in the standard errors, which are taken before the step.
CONVERGED = 5e-7
# The gain that a step promises is negligible below this share of one row's weight, or of the total.
NEGLIGIBLE_OF_A_ROW, NEGLIGIBLE_OF_ALL = 1e-9, 1e-13
FIRST_RADIUS = 3.0
# A gain that has dwindled to the negligible is still far above one that is only rounding error.
NOISE = 1e-4
ROUNDING = 1e-10
# With more numbers than this, the information costs as much as ten passes for the gradient alone.
WIDE, MOST_CHEAP_PASSES = 150, 40


@dataclass(frozen=True)
class Point:
    """The loss, the gradient of the log likelihood, and for each pair of classes sum(w p[k] p[l] u u')."""

    loss: float
    gradient: Floats
    moments: Floats


@dataclass(frozen=True)
class Solution:
    coef: Floats
    first_loss: float
    loss: float
    covariance: Floats
    iterations: int
    converged: bool
    escape: Floats | None = None
    """If the classes are separated: the direction in which the likelihood rises without end."""


@dataclass(frozen=True)
class Problem:
    evaluate: Callable[[Floats, bool], Point]
    """At some coefficients; with the moments, or without."""
    covariance: Floats
    """The mean of u u'."""
    used: Ints
    """The features that may have weight."""
    indicators: Bools
    n: float
    rows: float
    alpha: float

    def solve(self, coef: Floats, point: Point, most_iterations: int) -> Solution:
        """Start from `coef`, where `point` may be approximate as long as its loss is exact."""
        radius, promised, passes, first_loss = FIRST_RADIUS, np.inf, 0, point.loss
        negligible = self.n * max(NEGLIGIBLE_OF_A_ROW / self.rows, NEGLIGIBLE_OF_ALL)
        if np.count_nonzero(~self.indicators) > WIDE:
            coef, passes = self._approach(
                coef, point, min(MOST_CHEAP_PASSES, most_iterations // 2), negligible
            )
            point, passes = self.evaluate(coef, True), passes + 1
        while True:
            gradient = point.gradient - self._pull(coef)
            root = self._inverse_root(point.moments)
            step = (root @ (root.T @ gradient.ravel())).reshape(coef.shape)
            gain, size = float(np.vdot(gradient, step)), self._size(step)
            # Near a maximum the gain falls quadratically. If it only dwindles, either rounding has the last
            # word, or some rows' log odds are growing by 1 a step for ever.
            stalled = 0.1 * promised < gain <= negligible
            is_long = size * size * self.rows > 0.25 and gain > NOISE * negligible
            escapes = stalled and is_long and not self.alpha
            if passes and (self._reach(step) <= CONVERGED or stalled) and not escapes:
                loss = point.loss - float(np.vdot(point.gradient, step)) + gain / 2
                return Solution(coef + step, first_loss, loss, root @ root.T, passes, True)
            if escapes or passes >= most_iterations:
                return Solution(
                    coef, first_loss, point.loss, root @ root.T, passes, False, step if escapes else None
                )
            if not passes and len(coef) == 1:
                # gain / n is the R^2 of y on x. This makes the first step Fisher's discriminant, which is
                # already the answer if the classes are Gaussian.
                step /= max(1 - gain / self.n, 0.25)
            # Far from the maximum the quadratic model overshoots, most of all for a rare level.
            reach = self._reach(step)
            share, before = min(1.0, radius / reach), self._objective(coef, point)
            while passes < most_iterations:
                passes += 1
                trial = self.evaluate(coef + share * step, True)
                fall = before - self._objective(coef + share * step, trial)
                if fall >= -ROUNDING * (before + self.n):
                    coef, point, promised = coef + share * step, trial, gain
                    as_foreseen = fall > 0.99 * gain * share * (1 - share / 2) and share < 0.1
                    radius = max(radius, (50 if as_foreseen else 2) * share * reach)
                    break
                share /= 3
                radius = share * reach

    def _approach(
        self, coef: Floats, point: Point, most_passes: int, negligible: float
    ) -> tuple[Floats, int]:
        """BFGS from the first information, on gradients alone, for as long as it plainly nears a maximum."""
        root, gradient = self._inverse_root(point.moments), point.gradient - self._pull(coef)
        history: list[tuple[Floats, Floats]] = []
        share = 1.0
        for passes in range(most_passes):
            step = _bfgs_step(root, history, gradient.ravel()).reshape(coef.shape)
            gain, reach = float(np.vdot(gradient, step)), self._reach(step)
            if reach < CONVERGED / 4 or (gain < negligible / NOISE and reach > 0.1):
                return coef, passes
            step *= share * min(1.0, FIRST_RADIUS / reach)
            trial, before = self.evaluate(coef + step, False), self._objective(coef, point)
            if not self._objective(coef + step, trial) <= before + ROUNDING * (before + self.n):
                share /= 3
                continue
            coef, point, share, last = coef + step, trial, 1.0, gradient
            gradient = point.gradient - self._pull(coef)
            if np.vdot(step, last - gradient) > 0:
                history.append((step.ravel(), (last - gradient).ravel()))
        return coef, most_passes

    def _objective(self, coef: Floats, point: Point) -> float:
        return point.loss + float(np.vdot(coef, self._pull(coef))) / 2

    def _coupling(self, others: int) -> Floats:
        """With more than two classes, slopes are penalised about their mean, so that no class is special."""
        return self.n * self.alpha * (np.eye(others) - (others > 1) / (others + 1))

    def _pull(self, coef: Floats) -> Floats:
        """The gradient of the penalty."""
        pull = self._coupling(len(coef)) @ coef
        pull[:, 0] = 0
        return pull

    def _size(self, step: Floats) -> float:
        """The root mean square change in the log odds, for the class where it is largest."""
        return float(np.sqrt(np.vecdot(step @ self.covariance, step).max(initial=0)))

    def _reach(self, step: Floats) -> float:
        """The same, or the change for the rows of one level if that is larger."""
        return max(self._size(step), float(abs(step[:, self.indicators]).max(initial=0)), 1e-300)

    def _inverse_root(self, moments: Floats) -> Floats:
        """R with R R' the inverse of the information, sum over pairs of (e[k] - e[l]) (e[k] - e[l])' x M[k, l]."""
        classes, used = round((1 + np.sqrt(1 + 8 * len(moments))) / 2), self.used
        information = np.zeros((classes - 1, len(used), classes - 1, len(used)))
        for (one, other), own in zip(combinations(range(-1, classes - 1), 2), moments, strict=True):
            own = own.take(used, 0).take(used, 1)
            information[other, :, other] += own
            if one >= 0:
                information[one, :, one] += own
                information[one, :, other] = information[other, :, one] = -own
        slopes = np.arange(1, len(used))
        information[:, slopes, :, slopes] += self._coupling(classes - 1)
        square = information.reshape((classes - 1) * len(used), -1)
        scale = 1 / np.sqrt(np.maximum(square.diagonal(), 1e-300))
        square *= np.outer(scale, scale)
        try:
            root = upper_inverse(np.linalg.cholesky(square).T)
        except np.linalg.LinAlgError:
            values, vectors = np.linalg.eigh(square)
            root = vectors / np.sqrt(np.maximum(values, 1e-15))
        on_features = np.zeros((classes - 1, len(self.covariance), len(root)))
        on_features[:, used] = (scale[:, None] * root).reshape(classes - 1, len(used), -1)
        return on_features.reshape(-1, len(root))


def _bfgs_step(root: Floats, history: list[tuple[Floats, Floats]], gradient: Floats) -> Floats:
    """Nocedal's two loops, over each earlier step and the fall in the gradient that it made."""
    left, shares = gradient.copy(), []
    for step, fall in reversed(history):
        shares.append(step @ left / (step @ fall))
        left -= shares[-1] * fall
    result: Floats = root @ (root.T @ left)
    if history:
        step, fall = history[-1]
        result *= step @ fall / np.sum((root.T @ fall) ** 2)
    for (step, fall), share in zip(history, reversed(shares), strict=True):
        result += (share - fall @ result / (step @ fall)) * step
    return result
