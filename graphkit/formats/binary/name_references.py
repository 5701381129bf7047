"""Keeps up with renames in the parts of a file that name values but are not in the IR.

Those are quantization annotations, the sharding in device configurations, and training info.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import attrs
import onnx

from graphkit.formats.binary import wire
from graphkit.formats.binary.extras import NEW_GRAPH, NEW_MODEL, NEW_VALUE
from graphkit.ir import Module, Outlet
from graphkit.ir.doors import stored


def remember_names(values: Iterable[Outlet | None]) -> None:
    """Note what some values are called as they are loaded."""
    for value in values:
        if value is not None:
            extras = attrs.evolve(stored.extras(value) or NEW_VALUE, loaded_name=value.name)
            stored.annotate(value, extras=extras)


def new_names(values: Iterable[Outlet | None], name_of: Callable[[Outlet], str]) -> dict[str, str]:
    """For each remembered name that is still in use, what its value is called now."""
    present = [value for value in values if value is not None]
    # A value that was replaced hands its name, and so the references to it, to its replacement.
    names = {name_of(value): name_of(value) for value in present}
    return names | {old: name_of(v) for v in reversed(present) if (old := _loaded_name(v))}


def values_named_by_extras(module: Module) -> list[Outlet]:
    """The values that annotations or training info name, and which so are in use though unread."""
    found: list[Outlet] = []
    for graph in module.all_graphs():
        extras, names = stored.extras(graph) or NEW_GRAPH, set[str]()
        if extras.annotated_names:
            _, in_file = extras.kept[wire.GRAPH.quantization_annotation]
            for annotation in onnx.GraphProto.FromString(in_file).quantization_annotation:
                names.update(entry.value for entry in annotation.quant_parameter_tensor_names)
        kept = (stored.extras(module) or NEW_MODEL).kept
        if graph is module.graph and wire.MODEL.training_info in kept:
            _, in_file = kept[wire.MODEL.training_info]
            for training in onnx.ModelProto.FromString(in_file).training_info:
                names.update(entry.key for entry in _bindings(training))
                for body in graphs_within(training.algorithm):
                    names.update(name for node in body.node for name in node.input)
        if names:
            found += [value for value in stored.values(graph) if _loaded_name(value) in names]
    return found


def renamed_quantization(
    field: bytes, names: Mapping[str, str], annotated: frozenset[str]
) -> bytes:
    """A graph's annotations, without those of values that have been removed."""
    graph = onnx.GraphProto.FromString(field)
    for annotation in list(graph.quantization_annotation):
        if annotation.tensor_name in annotated and annotation.tensor_name not in names:
            graph.quantization_annotation.remove(annotation)
        else:
            _rename([annotation], "tensor_name", names)
            _rename(annotation.quant_parameter_tensor_names, "value", names)
    return graph.SerializeToString()


def renamed_devices(field: bytes, names: Mapping[str, str]) -> bytes:
    """A node's device configurations."""
    node = onnx.NodeProto.FromString(field)
    for configuration in node.device_configurations:
        _rename(configuration.sharding_spec, "tensor_name", names)
    return node.SerializeToString()


def renamed_training(field: bytes, names: Mapping[str, str]) -> bytes:
    """A model's training info, whose algorithm continues the main graph."""
    model = onnx.ModelProto.FromString(field)
    for training in model.training_info:
        _rename(_bindings(training), "key", names)
        _rename(training.update_binding, "value", names)
        for body in graphs_within(training.algorithm):
            _rename(body.output, "name", names)
            for node in body.node:
                for index, name in enumerate(node.input):
                    if names.get(name, name) != name:
                        node.input[index] = names[name]
    return model.SerializeToString()


def graphs_within(*graphs: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Some graph messages and those nested in them."""
    pending = list(graphs)
    while pending:
        yield (graph := pending.pop())
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            pending += [attribute.g] if attribute.HasField("g") else attribute.graphs


def _bindings(training: onnx.TrainingInfoProto) -> list[onnx.StringStringEntryProto]:
    return [*training.initialization_binding, *training.update_binding]


def _loaded_name(value: Outlet) -> str | None:
    return (stored.extras(value) or NEW_VALUE).loaded_name


def _rename(messages: Iterable[Any], field: str, names: Mapping[str, str]) -> None:
    for message in messages:
        if names.get(name := getattr(message, field), name) != name:
            setattr(message, field, names[name])
