"""The counts from which DESCRIBE CLASSIFICATION RULES grows its tree: a stored metrics table's, or a source's.

Mate skips NULLs, whereas a pass over the source sends every row somewhere. So they are given no weight: they
add to no gain, and take a branch of their own that is never split and is dropped at the end.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sqlglot import exp

from insitu.algorithms.fitting import Job
from insitu.algorithms.tree.grower import Count, grow
from insitu.algorithms.tree.methods import Mate
from insitu.algorithms.tree.sources import open_source
from insitu.algorithms.tree.tally import Column, Tally
from insitu.algorithms.tree.tree import Tree
from insitu.arrays import Floats, Ints
from insitu.language.rollup import MASK_BITS, flag
from insitu.placement.modes import choose
from insitu.sql import build as b
from insitu.summaries.shifts import chunks
from insitu.tables.design import Category, Design
from insitu.tables.plan import Planner
from insitu.tables.spec import Needs, Spec
from insitu.tables.table import Table

TITLE = "DESCRIBE CLASSIFICATION RULES"
NEEDS = Needs(target="class", complete_rows=False)
BIGINT = exp.DType.BIGINT
# A longer list of the sets of conditions to fetch would cost more to read than it saves.
MOST_MASKS = 1_000


@dataclass(frozen=True)
class Visit:
    """The counts at some nodes, each cell once, and each node's code for each column (-1 if it has no test)."""

    tally: Tally
    paths: Ints

    @property
    def lists(self) -> Ints:
        """For each cell, the node's position times the number of columns, plus the column."""
        return np.repeat(np.arange(len(self.tally.starts) - 1), np.diff(self.tally.starts))


@dataclass(frozen=True)
class Grown:
    conditions: list[Category]
    """Those that have any value."""
    classes: Category
    tree: Tree
    visits: list[Visit]
    """The root's comes first."""
    depth: int
    """The most conditions that a combination could have."""


def edge_codes(tree: Tree) -> Ints:
    """The code that leads to each node from its parent: -1 for the root, and for a missing value."""
    codes, taken = np.full(len(tree.parent), -1), tree.seen & np.isfinite(tree.end)
    codes[tree.child[taken]] = tree.end[taken]
    return codes


def from_source(table: Table, conditions: Sequence[str], target: str, depth: int | None) -> Grown:
    """Count only the combinations that the tree visits, a level at a time."""
    spec = Spec(target, categorical=(*conditions, target))
    with Job(table.select(*conditions, target), spec, choose(table, "hybrid")).reading(NEEDS, TITLE) as data:
        count = open_source(data, None).count
        return _grow(
            lambda tree, nodes: count(_with_missing(tree), nodes), data.design, depth or len(conditions)
        )


def _with_missing(tree: Tree) -> Tree:
    """With the true counts on the branches of missing values, by which a pass plans its memory."""
    counts, lost = tree.counts.copy(), tree.counts.copy()
    np.subtract.at(lost, tree.parent[1:], counts[1:])
    missing = np.flatnonzero(edge_codes(tree) < 0)[1:]
    counts[missing] = lost[tree.parent[missing]]
    return replace(tree, counts=counts)


def from_metrics(table: Table, conditions: Sequence[str], target: str, count: str) -> Grown:
    spec = Spec(target, categorical=(*conditions, target), weights=count)
    with table.engine.transaction(read_only=True):
        plan = Planner(table.select(*conditions, target, count), spec, NEEDS, TITLE).plan()
        stored = _Stored(plan.table, plan.design)
        return _grow(stored, plan.design, stored.depth())


def _grow(count: Count, design: Design, depth: int) -> Grown:
    sizes, classes = np.array([len(one.levels) for one in design.categories]), len(design.classes.levels)
    visits: list[Visit] = []

    def visit(tree: Tree, frontier: Ints) -> Iterator[Tally]:
        for tally in count(tree, frontier):
            visits.append(Visit(_merged(tally, sizes, classes), _paths(tree, tally.nodes, len(sizes))))
            yield visits[-1].tally

    # The root is counted even if it is a leaf. The column that has most rows with a class stands for them all.
    root = next(iter(count(Tree.root(np.zeros(classes)), np.zeros(1, np.int64))))
    first = Visit(_merged(root, sizes, classes), np.full((1, len(sizes)), -1))
    totals = by_column_and_class(Visit(root, first.paths), classes).max(axis=0)
    tree = grow(
        lambda tree, frontier: visit(tree, frontier) if frontier[0] else [first.tally],
        [Column(size) for size in sizes.tolist()],
        totals,
        Mate(),
        depth,
    )
    return Grown(design.categories, design.classes, tree, [first, *visits], depth)


def by_column_and_class(visit: Visit, classes: int) -> Floats:
    lists = len(visit.tally.starts) - 1
    places = visit.lists * classes + visit.tally.classes
    return np.bincount(places, visit.tally.weights, lists * classes).reshape(lists, classes).astype(float)


