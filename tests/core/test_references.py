"""Agreement with statsmodels, scikit-learn, NumPy and NIST."""

import json
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn import decomposition, linear_model, metrics, naive_bayes, preprocessing

import insitu

REGRESSIONS = {"diabetes": "y", "wine": "alcohol", "iris": "petal_width", "penguins": "body_mass_g"}
CLASSES = {"wine": "class", "iris": "species", "penguins": "species"}


@pytest.fixture
def public(shared_data):
    return lambda name: (insitu.read(shared_data(f"{name}.csv")), pd.read_csv(shared_data(f"{name}.csv")))


def design_matrix(frame, target, model, drop_first=True):
    frame = frame.dropna()
    x = pd.get_dummies(frame.drop(columns=target), prefix_sep="=", drop_first=drop_first, dtype=float)
    assert sorted(x.columns) == sorted(model.feature_names_)
    return x[model.feature_names_].to_numpy(float), frame[target].to_numpy()


def outputs(model, table, **options):
    return model.predict(table, keep=[], **options).to_pandas().dropna()


@pytest.mark.parametrize(("name", "target"), REGRESSIONS.items())
def test_least_squares_matches_statsmodels(public, name, target):
    table, frame = public(name)
    model = insitu.LinearRegression().fit(table, target)
    x, y = design_matrix(frame, target, model)
    expected = sm.OLS(y, sm.add_constant(x)).fit()
    assert_allclose([model.intercept_, *model.coef_], expected.params, rtol=1e-8)
    assert_allclose([model.intercept_standard_error_, *model.standard_errors_], expected.bse, rtol=1e-8)
    assert_allclose(model.t_values_, expected.tvalues[1:], rtol=1e-8)
    assert_allclose(model.p_values_, expected.pvalues[1:], rtol=1e-8)
    assert_allclose(model.confidence_intervals(0.9), expected.conf_int(0.1)[1:], rtol=1e-8)
    assert_allclose(
        [model.r2_, model.adjusted_r2_, model.f_statistic_, model.f_p_value_],
        [expected.rsquared, expected.rsquared_adj, expected.fvalue, expected.f_pvalue],
        rtol=1e-8,
    )
    assert_allclose(outputs(model, table)["prediction"], expected.fittedvalues, rtol=1e-8)
    measured = model.evaluate(table)
    errors = [expected.rsquared, np.sqrt(np.mean(expected.resid**2)), np.mean(abs(expected.resid))]
    assert_allclose([measured["r2"], measured["rmse"], measured["mae"]], errors, rtol=1e-8)


@pytest.mark.parametrize("name", ["diabetes", "iris"])
def test_least_squares_through_zero_matches_statsmodels(public, name):
    table, frame = public(name)
    model = insitu.LinearRegression(fit_intercept=False).fit(table, REGRESSIONS[name])
    x, y = design_matrix(frame, REGRESSIONS[name], model, drop_first=False)
    expected = sm.OLS(y, x).fit()
    assert_allclose(model.coef_, expected.params, rtol=1e-8)
    assert_allclose(model.standard_errors_, expected.bse, rtol=1e-8)
    assert_allclose(outputs(model, table)["prediction"], expected.fittedvalues, rtol=1e-8)
    assert_allclose(model.r2_, 1 - expected.ssr / expected.uncentered_tss)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("alpha", [0.01, 2])
@pytest.mark.parametrize(("name", "target"), REGRESSIONS.items())
def test_penalised_fits_match_scikit_learn(public, name, target, alpha, l1_ratio):
    table, frame = public(name)
    model = insitu.LinearRegression(alpha=alpha, l1_ratio=l1_ratio).fit(table, target)
    x, y = design_matrix(frame, target, model)
    net = linear_model.ElasticNet(alpha, l1_ratio=l1_ratio, tol=1e-14, max_iter=10**6)
    expected = (net if l1_ratio else linear_model.Ridge(alpha * len(y))).fit(x, y)
    assert_allclose([model.intercept_, *model.coef_], [expected.intercept_, *expected.coef_], rtol=1e-5)


