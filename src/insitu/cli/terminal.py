"""What the user sees: results on standard output; notes and progress on standard error."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
from rich.console import Console

from insitu import progress
from insitu.reports.blocks import Grid, Section, printable
from insitu.reports.text import print_report
from insitu.tables.table import Table

# Work that ends sooner than this never shows a bar.
PATIENCE = 0.7
SHOWN_ROWS = 20


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def print_sections(heading: str, sections: Sequence[Section], gap: bool = False) -> None:
    if gap:
        print()
    print_report(Console(width=None if sys.stdout.isatty() else 110), heading, sections)


def print_json(document: object) -> None:
    print(msgspec.json.encode(document, enc_hook=str).decode())


def print_rows(table: Table, as_json: bool = False, most: int = SHOWN_ROWS) -> None:
    """All rows as JSON, or as CSV into a pipe; the first rows as a table on a screen."""
    if as_json:
        names = table.columns
        print_json([dict(zip(names, row, strict=True)) for row in table.rows()])
    elif sys.stdout.isatty():
        rows: list[Any] = table.limit(most + 1).rows()
        cells = [[v if type(v) in (int, float, type(None)) else str(v) for v in row] for row in rows[:most]]
        plain = dict.fromkeys((name for name, kind in table.schema.items() if kind == "integer"), str)
        print_sections("", [Grid("", table.columns, cells, most=None, formats=plain)])
        if len(rows) > most:
            note(f"These are the first {most} rows. Write to a file or a pipe for all of them.")
    else:
        from insitu.tables.write import write_to_stream

        sys.stdout.flush()
        write_to_stream(table, sys.stdout.buffer)


@contextmanager
def progress_bar(stage: str) -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    state: list[Any] = [stage, None]
    done = threading.Event()

    def draw() -> None:
        if done.wait(PATIENCE):
            return
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

        columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(stage, total=None)
            while not done.wait(0.1):
                bar.tasks[task].total = None if state[1] is None else 1
                bar.update(task, description=state[0], completed=min(state[1] or 0, 0.99))

    def watch(stage: str, fraction: float | None) -> None:
        state[:] = stage, fraction

    painter = threading.Thread(target=draw, daemon=True)
    painter.start()
    try:
        with progress.watching(watch):
            yield
    finally:
        done.set()
        painter.join()
