"""Messages to the `graphkit` logger."""

from __future__ import annotations

import logging
import sys

import attrs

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
