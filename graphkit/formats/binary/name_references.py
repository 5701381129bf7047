"""Keeps up with renames in the parts of a file that name values but are not in the IR.

Those are quantization annotations, the sharding in device configurations, and training info.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import attrs
import onnx

from graphkit.formats.binary import headers
from graphkit.formats.binary.extras import NEW_GRAPH, NEW_MODEL, NEW_VALUE, Kept
from graphkit.ir import Graph, Module, Outlet


def remember_names(values: Iterable[Outlet | None]) -> None:
    """Note what some values are called as they are loaded."""
    for value in values:
        if value is not None:
            value._extras = attrs.evolve(value._extras or NEW_VALUE, loaded_name=value._name)


def new_names(values: Iterable[Outlet | None], name_of: Callable[[Outlet], str]) -> dict[str, str]:
    """For each remembered name that is still in use, what its value is called now."""
    names: dict[str, str] = {}
    present = [value for value in values if value is not None]
    for value in present:
        if value._extras is not None and value._extras.loaded_name is not None:
            names.setdefault(value._extras.loaded_name, name_of(value))
    # A value that was replaced hands its name, and so its mentions, to its replacement.
    return {name_of(value): name_of(value) for value in present} | names


def mentioned_values(module: Module) -> list[Outlet]:
    """The values that annotations or training info name, and which so are in use though unread."""
    found: list[Outlet] = []
    for graph in module.all_graphs():
        names = _mentioned_names(graph, module)
        if names:
            remembered = (value for value in graph._names.values() if value._extras is not None)
            found += [value for value in remembered if value._extras.loaded_name in names]
    return found


def _mentioned_names(graph: Graph, module: Module) -> set[str]:
    in_file = _in_file((graph._extras or NEW_GRAPH).kept, headers.GRAPH_QUANTIZATION)
    names: set[str] = set()
    if in_file and (graph._extras or NEW_GRAPH).annotated_names:
        for annotation in onnx.GraphProto.FromString(in_file).quantization_annotation:
            names.update(entry.value for entry in annotation.quant_parameter_tensor_names)
    if graph is module._graph:
        in_file = _in_file((module._extras or NEW_MODEL).kept, headers.MODEL_TRAINING)
        for training in onnx.ModelProto.FromString(in_file).training_info:
            names.update(entry.key for entry in _bindings(training))
            for body in graphs_within(training.algorithm):
                names.update(name for node in body.node for name in node.input)
    return names


def renamed_quantization(
    field: bytes, names: Mapping[str, str], annotated: frozenset[str]
) -> bytes:
    """A graph's annotations, without those of values that have been removed."""
    graph = onnx.GraphProto.FromString(field)
    for annotation in list(graph.quantization_annotation):
        if annotation.tensor_name in annotated and annotation.tensor_name not in names:
            graph.quantization_annotation.remove(annotation)
            continue
        _rename(annotation, "tensor_name", names)
        for entry in annotation.quant_parameter_tensor_names:
            _rename(entry, "value", names)
    return graph.SerializeToString()


def renamed_devices(field: bytes, names: Mapping[str, str]) -> bytes:
    """A node's device configurations."""
    node = onnx.NodeProto.FromString(field)
    for configuration in node.device_configurations:
        for sharding in configuration.sharding_spec:
            _rename(sharding, "tensor_name", names)
    return node.SerializeToString()


def renamed_training(field: bytes, names: Mapping[str, str]) -> bytes:
    """A model's training info, whose algorithm continues the main graph."""
    model = onnx.ModelProto.FromString(field)
    for training in model.training_info:
        for entry in _bindings(training):
            _rename(entry, "key", names)
        for entry in training.update_binding:
            _rename(entry, "value", names)
        for body in graphs_within(training.algorithm):
            for output in body.output:
                _rename(output, "name", names)
            for node in body.node:
                for index, name in enumerate(node.input):
                    if names.get(name, name) != name:
                        node.input[index] = names[name]
    return model.SerializeToString()


def graphs_within(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """A graph message and those nested in it."""
    pending = [graph]
    while pending:
        graph = pending.pop()
        yield graph
        for node in graph.node:
            for attribute in node.attribute:
                pending += [attribute.g] if attribute.HasField("g") else attribute.graphs


def _bindings(training: onnx.TrainingInfoProto) -> list[onnx.StringStringEntryProto]:
    return [*training.initialization_binding, *training.update_binding]


def _in_file(kept: Kept, number: int) -> bytes:
    return kept[number][1] if number in kept else b""


def _rename(message: Any, field: str, names: Mapping[str, str]) -> None:
    name = getattr(message, field)
    if names.get(name, name) != name:
        setattr(message, field, names[name])
