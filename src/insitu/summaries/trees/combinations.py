"""The combinations of values that occur, with their weights.

This is as good as the table, so it is asked for only where the table is in the same process already.
"""

from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from insitu import limits
from insitu.arrays import Floats
from insitu.records import Record, require
from insitu.sql import build as b
from insitu.sql.frame import Frame
from insitu.summaries.request import Block, Fetch, Request
from insitu.summaries.terms import Codes, Inputs
from insitu.summaries.vocabulary import weights_of


class Combinations(Record, frozen=True):
    """`values[input, combination]`: numbers, codes, the class and the weight. A combination may repeat."""

    values: Floats

    def __add__(self, other: Self) -> Self:
        return type(self)(np.hstack([self.values, other.values]))


class CombinationsOf(Request[Combinations], frozen=True):
    """Rows without a class are left out. A missing number or code is not finite."""

    numbers: Inputs
    categories: Annotated[tuple[Codes, ...], Meta(max_length=limits.COLUMNS)]
    classes: Codes
    weight: Inputs | None
    most: Annotated[int, Meta(ge=0)]

    def __post_init__(self) -> None:
        require(self.weight is None or self.weight.width == 1, "the weight must be one input")

    @property
    def width(self) -> int:
        return self.numbers.width + len(self.categories) + 2

    @property
    def cells(self) -> int:
        return self.width * self.most

    def kernel(self) -> "_Kernel":
        return _Kernel(self)

    def query(self, frame: Frame, fetch: Fetch) -> Combinations:
        keys = [*self.numbers.sql(frame), *(one.sql(frame) for one in (*self.categories, self.classes))]
        weight = b.call("SUM", self.weight.sql(frame)[0]) if self.weight else b.count_rows()
        rows = fetch(frame.select([*keys, weight], where=b.is_known(keys[-1]), group=b.positions(len(keys))))
        return Combinations(np.array(rows, float).reshape(-1, self.width).T)


class _Kernel:
    def __init__(self, request: CombinationsOf) -> None:
        self.request, self.rows, self.parts = request, 0, [np.empty((request.width, 0))]

    def add(self, block: Block) -> None:
        request, values = self.request, block.values
        codes = np.array([one.codes(values) for one in (*request.categories, request.classes)])
        parts = (
            request.numbers.values(values),
            np.where(codes < 0, np.nan, codes),
            weights_of(request.weight, values),
        )
        self.parts.append(np.vstack(parts).compress(codes[-1] >= 0, axis=1))
        self.rows += self.parts[-1].shape[1]
        limits.check(
            self.rows, request.most, "rows with a class", "Fit on rows that do not change meanwhile."
        )

    def result(self) -> Combinations:
        return Combinations(np.concatenate(self.parts, axis=1))
