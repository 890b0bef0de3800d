"""The REST API as a client sees it, and the commands that use it."""

import json
import os
import subprocess
import sys

import duckdb
import pytest
import schemathesis
from hypothesis import Phase, given, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error

import insitu
from insitu.algorithms.registry import ALGORITHMS
from tests.service.running import PASSWORD, SMALL_JOB, connection, serving

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 8))


def test_a_job_gives_the_librarys_model_and_sql(ana, tmp_path):
    id = ana.submit(options={"target": "price", "alpha": 0.5, "exclude": ["rooms"]}, test_size=0.2, cv=3)
    job = ana.finished(id)
    assert (job["mode"], job["percent"], job["attempts"]) == ("local", 100, 1)
    assert min(job["seconds"], job["estimated_seconds"]) > 0
    train, test = insitu.example().split(0.2)
    expected = insitu.LinearRegression(alpha=0.5).fit(train, "price", exclude=["rooms"])
    assert job["result"]["held_out"]["rmse"] == pytest.approx(expected.evaluate(test)["rmse"])
    assert len(job["result"]["cross_validation"]["folds"]) == 3
    (tmp_path / "model.json").write_bytes(ana.get(f"/api/jobs/{id}/files/model").content)
    assert insitu.load(tmp_path / "model.json").coef_ == pytest.approx(expected.coef_)
    database = duckdb.connect()
    database.register("my homes", insitu.example().to_arrow())
    query = ana.get(f"/api/jobs/{id}/sql", params={"dialect": "duckdb", "table": "my homes"}).text
    assert database.sql(query).fetchall()[0][-1] == pytest.approx(
        expected.predict(insitu.example()).rows()[0][-1]
    )


def test_a_table_name_with_a_semicolon_is_one_name(ana):
    id = ana.finished(ana.submit())["id"]
    assert 'FROM "a;b"' in ana.get(f"/api/jobs/{id}/sql", params={"table": "a;b"}).text


def test_the_form_fits_by_group_and_takes_a_header_with_a_line_break(service, ana):
    source = ana.upload('"net\nsales",x,shop\n' + "".join(f"{i * i},{i},{'ab'[i % 2]}\n" for i in range(12)))
    names = [column["name"] for column in ana.ok("GET", f"/sources/{source}/columns")["columns"]]
    sent = [name.replace("\n", "\r\n") for name in names]
    form = {"source": source, "algorithm": "linear", "target": sent[0], "column": sent, "use": sent}
    answer = service.browser(ana).send_form("/new", action="run", by=["", "shop"], **form)
    job = ana.finished(answer.headers["location"].split("/")[-1])
    assert job["request"]["options"] == {"target": names[0], "by": ["shop"]}
    assert ana.ok("GET", f"/jobs/{job['id']}/files/model")["kind"] == "model-set"


def test_every_algorithm_is_described(ana):
    described = {one["name"]: one for one in ana.ok("GET", "/algorithms")}
    assert list(described) == list(ALGORITHMS)
    assert described["pca"]["options"]["properties"]["scale"]["type"] == "boolean"
    fitting = ana.ok("GET", "/openapi.json")["components"]["schemas"]["Fitting"]
    assert [one["properties"]["algorithm"]["const"] for one in fitting["oneOf"]] == list(ALGORITHMS)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"algorithm": "liner"}, "Did you mean 'linear'"),
        ({"options": {}}, "needs a target"),
        ({"options": {"target": "prize"}}, "Did you mean 'price'"),
        ({"options": {"target": "price", "alpha": -1}}, "alpha cannot be"),
        ({"options": {"target": "\ud800"}}, "options"),
        ({"options": {"target": "price", "alpha": float("nan")}}, "plain JSON"),
        ({"cv": 1}, "cv:"),
    ],
)
def test_a_mistake_is_refused_before_it_is_queued(ana, changes, reason):
    sent = {"content": json.dumps(SMALL_JOB | changes), "headers": {"content-type": "application/json"}}
    assert reason in ana.refusal(422, "POST", "/jobs", **sent)


def test_uploads_are_read_as_people_save_them(service, ana):
    source = ana.upload("a;b\n1,5;-999\n3,5;4,75\n".encode("utf-16"), na_values=["-999"])
    columns = ana.ok("GET", f"/sources/{source}/columns")["columns"]
    assert [column["preview"] for column in columns] == [["1.5", "3.5"], [None, "4.75"]]
    for content in (b"", b"<html>", b"PAR1\x15\x00"):
        assert str(service.data) not in ana.refusal(422, "POST", "/uploads?name=bad.csv", content=content)
    ana.ok("DELETE", f"/sources/{source}")
    assert not list((service.data / "uploads").glob(f"{source}*"))


