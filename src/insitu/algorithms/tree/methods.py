"""The four methods. They differ in their criterion, the shape of their splits, and their pruning."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import ClassVar

import numpy as np

from insitu.algorithms.tree.search import PER_VALUE, SUBSET, THRESHOLD, TIE
from insitu.algorithms.tree.tree import Tree
from insitu.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Ratings:
    """The best split of each column, at [node, column]. The gain is NaN where there is none."""

    gain: Floats
    entropy: Floats
    """Of the branches' own weights: Quinlan's split information."""
    cuts: Floats
    """How many thresholds were tried."""
    rows: Floats
    crowded: Bools
    """Which columns are categories with nearly as many levels as the table has rows."""


class Method:
    gini: ClassVar[bool] = False
    numbers: ClassVar[int] = THRESHOLD
    categories: ClassVar[int] = PER_VALUE
    least_share: ClassVar[float] = 0.0

    def choose(self, ratings: Ratings) -> Ints:
        """The column that splits each node, or -1."""
        return first_best(ratings.gain)

    def prune(self, tree: Tree, weights: Floats, ordered: Bools) -> Bools:
        """Which splits stay, given the weights at [node, class] and which columns are numbers."""
        return tree.column >= 0

    def impurity(self, weights: Floats) -> Floats:
        """Each node's impurity times its weight."""
        n = weights.sum(axis=1)
        if self.gini:
            return np.asarray(n - (weights**2).sum(axis=1) / n)
        return np.asarray(-(weights * np.log2(np.where(weights > 0, weights / n[:, None], 1))).sum(axis=1))


class Mate(Method):
    """Timarán's Mate-tree: the greatest information gain, one branch per value, until nothing is gained."""

    numbers = PER_VALUE

    def choose(self, ratings: Ratings) -> Ints:
        return first_best(np.where(ratings.gain > TIE, ratings.gain, np.nan))


@dataclass(frozen=True)
class C45(Method):
    """Quinlan's C4.5, release 8."""

    least_share = 0.1

    confidence: float = 0.25

    def choose(self, ratings: Ratings) -> Ints:
        """The greatest gain ratio among the columns of at least average gain.

        A threshold first pays for having been chosen among many, with log2(cuts) bits.
        """
        gain = ratings.gain - np.log2(np.maximum(ratings.cuts, 1)) / ratings.rows[:, None]
        gain[(ratings.cuts > 1) & (gain <= TIE)] = np.nan
        # Crowded columns would inflate the average, so they count only where there is no other.
        voters = ~np.isnan(gain) & ~ratings.crowded
        voters |= ~np.isnan(gain) & ~voters.any(axis=1, keepdims=True)
        with np.errstate(invalid="ignore", divide="ignore"):
            average = np.where(voters, gain, 0).sum(axis=1) / voters.sum(axis=1)
            eligible = (gain >= average[:, None] - 1e-3) & (gain > TIE)
            return first_best(np.where(eligible, gain / ratings.entropy, np.nan))

    def prune(self, tree: Tree, weights: Floats, ordered: Bools) -> Bools:
        """Drop the subtrees that mend no training error, and then those not expected to mend any other."""
        n, errors = weights.sum(axis=1), _errors(weights)
        useful = cheapest(tree, tree.column >= 0, errors, margin=1e-3)
        return cheapest(tree, useful, self._pessimistic(n, errors), margin=0.1)

    def _pessimistic(self, n: Floats, errors: Floats) -> Floats:
        """The upper confidence limit of the errors: exact for none, by Wilson's interval from one up."""
        z = NormalDist().inv_cdf(1 - self.confidence)
        some = np.maximum(errors, 1)
        f = np.minimum((some + 0.5) / n, 1)
        wilson = (
            n * (f + z * z / (2 * n) + z * np.sqrt(f * (1 - f) / n + z * z / (4 * n * n))) / (1 + z * z / n)
        )
        none = n * (1 - self.confidence ** (1 / n))
        return np.asarray(np.where(errors < 1, none + errors * (wilson - none), wilson))


class Sliq(Method):
    """Mehta, Agrawal and Rissanen's SLIQ: binary splits by the Gini index, and the shortest description."""

    gini = True
    categories = SUBSET

    def prune(self, tree: Tree, weights: Floats, ordered: Bools) -> Bools:
        """A node costs 1, an error 1, a threshold 1, and a subset the log of how often its column is tested."""
        inner = tree.column >= 0
        uses = np.bincount(tree.column[inner], minlength=len(ordered))
        test = np.where(ordered, 1, np.log(np.maximum(uses, math.e)))
        return cheapest(tree, inner, 1 + _errors(weights), 1 + test[tree.column])


@dataclass(frozen=True)
class Cart(Method):
    """Breiman, Friedman, Olshen and Stone's CART: binary splits by the Gini index."""

    gini = True
    categories = SUBSET

    alpha: float = 0.0

    def prune(self, tree: Tree, weights: Floats, ordered: Bools) -> Bools:
        """The smallest subtree that minimises impurity + alpha * leaves."""
        if not self.alpha:
            return tree.column >= 0
        return cheapest(tree, tree.column >= 0, self.impurity(weights) / weights[0].sum() + self.alpha)


def first_best(scores: Floats) -> Ints:
    """In each row, the first column that ties with the greatest, or -1 if all are NaN."""
    best = np.fmax.reduce(scores, axis=1)
    return np.where(np.isnan(best), -1, np.argmax(scores >= best[:, None] - TIE, axis=1))


def cheapest(
    tree: Tree, splits: Bools, leaf: Floats, split: Floats | None = None, margin: float = 0
) -> Bools:
    """From the leaves up, keep a split where it and its subtrees cost `margin` less than a leaf would."""
    keep, parent, as_leaf = splits.tolist(), tree.parent.tolist(), leaf.tolist()
    as_split = [0.0] * len(keep) if split is None else split.tolist()
    for node in reversed(range(len(keep))):
        keep[node] = keep[node] and as_split[node] + margin < as_leaf[node] * (1 - TIE)
        if node:
            as_split[parent[node]] += as_split[node] if keep[node] else as_leaf[node]
    return np.array(keep)


def _errors(weights: Floats) -> Floats:
    return np.asarray(weights.sum(axis=1) - weights.max(axis=1))
