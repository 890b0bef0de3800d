"""Turning a file or a data frame into a `Table` in an embedded DuckDB, or where it is, in Spark."""

import os
from pathlib import Path
from typing import Any, Unpack

from insitu.engines.duckdb import DuckDBEngine
from insitu.engines.engine import Engine
from insitu.errors import ParameterError, needing_extra
from insitu.sql import build as b
from insitu.sql.relation import Relation
from insitu.tables import files
from insitu.tables.table import Table


def read(source: Any, **options: Unpack[files.ReadOptions]) -> Table:
    """A CSV, TSV, xlsx, Parquet or JSON Lines file, or a pandas, Polars, Arrow or Spark table."""
    if isinstance(source, Table) and not options:
        return source
    if is_from_spark(source, "DataFrame"):
        return read_in_spark(spark_engine(source.sparkSession), source, None, options)
    return read_into(DuckDBEngine(), source, None, **options)


def is_from_spark(source: Any, class_name: str) -> bool:
    """Told without importing PySpark, whose two clients each have their own classes."""
    return any(
        kind.__name__ == class_name and kind.__module__.startswith("pyspark.sql")
        for kind in type(source).__mro__
    )


def spark_engine(source: Any) -> Engine:
    with needing_extra("spark"):
        from insitu.engines.spark.engine import SparkEngine

        return SparkEngine(source)


def read_in_spark(engine: Any, source: Any, name: str | None, options: files.ReadOptions) -> Table:
    if options:
        raise ParameterError(f"{', '.join(options)}: Spark's own reader takes the options for its files.")
    return Table(engine, engine.view_of(source, name))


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
    return Table(engine, Relation(b.table(name)), notes)


def _rescannable(source: Any) -> Any:
    """DuckDB scans pandas in place. Anything else becomes an Arrow table, since a stream reads only once."""
    if is_from_spark(source, "DataFrame"):
        raise ParameterError(
            "DuckDB would have to copy this out of Spark. Use insitu.read, which leaves it there."
        )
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
