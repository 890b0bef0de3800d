"""Recognise what people put below a table: footnotes, and rows of totals."""

import re
from collections.abc import Sequence

from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.tables.files.columns import Column
from insitu.tables.files.header import filled
from insitu.tables.files.job import Job
from insitu.tables.files.spellings import is_value, matches

Row = Sequence[str | None]
"""Stripped cells, with None for each field that a short row lacks."""

_COUNT = r"(?i:(?:total |number of )?(?:rows|records|row count)(?: *[:=] *| +)\d[\d,.]*|\(?\d+ (?:rows?|records?)\b.*)"
_FOOTNOTE = (
    r"(?i:(?:sources?|notes?|quelle|fuente|fonte) ?:.*|(?:generated|exported|printed|copyright) .*|end of \w+"
    r"|[*†©#]+ ?[a-z0-9].*|```|\x1a)"
)
_SUMMARY = r"(?i:(?:grand |overall )?(?:totals?|sum|summe|gesamt|insgesamt|totaa?le?)\b.{0,20})"
_MEAN = "(?i:average|mean):?"


def footnotes(tail: Sequence[Row]) -> int:
    """How many of the last rows are empty or remarks. A row that may be data is never one."""
    count = 0
    while count < len(tail) and _is_remark(tail[-1 - count], tail[: -1 - count]):
        count += 1
    return count


def _is_remark(row: Row, above: Sequence[Row]) -> bool:
    cells = [cell for cell in row if cell]
    if not cells or (len(cells) < max(2, len(row)) and matches(_COUNT, " ".join(cells))):
        return True
    if len(cells) == 2 and cells[0].endswith(":") and matches(_COUNT, " ".join(cells)):
        return True
    is_short, place = row[-1] is None, row.index(cells[0])
    data = [other for other in above if filled(other) > 1]
    if len(row) == 1:
        return matches(_FOOTNOTE, cells[0]) and bool(above) and is_value(above[0][0] or "0")
    if len(cells) > 1:
        return is_short and matches(_FOOTNOTE, cells[0])
    if is_value(cells[0]) or not data:
        return False
    words = len(cells[0].split())
    since_data = above[max(i for i, other in enumerate(above) if filled(other) > 1) + 1 :]
    is_odd = words > 1 or (len(row) > 2 and all(filled(other) > 2 for other in data))
    is_set_apart = is_odd and any(not filled(other) for other in since_data)
    is_sentence = words > 3 + max(len((other[place] or "").split()) for other in data)
    return matches(_FOOTNOTE, cells[0]) or is_sentence or is_set_apart or (is_short and words > 1)


def is_labelled_total(row: Row) -> bool:
    label = next((cell for cell in row if cell), "")
    return matches(f"{_SUMMARY}|{_MEAN}", label) and any(is_value(cell) for cell in row if cell)


def holds_totals(job: Job, table: Sql, columns: Sequence[tuple[Column, str | None]]) -> bool:
    """Whether at least half of a row's numbers, given beside their columns, are sums or means of the table.

    A firm can be called Total, so the label alone does not decide.
    """
    numbers = [(c, cell) for c, cell in columns if cell and is_value(cell) and c.spelling.kind == "number"]
    if not numbers:
        return False
    values = [b.double(column.value) for column, _ in numbers]
    finite = [b.when(b.call("ISFINITE", value), value) for value in values]
    function = "AVG" if any(matches(_MEAN, cell or "") for _, cell in columns) else "SUM"
    actual = job.run(b.select([b.call(function, value) for value in finite], table))[0]
    agreeing = sum(
        figure is not None and any(abs(abs(figure) - stated) <= slack for stated, slack in _sizes(cell))
        for (_, cell), figure in zip(numbers, actual, strict=True)
    )
    return 2 * agreeing >= len(numbers)


def _sizes(cell: str) -> list[tuple[float, float]]:
    """The magnitudes that a total may stand for, each with the rounding that it allows.

    Totals are often formatted unlike the column above them, so both decimal marks are tried.
    """
    sizes, scale = [], 0.01 if "%" in cell else 1.0
    for mark in ".,":
        whole, _, fraction = re.sub(rf"[^\d{mark}]", "", cell).partition(mark)
        if mark not in fraction and whole + fraction:
            size = float(f"{whole}.{fraction}")
            sizes.append((scale * size, scale * (0.5 * 10.0 ** -len(fraction) + 1e-3 * size)))
    return sizes
