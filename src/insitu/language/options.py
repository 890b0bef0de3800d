"""The options of CREATE MODEL, PREDICT and EVALUATE: `name = value`, with commas between."""

import re
from typing import Any

from insitu.language.tokens import Reader

_WORDS = {"TRUE": True, "FALSE": False, "NULL": None}
_VALUE = "a number, a string, a column, TRUE, FALSE, NULL or a list"


def read_options(reader: Reader) -> dict[str, Any]:
    """Up to the end of the reader's tokens."""
    options: dict[str, Any] = {}
    while reader.token:
        if options:
            reader.expect(",", "a comma or )")
        token = reader.token
        is_new = token and token.kind == "word" and token.text.lower() not in options
        name = reader.take(is_new, "the name of an option that is not yet given").text.lower()
        if not reader.skip("=>"):
            reader.expect("=")
        options[name] = _value(reader)
    return options


def _value(reader: Reader) -> Any:
    if reader.sees("ARRAY", "[") or reader.sees("ARRAY", "("):
        reader.skip("ARRAY")
    token = reader.token
    if token is None:
        reader.fail(_VALUE)
    if token.kind == "string":
        return reader.string()
    if token.kind == "group":
        return _collection(reader.inside(reader.take(True, _VALUE)), is_mapping=token.key == "{")
    if token.is_name:
        reader.take(True, _VALUE)
        return _WORDS.get(token.key, token.name(reader.statement.dialect))
    sign = -1 if reader.skip("-") else 1
    digits = reader.token.text if reader.token else ""
    reader.take(
        len(digits) < 400 and re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", digits), _VALUE
    )
    return sign * (int(digits) if digits.isdigit() else float(digits))


def _collection(reader: Reader, is_mapping: bool) -> list[Any] | dict[str, Any]:
    """`[1, 2]`, `('a', 'b')` or `{'yes': 3, 'no': 1}`."""
    keys, values = [], list[Any]()
    while reader.token:
        if values:
            reader.expect(",", "a comma or the end of the list")
        if is_mapping:
            key = _value(reader)
            keys.append(str(key).lower() if isinstance(key, bool) else str(key))
            reader.expect(":")
        values.append(_value(reader))
    return dict(zip(keys, values, strict=True)) if is_mapping else values
