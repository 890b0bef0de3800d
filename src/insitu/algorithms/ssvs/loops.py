"""Compiled pieces that both samplers use."""

import math
from typing import NamedTuple, cast

import numpy as np
from numba.extending import register_jitable

from insitu.arrays import FAST_MATH, Bools, Floats, Function, Ints

SLOTS, _WAYS = 2048, 8


def inner(function: Function) -> Function:
    """A loop that only compiled code calls. It needs no wrapper for Python, and is cached with its caller."""
    return cast(
        "Function", register_jitable(fastmath=FAST_MATH, error_model="numpy", forceinline=True)(function)
    )


class Tally(NamedTuple):
    """The models on which a chain has spent most time, in a hash table of fixed size.

    A model's key is the exclusive or of its predictors' `codes`, so a flip changes it in one step.
    """

    codes: Ints
    keys: Ints
    times: Floats
    scores: Floats
    models: Bools


class Record(NamedTuple):
    """What a chain writes down in one run of several batches.

    Per batch: its length in draws, its time (the sum of the draws' weights) and the weighted sum of the
    inclusion probabilities. Over the run: the weighted sum of the coefficients, and a weighted sample
    of states. `signals` holds the draws made so far, and a flag that another thread sets to stop the run.
    """

    lengths: Ints
    times: Floats
    inclusion: Floats
    coefficients: Floats
    states: Floats
    state_times: Floats
    signals: Ints


@inner
def visit(tally: Tally, key: int, included: Bools, time: float, score: float) -> None:
    """Add time to a model. A newcomer takes the place of the least visited of the models in its bucket."""
    keys, times, models = tally.keys, tally.times, tally.models
    first = key & (SLOTS - _WAYS)
    least = first
    for slot in range(first, first + _WAYS):
        if keys[slot] == key and times[slot] > 0:
            times[slot] += time
            return
        if times[slot] < times[least]:
            least = slot
    keys[least], times[least], tally.scores[least] = key, time, score
    for j in range(len(included)):
        models[least, j] = included[j]


@inner
def whiten(matrix: Floats, size: int, smallest: float) -> float:
    """Factor A = L L' in place, where A is the lower triangle of the first rows and b is row `size`.

    That row becomes L⁻¹ b, and the result is b' A⁻¹ b: or -1 if a pivot is not above `smallest`.
    The diagonal is left holding 1 / L_ii.
    """
    for i in range(size + 1):
        squares = 0.0
        for j in range(i):
            value = matrix[i, j]
            for m in range(j):
                value -= matrix[i, m] * matrix[j, m]
            value *= matrix[j, j]
            matrix[i, j] = value
            squares += value * value
        if i == size:
            return squares
        pivot = matrix[i, i] - squares
        if pivot <= smallest:
            break
        matrix[i, i] = 1 / math.sqrt(pivot)
    return -1.0


@inner
def choose(weights: Floats, count: int, point: float) -> int:
    """The first position at which the running sum of the weights passes `point`."""
    start = 0
    while start + 32 < count:
        stretch = 0.0
        for j in range(32):
            stretch += weights[np.uint64(start + j)]
        if stretch > point:
            break
        point -= stretch
        start += 32
    for j in range(start, count):
        point -= weights[j]
        if point < 0:
            return j
    # Rounding carried the point past the end.
    last = count - 1
    while last > 0 and weights[last] == 0:
        last -= 1
    return last
