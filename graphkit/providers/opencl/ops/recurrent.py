"""RNN, GRU and LSTM: one matrix product for the inputs of all steps, then the steps' kernel."""

from __future__ import annotations

import attrs
import numpy as np

from graphkit.ir import Node, Outlet
from graphkit.providers.opencl.codegen.expressions import load, result
from graphkit.providers.opencl.codegen.formulas import apply
from graphkit.providers.opencl.codegen.matrix_stacks import blocks_in
from graphkit.providers.opencl.codegen.sources import kernel_source
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.lowering.nodes import dtype_of, input_of, shape_of, tensor_of
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.elementwise import copy, dense, fill
from graphkit.providers.opencl.ops.products.matmul import multiply
from graphkit.providers.opencl.ops.products.panels import pack_matrices
from graphkit.types import FLOAT32, Array
from graphkit.types.tracing import defer, greatest, least

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_DIRECTIONS = {"forward": 1, "reverse": 1, "bidirectional": 2}
_X, _W, _R, _B, _LENGTHS, _INITIAL_H, _INITIAL_C, _PEEPHOLES = range(8)
_SLOTS, _CELL_SLOT = 4, 2
# Windows resets a GPU whose kernel runs for two seconds. A work-item adds this many far sooner.
_GPU_TERMS_PER_LAUNCH = 1 << 15


@attrs.frozen
class _Layer:
    """A node's sizes. `lanes` hidden units make a vector."""

    gates: int
    directions: int
    steps: int
    batch: int
    features: int
    hidden: int
    is_batch_first: bool
    lanes: int

    @classmethod
    def of(cls, node: Node, target: Target) -> _Layer:
        is_batch_first = bool(node.attrs.get("layout", 0))
        first, second, features = shape_of(input_of(node))
        steps, batch = (second, first) if is_batch_first else (first, second)
        directions = _DIRECTIONS.get(node.attrs.get("direction", "forward"), 0)
        hidden = node.attrs.get("hidden_size") or shape_of(input_of(node, _R))[-1]
        gates = _GATES[node.op_type]
        return cls(gates, directions, steps, batch, features, hidden, is_batch_first, target.width)

    @property
    def vectors(self) -> int:
        return blocks_in(self.hidden, self.lanes)

    @property
    def input_shapes(self) -> list[tuple[int, ...]]:
        count, width = self.directions, self.gates * self.hidden
        state = (
            *((self.batch, count) if self.is_batch_first else (count, self.batch)),
            self.hidden,
        )
        weights = [(count, width, self.features), (count, width, self.hidden), (count, 2 * width)]
        return [*weights, (self.batch,), state, state]

    def interleaved(self, weights: Array) -> Array:
        """[direction][gate and unit][term] as [direction][vector][gate][lane][term]."""
        by_gate = weights.reshape(self.directions, self.gates, self.hidden, -1)
        padded = np.pad(by_gate, [(0, 0), (0, 0), (0, -self.hidden % self.lanes), (0, 0)])
        return padded.reshape(*padded.shape[:2], self.vectors, self.lanes, -1).swapaxes(1, 2)

    def biases(self, both: Array | None) -> tuple[Array, Array]:
        """Those that join the inputs' terms, and the rest: a GRU resets its last gate's."""
        width = self.gates * self.hidden
        both = np.zeros((self.directions, 2 * width), FLOAT32) if both is None else both
        given, recurrent = (self.interleaved(half)[..., 0] for half in np.split(both, 2, axis=1))
        memory = recurrent[:, :, -1].copy()
        if self.gates == _GATES["GRU"]:
            recurrent[:, :, -1] = 0
        return (given + recurrent).reshape(-1), memory


def _is_supported(node: Node, target: Target) -> bool:
    """The usual cell, with constant weights of the right shapes. Other providers do the rest."""
    x = input_of(node)
    if dtype_of(x) != FLOAT32 or not len(shape_of(x)) == len(shape_of(input_of(node, _R))) == 3:
        return False
    layer = _Layer.of(node, target)
    usual = _ACTIVATIONS[node.op_type] * layer.directions
    activations = [name.lower() for name in node.attrs.get("activations") or usual]
    inputs = [node.input(index) for index in range(_W, _PEEPHOLES)]
    return (
        activations[: len(usual)] == usual
        and node.attrs.get("clip") is None
        and not node.attrs.get("input_forget")
        and node.input(_PEEPHOLES) is None
        and all([*shape_of(x), layer.hidden, layer.directions])
        and all(outlet is None or outlet.tensor is not None for outlet in inputs[:_B])
        and all(
            outlet is None or shape_of(outlet) == shape
            for outlet, shape in zip(inputs, layer.input_shapes, strict=True)
        )
    )


