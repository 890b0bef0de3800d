"""The routines that people call from SQL."""

import re
from typing import Any

import msgspec

from insitu.algorithms.registry import algorithm_named
from insitu.algorithms.storage import load_model
from insitu.engines.postgres.backend import BackendEngine
from insitu.errors import ParameterError
from insitu.routines import kernels
from insitu.sql.relation import Relation, table_named
from insitu.tables.table import Table


def fit(plpy: Any, algorithm: str, rows: str, options: str) -> str:
    """Fit on a query, or on a table given by name, and return the model."""
    given = msgspec.json.decode(options)
    if not isinstance(given, dict):
        raise ParameterError('The options must be a JSON object, such as {"target": "price"}.')
    model, spec = algorithm_named(algorithm).from_options(given)
    engine = BackendEngine(plpy, kernels.feed_from, stable=True)
    is_query = re.match(r"(?i)[\s(]*((select|with|values|table)\b|--|/\*)", rows)
    relation = (
        Relation.of_query(rows, engine.dialect) if is_query else Relation(table_named(rows, engine.dialect))
    )
    try:
        return msgspec.json.encode(model.fit_spec(Table(engine, relation), spec).to_dict()).decode()
    finally:
        kernels.release(plpy)


def scoring_sql(plpy: Any, model: str, table: str, probabilities: bool) -> str:
    return load_model(model, "The first argument").to_sql("postgres", table, probabilities=probabilities)
