"""Running the search interpreted while that is quicker than loading Numba, and compiled from then on."""

import inspect
import sys
from functools import cache
from types import ModuleType

from insitu.arrays import Function, compiled_exactly

# Numba loads in the time that the interpreter takes for about this many cells.
CELLS_WORTH_COMPILING = 60_000
# A level is seldom the last.
LEVELS_AHEAD = 5

_interpreted = 0


def suited(loop: Function, cells: int) -> Function:
    """A loop of `search.py` or `partition.py`, in the form that will get through that many cells soonest."""
    global _interpreted
    if "numba" in sys.modules or _interpreted + LEVELS_AHEAD * cells > CELLS_WORTH_COMPILING:
        return _compiled(loop)  # type: ignore[no-any-return]
    _interpreted += cells
    return loop


@cache
def _compiled(loop: Function) -> Function:
    _allow_calls(sys.modules[loop.__module__])
    return compiled_exactly(loop)


@cache
def _allow_calls(module: ModuleType) -> None:
    from numba.extending import register_jitable

    for _, function in inspect.getmembers(module, inspect.isfunction):
        register_jitable(error_model="numpy", _nrt=function not in module.PLAIN)(function)