@lowers(*_GATES, supports=_is_supported)
def _lower_recurrent(ctx: Context, node: Node) -> None:
    layer = _Layer.of(node, ctx.target)
    y_outlet, *last_states = [*node.outputs, None, None][:3]
    projected = _projected(ctx, node, layer)
    states = _initial_states(ctx, node, layer)
    y = _results(ctx, y_outlet, layer)
    memory_bias = ctx.packed(
        ("memory bias", layer.gates, layer.directions, layer.hidden),
        [node.input(_B)],
        lambda both: layer.biases(both)[1],
    )
    lengths = node.input(_LENGTHS)
    args: list[Argument] = [projected.storage, *_recurrence(ctx, node, layer), memory_bias.storage]
    args += [states.storage, y, y.strides[:3]]
    args += [projected if lengths is None else dense(ctx, ctx.view(lengths)), lengths is not None]
    args.append(ctx.error_flag(defer("sequence_lens must be between 0 and {}".format, layer.steps)))
    args += [layer.steps, layer.batch, layer.hidden, layer.directions]
    args.append(node.attrs.get("direction") == "reverse")

    # A CPU reads the weights once for several sequences, as long as every core has work.
    most_rows = ctx.target.registers * 3 // 16 if ctx.target.family == "cpu" else 1
    rows = least(most_rows, blocks_in(layer.batch * layer.directions, ctx.target.compute_units))
    resets_first = node.op_type == "GRU" and not node.attrs.get("linear_before_reset")
    source = kernel_source(
        "ops/recurrent.cl", GATES=layer.gates, RESETS_FIRST=resets_first, ROWS=most_rows
    )
    groups = layer.directions * blocks_in(layer.batch, rows)
    for first, end in _spans(layer, groups, ctx.target):
        ctx.launch(source, [*args, rows, first, end], groups, [ctx.target.group_size])
    for outlet, slot in zip(last_states, (layer.steps % 2, _CELL_SLOT), strict=True):
        if outlet is not None:
            ctx.bind(outlet, _slot(states, slot, layer))


def _spans(layer: _Layer, groups: int, target: Target) -> list[tuple[int, int]]:
    """The steps of each launch. Only their number is pinned, so a plan serves other lengths."""
    if target.family == "cpu":
        return [(0, layer.steps)]
    turns = blocks_in(groups, target.compute_units) * blocks_in(layer.vectors, target.group_size)
    # A step's barrier and activations cost about as much as 32 terms.
    each = greatest(_GPU_TERMS_PER_LAUNCH // (turns * (layer.hidden + 32)), 1)
    launches = range(blocks_in(layer.steps, each))
    return [(n * each, least((n + 1) * each, layer.steps)) for n in launches]


def _projected(ctx: Context, node: Node, layer: _Layer) -> View:
    key, weights = (layer.gates, layer.directions, layer.hidden), tensor_of(input_of(node, _W))
    assert weights is not None
    panels = ctx.once(
        ("input weights", *key),
        [weights],
        lambda: pack_matrices(
            ctx, [layer.interleaved(weights.numpy()).reshape(-1, layer.features).T]
        ),
    )
    bias = ctx.packed(("bias", *key), [node.input(_B)], lambda b: layer.biases(b)[0])
    x = ctx.view(input_of(node))
    x = x.transposed((1, 0, 2)) if layer.is_batch_first else x
    into = ctx.empty((layer.steps, layer.batch, bias.size), FLOAT32)
    return multiply(ctx, x, panels, into, apply("Add", result(FLOAT32), load(bias)))


def _recurrence(ctx: Context, node: Node, layer: _Layer) -> list[Argument]:
    """R, and its strides in vectors for a direction, a vector, a term and a gate."""
    # A CPU reads one vector's terms in order. A GPU's neighbouring work-items read side by side.
    order = (0, 1, 4, 2, 3) if ctx.target.family == "cpu" else (0, 4, 2, 1, 3)
    packed = ctx.packed(
        ("recurrence", layer.gates),
        [input_of(node, _R)],
        lambda weights: layer.interleaved(weights).transpose(order),
    )
    strides = [packed.strides[order.index(axis)] // layer.lanes for axis in (0, 1, 4, 2)]
    return [packed.storage, tuple(strides)]


def _initial_states(ctx: Context, node: Node, layer: _Layer) -> View:
    states = ctx.empty(
        (layer.directions, layer.batch, _SLOTS, layer.vectors * layer.lanes), FLOAT32
    )
    fill(ctx, states, 0)
    for index, slot in ((_INITIAL_H, 0), (_INITIAL_C, _CELL_SLOT)):
        if (given := node.input(index)) is not None:
            copy(ctx, ctx.view(given), _slot(states, slot, layer))
    return states


def _slot(states: View, slot: int, layer: _Layer) -> View:
    """One of the kernel's states, with the axes that the node gives them."""
    shape, strides = (*states.shape[:2], layer.hidden), (*states.strides[:2], 1)
    state = View(states.storage, FLOAT32, shape, strides, slot * states.strides[2])
    return state.transposed((1, 0, 2)) if layer.is_batch_first else state


def _results(ctx: Context, outlet: Outlet | None, layer: _Layer) -> View:
    """Memory for Y, seen as [step][direction][sequence][unit]."""
    if outlet is None:
        return ctx.empty((layer.steps, layer.directions, layer.batch, layer.hidden), FLOAT32)
    if layer.is_batch_first:
        return ctx.output(outlet).transposed((1, 2, 0, 3))
    # The next layer wants each sequence's directions side by side.
    return ctx.output(outlet, None if outlet.is_output else (0, 2, 1, 3))
