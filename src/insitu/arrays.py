"""Array types, a helper, and the one way in which loops are compiled."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering sums lets loops vectorise. NaN and infinity keep their meaning, since they mark missing values.
FAST_MATH = {"reassoc", "contract", "nsz"}


def leading(values: Floats, count: int) -> Ints:
    """Where the largest few values are, in their own order. Of equals, the first."""
    return np.sort(np.argsort(-values, kind="stable")[:count])


def compiled(function: Function) -> Function:
    """Compile a top-level loop with Numba: cached on disk, and free of the interpreter lock.

    Numba takes 0.4 s to load, so modules that use this are imported where they are first needed.
    """
    return _compile(function, FAST_MATH)


def compiled_exactly(function: Function) -> Function:
    """The same, for arithmetic whose order of operations matters."""
    return _compile(function, False)


def is_worth_compiling(rows: int, work_per_row: int) -> bool:
    """Whether a kernel should take its compiled loops to a block. A short block is a small table's only one."""
    return "numba" in sys.modules or rows >= 16_384 or rows * work_per_row > 2_000_000


def _compile(function: Function, fastmath: set[str] | bool) -> Function:
    import numba

    jit = numba.njit(cache=True, nogil=True, fastmath=fastmath, error_model="numpy")
    return cast("Function", jit(function))
