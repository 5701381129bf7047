"""Prints ONNX text syntax.

onnx's printer formats the numbers. The rest is written here, because that printer leaves out
functions' defaults and types, and prints some names and tensors that its parser cannot read.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, numpy_helper

from graphkit.errors import GraphError
from graphkit.formats.binary.attributes import attribute_kind
from graphkit.formats.binary.tensors import (
    PACKED_BITS,
    external_origin,
    loaded_reference,
    raw_contents,
)
from graphkit.formats.binary.writer import Writer, proto_of
from graphkit.formats.external.data_files import Region
from graphkit.ir import Module
from graphkit.ops import AttrKind
from graphkit.ops.schema.attribute_proto import ATTRIBUTE_FIELDS
from graphkit.ops.schema.attributes import ITEM_KINDS
from graphkit.types import Array, Tensor, as_dtype

_INDENT = "   "
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)

_ELEMENT_NAMES = {code: name.lower() for name, code in TensorProto.DataType.items()}
_TYPE_WORDS = {*_ELEMENT_NAMES.values(), "seq", "map", "optional", "sparse_tensor", "opaque"}
_COMPONENTS: dict[int, int] = {
    TensorProto.COMPLEX64: TensorProto.FLOAT,
    TensorProto.COMPLEX128: TensorProto.DOUBLE,
}
# Older printers keep only six digits of a float.
_ONNX_PRINTS_EXACTLY = tuple(map(int, onnx.__version__.split(".")[:2])) >= (1, 24)
_NO_SPARSE_SYNTAX = "ONNX text has no syntax for a sparse tensor, and {} is one. Save as .onnx."


def module_to_text(module: Module) -> str:
    """A model in ONNX text syntax, with external data as references.

    The syntax has no place for the doc strings and metadata of graphs, nodes and values, nor for
    other annotations, so those are left out. Saving as text raises instead.
    """
    return model(proto_of(Writer(_as_loaded).model(module)))


def _as_loaded(tensor: Tensor) -> dict[str, str] | None:
    return loaded_reference(tensor) if isinstance(external_origin(tensor), Region) else None


def model(message: onnx.ModelProto) -> str:
    """The text of a model message."""
    header = [f"ir_version: {message.ir_version}", _opsets(message)]
    header += _strings(message, "producer_name", "producer_version", "domain")
    if message.model_version:
        header.append(f"model_version: {message.model_version}")
    header += _strings(message, "doc_string")
    if message.metadata_props:
        header.append(f"metadata_props: {_entries(message.metadata_props)}")
    parts = [_header(header) + _graph(message.graph, ""), *map(_function, message.functions)]
    return "\n\n".join(parts) + "\n"


def _function(function: onnx.FunctionProto) -> str:
    header = [f"domain: {_quoted(function.domain)}", *_strings(function, "overload")]
    header += [_opsets(function), *_strings(function, "doc_string")]
    attributes = [*map(_name, function.attribute)]
    attributes += [_attribute(default, "") for default in function.attribute_proto]
    infos = list(function.value_info)
    first_typed = {info.name: info for info in reversed(infos) if _type(info.type)}
    in_signature = []

    def typed(name: str) -> str:
        if name not in first_typed:
            return _name(name)
        in_signature.append(first_typed[name])
        return _info(first_typed.pop(name))

    signature = f"({_listed(typed, function.input)}) => ({_listed(typed, function.output)})"
    shown = {id(info) for info in in_signature}
    declarations = [_info(info) for info in infos if id(info) not in shown]
    brackets = f" <{', '.join(attributes)}>" if attributes else ""
    body = _body(declarations, function.node, "")
    return f"{_header(header)}{_name(function.name)}{brackets} {signature}{body}"


def _graph(graph: onnx.GraphProto, indent: str) -> str:
    for sparse in graph.sparse_initializer:
        raise GraphError(_NO_SPARSE_SYNTAX.format(f"the initializer {sparse.values.name!r}"))
    declarations = [_tensor(tensor, is_initializer=True) for tensor in graph.initializer]
    declarations += map(_info, graph.value_info)
    name = _name(graph.name)
    signature = f"({_listed(_info, graph.input)}) => ({_listed(_info, graph.output)})"
    return f"{name} {signature}{_body(declarations, graph.node, indent)}"


def _body(declarations: list[str], nodes: Iterable[onnx.NodeProto], indent: str) -> str:
    inner = indent + _INDENT
    opening = " {"
    if declarations:
        lines = ",\n".join(inner + declaration for declaration in declarations)
        opening = f"\n{indent}<\n{lines}\n{indent}>\n{indent}{{"
    return "\n".join([opening, *(inner + _node(node, inner) for node in nodes), indent + "}"])


def _node(node: onnx.NodeProto, indent: str) -> str:
    label = f"[{_name(node.name)}] " if node.name else ""
    operator = _name(node.op_type)
    if node.domain:
        operator = f"{_dotted(node.domain)}.{operator}"
    if node.overload:
        operator += f":{_name(node.overload)}"
    inputs, attributes = f" ({_listed(_name, node.input)})", ""
    if node.attribute:
        attributes = f" <{', '.join(_attribute(each, indent) for each in node.attribute)}>"
    has_graph = any(each.HasField("g") or each.graphs for each in node.attribute)
    call = inputs + attributes if has_graph else attributes + inputs
    return f"{label}{_listed(_name, node.output)} = {operator}{call}"


def _attribute(attribute: AttributeProto, indent: str) -> str:
    name = _name(attribute.name)
    if attribute.ref_attr_name:
        annotation = f": {AttrKind(attribute.type).name.lower()}" if attribute.type else ""
        return f"{name}{annotation} = @{_name(attribute.ref_attr_name)}"
    kind = attribute_kind(attribute)
    field = getattr(attribute, ATTRIBUTE_FIELDS[kind])
    if kind == AttrKind.SPARSE_TENSOR or (kind == AttrKind.SPARSE_TENSORS and field):
        raise GraphError(_NO_SPARSE_SYNTAX.format(f"the attribute {attribute.name!r}"))
    printers: dict[AttrKind, Callable[[Any], str]] = {
        AttrKind.FLOAT: _float,
        AttrKind.STRING: _quoted,
        AttrKind.TENSOR: _tensor,
        AttrKind.TYPE_PROTO: _type,
        AttrKind.GRAPH: lambda graph: _graph(graph, indent),
    }
    item = printers.get(ITEM_KINDS.get(kind, kind), str)
    value = f"[{_listed(item, field)}]" if kind in ITEM_KINDS else item(field)
    return f"{name}: {kind.name.lower()} = {value}"


def _tensor(tensor: TensorProto, is_initializer: bool = False) -> str:
    text = _ELEMENT_NAMES[tensor.data_type]
    if tensor.dims:
        text += f"[{','.join(map(str, tensor.dims))}]"
    is_external = tensor.data_location == TensorProto.EXTERNAL
    if tensor.name or is_initializer:
        text += f" {_name(tensor.name)} ="
    elif is_external:
        text += " ="
    if tensor.data_type == TensorProto.STRING:
        return f"{text} {{{_listed(_quoted, tensor.string_data)}}}"
    return f"{text} {_entries(tensor.external_data) if is_external else _numbers(tensor)}"


def _numbers(tensor: TensorProto) -> str:
    """The values in braces, as the parser stores them: pairs, packed bytes or bit patterns."""
    bits = PACKED_BITS.get(as_dtype(tensor.data_type))
    code = TensorProto.UINT8 if bits else _COMPONENTS.get(tensor.data_type, tensor.data_type)
    raw = numpy_helper.to_array(tensor).tobytes() if bits == 6 else raw_contents(tensor)
    if not _ONNX_PRINTS_EXACTLY:
        return _spelled(np.frombuffer(raw, as_dtype(code)))
    flat = TensorProto(data_type=code, dims=[len(raw) // as_dtype(code).itemsize], raw_data=raw)
    holder = onnx.NodeProto(attribute=[AttributeProto(type=AttributeProto.TENSOR, t=flat)])
    text = onnx.printer.to_text(holder)
    return text[text.index("{") : text.rindex("}") + 1].replace(",", ", ")


def _spelled(numbers: Array) -> str:
    """As onnx's printer would, only more slowly. Types that C lacks are written as bit patterns."""
    if numbers.dtype not in (np.float32, np.float64) and numbers.dtype.kind not in "iu":
        numbers = numbers.view(f"u{numbers.itemsize}")
    return f"{{{', '.join(str(number).removesuffix('.0') for number in numbers)}}}"


