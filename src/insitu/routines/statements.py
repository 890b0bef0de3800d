"""The mining SQL, for any PostgreSQL client."""

from typing import Any

import msgspec

from insitu.engines.postgres.backend import BackendEngine
from insitu.errors import ParameterError
from insitu.language import commands
from insitu.language.mining import Miner
from insitu.language.run import only_statement
from insitu.language.run import run as run_statement
from insitu.routines import kernels
from insitu.sql import build as b


class _Writer(Miner):
    """Each statement of a routine that writes has a snapshot of its own, so trees grow in a STABLE one."""

    def tree_tables(self, command: commands.DescribeRules) -> dict[str, str]:
        script = self.engine.render(b.text(self.statement.script))
        answer = self.engine.execute(f"SELECT insitu.tree_tables({script})").rows[0][0]
        return msgspec.json.decode(answer, type=dict[str, str])


def run(plpy: Any, text: str | None, cursor: str | None) -> tuple[str]:
    """Run one statement, and open a cursor on its rows or on a line that says what it did."""
    if text is None or not cursor:
        raise ParameterError("insitu.run needs a statement, and a cursor's name that is not NULL.")
    engine = BackendEngine(plpy, kernels.feed_from, stable=False)
    statement, name = only_statement(engine, text), b.identifier(cursor)
    # An open cursor would stop the statement from dropping a table that the cursor reads.
    if engine.query("SELECT 1 FROM pg_catalog.pg_cursors WHERE name = {name}", name=b.text(cursor)):
        engine.query("CLOSE {name}", name=name)
    outcome = _Writer(engine, statement).run() if statement.may_mine else run_statement(engine, statement)
    table = outcome.table
    for note in filter(None, (outcome.done, *table.notes)):
        plpy.notice(note)
    engine.query("DECLARE {name} NO SCROLL CURSOR FOR {rows}", name=name, rows=b.verbatim(table.sql))
    return (cursor,)


def compile_statement(plpy: Any, text: str) -> str:
    engine = BackendEngine(plpy, kernels.feed_from, stable=True)
    statement = only_statement(engine, text)
    try:
        return Miner(engine, statement).plain_sql() if statement.may_mine else statement.text
    finally:
        kernels.release(plpy)


def tree_tables(plpy: Any, text: str) -> str:
    engine = BackendEngine(plpy, kernels.feed_from, stable=True)
    statement = only_statement(engine, text)
    command = commands.parse(statement)
    command = command.command if isinstance(command, commands.Explain) else command
    if not isinstance(command, commands.DescribeRules):
        raise ParameterError(
            "insitu.tree_tables takes DESCRIBE CLASSIFICATION RULES. Call insitu.run instead."
        )
    try:
        return msgspec.json.encode(Miner(engine, statement).tree_tables(command)).decode()
    finally:
        kernels.release(plpy)
