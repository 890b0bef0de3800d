"""The service's side of worker processes: starting them, holding them to their limits, and lending them out."""

import os
import queue
import shutil
import site
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import msgspec
import psutil

from insitu.errors import InsituError, LimitError
from insitu.reports.blocks import printable
from insitu.service import tasks as t
from insitu.service.errors import Fault, TooMany
from insitu.service.settings import INSPECTION_SECONDS, MB, Settings
from insitu.service.store import new_id

TICK_SECONDS = 0.05
GRACE_SECONDS = 1.5
"""How long a worker has to stop by itself before it is killed."""
START_SECONDS = 600
"""The very first start compiles kernels."""
INSPECTORS, WAITING_PER_USER = 4, 8
NICENESS = 3
"""Pages stay quick while jobs use every core."""
# All else is withheld, since libpq and Spark's client would take the service's credentials from it.
_INHERITED = (
    "PATH",
    "LANG",
    "LC_",
    "TZ",
    "PYTHON",
    "LD_LIBRARY_PATH",
    "NUMBA_",
    "OMP_",
    "OPENBLAS_",
    "SSL_CERT_",
)

_REPLIES = msgspec.json.Decoder(t.Reply)


class Crashed(Fault):
    def __init__(self) -> None:
        super().__init__("The worker process died.")


class TimedOut(LimitError):
    pass


class Interrupted(InsituError):
    pass


class Worker:
    """Use it from one thread at a time. It replaces its process whenever that has died."""

    def __init__(self, settings: Settings, for_jobs: bool) -> None:
        self.settings, self.for_jobs, self.memory = settings, for_jobs, settings.job_memory_mb * MB
        self._process: psutil.Popen | None = None
        self._is_ready = False

    def start(self) -> None:
        if self._process and self._process.poll() is None:
            return
        self.close()
        self._line, far_end = Pipe()
        self._home = self.settings.scratch / new_id()
        self._home.mkdir()
        environment = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
        environment |= {
            "HOME": str(self._home),
            "TMPDIR": str(self._home),
            "XDG_CACHE_HOME": str(self.settings.data_dir / "cache"),
            "PYTHONUSERBASE": site.getuserbase(),
        }
        arguments = far_end.fileno(), self.memory, self.settings.storage_mb * MB, int(self.for_jobs)
        with far_end:
            self._process = psutil.Popen(
                [sys.executable, "-P", "-m", "insitu.service.worker", *map(str, arguments)],
                pass_fds=[far_end.fileno()],
                stdin=subprocess.DEVNULL,
                cwd=self._home,
                env=environment,
                process_group=0,  # Ctrl-C is for the service, which stops its workers in good order
            )
        if self.for_jobs:
            with suppress(psutil.Error):
                self._process.nice(self._process.nice() + NICENESS)

    def prepare(self, stop: Callable[[], bool]) -> None:
        """Wait until there is a warm process."""
        self.start()
        deadline = time.monotonic() + START_SECONDS
        while not self._is_ready:
            if stop() or time.monotonic() > deadline:
                self.close()
                raise Interrupted("The worker did not start.")
            self._is_ready = self._receive() is not None

    def run(
        self,
        task: t.Task,
        seconds: float,
        stop: Callable[[], bool],
        watch: Callable[[t.Progress], None] | None = None,
    ) -> Any:
        self.prepare(stop)
        self._send(task)
        deadline = time.monotonic() + seconds
        while not isinstance(reply := self._receive(), t.Done | t.Failed):
            if reply and watch:
                watch(reply)
            if stop():
                self._halt(GRACE_SECONDS)
                raise Interrupted("The work was stopped.")
            if time.monotonic() > deadline:
                self._halt(GRACE_SECONDS)
                raise TimedOut(f"It was stopped at the service's time limit of {seconds:g} s.")
            if self._resident() > self.memory:
                self._halt(2 * TICK_SECONDS)
                self.close()
                raise LimitError(f"It was stopped at the service's memory limit of {self.memory // MB:,} MB.")
        if self._resident() > 0.75 * self.memory:
            self.close()  # what the allocator holds on to would count against the next task
        if isinstance(reply, t.Done):
            return reply.value
        reason = printable(reply.reason.replace(str(self.settings.data_dir), "…").replace("\n", " "))[:2000]
        raise Fault(reason) if reply.is_fault else InsituError(reason)

    def _halt(self, grace: float) -> None:
        """Ask first, since only the worker can cancel the query that it has running in a database."""
        deadline = time.monotonic() + grace
        with suppress(Crashed):
            self._send(t.Stop())
            while time.monotonic() < deadline:
                if isinstance(self._receive(), t.Done | t.Failed):
                    return
        self.close()

    def _resident(self) -> int:
        with suppress(psutil.Error):
            return self._process.memory_info().rss if self._process else 0
        return 0

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError):
            self.close()
            raise Crashed from None

    def _send(self, message: t.Message) -> None:
        with self._talking():
            self._line.send_bytes(msgspec.json.encode(message))

    def _receive(self) -> t.Reply | None:
        with self._talking():
            return _REPLIES.decode(self._line.recv_bytes()) if self._line.poll(TICK_SECONDS) else None

    def close(self) -> None:
        if self._process:
            with suppress(psutil.NoSuchProcess):
                self._process.kill()
            self._process.wait()
            self._line.close()
            shutil.rmtree(self._home, ignore_errors=True)
        self._process, self._is_ready = None, False


class Inspectors:
    """Workers for what a user waits on, so that it neither queues behind jobs nor runs in the web process."""

    def __init__(self, settings: Settings) -> None:
        self._workers = [Worker(settings, for_jobs=False) for _ in range(INSPECTORS)]
        # The last one used is lent first: it has the probes cached, and the others start only under load.
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._turns: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._waiting: Counter[str] = Counter()

    def start(self) -> None:
        self._workers[-1].start()

    def run(self, user_id: str, task: t.Task, seconds: float = INSPECTION_SECONDS) -> Any:
        """One at a time for each user, so that nobody's slow database takes up all of them."""
        with self._lock:
            if self._waiting[user_id] >= WAITING_PER_USER:
                raise TooMany(f"You already have {WAITING_PER_USER} requests waiting. Let them finish.")
            self._waiting[user_id] += 1
            turn = self._turns[user_id]
        try:
            with turn, self._borrowed() as worker:
                return worker.run(task, seconds, self._closing.is_set)
        finally:
            with self._lock:
                self._waiting[user_id] -= 1

    @contextmanager
    def _borrowed(self) -> Iterator[Worker]:
        try:
            worker = self._idle.get(timeout=INSPECTION_SECONDS)
        except queue.Empty:
            raise TooMany("The service is busy. Try again in a minute.") from None
        try:
            yield worker
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        self._closing.set()
        for _ in self._workers:
            self._idle.get().close()


@contextmanager
def scratch_folder(settings: Settings) -> Iterator[Path]:
    """Where a task writes. What is to be kept must be moved out."""
    folder = settings.scratch / new_id()
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
