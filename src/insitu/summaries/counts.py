"""Rows per column, code and class."""

from typing import Self

import numpy as np

from insitu.arrays import Floats
from insitu.records import Record
from insitu.sql import build as b
from insitu.sql.frame import Frame
from insitu.summaries.request import Block, Fetch, Request
from insitu.summaries.vocabulary import Grouping, Term, weights_of


class Counts(Record, frozen=True):
    """For each column, the weight of the rows at `[code, class]`. The last code stands for a missing value."""

    tables: tuple[Floats, ...]

    def __add__(self, other: Self) -> Self:
        return type(self)(tuple(one + two for one, two in zip(self.tables, other.tables, strict=True)))


class CountsOf(Request[Counts], frozen=True):
    """Each column's codes crossed with the classes. Rows without a class are left out."""

    columns: tuple[Grouping, ...]
    classes: Grouping
    weight: Term | None = None

    @property
    def cells(self) -> int:
        return self.classes.size * sum(column.size + 1 for column in self.columns)

    def empty(self) -> Counts:
        return Counts(tuple(np.zeros((column.size + 1, self.classes.size)) for column in self.columns))

    def kernel(self) -> "_Kernel":
        return _Kernel(self)

    def query(self, frame: Frame, fetch: Fetch) -> Counts:
        counts = self.empty()
        if self.columns:
            beside = [self.classes.sql(frame), *(self.weight.sql(frame) if self.weight else [])]
            stacked = frame.stacked([column.sql(frame) for column in self.columns], beside)
            keys = [b.column(name) for name in ("position", "value", "key0")]
            weight = b.call("SUM", b.column("key1")) if self.weight else b.count_rows()
            for position, code, label, n in fetch(
                b.select([*keys, weight], stacked, b.is_known(keys[2]), keys)
            ):
                counts.tables[position][-1 if code is None else int(code), int(label)] = n
        return counts


class _Kernel:
    def __init__(self, request: CountsOf) -> None:
        self.request, self.counts = request, request.empty()

    def add(self, block: Block) -> None:
        from insitu.summaries import loops

        if not self.request.columns:
            return
        classes = self.request.classes.codes(block.columns)
        weights = weights_of(self.request.weight, block.columns)
        for column, table in zip(self.request.columns, self.counts.tables, strict=True):
            loops.add_counts(column.codes(block.columns), classes, weights, table)

    def result(self) -> Counts:
        return self.counts
