"""Least squares on a changing set of columns, kept as an orthonormal basis of their span.

Adding a column is one step of Gram-Schmidt. Removing one rotates it to the end of the basis, which
costs little for a column that came lately, and those are the ones that a sampler mostly removes.
"""

import math
from typing import NamedTuple

import numpy as np

from insitu.algorithms.ssvs.loops import inner
from insitu.algorithms.ssvs.problem import SINGULAR
from insitu.arrays import Floats, Ints


class Basis(NamedTuple):
    """The first k rows describe the k basis vectors. Each column in the model has one of k slots."""

    products: Floats  # of each vector with every column, the target last
    recipes: Floats  # each vector as a combination of the slots' columns
    variances: Floats  # what is left of each column after regression on the model
    covariances: Floats  # of those residuals with the target's
    columns: Ints  # of each slot
    slots: Ints  # of each column in the model


def blank_basis(n_columns: int, most: int) -> Basis:
    return Basis(
        np.empty((most, n_columns + 1)),
        np.empty((most, most)),
        np.empty(n_columns + 1),
        np.empty(n_columns + 1),
        np.empty(most, np.int64),
        np.empty(n_columns, np.int64),
    )


@inner
def add_column(basis: Basis, k: int, correlation: Floats, column: int) -> None:
    """The new vector is the column less its projections on the k others, scaled to length 1."""
    products, recipes, variances, covariances, columns, slots = basis
    width = len(variances)
    for j in range(width):
        products[k, j] = correlation[column, j]
    for slot in range(k):
        recipes[k, slot] = recipes[slot, k] = 0.0
    recipes[k, k] = 1.0
    new, recipe = products[k], recipes[k]
    # Four vectors at a time, since the loop is bound by its stores.
    for i in range(0, k - 3, 4):
        a, b = products[i, column], products[i + 1, column]
        c, d = products[i + 2, column], products[i + 3, column]
        for j in range(width):
            new[j] -= (
                a * products[i, j] + b * products[i + 1, j] + c * products[i + 2, j] + d * products[i + 3, j]
            )
    for i in range(k - k % 4, k):
        a = products[i, column]
        for j in range(width):
            new[j] -= a * products[i, j]
    for i in range(k):
        a = products[i, column]
        for slot in range(k):
            recipe[slot] -= a * recipes[i, slot]
    scale = 1 / math.sqrt(max(new[column], SINGULAR / 100))
    for slot in range(k + 1):
        recipe[slot] *= scale
    target = new[width - 1] * scale
    for j in range(width):
        value = new[j] * scale
        new[j] = value
        variances[j] -= value * value
        covariances[j] -= value * target
    columns[k], slots[column] = column, k


@inner
def remove_column(basis: Basis, k: int, column: int) -> None:
    """Givens rotations leave only the last of the k vectors depending on the column. That one is dropped."""
    products, recipes, variances, covariances, columns, slots = basis
    width, slot, last = len(variances), slots[column], k - 1
    for i in range(last):
        if recipes[i, slot] != 0:
            length = math.sqrt(recipes[i, slot] ** 2 + recipes[i + 1, slot] ** 2)
            cosine, sine = recipes[i + 1, slot] / length, recipes[i, slot] / length
            _rotate(products[i], products[i + 1], width, cosine, sine)
            _rotate(recipes[i], recipes[i + 1], k, cosine, sine)
    target = products[last, width - 1]
    for j in range(width):
        value = products[last, j]
        variances[j] += value * value
        covariances[j] += value * target
    for i in range(last):
        recipes[i, slot] = recipes[i, last]
    columns[slot] = columns[last]
    slots[columns[slot]] = slot


@inner
def _rotate(upper: Floats, lower: Floats, width: int, cosine: float, sine: float) -> None:
    for j in range(width):
        upper[j], lower[j] = cosine * upper[j] - sine * lower[j], sine * upper[j] + cosine * lower[j]


@inner
def solve(basis: Basis, k: int, slopes: Floats, inflation: Floats) -> None:
    """The least-squares slopes and the diagonal of (X'X)⁻¹, by slot."""
    products, recipes = basis.products, basis.recipes
    for slot in range(k):
        slopes[slot] = inflation[slot] = 0.0
    for i in range(k):
        target = products[i, products.shape[1] - 1]
        for slot in range(k):
            slopes[slot] += recipes[i, slot] * target
            inflation[slot] += recipes[i, slot] ** 2
