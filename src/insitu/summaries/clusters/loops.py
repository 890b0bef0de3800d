"""Exact nearest centres, at the price of few distances, most of them in single precision.

Hamerly's bound: a row whose second centre is `margin` further than its first keeps that centre until the
centres have moved by `margin` between them. Each cluster has an odometer of such movement, and each row the
reading at which it must be looked at again.

`x` holds the addresses of the columns, which have `height` values. Per-row state runs parallel to `rows`.
With k centres, the label k stands for none: that of an incomplete row, or of one not yet seen.
"""

import numpy as np
from numpy.typing import NDArray

from insitu.arrays import Floats, Ints, compiled, compiled_exactly
from insitu.summaries.loops import column_at, prefetch

Singles = NDArray[np.float32]

# Rows are scored in tiles that stay in the first-level cache. Offsets within a tile are constants, so that
# the compiler can see that its lines do not overlap, and vectorises.
TILE = 256
ROUNDING = 2.0**-23
SMALLEST = 1e-30


@compiled
def advance(odometer: Floats, before: Floats, centres: Floats, unit: float) -> None:
    """odometer[a] += how far centre a moved + how far the fastest other one did."""
    moved = np.sqrt(((centres - before) ** 2).sum(axis=1)) * unit
    fastest, runner_up = moved.argmax(), 0.0
    for a in range(len(moved)):
        runner_up = moved[a] if a != fastest and moved[a] > runner_up else runner_up
    odometer += moved + moved[fastest]
    odometer[fastest] += runner_up - moved[fastest]
    before[:] = centres


@compiled
def _products(z: Singles, slopes: Singles, a: int, scores: Singles) -> None:
    """scores[i] += slopes[a + i] @ z for three centres, four columns at a time."""
    for j in range(0, slopes.shape[1], 4):
        u0, u1, u2, u3 = slopes[a, j], slopes[a, j + 1], slopes[a, j + 2], slopes[a, j + 3]
        v0, v1, v2, v3 = (
            slopes[a + 1, j],
            slopes[a + 1, j + 1],
            slopes[a + 1, j + 2],
            slopes[a + 1, j + 3],
        )
        w0, w1, w2, w3 = (
            slopes[a + 2, j],
            slopes[a + 2, j + 1],
            slopes[a + 2, j + 2],
            slopes[a + 2, j + 3],
        )
        lines = z[j * TILE :]
        for r in range(TILE):
            z0, z1, z2, z3 = lines[r], lines[TILE + r], lines[2 * TILE + r], lines[3 * TILE + r]
            scores[r] = scores[r] + u0 * z0 + u1 * z1 + u2 * z2 + u3 * z3
            scores[TILE + r] = scores[TILE + r] + v0 * z0 + v1 * z1 + v2 * z2 + v3 * z3
            scores[2 * TILE + r] = scores[2 * TILE + r] + w0 * z0 + w1 * z1 + w2 * z2 + w3 * z3


@compiled
def _two_nearest(z: Singles, slopes: Singles, lengths: Singles, scores: Singles, found: Singles) -> None:
    """The lines of `found` become: the two least of |c|^2 - 2 c'z, the centre of the least, and |z|^2."""
    for r in range(TILE):
        found[r], found[TILE + r], found[2 * TILE + r], found[3 * TILE + r] = np.inf, np.inf, 0, 0
    for j in range(slopes.shape[1]):
        line = z[j * TILE :]
        for r in range(TILE):
            found[3 * TILE + r] += line[r] * line[r]
    for a in range(0, len(lengths), 3):
        l0, l1, l2 = lengths[a], lengths[a + 1], lengths[a + 2]
        for r in range(TILE):
            scores[r], scores[TILE + r], scores[2 * TILE + r] = l0, l1, l2
        _products(z, slopes, a, scores)
        for r in range(TILE):
            best, second, label = found[r], found[TILE + r], found[2 * TILE + r]
            for i in range(3):
                score = scores[i * TILE + r]
                loser = score if score > best else best
                second = loser if loser < second else second
                label = np.float32(a + i) if score < best else label
                best = score if score < best else best
            found[r], found[TILE + r], found[2 * TILE + r] = best, second, label


