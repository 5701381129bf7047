"""Follows sizes through ordinary Python, so that work done for one shape serves others.

Inside `Trace.recording`, shapes may hold `TracedSize`s, which act as the ints that they stand for.
Arithmetic on them is recorded, and a comparison adds a guard. Any other use, such as an index or
a dict key, pins the size: it adds the guard that the size is this very number. So code need not
know about tracing to be right, only to serve more shapes. A replay works the recorded values out
for other sizes, or says that a guard fails.
"""

from graphkit.types.tracing.deferring import (
    Kept,
    cached_unless_tracing,
    defer,
    fingerprint,
    for_each_shape,
    greatest,
    is_traced,
    keep,
    least,
    present_value,
)
from graphkit.types.tracing.trace import Deferred, Replay, Trace, active_trace

__all__ = [
    "Deferred",
    "Kept",
    "Replay",
    "Trace",
    "active_trace",
    "cached_unless_tracing",
    "defer",
    "fingerprint",
    "for_each_shape",
    "greatest",
    "is_traced",
    "keep",
    "least",
    "present_value",
]
