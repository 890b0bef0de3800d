"""Reports as HTML with inline SVG: no scripts, and nothing loaded from anywhere."""

from collections.abc import Sequence
from html import escape
from importlib.resources import files
from itertools import groupby

from insitu.reports.blocks import Chart, Facts, Grid, Listing, Note, Section, show
from insitu.reports.charts import to_svg


def to_page(heading: str, sections: Sequence[Section]) -> str:
    return as_page(heading, to_fragment(heading, sections))


def as_page(heading: str, fragment: str) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(heading)}</title></head>\n<body>{fragment}</body></html>\n"
    )


def to_fragment(heading: str, sections: Sequence[Section]) -> str:
    style = files("insitu.reports").joinpath("report.css").read_text(encoding="utf-8")
    parts = []
    for are_charts, run in groupby(sections, key=lambda section: isinstance(section, Chart)):
        html = "\n".join(map(_html, run))
        parts.append(f'<div class="charts">{html}</div>' if are_charts else html)
    body = "\n".join(parts)
    return (
        f'<style>{style}</style>\n<article class="insitu-report"><h1>{escape(heading)}</h1>\n{body}</article>'
    )


def _html(section: Section) -> str:
    match section:
        case Facts(values):
            pairs = (f"<div><dt>{escape(k)}</dt><dd>{escape(show(v))}</dd></div>" for k, v in values.items())
            return f"<dl>{''.join(pairs)}</dl>"
        case Grid():
            return _table(section)
        case Listing(title, lines):
            text = "\n".join(lines)
            return f'<h2>{escape(title)}</h2><pre tabindex="0">{escape(text)}</pre>'
        case Note(text):
            return f'<p class="note">{escape(text)}</p>'
        case Chart(title, spec):
            name = escape(title)
            return (
                f'<figure><h2>{name}</h2><div role="img" aria-label="{name}">{to_svg(spec())}</div></figure>'
            )


def _table(grid: Grid) -> str:
    styles = [' class="number"' if grid.is_numeric(i) else "" for i in range(len(grid.header))]

    def line(tag: str, cells: Sequence[str]) -> str:
        return (
            "<tr>"
            + "".join(f"<{tag}{s}>{escape(c)}</{tag}>" for s, c in zip(styles, cells, strict=True))
            + "</tr>"
        )

    rows = "\n".join(line("td", row) for row in grid.printed())
    table = f"<table><thead>{line('th', grid.header)}</thead><tbody>{rows}</tbody></table>"
    remark = f'<p class="remark">{grid.remark}</p>' if grid.remark else ""
    return f'<h2>{escape(grid.title)}</h2><div class="scroll" tabindex="0">{table}</div>{remark}'
