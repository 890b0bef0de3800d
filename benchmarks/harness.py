"""Timing two sides fairly: warm both, alternate them, and compare medians."""

import gc
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Peer:
    name: str
    run: Callable[[], Any]
    at_least: float | None = None
    """How many times faster than this insitu must be."""
    at_most: float | None = None
    """For a floor: how many times longer insitu may take."""
    agrees: Callable[[Any, Any], bool] | None = None
    """Whether insitu's answer is as good as the peer's."""
    once: bool = False
    """For a peer so slow that one cold run will do."""


@dataclass
class Bench:
    scale: float = 1
    repeats: int = 5
    only: str = ""
    missed: list[str] = field(default_factory=list)

    def rows(self, usual: int) -> int:
        return round(usual * self.scale)

    def wants(self, title: str) -> bool:
        return bool(re.search(self.only, title))

    def race(self, title: str, ours: Callable[[], Any], *peers: Peer) -> None:
        if not self.wants(title):
            return
        sides = [Peer("insitu", ours), *peers]
        first = [timed(side.run) for side in sides]
        times = [[seconds] if side.once else [] for side, (seconds, _) in zip(sides, first, strict=True)]
        for _ in range(self.repeats):
            for side, own in zip(sides, times, strict=True):
                if not side.once:
                    own.append(timed(side.run)[0])
        mine, *theirs = map(statistics.median, times)
        print(f"{title}: insitu {mine:.3f} s", flush=True)
        for peer, seconds, (_, answer) in zip(peers, theirs, first[1:], strict=True):
            if peer.agrees and not peer.agrees(first[0][1], answer):
                self.verdict(f"  the answer differs from that of {peer.name}", False)
            line = f"  {peer.name}: {seconds:.3f} s"
            if peer.at_least is not None:
                ratio = seconds / mine
                self.verdict(
                    f"{line}; insitu is {ratio:.2f}x faster (required {peer.at_least:g}x)",
                    ratio >= peer.at_least,
                )
            elif peer.at_most is not None:
                ratio = mine / seconds
                self.verdict(
                    f"{line}; insitu takes {ratio:.2f}x (at most {peer.at_most:g}x)", ratio <= peer.at_most
                )
            else:
                print(f"{line}; insitu takes {mine / seconds:.2f}x", flush=True)

    def verdict(self, line: str, holds: bool) -> None:
        print(line if holds else f"{line}  MISSED", flush=True)
        if not holds:
            self.missed.append(line)


def timed(run: Callable[[], Any], pause: bool = True) -> tuple[float, Any]:
    if pause:
        gc.collect()
        time.sleep(0.1)  # the last run's idle BLAS and OpenMP threads spin for a while
    started = time.perf_counter()
    answer = run()
    return time.perf_counter() - started, answer
