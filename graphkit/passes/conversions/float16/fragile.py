"""Finds the nodes whose results float16 would ruin."""

from __future__ import annotations

from graphkit.edit.idioms.norms import centring
from graphkit.ir import Graph, Node, Outlet
from graphkit.ir.doors.looking import position
from graphkit.ops import Trait, has_trait

_WIDE_RANGE_OPS = (
    "ConvInteger", "CumProd", "CumSum", "DFT", "DynamicQuantizeLinear", "Exp", "Expm1",
    "MatMulInteger", "Pow", "Range", "Reciprocal", "ReduceL1", "ReduceL2", "ReduceProd",
    "ReduceSum", "ReduceSumSquare", "STFT",
)  # fmt: skip
"""Their results easily leave float16's range, or need more than its three digits."""

_FRAGILE_OPS = (
    *_WIDE_RANGE_OPS, "AffineGrid", "BitCast", "DequantizeLinear",
    "Det", "GridSample", "InstanceNormalization", "LRN", "Log", "LogCumSumExp", "LogSoftmax",
    "LpNormalization", "MaxRoiPool", "MeanVarianceNormalization", "NegativeLogLikelihoodLoss",
    "OneHot", "QLinearMatMul", "QuantizeLinear", "ReduceLogSum", "ReduceLogSumExp", "RoiAlign",
    "Softmax", "SoftmaxCrossEntropyLoss",
)  # fmt: skip

_RANGE_KEEPING_OPS = (
    "Abs", "Add", "Cast", "Clip", "Div", "Expand", "Flatten", "GlobalAveragePool", "Identity",
    "Max", "Min", "Mul", "Neg", "ReduceMean", "Reshape", "Sqrt", "Squeeze", "Sub", "Transpose",
    "Unsqueeze",
)  # fmt: skip
_MOVING_OPS = ("Concat", "Gather", "Pad", "Resize", "Slice", "Split", "Tile")
_RANGE_ENDING_OPS = ("Cos", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Sin")
_FILLING_OPS = ("ConstantOfShape", "Expand", "Range", "Tile")


def fragile_nodes(root: Graph) -> set[Node]:
    """Fragile operators, whatever carries their wide results, and arithmetic on shapes.

    A norm that is spelled out is thus kept whole, from its mean to its division.
    """
    fragile: set[Node] = set()
    wide: set[Outlet] = set()
    sizes: set[Outlet] = set()
    for node in sorted(root.all_nodes(), key=position):
        inputs = [value for value in node.inputs if value is not None]
        variables = [value for value in inputs if value.tensor is None]
        outputs = [value for value in node.outputs if value is not None]
        if has_trait(node.schema, Trait.READS_ONLY_SHAPE):
            sizes.update(outputs)
        elif variables and sizes.issuperset(variables) and _is_small_arithmetic(node, inputs):
            fragile.add(node)
            sizes.update(outputs)
            continue
        if _is_square(node):
            fragile.update(centring(inputs[0]))
        if node.is_op(*_WIDE_RANGE_OPS) or _is_square(node) or _moves_wide(node, inputs, wide):
            fragile.add(node)
            wide.update(outputs)
        elif (
            node.is_op(*_FRAGILE_OPS) or has_trait(node.schema, Trait.RANDOM) or _accumulates(node)
        ):
            fragile.add(node)
        elif not wide.isdisjoint(inputs) and node.is_op(*_RANGE_KEEPING_OPS, *_RANGE_ENDING_OPS):
            fragile.add(node)
            if not _restores_range(node, variables, wide):
                wide.update(outputs)
    return fragile


def _is_small_arithmetic(node: Node, inputs: list[Outlet]) -> bool:
    if node.subgraphs or node.is_op(*_FILLING_OPS):
        return False
    return all(value.shape is None or len(value.shape) <= 1 for value in inputs)


def _moves_wide(node: Node, inputs: list[Outlet], wide: set[Outlet]) -> bool:
    """Whether a node rearranges a wide value. Wide indices say nothing of what they pick."""
    data = inputs if node.is_op("Concat") else inputs[:1]
    return node.is_op(*_MOVING_OPS) and not wide.isdisjoint(data)


def _accumulates(node: Node) -> bool:
    """Whether a scatter folds many updates into one element, rounding each time."""
    is_scatter = node.is_op("ScatterElements", "ScatterND")
    return is_scatter and node.attrs.get("reduction", "none") != "none"


def _is_square(node: Node) -> bool:
    return node.is_op("Pow") or (node.is_op("Mul") and node.input(0) is node.input(1))


def _restores_range(node: Node, variables: list[Outlet], wide: set[Outlet]) -> bool:
    """Whether a node brings a wide value back to the scale of the data, as normalising does."""
    if node.is_op("Div"):
        return len(variables) == 2
    if node.is_op("Mul"):
        return not wide.issuperset(variables)
    return node.is_op(*_RANGE_ENDING_OPS)
