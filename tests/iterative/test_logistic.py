"""Logistic regression against statsmodels and scikit-learn."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn import linear_model, metrics

import insitu
from insitu.errors import DataError, LimitError, ParameterError

FEATURES = ["a", "b", "colour=green", "colour=red", "size=small"]


@cache
def rows(classes, count=400):
    random = np.random.default_rng(classes)
    frame = pd.DataFrame(
        {
            "a": random.normal(size=count),
            "colour": random.choice(["blue", "green", "red"], count),
            "b": random.exponential(30, count),
            "size": random.choice(["large", "small"], count),
        }
    )
    logits = (matrix(frame) / [1, 30, 1, 1, 1]) @ random.normal(size=(5, classes))
    return frame.assign(y=(logits + random.gumbel(size=logits.shape)).argmax(axis=1))


def matrix(frame):
    return pd.get_dummies(frame, prefix_sep="=", dtype=float)[FEATURES].to_numpy()


def in_order(model, values):
    return values[:, [model.feature_names_.index(name) for name in FEATURES]]


def close(expected, tolerance=1e-6):
    return pytest.approx(np.asarray(expected), rel=tolerance, abs=1e-12)


@pytest.mark.parametrize("classes", [2, 4])
def test_it_matches_statsmodels(place, classes):
    frame = rows(classes)
    theirs = sm.MNLogit(frame.y.to_numpy(), sm.add_constant(matrix(frame))).fit(disp=False, tol=1e-12)
    ours = place.fit(insitu.LogisticRegression(), frame, "y")
    own = slice(1 - classes, None)
    assert in_order(ours, ours.coef_[own]) == close(theirs.params[1:].T)
    assert ours.intercept_[own] == close(theirs.params[0])
    assert in_order(ours, ours.standard_errors_[own]) == close(theirs.bse[1:].T)
    assert ours.intercept_standard_error_[own] == close(theirs.bse[0])
    assert in_order(ours, ours.p_values_[own]) == close(theirs.pvalues[1:].T, 1e-5)
    assert in_order(ours, ours.confidence_intervals(0.9)[own]) == close(theirs.conf_int(0.1)[:, 1:], 1e-5)
    assert in_order(ours, ours.odds_ratios_[own]) == close(np.exp(theirs.params[1:].T))
    assert (ours.log_likelihood_, ours.aic_) == close([theirs.llf, theirs.aic], 1e-10)
    assert ours.pseudo_r2_ == close(theirs.prsquared)
    scored = place.predict(ours, frame, probabilities=True)
    assert np.transpose([scored[f"probability_{k}"] for k in range(classes)]) == close(theirs.predict())
    assert ours.result_.confusion.tolist() == theirs.pred_table().tolist()
    for label, rates in ours.roc_curves_.items():
        exact = metrics.roc_auc_score(frame.y == int(label), theirs.predict()[:, int(label)])
        assert np.trapezoid(*rates[::-1]) == pytest.approx(exact, abs=1e-3)


def test_the_census_table_with_its_outliers_and_rare_levels(shared_data):
    frame = insitu.read(shared_data("adult_train.csv.gz")).to_pandas()
    target, names = frame.columns[-1], list(frame.columns[[0, 2, 4, 5, 6, 8, 10, 11]])
    frame = frame[[*names, target]].dropna()
    ours = insitu.LogisticRegression().fit(frame, target)
    x = pd.get_dummies(frame[names], prefix_sep="=", dtype=float)[ours.feature_names_]
    theirs = sm.Logit(frame[target] == ours.classes_[1], sm.add_constant(x)).fit(disp=False, tol=1e-12)
    assert ours.coef_[0] == close(theirs.params[1:])
    assert ours.standard_errors_[0] == close(theirs.bse[1:])
    assert ours.n_iter_ <= 10


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("class_weight", [None, "balanced", {1: 3.5}], ids=str)
def test_a_penalty_and_class_weights_match_scikit_learn(duck, classes, class_weight):
    frame = rows(classes)
    ours = duck.fit(insitu.LogisticRegression(alpha=0.02, class_weight=class_weight), frame, "y")
    total = len(frame) + 2.5 * (frame.y == 1).sum() * isinstance(class_weight, dict)
    theirs = linear_model.LogisticRegression(
        C=1 / (0.02 * total), class_weight=class_weight, solver="newton-cholesky", tol=1e-12
    ).fit(matrix(frame), frame.y)
    assert in_order(ours, ours.coef_) == close(theirs.coef_ - theirs.coef_[0] * (classes > 2))
    assert np.isnan(ours.standard_errors_).all()


def test_an_offset_changes_only_the_intercept(place):
    frame = rows(2).assign(a=lambda f: (f.a + 1e12) - 1e12)
    far = frame.assign(a=frame.a + 1e12)
    near_model, far_model = (place.fit(insitu.LogisticRegression(), f, "y") for f in (frame, far))
    assert far_model.coef_ == close(near_model.coef_, 1e-9)
    assert far_model.standard_errors_ == close(near_model.standard_errors_, 1e-9)
    assert far_model.evaluate(far)["log_loss"] == close(near_model.evaluate(frame)["log_loss"], 1e-9)


def test_redundant_constant_and_tiny_columns_get_no_weight(place, duck):
    frame = rows(2).assign(
        copy=lambda f: (f.a + f.b).astype("float32"), same=0.1, tiny=lambda f: f.a * 1e-200
    )
    model = place.fit(insitu.LogisticRegression(), frame, "y", [name for name in frame if name != "y"])
    assert model.redundant_ == ["copy", "same", "tiny"]
    assert model.coef_[0] == close([*duck.fit(insitu.LogisticRegression(), rows(2), "y").coef_[0], 0, 0, 0])


def test_a_separation_is_named_and_the_output_is_finite(place):
    table = {"x": [1, 2, 3, 4, 5, 6], "y": list("aaabbb")}
    model = place.fit(insitu.LogisticRegression(), table, "y")
    assert model.separating_ == ["x"]
    assert "Complete separation" in str(model)
    assert np.isfinite([model.coef_[0], model.intercept_, model.odds_ratios_[0]]).all()
    scored = place.predict(model, {"x": [-1e6, 3, 4, 1e6]}, probabilities=True)
    assert scored["prediction"] == list("aabb")
    assert scored["probability_b"] == pytest.approx([0, 0, 1, 1], abs=1e-6)
    assert not insitu.LogisticRegression(alpha=0.01).fit(table, "y").separating_


def test_a_level_with_one_class_leaves_the_other_estimates_alone(duck):
    frame = rows(2)
    rare = frame[frame.y == 1].head(3).assign(colour="violet")
    model, without = (
        duck.fit(insitu.LogisticRegression(), f, "y")
        for f in (pd.concat([frame, rare], ignore_index=True), frame)
    )
    assert model.separating_ == ["colour=violet"]
    assert "Quasi-complete separation" in str(model)
    assert in_order(model, model.coef_) == close(in_order(without, without.coef_))
    assert in_order(model, model.standard_errors_) == close(in_order(without, without.standard_errors_))


def test_one_separable_class_among_three(shared_data):
    iris = insitu.read(shared_data("iris.csv"))
    model = insitu.LogisticRegression().fit(iris, iris.columns[-1])
    rest = iris.to_pandas()[50:]
    theirs = sm.Logit(rest.iloc[:, -1] == model.classes_[2], sm.add_constant(rest[model.feature_names_])).fit(
        disp=False
    )
    assert model.separating_
    assert model.coef_[2] - model.coef_[1] == close(theirs.params[1:])


def test_a_far_outlier_is_not_taken_for_a_separation(duck):
    frame = rows(2)
    plain = duck.fit(insitu.LogisticRegression(), frame, "y")
    outlier = frame.head(1).assign(a=999_999_999 * np.sign(plain.coef_[0, 0]), y=1)
    model = duck.fit(insitu.LogisticRegression(), pd.concat([frame, outlier], ignore_index=True), "y")
    assert model.converged_
    assert model.coef_ == close(plain.coef_)


def test_a_rare_class_takes_few_steps(duck):
    random = np.random.default_rng(0)
    x = random.normal(size=(20_000, 2))
    y = 3 * x[:, 0] - 10 + random.logistic(size=len(x)) > 0
    ours = duck.fit(insitu.LogisticRegression(), {"a": x[:, 0], "b": x[:, 1], "y": y}, "y")
    assert ours.coef_[0] == close(sm.Logit(y, sm.add_constant(x)).fit(disp=False).params[1:])
    assert ours.n_iter_ <= 10


def test_an_unseen_level_is_scored_and_an_incomplete_row_is_null(place, duck):
    model = duck.fit(insitu.LogisticRegression(), rows(2), "y", ["a", "colour"])
    new = {"a": [0.0, 0, 0, None, 0], "colour": ["blue", "green", "violet", "red", None]}
    blue, green, violet, *missing = place.predict(model, new, probabilities=True)["probability_1"]
    assert 0 < violet < 1
    assert violet not in (blue, green)
    assert missing == [None, None]


def test_rows_without_a_target_are_dropped(place):
    model = place.fit(insitu.LogisticRegression(), {"x": [1, 2, 3, 4], "y": [None, "a", "b", "a"]}, "y")
    assert (model.run_.rows_used, model.run_.rows_dropped) == (3, 1)
    assert model.intercept_[0] == pytest.approx(np.log(0.5))


def test_running_out_of_passes_is_reported():
    model = insitu.LogisticRegression(max_iter=1).fit(rows(2), "y")
    assert not model.converged_
    assert "had not converged" in str(model)


def test_what_cannot_be_fitted_is_refused():
    with pytest.raises(DataError, match="is always 'a'"):
        insitu.LogisticRegression().fit({"x": [1, 2, None], "y": list("aab")}, "y")
    with pytest.raises(ParameterError, match="no class '7'"):
        insitu.LogisticRegression(class_weight={7: 2}).fit(rows(2), "y")
    many = {"x": [f"x{i % 100}" for i in range(1_000)], "y": [f"y{i % 50}" for i in range(1_000)]}
    with pytest.raises(LimitError, match="coefficients"):
        insitu.LogisticRegression().fit(many, "y")


def wide_rows(classes):
    random = np.random.default_rng(classes)
    x = random.normal(size=(2_500, 160)) + random.normal(size=(2_500, 1))
    logits = x[:, :10] @ random.normal(0, 0.3, (10, classes))
    frame = pd.DataFrame(x).add_prefix("x")
    return x, frame.assign(y=(logits + random.gumbel(size=logits.shape)).argmax(axis=1))


@pytest.mark.parametrize("classes", [2, 3])
def test_a_wide_table_matches_statsmodels(classes):
    x, frame = wide_rows(classes)
    theirs = sm.MNLogit(frame.y.to_numpy(), sm.add_constant(x)).fit(disp=False, tol=1e-12)
    ours = insitu.LogisticRegression().fit(frame, "y")
    assert ours.converged_
    assert ours.coef_[1 - classes :] == pytest.approx(theirs.params[1:].T, abs=1e-8)
    assert ours.standard_errors_[1 - classes :] == close(theirs.bse[1:].T)


def test_separation_is_named_in_a_wide_table():
    _, frame = wide_rows(2)
    flagged = frame.assign(flag=(frame.y == 1) & (frame.x0 > 1))
    assert insitu.LogisticRegression().fit(flagged, "y").separating_ == ["flag=true"]
    assert "x0" in insitu.LogisticRegression().fit(frame.assign(y=frame.x0 > 0), "y").separating_
