"""What PCA and SVD have in common: orthonormal axes, scores on them, and rows rebuilt from the scores."""

from typing import Any, ClassVar

import numpy as np

from insitu.algorithms.matrix import Matrix
from insitu.algorithms.metrics import Distortion
from insitu.algorithms.model import Model
from insitu.algorithms.predictor import Wanted
from insitu.arrays import Floats, leading
from insitu.errors import ParameterError
from insitu.records import Record, require
from insitu.reports import charts
from insitu.reports.blocks import Chart, Grid, Section
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.frame import Frame
from insitu.summaries.clusters.nearest import Space
from insitu.summaries.terms import Forms
from insitu.tables.read import read
from insitu.tables.spec import Names, Needs
from insitu.tables.summary import Summary
from insitu.tables.table import Table

# An eigenvalue of X'X this far below the largest has lost too many digits, and is taken from R instead.
SMALL = 1e-6
# Where the residuals hold this share of the squares, finding them by subtraction costs four digits.
SIZEABLE = 1e-4
SHOWN_AXES, CHARTED_COLUMNS = 8, 30


class Axes(Record, frozen=True):
    n: float
    components: Floats
    squares: Floats
    """The sum of squared scores on each axis."""
    residual_squares: float
    scale: Floats
    scores: Forms

    def __post_init__(self) -> None:
        shape = (len(self.squares), len(self.scale))
        require(self.components.shape == self.scores.weights.shape == shape, "sizes differ")


def oriented(axes: Floats) -> Floats:
    """As in scikit-learn, an axis points so that its largest loading is positive; of equals, the first."""
    signs: Floats = np.sign(axes[np.arange(len(axes)), abs(axes).round(9).argmax(axis=1)])
    return axes * signs[:, None] + 0.0


