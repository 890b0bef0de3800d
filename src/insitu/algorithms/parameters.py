"""An algorithm's parameters, declared once as annotated fields, as every interface sees them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache
from typing import Annotated, Any, TypeAlias, get_args, get_type_hints

import msgspec
from msgspec import Meta

from insitu.errors import ParameterError
from insitu.records import from_plain, to_plain

Count: TypeAlias = Annotated[int, Meta(ge=1, le=2**31)]
Seed: TypeAlias = Annotated[int, Meta(ge=0, lt=2**31)]
Share: TypeAlias = Annotated[float, Meta(ge=0, le=1)]
Size: TypeAlias = Annotated[float, Meta(ge=0, le=1e300)]


def doc(text: str) -> Meta:
    """A parameter's help, as in `alpha: Annotated[Size, doc("The penalty.")] = 0`."""
    return Meta(description=text)


@dataclass(frozen=True)
class Parameter:
    name: str
    type: Any
    default: Any
    help: str

    @property
    def schema(self) -> dict[str, Any]:
        """Its JSON Schema."""
        return msgspec.json.schema(self.type) | {"default": to_plain(self.default), "description": self.help}

    def checked(self, value: object) -> Any:
        try:
            return from_plain(to_plain(value), self.type)
        except (ValueError, TypeError, OverflowError) as error:
            reason = str(error).replace("`", "")
            raise ParameterError(
                f"{self.name} cannot be {value!r:.80}. {reason}. {self.name}: {self.help}"
            ) from None

    def parse(self, text: str) -> Any:
        """The value from a command line or a form: JSON, plain text, or a list with commas."""
        readings = [
            _json_or_text(text),
            text,
            [_json_or_text(part) for part in text.split(",")],
            text.split(","),
        ]
        for reading in readings:
            try:
                return self.checked(reading)
            except ParameterError:
                continue
        return self.checked(readings[0])


@cache
def parameters_of(declared: type[Any]) -> Mapping[str, Parameter]:
    """The parameters of a model class, or the fields of a record."""
    hints = get_type_hints(declared, include_extras=True)
    own = msgspec.structs.fields(declared) if issubclass(declared, msgspec.Struct) else fields(declared)
    return {
        f.name: Parameter(f.name, hints[f.name], f.default, get_args(hints[f.name])[-1].description)
        for f in own
    }


def check_level(level: float) -> None:
    """Of a confidence interval."""
    if not 0 < level < 1:
        raise ParameterError(f"level must be between 0 and 1, not {level!r}.")


def _json_or_text(text: str) -> object:
    try:
        return msgspec.json.decode(
            {"none": "null", "true": "true", "false": "false"}.get(text.strip().lower(), text)
        )
    except (ValueError, RecursionError):
        return text.strip()
