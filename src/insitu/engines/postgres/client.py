"""PostgreSQL over a socket. It keeps no state in a session, so it works through a transaction pooler."""

import logging
import os
import re
import selectors
import socket
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import ExecStatus, TransactionStatus
from sqlglot import exp

from insitu import limits, progress
from insitu.engines.engine import Result, Sharing
from insitu.engines.postgres.base import PostgresEngine
from insitu.errors import EngineError, InsituError, ParameterError
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.frame import Frame
from insitu.sql.relation import Relation
from insitu.version import __version__

if TYPE_CHECKING:
    import pyarrow as pa

# JIT compilation takes longer than it saves on queries with hundreds of aggregates.
_SETTINGS = "SET LOCAL jit = off; SET LOCAL extra_float_digits = 3; SET LOCAL cursor_tuple_fraction = 1"
_READ_ONLY = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# Routines that anyone but a superuser could have written are never called.
_ROUTINES = """
SELECT has_schema_privilege(n.oid, 'USAGE') AND has_function_privilege(p.oid, 'EXECUTE')
FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace JOIN pg_language l ON l.oid = p.prolang
WHERE n.nspname = 'insitu' AND p.proname = 'version' AND l.lanname = 'plpython3u'
  AND (SELECT rolsuper FROM pg_roles WHERE oid = n.nspowner)"""
# How long a fit waits for an extra session, which a full pool may never give.
JOIN_SECONDS = 2
CHUNK_BYTES = 2 << 20


