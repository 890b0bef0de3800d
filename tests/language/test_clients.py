"""The terminal, the shell and psql."""

import json
import os
import pty
import re
import select
import subprocess
import sys

import pyarrow as pa
import pytest
from pyarrow import csv

import insitu
from tests.language.examples import EXPECTED_RULES, GAINS, RULES, SYMPTOMS, grouped
from tests.support.postgres import PASSWORD

COMMAND = [sys.executable, "-m", "insitu", "sql"]
METRICS = grouped("symptoms", ["aches", "temperature", "flu"])
BAYES = "CREATE MODEL nb USING naive_bayes (target = flu) AS SELECT * FROM symptoms"


@pytest.fixture
def run(tmp_path):
    csv.write_csv(pa.table(SYMPTOMS), tmp_path / "symptoms.csv")
    return lambda *arguments, script="": subprocess.run(
        [*COMMAND, *arguments], input=script, cwd=tmp_path, capture_output=True, text=True, check=False
    )


@pytest.fixture
def psql(cluster):
    cluster.run("CREATE SCHEMA ana", "routines", "ana")
    cluster.load("routines", "symptoms", pa.table(SYMPTOMS))
    yield cluster.psql
    cluster.run("DROP SCHEMA ana CASCADE", "routines")


def test_a_script_on_a_file(run, tmp_path):
    (tmp_path / "tree.sql").write_text(f"\ufeff-- The worked example\n{GAINS};\n{RULES};\n")
    result = run("symptoms.csv", "tree.sql", "--json")
    assert [tuple(rule.values()) for rule in json.loads(result.stdout)] == EXPECTED_RULES
    assert "vanish" in result.stderr


def test_what_would_vanish_is_refused_and_the_advice_keeps_it(run):
    for statement in (GAINS, BAYES):
        refused = run("symptoms.csv", statement)
        assert (refused.returncode, refused.stdout) == (2, "")
    advice = re.search(r"insitu sql (.*) \.\.\.", refused.stderr)[1].split()
    assert run(*advice, BAYES).returncode == 0
    assert run(*advice, "SELECT accuracy FROM EVALUATE(nb, symptoms)").stdout == "accuracy\n1.0\n"


def test_a_script_stops_at_its_first_mistake(run):
    result = run("symptoms.csv", script="SELECT 1 AS a;\n\nSELECT nonesuch;\nSELECT 2 AS b;")
    assert (result.returncode, result.stdout) == (2, "a\n1\n")
    assert "line 3" in result.stderr


def test_a_mistyped_database_is_not_created(run, tmp_path):
    assert "no database file" in run("shpo.duckdb", "SHOW MODELS").stderr
    assert not (tmp_path / "shpo.duckdb").exists()


def test_postgres_results_may_repeat_a_name_and_call_functions_that_write(run, cluster):
    script = "CREATE TEMP SEQUENCE s; SELECT nextval('s') AS n, 5 AS n"
    assert run(cluster.url(), script).stdout == "n,n_2\n1,5\n"


class Terminal:
    def __init__(self, source, folder):
        self.line, theirs = pty.openpty()
        settings = {"TERM": "xterm", "XDG_STATE_HOME": str(folder), "PROMPT_TOOLKIT_NO_CPR": "1"}
        self.process = subprocess.Popen(
            [*COMMAND, source],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            cwd=folder,
            env=os.environ | settings,
        )
        os.close(theirs)

    def answers(self, keys, pattern):
        os.write(self.line, keys.encode())
        seen = b""
        while not re.search(
            pattern, re.sub(r"\x1b\[[0-9;?]*\w", "", seen.decode(errors="ignore")), re.DOTALL
        ):
            assert select.select([self.line], [], [], 60)[0], seen
            seen += os.read(self.line, 65_536)

    def leave(self):
        try:
            os.write(self.line, b"\x04")
            return self.process.wait(20)
        finally:
            self.process.kill()
            os.close(self.line)


@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
def test_the_shell(run, tmp_path, request, engine):
    source = "symptoms.csv"
    if engine == "postgres":
        request.getfixturevalue("psql")
        source = request.getfixturevalue("cluster").url("routines")
    shell = Terminal(source, tmp_path)
    try:
        shell.answers("", "insitu>")
        shell.answers(GAINS.replace("\n", "\r") + ";\r", "Created the table gains.*insitu>")
        shell.answers(RULES + ";\r", "'normal' AND aches = 'yes' +yes +1.*insitu>")
        shell.answers("SELECT * FROM symptoms MATE BY;\r", "line 1, column 31.*insitu>")
        shell.answers("SELECT 'my password' AS p;\r", "─.*my password.*insitu>")
        shell.answers("SELECT 111 * count(*) FROM sympt\t", "oms")
        shell.answers(";\r", "888.*insitu>")
        shell.answers("\x1b[A", "111")
        shell.answers("\r", "888.*insitu>")
    finally:
        assert shell.leave() == 0
    history = tmp_path / "insitu" / "history"
    assert "MATE BY" in history.read_text()
    assert "password" not in history.read_text()
    assert history.stat().st_mode & 0o077 == 0


def test_the_worked_example_from_psql(psql):
    result = psql(
        f"CALL insitu.run($${GAINS}$$);\nSELECT count(*), sum(count) FROM gains;\n"
        f"BEGIN; CALL insitu.run($${RULES}$$); FETCH ALL FROM insitu; COMMIT;\n"
        f"SELECT insitu.compile($$SELECT DISTINCT round(Gain(*)::numeric, 6) "
        f"{GAINS.partition('gains')[2]} ORDER BY 1$$) \\gexec"
    )
    rules = ["|".join(map(str, rule)) for rule in EXPECTED_RULES]
    lines = ["insitu", "14|24", "insitu", *rules, "0.188722", "0.655639", "1.000000"]
    assert result.stdout.splitlines() == lines, result.stderr


def test_models_and_do_from_psql(psql, cluster):
    result = psql(
        f"BEGIN; CALL insitu.run('{BAYES}'); CALL insitu.run('SHOW MODELS');\n"
        "CALL insitu.run('SELECT accuracy FROM EVALUATE(nb, symptoms)', 'mine'); FETCH ALL FROM mine;\n"
        f"CALL insitu.run('DESCRIBE CLASSIFICATION RULES FROM n USING m DO {METRICS}'); FETCH 1 FROM insitu; COMMIT;\n"
        "SELECT insitu.compile('SELECT count(*) FROM PREDICT(nb, symptoms) WHERE prediction = flu') \\gexec"
    )
    answers = [line for line in result.stdout.splitlines() if line not in ("insitu", "mine")]
    assert answers == ["1", "1|temperature = 'high'|yes|3|1", "8"], result.stderr
    with insitu.connect(cluster.url("routines")) as database:
        assert database.load_model("nb").run_.mode == "local"
        assert database.table("m").count() == 10


def test_the_routines_follow_the_callers_transaction_and_rights(psql, cluster):
    assert (
        psql(f"BEGIN; CALL insitu.run($${GAINS}$$); ROLLBACK; SELECT to_regclass('gains') IS NULL").stdout
        == "insitu\nt\n"
    )
    assert "line 1, column 11: expected the name of a model" in psql("CALL insitu.run('DROP MODEL')").stderr
    assert "no plain SQL" in psql(f"SELECT insitu.compile('{BAYES}')").stderr
    cluster.run(f"CREATE ROLE dee LOGIN PASSWORD '{PASSWORD}' IN ROLE insitu_user")
    refused = psql(f"CALL insitu.run('{METRICS.replace('symptoms', 'ana.symptoms')}')", user="dee")
    assert "permission denied" in refused.stderr
