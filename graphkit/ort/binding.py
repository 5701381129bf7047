"""`IOBinding`: ONNX Runtime's calls over graphkit's own binding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphkit import runtime
from graphkit.errors import FeedError
from graphkit.ort.values import HOST, OrtValue, at_pointer, tensor_of
from graphkit.types import DTypeLike

if TYPE_CHECKING:
    from graphkit.ort.session import InferenceSession


class IOBinding:
    """The inputs and outputs for `run_with_iobinding`, which may stay on a device between runs."""

    def __init__(self, session: InferenceSession) -> None:
        self.graphkit_binding = session.graphkit_session.io_binding()
        self._output_devices: dict[str, str] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """Bind an array, whose later changes are seen."""
        self.graphkit_binding.bind_input(name, arr_on_cpu)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Bind host memory by its address, or an `OrtValue` by its `data_ptr()`."""
        self.bind_ortvalue_input(name, at_pointer(buffer_ptr, device_type, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Bind a value, whose later changes are seen."""
        self.graphkit_binding.bind_input(name, ortvalue.graphkit_value)

    def bind_output(
        self,
        name: str,
        device_type: str = HOST,
        device_id: int = 0,
        element_type: DTypeLike | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Ask for an output on a device, or written to the memory at `buffer_ptr`."""
        if buffer_ptr is None:
            self.graphkit_binding.bind_output(
                name, on_device=False if device_type == HOST else None
            )
            self._output_devices[name] = device_type
        elif element_type is None or shape is None:
            raise FeedError(
                f"Output {name!r} has a buffer_ptr, so it needs element_type and shape."
            )
        else:
            buffer = at_pointer(buffer_ptr, device_type, element_type, shape)
            self.bind_ortvalue_output(name, buffer)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Ask for an output, written to a tensor of the right dtype and shape."""
        self.graphkit_binding.bind_output(name, tensor_of(ortvalue))
        self._output_devices[name] = ortvalue.device_name()

    def get_outputs(self) -> list[OrtValue]:
        """The latest run's results, in the order in which they were bound."""
        results = self.graphkit_binding.outputs.items()
        return [OrtValue(_plain(value), self._output_devices.get(n, HOST)) for n, value in results]

    def copy_outputs_to_cpu(self) -> list[Any]:
        """Copies of the latest run's results, which later runs do not overwrite."""
        results = self.get_outputs()
        return [
            np.array(value.numpy()) if value.is_tensor() else value.graphkit_value
            for value in results
        ]

    def clear_binding_inputs(self) -> None:
        """Unbind every input."""
        self.graphkit_binding.clear_inputs()

    def clear_binding_outputs(self) -> None:
        """Unbind every output."""
        self.graphkit_binding.clear_outputs()
        self._output_devices = {}

    def synchronize_inputs(self) -> None:
        """Wait until the device has finished with the inputs."""
        self.graphkit_binding.synchronize()

    def synchronize_outputs(self) -> None:
        """Wait until the device has written the outputs."""
        self.graphkit_binding.synchronize()


def _plain(value: Any) -> Any:
    return value.numpy() if isinstance(value, runtime.HostArray) else value
