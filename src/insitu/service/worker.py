"""A worker process: it warms up, then does one task at a time until the service hangs up."""

import logging
import os
import queue
import resource
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from tempfile import TemporaryDirectory

import msgspec

from insitu import progress
from insitu.algorithms.registry import ALGORITHMS, algorithm_named
from insitu.errors import InsituError
from insitu.service import tasks as t
from insitu.service.work import Work

REPORT_SECONDS = 0.1


class Stopped(BaseException):
    """Not an `Exception`, so that nothing on its way out mistakes it for a failure to recover from."""


class Turn:
    """A task's time in the worker."""

    def __init__(self, work: Work) -> None:
        self.work, self.stopped, self.over = work, threading.Event(), threading.Event()

    def stop(self) -> None:
        """A cancel that arrives between two statements is lost, so it is repeated."""
        self.stopped.set()
        while not self.over.is_set():
            with suppress(Exception):
                self.work.interrupt()
            self.over.wait(0.1)


class Worker:
    def __init__(self, line: Connection, memory: int) -> None:
        self.line, self.memory = line, memory
        self._turns: queue.SimpleQueue[Turn] = queue.SimpleQueue()
        self._sending = threading.Lock()

    def listen(self) -> None:
        decoder, turn = msgspec.json.Decoder(t.Task | t.Stop), None
        with suppress(EOFError, OSError):
            while True:
                message = decoder.decode(self.line.recv_bytes())
                if not isinstance(message, t.Stop):
                    self._turns.put(turn := Turn(Work(message, self.memory)))
                elif turn:
                    threading.Thread(target=turn.stop, daemon=True).start()
        # The service is gone. It will run the job again, so the database must not go on with this attempt.
        if turn:
            threading.Thread(target=turn.stop, daemon=True).start()
            turn.over.wait(2)
        os._exit(0)

    def serve(self) -> None:
        self._send(t.Done())
        while True:
            turn = self._turns.get()
            reply = self._take(turn)
            turn.over.set()
            self._send(reply)

    def _take(self, turn: Turn) -> t.Reply:
        last = 0.0, ""

        def watch(stage: str, fraction: float | None) -> None:
            nonlocal last
            if turn.stopped.is_set():
                raise Stopped
            if stage != last[1] or time.monotonic() > last[0] + REPORT_SECONDS:
                last = time.monotonic(), stage
                self._send(t.Progress(stage, None if fraction is None else float(fraction)))

        try:
            with progress.watching(watch):
                return t.Done(turn.work.run())
        except InsituError as error:
            return t.Failed(str(error))
        except MemoryError:
            return t.Failed("It needs more memory than the service has.")
        except (Exception, Stopped, KeyboardInterrupt) as error:
            if not turn.stopped.is_set():
                logging.getLogger("insitu").exception("A task failed")
            return t.Failed(
                f"insitu failed with {type(error).__name__}. The service's log has the details.", True
            )

    def _send(self, reply: t.Reply) -> None:
        with self._sending, suppress(OSError):
            self.line.send_bytes(msgspec.json.encode(reply))


def warm_up(memory: int, for_jobs: bool) -> None:
    """Pay for imports, kernels, probes and the first chart now, and not in a user's first job."""
    for name in ALGORITHMS:
        algorithm_named(name)
    process = t.Process(t.Origin("example"), "linear", {"target": "price"}, None, None, None, 0)
    with TemporaryDirectory() as folder:
        Work(t.Fit(process, "auto", folder) if for_jobs else t.Suggest(process, {}), memory).run()


def main(descriptor: int, memory: int, file_bytes: int, for_jobs: int) -> None:
    worker = Worker(Connection(descriptor), memory)
    threading.Thread(target=worker.listen, daemon=True).start()
    warm_up(memory, bool(for_jobs))
    resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
    worker.serve()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
