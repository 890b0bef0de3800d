"""A lazy table: a query and the engine that can run it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from insitu.engines.engine import Engine
from insitu.errors import ColumnError, did_you_mean
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.relation import Relation, Schema, table_named

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from insitu.tables.describe import Description


class Table:
    """Rows in a database or a file. Nothing is read until a method needs it."""

    def __init__(self, engine: Engine, relation: Relation, notes: Sequence[str] = ()) -> None:
        self.engine, self.relation = engine, relation
        self.notes = tuple(notes)
        """What was skipped or assumed on the way to this table."""

    @cached_property
    def schema(self) -> Schema:
        """Each column's kind: integer, number, boolean, text, time or other."""
        return self.engine.schema(self.relation)

    @property
    def columns(self) -> list[str]:
        return list(self.schema)

    @property
    def sql(self) -> str:
        """The query that gives this table."""
        return self.engine.render(self.relation.select())

    def column(self, name: str) -> str:
        """The column that `name` means: itself, or the only one that differs by case or outer spaces."""
        if name in self.schema:
            return name
        alike = [known for known in self.schema if known.strip().casefold() == str(name).strip().casefold()]
        if len(alike) != 1:
            raise ColumnError(f"There is no column {name!r}. {did_you_mean(str(name), self.schema)}")
        return alike[0]

    def count(self) -> int:
        with self.engine.transaction():
            return self.engine.count(self.relation)

    def where(self, condition: str) -> "Table":
        """The rows that meet an SQL condition, in the engine's own dialect."""
        return Table(self.engine, self.relation.where(condition), self.notes)

    def select(self, *columns: str) -> "Table":
        names = ", ".join(self.engine.render(b.column(self.column(name))) for name in columns)
        return Table(self.engine, replace(self.relation, columns=names), self.notes)

    def limit(self, rows: int) -> "Table":
        return self.derive(self.relation.select(limit=rows))

    def derive(self, query: Sql) -> "Table":
        """The table that a query on the same engine gives."""
        return Table(self.engine, Relation(self.engine.render(query)), self.notes)

    def describe(self) -> "Description":
        """Each column's kind, missing values, and range and spread or commonest levels."""
        from insitu.tables.describe import describe

        return describe(self)

    def split(
        self,
        test_size: float = 0.25,
        random_state: int = 0,
        key: str | Sequence[str] | None = None,
        stratify: str | None = None,
    ) -> tuple["Table", "Table"]:
        """Training and test tables, by a repeatable hash of `key`, the primary key, or the whole row."""
        from insitu.tables.splits import split

        return split(self, test_size, random_state, key, stratify)

    def folds(
        self,
        k: int = 5,
        random_state: int = 0,
        key: str | Sequence[str] | None = None,
        stratify: str | None = None,
    ) -> list[tuple["Table", "Table"]]:
        """The `k` pairs of training and test tables that cross-validation uses."""
        from insitu.tables.splits import folds

        return folds(self, k, random_state, key, stratify)

    def save(self, name: str, replace: bool = False) -> "Table":
        """Store the rows as a new table in the same database, without moving them out of it."""
        table = table_named(name, self.engine.dialect)
        self.engine.create_table(table, self.relation.select(), replace)
        return Table(self.engine, Relation(table))

    def write(self, path: str | Path, replace: bool = False) -> None:
        """Write a CSV, TSV, Parquet or JSON Lines file, as the name says."""
        from insitu.tables.write import write

        write(self, path, replace)

    def rows(self) -> list[tuple[object, ...]]:
        with self.engine.transaction():
            return list(self.engine.fetch(self.relation.select()))

    def to_arrow(self) -> "pa.Table":
        with self.engine.batches(self.relation.select()) as reader:
            return reader.read_all()

    def to_pandas(self) -> "pd.DataFrame":
        return self.to_arrow().to_pandas()

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}: {kind}" for name, kind in list(self.schema.items())[:20])
        more = f", and {len(self.schema) - 20:,} more" if len(self.schema) > 20 else ""
        return f"<Table in {self.engine.dialect.name} ({shown}{more})>"
