from dataclasses import dataclass

import duckdb
import pytest

from insitu.tables.files import load


@dataclass
class Loaded:
    names: list
    types: list
    rows: list
    notes: str

    def column(self, name):
        return [row[self.names.index(name)] for row in self.rows]


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Loads a path, or text or bytes saved under `name`, and checks that nothing else is left behind."""
    database = duckdb.connect()

    def read(content, name="table.csv", **options):
        path = content
        if isinstance(content, str | bytes):
            path = tmp_path_factory.mktemp("files") / name
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        with database.cursor() as connection:
            try:
                notes = load(connection, path, "t", **options)
            except Exception:
                assert connection.sql("SHOW TABLES").fetchall() == []
                raise
            assert connection.sql("SHOW TABLES").fetchall() == [("t",)]
            table = connection.sql("FROM t")
            return Loaded(
                table.columns, [str(each) for each in table.types], table.fetchall(), "; ".join(notes)
            )

    return read
