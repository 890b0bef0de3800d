"""DESCRIBE CLASSIFICATION RULES: the tree's nodes, its rules and its metrics, each as a query."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from sqlglot import exp

from insitu.algorithms.tree.methods import first_best
from insitu.algorithms.tree.rules import Levels, predicate
from insitu.errors import ColumnError, EngineError, did_you_mean, listing
from insitu.language import commands
from insitu.language.compiler import Compiler
from insitu.language.constants import Column, constant_table
from insitu.language.counting import Grown, by_column_and_class, edge_codes, from_metrics, from_source
from insitu.language.mate import MateSelect
from insitu.language.rewrite import rewritten
from insitu.language.tokens import Name, spell
from insitu.language.visited import metrics_query
from insitu.sql import build as b
from insitu.sql.dialects import Dialect
from insitu.sql.relation import Relation
from insitu.tables.design import label
from insitu.tables.table import Table

TEXT, INT = exp.DType.TEXT, exp.DType.INT


def tree_tables(compiler: Compiler, command: commands.DescribeRules) -> dict[str, str]:
    """The SQL of the `nodes` and the `rules`, of the `metrics` if they are to be stored, and perhaps a `note`."""
    engine, found = compiler.engine, {}
    if command.query:
        select, table = _source(compiler, command)
        outputs = select.outputs()
        *conditions, target = table.columns
        grown = from_source(table, conditions, target, select.depth)
        if command.metrics:
            found["metrics"] = engine.render(metrics_query(table, grown, outputs))
    else:
        assert command.metrics
        table = _stored(compiler, command.metrics)
        *conditions, target, count = _layout(table, ".".join(command.metrics))
        grown = from_metrics(table, conditions, target, count)
    nodes, rules = _tables(grown, engine.dialect)
    found["rules"] = engine.render(constant_table(engine.dialect, rules))
    if command.nodes:
        found["nodes"] = engine.render(constant_table(engine.dialect, nodes))
    is_mixed = np.count_nonzero(grown.tree.counts, axis=1) > 1
    if grown.depth < len(grown.conditions) and (is_mixed & (grown.tree.depth == grown.depth)).any():
        found["note"] = (
            f"the metrics hold no combination of more than {grown.depth} condition{'s' * (grown.depth > 1)} "
            f"(DEPTH {grown.depth}), so the tree stops at that depth"
        )
    return found


def _source(compiler: Compiler, command: commands.DescribeRules) -> tuple[MateSelect, Table]:
    """The query after DO, and the rows that it would mate, with its columns named as its outputs are."""
    statement, query, engine = compiler.statement, command.query, compiler.engine
    compiler.own_text.append((0, query[0].at))
    compiler.expand(query, len(statement.text))
    into = commands.take_into(statement, query)
    if into and into != command.metrics:
        raise statement.error(query[0].at, "expected no INTO in the query, as USING names the metrics table")
    select = commands.read_do(statement, query)
    compiler.own_text.append(select.span)
    compiler.check_no_metrics(select.source)
    columns = []
    for name, held in select.outputs():
        if isinstance(held, int):
            parts = select.columns[held]
            is_as_named = len(parts) == 1 and name == parts[0].name(engine.dialect)
            renaming = "" if is_as_named else f" AS {engine.render(b.identifier(name))}"
            columns.append(".".join(part.text for part in parts) + renaming)
    sql = f"{spell(query[: select.start])} SELECT {', '.join(columns)} {spell(select.source)}"
    if select.tail:
        # A stored table has no order, but a mistake in ORDER BY is still one.
        ordered = [*query[: select.start], *rewritten(replace(select, depth=1))]
        engine.schema(Relation(spell(ordered)))
    return select, Table(engine, Relation.of_query(sql, engine.dialect))


def _stored(compiler: Compiler, name: Name) -> Table:
    engine = compiler.engine
    if not engine.exists(b.table(*name)):
        hint = did_you_mean(name[-1], engine.tables())
        raise EngineError(
            f"There is no metrics table {'.'.join(name)}. Add DO and a query to make it. {hint}"
        )
    return Table(engine, Relation(b.table(*name)))


def _layout(table: Table, name: str) -> Sequence[str]:
    """The columns up to the count. If a condition is itself called `count`, the count is `count_2`."""
    columns = table.columns
    counts = [i for i, column in enumerate(columns) if re.fullmatch(r"(?i)count(_2)?", column)]
    if not counts or counts[-1] < 2:
        raise ColumnError(
            f"A metrics table has the conditions, then the class, and then count, but {name} has {listing(columns)}. "
            "Make it with SELECT ..., count(*) INTO ... MATE BY ... GROUP BY ..."
        )
    return columns[: counts[-1] + 1]


def _tables(grown: Grown, dialect: Dialect) -> tuple[list[Column], list[Column]]:
    tree, conditions, levels = grown.tree, grown.conditions, grown.classes.levels
    codes, counts = edge_codes(tree), tree.counts.copy()

    @cache
    def test(column: int, code: int | None) -> str:
        among = Levels(frozenset(() if code is None else [code]), negated=code is None, missing=False)
        return dialect.render(predicate(among, conditions[column]))

    paths = {0: ""}
    if tree.column[0] < 0:
        # The metrics know nothing of rows without a condition, so the one rule is about those that have one.
        known = by_column_and_class(grown.visits[0], len(levels))
        fullest = int(known.sum(axis=1).argmax())
        paths[0], counts[0] = test(fullest, None), known[fullest]
    kept = np.append(0, np.flatnonzero(codes >= 0))
    number, parents = np.cumsum(codes >= 0), tree.parent[kept[1:]]
    edges = list(zip(tree.column[parents].tolist(), codes[kept[1:]].tolist(), strict=True))
    for node, parent, edge in zip(kept[1:].tolist(), parents.tolist(), edges, strict=True):
        paths[node] = f"{paths[parent]} AND {test(*edge)}" if parent else test(*edge)

    is_leaf, majority = tree.column[kept] < 0, first_best(counts[kept])
    classes = [levels[code] if leaf else None for code, leaf in zip(majority, is_leaf, strict=True)]
    root_split = None if is_leaf[0] else conditions[tree.column[0]].name
    nodes = [
        Column("node", list(range(len(kept))), INT),
        Column("parent", [None, *number[parents].tolist()], INT),
        Column("attribute", [root_split, *(conditions[j].name for j, _ in edges)], TEXT),
        Column("value", [None, *(label(conditions[j].levels[code]) for j, code in edges)], TEXT),
        Column("class", classes),
    ]
    leaves = kept[is_leaf]
    support = counts[leaves].sum(axis=1)
    rules = [
        Column("rule", list(range(1, len(leaves) + 1)), INT),
        Column("condition", [paths[leaf] for leaf in leaves.tolist()], TEXT),
        Column("class", [level for level in classes if level is not None]),
        Column("support", support.round().astype(np.int64).tolist(), exp.DType.BIGINT),
        Column("confidence", (counts[leaves].max(axis=1) / support).tolist(), exp.DType.DOUBLE),
    ]
    return nodes, rules
