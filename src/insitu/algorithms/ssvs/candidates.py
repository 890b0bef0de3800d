"""From a design matrix to the `Problem` that is searched, and back again."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from insitu.algorithms.matrix import Matrix
from insitu.algorithms.ssvs.problem import SINGULAR, Problem, model_prior
from insitu.arrays import Bools, Floats, Ints
from insitu.errors import ColumnError, DataError, ParameterError, did_you_mean, listing

Setting: TypeAlias = float | tuple[float, ...] | Mapping[str, float]
"""One value for all predictors, one for each in order, or some by name."""


class Candidates:
    """The predictors of a matrix, with the features that a search can do without set aside.

    `offered` names the columns as the user gave them, before any was left out as constant.
    """

    def __init__(self, matrix: Matrix, offered: Sequence[str]) -> None:
        self.matrix, self.offered = matrix, offered
        self.names = [column.name for column in matrix.data.design.columns]
        self.owners: Ints = np.array(matrix.owners)
        self.lengths = np.sqrt(matrix.moments.scatter.diagonal())
        if matrix.n < 3:
            raise DataError("Variable selection needs at least three complete rows.")
        if not self.lengths[-1]:
            raise DataError("The target is the same in every row, so no predictor can explain it.")
        scale = 1 / np.where(self.lengths > 0, self.lengths, np.inf)
        self.correlation = matrix.moments.scatter * scale[:, None]
        self.correlation *= scale
        np.fill_diagonal(self.correlation, 1.0)
        self.set_aside: dict[int, str] = {}
        """The features that take no part, and why."""
        self.leave(np.flatnonzero(self.lengths[:-1] == 0), "constant")

    def check_names(self, parameter: str, names: Sequence[str]) -> None:
        for name in names:
            if name not in self.offered:
                hint = did_you_mean(name, self.offered)
                raise ColumnError(f"{parameter} names {name!r}, which is not among the predictors. {hint}")

    def each(self, parameter: str, setting: Setting, default: float | None = None) -> Floats:
        """A setting's value for each predictor."""
        if isinstance(setting, tuple):
            if len(setting) != len(self.offered):
                raise ParameterError(
                    f"{parameter} has {len(setting):,} values, but needs one for each of the "
                    f"{len(self.offered):,} predictors: {listing(self.offered)}."
                )
            setting = dict(zip(self.offered, setting, strict=True))
        if not isinstance(setting, Mapping):
            return np.full(len(self.names), float(setting))
        self.check_names(parameter, list(setting))
        if default is None and (lacking := [name for name in self.names if name not in setting]):
            raise ParameterError(f"{parameter} needs a value for every predictor. Add {listing(lacking)}.")
        return np.array([setting.get(name, default) for name in self.names], float)

    def leave(self, features: Ints, reason: str) -> None:
        for feature in features.tolist():
            self.set_aside.setdefault(feature, reason)

    def remaining(self, forced: Bools) -> Ints:
        """The features that take part: those of forced predictors first, then those of narrow ones."""
        features = np.setdiff1d(np.arange(self.matrix.width), list(self.set_aside))
        owners = self.owners[features]
        return features[np.lexsort((np.bincount(owners)[owners], ~forced[owners]))]

    def screen(self, forced: Bools, independent: bool) -> None:
        """Set aside copies of a column, and columns that would keep a whole predictor out of the model.

        Other dependent columns stay, unless all must be `independent`: if c = a + b, then c alone may be
        the best model. But two categories that share a level could never be in a model together.
        """
        features = self.remaining(forced)
        owners = self.owners[features]
        is_single = np.bincount(owners)[owners] == 1
        is_forced, freedom = forced[owners], self.matrix.n - 2
        if is_forced.sum() > freedom:
            raise DataError(f"{is_forced.sum():,} forced columns are too many for {self.matrix.n:,.0f} rows.")

        rank = np.full(len(self.correlation), -1)
        rank[features[is_single]] = np.arange(is_single.sum())
        pairs = np.divmod(np.flatnonzero(np.abs(self.correlation) >= 1 - SINGULAR / 2), len(rank))
        earlier = (rank[pairs[1]] >= 0) & (rank[pairs[1]] < rank[pairs[0]])
        copies, originals = pairs[0][earlier], pairs[1][earlier]
        for at in np.lexsort((rank[originals], copies)):
            self.leave(copies[at : at + 1], f"a copy of {self.matrix.names[originals[at]]!r}")

        tested = is_forced | ~is_single | independent
        tested = features[(tested if tested.sum() <= freedom else is_forced)]
        self.leave(tested[self.residuals(tested) <= SINGULAR], "a combination of other columns")

    def residuals(self, features: Ints) -> Floats:
        """The share of each feature's variance that the earlier ones do not explain: Cholesky's pivots."""
        products = self.correlation[np.ix_(features, features)]
        try:
            pivots: Floats = np.linalg.cholesky(products).diagonal() ** 2
            if (pivots > SINGULAR).all():
                return pivots
        except np.linalg.LinAlgError:
            pivots = np.empty(0)
        factor, pivots = np.zeros_like(products), np.empty(len(features))
        for j in range(len(features)):
            row = products[j, j:] - factor[:j, j] @ factor[:j, j:]
            pivots[j] = row[0]
            factor[j, j:] = row / np.sqrt(row[0]) if row[0] > SINGULAR else 0
        return pivots

    def problem(self, forced: Bools, inclusion: Floats | None) -> tuple[Problem, Ints, Ints]:
        """The problem, the feature that each of its columns is, and the predictor that each of its own is."""
        features = self.remaining(np.zeros_like(forced))
        if not len(features):
            raise DataError("No predictor is left to choose from: each is constant or has inclusion 0.")
        starts = np.flatnonzero(np.diff(self.owners[features], prepend=-1, append=-1))
        predictors = self.owners[features[starts[:-1]]]
        order = np.append(features, self.matrix.width)
        is_whole = np.array_equal(order, np.arange(len(self.correlation)))
        correlation = self.correlation if is_whole else self.correlation[np.ix_(order, order)]
        prior = model_prior(None if inclusion is None else inclusion[predictors], forced[predictors])
        correlation = np.ascontiguousarray(correlation)
        return Problem(self.matrix.n, correlation, starts, forced[predictors], *prior), features, predictors
