"""Counts of which most are zero, as the occupied cells and their weights."""

from typing import Annotated, Any, Self

import numpy as np
from msgspec import Meta

from insitu.arrays import Floats, Ints
from insitu.records import Record


class Packed(Record, frozen=True):
    """Numbers in the narrowest type that holds them. Most counts fit two bytes, and travel so."""

    kind: Annotated[str, Meta(pattern="^([|]u1|<u2|<u4|<u8|<f8)$")]
    data: bytes

    @classmethod
    def of(cls, values: Any) -> Self:
        kind = np.min_scalar_type(values.max(initial=0)) if values.dtype.kind in "iu" else np.dtype(float)
        return cls(kind.newbyteorder("<").str, values.astype(kind.newbyteorder("<"), copy=False).tobytes())

    @property
    def values(self) -> Any:
        return np.frombuffer(self.data, self.kind)


class NodeCounts(Record, frozen=True):
    """The weight in each cell, where cells count through [node, column, code, class].

    A column's last code stands for a missing value. Without `cells`, `weights` has every cell.
    """

    weights: Packed
    cells: Packed | None = None

    @classmethod
    def of(cls, cells: Ints, weights: Any) -> Self:
        """From cells in any order, with repeats. No weights means one each."""
        cells, weights = totals(cells, weights)
        return cls(Packed.of(weights), Packed.of(cells))

    def occupied(self) -> tuple[Ints, Floats]:
        weights = self.weights.values
        if self.cells is not None:
            return self.cells.values.astype(np.int64), weights.astype(float)
        cells = np.flatnonzero(weights != 0)
        return cells, weights[cells].astype(float)

    def __add__(self, other: Self) -> Self:
        one, two = self.weights.values, other.weights.values
        if self.cells is None or other.cells is None:
            wide = np.min_scalar_type(int(one.max()) + int(two.max())) if _whole(one, two) else float
            return type(self)(Packed.of(np.add(one, two, dtype=wide)))
        cells = np.concatenate([self.cells.values, other.cells.values], dtype=np.int64, casting="unsafe")
        return self.of(cells, np.concatenate([one, two], dtype=np.uint64 if _whole(one, two) else float))


def _whole(*arrays: Any) -> bool:
    return all(array.dtype.kind == "u" for array in arrays)


def totals(cells: Ints, weights: Any) -> tuple[Any, Any]:
    """Each cell once, in order, with its total weight. No weights means one each."""
    if weights is None:
        return np.unique(cells, return_counts=True)
    if not len(cells):
        return cells, weights
    # The stable sort merges sorted runs in linear time, and is the slower on anything else.
    falls = cells[1:] < cells[:-1]
    order = np.argsort(cells, kind="stable" if np.count_nonzero(falls[1:] != falls[:-1]) < 16 else None)
    cells = cells[order]
    starts = np.flatnonzero(np.append(True, cells[1:] != cells[:-1]))
    return cells[starts], np.add.reduceat(weights[order], starts)
