import datetime
import random
import re
import subprocess
import sys
from decimal import Decimal

import pytest

import insitu
from insitu.errors import LimitError, ParameterError, StatementError
from insitu.language.script import is_complete, statements
from insitu.sql.dialects import DUCKDB, POSTGRES, SPARK

HEAD = "SELECT aches FROM symptoms MATE BY aches WITH flu"
DO = f"DESCRIBE CLASSIFICATION RULES DO {HEAD.replace('aches FROM', 'aches, flu FROM')}"


# § marks the place that the error must point at.
@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("SELECT * FROM symptoms\n  MATE BY aches §flu", "a comma, or WITH and the class column"),
        ("SELECT * FROM symptoms MATE §aches WITH flu", "BY"),
        ("SELECT * FROM symptoms MATE BY §WITH flu", "a condition column"),
        ("SELECT * FROM symptoms MATE BY aches WITH§", "the class column"),
        ("SELECT * FROM symptoms MATE BY aches WITH §aches", "the class column that MATE BY has not named"),
        (
            "SELECT * FROM symptoms §GROUP BY flu MATE BY aches WITH flu",
            "MATE BY, which comes straight after",
        ),
        ("SELECT * FROM symptoms WHERE flu = §MATE BY aches WITH flu", "a condition"),
        ("SELECT flu, §FROM symptoms MATE BY aches WITH flu", "a column or an expression"),
        (
            "SELECT * FROM symptoms WHERE §Gain(*) > 0 MATE BY aches WITH flu",
            "Gain(*) only in the select list",
        ),
        ("SELECT §entro(*) FROM symptoms", "entro(*) only in the select list"),
        ("FROM symptoms §MATE BY aches WITH flu", "SELECT"),
        (f"{HEAD} DEPTH §0", "a depth of 1 or more"),
        (f"{HEAD} §WHERE flu = 'no'", "DEPTH, GROUP BY"),
        (f"{HEAD} GROUP BY aches §LIMIT 1", "flu too"),
        (f"{HEAD} GROUP BY aches, §headache", "a condition or the class"),
        (f"{HEAD} ORDER BY§", "the rest of ORDER"),
        (f"{HEAD} ORDER BY aches §GROUP BY aches, flu", "ORDER BY, LIMIT or the end"),
        (f"{HEAD} GROUP BY aches, flu\nHAVING count(*) > 1 AND (flu =§)", "valid SQL"),
        (f"SELECT 1;\r\nSELECT * FROM §({HEAD}", ") to close"),
        (f"{HEAD} ORDER BY §'aches", "' to close"),
        (f"SELECT * FROM ({HEAD.replace('FROM', '§INTO x FROM')})", "FROM, as only the outermost"),
        ("CREATE MODEL m §linear AS SELECT 1", "USING"),
        ("CREATE MODEL m USING linear (alpha §1) AS SELECT 1", "="),
        ("CREATE MODEL m USING linear (alpha = 1, §alpha = 2) AS SELECT 1", "the name of an option"),
        ("CREATE MODEL m USING linear AS §symptoms", "a query"),
        ("DROP MODEL m §CASCADE", "the end of the statement"),
        ("SELECT * FROM PREDICT(m§)", "a comma, and the table"),
        ("DESCRIBE CLASSIFICATION RULES FROM nodes§", "USING"),
        (f"{DO}§", "GROUP BY"),
        (f"{DO} GROUP BY ALL §HAVING count(*) > 1", "no HAVING"),
        (f"{DO} GROUP BY ALL ORDER BY 1 §LIMIT 3", "no LIMIT"),
    ],
)
def test_an_error_says_where_and_what_was_expected(local, statement, expected):
    lines = statement.partition("§")[0].split("\n")
    with pytest.raises(StatementError) as caught:
        local.sql(statement.replace("§", ""))
    assert f"line {len(lines)}, column {len(lines[-1]) + 1}: expected {expected}" in str(caught.value)


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT mate, gain, depth AS entro FROM mate ORDER BY mate, gain",
        "SELECT gain FROM mate mate GROUP BY mate.gain",
        """SELECT 'MATE BY', $$Gain(*)$$, E'\\' MATE BY', 1 AS "PREDICT(" /* a /* MATE BY */ b */ FROM mate""",
        "SELECT predict(1, 2), 1 IS DISTINCT FROM predict(1, 2), EXTRACT(year FROM evaluate(1))",
        "INSERT INTO mate BY NAME SELECT 1 AS gain",
        "DESCRIBE model",
        "EXPLAIN SELECT mate FROM mate",
        "PIVOT mate ON depth USING sum(gain)",
    ],
)
def test_other_statements_reach_the_engine_untouched(local, monkeypatch, statement):
    local.sql(
        "CREATE TABLE mate AS SELECT 1 AS mate, 2 AS gain, 3 AS depth; CREATE TABLE model (a INT);"
        "CREATE MACRO predict(a, b) AS a + b; CREATE MACRO evaluate(a) AS DATE '2024-01-01'"
    )
    sent, run = [], local.engine._run
    monkeypatch.setattr(local.engine, "_run", lambda sql: sent.append(sql) or run(sql))
    assert local.sql(statement).rows()
    assert any(statement in sql for sql in sent)


