"""Gives the host back the signal handlers that a driver's compiler replaces with its own."""

from __future__ import annotations

import ctypes
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager


class _Action(ctypes.Structure):
    """C's `struct sigaction`, with room for whatever a system keeps after the handler."""

    _fields_ = (("handler", ctypes.c_void_p), ("rest", ctypes.c_char * 256))


@contextmanager
def keeping_signal_handlers() -> Iterator[None]:
    """Undo what the block does to signal handlers, in any thread."""
    if os.name != "posix":
        yield
        return
    # `signal.signal` works only in the main thread, and knows nothing of handlers written in C.
    sigaction = ctypes.CDLL(None).sigaction

    def action_of(number: int) -> _Action:
        action = _Action()
        sigaction(number, None, ctypes.byref(action))
        return action

    numbers = signal.valid_signals()
    if not callable(signal.getsignal(signal.SIGFPE)):
        # With this one PoCL survives a user's kernel that divides an integer by zero.
        numbers.remove(signal.SIGFPE)
    before = [(number, signal.getsignal(number), action_of(number)) for number in numbers]
    try:
        yield
    finally:
        for number, in_python, action in before:
            # The host's main thread may have chosen a new handler meanwhile.
            is_current = signal.getsignal(number) is in_python
            if is_current and action_of(number).handler != action.handler:
                sigaction(number, ctypes.byref(action), None)
