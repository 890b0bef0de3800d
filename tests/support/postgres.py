"""A throwaway PostgreSQL cluster on loopback, for tests and benchmarks."""

import os
import shutil
import signal
import socket
import subprocess
import sysconfig
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pyarrow as pa
from psycopg import sql
from pyarrow import csv

import insitu
from insitu.routines.install import install

PASSWORD = "open-Sesame7"
# PostgreSQL refuses to run as root.
ACCOUNT = {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}
TYPES = {"double": "float8", "float": "float4", "bool": "boolean", "date32[day]": "date", "int32": "int4"}
TYPES |= {"int64": "int8", "string": "text", "large_string": "text", "null": "text"}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return str(debian[-1]) if debian else shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or name


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


class Cluster:
    """Has the superuser `admin`, and `ana`, who owns the databases `plain` and `routines`."""

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.python_path = [
            self._readable(Path(insitu.__file__).parent),
            self._readable(Path(sysconfig.get_path("purelib"))),
        ]
        self.python_path[0] = str(Path(self.python_path[0]).parent)

    def _readable(self, source):
        """The folder itself, or a copy of it if the server's account cannot reach it."""
        if subprocess.run(["test", "-r", source / "."], check=False, **ACCOUNT).returncode == 0:
            return str(source)
        copy = self.folder / "python" / source.name
        same_disk = source.stat().st_dev == self.folder.stat().st_dev
        large = shutil.ignore_patterns(
            "pyspark*", "playwright*", "*polars*", "sklearn*", "statsmodels*", "mypy*"
        )
        shutil.copytree(
            source,
            copy,
            ignore=lambda folder, names: large(folder, names) if Path(folder) == source else (),
            copy_function=os.link if same_disk else shutil.copy2,
        )
        return str(copy)

    def url(self, database="plain", user="ana", port=None):
        return f"postgresql://{user}:{PASSWORD}@127.0.0.1:{port or self.port}/{database}"

    def run(self, statement, database="plain", user="admin"):
        with psycopg.connect(self.url(database, user), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def psql(self, script, database="routines", user="ana"):
        command = [program("psql"), "-XAtq", "-v", "ON_ERROR_STOP=1", self.url(database, user)]
        return subprocess.run(command, input=script, capture_output=True, text=True, check=False)

    def load(self, database, name, rows):
        """Make a table of `ana`'s from an Arrow table."""
        columns = [
            sql.SQL("{} {}").format(
                sql.Identifier(field.name), sql.SQL(TYPES.get(str(field.type)) or _type(field.type))
            )
            for field in rows.schema
        ]
        table = sql.Identifier(*([name] if isinstance(name, str) else name))
        with psycopg.connect(self.url(database), autocommit=True) as connection:
            connection.execute(sql.SQL("CREATE TABLE {} ({})").format(table, sql.SQL(", ").join(columns)))
            with connection.cursor().copy(sql.SQL("COPY {} FROM STDIN (FORMAT csv)").format(table)) as copy:
                for batch in rows.to_batches(50_000):
                    sink = pa.BufferOutputStream()
                    csv.write_csv(batch, sink, csv.WriteOptions(include_header=False))
                    copy.write(sink.getvalue().to_pybytes())

    @contextmanager
    def serving(self, command, port, stop=signal.SIGQUIT):
        # Compiled kernels are cached across runs, as they would be on a real server.
        cache = Path(tempfile.gettempdir(), f"insitu-numba-{ACCOUNT.get('user', os.getuid())}")
        # With our own PATH, the server's Python would take our virtual environment for its own.
        environment = {"PATH": os.defpath, "HOME": str(self.folder), "NUMBA_CACHE_DIR": str(cache)}
        with (self.folder / f"{port}.log").open("w") as log:
            server = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self.folder, env=environment, **ACCOUNT
            )
        try:
            ready = [
                program("pg_isready"),
                "-q",
                "-h",
                "127.0.0.1",
                "-p",
                str(port),
                "-U",
                "ana",
                "-d",
                "plain",
            ]
            wait_until(
                lambda: server.poll() is not None or subprocess.run(ready, check=False).returncode == 0
            )
            assert server.poll() is None, (self.folder / f"{port}.log").read_text()
            yield
        finally:
            server.send_signal(stop)  # an immediate shutdown
            server.wait()

    @contextmanager
    def pgbouncer(self, pool_size):
        """The port of a PgBouncer in transaction mode."""
        port = free_port()
        (self.folder / "users.txt").write_text(f'"ana" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users.txt\n"
            f"pool_mode = transaction\ndefault_pool_size = {pool_size}\nserver_round_robin = 1\n"
        )
        # A shell's background jobs ignore SIGQUIT, and PgBouncer would inherit that.
        with self.serving([program("pgbouncer"), "pgbouncer.ini"], port, signal.SIGKILL):
            yield port


def _type(arrow):
    return f"numeric({arrow.precision}, {arrow.scale})" if pa.types.is_decimal(arrow) else "timestamp"


@contextmanager
def cluster(shared_buffers="128MB"):
    with tempfile.TemporaryDirectory(prefix="insitu-pg-") as name:
        folder = Path(name)
        (folder / "password").write_text(PASSWORD)
        if ACCOUNT:
            shutil.chown(folder, **ACCOUNT)
        server = Cluster(folder)
        initdb = [
            program("initdb"),
            "-D",
            "data",
            "-U",
            "admin",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "-N",
        ]
        subprocess.run(
            [*initdb, "-E", "UTF8", "--locale=C.UTF-8"],
            cwd=folder,
            check=True,
            capture_output=True,
            **ACCOUNT,
        )
        settings = [
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            "fsync=off",
            f"shared_buffers={shared_buffers}",
        ]
        command = [
            program("postgres"),
            "-D",
            "data",
            "-p",
            str(server.port),
            *(f"--{one}" for one in settings),
        ]
        with server.serving(command, server.port):
            server.run(f"CREATE ROLE ana LOGIN PASSWORD '{PASSWORD}'", "postgres")
            for database in ("plain", "routines"):
                server.run(f"CREATE DATABASE {database} OWNER ana", "postgres")
            install(server.url("routines", "admin"), server.python_path, grant=["ana"])
            yield server
