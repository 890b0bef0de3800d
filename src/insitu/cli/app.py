"""The list of commands. Each is imported only when it is run, since imports are most of a small job's time."""

from collections.abc import Callable
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from insitu.version import __version__

COMMANDS = {
    "describe": "tables.describe",
    "fit": "fit.app",
    "show": "models.show",
    "predict": "models.predict",
    "evaluate": "models.evaluate",
    "sql": "sql.sql",
    "suggest": "suggest.app",
    "install": "routines.install",
    "uninstall": "routines.uninstall",
    "serve": "serve.serve",
    "submit": "jobs.submit",
    "jobs": "jobs.jobs",
}


def as_command(name: str, target: Callable[..., None]) -> Any:
    if not isinstance(target, typer.Typer):
        function, target = target, typer.Typer(add_completion=False, rich_markup_mode=None)
        target.command(name)(function)
    return typer.main.get_command(target)


class Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            from insitu.errors import ParameterError, did_you_mean

            raise ParameterError(f"There is no command {cmd_name!r}. {did_you_mean(cmd_name, COMMANDS)}")
        module, _, name = COMMANDS[cmd_name].rpartition(".")
        return as_command(cmd_name, getattr(import_module(f"insitu.cli.{module}"), name))


app = typer.Typer(
    cls=Commands,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.callback(invoke_without_command=True)
def _insitu(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Mine a table where it lives. Try: insitu fit linear example --target price"""
    if version:
        print(f"insitu {__version__}")
        raise typer.Exit
