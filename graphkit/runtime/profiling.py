"""Collects timed events and writes them as a Chrome trace."""

from __future__ import annotations

import datetime
import itertools
import json
import os
import threading
from pathlib import Path

from graphkit.errors import RunError


class Profiler:
    """Events from any thread, with times counted from `origin_ns`."""

    def __init__(self, prefix: str | os.PathLike[str], origin_ns: int) -> None:
        self.prefix = os.fspath(prefix)
        self._origin_ns = origin_ns
        self._events: list[dict[str, object]] = []

    def record(
        self, category: str, name: str, start_ns: int, duration_ns: int, **details: object
    ) -> None:
        """Add one complete event."""
        self._events.append(
            {
                "cat": category,
                "name": name,
                "ph": "X",
                "ts": (start_ns - self._origin_ns) / 1000,
                "dur": duration_ns / 1000,
                "pid": os.getpid(),
                "tid": threading.get_native_id(),
                "args": details,
            }
        )

    def write(self) -> str:
        """Write the trace to a new file whose name starts with the prefix, and return its path."""
        stem = f"{self.prefix}_{datetime.datetime.now():%Y-%m-%d_%H-%M-%S}"
        paths = (Path(f"{stem}{f'_{n}' if n else ''}.json") for n in itertools.count())
        while True:
            path = next(paths)
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                if not path.exists():
                    with path.open("x", encoding="utf-8") as file:
                        json.dump(list(self._events), file, default=str)
                    return str(path)
            except OSError as error:
                raise RunError(f"Cannot write the profile to {path}: {error.strerror}.") from error