def _float(number: float) -> str:
    digits = _numbers(TensorProto(data_type=TensorProto.FLOAT, float_data=[number]))[1:-1]
    return f"{digits}.0" if digits.lstrip("-").isdigit() else digits


def _info(info: onnx.ValueInfoProto) -> str:
    return f"{_type(info.type)} {_name(info.name)}".lstrip()


def _type(type_: onnx.TypeProto) -> str:
    kind = type_.WhichOneof("value")
    if kind is None:
        return ""
    inner = getattr(type_, kind)
    if kind == "tensor_type":
        return _shaped(inner)
    if kind == "sparse_tensor_type":
        return f"sparse_tensor({_shaped(inner)})"
    if kind == "map_type":
        return f"map({_ELEMENT_NAMES.get(inner.key_type, 'undefined')}, {_type(inner.value_type)})"
    if kind == "opaque_type":
        parts = [inner.domain, inner.name] if inner.domain else [inner.name]
        return f"opaque({','.join(map(_dotted, parts))})"
    return f"{'seq' if kind == 'sequence_type' else 'optional'}({_type(inner.elem_type)})"


def _shaped(tensor: Any) -> str:
    name = _ELEMENT_NAMES.get(tensor.elem_type, "undefined")
    if tensor.HasField("shape") and not tensor.shape.dim:
        return name
    return f"{name}[{','.join(map(_dim, tensor.shape.dim))}]"


