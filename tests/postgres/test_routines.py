"""Installing the routines, and calling them from psql."""

import json

import pytest
from numpy.testing import assert_allclose

import insitu
from insitu.routines.install import install, uninstall
from tests.support.cli import run


@pytest.fixture
def database(cluster, name):
    cluster.run(f"CREATE DATABASE {name} OWNER ana")
    return name


def test_install_twice_and_uninstall(cluster, database):
    url, paths = (
        cluster.url(database, "admin"),
        [part for path in cluster.python_path for part in ("--python-path", path)],
    )
    for _ in range(2):
        assert "Installed and checked" in run("install", url, *paths).stdout
    cluster.run("CREATE TABLE insitu.kept AS SELECT 1", database)
    cluster.run(
        "CREATE TABLE models AS SELECT insitu.fit('pca', 'SELECT generate_series(1, 3) x') AS model",
        database,
        "ana",
    )
    assert "Removed" in run("uninstall", url).stdout
    assert cluster.run(
        "SELECT count(*) FROM pg_proc WHERE pronamespace = 'insitu'::regnamespace", database
    ) == [(0,)]
    assert cluster.run("SELECT model ->> 'algorithm' FROM models, insitu.kept", database) == [("pca",)]
    assert uninstall(url) == 0


def test_install_says_what_is_missing_and_changes_nothing(cluster, database):
    with pytest.raises(insitu.InsituError, match="Only a superuser"):
        install(cluster.url(database))
    with pytest.raises(insitu.InsituError, match=r"cannot import insitu .* --python-path"):
        install(cluster.url(database, "admin"))
    assert cluster.run("SELECT to_regnamespace('insitu'), count(*) FROM pg_extension", database) == [
        (None, 1)
    ]
    cluster.run("CREATE SCHEMA insitu", database, "ana")
    with pytest.raises(insitu.InsituError, match="is not a superuser"):
        install(cluster.url(database, "admin"), cluster.python_path)


def test_a_version_mismatch_is_noticed(cluster, database, caplog):
    install(cluster.url(database, "admin"), cluster.python_path)
    older = (
        f"UPDATE pg_proc SET prosrc = replace(prosrc, '{insitu.__version__}', '0.0.1') "
        "WHERE pronamespace = 'insitu'::regnamespace"
    )
    cluster.run(older, database)
    with insitu.connect(cluster.url(database)) as db:
        table = db.sql("SELECT generate_series(1, 3) x")
        assert insitu.PCA().fit(table).mean_ == [2]
        assert "0.0.1" in caplog.text
        with pytest.raises(insitu.InsituError, match=r"0\.0\.1.*insitu install"):
            insitu.PCA().fit(table, mode="local")
    assert "insitu install" in cluster.psql("SELECT insitu.fit('pca', 'SELECT 1')", database).stderr


def test_local_mode_needs_the_routines(plain_server):
    with pytest.raises(insitu.InsituError, match="not installed"):
        insitu.PCA().fit(plain_server.database.sql("SELECT 1 AS x"), mode="local")


def test_fit_and_score_from_psql_alone(cluster, name, tmp_path):
    result = cluster.psql(
        f"""CREATE TABLE {name} AS SELECT i AS a, i * i % 11 AS b, sin(i) AS c FROM generate_series(1, 50) i;
        SELECT insitu.fit('pca', 'SELECT * FROM {name}', '{{"n_components": 2}}') AS model \\gset
        \\echo :model
        SELECT insitu.scoring_sql(:'model', '{name}') \\gexec
        """
    )
    document, *scored = result.stdout.splitlines()
    (tmp_path / "model.json").write_text(document)
    with insitu.connect(cluster.url("routines")) as db:
        expected = insitu.PCA(2).fit(db.table(name))
        assert_allclose(
            [list(map(float, line.split("|"))) for line in scored],
            expected.predict(db.table(name)).rows(),
            atol=1e-10,
        )
    assert json.loads(document)["run"]["mode"] == "local"
    assert_allclose(insitu.load(tmp_path / "model.json").components_, expected.components_, atol=1e-12)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        ("fit('pcb', 'SELECT 1')", "Did you mean 'pca'?"),
        ("""fit('pca', 'SELECT 1', '{"n_component": 1}')""", "Did you mean 'n_components'?"),
        ("""fit('pca', 'SELECT 1', '[1]')""", "JSON object"),
        ("fit('pca', 'no_such_table')", "does not exist"),
        ("scoring_sql('{}', 't')", "not an insitu model"),
    ],
)
def test_mistakes_in_psql_get_clear_errors(cluster, call, complaint):
    assert complaint in cluster.psql(f"SELECT insitu.{call}").stderr
