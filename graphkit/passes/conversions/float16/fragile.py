"""Finds the values and the nodes that float16 would ruin."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from graphkit.edit.idioms.norms import centring, norms_at
from graphkit.ir import Module, Node, Outlet
from graphkit.ops import Trait, has_trait
from graphkit.passes.conversions.float16.ranges import Measured, Origin, Range, find_ranges
from graphkit.passes.conversions.float16.ranges.estimates import LARGEST, SMALLEST_NORMAL
from graphkit.passes.conversions.float16.ranges.rules import accumulates
from graphkit.passes.conversions.float16.tolerances import Tolerances, find_tolerances
from graphkit.types import FLOAT32

_FRAGILE_OPS = (
    "AffineGrid", "BitCast", "CumProd", "CumSum", "DFT", "DequantizeLinear", "Det",
    "DynamicQuantizeLinear", "Exp", "Expm1", "GridSample", "InstanceNormalization", "LRN", "Log",
    "LogCumSumExp", "LogSoftmax", "LpNormalization", "MaxRoiPool", "MeanVarianceNormalization",
    "NegativeLogLikelihoodLoss", "OneHot", "Pow", "QLinearMatMul", "QuantizeLinear", "Range",
    "Reciprocal", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceProd",
    "ReduceSum", "ReduceSumSquare", "RoiAlign", "STFT", "Softmax", "SoftmaxCrossEntropyLoss",
)  # fmt: skip
"""Their inner sums, powers or coordinates need float32, whatever their operands and results are."""

_ESTIMATED_HEADROOM = 8.0
_MEASURED_HEADROOM = 2.0
"""How many times larger than expected, or than was seen, a value may get."""


@attrs.frozen
class Fragility:
    """What has to stay in float32."""

    ranges: Mapping[Outlet, Range]
    measured: Mapping[Outlet, Measured]
    tolerances: Tolerances

    @staticmethod
    def of(module: Module, measured: Mapping[Outlet, Measured]) -> Fragility:
        """Analyse a model whose functions' inputs are typed where they can be."""
        ranges = find_ranges(module, measured)
        return Fragility(ranges, measured, find_tolerances(module, ranges))

    def overflows(self, value: Outlet) -> bool:
        """Whether a value is expected to get too large for float16."""
        found = self.ranges.get(value)
        if found is None or found.bounds.magnitude <= LARGEST:
            return False
        return found.magnitude * (1.0 if value in self.measured else _ESTIMATED_HEADROOM) > LARGEST

    def is_out_of_range(self, value: Outlet) -> bool:
        """Whether a value may not be cast to float16, for any reader."""
        found = self.ranges.get(value)
        if found is None or value.dtype != FLOAT32:
            return False
        if value in self.measured and self._was_unfit(value):
            return True
        has_tiny_floor = (
            found.origin is not Origin.BOUNDED and 0 < found.bounds.low < SMALLEST_NORMAL
        )
        return found.origin > Origin.DATA or has_tiny_floor or self.overflows(value)

    def needs_float32(self, value: Outlet) -> bool:
        """Whether a value has to be produced in float32, for one reader at least."""
        return self.is_out_of_range(value) or self.tolerances.is_precise(value)

    def is_delicate_input(self, value: Outlet) -> bool:
        """Whether rounding an input would spoil the results."""
        was_unfit = value in self.measured and self._was_unfit(value)
        return was_unfit or self.tolerances.is_crucial(value)

    def hides_overflow(self, node: Node) -> bool:
        """Whether a run found a result out of range, and could not show the values behind it."""
        has_body = bool(node.subgraphs) or node.function is not None
        return has_body and any(v in self.measured and self._was_unfit(v) for v in node.outputs)

    def _was_unfit(self, value: Outlet) -> bool:
        measured = self.measured[value]
        is_large = measured.seen.magnitude * _MEASURED_HEADROOM > LARGEST
        return is_large or measured.faintest < SMALLEST_NORMAL

    def fragile_nodes(self, nodes: list[Node]) -> set[Node]:
        """Those of some nodes that have to compute in float32.

        A norm that is spelled out is kept whole, from its mean to its division.
        """
        fragile = set(filter(self._is_fragile, nodes))
        for node in nodes:
            if node.is_op("Pow") or (node.is_op("Mul") and node.input(0) is node.input(1)):
                fragile.update(centring(node.inputs[0]))
            if node.is_op("Div", "Mul"):
                fragile.update(member for norm in norms_at(node) for member in norm.match.nodes)
        return fragile

    def _is_fragile(self, node: Node) -> bool:
        return (
            node in self.tolerances.demanding
            or node.is_op(*_FRAGILE_OPS)
            or has_trait(node.schema, Trait.RANDOM)
            or accumulates(node)
            or any(v is not None and self.is_out_of_range(v) for v in (*node.inputs, *node.outputs))
        )
