"""The ways in which people write numbers, dates and missing values, and the SQL that reads each.

Every pattern means the same to Python, which tries it on a sample, and to DuckDB, which tries it on all rows.
"""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cache, partial

from sqlglot import exp

from insitu.sql import build as b
from insitu.sql.build import Sql

BLANKS = " \t\r\n"
LONGEST_VALUE = 400
"""Longer cells are text. The largest double has 309 digits."""

MISSING = (
    r"(?i:n/?a|n\.a\.|<na>|nan|nat|null|\(null\)|none|nil|missing|n\.?d\.?)|\\N|[?*#]+|\.{1,3}|-{1,3}|[–—…\xa0]"
    r"|#(?:N/A|NV|DIV/0!|VALUE!|WERT!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!|ERROR!)"
)
CURRENCY = r"(?:US|R|A|C)?\$|[€£¥₹₩₽₺]|EUR|USD|GBP|CHF|kr\.?|zł|Kč"
UNIT = r"%|[mckµ]?m|[mkµ]?g|lbs?|oz|ft|mi|m[lL]|ms|sec|min|°[CF]?|km/h|mph|k?Wh|kW|[kKMGT]B|m²"
_SPACE = "[ \xa0\u202f\u2009]"
_EXPONENT = r"(?:[eE][+-]?\d+)?"
NUMBER_LIKE = (
    rf"[-+−(]?(?:(?:{CURRENCY}) ?[-(]?)?(?:\d+(?:(?:[.,'’]|{_SPACE})\d\d\d?)*(?:[.,]\d*)?|[.,]\d+){_EXPONENT}"
    rf"(?:{_SPACE}?(?:{CURRENCY}|{UNIT}))?\)?"
)
"""A loose pattern for a number in any of the spellings below."""

_INFINITY = "[+-]?(?i:inf|infinity)"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DAY_NUMBER, _MONTH_NUMBER, _YEAR = r"(?:0?[1-9]|[12]\d|3[01])", "(?:0?[1-9]|1[0-2])", r"\d\d(?:\d\d)?"
_ISO_DAY = r"\d{4}(?:-\d\d?-|/\d\d?/)\d\d?"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"
_CLOCK_FORMATS = ("/%H:%M:%S", "/%H:%M", "/%I:%M:%S/%p", "/%I:%M/%p", "/%H:%M:%S/%f")


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


def matches(pattern: str, cell: str) -> bool:
    return len(cell) <= LONGEST_VALUE and compiled(pattern).fullmatch(cell) is not None


def sql_matches(pattern: str, cell: Sql) -> Sql:
    """Whether the cell, less the blanks around it, is the pattern."""
    return b.call("REGEXP_FULL_MATCH", cell, b.text(f"[{BLANKS}]*(?:{pattern})[{BLANKS}]*"))


def trimmed(cell: Sql) -> Sql:
    return b.call("TRIM", cell, b.text(BLANKS))


def is_value(cell: str) -> bool:
    """A quick, loose test for a number or a date, to tell data from headings."""
    return matches(NUMBER_LIKE, cell) or matches(r"\d+[-/.]\d+(?:[-/.:+ TZ]+\d+)*(?:Z| [AP]M)?", cell)


@dataclass(frozen=True)
class Spelling:
    pattern: str
    read: Callable[[Sql], Sql] = field(compare=False)
    """The SQL for a cell's value: NULL for a cell that marks a missing one."""
    kind: str = "number"
    convention: str = ""
    """The decimal mark or date order that it takes for granted."""
    unit: str = ""

    def fits(self, cells: Collection[str]) -> bool:
        return all(map(compiled(self.pattern).fullmatch, cells))

    def sql_fits(self, cell: Sql) -> Sql:
        shaped = sql_matches(self.pattern, cell)
        # No pattern knows that February has no 30th.
        return b.all_of([shaped, b.is_known(self.read(cell))]) if self.kind == "date" else shaped


def _cast(to: exp.DType, cell: Sql) -> Sql:
    return exp.TryCast(this=cell, to=exp.DataType(this=to))


def _replaced(cell: Sql, pattern: str, replacement: str) -> Sql:
    return b.call("REGEXP_REPLACE", cell, b.text(pattern), b.text(replacement), b.text("g"))


def _text(cell: Sql) -> Sql:
    """An accent is one character or two, depending on where it was typed. Both are the same label.

    The apostrophe that keeps `=1+1` from being a formula in a spreadsheet is not part of it either.
    """
    text = b.call("NFC_NORMALIZE", b.call("TRIM", cell, b.text(BLANKS + "\xa0")))
    is_guarded = b.all_of([b.call("STARTS_WITH", cell, b.text("'")), sql_matches("'[=@+-](?s:.*)", cell)])
    return b.call("NULLIF", b.when(is_guarded, b.call("SUBSTRING", text, b.integer(2)), text), b.text(""))


TEXT = Spelling("(?s:.*)", _text, "text")
EMPTY = Spelling(MISSING, _text, "empty")
INTEGER = Spelling(r"[+-]?(?:0|[1-9]\d{0,17})", partial(_cast, exp.DType.BIGINT))
CODE = Spelling(r"\d+", _text, "code")
"""Digits that no integer would give back as written: `007`, or too many."""
DECIMAL = Spelling(
    rf"[+-]?(?:\d+(?:\.\d*)?|\.\d+){_EXPONENT}|{_INFINITY}", partial(_cast, exp.DType.DOUBLE), convention="."
)


