"""Runs nodes with their operators' numpy kernels."""

from __future__ import annotations

from graphkit.ir import Node
from graphkit.ops import SameAttributes, Trait, bind_kernel, has_trait
from graphkit.providers.base import checked_results
from graphkit.providers.control_flow import is_control_flow
from graphkit.providers.host import HostProvider, NodeFunction


class NumpyProvider(HostProvider):
    """The CPU fallback."""

    name = "numpy"

    def __init__(self) -> None:
        self._prepared: dict[tuple[SameAttributes, int], NodeFunction] = {}

    def knows(self, node: Node) -> bool:
        schema = node.schema
        return schema is not None and (schema.kernel is not None or is_control_flow(node))

    def bind(self, node: Node) -> NodeFunction:
        schema, outputs = node.schema, node.outputs
        assert schema is not None
        if has_trait(schema, Trait.PREPARED):  # Its tables serve the plans for every shape.
            key = SameAttributes(schema, node.attrs.stored), len(outputs)
            if key not in self._prepared:
                self._prepared[key] = bind_kernel(schema, node.attrs.stored, len(outputs))
            return self._prepared[key]
        dtype = outputs[0].dtype if outputs and outputs[0] is not None else None
        kernel = bind_kernel(schema, node.attrs.stored, len(outputs), dtype)
        if schema.is_built_in:
            return kernel
        types = [None if value is None else value.type for value in outputs]
        return lambda *inputs: checked_results(kernel(*inputs), types)
