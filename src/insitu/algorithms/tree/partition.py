"""Carrying out the chosen splits. Like those of `search.py`, these loops are plain Python that Numba can compile."""

import numpy as np

from insitu.algorithms.tree.search import TIE
from insitu.arrays import Bools, Floats, Ints


def lay_out(
    starts: Ints, codes: Ints, weights: Floats, branches: Ints, sizes: Ints, ordered: Bools, steps: Ints
) -> int:
    """Turn the branches of some nodes' cells into children, numbered by their codes, and write the steps to them.

    A step is [node, end, next code, child, seen], where an end of -1 is infinity. What no training row shows
    the way for follows the largest child. Gives the number of steps.
    """
    numbers, mass = np.zeros(len(codes), np.int32), np.zeros(len(codes))
    children = count = 0
    for node in range(len(sizes)):
        a, z = starts[node], starts[node + 1]
        code, child, first_child, known = codes[a:z], branches[a:z], children, 0
        for i in range(z - a):
            if not numbers[a + child[i]]:
                numbers[a + child[i]] = children = children + 1
            child[i] = numbers[a + child[i]] - 1
            if code[i] < sizes[node]:
                mass[child[i]] += weights[a + i]
                known += 1
        largest = first_child
        for other in range(first_child, children):
            largest = other if mass[other] > mass[largest] * (1 + TIE) else largest
        has_gaps = not ordered[node]
        for i in range(known):
            last = i + 1 == known
            if has_gaps and code[i] > (code[i - 1] + 1 if i else 0):
                count = add_step(steps, count, node, code[i] - 1, code[i], largest, 0)
            if last and not has_gaps:
                count = add_step(steps, count, node, -1, -1, child[i], 1)
            elif last or child[i + 1] != child[i] or (has_gaps and code[i + 1] > code[i] + 1):
                count = add_step(steps, count, node, code[i], -1 if last else code[i + 1], child[i], 1)
        if has_gaps:
            count = add_step(steps, count, node, -1, -1, largest, 0)
        count = add_step(
            steps, count, node, -1, -1, child[-1] if known < z - a else largest, int(known < z - a)
        )
    return count


def add_step(steps: Ints, count: int, node: int, end: int, following: int, child: int, seen: int) -> int:
    step = steps[count]
    step[0], step[1], step[2], step[3], step[4] = node, end, following, child, seen
    return count + 1


def deal(
    starts: Ints, rows: Ints, codes: Ints, places: Ints, ends: Ints, new_rows: Ints, new_codes: Ints
) -> None:
    """Deal each list's cells out to the children's lists, in order. `ends[column, place]` is where those start.

    Rows of place -1 all land on the last cell, which is spare: that is quicker than testing for them.
    """
    for own in range(len(starts) - 1):
        end = ends[own % len(ends)]
        for i in range(np.uint64(starts[own]), np.uint64(starts[own + 1])):
            place = places[rows[i]]
            to = end[place]
            new_rows[to], new_codes[to], end[place] = rows[i], codes[i], to + np.uint32(place >= 0)


def gather(values: Ints, rows: Ints, into: Ints) -> None:
    """`values[rows]`, without widening the indices first as NumPy would."""
    for i in range(len(rows)):
        into[i] = values[rows[i]]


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


PLAIN = (add_step, deal)
