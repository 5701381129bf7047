"""The OpenCL kernel of a user's operator."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from graphkit.errors import GraphError
from graphkit.ir import Node, Outlet
from graphkit.providers.opencl.codegen.matrix_stacks import blocks_in
from graphkit.providers.opencl.codegen.sources import STORED_TYPES, KernelSource
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import MAX_ELEMENTS, Storage
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.lowering.nodes import dtype_of, given_outputs, shape_of
from graphkit.providers.opencl.lowering.registry import Lowering
from graphkit.providers.opencl.ops.elementwise import copied, dense
from graphkit.types import FLOAT64

_GROUP_SIZE = 64
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_ATTRIBUTE = r"(?:__attribute__\s*\(\(.*?\)\)\s*)*"
_SIGNATURE = re.compile(
    rf"\b(?:__)?kernel\s+{_ATTRIBUTE}void\s+{_ATTRIBUTE}(\w+)\s*\((.*?)\)\s*\{{", re.DOTALL
)


@attrs.frozen
class OpenCLKernel:
    """OpenCL C for a registered operator: `Registry.op(..., opencl=OpenCLKernel(source))`.

    `source` holds one kernel, and any functions that it calls. Its parameters are, in order:

    - a `__global` pointer for each input, then for each output; tensors are dense and row-major,
      and an omitted one is a pointer that must not be used;
    - `int count`, the number of work-items wanted. More may start, so the kernel must leave
      those with `get_global_id(0) >= count` idle;
    - the numbers that `arguments` returns: an `int` or `bool` as `int`, a `float` as `float`,
      and a numpy scalar as its own type.

    `arguments` and `work_items` are called like the numpy kernel, but with each input's shape
    (None if omitted) in place of its array. By default there is one work-item for each element of
    the first output. `group_size` fixes the size of work-groups, for kernels with local memory.

    Each of the operator's type variables is a macro for its OpenCL C type, such as `float`; a bool
    is a `uchar`, and float16 is `half`, which `vload_half` and `vstore_half` move.

    The operator needs an `infer` that gives its outputs' shapes. Where they are unknown, or a value
    is not a dense tensor of a type that the device holds, the numpy kernel runs instead.
    """

    source: str = attrs.field(repr=False)
    arguments: Callable[..., Sequence[Any]] | None = attrs.field(default=None, kw_only=True)
    work_items: Callable[..., int] | None = attrs.field(default=None, kw_only=True)
    group_size: int | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.source, str):
            raise GraphError(f"An OpenCLKernel's source is text, not {type(self.source).__name__}.")
        if (count := len(_signatures(self.source))) != 1:
            raise GraphError(f"An OpenCLKernel's source needs one `__kernel void`, not {count}.")
        size = self.group_size
        if size is not None and (not isinstance(size, int) or size < 1):
            raise GraphError(f"An OpenCLKernel's group_size is a positive integer, not {size!r}.")


def _signatures(source: str) -> list[tuple[str, str]]:
    """Each kernel's name and parameter list."""
    return _SIGNATURE.findall(_COMMENT.sub(" ", source))


def _supports(node: Node, target: Target) -> bool:
    return node.schema is not None and isinstance(node.schema.opencl, OpenCLKernel)


def _lower(ctx: Context, node: Node) -> None:
    schema = node.schema
    assert schema is not None
    kernel = schema.opencl
    assert isinstance(kernel, OpenCLKernel)
    inputs = _padded(node.inputs, len(schema.inputs) - any(p.variadic for p in schema.inputs))
    outputs = _padded(node.outputs, len(schema.outputs) - any(p.variadic for p in schema.outputs))
    args: list[Argument] = [_input_storage(ctx, outlet) for outlet in inputs]
    args += [Storage(0) if outlet is None else ctx.output(outlet).storage for outlet in outputs]
    ((name, parameters),) = _signatures(kernel.source)
    count, numbers = _launch_values(kernel, node, inputs)
    args += [count, *numbers]
    if (declared := len(parameters.split(","))) != len(args):
        raise ValueError(
            f"its OpenCL kernel has {declared} parameters, for {len(inputs)} inputs, "
            f"{len(outputs)} outputs, the count and {len(numbers)} arguments"
        )
    formals = [schema.input_at(index) for index in range(len(inputs))]
    formals += [schema.output_at(index) for index in range(len(outputs))]
    types = {
        formal.variable: STORED_TYPES[dtype_of(outlet)]
        for formal, outlet in zip(formals, [*inputs, *outputs], strict=True)
        if outlet is not None and formal.variable.isidentifier()
    }
    text = kernel.source + "\n"
    if any(outlet is not None and dtype_of(outlet) == FLOAT64 for outlet in [*inputs, *outputs]):
        text = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" + text
    source = KernelSource(name, text, {name: "KERNEL", **types}, alone=True)
    size = kernel.group_size or _default_group_size(ctx.target)
    ctx.launch(source, args, blocks_in(count, size), (size,))


def _padded(outlets: Sequence[Outlet | None], length: int) -> list[Outlet | None]:
    return [*outlets, *[None] * (length - len(outlets))]


def _input_storage(ctx: Context, outlet: Outlet | None) -> Storage:
    if outlet is None:
        return Storage(0)
    view = dense(ctx, ctx.view(outlet))
    return (copied(ctx, view) if view.offset else view).storage


def _default_group_size(target: Target) -> int:
    return _GROUP_SIZE if target.family == "cpu" else min(_GROUP_SIZE, target.group_size)


def _launch_values(
    kernel: OpenCLKernel, node: Node, inputs: Sequence[Outlet | None]
) -> tuple[int, list[Argument]]:
    shapes = [None if outlet is None else shape_of(outlet) for outlet in inputs]
    given = node.attrs.with_defaults()
    try:
        count = math.prod(shape_of(given_outputs(node)[0]))
        if kernel.work_items is not None:
            count = operator.index(kernel.work_items(*shapes, **given))
        numbers = [] if kernel.arguments is None else list(kernel.arguments(*shapes, **given))
    except Exception as error:  # A user's function may raise anything.
        raise ValueError(f"its OpenCLKernel raised {type(error).__name__}: {error}") from error
    if not 0 <= count <= MAX_ELEMENTS:
        raise ValueError(f"its OpenCLKernel asks for {count} work-items")
    return count, [_number(number) for number in numbers]


def _number(value: object) -> np.generic:
    if isinstance(value, np.generic) and value.dtype in STORED_TYPES:
        return value
    if isinstance(value, int) and -(2**31) <= value < 2**31:
        return np.int32(value)
    if isinstance(value, float):
        return np.float32(value)
    raise ValueError(f"{value!r} is not a 32-bit int, a float or a numpy scalar, for its kernel")


CUSTOM_LOWERING = Lowering(_supports, _lower, dynamic=False)
"""Lowers any node whose schema has an OpenCLKernel."""
