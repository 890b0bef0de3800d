"""Carrying out a statement of the mining SQL."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sqlglot import exp, parse_one
from sqlglot.errors import ParseError, SqlglotError

from insitu.engines.engine import Engine
from insitu.errors import EngineError, ParameterError
from insitu.language import commands
from insitu.language.catalogue import Catalogue
from insitu.language.compiler import Compiler
from insitu.language.constants import constant_rows
from insitu.language.flavours import flavour_of
from insitu.language.outcome import Outcome
from insitu.language.run import not_a_query, run_plain
from insitu.language.script import Statement
from insitu.language.tokens import Name, Token, spell
from insitu.sql import build as b
from insitu.sql.relation import Relation
from insitu.tables.table import Table


class Miner:
    def __init__(self, engine: Engine, statement: Statement, may_write: bool = True) -> None:
        self.engine, self.statement, self.may_write = engine, statement, may_write
        self.compiler = Compiler(engine, statement)

    def run(self) -> Outcome:
        return self._run(commands.parse(self.statement))

    def plain_sql(self, command: commands.Command | None = None) -> str:
        """The statement in the engine's own SQL. Nothing is written."""
        command = command or commands.parse(self.statement)
        if not isinstance(command, commands.Other):
            if _writes(command):
                raise ParameterError(
                    "This statement has no plain SQL, as it fits a model or stores one. Run it."
                )
            return self._run(command).table.sql
        sql, into = self._compiled(command.tokens)
        if into is None:
            return sql
        return self.engine.render(exp.Create(this=b.table(*into), kind="TABLE", expression=b.verbatim(sql)))

    def _run(self, command: commands.Command) -> Outcome:
        engine = self.engine
        if _writes(command) and not self.may_write:
            raise not_a_query()
        match command:
            case commands.Other(tokens):
                return self._other(tokens)
            case commands.Explain(explained):
                sql = self.plain_sql(explained)
                if isinstance(explained, commands.Other) and not self.compiler.operators:
                    return run_plain(engine, self.statement, self.statement.text, self.may_write)
                return Outcome.of(engine, constant_rows(engine.dialect, ["sql"], [[sql]]), is_text=True)
            case commands.ShowModels(schema):
                return Outcome(engine, Catalogue(engine, schema).listing())
            case commands.DescribeModel(name):
                columns = Catalogue(engine, name[:-1]).load(name[-1]).table().to_columns()
                rows = zip(*columns.values(), strict=True)
                return Outcome.of(engine, constant_rows(engine.dialect, list(columns), rows))
            case commands.DropModel(name, if_present):
                catalogue = Catalogue(engine, name[:-1])
                if if_present and not catalogue.holds(name[-1]):
                    return Outcome(engine, done=f"There is no model {name[-1]!r}.")
                catalogue.drop(name[-1])
                return Outcome(engine, done=f"Dropped the model {name[-1]!r}.")
            case commands.CreateModel():
                return self._create_model(command)
            case commands.DescribeRules():
                return self._describe_rules(command)

    def _compiled(self, tokens: list[Token]) -> tuple[str, Name | None]:
        """Plain SQL, and the table that INTO names."""
        self.compiler.compile(tokens)
        into = commands.take_into(self.statement, tokens) if self.compiler.operators else None
        return spell(tokens), into

    def _other(self, tokens: list[Token]) -> Outcome:
        sql, into = self._compiled(tokens)
        if not self.compiler.operators:
            return run_plain(self.engine, self.statement, self.statement.text, self.may_write)
        with self._locating_errors():
            if into is None:
                outcome = run_plain(self.engine, self.statement, sql, self.may_write)
                _ = (
                    outcome.rows and outcome.rows.schema
                )  # a mistake shows now, and not when the rows are read
                return outcome
            if not self.may_write:
                raise not_a_query()
            if self.statement.verb not in ("SELECT", "WITH"):
                raise self.statement.error(0, "expected SELECT, as the query has INTO")
            self._store([(into, sql)])
        table = Table(self.engine, Relation(b.table(*into)))
        return Outcome(self.engine, table, f"Created the table {'.'.join(into)}.", is_stored=True)

    def _create_model(self, command: commands.CreateModel) -> Outcome:
        from insitu.algorithms.registry import algorithm_named

        mode = command.options.pop("mode", "auto")
        model, spec = algorithm_named(command.algorithm).from_options(command.options)
        catalogue, name = Catalogue(self.engine, command.name[:-1]), command.name[-1]
        if command.if_absent and catalogue.holds(name):
            return Outcome(self.engine, done=f"The model {name!r} already exists, and is kept.")
        if not command.replace:
            catalogue.check_vacant(name)
        self.compiler.compile(command.query)
        if commands.take_into(self.statement, command.query):
            raise ParameterError("The query of CREATE MODEL cannot have INTO.")
        rows = Table(self.engine, Relation.of_query(spell(command.query), self.engine.dialect))
        with self._locating_errors():
            _ = rows.schema
        fitted = model.fit_spec(rows, spec, mode)
        catalogue.save(name, fitted, command.replace)
        run = fitted.run_
        done = f"Created the model {name!r}: {fitted.heading}, from {run.rows_used:,} rows"
        done += f" ({run.rows_dropped:,} dropped)." if run.rows_dropped else "."
        if left_out := fitted.design_.left_out:
            done += f" Left out: {', '.join(f'{column.name} ({column.reason})' for column in left_out)}."
        return Outcome(self.engine, done=done)

    def _describe_rules(self, command: commands.DescribeRules) -> Outcome:
        new = [name for name in (command.rules, command.nodes, command.query and command.metrics) if name]
        for name in new:
            self._check_vacant(name)
        if len({str(name).lower() if self.engine.dialect.ignores_case else name for name in new}) < len(new):
            raise ParameterError("The rules, the nodes and the metrics each need a table of their own.")
        found = self.tree_tables(command)
        named = {"metrics": command.metrics, "nodes": command.nodes, "rules": command.rules}
        self._store([(name, found[role]) for role, name in named.items() if name and role in found])
        rules = found["rules"]
        if command.rules:
            stored = b.select([exp.Star()], b.table(*command.rules))
            rules = self.engine.render(stored.order_by(b.column("rule"), copy=False))
        done = f"Created {', '.join('.'.join(name) for name in new)}." if new else ""
        notes = [found["note"]] if "note" in found else []
        return Outcome(self.engine, Table(self.engine, Relation(rules), notes), done)

    def tree_tables(self, command: commands.DescribeRules) -> dict[str, str]:
        """The part of DESCRIBE CLASSIFICATION RULES that only reads."""
        from insitu.language.rules import tree_tables

        with self._locating_errors():
            return tree_tables(self.compiler, command)

    def _check_vacant(self, name: Name) -> None:
        if self.engine.exists(b.table(*name)):
            raise EngineError(
                f"The table {'.'.join(name)} already exists. Drop it first, or use another name."
            )

    def _store(self, tables: Sequence[tuple[Name, str]]) -> None:
        """Make all the tables, or none."""
        made = []
        with self.engine.transaction():
            try:
                for name, query in tables:
                    self._check_vacant(name)
                    self.engine.create_table(b.table(*name), b.verbatim(query))
                    made.append(b.table(*name))
            except BaseException:
                for table in () if flavour_of(self.engine.dialect).transactional else made:
                    self.engine.fetch(f"DROP TABLE {self.engine.render(table)}")
                raise

    @contextmanager
    def _locating_errors(self) -> Iterator[None]:
        """The engine sees the compiled text, so its own syntax errors are located by SQLGlot, in the user's."""
        try:
            yield
        except EngineError as error:
            at = self._first_fault() if "syntax error" in str(error).lower() else None
            if at is None:
                raise
            raise self.statement.error(at, f"expected valid SQL, but the engine reports: {error}") from None

    def _first_fault(self) -> int | None:
        text = list(self.statement.text)
        for start, stop in self.compiler.own_text:
            text[start:stop] = (c if c == "\n" else " " for c in text[start:stop])
        try:
            parse_one("".join(text), dialect=self.engine.dialect.name)
        except ParseError as error:
            if error.errors:
                fault = error.errors[0]
                earlier = "".join(text).split("\n")[: fault["line"] - 1]
                column = fault["col"] - len(fault["highlight"])
                return min(sum(map(len, earlier)) + len(earlier) + max(column, 0), len(text))
        except (SqlglotError, RecursionError):
            pass
        return None


def _writes(command: commands.Command) -> bool:
    if isinstance(command, commands.DescribeRules):
        return command.nodes is not None
    return isinstance(command, commands.CreateModel | commands.DropModel)
