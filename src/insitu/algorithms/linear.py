"""Linear regression: least squares with its tests and intervals, or with an elastic-net penalty."""

import math
from typing import Annotated, Literal

import numpy as np

from insitu.algorithms.elastic_net import elastic_net, penalties
from insitu.algorithms.matrix import Matrix, coding_notes
from insitu.algorithms.parameters import Share, Size, check_level, doc
from insitu.algorithms.regressor import HasLine, Line, Regressor
from insitu.arrays import Floats
from insitu.errors import DataError, ParameterError
from insitu.records import require
from insitu.reports import charts
from insitu.reports.blocks import Cell, Chart, Facts, Grid, Note, Section, p_value, show
from insitu.summaries.moments import leaving_one_out
from insitu.tables.dataset import Dataset

PENALTY_FOLDS = 10


class LeastSquares(HasLine, frozen=True):
    n: float
    rank: int
    """Independent features, not counting the intercept."""
    residual_squares: float
    total_squares: float
    spread: Floats
    """Each feature's standard deviation."""
    errors: Floats
    """The standard errors of the intercept and the coefficients; NaN where there are none."""
    redundant: tuple[int, ...] = ()
    alpha: float = 0
    path: Floats | None = None
    """The penalties that were tried, and the cross-validated RMSE of each."""

    def __post_init__(self) -> None:
        width = len(self.line.coef)
        require(self.spread.shape == (width,) and self.errors.shape == (width + 1,), "sizes differ")
        require(all(0 <= j < width for j in self.redundant), "a redundant feature is out of range")


