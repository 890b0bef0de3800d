"""`insitu sql SOURCE`: one statement, a script, or the shell."""

import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from sqlglot import exp

from insitu.cli.flags import Json, Replace, taking
from insitu.cli.source import FILE_FLAGS, Source, file_options, opened
from insitu.cli.terminal import note, print_json, print_rows, progress_bar
from insitu.database import Database, connect, is_database
from insitu.errors import FileError, InsituError, ParameterError, StatementError, listing
from insitu.language.outcome import Outcome
from insitu.language.run import run
from insitu.language.script import Statement, statements
from insitu.output import check_writable
from insitu.reports.blocks import printable
from insitu.sql import build as b
from insitu.tables.table import Table

SHOWN_ROWS = 100

_STORES = re.compile(
    r"(?is)(create|insert|update|delete|merge|alter|drop)\b|(select|with)\b.*(?<!\.)\binto\b|"
    r"describe\s+classification\s+rules\s+(into|from)\b"
)


@taking(last=FILE_FLAGS)
def sql(
    source: Source,
    statement: Annotated[
        str | None,
        typer.Argument(
            help="SQL, or a .sql file. With neither: standard input, or on a terminal, the shell."
        ),
    ] = None,
    script: Annotated[
        Path | None, typer.Option("--file", "-f", help="Run the statements in this file.")
    ] = None,
    read: Annotated[
        list[str] | None, typer.Option(help="Also read this file, as a temporary table. May be repeated.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the last statement's rows to this file.")
    ] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Open a DuckDB file for reading.")] = False,
    replace: Replace = False,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Run SQL, with MATE BY, DESCRIBE CLASSIFICATION RULES, CREATE MODEL and PREDICT.

    A file is a table named after its stem.
    """
    text = _script(statement, script)
    if text is None and (output or as_json):
        raise ParameterError("--output and --json need a statement or a script.")
    if output:
        check_writable(output, replace)
    if read_only and ("://" in source or not is_database(source)):
        raise ParameterError("--read-only is for DuckDB files.")
    if not is_database(source):
        with opened(source, dict.fromkeys(("table", "query", "where")) | flags) as table:
            database = Database(table.engine)
            if table.relation.table and table.relation.table.name == "data" and source == "example":
                database.engine.fetch("CREATE TEMPORARY VIEW example AS SELECT * FROM data")
            _session(database, source, read or [], flags, text, _Destination(output, replace, as_json))
        return
    if (options := file_options(flags)) and not read:
        raise ParameterError(f"{listing(options)}: these options are for files. Name one with --read.")
    is_new = "://" not in source and not Path(source).expanduser().exists()
    if is_new and text is not None and not read and not re.search(r"(?i)\b(create|into)\b", text):
        raise FileError(f"There is no database file {source}.")
    with connect(source, read_only=read_only) as database:
        if is_new:
            note(f"Created the database {source}.")
        _session(database, source, read or [], flags, text, _Destination(output, replace, as_json))


class _Destination:
    def __init__(self, output: Path | None, replace: bool, as_json: bool) -> None:
        self.output, self.replace, self.as_json = output, replace, as_json

    def send(self, outcome: Outcome, statement: Statement, is_last: bool) -> None:
        """A file or a JSON document takes the last result alone."""
        if not (self.output or self.as_json):
            show(outcome)
            return
        _tell(outcome)
        if not is_last:
            if outcome.rows is not None and statement.is_query:
                outcome.engine.execute(outcome.rows.sql)
            return
        with outcome.engine.transaction():
            if self.output:
                _with_distinct_names(outcome.table).write(self.output, self.replace)
                note(f"Wrote {self.output}.")
            if self.as_json and (self.output or outcome.rows is None or outcome.is_stored):
                print_json(
                    {"output": str(self.output)} if self.output else {"status": outcome.done or "Done."}
                )
            elif self.as_json:
                print_rows(_with_distinct_names(outcome.table), as_json=True)


def show(outcome: Outcome) -> None:
    _tell(outcome)
    if outcome.rows is None or outcome.is_stored:
        return
    # The transaction lets a query call functions that write.
    with outcome.engine.transaction():
        if outcome.is_text:
            for row in outcome.rows.rows():
                print("\n".join(map(printable, str(row[-1]).replace("\t", " ").splitlines())))
        else:
            print_rows(_with_distinct_names(outcome.rows), most=SHOWN_ROWS)


def _tell(outcome: Outcome) -> None:
    if outcome.done:
        note(outcome.done)
    for remark in outcome.rows.notes if outcome.rows else ():
        note(f"Note: {remark}.")


def _with_distinct_names(table: Table) -> Table:
    """PostgreSQL lets a result repeat a name, as `SELECT *` over a join does. A table's columns cannot."""
    engine = table.engine
    if engine.embedded or table.relation.table:
        return table
    names = engine.execute(engine.render(table.relation.select(limit=0))).names
    if len(set(names)) == len(names):
        return table
    columns = [b.identifier(name) for name in engine.dialect.distinct_names(names)]
    renamed = exp.TableAlias(this=b.identifier("t"), columns=columns)
    return table.derive(b.select([exp.Star()], exp.Subquery(this=table.relation.select(), alias=renamed)))


def _session(
    database: Database,
    source: str,
    files: Sequence[str],
    flags: Mapping[str, Any],
    text: str | None,
    destination: _Destination,
) -> None:
    for file in files:
        if notes := database.read(file, **file_options(flags)).notes:
            note(f"Note on {file}: {'; '.join(notes)}.")
    keeping = None
    if not is_database(source):
        keeping = f"To keep them, work in a database file: insitu sql work.duckdb --read {source} ..."
    if text is None:
        from insitu.cli.shell import Shell

        Shell(database, keeping).loop()
        return
    found = statements(text, database.engine.dialect)
    if not found:
        raise ParameterError("There is no statement to run.")
    if keeping and any(_STORES.match(statement.skeleton) for statement in found):
        vanishing = f"{source} is a file, so tables and models vanish when the command ends. {keeping}"
        if len(found) == 1:
            raise ParameterError(vanishing)
        note(f"Note: {vanishing}")
    for statement in found:
        try:
            with progress_bar("Running"):
                outcome = run(database.engine, statement)
            destination.send(outcome, statement, statement is found[-1])
        except InsituError as error:
            if len(found) == 1 or isinstance(error, StatementError):
                raise
            raise type(error)(f"In the statement at line {statement.line}: {error}") from None


def _script(statement: str | None, script: Path | None) -> str | None:
    if statement is not None and script:
        raise ParameterError("Give a statement or --file, not both.")
    if statement and re.fullmatch(r"(?i)\S+\.sql", statement):
        script = Path(statement)
        statement = None
    if statement is not None or (script is None and sys.stdin.isatty()):
        return statement
    try:
        return (script.expanduser().read_bytes() if script else sys.stdin.buffer.read()).decode("utf-8-sig")
    except OSError as error:
        raise FileError(f"Cannot read {script}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise FileError(f"{script or 'Standard input'} is not UTF-8 text.") from None
