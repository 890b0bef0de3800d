"""Running kernels over a stream of Arrow batches, on all cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from insitu.arrays import Floats
from insitu.summaries.lane import Lane, Requests, merged

if TYPE_CHECKING:
    import pyarrow as pa

# Past this, the one thread that hands out batches is the limit, and more lanes only cost memory.
MOST_LANES = 8


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def block_of(batch: "pa.RecordBatch") -> Floats:
    """A batch of doubles as `[column, row]`, with NaN for NULL."""
    return np.asarray(batch.to_tensor(null_to_nan=True, row_major=False)).T


def one_blas_thread() -> AbstractContextManager[Any]:
    """Lanes already fill the cores, so BLAS's own threads would only compete with them."""
    limited: AbstractContextManager[Any] = _thread_pools().limit(limits=1, user_api="blas")
    return limited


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
                pending.append(self._threads[turn % count].submit(_feed, self._lanes[turn % count], batch))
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


def _feed(lane: Lane, batch: "pa.RecordBatch") -> None:
    lane.feed(block_of(batch))
