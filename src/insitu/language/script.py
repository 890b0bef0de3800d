"""Cutting a script into statements, and telling which of them need a closer look.

Both are done on a *skeleton* of the text: a copy of the same length, in which comments are blank and every
string or quoted name is a run of one mark. A keyword or a semicolon that is found there is a real one. This
runs at the speed of a regular expression, so a statement that is not ours costs almost nothing.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

from insitu.errors import StatementError
from insitu.language.flavours import Flavour, flavour_of
from insitu.sql.dialects import Dialect

# The first character of a run is its own, so that two runs that touch stay two.
STRING, NAME, FILLER = "'", '"', "\0"
EXCERPT = 70

_COMMENT_EDGE = re.compile(r"/\*|\*/")
_NOT_TEXT = re.compile(r"[\x00\ud800-\udfff]")
_CONTENT = re.compile(r"[^\s;]")
_ATOMIC_BODY, _BODY_END = re.compile(r"(?i)\bbegin\s+atomic\b"), re.compile(r"(?i);\s*end\b")
_MINING = re.compile(
    r'(?i)\bmate\s++(?:by\b|[\w"\0]++(?:\s*+,\s*+[\w"\0]++)*+\s++with\b)|'
    r"\b(?:predict|evaluate|entro|gain)\s*+\(|"
    r"^(?:explain\s+)?(?:(?:create|create\s+or\s+replace|drop|describe|show)\s+models?|describe\s+classification)\b"
)
_QUERY = re.compile(r"(?i)[\s(]*(?:select|with|values|table|from|pivot|unpivot)\b")
_WRITING = re.compile(r"(?i)(?<!\.)\binto\b|[()]\s*(?:delete\s+from|update\b)")


@dataclass(frozen=True)
class Statement:
    script: str
    start: int
    skeleton: str
    dialect: Dialect

    @cached_property
    def text(self) -> str:
        return self.script[self.start : self.start + len(self.skeleton)]

    @property
    def verb(self) -> str:
        """The first word, in capitals."""
        first = re.match(r"\w*", self.skeleton)
        return first[0].upper() if first else ""

    @property
    def may_mine(self) -> bool:
        return bool(_MINING.search(self.skeleton))

    @property
    def is_query(self) -> bool:
        """Whether it only gives rows, so that it can wait until they are needed."""
        if not _QUERY.match(self.skeleton):
            return False
        sets = re.search(r"(?i)\bset\b", self.skeleton)
        return not any(sets or "update" not in word.lower() for word in _WRITING.findall(self.skeleton))

    @property
    def line(self) -> int:
        return self.script.count("\n", 0, self.start) + 1

    def error(self, offset: int, problem: str) -> StatementError:
        return error_at(self.script, self.start + offset, problem)


def statements(script: str, dialect: Dialect) -> list[Statement]:
    """The statements of a script, without their semicolons or the comments after them."""
    skeleton, unclosed = _skeleton(script, flavour_of(dialect))
    if unclosed:
        raise error_at(script, len(skeleton), f"expected {unclosed} to close what opens here")
    if stray := _NOT_TEXT.search(script):
        raise error_at(script, stray.start(), f"expected UTF-8 text, but found {stray[0]!a}")
    return [
        Statement(script, start, skeleton[start:end].rstrip(), dialect) for start, end in _spans(skeleton)
    ]


def is_complete(script: str, dialect: Dialect) -> bool:
    """Whether nothing is left open, and every statement has its semicolon."""
    skeleton, unclosed = _skeleton(script, flavour_of(dialect))
    return not unclosed and all(end < len(skeleton) for _, end in _spans(skeleton))


def error_at(script: str, offset: int, problem: str) -> StatementError:
    line_start = script.rfind("\n", 0, offset) + 1
    before = script[max(line_start, offset - EXCERPT) : offset]
    excerpt = before + script[offset : offset + EXCERPT].partition("\n")[0]
    plain = "".join(c if c.isprintable() else " " for c in excerpt).rstrip()
    line, column = script.count("\n", 0, offset) + 1, offset - line_start + 1
    return StatementError(
        f"Syntax error at line {line}, column {column}: {problem}.\n  {plain}\n  {' ' * len(before)}^"
    )


def _spans(skeleton: str) -> Iterator[tuple[int, int]]:
    def next_semicolon(start: int) -> int:
        return found if (found := skeleton.find(";", start)) >= 0 else len(skeleton)

    end = 0
    while first := _CONTENT.search(skeleton, end):
        start = first.start()
        end = next_semicolon(start)
        # The body of a function in standard SQL has semicolons of its own.
        if skeleton[start : start + 6].lower() == "create" and _ATOMIC_BODY.search(skeleton, start, end):
            closing = _BODY_END.search(skeleton, end)
            end = next_semicolon(closing.end()) if closing else len(skeleton)
        yield start, end


@cache
def _patterns(flavour: Flavour) -> tuple[re.Pattern[str], dict[str, re.Pattern[str]]]:
    """What opens a comment or a quotation, and for each kind of quote, what follows."""
    openings = ["--", r"/\*", *(q if len(q) == 1 else rf"(?<![\w$]){q}" for q in flavour.quotes)]
    if flavour.dollar_quotes:
        openings.append(r"(?<![\w$])\$(?:[^\W\d]\w*+)?\$")
    rests = {quote: re.compile(rest, re.DOTALL) for quote, rest in flavour.quotes.items()}
    return re.compile("(?i)" + "|".join(openings)), rests | {"--": re.compile(r"[^\r\n]*")}


def _skeleton(script: str, flavour: Flavour) -> tuple[str, str | None]:
    """If something is left open, the skeleton stops before it, and comes with what would close it."""
    opening, rests = _patterns(flavour)
    parts, done = [], 0
    while found := opening.search(script, done):
        parts.append(script[done : found.start()])
        mark = found[0]
        if mark == "/*":
            closer, end = "*/", _end_of_comment(script, found.start())
        elif mark[0] == "$":
            closer, at = mark, script.find(mark, found.end())
            end = at + len(mark) if at >= 0 else None
        else:
            closer, rest = mark[-1], rests[mark.lower()].match(script, found.end())
            end = rest.end() if rest else None
        if end is None:
            return "".join(parts), closer
        kind = NAME if mark == flavour.name_quote else STRING
        length, done = end - found.start(), end
        parts.append(" " * length if mark in ("--", "/*") else kind.ljust(length, FILLER))
    return "".join(parts) + script[done:], None


def _end_of_comment(script: str, start: int) -> int | None:
    depth = 0
    for edge in _COMMENT_EDGE.finditer(script, start):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    return None
