"""The compiled loops of the tree kernels. Unsigned indices spare the test for a negative one."""

from typing import Any

import numpy as np

from insitu.arrays import Floats, Ints, compiled_exactly
from insitu.summaries.loops import column_at

ONE, MIDDLE, LAST = np.uint64(1), np.uint64(32), np.uint64(63)
SIGN, INFINITY, VACANT = np.uint64(1 << 63), np.uint64(0x7FF << 52), np.uint64(2**64 - 1)
GOLDEN, STRIDE = np.uint64(0x9E3779B97F4A7C15), np.uint64(2 * 1031)
# Runs of 2^13 keys stay together. Without the offset, one would end at 2.0, in the thick of most columns.
RUN_BITS, RUN_START = np.uint64(13), np.uint64(2048)


@compiled_exactly
def add_to_cells(columns: Ints, weights: Floats, tables: Ints) -> None:
    """Add each column's finite values to its hash table of [key, weight], until a new key finds no room.

    Columns are given by address, and `tables[j]` is [address, length, shift, room, rows done]. Only a key's
    high bits are scrambled, so neighbouring cells are neighbours in the table: they never collide, and share
    cache lines. Negative numbers start half a table away.
    """
    rows = np.uint64(len(weights))
    for j, table in enumerate(tables):
        bits, sums = column_at(columns[j], len(weights)).view(np.uint64), column_at(table[0], table[1])
        keys, dropped, mask = sums.view(np.uint64), np.uint64(table[2]), np.uint64(len(sums) - 2)
        half, room, row = np.uint64(len(sums) // 2), table[3], np.uint64(table[4])
        while row < rows and room:
            size, weight = bits[row] & ~SIGN, weights[row]
            if size < INFINITY and weight != 0:
                value = bits[row] if size else size
                key, near = value >> dropped, (size >> dropped) + RUN_START
                at = (near + near + ((near >> RUN_BITS) * GOLDEN >> MIDDLE) + (value >> LAST) * half) & mask
                while keys[at] != key:
                    if keys[at] == VACANT:
                        keys[at], room = key, room - 1
                    else:
                        at = (at + STRIDE) & mask
                sums[at + ONE] += weight
            row += ONE
        table[3], table[4] = room, row


@compiled_exactly
def _grid_cell(value: float, origin: float, scale: float, last: float) -> Any:
    """Never falls as the value rises, and is in range whatever the arguments."""
    place = (value - origin) * scale
    place = place if place > 0 else 0.0
    return np.uint32(np.int32(place if place < last else last))


@compiled_exactly
def guides_to(edges: Floats, starts: Ints, cells: int) -> tuple[Floats, Ints]:
    """An even grid over each column's edges: its scale, and how many edges lie before each of its cells.

    Column j's edges are `edges[starts[j] : starts[j + 1]]`, of which the last is infinity.
    """
    scales, guides = np.zeros(len(starts) - 1), np.zeros((len(starts) - 1, cells + 1), np.uint32)
    for j, guide in enumerate(guides):
        own = edges[starts[j] : starts[j + 1] - 1]
        if len(own) > 1 and (cells - 1) / (own[-1] - own[0]) < np.inf:
            scales[j] = (cells - 1) / (own[-1] - own[0])
        for edge in own:
            guide[_grid_cell(edge, own[0], scales[j], cells - 1.0) + ONE] += 1
        for cell in range(cells):
            guide[cell + 1] += guide[cell]
    return scales, guides


@compiled_exactly
def find_bins(
    columns: Ints, places: Ints, edges: Floats, starts: Ints, scales: Floats, guides: Ints, codes: Ints
) -> None:
    """codes[places[j]] = how many edges each value passes, or the last code. Most take one comparison."""
    cells = np.empty(codes.shape[1], np.uint32)
    for j, guide in enumerate(guides):
        values, own, found = (
            column_at(columns[j], len(cells)),
            edges[starts[j] : starts[j + 1]],
            codes[places[j]],
        )
        origin, scale, last, missing = own[0], scales[j], len(guide) - 2.0, np.uint64(len(own))
        for row in range(len(values)):
            cells[row] = _grid_cell(values[row], origin, scale, last)
        for row in range(len(values)):
            value, low = values[row], np.uint64(guide[cells[row]])
            span = guide[cells[row] + ONE] - low
            while span > ONE:
                half = span >> ONE
                low += half * np.uint64(own[low + half - ONE] < value)
                span -= half
            found[row] = low + np.uint64(own[low] < value) if abs(value) < np.inf else missing


@compiled_exactly
def descend(
    codes: Ints,
    classes: Ints,
    nodes: Ints,
    sizes: Ints,
    column: Ints,
    first: Ints,
    stop: Ints,
    end: Ints,
    child: Ints,
    positions: Ints,
    stride: int,
) -> tuple[Ints, Ints]:
    """Move each row down to its leaf. Gives the rows whose leaf has a position, and its first cell of their class."""
    rows, bases, count = np.empty(len(nodes), np.uint32), np.empty(len(nodes), np.uint64), np.uint64(0)
    for row in range(len(nodes)):
        node = np.uint32(nodes[row])
        while column[node] >= 0:
            j = np.uint32(column[node])
            code, low, last = codes[j, row], np.uint64(first[node]), np.uint64(stop[node]) - ONE
            span = last - low
            while span > ONE:
                half = span >> ONE
                low += half * np.uint64(end[low + half - ONE] < code)
                span -= half
            node = np.uint32(child[last if code == sizes[j] else low])
        nodes[row] = node
        rows[count], bases[count] = row, positions[node] * stride + classes[row]
        count += np.uint64(positions[node] >= 0)
    return rows[:count], bases[:count]


@compiled_exactly
def add_counts(
    codes: Ints, rows: Ints, bases: Ints, weights: Floats, offsets: Ints, classes: int, counts: Any
) -> None:
    """counts[node, column, code, class] += weight. Four columns at a time share the reading of a row."""
    step, fours = np.uint64(classes), len(codes) // 4 * 4
    for j in range(0, fours, 4):
        a, b, c, d = codes[j], codes[j + 1], codes[j + 2], codes[j + 3]
        at_a, at_b = np.uint64(offsets[j]) * step, np.uint64(offsets[j + 1]) * step
        at_c, at_d = np.uint64(offsets[j + 2]) * step, np.uint64(offsets[j + 3]) * step
        for r in range(len(rows)):
            row, base, weight = rows[r], bases[r], weights[r]
            counts[base + at_a + a[row] * step] += weight
            counts[base + at_b + b[row] * step] += weight
            counts[base + at_c + c[row] * step] += weight
            counts[base + at_d + d[row] * step] += weight
    for j in range(fours, len(codes)):
        a, own = codes[j], counts[offsets[j] * classes :]
        for r in range(len(rows)):
            own[bases[r] + a[rows[r]] * step] += weights[r]
