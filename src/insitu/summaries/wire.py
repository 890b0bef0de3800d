"""Requests and summaries as JSON, for kernels that run in another process."""

from typing import Any

import msgspec

from insitu.records import from_plain
from insitu.summaries.known import SUMMARY_OF, AnyRequest
from insitu.summaries.lane import Requests, check_size
from insitu.summaries.per_group import Answers, PerGroup


def read_requests(text: str | bytes) -> Requests:
    """Raises `ValueError` for anything but a list of known, consistent requests."""
    requests = from_plain(msgspec.json.decode(text), list[AnyRequest | PerGroup])
    check_size(requests)
    return requests


def read_summaries(text: str | bytes, requests: Requests) -> list[Any]:
    return _summaries(msgspec.json.decode(text), requests)


def _summaries(parts: list[Any], requests: Requests) -> list[Any]:
    def one(plain: Any, request: object) -> Any:
        if isinstance(request, PerGroup):
            members = zip(plain["members"], request.members, strict=True)
            return Answers([_summaries(answers, asked) for answers, (_, asked) in members])
        return from_plain(plain, SUMMARY_OF[type(request)])

    return [one(plain, request) for plain, request in zip(parts, requests, strict=True)]
