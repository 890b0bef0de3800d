"""Reports for a terminal."""

from collections.abc import Sequence
from io import StringIO

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from insitu.reports.blocks import Chart, Facts, Grid, Listing, Note, Section, printable, show

# A table never squeezes its numbers to fit the screen: a number cut short would be read wrongly.
WIDEST, WIDEST_CELL = 400, 60


def to_text(heading: str, sections: Sequence[Section]) -> str:
    buffer = StringIO()
    print_report(Console(file=buffer, width=110, color_system=None, force_jupyter=False), heading, sections)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def print_report(console: Console, heading: str, sections: Sequence[Section]) -> None:
    if heading:
        console.print(Text(printable(heading), style="bold"))
    previous: Section | None = None
    for section in sections:
        if isinstance(section, Chart):
            continue
        if (heading or previous) and not (isinstance(section, Note) and isinstance(previous, Note)):
            console.print()
        if isinstance(section, Grid | Listing) and section.title:
            console.print(Text(printable(section.title), style="bold"))
        match section:
            case Facts(values):
                width = max(map(len, values), default=0)
                for name, value in values.items():
                    line = Text.assemble((printable(name).ljust(width + 2), "dim"), printable(show(value)))
                    console.print(line, soft_wrap=True)
            case Grid():
                _print_grid(console, section)
            case Listing(_, lines):
                console.print(Text("\n".join(map(printable, lines))), soft_wrap=True)
            case Note(text):
                console.print(Text(printable(text), style="yellow"))
        previous = section


def _print_grid(console: Console, grid: Grid) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for i, name in enumerate(grid.header):
        justify: JustifyMethod = "right" if grid.is_numeric(i) else "left"
        table.add_column(Text(printable(name)), justify=justify, max_width=WIDEST_CELL, overflow="fold")
    for row in grid.printed():
        table.add_row(*(Text(printable(cell)) for cell in row))
    width = console.measure(table, options=console.options.update_width(WIDEST * len(grid.header))).maximum
    table.width = width
    console.print(table, crop=False)
    if grid.remark:
        console.print(Text(grid.remark, style="dim"))
