"""graphkit as an `onnx.backend`, for ONNX's own test runner and tools built on that interface.

`prepare`, `run_model` and `run_node` take `providers`, `options` and `registry` as `Session` does.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx
from onnx.backend import base

from graphkit.errors import DeviceError, FeedError
from graphkit.ops import newest_version, normalize_domain
from graphkit.session import Session

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class BackendRep(base.BackendRep):
    """A prepared model."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._outputs = base.namedtupledict("Outputs", [value.name for value in session.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs by position or name, for one array, a list of inputs or a dict of them."""
        results = self.session.run(inputs)
        return self._outputs(*results.values())


class Backend(base.Backend):
    """Runs models with graphkit."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Make a session of a model."""
        if not cls.supports_device(device):
            raise DeviceError(
                f'The backend has only the device "CPU", not {device!r}; see providers=.'
            )
        settings = [kwargs.get(name) for name in ("options", "providers", "registry")]
        return BackendRep(Session(model, *settings))

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the device is supported; a node that cannot run is named by `prepare`."""
        return cls.supports_device(device)

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        """Prepare a model and run it once."""
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, at `opset_version` or else the newest."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping) and len(inputs) != len(names):
            raise FeedError(f"Got {len(inputs)} values for the node's inputs {names}.")
        feeds = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        model = onnx.ModelProto(ir_version=onnx.IR_VERSION)
        model.graph.node.append(node)
        model.graph.input.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names))
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
        domain = normalize_domain(node.domain)
        version = kwargs.get("opset_version") or newest_version(domain) or 1
        model.opset_import.add(domain=domain, version=version)
        return cls.prepare(model, device, **kwargs).run(feeds)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Values come and go in host memory, which onnx calls "CPU", whatever runs the nodes."""
        return device.partition(":")[0] == "CPU"


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
