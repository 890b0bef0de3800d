"""The best split of each column at each node, from sorted counts.

These loops are plain Python that Numba can compile (see `effort.py`). Both impurities have the form of a
function of a part's weight n and of a sum over its classes, which moving one cell changes in one term:

    n entropy = n log n - sum(w log w)        n Gini = n - sum(w^2) / n
"""

import math
from typing import NamedTuple

import numpy as np

from insitu.arrays import Bools, Floats, Ints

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


def term(w: float, gini: bool, logs: Floats) -> float:
    if gini:
        return w * w
    if 0 <= w < len(logs):
        return logs[np.uint32(w)]  # type: ignore[no-any-return]
    return w * math.log2(w) if w > 0 else 0.0


def impurity(n: float, terms: float, gini: bool, logs: Floats) -> float:
    if gini:
        return n - terms / n if n > 0 else 0.0
    return term(n, False, logs) - terms


def impurity_of(weights: Floats, gini: bool, logs: Floats) -> float:
    n = terms = 0.0
    for w in weights:
        n, terms = n + w, terms + term(w, gini, logs)
    return impurity(n, terms, gini, logs)


def sweep(
    codes: Ints, classes: Ints, weights: Floats, ahead: int, totals: Floats, least: float, by: Terms
) -> tuple[float, float, int, int]:
    """Move cells to the left one by one, starting with the last `ahead`, and try a cut after each code.

    Gives the least impurity, the weight then on the left, the last cell there, and the number of cuts tried.
    """
    gini, scale, logs = by.gini, by.scale, by.logs
    # For each class: its weight on the right and on the left, and the term of each.
    sides = np.zeros((len(totals), 4))
    rows = n = right_terms = left_rows = left_n = left_terms = 0.0
    for k in range(len(totals)):
        sides[k, 0] = totals[k] * scale[k]
        sides[k, 2] = term(sides[k, 0], gini, logs)
        rows, n, right_terms = rows + totals[k], n + sides[k, 0], right_terms + sides[k, 2]
    best, best_n, cut, tried = math.inf, 0.0, -1, 0
    for i in range(-ahead, len(codes) - ahead - 1):
        c = np.uint32(classes[i])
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
            if found < best - TIE * n:
                best, best_n, cut = found, left_n, i
    return best, best_n, cut, tried


def by_threshold(
    codes: Ints, classes: Ints, weights: Floats, size: int, totals: Floats, by: Terms, branches: Ints
) -> tuple[float, float, int]:
    """Missing values sort last, so one sweep has them on the right or alone, and a second on the left."""
    rows = n = terms = 0.0
    for k in range(len(totals)):
        w = totals[k] * by.scale[k]
        rows, n, terms = rows + totals[k], n + w, terms + term(w, by.gini, by.logs)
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
    return (impurity(n, terms, by.gini, by.logs) - best) / n, impurity(n, sides, False, by.logs) / n, tried


def by_levels(
    codes: Ints, classes: Ints, weights: Floats, shape: int, by: Terms, branches: Ints
) -> tuple[float, float, int]:
    """Send whole levels down branches. A missing value is one more level."""
    if not len(codes) or codes[0] == codes[-1]:
        return math.nan, 0.0, 0
    # The same cells, with none repeated, and with the levels that occur numbered from 0.
    level, label, weight = np.empty_like(codes), np.empty_like(classes), np.empty_like(weights)
    cells, levels = 0, 0
    for i in range(len(codes)):
        is_new = i == 0 or codes[i] != codes[i - 1]
        if is_new or classes[i] != classes[i - 1]:
            cells, levels = cells + 1, levels + int(is_new)
            level[cells - 1], label[cells - 1], weight[cells - 1] = levels - 1, classes[i], 0.0
        weight[cells - 1] += weights[i]
    level, label, weight = level[:cells], label[:cells], weight[:cells]
    rows, totals = np.zeros(levels), np.zeros(len(by.scale))
    for i in range(cells):
        rows[level[i]] += weight[i]
        totals[label[i]] += weight[i]
    if shape == PER_VALUE:
        branch = one_each(rows, by.least * (1 - TIE))
    elif levels <= MOST_LEVELS_TO_ENUMERATE and np.count_nonzero(totals) > 2:
        branch = best_subset(level, label, weight, rows, totals, by)
    else:
        branch = best_run(level, label, weight, levels, totals, by)
    if branch.min() == branch.max():
        return math.nan, 0.0, 0
    at = -1
    for i in range(len(branches)):
        at += int(i == 0 or codes[i] != codes[i - 1])
        branches[i] = branch[at]
    gain, spread = quality(branch[level], label, weight, totals, by)
    return gain, spread, 1


