"""The registered algorithms, as forms and the REST schema see them."""

from functools import cache
from typing import Any

from insitu.algorithms.model import Model
from insitu.algorithms.parameters import parameters_of
from insitu.algorithms.registry import ALGORITHMS, algorithm_named
from insitu.tables.spec import Spec


@cache
def algorithms() -> dict[str, type[Model[Any]]]:
    return {name: algorithm_named(name) for name in ALGORITHMS}


def options_schema(algorithm: type[Model[Any]]) -> dict[str, Any]:
    """The JSON Schema of what `from_options` takes."""
    parameters = {**parameters_of(Spec), **parameters_of(algorithm)}
    return {
        "title": algorithm.name,
        "type": "object",
        "properties": {name: parameter.schema for name, parameter in parameters.items()},
        "required": ["target"] if algorithm.needs.target else [],
        "additionalProperties": False,
    }
