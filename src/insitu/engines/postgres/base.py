"""What is the same whether statements go through a socket or through PL/Python: the catalogue, and scans."""

import json
import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlglot import exp

from insitu.engines.engine import Engine
from insitu.engines.scan import Scan
from insitu.records import to_json
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.dialects import POSTGRES
from insitu.sql.frame import Frame
from insitu.sql.relation import Kind, Relation, Schema
from insitu.sql.settings import local_settings

BOOL, INT8, INT2, INT4, TEXT = 16, 20, 21, 23, 25
FLOAT4, FLOAT8, VARCHAR, NUMERIC, UUID = 700, 701, 1043, 1700, 2950
DATE, TIMESTAMP, TIMESTAMPTZ = 1082, 1114, 1184

_KINDS: dict[int, Kind] = {
    BOOL: "boolean",
    **dict.fromkeys((INT2, INT4, INT8), "integer"),
    **dict.fromkeys((FLOAT4, FLOAT8, NUMERIC), "number"),
    **dict.fromkeys((TEXT, VARCHAR, UUID), "text"),
    **dict.fromkeys((DATE, TIMESTAMP, TIMESTAMPTZ), "time"),
}
_CATEGORIES: dict[str, Kind] = {"S": "text", "E": "text", "D": "time"}

_TABLES = """
SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition
  AND n.nspname NOT IN ('pg_catalog', 'information_schema') AND NOT pg_is_other_temp_schema(n.oid)
  AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')
ORDER BY 1"""
_KEY = """
SELECT a.attname::text FROM pg_index i JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = ANY (i.indkey)
WHERE i.indisprimary AND i.indrelid = {table} ORDER BY a.attnum"""


class PostgresEngine(Engine):
    dialect = POSTGRES
    memory_budget = 1 << 30

    @abstractmethod
    def _columns(self, sql: str) -> Sequence[tuple[str, int]]:
        """The name and type of each column of a query."""

    @abstractmethod
    def feed_rows(self, query: Sql) -> None:
        """Run a query whose rows are packed inputs, and feed them to the started kernels."""

    @contextmanager
    def sessions(self, table: exp.Table) -> Iterator[list["PostgresEngine"]]:
        """This session, and any others that can read the table in the same snapshot."""
        yield [self]

    def query(self, template: str, **values: Sql) -> Sequence[Any]:
        """Fetch one of our own statements, with trees in its named places."""
        return self.fetch(template.format_map({name: self.render(value) for name, value in values.items()}))

    def oid(self, table: exp.Table) -> Sql:
        return b.call("TO_REGCLASS", b.text(self.render(table)))

    def schema(self, relation: Relation) -> Schema:
        columns, kinds = self._columns(self.render(relation.select(limit=0))), dict(_KINDS)
        if unusual := {oid for _, oid in columns if oid not in kinds}:
            types = exp.Tuple(expressions=[b.integer(oid) for oid in unusual])
            found = self.query(
                "SELECT oid::int8, typbasetype::int8, typcategory::text FROM pg_type WHERE oid IN {types}",
                types=types,
            )
            kinds |= {
                oid: _KINDS.get(base) or _CATEGORIES.get(category, "other") for oid, base, category in found
            }
        return {name: kinds[oid] for name, oid in columns}

    def tables(self) -> list[str]:
        return [name for (name,) in self.fetch(_TABLES)]

    def exists(self, table: exp.Table) -> bool:
        return bool(self.fetch(b.select([b.is_known(self.oid(table))]))[0][0])

    def key(self, relation: Relation) -> list[str]:
        return (
            [name for (name,) in self.query(_KEY, table=self.oid(relation.table))] if relation.table else []
        )

    def _plan(self, query: Sql) -> Any:
        plan = self.fetch(f"EXPLAIN (FORMAT json) {self.render(query)}")[0][0]
        return (json.loads(plan) if isinstance(plan, str) else plan)[0]["Plan"]

    def estimate_rows(self, relation: Relation) -> int:
        return int(self._plan(relation.select())["Plan Rows"])

    def estimate_cost(self, relation: Relation) -> float:
        return float(self._plan(relation.select())["Total Cost"])

    @property
    def runs_kernels(self) -> bool:
        return not self.why_not_inside()

    def create_table(self, table: exp.Table, query: Sql, replace: bool = False) -> None:
        """The planner overrates the cost of taking a row from a worker, and would score in one process."""
        with self.transaction(), local_settings(self.fetch, {"parallel_tuple_cost": "0.02"}):
            super().create_table(table, query, replace)

    def _replace_table(self, table: exp.Table, query: Sql) -> None:
        """The query may read the old table, so the new one is made beside it first."""
        schema = self.query(
            "SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = {t}", t=self.oid(table)
        )
        draft = exp.Table(this=b.identifier(f"insitu_{os.urandom(6).hex()}"), db=b.verbatim(schema[0][0]))
        self.fetch(exp.Create(this=draft, kind="TABLE", expression=query))
        self.query("DROP TABLE {old}", old=table)
        self.query("ALTER TABLE {draft} RENAME TO {name}", draft=draft, name=table.this)

    @contextmanager
    def scan(self, frame: Frame) -> Iterator[Scan]:
        if not self.runs_kernels:
            yield Scan(frame, self.fetch)
        else:
            from insitu.engines.postgres.blocks import scan_blocks

            with scan_blocks(self, frame) as scan:
                yield scan

    def fit_inside(self, algorithm: str, relation: Relation, options: dict[str, Any]) -> str:
        texts = {
            "name": algorithm,
            "rows": self.render(relation.select()),
            "options": to_json(options).decode(),
        }
        with self.transaction(read_only=True):
            arguments = {name: b.text(text) for name, text in texts.items()}
            return str(
                self.query("SELECT insitu.fit({name}, {rows}, {options}::jsonb)::text", **arguments)[0][0]
            )


def packed_inputs(frame: Frame) -> list[Sql]:
    """Every input as a double that is never NULL, so that all rows have the same layout."""
    return [POSTGRES.nan_for_null(b.double(value)) for value in frame.inputs]