def quality(branch: Ints, label: Ints, weight: Floats, totals: Floats, by: Terms) -> tuple[float, float]:
    """The fall in impurity, and the entropy of the branches' own weights, when each cell takes its branch."""
    gini, logs, order = by.gini, by.logs, np.argsort(branch, kind="mergesort")
    own, sizes, after, terms = np.zeros(len(totals)), np.zeros(branch.max() + 1), 0.0, 0.0
    first = 0
    for at, i in enumerate(order):
        w = weight[i] * by.scale[label[i]]
        own[label[i]] += w
        sizes[branch[i]] += w
        if at + 1 == len(order) or branch[order[at + 1]] != branch[i]:
            for j in order[first : at + 1]:
                terms += term(own[label[j]], gini, logs)
                own[label[j]] = 0
            after += impurity(sizes[branch[i]], terms, gini, logs)
            first, terms = at + 1, 0.0
    n = sizes.sum()
    return (impurity_of(totals * by.scale, gini, logs) - after) / n, impurity_of(sizes, False, logs) / n


def one_each(rows: Floats, least: float) -> Ints:
    """A branch per level. Levels with too few rows share one, or join the largest if they are too few even so."""
    branch, pool, pooled, largest = np.arange(len(rows)).astype(np.int32), -1, 0.0, 0
    for i in range(len(rows)):
        if rows[i] < least:
            pool, pooled = i if pool < 0 else pool, pooled + rows[i]
        if rows[i] > rows[largest] * (1 + TIE):
            largest = i
    for i in range(len(rows)):
        if rows[i] < least:
            branch[i] = pool if pooled >= least else largest
    return branch


def best_subset(level: Ints, label: Ints, weight: Floats, rows: Floats, totals: Floats, by: Terms) -> Ints:
    """Try every division of the levels in two, moving one level at a time (a Gray code)."""
    table = np.zeros((len(rows), len(totals)))
    for i in range(len(level)):
        table[level[i], label[i]] = weight[i] * by.scale[label[i]]
    left, right = np.zeros(len(totals)), totals * by.scale
    branch, best_branch = np.zeros(len(rows), np.int32), np.zeros(len(rows), np.int32)
    best, margin, least, left_rows, all_rows = (
        math.inf,
        TIE * right.sum(),
        by.least * (1 - TIE),
        0.0,
        rows.sum(),
    )
    for step in range(1, 2 ** (len(rows) - 1)):
        moved = 0
        while not step >> moved & 1:
            moved += 1
        branch[moved] ^= 1
        sign = 2.0 * branch[moved] - 1
        left_rows += sign * rows[moved]
        for k in range(len(totals)):
            left[k], right[k] = left[k] + sign * table[moved, k], right[k] - sign * table[moved, k]
        if left_rows >= least and all_rows - left_rows >= least:
            found = impurity_of(left, by.gini, by.logs) + impurity_of(right, by.gini, by.logs)
            if found < best - margin:
                best, best_branch = found, branch.copy()
    return best_branch


def best_run(level: Ints, label: Ints, weight: Floats, levels: int, totals: Floats, by: Terms) -> Ints:
    """Order the levels along the first principal axis of their class shares, and cut that order.

    With two classes this is the order of one class's share, where the best cut is the best of all subsets.
    """
    scaled, mass, whole = weight * by.scale[label], np.zeros(levels), totals * by.scale
    for i in range(len(level)):
        mass[level[i]] += scaled[i]
    # Any start will do that no symmetry among the classes makes orthogonal to the answer.
    axis, score = np.sqrt(np.arange(len(totals)) + 1.0), np.zeros(levels)
    for _ in range(POWER_ITERATIONS if np.count_nonzero(totals) > 2 else 1):
        score[:] = -(axis * whole).sum() / whole.sum()
        for i in range(len(level)):
            score[level[i]] += axis[label[i]] * scaled[i] / mass[level[i]]
        if np.abs(score).max() < 1e-9:
            break
        axis[:] = 0
        for i in range(len(level)):
            axis[label[i]] += scaled[i] * score[level[i]]
        axis /= max(np.abs(axis).max(), 1e-300)
    rank = np.empty(levels, np.int32)
    rank[np.argsort(np.floor(score * 2**30 + 0.5), kind="mergesort")] = np.arange(levels)
    order = np.argsort(rank[level], kind="mergesort")
    ranked = rank[level][order]
    cut = sweep(ranked, label[order], weight[order], 0, totals, by.least * (1 - TIE), by)[2]
    return (rank > (ranked[cut] if cut >= 0 else levels)).astype(np.int32)


def best_split(
    codes: Ints,
    classes: Ints,
    weights: Floats,
    size: int,
    shape: int,
    totals: Floats,
    by: Terms,
    branches: Ints,
) -> tuple[float, float, int]:
    """The gain (NaN if there is no split), the split's entropy and the cuts tried. Fills `branches`, if given."""
    if shape == THRESHOLD:
        return by_threshold(codes, classes, weights, size, totals, by, branches)
    return by_levels(codes, classes, weights, shape, by, branches)


