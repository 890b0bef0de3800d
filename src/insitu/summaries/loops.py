"""The compiled loops of the basic kernels. `x` holds the addresses of columns; group -1 is skipped."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, types
from numba.extending import intrinsic

from insitu.arrays import Bools, Floats, Ints, compiled, compiled_exactly

# Rows are multiplied in tiles that stay in the processor's cache.
TILE = 256
CACHE_LINE = 64


def _as_pointer(context: Any, address: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], target.get_value_type(signature.return_type))

    return types.CPointer(types.float64)(address), generate


def _as_prefetch(context: Any, address: Any) -> Any:
    """A hint to start reading from memory into the second-level cache. Any address is safe."""

    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(hint, [builder.inttoptr(arguments[0], pointer), flag(0), flag(2), flag(1)])

    return types.void(address), generate


_pointer, prefetch = intrinsic(_as_pointer), intrinsic(_as_prefetch)


@compiled
def column_at(address: int, rows: int) -> Floats:
    """A column, from one of `columns.addresses`."""
    column: Floats = carray(_pointer(address), rows)
    return column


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
def _add_gram(z: Floats, weighted: Floats, rows: int, sums: Floats, coming: Ints) -> None:
    """sums += weighted @ z.T, on the lower triangle, 3 x 3 at a time. `z` has a multiple of 3 columns.

    Meanwhile the next tile, whose columns start at `coming`, is fetched. A burst would stall, so it trickles.
    """
    per_column = 8 * TILE // CACHE_LINE
    fetched, lines = 0, len(coming) * per_column
    share = lines // (len(z) * (len(z) + 3) // 18) + 1
    for i in range(0, len(z), 3):
        for j in range(0, i + 1, 3):
            for line in range(fetched, min(fetched + share, lines)):
                prefetch(coming[line // per_column] + line % per_column * CACHE_LINE)
            fetched += share
            s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
            left0, left1, left2, right0, right1, right2 = (
                weighted[i],
                weighted[i + 1],
                weighted[i + 2],
                z[j],
                z[j + 1],
                z[j + 2],
            )
            for r in range(rows):
                a0, a1, a2, b0, b1, b2 = left0[r], left1[r], left2[r], right0[r], right1[r], right2[r]
                s00, s01, s02 = s00 + a0 * b0, s01 + a0 * b1, s02 + a0 * b2
                s10, s11, s12 = s10 + a1 * b0, s11 + a1 * b1, s12 + a1 * b2
                s20, s21, s22 = s20 + a2 * b0, s21 + a2 * b1, s22 + a2 * b2
            for k, (s0, s1, s2) in enumerate(((s00, s01, s02), (s10, s11, s12), (s20, s21, s22))):
                sums[i + k, j] += s0
                sums[i + k, j + 1] += s1
                sums[i + k, j + 2] += s2


@compiled
def _tile(columns: int) -> Floats:
    """Room for z = [1, x]. Its lines start on cache lines, and are padded so that they do not evict each other."""
    height, width = (columns + 3) // 3 * 3, TILE + 8
    memory = np.zeros(height * width + 8)
    start = -np.int64(memory.ctypes.data // 8) % 8
    return memory[start : start + height * width].reshape(height, width)


@compiled
def _add_tile(z: Floats, wz: Floats, weights: Floats, weighted: bool, sums: Floats, coming: Ints) -> None:
    if weighted:
        for j in range(len(z)):
            for r in range(len(weights)):
                wz[j, r] = z[j, r] * weights[r] if z[0, r] else 0.0
    _add_gram(z, wz if weighted else z, len(weights), sums, coming)


@compiled
def add_products(
    x: Ints, weights: Floats, weighted: bool, complete: Bools, origin: Floats, sums: Floats
) -> None:
    """sums += w z z' for z = [1, x - origin]. Rows with a missing value are struck from `complete`."""
    z, wz = _tile(len(x)), _tile(len(x) * weighted)
    for first in range(0, len(weights), TILE):
        kept = complete[first : first + TILE]
        check = z[0, : len(kept)]
        check[:] = 0
        for j in range(len(x)):
            column, line, shift = column_at(x[j], len(weights))[first : first + TILE], z[j + 1], origin[j]
            for r in range(len(kept)):
                line[r] = gap = column[r] - shift
                check[r] += gap
        for r in range(len(kept)):
            kept[r] &= abs(check[r]) < np.inf
            check[r] = 1
            if not kept[r]:
                z[:, r] = 0
        _add_tile(z, wz, weights[first : first + TILE], weighted, sums, x + 8 * (first + TILE))


@compiled
def add_weighted_sums(x: Ints, weights: Floats, origin: Floats, sums: Floats) -> None:
    """sums += w z for z = [1, x - origin]. A row of weight 0 may hold anything."""
    sums[0] += weights.sum()
    for j in range(len(x)):
        column, shift, total = column_at(x[j], len(weights)), origin[j], 0.0
        for r in range(len(weights)):
            term = weights[r] * (column[r] - shift)
            total += term if weights[r] != 0 else 0.0
        sums[j + 1] += total


@compiled_exactly
def forms_of(x: Ints, rows: int, origin: Floats, weights: Floats) -> Floats:
    """weights @ (x - origin)."""
    result = np.zeros((len(weights), rows))
    for first in range(0, rows, 8 * TILE):
        for j in range(len(x)):
            column, shift = column_at(x[j], rows)[first : first + 8 * TILE], origin[j]
            for k in range(len(weights)):
                out, weight = result[k, first:], weights[k, j]
                for r in range(len(column)):
                    out[r] += weight * (column[r] - shift)
    return result


