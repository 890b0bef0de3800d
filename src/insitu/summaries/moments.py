"""Means and centred cross-products: the sufficient statistics of every linear model."""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add
from typing import Protocol, Self

import numpy as np

from insitu.arrays import Floats, Ints
from insitu.records import Record, require


class Centred(Protocol):
    @property
    def origin(self) -> Floats: ...
    @property
    def offset(self) -> Floats: ...


class Moments(Record, frozen=True):
    """The moments of the complete rows. Grouped moments have one more axis, in front, on every array.

    The mean is `origin + offset`. One double could not hold a mean near 1e12 well enough to merge on.
    """

    seen: Floats
    """Rows, complete or not."""
    rows: Floats
    n: Floats
    """The total weight of the complete rows."""
    origin: Floats
    offset: Floats
    scatter: Floats

    def __post_init__(self) -> None:
        shape = self.origin.shape
        require(self.seen.shape == self.rows.shape == self.n.shape == shape[:-1], "the counts do not fit")
        require(
            self.offset.shape == shape and self.scatter.shape == shape + shape[-1:], "the sums do not fit"
        )

    @classmethod
    def of(cls, n: float, mean: Floats, scatter: Floats) -> Self:
        count = np.array(float(n))
        return cls(count, count, count, mean, np.zeros_like(mean), scatter)

    @classmethod
    def from_sums(cls, seen: Floats, rows: Floats, origin: Floats, sums: Floats) -> Self:
        """From the lower triangle of sum(w z z'), z = [1, x - origin]. Indicators, last, have origin 0."""
        n, first, lower = sums[..., 0, 0], sums[..., 1:, 0], np.tril(sums[..., 1:, 1:])
        offset = first / np.where(n > 0, n, 1)[..., None]
        lower -= np.tril(offset[..., :, None] * first[..., None, :])
        scatter = lower + np.tril(lower, -1).swapaxes(-1, -2)
        # Where the subtraction left only rounding error, the column is constant.
        varies = ~(_diagonal(scatter) <= 1e-14 * _diagonal(sums[..., 1:, 1:])) | np.isinf(_diagonal(scatter))
        scatter *= varies[..., :, None] & varies[..., None, :]
        padded = np.zeros_like(offset)
        padded[..., : origin.shape[-1]] = origin
        return cls(seen, rows, n.copy(), padded, offset, scatter)

    @property
    def mean(self) -> Floats:
        return self.origin + self.offset

    @property
    def variance(self) -> Floats:
        """The population variance of each column."""
        if not self.n.ndim:
            return self.scatter.diagonal() / (float(self.n) or 1.0)
        return _diagonal(self.scatter) / np.where(self.n > 0, self.n, 1)[..., None]

    @property
    def covariance(self) -> Floats:
        return self.scatter / (self.n - 1)[..., None, None]

    def products(self, centre: bool) -> Floats:
        """X'X, of the centred columns or of the columns as they are."""
        return self.scatter if centre else self.scatter + self.n * np.outer(self.mean, self.mean)

    def __add__(self, other: Self) -> Self:
        n = self.n + other.n
        origin, offset, gap = merged_means(self.n[..., None], other.n[..., None], self, other)
        pull = (self.n * other.n / np.where(n > 0, n, 1))[..., None, None]
        scatter = self.scatter + other.scatter + pull * (gap[..., :, None] * gap[..., None, :])
        seen, rows = np.asarray(self.seen + other.seen), np.asarray(self.rows + other.rows)
        return type(self)(seen, rows, np.asarray(n), origin, offset, scatter)

    def __getitem__(self, group: int) -> Self:
        return type(self)(*(getattr(self, name)[group, ...] for name in self.__struct_fields__))

    def pooled(self) -> Self:
        """All the groups as one."""
        return reduce(add, map(self.__getitem__, range(len(self.n))))

    def take(self, columns: Sequence[int] | Ints) -> Self:
        """Some of the columns, on the same rows, about the double that is nearest to their mean."""
        origin, offset = self.origin[columns], self.offset[columns]
        mean = origin + offset
        scatter = self.scatter.take(columns, 0).take(columns, 1)
        return type(self)(self.seen, self.rows, self.n, mean, (origin - mean) + offset, scatter)


def leaving_one_out(folds: Sequence[Moments]) -> Iterator[tuple[Moments, Moments]]:
    """For each fold: all the others together, and itself."""
    for held in folds:
        yield reduce(add, (fold for fold in folds if fold is not held)), held


def merged_means(n: Floats, other_n: Floats, one: Centred, other: Centred) -> tuple[Floats, Floats, Floats]:
    """The origin and offset of two sets of rows together, and the gap between their means."""
    origin = np.where(n > 0, one.origin, other.origin)
    offset = np.where(n > 0, one.offset, other.offset)
    gap = np.where(other_n > 0, (other.origin - origin) + (other.offset - offset), 0)
    return origin, offset + gap * (other_n / np.where(other_n > 0, n + other_n, 1)), gap


def _diagonal(matrices: Floats) -> Floats:
    return matrices.diagonal(axis1=-2, axis2=-1)
