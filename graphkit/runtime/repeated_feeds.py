"""Spares a run the checks that its feeds have just passed."""

from __future__ import annotations

import operator
from contextlib import suppress

import attrs

from graphkit.errors import FeedError
from graphkit.providers.base import ARRAYS, Value
from graphkit.runtime.feeds import Feeds
from graphkit.runtime.snapshots.program import Slot
from graphkit.runtime.snapshots.snapshot import Snapshot
from graphkit.types import DType

_dtype, _shape = operator.attrgetter("dtype"), operator.attrgetter("shape")


@attrs.define
class _Accepted:
    """Arrays by name that needed no converting."""

    classes: list[type]
    """Of the names and then the arrays."""
    names: list[str]
    dtypes: list[DType]
    shapes: list[tuple[int, ...]]
    slots: list[Slot]
    declared: list[int]
    """A number for each slot's type, which equal types share."""


class RepeatedFeeds:
    """Checks one session's feeds. Threads may share it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._latest: _Accepted | None = None

    def checked(self, feeds: Feeds) -> dict[Slot, Value]:
        """The feeds by slot, as `Snapshot.check_feeds` gives them."""
        if type(feeds) is not dict:
            return self._snapshot.check_feeds(feeds)
        latest, values = self._latest, feeds.values()
        classes = [*map(type, feeds), *map(type, values)]
        if (
            latest is not None
            and classes == latest.classes
            and list(feeds) == latest.names
            and list(map(_dtype, values)) == latest.dtypes
            and ((shapes := list(map(_shape, values))) == latest.shapes
                 or self._accepts(latest, feeds, shapes))
        ):  # fmt: skip
            return dict(zip(latest.slots, values, strict=True))
        fed = self._snapshot.check_feeds(feeds)
        if all(map(_is_plain, feeds, values)) and all(map(operator.is_, fed.values(), values)):
            numbers: dict[object, int] = {}
            declared = [numbers.setdefault(slot.fact.type, len(numbers)) for slot in fed]
            dtypes, shapes = list(map(_dtype, values)), list(map(_shape, values))
            self._latest = _Accepted(classes, list(feeds), dtypes, shapes, list(fed), declared)
        return fed

    def _accepts(
        self, latest: _Accepted, feeds: dict[str, Value], shapes: list[tuple[int, ...]]
    ) -> bool:
        """Whether new shapes fit. A decoder's many caches are alike, and one stands for all."""
        samples = dict(zip(zip(latest.declared, shapes, strict=True), feeds, strict=True))
        with suppress(FeedError):  # the full check names the first input that is wrong
            self._snapshot.check_feeds({name: feeds[name] for name in samples.values()})
            latest.shapes = shapes
            return True
        return False


def _is_plain(name: object, value: object) -> bool:
    return type(name) is str and isinstance(value, ARRAYS) and not value.dtype.hasobject
