"""What the rest of insitu needs from a database."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from sqlglot import exp

from insitu.engines.scan import Scan
from insitu.errors import EngineError
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.dialects import Dialect
from insitu.sql.frame import Frame
from insitu.sql.relation import Relation, Schema
from insitu.summaries.request import Row

if TYPE_CHECKING:
    import pyarrow as pa


class Result(NamedTuple):
    names: list[str]
    rows: Sequence[Row]


class Sharing(NamedTuple):
    """How many cores a pass would use, by each evaluator."""

    by_sql: int = 1
    by_kernels: int = 1
    by_pages: bool = True
    """Whether kernels get whole blocks at a time, and not row after row."""


class Engine(ABC):
    dialect: Dialect
    embedded = False
    """Whether the database runs in the caller's process, so that nothing can leave it."""
    default_mode: Literal["local", "hybrid"] = "hybrid"
    memory_budget = 0
    """Bytes that a fit may keep between passes."""

    allows_rows_out = False
    """Whether `auto` may choose `cloud`."""

    @property
    def address(self) -> object:
        """The same for all connections to one database, which share what has been measured of it."""
        return id(self)

    @property
    def runs_kernels(self) -> bool:
        return True

    def lacks(self) -> set[str]:
        """Which of "kernels", "algorithms" and "numba" the database would first have to load."""
        return set()

    def sharing(self, relation: Relation) -> Sharing:
        return Sharing()

    def estimate_cost(self, relation: Relation) -> float:
        """The planner's measure of the work of reading the relation."""
        return self.estimate_rows(relation) / 50

    @property
    def bytes_out(self) -> int:
        """What has left the database through this engine so far."""
        return 0

    def fetch(self, query: Sql | str) -> Sequence[Row]:
        """Run one statement, and return its rows if it has any."""
        return self._run(self.render(query)).rows

    def execute(self, statement: str) -> Result:
        """Run a statement of the user's own, which may change the session."""
        return self._run(statement)

    @abstractmethod
    def _run(self, sql: str) -> Result: ...

    def render(self, query: Sql | str) -> str:
        return query if isinstance(query, str) else self.dialect.render(query)

    @abstractmethod
    def batches(self, query: Sql | str) -> AbstractContextManager["pa.RecordBatchReader"]:
        """Stream a query's rows to the caller."""

    def inputs(self, frame: Frame) -> AbstractContextManager["pa.RecordBatchReader"]:
        """Stream a frame's inputs to the caller, as `Frame.doubles` names them."""
        return self.batches(frame.doubles())

    @abstractmethod
    def schema(self, relation: Relation) -> Schema: ...

    @abstractmethod
    def tables(self) -> list[str]:
        """The tables and views that the user can read, as `Database.table` takes them."""

    @abstractmethod
    def exists(self, table: exp.Table) -> bool: ...

    @abstractmethod
    def estimate_rows(self, relation: Relation) -> int:
        """A guess that reads no rows."""

    def key(self, relation: Relation) -> list[str]:
        """The columns of the declared primary key."""
        return []

    @abstractmethod
    def transaction(self, read_only: bool = False) -> AbstractContextManager[None]:
        """One snapshot, whose writes happen all or not at all. Inside another, it is part of that one."""

    @contextmanager
    def scan(self, frame: Frame) -> Iterator[Scan]:
        """Passes over a frame. Call it inside a transaction."""
        yield Scan(frame, self.fetch)

    def create_table(self, table: exp.Table, query: Sql, replace: bool = False) -> None:
        with self.transaction():
            if not self.exists(table):
                self.fetch(exp.Create(this=table, kind="TABLE", expression=query))
            elif replace:
                self._replace_table(table, query)
            else:
                name = self.render(table)
                raise EngineError(
                    f"The table {name} already exists. Pass replace=True (--replace) to overwrite it."
                )

    def _replace_table(self, table: exp.Table, query: Sql) -> None:
        self.fetch(exp.Create(this=table, kind="TABLE", expression=query, replace=True))

    def count(self, relation: Relation, most: int | None = None) -> int:
        rows = relation.select([b.alias(b.integer(1), "one")], most)
        return int(self.fetch(b.select([b.count_rows()], rows))[0][0])

    @abstractmethod
    def cancel(self) -> None:
        """Stop whatever is running. Safe to call from another thread."""

    @abstractmethod
    def close(self) -> None: ...

    def fit_inside(self, algorithm: str, relation: Relation, options: dict[str, Any]) -> str:
        """Run a whole fit in the database, and return the model as JSON."""
        raise EngineError(self.why_not_inside())

    def why_not_inside(self) -> str | None:
        """What stands in the way of `fit_inside`, if anything."""
        return "This engine cannot solve a model by itself. Use mode='hybrid'."
