"""One level of a tree: rows per node, column, bin or level, and class."""

import hashlib
import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta
from msgspec.structs import replace
from sqlglot import exp

from insitu import limits
from insitu.arrays import Floats, Ints
from insitu.records import Record, require
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.frame import Frame
from insitu.sql.settings import local_settings
from insitu.summaries.columns import addresses
from insitu.summaries.request import Block, Fetch, Request
from insitu.summaries.shifts import chunks
from insitu.summaries.terms import Codes, Index, Inputs
from insitu.summaries.trees.routes import Routes
from insitu.summaries.trees.sparse import NodeCounts, Packed

COLUMNS_A_QUERY = 500
# Cells of the even grid from which the search for a value's bin starts.
GUIDE = 2_048
FEWEST_TO_SORT = 1 << 20


class Bins(Record, frozen=True, tag=True):
    """A number's bin is how many of the edges it passes."""

    index: Index
    edges: Floats

    def __post_init__(self) -> None:
        require(self.edges.ndim == 1 and np.isfinite(self.edges).all(), "the edges must be finite")
        require((self.edges[1:] > self.edges[:-1]).all(), "the edges must rise")

    @property
    def size(self) -> int:
        return len(self.edges) + 1

    def codes(self, values: Floats) -> Ints:
        return np.where(np.isfinite(values), np.searchsorted(self.edges, values), self.size)

    def sql(self, frame: Frame) -> Sql:
        return frame.input(self.index)


