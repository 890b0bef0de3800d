"""The best split of each column at each node, from sorted counts.

These loops are plain Python that Numba can compile (see `effort.py`). Both impurities have the form of a
function of a part's weight n and of a sum over its classes, which moving one cell changes in one term:

    n entropy = n log n - sum(w log w)        n Gini = n - sum(w^2) / n
"""

import math
from typing import NamedTuple

import numpy as np

from insitu.arrays import Floats, Ints

THRESHOLD, PER_VALUE, SUBSET = 0, 1, 2
# Gains and weights that differ by less than this share are equal, so that rounding never breaks a tie.
TIE = 1e-11
MOST_LEVELS_TO_ENUMERATE = 10
POWER_ITERATIONS = 12


class Terms(NamedTuple):
    """What a split is judged by."""

    gini: bool
    least: float
    """The fewest rows in a branch."""
    least_share: float
    """A threshold also leaves this share of the node on each side, or 25 rows if that is less."""
    scale: Floats
    """The weight of each class."""
    logs: Floats
    """w log2 w for small w, if all weights are whole."""
    sides: Floats
    """Room for `sweep`: each class's weight on the right and on the left, and the term of each."""


def term(w: float, gini: bool, logs: Floats) -> float:
    if gini:
        return w * w
    if 0 <= w < len(logs):
        return logs[int(w)]  # type: ignore[no-any-return]
    return w * math.log2(w) if w > 0 else 0.0


def impurity(n: float, terms: float, gini: bool, logs: Floats) -> float:
    if gini:
        return n - terms / n if n > 0 else 0.0
    return term(n, False, logs) - terms


def impurity_of(rows: Floats, by: Terms) -> float:
    """Of a part with these rows of each class."""
    n = terms = 0.0
    for k in range(len(rows)):
        n, terms = n + rows[k] * by.scale[k], terms + term(rows[k] * by.scale[k], by.gini, by.logs)
    return impurity(n, terms, by.gini, by.logs)


def sweep(
    codes: Ints, classes: Ints, weights: Floats, ahead: int, totals: Floats, least: float, by: Terms
) -> tuple[float, float, int, int]:
    """Move cells to the left one by one, starting with the last `ahead`, and try a cut after each code.

    Gives the least impurity, the weight then on the left, the last cell there, and the number of cuts tried.
    """
    gini, scale, logs, sides = by.gini, by.scale, by.logs, by.sides
    rows = n = right_terms = left_rows = left_n = left_terms = 0.0
    for k in range(len(totals)):
        w = totals[k] * scale[k]
        sides[k, 0], sides[k, 1], sides[k, 2], sides[k, 3] = w, 0.0, term(w, gini, logs), 0.0
        rows, n, right_terms = rows + totals[k], n + w, right_terms + sides[k, 2]
    best, best_n, cut, tried, margin = math.inf, 0.0, -1, 0, TIE * n
    for i in range(-ahead, len(codes) - ahead - 1):
        c = classes[i]
        w = weights[i] * scale[c]
        right, left = sides[c, 0] - w, sides[c, 1] + w
        right_term, left_term = term(right, gini, logs), term(left, gini, logs)
        right_terms += right_term - sides[c, 2]
        left_terms += left_term - sides[c, 3]
        sides[c, 0], sides[c, 1], sides[c, 2], sides[c, 3] = right, left, right_term, left_term
        left_rows, left_n = left_rows + weights[i], left_n + w
        if i >= 0 and codes[i] != codes[i + 1] and left_rows >= least and rows - left_rows >= least:
            tried += 1
            found = impurity(left_n, left_terms, gini, logs) + impurity(n - left_n, right_terms, gini, logs)
            if found < best - margin:
                best, best_n, cut = found, left_n, i
    return best, best_n, cut, tried


def by_threshold(
    codes: Ints, classes: Ints, weights: Floats, size: int, totals: Floats, by: Terms, branches: Ints
) -> tuple[float, float, int]:
    """Missing values sort last, so one sweep has them on the right or alone, and a second on the left."""
    rows = n = 0.0
    for k in range(len(totals)):
        rows, n = rows + totals[k], n + totals[k] * by.scale[k]
    least = max(by.least, min(by.least_share * rows, 25.0)) * (1 - TIE)
    missing = ahead = 0
    while missing < len(codes) and codes[-1 - missing] == size:
        missing += 1
    best, left, cut, tried = sweep(codes, classes, weights, 0, totals, least, by)
    if 0 < missing < len(codes):
        other, other_left, other_cut, more = sweep(codes, classes, weights, missing, totals, least, by)
        tried = max(tried, more)
        if other < best - TIE * n:
            best, left, cut, ahead = other, other_left, other_cut, missing
    if not tried:
        return math.nan, 0.0, 0
    for i in range(len(branches)):
        branches[i] = cut < i < len(codes) - ahead
    sides = term(left, False, by.logs) + term(n - left, False, by.logs)
    return (impurity_of(totals, by) - best) / n, impurity(n, sides, False, by.logs) / n, tried


