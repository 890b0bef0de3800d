"""The worked example, and the definitions that the compiled SQL is held to."""

from collections import Counter, defaultdict
from itertools import combinations

import pyarrow as pa
from hypothesis import strategies as st
from scipy.stats import entropy

from tests.support.places import PLACES

SYMPTOMS = {
    "headache": ["no", "yes", "yes", "no", "yes", "no", "yes", "yes"],
    "aches": ["yes", "no", "yes", "yes", "no", "no", "no", "yes"],
    "temperature": ["high", "high", "medium", "normal", "medium", "normal", "normal", "high"],
    "flu": ["yes", "yes", "no", "yes", "no", "no", "no", "yes"],
}
GAINS = """SELECT aches, temperature, flu, count(*), Entro(*), Gain(*) INTO gains
FROM symptoms MATE BY aches, temperature WITH flu GROUP BY aches, temperature, flu"""
RULES = "DESCRIBE CLASSIFICATION RULES INTO rules FROM nodes USING gains"
EXPECTED_RULES = [
    (1, "temperature = 'high'", "yes", 3, 1),
    (2, "temperature = 'medium'", "no", 2, 1),
    (3, "temperature = 'normal' AND aches = 'no'", "no", 2, 1),
    (4, "temperature = 'normal' AND aches = 'yes'", "yes", 1, 1),
]


def also_on(*servers):
    """Run a test that takes `db` on more than DuckDB and plain PostgreSQL."""

    def mark(test):
        test.more_servers = [name for name in servers if name in PLACES]
        return test

    return mark


def grouped(table, columns, depth=None, into=None):
    """The metrics of a table whose last column is the class."""
    *conditions, label = columns
    return (
        f"SELECT {', '.join(columns)}, count(*), Entro(*), Gain(*) {f'INTO {into}' if into else ''} FROM {table} "
        f"MATE BY {', '.join(conditions)} WITH {label} {f'DEPTH {depth}' if depth else ''} "
        f"GROUP BY {', '.join(columns)}"
    )


def mated(rows, depth=None):
    """Each row with a class, once for each non-empty subset of its known conditions."""
    found = Counter()
    for *values, label in rows:
        known = [i for i, value in enumerate(values) if value is not None]
        for size in range(1, min(depth or len(known), len(known)) + 1):
            for subset in combinations(known, size) if label is not None else ():
                found[*(value if i in subset else None for i, value in enumerate(values)), label] += 1
    return found


def metrics(rows, subset):
    """Entro and Gain, on the rows that know the subset and the class."""
    usable = [row for row in rows if all(row[i] is not None for i in (*subset, -1))]
    parts = defaultdict(Counter)
    for row in usable:
        parts[tuple(row[i] for i in subset)][row[-1]] += 1
    left = sum(part.total() / len(usable) * entropy(list(part.values()), base=2) for part in parts.values())
    return left, entropy(list(Counter(row[-1] for row in usable).values()), base=2) - left


def rows_of(table):
    return list(zip(*table.to_pydict().values(), strict=True))


_KINDS = [
    (pa.string(), ["a", "O'Hare", "NULL", "", "b\\c"]),
    (pa.int64(), [-1, 0, 7]),
    (pa.bool_(), [True, False]),
    (pa.float64(), [0.1, 2.0, -1e20]),
]


@st.composite
def small_tables(draw, fewest_rows=0):
    """One to five conditions and a class, of several types, with NULLs anywhere."""
    kinds = draw(st.lists(st.sampled_from(_KINDS), min_size=2, max_size=6))
    row = st.tuples(*(st.sampled_from([*values, None]) for _, values in kinds))
    rows = draw(st.lists(row, min_size=fewest_rows, max_size=30))
    names = [*["mate", "gain", "entro", "depth", "model"][: len(kinds) - 1], "y"]
    return pa.table({name: pa.array([r[i] for r in rows], kinds[i][0]) for i, name in enumerate(names)})
