"""The interface between a session and its providers, built-in or a user's."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeGuard

import attrs
import numpy as np

from graphkit.errors import GraphkitError, RunError
from graphkit.types import STRING, Array, DType, TensorType, ValueType, shapes_conflict
from graphkit.types.tracing import Replay

if TYPE_CHECKING:
    from graphkit.ir import Graph, Node

Value: TypeAlias = Any
"""An array, `DeviceArray`, list (sequence), dict (map), `SparseTensor` or None (empty optional)."""


class DeviceArray(ABC):
    """A dense tensor in a device's memory, which it keeps until it is garbage."""

    shape: tuple[int, ...]
    dtype: DType

    @abstractmethod
    def numpy(self, out: Array | None = None) -> Array:
        """Wait for the value and copy it to a new host array, or into `out`."""

    def into_numpy(self) -> Array:
        """Like `numpy`, for a caller that drops this array, so that no copy may be needed."""
        return self.numpy()

    @abstractmethod
    def copy_from(self, source: Array | DeviceArray) -> None:
        """Overwrite the contents with a value of the same dtype and shape."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait until the work that writes this value is done."""


ARRAYS = (np.ndarray, DeviceArray)
"""The classes of dense tensors, for `isinstance`."""


def is_on_device(value: Value) -> TypeGuard[DeviceArray]:
    """Whether a value is a `DeviceArray`. Asking the abstract class each time is slow."""
    kind: type = type(value)
    return kind is not np.ndarray and _is_device_class(kind)


@functools.lru_cache(maxsize=64)
def _is_device_class(kind: type) -> bool:
    return issubclass(kind, DeviceArray)


class Recorder(Protocol):
    """Collects the events of a profile."""

    def record(
        self, category: str, name: str, start_ns: int, duration_ns: int, **details: object
    ) -> None:
        """Add a "kernel" or "transfer" event; `start_ns` is on `time.perf_counter_ns`'s clock."""


@attrs.define
class RunContext:
    """What one run shares with everything that it executes."""

    is_cancelled: Callable[[], bool] = lambda: False
    recorder: Recorder | None = None
    placement: dict[str, str] = attrs.Factory(dict)

    def raise_if_cancelled(self) -> None:
        """Call this between steps of long work."""
        if self.is_cancelled():
            raise RunError("The run was cancelled.")


class Executable(ABC):
    """A compiled region that also wants the run's context. Many threads may run it at once."""

    @abstractmethod
    def run(self, inputs: Sequence[Value], context: RunContext) -> Sequence[Value]:
        """The values of `region.outputs` from those of `region.inputs`.

        It must not change its inputs, nor let a later run change what it returned.
        """


class Resizable(Executable):
    """What a built-in provider makes of a region whose sizes are traced."""

    @abstractmethod
    def at(self, replay: Replay) -> Executable:
        """The same work for the sizes of a replay."""


class Provider(ABC):
    """Runs some of a model's nodes. A session offers it work once for each set of input shapes.

    The graphs that it sees have concrete shapes wherever these can be known before running.
    Weights and whatever was computed while planning are constants in them, and functions are
    inlined. They hold no nested graphs: see `graphkit.providers.control_flow`.
    """

    name: str = "custom"
    divisible: bool = False
    """Whether a claimed group may be compiled in pieces when other nodes must run in between."""
    on_device: bool = False
    """Whether compiled regions accept `DeviceArray` inputs as well as host values."""

    def knows(self, node: Node) -> bool:
        """False if this provider never takes the node's operator, so a session can fail early."""
        return True

    @abstractmethod
    def claim(self, graph: Graph) -> Sequence[Sequence[Node]]:
        """Groups of nodes to run, each as one. `graph` holds what earlier providers left."""

    @abstractmethod
    def compile(self, region: Graph) -> Callable[..., Sequence[Value]] | Executable:
        """A function from the values of `region.inputs` to those of `region.outputs`."""


def to_host(value: Value) -> Value:
    """A value in host memory."""
    return value.numpy() if is_on_device(value) else value


def blame(label: str, op_type: str, error: BaseException) -> RunError:
    """The error to raise when a node's kernel has failed."""
    is_message = isinstance(error, ValueError | IndexError | GraphkitError) and str(error)
    cause = str(error) if is_message else f"{type(error).__name__}: {error}"
    return RunError(f"Node {label!r} ({op_type}) failed: {cause}").at(label)


def checked_results(results: Sequence[Value], types: Sequence[ValueType | None]) -> list[Value]:
    """A user's results with scalars made arrays; ValueError if not of the planned types."""
    if not isinstance(results, list | tuple):
        raise ValueError(f"it must return a list of results, not a {type(results).__name__}")
    if len(results) != len(types):
        raise ValueError(f"it returned {len(results)} results where {len(types)} were expected")
    return [_checked(index, *pair) for index, pair in enumerate(zip(results, types, strict=True))]


def _checked(index: int, result: Value, type_: ValueType | None) -> Value:
    if not isinstance(type_, TensorType):
        return np.asarray(result) if isinstance(result, np.generic) else result
    array = result if isinstance(result, DeviceArray) else np.asarray(result)
    if isinstance(array, np.ndarray) and array.dtype.kind in "UT":
        array = array.astype(STRING)
    if array.dtype != type_.dtype or shapes_conflict(array.shape, type_.shape):
        raise ValueError(
            f"result {index} should be {type_}, but is {array.dtype}{list(array.shape)}"
        )
    return array
