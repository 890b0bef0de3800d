"""The service's own tables, in SQLite or PostgreSQL. Times are seconds since the epoch."""

import re
import secrets
import time
from pathlib import Path
from typing import Any, ClassVar, TypeAlias, TypeVar

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship, sessionmaker

from insitu.errors import EngineError, ParameterError, needing_extra
from insitu.service.errors import NotFound
from insitu.service.settings import Settings

Store: TypeAlias = sessionmaker[Session]


def new_id() -> str:
    return secrets.token_hex(8)


class Base(DeclarativeBase):
    type_annotation_map: ClassVar = {
        str: sa.Text,
        int: sa.BigInteger,
        float: sa.Double,
        dict[str, Any]: sa.JSON,
        list[str]: sa.JSON,
    }


class Row(Base):
    __abstract__ = True
    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    created: Mapped[float] = mapped_column(default=time.time)


class Owned(Row):
    __abstract__ = True
    owner_id: Mapped[str] = mapped_column(sa.ForeignKey("users.id"), index=True)


class User(Row):
    __tablename__ = "users"
    name: Mapped[str] = mapped_column(unique=True)
    password_hash: Mapped[str]
    is_admin: Mapped[bool] = mapped_column(default=False)
    is_disabled: Mapped[bool] = mapped_column(default=False)


class Token(Owned):
    """A browser's session, or a personal token, which has a name and does not expire."""

    __tablename__ = "tokens"
    digest: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str | None]
    expires: Mapped[float | None]
    last_used: Mapped[float | None]
    owner: Mapped[User] = relationship(lazy="joined", innerjoin=True)


class Host(Row):
    __tablename__ = "hosts"
    __table_args__ = (sa.UniqueConstraint("host", "port"),)
    kind: Mapped[str]
    host: Mapped[str]
    port: Mapped[int]
    rows_may_leave: Mapped[bool]


class Source(Owned):
    """A saved connection, or an upload."""

    __tablename__ = "sources"
    kind: Mapped[str]
    name: Mapped[str]
    host: Mapped[str | None]
    port: Mapped[int | None]
    database: Mapped[str | None]
    user: Mapped[str | None]
    sealed_password: Mapped[str | None]
    rows: Mapped[int | None]
    bytes: Mapped[int] = mapped_column(default=0)
    notes: Mapped[list[str]] = mapped_column(default=list)


shares = sa.Table(
    "shares",
    Base.metadata,
    sa.Column("job_id", sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("user_id", sa.ForeignKey("users.id"), primary_key=True, index=True),
)


class Job(Owned):
    __tablename__ = "jobs"
    kind: Mapped[str]
    title: Mapped[str]
    data: Mapped[str]
    """What the table was called at the time."""
    request: Mapped[dict[str, Any]] = mapped_column(deferred=True)
    mode: Mapped[str | None]
    estimated_seconds: Mapped[float | None]
    state: Mapped[str] = mapped_column(default="queued", index=True)
    attempts: Mapped[int] = mapped_column(default=0)
    crashes: Mapped[int] = mapped_column(default=0)
    started: Mapped[float | None]
    ended: Mapped[float | None]
    seconds: Mapped[float | None]
    bytes: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None]
    owner: Mapped[User] = relationship(lazy="joined", innerjoin=True)
    readers: Mapped[list[User]] = relationship(secondary=shares, order_by=User.name)


class Preference(Base):
    __tablename__ = "preferences"
    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[dict[str, Any]]


R = TypeVar("R", bound=Row)


def find(db: Session, kind: type[R], id: str, *conditions: sa.ColumnElement[bool]) -> R:
    """The row with that id, if it meets the conditions."""
    query = sa.select(kind).where(kind.id == id, *conditions)
    # PostgreSQL would refuse to compare some text, such as NUL.
    if re.fullmatch("[0-9a-f]{16}", id) and (row := db.scalar(query)):
        return row
    raise NotFound(f"There is no such {kind.__name__.lower()}.")


def count(db: Session, kind: type[Row], *conditions: sa.ColumnElement[bool]) -> int:
    return db.scalar(sa.select(sa.func.count(kind.id)).where(*conditions)) or 0


def open_store(settings: Settings) -> sa.Engine:
    """Connect, and bring the tables up to date."""
    engine = _postgres(settings.store) if settings.store else _sqlite(settings.data_dir / "service.sqlite")
    config = Config()
    config.set_main_option("script_location", "insitu.service:migrations")
    try:
        with engine.begin() as connection:
            if not settings.store:
                connection.exec_driver_sql("BEGIN")  # SQLite's driver would commit each table by itself
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    except sa.exc.DBAPIError as error:
        raise EngineError(f"Cannot open the service's store: {str(error.orig).splitlines()[0]}") from None
    except CommandError:
        raise EngineError("The service's store was written by a later insitu. Upgrade insitu.") from None
    return engine


def _sqlite(path: Path) -> sa.Engine:
    path.touch(mode=0o600)
    url = sa.URL.create("sqlite", database=str(path))
    engine = sa.create_engine(url, connect_args={"timeout": 30}, pool_size=20, hide_parameters=True)

    @sa.event.listens_for(engine, "connect")
    def prepare(connection: Any, _: object) -> None:
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON")

    return engine


def _postgres(url: str) -> sa.Engine:
    if not url.startswith(("postgresql://", "postgres://")):
        raise ParameterError("The store must be a URL of the form postgresql://user:password@host/database.")
    with needing_extra("postgres"):
        import psycopg
    return sa.create_engine(
        "postgresql+psycopg://",
        creator=lambda: psycopg.connect(url),
        pool_pre_ping=True,
        hide_parameters=True,
    )
