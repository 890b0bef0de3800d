"""Turning MATE BY, PREDICT and EVALUATE, wherever they stand in a statement, into the engine's plain SQL."""

from typing import Any

from sqlglot import exp

from insitu import limits
from insitu.engines.engine import Engine
from insitu.errors import ParameterError, did_you_mean
from insitu.language.catalogue import Catalogue, read_model_name
from insitu.language.constants import Column, constant_table
from insitu.language.mate import MateSelect, find_mate, metric_at
from insitu.language.options import read_options
from insitu.language.rewrite import rewritten
from insitu.language.script import Statement
from insitu.language.tokens import CLAUSES, Reader, Token, key_at, keyword_at, spell, walk
from insitu.sql.relation import Relation
from insitu.tables.table import Table

FUNCTIONS = {"PREDICT": ("keep", "probabilities", "explain", "errors"), "EVALUATE": ("weights",)}
# EVALUATE gives a recall and a precision for each class, up to this many.
LISTED_CLASSES = 100

_VERBS = ("SELECT", "INSERT", "UPDATE", "DELETE", "MERGE", "FROM", "VALUES", "TABLE")
_NOT_AN_ALIAS = (CLAUSES - {"AS"}) | set(
    "JOIN INNER LEFT RIGHT FULL CROSS NATURAL POSITIONAL ASOF SEMI ANTI QUALIFY RETURNING TABLESAMPLE".split()  # noqa: SIM905
)

Scope = tuple[tuple[list[Token], int, int], ...]
"""The WITH clauses that a place in the statement can see, outermost first, each as a slice of tokens."""


class Compiler:
    def __init__(self, engine: Engine, statement: Statement) -> None:
        self.engine, self.statement = engine, statement
        self.operators = 0
        """How many of ours it has rewritten."""
        self.own_text: list[tuple[int, int]] = []
        """The spans of the statement that only we can parse."""

    def compile(self, tokens: list[Token]) -> list[Token]:
        """The tokens, with ours replaced."""
        self.own_text.append((0, tokens[0].at))
        self.expand(tokens, len(self.statement.text))
        self._mate(tokens, len(self.statement.text))
        self.check_no_metrics(tokens)
        return tokens

    def check_no_metrics(self, tokens: list[Token]) -> None:
        for run in walk(tokens):
            for i, token in enumerate(run):
                if token.key in ("ENTRO", "GAIN") and metric_at(run, i) and run[i + 1].items:
                    raise self.statement.error(
                        token.at,
                        f"expected {token.text}(*) only in the select list, HAVING or ORDER BY of a query with MATE BY",
                    )

    def expand(self, tokens: list[Token], end: int, scope: Scope = (), in_from: bool = False) -> None:
        """Rewrite the table functions of this run of tokens, and everything in the groups inside it."""
        outer, with_at, has_verb, i = scope, None, False, 0
        while i < len(tokens):
            token, word = tokens[i], keyword_at(tokens, i)
            before = key_at(tokens, i - 1)
            wants_table = in_from and (i == 0 or before in ("FROM", "JOIN", ",", "LATERAL", "USING"))
            if word in FUNCTIONS and wants_table and key_at(tokens, i + 1) == "(":
                sql = self._table_function(
                    word, Reader(self.statement, tokens, end).inside(tokens[i + 1]), scope
                )
                named = _has_alias(tokens, i + 2)
                tokens[i : i + 2] = [token.becomes(f"({sql})" if named else f"({sql}) AS {word.lower()}")]
            elif token.kind == "group":
                self.expand(token.items, token.end, scope, wants_table)
                self._mate(token.items, token.end)
                if with_at is not None and before in ("AS", "MATERIALIZED"):
                    scope = (*outer, (tokens, with_at, i + 1))
            elif word == "WITH":
                with_at, in_from = i, False
            elif word in _VERBS:
                # FROM also stands in EXTRACT(year FROM ...), where no query has begun.
                in_from = word == "FROM" and (has_verb or i == 0 or with_at is not None or before == "AS")
                with_at, has_verb = None, True
            elif word in CLAUSES and word not in ("ON", "USING", "AS"):
                in_from = False
            i += 1

    def _mate(self, tokens: list[Token], end: int) -> None:
        while (at := find_mate(tokens)) is not None:
            self._count()
            select = MateSelect.read(Reader(self.statement, tokens, end), at)
            self.own_text.append(select.span)
            tokens[select.start : select.stop] = rewritten(select)

    def _count(self) -> None:
        self.operators += 1
        what = "or more uses of MATE BY, PREDICT and EVALUATE in the statement"
        limits.check(self.operators, limits.MINING_OPERATORS, what, "Store some of the results first.")

    def _table_function(self, function: str, reader: Reader, scope: Scope) -> str:
        self._count()
        *schema, name = read_model_name(reader)
        reader.expect(",", "a comma, and the table to score")
        rows = self._rows(reader, scope)
        options: dict[str, Any] = {}
        if reader.token:
            reader.expect(",", "a comma or )")
            options = read_options(reader)
            if not options:
                reader.fail("an option")
        _check_options(function, options)
        model = Catalogue(self.engine, tuple(schema)).load(name)
        standalone = Table(self.engine, Relation.of_query(within(scope, rows), self.engine.dialect))
        if function == "EVALUATE":
            measures = _flattened(model.evaluate(standalone, **options))
            return self.engine.render(constant_table(self.engine.dialect, measures))
        # The query stays inside the statement, where the names of its WITH clauses mean something.
        table = Table(self.engine, Relation.of_query(rows, self.engine.dialect))
        table.schema = standalone.schema
        return model.predict(table, **options).sql

    def _rows(self, reader: Reader, scope: Scope) -> str:
        """A table, a subquery in brackets, or a table function, as a query."""
        start, what = reader.at, "a table, or a query in brackets"
        if reader.token and reader.token.kind == "string":
            reader.at += 1
        elif not reader.skip("("):
            reader.dotted(what)
            reader.skip("(")
        argument = reader.tokens[start : reader.at]
        self.expand(argument, reader.end, scope, in_from=True)
        self.check_no_metrics(argument)
        if argument[0].key != "(":
            return f"SELECT * FROM {spell(argument)}"
        if not argument[0].items:
            reader.inside(argument[0]).fail("a query")
        return spell(argument[0].items)


