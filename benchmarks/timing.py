"""Times rivals fairly on a noisy machine."""

import gc
import statistics
import time
from collections.abc import Callable, Mapping


def compare(
    rivals: Mapping[str, Callable[[], object]],
    blocks: int = 5,
    block_seconds: float = 0.3,
    rest_seconds: float = 0.0,
) -> dict[str, float]:
    """Each rival's median seconds a call, over blocks of calls that take turns.

    Each is called once beforehand, untimed. `rest_seconds` before a block lets the previous
    rival's threads stop spinning.
    """
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for call in rivals.values():
        call()
    for _ in range(blocks):
        for name, call in rivals.items():
            time.sleep(rest_seconds)
            deadline = time.perf_counter() + block_seconds
            while (start := time.perf_counter()) < deadline:
                call()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(samples) for name, samples in times.items()}


def growth(
    prepare: Callable[[int], object], work: Callable[..., object], size: int, rounds: int
) -> tuple[float, float]:
    """The median seconds of work on a subject prepared for a size, and for ten times that size.

    The sizes take turns, since the machine's speed drifts over seconds.
    """
    times: dict[int, list[float]] = {size: [], 10 * size: []}
    for each in [size, size, 10 * size, size, size] * rounds:
        times[each].append(_seconds(work, prepare(each)))
    return statistics.median(times[size]), statistics.median(times[10 * size])


def _seconds(work: Callable[..., object], subject: object) -> float:
    gc.collect()
    start = time.perf_counter()
    work(subject)
    return time.perf_counter() - start
