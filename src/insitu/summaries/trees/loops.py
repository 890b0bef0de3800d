"""The compiled loops of the tree kernels. Unsigned indices spare the test for a negative one."""

from typing import Any

import numpy as np

from insitu.arrays import Floats, Ints, compiled_exactly

VACANT = np.uint64(2**64 - 1)
EXPONENT = np.uint64(0x7FF << 52)
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
ZERO, ONE, MINUS_ZERO = np.uint64(0), np.uint64(1), np.uint64(1 << 63)


@compiled_exactly
def add_to_cells(bits: Any, weights: Floats, shift: int, slots: Any, room: int) -> tuple[int, int]:
    """Add finite values to a hash table of [key, weight], until a new key finds no `room`.

    Gives how many values were taken, and the room that is left.
    """
    keys = slots.reshape(-1)
    sums = keys.view(np.float64)
    dropped, mask = np.uint64(shift), np.uint64(len(keys) - 2)
    spare = np.uint64(64 - round(np.log2(len(keys))))
    for row in range(len(bits)):
        if bits[row] & EXPONENT == EXPONENT or weights[row] == 0:
            continue
        key = (ZERO if bits[row] == MINUS_ZERO else bits[row]) >> dropped
        at = (key * GOLDEN >> spare) & mask
        while keys[at] != key:
            if keys[at] != VACANT:
                at = (at + ONE + ONE) & mask
            elif room:
                keys[at] = key
                room -= 1
            else:
                return row, 0
        sums[at + ONE] += weights[row]
    return len(bits), room


@compiled_exactly
def _grid_cell(value: float, origin: float, scale: float, last: float) -> Any:
    """Never falls as the value rises, and is in range whatever the arguments."""
    place = (value - origin) * scale
    place = place if place > 0 else 0.0
    return np.uint32(np.int32(place if place < last else last))


@compiled_exactly
def guide_to(edges: Floats, cells: int) -> tuple[float, Ints]:
    """An even grid over the edges: its scale, and how many edges lie before each of its cells."""
    scale = (cells - 1) / (edges[-1] - edges[0]) if len(edges) > 1 else 0.0
    scale = scale if scale < np.inf else 0.0
    guide = np.zeros(cells + 1, np.uint32)
    for edge in edges:
        guide[_grid_cell(edge, edges[0], scale, cells - 1.0) + ONE] += 1
    return scale, np.cumsum(guide).astype(np.uint32)


@compiled_exactly
def find_bins(values: Floats, edges: Floats, scale: float, guide: Ints, codes: Ints) -> None:
    """How many edges each value passes, or `len(edges) + 1` if it is missing. Most take one comparison."""
    padded = np.append(edges, np.inf)
    origin, last, missing = padded[0], len(guide) - 2.0, np.uint64(len(padded))
    cells = np.empty(len(values), np.uint32)
    for row in range(len(values)):
        cells[row] = _grid_cell(values[row], origin, scale, last)
    for row in range(len(values)):
        value, low, high = values[row], np.uint64(guide[cells[row]]), np.uint64(guide[cells[row] + ONE])
        span = high - low
        while span > ONE:
            half = span >> ONE
            low += half * np.uint64(padded[low + half - ONE] < value)
            span -= half
        codes[row] = low + np.uint64(padded[low] < value) if abs(value) < np.inf else missing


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
    """counts[node, column, code, class] += weight, a column at a time. No weights means one each."""
    step = np.uint64(classes)
    for j in range(len(codes)):
        column, own = codes[j], counts[offsets[j] * classes :]
        if len(weights):
            for r in range(len(rows)):
                own[bases[r] + column[rows[r]] * step] += weights[r]
        else:
            for r in range(len(rows)):
                own[bases[r] + column[rows[r]] * step] += 1