@compiled
def strike_incomplete(x: Ints, complete: Bools, groups: Ints, seen: Floats, rows: Floats) -> None:
    """Strike the rows with a missing value from `complete`, and count each group's rows before and after."""
    for j in range(len(x)):
        column = column_at(x[j], len(groups))
        for r in range(len(groups)):
            complete[r] &= abs(column[r]) < np.inf
    for r, g in enumerate(groups):
        if g >= 0:
            seen[g] += 1
            rows[g] += complete[r]


@compiled
def add_grouped_products(
    x: Ints, weights: Floats, weighted: bool, groups: Ints, origin: Floats, sums: Floats, ordered: Floats
) -> None:
    """sums[g] += w z z' for z = [1, x - origin[g]]. A group's origin is its first row.

    Rows are first put in order of group, one column at a time, so that the jumping about stays in the cache.
    """
    order, starts = sort_by_group(groups, len(sums))
    for j in range(len(x)):
        column, line = column_at(x[j], len(groups)), ordered[j]
        for r in range(len(order)):
            line[r] = column[order[r]]
    z, wz, ordered_weights = _tile(len(x)), _tile(len(x) * weighted), weights[order] if weighted else weights
    z[0] = 1
    for g in range(len(sums)):
        for first in range(starts[g], starts[g + 1], TILE):
            last = min(first + TILE, starts[g + 1])
            for j in range(len(x)):
                if sums[g, 0, 0] == 0:
                    origin[g, j] = ordered[j, first]
                column, line, shift = ordered[j, first:last], z[j + 1], origin[g, j]
                for r in range(len(column)):
                    line[r] = column[r] - shift
            _add_tile(z, wz, ordered_weights[first:last], weighted, sums[g], x[:0])


@compiled
def add_level_products(
    x: Ints, slots: Ints, weights: Floats, groups: Ints, origin: Floats, sums: Floats
) -> None:
    """The products that involve indicators. `slots[c, row]` is where category c's 1 falls in z."""
    z = np.empty(len(x) + 1)
    for row, g in enumerate(groups):
        if g < 0:
            continue
        z[0] = w = weights[row]
        for j in range(len(x)):
            z[j + 1] = w * (column_at(x[j], len(groups))[row] - origin[g, j])
        for c in range(len(slots)):
            line = sums[g, slots[c, row]]
            for j in range(len(z)):
                line[j] += z[j]
            for earlier in range(c + 1):
                line[slots[earlier, row]] += w


@compiled
def add_profile(x: Ints, weights: Floats, groups: Ints, totals: Floats, state: Floats) -> None:
    """Merge the block into `state[g, j]`: count, weight, origin, offset, scatter, minimum, maximum."""
    order, starts = sort_by_group(groups, len(state))
    sorted_weights = weights[order]
    for g in range(len(state)):
        totals[0, g] += starts[g + 1] - starts[g]
        totals[1, g] += sorted_weights[starts[g] : starts[g + 1]].sum()
    values, kept_weights = np.empty(len(order)), np.empty(len(order))
    for j in range(len(x)):
        column = column_at(x[j], len(groups))
        for g in range(len(state)):
            rows, w = order[starts[g] : starts[g + 1]], sorted_weights[starts[g] : starts[g + 1]]
            count, check = len(rows), 0.0
            coming = x[min(j + 1, len(x) - 1)] + 8 * starts[g]
            for r in range(count):
                values[r] = column[rows[r]]
                prefetch(coming + 8 * r)
            for r in range(count):
                check += values[r]
            if not abs(check) < np.inf:
                count = 0
                for r in range(len(rows)):
                    values[count], kept_weights[count] = values[r], w[r]
                    count += abs(values[r]) < np.inf
                w = kept_weights
            if count:
                _merge_run(state[g, j], count, values[0], *_run_sums(values[:count], w))


@compiled
def _run_sums(values: Floats, weights: Floats) -> tuple[float, float, float, float, float]:
    """The weight, the sums of the gaps from the first value and of their squares, and the extremes."""
    n = first = second = 0.0
    shift, bits = values[0], values.view(np.int64)
    low = high = _ordered(bits[0])
    for r in range(len(values)):
        gap, w, key = values[r] - shift, weights[r], _ordered(bits[r])
        n, first, second = n + w, first + w * gap, second + w * gap * gap
        low, high = min(low, key), max(high, key)
    extremes = np.array([_ordered(low), _ordered(high)]).view(np.float64)
    return n, first, second, extremes[0], extremes[1]


@compiled
def _ordered(bits: Any) -> Any:
    """A double's bits as an integer that sorts alike, and back. Only integers' extremes vectorise."""
    return bits ^ ((bits >> 63) & 0x7FFF_FFFF_FFFF_FFFF)


@compiled_exactly
def _merge_run(
    into: Floats, count: int, shift: float, n: float, first: float, second: float, low: float, high: float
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
def add_counts(codes: Ints, classes: Ints, weights: Floats, table: Floats) -> None:
    """table[code, class] += w. A missing code, -1, counts in the last line."""
    for r in range(len(codes)):
        if classes[r] >= 0:
            table[codes[r], classes[r]] += weights[r]


@compiled
def add_gaussians(x: Ints, mean: Floats, height: Floats, curvature: Floats, scores: Floats) -> None:
    """scores[k] += height + curvature * (x - mean)^2, over the finite values."""
    step = max(1_024, 16_384 // len(scores))  # long runs are read faster, while the scores stay in the cache
    for first in range(0, scores.shape[1], step):
        for j in range(len(x)):
            column = column_at(x[j], scores.shape[1])[first : first + step]
            for k in range(len(scores)):
                centre, top, bend, out = (
                    mean[k, j],
                    height[k, j],
                    curvature[k, j],
                    scores[k, first : first + step],
                )
                for r in range(len(column)):
                    gap = column[r] - centre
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
