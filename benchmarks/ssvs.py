"""Variable selection beside R's BoomSpikeSlab, and as the predictors grow.

The peer needs `Rscript` on the PATH (or named by RSCRIPT), with the BoomSpikeSlab package.
"""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import combinations
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa

import insitu
from benchmarks.data import in_duckdb, standard
from benchmarks.harness import Bench, timed
from insitu.algorithms.ssvs.chains import run_chains
from insitu.algorithms.ssvs.posterior import Schedule
from insitu.algorithms.ssvs.problem import Problem, model_prior
from insitu.algorithms.ssvs.tempered import TemperedGibbs
from insitu.arrays import Floats

AGREEMENT, EXPECTED_SIZE = 0.02, 10
# BoomSpikeSlab gives the same chain for many small seeds.
SEEDS = (123_456_789, 987_654_321, 1_357_924_680)

Timed = tuple[float, Floats]
"""The seconds of a run, and its inclusion probabilities."""


def graded(rows: int, width: int, correlation: float) -> pa.Table:
    """Neighbours are correlated, and ten effects range from doubtful (t = 2) to certain (t = 30)."""
    random = np.random.default_rng(0)
    x = random.normal(size=(width, rows))
    for j in range(1, width):
        x[j] = correlation * x[j - 1] + np.sqrt(1 - correlation**2) * x[j]
    chosen = random.choice(width, min(10, width), replace=False)
    y = np.geomspace(2, 30, len(chosen)) / np.sqrt(rows) @ x[chosen] + random.normal(size=rows)
    return pa.table({f"x{j}": column for j, column in enumerate(x)} | {"y": y})


def against_boom(bench: Bench) -> None:
    if (rscript := shutil.which(os.environ.get("RSCRIPT", "Rscript"))) is None:
        bench.verdict("SSVS: Rscript was not found, so there is no peer", False)
        return
    for rows, width, correlation, required in ((10_000, 100, 0.9, 10), (1000, 500, 0.5, 5)):
        tables = {
            "standard": standard(rows, width).drop_columns("label"),
            "graded effects": graded(rows, width, 0),
            f"graded effects, correlation {correlation}": graded(rows, width, correlation),
        }
        for kind, table in tables.items():
            if bench.wants(title := f"SSVS {rows:,} x {width}, {kind}"):
                with _boom(rscript, table) as theirs:
                    _race(bench, title, table, theirs, required)


def _race(
    bench: Bench, title: str, table: pa.Table, boom: Callable[[bool, int, int], Timed], required: float
) -> None:
    """Each sampler starts from the cross-products, and runs just long enough for its runs to agree."""
    summary, width = insitu.summarize(table), table.num_columns - 1
    free, rows = np.zeros(width, bool), table.num_rows
    prior = model_prior(np.full(width, EXPECTED_SIZE / width), free)
    problem = Problem(rows, np.corrcoef(table.columns), np.arange(width + 1), free, *prior)

    def ours(draws: int, seed: int) -> Timed:
        return timed(
            lambda: run_chains(TemperedGibbs(problem, rows), Schedule(draws, seed=seed))[0].inclusion
        )

    def whole_fit(seed: int) -> Timed:
        model = insitu.SSVS(inclusion=EXPECTED_SIZE / width, random_state=seed)
        return timed(lambda: model.fit(summary, "y").inclusion_probabilities_)

    reference = whole_fit(0)[1]
    _, draws, mine = _long_enough(ours, 128)
    # The peer has two samplers, and races with the one that agrees sooner.
    plain = _long_enough(partial(boom, False), 16)
    adaptive = _long_enough(partial(boom, True), 16, plain[0])
    theirs, (_, sweeps, peers) = (
        partial(boom, adaptive[0] < plain[0]),
        min(plain, adaptive, key=lambda r: r[0]),
    )
    laps = [
        (ours(draws, seed)[0], whole_fit(seed)[0], theirs(sweeps, seed)[0] - theirs(1, seed)[0])
        for seed in range(SEEDS[0], SEEDS[0] + bench.repeats)
    ]
    sampler, default, peer = map(median, zip(*laps, strict=True))
    print(
        f"{title}: insitu {sampler:.4f} s for {draws:,} draws; a whole default fit {default:.4f} s",
        flush=True,
    )
    gaps = [np.abs(answer - reference).max() for answer in (mine, peers)]
    bench.verdict(f"  off the default fit by {gaps[0]:.3f}, and the peer by {gaps[1]:.3f}", max(gaps) < 0.05)
    bench.verdict(
        f"  BoomSpikeSlab: {peer:.3f} s for {sweeps:,} sweeps; insitu is {peer / sampler:.1f}x faster "
        f"(required {required}x), and its whole fit {peer / default:.1f}x",
        peer / sampler >= required,
    )


def _long_enough(
    run: Callable[[int, int], Timed], length: int, patience: float = np.inf
) -> tuple[float, int, Floats]:
    """Double the length until the median pair of runs agrees. Gives the seconds, length and answer."""
    while True:
        times, answers = zip(*(run(length, seed) for seed in SEEDS), strict=True)
        gaps = [np.abs(one - other).max() for one, other in combinations(answers, 2)]
        # Runs that are identical share a chain, or are too short to have moved: neither is agreement.
        if min(gaps) > 0 and median(gaps) <= AGREEMENT:
            return median(times), length, np.mean(answers, axis=0)
        if 2 * median(times) > patience * 1.2:
            return np.inf, length, np.mean(answers, axis=0)
        length *= 2


@contextmanager
def _boom(rscript: str, table: pa.Table) -> Iterator[Callable[[bool, int, int], Timed]]:
    with tempfile.TemporaryDirectory() as folder:
        path, inclusion = Path(folder) / "table.bin", EXPECTED_SIZE / (table.num_columns - 1)
        np.array([column.to_numpy() for column in table.columns]).tofile(path)
        command = [rscript, Path(__file__).with_suffix(".R"), path, str(table.num_rows), str(inclusion)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

            def run(adaptive: bool, sweeps: int, seed: int) -> Timed:
                assert process.stdout is not None
                print(sweeps, seed, int(adaptive), file=process.stdin, flush=True)
                seconds, *probabilities = map(float, process.stdout.readline().split())
                return seconds, np.array(probabilities)

            yield run


def growth(bench: Bench) -> None:
    """The default run, from a DuckDB table to the model."""
    for prior in ("g", "mixture"):
        insitu.SSVS(prior=prior, n_draws=100).fit(graded(200, 70, 0), "y")
        for width in (5, 10, 20, 50, 100, 200, 500, 1000, 2000):
            if not bench.wants(title := f"SSVS {prior}, {bench.rows(10_000):,} x {width}"):
                continue
            table, model = in_duckdb(graded(bench.rows(10_000), width, 0.5)).table, insitu.SSVS(prior=prior)
            times = [timed(partial(model.fit, table, "y"))[0]]
            while len(times) < bench.repeats and sum(times) < 3:
                times.append(timed(partial(model.fit, table, "y"))[0])
            reading = timed(partial(insitu.summarize, table))[0]
            search = f"{model.n_draws_:,} draws" if model.n_draws_ else "enumerated"
            bench.verdict(
                f"{title}: {median(times):.3f} s, the pass {reading:.3f} s; {search}", model.converged_
            )
