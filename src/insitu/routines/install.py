"""Putting the routines into a database, and taking them out."""

import struct
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from insitu.engines.postgres.client import ClientEngine
from insitu.errors import EngineError, ParameterError
from insitu.sql import build as b
from insitu.version import __version__

ROLE = "insitu_user"
MARK = "Routines of insitu"


@dataclass(frozen=True)
class Routine:
    """All run with the caller's rights."""

    declaration: str
    target: str
    """The function of this package that it calls, and the arguments."""
    arguments: str = ""


ROUTINES = (
    Routine(
        "FUNCTION insitu.start(scan text, requests text, inputs int, budget bigint) RETURNS boolean STRICT",
        "kernels.start",
        "{memory}, scan, requests, inputs, budget",
    ),
    Routine("FUNCTION insitu.feed(block bytea) RETURNS int STRICT", "kernels.feed", "block"),
    Routine("FUNCTION insitu.feed_rows() RETURNS void", "kernels.feed_rows"),
    Routine("FUNCTION insitu.finish() RETURNS text", "kernels.finish"),
    Routine("FUNCTION insitu.release() RETURNS void", "kernels.release"),
    # STABLE gives all of a fit's passes the snapshot of the calling statement.
    Routine(
        "FUNCTION insitu.fit(algorithm text, query text, options jsonb DEFAULT '{}') RETURNS jsonb STRICT STABLE "
        "SET jit = off SET extra_float_digits = 3 SET standard_conforming_strings = on",
        "procedures.fit",
        "algorithm, query, options",
    ),
    Routine(
        "FUNCTION insitu.scoring_sql(model jsonb, source text, probabilities boolean DEFAULT false) "
        "RETURNS text STRICT STABLE",
        "procedures.scoring_sql",
        "model, source, probabilities",
    ),
    Routine(
        "PROCEDURE insitu.run(statement text, INOUT result refcursor DEFAULT 'insitu') SET jit = off "
        "SET extra_float_digits = 3 SET standard_conforming_strings = on SET cursor_tuple_fraction = 1",
        "statements.run",
        "statement, result",
    ),
    *(
        Routine(
            f"FUNCTION insitu.{name}(statement text) RETURNS text STRICT STABLE "
            "SET jit = off SET extra_float_digits = 3 SET standard_conforming_strings = on",
            f"statements.{function}",
            "statement",
        )
        for name, function in (("compile", "compile_statement"), ("tree_tables", "tree_tables"))
    ),
)

# A backend has one core, so BLAS is told before it starts threads of its own.
_PREAMBLE = """
if "ready" not in SD:
    import os, sys
    sys.path[:0] = [folder for folder in {paths!r} if folder not in sys.path]
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    SD["ready"] = True
"""
_CALL = """
from insitu.routines.entry import call
return call(plpy, {version!r}, {target!r}, {arguments})
"""
_VERSION = """
try:
    from insitu.version import __version__
except ImportError:
    return "{version} (but the server's Python cannot import insitu)"
return __version__ if __version__ == {version!r} else "{version} (but the server's Python has %s)" % __version__
"""
_LACKS = """
import sys
modules = {"kernels": "insitu.routines.kernels", "algorithms": "insitu.routines.procedures", "numba": "numba"}
return [part for part, module in modules.items() if module not in sys.modules]
"""
_DIAGNOSIS = """
import importlib, sys
problems = []
for name in ("insitu", "numpy", "scipy", "numba", "sqlglot", "msgspec", "greenlet", "threadpoolctl", "duckdb"):
    try:
        module = importlib.import_module(name)
    except Exception as error:
        problems.append("%s (%s)" % (name, error))
if problems:
    found = sys.version.split()[0], ", ".join(problems), ", ".join(sys.path)
    plpy.error("The server's Python %s cannot import %s. It searches %s" % found)
"""
_OURS = """
SELECT p.oid::regprocedure::text FROM pg_proc p
WHERE pronamespace = to_regnamespace('insitu') AND obj_description(p.oid, 'pg_proc') = {mark}"""
# An array's stored bytes, as they are: this is what makes blocks cheap.
_PACK = (
    "CREATE FUNCTION insitu.pack(float8[]) RETURNS bytea STRICT IMMUTABLE LANGUAGE internal AS 'byteasend'"
)


