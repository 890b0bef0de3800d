"""The one grower: breadth first, from counts, whatever the method and wherever the counts come from."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from insitu import limits, progress
from insitu.algorithms.tree import search
from insitu.algorithms.tree.effort import suited
from insitu.algorithms.tree.methods import Method, Ratings
from insitu.algorithms.tree.tally import Column, Tally
from insitu.algorithms.tree.tree import Tree
from insitu.arrays import Floats, Ints

Count: TypeAlias = Callable[[Tree, Ints], Iterable[Tally]]
"""The counts at some leaves of a tree, in as many parts as memory demands."""

MOST_LOGS = 1 << 17
SMALLER = "Set min_samples_leaf or max_depth."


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
    by = search.Terms(
        method.gini, float(least), method.least_share / classes, scale, small * np.log2(np.maximum(small, 1))
    )

    def open_among(nodes: Ints) -> Ints:
        counts = tree.counts[nodes]
        is_open = (np.count_nonzero(counts, axis=1) > 1) & (
            counts.sum(axis=1) >= 2 * least * (1 - search.TIE)
        )
        return nodes[is_open & (max_depth is None or tree.depth[nodes] < max_depth)]

    frontier = open_among(np.zeros(1, np.int64))
    while len(frontier):
        progress.report(f"Level {tree.depth[-1] + 1}")
        before = len(tree.parent)
        for tally in count(tree, frontier):
            counts = tree.counts[tally.nodes]
            given = tally.starts, tally.codes, tally.classes, tally.weights, sizes, shapes, counts, by
            gain, entropy, cuts = suited(search.rate_columns, len(tally.codes))(*given)
            chosen = method.choose(Ratings(gain, entropy, cuts, counts.sum(axis=1), crowded))
            cells, child, steps = suited(search.divide, 0)(*given, ordered, chosen)
            children = int(child.max(initial=-1)) + 1
            nodes = len(tree.parent) + children
            limits.check(
                nodes, min(limits.TREE_NODES, limits.SUMMARY_CELLS // classes), "nodes in the tree", SMALLER
            )
            places = child.astype(np.int64) * classes + tally.classes[cells]
            counts = np.bincount(places, tally.weights[cells], children * classes).reshape(children, classes)
            tree.split(tally.nodes, chosen, steps, counts)
        frontier = open_among(np.arange(before, len(tree.parent)))
    return tree.cut(method.prune(tree, tree.counts * scale, ordered))
