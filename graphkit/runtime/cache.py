"""A bounded cache that threads share."""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Generic, TypeVar

_T = TypeVar("_T")


class RecentCache(Generic[_T]):
    """Keeps the most recently used entries. Only a miss takes the lock."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[Hashable, _T] = OrderedDict()

    def get(
        self, key: Hashable, make: Callable[[], _T], lock: AbstractContextManager[object]
    ) -> _T:
        """The entry for a key, made under `lock` if there is none."""
        entry = self._entries.get(key)
        if entry is not None:
            with contextlib.suppress(KeyError):  # another thread has just evicted it
                self._entries.move_to_end(key)
            return entry
        with lock:
            entry = self._entries.get(key)
            if entry is None:
                entry = self._entries[key] = make()
                if len(self._entries) > self._capacity:
                    self._entries.popitem(last=False)
            return entry
