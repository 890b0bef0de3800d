"""Naive Bayes, with Gaussian numbers and categorical columns together."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

import numpy as np
from msgspec.structs import replace

from insitu import limits
from insitu.algorithms.classifier import Classifier, check_has_two_classes
from insitu.algorithms.model import Fit
from insitu.algorithms.parameters import Size, doc
from insitu.arrays import Floats, leading
from insitu.placement.workload import Shape, Workload
from insitu.records import Record, require
from insitu.reports import charts
from insitu.reports.blocks import Cell, Chart, Grid, Note, Section
from insitu.sql.build import Sql
from insitu.sql.frame import Frame
from insitu.summaries.counts import Counts, CountsOf
from insitu.summaries.likelihood import Likeliest
from insitu.summaries.profile import Profile, ProfileOf
from insitu.summaries.terms import Codes, Inputs
from insitu.tables.dataset import Dataset, too_large
from insitu.tables.design import Design
from insitu.tables.spec import Needs
from insitu.tables.summary import joined

CHARTED_COLUMNS, CHARTED_CLASSES, CHARTED_LEVELS = 8, 10, 12
# A larger table is read again for the second pass, so that memory does not grow with the rows.
KEPT_VALUES = 11_000_000


class Tally(Record, frozen=True):
    """Per class, the profile of the numbers and the counts of the levels, for every column that was scanned."""

    design: Design
    numbers: Profile
    levels: Counts
    confusion: Floats | None = None

    def __post_init__(self) -> None:
        classes = len(self.design.classes.levels)
        require(self.numbers.n.shape == (classes, len(self.design.numbers)), "the profile does not fit")
        shapes = [(len(category.levels) + 1, classes) for category in self.design.categories]
        require([table.shape for table in self.levels.tables] == shapes, "the counts do not fit")

    def spread_over(self, design: Design) -> "Tally":
        """The same counts, laid out for a design with more classes and levels."""

        def padded(values: Floats, axis: int, codes: list[int], empty: float = 0) -> Floats:
            return np.insert(values, values.shape[axis], empty, axis).take(codes, axis)

        classes = self.design.classes.codes_of(design.classes.levels)
        empties = dict.fromkeys(self.numbers.__struct_fields__, 0.0) | {"minimum": np.nan, "maximum": np.nan}
        numbers = Profile(
            *(padded(getattr(self.numbers, name), 0, classes, e) for name, e in empties.items())
        )
        pairs = zip(self.levels.tables, self.design.categories, design.categories, strict=True)
        tables = (
            padded(padded(t, 0, [*old.codes_of(new.levels), len(old.levels)]), 1, classes)
            for t, old, new in pairs
        )
        return Tally(design, numbers, Counts(tuple(tables)))


class NaiveBayes(Classifier[Tally]):
    """P(class | row) is proportional to P(class) times P(value | class) for each value that the row has."""

    name = "naive-bayes"
    title = "Naive Bayes"
    needs: ClassVar[Needs] = Needs(target="class", most_levels=limits.LEVELS, complete_rows=False)
    result_type = Tally

    alpha: Annotated[Size, doc("What is added to each count of a level (Laplace smoothing).")] = 1.0
    var_smoothing: Annotated[
        Size, doc("The share of the largest variance that is added to every variance.")
    ] = 1e-9

    def _solve(self, data: Dataset) -> Tally:
        check_has_two_classes(data.design.classes, self.title)
        is_small = data.labelled_rows * len(data.scanned) <= KEPT_VALUES
        tally = self._tally(data, keep=is_small or data.scan.keeps_on_disk)
        self._narrow(data, tally)
        design = data.design
        guess = self._likelihood(
            tally, design, data.inputs(design.numbers), tuple(map(data.codes, design.categories))
        )
        guesses = data.scan.summarize(CountsOf((data.codes(design.classes),), guess, data.weight)).tables[0]
        return replace(tally, confusion=guesses[:-1])

    def _solve_more(self, data: Dataset, earlier: Fit[Tally]) -> Tally:
        design = joined(earlier.result.design, data.design)
        old, new = earlier.result.spread_over(design), self._tally(data).spread_over(design)
        tally = Tally(design, old.numbers + new.numbers, old.levels + new.levels)
        data.design = design
        self._narrow(data, tally)
        return tally

    @property
    def _scanned_design(self) -> Design:
        return self.result_.design

    def _workload(self, shape: Shape) -> Workload:
        per_column = 28 + 12 * shape.classes
        cells = shape.groups * shape.classes * (7 * shape.numbers + shape.features)
        terms = shape.groups * shape.columns * (30 + 10 * shape.classes)
        flops = shape.columns * (20 + 4 * shape.classes)
        return Workload(
            2, 2, shape.columns * per_column, terms, flops, cells, 0.002 * shape.groups, cells, compiled=True
        )

    def _tally(self, data: Dataset, keep: bool = False) -> Tally:
        design, classes = data.design, data.codes(data.design.classes)
        numbers, levels, every = data.scan.summarize_all(
            [
                ProfileOf((data.inputs(design.numbers),), data.weight, classes),
                CountsOf(tuple(map(data.codes, design.categories)), classes, data.weight),
                ProfileOf(()),
            ],
            keep,
        )
        if not np.isfinite(numbers.scatter).all():
            raise too_large(design.numbers[int(np.argwhere(~np.isfinite(numbers.scatter))[0, 1])].name)
        data.count_rows(numbers.rows.sum(), float(every.rows))
        return Tally(design, numbers, levels)

    def _narrow(self, data: Dataset, tally: Tally) -> None:
        """Keep the levels that occur beside a class, and the columns that vary."""
        tables = zip(tally.design.categories, tally.levels.tables, strict=True)
        data.design = data.design.having(
            category.keeping(table[:-1].sum(axis=1)) for category, table in tables
        )
        flat = [
            one.name
            for one, same in zip(tally.design.numbers, tally.numbers.pooled().constant, strict=True)
            if same
        ]
        data.leave_out_constants(
            [*flat, *(one.name for one in data.design.categories if len(one.levels) < 2)]
        )

    def _likelihood(
        self, tally: Tally, design: Design, numbers: Inputs, categories: tuple[Codes, ...]
    ) -> Likeliest:
        position = {number.name: j for j, number in enumerate(tally.design.numbers)}
        used = [position[number.name] for number in design.numbers]
        profile, pooled = tally.numbers, tally.numbers.pooled()
        # scikit-learn's smoothing, but never so much that a column in large units drowns one in small units.
        smoothing = np.minimum(self.var_smoothing * pooled.variance.max(initial=0), 0.01 * pooled.variance)
        variance = np.where(profile.n > 0, profile.variance, pooled.variance) + smoothing
        variance = np.where(pooled.constant, np.inf, np.maximum(variance, 1e-15 * pooled.variance))
        mean = np.where(profile.n > 0, profile.mean, pooled.mean)
        scanned = {
            one.name: (one, table)
            for one, table in zip(tally.design.categories, tally.levels.tables, strict=True)
        }
        logs = [np.empty((len(mean), 0))]
        for category in design.categories:
            whole, table = scanned[category.name]
            counts = table[whole.codes_of(category.levels)].T + max(self.alpha, 1e-10)
            logs.append(np.log(counts / counts.sum(axis=1, keepdims=True)))
        log_prior = np.log(profile.weight / profile.weight.sum())
        return Likeliest(numbers, categories, log_prior, mean[:, used], variance[:, used], np.hstack(logs))

    @property
    def _model(self) -> Likeliest:
        return self._likelihood(self.result_, self.design_, *self.design_.scoring_inputs())

    def _classify(self, frame: Frame) -> tuple[Sql, Sequence[Sql]]:
        return self._model.choice(frame)

    @property
    def class_prior_(self) -> Floats:
        return self.result_.numbers.weight / float(self.result_.numbers.weight.sum())

    @property
    def theta_(self) -> Floats:
        """Each class's mean of each numeric column."""
        return self._model.mean

    @property
    def var_(self) -> Floats:
        return self._model.variance

    @property
    def level_probabilities_(self) -> dict[str, Floats]:
        """For each category, P(level | class) at `[class, level]`."""
        ends = np.cumsum([len(category.levels) for category in self.design_.categories], dtype=int)
        tables = np.split(np.exp(self._model.log_level), ends, axis=1)
        return {
            category.name: table for category, table in zip(self.design_.categories, tables, strict=False)
        }

    def table(self) -> Grid:
        model, chances = self._model, self.level_probabilities_
        rows: list[tuple[Cell, ...]] = [("(prior)", "probability", *self.class_prior_.tolist())]
        for j, number in enumerate(self.design_.numbers):
            rows.append((number.name, "mean", *model.mean[:, j].tolist()))
            rows.append(
                (number.name, "std", *np.sqrt(np.nan_to_num(model.variance[:, j], posinf=0)).tolist())
            )
        for category in self.design_.categories:
            levels = zip(category.labels, chances[category.name].T.tolist(), strict=True)
            rows += [(category.name, f"P({level})", *values) for level, values in levels]
        return Grid(
            "Distributions by class", ("column", "statistic", *self.design_.classes.labels), rows, digits=4
        )

    def _report(self) -> list[Section]:
        confusion, table = self.result_.confusion, self.table()
        if confusion is None:
            training: list[Section] = [
                Note("The model has been updated. Use evaluate to measure its accuracy.")
            ]
        else:
            training = self._training_sections(confusion)
        return [*training, table.narrowed(2 + CHARTED_CLASSES), *self._charts()]

    def _charts(self) -> list[Section]:
        """How the commonest classes are distributed, over the first few columns."""
        model, chances, design = self._model, self.level_probabilities_, self.design_
        shown = leading(self.class_prior_, CHARTED_CLASSES)
        classes = [design.classes.labels[k] for k in shown]

        def densities(j: int) -> Chart:
            mean, sd = model.mean[shown, j], np.sqrt(model.variance[shown, j])
            z = np.linspace(-3.5, 3.5, 57)
            curves = zip(classes, mean, sd, strict=True)
            points = [
                (k, m + s * t, np.exp(-t * t / 2) / (s * np.sqrt(2 * np.pi))) for k, m, s in curves for t in z
            ]
            x, y = charts.amounts("x", scale={"zero": False}), charts.amounts("y", "density")
            return Chart(design.numbers[j].name, lambda: charts.lines(points, x, y))

        def shares(name: str, levels: list[str]) -> Chart:
            top = leading(chances[name].max(axis=0), CHARTED_LEVELS)
            cells = chances[name][np.ix_(shown, top)].T
            return Chart(
                f"{name}: P(level | class)", lambda: charts.heatmap([levels[i] for i in top], classes, cells)
            )

        varying = np.flatnonzero(np.isfinite(model.variance[0]))[:CHARTED_COLUMNS]
        return [
            *map(densities, varying),
            *(shares(c.name, c.labels) for c in design.categories[:CHARTED_COLUMNS] if c.levels),
        ]
