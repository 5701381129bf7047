"""Loads the pickles of release 9ddd041, which name its modules and classes.

Those names are entered in `sys.modules`. An object of an old class turns into today's as soon as
its fields arrive, through the stored format of `kinds`. Classes that are still where they were
need no entry until they move. No real module may take one of the old names.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, Self

from graphkit.ir import Module
from graphkit.ops import AttrKind, AttrList, Opset, Registry
from graphkit.pickling.graphs import unpack_module
from graphkit.pickling.kinds import KINDS, Fields, public_class, register, restore_pickled

_REQUIRED_TYPES = {AttrKind.INT: int, AttrKind.FLOAT: float, AttrKind.STRING: str}


class _Plain:
    """An object that is only read from."""


class _Tuple(tuple[Any, ...]):
    """A named tuple."""

    def __new__(cls, *fields: Any) -> Self:
        return super().__new__(cls, fields)


class _Registry(Registry):
    def __setstate__(self, state: Fields) -> None:
        vars(self).update(state)
        self.__class__ = Registry  # type: ignore[assignment]
        _declare_again(self)


def _becomes(kind: str, convert: Callable[..., Fields] = dict) -> type:
    """A class whose objects become those of a kind. `convert` gives the fields of format 1."""
    cls = KINDS[kind].cls

    def become(self: object, state: Fields) -> None:
        made = restore_pickled(1, kind, convert(**state))
        object.__setattr__(self, "__class__", cls)
        cls.__setstate__(self, made.__getstate__())

    return type(cls.__name__, (cls,), {"__slots__": (), "__setstate__": become})


def _model(cls: type[Module], header: Fields, notes: Any, roots: list[Any]) -> Module:
    for root in roots:
        if root[3] is not None:  # the pickle of a subclass of Registry names no class of ours
            _declare_again(root[3])
    return unpack_module(cls, {key[1:]: value for key, value in header.items()}, notes, roots)


def _declare_again(registry: Registry) -> None:
    """Redo a registry that holds pairs of an operator and its last version."""
    entries = [entry for listed in vars(registry).get("_versions", {}).values() for entry in listed]
    if entries and isinstance(entries[0], tuple):
        Registry.__init__(registry)
        for schema, last in entries:
            register(registry, **{**schema.declaration, "until": last})


def _declaration(**old: Any) -> Fields:
    """The arguments of `Registry.op` from the schema that it made."""
    formals = (*old["inputs"], *old["outputs"])
    attrs = {
        name: _REQUIRED_TYPES[spec.kind] if spec.required else spec.default
        for name, spec in old["attributes"].items()
    }
    return {key: old[key] for key in ("name", "domain", "kernel", "opencl", "infer")} | {
        "since": old["since_version"],
        "inputs": dict(map(_parameter, old["inputs"])),
        "outputs": dict(map(_parameter, old["outputs"])),
        "types": {formal.variable: sorted(formal.allowed) for formal in formals if formal.variable},
        "attrs": attrs,
    }


def _parameter(old: Any) -> tuple[str, str]:
    return "*" * old.variadic + old.name + "?" * old.optional, old.variable or min(old.allowed)


def _standard_operator(domain: str, name: str, since: int) -> Any:
    return restore_pickled(1, "operator", {"domain": domain, "name": name, "since": since})


def _value(name: str, fact: Any) -> Fields:
    return {"name": name, "type": fact.type, "tensor": fact.tensor}


def _graph(defaults: Mapping[Any, Any], settled: list[str], **fields: Any) -> Fields:
    tensors = {slot: fact.tensor for slot, fact in defaults.items()}
    return {**fields, "defaults": tensors, "labels_without_ops": settled}


def _snapshot(inputs: object, required: object, **fields: Any) -> Fields:
    return fields


def _device_class(name: str) -> Any:
    """Looked up only when a pickle asks, so that OpenCL is not imported with graphkit."""
    if name != "DeviceInfo":
        raise AttributeError(name)
    return public_class(name)


_OLD_NAMES = {
    "formats.external.Unresolved": _becomes("missing data"),
    "formats.extras.Entry": _becomes("entry in file"),
    "formats.extras.ForeignInfo": _becomes("foreign value in file"),
    "formats.extras.GraphExtras": _becomes("graph in file"),
    "formats.extras.ModelExtras": _becomes("model in file"),
    "formats.extras.NodeExtras": _becomes("node in file"),
    "formats.extras.ValueExtras": _becomes("value in file"),
    "formats.pickling._restore_module": _model,
    **{f"formats.pickling._{n}": _Tuple for n in ("Graph", "Node", "Root", "Signature", "Value")},
    "formats.tensors.Stored": _becomes("tensor in file"),
    "formats.tensors.StoredSparse": _becomes("sparse tensor in file"),
    "providers.opencl.discovery.__getattr__": _device_class,
    "runtime.options.RunOptions": _becomes("run options"),
    "runtime.options.SessionOptions": _becomes("session options"),
    "runtime.program.Op": _becomes("session node"),
    "runtime.program.Program": _becomes("session graph", _graph),
    "runtime.program.Slot": _becomes("session value", _value),
    "runtime.snapshot.ModelMetadata": _becomes("session metadata"),
    "runtime.snapshot.Snapshot": _becomes("session snapshot", _snapshot),
    "schema.attributes.AttrKind": AttrKind,
    "schema.attributes.AttrList": AttrList,
    "schema.attributes.AttrRef": _becomes("attribute reference"),
    "schema.facts.Fact": _Plain,
    "schema.op_schema.AttributeSpec": _Plain,
    "schema.op_schema.OpSchema": _becomes("operator", _declaration),
    "schema.op_schema.Parameter": _Plain,
    "schema.op_schema._load_standard": _standard_operator,
    "schema.opset.Opset": Opset,
    "schema.registry.Registry": _Registry,
}

for _path, _successor in _OLD_NAMES.items():
    _module, _, _name = f"graphkit.{_path}".rpartition(".")
    setattr(sys.modules.setdefault(_module, ModuleType(_module)), _name, _successor)
