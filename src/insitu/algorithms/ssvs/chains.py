"""Running several chains at once, until their inclusion probabilities can be trusted."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from insitu import progress
from insitu.algorithms.ssvs.loops import SLOTS, Record, Tally
from insitu.algorithms.ssvs.posterior import CHAINS, LARGEST_GAP, TOLERANCE, Convergence, Schedule, resample
from insitu.algorithms.ssvs.problem import Problem
from insitu.arrays import Bools, Floats, Ints
from insitu.threads import cores

_BATCHES = 16
# Chains this far apart have not all found the posterior, so what they drew is only more warm-up.
_LOST = 0.25
# With few predictors draws are cheap, so the run aims well inside the tolerance.
_FEW_PREDICTORS, _FINE_TOLERANCE = 40, 0.002


class Sampler(ABC):
    """The states of `CHAINS` Markov chains, and the way to advance one."""

    problem: Problem
    warm_up: int  # draws of each chain that are thrown away
    fewest_draws: int
    most_draws: int
    state_width: int
    states_per_batch: int

    @abstractmethod
    def advance(self, chain: int, random: np.random.Generator, record: Record, tally: Tally) -> None:
        """Make the draws that the record asks for, without holding the interpreter lock."""

    def tune(self, inclusion: Floats, errors: Floats | None = None) -> None:  # noqa: B027
        """Learn from the estimates so far, in a way that keeps the stationary distribution."""


class Draws:
    """The batches of all chains since warm-up. Arrays are indexed by chain, then batch."""

    def __init__(self, sampler: Sampler, codes: Ints) -> None:
        self.count, self.forced = 0, sampler.problem.forced
        self.times = np.zeros((CHAINS, 0))
        self.sums = np.zeros((CHAINS, 0, len(codes)))
        self.coefficients = np.zeros(sampler.problem.n_columns)
        self.states, self.state_times = np.zeros((0, sampler.state_width)), np.zeros(0)
        self.tallies = [
            Tally(
                codes,
                np.zeros(SLOTS, np.int64),
                np.zeros(SLOTS),
                np.zeros(SLOTS),
                np.zeros((SLOTS, len(codes)), np.bool_),
            )
            for _ in range(CHAINS)
        ]

    def add(self, records: list[Record]) -> None:
        self.count += sum(int(record.lengths.sum()) for record in records)
        self.times = np.hstack([self.times, np.stack([record.times for record in records])])
        self.sums = np.hstack([self.sums, np.stack([record.inclusion for record in records])])
        self.sums[:, :, self.forced] = self.times[:, :, None]
        self.coefficients += sum(record.coefficients for record in records)
        self.states = np.vstack([self.states, *(record.states for record in records)])
        self.state_times = np.hstack([self.state_times, *(record.state_times for record in records)])
        if self.times.shape[1] == 2 * _BATCHES:
            self.times = self.times[:, ::2] + self.times[:, 1::2]
            self.sums = self.sums[:, ::2] + self.sums[:, 1::2]
            kept, self.state_times = resample(self.state_times, len(self.state_times) * 2 // 3)
            self.states = self.states[kept]

    @property
    def inclusion(self) -> Floats:
        return np.asarray(np.minimum(self.sums.sum(axis=(0, 1)) / self.times.sum(), 1.0))

    @property
    def mean(self) -> Floats:
        return np.asarray(self.coefficients / self.times.sum())

    def convergence(self) -> Convergence:
        """Monte Carlo errors by batch means, for a ratio of sums.

        Batches that are short beside a chain's memory resemble their neighbours and understate the error.
        With correlation r between neighbours, the variance is therefore raised by (1 + r) / (1 - r).
        """
        inclusion = self.inclusion
        residuals = (self.sums - self.times[:, :, None] * inclusion) / self.times.sum()
        squares = np.einsum("cbj,cbj->j", residuals, residuals)
        neighbours = np.einsum("cbj,cbj->j", residuals[:, 1:], residuals[:, :-1])
        memory = np.clip(neighbours / (squares + 1e-300), 0.0, 0.9)
        errors = np.sqrt(squares * (1 + memory) / (1 - memory) * self.times.size / (self.times.size - 1))
        history = self.sums.cumsum(axis=1) / self.times.cumsum(axis=1)[:, :, None]
        gap = float(np.abs(history[:, -1] - inclusion).max())
        converged = bool(errors.max() <= TOLERANCE and gap <= LARGEST_GAP)
        return Convergence(self.count, errors, gap, converged, history)

    def models(self) -> tuple[Callable[[Ints], Bools], Floats, Floats]:
        """The models in the tallies: a way to look up their members, their shares of time, their scores."""
        times = np.concatenate([tally.times for tally in self.tallies])
        used = np.flatnonzero(times)
        keys = np.concatenate([tally.keys for tally in self.tallies])[used]
        _, first, model = np.unique(keys, return_index=True, return_inverse=True)
        places = used[first]

        def members(models: Ints) -> Bools:
            return np.array([self.tallies[at // SLOTS].models[at % SLOTS] for at in places[models].tolist()])

        scores = np.concatenate([tally.scores for tally in self.tallies])[places]
        return members, np.bincount(model, times[used]) / self.times.sum(), scores


def run_chains(sampler: Sampler, schedule: Schedule) -> tuple[Draws, Convergence]:
    """Warm up, then draw: `n_draws` in all if that is given, or else until convergence or the cap.

    Each chain has its own random stream, so the result depends on the seed and not on the cores.
    """
    problem = sampler.problem
    source, *randoms = np.random.default_rng(schedule.seed).spawn(CHAINS + 1)
    codes = source.integers(2**63, size=problem.n_predictors)
    cap = schedule.n_draws or schedule.max_draws or sampler.most_draws
    aim = _FINE_TOLERANCE if problem.n_predictors <= _FEW_PREDICTORS else TOLERANCE
    made, expected = 0, CHAINS * sampler.warm_up + (schedule.n_draws or sampler.fewest_draws)

    def extend(draws: Draws, count: int, batches: int) -> Draws:
        nonlocal made
        lengths = np.diff(np.arange(CHAINS * batches + 1) * count // (CHAINS * batches)).reshape(CHAINS, -1)
        records = [_blank_record(sampler, row) for row in lengths]
        running = [
            pool.submit(sampler.advance, chain, randoms[chain], records[chain], draws.tallies[chain])
            for chain in range(CHAINS)
        ]
        try:
            while wait(running, timeout=0.1).not_done:
                progress.report("Sampling", (made + sum(int(one.signals[0]) for one in records)) / expected)
        finally:
            for record in records:
                record.signals[1] = 1
        for future in running:
            future.result()
        made += count
        progress.report("Sampling", made / expected)
        draws.add(records)
        return draws

    with ThreadPoolExecutor(min(CHAINS, cores())) as pool:
        sampler.tune(extend(Draws(sampler, codes), CHAINS * sampler.warm_up, 1).inclusion)
        cap += made
        step = schedule.n_draws or min(sampler.fewest_draws, cap - made)
        draws = extend(Draws(sampler, codes), step, _BATCHES)
        while True:
            convergence = draws.convergence()
            step = draws.count // draws.times.shape[1] * _BATCHES // 2
            if (convergence.converged and convergence.errors.max() <= aim) or made + step > cap:
                return draws, convergence
            sampler.tune(draws.inclusion, convergence.errors)
            # Errors shrink as the square root of the draws.
            missing = draws.count * ((convergence.errors.max() / aim) ** 2 - 1)
            expected = min(made + max(int(missing), step), cap)
            if convergence.gap > _LOST and made + 2 * draws.count <= cap:
                draws = extend(Draws(sampler, codes), 2 * draws.count, _BATCHES)
            else:
                extend(draws, step, _BATCHES // 2)


def _blank_record(sampler: Sampler, lengths: Ints) -> Record:
    batches, states = len(lengths), len(lengths) * sampler.states_per_batch
    return Record(
        lengths,
        np.zeros(batches),
        np.zeros((batches, sampler.problem.n_predictors)),
        np.zeros(sampler.problem.n_columns),
        np.zeros((states, sampler.state_width)),
        np.zeros(states),
        np.zeros(2, np.int64),
    )
