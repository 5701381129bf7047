"""Shows providers a product with packed weights as a plain MatMul, whose constant stays narrow."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from graphkit.ops import DEFAULT_OPSET, ONNX_DOMAIN, Fact, constant_fact, standard_schema
from graphkit.providers.narrow import packed_weights
from graphkit.runtime.snapshots.program import Op, Slot

_WEIGHTS, _BIAS = 1, 5


@attrs.define
class PackedProducts:
    """One session's replacements. They are kept, so that a provider uploads weights just once."""

    _replacements: dict[Op, list[Op]] = attrs.Factory(dict)

    def replace(self, ops: Sequence[Op], constants: dict[Slot, Fact]) -> list[Op]:
        """The ops with those products replaced. Their weights are added to `constants`."""
        replaced = []
        for op in ops:
            if op.op_type == "MatMulNBits" and op not in self._replacements:
                self._replacements[op] = _as_standard(op)
            parts = self._replacements.get(op, [op])
            if parts[0] is not op and (weights := parts[0].inputs[_WEIGHTS]):
                constants[weights] = weights.fact
            replaced += parts
        return replaced


def _as_standard(op: Op) -> list[Op]:
    weights = packed_weights(op.schema, op.attrs, [slot and slot.fact for slot in op.inputs])
    packed, (result,) = op.inputs[_WEIGHTS], op.outputs
    if weights is None or packed is None or result is None:
        return [op]

    def standard(op_type: str, inputs: list[Slot | None], output: Slot) -> Op:
        label = op.label if op_type == "MatMul" else f"{op.label}/{op_type}"
        return attrs.evolve(
            op, label=label, domain=ONNX_DOMAIN, op_type=op_type, attrs={}, inputs=inputs,
            outputs=[output], schema=standard_schema(ONNX_DOMAIN, op_type, DEFAULT_OPSET),
        )  # fmt: skip

    operands = [op.inputs[0], Slot(f"{packed.name}/widened", constant_fact(weights))]
    bias = op.inputs[_BIAS] if len(op.inputs) > _BIAS else None
    if bias is None:
        return [standard("MatMul", operands, result)]
    product = Slot(f"{result.name}/product", result.fact)
    return [standard("MatMul", operands, product), standard("Add", [product, bias], result)]
