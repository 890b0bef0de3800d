"""Each request's SQL, its NumPy kernel and its compiled kernel give one summary."""

import subprocess
import sys
from unittest import mock

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple

import insitu
from insitu.records import to_json, to_plain
from insitu.sql import build as b
from insitu.sql.frame import Frame
from insitu.summaries import logistic
from insitu.summaries.clusters import clusters_of
from insitu.summaries.clusters.clusters_of import ClustersOf
from insitu.summaries.clusters.nearest import Batch, Nearest, Space
from insitu.summaries.counts import CountsOf
from insitu.summaries.logistic import Band, LikelihoodOf, Predicted
from insitu.summaries.request import Block
from insitu.summaries.terms import Codes, Forms, Inputs
from insitu.summaries.wire import read_requests

seeds = st.integers(0, 2**31).map(np.random.default_rng)
DATABASE = insitu.connect(duckdb.connect())


def by_sql(request, values, codes=0):
    """The last `codes` inputs are codes of categories."""
    first = len(values) - codes
    table = DATABASE.read(
        pa.table({f"c{j}": pa.array(c, from_pandas=j >= first) for j, c in enumerate(values)})
    )
    inputs = [b.column(name) for name in table.columns]
    return request.query(Frame(table.engine.dialect, table.relation, inputs), table.engine.fetch)


def by_kernel(request, blocks, compiled=True):
    with (
        mock.patch.object(clusters_of, "is_worth_compiling", return_value=compiled),
        mock.patch.object(logistic, "is_worth_compiling", return_value=compiled),
        np.errstate(all="ignore"),
    ):
        kernel = request.kernel()
        for block in blocks:
            kernel.add(block)
        return kernel.result()


def in_blocks(values):
    return [Block(part.copy()) for part in np.array_split(values, min(2, values.shape[1]), axis=1)]


def with_gaps(random, values):
    holes = random.choice([np.nan, np.inf, -np.inf], values.shape)
    return np.where(random.random(values.shape) < 0.02, holes, values)


def assert_same(one, other):
    for mine, theirs in zip(astuple(one), astuple(other), strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-9, atol=1e-9 * np.abs(theirs).max())


@given(
    seeds,
    st.integers(1, 700),
    st.integers(1, 6),
    st.integers(1, 7),
    st.sampled_from(["means", "spread", "silhouette"]),
)
def test_clusters(random, rows, width, k, detail):
    # Whole numbers give exact ties and coincident centres.
    whole, weighted, batched = random.random(3) < 0.5
    x, centres = (
        np.round(2 * random.normal(size=s), 0 if whole else 12) for s in ((width, rows), (k, width))
    )
    values = np.vstack([with_gaps(random, x + 7), random.uniform(0.1, 2, rows)])
    space = Space(
        Inputs(tuple(range(width))[::-1]), np.full(width, 7.0), 2.0 ** random.integers(-1, 2, width)
    )
    batch = Batch(random.uniform(1e4, 2e4, width), 3, 1) if batched else None
    request = ClustersOf(Nearest(space, centres), Inputs((width,)) if weighted else None, detail, batch)
    expected = by_sql(request, values)
    assert_same(by_kernel(request, in_blocks(values)), expected)
    assert_same(by_kernel(request, in_blocks(values), compiled=False), expected)


@given(
    seeds,
    st.integers(1, 9),
    st.integers(1, 12),
    st.sampled_from([1e-90, 1, 1e90]),
    st.sampled_from([0, 1e3, 1e7]),
)
def test_remembered_bounds_never_change_a_label(random, width, k, scale, distance):
    """Centres wander by steps of every size, at magnitudes and distances that single precision cannot hold."""
    values = with_gaps(random, scale * (random.normal(size=(width, 1_500)) + distance))
    space = Space(Inputs(tuple(range(width))), np.zeros(width), np.ones(width))
    kept, centres = in_blocks(values), scale * (random.normal(size=(k, width)) + distance)
    for _ in range(8):
        centres = centres + scale * 10.0 ** random.integers(-6, 1, (k, 1)) * random.normal(size=centres.shape)
        request = ClustersOf(Nearest(space, centres), detail=random.choice(["means", "means", "spread"]))
        assert_same(by_kernel(request, kept), by_kernel(request, in_blocks(values), compiled=False))
        centres = centres[: -1 if len(centres) > 1 and random.random() < 0.1 else None]
        k = len(centres)


