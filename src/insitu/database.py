"""Connecting to a database."""

import os
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, Unpack

import duckdb

from insitu.engines.duckdb import DuckDBEngine
from insitu.engines.engine import Engine
from insitu.errors import EngineError, ParameterError, did_you_mean, needing_extra
from insitu.language.run import run_query, run_script
from insitu.sql.relation import Relation, table_named
from insitu.tables.files import ReadOptions
from insitu.tables.read import is_from_spark, read_in_spark, read_into, spark_engine
from insitu.tables.table import Table

if TYPE_CHECKING:
    from insitu.algorithms.predictor import Predictor
    from insitu.language.catalogue import Catalogue

DATABASE_SUFFIXES = (".duckdb", ".ddb", ".db")


class Database:
    """A connection. Use it from one thread at a time."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def table(self, name: str) -> Table:
        """A table or view: `sales`, `public.sales`, or quoted as in SQL."""
        table = Table(self.engine, Relation(table_named(name, self.engine.dialect)))
        try:
            _ = table.schema
        except EngineError:
            assert table.relation.table
            if self.engine.exists(table.relation.table):
                raise
            raise EngineError(
                f"There is no table {name!r}. {did_you_mean(name, self.tables())}".strip()
            ) from None
        return table

    def tables(self) -> list[str]:
        return self.engine.tables()

    def sql(self, statement: str) -> Table:
        """Run the engine's own SQL or the mining SQL. A query is returned as a lazy table.

        A statement that writes runs at once. If it has no rows to give, it gives one that says what it did.
        Of several statements, the last one's result is returned.
        """
        return run_script(self.engine, statement).table

    def query(self, statement: str) -> Table:
        """As `sql`, for one query. A statement that would write is refused."""
        return run_query(self.engine, statement)

    def save_model(self, name: str, model: "Predictor", replace: bool = False) -> None:
        """Keep a fitted model in the database's catalogue, where PREDICT and EVALUATE find it."""
        catalogue, own = self._catalogue_of(name)
        catalogue.save(own, model, replace)

    def load_model(self, name: str) -> Any:
        """A model of the catalogue, whether `save_model` or CREATE MODEL put it there."""
        catalogue, own = self._catalogue_of(name)
        return catalogue.load(own)

    def drop_model(self, name: str) -> None:
        catalogue, own = self._catalogue_of(name)
        catalogue.drop(own)

    def models(self) -> list[str]:
        """The names of the models in the current schema's catalogue."""
        from insitu.language.catalogue import Catalogue

        return Catalogue(self.engine).names()

    def _catalogue_of(self, name: str) -> tuple["Catalogue", str]:
        from insitu.language.catalogue import locate

        return locate(self.engine, name)

    def read(self, source: Any, name: str | None = None, **options: Unpack[ReadOptions]) -> Table:
        """Make a file or a data frame a temporary table of this database, to join it with others.

        DuckDB takes what `insitu.read` does. Spark takes a path of Parquet files, or a Spark DataFrame.
        """
        if self.engine.dialect.name == "spark":
            return read_in_spark(self.engine, source, name, options)
        if not isinstance(self.engine, DuckDBEngine):
            raise ParameterError("PostgreSQL cannot read your files. Use insitu.read for the file itself.")
        return read_into(self.engine, source, name, **options)

    def close(self) -> None:
        self.engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Database in {self.engine.dialect.name}>"


def connect(
    source: Any = None,
    *,
    read_only: bool = False,
    memory_budget: int | None = None,
    connections: int = 2,
    allow_rows_out: bool = False,
) -> Database:
    """Open a PostgreSQL URL, a DuckDB file or connection, Spark, or with nothing, an empty DuckDB in memory.

    `memory_budget` is how many bytes of rows a fit may keep between its passes. `connections` is how many
    PostgreSQL sessions share a scan where the routines are installed. `read_only` is for DuckDB files.
    `allow_rows_out` lets `mode="auto"` choose `cloud`.
    """
    engine = _engine(source, read_only, connections)
    engine.allows_rows_out = allow_rows_out
    if memory_budget is not None:
        engine.memory_budget = memory_budget
    return Database(engine)


def is_database(source: str) -> bool:
    """Whether a command line's source is a database, and not a file of rows."""
    return "://" in source or Path(source).suffix.lower() in DATABASE_SUFFIXES


def _engine(source: Any, read_only: bool, connections: int) -> Engine:
    if source is None or isinstance(source, duckdb.DuckDBPyConnection):
        return DuckDBEngine(source or ":memory:")
    if is_from_spark(source, "SparkSession") or (isinstance(source, str) and source.startswith("sc://")):
        return spark_engine(source)
    if not isinstance(source, str | os.PathLike):
        raise ParameterError(
            f"Cannot connect to a {type(source).__name__}. Give a URL, a path or a connection."
        )
    text = os.fspath(source)
    scheme, is_url, _ = text.partition("://")
    if not is_url:
        if Path(text).suffix.lower() in (".csv", ".tsv", ".gz", ".parquet", ".xlsx", ".jsonl", ".json"):
            raise ParameterError(f"{text} is a file of rows, not a database. Open it with insitu.read.")
        return DuckDBEngine(Path(text).expanduser(), read_only)
    if scheme in ("postgresql", "postgres"):
        with needing_extra("postgres"):
            from insitu.engines.postgres.client import ClientEngine
        return ClientEngine(text, connections)
    raise ParameterError(f"Cannot connect to {scheme}:// URLs. insitu knows postgresql:// and sc://.")
