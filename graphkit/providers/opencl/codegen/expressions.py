"""Elementwise computations as trees, which `chains` turns into vector code."""

from __future__ import annotations

import functools
import math
import re

import attrs
import numpy as np

from graphkit.ir import Node, Outlet
from graphkit.providers.opencl.codegen.sources import computed_dtype, scalar_type
from graphkit.providers.opencl.codegen.views import View
from graphkit.types import FLOAT64, Array, DType
from graphkit.types.tracing import Deferred, defer

_LITERAL = re.compile(r"#(-?[\d.]+(?:e[-+]?\d+)?)")


# Never changed. As with `View`, freezing it would slow planning.
@attrs.define(eq=False)
class Expr:
    """A value for each element: loaded from `view`, the argument `number`, or `text` of operands.

    With a `problem`, it is its first operand, and the run fails where its second is true.
    With a `table`, it is the byte there at its operand's place.
    """

    dtype: DType
    text: str = ""
    operands: tuple[Expr, ...] = ()
    view: View | None = None
    number: np.generic | Deferred | None = None
    problem: str = ""
    culprit: Node | None = None
    table: View | None = None
    of_byte: ByteFunction | None = None
    """How the value follows from one tensor of bytes, if nothing else varies."""


@attrs.frozen(eq=False)
class ByteFunction:
    """A value for each of the 256 bit patterns that `source`, which is `outlet`, can have."""

    outlet: Outlet
    source: Expr
    values: Array


def load(view: View) -> Expr:
    """A view's elements, broadcast against the result."""
    return Expr(view.dtype, view=view)


def scalar(value: object, dtype: DType) -> Expr:
    """A number that is passed as an argument, so that another one needs no new kernel."""
    with np.errstate(over="ignore"):
        return Expr(dtype, number=defer(computed_dtype(dtype).type, value))


def result(dtype: DType) -> Expr:
    """What the kernel that applies the expression has computed."""
    return Expr(dtype, "chain_result")


def code(text: str, dtype: DType, *operands: Expr) -> Expr:
    """Vector code over operands `{0}`, `{1}`..., which are plain variables by then.

    `{t}` is the first operand's scalar type, and `#1.5` is a vector of that type.
    """
    kind = operands[0].dtype if operands else dtype
    return Expr(dtype, _spelled(text, kind), operands)


@functools.lru_cache(maxsize=1024)
def _spelled(text: str, kind: DType) -> str:
    text = _LITERAL.sub(lambda match: literal(float(match[1]), kind), text)
    return text.replace("{t}", scalar_type(kind))


def checked(value: Expr, failed: Expr, problem: str) -> Expr:
    """`value`, with a RunError if the boolean `failed` is true for any element."""
    return Expr(value.dtype, "{0}", (value, failed), problem=problem)


def literal(value: float, dtype: DType) -> str:
    """A number as a vector in OpenCL C."""
    if math.isnan(value):
        text = "NAN"
    elif math.isinf(value):
        text = "INFINITY" if value > 0 else "-INFINITY"
    elif dtype.kind == "f":
        text = repr(float(value)) + ("" if dtype == FLOAT64 else "f")
    else:
        text = str(int(value))
    return f"(({scalar_type(dtype)}v)({text}))"


def terms(root: Expr) -> list[Expr]:
    """The distinct parts of an expression, each after its operands."""
    ordered: dict[Expr, None] = {}
    pending = [root]
    while pending:
        for operand in pending[-1].operands:
            if operand not in ordered:
                if operand.operands:
                    pending.append(operand)
                    break
                ordered[operand] = None
        else:
            ordered[pending.pop()] = None
    return list(ordered)
