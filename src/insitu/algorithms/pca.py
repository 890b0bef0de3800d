"""Principal component analysis, of the covariance or the correlation matrix."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from insitu.algorithms.matrix import Matrix
from insitu.algorithms.parameters import Count, doc
from insitu.algorithms.projection import Axes, Projection
from insitu.arrays import Floats
from insitu.errors import DataError
from insitu.reports.blocks import Facts, Note, Section
from insitu.tables.dataset import Dataset


class PCA(Projection):
    """The principal axes are the eigenvectors of the covariance matrix, largest variance first."""

    name = "pca"
    title = "PCA"

    n_components: Annotated[
        Count | Annotated[float, Meta(gt=0, lt=1)] | None,
        doc(
            "How many components to keep, or below 1, the share of the variance to explain; by default, all."
        ),
    ] = None
    scale: Annotated[bool, doc("Give every column unit variance first, so that its units do not matter.")] = (
        False
    )

    def _solve(self, data: Dataset) -> Axes:
        if data.summary().moments.n <= 1:
            raise DataError("PCA needs at least two complete rows, or weights that add up to more than 1.")
        matrix = Matrix(data)
        spread = np.sqrt(matrix.moments.covariance.diagonal())
        scale = np.where(spread > 0, spread, 1) if self.scale else np.ones(matrix.width)
        return self._axes(matrix, scale, self.n_components)

    @property
    def explained_variance_(self) -> Floats:
        return self.result_.squares / (self.result_.n - 1)

    @property
    def explained_variance_ratio_(self) -> Floats:
        return self._shares

    @property
    def mean_(self) -> Floats:
        return self.result_.scores.centre

    @property
    def scale_(self) -> Floats:
        return self.result_.scale

    def _report(self) -> list[Section]:
        kept = f"{self.n_components_} of {len(self.mean_)}, with {self._shares.sum():.2%} of the variance"
        sections: list[Section] = [
            Facts({"Matrix": "correlation" if self.scale else "covariance", "Components": kept})
        ]
        sections += self._axis_sections("variance", self.explained_variance_, "share of the variance")
        first = self.components_[0]
        if not self.scale and len(first) > 1 and self._shares[0] * (first**2).max() > 0.9:
            name = self.feature_names_[int(abs(first).argmax())]
            sections.append(
                Note(
                    f"{name!r} has nearly all the variance. If that is only its units, use scale=True (--scale)."
                )
            )
        return sections
