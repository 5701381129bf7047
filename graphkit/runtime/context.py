"""A run's context, with what only the runtime needs."""

from __future__ import annotations

from collections.abc import Mapping

from graphkit.providers.base import Recorder, RunContext
from graphkit.runtime.logs import Log

_MAX_LAYERS = 16


class Placement:
    """Which provider ran each node. Few runs are asked, so plans' tables are merged on demand."""

    __slots__ = ("_layers", "_merged")

    def __init__(self, merged: dict[str, str]) -> None:
        self._merged = merged
        self._layers: list[Mapping[str, str]] = []

    def add(self, layer: Mapping[str, str]) -> None:
        """Lay a table, which must never change, over the earlier ones."""
        self._layers.append(layer)
        if len(self._layers) > _MAX_LAYERS:  # a loop adds some in each iteration
            self.merge()

    def merge(self) -> dict[str, str]:
        """The one table. This is for the run's own thread."""
        for layer in self._layers:
            self._merged.update(layer)
        self._layers.clear()
        return self._merged

    def copy(self) -> dict[str, str]:
        """A new table. Any thread may ask once the run is over."""
        table = dict(self._merged)
        for layer in self._layers:
            table.update(layer)
        return table


class SessionContext(RunContext):
    """The context that a session makes for each run."""

    __slots__ = ("log", "placed")

    def __init__(self, recorder: Recorder | None, log: Log) -> None:
        super().__init__(recorder=recorder)
        self.log = log

    @property
    def placement(self) -> dict[str, str]:
        """Each node's provider, for the plans that have started so far."""
        return self.placed.merge()

    @placement.setter
    def placement(self, table: dict[str, str]) -> None:
        self.placed = Placement(table)


def note_placement(context: RunContext, layer: Mapping[str, str]) -> None:
    """Record where some nodes run. A provider may call a subgraph with a context of its own."""
    if isinstance(context, SessionContext):
        context.placed.add(layer)
    else:
        context.placement.update(layer)
