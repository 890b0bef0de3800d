"""The way from a tree's root to its leaves, as plain data and as one SQL expression."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from typing import Self

import numpy as np
from sqlglot import exp

from insitu.arrays import Floats
from insitu.records import Record, require
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.dialects import LONGEST_CASE, Dialect

# More ranges than this are found by binary search.
MOST_RANGES = 3
# PostgreSQL would take a CASE of bare NULLs for text.
_NO_OUTCOME = b.verbatim("CAST(NULL AS INT)")


class Routes(Record, frozen=True):
    """Every kind of split is a step function from a column's value to a child.

    Node n tests `column[n]`, or is a leaf if that is -1. Its steps are `first[n]` up to `stop[n]`. A known
    value takes the first step whose `end` it does not pass, and a missing one takes the last step.
    """

    column: Floats
    first: Floats
    stop: Floats
    end: Floats
    child: Floats

    def __post_init__(self) -> None:
        nodes, steps = self.column.size, self.child.size
        require(
            self.column.shape == self.first.shape == self.stop.shape == (nodes,), "the nodes differ in size"
        )
        require(nodes and self.end.shape == self.child.shape == (steps,), "the steps differ in size")
        whole = np.concatenate([self.column + 1, self.first, self.stop, self.child])
        require(((whole >= 0) & (whole < 2**31) & (whole == np.floor(whole))).all(), "an index is not whole")
        inner = np.flatnonzero(self.column >= 0)
        inner = inner[np.argsort(self.first[inner])]
        first, stop = self.first[inner], self.stop[inner]
        require(np.array_equal([*first, steps], [0, *stop]), "each step must belong to one node")
        require(
            (stop - first >= 2).all() and (self.end[stop.astype(int) - 2] == np.inf).all(), "a value is lost"
        )
        owner = np.repeat(inner, (stop - first).astype(int))
        require(((owner < self.child) & (self.child < nodes)).all(), "a child must come after its parent")
        parent = np.full(nodes, -1)
        parent[self.child.astype(int)] = owner
        require(
            (parent[self.child.astype(int)] == owner).all() and (parent[1:] >= 0).all(), "it is not a tree"
        )

    def extends(self, earlier: Self) -> bool:
        """Whether this is that tree, with some of its leaves split."""
        inner = np.flatnonzero(earlier.column >= 0)
        return (
            len(self.column) >= len(earlier.column)
            and all(np.array_equal(getattr(self, n)[inner], getattr(earlier, n)[inner]) for n in _BY_NODE)
            and np.array_equal(self.end[: len(earlier.end)], earlier.end)
            and np.array_equal(self.child[: len(earlier.child)], earlier.child)
        )

    def sql(
        self,
        dialect: Dialect,
        values: Mapping[int, Sql],
        coded: Collection[int],
        outcomes: Sequence[int | None],
    ) -> Sql:
        """The outcome of the leaf that a row reaches. `values` has each column's value, or if `coded`, its code."""
        return _Writer(self, dialect, values, coded, outcomes).subtree(0)


_BY_NODE = ("column", "first", "stop")


def stepwise(dialect: Dialect, value: Sql, ends: Sequence[float], results: Sequence[Sql]) -> Sql:
    """The result of the first step whose end the value does not pass, by binary search."""
    if len(results) == 1:
        return results[0]
    half = len(results) // 2
    return b.when(
        b.at_most(value, dialect.number(ends[half - 1])),
        stepwise(dialect, value, ends[:half], results[:half]),
        stepwise(dialect, value, ends[half:], results[half:]),
    )


class _Writer:
    """One CASE follows the child with most leaves all the way down, and only the other children nest.

    Each nesting at least halves the leaves, so a tree of any depth stays within the engines' limits.
    """

    def __init__(
        self,
        routes: Routes,
        dialect: Dialect,
        values: Mapping[int, Sql],
        coded: Collection[int],
        outcomes: Sequence[int | None],
    ) -> None:
        self.dialect, self.values, self.coded, self.outcomes = dialect, values, coded, list(outcomes)
        self.column, self.first, self.stop, self.child = (
            getattr(routes, name).astype(int).tolist() for name in (*_BY_NODE, "child")
        )
        self.end: list[float] = routes.end.tolist()
        self.tests: dict[object, Sql] = {}
        self.leaves = [1] * len(self.column)
        for node in reversed(range(len(self.column))):
            children = (
                set(self.child[self.first[node] : self.stop[node]]) if self.column[node] >= 0 else set()
            )
            alike = {self.outcomes[child] if self.column[child] < 0 else -1 - child for child in children}
            if len(alike) == 1 and self.column[min(children)] < 0:
                self.column[node], self.outcomes[node] = -1, alike.pop()
            elif children:
                self.leaves[node] = sum(self.leaves[child] for child in children)

    def subtree(self, node: int) -> Sql:
        branches = []
        while self.column[node] >= 0:
            j, steps = self.column[node], slice(self.first[node], self.stop[node])
            ends, children = self.end[steps], self.child[steps]
            node = max(children, key=self.leaves.__getitem__)
            owned: dict[int, list[float]] = {}
            for end, child in zip(ends, children, strict=True):
                if child != node:
                    owned.setdefault(child, []).append(end)
            single = [child for child, own in owned.items() if len(own) == 1 and child != children[-1]]
            if len(single) > (LONGEST_CASE if j in self.coded else MOST_RANGES):
                bounds = [owned.pop(child)[0] for child in single]
                search = stepwise(self.dialect, self.values[j], bounds, [*map(self.subtree, single)])
                branches.append((self._goes_to(set(single), j, ends, children), search))
            branches += [(self._goes_to({c}, j, ends, children), self.subtree(c)) for c in owned]
        outcome = self.outcomes[node]
        return b.case(branches, _NO_OUTCOME if outcome is None else b.integer(outcome))

    def _goes_to(self, chosen: Collection[int], j: int, ends: list[float], children: list[int]) -> Sql:
        """Ranges are open at infinity, so no missing value lies in one. Its branch is "none of the others"."""
        negated = children[-1] in chosen
        key = (
            j,
            tuple(zip(ends, ((child in chosen) != negated for child in children[:-1]), strict=False)),
            negated,
        )
        if key not in self.tests:
            self.tests[key] = self._test(*key)
        return self.tests[key]

    def _test(self, j: int, steps: Sequence[tuple[float, bool]], negated: bool) -> Sql:
        value = self.values[j]
        runs = [list(run)[-1] for _, run in groupby(steps, lambda step: step[1])]
        ends = [end for end, _ in runs]
        ranges = [
            (low, high) for low, (high, inside) in zip([-math.inf, *ends], runs, strict=False) if inside
        ]
        if j in self.coded and 0 < sum(high - max(low, -1) for low, high in ranges) <= LONGEST_CASE:
            codes = [
                b.integer(c) for low, high in ranges for c in range(int(max(low, -1)) + 1, int(high) + 1)
            ]
            test = exp.In(this=value, expressions=codes) if codes[1:] else b.equal(value, codes[0])
        elif len(ranges) > MOST_RANGES:
            found = stepwise(self.dialect, value, ends, [exp.Boolean(this=inside) for _, inside in runs])
            test = b.all_of([self.dialect.is_finite(value), found])
        else:
            test = b.any_of([self._within(value, *bounds) for bounds in ranges])
        return b.negated(b.call("COALESCE", test, exp.false())) if negated else test

    def _within(self, value: Sql, low: float, high: float) -> Sql:
        number, below = self.dialect.number, b.less if high == math.inf else b.at_most
        return b.all_of([below(value, number(high)), b.greater(value, number(low))])