@compiled
def _margins(found: Singles, width: int, margins: Singles) -> int:
    """What the second distance surely exceeds the first by. Returns how many rows that leaves in doubt.

    Rounding errs by at most e (|z| + |c|)^2, and |c| <= |z| + distance, so by e (8 |z|^2 + 2 distance^2).
    """
    error, unsure = np.float32((width + 8) * ROUNDING), 0
    for r in range(TILE):
        length = found[3 * TILE + r]
        blur = np.float32(4) * error * length + np.float32(SMALLEST)
        upper = (found[r] + length) * (np.float32(1) + error) + blur
        lower = (found[TILE + r] + length) * (np.float32(1) - error) - blur
        margins[r] = margin = np.sqrt(lower) - np.sqrt(upper)
        unsure += not ((margin > 0) & (margin < np.inf))
    return unsure


@compiled
def _exactly(z: Floats, centres: Floats) -> tuple[int, float, float]:
    """The nearest centre, and the distances to it and to the next."""
    label, best, second = len(centres), np.inf, np.inf
    for a in range(len(centres)):
        square = 0.0
        for j in range(len(z)):
            square += (z[j] - centres[a, j]) * (z[j] - centres[a, j])
        if square < best:
            label, best, second = a, square, best
        elif square < second:
            second = square
    return label, np.sqrt(best), np.sqrt(second)


@compiled_exactly
def _load(x: Ints, height: int, at: Ints, origin: Floats, stretch: Floats, unit: float, z: Singles) -> None:
    """Fill a tile with the coordinates of some rows, which are in ascending order."""
    for j in range(len(x)):
        column, line, shift, factor = column_at(x[j], height), z[j * TILE :], origin[j], stretch[j] * unit
        if at[-1] - at[0] == len(at) - 1:
            run = column[at[0] :]
            for r in range(len(at)):
                line[r] = (run[r] - shift) * factor
        else:
            coming = x[min(j + 1, len(x) - 1)]
            for r in range(len(at)):
                prefetch(coming + 8 * np.int64(at[r]))
                line[r] = (column[at[r]] - shift) * factor


@compiled_exactly
def _row(x: Ints, height: int, row: int, origin: Floats, stretch: Floats, z: Floats) -> None:
    for j in range(len(x)):
        z[j] = (column_at(x[j], height)[row] - origin[j]) * stretch[j]


@compiled
def _positions(flags: NDArray[np.uint8]) -> Ints:
    """Where the flags are 1. They are read by eights, which spares both branches and loads."""
    found, count = np.empty(len(flags) + 1, np.uint32), np.uint64(0)
    for first, word in enumerate(flags.view(np.uint64)):
        if word:
            for i in range(8):
                found[count] = 8 * first + i
                count += (word >> np.uint64(8 * i)) & np.uint64(1)
    return found[:count]


@compiled
def _doubtful(odometer: Floats, labels: Ints, due: Singles) -> Ints:
    """The rows that are due; or if that is nearly all of them, all, since a run is read faster."""
    flags, count = np.zeros(len(labels) + -len(labels) % 8, np.uint8), 0
    for i in range(len(labels)):
        flags[i] = is_due = due[i] <= odometer[labels[i]]
        count += is_due
    return np.arange(len(labels), dtype=np.uint32) if count > 0.8 * len(labels) else _positions(flags)


@compiled
def _move(z: Floats, weight: float, former: int, label: int, totals: Floats) -> None:
    """Take a row from one cluster's totals to another's. A cluster that is left empty keeps no rounding error."""
    totals[former, 0], totals[label, 0] = totals[former, 0] - 1, totals[label, 0] + 1
    totals[former, 1], totals[label, 1] = totals[former, 1] - weight, totals[label, 1] + weight
    for j in range(len(z)):
        totals[former, 2 + j] -= weight * z[j]
    for j in range(len(z)):
        totals[label, 2 + j] += weight * z[j]
    if totals[former, 0] == 0:
        totals[former] = 0


