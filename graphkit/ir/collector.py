"""Keeps Python's cycle collector out of work on whole graphs.

A graph is many objects that live long. The collector goes over all of them again and again while
they are being made, which takes up to a third of the time, and more as the graph grows.
"""

from __future__ import annotations

import contextlib
import gc
import math
import os
from collections.abc import Iterator

_pauses: set[object] = set()
"""A token for each block that has switched the collector off."""
_unseen = 0
"""About how many new objects have not counted towards Python's next full collection."""


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes many objects and little garbage.

    Only a block that finds the collector on touches it, so blocks may nest and overlap in threads.
    """
    global _unseen
    if not gc.isenabled():
        yield
        return
    _catch_up()
    young = gc.get_count()[0]
    _pauses.add(token := object())
    try:
        gc.disable()
        yield
    finally:
        _unseen += max(gc.get_count()[0] - young, 0)
        gc.enable()
        _pauses.discard(token)


def collect_young() -> None:
    """For the steps of long work with the user's code in between: collect before Python does.

    Garbage is freed as usual, but only Python's own collections go on to older objects.
    """
    global _unseen
    young = gc.get_count()[0]
    if gc.isenabled() and 0 < gc.get_threshold()[0] < 2 * young:
        _unseen += young
        gc.collect(0)


def _catch_up() -> None:
    """Let Python consider a full collection as often as it would have with no pauses.

    It does so after some number of lesser ones, which cost nothing when repeated. Without this,
    a loop over large models would keep many dead ones, with their weights.
    """
    global _unseen
    thresholds = gc.get_threshold()
    if 0 < math.prod(thresholds) <= _unseen:
        _unseen = 0
        for _ in range(gc.get_count()[2], thresholds[2] + 1):
            gc.collect(1)


def _resume_in_child() -> None:
    """The thread that would end a pause does not exist after a fork."""
    if _pauses:
        _pauses.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
