"""The stated limits. Each is set above real use; passing one is refused before the work starts."""

import re

from insitu.errors import LimitError

COLUMNS = 2_500
FEATURES = 4_000
"""Columns of a design matrix: numbers, plus one for each level of each category."""
LEVELS = 20_000
CLASSES = 1_000
CLUSTERS = 1_000
BATCHES = 1_000
"""Mini-batches in one sweep of online k-means."""
TREE_NODES = 2_000_000
GROUPS = 10_000
SUMMARY_CELLS = 50_000_000
"""Numbers in one summary: 400 MB."""
MODEL_BYTES = 1 << 30
STATEMENT_CHARACTERS = 500_000
"""Of a statement in the mining SQL. Any other is the engine's affair."""
NESTING = 100
MINING_OPERATORS = 50
MATE_CONDITIONS = 500
MATE_COMBINATIONS = 2**20
MATE_GROUPS = 50_000_000
MATE_ROWS = 1_000_000_000


def check(count: int, limit: int, what: str, remedy: str) -> None:
    if count > limit:
        raise LimitError(f"There are {count:,} {what}, and the limit is {limit:,}. {remedy}")


def marked(message: str) -> str:
    """A refusal that a query raises by itself, marked so that it can be found. The estimate follows it."""
    return f"[insitu limit] {message} Estimate: "


def refusal_in(engine_message: str) -> LimitError | None:
    found = re.search(r"\[insitu limit\] (.*?) Estimate: \d", engine_message)
    return LimitError(found[1]) if found else None
