"""Writes docs/reference.md from the declarations: python scripts/reference.py > docs/reference.md"""

from collections.abc import Mapping
from typing import Any

import typer

from insitu import limits
from insitu.algorithms.parameters import Parameter, parameters_of
from insitu.algorithms.registry import ALGORITHMS, algorithm_named
from insitu.cli.app import COMMANDS, app
from insitu.tables.spec import Spec

LIMITS = {
    "Columns in a fit": limits.COLUMNS,
    "Numbers plus category levels, in a model built on moments": limits.FEATURES,
    "Levels of one category": limits.LEVELS,
    "Classes": limits.CLASSES,
    "Groups of `by`": limits.GROUPS,
    "Clusters": limits.CLUSTERS,
    "Nodes of a tree": limits.TREE_NODES,
    "Numbers in the summary of one pass": limits.SUMMARY_CELLS,
    "Bytes in a model file": limits.MODEL_BYTES,
}


def table(parameters: Mapping[str, Parameter]) -> str:
    rows = (f"| `{one.name}` | `{one.default!r}` | {one.help} |" for one in parameters.values())
    return "\n".join(["| Name | Default | Meaning |", "| --- | --- | --- |", *rows])


def main() -> None:
    group: Any = typer.main.get_command(app)
    commands = (
        f"| `insitu {name}` | {group.get_command(None, name).help.splitlines()[0]} |" for name in COMMANDS
    )
    parts = [
        "# Reference",
        "`scripts/reference.py` writes this page from the code. A parameter has one name in Python, SQL and REST;\n"
        "on the command line it is a flag with hyphens.",
        "## Commands",
        "Each takes `--help`. Results go to standard output, notes and progress to standard error. A mistake exits\n"
        "with status 2, and Ctrl-C with 130.",
        "\n".join(["| Command | Does |", "| --- | --- |", *commands]),
        "## Arguments of every fit",
        table(parameters_of(Spec)),
    ]
    for name in ALGORITHMS:
        algorithm = algorithm_named(name)
        parts += [f"## `{algorithm.__name__}` (`{name}`)", table(parameters_of(algorithm))]
    rows = (f"| {what} | {limit:,} |" for what, limit in LIMITS.items())
    parts += [
        "## Limits",
        "Input past a limit is refused with a `LimitError`. [Files](files.md), [the mining SQL](sql.md) and\n"
        "[the service](service.md) have their own. PostgreSQL allows a table 1,600 columns.",
        "\n".join(["| What | Limit |", "| --- | --- |", *rows]),
    ]
    print("\n\n".join(parts))


main()
