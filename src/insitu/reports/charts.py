"""The common kinds of chart, as Vega-Lite specifications, and drawing them without a browser."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from insitu.arrays import Floats, leading
from insitu.reports.blocks import printable

Spec: TypeAlias = dict[str, Any]

BLUE, ORANGE, GREY = "#2a6fb0", "#d9731c", "#8794a1"
WIDTH, ROW, MOST_INTERVALS = 330, 20, 40
THEME = {
    # Labels are measured in Liberation Sans, whose letters are as wide as these others'.
    "font": "Liberation Sans, Arial, Helvetica, sans-serif",
    "view": {"stroke": None},
    "axis": {
        "labelFontSize": 12,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "gridColor": "#e9edf1",
        "labelLimit": 220,
    },
    "legend": {"labelFontSize": 12, "titleFontSize": 12},
    "header": {"labelFontSize": 12},
    "mark": {"color": BLUE},
}


def to_svg(spec: Spec) -> str:
    import vl_convert

    return vl_convert.vegalite_to_svg({**spec, "config": THEME}, allowed_base_urls=[])


def data(fields: Sequence[str], rows: Iterable[Sequence[Any]]) -> Spec:
    def plain(value: Any) -> Any:
        if isinstance(value, str):
            return printable(value)
        return float(value) if value is not None and math.isfinite(value) else None

    return {"values": [dict(zip(fields, map(plain, row), strict=True)) for row in rows]}


def names(field: str, title: str | None = None, **more: Any) -> Spec:
    """An encoding of labels, in the order of the data."""
    return {"field": field, "type": "nominal", "sort": None, "title": title, **more}


def amounts(field: str, title: str | None = None, **more: Any) -> Spec:
    return {"field": field, "type": "quantitative", "title": title, **more}


def bars(labels: Sequence[str], values: Iterable[float], title: str, **axis: Any) -> Spec:
    return {
        "data": data(("label", "value"), zip(labels, values, strict=True)),
        "width": WIDTH,
        "height": {"step": ROW},
        "mark": "bar",
        "encoding": {"y": names("label"), "x": amounts("value", title, **axis)},
    }


def intervals(labels: Sequence[str], estimates: Floats, title: str) -> Spec:
    """Rows of [estimate, low, high] as dots on their intervals, beside a line at zero; of many, the largest."""
    y, shown = names("label"), leading(abs(estimates[:, 0]), MOST_INTERVALS)
    title += ", with its 95% interval" if np.isfinite(estimates[:, 1]).any() else ""
    return {
        "data": data(("label", "middle", "low", "high"), ((labels[j], *estimates[j]) for j in shown)),
        "width": WIDTH,
        "height": {"step": ROW},
        "layer": [
            {
                "mark": {"type": "rule", "color": GREY},
                "encoding": {"x": {"datum": 0, "type": "quantitative"}},
            },
            # The dots come first, since every label has one, and the first layer sets the order.
            {
                "mark": {"type": "circle", "size": 60, "opacity": 1},
                "encoding": {"y": y, "x": amounts("middle", title)},
            },
            {
                "mark": {"type": "rule", "size": 2, "color": BLUE},
                "encoding": {"y": y, "x": amounts("low", title), "x2": {"field": "high"}},
            },
        ],
    }


def lines(points: Iterable[tuple[str, float, float]], x: Spec, y: Spec, dots: bool = False) -> Spec:
    """One line per series, from (series, x, y). `x` and `y` are `amounts("x")` and `amounts("y")`."""
    values = data(("series", "x", "y"), points)
    encoding = {"x": x, "y": y}
    if len({row["series"] for row in values["values"]}) > 1:
        encoding["color"] = names("series")
    mark = {"type": "line", "point": dots, "color": BLUE}
    return {"data": values, "width": WIDTH, "height": 220, "mark": mark, "encoding": encoding}


def heatmap(
    rows: Sequence[str],
    columns: Sequence[str],
    values: Floats,
    titles: Sequence[str | None] = (None, None),
    form: str = ".2f",
) -> Spec:
    """A matrix as labelled cells: in blues, or in two colours about zero if any value is negative."""
    cells = [(row, column, values[i, j]) for i, row in enumerate(rows) for j, column in enumerate(columns)]
    reach = float(abs(values).max(initial=0)) or 1.0
    signed = bool((values < 0).any())
    colours = [ORANGE, "#ffffff", BLUE] if signed else ["#f4f8fc", BLUE]
    scale = {"range": colours, "domain": [-reach, 0, reach] if signed else [0, reach], "interpolate": "rgb"}
    ink = {"condition": {"test": f"abs(datum.value) > {0.7 * reach!r}", "value": "white"}, "value": "#1d2733"}
    upright = max(map(len, columns), default=0) <= 7
    return {
        "data": data(("row", "column", "value"), cells),
        "width": {"step": 52},
        "height": {"step": 24},
        "encoding": {
            "y": names("row", titles[0]),
            "x": names("column", titles[1], axis={"orient": "top", "labelAngle": 0 if upright else -40}),
        },
        "layer": [
            {
                "mark": {"type": "rect", "stroke": "white"},
                "encoding": {"color": amounts("value", scale=scale, legend=None)},
            },
            {
                "mark": {"type": "text", "fontSize": 11},
                "encoding": {"text": amounts("value", format=form), "color": ink},
            },
        ],
    }
