"""The regression that every search works on, and the prior over its models."""

from typing import NamedTuple

import numpy as np

from insitu.arrays import Bools, Floats, Ints

# A column that keeps less than this share of its variance beside others is a combination of them.
SINGULAR = 1e-11


class Problem(NamedTuple):
    """A regression on columns of mean 0 and length 1, the target last.

    A predictor is a run of columns that enter together: one for a number, several for a category.
    Predictors are ordered by width, so the plain numbers come first and one vector loop covers them.
    The prior of a model is proportional to exp(sum of its `log_odds` + `log_size_prior`[its size]).
    """

    n: float
    correlation: Floats
    starts: Ints
    forced: Bools
    log_odds: Floats
    log_size_prior: Floats

    @property
    def n_columns(self) -> int:
        return len(self.correlation) - 1

    @property
    def n_predictors(self) -> int:
        return len(self.forced)

    @property
    def most_columns(self) -> int:
        """The widest model that leaves a degree of freedom for the noise."""
        return int(min(self.n_columns, self.n - 2))

    @property
    def widths(self) -> Ints:
        return np.diff(self.starts)

    @property
    def owners(self) -> Ints:
        """The predictor of each column."""
        return np.repeat(np.arange(self.n_predictors), self.widths)

    def likeness(self) -> Floats:
        """The largest absolute correlation between the columns of each two predictors; 0 with itself."""
        likeness = np.abs(self.correlation[:-1, :-1])
        if self.n_predictors < self.n_columns:
            for axis in (0, 1):
                likeness = np.maximum.reduceat(likeness, self.starts[:-1], axis=axis)
        np.fill_diagonal(likeness, 0.0)
        return likeness


class MixturePrior(NamedTuple):
    """George and McCulloch's prior, on the scale of a `Problem`."""

    spike: Floats  # τ of each column
    slab: Floats  # cτ
    precision: Floats  # R⁻¹, or an empty matrix for the identity
    nu: Floats  # one value, or one for each size of model
    lam: Floats
    first_variance: float  # the σ² that chains start from


def model_prior(inclusion: Floats | None, forced: Bools) -> tuple[Floats, Floats]:
    """The log odds of each predictor, and the log prior weight of one model of each size.

    Without probabilities the prior is beta-binomial: every number of free predictors is equally likely,
    so a model with s of the m free predictors has weight 1 / C(m, s).
    """
    log_odds, log_size_prior = np.zeros(len(forced)), np.zeros(len(forced) + 1)
    if inclusion is None:
        free = np.arange(1.0, np.count_nonzero(~forced) + 1)
        log_size_prior[len(log_size_prior) - len(free) :] = np.cumsum(np.log(free / free[::-1]))
    else:
        log_odds[~forced] = np.log(inclusion[~forced]) - np.log1p(-inclusion[~forced])
    return log_odds, log_size_prior