@cache
def _number(mark: str, unit: str, brackets: bool) -> Spelling:
    """Numbers with grouped digits, a unit, or an accountant's brackets. With no `mark` they are whole."""
    group = {".": ",", ",": r"\.", "": "'"}[mark]
    digits = rf"\d+|[1-9]\d{{0,2}}(?:(?:{group}\d{{3}})+|(?:(?:{_SPACE}|['’])\d{{3}})+)"
    if mark == ".":
        digits += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # lakhs and crores
    size = rf"(?:(?:{digits})(?:[{mark}]\d*)?|[{mark}]\d+)" if mark else f"(?:{digits})"
    size += _EXPONENT
    symbol = re.escape(unit)
    if unit == "%":
        # A bare 15 among percentages could be 15% or 1500%.
        size = f"(?:{size}{_SPACE}?%|0)"
    elif matches(CURRENCY, unit):
        size = f"(?:{symbol}{_SPACE}*{size}|{size}(?:{_SPACE}?{symbol})?)"
    elif unit:
        size += f"(?:{_SPACE}?{symbol})?"
    forms = [f"[-+−]?{size}", _INFINITY, *([rf"\({size}\)"] if brackets else [])]
    if matches(CURRENCY, unit):
        forms += [f"{symbol}{_SPACE}*(?:{form})" for form in forms]
    pattern = f"{_SPACE}*(?:{'|'.join(forms)}){_SPACE}*"

    def read(cell: Sql) -> Sql:
        bare = b.call("REPLACE", cell, b.text(unit), b.text("")) if unit else cell
        bare = _replaced(bare, f"{group}|{_SPACE}|['’){BLANKS}]", "")
        value = _cast(exp.DType.DOUBLE, b.call("TRANSLATE", bare, b.text("(−,"), b.text("--.")))
        return b.when(sql_matches(pattern, cell), b.over(value, b.integer(100)) if unit == "%" else value)

    return Spelling(pattern, read, "number", mark, unit)


def _date(day: str, formats: list[str], order: str, timed: bool) -> Spelling:
    """Dates, whose parts `formats` lists with slashes between, whatever stands there in the file."""
    if timed:
        day = f"(?:{day})(?:,? {_CLOCK}(?: [AaPp][Mm])?)?"
        formats = [start + clock for clock in (*_CLOCK_FORMATS, "") for start in formats]

    def read(cell: Sql) -> Sql:
        known = exp.Array(expressions=[b.text(each) for each in formats])
        moment = b.call("TRY_STRPTIME", _replaced(trimmed(cell), "[-., ]+", "/"), known)
        return moment if timed else b.cast(moment, exp.DType.DATE)

    return Spelling(day, read, "date", order)


def _in_utc(cell: Sql) -> Sql:
    with_seconds = _replaced(trimmed(cell), r"([T ]\d\d?:\d\d)([Z+-])", r"\1:00\2")
    return b.call("TIMEZONE", b.text("UTC"), _cast(exp.DType.TIMESTAMPTZ, with_seconds))


def _dates() -> Iterator[list[Spelling]]:
    yield [Spelling(_ISO_DAY, partial(_cast, exp.DType.DATE), "date")]
    yield [Spelling(f"{_ISO_DAY}(?:[T ]{_CLOCK})?", partial(_cast, exp.DType.TIMESTAMPNTZ), "date")]
    yield [Spelling(rf"{_ISO_DAY}[T ]{_CLOCK}(?:Z| UTC|[+-]\d\d(?::?\d\d)?)", _in_utc, "date")]
    day, month = _DAY_NUMBER, _MONTH_NUMBER
    named = [f"{start}/{year}" for start in ("%d/%b", "%d/%B", "%b/%d", "%B/%d") for year in ("%y", "%Y")]
    day_first, month_first = ["%d/%m/%y", "%d/%m/%Y"], ["%m/%d/%y", "%m/%d/%Y"]
    for timed in (False, True):
        # With points the day comes first everywhere. `1.2.10` is more likely a version.
        yield [_date(rf"{day}\.{month}\.\d{{4}}|\d\d\.\d\d\.\d\d", day_first, "", timed)]
        yield [_date(r"\d{4}[-/.]\d\d?[-/.]\d\d?", ["%Y/%m/%d"], "", timed)]
        yield [_date(rf"{day}[- ]{_MONTH}[- ]{_YEAR}|{_MONTH}\.? {day},? \d{{4}}", named, "", timed)]
        yield [
            _date(rf"{day}/{month}/{_YEAR}|{day}-{month}-\d{{4}}", day_first, "dmy", timed),
            _date(rf"{month}/{day}/{_YEAR}|{month}-{day}-\d{{4}}", month_first, "mdy", timed),
        ]


def candidates(cells: Collection[str]) -> Iterator[list[Spelling]]:
    """Spellings worth trying on these cells, the strictest first. Those listed together are rivals."""
    if not cells:
        yield [EMPTY]
    yield [INTEGER]
    yield [CODE]
    if any(len(cell) > LONGEST_VALUE or not matches(rf"\D*\d.*|{_INFINITY}", cell) for cell in cells):
        return
    if DECIMAL.fits(cells) and not all(
        matches(r"[+-]?(?:\d+(?:[eE].*)?|\d{1,3}\.\d{3}|[iI].*)", c) for c in cells
    ):
        yield [DECIMAL]
    affix = compiled(rf"^[-+−(]?({CURRENCY})|[\d \xa0\u202f]({CURRENCY}|{UNIT})\)?$")
    unit = min((found[1] or found[2] for found in map(affix.search, cells) if found), default="")
    # A column of nothing but (1), (2), (3) holds labels.
    brackets = bool(unit) or not all(cell.startswith("(") for cell in cells)
    yield [_number("", unit, brackets)]
    yield [DECIMAL, _number(".", unit, brackets), _number(",", unit, brackets)]
    yield from _dates()
