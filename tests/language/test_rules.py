import datetime
from collections import Counter
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pyarrow import csv

import insitu
from insitu.errors import ColumnError, EngineError, ParameterError
from tests.language.examples import (
    EXPECTED_RULES,
    GAINS,
    RULES,
    also_on,
    grouped,
    mated,
    metrics,
    rows_of,
    small_tables,
)

DESCRIBE = "DESCRIBE CLASSIFICATION RULES"
SYMPTOM_METRICS = grouped("symptoms", ["aches", "temperature", "flu"])


def reference_rules(rows, depth, path=()):
    """ID3, by recursion on the rows themselves: each leaf's path, class and support."""
    unused = [j for j in range(len(rows[0]) - 1) if j not in dict(path) and len(path) < depth]
    gains = {j: metrics(rows, [j])[1] for j in unused if any(row[j] is not None for row in rows)}
    if max(gains.values(), default=0) < 1e-10:
        classes = Counter(row[-1] for row in rows)
        return [(path, min(classes, key=lambda c: (-classes[c], c)), len(rows))]
    best = next(j for j, gain in gains.items() if gain > max(gains.values()) - 1e-10)
    return [
        rule
        for value in sorted({row[best] for row in rows} - {None})
        for rule in reference_rules([r for r in rows if r[best] == value], depth, (*path, (best, value)))
    ]


def noisy(rows, width, nulls=0.0):
    random = np.random.default_rng(rows)
    codes = [random.integers(3 + j % 3, size=rows) for j in range(width)]
    columns = {
        f"x{j}": pa.array(np.array(list("abcde"))[code], mask=random.random(rows) < nulls)
        for j, code in enumerate(codes)
    }
    truth = (codes[0] == 0) | (codes[1] > 2)
    return pa.table(columns | {"y": np.where(truth ^ (random.random(rows) < 0.1), "yes", "no")})


@also_on("routines", "spark")
def test_the_worked_example(db):
    db.sql(GAINS)
    assert db.rows(RULES) == db.rows("SELECT * FROM rules ORDER BY 1") == EXPECTED_RULES
    assert db.database.table("rules").columns == ["rule", "condition", "class", "support", "confidence"]
    assert db.database.table("nodes").columns == ["node", "parent", "attribute", "value", "class"]
    assert db.rows("SELECT * FROM nodes ORDER BY 1") == [
        (0, None, "temperature", None, None),
        (1, 0, "temperature", "high", "yes"),
        (2, 0, "temperature", "medium", "no"),
        (3, 0, "temperature", "normal", None),
        (4, 3, "aches", "no", "no"),
        (5, 3, "aches", "yes", "yes"),
    ]


def test_buys_computer(db, shared_data):
    rows = csv.read_csv(shared_data("buys_computer.csv"))
    query = grouped(db.load(rows), rows.column_names)
    gains = {
        name: row[-1]
        for row in db.rows(query)
        for name, value in zip(rows.column_names, row[:4], strict=False)
        if value is not None and row[:4].count(None) == 3
    }
    expected = {"age": 0.246750, "student": 0.151836, "credit_rating": 0.048127, "income": 0.029223}
    assert gains == pytest.approx(expected, abs=1e-6)
    assert db.sql(f"{DESCRIBE} DO {query}").count() == 5


@settings(max_examples=15)
@given(table=small_tables(fewest_rows=6), depth=st.none() | st.integers(1, 3))
def test_both_forms_give_the_defined_tree_and_true_supports(db, table, depth):
    assume(mated(rows_of(table)))
    name, columns = db.load(table), table.column_names
    db.sql(grouped(name, columns, depth, into=f"{name}_all"))
    rules = db.rows(f"{DESCRIBE} FROM {name}_n1 USING {name}_all")
    assert rules == db.rows(f"{DESCRIBE} FROM {name}_n2 USING {name}_some DO {grouped(name, columns, depth)}")
    assert db.rows(f"SELECT * FROM {name}_n1 ORDER BY 1") == db.rows(f"SELECT * FROM {name}_n2 ORDER BY 1")
    visited, every = (Counter(r[:-2] for r in db.rows(f"SELECT * FROM {name}_{m}")) for m in ("some", "all"))
    assert visited <= every

    expected = reference_rules([row for row in rows_of(table) if row[-1] is not None], depth or 9)
    if expected[0][0]:
        assert [rule[2:4] for rule in rules] == [rule[1:] for rule in expected]
    for _, condition, label, support, confidence in rules:
        classes = [y for (y,) in db.rows(f"SELECT y FROM {name} WHERE {condition}") if y is not None]
        assert (len(classes), classes.count(label) / len(classes)) == (support, pytest.approx(confidence))


@also_on("routines")
def test_passes_over_a_larger_table_skip_nulls_too(db, monkeypatch):
    monkeypatch.setattr("insitu.algorithms.tree.sources.FEW_VALUES", 0)
    rows = noisy(600, 5, nulls=0.4)
    rules = db.rows(f"{DESCRIBE} DO {grouped(db.load(rows), rows.column_names)}")
    assert [rule[2:4] for rule in rules] == [rule[1:] for rule in reference_rules(rows_of(rows), 9)]


