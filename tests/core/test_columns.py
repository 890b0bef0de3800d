"""Which columns and rows a fit takes by default, and what it says about the others."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import insitu
from insitu import limits
from insitu.errors import LimitError

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(2, 60))
MIXED = {
    "customer_id": np.arange(60),
    "store_id": np.arange(60) % 4,
    "email": [f"user{i}@example.org" for i in range(60)],
    "joined": [datetime.date(2020, 1, 1 + i % 28) for i in range(60)],
    "country": ["NL"] * 60,
    "blank": pa.nulls(60, pa.float64()),
    "member": X > 0,
    "x": X,
    "y": Y,
}


def test_unusable_columns_are_left_out_and_named(place):
    table = place.load(MIXED)
    model = place.fit(insitu.LinearRegression(), table, "y")
    assert model.feature_names_ == ["store_id", "member=true", "x"]
    assert model.run_.rows_used == 60
    assert set(model.left_out_) == {"customer_id", "email", "joined", "country", "blank"}
    assert all(name in str(model) for name in model.left_out_)
    assert place.fit(insitu.PCA(), table, exclude="y").feature_names_ == ["store_id", "x"]
    assert place.fit(insitu.NaiveBayes(), table, "member").feature_names_ == ["store_id", "x", "y"]


@pytest.mark.parametrize("name", ["customer_id", "email", "joined"])
def test_an_unusable_column_asked_for_by_name_is_an_error(name):
    with pytest.raises(insitu.InsituError, match=f"cannot use '{name}'"):
        insitu.LinearRegression().fit(MIXED, "y", [name, "x"])
    assert len(insitu.LinearRegression().fit(MIXED, "y", [name], categorical=name).coef_) > 20


def test_a_declared_key_is_left_out():
    db = insitu.connect()
    db.engine.execute(
        "CREATE TABLE t (n INT PRIMARY KEY, x DOUBLE); INSERT INTO t SELECT i, sin(i) FROM range(9) r(i)"
    )
    assert insitu.PCA().fit(db.table("t")).left_out_ == {"n": "a key"}


@pytest.mark.parametrize(
    "values",
    [["1"] * 599 + ["D100"], [f"{i}.5" for i in range(5)] + ["D100"], [*"1234", "D100"]],
    ids=["rare word", "decimals", "few rows"],
)
def test_stray_words_among_numbers_are_an_error(place, values):
    table = place.load({"size": values, "x": np.arange(len(values)), "y": np.arange(len(values)) % 3})
    for model, target in (
        (insitu.LinearRegression(), "y"),
        (insitu.PCA(), None),
        (insitu.LinearRegression(), "size"),
    ):
        with pytest.raises(insitu.InsituError, match=r"'size'.*'D100'"):
            place.fit(model, table, target)
    assert (
        "size=D100" in place.fit(insitu.LinearRegression(), table, "y", categorical=["size"]).feature_names_
    )


def test_a_short_code_list_is_a_category():
    model = insitu.LinearRegression().fit({"doors": ["2", "3", "4", "5more"] * 15, "y": Y}, "y")
    assert model.feature_names_ == ["doors=3", "doors=4", "doors=5more"]


def test_losing_most_rows_stops_the_fit(place):
    table = place.load({"sparse": np.where(X > 0.5, X, np.nan), "x": X**2, "y": Y})
    with pytest.raises(insitu.InsituError, match=r"'sparse' in 4\d.*missing='mean'"):
        place.fit(insitu.LinearRegression(), table, "y")
    assert place.fit(insitu.LinearRegression(), table, "y", missing="mean").run_.rows_used == 60


def test_weights_that_are_zero_missing_or_negative(place):
    model = place.fit(insitu.PCA(), {"x": [1, 2, 100, 200, 300], "w": [1, 3, 0, None, np.nan]}, weights="w")
    assert (model.mean_[0], model.run_.rows_used, model.run_.rows_dropped) == (1.75, 2, 3)
    with pytest.raises(insitu.InsituError, match="negative, but 'w' holds -2"):
        place.fit(insitu.PCA(), {"x": [1, 2, 3], "w": [1, -2, 1]}, weights="w")


@pytest.mark.parametrize(
    ("fit", "complaint"),
    [
        (lambda: insitu.LinearRegression().fit(MIXED, "emial"), "Did you mean 'email'"),
        (lambda: insitu.LinearRegression().fit(MIXED), "needs a target"),
        (lambda: insitu.LinearRegression().fit(MIXED, "y", ["x", "y"]), "is the target"),
        (lambda: insitu.LinearRegression().fit(MIXED, Y), "name of a column"),
        (lambda: insitu.LinearRegression().fit(MIXED, "country"), "use a classifier"),
        (lambda: insitu.NaiveBayes().fit(MIXED, "y"), "looks continuous"),
        (lambda: insitu.NaiveBayes().fit(MIXED, "country"), "always 'NL'"),
        (lambda: insitu.PCA().fit(MIXED, columns=["x", "member"]), "needs numbers"),
        (lambda: insitu.PCA().fit({"a": ["p", "q"]}), "no column to use"),
        (lambda: insitu.PCA(9).fit(MIXED), "at most 3"),
        (lambda: insitu.PCA(0), "n_components cannot be 0"),
        (lambda: insitu.PCA().fit(MIXED, mode="hybird"), "Did you mean 'hybrid'"),
        (lambda: insitu.PCA().fit(MIXED, missing="zero"), "'drop' or 'mean'"),
        (lambda: insitu.PCA().predict(MIXED), "not been fitted"),
        (lambda: insitu.PCA().fit(MIXED).predict({"x": X}), "no column 'store_id'"),
        (lambda: insitu.PCA().fit(MIXED).predict(MIXED, probabilities=True), "does not give"),
        (lambda: insitu.PCA().fit({"x": X}).predict({"x": ["1", "2", "3", "D100"]}), "'x'.*'D100'"),
        (lambda: insitu.LinearRegression().fit(pa.table({"x": ["a"], "y": ["b"]})[:0], "y"), "no rows"),
        (lambda: insitu.read(np.ones((2, 2))), "Cannot read a ndarray"),
    ],
)
def test_mistakes_are_named(fit, complaint):
    with pytest.raises(insitu.InsituError, match=complaint):
        fit()


def test_every_kind_of_frame_gives_the_same_model():
    rows = pa.table({"kind": pa.array(["a", "b", "c"] * 20).dictionary_encode(), "x": X, "y": Y})
    sources = [rows, rows.to_reader(), rows.to_pandas(), pl.from_arrow(rows), pl.from_arrow(rows).lazy()]
    first, *others = (insitu.LinearRegression().fit(source, "y").coef_ for source in sources)
    assert_allclose(others, [first] * 4, rtol=1e-12)


@pytest.mark.parametrize(
    ("trained", "scored"),
    [
        ([1, 2], ["1", " 2.0"]),
        (["1", "2"], [1.0, 2.0]),
        (["007", "8"], [7, 8]),
        ([False, True], ["False", "yes"]),
        (["no", "yes"], [False, True]),
        ([0, 1], [False, True]),
    ],
    ids=str,
)
def test_scoring_forgives_other_spellings_and_types(place, trained, scored):
    model = insitu.LinearRegression().fit({"Kind": trained * 2, "y": [10, 20] * 2}, "y", categorical="Kind")
    assert_allclose(place.predict(model, {" kind ": scored})["prediction"], [10, 20])


def test_a_column_in_large_units_does_not_drown_the_others():
    model = insitu.NaiveBayes().fit(
        {"x": X + 9 * (Y > 0), "nanoseconds": 1e15 * RANDOM.random(60), "y": Y > 0}, "y"
    )
    assert np.trace(model.result_.confusion) == 60


def test_a_users_open_transaction_survives_a_fit():
    import duckdb

    connection = duckdb.connect()
    connection.execute("BEGIN; CREATE TEMP TABLE t AS SELECT range AS x FROM range(5)")
    with insitu.connect(connection) as db:
        assert insitu.PCA().fit(db.table("t")).mean_ == [2]
    connection.execute("ROLLBACK")
    assert connection.execute("SHOW TABLES").fetchall() == []


def test_a_watcher_sees_progress_and_can_stop_a_fit():
    db, seen = insitu.connect(), []
    table = db.sql("SELECT range AS x FROM range(300000)").save("t")

    def watch(stage, fraction):
        seen.append(fraction)
        if fraction and fraction > 0.5:
            raise KeyboardInterrupt

    with insitu.watching(watch), pytest.raises(KeyboardInterrupt):
        insitu.PCA().fit(table)
    assert 0.5 < seen[-1] < 0.7
    assert insitu.PCA().fit(table).run_.rows_used == 300_000


def many(count):
    return insitu.connect().sql(
        f"SELECT 'k' || (i % {count}) AS k, sin(i) AS x, i % 2 AS y FROM range({3 * count}) r(i)"
    )


@pytest.mark.parametrize(
    ("fit", "what"),
    [
        (lambda: insitu.PCA().fit(pd.DataFrame(np.eye(2, limits.COLUMNS + 1)).add_prefix("x")), "columns"),
        (lambda: insitu.LinearRegression().fit(many(limits.FEATURES), "x", ["k"]), "'k' alone"),
        (lambda: insitu.NaiveBayes().fit(many(limits.LEVELS + 1), "y", ["k"]), "levels"),
        (lambda: insitu.NaiveBayes().fit(many(limits.CLASSES + 1), "k"), "classes"),
        (lambda: insitu.PCA().fit(many(limits.GROUPS + 1), by="k"), "groups"),
    ],
)
def test_limits_are_refused(fit, what):
    with pytest.raises(LimitError, match=what):
        fit()
