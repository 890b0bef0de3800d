"""Groups, validation, summaries and updates equal the plain fits that they replace."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model, metrics

import insitu
from tests.contract.test_contract import Algorithm, rows
from tests.support.compare import assert_close, assert_same_model

COLUMNS = ["a", "b", "c", "colour"]


def test_a_group_that_fails_does_not_sink_the_others(place):
    data = {"shop": ["a"] * 4 + ["b"] * 3 + [None] * 3 + ["c"], "x": [1, 2, 3, 4, 1, 2, 4, 1, 2, 3, 1.0]}
    data["y"] = [2, 4, 6, 8, None, None, None, 0, -1, -2, 5.0]
    models = place.fit(insitu.LinearRegression(), data, "y", by="shop")
    assert (list(models), list(models.failures_)) == (["a", None], ["b", "c"])
    assert "missing in every row" in models.failures_["b"]
    assert "missing in every row" in str(models)
    scored = place.predict(models, {"shop": ["a", "b", None, "new"], "x": [10.0] * 4})
    assert scored["prediction"] == [pytest.approx(20), None, pytest.approx(-9), None]
    assert models.evaluate(place.load(data))["rows"] == 7


def test_many_groups_of_two_columns_share_one_pass(place):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "year": random.integers(2020, 2024, 600),
            "shop": random.choice(list("pqrst"), 600),
            "x": random.normal(size=600),
        }
    )
    frame = frame[(frame.year != 2021) | (frame.shop != "q")].reset_index(drop=True)
    frame["y"] = frame.x * (frame.year - 2019) + random.normal(size=len(frame))
    frame.loc[frame.shop == "t", "z"] = random.normal(size=(frame.shop == "t").sum())
    frame["z"] = frame.z.fillna(1)
    models = place.fit(insitu.LinearRegression(), frame, "y", by=["year", "shop"])
    assert (len(models), models.run_.passes) == (19, 2)
    predicted = np.array(place.predict(models, frame)["prediction"])
    for key, group in frame.groupby(["year", "shop"]):
        inputs = group[["x", "z"] if key[1] == "t" else ["x"]]
        expected = linear_model.LinearRegression().fit(inputs, group.y)
        assert_allclose(models[key].coef_, expected.coef_, rtol=1e-9)
        assert_allclose(predicted[group.index], expected.predict(inputs), atol=1e-9)


def test_groups_with_different_classes_score_together(place):
    data = {"g": list("pppp" + "qqqq"), "x": [0, 1, 9, 10.0] * 2, "y": list("aabb" + "bbcc")}
    models = place.fit(insitu.NaiveBayes(), data, "y", by="g")
    assert [list(model.classes_) for model in models.values()] == [["a", "b"], ["b", "c"]]
    scored = place.predict(models, data, probabilities=True)
    assert scored["prediction"] == data["y"]
    assert_allclose(scored["probability_c"], [0] * 6 + [1] * 2, atol=1e-9)
    assert models.evaluate(place.load(data))["accuracy"] == 1


@pytest.mark.parametrize("model", [insitu.LogisticRegression, insitu.NaiveBayes, insitu.DecisionTree])
def test_groups_are_evaluated_by_their_own_predictions(place, model):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=["a", "b", "y"])
    data = data.assign(y=np.digitize(data.a + data.y, [-0.5, 0.5]), shop=["p", "q"] * 150)
    models = place.fit(model(), data, "y", by="shop")
    right = np.mean(place.predict(models, data)["prediction"] == data.y)
    assert models.evaluate(place.load(data))["accuracy"] == pytest.approx(right)


def test_groups_that_impute_are_evaluated_by_their_own_predictions(place):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=["a", "b", "y"])
    data = data.assign(
        y=data.a + data.y, b=data.b.mask(data.b > 1), c=list("uvw") * 100, shop=["p", "q"] * 150
    )
    models = place.fit(insitu.LinearRegression(), data, "y", by="shop", missing="mean")
    expected = metrics.r2_score(data.y, place.predict(models, data)["prediction"])
    assert models.evaluate(place.load(data))["r2"] == pytest.approx(expected)


def test_each_group_imputes_its_own_means(duck):
    models = insitu.LinearRegression().fit(rows(), "amount", COLUMNS, by="shop", missing="mean")
    north = insitu.read(rows()).where("shop = 'north'")
    assert_same_model(
        models["north"], insitu.LinearRegression().fit(north, "amount", COLUMNS, missing="mean")
    )


@pytest.mark.parametrize(("name", "target"), [("iris", "species"), ("titanic", "survived")])
def test_a_split_holds_out_a_share_of_every_class(place, shared_data, name, target):
    frame = pd.read_csv(shared_data(f"{name}.csv"))
    table = place.load(frame)

    def held_out(seed, stratify):
        train, test = (part.to_pandas() for part in table.split(0.25, seed, stratify=stratify))
        assert sorted(pd.concat([train, test]).to_numpy().tolist()) == sorted(frame.to_numpy().tolist())
        return test

    test = held_out(0, target)
    assert (abs(test[target].value_counts() - frame[target].value_counts() / 4) <= 0.5).all()
    assert sorted(test.to_numpy().tolist()) == sorted(held_out(0, target).to_numpy().tolist())
    other = held_out(1, None)
    assert sorted(test.to_numpy().tolist()) != sorted(other.to_numpy().tolist())
    assert_allclose(other[target].value_counts() / frame[target].value_counts(), 0.25, atol=0.15)


def test_a_large_table_is_split_row_by_row_and_a_key_holds_together(place):
    table = place.load({"x": np.arange(12_000), "family": np.arange(12_000) // 10})
    train, test = table.split(0.2)
    assert (train.count() + test.count(), test.count()) == (12_000, pytest.approx(2_400, abs=150))
    for stratify in (None, "family"):
        train, test = (
            set(part.to_pandas().family) for part in table.split(0.6, key="family", stratify=stratify)
        )
        assert not train & test
    assert sum(test.count() for _, test in table.folds(3)) == 12_000


@pytest.mark.parametrize("name", ["linear", "pca", "svd", "ssvs"])
def test_cross_validation_in_one_pass_equals_plain_fits(place, name):
    algorithm, table = Algorithm(name), place.load(rows())
    model = algorithm.type(**({"n_components": 2} if name in ("pca", "svd") else {}))
    options = {"columns": algorithm.columns, "weights": "copies", "mode": place.mode}
    result = model.cross_validate(table, algorithm.target, cv=3, **options)
    for fold, (train, test) in zip(result.folds, table.folds(3), strict=True):
        plain = model.fit(train, algorithm.target, **options)
        assert_close(fold, {key: value for key, value in plain.evaluate(test).items() if key in fold})
    assert place.mode == "local" or result.passes == plain.run_.passes


def test_a_classifier_is_cross_validated_on_stratified_folds(shared_data):
    table = insitu.read(shared_data("iris.csv"))
    result = insitu.NaiveBayes().cross_validate(table, "species", cv=5)
    assert all(np.sum(fold["confusion"], axis=1).tolist() == [10, 10, 10] for fold in result.folds)
    assert result["accuracy"] == pytest.approx(0.955, abs=0.02)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_penalty_is_the_one_that_plain_cross_validation_picks(shared_data, l1_ratio):
    table = insitu.read(shared_data("diabetes.csv"))
    model = insitu.LinearRegression(alpha="cv", l1_ratio=l1_ratio).fit(table, "y")
    alphas, errors = model.result_.path
    folds = [(train.to_pandas(), test.to_pandas()) for train, test in table.folds(10)]
    for i in (5, 15, int(errors.argmin())):
        squares = 0
        for train, test in folds:
            peer = (
                linear_model.Lasso(alphas[i], tol=1e-11, max_iter=10**6)
                if l1_ratio
                else linear_model.Ridge(alphas[i] * len(train))
            )
            guesses = peer.fit(train.drop(columns="y"), train.y).predict(test.drop(columns="y"))
            squares += len(test) * metrics.mean_squared_error(test.y, guesses)
        assert errors[i] == pytest.approx(np.sqrt(squares / 442), rel=1e-6)
    assert (model.run_.passes, model.alpha_) == (1, alphas[errors.argmin()])
    assert_allclose(
        model.coef_, insitu.LinearRegression(alpha=model.alpha_, l1_ratio=l1_ratio).fit(table, "y").coef_
    )


def halves():
    """The first lacks a colour and a class, and `c` is constant in it."""
    frame = rows().to_pandas()
    first = frame[:120][frame.colour[:120] != "blue"].assign(c=1.0)
    second = frame[120:].assign(label=lambda f: f.label.where(f.a < 1, "huge"))
    return [pa.table(part.reset_index(drop=True)) for part in (first, second, pd.concat([first, second]))]


@pytest.mark.parametrize("name", ["linear", "pca", "svd", "ssvs", "naive-bayes"])
def test_an_update_equals_a_refit(place, tmp_path, name):
    algorithm, (first, second, both) = Algorithm(name), halves()
    options = {"exclude": {"amount", "label", "shop"} - {algorithm.target}, "weights": "copies"}
    place.fit(algorithm.type(), first, algorithm.target, **options).save(tmp_path / "model.json")
    model = insitu.load(tmp_path / "model.json").update(place.load(second))
    refit = algorithm.type().fit(both, algorithm.target, **options)
    assert_same_model(model, refit)
    assert (model.run_.rows_used, model.run_.rows_dropped) == (refit.run_.rows_used, refit.run_.rows_dropped)


@pytest.mark.parametrize("name", ["linear", "pca", "svd", "ssvs"])
def test_summaries_from_two_databases_add_up(place, tmp_path, name):
    algorithm, (first, second, both) = Algorithm(name), halves()
    insitu.summarize(place.load(first), [*COLUMNS, "amount"]).save(tmp_path / "summary.json")
    summary = insitu.load(tmp_path / "summary.json") + insitu.summarize(second, ["amount", *COLUMNS[::-1]])
    complete = both.to_pandas().dropna()
    assert (summary.rows_used, summary.rows_dropped) == (len(complete), len(both) - len(complete))
    models = (
        algorithm.type().fit(source, algorithm.target, algorithm.columns) for source in (summary, complete)
    )
    assert_same_model(*models)


def test_what_cannot_equal_a_refit_is_refused():
    t = np.linspace(-8, -3, 50)
    powers = {f"t{k}": t**k for k in range(1, 9)} | {"y": np.sin(t)}
    refusals = {
        "second pass.*Fit again": lambda: insitu.LinearRegression().fit(powers, "y").update(powers),
        "second pass.*whole table": lambda: insitu.LinearRegression().fit(insitu.summarize(powers), "y"),
        "missing='mean'": lambda: insitu.PCA().fit(rows(), missing="mean").update(rows()),
        "cannot be fitted from a summary": lambda: insitu.NaiveBayes().fit(insitu.summarize(rows()), "label"),
        "cannot be updated": lambda: insitu.DecisionTree().fit(rows(), "label").update(rows()),
        "just one has 'b'": lambda: insitu.summarize(rows(), ["a"]) + insitu.summarize(rows(), ["a", "b"]),
    }
    for complaint, attempt in refusals.items():
        with pytest.raises(insitu.InsituError, match=complaint):
            attempt()
