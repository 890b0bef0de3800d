"""The compiled kernel's bookkeeping: what a block remembers between passes, so that few rows are read again."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from insitu.arrays import Floats, Ints
from insitu.summaries.clusters import loops
from insitu.summaries.clusters.nearest import Batch, Detail, Nearest
from insitu.summaries.columns import addresses
from insitu.summaries.request import Block
from insitu.summaries.terms import Inputs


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
    counts: Floats
    sums: Floats

    @property
    def nbytes(self) -> int:
        return sum(value.nbytes for value in vars(self).values() if isinstance(value, np.ndarray))


class BoundedSums:
    """Sums are laid out as `loops.add_sums` wants: by fours of columns, with a last cluster for no label."""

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
        self.about = self.padded.reshape(size + 1, -1, 4).swapaxes(0, 1).copy()
        self.zeros = np.zeros_like(self.about)
        self.counts, self.silhouettes = np.zeros((size + 1, 2)), np.zeros(size)
        self.sums = np.zeros((len(self.about), size + 1, 8))
        self.key = f"clusters {series} {batch and batch.number}"
        hashing = batch and (batch.count, batch.mixing.tobytes())
        self.coordinates = self.space.numbers.indices, origin.tobytes(), stretch.tobytes(), hashing
        self.signature = self.coordinates, size, weight and weight.indices
        self._scorings: dict[float, tuple[loops.Singles, loops.Singles]] = {}

    def add(self, block: Block, weights: Floats) -> None:
        x, kept = self.space.numbers.values(block.columns), block.scratch.get(self.key)
        memory = kept if kept and kept.signature == self.signature else self._blank(block)
        table = addresses(x), x.shape[1], *self.placing
        loops.advance(memory.odometer[:-1], memory.centres, self.centres, memory.unit)
        bounds = memory.odometer, memory.labels, memory.due
        moved, new, former = loops.reassign(
            *table, memory.rows, self.centres, memory.unit, *self._scoring(memory.unit), *bounds
        )
        # The seeding's centres are new in every pass, so only Lloyd's iterations are worth remembering.
        if self.detail == "means" or memory is kept:
            loops.add_sums(*table, moved, new, weights, 1.0, self.zeros, memory.counts, memory.sums)
            if memory is kept:
                loops.add_sums(*table, moved, former, weights, -1.0, self.zeros, memory.counts, memory.sums)
                emptied = memory.counts[:, 0] == 0
                memory.counts[emptied] = memory.sums[:, emptied] = 0
            block.scratch[self.key] = memory
        if self.detail == "means":
            self.counts += memory.counts
            self.sums[..., :4] += memory.sums
        else:
            loops.add_sums(
                *table, memory.rows, memory.labels, weights, 1.0, self.about, self.counts, self.sums
            )
        if self.detail == "silhouette":
            loops.add_silhouettes(*table, memory.rows, weights, self.centres, self.silhouettes)

    def result(self) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        size, width = self.centres.shape
        sums, squares = (
            part.swapaxes(0, 1).reshape(size + 1, -1)[:size, :width]
            for part in np.split(self.sums, 2, axis=2)
        )
        return self.counts[:size, 0], self.counts[:size, 1], sums, squares, self.silhouettes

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
            np.zeros_like(self.counts),
            self.zeros.copy(),
        )

    def _rows(self, block: Block) -> Ints:
        if self.batch is None:
            return np.arange(block.columns.shape[1], dtype=np.uint32)
        key = f"batches {hash(self.coordinates)}"
        if key not in block.scratch:
            block.scratch[key] = self.batch.parts(self.space.values(block.columns)).astype(np.float32)
        return np.flatnonzero(block.scratch[key] == self.batch.number).astype(np.uint32)

    def _scoring(self, unit: float) -> tuple[loops.Singles, loops.Singles]:
        """-2 c and |c|^2 in single precision, padded to whole tiles with centres that cannot win."""
        if unit not in self._scorings:
            centres, spare = self.padded[:-1] * unit, (0, -len(self.centres) % 3)
            weights = np.pad(-2 * centres, [spare, (0, 0)])
            lengths = np.pad((centres**2).sum(axis=1), spare, constant_values=np.inf)
            self._scorings[unit] = weights.astype(np.float32), lengths.astype(np.float32)
        return self._scorings[unit]
