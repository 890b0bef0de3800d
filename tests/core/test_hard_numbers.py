"""Numbers, gaps and names that break tools of this kind, on every engine."""

import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import insitu
from insitu.summaries.moments import Moments
from insitu.tables.design import Design, Numeric

STEPS = list(range(7))
NOISY = [1.0, 3.5, 4.0, 7.5, 9.0, 10.5, 14.0]


@pytest.mark.parametrize(
    "x",
    [[1e12 + i for i in STEPS], pa.array([Decimal(10**12 + i) for i in STEPS], pa.decimal128(30, 6))],
    ids=["double", "decimal"],
)
def test_a_large_offset_changes_nothing(place, x):
    table = place.load({"x": x, "y": NOISY})
    assert_allclose(place.fit(insitu.PCA(), table, columns="x").explained_variance_ * 6 / 7, 4, rtol=1e-12)
    assert_allclose(table.describe()["x"]["std"] ** 2 * 6 / 7, 4, rtol=1e-12)
    model, plain = (
        place.fit(insitu.LinearRegression(), table, "y"),
        insitu.LinearRegression().fit({"x": STEPS, "y": NOISY}, "y"),
    )
    assert_allclose([model.coef_, model.standard_errors_], [plain.coef_, plain.standard_errors_], rtol=1e-12)
    assert_allclose(
        place.predict(model, {"x": x})["prediction"], plain.intercept_ + plain.coef_ * STEPS, rtol=1e-12
    )


def test_two_close_points_far_from_zero(place):
    model = place.fit(insitu.PCA(1), {"a": [1e9 + 1, 1e9], "b": [1e9, 1e9 + 1]})
    assert_allclose(model.components_, [[0.5**0.5, -(0.5**0.5)]], rtol=1e-12)


def test_a_constant_is_named(place):
    x = np.arange(1, 5001)
    table = place.load({"c": np.full(5000, 0.1), "x": x, "y": 2 * x + 1})
    model = place.fit(insitu.LinearRegression(), table, "y")
    assert model.left_out_ == {"c": "constant"}
    assert_allclose([*model.coef_, model.intercept_], [2, 1], rtol=1e-10)
    by_name = place.fit(insitu.LinearRegression(), table, "y", ["c", "x"])
    assert_allclose(by_name.coef_, [0, 2])
    assert "Constant, so given weight 0: 'c'" in str(by_name)


def test_a_duplicate_is_named(place):
    rows = {"a": [1, 2, 3, 4, 5], "b": [1, 2, 3, 4, 5], "y": [4, 7, 10, 13, 16]}
    model = place.fit(insitu.LinearRegression(), rows, "y")
    assert model.redundant_ == ["b"]
    assert_allclose(place.predict(model, rows)["prediction"], rows["y"], rtol=1e-14)


