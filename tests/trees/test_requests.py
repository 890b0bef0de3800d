"""Each request's SQL, its kernel and a count by hand agree; and damaged requests are refused."""

from collections import Counter
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from insitu.algorithms.tree.binning import Binning
from insitu.errors import LimitError
from insitu.records import to_json, to_plain
from insitu.sql import build as b
from insitu.sql.frame import Frame
from insitu.summaries.lane import Lane, merged
from insitu.summaries.terms import Codes, Inputs
from insitu.summaries.trees.combinations import CombinationsOf
from insitu.summaries.trees.node_counts import Bins, NodeCountsOf
from insitu.summaries.trees.routes import Routes
from insitu.summaries.trees.spread import Spread, SpreadsOf
from insitu.summaries.wire import read_requests, read_summaries

LEVELS, CLASSES, WEIGHT = Codes(2, 12), Codes(3, 3), Inputs((4,))
SHAPES = {
    "normal": lambda random, n: random.normal(size=n),
    "few": lambda random, n: random.choice([-0.0, 0.0, 0.1, 3, -7.5], n),
    "offset": lambda random, n: 1e12 + random.random(n),
    "times": lambda random, n: np.sort(random.integers(1_700_000_000, 1_730_000_000, n)).astype(float),
    "skewed": lambda random, n: random.lognormal(0, 30, n) * (random.random(n) < 0.7),
    "extreme": lambda random, n: (
        random.choice([1.7e308, -1e295, 5e-324, -3e-320, 1e-200], n) / random.integers(1, 4, n)
    ),
}
tables = st.tuples(st.sampled_from(list(SHAPES)), st.sampled_from(list(SHAPES)), st.integers(0, 999))


def matrix(first, second, seed, n=300):
    random = np.random.default_rng(seed)
    codes = random.integers(12, size=n), random.integers(3, size=n), random.integers(1, 4, n)
    values = np.array([SHAPES[first](random, n), SHAPES[second](random, n), *codes], float)
    values[:4][random.random((4, n)) < 0.05] = np.nan
    values[1, :2] = np.inf, -np.inf
    return values


@contextmanager
def in_sql(place, values):
    columns = {"a": values[0], "b": pa.array(values[1], from_pandas=True), "w": values[4]}
    columns |= {
        name: pa.array(values[i], from_pandas=True).cast(pa.int32()) for i, name in ((2, "g"), (3, "k"))
    }
    table = place.load(columns)
    frame = Frame(table.engine.dialect, table.relation, [b.column(name) for name in "abgkw"])
    with table.engine.transaction(read_only=True):
        yield lambda request: request.query(frame, table.engine.fetch)


def in_kernels(request, values):
    """On three lanes, and through JSON both ways."""
    requests, parts = read_requests(to_json([request])), []
    for share in np.array_split(values[:, ::-1], 3, axis=1):
        lane = Lane()
        lane.start(requests, keep=False)
        for block in np.array_split(share, 2, axis=1):
            lane.feed(np.ascontiguousarray(block))
        parts.append(read_summaries(to_json(lane.finish()), requests))
    return merged(parts)[0]


@pytest.fixture(scope="module", params=["duckdb_server", "plain_server"])
def engine(request):
    from tests.support.places import Place

    return Place(request.param, request.getfixturevalue(request.param), "auto")


@settings(max_examples=20)
@given(tables, st.sampled_from([7, 40, 4096]), st.sampled_from([None, WEIGHT]))
def test_spreads(engine, table, most, weight):
    values, request = matrix(*table), SpreadsOf(Inputs((0, 1)), CLASSES, weight, most)
    with in_sql(engine, values) as query:
        by_sql, by_kernel = query(request), in_kernels(request, values)
    assert to_plain(by_sql) == to_plain(by_kernel)
    for x, spread in zip(values, by_kernel.columns, strict=False):
        used = np.isfinite(x) & ~np.isnan(values[3])
        bits = (x[used] + 0.0).view(np.uint64).tolist()
        shift = next(s for s in range(64) if len({v >> s for v in bits}) <= most)
        cells = Counter()
        for v, w in zip(bits, values[4, used], strict=True):
            cells[v >> shift << shift] += w if weight else 1
        assert spread.shift == shift
        assert dict(zip(spread.values.view(np.uint64).tolist(), spread.weights, strict=True)) == cells


def routes(cut):
    """The root splits the first number; its right child splits the levels three ways, in many steps."""
    ends = [cut, np.inf, np.inf, *range(11), np.inf, np.inf]
    children = [1, 2, 1, *[3, 4, 5] * 4, 4]
    parts = [0, -1, 2, -1, -1, -1], [0, 0, 3, 0, 0, 0], [3, 0, 16, 0, 0, 0], ends, children
    return Routes(*(np.array(part, float) for part in parts))


