"""How long a search runs, and what it finds, on the scale of its `Problem`."""

from dataclasses import dataclass

import numpy as np

from insitu.arrays import Bools, Floats, Ints

CHAINS = 4
# A run has converged when no Monte Carlo error passes the tolerance and no chain strays past the gap.
TOLERANCE, LARGEST_GAP = 0.005, 0.03
TOP_MODELS = 50
TAILS = np.array([0.025, 0.975])


@dataclass(frozen=True)
class Schedule:
    n_draws: int | None = None
    max_draws: int | None = None
    seed: int = 0


@dataclass(frozen=True)
class Convergence:
    """How well the chains pin down the inclusion probabilities.

    `errors` are their Monte Carlo standard errors, and `gap` is the furthest that one chain's estimate
    lies from the pooled one. `history` holds each chain's running estimate: (chain, time, predictor).
    """

    draws: int
    errors: Floats
    gap: float
    converged: bool
    history: Floats


@dataclass(frozen=True)
class Posterior:
    """`inclusion` is per predictor; `mean`, `deviation` and the 95% `interval` are per column."""

    inclusion: Floats
    mean: Floats
    deviation: Floats
    interval: Floats
    top_models: Bools
    top_probabilities: Floats
    convergence: Convergence | None = None


def resample(weights: Floats, size: int) -> tuple[Ints, Floats]:
    """At most `size` items that stand for all, and their new weights, by systematic resampling."""
    if len(weights) <= size:
        kept = np.flatnonzero(weights)
        return kept, weights[kept]
    cumulative = np.cumsum(weights)
    step = cumulative[-1] / size
    kept, copies = np.unique(np.searchsorted(cumulative, (np.arange(size) + 0.5) * step), return_counts=True)
    return kept, copies * step


def largest(values: Floats, count: int) -> Ints:
    """The positions of the largest values, best first."""
    best = np.argpartition(values, -count)[-count:] if len(values) > count else np.arange(len(values))
    return best[np.lexsort((best, -values[best]))]
