"""What can be read, by whom, through what, and how much crosses the wire."""

import datetime
from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_allclose

import insitu
from insitu.algorithms.registry import ALGORITHMS
from tests.contract.test_contract import Algorithm, rows
from tests.support.compare import assert_same_model
from tests.support.places import Place, Server
from tests.support.postgres import PASSWORD
from tests.support.proxy import Proxy

DATABASES = ["plain", "routines"]
WAYS = [("plain", "hybrid"), ("plain", "cloud"), ("routines", "hybrid"), ("routines", "local")]


@pytest.fixture(scope="module")
def reader(cluster):
    """The URL of a role that can do nothing but read one table."""
    cluster.load("plain", "readable", rows())
    cluster.run(
        f"CREATE ROLE only_select LOGIN PASSWORD '{PASSWORD}'; GRANT SELECT ON readable TO only_select;"
        "ALTER ROLE only_select SET default_transaction_read_only = on; REVOKE TEMP ON DATABASE plain FROM PUBLIC"
    )
    return cluster.url("plain", "only_select")


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_role_with_only_select_fits_everything(reader, duck, algorithm):
    with insitu.connect(reader) as database:
        model = Algorithm(algorithm).fit(
            Place("", Server(database, None), "auto"), database.table("readable")
        )
    assert model.run_.mode == "hybrid"
    assert_same_model(model, Algorithm(algorithm).fit(duck, rows()))


@pytest.mark.parametrize(("database", "mode"), WAYS)
def test_partitions_views_and_queries(cluster, name, database, mode):
    cluster.run(
        f"""CREATE TABLE {name} (id int PRIMARY KEY, x float8, y numeric) PARTITION BY RANGE (id);
        CREATE TABLE {name}_a PARTITION OF {name} FOR VALUES FROM (0) TO (500);
        CREATE TABLE {name}_b PARTITION OF {name} FOR VALUES FROM (500) TO (9000);
        CREATE TABLE {name}_c PARTITION OF {name} DEFAULT;
        INSERT INTO {name} SELECT i, sin(i), i % 7 FROM generate_series(1, 6000) i;
        DELETE FROM {name} WHERE id % 10 = 0; UPDATE {name} SET y = y + 1 WHERE id % 3 = 0;
        CREATE VIEW {name}_view AS SELECT x, y FROM {name}""",
        database,
        "ana",
    )
    ids = np.array([i for i in range(1, 6001) if i % 10])
    expected = np.polyfit(np.sin(ids), ids % 7 + (ids % 3 == 0), 1)
    with insitu.connect(cluster.url(database)) as db:
        joined = db.sql(f"SELECT a.x, b.y FROM {name} a JOIN {name} b USING (id) -- a comment")
        filtered = db.table(name).where(f"id IN (SELECT id FROM {name})").where("x::text LIKE '%'")
        for table in (
            db.table(name),
            db.table(f"public.{name}_view"),
            joined,
            filtered,
            db.sql(f"select x, y from {name} where id > 0"),
        ):
            model = insitu.LinearRegression().fit(table, "y", mode=mode)
            assert (model.feature_names_, model.run_.rows_used) == (["x"], len(ids))
            assert_allclose([*model.coef_, model.intercept_], expected, rtol=1e-9)


@pytest.mark.parametrize(("database", "mode"), WAYS)
def test_only_summaries_cross_the_wire_and_they_are_counted(cluster, big, database, mode):
    for model, target in ((insitu.PCA(), None), (insitu.LinearRegression(), "x0")):
        with Proxy(cluster.port) as proxy, insitu.connect(cluster.url(database, port=proxy.port)) as db:
            table, before = db.table(big), proxy.received
            run = model.fit(table, target, mode=mode).run_
            on_the_socket = proxy.received - before
        assert run.rows_used == 150_000
        assert on_the_socket > 150_000 * 20 * 8 if mode == "cloud" else on_the_socket < 100_000
        assert run.bytes_out == pytest.approx(on_the_socket, rel=0.02, abs=1_000)


def test_identifiers_stay_in_the_database(cluster, name):
    cluster.run(
        f"CREATE TABLE {name} AS SELECT md5(i::text) AS email, sin(i) x, cos(i) y FROM generate_series(1, 900) i",
        user="ana",
    )
    with insitu.connect(cluster.url()) as db:
        model = insitu.LinearRegression().fit(db.table(name), "y")
    assert model.left_out_ == {"email": "text that identifies rows"}
    assert model.run_.bytes_out < 900 * 32 / 4


@pytest.mark.parametrize("pool_size", [1, 4])
def test_through_pgbouncer_in_transaction_mode(cluster, big, name, pool_size):
    with cluster.pgbouncer(pool_size) as port:
        for database, mode in WAYS:
            with (
                insitu.connect(cluster.url(database, port=port)) as db,
                insitu.connect(cluster.url(database)) as direct,
            ):
                model = insitu.PCA(2).fit(db.table(big), columns=["x0", "x1", "x2"], mode=mode)
                assert_same_model(model, insitu.PCA(2).fit(direct.table(big), columns=["x0", "x1", "x2"]))
                assert model.predict(db.table(big).limit(5), keep=[]).save(name, replace=True).count() == 5
                assert db.engine.fetch("SHOW jit") == [("on",)]


