"""Works out which values an input may hold from how the model uses it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

import attrs

from graphkit.ir import Node, Outlet
from graphkit.ir.doors import looking
from graphkit.ops import Trait, has_trait
from graphkit.ops.schema.opset import MICROSOFT_DOMAIN
from graphkit.types import Dim, dims

MOVE_FIRST_INPUT = (
    "Cast", "CastLike", "Expand", "Flatten", "Gather", "Identity", "OptionalGetElement", "Reshape",
    "SequenceAt", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze",
)  # fmt: skip
_POSITIVE = {
    "BatchNormalization": (4,), "DequantizeLinear": (1,), "Div": (1,), "Log": (0,), "Loop": (0,),
    "Mod": (1,), "NonMaxSuppression": (2,), "Pow": (0, 1), "QuantizeLinear": (1,),
    "Reciprocal": (0,), "ReduceLogSum": (0,), "Sqrt": (0,),
}  # fmt: skip
_FRACTION = {"Acos": 0, "Asin": 0, "Atanh": 0, "Bernoulli": 0, "Dropout": 1, "NonMaxSuppression": 3}
_INDEXED_ALONG_AXIS = ("Gather", "GatherElements", "Scatter", "ScatterElements")
_KEY_MASKS = {"Attention": 3, "MultiHeadAttention": 4, "QAttention": 5}
_EMBEDDED = {0: 2, 1: 4, 8: 3}
"""The table of words, segments or positions that each input of EmbedLayerNormalization indexes."""
_CLASSIFYING = ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")


@attrs.define
class Limits:
    """What the readers of an input ask of its elements."""

    below: int | None = None
    """For indices, the size of the smallest table that they index."""
    length: int | None = None
    """For lengths of sequences, the longest that there can be."""
    positive: bool = False
    fraction: bool = False
    exactly: list[int] | None = None
    """For shapes, axes and counts, elements that are safe; they repeat to fill the input."""
    is_structural: bool = False
    """Whether it decides a shape, or how long something takes."""

    @property
    def is_free(self) -> bool:
        """Whether elements far from the usual ones still make a fair run."""
        return not (self.is_structural or self.fraction or self.length)

    def note_table(self, size: Dim, offset: int) -> None:
        """The elements, plus `offset`, index a table."""
        # A table of unknown size is sure only of its first row.
        room = max(size - offset, 1) if isinstance(size, int) else 1
        self.below = min(room, self.below or room)

    def note_length(self, steps: Dim) -> None:
        """The elements are lengths of sequences with this many steps."""
        if isinstance(steps, int):
            self.length = min(steps, self.length or steps)


def words_of(name: str) -> set[str]:
    """The words of an input's name, in lower case."""
    return set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def is_mask(name: str) -> bool:
    """Whether an input's name says that it is a mask."""
    return bool(words_of(name) & {"mask", "masks"})


def find_limits(source: Outlet) -> Limits:
    """Follow an input, through whatever only moves its elements, to the nodes that use them."""
    limits = Limits()
    offsets = {source: 0}
    pending = [source]
    for value in pending:
        for node, index in looking.uses(value):
            if node.is_op(node.op_type):
                _note_use(limits, node, index, offsets[value])
            elif node.domain == MICROSOFT_DOMAIN:
                _note_microsoft_use(limits, node, index, offsets[value])
            for later, added in _carriers(node, index):
                if later not in offsets:
                    offsets[later] = offsets[value] + added
                    pending.append(later)
    return limits


def sizes_for_caches(inputs: Iterable[Outlet]) -> dict[str, int]:
    """The named sizes of a decoder's cache that its attention leaves no choice in.

    Those are the head size and, as ONNX Runtime adds several tokens to only one sample, the batch.
    """
    sizes = {}
    for value in inputs:
        for node, index in looking.uses(value):
            if (node.domain, node.op_type, index) == (MICROSOFT_DOMAIN, "GroupQueryAttention", 3):
                head_size = dims.exact_divide(_dim(node.outputs[0], 2), node.attrs.get("num_heads"))
                for name, size in ((_dim(value, 0), 1), (_dim(value, 3), head_size)):
                    if isinstance(name, str) and dims.is_name(name) and isinstance(size, int):
                        sizes[name] = size
    return sizes


def _carriers(node: Node, index: int) -> Iterator[tuple[Outlet, int]]:
    """The values in which the elements of an input live on, and what was added to them."""
    if node.function is not None:
        yield from ((formal, 0) for formal in node.function.inputs[index : index + 1])
    elif node.is_op("Loop", "Scan", "SequenceMap"):
        yield from ((formal, 0) for formal in node.subgraphs[0].inputs[index : index + 1])
    elif node.is_op("Concat", "Where") or (index == 0 and node.is_op(*MOVE_FIRST_INPUT)):
        yield from ((value, 0) for value in node.outputs if value is not None)
    elif node.is_op("Add") and (other := node.inputs[1 - index].fact.elements):
        yield node.outputs[0], max([0, *(each for each in other if isinstance(each, int))])


