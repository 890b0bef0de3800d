"""The three places in which a fit can run."""

from typing import Literal, TypeAlias, get_args

from insitu.errors import EngineError, ParameterError, did_you_mean
from insitu.tables.table import Table

Mode: TypeAlias = Literal["auto", "local", "hybrid", "cloud"]


def choose(table: Table, mode: Mode) -> Mode:
    """The mode to run in. `auto` never moves rows."""
    if mode not in get_args(Mode):
        raise ParameterError(f"There is no mode {mode!r}. {did_you_mean(str(mode), get_args(Mode))}")
    if table.engine.embedded:
        return "local"
    if mode == "local" and (obstacle := table.engine.why_not_inside()):
        raise EngineError(obstacle)
    return table.engine.default_mode if mode == "auto" else mode
