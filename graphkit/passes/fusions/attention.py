"""Fuses Attention, from opset 23: first its core with the shared heads, then its past."""

from __future__ import annotations

import functools
import math

import attrs
import numpy as np

from graphkit.edit.idioms.attention import Attention, Run, attention_to, scaling
from graphkit.edit.idioms.heads import appending, has_size, unrepeated, untransposed
from graphkit.edit.patch import Patch, remove_unused
from graphkit.ir import Node, Outlet
from graphkit.ir.doors import editing, unchecked
from graphkit.passes.optimizations.rewriter import Rewriter, rewrites
from graphkit.types import Dim, DType, as_dtype, dims

_DTYPES = frozenset(map(as_dtype, ("float16", "float")))
_SCORING = ("Add", "Div", "Mul", "Tanh", "Where")
_SWALLOWING = -1e20
"""A number below this is the same when a score is added to it."""


@attrs.define
class _Scoring:
    """What is done to the scores, in the operator's terms."""

    scale: float = 1.0
    softcap: float = 0.0
    masks: list[Outlet | Node] = attrs.Factory(list)
    """What is added, and the Where nodes that hide keys."""


@rewrites("MatMul")
def _core(rewriter: Rewriter, node: Node) -> bool:
    facts, dtype = rewriter.facts.__getitem__, rewriter.dtype(node.outputs[0])
    if node.graph.opset < 23 or dtype is None or dtype not in _DTYPES:
        return False
    found = attention_to(node, _scoring_nodes, facts)
    if found is None or any(member.op_type == "Reshape" for member in found.nodes):
        return False
    scoring = _read_scoring(rewriter, found) if rewriter.can_absorb(node, found.nodes) else None
    if scoring is None:
        return False
    (q, q_factor), (turned, k_factor) = (
        scaling(value, facts) or (value, 1.0) for value in found.nodes[0].inputs
    )
    keys, v = untransposed(turned, facts), node.inputs[1]
    k, is_grouped = turned if keys is None else keys.value, False
    k_heads, v_heads = keys and unrepeated(k, facts), unrepeated(v, facts)
    if k_heads and v_heads and _sizes(rewriter, k_heads.value) == _sizes(rewriter, v_heads.value):
        is_grouped = all(has_size(x, 1, _sizes(rewriter, q)[1], facts) for x in (k, v))
        k, v = (k_heads.value, v_heads.value) if is_grouped else (k, v)
    scale = scoring.scale * q_factor * k_factor
    if not 0 < scale < math.inf or not _fit(rewriter, [q, k, v], is_grouped, scoring):
        return False

    patch, mask = Patch(node), None
    if keys is None:
        k = patch.add("Transpose", turned, perm=[0, 1, 3, 2])
    if scoring.masks:
        mask = _above_lowest(rewriter, patch, _mask(rewriter, patch, scoring, dtype), dtype)
        mask = _over_queries_and_keys(rewriter, patch, mask, q, v)
    settings = {"scale": scale} | ({"softcap": scoring.softcap} if scoring.softcap else {})
    return rewriter.finish(patch, "Attention", [q, k, v, mask], settings)


def _scoring_nodes(scores: Outlet, earlier: list[Run]) -> list[Node]:
    nodes: list[Node] = []
    while len(readers := scores.consumers) == 1 and readers[0].is_op(*_SCORING):
        if list(readers[0].inputs).count(scores) > 1:
            break
        nodes += readers
        scores = readers[0].outputs[0]
    return nodes


def _read_scoring(rewriter: Rewriter, found: Attention) -> _Scoring | None:
    """Factors, then perhaps a cap with its own factor, and then masks."""
    scoring, cap = _Scoring(), None
    for scores, nodes in found.runs:
        for node in nodes:
            scaled = scaling(node.outputs[0], rewriter.facts.__getitem__)
            if node.op_type in ("Mul", "Div", "Tanh") and scoring.masks:
                return None
            if scaled is not None and scaled[0] is scores and cap is None:
                scoring.scale *= scaled[1]
            elif scaled is not None and scaled[0] is scores and cap is not None:
                cap *= scaled[1]
            elif node.op_type == "Tanh" and cap is None:
                cap = 1.0
            elif node.op_type == "Add":
                scoring.masks += [value for value in node.inputs if value is not scores]
            elif node.op_type == "Where" and _filling(rewriter, node) is not None:
                scoring.masks.append(node)
            else:
                return None
            scores = node.outputs[0]
    if cap is not None:
        scoring.scale, scoring.softcap = scoring.scale * cap, cap
    return scoring if cap is None or cap > 0 else None


def _filling(rewriter: Rewriter, where: Node) -> int | None:
    """Which input of a Where is so low that adding it would do as well as choosing it."""
    numbers = {index: rewriter.scalar(where.inputs[index], 4) for index in (1, 2)}
    return next((n for n, x in numbers.items() if x is not None and x <= _SWALLOWING), None)


