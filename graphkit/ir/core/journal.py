"""The undo journal, which holds the old value of everything that a block has written.

It is a flat list. Each four items are a built-in function and its three arguments, such as
`setattr, node, "_name", "old"`, and the call puts one old value back. So an entry is no object
for Python's collector to track, and undoing runs none of graphkit's code.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, starmap
from operator import call, setitem
from typing import Any, TypeAlias, TypeVar

Journal: TypeAlias = list[Any]
"""Empty while no block is open, and then nothing is recorded."""

_Key = TypeVar("_Key")
_Item = TypeVar("_Item")


def undo_steps(journal: Journal) -> Iterator[object]:
    """Open a journal or go on with it. The result, once iterated, undoes all that follows."""
    items: Any = iter(journal)
    start = len(journal)
    items.__setstate__(start)  # Unlike islice, this skips the earlier entries in constant time.
    journal += setitem, journal, slice(start, None), ()
    entries = map(list, [zip(items, items, items, items, strict=False)])
    return starmap(call, chain.from_iterable(map(reversed, entries)))


class Journaled:
    """Writes that a rollback undoes. Code that must be faster adds the entries itself."""

    __slots__ = ()
    journal: Journal

    def set(self, target: object, field: str, value: object) -> None:
        """Assign a field."""
        if journal := self.journal:
            journal += setattr, target, field, getattr(target, field)
        setattr(target, field, value)

    def put(self, table: dict[_Key, _Item], key: _Key, item: _Item) -> None:
        """Add or replace an item of a dict."""
        if journal := self.journal:
            known = key in table
            journal += (setitem, table, key, table[key]) if known else (dict.pop, table, key, None)
        table[key] = item

    def drop(self, table: dict[_Key, Any], key: _Key) -> None:
        """Remove an item of a dict, if it is there."""
        if key in table:
            if journal := self.journal:
                journal += setitem, table, key, table[key]
            del table[key]

    def splice(self, items: list[_Item], start: int, stop: int, new: Sequence[_Item]) -> None:
        """Replace a run of a list."""
        if journal := self.journal:
            changed = slice(start, stop if stop - start == len(new) else None)
            journal += setitem, items, changed, items[changed]
        items[start:stop] = new
