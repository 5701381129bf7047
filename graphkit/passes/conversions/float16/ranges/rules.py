"""Chooses the rule that gives a node's range from those of its inputs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import attrs
import numpy as np

from graphkit.edit.idioms.norms import norms_at
from graphkit.ir import Node, Outlet
from graphkit.ops import Trait, has_trait
from graphkit.passes.conversions.float16.ranges import arithmetic, layers
from graphkit.passes.conversions.float16.ranges.estimates import (
    MAX_COUNT,
    ORDINARY,
    Origin,
    Range,
    Step,
    any_of,
    combined,
)
from graphkit.passes.conversions.float16.ranges.intervals import ANYTHING, UNIT, ZERO, Interval
from graphkit.types import TensorType, is_float, is_integer

Rule: TypeAlias = Callable[[Step], Range]

_SELECTING = (
    "Cast", "CastLike", "Compress", "Concat", "ConcatFromSequence", "DepthToSpace", "Dropout",
    "Expand", "Gather", "GatherElements", "GatherND", "GlobalAveragePool", "GlobalMaxPool",
    "Identity", "MaxPool", "Optional", "OptionalGetElement", "ReduceMax", "ReduceMean", "ReduceMin",
    "Resize", "ReverseSequence", "Scatter", "ScatterElements", "ScatterND", "SequenceAt",
    "SequenceConstruct", "SequenceErase", "SequenceInsert", "Slice", "SpaceToDepth", "Split",
    "SplitToSequence", "TensorScatter", "Tile", "TopK", "Transpose", "Unique", "Upsample", "Where",
)  # fmt: skip
"""Each result is one of the operands' elements, or a mean of some."""
_PADDING = ("AveragePool", "CenterCropPad", "GridSample", "MaxUnpool", "Pad", "RoiAlign", "Trilu")
"""The same, or zero."""
_SQUARE = Range.exactly(Interval(2.0, 2.0))
_ROOT = Range.exactly(Interval(0.5, 0.5))


def selects(node: Node) -> bool:
    """Whether a node only moves, picks or averages elements."""
    return has_trait(node.schema, Trait.RESHAPES) or node.is_op(*_SELECTING, *_PADDING)


def accumulates(node: Node) -> bool:
    """Whether a scatter folds many updates into one element, rounding each time."""
    is_scatter = node.is_op("ScatterElements", "ScatterND")
    return is_scatter and node.attrs.get("reduction", "none") != "none"


def data_positions(node: Node) -> list[int]:
    """The inputs whose elements a selecting node gives, as opposed to indices and sizes."""
    schema = node.schema
    assert schema is not None
    if node.op_type in ("Cast", "CastLike", "GridSample", "RoiAlign", "Upsample"):
        return [0]
    return [
        index
        for index, value in enumerate(node.inputs)
        if value is not None
        and index not in schema.structural_inputs
        and (
            schema.input_at(index).variable == schema.outputs[0].variable
            or not isinstance(value.type, TensorType)
            or (is_float(value.type.dtype) and not isinstance(node.outputs[0].type, TensorType))
        )
    ]


def rule_for(node: Node) -> Rule | None:
    """The rule for a node's first output, if there is one."""
    schema = node.schema
    if schema is None or not schema.is_built_in:
        return None
    if node.op_type.endswith("Normalization") and node.op_type != "BatchNormalization":
        return layers.norm
    if not schema.is_standard:
        return None
    if node.op_type in _RULES:
        return _RULES[node.op_type]
    if selects(node):
        return _accumulated if accumulates(node) else _selected
    is_unary = len(schema.inputs) == 1 and schema.kernel is not None
    is_real = (dtype := node.outputs[0].dtype) is None or dtype.kind != "b"
    return arithmetic.unary if is_unary and is_real and Trait.ELEMENTWISE in schema.traits else None


def _selected(step: Step) -> Range:
    ranges = [step.inputs[index] or ORDINARY for index in data_positions(step.node)]
    if step.node.op_type in _PADDING:
        ranges.append(step.argument("value") or Range.exactly(ZERO))
    return any_of(ranges or [step.first])


def _accumulated(step: Step) -> Range:
    if step.attrs.get("reduction") == "mul":
        return _long_product(step)
    return combined(Interval.__add__, (step.first, layers.total(step.node, step.given[2])))


def _long_product(step: Step) -> Range:
    return Range(ANYTHING, ANYTHING, max(Origin.STATISTIC, *(x.origin for x in step.given)))


def _sum(step: Step) -> Range:
    return layers.total(step.node, step.first)


def _sum_of_squares(step: Step) -> Range:
    return layers.total(step.node, arithmetic.power(step.first, _SQUARE))


def _sum_of_magnitudes(step: Step) -> Range:
    return layers.total(step.node, step.first.mapped(lambda x: Interval(x.least, x.magnitude)))


