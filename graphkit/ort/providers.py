"""What ONNX Runtime's provider names mean here.

A name picks the kind of hardware, and graphkit its fastest way to use that: OpenCL where the work
repays it, and numpy for the rest. As in ONNX Runtime, missing hardware is never an error.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import attrs

from graphkit.errors import GraphError, suggest, warn
from graphkit.providers.base import Provider

if TYPE_CHECKING:
    from graphkit.providers.opencl import DeviceInfo

Settings: TypeAlias = Mapping[Any, Any]
ProviderNames: TypeAlias = Sequence[str | Provider | tuple[str, Settings]]

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_ON_GPU = tuple(
    f"{name}ExecutionProvider"
    for name in ("Tensorrt", "NvTensorRTRTX", "CUDA", "MIGraphX", "ROCM", "Dml", "CoreML", "WebGpu")
)
_ON_CPU = (
    *(f"{name}ExecutionProvider" for name in ("OpenVINO", "Dnnl", "Xnnpack", "ACL", "Azure")),
    CPU,
)
_OWN = ("opencl", "numpy", "reference")


def get_all_providers() -> list[str]:
    """The names of ONNX Runtime's providers that have a meaning here."""
    return [*_ON_GPU, *_ON_CPU]


def get_available_providers() -> list[str]:
    """The CPU's provider, after CUDA's if OpenCL has a working GPU of any make."""
    return [CUDA, CPU] if working_gpus() else [CPU]


def get_device() -> str:
    """Whether the best device is a "GPU" or the "CPU"."""
    return "GPU" if working_gpus() else "CPU"


def working_gpus() -> list[DeviceInfo]:
    """The GPUs, in the order that `device_id` counts them."""
    # Scripts that stay on the host need not pay for importing it.
    from graphkit.providers.opencl import devices

    return [device for device in devices() if device.works and device.type == "gpu"]


def gpu_index(device_id: int) -> int | None:
    """A GPU's index in `gk.devices()`, or None if there are no GPUs."""
    gpus = working_gpus()
    if gpus and not 0 <= device_id < len(gpus):
        raise GraphError(f"There is no GPU with device_id {device_id}; there are {len(gpus)}.")
    return gpus[device_id].index if gpus else None


@attrs.frozen
class Choice:
    """A script's providers in graphkit's terms."""

    settings: dict[str, dict[str, str]]
    """The providers in use, by the names that the script knows."""
    listed: list[str | Provider] | None = None
    device: int | str | None = None

    def without_cpu(self) -> Choice:
        """The same GPU or list of graphkit's providers, with nothing else to fall back on."""
        if self.listed is not None:
            return self
        if self.device == "cpu":
            raise GraphError(
                "session.disable_cpu_ep_fallback is set, but there is no GPU provider to run on."
            )
        gpu = {name: settings for name, settings in self.settings.items() if name != CPU}
        return Choice(gpu, ["opencl"], "gpu" if self.device is None else self.device)


def choose(providers: ProviderNames | None, options: Sequence[Settings] | None) -> Choice:
    """Interpret a list of providers. One that has any of graphkit's own is obeyed as it stands."""
    asked = _with_settings(providers or [CPU], options)
    if any(isinstance(entry, Provider) or entry in _OWN for entry, _ in asked):
        return _own_choice([entry for entry, _ in asked])
    known = {}
    for name, settings in asked:
        if name in get_all_providers():
            known[str(name)] = {str(key): str(value) for key, value in settings.items()}
        else:
            hint = suggest(str(name), get_all_providers())
            warn(f"Provider {name!r} is unknown, so it is skipped.{hint}")
    first = next(iter(known), CPU)
    if first in _ON_GPU:
        device_id = known[first].get("device_id")
        index = gpu_index(int(device_id or 0))
        if index is not None:
            # Left to itself, graphkit picks the best GPU.
            return Choice(
                {first: known[first], CPU: {}}, device=None if device_id is None else index
            )
    return Choice({CPU: {}}, device="cpu")


def _with_settings(
    providers: ProviderNames, options: Sequence[Settings] | None
) -> list[tuple[str | Provider, Settings]]:
    entries = [providers] if isinstance(providers, str | Provider) else list(providers)
    if options and len(options) != len(entries):
        raise GraphError(f"There are {len(entries)} providers but {len(options)} provider_options.")
    asked: list[tuple[str | Provider, Settings]] = []
    for entry, settings in zip(entries, options or [{}] * len(entries), strict=True):
        pair = entry if isinstance(entry, tuple | list) else (entry, settings)
        if len(pair) != 2 or not isinstance(pair[1], Mapping):
            raise GraphError(f"A provider is a name, or a name and a dict of options: {entry!r}.")
        asked.append(pair)
    return asked


def _own_choice(entries: Sequence[str | Provider]) -> Choice:
    listed: list[str | Provider] = []
    for entry in entries:
        listed += ["numpy", "reference"] if entry in get_all_providers() else [entry]
    listed = list(dict.fromkeys(listed))
    return Choice({getattr(entry, "name", str(entry)): {} for entry in listed}, listed)
