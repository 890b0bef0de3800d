"""Where users' tables are: their saved connections, their uploads, and the example."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import sqlalchemy as sa

from insitu import limits
from insitu.errors import ParameterError
from insitu.service import schemas as s
from insitu.service import tasks as t
from insitu.service.errors import TooLarge
from insitu.service.keys import Keys
from insitu.service.processes import Inspectors, scratch_folder
from insitu.service.rules import Rules
from insitu.service.settings import MB, SAVED_ITEMS, Settings, address
from insitu.service.store import Job, Source, Store, User, count, find, new_id

EXAMPLE = s.SourceInfo(
    id="example",
    kind="example",
    name="Example: homes",
    rows=2_000,
    notes=["synthetic: the homes are made up"],
)
# A session is let in by the password that its user saved, and by nothing that belongs to the service:
# not its password file, certificate or Kerberos ticket, nor a server's trust in its address or account.
_OWN_CREDENTIALS_ONLY = {
    "require_auth": "scram-sha-256,md5,password",
    "passfile": os.devnull + "/none",
    "sslcertmode": "disable",
    "gssencmode": "disable",
}


class Sources:
    def __init__(
        self, settings: Settings, store: Store, keys: Keys, rules: Rules, inspectors: Inspectors
    ) -> None:
        self.settings, self.store, self.keys = settings, store, keys
        self.rules, self.inspectors = rules, inspectors

    def of(self, user: User) -> list[s.SourceInfo]:
        query = sa.select(Source).filter_by(owner_id=user.id).order_by(Source.created.desc())
        with self.store() as db:
            return [*map(s.SourceInfo.model_validate, db.scalars(query)), EXAMPLE]

    def get(self, user: User, id: str) -> s.SourceInfo:
        return EXAMPLE if id == EXAMPLE.id else s.SourceInfo.model_validate(self._own(user, id))

    def _own(self, user: User, id: str) -> Source:
        with self.store() as db:
            return find(db, Source, id, Source.owner_id == user.id)

    def origin(self, user: User, id: str, table: str | None = None) -> t.Origin:
        """How a worker is to reach a user's table, under the rules as they stand now."""
        if id == EXAMPLE.id:
            return t.Origin("example")
        source = self._own(user, id)
        if source.kind == "upload":
            return t.Origin("upload", str(self.file(id)))
        return self._database(source, table)

    def _database(self, source: Source, table: str | None) -> t.Origin:
        host = self.rules.listed(source.host or "", source.port or 0)
        password = self.keys.unseal(source.sealed_password or "")
        user, password, database = (
            quote(part or "", safe="") for part in (source.user, password, source.database)
        )
        place = address(host.host, host.port)
        if host.kind == "spark":
            named = {"user_id": user or "insitu", "token": password}
            url = f"sc://{place}/" + "".join(f";{name}={value}" for name, value in named.items() if value)
        elif user and password and database:
            url = f"postgresql://{user}:{password}@{place}/{database}?{urlencode(_OWN_CREDENTIALS_ONLY)}"
        else:
            raise ParameterError("A connection to PostgreSQL needs a database, a user and a password.")
        return t.Origin(host.kind, url, table, host.rows_may_leave)

    def save_connection(self, user: User, sent: s.NewConnection, id: str | None = None) -> s.SourceInfo:
        """Add a connection, or change the one with that id. It is tried first."""
        if id is None:
            self._check_count(user)
        elif self._own(user, id).kind == "upload":
            raise ParameterError("This source is an upload, not a connection.")
        source = Source(
            id=id or new_id(),
            owner_id=user.id,
            kind=self.rules.listed(sent.host, sent.port).kind,
            sealed_password=self.keys.seal(sent.password),
            **sent.model_dump(exclude={"password"}),
        )
        self.inspectors.run(user.id, t.ListTables(self._database(source, None)))
        with self.store.begin() as db:
            source = db.merge(source)
        return s.SourceInfo.model_validate(source)

    def file(self, id: str) -> Path:
        return self.settings.uploads / f"{id}.parquet"

    def check_room(self, user: User) -> None:
        """Before an upload is taken in."""
        self._check_count(user)
        self.check_storage(user)

    @contextmanager
    def receiving(self, name: str) -> Iterator[Path]:
        """Where to write an upload. The user's name for it is only for the reader's messages."""
        with scratch_folder(self.settings) as folder:
            yield folder / (re.sub(r"[^\w. -]", "_", name).strip(". ")[-50:] or "upload")

    def add_upload(self, user: User, name: str, file: Path, options: dict[str, Any]) -> s.SourceInfo:
        with scratch_folder(self.settings) as folder:
            task = t.Ingest(str(file), options, str(folder))
            found = self.inspectors.run(user.id, task, self.settings.job_seconds)
            size = (folder / t.TABLE).stat().st_size
            self.check_storage(user, size)
            source = Source(id=new_id(), owner_id=user.id, kind="upload", name=name, bytes=size, **found)
            (folder / t.TABLE).rename(self.file(source.id))
        with self.store.begin() as db:
            db.add(source)
        return s.SourceInfo.model_validate(source)

    def delete(self, user: User, id: str) -> None:
        """Finished jobs keep their results."""
        with self.store.begin() as db:
            db.delete(find(db, Source, id, Source.owner_id == user.id))
        self.file(id).unlink(missing_ok=True)

    def tables(self, user: User, id: str) -> list[str]:
        if not self.get(user, id).is_database:
            return []
        return list(self.inspectors.run(user.id, t.ListTables(self.origin(user, id))))

    def columns(self, user: User, id: str, table: str | None) -> s.TableInfo:
        return s.TableInfo(**self.inspectors.run(user.id, t.ListColumns(self.origin(user, id, table))))

    def stored_bytes(self, user: User) -> int:
        with self.store() as db:
            sums = (sa.select(sa.func.sum(kind.bytes)).filter_by(owner_id=user.id) for kind in (Source, Job))
            return sum(int(db.scalar(query) or 0) for query in sums)

    def check_storage(self, user: User, more: int = 0) -> None:
        if self.stored_bytes(user) + more > self.settings.storage_mb * MB:
            raise TooLarge(
                f"Your uploads and results may take {self.settings.storage_mb:,} MB in all. Delete some first."
            )

    def _check_count(self, user: User) -> None:
        with self.store() as db:
            saved = count(db, Source, Source.owner_id == user.id)
        limits.check(saved + 1, SAVED_ITEMS, "connections and uploads", "Delete some.")
