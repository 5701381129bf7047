"""Finds the constants that a model compares or clips against, and the inputs that reach them."""

from __future__ import annotations

from collections.abc import Iterator

import attrs
import numpy as np

from graphkit.analysis.feeds.limits import MOVE_FIRST_INPUT
from graphkit.ir import Module, Node, Outlet
from graphkit.ops import array_argument
from graphkit.types import Array, is_float, is_integer

_AGAINST_AN_OPERAND = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min")
_AGAINST_ZERO = ("Abs", "LeakyRelu", "Log", "PRelu", "Relu", "Sign", "Sqrt")
_AGAINST_ARGUMENTS = {"Clip": ("min", "max"), "Shrink": ("lambd",), "ThresholdedRelu": ("alpha",)}
_MAX_CONSTANTS_A_NODE = 8
_MAX_STEPS_BACK = 16
_INFINITE = 1e9
"""Exporters write "no bound" as some number beyond this."""


@attrs.frozen
class Threshold:
    """A number on whose two sides a value is treated differently."""

    value: Outlet
    at: float
    is_exact: bool = True
    """False once it has been carried back through arithmetic, which rounds."""


def find_thresholds(module: Module) -> list[Threshold]:
    """Those of the main graph and its subgraphs."""
    return [
        Threshold(value, float(at))
        for node in module.graph.all_nodes()
        for value, constants in _tested(node)
        if value is not None and value.tensor is None
        for at in np.unique(constants)[:_MAX_CONSTANTS_A_NODE]
        if abs(at) < _INFINITE
    ]


def at_input(threshold: Threshold) -> Threshold | None:
    """The same threshold on an input of the model, if only moves and scaling lie between."""
    value, at, is_exact = threshold.value, threshold.at, threshold.is_exact
    for _ in range(_MAX_STEPS_BACK):
        node = value.producer
        if node is None:
            is_fed = value.is_input and value.graph.parent is None
            return Threshold(value, at, is_exact) if is_fed else None
        if node.is_op("Neg", "Abs", "Relu", *MOVE_FIRST_INPUT):
            value, at = node.inputs[0], -at if node.op_type == "Neg" else at
        elif node.is_op("Add", "Sub", "Mul", "Div") and (undone := _undo(node, at)):
            (value, at), is_exact = undone, False
        else:
            return None
    return None


def _tested(node: Node) -> Iterator[tuple[Outlet | None, Array]]:
    if node.is_op(*_AGAINST_AN_OPERAND):
        constants = [array for array in map(_numbers, node.inputs) if array is not None]
        yield from ((value, array) for value in node.inputs for array in constants)
    elif node.is_op(*_AGAINST_ZERO):
        yield node.input(0), np.zeros(1)
    elif node.is_op(*_AGAINST_ARGUMENTS):
        for name in _AGAINST_ARGUMENTS[node.op_type]:
            bound = array_argument(node, name, contents=_numbers)
            if bound is not None and bound.dtype != object:
                yield node.input(0), bound


def _undo(node: Node, result: float) -> tuple[Outlet, float] | None:
    """The variable operand of arithmetic with a constant, and what it is for some result."""
    left, right = map(_numbers, node.inputs)
    constant = right if left is None else left
    if constant is None or not constant.size or (node.op_type == "Div" and right is None):
        return None
    number, variable = float(np.median(constant)), node.inputs[0 if left is None else 1]
    if not 0 < abs(number) < _INFINITE:
        return None
    operands = {
        "Add": result - number,
        "Sub": result + number if left is None else number - result,
        "Mul": result / number,
        "Div": result * number,
    }
    return variable, operands[node.op_type]


def _numbers(value: Outlet | None) -> Array | None:
    dtype = None if value is None or value.tensor is None else value.dtype
    if value is None or dtype is None or not (is_float(dtype) or is_integer(dtype)):
        return None
    return np.asarray(value.value, np.float64)
