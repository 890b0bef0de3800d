"""The g-prior posterior by weighted tempered Gibbs sampling (Zanella and Roberts, 2019).

Every draw flips one predictor j, chosen at the rate pace_j (p_j + ε) / P(γ_j as it is | the others), where
p_j is its conditional probability of inclusion. A draw counts with weight 1 / (the sum of the rates).
Even a strong predictor is taken out now and then, and a rival can then take its place, which is how the
chain crosses between correlated predictors. Averaging the p_j, not the γ_j, gives the estimates.
"""

import math
from typing import NamedTuple

import numpy as np

from insitu.algorithms.ssvs.basis import Basis, add_column, blank_basis, remove_column, solve
from insitu.algorithms.ssvs.chains import Sampler, run_chains
from insitu.algorithms.ssvs.loops import Record, Tally, choose, inner, visit, whiten
from insitu.algorithms.ssvs.posterior import CHAINS, TOP_MODELS, Posterior, Schedule, largest
from insitu.algorithms.ssvs.problem import SINGULAR, Problem
from insitu.algorithms.ssvs.zellner import spread
from insitu.arrays import Bools, Floats, Ints, compiled

# The total rate at which predictors are tried whatever their odds: ε is this over their number.
_EXPLORATION = 5.0
_SLOWEST_PACE = 0.03
_IMPOSSIBLE = -1e300


class Target(NamedTuple):
    """The problem and its prior, in the form that compiled code takes."""

    n: float
    g: float
    correlation: Floats
    starts: Ints
    owners: Ints
    log_odds: Floats
    log_size_prior: Floats
    singles: int
    most_columns: int


class Scratch(NamedTuple):
    flips: Floats  # per predictor: the log odds of flipping it
    rates: Floats
    conditional: Floats
    slopes: Floats  # per slot
    inflation: Floats
    block: Floats  # the cross-products of one category
    gathered: Floats


def sample_models(problem: Problem, g: float, schedule: Schedule) -> Posterior:
    draws, convergence = run_chains(TemperedGibbs(problem, g), schedule)
    inclusion, mean = np.where(problem.forced, 1.0, draws.inclusion), g / (1 + g) * draws.mean
    deviation, interval = spread(problem, g, draws.states > 0, draws.state_times, inclusion, mean)
    # The ratios between models are known exactly, so only the total of the best ones is estimated.
    members, shares, scores = draws.models()
    best = largest(scores, 10 * TOP_MODELS)
    relative = np.exp(scores[best] - scores[best[0]])
    probabilities = (relative * min(shares[best].sum(), 1.0) / relative.sum())[:TOP_MODELS]
    best, probabilities = best[:TOP_MODELS][probabilities > 0], probabilities[probabilities > 0]
    return Posterior(inclusion, mean, deviation, interval, members(best), probabilities, convergence)


