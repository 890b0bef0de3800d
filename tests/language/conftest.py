import os

import pyarrow as pa
import pytest

import insitu
from tests.language.examples import SYMPTOMS


class Schema:
    """A database whose tables and models are dropped after each test."""

    def __init__(self, server):
        self.server, self.database = server, server.database
        self.dialect = self.database.engine.dialect.name
        self.sql = self.database.sql

    def load(self, rows, name=None):
        name = name or f"t{os.urandom(5).hex()}"
        self.server.create(name, pa.table(rows))
        return name

    def rows(self, statement):
        return [tuple(row) for row in self.sql(statement).rows()]

    def quoted(self, name):
        quote = "`" if self.dialect == "spark" else '"'
        return quote + name.replace(quote, quote * 2) + quote


def pytest_generate_tests(metafunc):
    """The SQL is the same with and without the routines, and Spark is slow, so only some tests use those."""
    if "db" in metafunc.fixturenames:
        servers = ["duckdb", "plain", *getattr(metafunc.function, "more_servers", ())]
        metafunc.parametrize("db", servers, indirect=True)


@pytest.fixture
def db(request):
    schema = Schema(request.getfixturevalue(f"{request.param}_server"))
    before = set(schema.database.tables())
    schema.load(SYMPTOMS, "symptoms")
    yield schema
    for table in set(schema.database.tables()) - before:
        schema.sql(f"DROP TABLE {table}")


@pytest.fixture
def local():
    """An empty DuckDB, but for `symptoms`."""
    with insitu.connect() as database:
        database.read(SYMPTOMS, "symptoms")
        yield database
