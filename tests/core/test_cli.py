"""The command line, in real processes."""

import json
import os
import pty
import signal
import subprocess
import sys

import duckdb
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import insitu
from insitu.algorithms.registry import ALGORITHMS
from tests.support.cli import run


@pytest.fixture(scope="module")
def penguins(shared_data, tmp_path_factory):
    model, source = tmp_path_factory.mktemp("cli") / "m.json", shared_data("penguins.csv")
    return model, source, run("fit", "linear", source, "--target", "body_mass_g", "-o", model).stdout


def test_fit_prints_the_report_that_show_repeats(penguins):
    model, _, report = penguins
    assert all(
        part in report for part in ("Rows dropped  11", "species=Gentoo", "890.958", "std_error", "0.876814")
    )
    assert run("show", model).stdout == report


def test_predict_and_the_sql_give_the_same_numbers(penguins, tmp_path):
    model, source, _ = penguins
    run("predict", model, source, "-o", tmp_path / "scored.csv")
    scored = pd.read_csv(tmp_path / "scored.csv")
    with duckdb.connect() as connection:
        connection.read_csv(source).create("penguins")
        by_sql = connection.sql(run("show", model, "--sql", "duckdb", "--table", "penguins").stdout).df()
    assert (list(by_sql), len(scored), scored.prediction.isna().sum()) == (list(scored), 344, 11)
    assert_allclose(by_sql.prediction, scored.prediction, rtol=1e-15)
    assert run("predict", model, source).stdout == (tmp_path / "scored.csv").read_text()


def test_json_is_one_document(penguins, tmp_path):
    model, source, _ = penguins
    assert json.loads(run("evaluate", model, source, "--json").stdout)["r2"] == pytest.approx(
        0.876814, abs=1e-6
    )
    assert json.loads(run("describe", source, "--json").stdout)["columns"]["sex"]["missing"] == 11
    assert len(json.loads(run("predict", model, source, "--keep", "sex", "--json").stdout)) == 344
    flags = [
        "--target",
        "species",
        "--columns",
        "island, sex",
        "--alpha",
        "0.5",
        "--test-size",
        "0.25",
        "--cv",
        "3",
    ]
    fitted = run("fit", "naive-bayes", source, *flags, "--json").stdout
    report = json.loads(fitted)["report"]
    assert (report["held_out"]["rows"], len(report["cross_validation"]["folds"])) == (86, 3)
    (tmp_path / "piped.json").write_text(fitted)
    assert insitu.load(tmp_path / "piped.json").alpha == 0.5


def test_the_html_report_is_the_notebooks_and_loads_nothing(penguins, tmp_path):
    run("show", penguins[0], "--html", tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text()
    assert insitu.load(penguins[0])._repr_html_() in html
    assert "<svg" in html
    assert not any(mark in html for mark in ("src=", "href=", "<script", "@import"))


def test_scoring_into_a_duckdb_file(penguins, tmp_path):
    with insitu.connect(database := tmp_path / "birds.duckdb") as db:
        db.read(penguins[1]).save("birds")
    arguments = ("predict", penguins[0], database, "--table", "birds", "--into", "scored")
    run(*arguments)
    assert "already exists" in run(*arguments, status=2).stderr
    assert "Did you mean 'scored'" in run("describe", database, "--table", "score", status=2).stderr
    described = run("describe", database, "--query", "FROM scored", "--where", "year = 2007", "--json").stdout
    assert json.loads(described)["rows"] == 110


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("fit linear example --target prise", "Did you mean 'price'?"),
        ("fit lineer example", "Did you mean 'linear'?"),
        ("fit linear example --target price --alpha lots", "alpha cannot be 'lots'"),
        ("fit pca example --n-component 2", "--n-components"),
        ("fit pca example -o nowhere/m.json", "no folder"),
        ("describe absent.csv", "no such file"),
        ("describe absent.duckdb --table t", "no database file"),
        ("show absent.json", "Cannot read absent.json"),
    ],
)
def test_a_mistake_is_one_message(tmp_path, arguments, complaint):
    result = run(*arguments.split(), status=2, cwd=tmp_path)
    assert complaint in result.stderr
    assert (result.stdout, list(tmp_path.iterdir())) == ("", [])


def test_long_work_shows_a_bar_and_ctrl_c_stops_it(tmp_path):
    duckdb.connect(database := tmp_path / "empty.duckdb").close()
    endless = "SELECT sin(i) AS a, cos(i) AS b FROM range(20000000000) r(i)"
    screen, terminal = pty.openpty()
    command = [
        sys.executable,
        "-m",
        "insitu",
        "fit",
        "pca",
        database,
        "--query",
        endless,
        "-o",
        tmp_path / "m.json",
    ]
    process = subprocess.Popen(command, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    try:
        shown = b""
        while b"Pass 1" not in shown or b"%" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130
    finally:
        process.kill()
        os.close(screen)
    assert list(tmp_path.iterdir()) == [database]


@pytest.mark.parametrize("algorithm", sorted(set(ALGORITHMS) - {"ssvs"}))
def test_a_small_fit_loads_no_heavy_library(shared_data, algorithm):
    target = {"linear": "body_mass_g", "pca": None, "svd": None, "kmeans": None}.get(algorithm, "sex")
    arguments = ["fit", algorithm, shared_data("penguins.csv"), *(["--target", target] if target else [])]
    imports = run(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "duckdb" in loaded
    assert not loaded & {"numba", "pandas", "scipy.stats", "vl_convert"}
