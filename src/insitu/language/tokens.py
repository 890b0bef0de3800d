"""A statement as a tree of tokens, which spells out exactly the text that it was made from."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NoReturn, TypeAlias

from sqlglot.errors import SqlglotError

from insitu import limits
from insitu.language.script import FILLER, NAME, STRING, Statement
from insitu.sql.dialects import Dialect

Kind: TypeAlias = Literal["word", "name", "string", "number", "symbol", "group", "sql"]
Name: TypeAlias = tuple[str, ...]
"""The parts of a dotted name, unquoted."""

_TOKEN = re.compile(
    rf"(?P<word>[^\W\d][\w$]*)|(?P<name>{NAME}{FILLER}*)|(?P<string>{STRING}{FILLER}*)|"
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?\w*)|(?P<symbol>=>|\S)"
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
# Words that begin a clause, and so are never taken for a name unless they are quoted.
CLAUSES = frozenset(
    "SELECT FROM WHERE GROUP HAVING WINDOW ORDER LIMIT OFFSET FETCH FOR UNION INTERSECT EXCEPT "  # noqa: SIM905
    "WITH INTO USING ON AS DO".split()
)


@dataclass(slots=True, eq=False)
class Token:
    """A group holds what stands between a pair of brackets. Kind `sql` is text that we have written."""

    kind: Kind
    text: str
    at: int
    """Where it begins in the statement."""
    gap: str = " "
    """The space and comments before it."""
    items: list["Token"] = field(default_factory=list)
    closing: str = ""
    end: int = 0
    """Where a group's closing bracket stands."""
    key: str = ""
    """What the grammar knows it by: a word in capitals, a symbol, or a group's opening bracket."""

    @property
    def is_name(self) -> bool:
        return self.kind == "name" or (self.kind == "word" and self.key not in CLAUSES)

    @property
    def is_query(self) -> bool:
        """Whether it is a subquery in brackets."""
        return self.key == "(" and bool(self.items) and self.items[0].key in ("SELECT", "WITH", "FROM")

    def becomes(self, sql: str) -> "Token":
        return Token("sql", sql, self.at, self.gap or " ")

    def name(self, dialect: Dialect) -> str:
        """The name that it stands for. A bare word is folded to lower case."""
        if self.kind == "name":
            return self.text[1:-1].replace(self.text[0] * 2, self.text[0])
        return self.text if dialect.ignores_case else re.sub("[A-Z]+", lambda m: m[0].lower(), self.text)


def tokenize(statement: Statement) -> list[Token]:
    text = statement.text
    remedy = "Put part of it in a view or a table."
    limits.check(len(text), limits.STATEMENT_CHARACTERS, "characters in the statement", remedy)
    open_groups, done = [Token("group", "", 0)], 0
    for found in _TOKEN.finditer(statement.skeleton):
        start, end = found.span()
        kind: Kind = found.lastgroup  # type: ignore[assignment]
        key = found[0].upper() if kind in ("word", "symbol") else ""
        token, done = Token(kind, text[start:end], start, text[done:start], key=key), end
        if key in (")", "]", "}"):
            group = open_groups.pop()
            if _CLOSERS.get(group.key) != key:
                wanted = _CLOSERS.get(group.key, "an opening bracket first")
                raise statement.error(start, f"expected {wanted}, but found {key}")
            group.closing, group.end = token.gap + key, start
            continue
        open_groups[-1].items.append(token)
        if key in _CLOSERS:
            token.kind = "group"
            limits.check(len(open_groups), limits.NESTING, "brackets open at once", remedy)
            open_groups.append(token)
    if len(open_groups) > 1:
        last = open_groups[-1]
        raise statement.error(last.at, f"expected {_CLOSERS[last.key]} to close this bracket")
    return open_groups[0].items


def spell(tokens: Sequence[Token]) -> str:
    pieces: list[str] = []

    def add(run: Sequence[Token]) -> None:
        for token in run:
            pieces.extend((token.gap, token.text))
            add(token.items)
            pieces.append(token.closing)

    add(tokens)
    return "".join(pieces[1:])


def walk(tokens: list[Token]) -> Iterator[list[Token]]:
    """This run of tokens, and that of each group inside it."""
    yield tokens
    for token in tokens:
        if token.items:
            yield from walk(token.items)


def key_at(tokens: Sequence[Token], i: int) -> str:
    return tokens[i].key if 0 <= i < len(tokens) else ""


def first_select(tokens: Sequence[Token]) -> int:
    """Where the first SELECT stands, or past the end."""
    return next((i for i, token in enumerate(tokens) if token.key == "SELECT"), len(tokens))


def keyword_at(tokens: Sequence[Token], i: int) -> str:
    """The word, unless its place makes it a name (`t.limit`, `AS order`) or part of an operator."""
    key, before = key_at(tokens, i), key_at(tokens, i - 1)
    if before == "." or (before == "AS" and key not in ("SELECT", "WITH", "FROM")):
        return ""
    is_operator = (before, key) in (("DISTINCT", "FROM"), ("WITHIN", "GROUP"), ("*", "EXCEPT"))
    return "" if is_operator and key_at(tokens, i - 2) != "SELECT" else key


@dataclass
class Reader:
    """Reads a run of tokens from left to right, and says what it expected where it cannot go on."""

    statement: Statement
    tokens: list[Token]
    end: int
    """Where the run ends in the statement."""
    at: int = 0

    def inside(self, group: Token) -> "Reader":
        return Reader(self.statement, group.items, group.end)

    @property
    def token(self) -> Token | None:
        return self.tokens[self.at] if self.at < len(self.tokens) else None

    def sees(self, *keys: str) -> bool:
        return all(key_at(self.tokens, self.at + i) == key for i, key in enumerate(keys))

    def skip(self, *keys: str) -> bool:
        if seen := self.sees(*keys):
            self.at += len(keys)
        return seen

    def expect(self, key: str, what: str | None = None) -> Token:
        return self.take(self.sees(key), what or key)

    def take(self, fits: object, what: str) -> Token:
        if not (token := self.token) or not fits:
            self.fail(what)
        self.at += 1
        return token

    def finish(self, what: str = "the end of the statement") -> None:
        if self.token:
            self.fail(what)

    def fail(self, what: str) -> NoReturn:
        token = self.token
        at = token.at if token else self.end
        there = _TOKEN.match(self.statement.skeleton, at)
        found = f"found {self.statement.text[at : there.end()][:40]}" if there else "the statement ends"
        raise self.statement.error(at, f"expected {what}, but {found}")

    def dotted(self, what: str, most: int = 3) -> list[Token]:
        """The parts of a name such as `public.sales`."""
        parts = [
            self.take(self.token and self.token.is_name and self.token.text[1:-1] + self.token.key, what)
        ]
        while len(parts) < most and self.skip("."):
            parts.append(self.take(self.token and self.token.kind in ("word", "name"), what))
        return parts

    def name(self, what: str, most: int = 3) -> Name:
        return tuple(part.name(self.statement.dialect) for part in self.dotted(what, most))

    def string(self) -> str:
        from sqlglot import tokenize as decode

        token = self.token
        try:
            decoded = decode(token.text, self.statement.dialect.name) if token else []
        except SqlglotError:
            decoded = []
        self.take(len(decoded) == 1, "a string")
        return decoded[0].text
