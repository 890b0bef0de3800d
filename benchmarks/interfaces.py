"""Each feature as users call it: from Python, in SQL, from the command line, and through REST."""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.data import Stored
from insitu.algorithms.registry import algorithm_named

Calls = dict[str, Callable[[], Any]]
"""By interface. One that does not offer the feature is absent."""


@dataclass
class Site:
    """One table, as each interface reaches it."""

    stored: Stored
    source: str
    """What the command line is given."""
    api: Any
    in_service: dict[str, str]
    folder: Path

    def command(self, *arguments: object) -> Callable[[], Any]:
        command = [sys.executable, "-m", "insitu", *map(str, arguments)]
        return partial(subprocess.run, command, check=True, capture_output=True)

    @property
    def on_table(self) -> list[str]:
        return [self.source, "--table", self.stored.name]

    def describe(self) -> Calls:
        return {
            "Python": lambda: self.stored.table.describe(),
            "CLI": self.command("describe", *self.on_table),
        }

    def mate(self, columns: list[str]) -> Calls:
        schema, names = self.stored.table.schema, ", ".join(columns)
        conditions = ", ".join(
            name if schema[name] == "text" else f"{name} > 0 AS {name}" for name in columns
        )
        query = (
            f"SELECT {names}, label, count(*), Entro(*), Gain(*) FROM (SELECT {conditions}, label FROM "
            f"{self.stored.name}) s MATE BY {names} WITH label GROUP BY {names}, label"
        )
        return {
            "SQL": lambda: self.stored.database.sql(query).to_arrow(),
            "CLI": self.command("sql", self.source, query),
        }


class Fitted:
    """One algorithm at a site. Each interface scores with the model that it has fitted."""

    def __init__(self, site: Site, algorithm: str, options: dict[str, Any]) -> None:
        self.site, self.algorithm, self.options = site, algorithm, options
        self.model, self.spec = algorithm_named(algorithm).from_options(options)
        self.database, self.table, self.file = (
            site.stored.database,
            site.stored.name,
            site.folder / "model.json",
        )
        self.job = ""

    def fit(self) -> Calls:
        site, given = self.site, self.options.items()
        listed = ", ".join(f"{name} = {json.dumps(value).replace(chr(34), chr(39))}" for name, value in given)
        statement = (
            f"CREATE OR REPLACE MODEL m USING '{self.algorithm}' ({listed}) AS SELECT * FROM {self.table}"
        )
        flags = [f"--{n.replace('_', '-')}={','.join(v) if isinstance(v, list) else v}" for n, v in given]

        def submit() -> None:
            self.job = site.api.submit(**site.in_service, algorithm=self.algorithm, options=self.options)
            site.api.finished(self.job)

        return {
            "Python": lambda: self.model.fit_spec(site.stored.table, self.spec),
            "SQL": lambda: self.database.sql(statement),
            "CLI": site.command("fit", self.algorithm, *site.on_table, *flags, "-o", self.file, "--replace"),
            "REST": submit,
        }

    def predict(self) -> Calls:
        """The predictions reach the caller, as the peer's do: in memory, or as a Parquet file."""
        site, query = self.site, f"SELECT * FROM PREDICT(m, {self.table}, keep = [])"

        def score() -> None:
            sent = site.in_service | {"keep": [], "format": "parquet"}
            id = site.api.finished(site.api.ok("POST", f"/jobs/{self.job}/score", json=sent)["id"])["id"]
            site.api.get(f"/api/jobs/{id}/files/scores").raise_for_status()
            site.api.ok("DELETE", f"/jobs/{id}")

        output = "--keep=", "-o", site.folder / "scores.parquet", "--replace"
        return {
            "Python": lambda: self.model.predict(site.stored.table, keep=[]).to_arrow(),
            "SQL": lambda: self.database.sql(query).to_arrow(),
            "CLI": site.command("predict", self.file, *site.on_table, *output),
            "REST": score,
        }

    def evaluate(self) -> Calls:
        return {
            "Python": lambda: self.model.evaluate(self.site.stored.table),
            "SQL": lambda: self.database.sql(f"SELECT * FROM EVALUATE(m, {self.table})").rows(),
            "CLI": self.site.command("evaluate", self.file, *self.site.on_table),
        }

    def report(self) -> Calls:
        site = self.site
        return {
            "Python": self.model.to_html,
            "SQL": lambda: self.database.sql("DESCRIBE MODEL m").rows(),
            "CLI": site.command("show", self.file, "--html", site.folder / "report.html", "--replace"),
            "REST": lambda: site.api.get(f"/api/jobs/{self.job}/files/report").raise_for_status(),
        }
