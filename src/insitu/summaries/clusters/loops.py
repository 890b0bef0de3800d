"""Exact nearest centres, at the price of few distances, most of them in single precision.

Hamerly's bound: a row whose second centre is `margin` further than its first keeps that centre until the
centres have moved by `margin` between them. Each cluster has an odometer of such movement, and each row the
reading at which it must be looked at again.

`x` holds the addresses of the columns, which have `height` values. Per-row state runs parallel to `rows`.
"""

import numpy as np
from numpy.typing import NDArray

from insitu.arrays import Floats, Ints, compiled
from insitu.summaries.loops import column_at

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
def _products(z: Singles, weights: Singles, a: int, scores: Singles) -> None:
    """scores[i] += weights[a + i] @ z for three centres, four columns at a time."""
    for j in range(0, weights.shape[1], 4):
        u0, u1, u2, u3 = weights[a, j], weights[a, j + 1], weights[a, j + 2], weights[a, j + 3]
        v0, v1, v2, v3 = (
            weights[a + 1, j],
            weights[a + 1, j + 1],
            weights[a + 1, j + 2],
            weights[a + 1, j + 3],
        )
        w0, w1, w2, w3 = (
            weights[a + 2, j],
            weights[a + 2, j + 1],
            weights[a + 2, j + 2],
            weights[a + 2, j + 3],
        )
        lines = z[j * TILE :]
        for r in range(TILE):
            z0, z1, z2, z3 = lines[r], lines[TILE + r], lines[2 * TILE + r], lines[3 * TILE + r]
            scores[r] = scores[r] + u0 * z0 + u1 * z1 + u2 * z2 + u3 * z3
            scores[TILE + r] = scores[TILE + r] + v0 * z0 + v1 * z1 + v2 * z2 + v3 * z3
            scores[2 * TILE + r] = scores[2 * TILE + r] + w0 * z0 + w1 * z1 + w2 * z2 + w3 * z3


@compiled
def _two_nearest(z: Singles, weights: Singles, lengths: Singles, scores: Singles, found: Singles) -> None:
    """The lines of `found` become: the two least of |c|^2 - 2 c'z, the centre of the least, and |z|^2."""
    for r in range(TILE):
        found[r], found[TILE + r], found[2 * TILE + r], found[3 * TILE + r] = np.inf, np.inf, 0, 0
    for j in range(weights.shape[1]):
        line = z[j * TILE :]
        for r in range(TILE):
            found[3 * TILE + r] += line[r] * line[r]
    for a in range(0, len(lengths), 3):
        l0, l1, l2 = lengths[a], lengths[a + 1], lengths[a + 2]
        for r in range(TILE):
            scores[r], scores[TILE + r], scores[2 * TILE + r] = l0, l1, l2
        _products(z, weights, a, scores)
        for r in range(TILE):
            best, second, label = found[r], found[TILE + r], found[2 * TILE + r]
            for i in range(3):
                score = scores[i * TILE + r]
                loser = best if score < best else score
                second = loser if loser < second else second
                label = np.float32(a + i) if score < best else label
                best = score if score < best else best
            found[r], found[TILE + r], found[2 * TILE + r] = best, second, label


@compiled
def _margins(found: Singles, width: int, margins: Singles) -> None:
    """What the second distance surely exceeds the first by.

    Rounding errs by at most e (|z| + |c|)^2, and |c| <= |z| + distance, so by e (8 |z|^2 + 2 distance^2).
    """
    error = np.float32((width + 8) * ROUNDING)
    for r in range(TILE):
        length = found[3 * TILE + r]
        blur = np.float32(4) * error * length + np.float32(SMALLEST)
        upper = (found[r] + length) * (np.float32(1) + error) + blur
        lower = (found[TILE + r] + length) * (np.float32(1) - error) - blur
        margins[r] = np.sqrt(lower) - np.sqrt(upper)


@compiled
def _exactly(z: Floats, centres: Floats) -> tuple[int, float, float]:
    """The nearest centre, or -1 for an incomplete row, and the distances to it and to the next."""
    label, best, second = -1, np.inf, np.inf
    for a in range(len(centres)):
        square = 0.0
        for j in range(len(z)):
            square += (z[j] - centres[a, j]) * (z[j] - centres[a, j])
        if square < best:
            label, best, second = a, square, best
        elif square < second:
            second = square
    return label, np.sqrt(best), np.sqrt(second)