def test_lasso_with_more_columns_than_rows_matches_scikit_learn():
    random = np.random.default_rng(0)
    x = random.normal(size=(30, 80)) + random.normal(size=(30, 1))
    y = x[:, :4] @ [3, -2, 1, 1] + random.normal(size=30)
    model = insitu.LinearRegression(alpha=0.02, l1_ratio=1).fit(
        pd.DataFrame(x).add_prefix("x").assign(y=y), "y"
    )
    assert_allclose(
        model.coef_, linear_model.Lasso(0.02, tol=1e-13, max_iter=10**6).fit(x, y).coef_, atol=1e-7
    )


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("name", REGRESSIONS)
def test_pca_matches_scikit_learn(public, name, scale):
    table, frame = public(name)
    model = insitu.PCA(scale=scale).fit(table)
    x = frame.select_dtypes("number").dropna()
    x = (x / x.std() if scale else x).to_numpy()
    expected = decomposition.PCA(svd_solver="full").fit(x)
    assert_allclose(model.components_, expected.components_, atol=1e-8)
    assert_allclose(model.explained_variance_, expected.explained_variance_, rtol=1e-8)
    assert_allclose(model.explained_variance_ratio_, expected.explained_variance_ratio_, rtol=1e-8)
    assert_allclose(outputs(model, table), expected.transform(x), atol=1e-8)
    assert insitu.PCA(0.9, scale).fit(table).n_components_ == decomposition.PCA(0.9).fit(x).n_components_


@pytest.mark.parametrize("name", REGRESSIONS)
def test_svd_and_its_reconstruction_match_numpy(public, name):
    table, frame = public(name)
    x = frame.select_dtypes("number").dropna()
    u, s, vt = np.linalg.svd(x, full_matrices=False)
    assert_allclose(insitu.SVD().fit(table).singular_values_, s, rtol=1e-8)
    model = insitu.SVD(2).fit(table)
    rebuilt = model.reconstruct(table).to_pandas().dropna()
    assert_allclose(rebuilt[x.columns], u[:, :2] * s[:2] @ vt[:2], rtol=1e-8, atol=1e-8)
    assert_allclose(model.reconstruction_error_, np.linalg.norm(s[2:]), rtol=1e-8)
    assert_allclose(
        [rebuilt["squared_error"].sum(), model.evaluate(table)["squared_error"]], s[2:] @ s[2:], rtol=1e-8
    )


def test_the_textbook_svd():
    model = insitu.SVD().fit({"a": [5, -1], "b": [5, 7]})
    assert_allclose(model.singular_values_, [8.94427191, 4.47213595], atol=5e-9)


@pytest.mark.parametrize(("name", "target"), CLASSES.items())
def test_naive_bayes_matches_scikit_learn(public, name, target):
    frame = public(name)[1].dropna()
    model = insitu.NaiveBayes().fit(frame, target)
    numbers, y = frame.drop(columns=target).select_dtypes("number"), frame[target]
    gaussian = naive_bayes.GaussianNB().fit(numbers, y)
    joint = gaussian.predict_joint_log_proba(numbers)
    if (words := frame.drop(columns=[target, *numbers])).shape[1]:
        codes = preprocessing.OrdinalEncoder().fit_transform(words)
        joint += naive_bayes.CategoricalNB().fit(codes, y).predict_joint_log_proba(codes) - np.log(
            gaussian.class_prior_
        )
    chances, guesses = softmax(joint, axis=1), gaussian.classes_[joint.argmax(axis=1)]
    scored = outputs(model, frame, probabilities=True)
    assert_allclose(model.var_, gaussian.var_, rtol=1e-8)
    assert_allclose(scored.iloc[:, 1:], chances, atol=1e-8)
    assert list(scored["prediction"]) == list(guesses)
    measured = model.evaluate(frame)
    assert (
        measured["confusion"]
        == metrics.confusion_matrix(y, guesses).tolist()
        == model.result_.confusion.tolist()
    )
    assert_allclose(measured["log_loss"], metrics.log_loss(y, chances), rtol=1e-8)
    assert_allclose(measured["auc"], metrics.roc_auc_score(y, chances, multi_class="ovr"), rtol=1e-8)


def test_auc_counts_ties_as_halves(public):
    table, frame = public("titanic")
    model = insitu.NaiveBayes().fit(table, "survived")
    chance = outputs(model, table, probabilities=True).iloc[:, 2]
    assert_allclose(
        model.evaluate(table)["auc"], metrics.roc_auc_score(frame["survived"], chance), rtol=1e-12
    )


