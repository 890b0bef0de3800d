"""Spark as an engine: its catalogue, its SQL, and ways for rows to come in and go out."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from sqlglot import exp

from insitu.engines.engine import Engine, Result, Sharing
from insitu.engines.scan import Scan
from insitu.engines.spark.clients import session_for
from insitu.engines.spark.export import export_rows
from insitu.engines.spark.scan import SparkScan
from insitu.engines.spark.shipping import prepare_executors
from insitu.errors import EngineError, ParameterError
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.dialects import SPARK
from insitu.sql.frame import Frame
from insitu.sql.relation import Kind, Relation, Schema
from insitu.summaries.request import Row

VIEW_PREFIX = "insitu_rows_"

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("byte", "short", "integer", "long"), "integer"),
    **dict.fromkeys(("float", "double", "decimal"), "number"),
    "boolean": "boolean",
    **dict.fromkeys(("string", "char", "varchar"), "text"),
    **dict.fromkeys(("date", "time", "timestamp", "timestamp_ntz"), "time"),
}
_STATISTICS = re.compile(
    r"Statistics\(sizeInBytes=(?P<size>[\d.E+]+) (?P<unit>[KMGTPE]?)i?B(?:, rowCount=(?P<rows>[\d.E+]+))?"
)

_views: WeakKeyDictionary[DataFrame, str] = WeakKeyDictionary()


class SparkEngine(Engine):
    dialect = SPARK
    memory_budget = 4 << 30
    """For each partition, on its executor's disk."""

    def __init__(self, source: SparkSession | str) -> None:
        self.session = session_for(source)
        self.spark = self.session.spark

    @property
    def bytes_out(self) -> int:
        return self.session.bytes_out

    def fetch(self, query: Sql | str) -> Sequence[Row]:
        if not isinstance(query, exp.Query):
            return super().fetch(query)
        with self.session.running():
            return self.session.collect(self.session.query(self.render(query)))

    def _run(self, sql: str) -> Result:
        with self.session.running():
            result = self.spark.sql(sql)
            return Result(result.columns, self.session.collect(result) if result.columns else [])

    def view_of(self, source: Any, name: str | None = None) -> Relation:
        """A Spark DataFrame, or the Parquet files at a path that the cluster can reach, as a temporary view."""
        with self.session.running():
            if isinstance(source, str | os.PathLike):
                source = self.spark.read.parquet(os.fspath(source))
            if not isinstance(source, DataFrame) or not self.session.owns(source):
                raise ParameterError(
                    "Spark reads a path of Parquet files, or a DataFrame of the same session. "
                    "Make one with spark.read or spark.createDataFrame."
                )
            if source.isStreaming:
                raise ParameterError("A streaming DataFrame has no end. Use foreachBatch with model.update.")
            table = b.table(name or _views.get(source) or VIEW_PREFIX + os.urandom(6).hex())
            if name or source not in _views:
                # Dropping a view drops its plan from Spark's cache, so it must not be the user's very plan.
                source.where("true").createOrReplaceTempView(self.render(table))
            if not name:
                _views[source] = table.name
        return Relation(table)

    def batches(self, query: Sql | str) -> AbstractContextManager[pa.RecordBatchReader]:
        return export_rows(self.session, self.render(query))

    def schema(self, relation: Relation) -> Schema:
        with self.session.running():
            fields = self.session.query(self.render(relation.select())).schema.fields
        return {field.name: _KINDS.get(field.dataType.typeName(), "other") for field in fields}

    def tables(self) -> list[str]:
        current, names = self.fetch("SELECT CURRENT_SCHEMA()")[0][0], set()
        for (schema,) in self.fetch("SHOW SCHEMAS"):
            with suppress(EngineError):  # a schema that the user may not list
                for own, name, _ in self.fetch(f"SHOW TABLES IN {schema}"):
                    if not name.startswith(VIEW_PREFIX):
                        names.add(exp.table_(name, None if own in ("", current) else own).sql("spark"))
        return sorted(names)

    def exists(self, table: exp.Table) -> bool:
        with self.session.running():
            return self.spark.catalog.tableExists(self.render(table))

    def estimate_rows(self, relation: Relation) -> int:
        """Without ANALYZE TABLE, Spark knows only the files' size. A value is then taken for eight bytes."""
        found = _STATISTICS.search(self.fetch(f"EXPLAIN COST {self.render(relation.select())}")[0][0])
        if not found:
            return 0
        if found["rows"]:
            return round(float(found["rows"]))
        size = float(found["size"]) * 1024 ** " KMGTPE".index(found["unit"] or " ")
        return round(size / (8 * len(self.schema(relation)))) if size < 2**60 else 0

    def sharing(self, relation: Relation) -> Sharing:
        """Spark cuts a range into one partition for each core that it has, which is how Connect can tell."""
        query = "SELECT MAX(part) + 1 FROM (SELECT SPARK_PARTITION_ID() AS part FROM RANGE(100000))"
        cores = int(self.fetch(query)[0][0])
        return Sharing(cores, cores)

    def transaction(self, read_only: bool = False) -> AbstractContextManager[None]:
        """Spark has none. Each statement is whole by itself, and a scan sees the files that it began with."""
        return self.session.cancellable()

    @contextmanager
    def scan(self, frame: Frame) -> Iterator[Scan]:
        prepare_executors(self.session)
        scan = SparkScan(frame, self.fetch, self.session, self.memory_budget)
        try:
            yield scan
        finally:
            scan.release()

    def _replace_table(self, table: exp.Table, query: Sql) -> None:
        """Spark's own catalogue cannot replace a table. The old one goes only when the new one has its name."""
        with self.session.running():
            old = self.spark.catalog.getTable(self.render(table))
        if old.isTemporary or old.tableType == "VIEW":
            raise EngineError(
                f"{self.render(table)} is a view, not a table. Drop it, or choose another name."
            )
        draft, former = (f"insitu_{role}_{os.urandom(6).hex()}" for role in ("draft", "former"))

        def named(name: str, in_full: bool = True) -> str:
            parts = [old.catalog if in_full else None, *(old.namespace or ()), name]
            return ".".join(self.render(b.identifier(part)) for part in parts if part)

        def rename(name: str, to: str) -> None:
            self.spark.sql(f"ALTER TABLE {named(name)} RENAME TO {named(to, in_full=False)}")

        try:
            self.fetch(f"CREATE TABLE {named(draft)} AS {self.render(query)}")
            with self.session.cleaning_up():
                rename(old.name, former)
                try:
                    rename(draft, old.name)
                except BaseException:
                    rename(former, old.name)
                    raise
                self.spark.sql(f"DROP TABLE {named(former)}")
        except BaseException:
            with suppress(EngineError), self.session.cleaning_up():
                self.spark.sql(f"DROP TABLE IF EXISTS {named(draft)}")
            raise

    def cancel(self) -> None:
        self.session.cancel()

    def close(self) -> None:
        self.session.close()
