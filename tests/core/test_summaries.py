"""Each request's kernel and SQL agree with each other and with NumPy, however the rows are cut up."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import insitu
from insitu.records import to_json
from insitu.sql import build as b
from insitu.sql.frame import Frame
from insitu.summaries import moments_of
from insitu.summaries.counts import CountsOf
from insitu.summaries.lane import Lane, merged
from insitu.summaries.moments_of import MomentsOf
from insitu.summaries.per_group import PerGroup
from insitu.summaries.profile import ProfileOf
from insitu.summaries.terms import Codes, Inputs
from insitu.summaries.wire import read_requests, read_summaries

NUMBERS, COLOUR, SHAPE, GROUP, WEIGHT = Inputs((0, 1)), Codes(2, 3), Codes(3, 2), Codes(4, 2), Inputs((5,))
DATABASE = insitu.connect()


def codes(size):
    return st.sampled_from([*range(size), *range(size), np.nan])


number = st.one_of(
    *[st.integers(-800, 800).map(lambda k: k / 8)] * 4, st.sampled_from([np.nan, np.inf, -np.inf])
)
row = st.tuples(number, number, codes(3), codes(2), codes(2), st.sampled_from([0.5, 1, 3]))


@st.composite
def tables(draw):
    values = np.array(draw(st.lists(row, min_size=1, max_size=25)), dtype=float).T.copy()
    # Groups that lie far apart are what defeats a single shift.
    values[0] += draw(st.sampled_from([0, 1e9])) * np.nan_to_num(values[4] + 1)
    return values, draw(st.lists(st.integers(0, values.shape[1]), max_size=4).map(sorted))


def by_kernel(request, values, cuts):
    """Through the wire format, with two lanes that get alternate blocks."""
    requests, lanes = read_requests(to_json([request])), [Lane(), Lane()]
    for lane in lanes:
        lane.start(requests, keep=False)
    for turn, block in enumerate(np.split(values, cuts, axis=1)):
        if block.size:
            batch = pa.record_batch(list(block.copy()), names=list("abcdef"))
            lanes[turn % 2].feed(batch if turn % 3 else block.copy())
    return merged([read_summaries(to_json(lane.finish()), requests) for lane in lanes])[0]


def by_sql(request, values):
    columns = {f"c{i}": pa.array(column, from_pandas=i > 1) for i, column in enumerate(values)}
    table = DATABASE.read(columns, "rows")
    frame = Frame(table.engine.dialect, table.relation, [b.double(b.column(name)) for name in columns])
    return request.query(frame, table.engine.fetch)


def groups(summary, values, by):
    return [(summary[g], values[:, values[4] == g]) for g in range(2)] if by else [(summary, values)]


def centred(x, w):
    x = x - x[..., :1]
    return x - (x @ w / w.sum())[..., None]


@pytest.mark.parametrize("blas", [False, True])
@given(
    tables(),
    st.sampled_from([None, WEIGHT]),
    st.sampled_from([None, GROUP]),
    st.sampled_from([(), (COLOUR, SHAPE)]),
)
def test_moments(monkeypatch, blas, table, weight, by, categories):
    monkeypatch.setattr(moments_of, "WIDEST_LOOP", 0 if blas else 200)
    request, (values, cuts) = MomentsOf((NUMBERS,), categories, weight, by), table
    for summary in (by_kernel(request, values, cuts), by_sql(request, values)):
        for moments, rows in groups(summary, values, by):
            kept = rows[:, np.isfinite(rows[: 2 + len(categories)]).all(axis=0)]
            assert (moments.seen, moments.rows) == (rows.shape[1], kept.shape[1])
            if kept.size:
                w = kept[5] if weight else np.ones(kept.shape[1])
                x = np.array([*kept[:2], *(kept[c.index] == k for c in categories for k in range(c.size))])
                z = centred(x, w)
                scatter = z * w @ z.T
                size = np.sqrt(scatter.diagonal())
                assert moments.n == w.sum()
                assert_allclose(moments.mean, x @ w / w.sum(), rtol=1e-13, atol=1e-11)
                assert (abs(moments.scatter - scatter) <= 1e-10 * np.outer(size, size)).all()


@given(tables(), st.sampled_from([None, WEIGHT]), st.sampled_from([None, GROUP]))
def test_profile(table, weight, by):
    request, (values, cuts) = ProfileOf((NUMBERS,), weight, by), table
    for summary in (by_kernel(request, values, cuts), by_sql(request, values)):
        for profile, rows in groups(summary, values, by):
            for j in range(2):
                x, w = rows[[j, 5]][:, np.isfinite(rows[j])]
                w = w if weight else np.ones(len(x))
                assert (profile.count[j], profile.missing[j], profile.n[j]) == (
                    len(x),
                    rows.shape[1] - len(x),
                    w.sum(),
                )
                if len(x):
                    assert (profile.minimum[j], profile.maximum[j]) == (x.min(), x.max())
                    assert_allclose(profile.mean[j], x @ w / w.sum(), rtol=1e-13, atol=1e-11)
                    assert_allclose(profile.scatter[j], centred(x, w) ** 2 @ w, rtol=1e-10)


@given(tables(), st.sampled_from([None, WEIGHT]))
def test_counts(table, weight):
    request, (values, cuts) = CountsOf((COLOUR, Codes(3, 1, recode=(-1, 0))), GROUP, weight), table
    expected = [np.zeros((4, 2)), np.zeros((2, 2))]
    for _, _, colour, shape, group, w in values.T[~np.isnan(values[4])]:
        expected[0][3 if np.isnan(colour) else int(colour), int(group)] += w if weight else 1
        expected[1][0 if shape == 1 else 1, int(group)] += w if weight else 1
    for counts in (by_kernel(request, values, cuts), by_sql(request, values)):
        assert [t.tolist() for t in counts.tables] == [t.tolist() for t in expected]


@given(tables())
def test_each_group_gets_its_own_answers(table):
    values, cuts = table
    request = PerGroup(GROUP, ((0, (ProfileOf((NUMBERS,)),)), (1, (CountsOf((COLOUR,), SHAPE),))))
    for answers in (by_kernel(request, values, cuts), by_sql(request, values)):
        (profile,), (counts,) = answers.members
        assert profile.count.tolist() == np.isfinite(values[:2, values[4] == 0]).sum(axis=1).tolist()
        assert counts.tables[0].sum() == np.sum((values[4] == 1) & ~np.isnan(values[3]))


@pytest.mark.parametrize(("budget", "kept"), [(10_000, True), (1_000, False)])
def test_a_lane_keeps_blocks_only_within_its_budget(budget, kept):
    lane, requests = Lane(budget), [ProfileOf((NUMBERS,))]
    lane.start(requests, keep=True)
    for _ in range(3):
        lane.feed(np.ones((2, 50)))
    assert lane.finish()[0].rows == 150
    assert lane.holds(requests) == kept
    if kept:
        list(lane.replay(requests))
        assert lane.finish()[0].rows == 150
