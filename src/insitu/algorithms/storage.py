"""Reading stored models and summaries back."""

from pathlib import Path
from typing import Any

from insitu import documents
from insitu.algorithms.model import Fit, Model
from insitu.algorithms.model_set import Members, ModelSet
from insitu.algorithms.predictor import Predictor
from insitu.algorithms.registry import algorithm_named
from insitu.errors import FileError, InsituError
from insitu.records import from_plain
from insitu.tables.summary import Summary


def load(path: str | Path) -> Any:
    """The model, set of models or summary that `save` wrote."""
    return loads(documents.read(path), str(path))


def loads(text: str | bytes, origin: str = "The document") -> Predictor | Summary:
    kind, content = documents.unwrap(text, origin)
    try:
        if kind == "summary":
            return from_plain(content, Summary)
        if kind not in ("model", "model-set"):
            raise ValueError(f"it holds a {kind!r}")
        algorithm = algorithm_named(content.pop("algorithm"))
        template: Model[Any] = algorithm(**content.pop("parameters"))
        result: Any = algorithm.result_type
        if kind == "model-set":
            models = ModelSet(template, from_plain(content, Members[result]))
            next(iter(models.values())).check_fit()
            return models
        return template.with_fit(from_plain(content, Fit[result])).check_fit()
    except (InsituError, ValueError, LookupError, TypeError, AttributeError, AssertionError) as error:
        raise FileError(f"{origin} is damaged: {type(error).__name__}: {error}") from None


def load_model(text: str | bytes, origin: str) -> Predictor:
    """As `loads`, where only a model will do."""
    stored = loads(text, origin)
    if isinstance(stored, Summary):
        raise FileError(f"{origin} is a summary, not a model. Fit a model from it first.")
    return stored
