"""The three places in which a fit can run."""

from collections.abc import Callable
from typing import Literal, TypeAlias, get_args

from insitu.errors import EngineError, ParameterError, did_you_mean
from insitu.tables.table import Table

Mode: TypeAlias = Literal["auto", "local", "hybrid", "cloud"]


def choose(table: Table, mode: Mode, fastest: Callable[[], Mode] | None = None) -> Mode:
    """The mode to run in. `auto` asks `fastest` if there is a choice; it moves rows only where that is allowed."""
    engine = table.engine
    if mode not in get_args(Mode):
        raise ParameterError(f"There is no mode {mode!r}. {did_you_mean(str(mode), get_args(Mode))}")
    if engine.embedded:
        return "local"
    if mode == "local" and (obstacle := engine.why_not_inside()):
        raise EngineError(obstacle)
    if mode != "auto":
        return mode
    has_choice = engine.default_mode == "hybrid" and (engine.allows_rows_out or not engine.why_not_inside())
    return fastest() if fastest and has_choice else engine.default_mode
