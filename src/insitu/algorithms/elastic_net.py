"""Penalised least squares from cross-products: ridge, lasso and elastic net."""

import numpy as np

from insitu import progress
from insitu.arrays import Floats
from insitu.errors import DataError

MOST_SWEEPS = 20_000
PATH_LENGTH = 40


def elastic_net(
    products: Floats, n: float, alpha: float, l1_ratio: float, start: Floats | None = None
) -> Floats:
    """argmin |y - Xb|^2 / 2n + alpha (l1_ratio |b|_1 + (1 - l1_ratio) |b|^2 / 2), given [X y]'[X y].

    Coordinate descent finds which coefficients are zero and the signs of the rest. They then solve a linear
    system, and that exact answer is returned as soon as it meets the optimality conditions.
    """
    gram = products[:-1, :-1] + n * alpha * (1 - l1_ratio) * np.eye(len(products) - 1)
    pull, threshold = products[:-1, -1], n * alpha * l1_ratio
    if not threshold:
        return _solve(gram, pull)
    diagonal = gram.diagonal()
    coef = np.zeros(len(pull)) if start is None else start.copy()
    slack = 1e-10 * threshold + 1e-14 * np.sqrt(diagonal * products[-1, -1])
    for _ in range(MOST_SWEEPS):
        progress.report("Solving")
        gradient = pull - gram @ coef
        if np.all(
            np.where(coef != 0, abs(gradient - threshold * np.sign(coef)), abs(gradient) - threshold) <= slack
        ):
            return coef
        for j in np.flatnonzero((coef != 0) | (abs(gradient) > threshold)):
            free = gradient[j] + diagonal[j] * coef[j]
            new = np.sign(free) * max(abs(free) - threshold, 0) / diagonal[j]
            gradient -= gram[j] * (new - coef[j])
            coef[j] = new
        coef = _towards_exact(gram, pull, threshold, coef)
    raise DataError("The penalised fit does not converge. Raise alpha, or lower l1_ratio a little.")


def _towards_exact(gram: Floats, pull: Floats, threshold: float, coef: Floats) -> Floats:
    """Go to the optimum for the present signs, dropping any coefficient that reaches zero on the way."""
    coef = coef.copy()
    while (active := np.flatnonzero(coef)).size:
        block, now = gram[np.ix_(active, active)], coef[active]
        step = _solve(block, pull[active] - threshold * np.sign(now) - block @ now)
        reach = np.where(now * step < 0, -now / np.where(step != 0, step, 1), np.inf)
        coef[active] += min(reach.min(), 1) * step
        if reach.min() > 1:
            break
        coef[active[reach.argmin()]] = 0
    return coef


def _solve(gram: Floats, right: Floats) -> Floats:
    """With a unit diagonal, and a ridge at rounding level that keeps dependent columns from failing it."""
    scale = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    return scale * np.linalg.solve(gram * np.outer(scale, scale) + 1e-14 * np.eye(len(gram)), scale * right)


def penalties(products: Floats, n: float, l1_ratio: float) -> Floats:
    """Penalties worth trying, from one that leaves almost nothing of the coefficients down to almost none."""
    variances = products.diagonal()[:-1] / n
    variances = variances[variances > 0] if variances.any() else np.ones(1)
    if l1_ratio < 1e-3:
        return np.geomspace(1e3 * variances.max(), 1e-6 * variances.min(), PATH_LENGTH)
    largest = float(abs(products[:-1, -1]).max()) / (n * l1_ratio) or 1.0
    return np.geomspace(largest, 1e-4 * largest * np.sqrt(variances.min() / variances.max()), PATH_LENGTH)