class TemperedGibbs(Sampler):
    def __init__(self, problem: Problem, g: float) -> None:
        p, widths = problem.n_predictors, problem.widths
        self.problem, self.state_width = problem, p
        self.states_per_batch = int(np.clip(2048 // p, 12, 128))
        self.warm_up = 200 + 2 * p
        # Enough for every predictor to be tried several times, since some only count in pairs.
        self.fewest_draws = 2048 + 16 * p
        self.most_draws = int(np.clip(4e9 / (problem.n_columns + np.sum(widths**3.0) / 50), 1e4, 2e7))
        self.target = Target(
            float(problem.n),
            float(g),
            problem.correlation,
            problem.starts,
            problem.owners,
            problem.log_odds,
            problem.log_size_prior,
            int(np.count_nonzero(widths == 1)),
            problem.most_columns,
        )
        self.included = [problem.forced.copy() for _ in range(CHAINS)]
        self.rivalry = np.maximum(problem.likeness().max(axis=1) ** 4, _SLOWEST_PACE)
        self.tune(np.ones(p))

    def tune(self, inclusion: Floats, errors: Floats | None = None) -> None:
        """Spend flips where the errors are largest.

        Until those are known, spare only a predictor that is always in and that no other resembles.
        """
        if errors is None or not errors.any():
            pace = np.minimum(self.rivalry + 10 * (1 - inclusion), 1.0)
        else:
            pace = np.maximum(errors / errors.max(), _SLOWEST_PACE)
        self.pace = pace * ~self.problem.forced

    def advance(self, chain: int, random: np.random.Generator, record: Record, tally: Tally) -> None:
        problem, most, widest = self.problem, self.problem.most_columns, int(self.problem.widths[-1])
        scratch = Scratch(
            np.empty(problem.n_predictors),
            np.empty(problem.n_predictors),
            np.empty(problem.n_predictors),
            np.empty(most),
            np.empty(most),
            np.empty((widest + 1, widest)),
            np.empty((widest, most)),
        )
        basis = blank_basis(problem.n_columns, most)
        _run(self.target, self.pace, self.included[chain], basis, scratch, random, record, tally)


@compiled
def _run(
    target: Target,
    pace: Floats,
    included: Bools,
    basis: Basis,
    scratch: Scratch,
    random: np.random.Generator,
    record: Record,
    tally: Tally,
) -> None:
    n, g, correlation, starts, _, log_odds, log_size_prior, _, _ = target
    lengths, times, inclusion, coefficients, states, state_times, signals = record
    flips, rates, conditional, slopes, inflation, _, _ = scratch
    variances, columns, codes = basis.variances, basis.columns, tally.codes
    p, strata = len(included), len(states) // len(lengths)
    # Plain zeros would be typed as literals, and every function that takes them compiled twice.
    k = size = key = fresh_for = p - p
    log_prior = 0.0
    for batch in range(len(lengths)):
        for draw in range(lengths[batch]):
            if signals[1]:
                return
            signals[0] += 1
            if fresh_for == 0:
                # Start afresh now and then, so that rounding errors cannot pile up.
                for j in range(len(variances)):
                    variances[j], basis.covariances[j] = 1.0, correlation[len(variances) - 1, j]
                k, size, key, log_prior = 0, 0, 0, 0.0
                for j in range(p):
                    if included[j]:
                        size, key, log_prior = size + 1, key ^ codes[j], log_prior + log_odds[j]
                        for column in range(starts[j], starts[j + 1]):
                            add_column(basis, k, correlation, column)
                            k += 1
                fresh_for = 1000 + 20 * k
            fresh_for -= 1

            solve(basis, k, slopes, inflation)
            _flip_odds(target, included, basis, k, size, scratch)
            total, time = _rates(flips, included, pace, rates, conditional)

            times[batch] += time
            for j in range(p):
                inclusion[batch, j] += time * conditional[j]
            for slot in range(k):
                coefficients[columns[slot]] += time * slopes[slot]
            misfit = math.log((1 + g * max(variances[len(variances) - 1], 0.0)) / (1 + g))
            score = log_prior + log_size_prior[size] - (n - 1) / 2 * misfit - k / 2 * math.log1p(g)
            visit(tally, key, included, time, score)
            # Each stretch of draws keeps one of its models, chosen in proportion to time.
            stratum = batch * strata + draw * strata // lengths[batch]
            state_times[stratum] += time
            if random.random() * state_times[stratum] <= time:
                for j in range(p):
                    states[stratum, j] = included[j]

            if total == 0:
                continue
            j = choose(rates, p, random.random() * total)
            for column in range(starts[j], starts[j + 1]):
                if included[j]:
                    remove_column(basis, k, column)
                    k -= 1
                else:
                    add_column(basis, k, correlation, column)
                    k += 1
            sign = -1 if included[j] else 1
            included[j] = not included[j]
            size, key, log_prior = size + sign, key ^ codes[j], log_prior + sign * log_odds[j]


@inner
def _flip_odds(target: Target, included: Bools, basis: Basis, k: int, size: int, scratch: Scratch) -> None:
    """The log posterior odds of flipping each predictor.

    Adding w columns that explain a further share e of the target multiplies the evidence by
    (1 + g)^(-w/2) (1 - e / m)^(-(n - 1)/2), where m = 1/g + 1 - R². Removing them has e and w negative.
    """
    n, g, _, starts, owners, log_odds, log_size_prior, singles, most_columns = target
    variances, covariances, columns = basis.variances, basis.covariances, basis.columns
    flips, slopes, inflation = scratch.flips, scratch.slopes, scratch.inflation
    p = len(included)
    unexplained = max(variances[len(variances) - 1], 0.0)
    misfit, power, penalty = 1 / g + unexplained, (n - 1) / 2, math.log1p(g) / 2
    grow = log_size_prior[min(size + 1, p)] - log_size_prior[size]
    shrink = log_size_prior[max(size - 1, 0)] - log_size_prior[size]

    # -log(1 - e/m) = 2 artanh(z) for z = e / (2m - e). Its series vectorises, where a call to log does not.
    floor = SINGULAR if k < most_columns else np.inf
    large = 0
    for j in range(singles):
        square = min(covariances[j] ** 2, unexplained * variances[j])
        z = square / (2 * misfit * variances[j] - square)
        s = z * z
        series = z * (1 + s * (1 / 3 + s * (1 / 5 + s * (1 / 7 + s * (1 / 9 + s * (1 / 11))))))
        possible = variances[j] > floor
        flips[j] = 2 * power * series + log_odds[j] + grow - penalty if possible else _IMPOSSIBLE
        large += possible & (z > 0.1)
    if large:
        for j in range(singles):
            if variances[j] > floor and covariances[j] ** 2 > 0.18 * misfit * variances[j]:
                explained = min(covariances[j] ** 2 / variances[j], unexplained)
                flips[j] = -power * math.log1p(-explained / misfit) + log_odds[j] + grow - penalty
    for slot in range(k):
        j = owners[columns[slot]]
        if j < singles:
            explained = slopes[slot] ** 2 / inflation[slot]
            flips[j] = -power * math.log1p(explained / misfit) - log_odds[j] + shrink + penalty

    for j in range(singles, p):
        width = starts[j + 1] - starts[j]
        flips[j] = _IMPOSSIBLE
        if included[j] or k + width <= most_columns:
            explained = _explained_by_category(
                target.correlation, starts[j], width, included[j], basis, k, scratch
            )
            if included[j]:
                flips[j] = (
                    -power * math.log1p(max(explained, 0.0) / misfit) - log_odds[j] + shrink + width * penalty
                )
            elif explained >= 0:
                explained = min(explained, unexplained)
                flips[j] = -power * math.log1p(-explained / misfit) + log_odds[j] + grow - width * penalty


@inner
def _explained_by_category(
    correlation: Floats, first: int, width: int, included: bool, basis: Basis, k: int, scratch: Scratch
) -> float:
    """b' A⁻¹ b, or -1 if A is singular.

    Inside the model, b is the category's slopes and A their block of (X'X)⁻¹. Outside it, b and A are
    the cross-products of the category's residuals, with the target's and with each other.
    """
    products, recipes, _, covariances, _, slots = basis
    block, gathered = scratch.block, scratch.gathered
    for a in range(width):
        column = first + a
        for i in range(k):
            gathered[a, i] = recipes[i, slots[column]] if included else products[i, column]
        block[width, a] = scratch.slopes[slots[column]] if included else covariances[column]
        for b in range(a + 1):
            product = 0.0
            for i in range(k):
                product += gathered[a, i] * gathered[b, i]
            block[a, b] = product if included else correlation[column, first + b] - product
    return whiten(block, width, 0.0 if included else SINGULAR)


@inner
def _rates(
    flips: Floats, included: Bools, pace: Floats, rates: Floats, conditional: Floats
) -> tuple[float, float]:
    """Fill in the rates and the conditional probabilities. Gives the rates' sum and the draw's weight.

    Odds can pass e^1,000,000 on a long table, so all rates are then divided by the largest odds.
    """
    p = len(flips)
    huge = 0
    for j in range(p):
        huge += (flips[j] > 30) & (pace[j] > 0)
    shift = 0.0
    if huge:
        for j in range(p):
            if flips[j] > shift and pace[j] > 0:
                shift = flips[j]
    stay, epsilon, total = math.exp(-min(shift, 200.0)), min(_EXPLORATION / p, 0.5), 0.0
    for j in range(p):
        # exp(x) = exp(x / 256)^256, which vectorises and is right to about ten digits.
        x = min(max(flips[j] - shift, -64.0), 64.0) / 256
        flip = 1 / 24 + x * (1 / 120 + x * (1 / 720 + x * (1 / 5040 + x * (1 / 40320 + x * (1 / 362880)))))
        flip = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * flip)))
        for _ in range(8):
            flip *= flip
        inside, either = stay if included[j] else flip, stay + flip
        conditional[j] = inside / either
        rate = pace[j] * (inside + epsilon * either) if flips[j] > _IMPOSSIBLE else 0.0
        rates[j] = rate
        total += rate
    return total, stay / total if total > 0 else 1.0
