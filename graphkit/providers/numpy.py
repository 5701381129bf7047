"""Runs nodes with the numpy kernels, and with those of a registry."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphkit.ir import Node
from graphkit.ops import OpSchema, plain_attribute
from graphkit.ops.kernels import Kernel, bind_kernel, find_kernel
from graphkit.providers.base import Value
from graphkit.providers.control_flow import is_control_flow
from graphkit.providers.host import HostProvider, NodeFunction
from graphkit.providers.results import checked_results


class NumpyProvider(HostProvider):
    """The CPU fallback."""

    name = "numpy"

    def knows(self, node: Node) -> bool:
        return kernel_for(node.schema) is not None or is_control_flow(node)

    def bind(self, node: Node) -> NodeFunction:
        schema = node.schema
        assert schema is not None
        if schema.kernel is not None and not schema.is_built_in:
            return _bind_registered(node, schema.kernel)
        return bind_standard(schema, node._attrs, len(node._outputs))


def kernel_for(schema: OpSchema | None) -> Kernel | None:
    """An operator's numpy kernel, if it has one."""
    if schema is None:
        return None
    return find_kernel(schema.name, schema.since_version) if schema.is_standard else schema.kernel


def bind_standard(
    schema: OpSchema, attributes: Mapping[str, Any], num_outputs: int
) -> NodeFunction:
    """A standard operator's kernel with its attributes fixed."""
    kernel = kernel_for(schema)
    assert kernel is not None
    # consumed_inputs was a hint about memory in the first opsets.
    meant = {}
    for name, value in (*schema.defaults.items(), *attributes.items()):
        if name in schema.attributes and name != "consumed_inputs":
            meant[name] = plain_attribute(value)
    return bind_kernel(kernel, meant, num_outputs)


def _bind_registered(node: Node, kernel: Kernel) -> NodeFunction:
    assert node.schema is not None
    attributes = dict.fromkeys(node.schema.attributes) | node.attrs.with_defaults()
    types = [None if value is None else value.type for value in node.outputs]
    returns_several = node.schema.max_outputs > 1

    def run(*inputs: Value) -> Sequence[Value]:
        results = kernel(*map(_read_only, inputs), **attributes)
        if not (isinstance(results, tuple) or (returns_several and isinstance(results, list))):
            results = [results]
        return checked_results(results[: len(types)], types)

    return run


def _read_only(value: Value) -> Value:
    """Other nodes and the caller still need an input, so a user's kernel must not change it."""
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value
