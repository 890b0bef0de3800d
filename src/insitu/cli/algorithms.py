"""Commands of the form `insitu VERB ALGORITHM SOURCE`, whose flags come from the algorithm's declaration."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import typer
from typer.core import TyperGroup

from insitu.algorithms.model import Model
from insitu.algorithms.parameters import parameters_of
from insitu.algorithms.registry import ALGORITHMS, algorithm_named
from insitu.cli.app import as_command
from insitu.cli.flags import Command, flag, flags_for, parsed, taking
from insitu.cli.source import SOURCE_FLAGS
from insitu.tables.spec import Spec, split_names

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


def spec_options(flags: Mapping[str, Any], columns: Collection[str] = ()) -> dict[str, Any]:
    """Lists of columns are separated by commas, unless the whole text is one column's name."""
    given = {name: flags[name] for name in parameters_of(Spec) if flags[name]}
    return given | {
        name: split_names(text) for name, text in given.items() if name in Spec.LISTS and text not in columns
    }


def spec_of(flags: Mapping[str, Any], columns: Collection[str]) -> Spec:
    return Spec.of(**spec_options(flags, columns))