def test_imputing_equals_filling_by_hand(public):
    table, frame = public("penguins")
    frame.loc[::7, "bill_depth_mm"] = np.nan
    filled = frame.fillna(frame.drop(columns="body_mass_g").mean(numeric_only=True)).fillna({"sex": "male"})
    model, expected = (
        insitu.LinearRegression().fit(f, "body_mass_g", missing="mean") for f in (frame, filled)
    )
    assert (model.run_.rows_used, model.run_.rows_dropped) == (342, 2)
    assert_allclose(model.coef_, insitu.LinearRegression().fit(filled, "body_mass_g").coef_, rtol=1e-9)
    assert_allclose(outputs(model, frame), outputs(expected, filled), rtol=1e-9)
    assert len(outputs(model, table)) == 344


def test_describe_matches_pandas(place, shared_data):
    frame = pd.read_csv(shared_data("penguins.csv"))
    described = place.load(frame).describe()
    for name, column in frame.select_dtypes("number").items():
        found = [described[name][key] for key in ("count", "missing", "mean", "std", "min", "max")]
        assert_allclose(
            found,
            [column.count(), column.isna().sum(), *column.agg(["mean", "std", "min", "max"])],
            rtol=1e-12,
        )
    assert described["sex"]["commonest"] == frame["sex"].value_counts().to_dict()
    assert (described["sex"]["missing"], described["island"]["distinct"]) == (11, 3)


@pytest.mark.parametrize("name", ["Norris", "Longley", "Pontius", "Wampler1"])
def test_nist_certified_values(place, shared_data, name):
    certified = json.loads(shared_data("nist_certified.json").read_text())[name]
    rows = pd.read_csv(shared_data(certified["file"]))
    model = place.fit(insitu.LinearRegression(), rows, "y", certified["predictors"])
    assert_allclose([model.intercept_, *model.coef_], list(certified["coefficients"].values()), rtol=1e-9)
    errors = list(certified["standard_errors"].values())
    assert_allclose(
        [model.intercept_standard_error_, *model.standard_errors_],
        errors,
        rtol=1e-7,
        atol=1e-7 * (not any(errors)),
    )
    assert_allclose(model.r2_, certified["r_squared"], rtol=1e-9)


def test_nist_variance(place, shared_data):
    described = place.load(pd.read_csv(shared_data("nist_numacc4.csv"))).describe()["y"]
    assert_allclose(described["mean"], 10000000.2, rtol=1e-14)
    assert_allclose(described["std"], 0.1, rtol=1e-8)


def exact_least_squares(x, y):
    """The normal equations in rational arithmetic."""
    rows = [[Fraction(value) for value in (*row, target)] for row, target in zip(x, y, strict=True)]
    size = x.shape[1]
    system = [[sum(row[i] * row[j] for row in rows) for j in range(size + 1)] for i in range(size)]
    for i in range(size):
        system[i] = [value / system[i][i] for value in system[i]]
        for k in set(range(size)) - {i}:
            system[k] = [a - system[k][i] * b for a, b in zip(system[k], system[i], strict=True)]
    return [float(row[-1]) for row in system]


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_polynomial_of_degree_ten_keeps_six_digits(place, seed):
    random = np.random.default_rng(seed)
    t = random.uniform(-8.8, -3.1, 82)
    x, y = (
        np.vander(t, 11, increasing=True),
        0.85 + 0.06 * np.tanh(2 * (t + 6.2)) + random.normal(0, 0.003, 82),
    )
    assert np.linalg.cond(x) > 5e14
    model = place.fit(insitu.LinearRegression(), {f"t{k}": x[:, k] for k in range(1, 11)} | {"y": y}, "y")
    assert model.redundant_ == []
    assert_allclose([model.intercept_, *model.coef_], exact_least_squares(x, y), rtol=1e-6)


def test_small_singular_values_and_variances_keep_their_digits(place):
    random = np.random.default_rng(1)
    left = np.linalg.qr(np.column_stack([np.ones(200), random.normal(size=(200, 5))]))[0][:, 1:]
    values = np.array([1, 1e-2, 1e-5, 1e-7, 1e-9])
    table = place.load(
        pd.DataFrame(left * values @ np.linalg.qr(random.normal(size=(5, 5)))[0]).add_prefix("x")
    )
    assert_allclose(place.fit(insitu.SVD(), table).singular_values_, values, rtol=1e-6)
    assert_allclose(place.fit(insitu.PCA(), table).explained_variance_, values**2 / 199, rtol=1e-6)
    assert_allclose(place.fit(insitu.SVD(4), table).reconstruction_error_, 1e-9, rtol=1e-6)
    assert place.fit(insitu.PCA(1), table).run_.passes == 1
