"""Logistic regression, binary and multinomial, with its tests, odds ratios and ROC curves."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Annotated, ClassVar

import numpy as np

from insitu import limits
from insitu.algorithms.classifier import Classifier, ClassWeight, check_has_two_classes, class_weights
from insitu.algorithms.logistic.training import Training
from insitu.algorithms.matrix import Matrix, coding_notes
from insitu.algorithms.parameters import Count, Size, check_level, doc
from insitu.arrays import Floats
from insitu.errors import listing
from insitu.placement.workload import Shape, Workload
from insitu.records import Record, require
from insitu.reports import charts
from insitu.reports.blocks import Cell, Chart, Facts, Grid, Note, Section, p_value, show
from insitu.sql.build import Sql
from insitu.sql.frame import Frame
from insitu.summaries.logistic import Predicted
from insitu.summaries.terms import Forms
from insitu.tables.dataset import Dataset
from insitu.tables.spec import Needs

# A coefficient takes part in a separation if the last step moved it by this share of the most that it moved any.
ESCAPING = 1e-4
# Or if the separation leaves its effect on the log odds with a standard error this large.
UNDETERMINED = 1e3


class Curve(Record, frozen=True):
    label: int
    rates: Floats
    """False and true positive rates."""

    def __post_init__(self) -> None:
        require(self.rates.ndim == 2 and len(self.rates) == 2, "a curve needs two rates")

    @property
    def area(self) -> float:
        return float(np.trapezoid(self.rates[1], self.rates[0]))


class Logits(Record, frozen=True):
    """Arrays are `[class, term]`, for every class but the first, and with the intercept first."""

    features: tuple[str, ...]
    estimates: Floats
    errors: Floats
    forms: Forms
    spread: Floats
    """Each feature's standard deviation."""
    loss: float
    null_loss: float
    iterations: int
    converged: bool
    confusion: Floats
    curves: tuple[Curve, ...]
    redundant: tuple[int, ...]
    separating: tuple[int, ...]

    def __post_init__(self) -> None:
        others, width = self.forms.width, len(self.features)
        require(self.estimates.shape == self.errors.shape == (others, width + 1), "sizes differ")
        require(self.spread.shape == (width,) and self.confusion.shape == (others + 1,) * 2, "sizes differ")
        require(all(0 <= j < width for j in self.redundant + self.separating), "a feature is out of range")
        require(all(0 <= curve.label <= others for curve in self.curves), "a class is out of range")


