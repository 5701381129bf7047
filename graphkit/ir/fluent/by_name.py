"""Every other standard operator, under its name in snake case."""

from __future__ import annotations

import functools
import keyword
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from graphkit.errors import GraphError, suggest
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent.base import OutletMixin, builder_for
from graphkit.ir.fluent.emit import place_options
from graphkit.ops import ONNX_DOMAIN, standard_names, standard_schema

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])")


class UnknownMethodError(GraphError, AttributeError):
    """An outlet has no such attribute, and ONNX no such operator."""


class ByName(OutletMixin):
    """`x.depth_to_space(blocksize=2)` is `g.op.DepthToSpace(x, blocksize=2)`."""

    __slots__ = ()

    # Hidden from type checkers, which would otherwise accept any attribute of an outlet.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]:
            return _operator_method(self, name)


def _operator_method(x: Outlet, name: str) -> Callable[..., Any]:
    # Python probes for private and special names, and also lands here for an unset slot.
    if name.startswith("_") or hasattr(type(x), name):
        raise AttributeError(f"{type(x).__name__!r} object has no attribute {name!r}")
    op_type = _operators_by_letters().get(name.replace("_", ""))
    if op_type is None:
        methods = [method for method in dir(type(x)) if not method.startswith("_")]
        operators = map(_snake_case, _operators_by_letters().values())
        hint = suggest(name, [*operators, *methods])
        raise UnknownMethodError(f"An outlet has no attribute or operator {name!r}.{hint}")
    method = _snake_case(op_type)
    if hasattr(type(x), method):
        return cast(Callable[..., Any], getattr(x, method))
    return functools.partial(call_operator, x, op_type)


def call_operator(x: Outlet, op_type: str, /, *others: Any, **options: Any) -> Any:
    """An operator as the graph's opset defines it, with `x` as its first input."""
    inputs = [x, *others]
    schema = standard_schema(ONNX_DOMAIN, op_type, x.graph.opset)
    if schema is not None:
        inputs, options = place_options(schema, inputs, options)
    return builder_for(x, inputs)(op_type, *inputs, **options)


def _snake_case(op_type: str) -> str:
    name = _WORD_START.sub("_", op_type).lower()
    return name + "_" if keyword.iskeyword(name) else name


@functools.cache
def _operators_by_letters() -> dict[str, str]:
    """Underscores are ignored, so that there is no guessing where `QLinearMatMul` breaks."""
    operators = {op_type.lower(): op_type for op_type in standard_names(ONNX_DOMAIN)}
    del operators["size"]  # x.size reads as numpy's number, so the operator is size_of.
    return operators
