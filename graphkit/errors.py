"""The errors that a user can cause."""

from __future__ import annotations

import difflib
import inspect
import itertools
import operator
import traceback
import warnings
from collections.abc import Iterable
from typing import Any, Self

__all__ = ["DeviceError", "FeedError", "GraphError", "GraphkitError", "LoadError", "RunError"]


class GraphkitError(Exception):
    """The base of every error that graphkit raises for bad input."""


class LoadError(GraphkitError):
    """A file, bytes or text could not be read as ONNX."""


class GraphError(GraphkitError):
    """Building, editing, checking or saving would give an invalid model."""


class OpsetTooOldError(GraphError):
    """The graph's opset lacks an operator, or a form of one, that a later opset has."""


class ConstantNeededError(GraphError):
    """A computed value was given where only one known while building will do."""


class FeedError(GraphkitError):
    """The values or names given to a run do not fit the model."""


class RunError(GraphkitError):
    """A node failed while running, or the run was cancelled."""

    label: str | None = None
    """The failing node's label, if one node is to blame."""

    def at(self, label: str) -> Self:
        """This error, blamed on a node."""
        self.label = label
        return self


class DeviceError(GraphkitError):
    """An OpenCL device is missing, broken or out of memory."""


def warn(message: str) -> None:
    """Issue a UserWarning at the line that called into graphkit."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames)
    ours = itertools.takewhile(("graphkit", "contextlib").__contains__, packages)
    warnings.warn(message, stacklevel=1 + len(list(ours)))


def expect(given: object, kind: Any, rule: str) -> None:
    """Raise GraphError, stating a rule, unless an argument is of a class or a union of them."""
    if not isinstance(given, kind):
        raise GraphError(f"{rule}, not {given!r:.200}.")


def expect_integer(given: Any, rule: str, least: int = -(2**63)) -> int:
    """An integer argument, which has to fit in ONNX's integers."""
    try:
        number = operator.index(given)
    except TypeError:
        raise GraphError(f"{rule}, not {given!r:.200}.") from None
    if not least <= number < 2**63:
        raise GraphError(f"{rule}, and {number} is out of range.")
    return number


def suggest(name: str, candidates: Iterable[str]) -> str:
    """A sentence to append to an error, naming the nearest candidate, or "" if none is near."""
    by_folded_case = {candidate.lower(): candidate for candidate in candidates}
    nearest = difflib.get_close_matches(name.lower(), by_folded_case, n=1)
    return f" Did you mean {by_folded_case[nearest[0]]!r}?" if nearest else ""


def first_few(items: Iterable[str], most: int, separator: str = ", ") -> str:
    """A list for a message, such as "a, b and 3 more"."""
    listed = list(items)
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    return separator.join(listed[:most]) + more
