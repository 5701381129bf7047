"""The stored format: each object of ours is one call, `restore_pickled(version, kind, fields)`.

No kind is tied to a class or a module, so those may move. A new field needs only a default. To
rename or redefine one, raise VERSION and convert the older fields in `restore_pickled`.
Fields go to the caller's pickler, which stores what is shared once, can send weights out of
band, and decides how a user's kernels and providers travel.
"""

from __future__ import annotations

import copyreg
import functools
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import attrs

from graphkit import types
from graphkit.errors import LoadError
from graphkit.formats.binary import extras
from graphkit.formats.binary.tensors import Stored, StoredSparse, stored_form
from graphkit.formats.external.data_files import Unresolved
from graphkit.ir import Module
from graphkit.ops import AttrKind, AttrList, AttrRef, Fact, OpSchema, Registry, known_schema
from graphkit.pickling.graphs import pack_module, unpack_module
from graphkit.runtime import Engine, ModelMetadata, RunOptions, SessionOptions
from graphkit.runtime.snapshots.program import Op, Program, Slot
from graphkit.runtime.snapshots.snapshot import Snapshot
from graphkit.types import Tensor

VERSION = 1
Fields: TypeAlias = Mapping[str, Any]


def restore_pickled(version: int, kind: str, fields: Fields) -> Any:
    """The one function that pickles name. They know it as `graphkit.restore_pickled`."""
    if version > VERSION or kind not in KINDS:
        raise LoadError(
            f"This pickle is from a newer graphkit: it holds a {kind!r} of format {version}, and "
            f"this release reads those of format {VERSION} that it knows. Upgrade graphkit."
        )
    return KINDS[kind].make(**fields)


restore_pickled.__module__ = "graphkit"


def reduce_model(model: Module) -> tuple[Any, ...]:
    """What `__reduce__` returns for a model. Weights travel whole, even from external files."""
    return restore_pickled, (VERSION, "model", {"cls": _class_of(model), **pack_module(model)})


def reduce_session(session: Engine) -> tuple[Any, ...]:
    """What `__reduce__` returns for a session. Plans stay behind."""
    blank = (VERSION, "session", {"cls": _class_of(session)})
    return restore_pickled, blank, session.__getstate__()


def register(registry: Registry, kernel: Any, opencl: object, **arguments: Any) -> Registry:
    """Declare a user's operator again."""
    registry.op(**arguments, opencl=_unpacked(opencl))(kernel)
    return registry


def public_class(cls: str | type) -> Any:
    """A class, which may be given by its public name: some are above, or not yet imported."""
    return getattr(sys.modules["graphkit"], cls) if isinstance(cls, str) else cls


def _class_of(value: object) -> str | type:
    """The public name of a class of ours; a user's subclass is left to the pickler."""
    cls = type(value)
    return cls.__name__ if getattr(sys.modules["graphkit"], cls.__name__, None) is cls else cls


def _arguments_of(value: Any) -> dict[str, Any]:
    return attrs.asdict(value, recurse=False, filter=lambda field, _: field.init)


def _packed(value: object) -> object:
    """An `OpenCLKernel` or a `DeviceInfo` as class and fields, since OpenCL is imported late."""
    is_ours = attrs.has(type(value)) and isinstance(name := _class_of(value), str)
    return (name, _arguments_of(value)) if is_ours else value


def _unpacked(value: object) -> Any:
    return public_class(value[0])(**value[1]) if isinstance(value, tuple) else value


def _tensor_fields(tensor: Tensor) -> Fields:
    stored = stored_form(tensor)
    return {"array": tensor.numpy()} if stored is None else {"stored": stored}


def _tensor(array: Any = None, stored: Stored | None = None) -> Tensor:
    if stored is None:
        return Tensor.wrap(array)
    return Tensor.lazy(stored.dtype, stored.shape, stored.read, stored)


def _operator_fields(schema: OpSchema) -> Fields:
    if schema.declaration is None:
        return {"domain": schema.domain, "name": schema.name, "since": schema.since_version}
    return {**schema.declaration, "opencl": _packed(schema.opencl)}


def _operator(**fields: Any) -> OpSchema:
    if "kernel" in fields:
        return register(Registry(), **fields).schemas[0]
    schema = known_schema(fields["domain"], fields["name"], fields["since"])
    if schema is None or schema.since_version != fields["since"]:
        raise LoadError(
            f"This pickle needs version {fields['since']} of the operator {fields['name']!r}. "
            "Upgrade onnx and graphkit."
        )
    return schema


def _registry(operators: Iterable[Fields]) -> Registry:
    return functools.reduce(lambda ops, fields: register(ops, **fields), operators, Registry())


class Kind(NamedTuple):
    """How the objects of a class are made from fields, and taken apart into them."""

    cls: Any
    make: Callable[..., Any]
    fields: Callable[[Any], Fields] = _arguments_of


_BY_CONSTRUCTOR = {
    "tensor type": types.TensorType,
    "sparse tensor type": types.SparseTensorType,
    "sequence type": types.SequenceType,
    "optional type": types.OptionalType,
    "map type": types.MapType,
    "opaque type": types.OpaqueType,
    "sparse tensor": types.SparseTensor,
    "attribute reference": AttrRef,
    "tensor in file": Stored,
    "sparse tensor in file": StoredSparse,
    "missing data": Unresolved,
    "entry in file": extras.Entry,
    "value in file": extras.ValueExtras,
    "foreign value in file": extras.ForeignInfo,
    "node in file": extras.NodeExtras,
    "graph in file": extras.GraphExtras,
    "model in file": extras.ModelExtras,
    "run options": RunOptions,
    "session metadata": ModelMetadata,
    "session snapshot": Snapshot,
    "session graph": Program,
    "session node": Op,
}
KINDS = {kind: Kind(cls, cls) for kind, cls in _BY_CONSTRUCTOR.items()} | {
    "model": Kind(None, lambda cls, **fields: unpack_module(public_class(cls), **fields)),
    "session": Kind(None, lambda cls: object.__new__(public_class(cls))),
    "tensor": Kind(Tensor, _tensor, _tensor_fields),
    "attribute type": Kind(AttrKind, AttrKind, lambda kind: {"value": int(kind)}),
    "attribute list": Kind(AttrList, AttrList, lambda v: {"items": list(v), "kind": v.kind}),
    "operator": Kind(OpSchema, _operator, _operator_fields),
    "registry": Kind(
        Registry, _registry, lambda ops: {"operators": list(map(_operator_fields, ops.schemas))}
    ),
    "session options": Kind(
        SessionOptions,
        lambda device, **fields: SessionOptions(device=_unpacked(device), **fields),
        lambda options: _arguments_of(options) | {"device": _packed(options.device)},
    ),
    # A value is stored as ONNX would describe it, without what else inference knew.
    "session value": Kind(
        Slot,
        lambda name, type, tensor: Slot(name, Fact(type, tensor)),
        lambda slot: {"name": slot.name, "type": slot.fact.type, "tensor": slot.fact.tensor},
    ),
}


def _reduce(kind: str, value: object) -> tuple[Any, ...]:
    return restore_pickled, (VERSION, kind, KINDS[kind].fields(value))


for _name, _kind in KINDS.items():
    if _kind.cls is not None:
        copyreg.pickle(_kind.cls, functools.partial(_reduce, _name))
