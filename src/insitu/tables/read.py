"""Turning a file or a data frame into a `Table` in an embedded DuckDB."""

import os
from pathlib import Path
from typing import Any, Unpack

from sqlglot import exp

from insitu.engines.duckdb import DuckDBEngine
from insitu.errors import ParameterError
from insitu.sql import build as b
from insitu.sql.relation import Relation
from insitu.tables import files
from insitu.tables.table import Table


def read(source: Any, **options: Unpack[files.ReadOptions]) -> Table:
    """A CSV, TSV, xlsx, Parquet or JSON Lines file, or a pandas, Polars or Arrow table."""
    if isinstance(source, Table) and not options:
        return source
    return read_into(DuckDBEngine(), source, None, **options)


def read_into(
    engine: DuckDBEngine, source: Any, name: str | None, **options: Unpack[files.ReadOptions]
) -> Table:
    """Make `source` a temporary table of that engine. A file is named after its stem."""
    notes: list[str] = []
    with engine.translated():
        if isinstance(source, str | os.PathLike):
            name = name or Path(source).name.partition(".")[0] or "data"
            notes = files.load(engine.connection, os.fspath(source), name, **options)
        elif options:
            raise ParameterError(f"{', '.join(options)}: options apply to files only.")
        else:
            name = name or "data"
            engine.connection.register(name, _rescannable(source))
    return Table(engine, Relation(exp.Table(this=b.identifier(name))), notes)


def _rescannable(source: Any) -> Any:
    """DuckDB scans pandas in place. Anything else becomes an Arrow table, since a stream reads only once."""
    if type(source).__module__.startswith("pandas") and hasattr(source, "columns"):
        return source
    if hasattr(source, "collect_schema"):
        source = source.lazy().collect()
    if not (hasattr(source, "__arrow_c_stream__") or isinstance(source, dict)):
        raise ParameterError(
            f"Cannot read a {type(source).__name__}. Give a file's path, a dict of columns, "
            "or a pandas, Polars or Arrow table."
        )
    import pyarrow as pa

    try:
        return pa.table(source)
    except (pa.ArrowException, TypeError) as error:
        raise ParameterError(f"Cannot read this {type(source).__name__} as a table: {error}") from None
