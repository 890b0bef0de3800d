"""The one grower: breadth first, from counts, whatever the method and wherever the counts come from."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from insitu import limits, progress
from insitu.algorithms.tree import partition, search
from insitu.algorithms.tree.effort import suited
from insitu.algorithms.tree.methods import Method, Ratings
from insitu.algorithms.tree.tally import Column, Tally
from insitu.algorithms.tree.tree import Tree
from insitu.arrays import Floats, Ints

Count: TypeAlias = Callable[[Tree, Ints], Iterable[Tally]]
"""The counts at some leaves of a tree, in as many parts as memory demands."""

MOST_LOGS = 1 << 17


def grow(
    count: Count,
    columns: Sequence[Column],
    totals: Floats,
    method: Method,
    max_depth: int | None = None,
    least: float = 0,
    scale: Floats | None = None,
    whole: bool = False,
) -> Tree:
    """Split every open leaf on the column that the method chooses, until none is left; then prune.

    `totals` is the weight of each class, and `least` that of the smallest branch. `scale` reweighs the classes.
    `whole` promises that every count is a whole number, whose logarithm can be looked up.
    """
    tree, classes, all_rows = Tree.root(totals), len(totals), float(np.sum(totals))
    sizes, ordered = np.array([c.size for c in columns]), np.array([c.ordered for c in columns], bool)
    shapes, crowded = (
        np.where(ordered, method.numbers, method.categories),
        ~ordered & (sizes >= 0.3 * all_rows),
    )
    small = np.arange(min(all_rows + 1, MOST_LOGS) if whole and scale is None else 0, dtype=float)
    scale = np.ones(classes) if scale is None else scale
    logs = small * np.log2(np.maximum(small, 1))
    by = search.Terms(
        method.gini, float(least), method.least_share / classes, scale, logs, np.empty((classes, 4))
    )

    def rate(tally: Tally, at: Ints, among: Ints, branches: Ints) -> Floats:
        """The best split of the columns `among[i]` at the tally's node `at[i]`."""
        lists, rated = at[:, None] * len(columns) + among, np.empty((*among.shape, 3))
        bounds, cells = (
            (tally.starts[lists], tally.starts[lists + 1]),
            (tally.codes, tally.classes, tally.weights),
        )
        loop: Callable[..., None] = suited(search.best_splits, int((bounds[1] - bounds[0]).sum()))
        loop(*bounds, *cells, sizes[among], shapes[among], tree.counts[tally.nodes[at]], by, rated, branches)
        return rated

    def split(tally: Tally, at: Ints, chosen: Ints) -> None:
        lists = at * len(columns) + chosen
        starts = np.append(0, np.cumsum(tally.starts[lists + 1] - tally.starts[lists]))
        cells = np.repeat(tally.starts[lists] - starts[:-1], np.diff(starts)) + np.arange(starts[-1])
        child, weights = np.empty(len(cells), np.int32), tally.weights[cells]
        rate(tally, at, chosen[:, None], child)
        steps = np.empty((2 * len(cells) + 2 * len(at), 5), np.int32)
        lay_out = suited(partition.lay_out, 0)
        steps = steps[
            : lay_out(starts, tally.codes[cells], weights, child, sizes[chosen], ordered[chosen], steps)
        ]
        children = int(child.max()) + 1
        most = min(limits.TREE_NODES, limits.SUMMARY_CELLS // classes)
        limits.check(
            len(tree.parent) + children, most, "nodes in the tree", "Set min_samples_leaf or max_depth."
        )
        counts = np.bincount(child * classes + tally.classes[cells], weights, children * classes)
        tree.split(tally.nodes[at], chosen, steps, counts.astype(float).reshape(children, classes))

    def open_among(nodes: Ints) -> Ints:
        counts = tree.counts[nodes]
        is_open = (np.count_nonzero(counts, axis=1) > 1) & (
            counts.sum(axis=1) >= 2 * least * (1 - search.TIE)
        )
        return np.extract(is_open & (max_depth is None or tree.depth[nodes] < max_depth), nodes)

    frontier = open_among(np.zeros(1, np.int64))
    while len(frontier):
        progress.report(f"Level {tree.depth[-1] + 1}")
        before = len(tree.parent)
        for tally in count(tree, frontier):
            at, among = np.arange(len(tally.nodes)), np.tile(np.arange(len(columns)), (len(tally.nodes), 1))
            gain, entropy, cuts = rate(tally, at, among, np.empty(0, np.int32)).transpose(2, 0, 1)
            chosen = method.choose(
                Ratings(gain, entropy, cuts, tree.counts[tally.nodes].sum(axis=1), crowded)
            )
            if (chosen >= 0).any():
                split(tally, at[chosen >= 0], chosen[chosen >= 0])
        frontier = open_among(np.arange(before, len(tree.parent)))
    return tree.cut(method.prune(tree, tree.counts * scale, ordered))
