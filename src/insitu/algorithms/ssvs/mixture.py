"""The posterior under George and McCulloch's (1993) mixture of two normals, by blocked Gibbs sampling.

Their sampler draws γ given β, and so hardly moves when the two normals differ much in width. This one
has the same posterior. Beside their draws of β and σ², it takes a few correlated predictors at a time
and draws their γ with their β integrated out, from all the combinations, and then their β.
"""

import math
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import scipy.linalg  # noqa: F401 (Numba calls its LAPACK, whose threads can be limited only once loaded)
from threadpoolctl import threadpool_limits

from insitu.algorithms.ssvs.chains import Sampler, run_chains
from insitu.algorithms.ssvs.loops import Record, Tally, choose, inner, visit, whiten
from insitu.algorithms.ssvs.posterior import CHAINS, TAILS, TOP_MODELS, Posterior, Schedule, largest
from insitu.algorithms.ssvs.problem import MixturePrior, Problem
from insitu.arrays import Bools, Floats, Ints, compiled

_BLOCK_PREDICTORS, _BLOCK_COLUMNS, _PARTITIONS = 4, 12, 8
# Predictors less alike than this gain too little from sharing a block to repay its 2^size combinations.
_ALIKE = 0.3


class State(NamedTuple):
    included: Bools
    beta: Floats
    variance: Floats  # σ², in an array so that compiled code can change it
    sweeps: Ints


class Scratch(NamedTuple):
    gradient: Floats  # X'(y - Xβ)
    standard: Floats  # z = D⁻¹β
    columns: Ints  # of the block
    bits: Ints  # for each of those, its predictor's bit in a combination
    data_pull: Floats
    prior_pull: Floats
    scales: Floats
    factors: Floats  # one Cholesky factor for each combination
    weights: Floats
    log_size_prior: Floats  # given σ²
    system: Floats  # of all columns


def sample_mixture(problem: Problem, prior: MixturePrior, schedule: Schedule) -> Posterior:
    with (
        threadpool_limits(1, "blas") if problem.n_columns > 64 else nullcontext()
    ):  # SciPy's too, which Numba calls
        draws, convergence = run_chains(BlockedGibbs(problem, prior), schedule)
    inclusion, mean = np.where(problem.forced, 1.0, draws.inclusion), draws.mean
    weights = draws.state_times
    deviation = np.sqrt(np.average((draws.states - mean) ** 2, axis=0, weights=weights))
    interval = np.quantile(draws.states, TAILS, axis=0, weights=weights, method="inverted_cdf").T
    members, shares, _ = draws.models()
    best = largest(shares, TOP_MODELS)
    return Posterior(inclusion, mean, deviation, interval, members(best), shares[best], convergence)


