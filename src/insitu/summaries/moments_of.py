"""The request for `Moments`, and its kernel. Its SQL evaluator is in `moment_queries.py`."""

import sys
from typing import Any

import numpy as np
from msgspec.structs import replace

from insitu.arrays import Bools, Floats, Ints
from insitu.sql.frame import Frame
from insitu.summaries.columns import addresses
from insitu.summaries.moment_queries import MomentQueries
from insitu.summaries.moments import Moments
from insitu.summaries.request import Block, Fetch, Request, workspace
from insitu.summaries.shifts import about_the_mean
from insitu.summaries.terms import Codes, first_slots
from insitu.summaries.vocabulary import Grouping, Term, groups_of, values_of, weights_of

# On narrow tables the compiled loop is twice as fast as BLAS, but only a long scan repays loading Numba.
WIDEST_LOOP, CELLS_WORTH_COMPILING = 200, 6_000_000


class MomentsOf(Request[Moments], frozen=True):
    """The moments of the numbers, followed by one indicator for each level of each category.

    Indicators are never written out: their products are sums per level, so many levels cost little.
    """

    numbers: tuple[Term, ...]
    categories: tuple[Codes, ...] = ()
    weight: Term | None = None
    by: Grouping | None = None

    @property
    def cells(self) -> int:
        return self.groups * (self.width + 3) ** 2

    @property
    def groups(self) -> int:
        return self.by.size if self.by else 1

    @property
    def dense(self) -> int:
        return sum(term.width for term in self.numbers)

    @property
    def width(self) -> int:
        return self.dense + sum(category.size for category in self.categories)

    @property
    def first_slots(self) -> list[int]:
        return first_slots(self.dense, self.categories)

    @property
    def compiled(self) -> bool:
        return bool(self.categories or self.by)

    def per_group(self, groups: Any) -> "MomentsOf | None":
        return None if self.by else replace(self, by=groups)

    def kernel(self) -> "_Kernel":
        return _Kernel(self)

    def query(self, frame: Frame, fetch: Fetch) -> Moments:
        numbers = [frame.repeatable(value) for term in self.numbers for value in term.sql(frame)]
        moments = about_the_mean(
            frame, fetch, numbers, lambda at: MomentQueries(self, frame, fetch, numbers, at).run()
        )
        return moments if self.by else moments[0]


class _Kernel:
    def __init__(self, request: MomentsOf) -> None:
        self.request = request
        self.seen, self.rows = np.zeros((2, request.groups))
        self.origin = np.zeros((request.groups, request.dense))
        # The compiled product writes whole tiles of three, so it needs a margin.
        self.sums = np.zeros((request.groups, request.width + 3, request.width + 3))

    def add(self, block: Block) -> None:
        request, values = self.request, block.columns
        x, weights = values_of(request.numbers, values), weights_of(request.weight, values)
        codes = [category.codes(values) for category in request.categories]
        complete = np.isfinite(weights)
        for code in codes:
            complete &= code >= 0
        groups = groups_of(request.by, values)
        if request.by:
            self._add_grouped(x, weights, complete, groups)
        else:
            self._add_ungrouped(x, weights, complete)
        if codes:
            from insitu.summaries import loops

            slots = np.array(codes) + np.array(request.first_slots, np.int32)[:, None]
            loops.add_level_products(
                addresses(x), slots, weights, _only(complete, groups), self.origin, self.sums
            )

    def _add_grouped(self, x: Floats, weights: Floats, complete: Bools, groups: Ints) -> None:
        from insitu.summaries import loops

        loops.strike_incomplete(addresses(x), complete, groups, self.seen, self.rows)
        kept, is_weighted = _only(complete, groups), bool(self.request.weight)
        loops.add_grouped_products(
            addresses(x), weights, is_weighted, kept, self.origin, self.sums, workspace(len(x), len(kept) + 8)
        )

    def _add_ungrouped(self, x: Floats, weights: Floats, complete: Bools) -> None:
        if not self.rows[0] and len(usable := np.flatnonzero(complete & _all_finite(x))):
            # The median is a value of the column, so a constant one is shifted to exactly 0.
            sample = np.sort(np.asarray(x)[:, usable[:: len(usable) // 64 + 1]])
            self.origin[0] = sample[:, sample.shape[1] // 2]
        is_weighted = bool(self.request.weight)
        if len(x) <= WIDEST_LOOP and (
            "numba" in sys.modules or self.seen[0] * len(x) > CELLS_WORTH_COMPILING
        ):
            from insitu.summaries import loops

            loops.add_products(addresses(x), weights, is_weighted, complete, self.origin[0], self.sums[0])
        else:
            _add_products_by_blas(x, weights, is_weighted, complete, self.origin[0], self.sums[0])
        self.seen += len(complete)
        self.rows += np.count_nonzero(complete)

    def result(self) -> Moments:
        end = self.request.width + 1
        moments = Moments.from_sums(self.seen, self.rows, self.origin, self.sums[:, :end, :end])
        return moments if self.request.by else moments[0]


def _add_products_by_blas(
    x: Floats, weights: Floats, weighted: bool, complete: Bools, origin: Floats, sums: Floats
) -> None:
    """What `loops.add_products` does, as one symmetric matrix product."""
    x = np.asarray(x)
    complete &= _all_finite(x)
    z = workspace(len(x) + 1, len(weights))
    z[0] = 1
    np.subtract(x, origin[:, None], out=z[1:])
    z[:, np.flatnonzero(~complete)] = 0
    if weighted:
        weights = np.where(complete, weights, 0)
        sums[: len(z), 0] += z @ weights  # exact for whole weights, unlike the squares of their roots
        z *= np.sqrt(weights)
    sums[weighted : len(z), weighted : len(z)] += z[weighted:] @ z[weighted:].T


def _all_finite(x: Floats) -> Bools:
    finite: Bools = np.isfinite(np.ones(len(x)) @ np.asarray(x))
    return finite


def _only(complete: Bools, groups: Ints) -> Ints:
    return np.where(complete, groups, np.int32(-1))
