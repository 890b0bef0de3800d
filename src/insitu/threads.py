"""Sharing the cores between our own threads and those of BLAS."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_blas_lock = threading.Lock()
_blas_users: list[Any] = []


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Our threads already fill the cores, so BLAS's own threads would only compete with them.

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
