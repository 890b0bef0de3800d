"""The way in. A statement that is not ours goes to the engine untouched, and loads no more of the language."""

from insitu.engines.engine import Engine
from insitu.errors import ParameterError
from insitu.language.outcome import Outcome
from insitu.language.script import Statement, statements
from insitu.sql.relation import Relation
from insitu.tables.table import Table


def run_script(engine: Engine, script: str) -> Outcome:
    """Run each statement in turn, and return what the last one gave."""
    *earlier, last = _some_statements(engine, script)
    for statement in earlier:
        rows = run(engine, statement).rows
        if rows is not None and statement.is_query:
            engine.execute(rows.sql)  # it may call a function for its effect
    return run(engine, last)


def run_query(engine: Engine, text: str) -> Table:
    """As `run`, for one statement that must not write."""
    return run(engine, only_statement(engine, text), may_write=False).table


def run(engine: Engine, statement: Statement, may_write: bool = True) -> Outcome:
    if statement.may_mine:
        from insitu.language.mining import Miner

        return Miner(engine, statement, may_write).run()
    return run_plain(engine, statement, statement.text, may_write)


def run_plain(engine: Engine, statement: Statement, sql: str, may_write: bool) -> Outcome:
    """Hand the engine `sql`, which is the statement with nothing of ours left in it."""
    if statement.is_query:
        return Outcome(engine, Table(engine, Relation.of_query(sql, engine.dialect)))
    if not may_write:
        raise not_a_query()
    names, rows = engine.execute(sql)
    # DuckDB answers every statement with a table.
    if names == ["Count"] and rows and "returning" not in statement.skeleton.lower():
        return Outcome(engine, done=f"{statement.verb}: {rows[0][0]:,} row{'s' * (rows[0][0] != 1)}.")
    if names in ([], ["Count"], ["Success"]) and not rows:
        return Outcome(engine)
    from insitu.language.constants import constant_rows

    return Outcome.of(engine, constant_rows(engine.dialect, names, rows), is_text=statement.verb == "EXPLAIN")


def not_a_query() -> ParameterError:
    return ParameterError(
        "Only a query can be given here, such as SELECT ... FROM ..., and one that writes nothing."
    )


def only_statement(engine: Engine, text: str) -> Statement:
    first, *others = _some_statements(engine, text)
    if others:
        raise others[0].error(0, "expected just one statement")
    return first


def _some_statements(engine: Engine, script: str) -> list[Statement]:
    if not isinstance(script, str):
        raise ParameterError(f"A statement must be text, not a {type(script).__name__}.")
    if found := statements(script, engine.dialect):
        return found
    raise ParameterError("There is no statement to run.")
