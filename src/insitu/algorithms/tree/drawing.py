"""A tree for people: as indented text, and as a chart. A large one is shown from the top."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

from insitu.algorithms.tree.rules import branches, in_words
from insitu.algorithms.tree.tree import Tree
from insitu.arrays import Ints
from insitu.reports import charts
from insitu.reports.blocks import show
from insitu.tables.design import Variable

MOST_LINES, MOST_DRAWN = 120, 45
ROW, LETTER, LONGEST_LABEL, MOST_COLOURS = 26, 6.6, 34, 10


@dataclass(frozen=True)
class Shown:
    node: int
    parent: int
    test: str
    outcome: str
    """Empty where the node's children are shown."""
    label: str
    is_last: bool


def outline(
    tree: Tree, variables: Sequence[Variable], labels: Sequence[str], predicted: Ints, most: int
) -> list[Shown]:
    """At most about `most` nodes, depth first. The splits of most rows are opened first."""
    rows, leaves = tree.counts.sum(axis=1), (tree.column < 0).astype(int)
    for node in range(len(rows) - 1, 0, -1):
        leaves[tree.parent[node]] += leaves[node]
    tests, last, opened, waiting = {0: "all rows"}, {0}, set(), [(0.0, 0)]
    while waiting:
        node = heapq.heappop(waiting)[1]
        if tree.column[node] < 0 or (node and len(tests) + len(tree.children(node)) > most):
            continue
        variable = variables[tree.column[node]]
        found = branches(tree, node, variable, only_seen=True)
        children = sorted(heapq.nlargest(most, found, key=rows.__getitem__))
        for child in children:
            tests[child] = f"{variable.name} {in_words(found[child], variable)}"
            heapq.heappush(waiting, (-rows[child], child))
        opened.add(node)
        last.add(children[-1])

    def outcome(node: int) -> str:
        size = f"{show(float(rows[node]))} row{'s' * int(rows[node] != 1)}"
        guess = f"{labels[predicted[node]]} ({size}, {tree.counts[node, predicted[node]] / rows[node]:.0%})"
        return guess if tree.column[node] < 0 else f"mostly {guess} … {leaves[node]:,} leaves"

    return [
        Shown(
            n, int(tree.parent[n]), test, "" if n in opened else outcome(n), labels[predicted[n]], n in last
        )
        for n, test in sorted(tests.items())
    ]


def as_lines(nodes: Sequence[Shown]) -> list[str]:
    margins, lines = {0: ""}, []
    for one in nodes[1:]:
        margin = margins[one.parent]
        margins[one.node] = margin + ("   " if one.is_last else "│  ")
        lines.append(
            f"{margin}{'└─' if one.is_last else '├─'} {one.test}{one.outcome and ': ' + one.outcome}"
        )
    return lines or [f"{nodes[0].test}: {nodes[0].outcome}"]


def as_chart(nodes: Sequence[Shown]) -> charts.Spec:
    """Left to right. Each test stands on the line into its node, and each end is coloured by its class."""

    def short(text: str) -> str:
        return text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…"

    x, y, children = {-1: 0.0}, dict[int, float](), dict[int, list[Shown]]()
    for one in nodes:
        children.setdefault(one.parent, []).append(one)
    for one in nodes:
        x[one.node] = x[one.parent] + 22 + LETTER * max(len(short(s.test)) for s in children[one.parent])
    ends = [one for one in nodes if one.outcome]
    y |= {one.node: ROW * (i + 1.0) for i, one in enumerate(ends)}
    for one in reversed(nodes):
        if not one.outcome:
            y[one.node] = (y[children[one.node][0].node] + y[children[one.node][-1].node]) / 2
    width, height = max(x[one.node] + 14 + LETTER * len(one.outcome) for one in ends), ROW * (len(ends) + 0.5)
    rows = [
        (x[n.parent], y.get(n.parent, y[n.node]), x[n.node], y[n.node], short(n.test), n.outcome, n.label)
        for n in nodes
    ]

    def at(across: str, **more: object) -> charts.Spec:
        return {
            "x": charts.amounts(across, scale=None, axis=None),
            "y": charts.amounts("y", scale=None, axis=None),
            **more,
        }

    line, text = (
        {"type": "rule", "color": charts.GREY},
        {"type": "text", "align": "left", "fontSize": 12, "color": "#1d2733"},
    )
    few = len({one.label for one in ends}) <= MOST_COLOURS
    colour = {"color": charts.names("label", legend=None)} if few else {}
    return {
        "data": charts.data(("x0", "y0", "x", "y", "test", "outcome", "label"), rows),
        "width": width,
        "height": height,
        "layer": [
            {"mark": line, "encoding": at("x0", y2={"field": "y0"})},
            {"mark": line, "encoding": at("x0", x2={"field": "x"})},
            {"mark": text | {"dx": 6, "dy": -8}, "encoding": at("x0", text={"field": "test"})},
            {
                "transform": [{"filter": "datum.outcome != ''"}],
                "mark": {"type": "circle", "size": 110, "opacity": 1},
                "encoding": at("x", **colour),
            },
            {"mark": text | {"dx": 10}, "encoding": at("x", text={"field": "outcome"})},
        ],
    }
