"""How much a run may ask for."""

from __future__ import annotations

import functools
import os

PLANS_PER_STAGE = 32
OPS_TRACED_AT_ONCE = 100
"""Among several stages, one this large leaves sizes open in its first plan, not its second."""
TRACES_WITHOUT_REUSE = 12
"""A stage that has made this many more open plans than it has reused makes no more."""
RUNS_BEFORE_MOVING = 50
"""After this many runs, a small stage of many nodes moves from numpy to OpenCL."""
SCHEDULES_PER_GRAPH = 32
FAILURES_PER_PLAN = 4
"""After this many regions have failed on the device, the host gets the rest of the plan too."""
MAX_FOLDED_CONSTANT_BYTES = 1 << 28
"""A larger result of constants is computed in each run rather than kept."""
MAX_FOLDED_SHAPE_BYTES = 1 << 18
"""The same for what follows from the input shapes, of which each plan keeps its own."""


@functools.cache
def max_tensor_bytes() -> int:
    """The size of the largest tensor: this machine's memory, or 64 GiB where that is unknown."""
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError, OSError):
        return 1 << 36
