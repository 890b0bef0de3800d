"""Convergence, seeds, progress and refusals."""

import subprocess
import sys
import threading

import numpy as np
import pytest

import insitu
from insitu import SSVS, InsituError
from tests.ssvs.oracles import GPrior
from tests.ssvs.tables import chained, fit, table

X, Y = chained(100, 10, 0.95, {1: 1, 6: -1})
PRIORS = pytest.mark.parametrize("prior", ["g", "mixture"])


@PRIORS
def test_a_seed_repeats_on_any_number_of_cores(prior, monkeypatch):
    first, other = (fit(X, Y, prior=prior, n_draws=5000, random_state=seed) for seed in (1, 2))
    monkeypatch.setattr("insitu.algorithms.ssvs.chains.cores", lambda: 1)
    again = fit(X, Y, prior=prior, n_draws=5000, random_state=1)
    assert first.n_draws_ == 5000
    assert first.top_models_ == again.top_models_ != other.top_models_
    assert first.coef_.tolist() == again.coef_.tolist() != other.coef_.tolist()


@PRIORS
def test_the_stated_errors_are_the_spread_between_runs(prior):
    summary = insitu.summarize(table(X, Y))
    runs = [SSVS(prior=prior, n_draws=6000, random_state=seed).fit(summary, "y") for seed in range(40)]
    spread = np.std([run.inclusion_probabilities_ for run in runs], axis=0, ddof=1)
    stated = np.mean([run.inclusion_errors_ for run in runs], axis=0)
    assert spread.sum() == pytest.approx(stated.sum(), rel=0.25)


def test_the_run_extends_itself_until_it_converges():
    model = fit(*chained(300, 60, 0.9, {5: 0.3, 30: 0.25, 50: 0.2}))
    assert model.converged_
    assert model.n_draws_ > 10_000
    assert 0.002 < model.inclusion_errors_.max() <= 0.005


@PRIORS
def test_a_run_that_reaches_its_cap_says_so(prior):
    with pytest.warns(RuntimeWarning, match="has not converged after 300 draws"):
        model = fit(X, Y, prior=prior, method="sample", max_draws=300)
    assert not model.converged_
    assert "Raise max_draws" in " ".join(str(model).split())


def test_a_forced_predictor_has_no_monte_carlo_error():
    model = fit(X, Y, force="x3", n_draws=5000)
    assert (model.inclusion_probabilities_[2], model.inclusion_errors_[2]) == (1, 0)
    assert 2 not in model.result_.chains.watched


def test_short_runs_are_unbiased_enough_to_pool():
    summary = insitu.summarize(table(X, Y))
    runs = [SSVS(n_draws=20_000, random_state=seed).fit(summary, "y") for seed in range(20)]
    pooled = np.mean([run.inclusion_probabilities_ for run in runs], axis=0)
    assert pooled == pytest.approx(GPrior(X, Y).inclusion, abs=0.01)


@PRIORS
def test_a_watcher_sees_progress_and_can_cancel(prior):
    summary, seen = insitu.summarize(table(X, Y)), []

    def watcher(stage, fraction):
        seen.append(fraction)
        if len(set(seen)) > 3:
            raise KeyboardInterrupt

    threads = threading.active_count()
    # These draws would take hours.
    with insitu.watching(watcher), pytest.raises(KeyboardInterrupt):
        SSVS(prior=prior, n_draws=10**10).fit(summary, "y")
    assert seen == sorted(seen)
    assert threading.active_count() == threads


def test_enumeration_does_not_load_numba(tmp_path):
    path = tmp_path / "rows.csv"
    np.savetxt(path, np.column_stack([X[:, :2], Y]), delimiter=",", header="a,b,y", comments="")
    script = "import insitu, sys; insitu.SSVS().fit(sys.argv[1], 'y'); sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, path], check=True)


MIXTURE = {"prior": "mixture"}


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"tau": 1}, "belongs to prior='mixture'"),
        ({"g": 0}, "g cannot be"),
        ({"inclusion": 1.5}, "inclusion cannot be"),
        ({"inclusion": float("nan")}, "inclusion cannot be"),
        ({"inclusion": [0.5, 0.5]}, "one for each of the 10 predictors"),
        ({"inclusion": 0}, "No predictor is left"),
        ({"force": ["x11"]}, "Did you mean 'x1'"),
        ({"n_draws": 1}, "n_draws cannot be"),
        (MIXTURE | {"g": 5}, "belongs to prior='g'"),
        (MIXTURE | {"method": "enumerate"}, "is for prior='g'"),
        (MIXTURE | {"tau": 1, "delta": 1}, "only one of them"),
        (MIXTURE | {"tau": {"x1": 1}}, "Add 'x2'"),
        (MIXTURE | {"tau": 1e90}, "Lower it"),
        (MIXTURE | {"c": 1}, "c cannot be"),
        (MIXTURE | {"nu": 3}, "give lam too"),
        (MIXTURE | {"nu": [3, 3], "lam": 1}, "from 0 to 10"),
        (MIXTURE | {"lam": [1] * 11}, "every nu must be above 0"),
        (MIXTURE | {"prior_correlation": [[1]]}, "a row and a column for each"),
        (MIXTURE | {"prior_correlation": np.ones((10, 10))}, "positive definite"),
    ],
)
def test_senseless_settings_are_refused(parameters, message):
    with pytest.raises(InsituError, match=message):
        fit(X, Y, **parameters)


@pytest.mark.parametrize(
    ("x", "y", "parameters", "message"),
    [
        (X[:2], Y[:2], {}, "at least three"),
        (X, np.ones(100), {}, "target is the same"),
        (X[:5], Y[:5], {"inclusion": 1}, "forced columns are too many"),
        (X[:8], Y[:8], MIXTURE, "standard errors of the full regression"),
        (X[:8], Y[:8], MIXTURE | {"tau": 0.1}, "noise has no posterior"),
        (X, X[:, 0], MIXTURE, "fits exactly"),
        (*chained(50, 24, 0, {}), {"method": "enumerate"}, "too many to enumerate"),
    ],
)
def test_unfit_tables_are_refused(x, y, parameters, message):
    with pytest.raises(InsituError, match=message):
        fit(x, y, **parameters)
