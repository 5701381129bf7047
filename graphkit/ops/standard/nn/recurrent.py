"""RNN, GRU and LSTM. The inputs of all steps are projected in one matrix product."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from graphkit.ops.schema import Trait, define
from graphkit.ops.standard.activations import (
    elu,
    hard_sigmoid,
    leaky_relu,
    relu,
    sigmoid,
    softplus,
    softsign,
    thresholded_relu,
)
from graphkit.ops.support import costs
from graphkit.ops.support.arrays import check_choice, widened
from graphkit.ops.support.call import Call, Inferred
from graphkit.ops.support.dims import best_known
from graphkit.types import Array, TensorType
from graphkit.types.dims import multiply

Activation = Callable[[Array], Array]
States = tuple[Array, ...]

# The activations that a node may name, with the defaults of their parameters.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], dict[str, float]]] = {
    "Relu": (relu, {}),
    "Tanh": (np.tanh, {}),
    "Sigmoid": (sigmoid, {}),
    "Affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": 1.0, "beta": 0.0}),
    "LeakyRelu": (leaky_relu, {"alpha": 0.01}),
    "ThresholdedRelu": (thresholded_relu, {"alpha": 1.0}),
    "ScaledTanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), {"alpha": 1.0, "beta": 1.0}),
    "HardSigmoid": (hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "Elu": (elu, {"alpha": 1.0}),
    "Softsign": (softsign, {}),
    "Softplus": (softplus, {}),
}
_NAMES = {name.lower(): name for name in _ACTIVATIONS}


@attrs.frozen(eq=False)
class _Cell:
    """What the steps of one direction share."""

    index: int
    recurrence: Array  # [hidden, gates * hidden]
    bias: Array  # The recurrence's; the input's is added before the steps.
    activations: Sequence[Activation]
    limit: float | None

    def activate(self, which: int, x: Array) -> Array:
        clipped = x if self.limit is None else np.clip(x, -self.limit, self.limit)
        return self.activations[which](clipped)


def _layer_axes(call: Call) -> str:
    if call.attrs.get("layout"):
        return "n~#,#,#,#,n,n#,n#->n~#,n#"
    return "~n#,#,#,#,n,#n#,#n#->~#n#,#n#"


_define_layer = functools.partial(
    define,
    axes=_layer_axes,
    cost=costs.recurrence,
    traits=Trait.RECURRENT,
    choices={"direction": ("forward", "reverse", "bidirectional"), "layout": (0, 1)},
)


def _infer_recurrent(gates: int, call: Call) -> list[Inferred]:
    batch_first = call.attrs.get("layout")
    directions = 2 if call.attrs["direction"] == "bidirectional" else 1
    steps, batch, features = call.ranked_shape(0, 3, "[steps,batch,features]")
    if batch_first:
        steps, batch = batch, steps
    hidden = call.ranked_shape(2, 3, "[directions,gates*hidden,hidden]")[2]
    if "hidden_size" in call.attrs:
        hidden = best_known(hidden, call.positive_attribute("hidden_size"))
    rows = multiply(hidden, gates)
    state = (batch, directions, hidden) if batch_first else (directions, batch, hidden)
    call.check_shape(1, (directions, rows, features), "[directions,gates*hidden,features]")
    call.check_shape(2, (directions, rows, hidden), "[directions,gates*hidden,hidden]")
    call.check_shape(3, (directions, multiply(rows, 2)), "[directions,2*gates*hidden]")
    call.check_shape(4, (batch,), "a length for each sequence")
    for index in (5, 6):
        call.check_shape(index, state, "the shape of the final state")
    dtype = call.tensor(0).dtype
    every_step = (batch, steps, directions, hidden) if batch_first else (steps, *state)
    return [TensorType(dtype, every_step), TensorType(dtype, state), TensorType(dtype, state)]


@_define_layer("RNN", rule=functools.partial(_infer_recurrent, 1))
def rnn(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    sequence_lens: Array | None = None,
    initial_h: Array | None = None,
    **attributes: Any,
) -> States:
    """A simple recurrent layer."""

    def step(cell: _Cell, projected: Array, h: Array) -> States:
        return (cell.activate(0, projected + h @ cell.recurrence + cell.bias),)

    return _run(step, 1, ("Tanh",), x, w, r, b, sequence_lens, [initial_h], **attributes)


@_define_layer("GRU", rule=functools.partial(_infer_recurrent, 3))
def gru(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    sequence_lens: Array | None = None,
    initial_h: Array | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> States:
    """A gated recurrent layer, whose weights are in the order update, reset, hidden."""

    def step(cell: _Cell, projected: Array, h: Array) -> States:
        size = h.shape[1]
        gating, new = slice(2 * size), slice(2 * size, None)
        recurrent = h @ cell.recurrence[:, gating] + cell.bias[gating]
        gates = cell.activate(0, projected[:, gating] + recurrent)
        update, reset = gates[:, :size], gates[:, size:]
        if linear_before_reset:
            memory = reset * (h @ cell.recurrence[:, new] + cell.bias[new])
        else:
            memory = (reset * h) @ cell.recurrence[:, new] + cell.bias[new]
        return ((1 - update) * cell.activate(1, projected[:, new] + memory) + update * h,)

    return _run(step, 3, ("Sigmoid", "Tanh"), x, w, r, b, sequence_lens, [initial_h], **attributes)


@_define_layer("LSTM", rule=functools.partial(_infer_recurrent, 4))
def lstm(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    sequence_lens: Array | None = None,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    p: Array | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> States:
    """A long short-term memory layer, with weights in the order input, output, forget, cell."""
    _check_shape("P", p, (len(w), 3 * r.shape[-1]))
    peepholes = None if p is None else widened(p).reshape(len(p), 3, -1)

    def step(cell: _Cell, projected: Array, h: Array, c: Array) -> States:
        sums = (projected + h @ cell.recurrence + cell.bias).reshape(len(h), 4, h.shape[1])

        def gate(which: int, memory: Array) -> Array:
            if peepholes is None:
                return cell.activate(0, sums[:, which])
            return cell.activate(0, sums[:, which] + peepholes[cell.index, which] * memory)

        admit = gate(0, c)
        keep = 1 - admit if input_forget else gate(2, c)
        c = keep * c + admit * cell.activate(1, sums[:, 3])
        return gate(1, c) * cell.activations[2](c), c

    defaults, initial = ("Sigmoid", "Tanh", "Tanh"), [initial_h, initial_c]
    return _run(step, 4, defaults, x, w, r, b, sequence_lens, initial, **attributes)


def _run(
    step: Callable[..., States],
    gates: int,
    default_activations: tuple[str, ...],
    x: Array,
    w: Array,
    r: Array,
    b: Array | None,
    lengths: Array | None,
    initial: Sequence[Array | None],
    *,
    direction: str = "forward",
    layout: int = 0,
    hidden_size: int | None = None,
    clip: float | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    **_legacy: object,
) -> States:
    """Run a layer in each direction, giving every step's output and then the last states."""
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    if x.ndim != 3:
        raise ValueError(f"X must have rank 3, not shape {x.shape}")
    data = widened(x).swapaxes(0, 1) if layout else widened(x)
    steps, batch, features = data.shape
    count, hidden = len(backwards), hidden_size or r.shape[-1]
    width = gates * hidden
    _check_shape("W", w, (count, width, features))
    _check_shape("R", r, (count, width, hidden))
    _check_shape("B", b, (count, 2 * width))
    biases = np.zeros((count, 2 * width), data.dtype) if b is None else widened(b)
    running = _running(lengths, steps, batch)
    states = [_initial_state(state, (count, batch, hidden), layout, data) for state in initial]
    each = len(default_activations)
    names = activations or default_activations * count
    if len(names) < each * count:
        raise ValueError(f"{each * count} activations are needed, not {list(names)}")
    functions = _activations(names, activation_alpha, activation_beta)
    y = np.zeros((steps, count, batch, hidden), data.dtype)
    for index, backward in enumerate(backwards):
        own = functions[index * each : (index + 1) * each]
        cell = _Cell(index, widened(r[index]).T, biases[index, width:], own, clip)
        projected = data.reshape(steps * batch, features) @ widened(w[index]).T
        projected = projected.reshape(steps, batch, width) + biases[index, :width]
        order = slice(None, None, -1 if backward else 1)
        current = [state[index] for state in states]
        for inputs, output, live in zip(
            projected[order], y[order, index], running[order], strict=True
        ):
            for state, value in zip(current, step(cell, inputs, *current), strict=True):
                np.copyto(state, value, where=live)
            np.copyto(output, current[0], where=live)
    # A sequence of no steps has no last state.
    states = [np.where(running.any(axis=0), state, 0) for state in states]
    if layout:
        y, states = y.transpose(2, 0, 1, 3), [state.swapaxes(0, 1) for state in states]
    return tuple(np.ascontiguousarray(result, x.dtype) for result in (y, *states))