def within(scope: Scope, query: str) -> str:
    """A query that can be run by itself, though it reads from the WITH clauses around it."""
    for tokens, start, stop in reversed(scope):
        query = f"{spell(tokens[start:stop])} SELECT * FROM ({query}) AS t"
    return query


def _has_alias(tokens: list[Token], i: int) -> bool:
    if i >= len(tokens) or tokens[i].kind not in ("word", "name"):
        return False
    return tokens[i].key not in _NOT_AN_ALIAS and (tokens[i].key, key_at(tokens, i + 1)) != ("MATE", "BY")


def _check_options(function: str, options: dict[str, Any]) -> None:
    for name, value in options.items():
        if name not in FUNCTIONS[function]:
            raise ParameterError(
                f"{function} has no option {name!r}. {did_you_mean(name, FUNCTIONS[function])}"
            )
        if name == "keep":
            fits, what = (
                all(isinstance(v, str) for v in (value if isinstance(value, list) else [value])),
                "columns",
            )
        else:
            fits, what = (
                (isinstance(value, str), "a column")
                if name == "weights"
                else (isinstance(value, bool), "TRUE or FALSE")
            )
        if not fits:
            raise ParameterError(f"The option {name} takes {what}, not {value!r:.60}.")


def _flattened(metrics: dict[str, Any]) -> list[Column]:
    """One number a column."""
    flat = {name: value for name, value in metrics.items() if not isinstance(value, dict | list)}
    for name, by_class in metrics.items():
        if isinstance(by_class, dict) and len(by_class) <= LISTED_CLASSES:
            flat |= {f"{name}_{label}": value for label, value in by_class.items()}
    return [
        Column(name, [v], exp.DType.BIGINT if isinstance(v, int) else exp.DType.DOUBLE)
        for name, v in flat.items()
    ]
