"""Changes the shapes of a model's inputs, and its named dimensions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from graphkit.edit.values import (
    all_values,
    declare_shape,
    dimension_names,
    respell,
    stated_shape,
)
from graphkit.errors import GraphError, suggest
from graphkit.ir import Module, Outlet
from graphkit.passes.conversions import whole_model
from graphkit.types import Dim, Shape, as_shape, dims, shape_of, shapes_conflict


def set_input_shapes(module: Module, shapes: Mapping[str, Iterable[Dim]]) -> None:
    """Give inputs new shapes, and infer every other shape again.

    A named dimension that is given a size or another name changes wherever the model uses it.
    If a node cannot take the new shapes, GraphError names it and nothing changes.
    """
    with module.edit():
        faulty = whole_model.settle(module)
        assign_shapes(module, given_shapes(module, shapes))
        if fault := whole_model.first_new_fault(module, faulty):
            raise GraphError(
                f"The model cannot take these shapes. {fault[1]} "
                "resize_inputs and set_batch repair the sizes that are written into nodes."
            )


def set_dims(module: Module, changes: Mapping[str, Dim]) -> None:
    """Fix or rename named dimensions wherever the model uses them, inside expressions too.

    If a node cannot take the new sizes, GraphError names it and nothing changes.
    """
    if not isinstance(changes, Mapping):
        raise GraphError(f"Dimensions map names to sizes, as in {{'N': 1}}, not {changes!r}.")
    with module.edit():
        faulty = whole_model.settle(module)
        names = [_dimension(module, name) for name in changes]
        bindings = dict(zip(names, as_shape(changes.values()), strict=True))
        bind(module, bindings)
        for value in module.graph.inputs:
            _check_default(value, stated_shape(value))
        if fault := whole_model.first_new_fault(module, faulty):
            raise GraphError(f"The model cannot take these sizes. {fault[1]}")


def given_shapes(module: Module, shapes: Mapping[str, Iterable[Dim]]) -> dict[Outlet, Shape]:
    """The inputs and the shapes that a caller means."""
    if not isinstance(shapes, Mapping):
        raise GraphError(
            f"Shapes map input names to dimensions, as in {{'x': [1, 3]}}, not {shapes!r}."
        )
    return {_typed_input(module, name): as_shape(sizes) for name, sizes in shapes.items()}


def assign_shapes(module: Module, shapes: Mapping[Outlet, Shape]) -> None:
    """Declare the shapes of some inputs, and bind their named dimensions everywhere else."""
    bind(module, _bindings(shapes))
    for value, shape in shapes.items():
        _check_default(value, shape)
        declare_shape(value, shape)


def bind(module: Module, bindings: Mapping[str, Dim]) -> None:
    """Fix or rename named dimensions in every declared shape."""
    sizes = {old: new for old, new in bindings.items() if isinstance(new, int)}
    renames = {old: new for old, new in bindings.items() if old not in sizes and new != old}
    if sizes:
        for value in all_values(module.graph):
            respell(value, sizes)
        whole_model.settle(module)
    if renames:
        # A new name outdates nothing, so what was declared and cannot be inferred survives it.
        for value in all_values(module.graph):
            respell(value, renames)
        whole_model.trust_declarations(module)
        whole_model.settle(module)


def _check_default(value: Outlet, shape: Shape | None) -> None:
    default = value.initializer
    if default is not None and shapes_conflict(default.shape, shape):
        raise GraphError(
            f"Input {value.name!r} has a default of shape {list(default.shape)}, "
            f"so it cannot be {list(shape or ())}."
        )


def _dimension(module: Module, name: str) -> str:
    """A name that the model uses, or a whole expression that an input declares."""
    spelled, inputs = dims.canonical(name), module.graph.inputs
    if isinstance(spelled, str) and (
        any(spelled in (stated_shape(value) or ()) for value in inputs)
        or spelled in dimension_names(all_values(module.graph))
    ):
        return spelled
    names = dimension_names(inputs)
    hint = suggest(str(name), names) or f" The named dimensions are {names}."
    raise GraphError(f"No input has a dimension {name!r}.{hint}")


def find_input(module: Module, name: str | Outlet) -> Outlet:
    """The input that a caller means."""
    name = name.name if isinstance(name, Outlet) else str(name)
    names = [value.name for value in module.graph.inputs]
    if name not in names:
        raise GraphError(
            f"The model has no input {name!r}.{suggest(name, names)} Its inputs are {names[:20]}."
        )
    return module.graph.inputs[name]


def _typed_input(module: Module, name: str | Outlet) -> Outlet:
    value = find_input(module, name)
    if value.type is None:
        raise GraphError(f"Input {value.name!r} has no type. Set its declared_type instead.")
    return value


def _bindings(shapes: Mapping[Outlet, Shape]) -> dict[str, Dim]:
    """What each named dimension of the inputs becomes."""
    bindings: dict[str, Dim] = {}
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
