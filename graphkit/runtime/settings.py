"""The options of a session and of one run."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import attrs

from graphkit.providers.base import Provider


@attrs.define(kw_only=True)
class SessionOptions:
    """How a session is made. It takes a copy, so later changes do not reach it."""

    optimize: bool = True
    """Compute constant subexpressions once, rather than in every run."""
    arena: bool = True
    """Reuse device buffers within and between runs."""
    profile: bool = False
    profile_prefix: str | os.PathLike[str] = "graphkit_profile"
    log_id: str = ""
    """Put at the start of the session's log messages."""
    verbosity: int = 0
    """1 logs planning and runs, and 2 also each step of a plan."""
    device: Any = None
    """An OpenCL device: one of `devices()`, its index, part of its name, "cpu" or "gpu".

    Naming one sends all work there, however small; "cpu" leaves numpy free to stand in.
    """
    pin: Mapping[str, str | Provider] = attrs.Factory(dict)
    """The provider for some nodes, by label."""
    math_shortcuts: bool = True
    """Allow what is quicker but changes rounding.

    OpenCL may then rearrange formulas, as Winograd's method does, and a small model that runs
    often moves from numpy to OpenCL.
    """


@attrs.define(kw_only=True, eq=False)
class RunOptions:
    """How one run is logged, and the handle by which another thread cancels it."""

    tag: str = ""
    verbosity: int = 0
    cancelled: bool = False
    """While set, every run with these options stops with a RunError."""

    def cancel(self) -> None:
        """Stop the runs that use these options at their next step."""
        self.cancelled = True
