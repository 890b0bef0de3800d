"""Each promise under "Safety" in the manual. Every address here is one that the test itself listens on."""

import csv
import datetime
import io
import ipaddress
import os
import re
import select
import socket
import sqlite3
import ssl
from contextlib import closing, contextmanager

import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from insitu.errors import InsituError
from insitu.service import tasks
from insitu.service.pages import account, admin, data, process, results
from insitu.service.settings import MB, Settings
from insitu.service.throttle import FOR_ADDRESS, FOR_NAME, FOR_PAIR, WINDOW_SECONDS, Throttle
from insitu.service.work import Work
from tests.service.running import PASSWORD, SMALL_JOB, connection, serving
from tests.support.postgres import PASSWORD as DATABASE_PASSWORD
from tests.support.postgres import wait_until

ROWS = "x,y\n1,2\n2,1\n3,5\n4,4\n5,7\n"
PAGES = [route for pages in (account, admin, data, process, results) for route in pages.router.routes]


@contextmanager
def never_reached():
    """The port of a listener that nobody may connect to."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]
        assert not select.select([listener], [], [], 0)[0]


def stored(service, query):
    with closing(sqlite3.connect(service.data / "service.sqlite")) as store, store:
        return store.execute(query).fetchall()


def test_it_listens_on_loopback_and_answers_to_no_other_name(service):
    sockets = psutil.Process(service.process.pid).net_connections()
    assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}
    assert service.browser().get("/sign-in", headers={"host": "rebound.invalid"}).status_code == 421


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"host": "0.0.0.0"}, "unencrypted"),
        ({"host": "0.0.0.0", "public_url": "http://mining.invalid"}, "https://"),
        ({"tls_cert": "only.pem"}, "both"),
    ],
)
def test_a_team_is_never_served_in_the_clear(tmp_path, settings, reason):
    with pytest.raises(InsituError, match=reason):
        Settings(tmp_path, **settings)


def test_tls_or_a_proxy_makes_cookies_secure(tmp_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    own = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem = serialization.Encoding.PEM
    (both := tmp_path / "tls.pem").write_bytes(
        draft.add_extension(own, False).sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    trust = ssl.create_default_context(cafile=both)
    for flags in (["--tls-cert", both, "--tls-key", both], ["--public-url", "https://mining.invalid"]):
        with serving(tmp_path, "--workers", 1, *flags, verify=trust) as service:
            assert service.link.startswith("https://")
            headers = service.browser().get("/sign-in").headers
            assert re.fullmatch(r"__Host-insitu=\S+; HttpOnly; .*SameSite=lax; Secure", headers["set-cookie"])
            assert "max-age" in headers["strict-transport-security"]


def test_the_first_link_works_once(service, ana):
    assert service.browser().get(service.link).status_code == 403
    for code in (service.link.partition("code=")[2], "a guess"):
        service.api().refusal(403, "POST", "/setup", json={"code": code, "name": "eve", "password": PASSWORD})


def test_no_secret_is_stored_or_shown_in_the_clear(service, ana, cluster):
    browser = service.browser(ana)
    with service.listing(cluster.port):
        source = ana.connect(cluster)
        shown = ana.get("/api/sources").text + browser.get(f"/data?edit={source}").text
    assert DATABASE_PASSWORD not in shown
    assert all(
        hashed.startswith("$argon2id$") for (hashed,) in stored(service, "SELECT password_hash FROM users")
    )
    everything = b"".join(file.read_bytes() for file in [service.log, *service.data.glob("service.sqlite*")])
    assert source.encode() in everything
    for secret in (PASSWORD, DATABASE_PASSWORD, ana.token, browser.cookies["insitu"]):
        assert secret.encode() not in everything
    for path in (service.data, service.data / "secret.key", service.data / "service.sqlite"):
        assert not path.stat().st_mode & 0o077


def test_sign_in_is_rate_limited_on_pages_and_in_the_api(service):
    user, stranger = service.user(), service.api()
    for guess in range(FOR_PAIR):
        # Without a proxy, this header must not give a guesser a fresh address.
        sent = {
            "json": {"name": user.name, "password": "wrong"},
            "headers": {"x-forwarded-for": f"127.0.1.{guess}"},
        }
        stranger.refusal(401, "POST", "/sign-in", **sent)
    stranger.refusal(429, "POST", "/sign-in", json={"name": user.name, "password": PASSWORD})
    assert service.browser().send_form("/sign-in", name=user.name, password=PASSWORD).status_code == 429


@pytest.mark.parametrize(
    ("most", "guesser"),
    [(FOR_ADDRESS, lambda i: (f"user{i}", "here")), (FOR_NAME, lambda i: ("ana", f"place{i}"))],
)
def test_guesses_spread_over_names_or_addresses_are_limited_for_a_while(monkeypatch, most, guesser):
    throttle, clock = Throttle(), [0]
    monkeypatch.setattr("insitu.service.throttle.time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    for i in range(most):
        with pytest.raises(LookupError), throttle.guess(*guesser(i)):
            raise LookupError
    with pytest.raises(InsituError, match="Too many"), throttle.guess(*guesser(most)):
        pass
    clock[0] += WINDOW_SECONDS
    with throttle.guess(*guesser(most)):
        pass


def test_every_form_needs_its_own_csrf_token(service, ana):
    browser, other = service.browser(ana), service.browser(ana)
    forms = [route.path.format(id="0" * 16) for route in PAGES if "POST" in route.methods]
    assert len(forms) > 15
    for path in forms:
        for sent in (
            {},
            {"data": {"csrf": other.csrf()}},
            {"data": {"csrf": browser.csrf()}, "headers": {"sec-fetch-site": "same-site"}},
        ):
            response = browser.post(path, **sent)
            assert (response.status_code, "This form" in response.text) == (403, True), path


def test_strangers_get_nothing(service, ana):
    stranger, browser = service.browser(), service.browser(ana)
    for route in PAGES:
        if route.path not in ("/sign-in", "/setup"):
            response = stranger.request(*route.methods, route.path.format(id="0" * 16, what="model"))
            assert response.headers["location"].startswith("/sign-in"), route.path
    for path, methods in ana.ok("GET", "/openapi.json")["paths"].items():
        for method in methods if path not in ("/api/sign-in", "/api/setup") else ():
            # A browser's cookie is worth nothing to the API, in any header.
            as_token = {"authorization": f"Bearer {browser.cookies['insitu']}"}
            assert browser.request(method, path, json={}, headers=as_token).status_code == 401, path


def test_signing_in_and_out_changes_the_cookie_and_stays_on_this_site(service, ana):
    browser = service.browser()
    browser.get("/sign-in")
    before = browser.cookies["insitu"]
    answer = browser.send_form("/sign-in", name="ANA", password=PASSWORD, next="//elsewhere.invalid")
    assert answer.headers["location"] == "/"
    during = browser.cookies["insitu"]
    assert browser.get("/jobs").status_code == 200
    browser.send_form("/sign-out")
    for cookie in (before, during):
        assert service.browser().get("/jobs", headers={"cookie": f"insitu={cookie}"}).status_code == 303


@pytest.mark.parametrize("change", [{"is_disabled": True}, {"password": "another password"}])
def test_disabling_or_a_reset_ends_sessions_and_tokens(service, change):
    user = service.user()
    browser = service.browser(user)
    service.admin.ok("PATCH", f"/users/{user.id}", json=change)
    user.refusal(401, "GET", "/me")
    user.refusal(401, "POST", "/sign-in", json={"name": user.name, "password": PASSWORD})
    assert browser.get("/jobs").status_code == 303


def test_only_administrators_administer(service, ana, cluster):
    with service.listing(cluster.port) as host:
        for method, path, sent in [
            ("GET", "/users", None),
            ("POST", "/users", {"name": "eve", "password": PASSWORD}),
            ("PATCH", f"/users/{ana.id}", {"is_admin": True}),
            ("POST", "/hosts", {"host": "localhost", "port": cluster.port}),
            ("PATCH", host, {"rows_may_leave": True}),
            ("DELETE", host, None),
            ("PUT", "/prices", {}),
        ]:
            ana.refusal(403, method, path, json=sent)
    assert service.browser(ana).get("/admin").status_code == 403
    service.admin.refusal(409, "PATCH", f"/users/{service.admin.id}", json={"is_disabled": True})


def test_users_see_only_their_own_things_and_what_is_shared(service, ana, ben, cluster):
    upload = ana.upload(ROWS)
    job = ana.finished(ana.submit(source=upload, options={"target": "y"}))["id"]
    reads = [f"/jobs/{job}{rest}" for rest in ("", "/files/model", "/files/report", "/sql")]
    changes = [("POST", "/cancel", None), ("POST", "/rerun", None), ("PUT", "/shares", {"users": []})]
    changes = [
        (method, f"/jobs/{job}{rest}", sent) for method, rest, sent in [*changes, ("DELETE", "", None)]
    ]

    def assert_hidden(other):
        browser = service.browser(other)
        assert job not in other.get("/api/jobs").text + browser.get("/jobs").text
        for path in reads:
            assert other.get(f"/api{path}").status_code == browser.get(path).status_code == 404
        for method, path, sent in [*changes, ("POST", f"/jobs/{job}/score", {"source": "example"})]:
            other.refusal(404, method, path, json=sent)

    assert_hidden(ben)
    ana.ok("PUT", f"/jobs/{job}/shares", json={"users": ["ben"]})
    assert_hidden(service.admin)
    assert all(ben.get(f"/api{path}").is_success for path in reads)
    assert ben.job(job)["request"] is None
    for method, path, sent in changes:
        ben.refusal(403, method, path, json=sent)
    with service.listing(cluster.port):
        saved = ana.connect(cluster)
        ben.refusal(404, "PUT", f"/connections/{saved}", json=connection(cluster))
        for source in (upload, saved):
            assert source not in ben.get("/api/sources").text
            for method, rest in (("GET", "/tables"), ("GET", "/columns"), ("DELETE", "")):
                ben.refusal(404, method, f"/sources/{source}{rest}")
            for path, sent in (("/jobs", SMALL_JOB), ("/suggestions", SMALL_JOB), (f"/jobs/{job}/score", {})):
                ben.refusal(404, "POST", path, json=sent | {"source": source})
    ben.refusal(404, "DELETE", f"/tokens/{ana.ok('GET', '/tokens')[0]['id']}")
    ana.ok("PUT", f"/jobs/{job}/shares", json={"users": []})
    assert_hidden(ben)


def test_only_listed_hosts_are_reached(service, ana, cluster):
    with service.listing(cluster.port), never_reached() as port:
        ana.refusal(403, "POST", "/connections", json=connection(cluster) | {"port": port})
        source = ana.connect(cluster)
    assert "not a listed host" in ana.refusal(403, "GET", f"/sources/{source}/tables")


def test_no_field_carries_connection_options(service, ana, cluster, tmp_path):
    with service.listing(cluster.port), never_reached() as port:
        for changes in [
            {"host": str(tmp_path)},
            {"host": "127.0.0.1,127.0.0.1"},
            {"host": f"127.0.0.1 port={port}"},
            {"database": f"plain?port={port}"},
            {"database": f"dbname=plain host=127.0.0.1 port={port}"},
            {"database": f"postgresql://127.0.0.1:{port}/plain"},
            {"user": f"ana:x@127.0.0.1:{port}/plain?user=ana"},
            {"password": f"x@127.0.0.1:{port}/plain?password=x"},
            {"options": "-c search_path=x"},
        ]:
            ana.refusal(422, "POST", "/connections", json=connection(cluster) | changes)
    service.admin.refusal(422, "POST", "/hosts", json={"host": str(tmp_path), "port": 5432})


def test_the_services_own_credentials_cannot_be_borrowed(service, ana, cluster):
    ana.finished(ana.submit())
    for worker in psutil.Process(service.process.pid).children():
        assert not [name for name in worker.environ() if name.startswith(("PG", "INSITU"))]
        assert worker.environ()["HOME"].startswith(str(service.data))
    rules = cluster.folder / "data" / "pg_hba.conf"
    usual = rules.read_text()
    cluster.run("CREATE ROLE trusted LOGIN")
    with service.listing(cluster.port):
        for changes in ({"password": ""}, {"user": "", "password": ""}, {"user": "admin", "password": "x"}):
            ana.refusal(422, "POST", "/connections", json=connection(cluster) | changes)
        try:
            rules.write_text(f"host all trusted 127.0.0.1/32 trust\n{usual}")
            cluster.run("SELECT pg_reload_conf()")
            sent = connection(cluster) | {"user": "trusted", "password": "anything"}
            wait_until(
                lambda: (
                    "did not complete authentication" in ana.refusal(422, "POST", "/connections", json=sent)
                )
            )
        finally:
            rules.write_text(usual)
            cluster.run("SELECT pg_reload_conf()")


def test_rows_leave_only_where_that_is_allowed(service, ana, cluster, homes, gate):
    with service.listing(cluster.port) as host:
        table = {"source": ana.connect(cluster, "plain"), "table": homes}
        columns = f"/sources/{table['source']}/columns?table={homes}"
        assert {column["preview"] for column in ana.ok("GET", columns)["columns"]} == {None}
        suggestion = ana.ok("POST", "/suggestions", json=SMALL_JOB | table)
        assert suggestion["best"] == "hybrid"
        assert "may not leave" in {one["mode"]: one["obstacle"] for one in suggestion["options"]}["cloud"]
        ana.refusal(403, "POST", "/jobs", json=SMALL_JOB | table | {"mode": "cloud"})
        score = f"/jobs/{ana.finished(ana.submit(**table))['id']}/score"
        ana.refusal(403, "POST", score, json=table)
        inside = ana.finished(ana.ok("POST", score, json=table | {"into": "kept_inside"})["id"])["id"]
        assert cluster.run("SELECT count(*) FROM kept_inside") == [(600,)]
        assert "<td" not in ana.get(f"/api/jobs/{inside}/files/report").text

        service.admin.ok("PATCH", host, json={"rows_may_leave": True})
        assert ana.ok("GET", columns)["columns"][0]["preview"] == ["1", "2", "3", "4", "5"]
        ana.submit(**gate.job(ana.connect(cluster)))
        queued = [ana.submit(**table, mode="cloud"), ana.ok("POST", score, json=table)["id"]]
        service.admin.ok("PATCH", host, json={"rows_may_leave": False})
        gate.open()
        assert all("may not leave" in ana.ended(id)["error"] for id in queued)


def test_nothing_typed_runs_as_sql_or_reads_a_file(service, ana, tmp_path):
    (private := tmp_path / "private.csv").write_text("hidden\nunseen-value\n")
    written = tmp_path / "written.csv"
    upload, job = ana.upload(ROWS), ana.finished(ana.submit())["id"]
    texts = [str(private), f"read_csv('{private}')", f"x\"; COPY (SELECT 1) TO '{written}'; --"]
    for text in [*texts, os.path.relpath(private, service.data / "uploads")]:
        assert [
            one["name"]
            for one in ana.ok("GET", f"/sources/{upload}/columns", params={"table": text})["columns"]
        ] == ["x", "y"]
        ana.refusal(404, "POST", "/jobs", json=SMALL_JOB | {"source": text})
        for options in (
            {"target": text},
            {"target": "price", "by": [text]},
            {"target": "price", "where": text},
        ):
            ana.refusal(422, "POST", "/jobs", json=SMALL_JOB | {"options": options})
        ana.refusal(422, "POST", f"/jobs/{job}/score", json={"source": "example", "into": text})
        assert ana.get(f"/api/jobs/{job}/sql", params={"table": text}).is_success
        named = ana.upload(
            ROWS.replace("x", '"' + text.replace('"', '""') + '"'), name=text, na_values=[text]
        )
        fitted = ana.finished(ana.submit(source=named, options={"target": "y"}))
        assert "unseen-value" not in ana.get(f"/api/jobs/{fitted['id']}/files/report").text
    assert not written.exists()
    assert private.read_text() == "hidden\nunseen-value\n"

    (own := tmp_path / "own.csv").write_text(ROWS)
    origin = tasks.Origin("upload", str(own))
    with (
        Work(tasks.ListColumns(origin), 1024 * MB)._table(origin) as table,
        pytest.raises(InsituError, match="disabled"),
    ):
        table.engine.fetch(f"FROM '{private}'")


def test_uploads_requests_and_storage_have_limits(service):
    user = service.user()
    for content in (b"x" * (2 * MB + 1), iter([b"x" * MB] * 3)):
        assert "2 MB" in user.refusal(413, "POST", "/uploads?name=big.csv", content=content)
    browser = service.browser(user)
    big = {"data": {"csrf": browser.csrf()}, "files": {"file": ("big.csv", b"x" * 3 * MB)}}
    assert browser.post("/data/uploads", **big).status_code == 413
    assert "1 MB" in user.refusal(413, "POST", "/jobs", json=SMALL_JOB | {"table": "x" * MB})
    assert browser.send_form("/sign-in", name="x" * MB).status_code == 413
    noise = "id\n" + "\n".join(os.urandom(64).hex() for _ in range(14_000))
    first = user.upload(noise)
    assert "Delete some" in user.refusal(413, "POST", "/uploads?name=more.csv", content=noise)
    user.ok("DELETE", f"/sources/{first}")
    user.upload(noise)


def test_the_queue_has_limits(service, ana, ben, cluster, gate):
    with service.listing(cluster.port):
        ana.submit(**gate.job(ana.connect(cluster)))
        wait_until(gate.queries)
        queued = [(user, user.submit()) for user in (ana, ana, ana, ben, ben)]
        assert [user.job(id)["position"] for user, id in queued] == [1, 2, 3, 4, 5]
        assert "You have 3 jobs" in ana.refusal(429, "POST", "/jobs", json=SMALL_JOB)
        assert "queue is full" in ben.refusal(429, "POST", "/jobs", json=SMALL_JOB)
        for user, id in queued:
            user.ok("DELETE", f"/jobs/{id}")


def test_names_and_values_stay_text_in_downloads(ana):
    rows = "".join(f"{i},{['=1+1', '<script>alert(1)</script>'][i % 2]}\n" for i in range(20))
    source = ana.upload(f"@x,</title><script>\n{rows}")
    options = {"target": "</title><script>"}
    job = ana.finished(ana.submit(source=source, algorithm="naive-bayes", options=options))["id"]
    report = ana.get(f"/api/jobs/{job}/files/report")
    assert "<script" not in report.text
    assert "&lt;script&gt;alert(1)" in report.text
    assert report.headers["content-disposition"] == f'attachment; filename="report-{job}.html"'
    assert report.headers["content-security-policy"].startswith("default-src 'none'")
    scoring = ana.finished(ana.ok("POST", f"/jobs/{job}/score", json={"source": source})["id"])["id"]
    header, first, *_ = csv.reader(io.StringIO(ana.get(f"/api/jobs/{scoring}/files/scores").text))
    assert (header[0], first) == ("'@x", ["0", "'=1+1", "'=1+1"])


@pytest.mark.parametrize(
    "junk", ["", "\0", "nan", "-1", "9" * 5000, "[" * 5000, '"\\ud800"', "a,,é/../\r\n"], ids=range(8)
)
def test_junk_in_any_field_is_no_server_error(service, ana, junk):
    browser, job = service.browser(ana), ana.finished(ana.submit())["id"]
    process = {
        "action": "suggest",
        "source": "example",
        "algorithm": "linear",
        "target": "price",
        "column": "price",
    }
    others = [
        "table",
        "linear.alpha",
        "by",
        "weights",
        "missing",
        "mode",
        "test_size",
        "cv",
        "key",
        "split_seed",
    ]
    forms = [("/new", process | {"use": "price", name: junk}) for name in [*process, *others]]
    forms += [(f"/jobs/{job}/score", {"action": "run", "source": junk, "keep": junk, "outputs": junk})]
    forms += [(f"/jobs/{job}/shares", {"users": junk}), ("/data/uploads", {"file": junk})]
    forms += [("/data/connections", dict.fromkeys(("id", "name", "address", "password"), junk))]
    csrf = browser.csrf()
    for path, fields in forms:
        assert browser.post(path, data={"csrf": csrf, **fields}).status_code < 500, fields
    for path in ("/new", "/jobs", "/data", "/setup", f"/jobs/{job}/sql"):
        query = dict.fromkeys(("source", "like", "page", "edit", "code", "table", "done"), junk[:1000])
        assert browser.get(path, params=query).status_code < 500
    assert browser.get("/jobs", headers={"host": "[" + ascii(junk[:20])}).status_code < 500
