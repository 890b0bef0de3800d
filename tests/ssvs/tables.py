import numpy as np
import pyarrow as pa

from insitu import SSVS


def table(x, y, **more):
    return pa.table({f"x{j + 1}": column for j, column in enumerate(x.T)} | more | {"y": y})


def fit(x, y, **parameters):
    return SSVS(**parameters).fit(table(x, y), "y")


def chained(rows, width, correlation, effects, seed=0):
    """Each column has the given correlation with the one before. `effects` maps columns to coefficients."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, width))
    for j in range(1, width):
        x[:, j] = correlation * x[:, j - 1] + np.sqrt(1 - correlation**2) * x[:, j]
    return x, x[:, list(effects)] @ np.array(list(effects.values()), float) + random.normal(size=rows)


def with_categories(rows=60):
    """A table with categories between its numbers, and its design matrix, target and columns' owners."""
    random = np.random.default_rng(3)
    a, b = random.normal(size=(2, rows))
    region, size = random.integers(4, size=rows), np.digitize(a + random.normal(size=rows), [-0.5, 0.5])
    y = 0.3 * a + 0.8 * (region == 2) + 0.3 * size + random.normal(size=rows)
    columns = {"region": [f"r{r}" for r in region], "a": a, "size": [f"s{s}" for s in size], "b": b, "y": y}
    x = np.column_stack([np.eye(4)[region, 1:], a, np.eye(3)[size, 1:], b])
    return pa.table(columns), x, y, [0, 0, 0, 1, 2, 2, 3]


def assert_same_posterior(model, exact, within):
    names = np.array(model.predictors_)
    chances = {
        tuple(names[held]): chance for held, chance in zip(exact.models, exact.probabilities, strict=True)
    }
    np.testing.assert_allclose(
        list(model.predictor_probabilities_.values()), exact.inclusion, rtol=0, atol=within
    )
    found = [chance for _, chance in model.top_models_]
    np.testing.assert_allclose(found, [chances[held] for held, _ in model.top_models_], rtol=0, atol=within)
    np.testing.assert_allclose(
        found[:3], np.sort(exact.probabilities)[::-1][: len(found[:3])], rtol=0, atol=within
    )
    assert np.all(np.abs(model.coef_ - exact.coef) <= 5 * within * model.coef_sd_ + 1e-9)
