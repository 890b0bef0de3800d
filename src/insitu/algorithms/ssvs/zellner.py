"""Zellner's g-prior: the evidence for a model, and the posterior of coefficients averaged over models."""

import numpy as np

from insitu.algorithms.ssvs.posterior import TAILS, resample
from insitu.algorithms.ssvs.problem import Problem
from insitu.arrays import Bools, Floats, Ints

# Intervals come from refitting a sample of the models, within a budget of operations.
_MOST_REFITS, _FEWEST_REFITS, _REFIT_BUDGET = 512, 16, 4e9
_COMPONENTS = 32


def log_evidence(n: float, g: float, columns: Ints, unexplained: Floats) -> Floats:
    """log p(y | model) = (n - 1 - k)/2 log(1 + g) - (n - 1)/2 log(1 + g (1 - R²)), for k columns.

    The terms that grow with n are taken as one ratio, so that they do not cancel.
    """
    misfit = np.log((1 + g * np.maximum(unexplained, 0.0)) / (1 + g))
    return np.asarray(-(n - 1) / 2 * misfit - columns / 2 * np.log1p(g))


def spread(
    problem: Problem, g: float, models: Bools, weights: Floats, inclusion: Floats, mean: Floats
) -> tuple[Floats, Floats]:
    """The posterior standard deviation and 95% interval of each coefficient, from a sample of models.

    A coefficient is 0 with probability 1 - inclusion. Otherwise it follows a mixture of Student's t
    distributions, one for each model that holds it.
    """
    packed = np.packbits(models, axis=1)
    _, first, model = np.unique(
        packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True
    )
    held, weights = models[first][:, problem.owners], np.bincount(model, weights).astype(np.float64)
    affordable = _REFIT_BUDGET / max(held.sum(axis=1).max(), 1) ** 3
    kept, weights = resample(weights, int(np.clip(affordable, _FEWEST_REFITS, _MOST_REFITS)))
    columns, rows, centres, squared_scales = _fits(problem, g, held[kept])
    seen, shares, centres, within, between = _components(columns, weights[rows], centres, squared_scales)

    freedom = problem.n - 1
    t_variance = freedom / max(freedom - 2, 1.0)
    probability = inclusion[problem.owners][seen]
    slab_mean = (shares * centres).sum(axis=1)
    slab_variance = (shares * (t_variance * within + between + (centres - slab_mean[:, None]) ** 2)).sum(1)
    # A column that no sampled model holds is too rare to have an interval other than 0.
    deviation, interval = np.abs(mean), np.zeros((problem.n_columns, 2))
    deviation[seen] = np.sqrt(probability * (slab_variance + (1 - probability) * slab_mean**2))
    wide = probability > TAILS[0]
    scales = np.sqrt(within + between / t_variance)
    interval[seen[wide]] = _quantiles(probability[wide], shares[wide], centres[wide], scales[wide], freedom)
    return deviation, interval


def _fits(problem: Problem, g: float, held: Bools) -> tuple[Ints, Ints, Floats, Floats]:
    """For each column of each model: the column, the model, and its t distribution's centre and scale².

    With s = g / (1 + g), these are s b and s (1 - s R²) / (n - 1) diag (X'X)⁻¹ for least squares b.
    """
    shrinkage, sizes = g / (1 + g), held.sum(axis=1)
    parts = []
    for size in np.unique(sizes):
        rows = np.flatnonzero(sizes == size)
        columns = np.nonzero(held[rows])[1].reshape(len(rows), size)
        inverse = np.linalg.inv(problem.correlation[columns[:, :, None], columns[:, None, :]])
        with_target = problem.correlation[-1, columns]
        slopes = np.matvec(inverse, with_target)
        unexplained = np.maximum(1 - np.vecdot(slopes, with_target), 0.0)
        noise = (1 / (1 + g) + shrinkage * unexplained) / (problem.n - 1)
        squared_scales = shrinkage * noise[:, None] * np.abs(np.diagonal(inverse, axis1=1, axis2=2))
        parts.append((columns, np.repeat(rows, size), shrinkage * slopes, squared_scales))
    columns, rows, centres, squared_scales = (
        np.concatenate(part, axis=None) for part in zip(*parts, strict=True)
    )
    return columns, rows, centres, squared_scales


def _components(
    columns: Ints, weights: Floats, centres: Floats, squared_scales: Floats
) -> tuple[Ints, Floats, Floats, Floats, Floats]:
    """Pool each column's distributions into a few of about equal weight, neighbours together.

    Gives the columns, and for each pool its share, centre, mean scale² and the variance of its centres.
    """
    order = np.lexsort((centres, columns))
    seen, first, row = np.unique(columns[order], return_index=True, return_inverse=True)
    centres, squared_scales = centres[order], squared_scales[order]
    weights = weights[order] / np.bincount(row, weights[order])[row]
    before = np.cumsum(weights) - weights
    middle = before - before[first][row] + weights / 2
    pool = row * _COMPONENTS + np.clip(middle * _COMPONENTS, 0, _COMPONENTS - 1).astype(np.int64)
    shares = np.bincount(pool, weights, len(seen) * _COMPONENTS).astype(np.float64)

    def average(values: Floats) -> Floats:
        return np.bincount(pool, values * weights / shares[pool], len(shares)).astype(np.float64)

    pooled = average(centres)
    parts = shares, pooled, average(squared_scales), average((centres - pooled[pool]) ** 2)
    shares, pooled, within, between = (part.reshape(-1, _COMPONENTS) for part in parts)
    return seen, shares, pooled, within, between


def _quantiles(
    probability: Floats, shares: Floats, centres: Floats, scales: Floats, freedom: float
) -> Floats:
    """The tail quantiles of (1 - probability) δ₀ + probability Σ shares t(centres, scales)."""
    from scipy.special import ndtr, stdtr, stdtrit

    # Past a few hundred rows, a widened normal has the same 95% interval and costs far less.
    reach = stdtrit(freedom, TAILS[1])
    widening = reach / stdtrit(np.inf, TAILS[1])
    scales = np.maximum(scales, 1e-150)

    def slab_below(x: Floats) -> Floats:
        t = (x[:, :, None] - centres[:, None]) / scales[:, None]
        below = ndtr(t / widening) if freedom > 200 else stdtr(freedom, t)
        return np.asarray(probability[:, None] * np.matvec(below, shares))

    used = shares > 0
    low = np.where(used, centres - reach * scales, np.inf).min(axis=1, keepdims=True).repeat(2, axis=1)
    high = np.where(used, centres + reach * scales, -np.inf).max(axis=1, keepdims=True).repeat(2, axis=1)
    negative, atom = slab_below(np.zeros_like(low)), 1 - probability[:, None]
    low, high = np.minimum(low, 0.0), np.maximum(high, 0.0)
    # Halve the bracket until it is a thousandth of the narrowest distribution.
    ratio = (high - low)[:, 0] / np.where(used, scales, np.inf).min(axis=1)
    for _ in range(min(int(np.log2(ratio.max(initial=1.0))) + 10, 60)):
        middle = (low + high) / 2
        short = slab_below(middle) + atom * (middle >= 0) < TAILS
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return np.where((negative < TAILS) & (negative + atom >= TAILS), 0.0, (low + high) / 2)
