"""Which centre a row is nearest to, and which mini-batch it falls in, each in NumPy and in SQL."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from insitu import limits
from insitu.arrays import Floats
from insitu.records import Record, require
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.dialects import ORDINARY
from insitu.sql.frame import Frame
from insitu.summaries.terms import Inputs

Detail = Literal["means", "spread", "silhouette"]

MOST_CENTRES = limits.CLUSTERS + 500
# Inner products rank the centres with half the arithmetic of distances. They lose as many digits as the
# squared reach of the centres has over the squared gap between the closest two.
WORST_CANCELLATION = 1e5
NEGLIGIBLE = 1e-130


class Space(Record, frozen=True):
    """The coordinates in which distances are measured: z = (x - origin) * stretch."""

    numbers: Inputs
    origin: Floats
    stretch: Floats

    def __post_init__(self) -> None:
        shapes = {self.origin.shape, self.stretch.shape}
        require(self.numbers.width and shapes == {(self.numbers.width,)}, "one origin and stretch per number")

    def values(self, block: Floats) -> Floats:
        return np.subtract(self.numbers.values(block), self.origin[:, None]) * self.stretch[:, None]

    def sql(self, frame: Frame) -> list[Sql]:
        return [frame.let(z) for z in self.coordinates(frame)]

    def coordinates(self, frame: Frame) -> list[Sql]:
        dialect, coordinates = frame.dialect, []
        for x, origin, stretch in zip(self.numbers.sql(frame), self.origin, self.stretch, strict=True):
            z = dialect.gap(x, origin)
            if stretch != 1:
                z = b.times(z, dialect.number(stretch))
            coordinates.append(z if stretch == 1 or abs(origin) * stretch > ORDINARY else dialect.flush(z))
        return coordinates


class Nearest(Record, frozen=True):
    """argmin over centres of |z - centre|; of equals, the first."""

    space: Space
    centres: Floats

    def __post_init__(self) -> None:
        require(self.centres.shape[1:] == self.space.origin.shape, "each centre needs one value per number")
        require(0 < self.size <= MOST_CENTRES and np.isfinite(self.centres).all(), "the centres are unusable")

    @property
    def size(self) -> int:
        return len(self.centres)

    def code(self, frame: Frame) -> Sql:
        """The nearest centre's number, or NULL for an incomplete row."""
        is_exact = self._takes_vectors(frame) or self._is_crowded()
        costs = self.squared_distances(frame) if is_exact else self._ranks(frame)
        # Only PostgreSQL computes the subject of a CASE once.
        least = frame.staged(_least(frame, costs))
        return b.case(((cost, b.integer(i)) for i, cost in enumerate(costs)), subject=least)

    def squared_error(self, frame: Frame) -> Sql:
        """The squared distance to the nearest centre."""
        if self._takes_vectors(frame):
            return _least(frame, self.squared_distances(frame))
        return b.total([b.times(gap, gap) for gap in self.gaps(frame)])

    def squared_distances(self, frame: Frame) -> list[Sql]:
        if self._takes_vectors(frame):
            distances = frame.on_vectors("LIST_DISTANCE", self.space.coordinates(frame), self.centres)
            return [frame.let(b.times(distance, distance)) for distance in map(frame.let, distances)]
        z, number = self.space.sql(frame), frame.dialect.number
        gaps = ([b.minus(x, number(c)) for x, c in zip(z, centre, strict=True)] for centre in self._flushed())
        return [frame.let(b.total([b.times(gap, gap) for gap in own])) for own in gaps]

    def gaps(self, frame: Frame) -> list[Sql]:
        """z less its nearest centre."""
        code, dialect = frame.let(self.code(frame)), frame.dialect
        own = (dialect.pick(code, [dialect.number(c) for c in column]) for column in self._flushed().T)
        return [frame.let(b.minus(z, c)) for z, c in zip(self.space.sql(frame), own, strict=True)]

    def _ranks(self, frame: Frame) -> list[Sql]:
        """Each squared distance less the first: (c - c0)'(c + c0) - 2 (c - c0)'z."""
        z, number, (first, *others) = self.space.sql(frame), frame.dialect.number, self._flushed()
        ranks = []
        for centre in others or [first]:
            terms = [b.times(x, number(-2 * gap)) for x, gap in zip(z, centre - first, strict=True)]
            ranks.append(frame.let(b.total([number((centre - first) @ (centre + first)), *terms])))
        # The first is 0, but must be missing when the others are.
        return [b.minus(ranks[0], ranks[0]), *ranks][: self.size]

    def _takes_vectors(self, frame: Frame) -> bool:
        return frame.takes_vectors(self.space.numbers.width, self.size)

    def _is_crowded(self) -> bool:
        lengths = (self.centres**2).sum(axis=1)
        both = lengths[:, None] + lengths
        apart = both - 2 * self.centres @ self.centres.T
        return bool(np.triu(apart * WORST_CANCELLATION < both, 1).any())

    def _flushed(self) -> Floats:
        return np.where(abs(self.centres) < NEGLIGIBLE, 0, self.centres)


def _least(frame: Frame, costs: list[Sql]) -> Sql:
    return frame.dialect.finite(b.call("LEAST", *costs) if len(costs) > 1 else costs[0])


class Batch(Record, frozen=True):
    """One of `count` parts of the rows, told by the fractional part of `mixing @ z`.

    That is a hash which every engine computes alike, and for much less than its own.
    """

    mixing: Floats
    count: Annotated[int, Meta(ge=1, le=limits.BATCHES)]
    number: Annotated[int, Meta(ge=0, lt=limits.BATCHES)]

    def parts(self, z: Floats) -> Floats:
        mixed = self.mixing @ z + np.euler_gamma
        parts: Floats = np.floor((mixed - np.floor(mixed)) * self.count)
        return parts

    def rows(self, frame: Frame, space: Space) -> Frame:
        """The frame of this batch alone, filtered before any distance is computed."""
        dialect, number = frame.dialect, frame.dialect.number
        columns = zip(space.numbers.indices, space.origin, space.stretch * self.mixing, strict=True)
        terms = [
            b.times(dialect.flush(b.minus(frame.inputs[i], number(at))), number(m)) for i, at, m in columns
        ]
        mixed = b.plus(b.total(terms), number(np.euler_gamma))
        part = b.times(b.minus(mixed, b.call("FLOOR", mixed)), number(self.count))
        return frame.where(b.equal(b.call("FLOOR", part), b.integer(self.number)))
