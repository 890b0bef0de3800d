"""What a statement gave."""

from dataclasses import dataclass

from insitu.engines.engine import Engine
from insitu.sql.build import Sql
from insitu.sql.relation import Relation
from insitu.tables.table import Table


@dataclass(frozen=True)
class Outcome:
    engine: Engine
    rows: Table | None = None
    done: str = ""
    """What was written, in a sentence."""
    is_stored: bool = False
    """Whether `rows` is the table that was made, which nobody has asked to see."""
    is_text: bool = False
    """Whether the last column of `rows` holds lines whose layout matters: a plan, or SQL."""

    @classmethod
    def of(cls, engine: Engine, query: Sql, is_text: bool = False) -> "Outcome":
        return cls(engine, Table(engine, Relation(engine.render(query))), is_text=is_text)

    @property
    def table(self) -> Table:
        """The rows; or if there are none, one row that says what was done."""
        if self.rows is not None:
            return self.rows
        from insitu.language.constants import constant_rows

        query = constant_rows(self.engine.dialect, ["status"], [[self.done or "Done."]])
        return Table(self.engine, Relation(self.engine.render(query)))
