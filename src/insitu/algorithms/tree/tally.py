"""Counts at some nodes, in the order in which the search for splits reads them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from insitu.arrays import Floats, Ints


@dataclass(frozen=True)
class Column:
    """A column as the grower sees it: codes in `range(size)`, with `size` itself for a missing value."""

    size: int
    ordered: bool = False


@dataclass(frozen=True)
class Tally:
    """Only occupied cells are listed, so many levels and classes cost no more than the rows do.

    The cells of the i-th node and j-th of m columns start at `starts[i * m + j]`, sorted by code.
    A cell may be listed several times.
    """

    nodes: Ints
    starts: Ints
    codes: Ints
    classes: Ints
    weights: Floats

    @classmethod
    def of(
        cls,
        nodes: ArrayLike,
        columns: int,
        position: ArrayLike,
        column: ArrayLike,
        code: ArrayLike,
        label: ArrayLike,
        weight: ArrayLike,
    ) -> Self:
        """From cells in any order. `position` is that of the cell's node in `nodes`."""
        nodes, codes, classes = (
            np.asarray(nodes, np.int64),
            np.asarray(code, np.int32),
            np.asarray(label, np.uint16),
        )
        lists = np.asarray(position, np.int64) * columns + np.asarray(column, np.int64)
        order = np.lexsort((codes, lists))
        starts = np.searchsorted(lists[order], np.arange(len(nodes) * columns + 1))
        return cls(nodes, starts, codes[order], classes[order], np.asarray(weight, float)[order])
