"""Properties of standard operators that their schemas do not state."""

from __future__ import annotations

from collections.abc import Sequence

from graphkit.ops.schema.op_schema import OpSchema
from graphkit.ops.schema.standard import add_fields
from graphkit.ops.schema.traits import Trait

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
    return schema.structural_inputs if schema else ()


_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
_REDUCE = " ".join(f"Reduce{name}" for name in _REDUCTIONS.split())
_BROADCASTING = (
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less "
    "LessOrEqual Max Mean Min Mod Mul Or PRelu Pow Sub Sum Where Xor StringConcat"
)
_UNARY = (
    "Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor "
    "HardSigmoid HardSwish LeakyRelu Log Log1p Mish Reciprocal Relu Round Selu Shrink Sigmoid Sign "
    "Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu Abs Neg Not IsInf IsNaN Gelu "
    "Clip Cast"
)
_COMMUTATIVE = "Add And BitwiseAnd BitwiseOr BitwiseXor Equal Max Mean Min Mul Or Sum Xor"
_TRAITS = {
    Trait.ELEMENTWISE: f"{_UNARY} {_BROADCASTING}",
    Trait.BROADCASTS: _BROADCASTING,
    Trait.COMMUTATIVE: _COMMUTATIVE,
    Trait.RESHAPES: "Flatten Reshape Squeeze Unsqueeze",
    Trait.REDUCES: _REDUCE,
    Trait.RECURRENT: "RNN GRU LSTM",
    Trait.RANDOM: " ".join(RANDOM_OPS),
    Trait.RANDOM_IN_TRAINING: "Dropout",
    Trait.CONTROL_FLOW: " ".join(CONTROL_FLOW_OPS),
    Trait.DATA_DEPENDENT_SHAPE: " ".join(DATA_DEPENDENT_OPS),
    Trait.READS_ONLY_SHAPE: "Shape Size",
    Trait.DEQUANTIZES: "DequantizeLinear DequantizePacked",
}
_PASSING = (
    (Trait.OLD_BROADCAST, 7, "Add And Div Equal Greater Less Mul Or Pow PRelu Sub Xor"),
    (Trait.OLD_MEANING, 13, "Softmax LogSoftmax Hardmax"),
    (Trait.OLD_MEANING, 21, "GroupNormalization"),
    (Trait.OLD_MEANING, 11, "Resize"),
    (Trait.OLD_MEANING, 16, "RoiAlign"),
)
_BECAME_INPUTS = {
    "Clip": {"min": 1, "max": 2},
    "DFT": {"axis": 2},
    "Dropout": {"ratio": 1, "training_mode": 2},
    "Pad": {"pads": 1, "value": 2, "axes": 3},
    "Reshape": {"shape": 1},
    "Slice": {"starts": 1, "ends": 2, "axes": 3, "steps": 4},
    "Split": {"split": 1},
    "TopK": {"k": 1},
    "Upsample": {"scales": 1},
    **{name: {"axes": 1} for name in f"Squeeze Unsqueeze {_REDUCE}".split()},
}


def _fill_records() -> None:
    lasting: dict[str, Trait] = {}
    for trait, names in _TRAITS.items():
        for name in names.split():
            lasting[name] = lasting.get(name, Trait.NONE) | trait
            add_fields(name, 1, traits=trait)
    for trait, end, names in _PASSING:
        for name in names.split():
            add_fields(name, 1, traits=trait)
            add_fields(name, end, traits=lasting.get(name, Trait.NONE))
    for name, positions in (_STRUCTURAL_INPUTS | dict.fromkeys(_REDUCE.split(), (1,))).items():
        add_fields(name, 1, structural_inputs=positions)
    for name, arguments in _BECAME_INPUTS.items():
        add_fields(name, 1, became_inputs=arguments)


_fill_records()
