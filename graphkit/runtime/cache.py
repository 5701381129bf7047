"""A bounded cache that threads share."""

from __future__ import annotations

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

    def get(self, key: Hashable) -> _T | None:
        """The entry for a key, if there is one."""
        try:
            self._entries.move_to_end(key)
            return self._entries[key]
        except KeyError:  # there is none, or another thread has just evicted it
            return None

    def discard(self, key: Hashable) -> None:
        """Forget the entry for a key, if there is one."""
        self._entries.pop(key, None)

    def add(
        self, key: Hashable, make: Callable[[], _T], lock: AbstractContextManager[object]
    ) -> _T:
        """The entry for a key, made under `lock` unless another thread was first."""
        with lock:
            entry = self._entries.get(key)
            if entry is None:
                entry = self._entries[key] = make()
                if len(self._entries) > self._capacity:
                    self._entries.popitem(last=False)
            return entry