def rate_columns(
    starts: Ints,
    codes: Ints,
    classes: Ints,
    weights: Floats,
    sizes: Ints,
    shapes: Ints,
    totals: Floats,
    by: Terms,
) -> Floats:
    """`best_split` at [gain, entropy or cuts; node; column]."""
    rated, nowhere = np.empty((3, len(totals), len(sizes))), np.empty(0, np.int32)
    for node in range(len(totals)):
        for j in range(len(sizes)):
            a, z = starts[node * len(sizes) + j], starts[node * len(sizes) + j + 1]
            rated[0, node, j], rated[1, node, j], rated[2, node, j] = best_split(
                codes[a:z], classes[a:z], weights[a:z], sizes[j], shapes[j], totals[node], by, nowhere
            )
    return rated


def divide(
    starts: Ints,
    codes: Ints,
    classes: Ints,
    weights: Floats,
    sizes: Ints,
    shapes: Ints,
    totals: Floats,
    by: Terms,
    ordered: Bools,
    chosen: Ints,
) -> tuple[Ints, Ints, Ints]:
    """Split each node on its chosen column, unless that is -1. Children are numbered in order of their codes.

    Gives the cells of those columns, the child of each, and the steps as [node, end, next code, child, seen].
    An end of -1 is infinity. What no training row shows the way for follows the largest child.
    """
    room = 0
    for node, j in enumerate(chosen):
        if j >= 0:
            room += starts[node * len(sizes) + j + 1] - starts[node * len(sizes) + j]
    cells, child_of = np.empty(room, np.int64), np.empty(room, np.int32)
    steps = np.empty((2 * room + 2 * len(chosen), 5), np.int32)
    done = children = count = 0
    for node, j in enumerate(chosen):
        if j < 0:
            continue
        a, z = starts[node * len(sizes) + j], starts[node * len(sizes) + j + 1]
        code, child = codes[a:z], child_of[done : done + z - a]
        best_split(code, classes[a:z], weights[a:z], sizes[j], shapes[j], totals[node], by, child)
        number, mass, known = np.full(child.max() + 1, -1), np.zeros(child.max() + 1), 0
        first_child = children
        for i in range(z - a):
            if number[child[i]] < 0:
                number[child[i]], children = children, children + 1
            cells[done + i], child[i] = a + i, number[child[i]]
            if code[i] < sizes[j]:
                mass[child[i] - first_child] += weights[a + i]
                known += 1
        done += z - a
        largest = first_child + np.argmax(mass >= mass.max() * (1 - TIE))
        for i in range(known):
            last = i + 1 == known
            if not ordered[j] and code[i] > (code[i - 1] + 1 if i else 0):
                count = add_step(steps, count, node, code[i] - 1, code[i], largest, 0)
            if last and ordered[j]:
                count = add_step(steps, count, node, -1, -1, child[i], 1)
            elif last or child[i + 1] != child[i] or (not ordered[j] and code[i + 1] > code[i] + 1):
                count = add_step(steps, count, node, code[i], -1 if last else code[i + 1], child[i], 1)
        if not ordered[j]:
            count = add_step(steps, count, node, -1, -1, largest, 0)
        count = add_step(
            steps, count, node, -1, -1, child[-1] if known < z - a else largest, int(known < z - a)
        )
    return cells, child_of, steps[:count]


def add_step(steps: Ints, count: int, node: int, end: int, following: int, child: int, seen: int) -> int:
    step = steps[count]
    step[0], step[1], step[2], step[3], step[4] = node, end, following, child, seen
    return count + 1


def deal(
    starts: Ints,
    rows: Ints,
    codes: Ints,
    classes: Ints,
    weights: Floats,
    places: Ints,
    new_starts: Ints,
    into: tuple[Ints, Ints, Ints, Floats],
    columns: int,
) -> None:
    """Deal each list's cells to the lists of the children, in order. A row's place is its child's, or -1."""
    new_rows, new_codes, new_classes, new_weights = into
    ends = new_starts.copy()
    for own in range(len(starts) - 1):
        j = own % columns
        for i in range(starts[own], starts[own + 1]):
            at = np.uint64(i)
            place = places[rows[at]]
            if place >= 0:
                target = np.uint64(place * columns + j)
                to = np.uint64(ends[target])
                ends[target] += 1
                new_rows[to], new_codes[to] = rows[at], codes[at]
                new_classes[to], new_weights[to] = classes[at], weights[at]


def follow(
    starts: Ints,
    rows: Ints,
    codes: Ints,
    sizes: Ints,
    column: Ints,
    first: Ints,
    stop: Ints,
    end: Floats,
    place_of_step: Ints,
    places: Ints,
    count: int,
) -> Ints:
    """Walk each node's steps beside the list of the column that split it, to set each row's place.

    Gives how many rows take each of the `count` places.
    """
    lengths = np.zeros(count + 1, np.int64)
    for node, j in enumerate(column):
        own, step = node * len(sizes) + max(j, 0), first[node]
        for i in range(starts[own], starts[own + 1]):
            place = -1
            if j >= 0:
                while end[step] < codes[i]:
                    step += 1
                place = place_of_step[step if codes[i] < sizes[j] else stop[node] - 1]
            places[rows[i]] = place
            lengths[place] += 1
    return lengths[:-1]
