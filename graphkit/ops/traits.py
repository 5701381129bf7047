"""Properties of standard operators that their schemas do not state."""

from __future__ import annotations

from collections.abc import Sequence

from graphkit.ops.schema.op_schema import OpSchema

RANDOM_OPS = frozenset(
    (
        "Bernoulli",
        "Multinomial",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
    )
)
"""Dropout is random too, but only when its third input, training_mode, is true."""

CONTROL_FLOW_OPS = frozenset(("If", "Loop", "Scan", "SequenceMap"))

DATA_DEPENDENT_OPS = CONTROL_FLOW_OPS | frozenset(
    (
        "Compress", "ConcatFromSequence", "ImageDecoder", "NonMaxSuppression", "NonZero",
        "OptionalGetElement", "SequenceAt", "StringNormalizer", "StringSplit", "Unique",
    )
)  # fmt: skip
"""Operators whose output shapes are known only once they have run."""

_STRUCTURAL_INPUTS: dict[str, tuple[int, ...]] = {
    "AffineGrid": (1,),
    "BlackmanWindow": (0,),
    "CenterCropPad": (1,),
    "Col2Im": (1, 2),
    "ConstantOfShape": (0,),
    "CumProd": (1,),
    "CumSum": (1,),
    "DFT": (1, 2),
    "Dropout": (2,),
    "Expand": (1,),
    "HammingWindow": (0,),
    "HannWindow": (0,),
    "MaxUnpool": (2,),
    "MelWeightMatrix": (0, 1),
    "OneHot": (1,),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (1, 2, 3),
    "STFT": (1, 3),
    "Slice": (1, 2, 3, 4),
    "Split": (1,),
    "Squeeze": (1,),
    "Tile": (1, 2),
    "TopK": (1,),
    "Trilu": (1,),
    "Unpack": (1,),
    "Unsqueeze": (1,),
    "Upsample": (1,),
}


def structural_inputs(schema: OpSchema | None) -> Sequence[int]:
    """The positions of inputs whose values decide an operator's output shapes or loop structure."""
    if schema is None or not schema.is_standard:
        return ()
    return (1,) if schema.name.startswith("Reduce") else _STRUCTURAL_INPUTS.get(schema.name, ())
