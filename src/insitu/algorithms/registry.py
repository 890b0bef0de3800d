"""Every algorithm, by the name that the command line, SQL and REST know it by."""

from importlib import import_module
from typing import Any

from insitu.algorithms.model import Model
from insitu.errors import ParameterError, did_you_mean

# Modules are imported on first use, so that one algorithm's libraries do not slow another's start.
ALGORITHMS = {
    "linear": "linear.LinearRegression",
    "logistic": "logistic.model.LogisticRegression",
    "pca": "pca.PCA",
    "svd": "svd.SVD",
    "kmeans": "kmeans.model.KMeans",
    "naive-bayes": "naive_bayes.NaiveBayes",
    "ssvs": "ssvs.model.SSVS",
    "tree": "tree.model.DecisionTree",
}


def algorithm_named(name: str) -> type[Model[Any]]:
    key = name.strip().lower().replace("_", "-")
    if key not in ALGORITHMS:
        raise ParameterError(f"There is no algorithm {name!r}. {did_you_mean(name, ALGORITHMS)}")
    module, _, title = ALGORITHMS[key].rpartition(".")
    algorithm: type[Model[Any]] = getattr(import_module(f"insitu.algorithms.{module}"), title)
    return algorithm