def _check_shape(name: str, value: Array | None, shape: tuple[int, ...]) -> None:
    if value is not None and value.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {value.shape}")


def _running(lengths: Array | None, steps: int, batch: int) -> Array:
    """Whether each sequence has each step, as [steps, batch, 1]."""
    if lengths is None:
        return np.ones((steps, batch, 1), bool)
    _check_shape("sequence_lens", lengths, (batch,))
    if ((lengths < 0) | (lengths > steps)).any():
        raise ValueError(f"sequence_lens must be between 0 and {steps}, not {lengths.tolist()}")
    return (np.arange(steps)[:, None] < lengths)[..., None]


def _initial_state(given: Array | None, shape: tuple[int, ...], layout: int, x: Array) -> Array:
    """A new [directions, batch, hidden] array for the steps to update."""
    if given is None:
        return np.zeros(shape, x.dtype)
    _check_shape("an initial state", given, (shape[1], shape[0], shape[2]) if layout else shape)
    return np.array(given.swapaxes(0, 1) if layout else given, x.dtype, order="C")


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """The named functions. Only those that have an alpha or a beta take one from the lists."""
    given = {"alpha": iter(alphas), "beta": iter(betas)}
    functions: list[Activation] = []
    for spelling in names:
        name = _NAMES.get(spelling.lower(), spelling)
        check_choice("an activation", name, _ACTIVATIONS)
        function, defaults = _ACTIVATIONS[name]
        parameters = {key: next(given[key], default) for key, default in defaults.items()}
        functions.append(functools.partial(function, **parameters))
    return functions
