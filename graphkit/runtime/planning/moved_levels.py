"""Moves bytes, where a model dequantises them, moves the floats and quantises those again.

Quantisers wrap every node that way, even a Reshape. The result is the same either way.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from graphkit.ops import Fact, Trait, has_trait
from graphkit.runtime.snapshots.program import Op, Slot, needed_ops
from graphkit.types import FLOAT32, DType, Tensor, TensorType

_MOVES = frozenset({"Concat", "DepthToSpace", "MaxPool", "Slice", "SpaceToDepth", "Transpose"})
_MAX_POOL_OF_BYTES = 12
_LONGEST_RUN = 16
_Levels = tuple[DType, float, int]


def with_moved_levels(
    ops: list[Op], constants: Mapping[Slot, Fact], wanted: Sequence[Slot]
) -> list[Op]:
    """The ops, with each QuantizeLinear taken back through the moves before it."""
    if not any(op.op_type == "QuantizeLinear" for op in ops):
        return ops
    mover = _Mover(constants, Counter([*wanted, *(slot for op in ops for slot in op.inputs)]))
    for op in ops:
        mover.add(op)
    return needed_ops(mover.ops, wanted)


@attrs.define
class _Mover:
    constants: Mapping[Slot, Fact]
    reads: Counter[Slot | None]
    ops: list[Op] = attrs.Factory(list)
    producers: dict[Slot | None, Op] = attrs.Factory(dict)

    def add(self, op: Op) -> None:
        levels = self._levels(op, "QuantizeLinear")
        if levels and self._move_before(op.inputs[0]) and self._is_from_bytes(op.inputs[0]):
            self._quantized(op, levels, op.inputs[0], op.outputs[0])
        else:
            self._keep(op)

    def _keep(self, op: Op) -> None:
        self.ops.append(op)
        self.producers.update((slot, op) for slot in op.outputs if slot)

    def _levels(self, op: Op | None, op_type: str) -> _Levels | None:
        """The dtype, scale and zero point of an op of this type between float32 and bytes."""
        if op is None or op.op_type != op_type or not (op.schema and op.schema.is_standard):
            return None
        facts = [self.constants.get(slot) for slot in op.inputs[1:] if slot]
        tensors = [fact.tensor for fact in facts if fact and isinstance(fact.tensor, Tensor)]
        if len(tensors) != 2 or any(each.shape != () for each in tensors):
            return None
        floats = op.inputs[0] if op_type == "QuantizeLinear" else op.outputs[0]
        is_float32 = floats and getattr(floats.fact.type, "dtype", None) == FLOAT32
        scale, zero = tensors
        if not is_float32 or scale.dtype != FLOAT32 or zero.dtype not in (np.uint8, np.int8):
            return None
        step = float(scale.numpy())
        is_plain = not op.attrs.get("precision") and not op.attrs.get("block_size")
        # Such a scale keeps the order of levels, and gives each back unchanged.
        return (zero.dtype, step, int(zero.numpy())) if is_plain and 1e-30 < step < 1e30 else None

    def _move_before(self, slot: Slot | None) -> Op | None:
        """The op that gives a value, if it only moves or picks elements and has no other reader."""
        op = self.producers.get(slot)
        if op is None or op.schema is None or not op.schema.is_standard or self.reads[slot] > 1:
            return None
        if op.op_type == "MaxPool" and op.schema.since_version < _MAX_POOL_OF_BYTES:
            return None
        moves = op.op_type in _MOVES or has_trait(op.schema, Trait.RESHAPES)
        return op if moves and len(op.outputs) == 1 else None

    def _is_from_bytes(self, slot: Slot | None, run: int = 0) -> bool:
        if (move := self._move_before(slot)) is None or run == _LONGEST_RUN:
            return self._levels(self.producers.get(slot), "DequantizeLinear") is not None
        return all(self._is_from_bytes(each, run + 1) for each in _moved(move))

    def _quantized(
        self, quantize: Op, levels: _Levels, floats: Slot | None, into: Slot | None = None
    ) -> Slot | None:
        """Add the ops that give what `quantize` would make of `floats`."""
        assert floats is not None
        source = self.producers[floats]
        if self._levels(source, "DequantizeLinear") == levels:
            return source.inputs[0]
        shape = getattr(floats.fact.type, "shape", None)
        into = into or Slot(f"{floats.name}/levels", Fact(TensorType(levels[0], shape)))
        if self._move_before(floats) is None:
            label, inputs = f"{quantize.label}/{len(self.ops)}", [floats, *quantize.inputs[1:]]
            self._keep(attrs.evolve(quantize, label=label, inputs=inputs, outputs=[into]))
        else:
            moved = [self._quantized(quantize, levels, each) for each in _moved(source)]
            inputs = [*moved, *source.inputs[len(moved) :]]
            self._keep(attrs.evolve(source, inputs=inputs, outputs=[into]))
        return into


def _moved(op: Op) -> Sequence[Slot | None]:
    return op.inputs if op.op_type == "Concat" else op.inputs[:1]
