"""The compiled kernel's bookkeeping: what a block remembers between passes, so that few rows are read again."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from insitu.arrays import Floats, Ints
from insitu.summaries.clusters import loops
from insitu.summaries.clusters.nearest import Batch, Detail, Nearest
from insitu.summaries.columns import addresses
from insitu.summaries.request import Block
from insitu.summaries.terms import Inputs

NONE: Floats = np.empty((0, 0))


@dataclass
class _Memory:
    """The rows' labels under `centres`, when each is due, and the sums that they give."""

    signature: tuple[Any, ...]
    """All but the centres that the rest depends on. The loops trust the shapes that it fixes."""
    rows: Ints
    labels: Ints
    due: loops.Singles
    centres: Floats
    odometer: Floats
    unit: float
    totals: Floats
    source: object = None
    """The block's columns, held so that `x`, their addresses, stays valid."""
    x: Ints | None = None

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (self.rows, self.labels, self.due, self.centres, self.totals))


class BoundedSums:
    """Arrays are padded to fours of columns, and have a last line for the rows without a label."""

    def __init__(
        self, nearest: Nearest, weight: Inputs | None, batch: Batch | None, series: int, detail: Detail
    ) -> None:
        self.space, self.batch, self.detail = nearest.space, batch, detail
        self.centres, origin, stretch = map(
            np.ascontiguousarray, (nearest.centres, self.space.origin, self.space.stretch)
        )
        self.placing = origin, stretch
        size, width = self.centres.shape
        self.padded = np.pad(self.centres, [(0, 1), (0, -width % 4)])
        self.totals, self.squares = np.zeros((size + 1, 2 + self.padded.shape[1])), np.zeros_like(self.padded)
        self.silhouettes = np.zeros(size)
        self.key = f"clusters {series} {batch and batch.number}"
        hashing = batch and (batch.count, batch.mixing.tobytes())
        self.coordinates = self.space.numbers.indices, origin.tobytes(), stretch.tobytes(), hashing
        self.signature = self.coordinates, size, weight and weight.indices
        self._scorings: dict[float, tuple[loops.Singles, loops.Singles]] = {}

    def add(self, block: Block, weights: Floats) -> None:
        columns, kept = block.columns, block.scratch.get(self.key)
        is_new = kept is None or kept.signature != self.signature
        memory: _Memory = self._blank(block) if is_new else block.scratch[self.key]
        if memory.x is None or memory.source is not columns:
            memory.source, memory.x = columns, addresses(columns)[list(self.space.numbers.indices)]
        rows = memory.x, columns.shape[1], *self.placing, weights, memory.rows
        loops.advance(memory.odometer[:-1], memory.centres, self.centres, memory.unit)
        state = memory.odometer, memory.labels, memory.due, NONE if is_new else memory.totals
        arguments = *rows, self.centres, memory.unit, *self._scoring(memory.unit), *state
        loops.reassign(*arguments)
        if self.detail == "means":
            # The seeding's centres are new in every pass, so only Lloyd's iterations are worth remembering.
            if is_new:
                loops.add_sums(*rows, memory.labels, np.zeros_like(self.padded), memory.totals, NONE)
                block.scratch[self.key] = memory
            self.totals += memory.totals
        else:
            loops.add_sums(*rows, memory.labels, self.padded, self.totals, self.squares)
        if self.detail == "silhouette":
            loops.add_silhouettes(*rows, self.centres, self.silhouettes)

    def result(self) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        totals, width = self.totals[:-1], self.centres.shape[1]
        return (
            totals[:, 0],
            totals[:, 1],
            totals[:, 2 : 2 + width],
            self.squares[:-1, :width],
            self.silhouettes,
        )

    def _blank(self, block: Block) -> _Memory:
        rows, size, reach = self._rows(block), len(self.centres), float(abs(self.centres).max())
        return _Memory(
            self.signature,
            rows,
            np.full(len(rows), size, np.uint16),
            np.zeros(len(rows), np.float32),
            self.centres.copy(),
            np.zeros(size + 1),
            1 / reach if reach > 1e-300 else 1.0,
            np.zeros_like(self.totals),
        )

    def _rows(self, block: Block) -> Ints:
        if self.batch is None:
            return _every_row(block.columns.shape[1])
        key = f"batches {hash(self.coordinates)}"
        if key not in block.scratch:
            block.scratch[key] = self.batch.parts(self.space.values(block.columns)).astype(np.float32)
        return np.flatnonzero(block.scratch[key] == self.batch.number).astype(np.uint32)

    def _scoring(self, unit: float) -> tuple[loops.Singles, loops.Singles]:
        """-2 c and |c|^2 in single precision, padded to whole tiles with centres that cannot win."""
        if unit not in self._scorings:
            centres, spare = self.padded[:-1] * unit, (0, -len(self.centres) % 3)
            slopes = np.pad(-2 * centres, [spare, (0, 0)])
            lengths = np.pad((centres**2).sum(axis=1), spare, constant_values=np.inf)
            self._scorings[unit] = slopes.astype(np.float32), lengths.astype(np.float32)
        return self._scorings[unit]


@lru_cache(maxsize=2)
def _every_row(count: int) -> Ints:
    return np.arange(count, dtype=np.uint32)
