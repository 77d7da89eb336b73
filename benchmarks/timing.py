"""Timers, and one line of the results."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

Cells = tuple[str, ...]
HEADER = "Work", "Peer", "Peer, s", "Ours, s", "First call, s", "Ratio"


class Timing(NamedTuple):
    """Seconds for the first call, which compiles, and for the fastest of the later ones."""

    first: float
    best: float
    result: Any


def measure(work: Callable[[], Any], *, repeats: int = 20, budget: float = 2.0) -> Timing:
    """Calls `work` once, then `repeats` more times, or as few as two if they take over `budget` seconds."""
    seconds: list[float] = []
    while len(seconds) <= repeats and (len(seconds) < 3 or sum(seconds[1:]) < budget):
        start = time.perf_counter()
        result = jax.block_until_ready(work())
        seconds.append(time.perf_counter() - start)
    return Timing(seconds[0], min(seconds[1:] or seconds), result)


class Comparison(NamedTuple):
    """Our time and a peer's for the same work."""

    work: str
    peer: str
    peer_seconds: float
    seconds: float
    first_call: float | None = None

    def cells(self) -> Cells:
        first = "" if self.first_call is None else f"{self.first_call:.2f}"
        times = f"{self.peer_seconds:.3g}", f"{self.seconds:.3g}", first
        return self.work, self.peer, *times, f"{self.peer_seconds / self.seconds:.1f}×"
