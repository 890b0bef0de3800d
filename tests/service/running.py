"""A real `insitu serve` on a free loopback port, for tests and benchmarks."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

import httpx
import psutil
import pyarrow as pa

from tests.support.postgres import PASSWORD as DATABASE_PASSWORD
from tests.support.postgres import wait_until

PASSWORD = "correct horse battery"
SMALL_JOB = {"source": "example", "algorithm": "linear", "options": {"target": "price"}}
# The first start on a machine compiles kernels.
PATIENCE = 180


class Api(httpx.Client):
    """One user of the REST API."""

    name = id = token = None

    def ok(self, method, path, **request):
        response = self.request(method, f"/api{path}", **request)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def refusal(self, status, method, path, **request):
        response = self.request(method, f"/api{path}", **request)
        assert response.status_code == status, response.text
        return response.json()["detail"]

    def submit(self, **request):
        return self.ok("POST", "/jobs", json=SMALL_JOB | request)["id"]

    def job(self, id):
        return self.ok("GET", f"/jobs/{id}")

    def ended(self, id):
        return wait_until(lambda: (job := self.job(id))["ended"] and job, PATIENCE)

    def finished(self, id):
        job = self.ended(id)
        assert job["state"] == "finished", job["error"]
        return job

    def upload(self, text, name="rows.csv", **options):
        return self.ok("POST", "/uploads", params={"name": name, **options}, content=text)["id"]

    def connect(self, cluster, database="routines", **changes):
        return self.ok("POST", "/connections", json=connection(cluster, database) | changes)["id"]


def connection(cluster, database="routines"):
    place = {"name": database, "host": "127.0.0.1", "port": cluster.port}
    return place | {"database": database, "user": "ana", "password": DATABASE_PASSWORD}


class Browser(httpx.Client):
    """Pages and forms, with cookies but no scripts."""

    def csrf(self, page="/sign-in"):
        return re.search(r'name="csrf" value="(\w+)"', self.get(page).text)[1]

    def send_form(self, path, **fields):
        return self.post(path, data={"csrf": self.csrf(), **fields})


class Service:
    def __init__(self, folder, *flags, environment=None, verify=True):
        self.folder, self.flags, self.environment, self.verify = folder, flags, environment or {}, verify
        self.data, self.log, self.port, self.clients = folder / "data", folder / "service.log", 0, []
        self.administrator = None

    def start(self, *flags):
        command = [sys.executable, "-m", "insitu", "serve", "--port", self.port, "--data-dir", self.data]
        environment = {k: v for k, v in os.environ.items() if not k.startswith("INSITU_")} | self.environment
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*map(str, [*command, *self.flags, *flags])], stdout=log, stderr=log, env=environment
            )
        wait_until(lambda: "listening" in self.log.read_text() or self.process.poll() is not None, PATIENCE)
        assert self.process.poll() is None, self.log.read_text()
        self.url, self.port = re.search(r"listening on (\S+:(\d+))", self.log.read_text()).groups()

    def stop(self):
        self.process.terminate()
        self.process.wait(PATIENCE)

    @property
    def link(self):
        return re.search(r"\S+/setup\?code=\S+", self.log.read_text())[0]

    def workers(self):
        """The processes that run jobs."""
        children = psutil.Process(self.process.pid).children()
        return [one for one in children if one.status() != "zombie" and one.cmdline()[-1:] == ["1"]]

    def _client(self, kind, token=None):
        headers = {"authorization": f"Bearer {token}"} if token else {}
        client = kind(
            base_url=self.url, headers=headers, timeout=PATIENCE, trust_env=False, verify=self.verify
        )
        self.clients.append(client)
        return client

    def api(self, token=None):
        client = self._client(Api, token)
        if token:
            me = client.ok("GET", "/me")
            client.name, client.id, client.token = me["name"], me["id"], token
        return client

    def browser(self, user=None):
        browser = self._client(Browser)
        if user:
            assert browser.send_form("/sign-in", name=user.name, password=PASSWORD).status_code == 303
        return browser

    @property
    def admin(self):
        if not self.administrator:
            sent = {"code": self.link.partition("code=")[2], "name": "admin", "password": PASSWORD}
            self.administrator = self.api(self.api().ok("POST", "/setup", json=sent)["token"])
        return self.administrator

    def user(self, name=None):
        sent = {"name": name or f"user-{os.urandom(4).hex()}", "password": PASSWORD}
        self.admin.ok("POST", "/users", json=sent)
        return self.api(self.api().ok("POST", "/sign-in", json=sent)["token"])

    @contextmanager
    def listing(self, port, **rules):
        """List a loopback port as a host, and give the path of that entry."""
        host = self.admin.ok("POST", "/hosts", json={"host": "127.0.0.1", "port": port, **rules})
        try:
            yield f"/hosts/{host['id']}"
        finally:
            self.admin.delete(f"/api/hosts/{host['id']}")


@contextmanager
def serving(folder, *flags, **options):
    service = Service(folder, *flags, **options)
    try:
        service.start()
        yield service
    finally:
        for client in service.clients:
            client.close()
        service.stop()
    assert "Traceback" not in service.log.read_text(), service.log.read_text()


class Gate:
    """A view whose rows do not come while it is shut, so that a job runs for as long as a test needs."""

    def __init__(self, cluster, samples="LIMIT"):
        """Queries that match `samples` pass, so that the cost model's probe does not wait."""
        self.cluster, self.key = cluster, int.from_bytes(os.urandom(3))
        self.name = f"gate_{self.key}"
        cluster.load(
            "routines", f"{self.name}_rows", pa.table({"x": [1.0, 2, 3, 4, 5], "y": [2.0, 1, 5, 4, 7]})
        )
        cluster.run(
            f"""
            CREATE SEQUENCE {self.name}_state;
            CREATE FUNCTION {self.name}_wait() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
                WHILE (SELECT last_value FROM {self.name}_state) = 1 AND current_query() !~ '{samples}' LOOP
                    PERFORM pg_advisory_xact_lock_shared({self.key}), pg_sleep(0.02);
                END LOOP;
                RETURN true;
            END $$;
            CREATE VIEW {self.name} AS SELECT * FROM {self.name}_rows WHERE {self.name}_wait()""",
            "routines",
            "ana",
        )

    def job(self, source):
        return {"source": source, "table": self.name, "options": {"target": "y"}, "mode": "hybrid"}

    def open(self):
        self.cluster.run(f"SELECT setval('{self.name}_state', 2)", "routines")

    def queries(self):
        """How many sessions are waiting at it."""
        locks = f"SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = {self.key}"
        return self.cluster.run(locks)[0][0]