def _sizes(rewriter: Rewriter, heads: Outlet) -> tuple[Dim, Dim]:
    """The batch and the number of heads, where there are four axes."""
    shape = rewriter.shape(heads) or ()
    return (shape[0], shape[1]) if len(shape) == 4 else (None, None)


def _fit(rewriter: Rewriter, operands: list[Outlet], is_grouped: bool, scoring: _Scoring) -> bool:
    """Whether nothing broadcasts in a way that the operator does not."""
    facts = rewriter.facts.__getitem__
    shape = rewriter.shape(operands[0]) or ()
    if any(len(rewriter.shape(x) or ()) != 4 for x in operands):
        return False
    same = (0,) if is_grouped else (0, 1)
    if not all(has_size(x, axis, shape[axis], facts) for x in operands for axis in same):
        return False
    for mask in scoring.masks:
        given = rewriter.shape(mask.inputs[0] if isinstance(mask, Node) else mask)
        if given is None or len(given) > 4:
            return False
        # Too many keys would fail the product with the values.
        pairs = zip(given[-2::-1], shape[-2::-1], strict=False)
        if not all(own == 1 or dims.at_most(own, whole) for own, whole in pairs):
            return False
    return True


def _mask(rewriter: Rewriter, patch: Patch, scoring: _Scoring, dtype: DType) -> Outlet:
    """All the masks as one to add."""

    def term(mask: Outlet | Node) -> Outlet:
        if isinstance(mask, Outlet):
            return mask
        index = _filling(rewriter, mask)
        branches = [rewriter.scalar(mask.inputs[n], 4) if n == index else 0 for n in (1, 2)]
        return patch.add("Where", mask.inputs[0], *(np.array(x, dtype) for x in branches))

    total = functools.reduce(functools.partial(patch.add, "Add"), map(term, scoring.masks))
    rewriter.learn(patch)
    return total


def _above_lowest(rewriter: Rewriter, patch: Patch, mask: Outlet, dtype: DType) -> Outlet:
    """ONNX Runtime takes the lowest number for minus infinity, so the next one stands in for it."""
    limits = np.finfo(dtype)
    factor = np.array(1 - limits.epsneg, dtype)
    choice = mask.producer if mask.producer and mask.producer.is_op("Where") else None
    arrays = [rewriter.array(value) for value in (choice.inputs[1:] if choice else [mask])]
    known = [array for array in arrays if array is not None]
    if len(known) < len(arrays):
        return patch.add("Mul", mask, factor)
    if not any((array == limits.min).any() for array in known):
        return mask
    raised = [np.where(array == limits.min, array * factor, array) for array in known]
    return (
        patch.add("Where", choice.inputs[0], *raised) if choice else patch.add("Mul", mask, factor)
    )


def _over_queries_and_keys(
    rewriter: Rewriter, patch: Patch, mask: Outlet, q: Outlet, v: Outlet
) -> Outlet:
    """Runtimes stretch a mask only over samples and heads."""
    rewriter.learn(patch)
    given, queries, keys = (rewriter.shape(x) or () for x in (mask, q, v))
    if len(given) == 4 and given[2:] == (queries[2], keys[2]):
        return mask
    # Measuring the parts leaves the whole for the operator to make.
    concat = appending(v, rewriter.facts.__getitem__)
    rows, *lengths = (
        patch.add("Shape", x, start=2, end=3) for x in (q, *(concat.inputs if concat else [v]))
    )
    columns = patch.add("Add", *lengths) if concat else lengths[0]
    return patch.add("Expand", mask, patch.add("Concat", [1, 1], rows, columns, axis=0))


@rewrites("Attention")
def _past(rewriter: Rewriter, node: Node) -> bool:
    """The keys and values are those of the past and then new ones."""
    window = max(node.attrs.get(f"{side}_window_size", -1) for side in ("left", "right"))
    if len(node.inputs) > 4 or len(node.outputs) > 1 or node.attrs.get("is_causal") or window >= 0:
        return False
    present = list(node.inputs[1:3])
    k, v = (appending(value, rewriter.facts.__getitem__) for value in present)
    if k is None or v is None or k is v or len(rewriter.shape(node.inputs[0]) or ()) != 4:
        return False
    if not all(rewriter.source(node, x, "Concat") and _is_read_first(x, node) for x in present):
        return False
    lengths = [(rewriter.shape(concat.inputs[1]) or ())[2:3] for concat in (k, v)]
    if not lengths[0] or lengths[0] != lengths[1]:
        return False
    patch = Patch(node)
    patch.rewire(node.inputs[0], k.inputs[1], v.inputs[1], node.input(3), k.inputs[0], v.inputs[0])
    spare = [Outlet(unchecked.fresh_name(node.graph, "Concat")) for _ in present]
    for concat, value in zip((k, v), spare, strict=True):
        Patch(concat).set_outputs([value])
    patch.set_outputs([node.outputs[0], *present])
    editing.trust_declarations(node)
    remove_unused(spare)
    return True


def _is_read_first(value: Outlet, node: Node) -> bool:
    """Whether a node reads a value once, and before any other does."""
    return value.consumers[0] is node and list(node.inputs).count(value) == 1
