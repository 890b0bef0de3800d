"""The metrics table that DO writes: only the combinations that the tree visited.

It is as wide as the source, and mostly NULL. So four narrow tables travel to the database, which joins them:
the *paths* of the nodes; the *splits* that were rated, one for each node and unused column; the *cells* of each
split; and the *levels* of all the columns.
"""

from collections.abc import Sequence
from math import log

import numpy as np
from sqlglot import exp

from insitu.arrays import Floats, Ints
from insitu.language.constants import Column, constant_table
from insitu.language.counting import Grown, Visit, by_column_and_class
from insitu.language.flavours import flavour_of
from insitu.language.rollup import GRID
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.tables.design import label
from insitu.tables.table import Table

INT, BIGINT, TEXT = exp.DType.INT, exp.DType.BIGINT, exp.DType.TEXT


def metrics_query(source: Table, grown: Grown, outputs: Sequence[tuple[str, int | str]]) -> Sql:
    dialect, variables = source.engine.dialect, [*grown.conditions, grown.classes]
    sizes = np.array([len(one.levels) for one in variables])
    offsets, texts = np.cumsum(sizes) - sizes, [[*map(label, one.levels), None] for one in variables]
    paths, splits, cells = _gathered(grown, offsets)

    def whole(name: str, values: Ints, kind: exp.DType = INT) -> Column:
        return Column(name, values.tolist(), kind)

    tests = [Column(f"c{j}", [texts[j][c] for c in codes], TEXT) for j, codes in enumerate(paths.T.tolist())]
    levels = [
        whole("level", np.arange(sizes.sum())),
        whole("position", np.repeat(np.arange(len(sizes)), sizes)),
        Column("text", [text for own in texts for text in own[:-1]], TEXT),
    ]
    tables = {
        "cells": [*map(whole, ("split", "level", "label"), cells), whole("n", cells[3], BIGINT)],
        "splits": [*map(whole, ("split", "node", "entro", "gain"), splits, (INT, INT, BIGINT, BIGINT))],
        "paths": [whole("node", np.arange(len(paths))), *tests],
        "levels": levels,
        "classes": [whole("label", np.arange(sizes[-1])), Column("class", texts[-1][:-1], TEXT)],
    }
    values: dict[str, Sql] = {grown.classes.name: b.column("class")}
    for j, condition in enumerate(grown.conditions):
        is_split = b.equal(b.column("position"), b.integer(j))
        values[condition.name] = b.when(is_split, b.column("text"), b.column(f"c{j}"))
    types = dict(zip(source.columns, _types(source), strict=True))

    def output(name: str, held: int | str) -> Sql:
        if isinstance(held, int):
            own = source.column(name)
            return exp.Cast(this=values.get(own, exp.Null()), to=b.verbatim(types[own]))
        return b.column("n") if held == "count" else b.over(b.double(b.column(held)), dialect.number(GRID))

    first, *others = (b.subquery(constant_table(dialect, columns), name) for name, columns in tables.items())
    query = b.select([b.alias(output(name, held), name) for name, held in outputs], first)
    for table, key in zip(others, ("split", "node", "level", "label"), strict=True):
        query.append("joins", exp.Join(this=table, using=[b.identifier(key)]))
    return query


def _gathered(grown: Grown, offsets: Ints) -> tuple[Ints, Ints, Ints]:
    """The paths; the splits as [number, node, entro, gain]; the cells as [split, level, class, count]."""
    width, nodes, splits, cells = len(grown.conditions), 0, [], []
    for visit in grown.visits:
        tally, lists = visit.tally, visit.lists
        wanted = (tally.weights > 0) & (visit.paths.ravel() < 0)[lists]
        rated = np.flatnonzero(np.bincount(lists[wanted], minlength=visit.paths.size))
        metrics = np.round(_metrics(visit, len(grown.classes.levels), rated) * GRID)
        splits.append(np.array([nodes * width + rated, nodes + rated // width, *metrics], np.int64))
        parts = nodes * width + lists, offsets[lists % width] + tally.codes, tally.classes, tally.weights
        cells.append(np.array(parts, np.int64)[:, wanted])
        nodes += len(visit.paths)
    return np.vstack([visit.paths for visit in grown.visits]), np.hstack(splits), np.hstack(cells)


def _metrics(visit: Visit, classes: int, rated: Ints) -> Floats:
    """Entro and Gain of some splits, within their nodes, by the formula of the roll-up."""
    tally, lists, count = visit.tally, visit.lists, visit.paths.size
    firsts = np.flatnonzero(np.append(True, (np.diff(lists) != 0) | (np.diff(tally.codes) != 0)))
    parts = np.add.reduceat(tally.weights, firsts)
    within = np.bincount(lists[firsts], _n_log_n(parts), count) - np.bincount(
        lists, _n_log_n(tally.weights), count
    )
    by_class = by_column_and_class(visit, classes)[rated]
    n = by_class.sum(axis=1)
    whole = _n_log_n(n) - _n_log_n(by_class).sum(axis=1)
    return np.asarray(np.abs([within[rated], whole - within[rated]]) / (n * log(2)))


def _n_log_n(counts: Floats) -> Floats:
    return np.asarray(counts * np.log(np.maximum(counts, 1)))


def _types(source: Table) -> Sequence[str]:
    """The engine's name for the type of each column, asked of a row of NULLs."""
    engine = source.engine
    template = flavour_of(engine.dialect).type_of
    # CASE gives a domain's base type, which admits NULL.
    values = (engine.render(b.when(exp.true(), b.column(name, "t"))) for name in source.columns)
    asked = [b.alias(b.verbatim(template.format(value=value)), f"t{i}") for i, value in enumerate(values)]
    query = b.select(asked, b.subquery(b.select([b.alias(b.integer(1), "one")]), "one"))
    query.append(
        "joins", exp.Join(this=b.subquery(source.relation.select(limit=0)), side="LEFT", on=exp.true())
    )
    return engine.fetch(query)[0]
