"""What the mining SQL must know of each engine's SQL, beyond its dialect."""

from dataclasses import dataclass

from insitu.sql.dialects import Dialect

# What follows an opening quote, up to and including the closing one.
_DOUBLED = r"(?:[^{0}]++|{0}{0})*+{0}"
_ESCAPED = r"(?:[^{0}\\]++|\\.|{0}{0})*+{0}"
_STANDARD_STRINGS = {"'": _DOUBLED.format("'"), "e'": _ESCAPED.format("'")}


@dataclass(frozen=True, eq=False)
class Flavour:
    strings: dict[str, str]
    """For each way to open a string, the pattern of the rest."""
    name_quote: str
    dollar_quotes: bool
    refusal: str
    """An expression of type boolean that fails with `{message}`."""
    series: str
    """A table function that gives `{count}` rows."""
    type_of: str
    """The name of the type of `{value}`."""
    element: str
    """In a select list, a row for each text in the JSON array `{array}`."""
    integers: str | None
    """The same for the whole numbers in `{numbers}`, a list with commas. None where several such columns do
    not advance together, so that `element` must give whole rows."""
    materializes: bool = True
    """Whether a common table expression can be computed once and read twice."""
    transactional: bool = True
    """Whether tables have keys, DELETE and rollback."""

    @property
    def quotes(self) -> dict[str, str]:
        return self.strings | {self.name_quote: _DOUBLED.format(self.name_quote)}


FLAVOURS = {
    "duckdb": Flavour(
        _STANDARD_STRINGS,
        name_quote='"',
        dollar_quotes=True,
        refusal="CAST(ERROR({message}) AS BOOLEAN)",
        series="RANGE({count})",
        type_of="TYPEOF({value})",
        element="UNNEST(FROM_JSON({array}, '[\"VARCHAR\"]'))",
        integers="UNNEST(FROM_JSON('[{numbers}]', '[\"BIGINT\"]'))",
    ),
    "postgres": Flavour(
        _STANDARD_STRINGS,
        name_quote='"',
        dollar_quotes=True,
        # A plain query has no RAISE, but a failed cast repeats its text.
        refusal="CAST({message} AS BOOLEAN)",
        series="GENERATE_SERIES(1, {count})",
        # Without a length, `character` would mean one character.
        type_of="FORMAT_TYPE(PG_TYPEOF({value}), -1)",
        element="JSON_ARRAY_ELEMENTS_TEXT({array})",
        integers="UNNEST(CAST('{{{numbers}}}' AS BIGINT[]))",
    ),
    "spark": Flavour(
        {quote: _ESCAPED.format(quote) for quote in "'\""} | {"r'": "[^']*+'", 'r"': '[^"]*+"'},
        name_quote="`",
        dollar_quotes=False,
        refusal="CAST(RAISE_ERROR({message}) AS BOOLEAN)",
        series="EXPLODE(SEQUENCE(1, {count}))",
        type_of="TYPEOF({value})",
        element="EXPLODE(FROM_JSON({array}, 'ARRAY<ARRAY<STRING>>'))",
        integers=None,
        materializes=False,
        transactional=False,
    ),
}


def flavour_of(dialect: Dialect) -> Flavour:
    return FLAVOURS[dialect.name]
