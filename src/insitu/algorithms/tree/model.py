"""Decision trees and their rules."""

import math
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from msgspec import Meta

from insitu import limits
from insitu.algorithms.classifier import Classifier, ClassWeight, check_has_two_classes, class_weights
from insitu.algorithms.parameters import Count, Size, doc
from insitu.algorithms.predictor import Wanted
from insitu.algorithms.tree import drawing
from insitu.algorithms.tree.fitted import Fitted
from insitu.algorithms.tree.grower import grow
from insitu.algorithms.tree.methods import C45, Cart, Mate, Method, Sliq, first_best
from insitu.algorithms.tree.rules import conditions
from insitu.algorithms.tree.sources import is_whole, open_source
from insitu.algorithms.tree.tree import Tree
from insitu.arrays import Floats, Ints
from insitu.errors import ParameterError
from insitu.placement.workload import Shape, Workload
from insitu.records import require
from insitu.reports import charts
from insitu.reports.blocks import Chart, Facts, Grid, Listing, Note, Section
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.dialects import dialect_named
from insitu.sql.frame import Frame
from insitu.summaries.trees.routes import stepwise
from insitu.tables.dataset import Dataset
from insitu.tables.design import Category
from insitu.tables.spec import Needs

# `mate` gives each bin a branch, so it wants few.
MATE_BINS = 10
ROWS_A_LEAF = 10_000
RULE_FIELDS = ("rule", "condition", "class", "support", "confidence")
RANKED_COLUMNS = 20


