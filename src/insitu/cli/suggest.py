"""`insitu suggest ALGORITHM SOURCE`: what each mode would take."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from insitu.algorithms.model import Model
from insitu.cli.algorithms import command_per_algorithm, model_of, spec_of, taking_parameters
from insitu.cli.flags import Json
from insitu.cli.source import Source, opened
from insitu.cli.terminal import print_json, print_sections
from insitu.placement.costs import Prices


def _command(algorithm: type[Model[Any]]) -> Callable[..., None]:
    @taking_parameters(algorithm)
    def command(
        source: Source,
        database_per_hour: Annotated[
            float, typer.Option(min=0, help="The price of the database's time.")
        ] = 0,
        caller_per_hour: Annotated[float, typer.Option(min=0, help="The price of this machine's time.")] = 0,
        per_gb: Annotated[float, typer.Option(min=0, help="The price of what leaves the database.")] = 0,
        as_json: Json = False,
        **flags: Any,
    ) -> None:
        prices = Prices(database_per_hour, caller_per_hour, per_gb)
        with opened(source, flags) as table:
            suggestion = model_of(algorithm, flags).suggest_spec(
                table, spec_of(flags, table.columns), prices=prices
            )
        if as_json:
            print_json(suggestion)
        else:
            print_sections("", [suggestion.table()])

    return command


app = command_per_algorithm("suggest", "Estimate the time, bytes and cost of a fit in each mode.", _command)