class ClientEngine(PostgresEngine):
    def __init__(self, url: str, connections: int = 2) -> None:
        if not 1 <= connections <= 64:
            raise ParameterError(f"connections must be from 1 to 64, not {connections!r}.")
        try:
            self._settings: dict[str, Any] = {
                "connect_timeout": 10,
                "application_name": "insitu",
            } | conninfo_to_dict(url)
        except psycopg.Error:
            # libpq's own message would repeat the URL, password and all.
            raise EngineError(
                "The URL is not of the form postgresql://user:password@host:port/database."
            ) from None
        if "@" in str(self._settings.get("host", "")) + str(self._settings.get("dbname", "")) + str(
            self._settings.get("port", "")
        ):
            raise EngineError("The URL has a stray @. In a password, write @ as %40, / as %2F and ? as %3F.")
        self._url, self._most_sessions = url, connections
        self._others: list[ClientEngine] = []
        self._received = self._depth = 0
        self._uses_routines = False
        self._is_personal = False
        """Whether the user's own statements may have left settings or temporary tables in this session."""
        self.connection = self._connect()

    def _connect(self) -> "psycopg.Connection[Any]":
        with self.translated("Cannot connect to PostgreSQL: "):
            settings: dict[str, Any] = self._settings | {"client_encoding": "utf8"}
            connection = psycopg.connect(**settings, autocommit=True, prepare_threshold=None)
        if connection.info.parameter_status("standard_conforming_strings") == "off":
            connection.execute("SET standard_conforming_strings = on")
        return connection

    @contextmanager
    def translated(self, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            message = error.diag.message_primary or str(error).strip().split("\n")[0]
            message = message.removeprefix("plpy.Error: ")
            if error.diag.message_hint:
                message += f". {error.diag.message_hint}"
            if not prefix and self.connection.closed:
                prefix = "The connection to PostgreSQL was lost: "
            if password := self._settings.get("password"):
                message = re.sub(rf"(?<!\w){re.escape(str(password))}(?!\w)", "***", message)
            raise limits.refusal_in(message) or _error_kind(error)(prefix + message) from None

    @property
    def bytes_out(self) -> int:
        return self._received + sum(other.bytes_out for other in self._others)

    def _cursor(self, sql: str) -> "psycopg.Cursor[Any]":
        if self.connection.closed and not self._is_personal and not self._depth:
            self.connection = self._connect()
        with self.translated():
            cursor = self.connection.execute(sql.encode())
        self._received += _size_on_the_wire(cursor)
        return cursor

    def _run(self, sql: str) -> Result:
        self._is_personal |= "set_config" in sql.lower() and not self._depth
        cursor = self._cursor(sql)
        names = [column.name for column in cursor.description or ()]
        with self.translated():
            return Result(names, cursor.fetchall() if names else [])

    def execute(self, statement: str) -> Result:
        self._is_personal |= bool(re.search(r"(?i)\b(set|begin|start|temp|temporary|do|call)\b", statement))
        return self._run(statement)

    def description(self, sql: str) -> Sequence[psycopg.Column]:
        with self.transaction(read_only=True):
            return self._cursor(sql).description or []

    def _columns(self, sql: str) -> Sequence[tuple[str, int]]:
        return [(column.name, column.type_code) for column in self.description(sql)]

    @contextmanager
    def transaction(self, read_only: bool = False) -> Iterator[None]:
        is_outermost = (
            self.connection.closed or self.connection.info.transaction_status == TransactionStatus.IDLE
        )
        if not self._depth:
            self._cursor(
                f"{_READ_ONLY if read_only else 'BEGIN'}; {_SETTINGS}" if is_outermost else _SETTINGS
            )
        is_outermost &= not self._depth
        self._depth += 1
        try:
            yield
            if is_outermost:
                self._cursor("COMMIT")
        except BaseException:
            if is_outermost:
                self._recover()
            raise
        finally:
            self._depth -= 1

    def _recover(self) -> None:
        """Roll back, and free any rows that the routines were keeping."""
        try:
            self.connection.execute("ROLLBACK")
            if self._uses_routines:
                self.connection.execute("SELECT insitu.release()")
        except psycopg.Error:
            self.connection.close()

    def batches(self, query: Sql | str) -> AbstractContextManager["pa.RecordBatchReader"]:
        from insitu.engines.postgres.export import export_rows

        return export_rows(self, self.render(query))

    def inputs(self, frame: Frame) -> AbstractContextManager["pa.RecordBatchReader"]:
        from insitu.engines.postgres.export import export_inputs

        return export_inputs(self, frame)

    @contextmanager
    def copying(self, sql: str, options: str) -> Iterator[Iterator[bytes]]:
        """The output of `COPY ... TO STDOUT`, in chunks of whole rows."""
        with self.transaction(read_only=True), self.translated():
            self._cursor("SET LOCAL DateStyle = ISO")
            with self.connection.cursor().copy(f"COPY ({sql}\n) TO STDOUT ({options})".encode()):
                yield self._copied()

    def _copied(self) -> Iterator[bytes]:
        """Straight from libpq, since psycopg's own iterator takes 4 µs a row."""
        line, size = self.connection.pgconn, 0
        while size >= 0:
            chunk, rows = bytearray(), 0
            while size >= 0 and len(chunk) < CHUNK_BYTES:
                size, row = line.get_copy_data(1)
                if size > 0:
                    chunk += row
                    rows += 1
                elif not size:
                    self._wait()
            self._received += len(chunk) + 5 * rows
            progress.report("Copying rows")
            if chunk:
                yield bytes(chunk)
        for result in list(iter(line.get_result, None)):
            if result.status != ExecStatus.COMMAND_OK:
                raise psycopg.errors.error_from_result(result)

    def _wait(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self.connection.fileno(), selectors.EVENT_READ)
            while not selector.select(0.1):
                progress.report("Copying rows")
        self.connection.pgconn.consume_input()

    def feed_rows(self, query: Sql) -> None:
        self.query("DECLARE insitu_rows NO SCROLL CURSOR FOR {rows}", rows=query)
        self.fetch("SELECT insitu.feed_rows()")
        self.fetch("CLOSE insitu_rows")

    @cached_property
    def _obstacle(self) -> str | None:
        may_execute = self.fetch(_ROUTINES)
        if not may_execute:
            return "insitu's routines are not installed in this database. A superuser can run: insitu install URL"
        if not may_execute[0][0]:
            return (
                "This role may not use insitu's routines. A superuser can run: GRANT insitu_user TO the_role"
            )
        if (version := self.fetch("SELECT insitu.version()")[0][0]) != __version__:
            obstacle = (
                f"The routines in this database are at version {version}, and this is insitu {__version__}. "
                "Give the server's Python the same version, and run: insitu install URL"
            )
            logging.getLogger("insitu").warning("%s. Until then, fits use plain SQL.", obstacle)
            return obstacle
        self._uses_routines = True
        return None

    @property
    def address(self) -> object:
        return tuple(str(self._settings.get(name)) for name in ("host", "port", "dbname", "user"))

    def lacks(self) -> set[str]:
        return set(self.fetch("SELECT insitu.lacks()")[0][0]) if self.runs_kernels else set()

    def sharing(self, relation: Relation) -> Sharing:
        """SQL cannot tell how many cores the server has, so a parallel plan counts for two."""
        from insitu.engines.postgres.blocks import PAGES_WORTH_SHARING, count_pages

        pages, partitions = count_pages(self, relation)
        is_shared = pages * partitions >= PAGES_WORTH_SHARING and not self._is_personal
        plan = self._plan(b.select([b.call("SUM", b.integer(k)) for k in range(30)], relation.select()))
        return Sharing(1 + ("Gather" in str(plan)), self._most_sessions if is_shared else 1, bool(pages))

    def why_not_inside(self) -> str | None:
        return self._obstacle

    @contextmanager
    def sessions(self, table: exp.Table) -> Iterator[list[PostgresEngine]]:
        if self._is_personal or self._most_sessions == 1:
            yield [self]
            return
        snapshot = self.render(b.text(self.fetch("SELECT pg_export_snapshot()")[0][0]))
        # With a timeout, since a writer that is queued behind this session's lock would block the other for good.
        join = f"{_READ_ONLY}; SET TRANSACTION SNAPSHOT {snapshot}; {_SETTINGS}; SET LOCAL lock_timeout = '200ms'; "
        join += self.render(b.select([b.integer(1)], table, limit=0))
        try:
            joined = self._join(join)
            yield [self, *joined]
            for other in joined:
                other.fetch("COMMIT")
        except BaseException:
            self._dismiss(self._others)
            raise

    def _join(self, statement: str) -> list["ClientEngine"]:
        """Extra sessions only add speed, so a fit goes on without those that the server will not give."""
        with suppress(EngineError):
            while len(self._others) < self._most_sessions - 1:
                self._others.append(ClientEngine(self._url, 1))
        with ThreadPoolExecutor(max(len(self._others), 1)) as pool:
            attempts = {other: pool.submit(other.fetch, statement) for other in self._others}
            ready = wait(attempts.values(), JOIN_SECONDS).done
            late = [other for other, attempt in attempts.items() if attempt not in ready]
            for other in late:
                other.hang_up()
        self._dismiss([other for other, attempt in attempts.items() if other in late or attempt.exception()])
        if late:
            self._most_sessions = 1 + len(self._others)
        return list(self._others)

    def hang_up(self) -> None:
        """Wake a thread that waits on this connection, even if a pooler has given it no server yet."""
        with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(self.connection.fileno())) as line:
            line.shutdown(socket.SHUT_RDWR)

    def _dismiss(self, others: Sequence["ClientEngine"]) -> None:
        for other in list(others):
            self._received += other.bytes_out
            self._others.remove(other)
            other.close()

    def cancel(self) -> None:
        for engine in [self, *self._others]:
            with suppress(psycopg.Error):
                engine.connection.cancel_safe(timeout=5)

    def close(self) -> None:
        self._dismiss(self._others)
        self.connection.close()

    def __repr__(self) -> str:
        return f"<PostgreSQL database {self._settings.get('dbname', '')!r}>"


def _error_kind(error: psycopg.Error) -> type[InsituError]:
    """The routines name the class of their error in its detail, so that `local` raises what `hybrid` would."""
    kinds = {f"insitu.{kind.__name__}": kind for kind in InsituError.__subclasses__()}
    return kinds.get(error.diag.message_detail or "", EngineError)


def _size_on_the_wire(cursor: "psycopg.Cursor[Any]") -> int:
    """The bytes of the protocol's messages for a result: its description, its rows and its ending."""
    result = cursor.pgresult
    if result is None:
        return 0
    fields, rows = range(result.nfields), range(result.ntuples)
    described = sum(len(result.fname(j) or b"") + 19 for j in fields) + 7 * bool(fields)
    values = sum(len(result.get_value(i, j) or b"") for i in rows for j in fields)
    return described + values + len(rows) * (7 + 4 * len(fields)) + len(result.command_status or b"") + 12
