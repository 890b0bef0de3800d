"""The request for each cluster's sums, with its two evaluators."""

from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from msgspec import Meta

from insitu import limits
from insitu.arrays import Floats, is_worth_compiling
from insitu.records import Record, require
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.frame import Frame
from insitu.summaries.clusters.nearest import Batch, Detail, Nearest
from insitu.summaries.request import Block, Fetch, Request
from insitu.summaries.shifts import MOST_AGGREGATES, chunks, fetch_grouped
from insitu.summaries.terms import Inputs

if TYPE_CHECKING:
    from insitu.summaries.clusters.bounds import BoundedSums


class Clusters(Record, frozen=True):
    """Weighted sums over the rows nearest to each centre: for "means", of z; otherwise, of z - centre."""

    rows: Floats
    n: Floats
    sums: Floats
    squares: Floats
    """Per column; zeros for "means"."""
    silhouettes: Floats
    """The sum of 1 - (distance to the nearest centre) / (distance to the next); zeros unless asked for."""

    def __post_init__(self) -> None:
        shapes = {self.rows.shape, self.n.shape, self.silhouettes.shape, self.sums.shape[:-1]}
        require(len(shapes) == 1 and self.sums.shape == self.squares.shape, "sizes differ")

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, name) + getattr(other, name) for name in self.__struct_fields__))


class ClustersOf(Request[Clusters], frozen=True):
    nearest: Nearest
    weight: Inputs | None = None
    detail: Detail = "means"
    batch: Batch | None = None
    series: Annotated[int, Meta(ge=0, le=limits.CLUSTERS)] = 0
    """Requests of one series follow the same centres as they move, so each can use the last one's bounds."""

    def __post_init__(self) -> None:
        require(self.weight is None or self.weight.width == 1, "the weight must be one input")
        fits = self.batch is None or self.batch.mixing.shape == self.nearest.space.origin.shape
        require(fits, "the hash needs one factor per number")

    @property
    def cells(self) -> int:
        return 4 * (self.nearest.size + 256) * (self.nearest.space.numbers.width + 4)

    @property
    def compiled(self) -> bool:
        """The kernel does without Numba on a small table, and then is much quicker than a query a pass."""
        return False

    def kernel(self) -> "_Kernel":
        return _Kernel(self)

    def query(self, frame: Frame, fetch: Fetch) -> Clusters:
        nearest, dialect, (size, width) = self.nearest, frame.dialect, self.nearest.centres.shape
        frame = self.batch.rows(frame, nearest.space) if self.batch else frame
        w = frame.let(dialect.flush(self.weight.sql(frame)[0])) if self.weight else None

        def total(value: Sql) -> Sql:
            return b.call("SUM", b.times(w, dialect.flush(value)) if w else value)

        sums = [b.count_rows(), b.call("SUM", w) if w else b.count_rows()]
        if self.detail == "means":
            sums += map(total, nearest.space.sql(frame))
        else:
            gaps = nearest.gaps(frame)
            sums += [*map(total, gaps), *(total(b.times(gap, gap)) for gap in gaps)]
        if self.detail == "silhouette" and size > 1:
            sums.append(total(self._silhouette(frame)))
        code = nearest.code(frame)
        keys = [(code if self.detail == "means" else frame.let(code), size)]
        found = np.hstack([fetch_grouped(frame, fetch, some, keys) for some in chunks(sums, MOST_AGGREGATES)])
        found = np.pad(found, [(0, 0), (0, 2 * width + 3 - len(sums))])
        return Clusters(
            found[:, 0], found[:, 1], found[:, 2 : 2 + width], found[:, 2 + width : -1], found[:, -1]
        )

    def _silhouette(self, frame: Frame) -> Sql:
        squares, code = self.nearest.squared_distances(frame), frame.let(self.nearest.code(frame))
        number = frame.dialect.number
        others = (b.when(b.unequal(code, b.integer(a)), square) for a, square in enumerate(squares))
        first, second = (frame.let(b.call("SQRT", b.call("LEAST", *some))) for some in (squares, others))
        return b.when(b.greater(second, number(0)), b.over(b.minus(second, first), second), number(0))


class _Kernel:
    def __init__(self, request: ClustersOf) -> None:
        self.request = request
        size, width = request.nearest.centres.shape
        each, per_column = np.zeros(size), np.zeros((size, width))
        self.plain = Clusters(each, each, per_column, per_column, each)
        self.bounded: BoundedSums | None = None

    def add(self, block: Block) -> None:
        request, values = self.request, block.columns
        weights = request.weight.values(values)[0] if request.weight else np.empty(0)
        if self.bounded is None and not is_worth_compiling(values.shape[1], request.nearest.centres.size):
            self.plain += self._plainly(values, weights)
            return
        if self.bounded is None:
            from insitu.summaries.clusters.bounds import BoundedSums

            self.bounded = BoundedSums(
                request.nearest, request.weight, request.batch, request.series, request.detail
            )
        self.bounded.add(block, weights)

    def _plainly(self, values: Floats, weights: Floats) -> Clusters:
        request, centres = self.request, self.request.nearest.centres
        z = request.nearest.space.values(values)
        used = np.isfinite(z).all(axis=0) & (
            request.batch.parts(z) == request.batch.number if request.batch else True
        )
        z, w = z[:, used], weights[used] if request.weight else 1.0
        squares = np.array([((z - centre[:, None]) ** 2).sum(axis=0) for centre in centres])
        labels = squares.argmin(axis=0)
        member = 1.0 * (labels == np.arange(len(centres))[:, None])
        shares, silhouettes = member * w, np.zeros(len(labels))
        gaps = z.T if request.detail == "means" else z.T - centres[labels]
        if request.detail == "silhouette" and len(centres) > 1:
            first, second = np.sqrt(np.sort(squares, axis=0)[:2])
            silhouettes = np.where(second > 0, 1 - first / second, 0)
        spread = shares @ gaps**2 * (request.detail != "means")
        return Clusters(member.sum(axis=1), shares.sum(axis=1), shares @ gaps, spread, shares @ silhouettes)

    def result(self) -> Clusters:
        return self.plain + Clusters(*self.bounded.result()) if self.bounded else self.plain
