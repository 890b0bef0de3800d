"""Sets of rows known only by their weight, mean and scatter; and how to split and merge them."""

from typing import Self

import numpy as np

from insitu.arrays import Floats, Ints
from insitu.records import Record, require
from insitu.summaries.clusters.clusters_of import Clusters

# Scatter this far below the squares that it was subtracted from is rounding error.
NOISE = 1e-10


class Cells(Record, frozen=True):
    rows: Floats
    n: Floats
    mean: Floats
    scatter: Floats
    """Per cell and column, the weighted sum of squares about the mean."""

    def __post_init__(self) -> None:
        same = (
            self.rows.shape == self.n.shape == self.mean.shape[:1] and self.mean.shape == self.scatter.shape
        )
        require(same and self.mean.ndim == 2, "sizes differ")

    @classmethod
    def about(cls, centres: Floats, spread: Clusters) -> Self:
        """From sums that were taken about the centres. An empty cell's mean is its centre."""
        offset = spread.sums / np.where(spread.n > 0, spread.n, 1)[:, None]
        scatter = spread.squares - offset * spread.sums
        return cls(spread.rows, spread.n, centres + offset, scatter * (scatter > NOISE * spread.squares))

    def __len__(self) -> int:
        return len(self.n)

    def __add__(self, other: Self) -> Self:
        """Cell by cell."""
        both = type(self)(
            *(np.concatenate([getattr(self, f), getattr(other, f)]) for f in self.__struct_fields__)
        )
        return both.merged(np.tile(np.arange(len(self)), 2))

    @property
    def variance(self) -> Floats:
        return self.scatter / np.where(self.n > 0, self.n, 1)[:, None]

    def squares_about(self, centres: Floats) -> Floats:
        """Each cell's sum of squared distances to its centre."""
        squares: Floats = self.scatter.sum(axis=1) + self.n * ((self.mean - centres) ** 2).sum(axis=1)
        return squares

    def occupied(self) -> Self:
        return type(self)(*(getattr(self, name)[self.n > 0] for name in self.__struct_fields__))

    def merged(self, labels: Ints) -> Self:
        """One cell for each distinct label, in their order."""
        _, first, labels = np.unique(labels, return_index=True, return_inverse=True)

        def totals(values: Floats) -> Floats:
            result = np.zeros((len(first), *values.shape[1:]))
            np.add.at(result, labels, values)
            return result

        n, w, origin = totals(self.n), self.n[:, None], self.mean[first]
        mean = origin + totals(w * (self.mean - origin[labels])) / np.where(n > 0, n, 1)[:, None]
        return type(self)(
            totals(self.rows), n, mean, totals(self.scatter + w * (self.mean - mean[labels]) ** 2)
        )

    def pooled(self) -> Self:
        return self.merged(np.zeros(len(self), int))

    def split(self, count: int, random: np.random.Generator) -> Floats:
        """Up to `count` centres: each cell's mean, or for the widest, opposite pairs of points around it.

        The next pass moves each to the mean of its rows, which is a step of the power method towards the
        direction in which the cell is longest.
        """
        widths, shares = self.scatter.sum(axis=1), np.ones(len(self), int)
        for _ in range(count - len(self) if widths.any() else 0):
            shares[(widths / shares).argmax()] += 1
        centres = []
        for mean, variance, share in zip(self.mean, self.variance, shares, strict=True):
            centres += [mean] * (share % 2)
            if share > 1:
                deviation = np.sqrt(variance * (variance.max() / variance.sum()))
                offsets = deviation * random.standard_normal((share // 2, len(mean)))
                centres += [*(mean + offsets), *(mean - offsets)]
        return np.array(centres)

    def agglomerated(self, count: int) -> Self:
        """Ward's method: merge the two cells whose union adds least scatter, until `count` are left."""
        n, mean, labels = self.n.copy(), self.mean.copy(), np.arange(len(self))
        partner, least, gone = np.zeros(len(n), int), np.zeros(len(n)), np.zeros(len(n))

        def find_partner(i: int) -> None:
            gaps = mean - mean[i]
            costs = np.einsum("ij,ij->i", gaps, gaps) * (n * (n[i] / (n + n[i]))) + gone
            costs[i] = np.inf
            partner[i] = costs.argmin()
            least[i] = costs[partner[i]]

        stale = labels.copy()
        for _ in range(len(n) - count):
            for i in stale.tolist():
                find_partner(i)
            kept = int((least + gone).argmin())
            lost = partner[kept]
            n[kept] += n[lost]
            mean[kept] += (mean[lost] - mean[kept]) * (n[lost] / n[kept])
            gone[lost], labels[labels == lost] = np.inf, kept
            # A union is no nearer to any cell than the nearer of its parts was, so other partners stand.
            stale = np.flatnonzero(((partner == kept) | (partner == lost)) & (gone == 0))
        return self.merged(labels)
