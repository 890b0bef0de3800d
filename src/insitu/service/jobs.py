"""What users do with jobs: ask where to run, submit, follow, share, and fetch results."""

import re
import shutil
import threading
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.orm import Session

from insitu.algorithms.registry import algorithm_named
from insitu.errors import EngineError, ParameterError, listing
from insitu.reports.blocks import printable
from insitu.service import schemas as s
from insitu.service import tasks as t
from insitu.service.errors import Conflict, Forbidden, NotFound, TooMany
from insitu.service.processes import TimedOut
from insitu.service.scheduler import Scheduler
from insitu.service.settings import ESTIMATE_SECONDS, INSPECTION_SECONDS
from insitu.service.sources import Sources
from insitu.service.store import Job, User, count, find, shares

ROWS_STAY = "Rows may not leave this host. An administrator can allow it."
_STORED = [name for name in s.JobInfo.model_fields if name != "owner" and hasattr(Job, name)]


class Jobs:
    def __init__(self, sources: Sources, scheduler: Scheduler) -> None:
        self.settings, self.store = sources.settings, sources.store
        self.sources, self.scheduler = sources, scheduler
        self._admitting = threading.Lock()

    def suggest(self, user: User, sent: s.Fitting, seconds: float = INSPECTION_SECONDS) -> s.SuggestionInfo:
        process, prices = self._process(user, sent), self.sources.rules.prices()
        task = t.Suggest(process, prices.model_dump(exclude={"currency"}))
        suggestion = s.SuggestionInfo(
            currency=prices.currency, **self.sources.inspectors.run(user.id, task, seconds)
        )
        for option in suggestion.options:
            if option.mode == "cloud" and not process.origin.rows_may_leave:
                option.obstacle = ROWS_STAY
        return suggestion

    def _process(self, user: User, sent: s.Fitting) -> t.Process:
        model, spec = algorithm_named(sent.algorithm).from_options(sent.options)
        if model.needs.target and spec.target is None:
            raise ParameterError(f"{model.title} needs a target: the column to predict.")
        origin = self.sources.origin(user, sent.source, sent.table)
        return t.Process(origin, **sent.model_dump(exclude={"source", "table", "mode"}))

    def submit(self, user: User, sent: s.Fitting) -> s.JobInfo:
        self._check_room(user)
        _check_mode(sent.mode, self._process(user, sent).origin)
        mode: str = sent.mode
        try:
            suggestion = self.suggest(user, sent, ESTIMATE_SECONDS)
        except TimedOut:
            estimate = None  # a slow view can still be mined
        else:
            mode = suggestion.best if mode == "auto" else mode
            chosen = next((one for one in suggestion.options if one.mode == mode), suggestion.options[0])
            if chosen.obstacle and self.sources.get(user, sent.source).is_database:
                raise EngineError(chosen.obstacle)
            estimate = chosen.seconds
        algorithm, target = algorithm_named(sent.algorithm), sent.options.get("target")
        title = f"{algorithm.title} of {target}" if algorithm.needs.target else algorithm.title
        job = Job(kind="fit", title=title, mode=mode, estimated_seconds=estimate, request=sent.model_dump())
        return self._enqueue(user, job, sent)

    def score(self, user: User, id: str, sent: s.Scoring) -> s.JobInfo:
        """Queue the scoring of one of the user's tables by a model that they can see."""
        self._scoring(user, id, sent, Path())
        title = f"Scores from {self.get(user, id).title}"
        return self._enqueue(
            user, Job(kind="score", title=title, request=sent.model_dump() | {"model": id}), sent
        )

    def _scoring(self, user: User, id: str, sent: s.Scoring, folder: Path) -> t.Score:
        model, origin = self.file(user, id, t.MODEL), self.sources.origin(user, sent.source, sent.table)
        if sent.into and origin.kind in ("upload", "example"):
            raise ParameterError("Only a database can take the scores as a table. Download them as a file.")
        if not sent.into and not origin.rows_may_leave:
            raise Forbidden(f"{ROWS_STAY} Name a table in the database for the scores.")
        return t.Score(str(model), origin, folder=str(folder), **sent.model_dump(exclude={"source", "table"}))

    def _enqueue(self, user: User, job: Job, sent: s.OnTable) -> s.JobInfo:
        source = self.sources.get(user, sent.source)
        job.owner_id, job.title = user.id, printable(job.title)[:200]
        job.data = printable(f"{source.name} / {sent.table}" if source.is_database else source.name)[:200]
        with self._admitting:
            self._check_room(user)
            with self.store.begin() as db:
                db.add(job)
        self.scheduler.wake()
        return self.get(user, job.id)

    def _check_room(self, user: User) -> None:
        self.sources.check_storage(user)
        with self.store() as db:
            if count(db, Job, Job.state == "queued", Job.owner_id == user.id) >= self.settings.queue_per_user:
                raise TooMany(f"You have {self.settings.queue_per_user:,} jobs queued, which is the limit.")
            if count(db, Job, Job.state == "queued") >= self.settings.queue:
                raise TooMany(f"The queue is full, at {self.settings.queue:,} jobs. Try again later.")

    def task_for(self, id: str, folder: Path) -> t.Task:
        """Every permission is checked again as a job starts, since it may have been withdrawn meanwhile."""
        with self.store() as db:
            job: Any = find(db, Job, id)
            request = dict(job.request)
        self.sources.check_storage(job.owner)
        try:
            if job.kind == "score":
                return self._scoring(job.owner, request.pop("model"), s.Scoring(**request), folder)
            process = self._process(job.owner, s.Fitting(**request))
        except NotFound:
            raise NotFound("Its source or its model was deleted before it started.") from None
        _check_mode(job.mode, process.origin)
        return t.Fit(process, job.mode, str(folder))

    def of(
        self, user: User, state: s.State | None = None, limit: int = 50, offset: int = 0
    ) -> list[s.JobInfo]:
        """The user's jobs and those shared with them, newest first."""
        query = _INFO.where(_visible(user), sa.true() if state is None else Job.state == state)
        return self._described(query.order_by(Job.created.desc()).limit(limit).offset(offset))

    def get(self, user: User, id: str) -> s.JobInfo:
        if re.fullmatch(r"\w+", id) and (found := self._described(_INFO.where(Job.id == id, _visible(user)))):
            return found[0]
        raise NotFound("There is no such job.")

    def _described(self, query: sa.Select[Any]) -> list[s.JobInfo]:
        with self.store() as db:
            jobs = [s.JobInfo(**row) for row in db.execute(query).mappings()]
        queue = self.scheduler.queue() if any(job.state == "queued" for job in jobs) else []
        positions = {job.id: position for position, job in enumerate(queue, 1)}
        for job in jobs:
            if job.state == "queued":
                job.position = positions.get(job.id, 1)
            elif job.state == "finished":
                job.percent = 100
            elif job.state == "running" and (live := self.scheduler.live.get(job.id)):
                job.stage, job.percent, job.seconds = live.doing, live.percent(), live.seconds
        return jobs

    def detail(self, user: User, id: str) -> s.JobDetail:
        info, request, readers = self.get(user, id), None, None
        if info.owner == user.name:
            with self.store() as db:
                job = find(db, Job, id)
                request, readers = job.request, [reader.name for reader in job.readers]
        result = msgspec.json.decode(self.read(user, id, t.RESULT)) if info.state == "finished" else None
        return s.JobDetail(**dict(info), request=request, shared_with=readers, result=result)

    def file(self, user: User, id: str, pattern: str) -> Path:
        if (state := self.get(user, id).state) != "finished":
            raise Conflict(f"The job has no result: it is {state}.")
        for path in (self.settings.results / id).glob(pattern):
            return path
        raise NotFound("This job has no such result.")

    def read(self, user: User, id: str, name: str) -> str:
        try:
            return self.file(user, id, name).read_text(encoding="utf-8")
        except FileNotFoundError:
            raise NotFound("The job has just been deleted.") from None

    def sql(self, user: User, id: str, dialect: s.SqlDialect, table: str) -> str:
        task = t.WriteSql(str(self.file(user, id, t.MODEL)), dialect, table)
        return str(self.sources.inspectors.run(user.id, task))

    def cancel(self, user: User, id: str) -> s.JobInfo:
        with self.store() as db:
            _own(db, user, id)
        self.scheduler.cancel(Job.id == id)
        return self.get(user, id)

    def rerun(self, user: User, id: str) -> s.JobInfo:
        """A new job with the same request."""
        with self.store() as db:
            request = dict(_own(db, user, id).request)
        if model := request.pop("model", None):
            return self.score(user, model, s.Scoring(**request))
        return self.submit(user, s.Fitting(**request))

    def delete(self, user: User, id: str) -> None:
        self.cancel(user, id)
        with self.store.begin() as db:
            db.execute(sa.delete(Job).filter_by(id=id))
        shutil.rmtree(self.settings.results / id, ignore_errors=True)

    def share(self, user: User, id: str, sent: s.Sharing) -> s.JobDetail:
        with self._admitting, self.store.begin() as db:
            job = _own(db, user, id)
            if job.state != "finished":
                raise Conflict("Only a finished job can be shared.")
            readers = list(db.scalars(sa.select(User).where(User.name.in_(sent.users))))
            if unknown := set(sent.users) - {reader.name for reader in readers}:
                raise ParameterError(f"There is no user named {listing(sorted(unknown))}.")
            job.readers = [reader for reader in readers if reader.id != user.id]
        return self.detail(user, id)


_INFO = sa.select(*(getattr(Job, name) for name in _STORED), User.name.label("owner")).join(Job.owner)


def _visible(user: User) -> sa.ColumnElement[bool]:
    return (Job.owner_id == user.id) | Job.id.in_(
        sa.select(shares.c.job_id).where(shares.c.user_id == user.id)
    )


def _own(db: Session, user: User, id: str) -> Job:
    job = find(db, Job, id, _visible(user))
    if job.owner_id != user.id:
        raise Forbidden(f"Only its owner, {job.owner.name}, can do this to a job.")
    return job


def _check_mode(mode: str, origin: t.Origin) -> None:
    if mode == "cloud" and not origin.rows_may_leave:
        raise Forbidden(f"Cloud mode copies rows out. {ROWS_STAY}")
