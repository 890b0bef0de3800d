"""SOURCE on the command line: a file, a database with --table or --query, or the bundled example."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeAlias, get_type_hints

import typer

from insitu.cli.flags import flag
from insitu.cli.terminal import note
from insitu.database import connect, is_database
from insitu.errors import FileError, ParameterError, listing
from insitu.tables.files import OPTION_HELP, ReadOptions
from insitu.tables.read import read
from insitu.tables.table import Table

Source: TypeAlias = Annotated[
    str, typer.Argument(help="A file, a database URL, a .duckdb file, or 'example'.")
]

FILE_FLAGS = [
    flag(name, kind if kind in (bool, int, list[str]) else str, OPTION_HELP[name])
    for name, kind in get_type_hints(ReadOptions).items()
]
SOURCE_FLAGS = [
    flag("table", str, "The table or view, in a database."),
    flag("query", str, "A query, in a database."),
    flag("where", str, "Use only the rows that meet this SQL condition."),
    *FILE_FLAGS,
]


def file_options(flags: Mapping[str, Any]) -> Any:
    return {name: flags[name] for name in OPTION_HELP if flags.get(name) not in (None, [])}


@contextmanager
def opened(source: str, flags: Mapping[str, Any], writes: bool = False) -> Iterator[Table]:
    table = _in_database(source, flags, writes) if is_database(source) else _in_file(source, flags)
    if table.notes:
        note(f"Note: {'; '.join(table.notes)}.")
    try:
        yield table.where(flags["where"]) if flags["where"] else table
    finally:
        table.engine.close()


def _in_file(source: str, flags: Mapping[str, Any]) -> Table:
    if flags["table"] or flags["query"]:
        raise ParameterError(
            f"--table and --query are for databases, and {source} is a file. Filter it with --where."
        )
    if source == "example" and not Path(source).exists():
        from insitu.tables.example import example

        return example()
    return read(source, **file_options(flags))


def _in_database(source: str, flags: Mapping[str, Any], writes: bool) -> Table:
    if options := file_options(flags):
        raise ParameterError(f"{listing(options)}: these options are for files, not databases.")
    if "://" not in source and not Path(source).exists():
        raise FileError(f"There is no database file {source}.")
    database = connect(source, read_only=not writes, allow_rows_out=bool(flags.get("allow_rows_out")))
    if bool(flags["table"]) == bool(flags["query"]):
        raise ParameterError(
            f"A database needs either --table or --query. Its tables: {listing(database.tables()) or 'none'}."
        )
    return database.table(flags["table"]) if flags["table"] else database.query(flags["query"])
