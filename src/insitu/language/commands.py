"""The statements of the mining SQL, read whole before any part of one is carried out."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from insitu.language.catalogue import read_model_name
from insitu.language.mate import MateSelect, find_mate
from insitu.language.options import read_options
from insitu.language.script import Statement
from insitu.language.tokens import Name, Reader, Token, first_select, key_at, keyword_at, tokenize, walk


@dataclass
class CreateModel:
    name: Name
    algorithm: str
    options: dict[str, Any]
    query: list[Token]
    replace: bool
    if_absent: bool


@dataclass
class DropModel:
    name: Name
    if_present: bool


@dataclass
class DescribeModel:
    name: Name


@dataclass
class ShowModels:
    schema: Name


@dataclass
class DescribeRules:
    rules: Name | None
    nodes: Name | None
    metrics: Name | None
    query: list[Token]
    """What follows DO."""


@dataclass
class Explain:
    command: "Command"


@dataclass
class Other:
    """Any other statement. It may hold MATE BY, PREDICT or EVALUATE, or be the engine's own."""

    tokens: list[Token]


Command: TypeAlias = CreateModel | DropModel | DescribeModel | ShowModels | DescribeRules | Explain | Other


def parse(statement: Statement) -> Command:
    reader = Reader(statement, tokenize(statement), len(statement.text))
    # EXPLAIN with options asks for the engine's own plan.
    if reader.skip("EXPLAIN"):
        if reader.token and (reader.token.is_query or reader.token.key not in ("(", "ANALYZE", "VERBOSE")):
            return Explain(_command(reader))
        reader.at = 0
    return _command(reader)


def take_into(statement: Statement, tokens: list[Token]) -> Name | None:
    """Remove `INTO table` from a query, and return the name."""
    for run in walk(tokens):
        if run is not tokens and (at := _find_into(run)) is not None:
            raise statement.error(run[at].at, "expected FROM, as only the outermost query can have INTO")
    at = _find_into(tokens)
    if at is None:
        return None
    reader = Reader(statement, tokens, len(statement.text), at + 1)
    reader.skip("TABLE")
    name = reader.name("the name of a new table")
    # The rewritten FROM of MATE BY is text of our own.
    if not (reader.sees("FROM") or (reader.token and reader.token.kind == "sql")):
        reader.fail("FROM")
    del tokens[at : reader.at]
    return name


def _find_into(tokens: list[Token]) -> int | None:
    return next(
        (i for i in range(first_select(tokens), len(tokens)) if keyword_at(tokens, i) == "INTO"), None
    )


def read_do(statement: Statement, query: list[Token]) -> MateSelect:
    reader, at = Reader(statement, query, len(statement.text)), find_mate(query)
    if at is None:
        reader.at = len(query)
        reader.fail("MATE BY in the query after DO")
    select = MateSelect.read(reader, at)
    if select.start and key_at(query, 0) != "WITH":
        raise statement.error(query[select.start].at, "expected just one SELECT after DO")
    select.check_is_whole_table()
    return select


def _command(reader: Reader) -> Command:
    start = reader.at
    if reader.skip("CREATE", "MODEL"):
        return _create_model(reader, replace=False)
    if reader.skip("CREATE", "OR", "REPLACE", "MODEL"):
        return _create_model(reader, replace=True)
    command: Command
    if reader.skip("DROP", "MODEL"):
        if_present = reader.skip("IF", "EXISTS")
        command = DropModel(read_model_name(reader), if_present)
    elif reader.skip("SHOW", "MODELS"):
        command = ShowModels(reader.name("a schema", 2) if reader.skip("FROM") or reader.skip("IN") else ())
    elif _describes(reader, "MODEL"):
        command = DescribeModel(read_model_name(reader))
    elif _describes(reader, "CLASSIFICATION"):
        command = _describe_rules(reader)
    else:
        return Other(reader.tokens[start:])
    reader.finish()
    return command


def _describes(reader: Reader, word: str) -> bool:
    """`DESCRIBE model`, with no more, asks the engine about a table of that name."""
    is_table = len(reader.tokens) == reader.at + 2 or key_at(reader.tokens, reader.at + 2) == "."
    return not is_table and reader.skip("DESCRIBE", word)


def _create_model(reader: Reader, replace: bool) -> CreateModel:
    if_absent = not replace and reader.skip("IF", "NOT", "EXISTS")
    name = read_model_name(reader)
    reader.expect("USING", "USING and an algorithm")
    if reader.token and reader.token.kind == "string":
        algorithm = reader.string()
    else:
        algorithm = reader.name("an algorithm", 1)[0]
        while reader.skip("-"):
            algorithm += "-" + reader.name("the rest of the algorithm's name", 1)[0]
    options = read_options(reader.inside(reader.expect("("))) if reader.sees("(") else {}
    reader.expect("AS", "AS and a query" if options else "options in brackets, or AS and a query")
    return CreateModel(name, algorithm, options, _query(reader), replace, if_absent)


def _describe_rules(reader: Reader) -> DescribeRules:
    reader.expect("RULES")
    rules = nodes = metrics = None
    if not reader.sees("DO"):
        if reader.skip("INTO"):
            rules = reader.name("the name of the rules table")
        reader.expect("FROM", "FROM and the node table" if rules else "INTO, FROM or DO")
        nodes = reader.name("the name of the node table")
        reader.expect("USING", "USING and the metrics table")
        metrics = reader.name("the name of the metrics table")
    if not reader.token:
        return DescribeRules(rules, nodes, metrics, [])
    reader.expect("DO", "DO or the end of the statement")
    query = _query(reader)
    return DescribeRules(
        rules, nodes, metrics, query[0].items if len(query) == 1 and query[0].items else query
    )


def _query(reader: Reader) -> list[Token]:
    """All that is left."""
    if not any(map(reader.sees, ("SELECT", "WITH", "FROM", "VALUES", "TABLE", "("))):
        reader.fail("a query")
    query, reader.at = reader.tokens[reader.at :], len(reader.tokens)
    return query
