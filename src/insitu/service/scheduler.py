"""Running queued jobs.

The store is the queue. A job moves from one state to the next by a single UPDATE that names the state it
must be in, and its files are moved into place before that. So however a process dies, the job either has
finished, once, or will run again.
"""

import logging
import shutil
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from insitu.errors import InsituError
from insitu.service import tasks as t
from insitu.service.policies import Waiting, in_order
from insitu.service.processes import Crashed, Interrupted, Worker, scratch_folder
from insitu.service.settings import Settings
from insitu.service.store import Job, Store

MOST_CRASHES = 5
"""A job that has outlived this many workers is taken to be what kills them."""
ACTIVE = ("queued", "running")

log = logging.getLogger("insitu.service")


@dataclass
class Live:
    """What is known of a running job, and is not worth storing."""

    estimate: float | None
    stage: str = "Starting"
    fraction: float | None = None
    is_cancelled: bool = False
    started: float = field(default_factory=time.monotonic)
    _stage_started: float = field(default_factory=time.monotonic)
    _stage_ends: float = 0
    _share: float = 0

    def watch(self, progress: t.Progress) -> None:
        now = time.monotonic()
        if progress.stage != self.stage:
            self.stage, self._stage_started, self._stage_ends = progress.stage, now, 0
        self.fraction = progress.fraction
        if progress.fraction:
            self._stage_ends = self._stage_started + (now - self._stage_started) / progress.fraction

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def doing(self) -> str:
        return f"{self.stage}: {self.fraction:.0%}" if self.fraction else self.stage

    def percent(self) -> int:
        """The time so far, over the estimate or the end that this stage's pace points to, whichever is later.

        Past 60% it slows towards 95%, since neither can tell whether more passes follow. It never goes back.
        """
        x = self.seconds / max(self.estimate or 10, self._stage_ends - self.started, 2)
        self._share = max(self._share, x if x < 0.6 else 0.95 - 0.35**2 / (x - 0.25))
        return int(100 * self._share)


class Scheduler:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.settings, self.store = settings, store
        self.live: dict[str, Live] = {}
        self._last_served: dict[str, float] = {}
        self._changed, self._closing = threading.Condition(), threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self, task_for: Callable[[str, Path], t.Task]) -> None:
        """`task_for` turns a job's id into a task that writes to a folder."""
        self._task_for = task_for
        self._move(Job.state == "running", state="queued", started=None)
        for _ in range(self.settings.workers):
            self._threads.append(thread := threading.Thread(target=self._serve, daemon=True))
            thread.start()

    def close(self) -> None:
        """Running jobs go back to the queue."""
        self._closing.set()
        self.wake()
        for thread in self._threads:
            thread.join()

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def queue(self) -> list[Waiting]:
        query = sa.select(*(getattr(Job, name) for name in Waiting._fields)).where(Job.state == "queued")
        with self.store() as db:
            waiting = [Waiting(*row) for row in db.execute(query)]
        return in_order(self.settings.policy, waiting, self._last_served)

    def cancel(self, which: sa.ColumnElement[bool]) -> None:
        with self._changed:
            for id in self._move(which & Job.state.in_(ACTIVE), state="cancelled", ended=time.time()):
                if live := self.live.get(id):
                    live.is_cancelled = True

    def _move(self, which: sa.ColumnElement[bool], **values: Any) -> list[str]:
        """Change the jobs that meet a condition, and say which did."""
        with self.store.begin() as db:
            return list(db.scalars(sa.update(Job).where(which).values(values).returning(Job.id)))

    def _serve(self) -> None:
        worker = Worker(self.settings, for_jobs=True)
        while not self._closing.is_set():
            try:
                worker.prepare(self._closing.is_set)
                if id := self._claim():
                    self._run(id, worker)
            except Exception as error:
                if not self._closing.is_set():
                    log.error(
                        "The scheduler will try again: %s", error, exc_info=not isinstance(error, Crashed)
                    )
                self._closing.wait(0.5)
        worker.close()

    def _claim(self) -> str | None:
        with self._changed:
            for job in self.queue():
                waits = (Job.id == job.id) & (Job.state == "queued")
                if self._move(waits, state="running", started=time.time(), attempts=Job.attempts + 1):
                    self._last_served[job.owner_id] = time.time()
                    self.live[job.id] = Live(job.estimated_seconds)
                    return job.id
            self._changed.wait(1)
        return None

    def _run(self, id: str, worker: Worker) -> None:
        live, kept = self.live[id], self.settings.results / id
        try:
            outcome = self._attempt(id, worker, live, kept)
        except Exception as error:
            if not isinstance(error, InsituError):
                log.exception("Job %s could not be run", id)
            outcome = self._after(error, live)
        if not self._record(id, outcome):
            shutil.rmtree(kept, ignore_errors=True)
        with self._changed:
            if self.live.get(id) is live:  # back in the queue, it may have been claimed again already
                del self.live[id]
            self._changed.notify_all()

    def _attempt(self, id: str, worker: Worker, live: Live, kept: Path) -> dict[str, Any]:
        with scratch_folder(self.settings) as folder:
            seconds = worker.run(
                self._task_for(id, folder),
                self.settings.job_seconds,
                lambda: live.is_cancelled or self._closing.is_set(),
                live.watch,
            )
            size = sum(file.stat().st_size for file in folder.iterdir())
            shutil.rmtree(kept, ignore_errors=True)  # an earlier attempt may have died just here
            folder.rename(kept)
        return {"state": "finished", "ended": time.time(), "seconds": seconds, "bytes": size}

    def _after(self, error: Exception, live: Live) -> dict[str, Any]:
        if isinstance(error, Interrupted):
            return {"state": "queued", "started": None}
        reason = str(error) if isinstance(error, InsituError) else "The service's log says what went wrong."
        failure = {"state": "failed", "ended": time.time(), "seconds": live.seconds, "error": reason}
        if not isinstance(error, Crashed):
            return failure
        is_hopeless = Job.crashes + 1 >= MOST_CRASHES
        again = {"state": "queued"}
        outcome = {
            name: sa.case((is_hopeless, value), else_=again.get(name)) for name, value in failure.items()
        }
        return outcome | {"crashes": Job.crashes + 1}

    def _record(self, id: str, outcome: dict[str, Any]) -> bool:
        """False if the job was cancelled or deleted meanwhile. An outcome waits for a store that is down."""
        while True:
            try:
                return bool(self._move((Job.id == id) & (Job.state == "running"), **outcome))
            except sa.exc.OperationalError as error:
                log.error("Cannot record the end of job %s yet: %s", id, error.orig)
                if self._closing.wait(1):
                    return True