def _note_use(limits: Limits, node: Node, index: int, offset: int) -> None:
    limits.positive |= index in _POSITIVE.get(node.op_type, ())
    limits.is_structural |= node.op_type == "Loop" and index == 0
    limits.fraction |= index == _FRACTION.get(node.op_type)
    for size in _table_sizes(node, index):
        limits.note_table(size, offset)
    limits.note_length(_sequence_length(node, index))
    if node.schema is not None and index in node.schema.structural_inputs:
        limits.positive = limits.is_structural = True
        limits.exactly = limits.exactly or _safe_structure(node, index)


def _note_microsoft_use(limits: Limits, node: Node, index: int, offset: int) -> None:
    use, first = (node.op_type, index), node.input(0)
    if use == ("GatherBlockQuantized", 1):
        limits.note_table(_dim(first, node.attrs.get("gather_axis", 0)), offset)
    elif node.op_type.endswith("EmbedLayerNormalization") and index in _EMBEDDED:
        limits.note_table(_dim(node.input(_EMBEDDED[index]), 0), offset)
    elif use in (("RotaryEmbedding", 1), ("GroupQueryAttention", 9)):
        # Either may take a position as the first token's, and count on from it.
        steps = _dim(first, -2)
        table = _dim(node.input(2 if index == 1 else 7), 0)
        limits.note_table(table, offset + (steps - 1 if isinstance(steps, int) else 0))
    elif use in (("GroupQueryAttention", 5), ("GroupQueryAttention", 6)):
        total = dims.add(_dim(first, 1), _dim(node.input(3), 2) or 0)
        if isinstance(total, int):
            limits.exactly, limits.is_structural = [total - (index == 5) - offset], True
    elif _KEY_MASKS.get(node.op_type) == index and len(node.inputs[index].shape or ()) == 1:
        limits.note_length(_dim(first, 1))


def _table_sizes(node: Node, index: int) -> list[Dim]:
    if node.op_type == "OneHot" and index == 0:
        depth = node.inputs[1].value
        return [None if depth is None else int(depth.item())]
    if node.op_type == "RotaryEmbedding" and index == 3:
        return [_dim(node.input(1), 0)]
    if node.op_type == "RoiAlign" and index == 2:
        return [_dim(node.input(0), 0)]
    if node.op_type == "TensorScatter" and index == 2:
        return [None]
    if index != 1:
        return []
    table = node.input(0)
    if node.op_type in _INDEXED_ALONG_AXIS:
        return [_dim(table, node.attrs.get("axis", 0))]
    if node.op_type in _CLASSIFYING:
        return [_dim(table, 1)]
    if node.op_type in ("GatherND", "ScatterND"):
        depth, first = _dim(node.input(1), -1), node.attrs.get("batch_dims", 0)
        count = depth if isinstance(depth, int) and isinstance(first, int) else 0
        return [_dim(table, first + axis) for axis in range(count)] or [None]
    return [None] if node.op_type in ("SequenceAt", "SequenceErase") else []


def _sequence_length(node: Node, index: int) -> Dim:
    if has_trait(node.schema, Trait.RECURRENT) and index == 4:
        return _dim(node.input(0), node.attrs.get("layout", 0))
    if node.op_type == "ReverseSequence" and index == 1:
        return _dim(node.input(0), node.attrs.get("time_axis", 0))
    return None


def _safe_structure(node: Node, index: int) -> list[int] | None:
    assert node.schema is not None
    role = node.schema.input_at(index).name
    count, shape = _dim(node.input(index), 0), node.inputs[0].shape or ()
    count = count if isinstance(count, int) else 1
    if role in ("axes", "axis"):
        ones = [axis for axis, dim in enumerate(shape) if dim == 1]
        return ones if node.op_type == "Squeeze" and ones else list(range(count))
    if node.op_type == "Reshape":
        return [1] * (count - 1) + [-1]
    if node.op_type == "Split" and isinstance(
        total := _dim(node.input(0), node.attrs.get("axis", 0)), int
    ):
        return [total // count + (part < total % count) for part in range(count)]
    if role in ("starts", "start"):
        return [0]
    return [1] if role in ("K", "steps", "delta") or node.op_type == "Expand" else None


def _dim(value: Outlet | None, axis: object) -> Dim:
    shape = None if value is None else value.shape
    if shape is None or not isinstance(axis, int) or not -len(shape) <= axis < len(shape):
        return None
    return shape[axis]
