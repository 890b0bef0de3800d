"""A tree as arrays by node. The root is node 0, and a parent comes before its children."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from insitu.arrays import Bools, Floats, Ints
from insitu.summaries.trees.routes import Routes


@dataclass
class Tree:
    """`Routes`, with what the training rows showed."""

    parent: Ints
    depth: Ints
    counts: Floats
    """The weight of the rows at [node, class]."""
    column: Ints
    first: Ints
    stop: Ints
    end: Floats
    child: Ints
    seen: Bools
    """Whether any training row took the step."""
    following: Ints
    """The next code after the step's end that the node's rows had. A threshold may lie anywhere between."""

    @classmethod
    def root(cls, totals: Floats) -> Self:
        none, zero, no_steps = np.full(1, -1), np.zeros(1, np.int64), np.empty(0, np.int64)
        by_node = none, zero, np.array([totals], float), none.copy(), zero.copy(), zero.copy()
        return cls(*by_node, np.empty(0), no_steps, np.empty(0, bool), no_steps)

    @property
    def routes(self) -> Routes:
        return Routes(*(getattr(self, name).astype(float) for name in Routes.__struct_fields__))

    @property
    def leaves(self) -> Ints:
        return np.flatnonzero(self.column < 0)

    def steps(self, node: int) -> slice:
        return slice(self.first[node], self.stop[node])

    def children(self, node: int) -> list[int]:
        return sorted(set(self.child[self.steps(node)].tolist()))

    def split(self, nodes: Ints, columns: Ints, steps: Ints, counts: Floats) -> None:
        """Give leaves their columns and steps, as `partition.lay_out` lays them out, and the children their counts."""
        owner, end, following, child, seen = steps.T
        bounds = len(self.end) + np.searchsorted(owner, np.arange(len(nodes) + 1))
        self.column[nodes], self.first[nodes], self.stop[nodes] = columns, bounds[:-1], bounds[1:]
        parent, zeros = np.empty(len(counts), np.int64), np.zeros(len(counts), np.int64)
        parent[child] = nodes[owner]
        by_node = parent, self.depth[parent] + 1, counts, zeros - 1, zeros, zeros
        by_step = np.where(end < 0, np.inf, end), child + len(self.parent), seen > 0, following
        for field, more in zip(fields(self), (*by_node, *by_step), strict=True):
            setattr(self, field.name, np.concatenate([getattr(self, field.name), more]))

    def cut(self, splits: Bools) -> Self:
        """With only those splits, as far as they can be reached, and numbered depth first."""
        splits = splits & (self.column >= 0)
        order, waiting = [], [0]
        while waiting:
            order.append(node := waiting.pop())
            if splits[node]:
                waiting += self.children(node)[::-1]
        number = np.full(len(splits) + 1, -1)
        number[order] = range(len(order))
        lengths = np.where(splits, self.stop - self.first, 0)[order]
        stop = np.cumsum(lengths)
        steps = np.repeat(self.stop[order] - stop, lengths) + np.arange(stop[-1])
        by_node = number[self.parent[order]], self.depth[order], self.counts[order]
        tests = np.where(splits, self.column, -1)[order], stop - lengths, stop
        by_step = self.end[steps], number[self.child[steps]], self.seen[steps], self.following[steps]
        return type(self)(*by_node, *tests, *by_step)
