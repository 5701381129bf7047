"""A run's context, with what only the runtime needs: its log, and where each node ran."""

from __future__ import annotations

import logging
import sys
from collections.abc import Mapping

import attrs

from graphkit.providers.base import Recorder, RunContext

LOGGER = logging.getLogger("graphkit")


@attrs.frozen
class Log:
    """The log of a session, or of one of its runs."""

    log_id: str = ""
    tag: str = ""
    verbosity: int = 0

    def say(self, verbosity: int, message: str) -> None:
        """Log a message if the user asked for that much."""
        if verbosity > self.verbosity:
            return
        text = "".join(f"[{part}] " for part in (self.log_id, self.tag) if part) + message
        # Asking for verbosity is enough: the logger's level and handlers need no setting up.
        if LOGGER.hasHandlers():
            LOGGER.handle(LOGGER.makeRecord(LOGGER.name, logging.INFO, __file__, 0, text, (), None))
        else:
            print(f"graphkit: {text}", file=sys.stderr)


class SessionContext(RunContext):
    """The context that a session makes for each run."""

    __slots__ = ("log", "placements")

    def __init__(self, recorder: Recorder | None, log: Log) -> None:
        super().__init__(recorder=recorder)
        self.log = log

    @property
    def placement(self) -> dict[str, str]:
        """Each node's provider, for the plans that have started so far."""
        self.placement = table = merged(self.placements)
        return table

    @placement.setter
    def placement(self, table: dict[str, str]) -> None:
        # Few runs are asked where nodes ran, so plans' tables are only kept, by identity.
        self.placements: dict[int, Mapping[str, str]] = {id(table): table}


def note_placement(context: RunContext, table: Mapping[str, str]) -> None:
    """Record where some nodes run. A provider may call a subgraph with a context of its own."""
    if isinstance(context, SessionContext):
        context.placements.pop(id(table), None)  # the latest table must come last
        context.placements[id(table)] = table
    else:
        context.placement.update(table)


def merged(placements: Mapping[int, Mapping[str, str]]) -> dict[str, str]:
    """A new table, in which a later entry for a node replaces an earlier one."""
    return {label: name for table in placements.values() for label, name in table.items()}
