"""The stored result of variable selection, in the units and the order of the table."""

import numpy as np

from insitu.algorithms.regressor import HasLine, Line
from insitu.algorithms.ssvs.candidates import Candidates
from insitu.algorithms.ssvs.posterior import CHAINS, Convergence, Posterior, largest
from insitu.algorithms.ssvs.problem import Problem
from insitu.arrays import Floats, Ints
from insitu.records import Record, require

_WATCHED, _RIVALS = 6, 5
# Predictors are rivals when they are this correlated, and neither is clearly in or clearly out.
_ALIKE, _UNDECIDED = 0.8, 0.1


class Chains(Record, frozen=True):
    draws: int
    gap: float
    converged: bool
    watched: tuple[int, ...]
    """The predictors with the largest Monte Carlo errors."""
    history: Floats
    """Their running estimates, at even steps: (predictor, chain, step)."""

    def __post_init__(self) -> None:
        require(
            self.history.ndim == 3 and self.history.shape[:2] == (len(self.watched), CHAINS), "sizes differ"
        )


class Selection(HasLine, frozen=True):
    """Predictors are the design's columns, and are referred to by position."""

    n: float
    owners: tuple[int, ...]
    """The predictor of each feature."""
    forced: tuple[int, ...]
    inclusion: Floats
    errors: Floats
    spread: Floats
    """Each feature's standard deviation."""
    deviation: Floats
    interval: Floats
    top_models: tuple[tuple[tuple[int, ...], float], ...]
    rivals: tuple[tuple[int, int, float], ...]
    """Pairs of predictors that share their evidence, and their absolute correlation."""
    set_aside: tuple[tuple[int, str], ...]
    """Features that took no part, and why."""
    chains: Chains | None
    """None when every model was enumerated."""

    def __post_init__(self) -> None:
        width, count = len(self.line.coef), self.inclusion.size
        require(self.inclusion.shape == self.errors.shape == (count,), "each predictor needs a probability")
        require(self.spread.shape == self.deviation.shape == (width,) == (len(self.owners),), "sizes differ")
        require(self.interval.shape == (width, 2), "each feature needs an interval")
        predictors = [*self.owners, *self.forced, *(self.chains.watched if self.chains else ())]
        predictors += [j for model, _ in self.top_models for j in model] + [
            j for r in self.rivals for j in r[:2]
        ]
        require(all(0 <= j < count for j in predictors), "a predictor is out of range")
        require(all(0 <= j < width for j, _ in self.set_aside), "a feature is out of range")


def selection_of(
    candidates: Candidates, problem: Problem, features: Ints, predictors: Ints, posterior: Posterior
) -> Selection:
    matrix, lengths, run = candidates.matrix, candidates.lengths, posterior.convergence

    def per_feature(values: Floats) -> Floats:
        whole = np.zeros((matrix.width, *values.shape[1:]))
        whole[features] = (values.T * (lengths[-1] / lengths[features])).T
        return whole

    def per_predictor(values: Floats | float) -> Floats:
        whole = np.zeros(len(candidates.names))
        whole[predictors] = values
        return whole

    def positions(chosen: Ints) -> tuple[int, ...]:
        return tuple(sorted(predictors[chosen].tolist()))

    models = (positions(np.flatnonzero(model)) for model in posterior.top_models)
    return Selection(
        Line.through_the_means(matrix, per_feature(posterior.mean) + 0.0),
        matrix.n,
        tuple(matrix.owners),
        positions(np.flatnonzero(problem.forced)),
        per_predictor(posterior.inclusion),
        per_predictor(run.errors * ~problem.forced if run else 0.0),
        lengths[:-1] / np.sqrt(matrix.n),
        per_feature(posterior.deviation),
        per_feature(posterior.interval),
        tuple(zip(models, posterior.top_probabilities.tolist(), strict=True)),
        _rivals(problem, predictors, posterior.inclusion),
        tuple(sorted(candidates.set_aside.items())),
        None if run is None else _chains(run, predictors),
    )


def _chains(run: Convergence, predictors: Ints) -> Chains:
    watched = largest(run.errors, _WATCHED)
    history = run.history[:, :, watched].transpose(2, 0, 1).round(5)
    return Chains(run.draws, run.gap, run.converged, tuple(predictors[watched].tolist()), history)


def _rivals(problem: Problem, predictors: Ints, inclusion: Floats) -> tuple[tuple[int, int, float], ...]:
    undecided = np.flatnonzero((np.minimum(inclusion, 1 - inclusion) > _UNDECIDED) & (problem.widths == 1))
    # Predictors of one column come first, so their numbers are their columns'.
    likeness = np.triu(np.abs(problem.correlation[np.ix_(undecided, undecided)]), 1)
    pairs = [divmod(int(at), len(undecided)) for at in largest(likeness.ravel(), _RIVALS)]
    names = predictors[undecided].tolist()
    return tuple((names[a], names[b], float(likeness[a, b])) for a, b in pairs if likeness[a, b] > _ALIKE)
