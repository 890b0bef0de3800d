"""Each column on its own, over the rows where it is known: counts, range, mean and variance."""

from typing import Any, Self

import numpy as np
from msgspec.structs import replace

from insitu import limits
from insitu.arrays import Floats
from insitu.records import Record, require
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.frame import Frame
from insitu.summaries.columns import addresses
from insitu.summaries.moments import merged_means
from insitu.summaries.request import Block, Fetch, Request
from insitu.summaries.shifts import MOST_AGGREGATES, about_the_mean, chunks, fetch_grouped, shifted
from insitu.summaries.vocabulary import Grouping, Term, groups_of, values_of, weights_of


class Profile(Record, frozen=True):
    """`rows` and `weight` describe all rows; the rest has a value per column. Groups add an axis in front."""

    rows: Floats
    weight: Floats
    count: Floats
    n: Floats
    """The total weight of the rows where the column is known."""
    origin: Floats
    offset: Floats
    scatter: Floats
    minimum: Floats
    maximum: Floats

    def __post_init__(self) -> None:
        shapes = {getattr(self, name).shape for name in self.__struct_fields__[2:]}
        require(
            len(shapes) == 1 and self.rows.shape == self.weight.shape == self.n.shape[:-1], "sizes differ"
        )

    @property
    def missing(self) -> Floats:
        return self.rows[..., None] - self.count

    @property
    def mean(self) -> Floats:
        return self.origin + self.offset

    @property
    def variance(self) -> Floats:
        """The population variance."""
        return self.scatter / np.where(self.n > 0, self.n, 1)

    @property
    def constant(self) -> Any:
        """Which columns hold at most one value, or values too small to square."""
        return ~(self.minimum < self.maximum) | (self.scatter == 0)

    def __add__(self, other: Self) -> Self:
        n = self.n + other.n
        origin, offset, gap = merged_means(self.n, other.n, self, other)
        scatter = self.scatter + other.scatter + gap**2 * self.n * other.n / np.where(n > 0, n, 1)
        low, high = np.fmin(self.minimum, other.minimum), np.fmax(self.maximum, other.maximum)
        rows, weight = np.asarray(self.rows + other.rows), np.asarray(self.weight + other.weight)
        return type(self)(rows, weight, self.count + other.count, n, origin, offset, scatter, low, high)

    def __getitem__(self, group: Any) -> Self:
        return type(self)(*(getattr(self, name)[group, ...] for name in self.__struct_fields__))

    def pooled(self) -> Self:
        """All the groups as one."""
        return sum((self[group] for group in range(1, len(self.rows))), self[0])


class ProfileOf(Request[Profile], frozen=True):
    numbers: tuple[Term, ...]
    weight: Term | None = None
    by: Grouping | None = None

    def __post_init__(self) -> None:
        require(self.shape[1] <= limits.FEATURES, "there are too many columns")

    @property
    def cells(self) -> int:
        return 7 * self.shape[0] * (self.shape[1] + 1)

    @property
    def shape(self) -> tuple[int, int]:
        return self.by.size if self.by else 1, sum(term.width for term in self.numbers)

    def per_group(self, groups: Any) -> "ProfileOf | None":
        return None if self.by else replace(self, by=groups)

    def kernel(self) -> "_Kernel":
        return _Kernel(self)

    def query(self, frame: Frame, fetch: Fetch) -> Profile:
        values = [frame.repeatable(value) for term in self.numbers for value in term.sql(frame)]
        profile = about_the_mean(frame, fetch, values, lambda at: self._query(frame, fetch, values, at))
        return profile if self.by else profile[0]

    def _query(self, frame: Frame, fetch: Fetch, values: list[Sql], origin: Floats) -> Profile:
        dialect = frame.dialect
        group = self.by.sql(frame) if self.by else None
        w = frame.let(dialect.flush(self.weight.sql(frame)[0])) if self.weight else None
        sums = [b.count_rows(), b.call("SUM", w) if w else b.count_rows()]
        for j, value in enumerate(values):
            x = frame.let(dialect.finite(value))
            gap = frame.let(shifted(frame, x, origin[:, j], group))
            weighted = dialect.flush(b.times(w, gap)) if w else gap
            sums += [b.call("COUNT", x), b.call("SUM", b.when(b.is_known(x), w)) if w else b.call("COUNT", x)]
            sums += [b.call("SUM", weighted), b.call("SUM", b.times(weighted, gap))]
            sums += [b.call("MIN", x), b.call("MAX", x)]
        keys = [(group, self.shape[0])] if group else []
        parts = [fetch_grouped(frame, fetch, some, keys) for some in chunks(sums, MOST_AGGREGATES)]
        found = np.concatenate(parts, axis=-1).reshape(self.shape[0], len(sums))
        count, n, first, second, low, high = np.moveaxis(found[:, 2:].reshape(*self.shape, 6), -1, 0)
        offset = first / np.where(n > 0, n, 1)
        scatter = np.maximum(second - first * offset, 0)
        constant = low == high
        origin, offset, scatter = np.where(constant, low, origin), offset * ~constant, scatter * ~constant
        return _profile(found[:, 0], found[:, 1], np.stack([count, n, origin, offset, scatter, low, high]))


class _Kernel:
    def __init__(self, request: ProfileOf) -> None:
        self.request = request
        self.totals = np.zeros((2, request.shape[0]))
        self.state = np.zeros((*request.shape, 7))

    def add(self, block: Block) -> None:
        from insitu.summaries import loops

        request, values = self.request, block.columns
        groups, weights = groups_of(request.by, values), weights_of(request.weight, values)
        if not request.numbers and not request.by:
            self.totals[:, 0] += len(weights), weights.sum()
            return
        x = values_of(request.numbers, values)
        loops.add_profile(addresses(x), weights, groups, self.totals, self.state)

    def result(self) -> Profile:
        profile = _profile(self.totals[0], self.totals[1], np.moveaxis(self.state, -1, 0).copy())
        return profile if self.request.by else profile[0]


def _profile(rows: Floats, weight: Floats, columns: Floats) -> Profile:
    columns[5:, columns[0] == 0] = np.nan
    return Profile(rows, weight, *columns)
