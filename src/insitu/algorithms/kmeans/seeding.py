"""Starting centres, from summaries alone.

The table is cut into a few times k cells. Each round merges the closest cells, splits the widest and reads
the table once, until the best k-clustering of the cells stops improving. k-means++ then runs, many times
over, on the cells' means, which unlike a sample stand for every row.
"""

from collections.abc import Callable

import numpy as np

from insitu.algorithms.kmeans.cells import Cells
from insitu.arrays import Floats
from insitu.errors import DataError

MOST_ROUNDS = 12
# Points that differ only in their last digits may never come apart.
MOST_ATTEMPTS = 60
WORTH_A_ROUND = 0.02
"""The share of the inertia that a round must save for another to follow."""
FEWEST_SPARE, MOST_SPARE = 12, 500
CELL_ITERATIONS = 10

Measure = Callable[[Floats], Cells]


def too_few_points(distinct: int, k: int) -> DataError:
    found = "is only 1 distinct point" if distinct == 1 else f"are only {distinct:,} distinct points"
    return DataError(f"There {found}, so there cannot be {k:,} clusters. Ask for at most {distinct:,}.")


def dissect(whole: Cells, k: int, measure: Measure, random: np.random.Generator) -> Cells:
    """At least k cells, unless the table has fewer distinct points; then, one cell for each."""
    spare = min(max(2 * k, FEWEST_SPARE), MOST_SPARE)
    cells, best, least, rounds = whole, whole, np.inf, 0
    for _ in range(MOST_ATTEMPTS):
        were_points = not cells.scatter.any()
        cells = measure(cells.agglomerated(k + spare // 2).split(k + spare, random)).occupied()
        if not cells.scatter.any() and (were_points or len(cells) >= k):
            return cells
        rounds += len(cells) >= k
        if len(cells) >= k:
            inertia = float(cells.agglomerated(k).scatter.sum())
            best = cells if inertia < least else best
            if inertia >= (1 - WORTH_A_ROUND) * least or rounds == MOST_ROUNDS:
                return best
            least = inertia
    return cells


def best_seeds(cells: Cells, k: int, tries: int, random: np.random.Generator) -> Floats:
    """The best k-clustering of the cells, from Ward's method and `tries` runs of k-means++; largest first."""
    ward = cells.agglomerated(k)
    starts = [ward.mean, *(_plus_plus(cells, k, random) for _ in range(tries if len(cells) > k else 0))]
    found = [ward, *(one for start in starts if len(one := _settled(cells, start)) == k)]
    best = min(found, key=lambda one: one.scatter.sum())
    return best.mean[np.argsort(-best.n, kind="stable")]


def _plus_plus(cells: Cells, k: int, random: np.random.Generator) -> Floats:
    """Greedy k-means++: of a few cells drawn by weight times squared distance, take the one that helps most."""
    chosen = [int(random.choice(len(cells), p=cells.n / cells.n.sum()))]
    nearest = _squared_distances(cells.mean[chosen], cells.mean)[0]
    for _ in range(k - 1):
        odds = np.cumsum(cells.n * nearest)
        drawn = np.searchsorted(odds, random.random(2 + int(np.log(k))) * odds[-1])
        after = np.minimum(_squared_distances(cells.mean[drawn], cells.mean), nearest)
        winner = (after @ cells.n).argmin()
        chosen.append(drawn[winner])
        nearest = after[winner]
    return cells.mean[chosen]


def _settled(cells: Cells, centres: Floats) -> Cells:
    """Lloyd's iterations with whole cells for rows."""
    for _ in range(CELL_ITERATIONS):
        clusters = cells.merged(_squared_distances(centres, cells.mean).argmin(axis=0))
        if np.array_equal(clusters.mean, centres):
            break
        centres = clusters.mean
    return clusters


def _squared_distances(one: Floats, other: Floats) -> Floats:
    """By inner products. Their rounding can only spoil a candidate, and candidates are compared exactly."""
    squares: Floats = (one**2).sum(axis=1)[:, None] - 2 * one @ other.T + (other**2).sum(axis=1)
    return np.maximum(squares, 0)
