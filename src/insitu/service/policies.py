"""The order in which queued jobs start."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from insitu.service.settings import Policy

AGEING = 0.2
"""Each second of waiting takes this much off a job's estimate."""
UNKNOWN_SECONDS = 60.0


class Waiting(NamedTuple):
    id: str
    owner_id: str
    created: float
    estimated_seconds: float | None


def in_order(policy: Policy, queue: Iterable[Waiting], last_served: Mapping[str, float]) -> list[Waiting]:
    """`last_served` says when each user's latest job started."""
    arrivals = sorted(queue, key=lambda job: job.created)
    if policy == "shortest":
        return sorted(arrivals, key=_aged)
    if policy == "round-robin":
        seen: Counter[str] = Counter()
        rounds = {}
        for job in arrivals:
            rounds[job.id] = seen[job.owner_id]
            seen[job.owner_id] += 1
        return sorted(arrivals, key=lambda job: (rounds[job.id], last_served.get(job.owner_id, 0)))
    return arrivals


def _aged(job: Waiting) -> float:
    """estimate - AGEING (now - created), without the term that all jobs share.

    So nothing that arrives more than estimate / AGEING after a job can overtake it.
    """
    return (
        UNKNOWN_SECONDS if job.estimated_seconds is None else job.estimated_seconds
    ) + AGEING * job.created
