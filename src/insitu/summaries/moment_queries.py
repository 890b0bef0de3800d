"""`Moments` by aggregate queries alone."""

from collections.abc import Sequence
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from insitu.arrays import Floats
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.frame import Frame
from insitu.summaries.moments import Moments
from insitu.summaries.request import Fetch
from insitu.summaries.shifts import MOST_AGGREGATES, PROBE_ROWS, chunks, fetch_grouped, shifted

if TYPE_CHECKING:
    from insitu.summaries.moments_of import MomentsOf

# Up to this many numbers share one query. More are multiplied in square tiles.
ONE_QUERY, TILE = 30, 22
REGRESSION_SUMS = ("REGR_COUNT", "REGR_AVGY", "REGR_AVGX", "REGR_SYY", "REGR_SXX", "REGR_SXY")


class MomentQueries:
    """Fills the lower triangle of sum(w z z') by queries of a few hundred aggregates each."""

    def __init__(
        self, request: "MomentsOf", frame: Frame, fetch: Fetch, numbers: list[Sql], origin: Floats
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
        """Guarding every sum against incomplete rows is dear, so that waits until one has been seen."""
        frame, dense = self.frame, self.request.dense
        first = range(dense if dense <= ONE_QUERY else TILE)
        parts = [*self.numbers, *(code for code, _ in self.codes), *([self.weight] if self.weight else [])]
        complete = frame.dialect.is_finite(b.total([frame.dialect.number(0), *parts]))
        counts = [b.count_rows(), b.call("COUNT", frame.let(b.when(complete, b.integer(1))))]
        seen, rows = np.array(self.fetch(frame.select(counts, first=PROBE_ROWS))[0])
        if seen == rows:
            self._shift(None)
            is_simple = frame.dialect.shares_regression_sums and not self.weight and 0 < dense <= ONE_QUERY
            seen, rows = self._paired() if is_simple else self._tile(first, first, counts).T
        if np.any(seen != rows):
            self._shift(complete)
            seen, rows = self._tile(first, first, counts).T
        tiles = [first, *chunks(range(len(first), dense), TILE)]
        for i, left in enumerate(tiles[1:], 1):
            for right in tiles[: i + 1]:
                self._tile(left, right)
        self._levels()
        return Moments.from_sums(seen, rows, self.origin, self.sums)

    def _paired(self) -> tuple[Floats, Floats]:
        """The same as one tile, a quarter quicker: a pair of columns gets its five sums, and its count of known
        values, from one accumulator. Returns the rows, twice if all of them are complete."""
        columns = range(self.request.dense)
        pairs = [(i, min(i + 1, columns[-1])) for i in columns[::2]]
        sums = [b.call(name, self.z[i], self.z[j]) for i, j in pairs for name in REGRESSION_SUMS]
        counts = [b.count_rows(), *(b.call("COUNT", code) for code, _ in self.codes)]
        others = [(i, j) for i in columns for j in range(i // 2 * 2)]
        found = self._products(others, [*sums, *counts], self.z)
        statistics = found[:, : len(sums)].reshape(len(found), len(pairs), len(REGRESSION_SUMS))
        n, mean_i, mean_j, scatter_i, scatter_j, between = np.moveaxis(statistics, -1, 0)
        i, j = np.transpose(pairs) + 1
        self.sums[:, i, 0], self.sums[:, j, 0] = n * mean_i, n * mean_j
        self.sums[:, i, i], self.sums[:, j, j] = scatter_i + n * mean_i**2, scatter_j + n * mean_j**2
        self.sums[:, j, i] = between + n * mean_i * mean_j
        self.sums[:, 0, 0] = seen = found[:, len(sums)]
        known = np.hstack([n, found[:, len(sums) :]]).min(axis=1)
        return seen, known * np.isfinite(statistics).all()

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

    def _tile(self, left: Sequence[int], right: Sequence[int], extra: Sequence[Sql] = ()) -> Floats:
        """Fill the products of two runs of columns, and return the `extra` aggregates."""
        lines = [0, *(i + 1 for i in left)] if left == right else []
        totals = [b.call("SUM", self.wz[line - 1]) if line else self._total() for line in lines]
        uses = [*(self.wz[i] for i in left), *(self.z[j] for j in right)]
        found = self._products([(i, j) for i in left for j in right if j <= i], [*totals, *extra], uses)
        self.sums[:, lines, 0] = found[:, : len(lines)]
        return found[:, len(lines) :]

    def _products(self, pairs: list[tuple[int, int]], extra: list[Sql], uses: list[Sql]) -> Floats:
        # There can be half a million products, so they are spelled from our own names, not built as trees.
        sums = [b.verbatim(f"SUM({self.names[0][i]} * {self.names[1][j]})") for i, j in pairs]
        found = self._fetch([*sums, *extra], [], uses)
        self.sums[:, [i + 1 for i, _ in pairs], [j + 1 for _, j in pairs]] = found[:, : len(pairs)]
        return found[:, len(pairs) :]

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