@pytest.mark.parametrize(
    ("dialect", "parts"),
    [
        (DUCKDB, ['SELECT \';\', "a;"""', "SELECT $x$ $$; $x$, a$b$c", "SELECT /* /* ; */ ; */ e'\\';'"]),
        (
            POSTGRES,
            ["SELECT '\\'", "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; SELECT 2; END", "END"],
        ),
        (SPARK, ["SELECT '\\';', \";\", `;`, r'\\'", "SELECT $$"]),
    ],
)
def test_scripts_are_cut_only_at_real_semicolons(dialect, parts):
    script = "; -- a note; and more\n;".join(parts)
    assert [statement.text for statement in statements(script, dialect)] == parts
    assert is_complete(script + "; -- done", dialect)
    assert not is_complete(script, dialect)
    assert not is_complete(script + "; SELECT ';", dialect)


def test_rows_of_a_statement_that_writes_keep_their_values(db):
    table = db.sql(
        "DELETE FROM symptoms WHERE temperature = 'medium' AND aches = 'yes' RETURNING "
        "flu, 9007199254740993 AS n, 0.1::float8 AS x, 1.50 AS d, DATE '2024-02-29' AS day, TRUE AS yes, '\\\"' AS s"
    )
    expected = [("no", 9007199254740993, 0.1, Decimal("1.50"), datetime.date(2024, 2, 29), True, '\\"')]
    assert table.rows() == table.rows() == expected
    assert db.database.table("symptoms").count() == 7


@pytest.mark.parametrize(
    "statement",
    [
        "DROP TABLE symptoms",
        "SELECT 1; DROP TABLE symptoms",
        "WITH gone AS (DELETE FROM symptoms RETURNING *) SELECT * FROM gone",
        HEAD.replace("FROM", "INTO x FROM"),
        "CREATE MODEL m USING naive_bayes (target = flu) AS SELECT * FROM symptoms",
        "DESCRIBE CLASSIFICATION RULES FROM nodes USING gains",
    ],
)
def test_query_refuses_what_would_write(local, statement):
    with pytest.raises((ParameterError, StatementError), match=r"Only a query|just one statement"):
        local.query(statement)
    assert local.tables() == ["symptoms"]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (f"{HEAD} HAVING {'(' * 200_000}", "brackets open at once"),
        (f"{HEAD} HAVING flu IN ({'1,' * 300_000}1)", "characters in the statement"),
        (" UNION ALL ".join([HEAD] * 1_000), "uses of MATE BY"),
        (
            f"SELECT * FROM t MATE BY {', '.join(f'x{i}' for i in range(9_000))} WITH y",
            "conditions in MATE BY",
        ),
    ],
    ids=["deep", "long", "many", "wide"],
)
def test_oversized_statements_are_refused(local, statement, message):
    with pytest.raises(LimitError, match=message):
        local.sql(statement)