def test_a_rounded_sum_and_a_nested_category_are_redundant(place):
    random = np.random.default_rng(0)
    a, b, town = random.normal(100, 1, 300), random.normal(size=300), random.integers(6, size=300)
    rows = {"a": a, "b": b, "total": a / 3 + b, "town": town.astype(str), "region": (town // 3).astype(str)}
    model = place.fit(
        insitu.LinearRegression(), rows | {"rank": town * 0.7, "y": a + random.normal(size=300)}, "y"
    )
    assert model.redundant_ == ["total", "region=1", "rank"]


def test_narrow_and_wide_types_are_summed_as_doubles(place):
    single = np.float32(0.1) + np.arange(3, dtype=np.float32)
    huge = pa.array([Decimal(i * 10**30) for i in (1, 2, 3)], pa.decimal128(38, 0))
    table = place.load({"whole": pa.array([50000, 60000, 70000], pa.int32()), "huge": huge, "single": single})
    variances = [
        place.fit(insitu.PCA(), table, columns=name).explained_variance_[0] for name in table.columns
    ]
    assert_allclose(variances, [1e8, 1e60, np.var(single.astype(float), ddof=1)], rtol=1e-13)


def test_hugeint():
    table = insitu.connect().sql("SELECT (10::HUGEINT ** 30)::HUGEINT * i AS x FROM range(1, 4) t(i)")
    assert_allclose(insitu.PCA().fit(table).explained_variance_, 1e60)


def test_nan_and_infinity_are_missing(place):
    rows = {"x": [1, 2, 3, 4, 5, math.nan, math.inf, None]}
    table = place.load(rows)
    model = place.fit(insitu.PCA(), table)
    assert (model.mean_[0], model.run_.rows_used, model.run_.rows_dropped) == (3, 5, 3)
    assert (table.describe()["x"]["mean"], table.describe()["x"]["missing"]) == (3, 3)
    assert place.predict(model, rows)["pc1"] == [-2, -1, 0, 1, 2, None, None, None]


def test_a_gap_after_the_first_thousand_rows(place):
    x = np.arange(3000.0)
    model = place.fit(insitu.PCA(), {"x": x, "z": np.where(x == 2999, np.inf, x % 2)})
    assert (model.run_.rows_dropped, model.mean_[0]) == (1, pytest.approx(1499))


def test_three_billion_rows_survive_saving(tmp_path):
    moments = Moments.of(3_000_000_001, np.zeros(2), np.array([[4e9, 2e9], [2e9, 4e9]]))
    insitu.Summary(Design((Numeric("x"), Numeric("y"))), moments).save(tmp_path / "summary.json")
    insitu.LinearRegression().fit(insitu.load(tmp_path / "summary.json"), "y").save(tmp_path / "model.json")
    assert insitu.load(tmp_path / "model.json").run_.rows_used == 3_000_000_001


def test_naive_bayes_far_from_every_class(place):
    model = place.fit(insitu.NaiveBayes(), {"x": [-1, 0, 1, 9, 10, 11], "y": list("AAABBB")}, "y")
    scored = place.predict(model, {"x": [1000, 1e-200, None, 1e300]}, probabilities=True)
    assert scored["prediction"][:3] == ["B", "A", "A"]
    assert_allclose(np.add(scored["probability_A"], scored["probability_B"]), 1)


def test_tiny_values_do_not_underflow(place):
    rows = {"tiny": [1e-200, 2e-200, 0, 3e-200], "x": [1, 2, 3, 5], "y": [1, 2, 2, 4], "w": [1, 2, 1, 1]}
    model = place.fit(insitu.LinearRegression(), rows, "y", weights="w")
    assert model.left_out_ == {"tiny": "constant"}
    assert place.fit(insitu.NaiveBayes(), rows, "y", weights="w").left_out_ == {"tiny": "constant"}


def test_huge_values_are_refused(place):
    with pytest.raises(insitu.InsituError, match=r"too large|overflow"):
        place.fit(insitu.PCA(), {"x": [1e200, -1e200, 3.0]})


def test_missing_targets(place):
    model = place.fit(insitu.NaiveBayes(), {"x": [1, 2, 3, 4], "y": [None, "a", "b", "a"]}, "y")
    assert (model.run_.rows_used, model.run_.rows_dropped) == (3, 1)
    for algorithm, kind in ((insitu.NaiveBayes, pa.string()), (insitu.LinearRegression, pa.float64())):
        with pytest.raises(insitu.InsituError, match="'y' is missing in every row"):
            place.fit(algorithm(), {"x": [1, 2], "y": pa.nulls(2, kind)}, "y")


def test_an_unseen_level_scores_as_the_average(place):
    rows = {"colour": ["red", "red", "red", "blue", "blue"], "x": [0, 1, 2, 0, 1], "y": [10, 11, 12, 0, 1]}
    model = place.fit(insitu.LinearRegression(), rows, "y")
    assert place.predict(model, {"colour": ["green", None], "x": [1, 1]})["prediction"] == [
        pytest.approx(7),
        None,
    ]


@pytest.mark.parametrize("more", [0, 10], ids=["few", "many"])
def test_awkward_levels_stay_distinct(place, more):
    levels = ["y2", "O'Hare", "a\\b", "NULL", "", "Y2", 'q"%s{0}', *(f"more {i}" for i in range(more))]
    g, random = [*levels, None] * 3, np.random.default_rng(0)
    y = [float(i) for i in range(len(levels) + 1)] * 3
    rows = {"g": g, "gy2": random.normal(size=len(g)), "g_y2": random.normal(size=len(g)), "y": y}
    model = place.fit(insitu.LinearRegression(), rows, "y")
    assert model.design_.categories[0].levels == tuple(sorted(levels))
    assert place.predict(model, rows)["prediction"] == [
        None if k is None else pytest.approx(v, abs=1e-9) for k, v in zip(g, y, strict=True)
    ]
    classifier = place.fit(insitu.NaiveBayes(), rows, "g", "y")
    scored = place.predict(classifier, rows, probabilities=True)
    assert len(scored) == len(levels) + 1
    assert [k and p for k, p in zip(g, scored["prediction"], strict=True)] == g


@pytest.mark.parametrize(
    "levels",
    [[7, -3, 10**17 + 1, 10**17], list(range(5, 45, 3)), list(range(20)), [0.1, 2.5], [False, True]],
    ids=str,
)
def test_classes_keep_their_type(place, levels):
    rows = {"code": levels * 2, "y": levels * 2}
    model = place.fit(insitu.NaiveBayes(), rows, "y", categorical="code")
    assert list(model.classes_) == sorted(levels)
    assert place.predict(model, rows)["prediction"] == levels * 2


def test_awkward_names(place):
    random, long = np.random.default_rng(0), "n" * 62
    names = ["Order", "a.b", "50% off", 'x"y', "größe", "prediction", "select", "t", long]
    rows = {name: random.normal(size=30) for name in names} | {
        "y": random.choice([long + "a", long + "b"], 30)
    }
    quote = "`" if place.dialect == "spark" else '"'
    schema, name = ("my_schema", "08_sales") if place.dialect == "spark" else ("My Schema", "08-Sales")
    qualified = f"{quote}{schema}{quote}.{quote}{name}{quote}"
    place.database.engine.fetch(f"CREATE SCHEMA IF NOT EXISTS {quote}{schema}{quote}")
    place.load(rows).save(qualified, replace=True)
    table = place.database.table(qualified)
    model = place.fit(insitu.NaiveBayes(), table, "y")
    assert model.feature_names_ == names
    scored = model.predict(table, probabilities=True)
    assert scored.columns[:11] == [*names, "y", "prediction_2"]
    assert len(set(scored.columns)) == 13
    assert scored.to_arrow().num_rows == 30
    assert (
        place.database.sql(model.to_sql(place.dialect, qualified, probabilities=True)).columns
        == scored.columns
    )
    assert place.fit(insitu.LinearRegression(), table, "prediction").feature_names_[:5] == names[:5]


@pytest.mark.parametrize("width", [60, 1000])
def test_wide_tables(place, width):
    if width == 1000 and place.name == "duckdb-sql":
        pytest.skip("DuckDB never takes the SQL form on wide tables")
    x = np.random.default_rng(0).normal(size=(40, width))
    x[3, 50] = np.nan
    model = place.fit(insitu.PCA(3), {f"x{j}": x[:, j] for j in range(width)})
    x = np.delete(x, 3, axis=0)
    _, values, axes = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    assert_allclose(model.singular_values_, values[:3], rtol=1e-10)
    assert_allclose(abs(model.components_), abs(axes[:3]), atol=1e-10)


@pytest.mark.parametrize(("scale", "noise"), [(False, 1), (True, 1), (False, 1e-7)])
def test_a_reconstruction_error_keeps_its_digits_however_small(place, scale, noise):
    random = np.random.default_rng(0)
    x = (random.normal(size=(30, 1)) + noise * random.normal(size=(30, 3))) * [1, 2, 5] + 3
    z = (x - x.mean(axis=0)) / (x.std(axis=0, ddof=1) if scale else 1)
    expected = ((z @ np.linalg.svd(z)[2][1:].T) ** 2).sum(axis=1)
    rows = {name: [*column, None if name == "b" else 0] for name, column in zip("abc", x.T, strict=True)}
    *found, missing = place.predict(insitu.PCA(1, scale).fit(rows), rows, errors=True)["squared_error"]
    assert_allclose(found, expected, rtol=1e-5)
    assert missing is None


@pytest.fixture(scope="module")
def long_line():
    x = np.random.default_rng(0).normal(size=(20, 1201))
    rows = {f"x{j}": x[:, j] for j in range(1201)}
    model = insitu.LinearRegression(alpha=1).fit(rows, "x1200")
    return (
        model,
        {name: values[:3] for name, values in rows.items()},
        x[:3, :1200] @ model.coef_ + model.intercept_,
    )


def test_a_line_of_1200_terms_scores(place, long_line):
    model, rows, expected = long_line
    scored = model.predict(
        place.load(pa.table(rows).cast(pa.schema([(name, pa.float32()) for name in rows])))
    )
    assert_allclose(
        sorted(scored.select("prediction").to_arrow()[0].to_pylist()), sorted(expected), atol=1e-5
    )
