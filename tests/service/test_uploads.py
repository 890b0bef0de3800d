"""Files as people save them, through an upload and back out as a scored table."""

import io

import pytest
from pyarrow import parquet

from tests.files.hard import AMBIGUOUS, FILES, STRAY_WORD


@pytest.fixture(scope="module")
def user(service):
    return service.user()


@pytest.mark.parametrize("kind", FILES)
def test_each_hard_file(user, kind):
    content, names, rows, note = FILES[kind]
    source = user.ok("POST", "/uploads", params={"name": "saved.csv"}, content=content)
    assert source["rows"] == len(rows)
    assert note in "; ".join(source["notes"])
    columns = user.ok("GET", f"/sources/{source['id']}/columns")["columns"]
    assert [column["name"] for column in columns] == names
    shown = [[None if v is None else v if isinstance(v, str) else f"{v:g}" for v in row] for row in rows[:5]]
    assert [column["preview"] for column in columns] == [*map(list, zip(*shown, strict=True))]


def test_a_late_fraction_reaches_the_scores(user):
    source = user.upload(FILES["a late fraction"].content)
    fit = user.finished(user.submit(source=source, algorithm="pca", options={}))["id"]
    sent = {"source": source, "format": "parquet"}
    scoring = user.finished(user.ok("POST", f"/jobs/{fit}/score", json=sent)["id"])["id"]
    scores = parquet.read_table(io.BytesIO(user.get(f"/api/jobs/{scoring}/files/scores").content))
    assert max(scores["x"].to_pylist()) == 2.6


def test_what_cannot_be_settled_is_named(user):
    assert "decimal option" in user.refusal(
        422, "POST", "/uploads", params={"name": "a.csv"}, content=AMBIGUOUS
    )
    source = user.upload(AMBIGUOUS, decimal=",")
    assert user.ok("GET", f"/sources/{source}/columns")["columns"][0]["preview"] == ["1234", "2345"]
    job = user.ended(user.submit(source=user.upload(STRAY_WORD), options={"target": "y"}))
    assert "'x' holds numbers" in job["error"]
    assert "'D100'" in job["error"]
