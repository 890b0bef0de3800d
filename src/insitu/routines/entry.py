"""The one door from PL/Python into the package."""

import time
from importlib import import_module
from typing import Any

from insitu import progress
from insitu.errors import InsituError
from insitu.version import __version__

INVALID_PARAMETER = "22023"
# PostgreSQL notices a cancellation or a timeout only while it runs SQL, so long work runs some now and then.
CHECK_SECONDS = 0.1


def call(plpy: Any, installed: str, routine: str, *arguments: Any) -> Any:
    """Run `module.function` of this package. An error meant for a user becomes a plain SQL error."""
    checked = time.monotonic()

    def let_the_server_interrupt(stage: str, fraction: float | None) -> None:
        nonlocal checked
        if time.monotonic() - checked > CHECK_SECONDS:
            plpy.execute("SELECT 1")
            checked = time.monotonic()

    try:
        if installed != __version__:
            raise InsituError(
                f"The routines are from insitu {installed}, but the package is {__version__}. Run: insitu install URL"
            )
        module, _, function = routine.partition(".")
        with progress.watching(let_the_server_interrupt):
            return getattr(import_module(f"insitu.routines.{module}"), function)(plpy, *arguments)
    except InsituError as error:
        plpy.error(str(error), detail=f"insitu.{type(error).__name__}", sqlstate=INVALID_PARAMETER)
