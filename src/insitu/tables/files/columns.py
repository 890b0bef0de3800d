"""Decide what each column of text cells holds.

A sample proposes the strictest spelling that fits it. A query then looks through all rows for a cell that
does not fit; that cell joins the sample, and the next spelling is proposed. So no type rests on a sample, and
a clean file is checked in one pass.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from sqlglot import exp

from insitu.errors import listing
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.tables.files import spellings
from insitu.tables.files.job import Job
from insitu.tables.files.spellings import BLANKS, MISSING, TEXT, Spelling, matches

SAMPLE_CELLS = 20_000
_POINT_CURRENCIES = ("$", "US$", "£", "¥", "₹")


@dataclass
class Column:
    name: str
    cell: Sql
    mark: str = ""
    """The decimal mark, where the format of the file fixes it."""
    is_text: bool = False
    values: set[str] = field(default_factory=set)
    markers: set[str] = field(default_factory=set)
    refuted: set[Spelling] = field(default_factory=set)
    rivals: list[Spelling] = field(default_factory=lambda: [TEXT])
    """The spellings that fit: two where they differ in a convention that the cells do not settle."""

    @property
    def spelling(self) -> Spelling:
        return self.rivals[0]

    @property
    def value(self) -> Sql:
        return self.spelling.read(self.cell)

    def observe(self, cells: Iterable[str | None]) -> None:
        for cell in {cell.strip(BLANKS) for cell in cells if cell} - {""}:
            (self.markers if matches(MISSING, cell) else self.values).add(cell)

    def propose(self, mark: str, order: str) -> None:
        barred = (
            {".": ",", ",": ".", "": None}[self.mark or mark],
            {"dmy": "mdy", "mdy": "dmy", "": None}[order],
        )
        for rivals in spellings.candidates(self.values):
            fitting: dict[str, Spelling] = {}
            for each in rivals:
                if each.convention in barred or each.convention in fitting or each in self.refuted:
                    continue
                if each.fits(self.values):
                    fitting[each.convention] = each
            if fitting:
                self.rivals = list(fitting.values())
                return
        self.rivals = [TEXT]


def infer(job: Job, table: Sql, rows: int, columns: Sequence[Column], usual_mark: str = "") -> list[str]:
    """Give each column its spelling, and return notes on what that took for granted."""
    pending = [column for column in columns if not column.is_text]
    if not pending:
        return []
    size = max(20, min(1000, SAMPLE_CELLS // len(pending)))
    sample = job.run(b.select([column.cell for column in pending], table, limit=size))
    for column, cells in zip(pending, zip(*sample, strict=True), strict=False):
        column.observe(cells)
    while pending:
        for column in pending:
            column.propose(job.options.get("decimal", ""), job.options.get("date_order", ""))
        unsure = [c for c in pending if c.spelling is not TEXT and (rows > size or c.spelling.kind == "date")]
        pending = _refuted(job, table, unsure)
    return _settle(job, columns, usual_mark) + _conversions(columns)


def _refuted(job: Job, table: Sql, columns: Sequence[Column]) -> list[Column]:
    """The columns in which some cell does not fit."""
    trials: dict[Spelling, list[Column]] = defaultdict(list)
    for column in columns:
        for spelling in column.rivals:
            trials[spelling].append(column)
    refuted = {}
    for spelling, tried in trials.items():
        for place, stray, *markers in job.run(_misfits(table, [column.cell for column in tried], spelling)):
            column = tried[place]
            column.observe([stray, *markers])
            if stray is not None:
                column.refuted.add(spelling)
                refuted[column.name] = column
    return list(refuted.values())


def _misfits(table: Sql, cells: Sequence[Sql], spelling: Spelling) -> Sql:
    """For each column with cells that do not fit: its place, a stray value if any, and two missing ones.

    The columns are stacked into one, as DuckDB compiles a pattern anew for each use.
    """
    place, cell = b.column("place"), b.column("cell")
    places, stack = b.call("RANGE", b.integer(len(cells))), b.call("LIST_VALUE", *cells)
    stacked = b.select(
        [b.alias(b.call("UNNEST", places), "place"), b.alias(b.call("UNNEST", stack), "cell")], table
    )
    is_missing = spellings.sql_matches(f"{MISSING}|", cell)
    stray, marker = b.when(is_missing, exp.Null(), cell), b.when(is_missing, cell)
    unfit = b.is_known(cell) if spelling is spellings.EMPTY else b.negated(spelling.sql_fits(cell))
    outputs = [place, b.call("MAX", stray), b.call("MIN", marker), b.call("MAX", marker)]
    return b.select(outputs, stacked, unfit, [place])


def _settle(job: Job, columns: Sequence[Column], usual_mark: str) -> list[str]:
    """Choose between rivals by what the rest of the file shows."""
    shown = {column.spelling.convention for column in columns if len(column.rivals) == 1 and not column.mark}
    notes: dict[str, list[str]] = defaultdict(list)
    for column in (column for column in columns if len(column.rivals) > 1):
        rivals = {spelling.convention: spelling for spelling in column.rivals}
        if column.spelling.kind == "date":
            order = shown & rivals.keys()
            column.rivals = [rivals[min(order)] if len(order) == 1 else TEXT]
            if len(order) != 1:
                notes["kept {} as text, as either day or month may come first (set date_order)"].append(
                    column.name
                )
            continue
        example = min((value for value in column.values if "." in value or "," in value), default="")
        written = "," if "," in example else "."
        marks = _likely_marks(column, written, shown & rivals.keys(), usual_mark)
        if len(marks) != 1:
            raise job.error(
                f"{example!r} in column {column.name!r} is ambiguous: {written!r} may mark decimals or "
                "thousands, and the rest of the file does not settle it. Set the decimal option to '.' or ','."
            )
        column.rivals = [rivals[marks.pop()]]
        if column.spelling.convention != written:
            notes[f"took {written!r} to mark thousands in {{}}"].append(column.name)
    return [note.format(listing(names, 3)) for note, names in notes.items()]


def _likely_marks(column: Column, written: str, shown: set[str], usual_mark: str) -> set[str]:
    """The decimal marks that speak for a column whose every `written` mark has three digits after it."""
    if column.spelling.unit in _POINT_CURRENCIES:
        return {"."}
    if written == usual_mark:
        return shown | {usual_mark}
    if shown:
        return set(shown)
    if column.spelling.unit == "€" and not any(value.startswith("€") for value in column.values):
        return {","}
    # Decimals are either padded, which rules out a bare 850, or not, which rules out 1,200.
    has_bare = any(matches(r"\D*[1-9]\d{0,2}\D*", value) for value in column.values)
    has_padded = any(matches(r".*[.,]\d\d0\D*", value) for value in column.values)
    return {".", ","} - {written} if has_bare and has_padded else set()


def _conversions(columns: Sequence[Column]) -> list[str]:
    typed = [column for column in columns if column.spelling.kind in ("number", "date")]
    notes = []
    if commas := [column.name for column in typed if column.spelling.convention == ","]:
        notes.append(f"read decimal commas in {listing(commas, 3)}")
    if shares := [column.name for column in typed if column.spelling.unit == "%"]:
        notes.append(f"read percentages as fractions in {listing(shares, 3)}")
    if measured := [column for column in typed if column.spelling.unit not in ("", "%")]:
        units = sorted({column.spelling.unit for column in measured})
        notes.append(f"took {listing(units, 3)} off the numbers in {listing((c.name for c in measured), 3)}")
    if gappy := [column for column in typed if column.markers]:
        markers = sorted({marker for column in gappy for marker in column.markers})
        notes.append(f"read {listing(markers, 6)} as missing in {listing((c.name for c in gappy), 3)}")
    return notes
