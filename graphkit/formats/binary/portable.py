"""Asks onnx's own checker about a model."""

from __future__ import annotations

import onnx

from graphkit.errors import GraphError
from graphkit.formats.binary import wire
from graphkit.formats.binary.writer import Writer, check_size, placeholders
from graphkit.ir import Module
from graphkit.ir.doors.looking import MAX_CALL_DEPTH

MAX_CHECKED_NODES = 10_000_000
_WEIGHTS_FROM_BYTES = 64 * 1024


def check_portable(module: Module) -> None:
    """Raise GraphError unless `onnx.checker` accepts the model, with `full_check`.

    Large weights are left out, since loading has checked their sizes, so any size of model will do.
    """
    _refuse_runaway_calls(module)
    chunks = Writer(placeholders(_WEIGHTS_FROM_BYTES)).model(module)
    check_size(chunks)
    try:
        onnx.checker.check_model(wire.join(chunks), full_check=True)
    except (
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
        RuntimeError,
        ValueError,
        IndexError,
    ) as error:
        raise GraphError(f"onnx's checker refuses the model: {str(error).strip()}") from None


def _refuse_runaway_calls(module: Module) -> None:
    """onnx infers a function again for every call, in native code that nothing can interrupt."""
    roots = [module.graph, *module.functions]
    callees = {root: [node.function for node in root.all_nodes()] for root in roots}
    sizes = dict.fromkeys(roots, 0)
    for _ in range(MAX_CALL_DEPTH + 2):
        before, sizes = sizes, {}
        for root, called in callees.items():
            sizes[root] = sum(1 if each is None else 1 + before[each] for each in called)
        if sizes == before or sizes[module.graph] > MAX_CHECKED_NODES:
            break
    if sizes != before:
        raise GraphError(
            f"The model's functions expand to more than the {MAX_CHECKED_NODES:,} nodes, or nest "
            f"more than the {MAX_CALL_DEPTH} deep, that onnx's checker is given."
        )