class BlockedGibbs(Sampler):
    def __init__(self, problem: Problem, prior: MixturePrior) -> None:
        p = problem.n_columns
        self.problem, self.prior, self.state_width = problem, prior, p
        self.states_per_batch = int(np.clip(8192 // p, 32, 256))
        self.warm_up, self.fewest_draws = 100, int(np.clip(2e5 / p, 2048, 32768))
        self.most_draws = int(np.clip(2e11 / (p * (p + 500) + np.sum(problem.widths**3.0)), 1e4, 1e7))
        self.partitions = _partitions(problem)
        # Half of the chains start from the full model, as in the paper, and half from the empty one.
        self.states = [
            State(
                problem.forced | (chain % 2 == 0),
                np.zeros(p),
                np.array([prior.first_variance]),
                np.zeros(1, np.int64),
            )
            for chain in range(CHAINS)
        ]

    def advance(self, chain: int, random: np.random.Generator, record: Record, tally: Tally) -> None:
        problem, p = self.problem, self.problem.n_columns
        widest = max(_BLOCK_COLUMNS, int(problem.widths[-1]))
        scratch = Scratch(
            np.empty(p),
            np.empty(p),
            np.empty(widest, np.int64),
            np.empty(widest, np.int64),
            np.empty(widest),
            np.empty(widest),
            np.empty(p),
            np.empty((2**_BLOCK_PREDICTORS, widest + 1, widest)),
            np.empty(2**_BLOCK_PREDICTORS),
            problem.log_size_prior.copy(),
            np.empty((p, p)),
        )
        _run(problem, self.prior, self.partitions, self.states[chain], scratch, random, record, tally)


def _partitions(problem: Problem) -> Ints:
    """Several ways to put alike predictors in blocks: (way, block, member), padded with -1."""
    p, likeness, widths = problem.n_predictors, problem.likeness(), problem.widths.tolist()
    count = min(p, 4 * _BLOCK_PREDICTORS)
    nearest = np.argpartition(-likeness, count - 1, axis=1)[:, :count]
    closeness = np.take_along_axis(likeness, nearest, axis=1)
    threshold = _ALIKE if p > _BLOCK_PREDICTORS else -1.0
    neighbours = [
        [j for value, j in sorted(zip(values, row, strict=True), reverse=True) if value > threshold]
        for values, row in zip(closeness.round(6).tolist(), nearest.tolist(), strict=True)
    ]
    partitions = np.full((_PARTITIONS, p, _BLOCK_PREDICTORS), -1)
    shuffler = np.random.default_rng(0)
    for partition in partitions:
        taken: set[int] = set()
        for row, seed in zip(partition, shuffler.permutation(p).tolist(), strict=True):
            if seed in taken:
                continue
            block = [seed]
            for j in neighbours[seed]:
                fits = (
                    len(block) < _BLOCK_PREDICTORS and sum(widths[i] for i in [*block, j]) <= _BLOCK_COLUMNS
                )
                if fits and j != seed and j not in taken:
                    block.append(j)
            taken.update(block)
            row[: len(block)] = block
    return partitions


@compiled
def _run(
    problem: Problem,
    prior: MixturePrior,
    partitions: Ints,
    state: State,
    scratch: Scratch,
    random: np.random.Generator,
    record: Record,
    tally: Tally,
) -> None:
    included, beta, variance, sweeps = state
    lengths, times, inclusion, coefficients, states, state_times, signals = record
    p, strata = len(beta), len(states) // len(lengths)
    # The draw of all β costs p³, against p² for the rest, so wide problems make it less often.
    period, stale = 1 + p // 16, True
    size = 0
    for j in range(len(included)):
        size += included[j]
    for batch in range(len(lengths)):
        for draw in range(lengths[batch]):
            if signals[1]:
                return
            signals[0] += 1
            if stale or sweeps[0] % period == 0:
                _draw_beta(problem, prior, state, scratch, random)
                stale = False
            _draw_variance(problem, prior, size, state, scratch, random)
            partition = partitions[sweeps[0] % len(partitions)]
            size = _draw_blocks(problem, prior, partition, size, state, scratch, random, inclusion[batch])
            sweeps[0] += 1

            key = 0
            for j in range(len(included)):
                key ^= tally.codes[j] * included[j]
            visit(tally, key, included, 1.0, variance[0])
            times[batch] += 1
            stratum = batch * strata + draw * strata // lengths[batch]
            for j in range(p):
                coefficients[j] += beta[j]
            if state_times[stratum] == 0:
                for j in range(p):
                    states[stratum, j] = beta[j]
            state_times[stratum] += 1


@inner
def _draw_beta(
    problem: Problem, prior: MixturePrior, state: State, scratch: Scratch, random: np.random.Generator
) -> None:
    """β = D z, with z ~ N(Λ⁻¹ D X'y / σ², Λ⁻¹) for Λ = D X'X D / σ² + R⁻¹."""
    correlation, starts, beta, variance = problem.correlation, problem.starts, state.beta, state.variance[0]
    scales, system, z, gradient = scratch.scales, scratch.system, scratch.standard, scratch.gradient
    precision, p = prior.precision, len(beta)
    for j in range(len(state.included)):
        for a in range(starts[j], starts[j + 1]):
            scales[a] = prior.slab[a] if state.included[j] else prior.spike[a]
    for a in range(p):
        weight = scales[a] / variance
        for b in range(p):
            system[a, b] = weight * correlation[a, b] * scales[b]
        # Rounding must not make a singular X'X indefinite.
        system[a, a] *= 1 + p * 1e-15
        if len(precision):
            for b in range(p):
                system[a, b] += precision[a, b]
        else:
            system[a, a] += 1
    factor = np.linalg.cholesky(system)
    for a in range(p):
        value = scales[a] * correlation[p, a] / variance
        for b in range(a):
            value -= factor[a, b] * z[b]
        z[a] = value / factor[a, a]
    for a in range(p):
        z[a] += random.standard_normal()
    for a in range(p - 1, -1, -1):
        value = z[a] = z[a] / factor[a, a]
        beta[a] = scales[a] * value
        for b in range(a):
            z[b] -= factor[a, b] * value
    for a in range(p):
        value = correlation[p, a]
        for b in range(p):
            value -= correlation[a, b] * beta[b]
        gradient[a] = value


@inner
def _draw_variance(
    problem: Problem,
    prior: MixturePrior,
    size: int,
    state: State,
    scratch: Scratch,
    random: np.random.Generator,
) -> None:
    """σ² ~ InverseGamma((n - 1 + ν)/2, (|y - Xβ|² + νλ)/2).

    Where ν and λ depend on the model's size, the prior density of this σ² weighs on each size.
    """
    p, squares = len(state.beta), 1.0
    for a in range(p):
        squares -= state.beta[a] * (problem.correlation[p, a] + scratch.gradient[a])
    nu, lam = prior.nu[min(size, len(prior.nu) - 1)], prior.lam[min(size, len(prior.nu) - 1)]
    variance = (max(squares, 1e-16) + nu * lam) / (2 * random.standard_gamma((problem.n - 1 + nu) / 2))
    state.variance[0] = variance
    if len(prior.nu) > 1:
        for s in range(len(scratch.log_size_prior)):
            shape, scale = prior.nu[s] / 2, prior.nu[s] * prior.lam[s] / (2 * variance)
            density = shape * math.log(scale) - math.lgamma(shape) - scale
            scratch.log_size_prior[s] = problem.log_size_prior[s] + density


@inner
def _draw_blocks(
    problem: Problem,
    prior: MixturePrior,
    partition: Ints,
    size: int,
    state: State,
    scratch: Scratch,
    random: np.random.Generator,
    inclusion: Floats,
) -> int:
    """Draw γ and then β of each block, given the other blocks. Gives the new size of the model.

    The block's z = D⁻¹β has precision Λ = D X'X D / σ² + R⁻¹, and a linear term h from the partial
    residuals and from the prior. Integrating z out leaves the weight |Λ|^(-1/2) exp(h' Λ⁻¹ h / 2).
    """
    _, correlation, starts, forced, log_odds, _ = problem
    gradient, z, columns, bits, data_pull, prior_pull, scales, factors, weights, log_size_prior, _ = scratch
    included, beta, spike, slab, precision = (
        state.included,
        state.beta,
        prior.spike,
        prior.slab,
        prior.precision,
    )
    p, tightness, correlated = len(beta), 1 / state.variance[0], len(precision) > 0
    for block in range(len(partition)):
        members = width = required = 0
        while members < partition.shape[1] and partition[block, members] >= 0:
            j = partition[block, members]
            size -= included[j]
            required |= forced[j] << members
            for column in range(starts[j], starts[j + 1]):
                columns[width], bits[width], z[column] = column, 1 << members, 0.0
                width += 1
            members += 1
        if members == 0:
            continue
        for a in range(width):
            data_pull[a], prior_pull[a] = gradient[columns[a]], 0.0
            for b in range(width):
                data_pull[a] += correlation[columns[a], columns[b]] * beta[columns[b]]
            for b in range(len(precision)):
                prior_pull[a] -= precision[columns[a], b] * z[b]

        combinations, best, total = 1 << members, -np.inf, 0.0
        for combination in range(combinations):
            weights[combination] = -np.inf
            if combination & required != required:
                continue
            factor = factors[combination]
            for a in range(width):
                scales[a] = slab[columns[a]] if combination & bits[a] else spike[columns[a]]
                for b in range(a + 1):
                    factor[a, b] = tightness * scales[a] * scales[b] * correlation[columns[a], columns[b]]
                    factor[a, b] += precision[columns[a], columns[b]] if correlated else 1.0 * (a == b)
                factor[a, a] *= 1 + 1e-14
                factor[width, a] = tightness * scales[a] * data_pull[a] + prior_pull[a]
            weight, chosen, determinant = whiten(factor, width, 0.0) / 2, size, 1.0
            for a in range(width):
                determinant *= factor[a, a]
                if a % 8 == 7 or a == width - 1:
                    weight, determinant = weight + math.log(determinant), 1.0
            for member in range(members):
                if combination >> member & 1:
                    weight, chosen = weight + log_odds[partition[block, member]], chosen + 1
            weights[combination] = weight + log_size_prior[chosen]
            best = max(best, weights[combination])
        for combination in range(combinations):
            weights[combination] = math.exp(weights[combination] - best)
            total += weights[combination]

        drawn = choose(weights, combinations, random.random() * total)
        for member in range(members):
            j, share = partition[block, member], 0.0
            for combination in range(combinations):
                share += weights[combination] * (combination >> member & 1)
            inclusion[j] += share / total
            included[j] = drawn >> member & 1
            size += included[j]
        for a in range(width - 1, -1, -1):
            column, value = columns[a], factors[drawn, width, a] + random.standard_normal()
            for b in range(a + 1, width):
                value -= factors[drawn, b, a] * z[columns[b]]
            z[column] = value * factors[drawn, a, a]
            change = z[column] * (slab[column] if drawn & bits[a] else spike[column]) - beta[column]
            beta[column] += change
            for b in range(p):
                gradient[b] -= change * correlation[column, b]
    return size
