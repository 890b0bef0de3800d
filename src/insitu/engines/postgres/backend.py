"""PostgreSQL from inside one of its own backends, through PL/Python, with the caller's rights."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from insitu import limits
from insitu.engines.engine import Result
from insitu.engines.postgres.base import PostgresEngine
from insitu.errors import EngineError
from insitu.sql.build import Sql
from insitu.sql.relation import Relation
from insitu.summaries.request import Row

QUERY_CANCELED = "57014"
_QUERY = re.compile(r"\s*(\(|SELECT\b|WITH\b)")


class BackendEngine(PostgresEngine):
    """In a STABLE routine, every statement sees the caller's snapshot, and fits run here.

    In a VOLATILE one, statements may write but each has its own snapshot, so fits go through `insitu.fit`.
    """

    default_mode = "local"

    def __init__(self, plpy: Any, feed: Callable[[Any], None], stable: bool) -> None:
        self._plpy, self._feed, self.embedded = plpy, feed, stable

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except self._plpy.SPIError as error:
            if getattr(error, "sqlstate", None) == QUERY_CANCELED:
                raise
            message = str(error).removeprefix("plpy.Error: ")
            raise limits.refusal_in(message) or EngineError(message) from None

    def _run(self, sql: str) -> Result:
        with self._translated():
            result = self._plpy.execute(sql)
            try:
                names = result.colnames()
            except self._plpy.Error:
                return Result([], [])
            if len(set(names)) < len(names):
                raise EngineError(f"The columns of a result need different names here, but are {names}.")
            return Result(names, [tuple(row.values()) for row in result])

    def fetch(self, query: Sql | str) -> Sequence[Row]:
        """PL/Python gives a row as a dict, so a query's columns are renamed: aggregates share their names."""
        sql = self.render(query)
        if _QUERY.match(sql) and (names := self._names(sql)) and len(set(names)) < len(names):
            sql = f"SELECT * FROM ({sql}\n) AS renamed({', '.join(f'c{i}' for i in range(len(names)))})"
        return self._run(sql).rows

    def _names(self, sql: str) -> list[str]:
        return [name for name, _ in self._columns(f"SELECT * FROM ({sql}\n) AS unnamed LIMIT 0")]

    def _columns(self, sql: str) -> Sequence[tuple[str, int]]:
        with self._translated():
            result = self._plpy.execute(sql)
        return list(zip(result.colnames(), result.coltypes(), strict=True))

    def feed_rows(self, query: Sql) -> None:
        with self._translated():
            cursor = self._plpy.cursor(self.render(query))
            self._feed(cursor.fetch)
            cursor.close()

    def estimate_rows(self, relation: Relation) -> int:
        """A STABLE routine may not EXPLAIN."""
        return 0 if self.embedded else super().estimate_rows(relation)

    @contextmanager
    def transaction(self, read_only: bool = False) -> Iterator[None]:
        """A routine is always inside its caller's transaction."""
        yield

    def batches(self, query: Sql | str) -> NoReturn:
        raise EngineError("Rows cannot be exported from inside the database.")

    def why_not_inside(self) -> None:
        return None

    def cancel(self) -> None:
        """The server cancels its own statements."""

    def close(self) -> None:
        """The session is the caller's."""
