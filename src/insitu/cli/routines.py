"""Commands that manage the routines in PostgreSQL."""

from typing import Annotated, TypeAlias

import typer

from insitu.cli.flags import Json
from insitu.cli.terminal import print_json
from insitu.errors import needing_extra
from insitu.version import __version__

Url: TypeAlias = Annotated[
    str, typer.Argument(help="The database, as a superuser: postgresql://postgres@host/db")
]


def install(
    url: Url,
    python_path: Annotated[
        list[str] | None, typer.Option(help="A folder on the server that holds insitu and its libraries.")
    ] = None,
    memory_mb: Annotated[int, typer.Option(help="The most that one session keeps between passes.")] = 1024,
    grant: Annotated[list[str] | None, typer.Option(help="A role that may use the routines.")] = None,
    as_json: Json = False,
) -> None:
    """Install or renew the routines in PostgreSQL."""
    with needing_extra("postgres"):
        from insitu.routines import install as routines

    routines.install(url, python_path or (), memory_mb, grant or ())
    if as_json:
        print_json({"version": __version__, "role": routines.ROLE})
    else:
        print(
            f"Installed and checked insitu {__version__}. To let a role use it: GRANT {routines.ROLE} TO the_role;"
        )


def uninstall(url: Url, as_json: Json = False) -> None:
    """Remove the routines from PostgreSQL. Saved models stay."""
    with needing_extra("postgres"):
        from insitu.routines import install as routines

    count = routines.uninstall(url)
    if as_json:
        print_json({"removed": count})
    else:
        print(f"Removed {count} routines." if count else "The routines were not installed.")
