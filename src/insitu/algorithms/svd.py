"""The singular value decomposition of a table as it stands, without centring."""

import math
from typing import Annotated

import numpy as np

from insitu.algorithms.matrix import Matrix
from insitu.algorithms.parameters import Count, doc
from insitu.algorithms.projection import Axes, Projection
from insitu.reports.blocks import Facts, Section
from insitu.tables.dataset import Dataset


class SVD(Projection):
    """X = U S V'. `components_` is V', the scores are U S, and `reconstruct` is the best fit of that rank."""

    name = "svd"
    title = "SVD"

    n_components: Annotated[Count | None, doc("The rank to keep; by default, all.")] = None

    def _solve(self, data: Dataset) -> Axes:
        matrix = Matrix(data, intercept=False)
        return self._axes(matrix, np.ones(matrix.width), self.n_components)

    @property
    def reconstruction_error_(self) -> float:
        """The Frobenius norm of the table less its reconstruction."""
        return math.sqrt(self.result_.residual_squares)

    def _report(self) -> list[Section]:
        relative = math.sqrt(max(1 - self._shares.sum(), 0)) if self.reconstruction_error_ else 0.0
        facts = {
            "Rank kept": self.n_components_,
            "Reconstruction error (Frobenius)": self.reconstruction_error_,
            "Relative error": relative,
        }
        return [
            Facts(facts),
            *self._axis_sections("singular_value", self.singular_values_, "share of the squares"),
        ]
