"""Turns inputs into constants."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from graphkit.edit.weights.table import converted
from graphkit.errors import GraphError, expect
from graphkit.ir import Module, Outlet
from graphkit.ir.doors import unchecked
from graphkit.passes.conversions import whole_model
from graphkit.passes.conversions.shapes import assign_shapes, find_input
from graphkit.types import Tensor, TensorType, shapes_conflict


def freeze(module: Module, values: Mapping[str, Any] | Iterable[str] | str | None = None) -> None:
    """Make inputs constants, which leave the interface.

    `values` maps inputs to their contents. Names alone freeze optional inputs at their defaults,
    and None freezes all of those. A named dimension of a frozen input is fixed everywhere.
    """
    expect(values, Iterable | None, "freeze takes inputs' values by name, as in {'sr': 16000}")
    graph = module.graph
    if values is None:
        values = [value.name for value in graph.inputs if value.initializer is not None]
    if not isinstance(values, Mapping):
        listed = [values] if isinstance(values, str) else values
        values = {find_input(module, name).name: None for name in listed}
    with module.edit():
        faulty = whole_model.settle(module)
        given = {find_input(module, name): data for name, data in values.items()}
        tensors = {value: _contents(value, data) for value, data in given.items()}
        for value, tensor in tensors.items():
            unchecked.set_initializer(value, tensor)
        assign_shapes(module, {value: tensor.shape for value, tensor in tensors.items()})
        kept = [value for value in graph.inputs if value not in tensors]
        unchecked.splice_inputs(graph, 0, len(graph.inputs), kept)
        for value in tensors:
            unchecked.set_declared(value, value.type if value.is_output else None)
        if fault := whole_model.first_new_fault(module, faulty):
            raise GraphError(f"The model cannot take these values. {fault[1]}")


def _contents(value: Outlet, data: Any) -> Any:
    if data is None:
        if value.initializer is None:
            raise GraphError(f"Input {value.name!r} has no default, so freezing it needs a value.")
        return value.initializer
    type_ = value.type
    if not isinstance(type_, TensorType | None):
        raise GraphError(f"Input {value.name!r} is {type_}, and only a tensor can be a constant.")
    array = Tensor.copy_of(data).numpy()
    if type_ is None:
        return Tensor.wrap(array)
    shape = type_.shape
    if not array.ndim and shape and all(size == 1 for size in shape):
        array = np.reshape(array, (1,) * len(shape))
    if shapes_conflict(array.shape, shape):
        raise GraphError(f"Input {value.name!r} is {type_}, not of shape {list(array.shape)}.")
    return Tensor.wrap(converted(array, type_.dtype, value.name))
