"""Sets the batch size: finds it, frees the nodes that fix it, and declares the new one."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

from graphkit.edit.patch import Patch, remove_unused
from graphkit.edit.values import declare_shape
from graphkit.errors import GraphError
from graphkit.ir import Module, Node, Outlet
from graphkit.ir.doors import editing
from graphkit.passes.conversions import whole_model
from graphkit.passes.conversions.batch.inputs import find_batch
from graphkit.passes.conversions.batch.probe import PROBE_SIZE, Probe
from graphkit.passes.conversions.batch.repairs import repair
from graphkit.passes.conversions.shapes import assign_shapes
from graphkit.types import Dim, Shape


def set_batch(module: Module, batch: int | str) -> None:
    """Give a model another batch size, or with a name make it take any.

    Reshape targets and other constants that hold the old size are repaired. Inputs that have no
    batch axis are left alone. If a node prevents it, GraphError names it and nothing changes.
    """
    batch = _checked_batch(batch)
    with module.edit():
        faulty = set(whole_model.settle(module))
        old, axes = find_batch(module.graph)
        _check_name_is_free(module, batch, old)
        if old == batch:
            return
        if not isinstance(old, int) and _is_secretly_one(module, axes, batch, faulty):
            _assign(module, axes, 1)
            old = 1
        if isinstance(old, int):
            _replace_fixed_batch(module, axes, old, batch, faulty)
        else:
            _assign(module, axes, batch)


def _checked_batch(batch: Any) -> int | str:
    if isinstance(batch, str) and batch not in ("", "?"):
        return batch
    if isinstance(batch, bool) or not hasattr(batch, "__index__") or not 0 < batch < 2**63:
        raise GraphError(f"A batch is a positive size or a name such as 'N', not {batch!r}.")
    return operator.index(batch)


def _check_name_is_free(module: Module, batch: int | str, old: Dim) -> None:
    for value in module.graph.inputs:
        if isinstance(batch, str) and batch != old and batch in (value.shape or ()):
            raise GraphError(f"{batch!r} already names another dimension of input {value.name!r}.")


def _assign(module: Module, axes: Mapping[Outlet, int], batch: Dim) -> None:
    shapes = {value: value.shape or () for value in axes}
    assign_shapes(module, {v: (*s[: axes[v]], batch, *s[axes[v] + 1 :]) for v, s in shapes.items()})


def _is_secretly_one(
    module: Module, axes: Mapping[Outlet, int], batch: int | str, faulty: set[Node]
) -> bool:
    """Whether a batch is dynamic in name only, as when just the inputs of a model were edited."""
    wanted = batch if isinstance(batch, int) else PROBE_SIZE
    return not _accepts(module, axes, wanted, faulty) and _accepts(module, axes, 1, faulty)


def _accepts(module: Module, axes: Mapping[Outlet, int], size: int, faulty: set[Node]) -> bool:
    with editing.attempt(*whole_model.roots(module)):
        _assign(module, axes, size)
        fault = whole_model.first_new_fault(module, faulty)
        raise editing.UndoError
    return fault is None


def _replace_fixed_batch(
    module: Module, axes: Mapping[Outlet, int], old: int, batch: int | str, faulty: set[Node]
) -> None:
    if old == 0:
        raise GraphError("The model's batch size is 0. State its shapes with set_input_shapes.")
    probe = Probe.start(module.graph, old, axes)
    _assign(module, axes, PROBE_SIZE)
    repair(probe, faulty)
    outputs = [value for value in module.graph.outputs if value in probe.dependent]
    shapes = {value: _output_shape(probe, value, batch) for value in outputs}
    _assign(module, axes, batch)
    whole_model.settle(module)
    for value, shape in shapes.items():
        if not value.is_input:
            declare_shape(value, _completed(value.shape, shape))
    if isinstance(batch, int):
        for node, index in probe.rebuilt:
            _freeze(node, index)
    whole_model.trust_declarations(module)


def _output_shape(probe: Probe, value: Outlet, batch: int | str) -> Shape | None:
    """An output's shape at the new batch size, as far as the probe and its old shape tell."""
    old, probed = probe.old(value).shape, value.shape
    if old is None:
        return None
    probed = probed if probed is not None and len(probed) == len(old) else (None,) * len(old)
    if probe.axis(value) is None and probed[:1] == (None,) and old[0] == probe.batch:
        probed = (PROBE_SIZE, *probed[1:])
    is_located = PROBE_SIZE in probed
    return tuple(
        batch if now == PROBE_SIZE else was if now == was or (now is None and is_located) else None
        for was, now in zip(old, probed, strict=True)
    )


def _completed(inferred: Shape | None, expected: Shape | None) -> Shape | None:
    if inferred is None or expected is None:
        return expected if inferred is None else inferred
    return tuple(b if a is None else a for a, b in zip(inferred, expected, strict=True))


def _freeze(node: Node, index: int) -> None:
    """Turn a shape that is computed from a batch size which is now fixed back into a constant."""
    value = node.inputs[index]
    if editing.is_live(node) and (array := value.fact.array) is not None:
        Patch(node).set_input(index, array)
        remove_unused([value])
