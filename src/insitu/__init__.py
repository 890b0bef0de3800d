"""Mine a table where it lives: models fitted inside DuckDB, PostgreSQL and Spark, and scored in plain SQL."""

from importlib import import_module
from typing import TYPE_CHECKING

from insitu.errors import InsituError as InsituError
from insitu.version import __version__ as __version__

if TYPE_CHECKING:
    from insitu.algorithms.fitting import summarize as summarize
    from insitu.algorithms.kmeans.model import KMeans as KMeans
    from insitu.algorithms.linear import LinearRegression as LinearRegression
    from insitu.algorithms.logistic.model import LogisticRegression as LogisticRegression
    from insitu.algorithms.model import Model as Model
    from insitu.algorithms.model_set import ModelSet as ModelSet
    from insitu.algorithms.naive_bayes import NaiveBayes as NaiveBayes
    from insitu.algorithms.pca import PCA as PCA
    from insitu.algorithms.ssvs.model import SSVS as SSVS
    from insitu.algorithms.storage import load as load
    from insitu.algorithms.svd import SVD as SVD
    from insitu.algorithms.tree.model import DecisionTree as DecisionTree
    from insitu.database import Database as Database
    from insitu.database import connect as connect
    from insitu.progress import watching as watching
    from insitu.tables.example import example as example
    from insitu.tables.read import read as read
    from insitu.tables.summary import Summary as Summary
    from insitu.tables.table import Table as Table

# Names load on first use: a PostgreSQL backend or a Spark executor imports the kernels and nothing else.
_HOMES = {
    "Database": "database",
    "DecisionTree": "algorithms.tree.model",
    "KMeans": "algorithms.kmeans.model",
    "LinearRegression": "algorithms.linear",
    "LogisticRegression": "algorithms.logistic.model",
    "Model": "algorithms.model",
    "ModelSet": "algorithms.model_set",
    "NaiveBayes": "algorithms.naive_bayes",
    "PCA": "algorithms.pca",
    "SSVS": "algorithms.ssvs.model",
    "SVD": "algorithms.svd",
    "Summary": "tables.summary",
    "Table": "tables.table",
    "connect": "database",
    "example": "tables.example",
    "load": "algorithms.storage",
    "read": "tables.read",
    "summarize": "algorithms.fitting",
    "watching": "progress",
}

if not TYPE_CHECKING:
    __all__ = ["InsituError", *_HOMES]

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'insitu' has no attribute {name!r}")
        return getattr(import_module(f"insitu.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