@compiled
def reassign(
    x: Ints,
    height: int,
    origin: Floats,
    stretch: Floats,
    weights: Floats,
    rows: Ints,
    centres: Floats,
    unit: float,
    slopes: Singles,
    lengths: Singles,
    odometer: Floats,
    labels: Ints,
    due: Singles,
    totals: Floats,
) -> None:
    """Relabel the rows that are due. Unless `totals` is empty, correct it while they are still in the cache.

    Bounds and scores are in multiples of 1 / `unit`, which keeps them in the range of single precision.
    `slopes` is -2 c and `lengths` is |c|^2, padded.
    """
    doubtful = _doubtful(odometer, labels, due)
    z, exact = np.zeros(slopes.shape[1] * TILE, np.float32), np.empty(len(x))
    scores, found = np.empty(3 * TILE, np.float32), np.empty(4 * TILE, np.float32)
    margins, at, former = np.empty(TILE, np.float32), np.empty(TILE, np.uint32), np.empty(TILE, np.uint16)
    for first in range(0, len(doubtful), TILE):
        tile = doubtful[first : first + TILE]
        for r in range(len(tile)):
            at[r], former[r] = rows[tile[r]], labels[tile[r]]
        _load(x, height, at[: len(tile)], origin, stretch, unit, z)
        _two_nearest(z, slopes, lengths, scores, found)
        for r in range(len(tile) if _margins(found, len(x), margins) else 0):
            if not 0 < margins[r] < np.inf:
                _row(x, height, at[r], origin, stretch, exact)
                found[2 * TILE + r], nearest, second = _exactly(exact, centres)
                margins[r] = (second * (1 - ROUNDING) - nearest) * unit if second < np.inf else np.inf
        for r in range(len(tile)):
            i, label = tile[r], np.uint16(found[2 * TILE + r])
            labels[i], due[i] = label, (odometer[label] + margins[r]) * (1 - 2 * ROUNDING)
        for r in range(len(tile) if len(totals) else 0):
            if found[2 * TILE + r] != former[r]:
                _row(x, height, at[r], origin, stretch, exact)
                _move(exact, weights[at[r]] if len(weights) else 1.0, former[r], labels[tile[r]], totals)


@compiled_exactly
def add_sums(
    x: Ints,
    height: int,
    origin: Floats,
    stretch: Floats,
    weights: Floats,
    rows: Ints,
    labels: Ints,
    about: Floats,
    totals: Floats,
    squares: Floats,
) -> None:
    """With g = z - about[a]: totals[a] += [1, w, w g], and unless it is empty, squares[a] += w g^2.

    Four columns at a time hide the wait for a sum that the last row has just changed. Arrays are padded to fours.
    """
    w, last, with_squares = np.empty(len(rows)), len(x) - 1, len(squares) > 0
    for r in range(len(rows)):
        w[r] = weights[rows[r]] if len(weights) else 1.0
        totals[labels[r], 0] += 1
        totals[labels[r], 1] += w[r]
    for j in range(0, len(x), 4):
        j1, j2, j3 = min(j + 1, last), min(j + 2, last), min(j + 3, last)
        x0, x1 = column_at(x[j], height), column_at(x[j1], height)
        x2, x3 = column_at(x[j2], height), column_at(x[j3], height)
        o0, o1, o2, o3 = origin[j], origin[j1], origin[j2], origin[j3]
        s0, s1, s2, s3 = stretch[j], stretch[j1], stretch[j2], stretch[j3]
        c, sums = about[:, j : j + 4].copy(), np.zeros((len(about), 8))
        for r in range(len(rows)):
            i, a, weight = rows[r], labels[r], w[r]
            g0, g1 = (x0[i] - o0) * s0 - c[a, 0], (x1[i] - o1) * s1 - c[a, 1]
            g2, g3 = (x2[i] - o2) * s2 - c[a, 2], (x3[i] - o3) * s3 - c[a, 3]
            sums[a, 0] += weight * g0
            sums[a, 1] += weight * g1
            sums[a, 2] += weight * g2
            sums[a, 3] += weight * g3
            if with_squares:
                sums[a, 4] += weight * g0 * g0
                sums[a, 5] += weight * g1 * g1
                sums[a, 6] += weight * g2 * g2
                sums[a, 7] += weight * g3 * g3
        for a in range(len(sums)):
            for q in range(4):
                totals[a, 2 + j + q] += sums[a, q]
                if with_squares:
                    squares[a, j + q] += sums[a, 4 + q]


@compiled
def add_silhouettes(
    x: Ints,
    height: int,
    origin: Floats,
    stretch: Floats,
    weights: Floats,
    rows: Ints,
    centres: Floats,
    sums: Floats,
) -> None:
    """sums[a] += w (1 - nearest / second)."""
    z = np.empty(len(x))
    for row in rows:
        _row(x, height, row, origin, stretch, z)
        label, nearest, second = _exactly(z, centres)
        if 0 < second < np.inf:
            sums[label] += (weights[row] if len(weights) else 1.0) * (1 - nearest / second)
