"""Times rivals fairly on a noisy machine."""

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
