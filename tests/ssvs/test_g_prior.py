import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import insitu
from insitu import SSVS
from insitu.summaries.moments import Moments
from tests.ssvs.oracles import GPrior
from tests.ssvs.tables import assert_same_posterior, chained, fit, table, with_categories

METHODS = pytest.mark.parametrize(("method", "within"), [("enumerate", 1e-8), ("sample", 0.01)])


def test_hald_has_the_published_probabilities(shared_data):
    model = SSVS(inclusion=0.5).fit(shared_data("hald_cement.csv"), "y")
    assert model.inclusion_probabilities_ == pytest.approx([0.8998, 0.6361, 0.3398, 0.5637], abs=1e-4)
    assert model.median_model_ == ("x1", "x2", "x4")
    assert (model.n_draws_, model.converged_, model.run_.passes) == (0, True, 1)


@pytest.mark.parametrize("inclusion", [None, 0.5])
def test_logged_crime_rates(shared_data, inclusion):
    rows = np.loadtxt(shared_data("uscrime.csv"), delimiter=",", skiprows=1)
    rows = np.log(rows, out=rows, where=np.arange(16) != 1)
    x, y = rows[:, :-1], rows[:, -1]
    exact = GPrior(x, y, inclusion=inclusion)
    assert_same_posterior(fit(x, y, inclusion=inclusion), exact, 1e-8)
    assert_same_posterior(fit(x, y, inclusion=inclusion, method="sample"), exact, 0.01)


@METHODS
@pytest.mark.parametrize(("rows", "correlation"), [(80, 0.95), (200, 0.99), (3000, 0.9999)])
def test_strongly_correlated_predictors(rows, correlation, method, within):
    x, y = chained(rows, 11, correlation, {1: 1, 5: -1.5, 9: 1})
    assert_same_posterior(fit(x, y, method=method), GPrior(x, y), within)


@METHODS
def test_forced_predictors_and_a_prior_for_each(method, within):
    x, y = chained(50, 6, 0.6, {1: 0.5, 3: 0.4})
    chances = [0.2, 0.5, 0.5, 0.1, 0.9, 0.5]
    model = fit(x, y, g=9, inclusion={"x1": 0.2, "x4": 0.1, "x5": 0.9, "x6": 1}, force="x3", method=method)
    assert_same_posterior(model, GPrior(x, y, 9, chances, forced=[2, 5]), within)
    assert_same_posterior(fit(x, y, force=["x6", "x1"], method=method), GPrior(x, y, forced=[0, 5]), within)


@METHODS
@pytest.mark.parametrize("forced", [[], [2]])
def test_the_levels_of_a_category_enter_together(forced, method, within):
    rows, x, y, owners = with_categories()
    model = SSVS(method=method, force=["size"] * len(forced)).fit(rows, "y")
    exact = GPrior(x, y, owners=owners, forced=forced)
    assert_same_posterior(model, exact, within)
    assert model.inclusion_probabilities_ == pytest.approx(exact.inclusion[owners], abs=within)


@METHODS
def test_more_predictors_than_rows(method, within):
    x, y = chained(8, 11, 0.3, {2: 4})
    assert_same_posterior(fit(x, y, method=method), GPrior(x, y), within)


@METHODS
def test_a_sum_competes_with_its_terms(method, within):
    x, _ = chained(60, 4, 0.2, {})
    x[:, 3] = x[:, 0] + x[:, 1]
    y = x[:, 3] + np.random.default_rng(1).normal(size=60)
    model = fit(x, y, method=method)
    assert_same_posterior(model, GPrior(x, y), within)
    assert model.top_models_[0][0] == ("x4",)


@given(st.integers(3, 30), st.integers(1, 6), st.floats(0, 0.99), st.integers(0, 1000))
def test_enumeration_is_exact_in_any_units(rows, width, correlation, seed):
    x, y = chained(rows, width, correlation, {0: 1}, seed)
    units = 10.0 ** np.random.default_rng(seed).integers(-6, 7, width)
    exact, model = GPrior(x, y), fit((x + 1000) * units, y)
    assert model.inclusion_probabilities_ == pytest.approx(exact.inclusion, abs=1e-7)
    assert model.coef_ * units == pytest.approx(exact.coef, abs=1e-6)


@pytest.mark.parametrize(("method", "within"), [("enumerate", 0.03), ("sample", 0.15)])
@pytest.mark.parametrize("rows", [12, 400])
def test_intervals_are_quantiles_of_the_posterior(rows, method, within):
    x, y = chained(rows, 6, 0.8, {0: 12 / np.sqrt(rows), 3: -5 / np.sqrt(rows)})
    model, draws = fit(x, y, method=method), GPrior(x, y).draw(1_000_000)
    deviation = draws.std(axis=0)
    assert model.coef_sd_ == pytest.approx(deviation, rel=within)
    gaps = np.abs(model.coef_intervals_.T - np.quantile(draws, [0.025, 0.975], axis=0))
    assert np.all(gaps <= 2 * within * deviation)


def test_two_thousand_predictors_on_two_hundred_rows():
    x, y = chained(200, 2000, 0.5, {3: 1, 700: -1, 1999: 1})
    model = fit(x, y)
    assert model.converged_
    assert model.median_model_ == model.top_models_[0][0] == ("x4", "x701", "x2000")
    assert model.coef_[[3, 700, 1999]] == pytest.approx([1, -1, 1], abs=0.25)


