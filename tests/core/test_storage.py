"""Model files and written tables: whole or not at all, and clear about damage."""

import copy
import csv
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import insitu
from insitu.algorithms.registry import ALGORITHMS
from insitu.algorithms.storage import loads
from tests.contract.test_contract import Algorithm, rows


@pytest.fixture(scope="module")
def model():
    return insitu.LinearRegression().fit(insitu.example(), "price")


def test_nothing_is_replaced_unless_asked(model, tmp_path):
    path = tmp_path / "model.json"
    path.write_text("mine")
    with pytest.raises(insitu.InsituError, match="already exists"):
        model.save(path)
    assert path.read_text() == "mine"
    model.save(path, replace=True)
    assert json.loads(path.read_text())["format_version"] == 1
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("mine")
    failing = insitu.connect().sql(
        "SELECT CASE WHEN i > 150000 THEN error('late') ELSE i END AS x FROM range(200000) r(i)"
    )
    with pytest.raises(insitu.InsituError, match="late"):
        failing.write(path, replace=True)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("mine", [path])


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.csv.gz", "a.parquet", "it's.jsonl"])
def test_a_written_table_reads_back(tmp_path, name):
    table = insitu.read({"x": [0.1, None, 1e-300], "word": ['a,"b"', "größe", None]})
    table.write(tmp_path / name)
    assert insitu.read(tmp_path / name).rows() == table.rows()


def test_formulas_stay_text_in_a_spreadsheet(tmp_path):
    insitu.read({"=cmd": ["=1+1", "@x", "-5", "-", "+a"], "n": [-1] * 5}).write(tmp_path / "a.csv")
    written = list(csv.reader((tmp_path / "a.csv").read_text().splitlines()))
    assert [row[0] for row in written] == ["'=cmd", "'=1+1", "'@x", "-5", "-", "'+a"]
    assert insitu.read(tmp_path / "a.csv").select("=cmd").rows() == [
        ("=1+1",),
        ("@x",),
        ("-5",),
        ("-",),
        ("+a",),
    ]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda text: text[:200], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[1]", "not an insitu model"),
        (lambda text: text.replace('"format_version":1', '"format_version":2'), "format 2.*Upgrade"),
        (lambda text: text.replace('"coef":[', '"coef":[1,'), "damaged.*one coefficient"),
        (lambda text: text.replace('"linear"', '"forest"'), "no algorithm 'forest'"),
    ],
)
def test_a_damaged_or_newer_file_is_named(model, tmp_path, change, complaint):
    path = tmp_path / "model.json"
    model.save(path)
    path.write_text(change(path.read_text()))
    with pytest.raises(insitu.InsituError, match=f"model.json.*{complaint}"):
        insitu.load(path)


def places_in(value, path=()):
    children = (
        value.items()
        if isinstance(value, dict)
        else list(enumerate(value))[:2]
        if isinstance(value, list)
        else ()
    )
    for key, child in children:
        yield (*path, key)
        yield from places_in(child, (*path, key))


@pytest.fixture(scope="module", params=list(ALGORITHMS))
def document(request, duck):
    return Algorithm(request.param).fit(duck, rows()).to_dict()


@settings(max_examples=80)
@given(st.data())
def test_a_file_with_a_part_missing_or_mistyped_is_refused_or_works(document, data):
    damaged = part = copy.deepcopy(document)
    *parents, last = data.draw(st.sampled_from(list(places_in(document))))
    for key in parents:
        part = part[key]
    if (replacement := data.draw(st.sampled_from(["delete", None, [], "x", {}]))) == "delete":
        del part[last]
    else:
        part[last] = replacement
    try:
        loaded = loads(json.dumps(damaged))
    except insitu.InsituError:
        return
    assert str(loaded).startswith(loaded.title)
    assert loaded.to_sql().startswith("SELECT")
