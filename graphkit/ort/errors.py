"""Raises graphkit's errors as the ones that a script for ONNX Runtime catches, too.

ONNX Runtime has several classes for some kinds of fault, by which of its checks finds it. An error
here is all of those, and still the graphkit error that it was.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from graphkit.errors import DeviceError, FeedError, GraphError, GraphkitError, LoadError, RunError
from graphkit.ort.capi import onnxruntime_pybind11_state as state


class MissingFileError(state.NoSuchFile, LoadError):
    """The model's path leads nowhere."""


class UnreadableModelError(state.InvalidProtobuf, state.InvalidArgument, state.Fail, LoadError):
    """The model, or its external data, could not be read."""


class InvalidModelError(state.InvalidGraph, state.Fail, GraphError):
    """The model has a fault."""


class UnsupportedModelError(state.NotImplemented, InvalidModelError):
    """The model holds an operator that no provider knows."""


class OptionError(state.InvalidArgument, state.Fail, GraphError):
    """An option cannot be honoured."""


class BadFeedError(state.InvalidArgument, FeedError, ValueError):
    """A feed or an output's name is wrong. ONNX Runtime has a ValueError for a missing feed."""


class FailedNodeError(state.InvalidArgument, state.RuntimeException, state.Fail, RunError):
    """A node could not compute its results."""


class FailedRunError(state.Fail, RunError):
    """A run was stopped."""


class FailedDeviceError(state.EPFail, state.Fail, DeviceError):
    """The device cannot be used."""


@contextlib.contextmanager
def as_ort_errors(for_graph_error: type[GraphError] = InvalidModelError) -> Iterator[None]:
    """A block whose graphkit errors also become ONNX Runtime's."""
    classes: dict[type, type[GraphkitError]] = {
        LoadError: UnreadableModelError,
        GraphError: for_graph_error,
        FeedError: BadFeedError,
        DeviceError: FailedDeviceError,
    }
    try:
        yield
    except (state.Fail, state.InvalidArgument, state.NoSuchFile):
        raise
    except RunError as error:
        if error.label is None:
            raise FailedRunError(str(error)) from error.__cause__
        raise FailedNodeError(str(error)).at(error.label) from error.__cause__
    except (LoadError, GraphError, FeedError, DeviceError) as error:
        kind = next(classes[base] for base in type(error).__mro__ if base in classes)
        raise kind(str(error)) from error.__cause__
