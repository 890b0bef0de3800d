"""The service's parts, put together over one data directory."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy.orm import sessionmaker

from insitu.errors import FileError
from insitu.service import schemas as s
from insitu.service.accounts import Accounts
from insitu.service.jobs import Jobs
from insitu.service.keys import Keys
from insitu.service.processes import Inspectors
from insitu.service.rules import Rules
from insitu.service.scheduler import Scheduler
from insitu.service.settings import Settings
from insitu.service.sources import Sources
from insitu.service.store import Job, User, open_store


@dataclass(frozen=True)
class Service:
    settings: Settings
    keys: Keys
    accounts: Accounts
    rules: Rules
    sources: Sources
    jobs: Jobs

    def change_user(self, admin: User, id: str, sent: s.UserChange) -> s.UserInfo:
        """A disabled user's jobs stop too."""
        user = self.accounts.change_user(admin, id, sent)
        if user.is_disabled:
            self.jobs.scheduler.cancel(Job.owner_id == user.id)
        return user


@contextmanager
def running(settings: Settings) -> Iterator[Service]:
    with ExitStack() as stack:
        stack.enter_context(_sole_use(settings))
        engine: sa.Engine = open_store(settings)
        stack.callback(engine.dispose)
        store, keys = sessionmaker(engine, expire_on_commit=False), Keys(settings.data_dir / "secret.key")
        rules, inspectors, scheduler = Rules(store), Inspectors(settings), Scheduler(settings, store)
        sources = Sources(settings, store, keys, rules, inspectors)
        jobs = Jobs(sources, scheduler)
        stack.callback(inspectors.close)
        stack.callback(scheduler.close)
        inspectors.start()
        scheduler.start(jobs.task_for)
        yield Service(settings, keys, Accounts(store), rules, sources, jobs)


@contextmanager
def _sole_use(settings: Settings) -> Iterator[None]:
    """The lock goes with its process, so whoever holds it knows that no job is really running."""
    try:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (settings.data_dir / "lock").open("w")
    except OSError as error:
        raise FileError(f"Cannot use {settings.data_dir} as the data directory: {error.strerror}.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FileError(f"Another insitu service is using {settings.data_dir}.") from None
        # The directory may be one that the operator keeps other things in, so nothing else is touched.
        shutil.rmtree(settings.scratch, ignore_errors=True)
        for folder in (settings.scratch, settings.uploads, settings.results):
            folder.mkdir(mode=0o700, exist_ok=True)
        yield
