"""Models kept in the user's own database, one row each in the table `insitu_models` of a schema."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import msgspec
from sqlglot import exp

from insitu import documents
from insitu.engines.engine import Engine
from insitu.errors import EngineError, InsituError, ParameterError, did_you_mean
from insitu.language.constants import Column, constant_table
from insitu.language.flavours import flavour_of
from insitu.language.script import statements
from insitu.language.tokens import Name, Reader, tokenize
from insitu.sql import build as b
from insitu.sql.build import Sql
from insitu.sql.relation import Relation
from insitu.tables.table import Table

if TYPE_CHECKING:
    from insitu.algorithms.predictor import Predictor

TABLE = "insitu_models"
COLUMNS = {
    "name": exp.DType.TEXT,
    "algorithm": exp.DType.TEXT,
    "target": exp.DType.TEXT,
    "rows_used": exp.DType.BIGINT,
    "created_utc": exp.DType.TIMESTAMP,
    "format_version": exp.DType.INT,
    "model": exp.DType.TEXT,
}
LISTED = ("name", "algorithm", "target", "rows_used", "created_utc")


def read_model_name(reader: Reader) -> Name:
    """`margin` or `sales.margin`. Unless it is quoted, a model's name is in lower case on every engine."""
    parts = reader.dotted("the name of a model")
    *schema, own = (part.name(reader.statement.dialect) for part in parts)
    return *schema, own.lower() if parts[-1].kind == "word" else own


def locate(engine: Engine, text: str) -> tuple["Catalogue", str]:
    """The catalogue that a name from Python belongs to, and the model's name there.

    It is read as in SQL, unless a model has just that name. Any other text is one name, as written.
    """
    name = _model_named(engine, text)
    if name != (text,) and (own := Catalogue(engine)).holds(text):
        return own, text
    return Catalogue(engine, name[:-1]), name[-1]


def _model_named(engine: Engine, text: str) -> Name:
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        raise ParameterError(f"A model's name must be some text, not {text!r:.60}.")
    try:
        found = statements(text, engine.dialect)
        if [statement.text for statement in found] == [text.strip()]:
            reader = Reader(found[0], tokenize(found[0]), len(found[0].text))
            name = read_model_name(reader)
            reader.finish()
            return name
    except InsituError:
        pass
    return (text,)


class Catalogue:
    """The models of one schema: by default, the one in which the caller's tables are made."""

    def __init__(self, engine: Engine, schema: Name = ()) -> None:
        self.engine, self.flavour = engine, flavour_of(engine.dialect)
        schema = schema or engine.fetch(b.select([b.call("CURRENT_SCHEMA")]))[0]
        if schema[0] is None:
            raise EngineError("No schema on the search path exists, so there is nowhere to keep models.")
        self.table = b.table(*schema, TABLE)

    def listing(self) -> Table:
        query = self._constant(dict.fromkeys(LISTED, ()))
        if self.engine.exists(self.table):
            query = b.select(map(b.column, LISTED), self.table).order_by(b.column("name"), copy=False)
        return Table(self.engine, Relation(self.engine.render(query)))

    def names(self) -> list[str]:
        return [str(row[0]) for row in self.listing().rows()]

    def load(self, name: str) -> "Predictor":
        from insitu.algorithms.storage import load_model

        found = self._find(name, "model")
        if not found:
            raise self._absence(name)
        return load_model(found[0], f"The model {name!r}")

    def check_vacant(self, name: str) -> None:
        if self.holds(name):
            raise ParameterError(
                f"The model {name!r} already exists. "
                "To overwrite it, use CREATE OR REPLACE MODEL, or in Python, replace=True."
            )

    def holds(self, name: str) -> bool:
        return bool(self._find(name, "name"))

    def save(self, name: str, model: "Predictor", replace: bool = False) -> None:
        from insitu.algorithms.predictor import Predictor

        if not isinstance(model, Predictor):
            raise ParameterError(f"Only a fitted model can be saved here, not a {type(model).__name__}.")
        document, target = model.to_dict(), model.design_.target
        values = (
            name,
            document["algorithm"],
            target and target.name,
            model.run_.rows_used,
            datetime.now(UTC).replace(microsecond=0, tzinfo=None),
            documents.FORMAT_VERSION,
            msgspec.json.encode(document).decode(),
        )
        row = self._constant({column: [value] for column, value in zip(COLUMNS, values, strict=True)})
        with self.engine.transaction():
            if not replace:
                self.check_vacant(name)
            self._create()
            self._rewrite(name if replace and self.holds(name) else None, row)

    def drop(self, name: str) -> None:
        with self.engine.transaction():
            if not self.holds(name):
                raise self._absence(name)
            self._rewrite(name, None)

    def _create(self) -> None:
        if self.engine.exists(self.table):
            return
        parts: list[Sql] = [
            exp.ColumnDef(this=b.identifier(name), kind=exp.DataType(this=to)) for name, to in COLUMNS.items()
        ]
        if self.flavour.transactional:
            parts.append(exp.PrimaryKey(expressions=[b.identifier("name")]))
        definition = exp.Schema(this=self.table, expressions=parts)
        self.engine.fetch(exp.Create(this=definition, kind="TABLE", exists=True))

    def _rewrite(self, without: str | None, row: Sql | None) -> None:
        if without is not None and not self.flavour.transactional:
            others = b.select([exp.Star()], self.table, b.unequal(b.column("name"), b.text(without)))
            self.engine.create_table(
                self.table, b.union_all([others, row] if row else [others]), replace=True
            )
            return
        if without is not None:
            self.engine.fetch(exp.Delete(this=self.table, where=exp.Where(this=_is_named(without))))
        if row:
            self.engine.fetch(exp.Insert(this=self.table, expression=row))

    def _constant(self, columns: Mapping[str, Sequence[object]]) -> Sql:
        return constant_table(
            self.engine.dialect, [Column(name, values, COLUMNS[name]) for name, values in columns.items()]
        )

    def _find(self, name: str, column: str) -> list[str]:
        if not self.engine.exists(self.table):
            return []
        return [
            value for (value,) in self.engine.fetch(b.select([b.column(column)], self.table, _is_named(name)))
        ]

    def _absence(self, name: str) -> ParameterError:
        hint = did_you_mean(name, self.names()) or "Make one with CREATE MODEL."
        return ParameterError(f"There is no model {name!r}. {hint}")


def _is_named(name: str) -> Sql:
    return b.equal(b.column("name"), b.text(name))
