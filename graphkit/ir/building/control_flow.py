"""Builds If, Loop and Scan from Python callables, which may close over outer values."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from graphkit.errors import GraphError, OpsetTooOldError
from graphkit.ir.building.builder import as_result
from graphkit.ir.core import mutations, naming
from graphkit.ir.core.forward import Graph
from graphkit.ir.core.tree import Atomic
from graphkit.ir.inference import propagation
from graphkit.ir.outlet import Outlet
from graphkit.types import BOOL, INT64, TensorType, ValueType, shape_of, widen, with_shape

_Types = list[ValueType | None]


def build_if(
    graph: Graph, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any], name: str
) -> Any:
    """An If node."""
    naming.check_operator("If", name)
    with Atomic(graph._tree):
        branches = {
            "then_branch": _Body(graph, "then", then, []),
            "else_branch": _Body(graph, "else", otherwise, []),
        }
        first, second = branches.values()
        if len(first.results) != len(second.results):
            raise GraphError(
                f"One branch of if_ gives {len(first.results)} results "
                f"and the other {len(second.results)}."
            )
        # Each branch's literals take their dtypes from the other branch.
        first.finish(second.results)
        second.finish(first.graph._outputs)
        bodies = {key: body.graph for key, body in branches.items()}
        return as_result(graph.op._add("If", [condition], bodies, None, name=name))


def build_loop(
    graph: Graph, build: Callable[..., Any], state: Sequence[Any], trips: Any, cond: Any, name: str
) -> Any:
    """A Loop node."""
    naming.check_operator("Loop", name)
    with Atomic(graph._tree):
        initial = _outlets(graph, state, "state")
        # With no condition ONNX would ignore the one that the body returns.
        cond = True if cond is None else cond
        flag = (
            cond.type if isinstance(cond, Outlet) and cond.dtype == BOOL else TensorType(BOOL, ())
        )
        body = _settled_loop_body(graph, build, flag, [value.type for value in initial])
        return as_result(
            graph.op._add("Loop", [trips, cond, *initial], {"body": body}, None, name=name)
        )


class _StateChangedError(Exception):
    """Undoes a body that was built for types that the state does not keep."""

    def __init__(self, types: _Types) -> None:
        self.types = types


def _settled_loop_body(
    graph: Graph, build: Callable[..., Any], flag: ValueType | None, initial: _Types
) -> Graph:
    """A body built for types that hold in every iteration, since `build` may read their sizes."""
    types = initial
    while True:
        try:
            with Atomic(graph._tree):
                body = _loop_body(graph, build, flag, types)
                if (wider := _widen_state(body)) != types:
                    raise _StateChangedError(wider)
                return body
        except _StateChangedError as change:
            types = change.types
        except (GraphError, TypeError) as error:
            if types != initial:
                error.add_note(f"The loop's state changes shape, so its body is given {types}.")
                raise
            if (changed := _changed_state(graph, build, flag, initial)) is None:
                raise
            types = changed


def _changed_state(
    graph: Graph, build: Callable[..., Any], flag: ValueType | None, initial: _Types
) -> _Types | None:
    """The types of state that changes, if only a branch fails for the first iteration's."""
    unsized = [t and with_shape(t, (s := shape_of(t)) and (None,) * len(s)) for t in initial]
    if unsized == initial:
        return None
    try:
        with Atomic(graph._tree):
            body = _loop_body(graph, build, flag, unsized)
            for value, type_ in zip(body._inputs[2:], initial, strict=True):
                mutations.set_declared(value, type_)
            propagation.refresh(body)
            fails = any(node in graph._tree.failed for node in body._nodes._as_list())
            raise _StateChangedError(initial if fails else _widen_state(body))
    except _StateChangedError as change:
        return None if change.types == initial else change.types
    except (GraphError, TypeError):
        return None


