"""Decides which inputs have a batch axis."""

from __future__ import annotations

from collections import Counter

from graphkit.errors import GraphError
from graphkit.ir import Graph, Node, Outlet
from graphkit.ir.doors import looking
from graphkit.ops import Trait, has_trait
from graphkit.types import Dim, is_integer

_DATA_FIRST_OPS = (
    "BatchNormalization", "Conv", "ConvTranspose", "GroupNormalization", "InstanceNormalization",
    "LayerNormalization", "PRelu",
)  # fmt: skip


def find_batch(graph: Graph) -> tuple[Dim, dict[Outlet, int]]:
    """The present batch dimension, and its axis in each input that has it."""
    tensors = [value for value in graph.inputs if value.shape and value.initializer is None]
    data = [value for value in tensors if not _is_parameter(value)] or tensors
    if not data:
        raise GraphError(
            "No input has a batch axis: each is a scalar or of unknown rank. "
            "State their shapes with set_input_shapes."
        )
    axes = {value: _usual_axis(value) for value in data}
    leading = {value: _dim(value, axis) for value, axis in axes.items()}
    batch = _elect(leading)
    has_matrices = any(_rank(value) > 1 for value in data if leading[value] == batch)
    found = {
        value: axis
        for value, axis in axes.items()
        if leading[value] == batch and not (batch == 1 and has_matrices and _is_setting(value))
    }
    if isinstance(batch, str):
        shapes = {value: value.shape or () for value in tensors}
        found |= {value: shape.index(batch) for value, shape in shapes.items() if batch in shape}
    return batch, found


def recurrent_batch_axis(node: Node, index: int) -> int | None:
    """The batch axis of an input of a recurrent node; None for its weights."""
    if index in (0, 5, 6):
        return 0 if node.attrs.get("layout") else 1
    return 0 if index == 4 else None


def _elect(leading: dict[Outlet, Dim]) -> Dim:
    """A dimension that is called a batch, or else the commonest, with vectors counting last."""
    for value in leading:
        for dim in value.shape or ():
            if isinstance(dim, str) and "batch" in dim.lower():
                return dim
    votes = [dim for value, dim in leading.items() if _rank(value) > 1] or leading.values()
    return Counter(votes).most_common(1)[0][0]


def _dim(value: Outlet, axis: int) -> Dim:
    dim = (value.shape or ())[axis]
    # Shape inference makes such names up, a different one for each input.
    return None if isinstance(dim, str) and dim.startswith("unk__") else dim


def _rank(value: Outlet) -> int:
    return len(value.shape or ())


def _usual_axis(value: Outlet) -> int:
    for node, index in looking.uses(value):
        if has_trait(node.schema, Trait.RECURRENT):
            return recurrent_batch_axis(node, index) or 0
    return 0


def _is_setting(value: Outlet) -> bool:
    """A lone float, such as a temperature. A lone integer is more often a length or a label."""
    return _rank(value) == 1 and value.dtype is not None and not is_integer(value.dtype)


def _is_parameter(value: Outlet) -> bool:
    """Whether an input is only ever read as weights, a table or a shape."""
    uses = looking.uses(value)
    return bool(uses) and all(_reads_parameter(node, index) for node, index in uses)


def _reads_parameter(node: Node, index: int) -> bool:
    if has_trait(node.schema, Trait.RECURRENT):
        return recurrent_batch_axis(node, index) is None
    if node.is_op("MatMul", "Gemm"):
        return index > 0 and _rank(node.inputs[index]) <= 2
    if node.is_op("Gather"):
        return index == 0 and node.attrs.get("axis", 0) == 0 and node.inputs[1].value is None
    is_structural = node.schema is not None and index in node.schema.structural_inputs
    return is_structural or (index > 0 and node.is_op(*_DATA_FIRST_OPS))