def by_levels(
    codes: Ints, classes: Ints, weights: Floats, shape: int, by: Terms, branches: Ints
) -> tuple[float, float, int]:
    """Send whole levels down branches. A missing value is one more level."""
    if not len(codes) or codes[0] == codes[-1]:
        return math.nan, 0.0, 0
    # The same cells, with none repeated, and with the levels that occur numbered from 0.
    level, label, weight = (
        np.zeros(len(codes), np.int32),
        np.zeros(len(codes), np.uint16),
        np.zeros(len(codes)),
    )
    rows, totals, latest = np.zeros(len(codes)), np.zeros(len(by.scale)), np.zeros(len(by.scale), np.int32)
    cells = levels = first = present = 0
    for i in range(len(codes)):
        k = classes[i]
        if i == 0 or codes[i] != codes[i - 1]:
            levels, first = levels + 1, cells
        if latest[k] <= first:
            present += int(latest[k] == 0)
            level[cells], label[cells] = levels - 1, k
            latest[k] = cells = cells + 1
        weight[latest[k] - 1] += weights[i]
        rows[levels - 1] += weights[i]
        totals[k] += weights[i]
    level, label, weight, rows = level[:cells], label[:cells], weight[:cells], rows[:levels]
    branch = np.zeros(levels, np.int32)
    if shape == PER_VALUE:
        one_each(rows, by.least * (1 - TIE), branch)
    elif levels <= MOST_LEVELS_TO_ENUMERATE and present > 2:
        best_subset(level, label, weight, rows, totals, by, branch)
    else:
        best_run(level, label, weight, totals, by, POWER_ITERATIONS if present > 2 else 1, branch)
    at = -1
    for i in range(len(branches)):
        at += int(i == 0 or codes[i] != codes[i - 1])
        branches[i] = branch[at]
    gain, entropy = quality(branch, level, label, weight, totals, by)
    return gain, entropy, 1


def in_order_of(keys: Ints, level: Ints) -> Ints:
    """The cells, by a counting sort on their level's key."""
    ends, order = np.zeros(len(keys) + 1, np.int32), np.zeros(len(level), np.int32)
    for one in level:
        ends[keys[one] + 1] += 1
    for key in range(len(keys)):
        ends[key + 1] += ends[key]
    for i in range(len(level)):
        order[ends[keys[level[i]]]] = i
        ends[keys[level[i]]] += 1
    return order


def quality(
    branch: Ints, level: Ints, label: Ints, weight: Floats, totals: Floats, by: Terms
) -> tuple[float, float]:
    """The fall in impurity, and the entropy of the branches' own weights, when each level takes its branch."""
    gini, logs, order, own = by.gini, by.logs, in_order_of(branch, level), np.zeros(len(totals))
    n = size = sizes = after = terms = 0.0
    first = taken = 0
    for at in range(len(order)):
        i = order[at]
        own[label[i]] += weight[i] * by.scale[label[i]]
        if at + 1 == len(order) or branch[level[order[at + 1]]] != branch[level[i]]:
            for j in range(first, at + 1):
                k = label[order[j]]
                size, terms, own[k] = size + own[k], terms + term(own[k], gini, logs), 0.0
            n, sizes, after = (
                n + size,
                sizes + term(size, False, logs),
                after + impurity(size, terms, gini, logs),
            )
            first, taken, size, terms = at + 1, taken + 1, 0.0, 0.0
    if taken < 2:
        return math.nan, 0.0
    return (impurity_of(totals, by) - after) / n, impurity(n, sizes, False, logs) / n


def one_each(rows: Floats, least: float, branch: Ints) -> None:
    """A branch per level. Levels with too few rows share one, or join the largest if they are too few even so."""
    pool, pooled, largest = -1, 0.0, 0
    for i in range(len(rows)):
        if rows[i] < least:
            pool, pooled = i if pool < 0 else pool, pooled + rows[i]
        if rows[i] > rows[largest] * (1 + TIE):
            largest = i
    for i in range(len(rows)):
        branch[i] = i if rows[i] >= least else pool if pooled >= least else largest


