"""What the steps of reading one file share: the connection, the options, scratch space and the notes."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
from sqlglot import exp

from insitu.errors import FileError
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.dialects import DUCKDB
from insitu.tables.files.options import ReadOptions


@dataclass
class Job:
    connection: duckdb.DuckDBPyConnection
    label: str
    """The file's name, for messages."""
    options: ReadOptions
    cleanup: ExitStack
    notes: list[str] = field(default_factory=list)

    def run(self, statement: Sql) -> list[tuple[Any, ...]]:
        return self.connection.execute(DUCKDB.render(statement)).fetchall()

    def create(self, table: exp.Table, query: Sql, kind: str = "TABLE") -> int:
        """Keep a query as a temporary table or view. Returns the number of rows stored."""
        temporary = exp.Properties(expressions=[exp.TemporaryProperty()])
        stored = self.run(exp.Create(this=table, kind=kind, expression=query, properties=temporary))
        return int(stored[0][0]) if stored else 0

    def scratch_table(self) -> exp.Table:
        """A name for a table that is dropped when the job ends."""
        table = b.table(f"insitu_cells_{os.urandom(8).hex()}")
        self.cleanup.callback(self._drop, table)
        return table

    def _drop(self, table: exp.Table) -> None:
        # A transaction that has been aborted takes the table with it.
        with suppress(duckdb.TransactionException):
            self.connection.execute(f"DROP TABLE IF EXISTS {DUCKDB.render(table)}")

    def scratch_file(self) -> Path:
        from tempfile import TemporaryDirectory

        return Path(self.cleanup.enter_context(TemporaryDirectory(prefix="insitu-"))) / "data"

    def error(self, cause: str) -> FileError:
        return FileError(f"Cannot read {self.label}: {cause}")


def scan(function: str, files: Iterable[Path], **settings: Any) -> Sql:
    """A call of one of DuckDB's readers on exactly these files."""
    named = (exp.EQ(this=b.verbatim(key), expression=_constant(value)) for key, value in settings.items())
    return exp.Table(this=b.call(function, _constant([_not_a_pattern(file) for file in files]), *named))


def _constant(value: Any) -> Sql:
    if isinstance(value, Mapping):
        pairs = [exp.PropertyEQ(this=b.identifier(key), expression=_constant(value[key])) for key in value]
        return exp.Struct(expressions=pairs)
    if isinstance(value, list):
        return exp.Array(expressions=[_constant(item) for item in value])
    return DUCKDB.literal(value)


def _not_a_pattern(file: Path) -> str:
    """DuckDB expands `*`, `?` and `[` even where a file has that very name."""
    name = file.absolute().as_posix()
    escaped = "".join(f"[{character}]" if character in "*?[" else character for character in name)
    if (escaped != name and "\\" in name) or name != name.encode(errors="replace").decode():
        raise FileError(f"DuckDB cannot open a file named {name!r}. Rename it.")
    return escaped


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def excerpt(cells: Sequence[str | None]) -> str:
    """The start of a row, quoted, for a message."""
    text = ", ".join(cell.strip() for cell in cells if cell and cell.strip())
    return repr(text if len(text) <= 40 else text[:37] + "...")
