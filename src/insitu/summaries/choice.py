"""From each class's score to the likeliest class and the probabilities, in SQL."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from sqlglot import exp

from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.frame import Frame

# e to the power of minus this is taken for 0, since PostgreSQL raises an error where a result underflows.
FAINTEST = 300


class Choice(NamedTuple):
    code: Sql
    """The class with the largest score; of equals, the first."""
    chances: Sequence[Sql]


def among(frame: Frame, scores: Sequence[Sql]) -> Choice:
    """Softmax: exp(score) / sum(exp(scores))."""
    scores = [frame.let(score) for score in scores]
    best, odds = _relative_odds(frame, scores)
    whole = frame.let(b.total(odds))
    code = b.case(((score, b.integer(i)) for i, score in enumerate(scores)), subject=best)
    return Choice(code, [_share(part, whole) for part in odds])


def between(frame: Frame, logit: Sql) -> Choice:
    """The same for two classes, from the second's score less the first's, in a third of the steps."""
    number, logit = frame.dialect.number, frame.let(logit)
    size, is_second = b.call("ABS", logit), b.greater(logit, number(0))
    lesser = frame.let(
        b.case(
            [
                (b.less(size, number(FAINTEST)), b.call("EXP", exp.Neg(this=size))),
                (b.less(size, number(math.inf)), number(0)),
            ]
        )
    )
    odds = b.when(is_second, lesser, number(1)), b.when(is_second, number(1), lesser)
    code = b.when(frame.dialect.is_finite(logit), b.as_integer(is_second))
    return Choice(code, [_share(part, b.plus(number(1), lesser)) for part in odds])


def log_sum_exp(frame: Frame, scores: Sequence[Sql]) -> Sql:
    if len(scores) == 1:
        return scores[0]
    best, odds = _relative_odds(frame, [frame.let(score) for score in scores])
    return b.plus(best, b.call("LN", b.total(odds)))


def _relative_odds(frame: Frame, scores: Sequence[Sql]) -> tuple[Sql, list[Sql]]:
    """The largest score, and exp(score - largest), which cannot overflow."""
    number = frame.dialect.number
    best = frame.let(b.call("GREATEST", *scores)) if len(scores) > 1 else scores[0]
    gaps = [b.minus(score, best) for score in scores]
    odds = (b.when(b.less(gap, number(-FAINTEST)), number(0), b.call("EXP", gap)) for gap in gaps)
    return best, [frame.let(one) for one in odds]


def _share(part: Sql, whole: Sql) -> Sql:
    return exp.Div(this=part, expression=exp.Paren(this=whole), typed=True)
