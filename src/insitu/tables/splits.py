"""Random splits that the database can repeat: each row's lot is a hash, not a draw."""

from collections.abc import Sequence

from insitu.errors import ParameterError
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.relation import Relation
from insitu.tables.spec import names
from insitu.tables.table import Table

Key = str | Sequence[str] | None

MOST_FOLDS = 100
# With this many different rows, chance alone puts a share within about 1% of what was asked.
ENOUGH_ROWS = 10_000


def split(
    table: Table, test_size: float, random_state: int, key: Key, stratify: str | None
) -> tuple[Table, Table]:
    if not isinstance(test_size, float) or not 0 < test_size < 1:
        raise ParameterError(f"test_size must be a share between 0 and 1, not {test_size!r}.")
    relation, lot = lots(table, random_state, key, stratify)
    return _parts(table, relation, b.less(lot, table.engine.dialect.number(test_size)))


def folds(
    table: Table, k: int, random_state: int, key: Key, stratify: str | None
) -> list[tuple[Table, Table]]:
    relation, fold = fold_numbers(table, k, random_state, key, stratify)
    return [_parts(table, relation, b.equal(fold, b.integer(i))) for i in range(k)]


def fold_numbers(
    table: Table, k: int, random_state: int, key: Key, stratify: str | None
) -> tuple[Relation, Sql]:
    """The table's rows, and an expression over them that gives each one's fold."""
    if not isinstance(k, int) or not 2 <= k <= MOST_FOLDS:
        raise ParameterError(f"The number of folds must be from 2 to {MOST_FOLDS}, not {k!r}.")
    relation, lot = lots(table, random_state, key, stratify)
    return relation, b.as_integer(b.call("FLOOR", b.times(lot, b.integer(k))))


def lots(table: Table, random_state: int, key: Key, stratify: str | None) -> tuple[Relation, Sql]:
    """The table's rows, and an expression over them that is spread evenly over [0, 1).

    Rows with the same key share a lot. Without a key, a large table of different rows is hashed row by row.
    Otherwise duplicates are numbered, so that they part; and lots are ranks, so that shares are exact.
    """
    if not isinstance(random_state, int) or not 0 <= random_state < 2**31:
        raise ParameterError(f"random_state must be a whole number from 0 to 2^31 - 1, not {random_state!r}.")
    engine, dialect, relation = table.engine, table.engine.dialect, table.relation
    keys = [table.column(name) for name in names(key)] if key else engine.key(relation)
    keys = keys if set(keys) <= set(table.columns) else []
    hashed = keys or [name for name, kind in table.schema.items() if kind != "other"] or table.columns
    identity = dialect.hash([b.integer(random_state), *map(b.column, hashed)])
    if stratify is None and (keys or _rows_differ(table, identity)):
        return relation, b.times(b.double(b.modulo(identity, b.integer(2**40))), dialect.number(2.0**-40))
    own, order = dialect.distinct_names(["insitu_row", "insitu_lot"], table.columns)
    query = relation.select([relation.star, b.alias(identity, own)])
    strata = [] if stratify is None else [b.column(table.column(stratify))]
    shuffled = b.column(own)
    if not keys:
        copy = b.window(b.call("ROW_NUMBER"), [shuffled], [shuffled])
        query = b.select([*map(b.column, table.columns), b.alias(dialect.hash([shuffled, copy]), own)], query)
    # The middle of the row's run of ranks, as a share of its stratum. Rows with one key have one run.
    before, through = (
        b.window(b.call("RANK"), strata, [shuffled]),
        b.window(b.count_rows(), strata, [shuffled]),
    )
    middle = b.double(
        b.minus(b.plus(before, through), b.integer(1))
        if keys
        else b.minus(b.times(before, b.integer(2)), b.integer(1))
    )
    lot = b.over(middle, b.times(b.window(b.count_rows(), strata), b.integer(2)))
    return Relation(
        engine.render(b.select([*map(b.column, table.columns), b.alias(lot, order)], query))
    ), b.column(order)


def _rows_differ(table: Table, identity: Sql) -> bool:
    first = table.relation.select([b.alias(identity, "identity")], limit=ENOUGH_ROWS)
    different = table.engine.fetch(b.select([b.call("COUNT", b.distinct(b.column("identity")))], first))[0][0]
    return bool(different == ENOUGH_ROWS)


def _parts(table: Table, relation: Relation, held_out: Sql) -> tuple[Table, Table]:
    def part(condition: Sql) -> Table:
        rows = Table(table.engine, relation.where(table.engine.render(condition)), table.notes)
        return rows if relation is table.relation else rows.select(*table.columns)

    return part(b.negated(held_out)), part(held_out)