def _dim(dim: onnx.TensorShapeProto.Dimension) -> str:
    if dim.HasField("dim_value"):
        return str(dim.dim_value)
    return _name(dim.dim_param) if dim.dim_param else "?"


def _header(lines: list[str]) -> str:
    return "<\n" + ",\n".join(_INDENT + line for line in lines) + "\n>\n"


def _opsets(message: onnx.ModelProto | onnx.FunctionProto) -> str:
    opsets = (f"{_quoted(opset.domain)} : {opset.version}" for opset in message.opset_import)
    return f"opset_import: [{', '.join(opsets)}]"


def _strings(message: Any, *fields: str) -> list[str]:
    values = {field: getattr(message, field) for field in fields}
    return [f"{field}: {_quoted(value)}" for field, value in values.items() if value]


def _entries(entries: Iterable[onnx.StringStringEntryProto]) -> str:
    return f"[{', '.join(f'{_quoted(entry.key)}: {_quoted(entry.value)}' for entry in entries)}]"


def _listed(item: Callable[[Any], str], items: Iterable[Any]) -> str:
    return ", ".join(map(item, items))


def _name(name: str | bytes) -> str:
    if isinstance(name, str) and _IDENTIFIER.fullmatch(name) and name not in _TYPE_WORDS:
        return name
    return _quoted(name)


def _dotted(name: str | bytes) -> str:
    if isinstance(name, str) and all(map(_IDENTIFIER.fullmatch, name.split("."))):
        return name
    return _quoted(name)


def _quoted(value: str | bytes) -> str:
    try:
        text = value if isinstance(value, str) else value.decode()
    except UnicodeDecodeError:
        raise GraphError(f"ONNX text is UTF-8, and {value[:40]!r} is not. Save as .onnx.") from None
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    # Loading reads CRLF as LF, so a backslash keeps the two apart.
    return '"' + text.replace("\r\n", "\r\\\n") + '"'