def binned(values, index, most):
    x = values[index][np.isfinite(values[index])] + 0.0
    binning = Binning.of(Spread.of(x, np.ones(len(x)), 4096), most)
    return Bins(index, binning.edges)


@settings(max_examples=20)
@given(tables, st.sampled_from([4, 20, None]), st.sampled_from([None, WEIGHT]), st.sampled_from([900, 10**5]))
def test_node_counts(engine, table, bins, weight, most):
    values = matrix(*table)
    columns = binned(values, 0, bins), binned(values, 1, bins), LEVELS
    cut = (columns[0].size - 1) // 2
    request = NodeCountsOf(columns, CLASSES, weight, routes(cut), (4, 1, 3), most)
    expected = Counter()
    for *row, label, w in values.T[~np.isnan(values[3])]:
        codes = [
            (one.edges < x).sum() if np.isfinite(x) else one.size
            for one, x in zip(columns[:2], row, strict=False)
        ]
        codes.append(12 if np.isnan(row[2]) else int(row[2]))
        leaf = 1 if not cut < codes[0] < columns[0].size else 4 if codes[2] == 12 else 3 + codes[2] % 3
        for offset, code in zip(request.offsets, codes, strict=False):
            if leaf in request.nodes:
                cell = (request.nodes.index(leaf) * request.offsets[-1] + offset + code) * 3 + int(label)
                expected[cell] += w if weight else 1
    with in_sql(engine, values) as query:
        for counts in (query(request), in_kernels(request, values)):
            assert dict(zip(*counts.occupied(), strict=True)) == expected


@settings(max_examples=6)
@given(tables, st.sampled_from([None, WEIGHT]))
def test_combinations(engine, table, weight):
    def totals(rows, weights):
        found = Counter()
        for row, w in zip(np.where(np.isfinite(rows), rows, np.inf).T, weights, strict=True):
            found[tuple(row)] += w
        return found

    values, request = matrix(*table), CombinationsOf(Inputs((0, 1)), (LEVELS,), CLASSES, weight, 300)
    used = values[:, ~np.isnan(values[3])]
    with in_sql(engine, values) as query:
        for found in (query(request).values, in_kernels(request, values).values):
            assert totals(found[:4], found[4]) == totals(used[:4], used[4] if weight else used[4] ** 0)


def level(values, cut, most=10**5):
    return NodeCountsOf(
        (binned(values, 0, 20), binned(values, 1, 20), LEVELS), CLASSES, None, routes(cut), (1, 3), most
    )


def test_kept_blocks_answer_for_an_unrelated_tree():
    values, lane = matrix("normal", "normal", 0), Lane(10**9)
    lane.start([level(values, 3)], keep=True)
    lane.feed(values)
    lane.finish()
    other = level(values, 15)
    assert lane.holds([other])
    list(lane.replay([other]))
    np.testing.assert_array_equal(lane.finish()[0].occupied(), in_kernels(other, values).occupied())


def test_a_kernel_holds_no_more_than_it_declared():
    values = matrix("normal", "normal", 0)
    for request in (level(values, 9, most=5), CombinationsOf(Inputs((0,)), (), CLASSES, None, 5)):
        with pytest.raises(LimitError):
            in_kernels(request, values)


@pytest.mark.parametrize(
    ("field", "at", "value"),
    [
        ("child", 0, 6),
        ("child", 3, 2),
        ("child", 3, 1),
        ("child", 0, 0.5),
        ("first", 2, 2),
        ("stop", 2, 17),
        ("column", 0, -2),
        ("column", 0, np.nan),
        ("column", 1, 0),
        ("end", 1, 4),
    ],
)
def test_damaged_routes_are_refused(field, at, value):
    whole = routes(3)
    damaged = getattr(whole, field).copy()
    damaged[at] = value
    with pytest.raises(ValueError, match=r"\w"):
        Routes(*(damaged if name == field else getattr(whole, name) for name in whole.__struct_fields__))


@pytest.mark.parametrize(
    "change", [{"nodes": (0,)}, {"nodes": (6,)}, {"nodes": (-1,)}, {"nodes": (1, 1)}, {"columns": (LEVELS,)}]
)
def test_damaged_requests_are_refused(change):
    with pytest.raises(ValueError, match=r"leaf|repeated|unknown column"):
        read_requests(to_json([replace(level(matrix("few", "few", 0), 1), **change)]))


@pytest.mark.parametrize("shape", ["normal", "offset", "times", "skewed"])
def test_bins_are_nearly_quantiles_despite_outliers(shape):
    x = np.append(SHAPES[shape](np.random.default_rng(0), 200_000), [-1e300, 1e300])
    edges = Binning.of(Spread.of(x, np.ones(len(x)), 4096), 255).edges
    shares = np.bincount(np.searchsorted(edges, x[x != 0])) / len(x)
    assert 200 < len(edges) < 255
    assert shares.max() < 3 / 255
    if shape == "skewed":
        assert 0 in edges, "a value that many rows share has a bin of its own"
