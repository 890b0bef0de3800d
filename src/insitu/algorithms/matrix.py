"""The design matrix of a linear model, known only through its moments."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from insitu.algorithms.orthogonal import Orthogonal, orthogonalise
from insitu.arrays import Floats, Ints
from insitu.errors import DataError, listing
from insitu.summaries.moments import Moments
from insitu.summaries.terms import Forms
from insitu.tables.dataset import Dataset
from insitu.tables.design import Category, Design, Numeric


class Matrix:
    """X has a column per number and per level, in the table's order, less each category's first level.

    Building it takes the pass for the summary, and narrows the design to the columns and levels that vary.
    Without an intercept, constants stay, and so does the first category's first level.
    """

    def __init__(self, data: Dataset, intercept: bool = True, keep: bool = False) -> None:
        self.data, self.intercept = data, intercept
        self.summary = summary = data.summary(keep)
        if not summary.moments.rows:
            raise DataError("There are no complete rows.")
        self._narrow()
        at, scanned = (
            summary.design.positions,
            {category.name: category for category in summary.design.categories},
        )
        self.names: list[str] = []
        self.owners: list[int] = []
        """For each feature, the position of its column in the design."""
        self._levels: list[int] = []
        positions: list[int] = []
        needs_reference = intercept
        for owner, column in enumerate(data.design.columns):
            if isinstance(column, Numeric):
                features = [(column.name, -1, 0)]
            else:
                whole = scanned[column.name]
                levels = enumerate(zip(column.labels, whole.codes_of(column.levels), strict=True))
                features = [(f"{column.name}={text}", level, code) for level, (text, code) in levels]
                features = features[needs_reference and len(features) > 1 :]
                needs_reference = True
            for name, level, code in features:
                self.names.append(name)
                self.owners.append(owner)
                self._levels.append(level)
                positions.append(at[column.name].start + code)
        target = data.design.target
        self.positions: Ints = np.array(
            positions + ([at[target.name].start] if isinstance(target, Numeric) else [])
        )
        """Where each feature, and then a numeric target, is in the summary's moments."""
        self.moments: Moments = summary.moments.take(self.positions)

    def _narrow(self) -> None:
        data, moments, at = self.data, self.summary.moments, self.summary.design.positions
        if (
            not (self.summary.design.categories or isinstance(data.design.target, Category))
            and moments.scatter.diagonal().all()
        ):
            return
        varies, mean = (moments.variance > 0).tolist(), moments.mean.tolist()
        categories = [
            variable for variable in self.summary.design.variables if isinstance(variable, Category)
        ]
        if categories:
            data.design = data.design.having(
                one.keeping(mean[i] > 0 for i in at[one.name]) for one in categories
            )
        flat = [column.name for column in data.design.columns if not any(varies[i] for i in at[column.name])]
        data.leave_out_constants(flat if self.intercept else [])

    @property
    def width(self) -> int:
        return len(self.names)

    @property
    def n(self) -> float:
        return float(self.moments.n)

    def orthogonal(self) -> Orthogonal:
        """[X y] made orthogonal, column by column, with more passes if its conditioning calls for them."""
        indicators = np.array(
            [level >= 0 for level in self._levels] + [False] * (len(self.positions) - self.width)
        )
        measure = self._measure if self.data.passes else None
        result = orthogonalise(self.moments, self.intercept, indicators, measure)
        if result.needed_rows:
            self.data.known = None
        return result

    def _measure(self, combinations: Floats, replaced: Ints) -> Moments:
        """The moments again, with the `replaced` columns computed on each row as combinations of the others."""
        request = self.data.moments_of(self.summary.design)
        numbers, dense = self.data.inputs(self.summary.design.variables[: request.dense]), request.dense
        weights = np.zeros((len(replaced), request.width))
        weights[:, self.positions] = combinations.T
        centre = self.summary.moments.mean[:dense] * self.intercept
        forms = Forms(numbers, request.categories, centre, weights, np.zeros(len(replaced)))
        moments = self.data.scan.summarize(replace(request, numbers=(numbers, forms)))
        positions = np.where(self.positions < dense, self.positions, self.positions + len(replaced))
        positions[replaced] = dense + np.arange(len(replaced))
        return moments.take(positions)

    def forms(self, weights: Floats, at_mean: Floats | None = None) -> Forms:
        """Scoring forms `at_mean + weights @ (x - mean)`, or without `at_mean`, `weights @ x`.

        A level that was not seen in training scores as the average of those that were.
        """
        design = self.data.design
        numbers, categories = design.scoring_inputs(spare=1)
        origin, offset = self.moments.origin[: self.width], self.moments.offset[: self.width]
        levels = np.array(self._levels)
        dense = levels < 0
        tables = [weights[:, dense]]
        constant = np.zeros(len(weights)) if at_mean is None else at_mean - tables[0] @ offset[dense]
        for owner, column in enumerate(design.columns if categories else ()):
            if isinstance(column, Category):
                own = np.equal(self.owners, owner)
                effects = np.zeros((len(weights), len(column.levels) + 1))
                effects[:, levels[own]] = weights[:, own]
                effects[:, -1] = weights[:, own] @ (origin + offset)[own]
                tables.append(effects)
                constant = constant if at_mean is None else constant - effects[:, -1]
        centre = origin[dense] * (at_mean is not None)
        return Forms(numbers, categories, centre, np.hstack(tables), constant)


def coding_notes(
    design: Design, features: Sequence[str], unused: Sequence[int], spread: Floats, penalty: float
) -> list[str]:
    """For a report: the reference levels, the features that were given no weight, and what a penalty costs."""
    firsts, present = (f"{c.name}={c.labels[0]}" for c in design.categories), set(features)
    kinds = {
        "Levels are compared with": [name for name in firsts if name not in present],
        "Constant, so given weight 0:": [features[j] for j in unused if not spread[j]],
        "Redundant (combinations of earlier columns), so given weight 0:": [
            features[j] for j in unused if spread[j]
        ],
    }
    untested = "A penalty biases the estimates on purpose, so there are no standard errors or tests."
    return [f"{kind} {listing(names)}." for kind, names in kinds.items() if names] + [untested] * bool(
        penalty
    )
