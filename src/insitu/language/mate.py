"""Reading one SELECT that has MATE BY."""

from dataclasses import dataclass, field

from insitu import limits
from insitu.language.tokens import CLAUSES, Reader, Token, first_select, key_at, keyword_at
from insitu.sql.dialects import Dialect

METRICS = ("count", "entro", "gain")

_SET_OPERATIONS = ("UNION", "INTERSECT", "EXCEPT")
_LAST_CLAUSES = ("WINDOW", "QUALIFY", "ORDER", "LIMIT", "OFFSET", "FETCH")
# What may follow a whole SELECT, in a larger statement.
_BEYOND = (*_SET_OPERATIONS, "RETURNING", "ON", "WITH")


def find_mate(tokens: list[Token]) -> int | None:
    """Where MATE begins a clause. It is also a fine name for a column, a table or an alias."""
    select = first_select(tokens)
    for i, token in enumerate(tokens):
        if token.key != "MATE" or key_at(tokens, i - 1) in (".", "INTO"):
            continue
        if key_at(tokens, i + 1) == "BY":
            return i
        # `MATE a, b WITH c` can only be ours, with its BY forgotten.
        last = i + 1
        while key_at(tokens, last + 1) == ",":
            last += 2
        is_alias = key_at(tokens, i - 1) in ("FROM", "JOIN", ",", "AS", "TABLE", "VIEW", "ROLE", "USER")
        if not is_alias and key_at(tokens, last + 1) == "WITH" and select < i:
            return i
    return None


def metric_at(tokens: list[Token], i: int) -> str | None:
    """Which of `count(*)`, `Entro(*)` and `Gain(*)` begins here, if any."""
    name = keyword_at(tokens, i).lower()
    if name not in METRICS or key_at(tokens, i + 1) != "(" or key_at(tokens, i + 2) in ("OVER", "FILTER"):
        return None
    inside = [token.text for token in tokens[i + 1].items]
    return name if inside in ([], ["*"]) or (name, inside) == ("count", ["1"]) else None


@dataclass
class _Item:
    """One entry of the select list."""

    value: list[Token]
    alias: list[Token]