class LinearRegression(Regressor[LeastSquares]):
    """Minimises |y - Xb|^2 / 2n + alpha (l1_ratio |b|_1 + (1 - l1_ratio) |b|^2 / 2)."""

    name = "linear"
    title = "Linear regression"
    result_type = LeastSquares

    fit_intercept: Annotated[bool, doc("Whether to fit a constant term.")] = True
    alpha: Annotated[
        Size | Literal["cv"], doc("The penalty: 0 for none, or 'cv' to choose it by cross-validation.")
    ] = 0.0
    l1_ratio: Annotated[Share, doc("The kind of penalty, from 0 (ridge) to 1 (lasso).")] = 0.0

    @property
    def _folds(self) -> int | None:
        return PENALTY_FOLDS if self.alpha == "cv" else None

    def _solve(self, data: Dataset) -> LeastSquares:
        matrix = Matrix(data, self.fit_intercept)
        if matrix.n < 2 and matrix.moments.rows < 2:
            raise DataError("Linear regression needs at least two complete rows.")
        return self._penalised(matrix) if self.alpha else self._ordinary(matrix)

    def _ordinary(self, matrix: Matrix) -> LeastSquares:
        """y's residual on X is y - Xb, so b is in the last column of the basis; and (X'X)^-1 = U D^-1 U'."""
        orthogonal = matrix.orthogonal()
        basis, redundant, residual = (
            orthogonal.basis[:-1, :-1],
            orthogonal.redundant[:-1],
            orthogonal.squares[-1],
        )
        inverse = ~redundant / np.where(redundant, 1, orthogonal.squares[:-1])
        rank = matrix.width - int(redundant.sum())
        freedom = matrix.n - rank - self.fit_intercept
        at_zero = (
            1 / matrix.n + (matrix.moments.mean[:-1] @ basis) ** 2 @ inverse if self.fit_intercept else np.nan
        )
        variances = np.append(at_zero, np.where(redundant, np.nan, basis**2 @ inverse))
        errors = np.sqrt(variances * (residual / freedom if freedom > 0 else np.nan))
        line = Line.through_the_means(matrix, 0.0 - orthogonal.basis[:-1, -1])
        sizes = self._sizes(matrix)
        return LeastSquares(
            line, matrix.n, rank, float(residual), *sizes, errors, tuple(np.flatnonzero(redundant).tolist())
        )

    def _penalised(self, matrix: Matrix) -> LeastSquares:
        path = self._cross_validated_path(matrix) if self.alpha == "cv" else None
        alpha = float(self.alpha if path is None else path[0, path[1].argmin()])
        products = matrix.moments.products(self.fit_intercept)
        coef = elastic_net(products, matrix.n, alpha, self.l1_ratio)
        residual = max(float(np.append(-coef, 1) @ products @ np.append(-coef, 1)), 0)
        line, errors = Line.through_the_means(matrix, coef), np.full(matrix.width + 1, np.nan)
        flat = tuple(np.flatnonzero(products.diagonal()[:-1] == 0).tolist())
        rank = int(np.count_nonzero(coef))
        return LeastSquares(line, matrix.n, rank, residual, *self._sizes(matrix), errors, flat, alpha, path)

    def _sizes(self, matrix: Matrix) -> tuple[float, Floats]:
        """The target's total sum of squares, and the features' standard deviations."""
        moments = matrix.moments
        total = moments.scatter[-1, -1] + (0 if self.fit_intercept else matrix.n * moments.mean[-1] ** 2)
        return float(total), np.sqrt(moments.variance[:-1])

    def _cross_validated_path(self, matrix: Matrix) -> Floats:
        """Each fold's moments are enough both to fit on the others and to measure the error on it."""
        if (split := matrix.data.fold_moments) is None:
            raise ParameterError(
                "alpha='cv' needs the table's rows, to split them. Give a number, such as alpha_."
            )
        folds = [split[i].take(matrix.positions) for i in range(len(split.n)) if split.n[i]]
        if len(folds) < 2:
            raise DataError("There are too few rows to choose alpha by cross-validation.")
        alphas = penalties(matrix.moments.products(self.fit_intercept), matrix.n, self.l1_ratio)
        squares = np.zeros(len(alphas))
        for train, held in leaving_one_out(folds):
            products, coef = train.products(self.fit_intercept), None
            gap = (
                (held.origin - train.origin) + (held.offset - train.offset)
                if self.fit_intercept
                else held.mean
            )
            for i, alpha in enumerate(alphas):
                coef = elastic_net(products, float(train.n), alpha, self.l1_ratio, coef)
                residual = np.append(-coef, 1)
                squares[i] += residual @ held.scatter @ residual + held.n * (residual @ gap) ** 2
        return np.array([alphas, np.sqrt(np.maximum(squares, 0) / matrix.n)])

    @property
    def alpha_(self) -> float:
        return self.result_.alpha

    @property
    def redundant_(self) -> list[str]:
        """Features that are constant, or combinations of earlier ones. Their coefficients are 0."""
        return [self.result_.line.features[j] for j in self.result_.redundant]

    @property
    def standard_errors_(self) -> Floats:
        return self.result_.errors[1:]

    @property
    def intercept_standard_error_(self) -> float:
        return float(self.result_.errors[0])

    @property
    def df_residual_(self) -> float:
        return self.result_.n - self.result_.rank - self.fit_intercept

    @property
    def residual_sd_(self) -> float:
        return math.sqrt(_ratio(self.result_.residual_squares, self.df_residual_))

    @property
    def r2_(self) -> float:
        return 1 - _ratio(self.result_.residual_squares, self.result_.total_squares)

    @property
    def adjusted_r2_(self) -> float:
        return 1 - (1 - self.r2_) * _ratio(self.result_.n - self.fit_intercept, self.df_residual_)

    @property
    def f_statistic_(self) -> float:
        fit = self.result_
        if fit.alpha or self.df_residual_ <= 0:
            return math.nan
        explained = _ratio(fit.total_squares - fit.residual_squares, fit.rank)
        return explained / self.residual_sd_**2 if fit.residual_squares else explained * math.inf

    @property
    def f_p_value_(self) -> float:
        from scipy.special import fdtrc

        return float(fdtrc(self.result_.rank, self.df_residual_, self.f_statistic_))

    @property
    def t_values_(self) -> Floats:
        return self._inference()[1:, 2]

    @property
    def p_values_(self) -> Floats:
        return self._inference()[1:, 3]

    def confidence_intervals(self, level: float = 0.95) -> Floats:
        """The lower and upper limit of each coefficient."""
        check_level(level)
        return self._inference(level)[1:, 4:]

    def _inference(self, level: float = 0.95) -> Floats:
        """Estimate, standard error, t, p and interval: for the intercept, and then each coefficient."""
        from scipy.special import stdtr, stdtrit

        estimates, errors = np.append(self.intercept_, self.coef_), self.result_.errors
        with np.errstate(divide="ignore", invalid="ignore"):
            t = estimates / errors
        reach = stdtrit(self.df_residual_, (1 + level) / 2) * errors
        p = 2 * stdtr(self.df_residual_, -abs(t))
        return np.column_stack([estimates, errors, t, p, estimates - reach, estimates + reach])

    def table(self) -> Grid:
        terms, first = ["(intercept)", *self.feature_names_], int(not self.fit_intercept)
        if self.alpha_:
            estimates = [self.intercept_, *self.coef_.tolist()]
            return Grid(
                "Coefficients", ("term", "estimate"), list(zip(terms, estimates, strict=True))[first:]
            )
        header = ("term", "estimate", "std_error", "t", "p", "low_95", "high_95")
        rows = [(term, *values) for term, values in zip(terms, self._inference().tolist(), strict=True)]
        return Grid("Coefficients", header, rows[first:], formats={"t": lambda t: show(t, 4), "p": p_value})

    def _report(self) -> list[Section]:
        fit = self.result_
        facts: dict[str, Cell] = {"R²" if self.fit_intercept else "R² (uncentred)": self.r2_}
        if fit.alpha:
            facts["Penalty"] = f"alpha = {show(fit.alpha)}, l1_ratio = {show(self.l1_ratio)}"
            facts["Non-zero coefficients"] = f"{fit.rank:,} of {len(self.coef_):,}"
        elif self.df_residual_ > 0:
            freedom = show(self.df_residual_)
            facts["Adjusted R²"] = self.adjusted_r2_
            facts["Residual standard error"] = f"{show(self.residual_sd_)} on {freedom} degrees of freedom"
            facts["F"] = f"{show(self.f_statistic_)} on {fit.rank} and {freedom} degrees of freedom"
            facts["p of F"] = p_value(self.f_p_value_)
        sections: list[Section] = [
            Facts(facts),
            self.table(),
            Chart("Effect of one standard deviation", self._chart),
        ]
        if fit.path is not None:
            points = [("", alpha, error) for alpha, error in fit.path.T]
            x, y = (
                charts.amounts("x", "alpha", scale={"type": "log"}),
                charts.amounts("y", "RMSE", scale={"zero": False}),
            )
            sections.append(Chart("Cross-validated error", lambda: charts.lines(points, x, y, dots=True)))
        return [*sections, *map(Note, self._notes())]

    def _notes(self) -> list[str]:
        fit = self.result_
        notes = coding_notes(self.design_, fit.line.features, fit.redundant, fit.spread, self.alpha_)
        if not self.alpha_ and self.df_residual_ <= 0:
            notes.append("There are no more rows than terms, so the fit is exact and its error is unknown.")
        return notes

    def _chart(self) -> charts.Spec:
        """The coefficients on one scale."""
        effects = self._inference()[1:, [0, 4, 5]] * self.result_.spread[:, None]
        return charts.intervals(self.feature_names_, effects, "change in the target")


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole > 0 else math.nan
