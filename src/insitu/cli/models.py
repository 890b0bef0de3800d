"""Commands on a saved model."""

from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer

from insitu import documents
from insitu.algorithms.metrics import metric_sections
from insitu.algorithms.predictor import Predictor
from insitu.algorithms.storage import load_model
from insitu.cli.flags import Json, Replace, taking
from insitu.cli.source import SOURCE_FLAGS, Source, opened
from insitu.cli.terminal import note, print_json, print_rows, print_sections, progress_bar
from insitu.database import is_database
from insitu.errors import ParameterError
from insitu.output import check_writable, write_text
from insitu.tables.read import read
from insitu.tables.spec import split_names

ModelFile: TypeAlias = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that fit saved.")]
Keep: TypeAlias = Annotated[
    str | None, typer.Option(help="The input columns to keep, with commas; by default, all.")
]
Probabilities: TypeAlias = Annotated[
    bool, typer.Option("--probabilities", help="Add each class's probability.")
]
Explain: TypeAlias = Annotated[bool, typer.Option("--explain", help="Add the rule that fired (trees).")]
Errors: TypeAlias = Annotated[
    bool, typer.Option("--errors", help="Add the squared error (PCA, SVD, k-means).")
]


def show(
    model: ModelFile,
    html: Annotated[Path | None, typer.Option(help="Write the report, with charts, to this file.")] = None,
    sql: Annotated[
        str | None, typer.Option(help="Print the scoring query: duckdb, postgres or spark.")
    ] = None,
    table: Annotated[str, typer.Option(help="The table that --sql scores.")] = "data",
    rules: Annotated[
        Path | None, typer.Option(help="Write a tree's rules, or another model's main table, to this file.")
    ] = None,
    keep: Keep = None,
    probabilities: Probabilities = False,
    explain: Explain = False,
    errors: Errors = False,
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Print a model's report, or write it as HTML or SQL."""
    fitted = _load(model)
    files = [check_writable(path, replace) for path in (html, rules) if path]
    query = sql and fitted.to_sql(
        sql,
        table,
        keep if keep is None else split_names(keep),
        probabilities=probabilities,
        explain=explain,
        errors=errors,
    )
    if html:
        write_text(html, fitted.to_html(), replace)
    if rules:
        read(fitted.table().to_columns()).write(rules, replace)
    for path in files:
        note(f"Wrote {path}.")
    if as_json:
        print_json({"sql": query} if query else as_document(fitted))
    elif query:
        print(query + ";")
    elif not files:
        print_sections(fitted.heading, fitted.sections())


@taking(last=SOURCE_FLAGS)
def predict(
    model: ModelFile,
    source: Source,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write a CSV, TSV, Parquet or JSON Lines file.")
    ] = None,
    into: Annotated[str | None, typer.Option(help="Make this table, inside the source's database.")] = None,
    keep: Keep = None,
    probabilities: Probabilities = False,
    explain: Explain = False,
    errors: Errors = False,
    replace: Replace = False,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Score a table with a model."""
    if into and (output or not is_database(source)):
        raise ParameterError(
            "--into makes a table, so it needs a database and no --output. For a file, use --output."
        )
    fitted = _load(model)
    if output:
        check_writable(output, replace)
    with opened(source, flags, writes=bool(into)) as table:
        scored = fitted.predict(
            table,
            keep if keep is None else split_names(keep),
            probabilities=probabilities,
            explain=explain,
            errors=errors,
        )
        if not (output or into):
            print_rows(scored, as_json)
            return
        with progress_bar("Scoring"):
            if output:
                scored.write(output, replace)
            elif into:
                scored.save(into, replace)
    if as_json:
        print_json({"output": str(output)} if output else {"table": into})
    note(f"Wrote {output or 'the table ' + str(into)}.")


@taking(last=SOURCE_FLAGS)
def evaluate(
    model: ModelFile,
    source: Source,
    weights: Annotated[str | None, typer.Option(help="A column that counts the copies of each row.")] = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Measure how well a model fits a table."""
    fitted = _load(model)
    with progress_bar("Evaluating"), opened(source, flags) as table:
        metrics = fitted.evaluate(table, weights)
    if as_json:
        print_json(metrics)
    else:
        print_sections(fitted.heading, metric_sections(metrics))


def as_document(fitted: Predictor, **more: object) -> dict[str, Any]:
    """The model as it is stored, with its main table and anything else that was measured under `report`."""
    table = fitted.table()
    rows = [dict(zip(table.header, row, strict=True)) for row in table.rows]
    return fitted.to_dict() | {"report": {"table": rows, **more}}


def _load(path: Path) -> Predictor:
    return load_model(documents.read(path), str(path))
