"""Changes the shapes of a model's inputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from graphkit.edit.values import declare_shape, defined_values, respell
from graphkit.errors import GraphError, suggest
from graphkit.ir import Module, Outlet
from graphkit.passes.conversions import whole_model
from graphkit.types import Dim, Shape, as_shape, shape_of, shapes_conflict


def set_input_shapes(module: Module, shapes: Mapping[str, Iterable[Dim]]) -> None:
    """Give inputs new shapes, and infer every other shape again.

    A named dimension that is given a size or another name changes wherever the model uses it.
    If a node cannot take the new shapes, GraphError names it and nothing changes.
    """
    if not isinstance(shapes, Mapping):
        raise GraphError(
            f"Shapes map input names to dimensions, as in {{'x': [1, 3]}}, not {shapes!r}."
        )
    with module.edit():
        faulty = whole_model.settle(module)
        given = {_input(module, name): as_shape(dims) for name, dims in shapes.items()}
        assign_shapes(module, given)
        if fault := whole_model.first_new_fault(module, faulty):
            raise GraphError(
                f"The model cannot take these shapes. {fault[1]} "
                "If only the batch size differs, use set_batch."
            )


def assign_shapes(module: Module, shapes: Mapping[Outlet, Shape]) -> None:
    """Declare the shapes of some inputs, and bind their named dimensions everywhere else."""
    bindings = _bindings(shapes)
    sizes: dict[Dim, Dim] = {old: new for old, new in bindings.items() if isinstance(new, int)}
    if sizes:
        _substitute(module, sizes)
        whole_model.settle(module)
    renames: dict[Dim, Dim] = {
        old: new for old, new in bindings.items() if isinstance(new, str) and new != old
    }
    if renames:
        # A new name outdates nothing, so what was declared and cannot be inferred survives it.
        _substitute(module, renames)
        whole_model.trust_declarations(module)
        whole_model.settle(module)
    for value, shape in shapes.items():
        default = value.initializer
        if default is not None and shapes_conflict(default.shape, shape):
            raise GraphError(
                f"Input {value.name!r} has a default of shape {list(default.shape)}, "
                f"so it cannot be {list(shape)}."
            )
        declare_shape(value, shape)


def _substitute(module: Module, bindings: Mapping[Dim, Dim]) -> None:
    for graph in module.graph.all_graphs():
        for value in defined_values(graph):
            respell(value, bindings)


def _input(module: Module, name: str | Outlet) -> Outlet:
    name = name.name if isinstance(name, Outlet) else str(name)
    names = [value.name for value in module.graph.inputs]
    if name not in names:
        raise GraphError(
            f"The model has no input {name!r}.{suggest(name, names)} Its inputs are {names}."
        )
    value = module.graph.inputs[name]
    if value.type is None:
        raise GraphError(f"Input {value.name!r} has no type. Set its declared_type instead.")
    return value


def _bindings(shapes: Mapping[Outlet, Shape]) -> dict[Dim, Dim]:
    """What each named dimension of the inputs becomes."""
    bindings: dict[Dim, Dim] = {}
    for value, shape in shapes.items():
        old = shape_of(value.type)
        if old is None or len(old) != len(shape):
            continue
        for name, dim in zip(old, shape, strict=True):
            if not isinstance(name, str) or dim is None:
                continue
            earlier = bindings.setdefault(name, dim)
            if isinstance(earlier, int) and isinstance(dim, int) and earlier != dim:
                raise GraphError(
                    f"Dimension {name!r} is given as {earlier}, but {dim} in {value.name!r}."
                )
            if isinstance(dim, int):
                bindings[name] = dim
    return bindings
