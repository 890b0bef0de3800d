"""Finding the levels of categories, and what else decides whether a column can be one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sqlglot import exp

from insitu.sql import build as b
from insitu.sql.build import Level, Sql
from insitu.sql.dialects import DUCKDB
from insitu.summaries.shifts import chunks
from insitu.tables.design import NUMBER, as_kind, level_of
from insitu.tables.files import spellings
from insitu.tables.table import Table

FRACTION = r"^ *[+-]?[0-9]*[.,][0-9]*[1-9]"
# Text is taken for identifiers when it has this many values, and nearly every one is different.
IDENTIFIER_ROWS, IDENTIFIER_SHARE = 10, 0.9


@dataclass
class Census:
    """One column's known values."""

    distinct: int = 0
    rows: int = 0
    weight: float = 0
    distinct_numbers: int = 0
    number_weight: float = 0
    word_weight: float = 0
    """Beside other words, those that mark a missing value do not count."""
    has_fractions: bool = False
    words: tuple[str, ...] = ()
    """Examples of what is not a number, given only where most values are."""
    levels: dict[Level, float] = field(default_factory=dict)
    """The weight of each level. Empty for identifiers, or too many levels: those stay in the database."""

    @property
    def looks_like_identifiers(self) -> bool:
        copies = max(self.rows, self.weight)
        return copies >= IDENTIFIER_ROWS and self.distinct >= IDENTIFIER_SHARE * copies

    @property
    def has_stray_words(self) -> bool:
        """Numbers with a few words among them; but a short code list such as 2, 3, 4, 5more is a category."""
        measured = self.has_fractions or self.distinct_numbers > 12
        is_slip = self.word_weight == 1 and self.number_weight > 3
        return is_slip or 0 < self.word_weight <= self.number_weight / (3 if measured else 50)


def census(
    table: Table, most_levels: Mapping[str, int], forced: set[str], weight: Sql | None
) -> dict[str, Census]:
    """Count the values of some columns. Only `forced` columns give up levels that look like identifiers."""
    found = {name: Census() for name in most_levels}
    for names in chunks(list(most_levels), 100):
        query = _report(
            _counts(table, list(names), weight),
            [(most_levels[n], n in forced) for n in names],
            table,
            any(table.schema[n] == "text" for n in names),
        )
        for position, *facts, first_word, last_word, value, n in table.engine.fetch(query):
            name = names[position]
            if value is None:
                distinct, rows, total, numbers, numeric, words, fractions = (fact or 0 for fact in facts)
                examples = tuple(word for word in dict.fromkeys((first_word, last_word)) if word is not None)
                counts = (
                    int(distinct),
                    int(rows),
                    float(total),
                    int(numbers),
                    float(numeric),
                    float(words),
                    bool(fractions),
                )
                found[name] = Census(*counts, examples, found[name].levels)
            elif (level := as_kind(value, table.schema[name])) is not None:
                found[name].levels[level] = found[name].levels.get(level, 0) + n
    return found


def _counts(table: Table, names: list[str], weight: Sql | None) -> Sql:
    """The rows and weight of each value of each column. Only the distinct values become text."""
    dialect = table.engine.dialect
    values = [level_of(dialect, name, table.schema[name]) for name in names]
    values = [
        dialect.bytewise(v) if table.schema[name] == "text" else v
        for name, v in zip(names, values, strict=True)
    ]
    keys = [b.column(f"value{i}") for i in range(len(names))]
    weighed = b.call("SUM", b.column("weight")) if weight else b.count_rows()

    def tally(chosen: Sequence[int]) -> exp.Select:
        rows = table.relation.select(
            b.aliases({f"value{i}": values[i] for i in chosen} | ({"weight": weight} if weight else {}))
        )
        outputs = {
            "position": b.case((b.is_known(keys[i]), b.integer(i)) for i in chosen),
            "value": b.call("COALESCE", *(b.as_text(keys[i]) for i in chosen), exp.Null()),
            "rows": b.count_rows(),
            "n": b.double(weighed),
        }
        query = b.select(b.aliases(outputs), rows)
        sets = exp.GroupingSets(expressions=[exp.Tuple(expressions=[keys[i]]) for i in chosen])
        query.set(
            "group",
            exp.Group(grouping_sets=[sets]) if chosen[1:] else exp.Group(expressions=[keys[chosen[0]]]),
        )
        return b.select([exp.Star()], query, b.is_known(b.column("position")))

    return b.union_all([tally(some) for some in chunks(range(len(names)), dialect.grouping_sets)])


def _report(counts: Sql, wanted: list[tuple[int, bool]], table: Table, has_text: bool) -> Sql:
    """One row of facts per column, with no value; then the levels that may leave the database."""
    dialect = table.engine.dialect
    position, value, n = b.column("position"), b.column("value"), b.column("n")
    is_number, null = dialect.matches(value, NUMBER) if has_text else exp.true(), exp.Null()
    word = telling = b.when(is_number, null, value)
    if dialect is DUCKDB and has_text:
        # One stray word keeps a file's column as written, with its `1,5`, `$1,200` and `NA`.
        is_number = b.any_of([is_number, spellings.sql_matches(spellings.NUMBER_LIKE, value)])
        word = b.when(is_number, null, value)
        telling = b.when(spellings.sql_matches(spellings.MISSING, value), null, word)
    facts = {
        "distinct": b.count_rows(),
        "all_rows": b.call("SUM", b.column("rows")),
        "weight": b.call("SUM", n),
        "numbers": b.call("COUNT", b.when(is_number, n)),
        "numeric": b.call("SUM", b.when(is_number, n)),
        "words": b.call("COALESCE", *(b.call("SUM", b.when(b.is_known(one), n)) for one in (telling, word))),
        "fractions": b.call("COUNT", b.when(dialect.matches(value, FRACTION), n)),
        "first_word": b.call("COALESCE", b.call("MIN", telling), b.call("MIN", word)),
        "last_word": b.call("MAX", word),
    }
    fact = {name: b.column(name) for name in facts}
    mostly_numbers = b.at_most(b.times(fact["words"], b.integer(3)), fact["numeric"])
    told = [b.when(mostly_numbers, one) if name.endswith("_word") else one for name, one in fact.items()]

    copies = b.call("GREATEST", b.double(fact["all_rows"]), fact["weight"])
    repeats = b.less(fact["distinct"], b.times(dialect.number(IDENTIFIER_SHARE), copies))
    forced = dialect.pick(position, [exp.Boolean(this=force) for _, force in wanted])
    few = b.at_most(fact["distinct"], dialect.pick(position, [b.integer(most) for most, _ in wanted]))
    may_leave = b.all_of([few, b.any_of([forced, repeats, b.less(copies, b.integer(IDENTIFIER_ROWS))])])
    open_columns = b.select([position], b.identifier("insitu_facts"), may_leave)
    levels = b.select(
        [position, *(null for _ in facts), value, n],
        b.identifier("insitu_counts"),
        exp.In(this=position, query=exp.Subquery(this=open_columns)),
    )
    summed = b.select(
        [position, *(b.alias(v, name) for name, v in facts.items())],
        b.identifier("insitu_counts"),
        None,
        [position],
    )
    query = b.union_all([b.select([position, *told, null, null], b.identifier("insitu_facts")), levels])
    return b.with_tables(query, {"insitu_counts": dialect.shared(counts), "insitu_facts": summed})