def install(
    url: str, python_path: Sequence[str] = (), memory_mb: int = 1024, grant: Sequence[str] = ()
) -> None:
    """Create or renew the routines, and try them out. If anything is missing, nothing changes.

    `python_path` lists folders on the server where its Python finds insitu. `memory_mb` caps the rows that one
    session keeps between passes. The roles in `grant` may use the routines.
    """
    if memory_mb < 0:
        raise ParameterError("memory_mb cannot be negative.")
    preamble = _PREAMBLE.format(paths=list(python_path))
    with closing(ClientEngine(url)) as engine, engine.transaction():
        _check_server(engine, preamble)
        engine.fetch("CREATE SCHEMA IF NOT EXISTS insitu")
        if not engine.query("SELECT 1 FROM pg_roles WHERE rolname = {role}", role=b.text(ROLE)):
            engine.fetch(f"CREATE ROLE {ROLE} NOLOGIN")
        _drop_routines(engine)
        bodies = {
            "FUNCTION insitu.version() RETURNS text STABLE": _VERSION.format(version=__version__),
            "FUNCTION insitu.lacks() RETURNS text[]": _LACKS,
        }
        for routine in ROUTINES:
            arguments = routine.arguments.format(memory=memory_mb << 20)
            bodies[routine.declaration] = _CALL.format(
                version=__version__, target=routine.target, arguments=arguments
            )
        for declaration, body in bodies.items():
            engine.fetch(
                f"CREATE {declaration} LANGUAGE plpython3u AS {engine.render(b.text(preamble + body))}"
            )
        engine.fetch(_PACK)
        for declaration in [*bodies, "FUNCTION insitu.pack("]:
            name = declaration.split()[1].partition("(")[0]
            engine.query(f"COMMENT ON ROUTINE {name} IS {{mark}}", mark=b.text(MARK))
            engine.fetch(
                f"REVOKE ALL ON ROUTINE {name} FROM PUBLIC; GRANT EXECUTE ON ROUTINE {name} TO {ROLE}"
            )
        engine.fetch(f"GRANT USAGE ON SCHEMA insitu TO {ROLE}")
        for role in grant:
            engine.query(f"GRANT {ROLE} TO {{role}}", role=b.identifier(role))
        _try_out(engine)


def uninstall(url: str) -> int:
    """Drop the routines, and return how many there were. Models, and anything else of users', stay."""
    with closing(ClientEngine(url)) as engine:
        _check_superuser(engine)
        with engine.transaction():
            count = _drop_routines(engine)
        # The schema may hold someone's table, and the role may serve another database.
        for statement in (
            f"REVOKE ALL ON SCHEMA insitu FROM {ROLE}",
            "DROP SCHEMA insitu",
            f"DROP ROLE {ROLE}",
        ):
            with suppress(EngineError):
                engine.fetch(statement)
    return count


def _drop_routines(engine: ClientEngine) -> int:
    signatures = engine.query(_OURS, mark=b.text(MARK))
    for (signature,) in signatures:
        engine.fetch(f"DROP ROUTINE {signature}")
    return len(signatures)


def _check_superuser(engine: ClientEngine) -> None:
    role, is_superuser = engine.fetch(
        "SELECT rolname::text, rolsuper FROM pg_roles WHERE rolname = current_user"
    )[0]
    if not is_superuser:
        raise EngineError(
            f"Only a superuser can do this, and {role!r} is not one. Fits work without the routines too."
        )


def _check_server(engine: ClientEngine, preamble: str) -> None:
    _check_superuser(engine)
    major = engine.connection.info.server_version // 10_000
    if major < 14:
        raise EngineError(f"The routines need PostgreSQL 14 or later, and this is {major}.")
    if not engine.fetch("SELECT 1 FROM pg_available_extensions WHERE name = 'plpython3u'"):
        raise EngineError(
            f"The server lacks PL/Python. On Debian, install the package postgresql-plpython3-{major}."
        )
    if engine.fetch(
        "SELECT 1 FROM pg_namespace, pg_roles r WHERE nspname = 'insitu' AND r.oid = nspowner AND NOT rolsuper"
    ):
        raise EngineError(
            "A schema named insitu exists, and its owner, who could replace the routines, is not a superuser."
        )
    engine.fetch("CREATE EXTENSION IF NOT EXISTS plpython3u")
    try:
        engine.query("DO {code} LANGUAGE plpython3u", code=b.text("SD = {}" + preamble + _DIAGNOSIS))
    except EngineError as error:
        raise EngineError(
            f"{error}. Install insitu for that Python in a folder that the server's account can read "
            "(pip install --target FOLDER .), and pass --python-path FOLDER."
        ) from None


def _try_out(engine: ClientEngine) -> None:
    if (version := engine.fetch("SELECT insitu.version()")[0][0]) != __version__:
        raise EngineError(f"This is insitu {version}. Install the same version on both sides.")
    packed = engine.fetch("SELECT insitu.pack(ARRAY[ARRAY[1.5, 2.5]]::float8[])")[0][0]
    if packed not in (struct.pack(f"{order}iiI4i2d", 2, 0, 701, 1, 2, 1, 1, 1.5, 2.5) for order in "<>"):
        raise EngineError("This server stores arrays in a layout that the routines do not know.")
    line = "SELECT x::float8, 2 * x::float8 + x % 2 AS y FROM generate_series(1, 5) x"
    slope = engine.query(
        """SELECT insitu.fit('linear', {rows}, '{{"target": "y"}}') #>> '{{result,line,coef,0}}'""",
        rows=b.text(line),
    )[0][0]
    if abs(float(slope) - 2) > 1e-9:
        raise EngineError(f"A trial fit in the server gave a slope of {slope}, not 2.")
