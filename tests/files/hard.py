"""One file for each way in which people save a table, with what it holds."""

from typing import NamedTuple

from tests.files.test_workbooks import workbook


class Hard(NamedTuple):
    content: bytes
    names: list
    rows: list
    note: str = ""
    """A word of what the reader says that it skipped or assumed."""


def hard(content, *rest, encoding="utf-8"):
    return Hard(content.encode(encoding), *rest)


AB, ROWS = ["a", "b"], [(1.5, 2.25), (3.5, 4.75)]
PLAIN = "a,b\n1.5,2.25\n3.5,4.75\n"
ACCENTS = "Variété,Prix €\nÉté,2\nNoël,3\n", ["Variété", "Prix €"], [("Été", 2), ("Noël", 3)]
MARKERS = ["NA", "N/A", "?", "-", "***", "#DIV/0!"]

FILES = {
    "a late fraction": hard("x\n" + "1\n" * 30_000 + "2.6\n", ["x"], [(1.0,)] * 30_000 + [(2.6,)]),
    "decimal commas": hard("a;b\n1,5;2,25\n3,5;4,75\n", AB, ROWS, "decimal commas"),
    "thousands with points": hard("a;b\n4.279,50;1\n", AB, [(4279.5, 1)]),
    "quoted numbers": hard('a,b\n"1,229.80","27,3"\n', AB, [(1229.8, 27.3)]),
    "Windows-1252": hard(*ACCENTS, "encoding", encoding="cp1252"),
    "a byte-order mark": hard(*ACCENTS, encoding="utf-8-sig"),
    "UTF-16 with tabs": hard(ACCENTS[0].replace(",", "\t"), *ACCENTS[1:], encoding="utf-16"),
    "a title": hard("Sales in March\n,\n" + PLAIN, AB, ROWS, "above the table"),
    "empty rows": hard("a,b\n1.5,2.25\n,\n\n3.5,4.75\n", AB, ROWS, "empty row"),
    "a trailing separator": hard(PLAIN.replace("\n", ",\n"), AB, ROWS),
    "a count": hard(PLAIN + "Total rows: 2\n", AB, ROWS, "below the table"),
    "a total": hard("k,b\nx,2\ny,3\nTotal,5\n", ["k", "b"], [("x", 2), ("y", 3)], "totals"),
    "units": hard('a,b,c\n12%,"$1,200","3,50 €"\n', [*AB, "c"], [(0.12, 1200, 3.5)], "percentages"),
    "missing markers": hard(
        "a,b\n1.5,x\n" + "".join(f"{marker},NA\n" for marker in MARKERS),
        AB,
        [(1.5, "x"), *[(None, "NA")] * len(MARKERS)],
        "as missing",
    ),
    "a blank header": hard(",b\nx,1\ny,2\n", ["column1", "b"], [("x", 1), ("y", 2)], "blank"),
    "years": hard("country,1960,1961\nChad,1.5,2.5\n", ["country", "1960", "1961"], [("Chad", 1.5, 2.5)]),
    "labels": hard(
        "a,b,id\nyes,007,12345678901234567890\nno,010,2\n",
        [*AB, "id"],
        [("yes", "007", "12345678901234567890"), ("no", "010", "2")],
    ),
    "a formula and a script": hard("a,b\n=1+1,1\n<script>,2\n", AB, [("=1+1", 1), ("<script>", 2)]),
    "a workbook": Hard(
        workbook(Cover=[["Report"]], Data=[["Sales in March"], [], AB, *ROWS, [], ["Source: the ledger"]]),
        AB,
        ROWS,
        "largest sheet",
    ),
}

AMBIGUOUS = b"a;b\n1.234;1\n2.345;2\n"
STRAY_WORD = ("x,y\n" + "".join(f"1,{i}\n" for i in range(30_000)) + "D100,1\n").encode()