@dataclass
class MateSelect:
    reader: Reader
    start: int = 0
    """Where SELECT stands among the reader's tokens."""
    stop: int = 0
    opening: list[Token] = field(default_factory=list)
    """SELECT, and any DISTINCT."""
    items: list[_Item] = field(default_factory=list)
    into: list[Token] = field(default_factory=list)
    source: list[Token] = field(default_factory=list)
    """FROM and WHERE."""
    columns: list[list[Token]] = field(default_factory=list)
    """The conditions and then the class, each as the parts of its name."""
    by_name: dict[str, list[int]] = field(default_factory=dict)
    depth: int | None = None
    span: tuple[int, int] = (0, 0)
    """Where MATE BY ... WITH ... DEPTH stands in the statement."""
    is_grouped: bool = False
    having: list[Token] = field(default_factory=list)
    tail: list[Token] = field(default_factory=list)

    @classmethod
    def read(cls, reader: Reader, mate: int) -> "MateSelect":
        self, tokens = cls(reader), reader.tokens
        earlier = [i for i in range(mate) if keyword_at(tokens, i) in ("SELECT", *_SET_OPERATIONS)]
        if not earlier or tokens[earlier[-1]].key != "SELECT":
            raise reader.statement.error(tokens[mate].at, "expected SELECT ... FROM ... before MATE BY")
        self.start = reader.at = earlier[-1]
        self._read_list(mate)
        self._read_source(mate)
        self._read_mate()
        self.span = tokens[mate].at, tokens[reader.at - 1].at + len(tokens[reader.at - 1].text)
        self._read_rest()
        self.stop = reader.at
        return self

    @property
    def dialect(self) -> Dialect:
        return self.reader.statement.dialect

    @property
    def names(self) -> list[str]:
        """What the conditions and the class are called after MATE BY."""
        return self.dialect.distinct_names(parts[-1].name(self.dialect) for parts in self.columns)

    @property
    def input(self) -> list[Token]:
        """A query for the conditions and the class of each source row."""
        columns = (".".join(part.text for part in parts) for parts in self.columns)
        named = ", ".join(f"{column} AS c{i}" for i, column in enumerate(columns))
        return [self.opening[0].becomes(f"SELECT {named} "), *self.source]

    def _until(self, *words: str, limit: int | None = None) -> list[Token]:
        reader, start = self.reader, self.reader.at
        while reader.token and reader.at != limit and keyword_at(reader.tokens, reader.at) not in words:
            reader.at += 1
        return reader.tokens[start : reader.at]

    def _phrase(self, what: str, *words: str, limit: int | None = None) -> list[Token]:
        """What stands before the next of some words. It must be something, and not end in mid-air."""
        phrase = self._until(*words, limit=limit)
        last = phrase[-1] if phrase else None
        if not last or last.key in ("AND", "OR", "NOT", "BY", "JOIN", "ON", "AS", *",.=<>+-/"):
            self.reader.fail(what)
        return phrase

    def _read_list(self, mate: int) -> None:
        reader = self.reader
        reader.at += 1
        _ = reader.skip("DISTINCT", "ON", "(") or reader.skip("DISTINCT") or reader.skip("ALL")
        self.opening = reader.tokens[self.start : reader.at]
        while not self.items or reader.skip(","):
            entry = self._phrase("a column or an expression", ",", "INTO", "FROM", "WHERE", limit=mate)
            if entry[0].key == "*" and entry[1:]:
                raise reader.statement.error(entry[1].at, "expected a comma or FROM, as * stands alone here")
            self.items.append(_split_alias(entry))
            limits.check(len(self.items), limits.COLUMNS, "or more columns in the select list", "Use fewer.")
        if reader.sees("INTO"):
            self.into = self._until("FROM", limit=mate)

    def _read_source(self, mate: int) -> None:
        reader, start = self.reader, self.reader.at
        too_early = (
            "GROUP",
            "HAVING",
            "ORDER",
            "LIMIT",
            "OFFSET",
            "FETCH",
            "WINDOW",
            "INTO",
            "FROM",
            "WHERE",
        )
        reader.expect("FROM")
        self._phrase("a table", *too_early, limit=mate)
        if reader.skip("WHERE"):
            self._phrase("a condition", *too_early, limit=mate)
        if reader.at != mate:
            reader.fail("MATE BY, which comes straight after FROM and WHERE")
        self.source = reader.tokens[start:mate]

    def _read_mate(self) -> None:
        reader = self.reader
        reader.expect("MATE")
        reader.expect("BY")
        while not self.columns or reader.skip(","):
            self._read_column("a condition column")
            limits.check(len(self.columns), limits.MATE_CONDITIONS, "conditions in MATE BY", "Use fewer.")
        reader.expect("WITH", "a comma, or WITH and the class column")
        self._read_column("the class column")
        if reader.skip("DEPTH"):
            digits = reader.token.text if reader.token else ""
            is_count = digits.isascii() and digits.isdigit() and len(digits) < 10 and int(digits) > 0
            self.depth = int(reader.take(is_count, "a depth of 1 or more").text)

    def _read_column(self, what: str) -> None:
        start = self.reader.at
        parts = self.reader.dotted(what)
        if self.matching(parts):
            self.reader.at = start
            self.reader.fail(f"{what} that MATE BY has not named yet")
        self.by_name.setdefault(self.key(parts[-1]), []).append(len(self.columns))
        self.columns.append(parts)

    def _read_rest(self) -> None:
        reader = self.reader
        allowed = "GROUP BY, HAVING, ORDER BY, LIMIT" if self.depth else "DEPTH, GROUP BY, ORDER BY, LIMIT"
        if reader.skip("GROUP"):
            reader.expect("BY")
            self._read_grouping()
            allowed = "a comma, HAVING, ORDER BY, LIMIT"
        if reader.sees("HAVING"):
            self.having = [reader.expect("HAVING")]
            self.having += self._phrase("a condition", *_LAST_CLAUSES, *_BEYOND, "GROUP", "HAVING", "WHERE")
        start = reader.at
        while (clause := keyword_at(reader.tokens, reader.at)) in _LAST_CLAUSES:
            reader.at += 1
            if clause == "ORDER":
                reader.expect("BY")
            self._phrase(
                f"the rest of {clause}", *_LAST_CLAUSES, *_BEYOND, "GROUP", "HAVING", "WHERE", "INTO"
            )
            allowed = "ORDER BY, LIMIT"
        self.tail = reader.tokens[start : reader.at]
        if reader.token and (reader.token.key not in _BEYOND):
            reader.fail(f"{allowed} or the end of the query")

    def _read_grouping(self) -> None:
        reader, seen = self.reader, set[int]()
        listed = [self._column_of(item.value) for item in self.items]
        if any(is_star(item.value) for item in self.items):
            listed = [
                column
                for item, own in zip(self.items, listed, strict=True)
                for column in (range(len(self.columns)) if is_star(item.value) else [own])
            ]
        aliases = {self.key(i.alias[-1]): self._column_of(i.value) for i in self.items if i.alias}
        what = "a condition or the class of MATE BY"
        if reader.skip("ALL"):
            seen = {column for column in listed if column is not None}
        else:
            while not seen or reader.skip(","):
                start, text = reader.at, reader.token.text if reader.token else ""
                if text.isascii() and text.isdigit():
                    position = int(reader.take(True, what).text[:9])
                    column = listed[position - 1] if 1 <= position <= len(listed) else None
                else:
                    parts = reader.dotted(what)
                    found = self.matching(parts)
                    column = found[0] if len(found) == 1 else aliases.get(self.key(parts[0]))
                if column is None:
                    reader.at = start
                    reader.fail(what)
                seen.add(column)
        if lacking := [parts[-1].text for i, parts in enumerate(self.columns) if i not in seen]:
            reader.fail(f"{', '.join(lacking[:5])} too, as GROUP BY lists all the conditions and the class")
        self.is_grouped = True

    def key(self, token: Token) -> str:
        name = token.name(self.dialect)
        return name.lower() if self.dialect.ignores_case else name

    def matching(self, parts: list[Token]) -> list[int]:
        """The columns that a name may mean: `a` and `t.a` are the same, but `s.a` and `t.a` are not."""
        return [
            i
            for i in self.by_name.get(self.key(parts[-1]), ())
            if all(
                self.key(x) == self.key(y) for x, y in zip(parts[::-1], self.columns[i][::-1], strict=False)
            )
        ]

    def _column_of(self, value: list[Token]) -> int | None:
        parts = dotted_at(value, 0)
        found = self.matching(parts) if 2 * len(parts) - 1 == len(value) else []
        return found[0] if len(found) == 1 else None

    def check_is_whole_table(self) -> None:
        """For DO: the query must be the grouped conditions, class and metrics, with no row left out."""
        reader = self.reader
        for token in (*self.opening[1:], *self.having, *self.tail, *reader.tokens[self.stop :]):
            if token.key != "ORDER" and (token.key in (*CLAUSES, "DISTINCT", "QUALIFY")):
                problem = f"expected no {token.key} here, as DO needs every count on the paths of the tree"
                raise reader.statement.error(token.at, problem)
        if not self.is_grouped:
            reader.at = self.stop - len(self.tail)
            reader.fail("GROUP BY")

    def outputs(self) -> list[tuple[str, int | str]]:
        """For DO: each output's name, with the column or the metric that it holds."""
        names, found = self.names, list[tuple[str, int | str]]()
        for item in self.items:
            metric = metric_at(item.value, 0) if len(item.value) == 2 else None
            held = metric or self._column_of(item.value)
            if is_star(item.value):
                found += [(name, i) for i, name in enumerate(names)]
            elif held is None:
                problem = "expected a condition, the class, count(*), Entro(*) or Gain(*)"
                raise self.reader.statement.error(item.value[0].at, problem)
            else:
                usual = held if isinstance(held, str) else names[held]
                found.append((item.alias[-1].name(self.dialect) if item.alias else usual, held))
        width = len(self.columns)
        if len(found) == width:
            found.append(("count", "count"))
        order = [held for _, held in found]
        is_in_order = order[width - 1 : width + 1] == [width - 1, "count"] and set(order[:width]) == {
            *range(width)
        }
        if not is_in_order or not all(isinstance(held, str) for held in order[width:]):
            problem = "expected each condition once, then the class, then count(*) and any other metrics"
            raise self.reader.statement.error(self.items[0].value[0].at, problem)
        distinct = self.dialect.distinct_names(name for name, _ in found)
        return [(name, held) for name, (_, held) in zip(distinct, found, strict=True)]


def dotted_at(tokens: list[Token], i: int) -> list[Token]:
    """The parts of the name that begins here."""
    parts = [tokens[i]] if tokens[i].is_name else []
    while (
        parts
        and key_at(tokens, i + 1) == "."
        and tokens[i + 2 : i + 3]
        and tokens[i + 2].kind in ("word", "name")
    ):
        i += 2
        parts.append(tokens[i])
    return parts


def is_star(value: list[Token]) -> bool:
    return len(value) == 1 and value[0].key == "*"


def _split_alias(entry: list[Token]) -> _Item:
    """An alias without AS is recognised only after a column or a metric. Others need not be told apart."""
    if key_at(entry, len(entry) - 2) == "AS" and len(entry) > 2:
        return _Item(entry[:-2], entry[-2:])
    width = 2 if metric_at(entry, 0) else 2 * len(dotted_at(entry, 0)) - 1
    if len(entry) == width + 1 and entry[-1].is_name and entry[0].key != "NOT":
        return _Item(entry[:-1], entry[-1:])
    return _Item(entry, [])
