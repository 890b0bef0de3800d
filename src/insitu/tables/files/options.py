"""The choices that the reader makes for itself unless it is told."""

from typing import TypedDict

from insitu.errors import ParameterError, did_you_mean, listing


class ReadOptions(TypedDict, total=False):
    separator: str
    decimal: str
    encoding: str
    header_row: int
    footer_rows: int
    pad_rows: bool
    sheet: str
    na_values: list[str]
    text_columns: list[str]
    date_order: str


OPTION_HELP: dict[str, str] = {
    "separator": "The character between fields, or 'tab' or 'space'.",
    "decimal": "The decimal mark: '.' or ','.",
    "encoding": "The text encoding, such as cp1251 or shift_jis.",
    "header_row": "The row that holds the column names, counting from 1; 0 if there is none.",
    "footer_rows": "How many rows to leave out at the end; 0 keeps totals and footnotes.",
    "pad_rows": "Accept rows with too few fields; their last columns are missing.",
    "sheet": "The workbook's sheet, by name or by number from 1.",
    "na_values": "Values that mean 'missing' in every column, such as -999.",
    "text_columns": "Columns to keep as text, whatever they look like.",
    "date_order": "How to read 01/02/2024: 'dmy' or 'mdy'.",
}

_CHOICES = {"decimal": (".", ","), "date_order": ("dmy", "mdy")}
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


def checked(options: ReadOptions) -> ReadOptions:
    """The options that were given a value, each in its one internal form."""
    result = ReadOptions()
    for name, value in options.items():
        if name not in OPTION_HELP:
            raise ParameterError(f"There is no reading option {name!r}. {did_you_mean(name, OPTION_HELP)}")
        if value is not None and value not in ([], ()):
            result[name] = _checked_value(name, value)  # type: ignore[literal-required]
    return result


def _checked_value(name: str, value: object) -> object:
    kind = ReadOptions.__annotations__[name]
    if kind == list[str]:
        return [str(item) for item in (value if isinstance(value, list | tuple | set) else [value])]
    if name == "sheet":
        return str(value)
    if name == "separator" and isinstance(value, str):
        value = _SEPARATOR_NAMES.get(value, value)
        if len(value) != 1 or value in '"\r\n\0':
            raise ParameterError(f"The separator must be one character, 'tab' or 'space', not {value!r}.")
    if type(value) is not kind or (isinstance(value, int) and not 0 <= value <= 1_000_000):
        raise ParameterError(f"{name} cannot be {value!r}. {OPTION_HELP[name]}")
    if name in _CHOICES and value not in _CHOICES[name]:
        raise ParameterError(f"{name} must be one of {listing(_CHOICES[name])}, not {value!r}.")
    return value
