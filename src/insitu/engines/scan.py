"""Passes over one frame, answered by SQL. Engines that can run kernels override `_evaluate`."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from insitu import progress
from insitu.sql.frame import Frame
from insitu.summaries.lane import Requests, check_size
from insitu.summaries.request import Fetch, Request, S


class Summarizer(ABC):
    """All that an algorithm knows of a table."""

    keeps_on_disk = False
    """Whether kept rows go to files, and so cost no memory."""

    def summarize(self, request: Request[S], keep: bool = False) -> S:
        """One pass. `keep` says that more will follow, so the rows are worth keeping in memory."""
        summary: S = self.summarize_all([request], keep)[0]
        return summary

    @abstractmethod
    def summarize_all(self, requests: Requests, keep: bool = False) -> list[Any]:
        """Several requests that share one pass."""


class Scan(Summarizer):
    def __init__(self, frame: Frame, fetch: Fetch) -> None:
        self.frame, self.fetch = frame, fetch
        self.passes = 0

    def summarize_all(self, requests: Requests, keep: bool = False) -> list[Any]:
        check_size(requests)
        self.passes += 1
        self.report(None)
        return self._evaluate(requests, keep)

    def report(self, fraction: float | None) -> None:
        progress.report(f"Pass {self.passes}", fraction)

    def _evaluate(self, requests: Requests, keep: bool) -> list[Any]:
        with np.errstate(all="ignore"):
            return [request.query(self.frame, self.fetch) for request in requests]