class LogisticRegression(Classifier[Logits]):
    """log(P(class) / P(first class)) is linear in x. Minimises the mean of -log P(y) plus alpha |b|^2 / 2."""

    name = "logistic"
    title = "Logistic regression"
    needs: ClassVar[Needs] = Needs(target="class")
    result_type = Logits
    codes_unseen_levels = True

    alpha: Annotated[Size, doc("The ridge penalty: 0 for none.")] = 0.0
    class_weight: ClassWeight = None
    max_iter: Annotated[Count, doc("The most passes for finding the coefficients.")] = 100

    def _workload(self, shape: Shape) -> Workload:
        """About six Newton steps, each like a pass of weighted moments."""
        first = Workload.of_moments(shape)
        step = Workload(
            1,
            0,
            first.aggregates + 8 * shape.columns,
            1.5 * first.terms,
            first.flops + 400,
            first.cells / shape.groups,
            0.001,
        )
        return first.then(7, step, shape)

    def _solve(self, data: Dataset) -> Logits:
        check_has_two_classes(data.design.classes, self.title)
        self._check_size(data)
        matrix = Matrix(data, keep=True)
        check_has_two_classes(data.design.classes, self.title)
        training = Training(matrix)
        unused = training.unused(self.alpha)
        weights = class_weights(self.class_weight, data.design.classes, training.shares)
        found = training.solve(weights, unused, self.alpha, self.max_iter)
        # The intercept is the logit at x = 0, which is u = [1, -mean].
        at_zero, spread = np.append(1, -matrix.moments.mean), np.sqrt(matrix.moments.variance)
        estimates = np.column_stack([found.coef @ at_zero, found.coef[:, 1:]]) + 0.0
        own = np.einsum("kikj->kij", found.covariance.reshape(found.coef.shape * 2))
        variances = np.column_stack([own @ at_zero @ at_zero, own.diagonal(axis1=1, axis2=2)[:, 1:]])
        escaping = np.zeros(estimates.shape, bool)
        if found.escape is not None:
            moves = abs(np.column_stack([found.escape @ at_zero, found.escape[:, 1:] * spread]))
            escaping = moves > ESCAPING * moves[:, 1:].max()
            escaping[:, 1:] |= variances[:, 1:] * spread**2 > UNDETERMINED**2
        errors = np.sqrt(np.where((variances > 0) & ~escaping & (not self.alpha), variances, np.nan))
        confusion, curves = training.ranking(found.coef)
        return Logits(
            tuple(matrix.names),
            estimates,
            errors,
            training.forms(found.coef),
            spread,
            found.loss,
            found.first_loss,
            found.iterations,
            found.converged,
            confusion,
            tuple(Curve(*item) for item in curves.items()),
            tuple(unused),
            tuple(np.flatnonzero(escaping[:, 1:].any(axis=0)).tolist()),
        )

    def _check_size(self, data: Dataset) -> None:
        design = data.design
        terms = 1 + len(design.numbers) + sum(len(category.levels) - 1 for category in design.categories)
        remedy = "Use fewer columns, levels or classes."
        limits.check(terms * (len(design.classes.levels) - 1), limits.FEATURES, "coefficients", remedy)

    def _classify(self, frame: Frame) -> tuple[Sql, Sequence[Sql]]:
        return Predicted(self.result_.forms).choice(frame)

    def _per_class(self, values: Floats, first: float) -> Floats:
        """As in scikit-learn: one row for two classes, and otherwise one for each."""
        return values if len(values) == 1 else np.insert(values, 0, first, axis=0)

    @property
    def feature_names_(self) -> list[str]:
        return list(self.result_.features)

    @property
    def coef_(self) -> Floats:
        """Log odds against the first class. With more than two classes, the first has a row too, of zeros."""
        return self._per_class(self.result_.estimates[:, 1:], 0)

    @property
    def intercept_(self) -> Floats:
        return self._per_class(self.result_.estimates[:, 0], 0)

    @property
    def standard_errors_(self) -> Floats:
        return self._per_class(self.result_.errors[:, 1:], np.nan)

    @property
    def intercept_standard_error_(self) -> Floats:
        return self._per_class(self.result_.errors[:, 0], np.nan)

    @property
    def odds_ratios_(self) -> Floats:
        return _odds(self.coef_)

    @property
    def p_values_(self) -> Floats:
        return self._per_class(self._inference()[:, 1:, 3], np.nan)

    def confidence_intervals(self, level: float = 0.95) -> Floats:
        """Wald's lower and upper limit of each coefficient, on the last axis."""
        check_level(level)
        return self._per_class(self._inference(level)[:, 1:, 4:], np.nan)

    @property
    def log_likelihood_(self) -> float:
        return -self.result_.loss

    @property
    def pseudo_r2_(self) -> float:
        """McFadden's."""
        return 1 - self.result_.loss / self.result_.null_loss

    @property
    def aic_(self) -> float:
        fit = self.result_
        return 2 * (fit.loss + len(fit.estimates) * (1 + len(fit.features) - len(fit.redundant)))

    @property
    def roc_curves_(self) -> dict[str, Floats]:
        """On the training rows: a class's false and true positive rates against the rest, at some 200 thresholds."""
        return {self.design_.classes.labels[curve.label]: curve.rates for curve in self.result_.curves}

    @property
    def n_iter_(self) -> int:
        return self.result_.iterations

    @property
    def converged_(self) -> bool:
        return self.result_.converged

    @property
    def redundant_(self) -> list[str]:
        """Features that are constant, or combinations of earlier ones. Their coefficients are 0."""
        return [self.result_.features[j] for j in self.result_.redundant]

    @property
    def separating_(self) -> list[str]:
        """Features that separate the classes, so that their coefficients have no finite best value."""
        return [self.result_.features[j] for j in self.result_.separating]

    def _inference(self, level: float = 0.95) -> Floats:
        """Estimate, standard error, z, p and interval, at `[class, term]`."""
        # The standard library's normal distribution spares a small fit the loading of SciPy.
        estimates, errors = self.result_.estimates, self.result_.errors
        z, reach = estimates / errors, NormalDist().inv_cdf((1 + level) / 2) * errors
        p = np.vectorize(math.erfc)(abs(z) / math.sqrt(2))
        return np.stack([estimates, errors, z, p, estimates - reach, estimates + reach], axis=-1)

    def table(self) -> Grid:
        inference, labels = self._inference(), self.design_.classes.labels
        header = ["term", "estimate", "std_error", "z", "p", "odds_ratio", "odds_low_95", "odds_high_95"]
        values = np.concatenate([inference[..., :4], _odds(inference[..., [0, 4, 5]])], axis=-1)
        if self.alpha:
            header, values = ["term", "estimate", "odds_ratio"], values[..., [0, 4]]
        several = len(labels) > 2
        rows = [
            (*[label] * several, term, *row)
            for label, own in zip(labels[1:], values.tolist(), strict=True)
            for term, row in zip(["(intercept)", *self.feature_names_], own, strict=True)
        ]
        title = f"Log odds of {'each class' if several else repr(labels[1])} against {labels[0]!r}"
        short = dict.fromkeys(("z", "odds_ratio", "odds_low_95", "odds_high_95"), _short)
        return Grid(title, ["class"] * several + header, rows, formats=short | {"p": p_value})

    def _report(self) -> list[Section]:
        fit = self.result_
        facts: dict[str, Cell] = {
            "Log likelihood": self.log_likelihood_,
            "Pseudo R² (McFadden)": self.pseudo_r2_,
        }
        facts |= {"Penalty": f"alpha = {show(self.alpha)}"} if self.alpha else {"AIC": self.aic_}
        if len(fit.estimates) == 1:
            facts["Area under the ROC curve"] = f"{fit.curves[0].area:.3f}"
        return [
            *map(Note, self._warnings()),
            Facts(facts),
            self.table(),
            Chart("Effect of one standard deviation", self._effects_chart),
            Chart("ROC curve (training rows)", self._roc_chart),
            *self._training_sections(fit.confusion),
            *map(Note, self._notes()),
        ]

    def _warnings(self) -> list[str]:
        if not self.separating_:
            unfinished = (
                "Newton's method had not converged when the passes ran out. Raise max_iter (--max-iter)."
            )
            return [] if self.converged_ else [unfinished]
        confusion = self.result_.confusion
        is_complete = np.array_equal(confusion, np.diag(confusion.diagonal()))
        kind, rows = ("Complete", "every row") if is_complete else ("Quasi-complete", "some rows")
        return [
            f"{kind} separation: the classes are separated by {listing(self.separating_)}, so {rows} can be "
            "predicted with certainty. The likelihood has no maximum, so those coefficients show only a "
            "direction, and have no standard errors. A small alpha (--alpha) gives stable estimates."
        ]

    def _notes(self) -> list[str]:
        fit = self.result_
        notes = coding_notes(self.design_, fit.features, fit.redundant, fit.spread, self.alpha)
        if not self.alpha and self.class_weight is not None:
            notes.append(
                "The likelihood and the standard errors count a class's weight as copies of its rows."
            )
        return notes

    def _effects_chart(self) -> charts.Spec:
        """The coefficients on one scale."""
        labels, features = self.design_.classes.labels[1:], self.feature_names_
        names = [f"{label}: {name}" if len(labels) > 1 else name for label in labels for name in features]
        effects = (self._inference()[:, 1:, [0, 4, 5]] * self.result_.spread[:, None]).reshape(-1, 3)
        return charts.intervals(names, effects, "change in the log odds")

    def _roc_chart(self) -> charts.Spec:
        labels = self.design_.classes.labels
        points = [
            (f"{labels[curve.label]} (area {curve.area:.3f})", x, y)
            for curve in self.result_.curves
            for x, y in curve.rates.T
        ]
        x, y = charts.amounts("x", "false positive rate"), charts.amounts("y", "true positive rate")
        curves = charts.lines(points, x, y)
        chance = charts.lines([("", 0, 0), ("", 1, 1)], x, y)
        chance["mark"] |= {"color": charts.GREY, "strokeDash": [4, 4], "size": 1}
        return {"layer": [layer | {"width": 280, "height": 280} for layer in (chance, curves)]}


def _odds(logits: Floats) -> Floats:
    """Too large a ratio is given as the largest double."""
    return np.exp(np.minimum(logits, np.log(np.finfo(float).max)))


def _short(value: float) -> str:
    return show(value, 4) if abs(value) < 1e6 else f"{value:.3g}"