def _merged(tally: Tally, sizes: Ints, classes: int) -> Tally:
    """With each cell listed once, and no weight on missing values."""
    room = np.tile(sizes + 1, len(tally.nodes))
    offsets = np.append(0, np.cumsum(room))
    cells = (np.repeat(offsets[:-1], np.diff(tally.starts)) + tally.codes) * classes + tally.classes
    if offsets[-1] * classes <= 4 * len(cells):
        totals = np.bincount(cells, tally.weights)
        cells = np.flatnonzero(totals)
        weights = totals[cells]
    else:
        cells, repeats = np.unique(cells, return_inverse=True)
        weights = np.bincount(repeats, tally.weights)
    levels, labels = np.divmod(cells, classes)
    starts = np.searchsorted(levels, offsets)
    codes = levels - np.repeat(offsets[:-1], np.diff(starts))
    known = codes < np.repeat(room - 1, np.diff(starts))
    return Tally(tally.nodes, starts, codes.astype(np.int32), labels.astype(np.int32), weights * known * 1.0)


def _paths(tree: Tree, nodes: Ints, columns: int) -> Ints:
    """The nodes are of one level."""
    paths, codes = np.full((len(nodes), columns), -1), edge_codes(tree)
    while nodes[0]:
        paths[np.arange(len(nodes)), tree.column[tree.parent[nodes]]] = codes[nodes]
        nodes = tree.parent[nodes]
    return paths


class _Stored:
    """Serves each level with one query on a metrics table.

    A row counts at a node of depth d if it has d + 1 conditions, of which d are the node's path. Its codes
    travel packed, several to an integer.
    """

    def __init__(self, table: Table, design: Design) -> None:
        self.table, self.design, self.dialect = table, design, table.engine.dialect
        self.known = [b.is_known(b.column(one.name)) for one in design.columns]
        self.size = b.total([flag(known) for known in self.known])
        self.bits = max(len(one.levels) for one in design.categories).bit_length()

    def depth(self) -> int:
        return int(self.table.engine.fetch(self.table.relation.select([b.call("MAX", self.size)]))[0][0])

    def __call__(self, tree: Tree, frontier: Ints) -> Iterator[Tally]:
        width, depth = len(self.known), int(tree.depth[frontier[0]])
        codes, classes, weights = self._rows(depth, _paths(tree, frontier, width))
        # Follow the tree, striking out each code that it tests. One is then left.
        edges = tree.parent[1:] << self.bits | edge_codes(tree)[1:]
        rows, nodes = np.arange(len(codes)), np.zeros(len(codes), np.int64)
        for _ in range(depth):
            column = tree.column[nodes]
            code = codes[rows, column]
            codes[rows, column] = -1
            edge = nodes << self.bits | code
            child = np.minimum(np.searchsorted(edges, edge), len(edges) - 1)
            goes_on = (column >= 0) & (code >= 0) & (edges[child] == edge)
            rows, nodes = rows[goes_on], child[goes_on] + 1
        column = codes[rows].argmax(axis=1)
        cells = np.searchsorted(frontier, nodes), column, codes[rows, column], classes[rows], weights[rows]
        counts = np.isin(nodes, frontier) & (cells[2] >= 0)
        yield Tally.of(frontier, width, *(part[counts] for part in cells))

    def _rows(self, depth: int, paths: Ints) -> tuple[Ints, Ints, Floats]:
        """The codes, classes and counts of the combinations that may add one condition to one of the paths."""
        design, width, each = self.design, len(self.known), MASK_BITS // self.bits
        wanted = b.equal(self.size, b.integer(depth + 1))
        if width <= MASK_BITS:
            used = np.unique((paths >= 0) @ (1 << np.arange(width)))
            masks = np.unique(used[:, None] | 1 << np.arange(width))
            if len(masks) <= MOST_MASKS:
                mask = b.total([flag(known, 1 << j) for j, known in enumerate(self.known)])
                among = exp.In(this=exp.Paren(this=mask), expressions=[*map(b.integer, masks.tolist())])
                wanted = b.all_of([wanted, among])
        *codes, label = (v.sql(self.dialect, v.name, v.kind) for v in (*design.categories, design.classes))
        digits = [b.cast(b.call("COALESCE", b.plus(c, b.integer(1)), b.integer(0)), BIGINT) for c in codes]
        packed = [
            b.total([b.times(digit, b.integer(1 << self.bits * i)) for i, digit in enumerate(some)])
            for some in chunks(digits, each)
        ]
        outputs = [*packed, label, b.cast(b.column(str(design.weights)), BIGINT)]
        named = [b.alias(value, f"c{i}") for i, value in enumerate(outputs)]
        relation = self.table.relation.where(self.dialect.render(b.all_of([wanted, b.is_known(label)])))
        found = np.array(self.table.engine.fetch(relation.select(named)), np.int64).reshape(-1, len(outputs))
        word, place = np.divmod(np.arange(width), each)
        return (
            (found[:, word] >> self.bits * place) % (1 << self.bits) - 1,
            found[:, -2],
            found[:, -1].astype(float),
        )
