"""Command-line flags made from declarations, and the flags that many commands share."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, TypeAlias, TypeVar

import typer

from insitu.algorithms.parameters import Parameter

Command = TypeVar("Command", bound=Callable[..., None])

Json: TypeAlias = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Replace: TypeAlias = Annotated[bool, typer.Option("--replace", help="Overwrite an existing file or table.")]
TestSize: TypeAlias = Annotated[
    float | None, typer.Option(help="Hold out this share of the rows, and evaluate on it.")
]
Folds: TypeAlias = Annotated[int | None, typer.Option(help="Also cross-validate, with this many folds.")]
SplitKey: TypeAlias = Annotated[
    str | None, typer.Option(help="Rows with the same value here are held out together.")
]
SplitSeed: TypeAlias = Annotated[int, typer.Option(help="The seed of --test-size and --cv.")]


def flag(name: str, kind: Any, help: str) -> inspect.Parameter:
    """An option whose value is None when it is not given."""
    dashed = name.strip("_").replace("_", "-")
    spelling = f"--{dashed}/--no-{dashed}" if kind is bool else f"--{dashed}"
    option = typer.Option(spelling, help=help, show_default=False)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )


def flags_for(parameters: Mapping[str, Parameter]) -> list[inspect.Parameter]:
    def one(parameter: Parameter) -> inspect.Parameter:
        default = "" if parameter.default in (None, ()) else f" [default: {parameter.default}]"
        return flag(
            parameter.name, bool if isinstance(parameter.default, bool) else str, parameter.help + default
        )

    return [one(parameter) for parameter in parameters.values()]


def parsed(parameters: Mapping[str, Parameter], flags: Mapping[str, Any]) -> dict[str, Any]:
    """The values of those parameters that were given."""
    given = {name: flags[name] for name in parameters if flags.get(name) is not None}
    return {
        name: parameters[name].parse(value) if isinstance(value, str) else value
        for name, value in given.items()
    }


def taking(
    first: Iterable[inspect.Parameter] = (), last: Iterable[inspect.Parameter] = ()
) -> Callable[[Command], Command]:
    """Give a command more options, around its own. They arrive in its `**flags`."""

    def decorate(command: Command) -> Command:
        own = list(inspect.signature(command).parameters.values())[:-1]
        arguments = [one for one in own if one.default is one.empty]
        options = [one.replace(kind=one.KEYWORD_ONLY) for one in own if one.default is not one.empty]
        every = [*arguments, *first, *options, *last]
        command.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
        command.__annotations__ = {one.name: one.annotation for one in every}
        return command

    return decorate
