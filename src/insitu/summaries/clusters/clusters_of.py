"""The request for each cluster's sums, with its two evaluators."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from msgspec import Meta

from insitu import limits
from insitu.arrays import Floats, Ints, is_worth_compiling
from insitu.records import Record, require
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.frame import Frame
from insitu.summaries.clusters.nearest import Batch, Nearest
from insitu.summaries.columns import addresses
from insitu.summaries.request import Block, Fetch, Request
from insitu.summaries.shifts import MOST_AGGREGATES, chunks, fetch_grouped
from insitu.summaries.terms import Inputs

Detail = Literal["means", "spread", "silhouette"]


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
        keys = [(nearest.code(frame), size)]
        found = np.hstack([fetch_grouped(frame, fetch, some, keys) for some in chunks(sums, MOST_AGGREGATES)])
        found = np.pad(found, [(0, 0), (0, 2 * width + 3 - len(sums))])
        return Clusters(
            found[:, 0], found[:, 1], found[:, 2 : 2 + width], found[:, 2 + width : -1], found[:, -1]
        )

    def _silhouette(self, frame: Frame) -> Sql:
        squares, code, number = (
            self.nearest.squared_distances(frame),
            self.nearest.code(frame),
            frame.dialect.number,
        )
        others = (b.when(b.unequal(code, b.integer(a)), square) for a, square in enumerate(squares))
        first, second = (frame.let(b.call("SQRT", b.call("LEAST", *some))) for some in (squares, others))
        return b.when(b.greater(second, number(0)), b.over(b.minus(second, first), second), number(0))


@dataclass
class _Bounds:
    """What a block remembers of a series: its rows' labels, when each is due, and the sums that they give."""

    signature: tuple[Any, ...]
    rows: Ints
    labels: Ints
    due: Any
    centres: Floats
    odometer: Floats
    totals: Floats
    unit: float

    @property
    def nbytes(self) -> int:
        return sum(value.nbytes for value in vars(self).values() if isinstance(value, np.ndarray))


class _Kernel:
    def __init__(self, request: ClustersOf) -> None:
        self.request, nearest, batch = request, request.nearest, request.batch
        size, width = nearest.centres.shape
        self.totals, self.squares = np.zeros((size, width + 2)), np.zeros((size, width))
        self.silhouettes = np.zeros(size)
        self.origin, self.stretch, self.centres = map(
            np.ascontiguousarray, (nearest.space.origin, nearest.space.stretch, nearest.centres)
        )
        self.key = f"clusters {request.series} {batch and batch.number}"
        hashed = batch and (batch.count, batch.mixing.tobytes())
        self.space = (nearest.space.numbers.indices, self.origin.tobytes(), self.stretch.tobytes(), hashed)
        self.signature = (self.space, size, request.weight and request.weight.indices)
        self._singles: dict[float, tuple[Any, Any]] = {}

    def add(self, block: Block) -> None:
        weights = self.request.weight.values(block.columns)[0] if self.request.weight else np.empty(0)
        if is_worth_compiling(block.columns.shape[1], self.centres.size):
            self._add_with_bounds(block, weights)
        else:
            self._add_plainly(block.columns, weights)

    def _add_plainly(self, values: Floats, weights: Floats) -> None:
        request, z = self.request, self.request.nearest.space.values(values)
        used = np.isfinite(z).all(axis=0) & (request.batch.holds(z) if request.batch else True)
        z, w = z[:, used], weights[used] if request.weight else 1.0
        squares = np.array([((z - centre[:, None]) ** 2).sum(axis=0) for centre in self.centres])
        labels = squares.argmin(axis=0)
        member = labels == np.arange(len(self.centres))[:, None]
        shares = member * w
        if request.detail != "means":
            z = z - self.centres[labels].T
            self.squares += shares @ (z * z).T
        self.totals += np.column_stack([member.sum(axis=1), shares.sum(axis=1), shares @ z.T])
        if request.detail == "silhouette" and len(squares) > 1:
            first, second = np.sqrt(np.sort(squares, axis=0)[:2])
            self.silhouettes += shares @ np.where(second > 0, 1 - first / second, 0)

    def _add_with_bounds(self, block: Block, weights: Floats) -> None:
        from insitu.summaries.clusters import loops

        detail, kept = self.request.detail, block.scratch.get(self.key)
        bounds = kept if kept and kept.signature == self.signature else self._fresh_bounds(block)
        x = self.request.nearest.space.numbers.values(block.columns)
        rows = addresses(x), x.shape[1], bounds.rows, self.origin, self.stretch
        loops.advance(bounds.odometer[:-1], bounds.centres, self.centres, bounds.unit)
        changes = loops.reassign(
            *rows,
            self.centres,
            bounds.unit,
            *self._scoring(bounds.unit),
            bounds.odometer,
            bounds.labels,
            bounds.due,
        )
        if detail == "means" or bounds is kept:
            loops.move(*rows, weights, bounds.labels, *changes, bounds.totals)
            block.scratch[self.key] = bounds
        if detail == "means":
            self.totals += bounds.totals
        else:
            silhouettes = self.silhouettes[: None if detail == "silhouette" else 0]
            loops.add_spread(
                *rows, weights, bounds.labels, self.centres, self.totals, self.squares, silhouettes
            )

    def _fresh_bounds(self, block: Block) -> _Bounds:
        rows, size = self._rows(block), len(self.centres)
        reach = float(abs(self.centres).max())
        unit = 1 / reach if reach > 1e-300 else 1.0
        labels, due = np.full(len(rows), -1, np.int16), np.zeros(len(rows), np.float32)
        totals = np.zeros_like(self.totals)
        return _Bounds(
            self.signature, rows, labels, due, self.centres.copy(), np.zeros(size + 1), totals, unit
        )

    def _rows(self, block: Block) -> Ints:
        batch = self.request.batch
        if batch is None:
            return np.arange(block.columns.shape[1], dtype=np.uint32)
        key = f"batches {hash(self.space)}"
        if key not in block.scratch:
            block.scratch[key] = batch.parts(self.request.nearest.space.values(block.columns)).astype(
                np.float32
            )
        return np.flatnonzero(block.scratch[key] == batch.number).astype(np.uint32)

    def _scoring(self, unit: float) -> tuple[Any, Any]:
        """-2 c and |c|^2 in single precision, padded to whole tiles with centres that cannot win."""
        if unit not in self._singles:
            centres, (size, width) = self.centres * unit, self.centres.shape
            weights = np.zeros((size + -size % 3, width + -width % 4), np.float32)
            lengths = np.full(len(weights), np.inf, np.float32)
            weights[:size, :width], lengths[:size] = -2 * centres, (centres**2).sum(axis=1)
            self._singles[unit] = weights, lengths
        return self._singles[unit]

    def result(self) -> Clusters:
        totals = self.totals
        return Clusters(totals[:, 0], totals[:, 1], totals[:, 2:], self.squares, self.silhouettes)