@compiled
def reassign(
    x: Ints,
    height: int,
    rows: Ints,
    origin: Floats,
    stretch: Floats,
    centres: Floats,
    unit: float,
    weights: Singles,
    lengths: Singles,
    odometer: Floats,
    labels: Ints,
    due: Singles,
) -> tuple[Ints, Ints]:
    """Relabel the rows that are due. Returns those that changed, and their former labels.

    Bounds and scores are in multiples of 1 / `unit`, which keeps them in the range of single precision.
    `weights` is -2 c and `lengths` is |c|^2, padded. The odometer has a last entry, 0, for the label -1.
    """
    doubtful, count = np.empty(len(rows) + 1, np.uint32), 0
    for i in range(len(rows)):
        doubtful[count] = i
        count += due[i] <= odometer[labels[i]]
    z, exact = np.zeros(weights.shape[1] * TILE, np.float32), np.empty(len(x))
    scores, found = np.empty(3 * TILE, np.float32), np.empty(4 * TILE, np.float32)
    margins, at = np.empty(TILE, np.float32), np.empty(TILE, np.uint32)
    former, changed = np.empty(count + 1, labels.dtype), 0
    for first in range(0, count, TILE):
        size = min(TILE, count - first)
        tile = doubtful[first : first + size]
        for r in range(size):
            at[r] = rows[tile[r]]
        for j in range(len(x)):
            column, line, shift, factor = column_at(x[j], height), z[j * TILE :], origin[j], stretch[j] * unit
            if at[size - 1] - at[0] == size - 1:
                run = column[at[0] :]
                for r in range(size):
                    line[r] = (run[r] - shift) * factor
            else:
                for r in range(size):
                    line[r] = (column[at[r]] - shift) * factor
        _two_nearest(z, weights, lengths, scores, found)
        _margins(found, len(x), margins)
        for r in range(size):
            i, label, margin = tile[r], int(found[2 * TILE + r]), float(margins[r])
            if not 0 < margin < np.inf:
                for j in range(len(x)):
                    exact[j] = (column_at(x[j], height)[at[r]] - origin[j]) * stretch[j]
                label, nearest, second = _exactly(exact, centres)
                margin = (second * (1 - ROUNDING) - nearest) * unit if label >= 0 else np.inf
            due[i] = (odometer[label] + margin) * (1 - ROUNDING)
            doubtful[changed], former[changed] = i, labels[i]
            changed += labels[i] != label
            labels[i] = label
    return doubtful[:changed], former[:changed]


@compiled
def _gather(x: Ints, height: int, at: Ints, origin: Floats, stretch: Floats, z: Floats) -> None:
    """z[r] = the coordinates of row at[r]."""
    for j in range(len(x)):
        column, shift, factor = column_at(x[j], height), origin[j], stretch[j]
        for r in range(len(at)):
            z[r, j] = (column[at[r]] - shift) * factor


@compiled
def move(
    x: Ints,
    height: int,
    rows: Ints,
    origin: Floats,
    stretch: Floats,
    weights: Floats,
    labels: Ints,
    changed: Ints,
    former: Ints,
    totals: Floats,
) -> None:
    """Take the changed rows from their former clusters to their new ones. totals[a] is rows, w, and w z."""
    z = np.empty((TILE // 2, len(x)))
    for first in range(0, len(changed), len(z)):
        tile = changed[first : first + len(z)]
        at = rows[tile]
        _gather(x, height, at, origin, stretch, z)
        for r in range(len(tile)):
            for a, sign in ((labels[tile[r]], 1.0), (former[first + r], -1.0)):
                if a >= 0:
                    w = sign * weights[at[r]] if len(weights) else sign
                    totals[a, 0] += sign
                    totals[a, 1] += w
                    for j in range(len(x)):
                        totals[a, 2 + j] += w * z[r, j]
    for a in range(len(totals)):
        if totals[a, 0] == 0:
            totals[a] = 0


@compiled
def add_spread(
    x: Ints,
    height: int,
    rows: Ints,
    origin: Floats,
    stretch: Floats,
    weights: Floats,
    labels: Ints,
    centres: Floats,
    totals: Floats,
    squares: Floats,
    silhouettes: Floats,
) -> None:
    """Sums of w, w g and w g^2 for g = z - centre; and if `silhouettes` is not empty, of w (1 - d1 / d2)."""
    z = np.empty((TILE // 2, len(x)))
    for first in range(0, len(rows), len(z)):
        at, own = rows[first : first + len(z)], labels[first:]
        _gather(x, height, at, origin, stretch, z)
        for r in range(len(at)):
            a, w = own[r], weights[at[r]] if len(weights) else 1.0
            if a < 0:
                continue
            totals[a, 0] += 1
            totals[a, 1] += w
            for j in range(len(x)):
                gap = z[r, j] - centres[a, j]
                totals[a, 2 + j] += w * gap
                squares[a, j] += w * gap * gap
            if len(silhouettes):
                _, nearest, second = _exactly(z[r], centres)
                silhouettes[a] += w * (1 - nearest / second) if 0 < second < np.inf else 0
