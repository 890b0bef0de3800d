"""A tree's paths as rules: one merged test per column, as SQL that works in WHERE and as words."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import numpy as np
from sqlglot import exp
from sqlglot.dialects import Dialect as Grammar

from insitu.algorithms.tree.binning import FAITHFUL_DIGITS
from insitu.algorithms.tree.tree import Tree
from insitu.sql import build as b
from insitu.sql.build import Level, Sql
from insitu.sql.dialects import DIALECTS, Dialect
from insitu.tables.design import Category, Variable, label

LEVELS_SHOWN = 6
# Reserved by PostgreSQL or Spark, but ordinary names to SQLGlot.
_RESERVED = "user current_role system_user authorization binary collation concurrently freeze isnull verbose"


@dataclass(frozen=True)
class Ranges:
    """The numbers in some ranges (low, high]."""

    ranges: tuple[tuple[float, float], ...]
    missing: bool

    def __and__(self, other: "Ranges") -> "Ranges":
        overlaps = ((max(a, c), min(z, y)) for a, z in self.ranges for c, y in other.ranges)
        return Ranges(tuple((a, z) for a, z in overlaps if a < z), self.missing and other.missing)


@dataclass(frozen=True)
class Levels:
    """The levels with these codes; or, if `negated`, all others, seen in training or not."""

    codes: frozenset[int]
    negated: bool
    missing: bool

    def __and__(self, other: "Levels") -> "Levels":
        if self.negated:
            codes = self.codes | other.codes if other.negated else other.codes - self.codes
        else:
            codes = self.codes - other.codes if other.negated else self.codes & other.codes
        return Levels(codes, self.negated and other.negated, self.missing and other.missing)


Test: TypeAlias = Ranges | Levels


def branches(tree: Tree, node: int, variable: Variable, only_seen: bool = False) -> dict[int, Test]:
    """What sends a row to each child; or, with `only_seen`, what sent training rows there."""
    steps = tree.steps(node)
    ends, children, seen = tree.end[steps].tolist(), tree.child[steps].tolist(), tree.seen[steps].tolist()
    owned: dict[int, list[tuple[float, float]]] = {child: [] for child in sorted(set(children))}
    for low, high, child, taken in zip([-math.inf, *ends], ends[:-1], children, seen, strict=False):
        if taken or not only_seen:
            owned[child].append((low, high))
    missing = children[-1] if seen[-1] or not only_seen else None
    if not isinstance(variable, Category):
        return {child: Ranges(tuple(own), child == missing) for child, own in owned.items()}
    rest = None if only_seen else children[-2]
    codes = {
        child: frozenset(c for low, high in own for c in range(int(max(low, -1)) + 1, int(high) + 1))
        for child, own in owned.items()
        if child != rest
    }
    others = frozenset[int]().union(*codes.values())
    return {child: Levels(codes.get(child, others), child == rest, child == missing) for child in owned}


def conditions(tree: Tree, variables: Sequence[Variable], dialect: Dialect) -> Iterator[str]:
    """The condition of each leaf, in order."""
    waiting: dict[int, dict[int, tuple[Test, str]]] = {0: {}}
    for node, j in enumerate(tree.column.tolist()):
        path = waiting.pop(node)
        if j < 0:
            yield " AND ".join(text for _, text in path.values()) or "TRUE"
            continue
        for child, test in branches(tree, node, variables[j]).items():
            merged = test & path[j][0] if j in path else test  # type: ignore[operator]
            waiting[child] = path | {j: (merged, dialect.render(predicate(merged, variables[j])))}


def predicate(test: Test, variable: Variable) -> Sql:
    """SQL compares NaN and infinity like numbers, but here they are missing: `x - x = 0` tells them apart."""
    x: Sql = exp.Column(this=exp.Identifier(this=variable.name, quoted=not _is_plain(variable.name)))
    if variable.kind in ("time", "other"):
        x = b.as_text(x)
    gap = exp.Sub(this=x, expression=x)
    finite = [exp.EQ(this=gap, expression=b.integer(0))] if variable.kind == "number" else []
    options: list[list[Sql]] = []
    if isinstance(test, Ranges):
        for low, high in test.ranges:
            bounds = [b.greater(x, _literal(low))] if low > -math.inf else []
            bounds += [b.at_most(x, _literal(high))] if high < math.inf else []
            options.append(bounds if len(bounds) == 2 or test.missing else bounds + finite)
    elif test.codes or test.negated:
        assert isinstance(variable, Category)
        levels = [_literal(variable.levels[code]) for code in sorted(test.codes)]
        among: list[Sql] = [exp.In(this=x, expressions=levels)] if levels else []
        if len(levels) == 1:
            among = [(b.unequal if test.negated else b.equal)(x, levels[0])]
        elif levels and test.negated:
            among = [exp.Not(this=among[0])]
        options.append(among + finite if test.negated and not test.missing else among)
    if test.missing:
        options.append([b.is_null(x)])
        if finite:
            options.append([exp.NEQ(this=gap, expression=b.integer(0))])
    either = [_chain(exp.And, option or [b.is_known(x)]) for option in options] or [exp.false()]
    return either[0] if len(either) == 1 else exp.Paren(this=_chain(exp.Or, either))


def _chain(kind: type[exp.Expression], parts: Sequence[Sql]) -> Sql:
    """Without the brackets that the general builders add: these are for people to read."""
    return (
        parts[0]
        if len(parts) == 1
        else kind(
            this=_chain(kind, parts[: len(parts) // 2]), expression=_chain(kind, parts[len(parts) // 2 :])
        )
    )


def _literal(value: Level) -> Sql:
    if isinstance(value, bool):
        return exp.Boolean(this=value)
    if isinstance(value, str):
        return b.text(value)
    digits = number(value)
    # Beside a REAL column, DuckDB would round a plain decimal to a REAL too. An exponent makes it a double.
    is_safe = isinstance(value, int) or "e" in digits or (len(digits) < FAITHFUL_DIGITS and _is_real(value))
    return exp.Literal(this=digits if is_safe else digits + "e0", is_string=False)


def _is_real(value: float) -> bool:
    return float(np.float32(value)) == value


def number(value: float) -> str:
    return repr(value).removesuffix(".0")


@cache
def _keywords() -> frozenset[str]:
    grammars = [Grammar.get_or_raise(name) for name in DIALECTS]
    words = (w for g in grammars for w in (*g.tokenizer_class.KEYWORDS, *g.generator_class.RESERVED_KEYWORDS))
    return frozenset(word.lower() for word in words) | frozenset(_RESERVED.split())


def _is_plain(name: str) -> bool:
    """Whether every engine takes the name without quotes, on which they do not agree."""
    return bool(re.fullmatch("(?!current_)[a-z][a-z0-9_]*", name)) and name not in _keywords()


def in_words(test: Test, variable: Variable) -> str:
    """A branch's test, without the column's name. It lists only what `branches` was asked for."""
    options = []
    if isinstance(test, Ranges):
        for low, high in test.ranges:
            bounds = [f"> {low:.{FAITHFUL_DIGITS}g}"] if low > -math.inf else []
            bounds += [f"<= {high:.{FAITHFUL_DIGITS}g}"] if high < math.inf else []
            options.append(" and ".join(bounds) or "is known")
    elif test.codes:
        assert isinstance(variable, Category)
        shown = [label(variable.levels[code]) or "''" for code in sorted(test.codes)[:LEVELS_SHOWN]]
        more = f", and {len(test.codes) - len(shown):,} more" if len(test.codes) > len(shown) else ""
        options.append(f"= {shown[0]}" if len(shown) == 1 else f"in {{{', '.join(shown)}{more}}}")
    if test.missing:
        options.append("missing" if options else "is missing")
    return " or ".join(options)
