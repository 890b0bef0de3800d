"""The request for `Moments`, with its two evaluators."""

import sys
from itertools import combinations
from typing import Any

import numpy as np
from msgspec.structs import replace

from insitu.arrays import Bools, Floats, Ints
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.frame import Frame
from insitu.summaries.columns import addresses
from insitu.summaries.moments import Moments
from insitu.summaries.request import Block, Fetch, Request, workspace
from insitu.summaries.shifts import MOST_AGGREGATES, about_the_mean, chunks, fetch_grouped, shifted
from insitu.summaries.terms import Codes
from insitu.summaries.vocabulary import Grouping, Term, groups_of, values_of, weights_of

# Up to this many numbers share one query. More are multiplied in square tiles.
ONE_QUERY, TILE = 30, 22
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
        """Where each category's indicators start in z = [1, numbers, indicators]."""
        sizes = [1 + self.dense, *(category.size for category in self.categories)]
        return [int(start) for start in np.cumsum(sizes)[:-1]]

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
            frame, fetch, numbers, lambda at: _Queries(self, frame, fetch, numbers, at).run()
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
        loops.add_grouped_products(addresses(x), weights, is_weighted, kept, self.origin, self.sums)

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


class _Queries:
    """Fills the lower triangle of sum(w z z') by queries of a few hundred aggregates each."""

    def __init__(
        self, request: MomentsOf, frame: Frame, fetch: Fetch, numbers: list[Sql], origin: Floats
    ) -> None:
        self.request, self.frame, self.fetch, self.numbers, self.origin = (
            request,
            frame,
            fetch,
            numbers,
            origin,
        )
        self.keys = [(request.by.sql(frame), request.groups)] if request.by else []
        self.codes = [(category.sql(frame), category.size) for category in request.categories]
        self.weight = request.weight.sql(frame)[0] if request.weight else None
        self.sums = np.zeros((request.groups, request.width + 1, request.width + 1))

    def run(self) -> Moments:
        dense = self.request.dense
        # Guarding every sum against incomplete rows is dear, and most tables have none. So the first query
        # only counts them, and is repeated with the guard if there are any.
        first_tile = range(dense if dense <= ONE_QUERY else TILE)
        parts = [*self.numbers, *(code for code, _ in self.codes), *([self.weight] if self.weight else [])]
        complete = self.frame.dialect.is_finite(b.total([self.frame.dialect.number(0), *parts]))
        counts = [b.count_rows(), b.call("COUNT", self.frame.let(b.when(complete, b.integer(1))))]
        self._shift(None)
        probe = self.fetch(self.frame.select(counts, first=1_000))[0]
        guarded = probe[0] != probe[1]
        if guarded:
            self._shift(complete)
        seen, rows = self._tile(first_tile, first_tile, counts).T
        if not guarded and np.any(seen != rows):
            self._shift(complete)
            self._tile(first_tile, first_tile)
        tiles = [first_tile, *chunks(range(len(first_tile), dense), TILE)]
        for i, left in enumerate(tiles[1:], 1):
            for right in tiles[: i + 1]:
                self._tile(left, right)
        self._levels()
        return Moments.from_sums(seen, rows, self.origin, self.sums)

    def _shift(self, complete: Sql | None) -> None:
        """Name z = [1, x - origin] and w z. With a guard, the first factor is NULL on incomplete rows."""
        frame, dialect = self.frame, self.frame.dialect
        group = self.keys[0][0] if self.keys else None
        gaps = [shifted(frame, x, self.origin[:, j], group) for j, x in enumerate(self.numbers)]
        self.z = [frame.let(gap) for gap in gaps]
        w = dialect.flush(self.weight) if self.weight else None
        if complete:
            w = b.when(complete, w or dialect.number(1))
        self.w = frame.let(w) if w else None
        self.wz = [frame.let(dialect.flush(b.times(self.w, z))) for z in self.z] if self.w else self.z
        self.names = [[dialect.render(z) for z in side] for side in (self.wz, self.z)]

    def _total(self) -> Sql:
        return b.call("SUM", self.w) if self.w else b.count_rows()

    def _tile(self, left: Any, right: Any, extra: list[Sql] | None = None) -> Floats:
        pairs = [(i, j) for i in left for j in right if j <= i]
        # There can be half a million products, so they are spelled from our own names, not built as trees.
        sums = [b.verbatim(f"SUM({self.names[0][i]} * {self.names[1][j]})") for i, j in pairs]
        cells = [(i + 1, j + 1) for i, j in pairs]
        if left == right:
            sums += [self._total(), *(b.call("SUM", self.wz[i]) for i in left)]
            cells += [(0, 0), *((i + 1, 0) for i in left)]
        uses = [*(self.wz[i] for i in left), *(self.z[j] for j in right)]
        found = self._fetch([*sums, *(extra or [])], [], uses)
        self.sums[:, *np.transpose(cells)] = found[:, : len(cells)]
        return found[:, len(cells) :]

    def _levels(self) -> None:
        slots = [
            slice(start, start + size)
            for start, (_, size) in zip(self.request.first_slots, self.codes, strict=True)
        ]
        sums = [self._total(), *(b.call("SUM", wz) for wz in self.wz)]
        for code, levels in zip(self.codes, slots, strict=True):
            parts = [self._fetch(list(some), [code]) for some in chunks(sums, MOST_AGGREGATES)]
            self.sums[:, levels, : len(sums)] = np.concatenate(parts, axis=-1)
            diagonal = np.arange(levels.start, levels.stop)
            self.sums[:, diagonal, diagonal] = self.sums[:, levels, 0]
        for one, other in combinations(range(len(slots)), 2):
            pair = [self.codes[other], self.codes[one]]
            self.sums[:, slots[other], slots[one]] = self._fetch([self._total()], pair)[..., 0]

    def _fetch(self, sums: list[Sql], keys: list[tuple[Sql, int]], uses: list[Sql] | None = None) -> Floats:
        found = fetch_grouped(self.frame, self.fetch, sums, [*self.keys, *keys], uses or ())
        return found if self.keys else found[None]
