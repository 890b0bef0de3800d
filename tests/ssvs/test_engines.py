"""The shared contract covers enumeration. These run the compiled samplers on every engine and in every mode."""

import pytest

from insitu import SSVS
from tests.ssvs.tables import with_categories


@pytest.mark.parametrize(
    "parameters",
    [
        {"n_draws": 4000, "force": ["b"], "inclusion": {"size": 0.3, "a": 0.6}},
        {"n_draws": 4000, "prior": "mixture", "delta": [0.2, 0.1, 0.2, 0.1], "nu": 3, "lam": 1},
    ],
    ids=["g", "mixture"],
)
def test_a_seed_gives_the_same_chains_everywhere(place, parameters):
    rows = with_categories()[0]
    model, reference = place.fit(SSVS(**parameters), place.load(rows), "y"), SSVS(**parameters).fit(rows, "y")
    assert model.inclusion_probabilities_ == pytest.approx(reference.inclusion_probabilities_)
    assert model.coef_ == pytest.approx(reference.coef_)
    assert model.coef_intervals_ == pytest.approx(reference.coef_intervals_, rel=1e-3)
    assert dict(model.top_models_) == pytest.approx(dict(reference.top_models_))