def _loop_body(
    graph: Graph, build: Callable[..., Any], flag: ValueType | None, state: _Types
) -> Graph:
    body = _Body(graph, "loop", build, [TensorType(INT64, ()), flag, *state])
    if len(body.results) < max(1 + len(state), 2):
        raise GraphError(
            f"A loop's body returns the condition, its {len(state)} state values and any to "
            f"scan, at least two in all; this one returned {len(body.results)}."
        )
    body.finish(body.graph._inputs[1:])
    return body.graph


def build_scan(
    graph: Graph, build: Callable[..., Any], state: Sequence[Any], inputs: Sequence[Any], name: str
) -> Any:
    """A Scan node, over the first axis of each input."""
    naming.check_operator("Scan", name)
    if graph.opset < 9:
        raise OpsetTooOldError(f"scan needs opset 9 or later, and the graph is at {graph.opset}.")
    with Atomic(graph._tree):
        initial, scanned = _outlets(graph, state, "state"), _outlets(graph, inputs, "inputs")
        slices = [v.dtype and TensorType(v.dtype, v.shape and v.shape[1:]) for v in scanned]
        body = _Body(graph, "scan", build, [*(value.type for value in initial), *slices])
        body.finish(body.graph._inputs[: len(initial)])
        attributes = {"body": body.graph, "num_scan_inputs": len(scanned)}
        return as_result(graph.op._add("Scan", [*initial, *scanned], attributes, None, name=name))


class _Body:
    """A subgraph filled by running a callable."""

    def __init__(
        self, parent: Graph, name: str, build: Callable[..., Any], types: Sequence[ValueType | None]
    ) -> None:
        _check_parameters(name, build, len(types))
        self.graph = graph = parent._new_subgraph(name)
        arguments = [
            graph.input(naming.fresh_name(graph, f"{name}_input"), type_) for type_ in types
        ]
        tree = parent._tree
        outer = tree.building
        tree.set(tree, "building", graph)
        returned = build(*arguments)
        tree.building = outer
        self.results = list(returned) if isinstance(returned, tuple | list) else [returned]
        if not self.results or any(result is None for result in self.results):
            raise GraphError(
                f"The {name} body must return outlets, arrays or scalars, not {returned!r}."
            )

    def finish(self, likes: Sequence[Any]) -> None:
        """Make the results the subgraph's outputs; a literal takes the dtype of its `like`."""
        graph = self.graph
        for index, result in enumerate(self.results):
            like = likes[index] if index < len(likes) else None
            usable = isinstance(like, Outlet) and like.dtype is not None
            value = graph.op._operand(result, like if usable else None)
            if value._graph is not graph or value._producer is None or value._output_of:
                value = graph.op._emit("Identity", [value])
            mutations.splice_outputs(graph, index, index, [value])


def _check_parameters(name: str, build: Callable[..., Any], count: int) -> None:
    if not callable(build):
        raise GraphError(
            f"The {name} body must be a function, as in `lambda: x + 1`, not {build!r}."
        )
    try:
        inspect.signature(build).bind(*range(count))
    except TypeError as error:
        raise GraphError(f"The {name} body is given {count} arguments: {error}.") from None
    except ValueError:
        pass  # a built-in has no signature to check


def _outlets(graph: Graph, operands: Sequence[Any], role: str) -> list[Outlet]:
    if not isinstance(operands, list | tuple):
        raise GraphError(f"{role}= takes a list, as in {role}=[x].")
    return [graph.op._operand(operand) for operand in operands]


def _widen_state(body: Graph) -> _Types:
    """Loosen the shapes of a loop's state until they cover every iteration; return its types."""
    entering, leaving = body._inputs[2:], body._outputs[1:]
    changed = True
    while changed:
        changed = False
        for before, after in zip(entering, leaving, strict=False):
            old, new = before._declared, after.type
            if old and new and old.signature == new.signature and widen(old, new) != old:
                mutations.set_declared(before, widen(old, new))
                changed = True
    return [value._declared for value in entering]
