"""Streams of Arrow batches: making one, and running kernels over one on all cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from insitu.summaries.lane import Lane, Requests, merged
from insitu.threads import cores, one_blas_thread

if TYPE_CHECKING:
    import pyarrow as pa

# Past this, the one thread that hands out batches is the limit, and more lanes only cost memory.
MOST_LANES = 6

# A thread takes longer to start than a kernel takes over this many values.
FEW_CELLS = 50_000


class Lanes:
    """One thread per lane. Batches are dealt in turn, so a repeated fit gives the very same bits."""

    def __init__(self, budget: int) -> None:
        count = min(cores(), MOST_LANES)
        self._lanes = [Lane(budget // count) for _ in range(count)]
        self._threads = [ThreadPoolExecutor(1, "insitu") for _ in range(count)]
        self._fed = self._lanes[:1]
        self._closed = False

    def holds(self, requests: Requests) -> bool:
        return all(lane.holds(requests) for lane in self._fed)

    def stream(
        self,
        batches: Iterable["pa.RecordBatch"],
        requests: Requests,
        keep: bool,
        on_rows: Callable[[int], None],
    ) -> list[Any]:
        count, rows = len(self._lanes), 0
        pending: deque[Future[None]] = deque()
        self._fed = self._lanes[:1]
        self._fed[0].start(requests, keep)
        with one_blas_thread():
            for turn, batch in enumerate(batch for batch in batches if batch.num_rows):
                lane = self._lanes[turn % count]
                if 0 < turn < count:
                    self._fed.append(lane)
                    lane.start(requests, keep)
                if not turn and batch.num_rows * batch.num_columns <= FEW_CELLS:
                    lane.feed(batch)
                else:
                    pending.append(self._threads[turn % count].submit(lane.feed, batch))
                if len(pending) > 2 * count:
                    pending.popleft().result()
                rows += batch.num_rows
                on_rows(rows)
            return self._finish(pending)

    def replay(self, requests: Requests) -> list[Any]:
        def run(lane: Lane) -> None:
            for _ in lane.replay(requests):
                if self._closed:
                    return

        with one_blas_thread():
            others = [t.submit(run, lane) for t, lane in zip(self._threads[1:], self._fed[1:], strict=False)]
            run(self._fed[0])
            return self._finish(others)

    def _finish(self, pending: Iterable[Future[None]]) -> list[Any]:
        for future in pending:
            future.result()
        return merged([lane.finish() for lane in self._fed])

    def close(self) -> None:
        self._closed = True
        for thread in self._threads:
            thread.shutdown(cancel_futures=True)
        self._lanes.clear()
        self._fed.clear()


@contextmanager
def reading(schema: "pa.Schema", batches: Iterable["pa.RecordBatch"]) -> Iterator["pa.RecordBatchReader"]:
    """A reader whose failure is raised as itself. Arrow would hand on only a traceback's text."""
    import pyarrow as pa

    failures: list[BaseException] = []

    def watched() -> Iterator["pa.RecordBatch"]:
        try:
            yield from batches
        except GeneratorExit:
            raise
        except BaseException as error:
            failures.append(error)
            raise

    try:
        yield pa.RecordBatchReader.from_batches(schema, watched())
    finally:
        if failures:
            raise failures[0]