def test_a_users_own_session_is_respected(cluster, big):
    with insitu.connect(cluster.url("routines")) as db:
        db.engine.execute("CREATE TEMP TABLE big AS SELECT x0 + 100 AS x0, x1, repeat('x', 200) pad FROM big")
        assert insitu.PCA().fit(db.table("big"), columns=["x0"]).mean_[0] == pytest.approx(100.5, abs=0.01)


@pytest.mark.parametrize("database", DATABASES)
def test_unusual_types(cluster, name, database):
    cluster.run(
        f"""CREATE TYPE {name}_mood AS ENUM ('sad', 'glad'); CREATE DOMAIN {name}_size AS real;
        CREATE TABLE {name} AS SELECT (ARRAY['sad', 'glad'])[i % 2 + 1]::{name}_mood AS mood, i::{name}_size AS size,
          (i % 3)::char(4) AS code, i % 5 = 0 AS flag, DATE '2020-01-01' + i AS day, '{{}}'::jsonb AS extra,
          (i * i)::numeric(8, 2) AS y, E'a,"b"\\n' AS note, NULL::text AS nothing FROM generate_series(1, 30) i""",
        database,
        "ana",
    )
    with insitu.connect(cluster.url(database)) as db:
        table = db.table(name)
        for mode in ("hybrid", "local")[: 1 + (database == "routines")]:
            model = insitu.LinearRegression().fit(table, "y", mode=mode)
            assert model.feature_names_ == ["mood=sad", "size", "code=1", "code=2", "flag=true"]
            assert set(model.left_out_) == {"day", "extra", "note", "nothing"}
        first = {
            "mood": "glad",
            "size": 1,
            "code": "1   ",
            "flag": False,
            "day": datetime.date(2020, 1, 2),
            "extra": "{}",
        }
        assert table.to_arrow().to_pylist()[0] == first | {
            "y": Decimal(1),
            "note": 'a,"b"\n',
            "nothing": None,
        }
        assert table.describe()["day"]["max"] == "2020-01-31"


def test_scoring_into_a_table_stays_in_the_server(cluster, big, name, tmp_path):
    with Proxy(cluster.port) as proxy, insitu.connect(cluster.url(port=proxy.port)) as db:
        model = insitu.LinearRegression().fit(db.table(big), "x0", ["x1"])
        before = proxy.received
        scored = model.predict(db.table(big), keep=["x1"]).save(name)
        assert proxy.received - before < 2_000
        assert scored.count() == 150_000
        with pytest.raises(insitu.InsituError, match="already exists"):
            db.table(big).save(name)
        with pytest.raises(insitu.InsituError, match="division by zero"):
            db.sql("SELECT 1 / (x0 - x0) FROM big").save(name, replace=True)
        assert model.predict(scored).save(name, replace=True).columns == ["x1", "prediction", "prediction_2"]
        db.table(name).limit(3).write(tmp_path / "rows.parquet")
    assert insitu.read(tmp_path / "rows.parquet").count() == 3


def test_an_error_in_the_middle_of_an_export_is_raised(cluster):
    with insitu.connect(cluster.url()) as database:
        rows = database.sql(
            "SELECT 1000 / (400000 - x) AS y, repeat('a', 20) FROM generate_series(1, 500000) x"
        )
        with pytest.raises(insitu.InsituError, match="division by zero"):
            rows.to_arrow()
        with pytest.raises(insitu.InsituError, match=r"^division by zero$"):
            insitu.PCA().fit(rows, columns="y", mode="cloud")
        assert database.sql("SELECT x FROM generate_series(1, 500000) x").to_arrow()["x"].to_pylist() == [
            *range(1, 500_001)
        ]


def test_levels_are_told_apart_whatever_the_collation(cluster):
    cluster.run(
        "CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);"
        'CREATE TABLE collated (a text COLLATE blind, b text COLLATE "POSIX");'
        "INSERT INTO collated VALUES ('x', 'p'), ('X', 'p'), ('x', 'q')",
        user="ana",
    )
    with insitu.connect(cluster.url()) as database:
        described = database.table("collated").describe()
    assert (described["a"]["commonest"], described["b"]["commonest"]) == ({"x": 2, "X": 1}, {"p": 2, "q": 1})


@pytest.mark.parametrize("model", [insitu.KMeans(3), insitu.PCA(3)], ids=repr)
def test_a_thousand_columns_are_scored_beside_all_of_them(plain_server, model):
    x = np.random.default_rng(0).normal(size=(1_000, 12)).astype("f4")
    wide = {f"x{j}": column for j, column in enumerate(x)}
    table = Place("plain", plain_server, "hybrid").load(wide)
    expected = model.fit(wide).predict(wide, errors=True).rows()
    assert_allclose(model.predict(table, errors=True).rows(), expected, rtol=1e-6)
    standalone = model.to_sql("postgres", table.relation.table.name, errors=True)
    assert_allclose(plain_server.database.engine.fetch(standalone), expected, rtol=1e-6)
