"""DuckDB, in the caller's process: the default engine, and the one that reads files and data frames."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
from sqlglot import exp

from insitu import limits, progress
from insitu.engines.arrow import Lanes
from insitu.engines.engine import Engine, Result
from insitu.engines.scan import Scan
from insitu.errors import EngineError
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.dialects import DUCKDB
from insitu.sql.frame import Frame
from insitu.sql.relation import Kind, Relation, Schema
from insitu.summaries.lane import Requests, block_rows

if TYPE_CHECKING:
    import pyarrow as pa

# Below both sizes, SQL answers sooner than Numba loads.
SMALL_CELLS, SMALL_WIDTH = 200_000, 40

_KINDS: dict[Kind, str] = {
    "integer": "tinyint smallint integer bigint hugeint utinyint usmallint uinteger ubigint uhugeint bignum",
    "number": "float double decimal",
    "boolean": "boolean",
    "text": "varchar enum uuid",
}


class DuckDBEngine(Engine):
    dialect = DUCKDB
    embedded = True

    def __init__(
        self, source: "duckdb.DuckDBPyConnection | str | Path" = ":memory:", read_only: bool = False
    ) -> None:
        self._owns_connection = not isinstance(source, duckdb.DuckDBPyConnection)
        with self.translated():
            if not isinstance(source, duckdb.DuckDBPyConnection):
                source = duckdb.connect(
                    source, read_only=read_only, config={"python_enable_replacements": False}
                )
                source.execute("SET enable_progress_bar = false")
        self.connection = source
        if hasattr(os, "sysconf"):
            self.memory_budget = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 4

    @contextmanager
    def translated(self) -> Iterator[None]:
        """Turn DuckDB's errors into ours. Those of a stream arrive through Arrow, as `OSError`."""
        try:
            yield
        except (duckdb.Error, OSError) as error:
            message = str(error).split("\n\nLINE ")[0].strip()
            raise limits.refusal_in(message) or EngineError(message) from None
        except RuntimeError as error:
            if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt) or "interrupted" in str(
                error
            ):
                raise KeyboardInterrupt from None
            raise

    def _run(self, sql: str) -> Result:
        with self.translated():
            cursor = self.connection.execute(sql)
            return Result([column[0] for column in cursor.description or ()], cursor.fetchall())

    @contextmanager
    def batches(self, query: Sql | str, rows: int = 65_536) -> Iterator["pa.RecordBatchReader"]:
        with self.translated(), self.connection.sql(self.render(query)).to_arrow_reader(rows) as reader:
            yield reader

    def schema(self, relation: Relation) -> Schema:
        with self.translated():
            result = self.connection.sql(self.render(relation.select()))
        return {name: _kind(type_.id) for name, type_ in zip(result.columns, result.types, strict=True)}

    def tables(self) -> list[str]:
        rows = self.fetch(
            "SELECT table_schema, table_name, table_schema = current_schema() FROM information_schema.tables "
            "WHERE table_catalog IN (current_database(), 'temp') ORDER BY ALL"
        )
        return [
            exp.table_(name, None if is_current else schema).sql("duckdb")
            for schema, name, is_current in rows
        ]

    def exists(self, table: exp.Table) -> bool:
        def named(column: str, name: str) -> Sql:
            return b.equal(b.call("LOWER", b.column(column)), b.call("LOWER", b.text(name)))

        here = b.verbatim("table_catalog IN (current_database(), 'temp')")
        place = [b.verbatim("table_schema = current_schema()"), here]
        if table.catalog:
            place = [named("table_schema", table.db), named("table_catalog", table.catalog)]
        elif table.db:
            place = [
                b.any_of(
                    [b.all_of([named("table_schema", table.db), here]), named("table_catalog", table.db)]
                )
            ]
        where = b.all_of([named("table_name", table.name), *place])
        return bool(self.fetch(b.select([b.integer(1)], exp.table_("tables", "information_schema"), where)))

    def estimate_rows(self, relation: Relation) -> int:
        nodes = json.loads(self.fetch(f"EXPLAIN (FORMAT json) {self.render(relation.select())}")[0][1])
        while nodes:
            if rows := int(nodes[0].get("extra_info", {}).get("Estimated Cardinality", 0)):
                return rows
            nodes = nodes[0].get("children")
        return 0

    def key(self, relation: Relation) -> list[str]:
        if relation.table is None:
            return []
        return [row[0] for row in self.fetch(exp.Describe(this=relation.table)) if row[3] == "PRI"]

    @contextmanager
    def transaction(self, read_only: bool = False) -> Iterator[None]:
        # A second BEGIN would abort a transaction that the user has open on their own connection.
        if self.fetch("SELECT txid_current()") == self.fetch("SELECT txid_current()"):
            yield
            return
        self.fetch("BEGIN")
        try:
            yield
        except BaseException:
            self.fetch("ROLLBACK")
            raise
        self.fetch("COMMIT")

    @contextmanager
    def scan(self, frame: Frame) -> Iterator[Scan]:
        scan = _KernelScan(frame, self)
        try:
            yield scan
        finally:
            scan.lanes.close()

    def cancel(self) -> None:
        self.connection.interrupt()

    def close(self) -> None:
        if self._owns_connection:
            self.connection.close()


class _KernelScan(Scan):
    def __init__(self, frame: Frame, engine: DuckDBEngine) -> None:
        super().__init__(frame, engine.fetch)
        self.engine, self.lanes = engine, Lanes(engine.memory_budget)
        self._small: bool | None = None

    def _evaluate(self, requests: Requests, keep: bool) -> list[Any]:
        if "numba" not in sys.modules and any(request.compiled for request in requests) and self._is_small():
            return super()._evaluate(requests, keep)
        if self.lanes.holds(requests):
            return self.lanes.replay(requests)
        frame = self.frame
        expected = self.engine.estimate_rows(frame.relation) if progress.is_watched() else 0
        with self.engine.batches(frame.doubles(), block_rows(len(frame.inputs))) as batches:
            return self.lanes.stream(
                batches, requests, keep, lambda rows: self.report(rows / expected if expected else None)
            )

    def _is_small(self) -> bool:
        if self._small is None:
            width = len(self.frame.inputs)
            most = SMALL_CELLS // width
            self._small = width <= SMALL_WIDTH and self.engine.count(self.frame.relation, most) < most
        return self._small


def _kind(type_id: str) -> Kind:
    if type_id.startswith(("date", "time")):
        return "time"
    return next((kind for kind, ids in _KINDS.items() if type_id in ids.split()), "other")
