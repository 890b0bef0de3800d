"""Running kernels over a stream of Arrow batches, on all cores."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from insitu.summaries.lane import Lane, Requests, merged

if TYPE_CHECKING:
    import pyarrow as pa

# Past this, the one thread that hands out batches is the limit, and more lanes only cost memory.
MOST_LANES = 6

_blas_lock = threading.Lock()
_blas_users: list[Any] = []


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Lanes already fill the cores, so BLAS's own threads would only compete with them.

    The setting is the whole process's, so the last of several fits to end is the one that restores it.
    """
    with _blas_lock:
        _blas_users.append(
            _blas_users[0] if _blas_users else _thread_pools().limit(limits=1, user_api="blas")
        )
    try:
        yield
    finally:
        with _blas_lock:
            limit = _blas_users.pop()
            if not _blas_users:
                limit.restore_original_limits()


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class Lanes:
    """One thread per lane. Batches are dealt in turn, so a repeated fit gives the very same bits."""

    def __init__(self, budget: int) -> None:
        count = min(cores(), MOST_LANES)
        self._lanes = [Lane(budget // count) for _ in range(count)]
        self._threads = [ThreadPoolExecutor(1, "insitu") for _ in range(count)]
        self._closed = False

    def holds(self, requests: Requests) -> bool:
        return all(lane.holds(requests) for lane in self._lanes)

    def stream(
        self,
        batches: Iterable["pa.RecordBatch"],
        requests: Requests,
        keep: bool,
        on_rows: Callable[[int], None],
    ) -> list[Any]:
        count, rows = len(self._lanes), 0
        pending: deque[Future[None]] = deque()
        for lane in self._lanes:
            lane.start(requests, keep)
        with one_blas_thread():
            for turn, batch in enumerate(batch for batch in batches if batch.num_rows):
                pending.append(self._threads[turn % count].submit(self._lanes[turn % count].feed, batch))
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
            return self._finish(
                [t.submit(run, lane) for t, lane in zip(self._threads, self._lanes, strict=True)]
            )

    def _finish(self, pending: Iterable[Future[None]]) -> list[Any]:
        for future in pending:
            future.result()
        return merged([lane.finish() for lane in self._lanes])

    def close(self) -> None:
        self._closed = True
        for thread in self._threads:
            thread.shutdown(cancel_futures=True)
        self._lanes.clear()