class Projection(Model[Axes]):
    needs: ClassVar[Needs] = Needs(categories=False)
    result_type = Axes
    offers = frozenset({"errors", "reconstruction"})
    from_summary = True

    def _axes(self, matrix: Matrix, scale: Floats, wanted: float | None) -> Axes:
        """The right singular vectors of X / scale, which are the eigenvectors of its cross-products."""
        products = matrix.moments.products(matrix.intercept) / np.outer(scale, scale)
        squares, vectors = np.linalg.eigh(products)
        squares, axes = np.maximum(squares[::-1], 0), vectors.T[::-1]
        rank = min(int(np.count_nonzero(products.diagonal())), int(matrix.moments.rows) - matrix.intercept)
        squares[rank:] = 0
        count = self._count(wanted, squares, min(matrix.width, max(int(matrix.moments.rows), int(matrix.n))))
        smallest = min(squares[min(count, rank) - 1], squares[count:].sum() if count < rank else np.inf)
        if smallest < SMALL * squares[0]:
            _, values, axes = np.linalg.svd(matrix.orthogonal().factor / scale)
            squares = values**2
        axes = oriented(axes[:count])
        scores = matrix.forms(axes / scale, np.zeros(count) if matrix.intercept else None)
        return Axes(matrix.n, axes, squares[:count].copy(), float(squares[count:].sum()), scale, scores)

    def _count(self, wanted: float | None, squares: Floats, most: int) -> int:
        if wanted is None:
            return most
        if wanted < 1:
            return min(
                int(np.searchsorted(np.cumsum(squares), wanted * squares.sum(), side="right")) + 1, most
            )
        if wanted > most:
            raise ParameterError(
                f"n_components is {wanted}, but the usable rows and columns allow at most {most}."
            )
        return int(wanted)

    @property
    def components_(self) -> Floats:
        return self.result_.components

    @property
    def n_components_(self) -> int:
        return len(self.components_)

    @property
    def singular_values_(self) -> Floats:
        return np.sqrt(self.result_.squares)

    @property
    def _shares(self) -> Floats:
        total = self.result_.squares.sum() + self.result_.residual_squares
        return self.result_.squares / (total or 1.0)

    @property
    def _axis_names(self) -> list[str]:
        return [f"pc{i + 1}" for i in range(self.n_components_)]

    def transform(self, table: Any, keep: Names | None = None, *, errors: bool = False) -> Table:
        """The same as `predict`: each row's scores, as `pc1`, `pc2`, ..."""
        return self.predict(table, keep, errors=errors)

    def reconstruct(self, table: Any, keep: Names = ()) -> Table:
        """The model's columns rebuilt from the scores alone, and each row's `squared_error`."""
        return self._scored(read(table), keep, Wanted(errors=True, reconstruction=True))

    def _score(self, frame: Frame, wanted: Wanted) -> dict[str, Sql]:
        axes, dialect = self.result_, frame.dialect
        scores = [dialect.finite(frame.let(form)) for form in axes.scores.sql(frame)]
        outputs = dict(zip(self._axis_names, scores, strict=True))
        if not wanted.errors:
            return outputs
        scores = [frame.let(dialect.flush(score)) for score in scores]
        if not wanted.reconstruction and axes.residual_squares > SIZEABLE * axes.squares.sum():
            return outputs | {"squared_error": self._error_by_pythagoras(frame, scores)}
        rebuilt, squares = {}, []
        for j, (name, x) in enumerate(zip(self.feature_names_, axes.scores.numbers.sql(frame), strict=True)):
            loadings = axes.components[:, j] * axes.scale[j]
            shift = b.total(
                [b.times(dialect.number(w), score) for w, score in zip(loadings, scores, strict=True)]
            )
            centre = dialect.number(axes.scores.centre[j])
            rebuilt[name] = b.plus(centre, shift)
            miss = b.times(b.minus(b.minus(x, centre), shift), dialect.number(1 / axes.scale[j]))
            miss = frame.let(dialect.flush(miss))
            squares.append(b.times(miss, miss))
        return (rebuilt if wanted.reconstruction else outputs) | {"squared_error": b.total(squares)}

    def _error_by_pythagoras(self, frame: Frame, scores: list[Sql]) -> Sql:
        """The row's squared length less that of its scores, which takes no product per loading."""
        axes = self.result_
        z = Space(axes.scores.numbers, axes.scores.centre, 1 / axes.scale).coordinates(frame)
        kept = b.total([b.times(score, score) for score in scores])
        # Rounding can take it a little below 0. GREATEST would also turn NULL into 0.
        return b.call("ABS", b.minus(frame.squared_length(z), kept))

    @property
    def _metrics(self) -> Distortion:
        return Distortion("squared_error")

    def _held_out(self, summary: Summary) -> dict[str, Any]:
        """By Pythagoras, the error is the rows' squared lengths less those of their scores."""
        axes, count, at = self.result_, self.n_components_, summary.design.positions
        both = summary.through(self.design_, axes.scores)
        columns = [count + at[name].start for name in self.feature_names_]
        lengths = (both.variance[columns] + (both.mean[columns] - axes.scores.centre) ** 2) / axes.scale**2
        kept = both.variance[:count] + both.mean[:count] ** 2
        return self._metrics.of(float(both.n), float(both.n * (lengths.sum() - kept.sum())))

    def table(self) -> Grid:
        return self._loadings(self.n_components_)

    def _loadings(self, count: int) -> Grid:
        rows = [
            (name, *row)
            for name, row in zip(self.feature_names_, self.components_[:count].T.tolist(), strict=True)
        ]
        names = self._axis_names[:count]
        return Grid("Loadings", ("column", *names), rows, formats=dict.fromkeys(names, "{:z.4f}".format))

    def _axis_sections(self, size_name: str, sizes: Floats, share_name: str) -> list[Section]:
        shares, names = self._shares, self._axis_names
        rows = list(zip(names, sizes.tolist(), shares.tolist(), np.cumsum(shares).tolist(), strict=True))
        percent = dict.fromkeys(("share", "cumulative"), "{:.2%}".format)
        return [
            Grid(
                "Components", ("component", size_name, "share", "cumulative"), rows, most=30, formats=percent
            ),
            self._loadings(SHOWN_AXES),
            Chart("Scree plot", lambda: self._scree(share_name)),
            Chart("Loadings", self._loadings_chart),
        ]

    def _scree(self, share_name: str) -> charts.Spec:
        shares = self._shares[:50]
        series = {"each": shares, "cumulative": np.cumsum(shares)}
        points = [(name, i + 1, share) for name, values in series.items() for i, share in enumerate(values)]
        x = charts.amounts("x", "component", axis={"tickMinStep": 1, "format": "d"}, scale={"zero": False})
        return charts.lines(points, x, charts.amounts("y", share_name, axis={"format": "%"}), dots=True)

    def _loadings_chart(self) -> charts.Spec:
        loadings, names = self.components_[:SHOWN_AXES].T, self.feature_names_
        shown = leading(abs(loadings).max(axis=1), CHARTED_COLUMNS)
        return charts.heatmap([names[j] for j in shown], self._axis_names[:SHOWN_AXES], loadings[shown])
