"""The compiled loops of the basic kernels. Arrays of rows are `[column, row]`; group -1 is skipped."""

import numpy as np

from insitu.arrays import Floats, Ints, compiled, compiled_exactly

# Rows of one group are multiplied in tiles that stay in the first-level cache.
TILE = 128


@compiled
def sort_by_group(groups: Ints, size: int) -> tuple[Ints, Ints]:
    """A counting sort: the rows of group g are `order[starts[g] : starts[g + 1]]`."""
    starts = np.zeros(size + 2, np.int64)
    for group in groups:
        if group >= 0:
            starts[group + 2] += 1
    starts = np.cumsum(starts)
    order = np.empty(starts[-1], np.uint32)
    for row, group in enumerate(groups):
        if group >= 0:
            order[starts[group + 1]] = row
            starts[group + 1] += 1
    return order, starts[:-1]


@compiled
def _add_gram(z: Floats, weighted: Floats, rows: int, sums: Floats) -> None:
    """sums += weighted @ z.T, on the lower triangle, 3 x 3 at a time. `z` has a multiple of 3 columns."""
    for i in range(0, len(z), 3):
        for j in range(0, i + 1, 3):
            s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
            for r in range(rows):
                a0, a1, a2 = weighted[i, r], weighted[i + 1, r], weighted[i + 2, r]
                b0, b1, b2 = z[j, r], z[j + 1, r], z[j + 2, r]
                s00, s01, s02 = s00 + a0 * b0, s01 + a0 * b1, s02 + a0 * b2
                s10, s11, s12 = s10 + a1 * b0, s11 + a1 * b1, s12 + a1 * b2
                s20, s21, s22 = s20 + a2 * b0, s21 + a2 * b1, s22 + a2 * b2
            for k, (s0, s1, s2) in enumerate(((s00, s01, s02), (s10, s11, s12), (s20, s21, s22))):
                sums[i + k, j] += s0
                sums[i + k, j + 1] += s1
                sums[i + k, j + 2] += s2


@compiled
def add_grouped_products(
    x: Floats, weights: Floats, weighted: bool, groups: Ints, origin: Floats, sums: Floats
) -> None:
    """sums[g] += w z z' for z = [1, x - origin[g]]. A group's origin is its first row."""
    order, starts = sort_by_group(groups, len(sums))
    z = np.zeros(((len(x) + 3) // 3 * 3, TILE))
    z[0] = 1
    wz = np.zeros_like(z) if weighted else z
    for g in range(len(sums)):
        for first in range(starts[g], starts[g + 1], TILE):
            rows = order[first : min(first + TILE, starts[g + 1])]
            for j in range(len(x)):
                if sums[g, 0, 0] == 0:
                    origin[g, j] = x[j, rows[0]]
                shift = origin[g, j]
                for r in range(len(rows)):
                    z[j + 1, r] = x[j, rows[r]] - shift
            if weighted:
                for j in range(len(x) + 1):
                    for r in range(len(rows)):
                        wz[j, r] = z[j, r] * weights[rows[r]]
            _add_gram(z, wz, len(rows), sums[g])


@compiled
def add_level_products(
    x: Floats, slots: Ints, weights: Floats, groups: Ints, origin: Floats, sums: Floats
) -> None:
    """The products that involve indicators. `slots[c, row]` is where category c's 1 falls in z."""
    z = np.empty(len(x) + 1)
    for row, g in enumerate(groups):
        if g < 0:
            continue
        z[0] = w = weights[row]
        for j in range(len(x)):
            z[j + 1] = w * (x[j, row] - origin[g, j])
        for c in range(len(slots)):
            line = sums[g, slots[c, row]]
            for j in range(len(z)):
                line[j] += z[j]
            for earlier in range(c + 1):
                line[slots[earlier, row]] += w


@compiled
def add_profile(x: Floats, weights: Floats, groups: Ints, state: Floats) -> None:
    """Merge the block into `state[g, j]`: count, weight, origin, offset, scatter, minimum, maximum."""
    order, starts = sort_by_group(groups, len(state))
    sorted_weights = weights[order]
    for j in range(len(x)):
        column = x[j]
        for g in range(len(state)):
            rows, w = order[starts[g] : starts[g + 1]], sorted_weights[starts[g] : starts[g + 1]]
            shift = np.nan
            for row in rows:
                if abs(column[row]) < np.inf:
                    shift = column[row]
                    break
            if np.isnan(shift):
                continue
            count, n, first, second, low, high = 0, 0.0, 0.0, 0.0, shift, shift
            for r in range(len(rows)):
                value = column[rows[r]]
                if abs(value) < np.inf:
                    gap = value - shift
                    count, n = count + 1, n + w[r]
                    first, second = first + w[r] * gap, second + w[r] * gap * gap
                    low, high = value if value < low else low, value if value > high else high
            _merge_run(state[g, j], count, n, shift, first, second, low, high)


@compiled_exactly
def _merge_run(
    into: Floats, count: int, n: float, shift: float, first: float, second: float, low: float, high: float
) -> None:
    if into[0] == 0:
        into[2], into[5], into[6] = shift, low, high
    into[0] += count
    into[5], into[6] = min(into[5], low), max(into[6], high)
    if n > 0:
        gap, share = (shift - into[2]) + (first / n - into[3]), n / (into[1] + n)
        into[4] += max(second - first * first / n, 0.0) + gap * gap * into[1] * share
        into[3] += gap * share
        into[1] += n


@compiled
def add_gaussians(
    x: Floats, mean: Floats, height: Floats, curvature: Floats, clamp: float, scores: Floats
) -> None:
    """scores[k] += height + curvature * (x - mean)^2, over the finite values."""
    for first in range(0, x.shape[1], 1024):
        for j in range(len(x)):
            column = x[j, first : first + 1024]
            for k in range(len(scores)):
                centre, top, bend, out = (
                    mean[k, j],
                    height[k, j],
                    curvature[k, j],
                    scores[k, first : first + 1024],
                )
                for r in range(len(column)):
                    gap = min(max(column[r], -clamp), clamp) - centre
                    out[r] += top + bend * (gap * gap) if abs(column[r]) < np.inf else 0.0


@compiled
def first_largest(scores: Floats) -> Ints:
    best, codes = scores[0].copy(), np.zeros(scores.shape[1], np.int32)
    for k in range(1, len(scores)):
        for r in range(len(best)):
            wins = scores[k, r] > best[r]
            codes[r] = k if wins else codes[r]
            best[r] = scores[k, r] if wins else best[r]
    return codes
