"""Every engine and mode, behind one small interface."""

import os
from dataclasses import dataclass

import pyarrow as pa

import insitu

# name: (the fixture that serves it, mode)
PLACES = {
    "duckdb": ("duckdb_server", "auto"),
    "duckdb-sql": ("duckdb_sql_server", "auto"),
    "postgres": ("plain_server", "hybrid"),
    "postgres-cloud": ("plain_server", "cloud"),
    "routines": ("routines_server", "hybrid"),
    "routines-local": ("routines_server", "local"),
    "spark": ("spark_server", "hybrid"),
}


@dataclass
class Server:
    database: insitu.Database
    create: object
    """Takes a table's name and an Arrow table."""


@dataclass
class Place:
    name: str
    server: Server
    mode: str

    @property
    def database(self):
        return self.server.database

    @property
    def dialect(self):
        return self.database.engine.dialect.name

    def load(self, rows):
        """A new table, from a dict of columns or an Arrow table."""
        name = f"t{os.urandom(5).hex()}"
        self.server.create(name, pa.table(rows))
        return self.database.table(name)

    def fit(self, model, rows, *arguments, **options):
        table = rows if isinstance(rows, insitu.Table) else self.load(rows)
        return model.fit(table, *arguments, mode=self.mode, **options)

    def predict(self, model, rows, **options):
        """The model's outputs as a dict of lists, in the order of `rows`."""
        rows = pa.table(rows)
        table = self.load(rows.append_column("row_order", pa.array(range(len(rows)), pa.int64())))
        scored = model.predict(table, keep=["row_order"], **options).to_arrow()
        return scored.sort_by("row_order").drop_columns("row_order").to_pydict()


def duckdb_server(kernels=True):
    database = insitu.connect()
    engine = database.engine

    def create(name, rows):
        engine.connection.register("incoming", rows)
        database.sql("SELECT * FROM incoming").save(name)
        engine.connection.unregister("incoming")

    if kernels:
        import numba  # noqa: F401  (with Numba loaded, small tables use the kernels too)
    else:
        from insitu.engines.engine import Engine

        engine.scan = lambda frame: Engine.scan(engine, frame)
    return Server(database, create)


def postgres_server(cluster, name):
    return Server(insitu.connect(cluster.url(name)), lambda table, rows: cluster.load(name, table, rows))