def test_scores_never_replace_a_table_unasked(service, ana, cluster, homes):
    with service.listing(cluster.port):
        table = {"source": ana.connect(cluster), "table": homes}
        score = f"/jobs/{ana.finished(ana.submit())['id']}/score"

        def error(**sent):
            return ana.ended(ana.ok("POST", score, json=table | sent)["id"])["error"]

        assert error(into="home_scores") is None
        assert "already exists" in error(into="home_scores")
        assert error(into="home_scores", replace=True, keep=["home_id"]) is None
        assert "made from" in error(into=f"public.{homes}", replace=True)
    assert len(cluster.run("SELECT * FROM home_scores", "routines")[0]) == 2


def test_a_user_changes_their_password(service):
    user, new = service.user(), "a better password"
    browser = service.browser(user)
    user.refusal(403, "PUT", "/me/password", json={"current": "wrong", "password": new})
    assert "short" not in user.refusal(
        422, "PUT", "/me/password", json={"current": PASSWORD, "password": "short"}
    )
    user.ok("PUT", "/me/password", json={"current": PASSWORD, "password": new})
    assert browser.get("/jobs").status_code == 303
    user.ok("POST", "/sign-in", json={"name": user.name, "password": new})


def test_the_commands(service, tmp_path):
    user = service.user()

    def run(*arguments, status=0, token=user.token):
        environment = os.environ | {"INSITU_SERVER": service.url, "INSITU_TOKEN": token}
        command = [sys.executable, "-m", "insitu", *map(str, arguments)]
        done = subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=False
        )
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    insitu.example(300).write(tmp_path / "homes.csv")
    shown = run(
        "submit",
        "pca",
        "homes.csv",
        "--columns",
        "price,rooms",
        "--n-components",
        1,
        "--cv",
        2,
        "-o",
        "m.json",
    )
    assert "2-fold" in shown
    assert insitu.load(tmp_path / "m.json").components_.shape == (1, 2)
    [job] = json.loads(run("jobs", "--json"))
    run("jobs", job["id"], "--rerun", "--html", "report.html")
    assert "<svg" in (tmp_path / "report.html").read_text()
    assert run("jobs").count("homes.csv") == 2
    assert "valid personal token" in run("jobs", status=2, token="wrong")
    assert "Another insitu service" in run("serve", "--port", 0, "--data-dir", service.data, status=2)


def test_schemathesis_finds_no_server_error(tmp_path, cluster, homes):
    """Made-up hosts are listed only after every operation that could connect to one has had its turn."""
    with serving(tmp_path, "--workers", 1) as service, service.listing(cluster.port, rows_may_leave=True):
        user = service.user()
        job, source = user.finished(user.submit())["id"], user.connect(cluster)
        real = {"jobs": job, "sources": source, "connections": source, "users": service.user().id}
        schema = schemathesis.openapi.from_dict(user.ok("GET", "/openapi.json"))
        operations = [result.ok() for result in schema.get_all_operations()]
        operations.sort(key=lambda one: ("Administration" in one.tags, one.method == "delete"))
        answers = set()

        def fuzz(operation, mode):
            caller = service.admin if "Administration" in operation.tags else user
            sent = []

            @given(operation.as_strategy(generation_mode=mode))
            @settings(max_examples=EXAMPLES, phases=[Phase.generate])
            def send(case):
                # Every other request names things that exist, so that it gets past the look-up.
                if len(sent) % 2:
                    if "id" in (case.path_parameters or {}):
                        case.path_parameters["id"] = real.get(operation.path.split("/")[2], job)
                    if isinstance(case.body, dict) and "source" in case.body:
                        case.body |= (
                            {"source": "example"}
                            if len(sent) % 4 == 1
                            else {"source": source, "table": homes}
                        )
                    if isinstance(case.body, dict) and "connections" in operation.path:
                        case.body |= {name: connection(cluster)[name] for name in ("host", "port")}
                case.headers = {"Authorization": f"Bearer {caller.token}"}
                sent.append(
                    case.call_and_validate(
                        service.url, checks=[not_a_server_error], proxies={"http": ""}, timeout=90
                    )
                )

            send()
            return {response.status_code for response in sent}

        for operation in operations:
            for mode in GenerationMode:
                if mode is GenerationMode.POSITIVE or operation.body or operation.query:
                    answers |= fuzz(operation, mode)
        assert {200, 201, 204, 404, 422} <= answers
