"""The report on a clustering: what each cluster is like, and where they lie."""

from collections.abc import Sequence

import numpy as np

from insitu.algorithms.kmeans.clustering import Clustering
from insitu.arrays import Floats, leading
from insitu.reports import charts
from insitu.reports.blocks import Cell, Chart, Facts, Grid, Note, Section, show

SHOWN_COLUMNS, CHARTED_COLUMNS, CHARTED_CLUSTERS = 10, 30, 16
# A cluster is described by up to this many columns, each at least this many standard deviations from the mean.
TRAITS, NOTABLE = 3, 0.4
# A column dominates if it has this share of the variance, and this many times that of the typical other.
DOMINANT_SHARE, DOMINANT_RATIO = 0.75, 25


def centres(fit: Clustering, names: Sequence[str]) -> Grid:
    points = fit.in_units(fit.nearest.centres).tolist()
    rows = [(i, size, *point) for i, (size, point) in enumerate(zip(_sizes(fit), points, strict=True))]
    return Grid("Centres", ("cluster", "size", *names), rows)


def sections(fit: Clustering, names: Sequence[str], scaled: bool) -> list[Section]:
    whole, inertia = fit.cells.pooled(), float(fit.squares.sum())
    variance, total = whole.variance[0], float(whole.scatter.sum())
    standing = (fit.nearest.centres - whole.mean) / np.sqrt(np.where(variance > 0, variance, 1))
    facts: dict[str, Cell] = {
        "Clusters": f"{fit.nearest.size:,}"
        + ("" if fit.sweep is None else ", which has the best silhouette"),
        "Inertia" + " (standardised)" * scaled: inertia,
        "Variance between clusters": f"{max(1 - inertia / total, 0):.1%}" if total else None,
        "Iterations": fit.iterations,
    }
    found: list[Section] = [
        Facts(facts),
        _profiles(fit, names, standing),
        centres(fit, names).narrowed(2 + SHOWN_COLUMNS),
        Chart("Centres on the first two principal axes", lambda: _map(fit, whole.mean)),
        Chart("Centres, in standard deviations from the mean", lambda: _heatmap(fit, names, standing)),
    ]
    if fit.sweep is not None:
        found += _sweep(fit.sweep)
    if not fit.converged:
        found.append(
            Note("The centres were still moving when the iterations ran out. Raise max_iter (--max-iter).")
        )
    first, others = int(variance.argmax()), np.sort(variance[variance > 0])[:-1]
    dominates = len(others) and variance[first] > DOMINANT_RATIO * np.median(others)
    if not scaled and dominates and (share := variance[first] / variance.sum()) > DOMINANT_SHARE:
        found.append(
            Note(
                f"{names[first]!r} has {share:.1%} of the variance, so it dominates the distances. "
                "If that is only its units, use scale=True (--scale)."
            )
        )
    return found


def _sizes(fit: Clustering) -> list[float]:
    return [int(n) if n.is_integer() else n for n in fit.cells.n.tolist()]


def _profiles(fit: Clustering, names: Sequence[str], standing: Floats) -> Grid:
    def traits(own: Floats) -> str:
        notable = [j for j in np.argsort(-abs(own), kind="stable")[:TRAITS] if abs(own[j]) >= NOTABLE]
        told = (f"{'high' if own[j] > 0 else 'low'} {names[j]} ({own[j]:+.1f} sd)" for j in notable)
        return ", ".join(told) or "near the mean"

    n = fit.cells.n
    columns = _sizes(fit), (n / n.sum()).tolist(), np.sqrt(fit.squares / n).tolist(), map(traits, standing)
    rows = [(i, *row) for i, row in enumerate(zip(*columns, strict=True))]
    header = ("cluster", "size", "share", "radius", "what sets it apart")
    return Grid("Clusters", header, rows, formats={"share": "{:.1%}".format, "radius": lambda r: show(r, 3)})


def _map(fit: Clustering, mean: Floats) -> charts.Spec:
    scores = (fit.nearest.centres - mean) @ fit.axes.T
    points = [(str(i), x, y, n) for i, ((x, y), n) in enumerate(zip(scores, fit.cells.n, strict=True))]
    # One scale for both axes, so that distances can be compared by eye.
    reach = 1.25 * float(abs(scores).max()) or 1.0
    x, y = (
        charts.amounts(field, f"pc{i} ({share:.1%} of the variance)", scale={"domain": [-reach, reach]})
        for i, (field, share) in enumerate(zip("xy", fit.axis_shares, strict=True), 1)
    )
    area = charts.amounts("size", legend=None, scale={"range": [40, min(1_600, 16_000 // len(points) + 80)]})
    disc = {"type": "circle", "opacity": 0.3, "stroke": charts.BLUE}
    return {
        "data": charts.data(("cluster", "x", "y", "size"), points),
        "width": 320,
        "height": 320,
        "encoding": {"x": x, "y": y},
        "layer": [
            {"mark": disc, "encoding": {"size": area}},
            {"mark": {"type": "text", "color": "#1d2733"}, "encoding": {"text": {"field": "cluster"}}},
        ],
    }


def _heatmap(fit: Clustering, names: Sequence[str], standing: Floats) -> charts.Spec:
    """Of many clusters, the largest; of many columns, those that differ most between them."""
    clusters = leading(fit.cells.n, CHARTED_CLUSTERS)
    columns = leading(fit.cells.n @ standing**2, CHARTED_COLUMNS)
    cells = standing[np.ix_(clusters, columns)].T
    return charts.heatmap(
        [names[j] for j in columns], [str(i) for i in clusters], cells, (None, "cluster"), ".1f"
    )


def _sweep(sweep: Floats) -> list[Section]:
    def chart(title: str, measure: str, rows: Floats) -> Chart:
        x = charts.amounts("x", "clusters", axis={"tickMinStep": 1, "format": "d"}, scale={"zero": False})
        points = [("", k, value) for k, value in rows]
        return Chart(title, lambda: charts.lines(points, x, charts.amounts("y", measure), dots=True))

    rows = [(int(k), inertia, silhouette if k > 1 else None) for k, inertia, silhouette in sweep.tolist()]
    return [
        Grid(
            "Numbers of clusters",
            ("clusters", "inertia", "silhouette"),
            rows,
            formats={"silhouette": "{:.3f}".format},
        ),
        chart("Elbow", "inertia", sweep[:, :2]),
        chart("Simplified silhouette", "higher is better", sweep[sweep[:, 0] > 1, ::2]),
    ]
