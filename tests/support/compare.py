"""Comparing models and predictions."""

import math

import numpy as np

import insitu.algorithms.model_set


def assert_close(one, other, tolerance=1e-9, path=""):
    """Nested lists and dicts agree: numbers to a tolerance relative to their size or 1, the rest exactly."""
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        one, other = np.asarray(one).tolist(), np.asarray(other).tolist()
    if isinstance(one, dict):
        assert list(one) == list(other), path
        for key in one:
            assert_close(one[key], other[key], tolerance, f"{path}.{key}")
    elif isinstance(one, list | tuple):
        assert len(one) == len(other), path
        for i, pair in enumerate(zip(one, other, strict=True)):
            assert_close(*pair, tolerance, f"{path}[{i}]")
    elif isinstance(one, float) and isinstance(other, int | float):
        both_nan = math.isnan(one) and math.isnan(other)
        assert both_nan or math.isclose(one, other, rel_tol=tolerance, abs_tol=tolerance), (
            f"{path}: {one} != {other}"
        )
    else:
        assert one == other, f"{path}: {one!r} != {other!r}"


def essence(model):
    """What a user sees of a model: its columns, and its main table."""
    if isinstance(model, insitu.algorithms.model_set.ModelSet):
        return {key: essence(member) for key, member in model.items()}
    table = model.table()
    return {
        "features": model.feature_names_,
        "header": list(table.header),
        "rows": [list(row) for row in table.rows],
    }


def assert_same_model(one, other, tolerance=1e-9):
    assert_close(essence(one), essence(other), tolerance)
