"""Array types, and the one way in which loops are compiled."""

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


def compiled(function: Function) -> Function:
    """Compile a top-level loop with Numba: cached on disk, and free of the interpreter lock.

    Numba takes 0.4 s to load, so modules that use this are imported where they are first needed.
    """
    return _compile(function, FAST_MATH)


def compiled_exactly(function: Function) -> Function:
    """The same, for arithmetic whose order of operations matters."""
    return _compile(function, False)


def _compile(function: Function, fastmath: set[str] | bool) -> Function:
    import numba

    jit = numba.njit(cache=True, nogil=True, fastmath=fastmath, error_model="numpy")
    return cast("Function", jit(function))
