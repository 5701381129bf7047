"""What the lowerings in this package share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from graphkit.errors import RunError
from graphkit.ops.traits import structural_inputs
from graphkit.providers.opencl.codegen.matrix_stacks import Frame, blocks_in
from graphkit.providers.opencl.codegen.sources import KernelSource, computed_dtype, scalar_type
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Argument, Lowering
from graphkit.providers.opencl.lowering.nodes import optional_input, shape_of
from graphkit.types import DType

if TYPE_CHECKING:
    from graphkit.ir import Node, Outlet

INT32: DType = np.dtype(np.int32)


def with_constant_structure(node: Node, target: Target) -> bool:
    """Whether the inputs that decide the node's shapes and loops are constants."""
    outlets = [optional_input(node, index) for index in structural_inputs(node.schema)]
    return all(outlet is None or outlet.tensor is not None for outlet in outlets)


@contextmanager
def naming_node(node: Node) -> Iterator[None]:
    """Turn a ValueError about a node's operands into the RunError that numpy kernels give."""
    try:
        yield
    except ValueError as error:
        raise RunError(f"Node {node.label!r} ({node.op_type}) failed: {error}.") from None


def launch_teams(ctx: Lowering, source: KernelSource, args: Sequence[Argument], size: int) -> None:
    """Run a kernel that uses FOR_EACH_BASE, whose teams have `size` work-items in all."""
    if ctx.target.family == "cpu":
        ctx.launch_items(source, args, size)
    else:
        ctx.launch(source, args, blocks_in(size, ctx.target.group_size), (ctx.target.group_size,))


def shape_into(into: Outlet | View) -> tuple[int, ...]:
    """The shape of a result's destination."""
    return into.shape if isinstance(into, View) else shape_of(into)


def single_value(view: View, name: str) -> View:
    """A view of one element, with rank 0."""
    if view.size != 1:
        raise ValueError(f"{name} must be a single value, but has shape {list(view.shape)}")
    return View(view.storage, view.dtype, (), (), view.offset)


def regrouped(view: View, shape: Sequence[int]) -> View:
    """A view with axes split, or with axes of size one added or dropped, which needs no copy."""
    reshaped = view.reshaped(shape)
    assert reshaped is not None
    return reshaped


def matrix_frame(shape: Sequence[int], order: Sequence[int]) -> Frame:
    """The frame whose rows and columns are the last two axes in `order` that are not of size 1."""
    moving = [axis for axis in order if shape[axis] != 1]
    return Frame.of(len(shape), moving[-2:-1], moving[-1:])


def mask_type(dtype: DType) -> str:
    """The OpenCL C type whose vectors select between vectors of a dtype."""
    return scalar_type(np.dtype(f"i{computed_dtype(dtype).itemsize}"))
