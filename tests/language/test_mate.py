from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from insitu.errors import EngineError, LimitError
from insitu.language import rollup
from tests.language.examples import GAINS, also_on, grouped, mated, metrics, rows_of, small_tables

MATE = "FROM symptoms MATE BY aches, temperature WITH flu"
BY_ALL = f"{MATE} GROUP BY aches, temperature, flu"


def assert_as_defined(found, rows, depth=None):
    assert Counter({row[:-3]: row[-3] for row in found}) == mated(rows, depth)
    assert len(found) == len(mated(rows, depth))
    measured = {(tuple(i for i, v in enumerate(row[:-4]) if v is not None), *row[-2:]) for row in found}
    for subset, *pair in measured:
        assert pair == pytest.approx(metrics(rows, subset), abs=1e-10)


@also_on("spark")
def test_the_worked_example(db):
    gains = db.sql(GAINS)
    assert gains.columns == ["aches", "temperature", "flu", "count", "entro", "gain"]
    rows = db.rows("SELECT * FROM gains")
    assert (len(rows), sum(row[3] for row in rows)) == (14, 24)
    assert {(a is not None, t is not None, round(e, 6), round(g, 6)) for a, t, _, _, e, g in rows} == {
        (True, False, 0.811278, 0.188722),
        (False, True, 0.344361, 0.655639),
        (True, True, 0, 1),
    }


@settings(max_examples=25)
@given(table=small_tables(), depth=st.none() | st.integers(1, 6))
def test_mate_meets_its_definition(db, table, depth):
    name, (*conditions, label) = db.load(table), table.column_names
    assert_as_defined(db.rows(grouped(name, table.column_names, depth)), rows_of(table), depth)
    each = f"SELECT * FROM {name} MATE BY {', '.join(conditions)} WITH {label} DEPTH {depth or 9}"
    assert Counter(db.rows(each)) == mated(rows_of(table), depth)


@pytest.mark.parametrize(("width", "depth"), [(13, None), (70, 1), (26, 2)])
def test_more_conditions_than_cube_takes(db, width, depth):
    random = np.random.default_rng(width)
    columns = {f"x{j}": [int(v) or None for v in random.integers(0, 6, 4)] for j in range(width)}
    columns["y"] = ["a", "b", "a", "b"]
    found = db.rows(grouped(db.load(columns), list(columns), depth))
    rows = list(zip(*columns.values(), strict=True))
    assert Counter({row[:-3]: row[-3] for row in found}) == mated(rows, depth)
    for *values, _, _, entro, gain in found[:: len(found) // 50]:
        subset = [i for i, value in enumerate(values) if value is not None]
        assert (entro, gain) == pytest.approx(metrics(rows, subset), abs=1e-10)


def test_the_roll_up_for_engines_that_cannot_share_a_step(local, monkeypatch):
    expected = sorted(local.sql(grouped("symptoms", ["headache", "aches", "flu"])).rows(), key=str)
    flavour = rollup.flavour_of(local.engine.dialect)
    monkeypatch.setattr(
        rollup, "flavour_of", lambda _: type(flavour)(**vars(flavour) | {"materializes": False})
    )
    monkeypatch.setattr(rollup, "MOST_GROUPING_SETS", 0)
    monkeypatch.setattr("insitu.language.rewrite.mate_query", rollup.mate_query.__wrapped__)
    table = local.sql(grouped("symptoms", ["headache", "aches", "flu"]))
    assert "MATERIALIZED" not in table.sql
    assert sorted(table.rows(), key=str) == expected


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        (f"SELECT count(*) {MATE}", [(24,)]),
        (f"SELECT count(*) {MATE} DEPTH 1", [(16,)]),
        (f"SELECT max(Gain(*)), count(aches) {MATE}", [(1, 16)]),
        (
            "select aches, flu, COUNT(*) n from symptoms where temperature <> 'high' mate by aches with flu "
            "group by 1, flu having n > 1 order by count(*) desc limit 1",
            [("no", "no", 3)],
        ),
        # The metrics are those of the whole combination, though HAVING keeps one of its rows.
        (
            f"SELECT temperature, floor(gain() * 1000) {BY_ALL} HAVING aches IS NULL AND count(*) = 3",
            [("high", 655)],
        ),
        (f"SELECT DISTINCT floor(Entro(*) * 10) AS e {BY_ALL} ORDER BY e", [(0,), (3,), (8,)]),
        (f"SELECT sum(count(*)) OVER (), count(*) OVER () {BY_ALL} LIMIT 1", [(24, 14)]),
        # Other aggregates see every row of a group.
        (
            f"SELECT sum(length(flu)), count(*) FILTER (WHERE flu = 'no'), count(*), floor(Gain(*) * 10) {BY_ALL} "
            "HAVING temperature = 'high' AND aches IS NULL",
            [(9, 0, 3, 6)],
        ),
        (
            f"SELECT count(*) FROM (SELECT flu {BY_ALL} HAVING count(*) > (SELECT count(*) / 4 FROM symptoms)) AS m",
            [(3,)],
        ),
        (
            "WITH s AS (SELECT * FROM symptoms WHERE flu = 'yes'), "
            "m AS (SELECT *, count(*) FROM s MATE BY aches WITH flu GROUP BY ALL) SELECT * FROM m ORDER BY 1",
            [("no", "yes", 1), ("yes", "yes", 3)],
        ),
        (f"SELECT count(*) AS n {MATE} UNION ALL SELECT count(*) {MATE} DEPTH 1 ORDER BY n", [(16,), (24,)]),
        (f"SELECT count(*) FROM (SELECT * {MATE}) AS m MATE BY aches, temperature WITH flu", [(40,)]),
        (
            "SELECT l.aches, r.aches, l.flu, count(*) FROM symptoms l JOIN symptoms AS r ON l.flu = r.flu "
            "MATE BY l.aches, r.aches WITH l.flu GROUP BY l.aches, r.aches, l.flu "
            "HAVING l.flu = 'yes' AND l.aches = 'yes' ORDER BY r.aches NULLS LAST",
            [("yes", "no", "yes", 3), ("yes", "yes", "yes", 9), ("yes", None, "yes", 12)],
        ),
        (
            "SELECT /* Gain(*) */ 'MATE BY x; Gain(*)' AS mate, count(*) -- MATE BY\nFROM symptoms AS mate "
            "WHERE flu IS DISTINCT FROM ') LIMIT' MATE /* ) */ BY mate.aches WITH flu -- the end",
            [("MATE BY x; Gain(*)", 8)],
        ),
    ],
)
def test_clauses(db, statement, expected):
    assert db.rows(statement) == expected


