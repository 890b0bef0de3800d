"""Hard files through the public call and the command line, as far as a fitted model."""

import json

import pytest
from typer.testing import CliRunner

import insitu
from insitu.cli.app import app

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