def best_subset(
    level: Ints, label: Ints, weight: Floats, rows: Floats, totals: Floats, by: Terms, branch: Ints
) -> None:
    """Try every division of the levels in two, moving one level at a time (a Gray code)."""
    classes = len(totals)
    table, left, right = np.zeros(len(rows) * classes), np.zeros(classes), np.zeros(classes)
    n = all_rows = left_rows = 0.0
    for i in range(len(level)):
        table[level[i] * classes + label[i]] = weight[i]
        n, all_rows = n + weight[i] * by.scale[label[i]], all_rows + weight[i]
    best, best_set, subset, least = math.inf, 0, 0, by.least * (1 - TIE)
    for step in range(1, 1 << (len(rows) - 1)):
        moved = 0
        while not step >> moved & 1:
            moved += 1
        subset ^= 1 << moved
        sign = 2.0 * (subset >> moved & 1) - 1
        left_rows += sign * rows[moved]
        for k in range(classes):
            left[k] += sign * table[moved * classes + k]
            right[k] = totals[k] - left[k]
        if left_rows >= least and all_rows - left_rows >= least:
            found = impurity_of(left, by) + impurity_of(right, by)
            if found < best - TIE * n:
                best, best_set = found, subset
    for i in range(len(rows)):
        branch[i] = best_set >> i & 1


def best_run(
    level: Ints, label: Ints, weight: Floats, totals: Floats, by: Terms, iterations: int, branch: Ints
) -> None:
    """Order the levels along the first principal axis of their class shares, and cut that order.

    With two classes this is the order of one class's share, where the best cut is the best of all subsets.
    """
    scaled, mass, axis, n = np.zeros(len(level)), np.zeros(len(branch)), np.zeros(len(totals)), 0.0
    for i in range(len(level)):
        scaled[i] = weight[i] * by.scale[label[i]]
        mass[level[i]] += scaled[i]
        # Any start will do that no symmetry among the classes makes orthogonal to the answer.
        n, axis[label[i]] = n + scaled[i], math.sqrt(label[i] + 1.0)
    score = mass
    for _ in range(iterations):
        score, image, mean, length = np.zeros(len(branch)), np.zeros(len(totals)), 0.0, 0.0
        for i in range(len(level)):
            score[level[i]] += axis[label[i]] * scaled[i] / mass[level[i]]
            mean += axis[label[i]] * scaled[i] / n
        for i in range(len(level)):
            image[label[i]] += scaled[i] / n * (score[level[i]] - mean)
        for part in image:
            length = max(length, abs(part))
        if length < TIE:
            break
        for k in range(len(totals)):
            axis[k] = image[k] / length
    # Rounded, so that levels that tie keep the order of their codes.
    for i in range(len(branch)):
        score[i] = math.floor(score[i] * 2**30 + 0.5) * len(branch) + i
    for rank, one in enumerate(np.argsort(score)):
        branch[one] = rank
    ranks, labels, weights = np.zeros(len(level), np.int32), np.zeros(len(level), np.uint16), scaled
    for at, i in enumerate(in_order_of(branch, level)):
        ranks[at], labels[at], weights[at] = branch[level[i]], label[i], weight[i]
    cut = sweep(ranks, labels, weights, 0, totals, by.least * (1 - TIE), by)[2]
    for i in range(len(branch)):
        branch[i] = cut >= 0 and branch[i] > ranks[cut]


def best_splits(
    firsts: Ints,
    stops: Ints,
    codes: Ints,
    classes: Ints,
    weights: Floats,
    sizes: Ints,
    shapes: Ints,
    totals: Floats,
    by: Terms,
    rated: Floats,
    branches: Ints,
) -> None:
    """For the cells from `firsts[node, j]` to `stops[node, j]`, rate the best split.

    `rated[node, j]` gets the gain (NaN if there is no split), the split's entropy and the cuts tried. If there
    is room in `branches`, it gets each of those cells' branch.
    """
    done = 0
    for node in range(len(totals)):
        for j in range(firsts.shape[1]):
            a, z = firsts[node, j], stops[node, j]
            code, label, weight, branch = (
                codes[a:z],
                classes[a:z],
                weights[a:z],
                branches[done : done + z - a],
            )
            if shapes[node, j] == THRESHOLD:
                found = by_threshold(code, label, weight, sizes[node, j], totals[node], by, branch)
            else:
                found = by_levels(code, label, weight, shapes[node, j], by, branch)
            rated[node, j, 0], rated[node, j, 1], rated[node, j, 2] = found
            done += z - a


# These allocate nothing, so Numba need not count references to their arrays, which would take most of their time.
PLAIN = (term, impurity, impurity_of, sweep, by_threshold, one_each)
