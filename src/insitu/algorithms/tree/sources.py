"""Where the grower's counts come from: passes over the table, or sorted lists of a table that is at hand."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from insitu import limits
from insitu.algorithms.tree import partition
from insitu.algorithms.tree.binning import Binning
from insitu.algorithms.tree.effort import suited
from insitu.algorithms.tree.tally import Column, Tally
from insitu.algorithms.tree.tree import Tree
from insitu.arrays import Floats, Ints
from insitu.errors import LimitError
from insitu.summaries.profile import ProfileOf
from insitu.summaries.terms import Codes
from insitu.summaries.trees.combinations import CombinationsOf
from insitu.summaries.trees.node_counts import Bins, NodeCountsOf
from insitu.summaries.trees.spread import Spread, SpreadsOf
from insitu.tables.dataset import GROUP, Dataset
from insitu.tables.design import Category

# Bins are put together from a finer histogram, of this many cells each; but it has one for every power of two.
CELLS_A_BIN, FEWEST_CELLS = 16, 4_096
# The most occupied cells that one pass asks for. A level with more takes several.
CELLS_A_PASS = 12_000_000
# Sorted lists are the quicker way up to this many values, and at any size when thresholds are exact.
FEW_VALUES, BYTES_A_VALUE = 400_000, 64


class Counter(Protocol):
    root: Tally

    def __call__(self, tree: Tree, frontier: Ints) -> Iterator[Tally]: ...


@dataclass(frozen=True)
class Source:
    count: Counter
    columns: list[Column]
    binnings: dict[int, Binning]
    """By the position of the number among the columns."""


def open_source(data: Dataset, max_bins: int | None) -> Source:
    """Count the rows, bin the numbers, and count the root."""
    design, classes = data.design, data.codes(data.design.classes)
    numbers, width = data.inputs(design.numbers), len(design.columns)
    places = [j for j, column in enumerate(design.columns) if not isinstance(column, Category)]
    codes = {j: data.codes(column) for j, column in enumerate(design.columns) if isinstance(column, Category)}
    labelled = ProfileOf((data.inputs([design.classes]),))
    # Groups share a pass and its limits, so each first learns how little of them it needs.
    rows = (
        int(data.scan.summarize(labelled, keep=True).count[0])
        if GROUP in data.scanned
        else data.labelled_rows
    )
    most = max(FEWEST_CELLS, CELLS_A_BIN * max_bins) if max_bins else limits.SUMMARY_CELLS
    most = max(min(most, rows, limits.SUMMARY_CELLS // 5 // max(numbers.width, 1)), 2)
    fits = data.labelled_rows * (width + 2) <= min(data.room // BYTES_A_VALUE, limits.SUMMARY_CELLS // 2)
    at_hand = fits and (rows * width <= FEW_VALUES or (max_bins is None and bool(places)))
    if at_hand:
        asked = CombinationsOf(numbers, tuple(codes.values()), classes, data.weight, rows)
        profile, combinations = data.scan.summarize_all([labelled, asked])
        *values, labels, weights = combinations.values
        orders = [np.argsort(np.where(np.isfinite(x), x, np.inf)).astype(np.uint32) for x in values]
        values = [x[order] + 0.0 for x, order in zip(values, orders, strict=True)]
        known = [np.count_nonzero(np.isfinite(x)) for x in values[: len(places)]]
        finest = most if max_bins else max(rows, 2)
        spreads = [
            Spread.of(x[:k], weights[order[:k]], finest)
            for x, order, k in zip(values, orders, known, strict=False)
        ]
    else:
        profile, found = data.scan.summarize_all(
            [labelled, SpreadsOf(numbers, classes, data.weight, most)], keep=not data.room
        )
        spreads = found.columns
    data.count_rows(profile.count[0], float(profile.rows))
    for number, spread in zip(design.numbers, spreads, strict=True):
        if spread.shift and max_bins is None:
            raise LimitError(
                f"{number.name!r} has more than {most:,} different values, too many for exact thresholds. Set max_bins."
            )
    binnings = {j: Binning.of(spread, max_bins) for j, spread in zip(places, spreads, strict=True)}
    bins = {j: Bins(i, binnings[j].edges) for j, i in zip(places, numbers.indices, strict=True)}
    coders: list[Bins | Codes] = [bins[j] if j in bins else codes[j] for j in range(width)]
    columns = [Column(coder.size, isinstance(coder, Bins)) for coder in coders]
    if not at_hand:
        budget = max(CELLS_A_PASS * rows // max(data.labelled_rows, 1), 1)
        return Source(Passes(data, coders, rows, budget), columns, binnings)
    inputs = np.argsort([*places, *codes])
    lists = Lists([values[i] for i in inputs], [orders[i] for i in inputs], coders, labels, weights)
    return Source(lists, columns, binnings)


class Passes:
    """One pass a level. The largest child of each split is not counted: it is its parent less its siblings."""

    def __init__(self, data: Dataset, coders: Sequence[Bins | Codes], rows: int, budget: int) -> None:
        self.data, self.coders, self.rows, self.budget = data, tuple(coders), rows, budget
        self.classes = data.codes(data.design.classes)
        self.offsets = np.cumsum([0, *(coder.size + 1 for coder in coders)])
        self.stride = int(self.offsets[-1]) * self.classes.size
        # The occupied cells and their weights, for each node of the last level.
        self.known = self._count(Tree.root(np.zeros(self.classes.size)), [0], rows)
        self.root = self._tally(self.known)

    def __call__(self, tree: Tree, frontier: Ints) -> Iterator[Tally]:
        if frontier[0] == 0:
            yield self.root
            return
        parents, self.known = self.known, {}
        weight, families = tree.counts.sum(axis=1), {}
        is_open = set(frontier.tolist())
        for parent in parents.keys() & set(tree.parent[frontier].tolist()):
            children = tree.children(parent)
            largest = max(children, key=weight.__getitem__)
            # With fractional weights, what rounding leaves in an emptied cell could not be told from a light row.
            if largest in is_open and (self.data.weight is None or is_whole(parents[parent][1])):
                families[largest] = [child for child in children if child != largest]
        rows = weight * (self.rows / weight[0])
        cells = np.minimum(rows * len(self.coders), self.stride)
        wanted = sorted(is_open.union(*families.values()) - families.keys())
        if cells[wanted].sum() > self.budget:
            batches = np.cumsum(cells[frontier]) // self.budget
            for nodes in np.split(frontier, np.flatnonzero(np.diff(batches)) + 1):
                yield self._tally(self._count(tree, nodes.tolist(), rows[nodes].sum()))
            return
        counted = self._count(tree, wanted, rows[wanted].sum())
        for largest, siblings in families.items():
            own, whole = parents.pop(tree.parent[largest])
            weights = whole.copy()
            for theirs, taken in map(counted.__getitem__, siblings):
                weights[np.searchsorted(own, theirs)] -= taken
            left = np.flatnonzero(weights > 1e-13 * whole)
            counted[largest] = own[left], weights[left]
        self.known = {node: counted[node] for node in frontier.tolist()}
        yield self._tally(self.known)

    def _count(self, tree: Tree, nodes: list[int], rows: float) -> dict[int, tuple[Ints, Floats]]:
        # With weights, the nodes' share of the rows is only a guess.
        rows = self.rows if self.data.weight else round(rows)
        most = min(max(rows, 1) * len(self.coders), len(nodes) * self.stride, limits.SUMMARY_CELLS // 3)
        request = NodeCountsOf(self.coders, self.classes, self.data.weight, tree.routes, tuple(nodes), most)
        cells, weights = self.data.scan.summarize(request, keep=True).occupied()
        bounds = np.searchsorted(cells, np.arange(len(nodes) + 1) * self.stride).tolist()
        return {
            node: (cells[a:z] - i * self.stride, weights[a:z])
            for i, (node, a, z) in enumerate(zip(nodes, bounds, bounds[1:], strict=False))
        }

    def _tally(self, counted: dict[int, tuple[Ints, Floats]]) -> Tally:
        classes, parts = self.classes.size, counted.values()
        lengths = np.concatenate(
            [np.diff(np.searchsorted(cells, self.offsets * classes)) for cells, _ in parts]
        )
        cells, weights = (np.concatenate(part) for part in zip(*parts, strict=True))
        codes = cells // classes
        labels = (cells - codes * classes).astype(np.uint16)
        codes -= np.repeat(np.tile(self.offsets[:-1], len(counted)), lengths)
        starts = np.append(0, np.cumsum(lengths))
        return Tally(np.array(list(counted)), starts, codes.astype(np.int32), labels, weights)


class Lists:
    """SLIQ's attribute lists: each column is sorted once, and each split deals its cells out in that order."""

    def __init__(
        self,
        values: Sequence[Floats],
        rows: Sequence[Ints],
        coders: Sequence[Bins | Codes],
        labels: Floats,
        weights: Floats,
    ) -> None:
        """Each column's values come sorted, beside the rows that they are from."""
        self.sizes, count = np.array([coder.size for coder in coders]), len(labels)
        codes = np.empty((len(coders), count), np.int32)
        for code, x, coder in zip(codes, values, coders, strict=True):
            if isinstance(coder, Codes):
                code[:] = np.nan_to_num(x, nan=coder.size)
            elif np.isfinite(x).all() and np.array_equal(x[:-1][x[1:] > x[:-1]], coder.edges):
                # Each value has its own bin, so there is no need to search.
                code[:] = np.cumsum(np.append(False, x[1:] > x[:-1]))
            else:
                code[:] = coder.codes(x)
        self.labels, self.weights, self.places = labels.astype(np.uint16), weights, np.empty(count, np.int32)
        self.lists = np.concatenate([*rows, rows[0][:1]]), np.append(codes, codes[0, :1])
        self.spare = np.empty_like(self.lists[0]), np.empty_like(self.lists[1])
        # Unweighted rows weigh the same in any order.
        self.is_even = bool((weights == weights[0]).all())
        self.cell_weights = np.full(codes.size, weights[0])
        self.root = self.last = self._tally(np.zeros(1, np.int64), np.arange(len(coders) + 1) * count)

    def __call__(self, tree: Tree, frontier: Ints) -> Iterator[Tally]:
        if frontier[0]:
            last, columns = self.last, len(self.sizes)
            positions = np.full(len(tree.parent), -1, np.int32)
            positions[frontier] = range(len(frontier))
            lengths = suited(partition.follow, 0)(
                last.starts,
                *self.lists,
                self.sizes,
                tree.column[last.nodes],
                tree.first[last.nodes],
                tree.stop[last.nodes],
                tree.end,
                positions[tree.child],
                self.places,
                len(frontier),
            )
            starts = np.append(0, np.cumsum(np.repeat(lengths, columns)))
            ends = np.full((columns, len(frontier) + 1), len(self.cell_weights), np.uint32)
            ends[:, :-1] = starts[:-1].reshape(-1, columns).T
            suited(partition.deal, 0)(last.starts, *self.lists, self.places, ends, *self.spare)
            self.lists, self.spare = self.spare, self.lists
            self.last = self._tally(frontier, starts)
        yield self.last

    def _tally(self, nodes: Ints, starts: Ints) -> Tally:
        """It is valid until the next level."""
        rows, codes = (part[: starts[-1]] for part in self.lists)
        weights, classes = self.cell_weights[: len(rows)], np.empty(len(rows), np.uint16)
        suited(partition.gather, 0)(self.labels, rows, classes)
        if not self.is_even:
            self.weights.take(rows, out=weights, mode="clip")
        return Tally(nodes, starts, codes, classes, weights)


def is_whole(weights: Floats) -> bool:
    return bool((weights == np.floor(weights)).all())
