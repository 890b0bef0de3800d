"""Commands of the form `insitu VERB ALGORITHM SOURCE`, whose flags come from the algorithm's declaration."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import typer
from typer.core import TyperGroup

from insitu.algorithms.model import Model
from insitu.algorithms.parameters import parameters_of
from insitu.algorithms.registry import ALGORITHMS, algorithm_named
from insitu.cli.app import as_command
from insitu.cli.flags import Command, flag, flags_for, parsed, taking
from insitu.cli.source import SOURCE_FLAGS
from insitu.tables.spec import Spec
from insitu.tables.table import Table

Algorithm = type[Model[Any]]


def command_per_algorithm(
    verb: str, help: str, make: Callable[[Algorithm], Callable[..., None]]
) -> typer.Typer:
    class Algorithms(TyperGroup):
        def list_commands(self, ctx: Any) -> list[str]:
            return list(ALGORITHMS)

        def get_command(self, ctx: Any, cmd_name: str) -> Any:
            algorithm = algorithm_named(cmd_name)
            command = make(algorithm)
            command.__doc__ = f"{algorithm.title}.\n\n{inspect.getdoc(algorithm)}"
            return as_command(cmd_name, command)

    app = typer.Typer(
        name=verb, cls=Algorithms, no_args_is_help=True, add_completion=False, rich_markup_mode=None
    )
    app.callback(help=help)(lambda: None)
    return app


def taking_parameters(algorithm: Algorithm) -> Callable[[Command], Command]:
    rows_out = flag(
        "allow_rows_out", bool, "Let the choice of mode copy rows out of the database, if that is faster."
    )
    return taking(flags_for({**parameters_of(Spec), **parameters_of(algorithm)}), [rows_out, *SOURCE_FLAGS])


def model_of(algorithm: Algorithm, flags: Mapping[str, Any]) -> Model[Any]:
    return algorithm(**parsed(parameters_of(algorithm), flags))


def spec_of(flags: Mapping[str, Any], table: Table) -> Spec:
    """Lists of columns are separated by commas, unless the whole text is one column's name."""

    def value(name: str, text: str) -> Any:
        is_list = name in Spec.LISTS and text not in table.schema
        return [part.strip() for part in text.split(",") if part.strip()] if is_list else text

    return Spec.of(**{name: value(name, flags[name]) for name in parameters_of(Spec) if flags[name]})
