"""Writing a table to a file."""

import shutil
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from insitu.engines.duckdb import DuckDBEngine
from insitu.errors import FileError
from insitu.output import drafting
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.dialects import DUCKDB
from insitu.tables.table import Table

FORMATS = {
    ".csv": "FORMAT csv",
    ".tsv": "FORMAT csv, DELIMITER '\t'",
    ".parquet": "FORMAT parquet",
    ".jsonl": "FORMAT json",
    ".ndjson": "FORMAT json",
}
# What a spreadsheet would run as a formula. A signed number, or a lone sign, is harmless.
FORMULA, HARMLESS = r"^[=@+\-\t\r]", r"^[+-]?[0-9.,]*([eE][+-]?[0-9]+)?$"


def write(table: Table, path: str | Path, replace: bool) -> None:
    suffix = Path(str(path).lower().removesuffix(".gz")).suffix
    if suffix not in FORMATS:
        raise FileError(f"Cannot tell which format to write {path} in. End its name in {', '.join(FORMATS)}.")
    for_spreadsheets = "csv" in FORMATS[suffix]
    outputs = [
        _inert(name, kind) if for_spreadsheets else b.column(name) for name, kind in table.schema.items()
    ]
    with drafting(path, replace) as draft, ExitStack() as stack:
        writer, source = table.engine, b.subquery(table.relation.select())
        if not isinstance(writer, DuckDBEngine):
            writer, source = stack.enter_context(closing(DuckDBEngine())), b.identifier("incoming")
            writer.connection.register("incoming", stack.enter_context(table.engine.batches(table.sql)))
        query, file = writer.render(b.select(outputs, source)), writer.render(b.text(str(draft)))
        writer.fetch(f"COPY ({query}) TO {file} ({FORMATS[suffix]}, USE_TMP_FILE false)")


def write_to_stream(table: Table, stream: BinaryIO) -> None:
    with TemporaryDirectory() as folder:
        write(table, path := Path(folder, "rows.csv"), replace=False)
        with path.open("rb") as rows:
            shutil.copyfileobj(rows, stream)


def _inert(name: str, kind: str) -> Sql:
    """A column whose header and text stay text in a spreadsheet, by the usual leading apostrophe."""
    value = b.column(name)
    if kind == "text":
        text = b.as_text(value)
        quoted = b.call("CONCAT", b.text("'"), text)
        value = b.when(
            DUCKDB.matches(text, FORMULA), b.when(DUCKDB.matches(text, HARMLESS), text, quoted), text
        )
    return b.alias(value, "'" + name if name.startswith(("=", "@", "+", "-")) else name)
