"""Plain data that travels as JSON: requests, summaries and models. Decoding checks every type."""

import base64
import math
from typing import Any, TypeVar

import msgspec
import numpy as np

from insitu.arrays import Floats

T = TypeVar("T")

# Small arrays are lists that a person can read. Large ones would be slow to parse, and twice the size.
LARGEST_LIST = 2_000


class Record(msgspec.Struct, frozen=True, eq=False, forbid_unknown_fields=True):
    """An immutable value. Arrays in a record are always `Floats`."""


def to_plain(value: object) -> Any:
    """Lists, dicts, text and finite numbers only: NaN and infinity, which JSON lacks, become text."""
    return _spell_out(msgspec.to_builtins(value, enc_hook=_encode))


def from_plain(plain: object, kind: type[T]) -> T:
    """The inverse of `to_plain`. Raises `ValueError` where the data is not of that kind."""
    try:
        return msgspec.convert(plain, kind, strict=False, dec_hook=_decode)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def to_json(value: object) -> bytes:
    return msgspec.json.encode(to_plain(value))


def require(condition: object, what: str) -> None:
    """Check a record as it is built, since one from outside may be damaged or hostile."""
    if not condition:
        raise ValueError(what)


def _spell_out(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, dict):
        return {key: _spell_out(item) for key, item in value.items()}
    return [_spell_out(item) for item in value] if isinstance(value, list | tuple) else value


def _encode(value: object) -> object:
    if isinstance(value, np.ndarray) and value.dtype == float and not 0 < value.size <= LARGEST_LIST:
        return {"shape": value.shape, "base64": base64.b64encode(value.astype("<f8").tobytes()).decode()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is not plain data")


def _decode(kind: type, value: Any) -> Floats:
    if isinstance(value, dict):
        require(value.keys() == {"shape", "base64"}, "an array needs `shape` and `base64`")
        packed = base64.b64decode(value["base64"], validate=True)
        return np.frombuffer(packed, "<f8").reshape(value["shape"]).copy()
    require(value is not None, "an array cannot be null")
    return np.array(value, dtype=float)
