"""A finished tree as it is stored: thresholds in place of bins, and counts only at the leaves."""

from typing import Self

import numpy as np

from insitu import limits
from insitu.algorithms.tree.tree import Tree
from insitu.arrays import Floats
from insitu.records import Record, require
from insitu.summaries.trees.routes import Routes


class Fitted(Record, frozen=True):
    routes: Routes
    seen: Floats
    cells: Floats
    """The occupied cells of [node, class], at the leaves."""
    weights: Floats
    scale: Floats
    """The weight of each class."""

    def __post_init__(self) -> None:
        cells = len(self.routes.column) * self.scale.size
        require(self.seen.shape == self.routes.end.shape, "the steps differ in size")
        require(
            self.scale.ndim == self.cells.ndim == 1 and self.cells.shape == self.weights.shape, "sizes differ"
        )
        require(
            cells <= limits.SUMMARY_CELLS and ((self.cells >= 0) & (self.cells < cells)).all(), "no such cell"
        )
        require(
            all(((part > 0) & (part < np.inf)).all() for part in (self.weights, self.scale)), "a bad weight"
        )
        leaves = np.flatnonzero(self.routes.column < 0)
        require(np.array_equal(np.unique(self.cells // self.scale.size), leaves), "each leaf needs rows")

    @classmethod
    def of(cls, tree: Tree, scale: Floats) -> Self:
        counts = np.where(tree.column[:, None] < 0, tree.counts, 0).ravel()
        cells = np.flatnonzero(counts)
        return cls(tree.routes, tree.seen.astype(float), cells.astype(float), counts[cells], scale)

    def tree(self) -> Tree:
        routes, nodes = self.routes, len(self.routes.column)
        column, first, stop, child = (
            a.astype(np.int64) for a in (routes.column, routes.first, routes.stop, routes.child)
        )
        parent, depth, counts = (
            np.full(nodes, -1),
            np.zeros(nodes, np.int64),
            np.zeros((nodes, len(self.scale))),
        )
        counts.flat[self.cells.astype(np.int64)] = self.weights
        for node in np.flatnonzero(column >= 0).tolist():
            children = child[first[node] : stop[node]]
            parent[children], depth[children] = node, depth[node] + 1
        for node in range(nodes - 1, 0, -1):
            counts[parent[node]] += counts[node]
        return Tree(
            parent,
            depth,
            counts,
            column,
            first,
            stop,
            routes.end,
            child,
            self.seen > 0,
            np.full(len(child), -1),
        )