def test_predictors_that_matter_only_together_are_found():
    x, _ = chained(2000, 200, 0, {})
    x[:, 150] = x[:, 20] + 0.02 * x[:, 150]
    y = 20 * (x[:, 150] - x[:, 20]) + np.random.default_rng(1).normal(size=2000)
    assert fit(x, y).median_model_ == ("x21", "x151")


def huge_summary(n):
    """Population moments: x1 and x2 are near twins, x3 is strong, x4 has t = 4.3, and the rest are idle."""
    covariance = np.eye(7)
    covariance[0, 1] = covariance[1, 0] = 1 - 1e-8
    beta = np.array([0.55, 0.45, 2, 4.3 / np.sqrt(n), 0, 0, 0])
    with_target = covariance @ beta
    scatter = n * np.block([[covariance, with_target[:, None]], [with_target, beta @ with_target + 1]])
    layout = insitu.summarize(table(*chained(20, 7, 0, {})))
    return replace(layout, moments=Moments.of(n, np.zeros(8), scatter))


def exact_in_fifty_digits(summary):
    from decimal import Decimal, localcontext
    from itertools import product
    from math import comb

    with localcontext(prec=50):
        n, scores = Decimal(float(summary.moments.n)), {}
        for model in product([0, 1], repeat=7):
            left = np.vectorize(Decimal, otypes=[object])(summary.moments.scatter)
            total = left[-1, -1]
            for j in np.flatnonzero(model):
                left = left - np.outer(left[j], left[j]) / left[j, j]
            scores[model] = (n - 1 - sum(model)) / 2 * (1 + n).ln() - Decimal(comb(7, sum(model))).ln()
            scores[model] -= (n - 1) / 2 * (1 + n * left[-1, -1] / total).ln()
        weights = np.exp([float(score - max(scores.values())) for score in scores.values()])
    return weights @ np.array(list(scores)) / weights.sum()


@pytest.mark.parametrize(("method", "within"), [("enumerate", 1e-6), ("sample", 0.01)])
def test_a_hundred_million_rows(method, within):
    summary = huge_summary(10**8)
    exact, model = exact_in_fifty_digits(summary), SSVS(method=method).fit(summary, "y")
    assert np.all((exact[[0, 1, 3]] > 0.1) & (exact[[0, 1, 3]] < 0.9))
    assert model.inclusion_probabilities_ == pytest.approx(exact, abs=within)
    assert [model.coef_[:2].sum(), model.coef_[2]] == pytest.approx([1, 2], abs=1e-6)
    assert model.coef_intervals_[2] == pytest.approx([2 - 1.96e-4, 2 + 1.96e-4], abs=1e-6)


def test_the_mixture_at_a_hundred_million_rows():
    """With so many rows σ is known, and an orthogonal predictor's odds are a ratio of two normal densities."""
    from scipy.stats import norm

    model = SSVS(prior="mixture", se_ratio=1, c=1000).fit(huge_summary(10**8), "y", exclude=["x2"])
    odds = [norm.pdf(t, scale=np.sqrt(1 + 1000**2)) / norm.pdf(t, scale=np.sqrt(2)) for t in (4.3, 0, 0, 0)]
    assert model.inclusion_probabilities_ == pytest.approx([1, 1, *(o / (1 + o) for o in odds)], abs=0.002)


@METHODS
def test_an_exact_fit_stays_finite(method, within):
    x, _ = chained(500, 5, 0.5, {})
    y = 3 * x[:, 1] + 1
    assert_same_posterior(fit(x, y, method=method), GPrior(x, y), within)


def test_copies_and_constants_are_named():
    x, y = chained(40, 3, 0.3, {0: 1})
    rows = table(x, y, twin=1 - 2 * x[:, 0], flat=np.full(40, 0.1))
    model, plain = SSVS().fit(rows, "y"), fit(x, y)
    assert model.set_aside_ == {"twin": "a copy of 'x1'"}
    assert model.left_out_ == {"flat": "constant"}
    assert model.inclusion_probabilities_ == pytest.approx([*plain.inclusion_probabilities_, 0])
    assert "twin" in str(model).split("Set aside")[1]

    named = SSVS(force="twin").fit(rows, "y", ["flat", "x1", "twin"])
    assert named.set_aside_ == {"flat": "constant", "x1": "a copy of 'twin'"}
    assert named.top_models_ == [(("twin",), 1.0)]
    assert named.coef_[:2].tolist() == [0, 0]


@pytest.mark.parametrize("method", ["enumerate", "sample"])
def test_categories_that_share_a_level_can_both_be_in(method):
    random = np.random.default_rng(0)
    offline = random.random(300) < 0.3
    backup, films = (np.where(offline, "offline", random.choice(["no", "yes"], 300)) for _ in range(2))
    y = 2.0 * (backup == "yes") + 2.0 * (films == "yes") + random.normal(size=300)
    model = SSVS(method=method).fit(pa.table({"backup": backup, "films": films, "y": y}), "y")
    assert model.median_model_ == ("backup", "films")
    assert model.set_aside_ == {"films=offline": "a combination of other columns"}
