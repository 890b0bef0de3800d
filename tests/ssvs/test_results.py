"""Scoring, storing, reporting, and the paper's examples."""

import runpy
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import insitu
from insitu import SSVS
from tests.ssvs.oracles import Mixture, published_gibbs
from tests.ssvs.tables import assert_same_posterior, chained, fit, table, with_categories

ROOT = Path(__file__).parents[2]
SEARCHES = pytest.mark.parametrize(
    "parameters", [{}, {"n_draws": 2000}, {"prior": "mixture", "n_draws": 2000}]
)


@SEARCHES
def test_plain_sql_predicts_the_model_average(parameters, tmp_path):
    rows, x, y, _ = with_categories()
    model = SSVS(**parameters).fit(rows, "y")
    model.save(tmp_path / "model.json")
    loaded = insitu.load(tmp_path / "model.json")
    with duckdb.connect() as connection:
        connection.register("data", rows)
        scored = connection.sql(loaded.to_sql("duckdb", keep=[])).fetchnumpy()["prediction"]
    assert scored == pytest.approx(y.mean() + (x - x.mean(axis=0)) @ model.coef_)
    assert scored == pytest.approx(model.intercept_ + x @ model.coef_)
    assert str(loaded) == str(model)


def test_a_wide_table_takes_one_pass():
    assert fit(*chained(20_000, 40, 0.5, {3: 1})).run_.passes == 1


def test_weights_updates_and_groups_agree_with_plain_fits():
    x, y = chained(60, 4, 0.5, {1: 0.4})
    copies = np.arange(60) % 3 + 1

    def assert_same(model, plain):
        assert model.inclusion_probabilities_ == pytest.approx(plain.inclusion_probabilities_)
        assert model.coef_ == pytest.approx(plain.coef_)

    assert_same(
        SSVS().fit(table(x, y, w=copies), "y", weights="w"), fit(x.repeat(copies, 0), y.repeat(copies))
    )
    assert_same(fit(x[:25], y[:25]).update(table(x[25:], y[25:])), fit(x, y))
    assert_same(SSVS().fit(table(x, y, w=copies), "y", by="w")[2], fit(x[1::3], y[1::3]))


@SEARCHES
def test_the_report_draws_its_charts_and_keeps_names_as_text(parameters):
    x, y = chained(50, 3, 0.99, {1: 1})
    model = SSVS(**parameters).fit(
        pa.table({"<script>a": x[:, 0], "b|c": x[:, 1], "d": x[:, 2], "y": y}), "y"
    )
    page = model.to_html()
    assert page.count("<svg") == (3 if parameters else 2)
    assert "<script>a" not in page
    assert "&lt;script&gt;a" in page
    assert "share their evidence" in str(model)


def test_noise_alone_gives_the_empty_model():
    model = fit(*chained(500, 5, 0, {}))
    assert model.top_models_[0][0] == model.median_model_ == ()
    assert not model.coef_intervals_.any()
    assert "(no predictors)" in model.to_html()


@pytest.fixture(scope="module")
def paper():
    return runpy.run_path(ROOT / "examples" / "george_mcculloch.py")


def test_example_4_1_has_the_exact_posterior(paper):
    for variant, (rows, _, proxy) in paper["VARIANTS"].items():
        exact = Mixture(*paper["five_predictors"](rows, proxy, 0), tau=0.33, c=10)
        assert_same_posterior(paper["example_4_1"](variant, 0), exact, 0.03)


def test_example_4_2_agrees_with_the_published_sampler_and_the_truth(paper):
    chances = paper["example_4_2"](1, 5).inclusion_probabilities_
    assert chances == pytest.approx(published_gibbs(*paper["sixty_predictors"](), 1, 5, 20_000), abs=0.02)
    assert np.array_equal(chances >= 0.5, paper["BETA"] > 0)


def test_the_guide_shows_what_the_replay_prints(paper, capsys):
    paper["main"]()
    assert capsys.readouterr().out in (ROOT / "docs" / "variable-selection.md").read_text(encoding="utf-8")
