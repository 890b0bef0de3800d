"""Limiting guesses at passwords."""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager

from insitu.service.errors import TooMany

WINDOW_SECONDS = 300
# The tightest limit is on the pair, so that a stranger elsewhere cannot cheaply lock a user out.
FOR_PAIR, FOR_ADDRESS, FOR_NAME = 5, 30, 60


class Throttle:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failures: deque[tuple[float, str, str]] = deque()

    @contextmanager
    def guess(self, name: str, address: str) -> Iterator[None]:
        """Counts as a failure from the start, so that parallel guesses count too, unless the block succeeds."""
        with self._lock:
            now = time.monotonic()
            while self._failures and self._failures[0][0] <= now - WINDOW_SECONDS:
                self._failures.popleft()
            alike = Counter((one == name, place == address) for _, one, place in self._failures)
            pair = alike[True, True]
            if (
                pair >= FOR_PAIR
                or pair + alike[False, True] >= FOR_ADDRESS
                or pair + alike[True, False] >= FOR_NAME
            ):
                raise TooMany(
                    f"Too many wrong passwords. Try again in {math.ceil(WINDOW_SECONDS / 60)} minutes."
                )
            self._failures.append((now, name, address))
        yield
        with self._lock:
            self._failures = deque(one for one in self._failures if one[1:] != (name, address))