class NodeCountsOf(Request[NodeCounts], frozen=True):
    """Counts at some leaves of a tree whose steps end at codes. Rows without a class are left out."""

    columns: Annotated[tuple[Bins | Codes, ...], Meta(min_length=1, max_length=limits.COLUMNS)]
    classes: Codes
    weight: Inputs | None
    routes: Routes
    nodes: tuple[int, ...]
    most: Annotated[int, Meta(ge=1)]
    """How many cells may be occupied."""

    def __post_init__(self) -> None:
        column = self.routes.column
        require(column.max() < len(self.columns), "a node tests an unknown column")
        require(self.nodes and all(0 <= n < len(column) and column[n] < 0 for n in self.nodes), "not a leaf")
        require(len(set(self.nodes)) == len(self.nodes), "a node is repeated")
        require(self.weight is None or self.weight.width == 1, "the weight must be one input")
        require(0 < self.size < 2**52, "there are no cells, or too many")

    @property
    def offsets(self) -> Ints:
        """Where each column's codes start among a node's; and, last, how many there are."""
        return np.cumsum([0, *(column.size + 1 for column in self.columns)])

    @property
    def size(self) -> int:
        return len(self.nodes) * int(self.offsets[-1]) * self.classes.size

    @property
    def dense(self) -> bool:
        """Whether a counter for every cell takes no more room than a list of the occupied ones."""
        return self.size <= 3 * self.most

    @property
    def cells(self) -> int:
        return min(self.size, 3 * self.most)

    @property
    def scratch_key(self) -> str:
        coding = msgspec.msgpack.encode((self.columns, self.classes, self.weight), enc_hook=bytes)
        return "bins " + hashlib.blake2b(coding, digest_size=16).hexdigest()

    def kernel(self) -> "_Kernel":
        return _Kernel(self)

    def query(self, frame: Frame, fetch: Fetch) -> NodeCounts:
        """Group by a single integer. Given several keys, PostgreSQL expects few repeats and gives up its workers.

        The integer counts through [node, class, column, slot]. Missing values have a slot on each side of the codes.
        """
        classes, offsets = self.classes.size, self.offsets
        starts = offsets + np.arange(len(offsets))
        key = b.cast(b.plus(frame.let(self._node_key(frame)), self.classes.sql(frame)), exp.DType.BIGINT)
        base = frame.let(b.times(key, b.integer(int(starts[-1]))))
        known, cell = b.is_known(base), b.plus(b.column("key0"), b.column("value"))
        total = b.call("SUM", b.column("key1")) if self.weight else b.count_rows()
        beside, parts = [base, *(self.weight.sql(frame) if self.weight else [])], []
        for some in chunks(range(len(self.columns)), COLUMNS_A_QUERY):
            stacked = frame.stacked([self._slot(frame, j, int(starts[j])) for j in some], beside, known)
            counted = b.select(b.aliases({"cell": cell, "n": total}), stacked, group=b.positions(1))
            # Two arrays take a third of the bytes of as many rows, and far less time to read.
            with local_settings(fetch, frame.dialect.hashing):
                (arrays,) = fetch(
                    b.select([b.call("ARRAY_AGG", b.column(name)) for name in ("cell", "n")], counted)
                )
            parts.append(np.array([array or [] for array in arrays], float))
        found, weights = np.hstack(parts)
        owner, place = np.divmod(found.astype(np.int64), starts[-1])
        column = np.searchsorted(starts, place, "right") - 1
        codes = (place - starts[column] - 1) % np.diff(offsets)[column]
        cells = (owner // classes * offsets[-1] + offsets[column] + codes) * classes + owner % classes
        return NodeCounts.of(cells, weights)

    def _slot(self, frame: Frame, j: int, start: int) -> Sql:
        column = self.columns[j]
        if isinstance(column, Bins):
            bounds = [-sys.float_info.max, *np.nextafter(column.edges, np.inf).tolist(), np.inf]
            slot = b.plus(frame.dialect.bucket(column.sql(frame), bounds), b.integer(start))
        else:
            slot = b.plus(column.sql(frame), b.integer(start + 1))
        return b.call("COALESCE", slot, b.integer(start))

    def _node_key(self, frame: Frame) -> Sql:
        routes, ends = self.routes, self.routes.end.copy()
        for node in np.flatnonzero(routes.column >= 0).tolist():
            if isinstance(bins := self.columns[int(routes.column[node])], Bins):
                steps = slice(int(routes.first[node]), int(routes.stop[node]) - 2)
                ends[steps] = bins.edges[ends[steps].astype(int)]
        outcomes: list[int | None] = [None] * len(routes.column)
        for position, node in enumerate(self.nodes):
            outcomes[node] = position * self.classes.size
        values: dict[int, Sql] = {
            int(j): self.columns[int(j)].sql(frame) for j in np.unique(routes.column) if j >= 0
        }
        coded = {j for j in values if isinstance(self.columns[j], Codes)}
        return replace(routes, end=ends).sql(frame.dialect, values, coded, outcomes)


@dataclass
class _Binned:
    """All that later levels need of a block: a byte or so per value, and the leaf that each row had reached."""

    codes: Ints
    classes: Ints
    weights: Floats
    nodes: Ints
    routes: Routes | None = None

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + self.classes.nbytes + self.weights.nbytes + self.nodes.nbytes


class _Kernel:
    def __init__(self, request: NodeCountsOf) -> None:
        self.request, self.key, self.offsets, routes = (
            request,
            request.scratch_key,
            request.offsets,
            request.routes,
        )
        self.sizes = np.diff(self.offsets) - 1
        steps = np.clip(np.nan_to_num(routes.end), -1, 2**31 - 1), routes.child
        self.tree: list[Ints] = [
            part.astype(np.int32) for part in (routes.column, routes.first, routes.stop, *steps)
        ]
        self.positions = np.full(len(routes.column), -1, np.int32)
        self.positions[list(request.nodes)] = range(len(request.nodes))
        self.is_dense, self.rows = request.dense, 0
        self.counts: Any = np.zeros(request.size * self.is_dense, float if request.weight else np.uint32)
        self.sparse = NodeCounts.of(np.empty(0, np.int64), None)
        self.waiting: list[tuple[Ints, Floats]] = []
        self.followed: tuple[Routes | None, bool] = None, False

    def add(self, block: Block) -> None:
        from insitu.summaries.trees import loops

        if self.key not in block.scratch:
            block.scratch[self.key] = self._binned(block.columns)
        binned, request = block.scratch[self.key], self.request
        if binned.routes is not self.followed[0]:
            self.followed = binned.routes, binned.routes is not None and request.routes.extends(binned.routes)
        if not self.followed[1]:
            binned.nodes[:] = 0
        binned.routes = request.routes
        stride = int(self.offsets[-1]) * request.classes.size
        column, first, stop, end, child = self.tree
        rows, bases = loops.descend(
            binned.codes,
            binned.classes,
            binned.nodes,
            self.sizes,
            column,
            first,
            stop,
            end,
            child,
            self.positions,
            stride,
        )
        weights: Any = binned.weights[rows] if request.weight else np.ones(len(rows), np.uint32)
        self.rows += len(rows)
        if self.is_dense:
            if self.rows >= 2**32:
                self.counts = self.counts.astype(float, copy=False)
            loops.add_counts(
                binned.codes, rows, bases, weights, self.offsets, request.classes.size, self.counts
            )
        else:
            cells = (binned.codes[:, rows] + self.offsets[:-1, None]) * request.classes.size + bases.view(
                np.int64
            )
            self.waiting.append((cells.ravel(), np.tile(weights, len(cells) * bool(request.weight))))
            if self.rows * len(cells) > max(FEWEST_TO_SORT, request.most // 4):
                self._sort()

    def _binned(self, values: Floats) -> _Binned:
        from insitu.summaries.trees import loops

        request = self.request
        classes = request.classes.codes(values)
        codes = np.empty((len(self.sizes), len(classes)), np.uint8 if self.sizes.max() < 256 else np.uint32)
        for j, column in enumerate(request.columns):
            if isinstance(column, Codes):
                found = column.codes(values)
                codes[j] = np.where(found < 0, column.size, found)
        numbers, places, edges, starts, scales, guides = self._search
        x = numbers.values(values)
        loops.find_bins(addresses(x), places, edges, starts, scales, guides, codes)
        weights = request.weight.values(values)[0][classes >= 0] if request.weight else np.empty(0)
        if (classes < 0).any():
            codes, classes = codes.compress(classes >= 0, axis=1), classes[classes >= 0]
        return _Binned(codes, classes.astype(np.uint16), weights, np.zeros(len(classes), np.uint32))

    @cached_property
    def _search(self) -> Any:
        """The numbers, and what `loops.find_bins` needs to bin them."""
        from insitu.summaries.trees import loops

        binned = {j: one for j, one in enumerate(self.request.columns) if isinstance(one, Bins)}
        edges = np.concatenate([np.empty(0), *(np.append(one.edges, np.inf) for one in binned.values())])
        starts = np.cumsum([0, *(one.size for one in binned.values())])
        guides = loops.guides_to(edges, starts, min(GUIDE, 8 * int(np.diff(starts).max(initial=1))))
        return (
            Inputs(tuple(one.index for one in binned.values())),
            np.array(list(binned), int),
            edges,
            starts,
            *guides,
        )

    def _sort(self) -> None:
        cells, weights = (np.concatenate(parts) for parts in zip(*self.waiting, strict=True))
        self.sparse += NodeCounts.of(cells, weights if self.request.weight else None)
        self.waiting, self.rows = [], 0
        occupied = len(self.sparse.weights.values)
        limits.check(occupied, self.request.most, "counts in one level", "Use fewer bins, or larger leaves.")

    def result(self) -> NodeCounts:
        if self.waiting:
            self._sort()
        return NodeCounts(Packed.of(self.counts)) if self.is_dense else self.sparse