@given(
    seeds, st.integers(1, 600), st.integers(0, 4), st.lists(st.integers(1, 4), max_size=3), st.integers(2, 4)
)
def test_likelihood_and_ranking(random, rows, width, sizes, classes):
    codes = [
        np.where(random.random(rows) < 0.03, np.nan, random.integers(size, size=rows))
        for size in (*sizes, classes)
    ]
    values = np.vstack(
        [with_gaps(random, random.normal(5, 1, (width, rows))), random.uniform(0.1, 2, rows), *codes]
    )
    *categories, target = (Codes(width + 1 + i, size) for i, size in enumerate((*sizes, classes)))
    slopes = random.choice([0.1, 1, 300]) * random.normal(size=(classes - 1, width + sum(sizes)))
    logits = Forms(
        Inputs(tuple(range(width))),
        tuple(categories),
        np.full(width, 5.0),
        slopes,
        random.normal(size=classes - 1),
    )
    weight, factors = (
        (Inputs((width,)), random.uniform(1, 3, classes)) if random.random() < 0.5 else (None, None)
    )
    request = LikelihoodOf(logits, target, weight, factors, with_moments=bool(random.random() < 0.7))
    expected = by_sql(request, values, len(codes))
    for compiled in (True, False):
        found = by_kernel(request, in_blocks(values), compiled)
        for mine, theirs in zip(astuple(found), astuple(expected), strict=True):
            np.testing.assert_allclose(mine, theirs, rtol=1e-9, atol=1e-9)
    counts = CountsOf((Predicted(logits), Band(logits, classes - 1, 0.3, 2.0)), target, weight)
    tables = by_kernel(counts, in_blocks(values)).tables, by_sql(counts, values, len(codes)).tables
    for mine, theirs in zip(*tables, strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-9)


SPACE = Space(Inputs((0, 1)), np.zeros(2), np.ones(2))
CLUSTERS = ClustersOf(Nearest(SPACE, np.eye(2)), Inputs((2,)), batch=Batch(np.ones(2), 2, 1))
LIKELIHOOD = LikelihoodOf(Forms(SPACE.numbers, (), SPACE.origin, np.ones((1, 2)), np.ones(1)), Codes(2, 2))


@pytest.mark.parametrize(
    ("request_", "path", "value"),
    [
        (CLUSTERS, "nearest.centres", [[1.0], [2.0]]),
        (CLUSTERS, "nearest.centres", [1.0, 2.0]),
        (CLUSTERS, "nearest.centres", [["nan", 1.0]]),
        (CLUSTERS, "nearest.centres", [[1.0, 1.0]] * 70_000),
        (CLUSTERS, "nearest.space.stretch", [1.0]),
        (CLUSTERS, "weight.indices", []),
        (CLUSTERS, "batch.mixing", [1.0]),
        (LIKELIHOOD, "classes.size", 3),
        (LIKELIHOOD, "class_weights", [1.0]),
        (LIKELIHOOD, "logits.centre", [1.0]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_request_whose_parts_do_not_fit_is_refused(request_, path, value):
    assert to_json(read_requests(to_json([request_]))) == to_json([request_])
    plain = part = to_plain(request_)
    *parents, name = path.split(".")
    for parent in parents:
        part = part[parent]
    part[name] = value
    with pytest.raises(ValueError, match=r"needs?|must|per|unusable"):
        read_requests(to_json([plain]))


@pytest.mark.parametrize("request_", [ClustersOf(CLUSTERS.nearest), LIKELIHOOD], ids=type)
def test_an_input_that_the_block_lacks_is_an_error(request_):
    with pytest.raises(IndexError):
        by_kernel(request_, [Block(np.zeros((1, 5)))])


def test_small_fits_load_neither_numba_nor_scipy(shared_data):
    script = f"""
import sys, insitu
penguins = insitu.read({str(shared_data("penguins.csv"))!r})
str(insitu.KMeans().fit(penguins))
str(insitu.LogisticRegression().fit(penguins, "sex"))
str(insitu.LogisticRegression().fit(penguins, "sex", ["body_mass_g"]))
print(sorted({{"numba", "scipy"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
