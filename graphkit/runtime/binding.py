"""Inputs and outputs that are bound once and may stay on the device between runs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from graphkit.providers.base import DeviceArray, Value, to_host
from graphkit.runtime.feeds import FeedChecker
from graphkit.runtime.results import Buffer, check_buffer
from graphkit.types import Array

if TYPE_CHECKING:
    from graphkit.runtime.engine import Engine

Destination: TypeAlias = Buffer | bool | None
"""A buffer to fill, True for the device, False for the host, or None for wherever it is."""


class HostArray(np.ndarray[Any, Any]):
    """A bound value that is in host memory: an array that also answers as a `DeviceArray` does."""

    def numpy(self) -> Array:
        """The same memory as a plain array."""
        return self.view(np.ndarray)

    def copy_from(self, source: Buffer) -> None:
        """Overwrite the contents."""
        self[...] = to_host(source)

    def synchronize(self) -> None:
        """Return at once, since host values are always complete."""


class IOBinding:
    """The inputs and outputs for `Session.run_bound`. Binding a name again replaces it."""

    def __init__(self, session: Engine) -> None:
        self.session = session
        self.inputs: dict[str, Value] = {}
        self.outputs: dict[str, Value] = {}
        """The latest run's results. Each tensor has `.numpy()`, wherever it is."""
        self.destinations: dict[str, Destination] = {}
        """Where each bound output goes."""

    def bind_input(self, name: str, value: Any) -> Self:
        """Bind a host array, whose later changes are seen, or a `DeviceArray`."""
        slot = self.session._snapshot_().input(name)
        self.inputs[name] = FeedChecker().check(name, slot.fact.type, value)
        return self

    def bind_output(
        self, name: str, buffer: Buffer | None = None, *, on_device: bool | None = None
    ) -> Self:
        """Ask for a value, written into `buffer` if given.

        Otherwise it stays where it is computed, unless `on_device` says where it must be.
        """
        self.session._snapshot_().value(name)
        if buffer is not None:
            check_buffer(name, buffer)
        self.destinations[name] = on_device if buffer is None else buffer
        return self

    def clear_inputs(self) -> None:
        """Unbind every input."""
        self.inputs = {}

    def clear_outputs(self) -> None:
        """Unbind every output, so that a run gives the model's own."""
        self.destinations, self.outputs = {}, {}

    def synchronize(self) -> None:
        """Wait until the device has read the inputs and written the outputs."""
        for value in (*self.inputs.values(), *self.outputs.values()):
            if isinstance(value, DeviceArray):
                value.synchronize()
