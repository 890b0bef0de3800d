"""The mixture prior, from the user's settings in the units of the data."""

from typing import TYPE_CHECKING

import numpy as np

from insitu.algorithms.ssvs.candidates import Candidates
from insitu.algorithms.ssvs.problem import SINGULAR, MixturePrior, Problem
from insitu.arrays import Floats, Ints
from insitu.errors import DataError, ParameterError, listing

if TYPE_CHECKING:
    from insitu.algorithms.ssvs.model import SSVS

DEFAULT_C, DEFAULT_SE_RATIO = 100.0, 10.0


def needs_least_squares(model: "SSVS") -> bool:
    return (model.tau is None and model.delta is None) or model.prior_correlation == "design"


def mixture_prior(model: "SSVS", candidates: Candidates, problem: Problem, features: Ints) -> MixturePrior:
    owners, lengths = candidates.owners[features], candidates.lengths
    nu, lam = _noise_prior(model, len(candidates.offered))
    freedom = problem.n - 1 - len(features)
    pivots = candidates.residuals(np.append(features, candidates.matrix.width))
    is_exact = pivots[-1] <= SINGULAR or np.count_nonzero(pivots > SINGULAR) >= problem.n
    if needs_least_squares(model) and (is_exact or freedom < 1):
        raise DataError(
            "se_ratio and prior_correlation='design' need the standard errors of the full regression, but it "
            "fits exactly or has too few rows. Use prior='g', or give tau (or delta), nu and lam."
        )
    if is_exact and not nu.all():
        raise DataError(
            "The predictors can fit the target exactly, so with nu=0 the noise has no posterior. "
            "Use prior='g', or give nu and lam."
        )
    variance = 1 / problem.n if is_exact else float(pivots[-1]) / max(freedom, 1)

    c, to_standard = candidates.each("c", model.c, DEFAULT_C)[owners], lengths[features] / lengths[-1]
    if model.tau is not None:
        spike = candidates.each("tau", model.tau)[owners] * to_standard
    elif model.delta is not None:
        # The two densities cross at ±delta.
        crossing = np.sqrt(2 * np.log(c) * c**2 / (c**2 - 1))
        spike = candidates.each("delta", model.delta)[owners] / crossing * to_standard
    else:
        ratio = candidates.each("se_ratio", model.se_ratio or DEFAULT_SE_RATIO, DEFAULT_SE_RATIO)[owners]
        spike = np.sqrt(variance * _inflation(problem)) / ratio
    if not (c * spike < 1e15).all():
        raise ParameterError("c × tau is over 1e15 times any coefficient that the data could show. Lower it.")
    precision = _prior_precision(model, candidates, problem, features)
    return MixturePrior(spike, c * spike, precision, nu, lam / lengths[-1] ** 2, variance)


def _inflation(problem: Problem) -> Floats:
    """The diagonal of (X'X)⁻¹."""
    return np.linalg.inv(problem.correlation[:-1, :-1]).diagonal().astype(np.float64)


def _noise_prior(model: "SSVS", n_predictors: int) -> tuple[Floats, Floats]:
    """ν and λ: one of each, or one of each for every size of model."""
    nu, lam = (np.array(value, float, ndmin=1) for value in (model.nu, model.lam or 0.0))
    if nu.any() and model.lam is None:
        raise ParameterError("With nu above 0, give lam too: your estimate of the noise's variance.")
    if len(nu) == len(lam) == 1:
        return nu, lam
    if not {len(nu), len(lam)} <= {1, n_predictors + 1}:
        raise ParameterError(
            f"nu and lam need one value, or one for each model size from 0 to {n_predictors}."
        )
    if not nu.all():
        raise ParameterError("When nu or lam depends on the model's size, every nu must be above 0.")
    return nu * np.ones(n_predictors + 1), lam * np.ones(n_predictors + 1)


def _prior_precision(model: "SSVS", candidates: Candidates, problem: Problem, features: Ints) -> Floats:
    """R⁻¹, or an empty matrix for the identity."""
    given, names = model.prior_correlation, candidates.matrix.names
    if given is None:
        return np.zeros((0, 0))
    if given == "design":
        # R is (X'X)⁻¹ scaled to a unit diagonal.
        scale = np.sqrt(_inflation(problem))
        return np.asarray(problem.correlation[:-1, :-1] * np.outer(scale, scale))
    if len(given) != len(names) or any(len(row) != len(names) for row in given):
        raise ParameterError(f"prior_correlation needs a row and a column for each of {listing(names)}.")
    matrix = np.array(given, float)
    is_symmetric = np.allclose(matrix, matrix.T) and np.allclose(matrix.diagonal(), 1)
    if not is_symmetric or np.linalg.eigvalsh(matrix)[0] < 1e-10:
        raise ParameterError(
            "prior_correlation must be symmetric and positive definite, with 1 on its diagonal."
        )
    return np.ascontiguousarray(np.linalg.inv(matrix[np.ix_(features, features)]), np.float64)