class DecisionTree(Classifier[Fitted]):
    """Divide the rows again and again by the test that best separates the classes, and read each leaf as a rule."""

    name = "tree"
    title = "Decision tree"
    needs: ClassVar[Needs] = Needs(target="class", most_levels=limits.LEVELS, complete_rows=False)
    result_type = Fitted
    offers = frozenset({"probabilities", "explain"})
    codes_unseen_levels = True

    method: Annotated[Literal["c45", "mate", "sliq", "cart"], doc("The criterion, splits and pruning.")] = (
        "c45"
    )
    max_depth: Annotated[Count | None, doc("The most tests on the way to a leaf.")] = None
    min_samples_leaf: Annotated[
        Count | None, doc("The fewest rows in a leaf. By default 2, or one in 10,000; for mate, no minimum.")
    ] = None
    max_bins: Annotated[
        Annotated[int, Meta(ge=2, le=65_535)] | None,
        doc(
            "A number with more values than this is cut into this many bins. None: every threshold is exact."
        ),
    ] = 255
    class_weight: ClassWeight = None
    confidence: Annotated[
        float, Meta(ge=1e-9, le=0.5), doc("For c45: the confidence of the error estimates. Less prunes more.")
    ] = 0.25
    ccp_alpha: Annotated[Size, doc("For cart: the fall in impurity that each leaf must earn.")] = 0.0

    def _check_parameters(self) -> None:
        super()._check_parameters()
        for name, method in (("confidence", "c45"), ("ccp_alpha", "cart")):
            if getattr(self, name) != getattr(DecisionTree, name) and self.method != method:
                raise ParameterError(
                    f"{name} prunes only the method {method!r}, and this is {self.method!r}."
                )

    @property
    def _method(self) -> Method:
        return {"c45": C45(self.confidence), "mate": Mate(), "sliq": Sliq(), "cart": Cart(self.ccp_alpha)}[
            self.method
        ]

    def _workload(self, shape: Shape) -> Workload:
        """One pass for the bins, then one a level, whose counts grow with the nodes until the rows run out."""
        levels = min(self.max_depth or 99, max(round(math.log2(shape.rows + 2)), 1))
        bins = shape.numbers * min(self.max_bins or shape.rows, shape.rows) + shape.features - shape.numbers
        cells = min(bins * shape.classes * 2**levels / levels / 2, shape.rows * shape.columns / 3)
        first = Workload(
            2, 2, 30 * shape.columns, 30 * shape.columns, 100 * shape.columns, 4 * bins, 1e-6 * bins, bins
        )
        return first.then(
            levels,
            Workload(1, 0, 32 * shape.columns, bins / 2, 15 * shape.columns, cells, 0.001, rows_per_cell=4),
            shape,
        )

    def _solve(self, data: Dataset) -> Fitted:
        design, is_mate = data.design, self.method == "mate"
        if not design.classes.levels:
            check_has_two_classes(design.classes, self.title)
        source = open_source(
            data, min(self.max_bins, MATE_BINS) if is_mate and self.max_bins else self.max_bins
        )
        root = source.count.root
        lowest, highest = root.codes[root.starts[:-1]], root.codes[root.starts[1:] - 1]
        data.leave_out_constants(
            c.name for c, same in zip(design.columns, lowest == highest, strict=True) if same
        )
        totals: Any = np.bincount(
            root.classes[: root.starts[1]], root.weights[: root.starts[1]], len(design.classes.levels)
        )
        scale = class_weights(self.class_weight, design.classes, totals)
        least = self.min_samples_leaf or (0 if is_mate else max(2, totals.sum() / ROWS_A_LEAF))
        whole = data.weight is None
        tree = grow(source.count, source.columns, totals, self._method, self.max_depth, least, scale, whole)

        tested = np.repeat(tree.column, tree.stop - tree.first)
        for step in np.flatnonzero(np.isin(tested, list(source.binnings)) & (tree.end < np.inf)):
            cut = int(tree.end[step]), int(tree.following[step])
            tree.end[step] = source.binnings[tested[step]].threshold(*cut, at_a_value=not self._method.gini)
        kept = {column.name: j for j, column in enumerate(data.design.columns)}
        tree.column = np.array([*(kept.get(column.name, -1) for column in design.columns), -1])[tree.column]
        return Fitted.of(tree, np.ones(len(totals)) if scale is None else scale)

    @property
    def tree_(self) -> Tree:
        """The nodes as arrays, depth first."""
        cached: tuple[Fitted, Tree] | None = self.__dict__.get("_unpacked")
        if cached is None or cached[0] is not self.result_:
            cached = self.__dict__["_unpacked"] = self.result_, self.result_.tree()
        return cached[1]

    @property
    def n_leaves_(self) -> int:
        return int(np.count_nonzero(self.result_.routes.column < 0))

    @property
    def depth_(self) -> int:
        return int(self.tree_.depth.max())

    @property
    def _chances(self) -> Floats:
        weights = self.tree_.counts * self.result_.scale
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    @property
    def _predicted(self) -> Ints:
        return first_best(self._chances)

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the impurity that the splits remove."""
        tree, columns = self.tree_, len(self.design_.columns)
        impurity, inner = self._method.impurity(tree.counts * self.result_.scale), tree.column >= 0
        removed = np.maximum(impurity - np.bincount(tree.parent[1:], impurity[1:], len(impurity)), 0)
        shares: Floats = np.bincount(tree.column[inner], removed[inner], columns).astype(float)
        return shares / (float(shares.sum()) or 1.0)

    def rules(self, dialect: str = "duckdb") -> list[dict[str, Any]]:
        """One rule per leaf. Every row meets the condition of exactly one, whose class is its prediction."""
        tree, levels = self.tree_, self.design_.classes.levels
        counts, predicted = tree.counts[tree.leaves], self._predicted[tree.leaves]
        rows = counts.sum(axis=1)
        fields = (
            range(1, len(rows) + 1),
            conditions(tree, self.design_.columns, dialect_named(dialect)),
            [levels[code] for code in predicted],
            (rows.astype(np.int64) if is_whole(rows) and rows.max() < 2**53 else rows).tolist(),
            (counts[np.arange(len(rows)), predicted] / rows).tolist(),
        )
        return [dict(zip(RULE_FIELDS, rule, strict=True)) for rule in zip(*fields, strict=True)]

    @property
    def rules_(self) -> list[dict[str, Any]]:
        """`rules` in the SQL that DuckDB and PostgreSQL share."""
        return self.rules()

    def table(self) -> Grid:
        return Grid("Rules", RULE_FIELDS, [tuple(rule.values()) for rule in self.rules_], digits=4)

    def check_fit(self) -> Self:
        fitted, design = self.result_, self.design_
        require(len(fitted.scale) == len(design.classes.levels), "the counts do not fit the classes")
        require(fitted.routes.column.max() < len(design.columns), "a node tests an unknown column")
        sizes = np.array([len(getattr(column, "levels", ())) or np.inf for column in design.columns])
        tree = self.tree_
        ends = tree.end[tree.end != np.inf]
        limit = sizes[tree.column[tree.parent[tree.child]]][tree.end != np.inf]
        require((np.abs(ends) < limit).all(), "a step ends at no level or number")
        return super().check_fit()

    def _reached(self, frame: Frame, outcomes: Ints) -> Sql:
        """The outcome of the leaf that a row reaches."""
        design, used = self.design_, np.unique(self.tree_.column)
        names = [number.name for number in design.numbers] + [one.name for one in design.categories]
        places = {name: i for i, name in enumerate(names)}
        values = {j: frame.input(places[design.columns[j].name]) for j in used[used >= 0].tolist()}
        coded = {j for j in values if isinstance(design.columns[j], Category)}
        return frame.let(self.result_.routes.sql(frame.dialect, values, coded, outcomes.tolist()))

    def _leaf(self, frame: Frame) -> Sql:
        return self._reached(frame, np.cumsum(self.tree_.column < 0) - 1)

    def _classify(self, frame: Frame) -> tuple[Sql, Iterable[Sql]]:
        return self._reached(frame, self._predicted), self._probabilities(frame)

    @property
    def _has_few_scores(self) -> bool:
        return True

    def _probabilities(self, frame: Frame) -> Iterator[Sql]:
        """With many classes most chances are 0, so runs of leaves are searched in place of a list of them all."""
        dialect, leaf = frame.dialect, self._leaf(frame)
        for chances in self._chances[self.tree_.leaves].T:
            ends = np.append(np.flatnonzero(np.diff(chances)), len(chances) - 1)
            if 4 * len(ends) < len(chances):
                yield stepwise(
                    dialect, leaf, ends.tolist(), [dialect.number(chance) for chance in chances[ends]]
                )
            else:
                yield dialect.pick(leaf, [dialect.number(chance) for chance in chances])

    def _score(self, frame: Frame, wanted: Wanted) -> dict[str, Sql]:
        outputs = super()._score(frame, wanted)
        if wanted.explain:
            leaf, texts = (
                self._leaf(frame),
                conditions(self.tree_, self.design_.columns, dialect_named("duckdb")),
            )
            outputs["rule"] = b.plus(leaf, b.integer(1))
            outputs["condition"] = frame.dialect.pick(leaf, [b.text(text) for text in texts])
        return outputs

    def _report(self) -> list[Section]:
        tree, labels, predicted = self.tree_, self.design_.classes.labels, self._predicted
        confusion = np.zeros((len(labels), len(labels)))
        np.add.at(confusion, predicted[tree.leaves], tree.counts[tree.leaves])
        shown = drawing.outline(tree, self.design_.columns, labels, predicted, drawing.MOST_LINES)
        drawn = drawing.outline(tree, self.design_.columns, labels, predicted, drawing.MOST_DRAWN)
        sections: list[Section] = [
            Facts({"Method": self.method, "Leaves": self.n_leaves_, "Depth": self.depth_}),
            *self._training_sections(confusion.T),
            Listing("Tree", drawing.as_lines(shown)),
            Chart(
                "The tree" if len(drawn) == len(predicted) else "The top of the tree",
                lambda: drawing.as_chart(drawn),
            ),
        ]
        if len(shown) < len(predicted):
            sections.append(Note("Only the top of the tree is shown. rules_ (show --rules) has every leaf."))
        if self.n_leaves_ == 1:
            return [*sections, Note("No split was worth keeping, so every row gets the same class.")]
        importances = self.feature_importances_
        ranked = [j for j in np.argsort(-importances, kind="stable")[:RANKED_COLUMNS] if importances[j] > 0]
        names = [self.feature_names_[j] for j in ranked]
        rows = list(zip(names, importances[ranked].tolist(), strict=True))
        return [
            *sections,
            Grid("Importance", ("column", "share of the impurity removed"), rows, digits=3),
            Chart(
                "Importance", lambda: charts.bars(names, importances[ranked], "share of the impurity removed")
            ),
        ]
