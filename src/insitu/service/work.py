"""What a worker does for each task. This is the only part of the service that touches users' data."""

import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from insitu import documents, limits, progress
from insitu.algorithms.predictor import Predictor
from insitu.algorithms.registry import algorithm_named
from insitu.algorithms.storage import load_model
from insitu.algorithms.validation import fit_and_validate, validated_report
from insitu.database import Database, connect
from insitu.engines.duckdb import DuckDBEngine
from insitu.engines.engine import Engine
from insitu.errors import EngineError, ParameterError, did_you_mean
from insitu.output import write_text
from insitu.placement.costs import Prices
from insitu.records import to_json, to_plain
from insitu.reports.blocks import Facts, Grid, Note, Section
from insitu.reports.html import to_fragment
from insitu.service import tasks as t
from insitu.sql.relation import table_named
from insitu.tables.example import example
from insitu.tables.read import read_into
from insitu.tables.table import Table

PREVIEW_ROWS, PREVIEW_CHARACTERS = 5, 60


class Work:
    """One task, and the engine that it has open, which another thread may tell to stop."""

    def __init__(self, task: t.Task, memory: int) -> None:
        self.task, self.memory = task, memory
        self._engine: Engine | None = None
        self._lock = threading.Lock()

    def interrupt(self) -> None:
        with self._lock:
            if self._engine:
                self._engine.cancel()

    def run(self) -> Any:
        match task := self.task:
            case t.Ingest():
                return self._ingest(task)
            case t.ListTables(origin):
                with self._using(connect(origin.location).engine) as engine:
                    return engine.tables()
            case t.ListColumns(origin):
                return self._columns(origin)
            case t.Suggest():
                return self._suggest(task.process, Prices(**task.prices))
            case t.Fit():
                return self._fit(task)
            case t.Score():
                return self._score(task)
            case t.WriteSql():
                return _model(task.model).to_sql(task.dialect, task.table) + ";\n"

    @contextmanager
    def _using(self, engine: Engine) -> Iterator[Engine]:
        with closing(engine):
            if isinstance(engine, DuckDBEngine):
                # It spills to disk, and streams again, well before the process would be stopped.
                engine.memory_budget = self.memory // 4
                engine.connection.execute("SET memory_limit = ?", [f"{self.memory // 2}B"])
            self._engine = engine
            try:
                yield engine
            finally:
                with self._lock:
                    self._engine = None

    @contextmanager
    def _file(self, file: str, folder: str | None, options: dict[str, Any]) -> Iterator[Table]:
        with self._using(engine := DuckDBEngine()):
            table = read_into(engine, file, "data", **options)
            # No SQL here is a user's. Even so, from now on DuckDB can reach this task's files and no others.
            engine.connection.execute("SET allowed_paths = ?", [[file]])
            engine.connection.execute("SET allowed_directories = ?", [[folder] if folder else []])
            engine.connection.execute("SET enable_external_access = false")
            yield table

    @contextmanager
    def _table(self, origin: t.Origin, folder: str | None = None) -> Iterator[Table]:
        if origin.kind == "upload":
            with self._file(origin.location, folder, {}) as table:
                yield table
        elif origin.kind == "example":
            with self._using((table := example()).engine):
                yield table
        elif origin.table is None:
            raise ParameterError("Choose one of the database's tables.")
        else:
            with self._using(connect(origin.location).engine) as engine:
                # Spark would take a name such as csv.`/path` for a file on its own machine.
                if origin.kind == "spark" and origin.table not in (known := engine.tables()):
                    raise EngineError(
                        f"There is no table {origin.table!r}. {did_you_mean(origin.table, known)}"
                    )
                yield Database(engine).table(origin.table)

    def _ingest(self, task: t.Ingest) -> dict[str, Any]:
        with self._file(task.file, task.folder, task.options) as table:
            limits.check(len(table.schema), limits.COLUMNS, "columns", "Save fewer of them.")
            table.write(Path(task.folder, t.TABLE))
            return {"rows": table.count(), "notes": table.notes}

    def _columns(self, origin: t.Origin) -> dict[str, Any]:
        with self._table(origin) as table:
            rows = _first_rows(table) if origin.rows_may_leave else None
            columns = [
                {"name": name, "kind": kind, "preview": None if rows is None else [row[i] for row in rows]}
                for i, (name, kind) in enumerate(table.schema.items())
            ]
            size = table.count() if table.engine.embedded else table.engine.estimate_rows(table.relation)
        return {"estimated_rows": size, "rows_may_leave": origin.rows_may_leave, "columns": columns}

    def _suggest(self, process: t.Process, prices: Prices) -> dict[str, Any]:
        model, spec = algorithm_named(process.algorithm).from_options(process.options)
        with self._table(process.origin) as table:
            if process.key:
                table.column(process.key)
            suggestion = model.suggest_spec(
                table, spec.resolved(table), prices=prices, allow_rows_out=process.origin.rows_may_leave
            )
        # Folds share one pass where a summary is all that the model needs. Otherwise each is a fit.
        fits = 1 + (0 if process.cv is None else 1 if model.from_summary else process.cv)

        def in_all(figure: float | None) -> float | None:
            return fits * figure if figure is not None and math.isfinite(figure) else None

        options = [
            {"mode": option.mode, "obstacle": option.obstacle}
            | {name: in_all(getattr(option, name)) for name in ("seconds", "bytes_out", "cost")}
            for option in suggestion.options
        ]
        return {"best": suggestion.best, "rows": int(suggestion.rows), "options": options}

    def _fit(self, task: t.Fit) -> float:
        process, started = task.process, time.perf_counter()
        model, spec = algorithm_named(process.algorithm).from_options(process.options)
        validation = process.test_size, process.cv, process.key, process.split_seed
        with self._table(process.origin) as table:
            fitted, measures = fit_and_validate(model, table, spec, task.mode, *validation)
        seconds = time.perf_counter() - started
        progress.report("Drawing the report")
        parts = validated_report(fitted, measures)
        parts[0][1].extend(Note(f"Note: {note}.") for note in table.notes)
        result = {
            "run": to_plain(fitted.run_),
            "outputs": sorted(model.offers - {"reconstruction"}),
            **measures,
        }
        fitted.save(Path(task.folder, t.MODEL))
        _write_result(task.folder, result, parts)
        return seconds

    def _score(self, task: t.Score) -> float:
        started, model = time.perf_counter(), _model(task.model)
        progress.report("Scoring")
        with self._table(task.origin, task.folder) as table:
            scored = model.predict(table, task.keep, **dict.fromkeys(task.outputs, True))
            if task.into is None:
                scored.write(Path(task.folder, file := f"{t.SCORES}.{task.format}"))
                result: dict[str, Any] = {"file": file}
            elif table_named(task.into, table.engine.dialect).name == getattr(
                table.relation.table, "name", None
            ):
                raise ParameterError("The scores cannot take the name of the table that they are made from.")
            else:
                scored = scored.save(task.into, task.replace)
                result = {"table": task.into}
            seconds = time.perf_counter() - started
            result["rows"] = table.count()
            facts = {"Rows scored": result["rows"], "Written to": task.into or result["file"]}
            sections: list[Section] = [Facts(facts)]
            if task.origin.rows_may_leave:
                sections.append(Grid("The first rows", scored.columns, _first_rows(scored)))
        _write_result(task.folder, result, [(f"Scores from {model.heading}", sections)])
        return seconds


def _model(path: str) -> Predictor:
    return load_model(documents.read(path), "The model")


def _first_rows(table: Table) -> list[list[str | None]]:
    def shown(value: object) -> str | None:
        text = f"{value:.10g}" if isinstance(value, float) else str(value)
        return None if value is None else text[:PREVIEW_CHARACTERS] + "…" * (len(text) > PREVIEW_CHARACTERS)

    return [[shown(value) for value in row] for row in table.limit(PREVIEW_ROWS).rows()]


def _write_result(folder: str, result: dict[str, Any], parts: Sequence[tuple[str, list[Section]]]) -> None:
    write_text(Path(folder, t.REPORT), "\n".join(to_fragment(*part) for part in parts), replace=False)
    write_text(Path(folder, t.RESULT), to_json(result).decode(), replace=False)
