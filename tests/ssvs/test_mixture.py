import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import brentq
from scipy.stats import norm

from insitu import SSVS
from tests.ssvs.oracles import Mixture
from tests.ssvs.tables import assert_same_posterior, chained, fit, table, with_categories

HALD = {
    (1, 5): [0.2633, 0.2344, 0.0645, 0.0593],
    (1, 10): [0.4674, 0.2209, 0.0311, 0.0280],
    (10, 100): [0, 0, 0.6680, 0.2131],
    (10, 500): [0, 0.0002, 0.7372, 0.2346],
}
X, Y = chained(30, 6, 0.7, {0: 0.8, 4: -0.6})


def mixture(**parameters):
    return fit(X, Y, prior="mixture", **parameters)


@pytest.mark.parametrize(("se_ratio", "c"), HALD)
def test_hald_has_the_exact_posterior(shared_data, se_ratio, c):
    model = SSVS(prior="mixture", se_ratio=se_ratio, c=c, inclusion=0.5).fit(
        shared_data("hald_cement.csv"), "y"
    )
    found = [dict(model.top_models_).get(names, 0) for names in [(), ("x1",), ("x1", "x2"), ("x1", "x4")]]
    assert found == pytest.approx(HALD[se_ratio, c], abs=0.01)
    assert model.converged_
    if (se_ratio, c) == (10, 100):
        assert model.inclusion_probabilities_ == pytest.approx([0.9919, 0.7542, 0.0801, 0.2940], abs=0.005)


def test_the_defaults_take_tau_from_the_standard_errors():
    errors = sm.OLS(Y, sm.add_constant(X)).fit().bse[1:]
    assert_same_posterior(mixture(), Mixture(X, Y, errors / 10, 100), 0.01)


def test_settings_for_each_predictor():
    tau, c, chances = [0.01, 0.1, 0.05, 0.2, 0.02, 0.1], [100, 5, 30, 100, 100, 100], np.linspace(0.2, 0.7, 6)
    model = mixture(tau=tau, c={"x2": 5, "x3": 30}, inclusion=chances, force="x6")
    assert_same_posterior(model, Mixture(X, Y, np.array(tau), c, chances, forced=[5]), 0.01)


def test_the_densities_cross_at_delta():
    tau = brentq(lambda t: norm.logpdf(0.3, scale=t) - norm.logpdf(0.3, scale=20 * t), 0.01, 1)
    model = mixture(delta=0.3, c=20, inclusion="beta-binomial")
    assert_same_posterior(model, Mixture(X, Y, tau, 20, inclusion=None), 0.01)


@pytest.mark.parametrize("kind", ["matrix", "design"])
def test_prior_correlation(kind):
    inverse = np.linalg.inv(np.cov(X.T))
    matrix = 0.7 + 0.3 * np.eye(6)
    if kind == "design":
        matrix = inverse / np.sqrt(np.outer(inverse.diagonal(), inverse.diagonal()))
    model = mixture(tau=0.08, c=10, prior_correlation=matrix if kind == "matrix" else kind)
    assert_same_posterior(model, Mixture(X, Y, 0.08, 10, correlation=matrix), 0.01)


@pytest.mark.parametrize(
    ("nu", "lam"), [(20, 3.0), (10, np.geomspace(4, 0.5, 7)), (np.arange(1, 29, 4), 0.5)]
)
def test_the_prior_on_the_noise(nu, lam):
    assert_same_posterior(
        mixture(tau=0.05, c=20, nu=nu, lam=lam), Mixture(X, Y, 0.05, 20, nu=nu, lam=lam), 0.01
    )


def test_categories_as_groups():
    rows, x, y, owners = with_categories()
    model = SSVS(prior="mixture", tau=[0.02, 0.03, 0.04, 0.05], c=20).fit(rows, "y")
    assert_same_posterior(
        model, Mixture(x, y, np.array([0.02, 0.03, 0.04, 0.05])[owners], 20, owners=owners), 0.01
    )


def test_more_predictors_than_rows_with_a_proper_prior():
    x, y = chained(6, 7, 0.5, {2: 3})
    model = fit(x, y, prior="mixture", tau=0.1, c=20, nu=4, lam=1)
    assert_same_posterior(model, Mixture(x, y, 0.1, 20, nu=4, lam=1), 0.01)


def test_with_a_wide_prior_on_a_forced_model_it_is_least_squares():
    model, reference = mixture(tau=10, inclusion=1), sm.OLS(Y, sm.add_constant(X)).fit()
    assert np.all(0.1 * reference.bse[1:] > np.abs(model.coef_intervals_ - reference.conf_int()[1:]).T)
    assert model.coef_sd_ == pytest.approx(reference.bse[1:] * np.sqrt(23 / 21), rel=0.03)


def test_a_combination_has_no_standard_error_and_is_set_aside():
    model = SSVS(prior="mixture").fit(table(X, Y, both=X[:, 0] + X[:, 1]), "y")
    assert model.set_aside_ == {"both": "a combination of other columns"}
    assert model.inclusion_probabilities_ == pytest.approx([*mixture().inclusion_probabilities_, 0])