def test_a_plain_query_loads_little_of_the_language():
    code = "import sys, insitu; insitu.connect().sql('SELECT 1').rows(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "insitu.language.run" in loaded
    assert "insitu.language.mining" not in loaded


SEEDS = [
    "SELECT DISTINCT s . aches , flu AS f , count ( * ) n , Gain ( * ) INTO made FROM symptoms s WHERE flu <> 'x' "
    "MATE BY s . aches , headache WITH flu DEPTH 1 GROUP BY 1 , headache , f HAVING Entro ( ) > 0 ORDER BY n LIMIT 5",
    "WITH m AS ( SELECT * FROM symptoms MATE BY aches WITH flu ) SELECT * FROM m UNION ALL "
    "SELECT * FROM PREDICT ( nb , ( FROM symptoms ) , keep = [ aches ] ) AS p",
    "EXPLAIN SELECT * FROM EVALUATE ( nb , symptoms )",
    "CREATE OR REPLACE MODEL made USING naive - bayes ( target = 'flu' , alpha = 0.5 , exclude = [ aches ] ) "
    "AS SELECT * FROM symptoms",
    "DESCRIBE CLASSIFICATION RULES INTO r FROM n USING m DO SELECT aches , flu , count ( * ) FROM symptoms "
    "MATE BY aches WITH flu GROUP BY ALL ORDER BY aches",
    "DROP MODEL IF EXISTS main . made",
    "DESCRIBE MODEL nb",
    "SHOW MODELS FROM main",
]
NOISE = [
    *"()[]{}',.;*=-$\"\\\0\n",
    "--",
    "/*",
    "*/",
    "$$",
    "e'",
    '""',
    "1e999",
    "9" * 5_000,
    "²",
    "٣",
    "é",
    "\ud800",
]


def mutants(count):
    chance, words = random.Random(0), sorted({word for seed in SEEDS for word in seed.split()})
    for _ in range(count):
        tokens = chance.choice(SEEDS).split()
        for _ in range(chance.randint(1, 3)):
            at, other = chance.randrange(len(tokens) + 1), chance.randrange(len(tokens) + 1)
            new = [[], [chance.choice(words)], [chance.choice(NOISE)], tokens[other : other + 3]]
            tokens[at : at + chance.choice([0, 1, 1, 2, 30])] = chance.choice(new)
        yield " ".join(tokens)


@pytest.fixture
def with_model(local):
    local.sql("CREATE MODEL nb USING naive_bayes (target = flu) AS FROM symptoms")
    return local


def attempt(database, statement):
    """The rows, or None after a clear error. Nothing is kept."""
    database.engine.execute("BEGIN")
    try:
        return database.sql(statement).rows()
    except insitu.InsituError as error:
        failure = error
    finally:
        database.engine.execute("ROLLBACK")
    assert not isinstance(failure, StatementError) or re.search(
        r"line \d+, column \d+: expected", str(failure)
    )
    return None


def test_mutated_statements_run_or_give_a_clear_error(with_model):
    assert all(attempt(with_model, seed) is not None for seed in SEEDS)
    outcomes = [attempt(with_model, statement) is None for statement in mutants(2_500)]
    assert 0.5 < sum(outcomes) / len(outcomes) < 0.99


@pytest.mark.parametrize(
    "clause",
    [
        "WHERE nonesuch",
        "HAVING nonesuch",
        "LIMIT nonesuch",
        "QUALIFY nonesuch",
        ", nonesuch + 1",
        "ORDER BY nonesuch",
        "GROUP BY nonesuch",
        "UNION SELECT nonesuch",
    ],
)
def test_no_clause_is_silently_dropped(with_model, clause):
    """The clause names no column, so wherever it is put, the statement must fail."""
    for seed in SEEDS:
        tokens = seed.removeprefix("EXPLAIN").split()
        for at in range(1, len(tokens) + 1):
            statement = " ".join([*tokens[:at], clause, *tokens[at:]])
            assert attempt(with_model, statement) is None, statement
