"""Makes a graph of what a Python function computes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ir.graph import Graph
from graphkit.ops import OpsetLike


def trace_graph(
    function: Callable[..., Any], inputs: Mapping[str, Any], opset: OpsetLike | None
) -> Graph:
    """The graph that a function builds from inputs of some types, or like some arrays."""
    if not callable(function):
        raise GraphError(f"trace takes a function, not {function!r:.60}.")
    name = getattr(function, "__name__", "")
    graph = Graph(name if name.isidentifier() else "traced", opset)
    order, by_name = _parameters(function, list(inputs))
    values = {}
    for key in order:
        given = inputs[key]
        is_example = isinstance(given, np.ndarray | np.generic)
        values[key] = graph.input(key, *((given.dtype, given.shape) if is_example else [given]))
    graph._tree.is_traced = True
    try:
        returned = function(**values) if by_name else function(*values.values())
    finally:
        graph._tree.is_traced = False
    for key, result in _named(returned).items():
        if result is None or isinstance(result, Mapping):
            raise GraphError(f"The function must return outlets or arrays, not {returned!r:.200}.")
        graph.output(graph.constant(result) if isinstance(result, str) else result, key)
    if not graph.outputs:
        raise GraphError("The function returns nothing, and a model needs an output.")
    return graph


def _parameters(function: Callable[..., Any], names: list[str]) -> tuple[list[str], bool]:
    """The inputs in the function's own order, and whether it takes them by name."""
    try:
        signature = inspect.signature(function)
    except ValueError:
        return names, False
    kinds = {each.kind for each in signature.parameters.values()}
    if kinds & {inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.VAR_POSITIONAL}:
        return names, False
    try:
        signature.bind(**dict.fromkeys(names))
    except TypeError as error:
        raise GraphError(
            f"trace is given the inputs {names}, but the function takes {signature}: {error}. "
            'Give each a type, as in x="float[N,5]".'
        ) from None
    return list(dict.fromkeys([*filter(names.__contains__, signature.parameters), *names])), True


def _named(returned: Any) -> Mapping[str, Any]:
    if isinstance(returned, Mapping):
        return returned
    if not isinstance(returned, tuple | list):
        return {"output": returned}
    names = getattr(returned, "_fields", [f"output_{index}" for index in range(len(returned))])
    return dict(zip(names, returned, strict=True))