@also_on("routines")
def test_do_gives_the_tree_of_the_mate_method(db):
    rows = noisy(800, 26)
    name = db.load(rows)
    rules = db.rows(f"{DESCRIBE} FROM nodes USING visited DO {grouped(name, rows.column_names)}")
    model = insitu.DecisionTree(method="mate").fit(db.database.table(name), "y")
    assert len(rules) > 100
    assert [rule[2:] for rule in rules] == [tuple(rule.values())[2:] for rule in model.rules_]
    tree = model.tree_
    tested = [model.feature_names_[j] for j in tree.column[tree.parent[1:]]]
    assert [a for (a,) in db.rows("SELECT attribute FROM nodes WHERE node > 0 ORDER BY node")] == tested
    assert db.rows(f"{DESCRIBE} FROM nodes_again USING visited") == rules


@also_on("spark")
def test_do_stores_metrics_taken_within_each_node(db):
    db.sql(f"{DESCRIBE} FROM nodes USING visited DO {SYMPTOM_METRICS}")
    stored = db.rows("SELECT * FROM visited")
    assert len(stored) == 10
    assert sorted(row for row in stored if None not in row) == [
        ("no", "normal", "no", 2, 0, pytest.approx(0.918296)),
        ("yes", "normal", "yes", 1, 0, pytest.approx(0.918296)),
    ]
    assert {row[-2:] for row in stored if row[1] is None} == {(0.811278124459, 0.188721875541)}


def test_do_keeps_the_types_of_the_source(db):
    days = [datetime.date(2024, 1, day) for day in (1, 1, 2, 2)]
    prices = pa.array([Decimal("1.10"), Decimal("2.50")] * 2, pa.decimal128(9, 2))
    size = pa.array([0.1, 0.1, 0.2, 0.3], pa.float32())
    name = db.load({"day": days, "price": prices, "size": size, "y": [True, False, False, False]})
    for columns in (["day", "price", "y"], ["size", "price", "y"]):
        made = f"m_{columns[0]}"
        rules = db.rows(f"{DESCRIBE} FROM n_{columns[0]} USING {made} DO {grouped(name, columns)}")
        assert {r[:4] for r in db.rows(f"SELECT * FROM {made}")} < {
            r[:4] for r in db.rows(grouped(name, columns))
        }
        for _, condition, _, support, _ in rules:
            assert db.database.table(name).where(condition).count() == support


def test_do_over_a_join_and_a_with_clause(db):
    query = (
        "WITH k AS (SELECT 'yes' AS word, 1 AS code UNION ALL SELECT 'no', 0) "
        "SELECT s.temperature, k.code AS aching, flu, count(*) FROM symptoms s JOIN k ON word = aches "
        "WHERE temperature <> 'high' MATE BY k.code, s.temperature WITH flu GROUP BY 1, 2, 3"
    )
    assert [rule[1] for rule in db.rows(f"{DESCRIBE} DO ({query})")] == [
        "aching = 0",
        "aching = 1 AND temperature = 'medium'",
        "aching = 1 AND temperature = 'normal'",
    ]


def test_a_tree_cut_by_depth_says_so(db):
    db.sql(grouped("symptoms", ["aches", "temperature", "flu"], depth=1, into="shallow"))
    rules = db.sql(f"{DESCRIBE} FROM nodes USING shallow")
    assert rules.count() == 3
    assert "DEPTH 1" in rules.notes[0]
    assert not db.sql(f"{DESCRIBE} DO {SYMPTOM_METRICS}").notes


def test_do_without_names_stores_nothing(db):
    before = db.database.tables()
    with db.database.engine.transaction(read_only=True):
        assert db.database.query(f"{DESCRIBE} DO {SYMPTOM_METRICS}").rows() == EXPECTED_RULES
    assert db.database.tables() == before


@pytest.mark.parametrize(
    ("names", "error", "message"),
    [
        ("INTO symptoms FROM nodes USING gains", EngineError, "symptoms already exists"),
        ("INTO rules FROM nodes USING symptoms", EngineError, "symptoms already exists"),
        ("INTO same FROM same USING gains", ParameterError, "of their own"),
        ("INTO nowhere.rules FROM nodes USING gains", EngineError, "nowhere"),
    ],
)
def test_it_writes_all_or_nothing(db, names, error, message):
    before = db.database.tables()
    with pytest.raises(error, match=message):
        db.sql(f"{DESCRIBE} {names} DO {SYMPTOM_METRICS}")
    assert db.database.tables() == before


def test_a_metrics_table_must_be_one(db):
    with pytest.raises(ColumnError, match="and then count"):
        db.sql(f"{DESCRIBE} FROM nodes USING symptoms")
    with pytest.raises(EngineError, match="no metrics table symptom"):
        db.sql(f"{DESCRIBE} FROM nodes USING symptom")