def test_awkward_names(db):
    names = ["Order", "a.b", 'x"y', "count", "insitu_count", "c0", "größe %s {0}", "MATE BY"]
    table = db.load({name: ["a", "b", "a"] for name in names})
    result = db.sql(grouped(table, list(map(db.quoted, names)), depth=1))
    assert result.columns == [*names, "count_2", "entro", "gain"]
    assert_as_defined(result.rows(), [("a",) * 8, ("b",) * 8, ("a",) * 8], depth=1)


def test_an_independent_condition_gains_exactly_nothing(db):
    table = db.load({"a": [1] * 21 + [2] * 35, "y": list("xxxyyyy") * 8})
    assert {row[-1] for row in db.rows(grouped(table, ["a", "y"]))} == {0}


def test_explain_shows_sql_that_the_engine_runs_by_itself(db):
    statement = f"SELECT aches, temperature, flu, Gain(*) {BY_ALL}"
    [(plain,)] = db.rows(f"EXPLAIN {statement}")
    assert Counter(map(tuple, db.database.engine.execute(plain).rows)) == Counter(db.rows(statement))
    assert plain.count("symptoms") == 1
    assert db.rows(f"EXPLAIN {GAINS}")[0][0].startswith("CREATE TABLE")
    assert "gains" not in db.database.tables()


def test_into_never_replaces_a_table(db):
    with pytest.raises(EngineError, match="symptoms already exists"):
        db.sql(GAINS.replace("INTO gains", "INTO symptoms"))
    assert db.database.table("symptoms").count() == 8


@also_on("spark")
def test_mate_inside_statements_that_write(db):
    db.sql(f"CREATE TABLE made AS SELECT * {MATE} DEPTH 1; INSERT INTO made SELECT * {MATE}")
    assert db.database.table("made").count() == 40


def test_too_large_a_result_is_refused_and_names_depth(db):
    columns = {f"x{j}": np.arange(2_000) for j in range(21)} | {"y": np.arange(2_000) % 2}
    table, names = db.load(columns), list(columns)
    with pytest.raises(LimitError, match="DEPTH"):
        db.sql(grouped(table, names))
    with pytest.raises(LimitError, match=r"50,000,000.*DEPTH"):
        db.sql(grouped(table, names[5:], into="huge"))
    assert "huge" not in db.database.tables()
    with pytest.raises(LimitError, match=r"1,000,000,000.*DEPTH"):
        db.sql(f"SELECT * FROM {table} MATE BY {', '.join(names[1:-1])} WITH y").count()
    assert db.sql(grouped(table, names, depth=1)).count() == 42_000
