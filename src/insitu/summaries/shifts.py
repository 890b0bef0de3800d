"""Keeping sums of squares accurate in SQL, by taking them about a point near the mean."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar

import numpy as np

from insitu.arrays import Floats
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.dialects import ORDINARY
from insitu.sql.frame import Frame
from insitu.summaries.request import Fetch, as_floats

PROBE_ROWS = 1_000
# PostgreSQL plans a query in time quadratic in its aggregates, and cannot be cancelled meanwhile.
MOST_AGGREGATES = 500
# An origin 100 standard deviations from the mean costs four digits.
WORST_CANCELLATION = 1e4

T = TypeVar("T")


class Spread(Protocol):
    @property
    def offset(self) -> Floats: ...
    @property
    def mean(self) -> Floats: ...
    @property
    def variance(self) -> Floats: ...


S = TypeVar("S", bound=Spread)


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def about_the_mean(frame: Frame, fetch: Fetch, values: Sequence[Sql], evaluate: Callable[[Floats], S]) -> S:
    """Evaluate about the mean of the first rows; and again, about each group's own, if that was far off."""
    origin = _probe(frame, fetch, values)
    summary = evaluate(origin[None, :])
    offset, variance = summary.offset[:, : len(values)], summary.variance[:, : len(values)]
    with np.errstate(over="ignore"):
        if np.any(offset**2 > WORST_CANCELLATION * variance):
            return evaluate(summary.mean[:, : len(values)])
    return summary


def shifted(frame: Frame, value: Sql, origin: Floats, group: Sql | None) -> Sql:
    """`value - origin[group]`."""
    dialect = frame.dialect
    shifts = [dialect.number(shift) for shift in origin]
    shift = dialect.pick(group, shifts) if group and len(shifts) > 1 else shifts[0]
    return b.minus(value, shift) if abs(origin).min() > ORDINARY else dialect.flush(b.minus(value, shift))


def fetch_grouped(
    frame: Frame, fetch: Fetch, sums: Sequence[Sql], keys: Sequence[tuple[Sql, int]], uses: Sequence[Sql] = ()
) -> Floats:
    """The aggregates as `[key0, key1, ..., aggregate]`, for keys with the given numbers of codes."""
    codes = [code for code, _ in keys]
    query = frame.select([*codes, *sums], group=b.positions(len(keys)), uses=uses)
    rows = [row for row in fetch(query) if None not in row[: len(keys)]]
    found = as_floats(rows, len(keys) + len(sums))
    if not keys:
        return np.asarray(found[0])
    result = np.zeros([*(size for _, size in keys), len(sums)])
    result[tuple(found[:, : len(keys)].T.astype(int))] = found[:, len(keys) :]
    return result


def _probe(frame: Frame, fetch: Fetch, values: Sequence[Sql]) -> Floats:
    """The mean, held between the extremes so that a constant column is shifted to exactly 0."""
    origin: list[float] = []
    for some in chunks(values, MOST_AGGREGATES // 3):
        known = [frame.let(frame.dialect.finite(frame.dialect.flush(value))) for value in some]
        outputs = [b.call(function, x) for x in known for function in ("SUM", "COUNT", "MIN", "MAX")]
        total, count, low, high = (
            as_floats(fetch(frame.select(outputs, first=PROBE_ROWS)), 4 * len(some)).reshape(-1, 4).T
        )
        origin.extend(np.clip(total / np.maximum(count, 1), low, high))
    return np.array(origin)
