"""Timing in short turns, for the scripts that race libops against PyTorch."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch

TURN_SECONDS = 0.01

Work = Callable[[], object]


def seconds_of(call: Work, calls: int, device: str) -> float:
    """One call goes first, to warm the caches and to keep a GPU busy while the rest are queued."""
    call()
    if device == "cpu":
        began = time.perf_counter()
        for _ in range(calls):
            call()
        return (time.perf_counter() - began) / calls
    start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(calls):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / calls


def race(own: Work, peers: Mapping[str, Work], device: str, rounds: int) -> dict[str, object]:
    """libops' median time, and for each peer the median of its time over libops' in one round."""
    calls = max(1, round(TURN_SECONDS / seconds_of(own, 1, device)))
    times: list[float] = []
    ratios: dict[str, list[float]] = {name: [] for name in peers}
    for _ in range(rounds):
        for name, peer in peers.items():
            times.append(seconds_of(own, calls, device))
            ratios[name].append(seconds_of(peer, calls, device) / times[-1])
    medians = {name: round(statistics.median(each), 3) for name, each in ratios.items()}
    return {"microseconds": round(statistics.median(times) * 1e6, 1), **medians}