def _constant(step: Step) -> Range:
    contents = [value for name, value in step.attrs.items() if name != "sparse_value"]
    return Range.of(np.asarray(contents[0] if contents else 0.0))


def _steps(step: Step) -> Range:
    return attrs.evolve(any_of(step.given[:2]), origin=Origin.COUNT)


def _sizes(step: Step) -> Range:
    """Sizes, and indices into a tensor. Nothing is computed from the sizes of an empty one."""
    shape = step.node.inputs[0].shape or [None]
    sizes = [float(dim) if isinstance(dim, int) else MAX_COUNT for dim in shape]
    if step.node.op_type == "Size":
        return Range.exactly(Interval(1.0, math.prod(sizes)), Origin.COUNT)
    return Range.exactly(Interval(float(step.node.op_type == "Shape"), max(sizes)), Origin.COUNT)


def _difference(step: Step) -> Range:
    is_zero = step.node.input(0) is step.node.input(1)
    return Range.exactly(ZERO) if is_zero else combined(Interval.__sub__, step.given)


def _dequantized(step: Step) -> Range:
    steps = combined(Interval.__sub__, (step.first, step.input(2) or Range.exactly(ZERO)))
    result = arithmetic.product(steps, step.given[1])
    return attrs.evolve(result, origin=Origin.DATA)


def _or_norm(rule: Rule) -> Rule:
    """A norm that is spelled out gives ordinary data, whatever it is given."""

    def apply(step: Step) -> Range:
        if max(x.origin for x in step.given) > Origin.DATA:
            for norm in norms_at(step.node):
                deviation = max(step.given, key=lambda x: x.bounds.low < 0)
                return layers.normalized(deviation, norm.epsilon)
        return rule(step)

    return apply


def _within(bounds: Interval) -> Rule:
    return lambda step: Range.exactly(bounds, min(step.first.origin, Origin.DATA))


def _recurrent(step: Step) -> Range:
    """With the usual activations, a state is a tanh or a mix of that with the one before."""
    if step.attrs.get("activations"):
        return layers.unknown(step)
    squashed = Range.exactly(Interval.around(1.0), Origin.DATA)
    initial = step.argument("initial_h") if step.node.op_type == "GRU" else None
    return any_of((squashed, initial)) if initial else squashed


def _folding(function: Callable[[Interval, Interval], Interval]) -> Rule:
    return lambda step: combined(function, step.given)


_RULES: dict[str, Rule] = {
    **dict.fromkeys(("Add", "Sum"), _folding(Interval.__add__)),
    **dict.fromkeys(("ArgMax", "ArgMin", "NonZero", "Shape", "Size"), _sizes),
    **dict.fromkeys(("Constant", "ConstantOfShape"), _constant),
    **dict.fromkeys(("Cos", "Sin"), _within(Interval.around(1.0))),
    **dict.fromkeys(("Cosh", "Exp", "Expm1", "Sinh"), arithmetic.exponential),
    **dict.fromkeys(("CumProd", "Det", "ReduceProd"), _long_product),
    **dict.fromkeys(("CumSum", "ReduceSum"), _sum),
    **dict.fromkeys(("DFT", "STFT"), lambda step: layers.unknown(step).at_least(Origin.STATISTIC)),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent),
    **dict.fromkeys(("Hardmax", "Softmax"), lambda _: Range.exactly(UNIT, Origin.DATA)),
    **dict.fromkeys(layers.LAYERS, layers.layer),
    "BatchNormalization": layers.batch_norm,
    "Clip": arithmetic.clip,
    "DequantizeLinear": _dequantized,
    "Div": _or_norm(arithmetic.divide),
    "Log": arithmetic.logarithm,
    "LogSoftmax": lambda step: step.first.mapped(lambda x: Interval(-x.width - 1, 0.0)),
    "Max": _folding(Interval.at_least),
    "Mean": _folding(Interval.__or__),
    "Min": _folding(Interval.at_most),
    "Mod": arithmetic.remainder,
    "Mul": _or_norm(arithmetic.multiply),
    "OneHot": lambda step: step.given[2],
    "Pow": lambda step: arithmetic.power(*step.given),
    "PRelu": lambda step: any_of((step.first, arithmetic.product(*step.given))),
    "Range": _steps,
    "Reciprocal": lambda step: arithmetic.reciprocal(step.first),
    "ReduceL1": _sum_of_magnitudes,
    "ReduceL2": lambda step: arithmetic.power(_sum_of_squares(step), _ROOT),
    "ReduceLogSumExp": lambda step: step.first.mapped(lambda x: x + UNIT),
    "ReduceSumSquare": _sum_of_squares,
    "Sub": _difference,
    "Tan": arithmetic.tangent,
}


def is_whole(value: Outlet | None) -> bool:
    """Whether a value holds integers."""
    return value is not None and value.dtype is not None and is_integer(value.dtype)
