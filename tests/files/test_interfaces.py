"""Hard files through the public call and the command line, as far as a fitted model."""

import json
import re

import pytest
from typer.testing import CliRunner

import insitu
from insitu.cli.app import app
from tests.files.hard import AMBIGUOUS, FILES, STRAY_WORD
from tests.support.cli import run

GERMAN = "Umsätze\n\nx;y €\n1,5;4.000,00 €\n2,5;6.000,00 €\n?;1,00 €\n4,5;10.000,00 €\nTotal;20.001,00 €\n"


def test_a_messy_file_fits_like_its_table(tmp_path):
    (file := tmp_path / "a.csv").write_text(GERMAN, encoding="cp1252")
    model = insitu.LinearRegression().fit(file, target="y €")
    assert (model.coef_[0], model.intercept_) == pytest.approx((2000, 1000))
    assert model.run_.rows_dropped == 1


@pytest.mark.parametrize("cell", ["{}", "{},5", "${},200", "{}%"])
def test_a_stray_word_stops_a_fit(tmp_path, cell):
    rows = "".join(f"{cell.format(i % 7 + 1)};{i}\n" for i in range(30_000))
    (file := tmp_path / "a.csv").write_text(f"x;y\n{rows}NA;1\n?;1\nn/a;1\nD100;1\n")
    with pytest.raises(insitu.InsituError, match=r"'x' holds numbers.*'D100'"):
        insitu.LinearRegression().fit(file, target="y")


def test_labels_are_predicted_as_written(tmp_path):
    (file := tmp_path / "a.csv").write_text("x,y\n1,007\n2,007\n8,010\n9,010\n")
    predicted = insitu.NaiveBayes().fit(file, target="y").predict(file)
    assert predicted.to_arrow()["prediction"].to_pylist() == ["007", "007", "010", "010"]


def test_the_command_line_gives_its_notes_in_one_line(tmp_path):
    (file := tmp_path / "a.csv").write_text(GERMAN, encoding="cp1252")
    result = CliRunner().invoke(app, ["describe", str(file), "--json", "--decimal", ","])
    assert "y €" in json.dumps(json.loads(result.stdout), ensure_ascii=False)
    (note,) = result.stderr.splitlines()
    assert all(part in note for part in ("Umsätze", "totals", "'?' as missing"))


@pytest.mark.parametrize("kind", FILES)
def test_each_hard_file_from_python_and_the_command_line(tmp_path, kind):
    content, names, rows, note = FILES[kind]
    (file := tmp_path / "saved.csv").write_bytes(content)
    table = insitu.read(file)
    assert (table.columns, table.rows()) == (names, rows)
    assert note in "; ".join(table.notes)
    result = CliRunner().invoke(app, ["sql", str(file), "FROM saved", "--json"])
    assert json.loads(result.stdout) == [dict(zip(names, row, strict=True)) for row in rows]
    assert note in result.stderr
    assert len(result.stderr.splitlines()) <= 1


def test_the_command_line_names_what_it_cannot_settle(tmp_path):
    (file := tmp_path / "a.csv").write_bytes(AMBIGUOUS)
    assert "decimal option" in run("describe", file, status=2).stderr
    assert json.loads(run("describe", file, "--json", "--decimal", ",").stdout)["columns"]["a"]["max"] == 2345
    file.write_bytes(STRAY_WORD)
    assert re.search(
        "'x' holds numbers.*'D100'", run("fit", "linear", file, "--target", "y", status=2).stderr
    )
