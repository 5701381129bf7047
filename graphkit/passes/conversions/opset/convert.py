"""Takes each graph through the opsets one version at a time."""

from __future__ import annotations

import functools
import operator
from typing import Any

import attrs

from graphkit.errors import GraphError
from graphkit.ir import Function, Graph, Module, Node
from graphkit.ir.doors import editing, stored, unchecked
from graphkit.ops import (
    ONNX_DOMAIN,
    AttrRef,
    OpSchema,
    newest_version,
    plain_attribute,
    standard_schema,
)
from graphkit.passes.conversions import whole_model
from graphkit.passes.conversions.opset.adapters import (
    DOWNGRADES,
    UPGRADES,
    Adapter,
    Crossing,
    ObstacleError,
    OpsetPatch,
    is_read,
)
from graphkit.passes.conversions.opset.expansion import expand, is_unofficial, spell_out
from graphkit.passes.conversions.opset.widening import check_types, may_lack_types, widen

OLDEST_DOWNGRADE = 7


def convert_opset(module: Module, version: int) -> None:
    """Move a model, with its subgraphs and functions, to another version of the standard domain.

    The outputs keep their meaning. What only ONNX Runtime has in that domain is spelled out. If
    a node has no equivalent there, GraphError names it and nothing changes.
    """
    version = _checked_version(module, version)
    with module.edit():
        conversion = _Conversion(module, version, whole_model.settle(module))
        if version < module.opset and (stored.stated_ir_version(module) or 0) > 4:
            # A runtime that needs the older opset is unlikely to know the newer IR version.
            editing.state_ir_version(module, None)
        with whole_model.typed_functions(module):
            for root in whole_model.roots(module):
                conversion.convert(root)


def _checked_version(module: Module, version: Any) -> int:
    newest = newest_version(ONNX_DOMAIN) or 0
    for root in whole_model.roots(module):
        if root.opset > newest:
            what = f"Function {root.name!r}" if isinstance(root, Function) else "The model"
            raise GraphError(f"{what} is at opset {root.opset}; the newest known is {newest}.")
    oldest = min(module.opset or 1, OLDEST_DOWNGRADE)
    if not hasattr(version, "__index__") or not oldest <= version <= newest:
        raise GraphError(f"The opset to convert to is from {oldest} to {newest}, not {version!r}.")
    return operator.index(version)


@attrs.define
class _Conversion:
    module: Module
    target: int
    faulty: dict[Node, str]
    """Nodes that were broken to begin with, and how."""
    origins: dict[Node, str] = attrs.Factory(dict)

    def convert(self, root: Graph) -> None:
        """Take the main graph or one function to the target."""
        self.origins = {node: node.op_type for node in root.all_nodes()}
        version = root.opset or self.target
        unofficial = {
            n: n.schema.last_version for n in self.origins if n.schema and is_unofficial(n)
        }
        while version < self.target:
            version += 1
            self._step_up(
                root, version, [n for n, last in unofficial.items() if last == version - 1]
            )
        while version > self.target:
            self._step_down(root, version)
            version -= 1
        self._declare(root, version)
        left = [node for node in unofficial if editing.is_live(node) and is_unofficial(node)]
        if left:
            self._spell_out(root, left)
        self._check()

    def _spell_out(self, root: Graph, nodes: list[Node]) -> None:
        for patch in self._patches(root, nodes, self.target, self.target):
            if reason := self._obstacle(spell_out, patch):
                raise self._refusal(patch.node, reason)
        self._declare(root, self.target)

    def _step_up(self, root: Graph, version: int, superseded: list[Node]) -> None:
        """`superseded` are unofficial operators whose names ONNX takes over in this version."""
        nodes = [
            node
            for node in _standard_nodes(root)
            if (node.op_type, version) in UPGRADES or "consumed_inputs" in node.attrs.stored
        ]
        if not nodes and not superseded:
            return
        for patch in self._patches(root, nodes + superseded, version - 1, version):
            patch.set(consumed_inputs=None)
            key = patch.node.op_type, version
            adapter = spell_out if patch.schema.is_vendors else UPGRADES.get(key)
            if adapter and (reason := self._obstacle(adapter, patch)):
                raise self._refusal(patch.node, reason)
        self._declare(root, version)

    def _step_down(self, root: Graph, version: int) -> None:
        while nodes := [n for n in _standard_nodes(root) if _needs_downgrade(n, version)]:
            patches = self._patches(root, nodes, version, version - 1)
            with editing.attempt(root):
                blocked = [(p, why) for p in patches if (why := self._obstacle(_downgrade, p))]
                if blocked:
                    raise editing.UndoError
                self._declare(root, version - 1)
                return
            # Casts and function bodies are of this same version, so take the step again.
            for patch, reason in blocked:
                if not (widen(patch) or expand(patch, version)):
                    raise self._refusal(patch.node, reason)

    def _obstacle(self, adapter: Adapter, patch: OpsetPatch) -> str | None:
        """Run an adapter, and return why it could not take its node across."""
        try:
            adapter(patch)
        except ObstacleError as obstacle:
            return str(obstacle)
        except (ArithmeticError, LookupError, TypeError, ValueError):
            if patch.node not in self.faulty:
                raise
            raise self._refusal(patch.node, f"it is faulty. {self.faulty[patch.node]}") from None
        return None

    def _patches(self, root: Graph, nodes: list[Node], start: int, end: int) -> list[OpsetPatch]:
        self._declare(root, start)
        self._check()
        references = functools.partial(self._references, root)
        crossing = Crossing(end, self.target, self.origins, references)
        return [OpsetPatch(node, crossing) for node in nodes if node.schema is not None]

    def _declare(self, root: Graph, version: int) -> None:
        unchecked.set_opsets(root, {**editing.opsets(root), ONNX_DOMAIN: version})
        whole_model.trust_declarations(self.module)

    def _check(self) -> None:
        if fault := whole_model.first_new_fault(self.module, self.faulty):
            raise GraphError(f"Cannot convert to opset {self.target}. {fault[1]}")

    def _refusal(self, node: Node, reason: str) -> GraphError:
        root = editing.root_of(node)
        place = f" in function {root.name!r}" if isinstance(root, Function) else ""
        return GraphError(
            f"Cannot convert node {node.label!r} ({node.op_type}){place} to opset {self.target}: "
            f"{reason.rstrip('.')}."
        )

    def _references(self, root: Graph, reference: AttrRef) -> list[Any]:
        """What the calls of a function give one of its attributes; None where it stays unset."""
        calls = whole_model.calls_by_function(self.module)
        values = []
        pending = [(root, reference.name)]
        for function, name in pending:
            if not isinstance(function, Function):
                continue
            default = function.attrs.get(name)
            given = [call.attrs.stored.get(name, default) for call in calls[function]]
            for call, value in zip(calls[function], given, strict=True):
                if not isinstance(value, AttrRef):
                    values.append(plain_attribute(value))
                elif (outer := (editing.root_of(call), value.name)) not in pending:
                    pending.append(outer)
            if not given:
                values.append(plain_attribute(default))
        return values or [None]


def _standard_nodes(root: Graph) -> list[Node]:
    return [node for node in root.all_nodes() if node.is_op(node.op_type)]


def _needs_downgrade(node: Node, version: int) -> bool:
    return _changed_form(node.op_type, version) or may_lack_types(node, version)


@functools.cache
def _changed_form(op_type: str, version: int) -> bool:
    """False where a version changed nothing, or only added types."""
    new, old = (standard_schema(ONNX_DOMAIN, op_type, v) for v in (version, version - 1))
    if new is None or (new is old and (op_type, version) not in DOWNGRADES):
        return False
    if old is None or old.deprecated or (op_type, version) in DOWNGRADES:
        return True
    return _form(new) != _form(old)


def _form(schema: OpSchema) -> tuple[object, ...]:
    return list(schema.attributes), schema.max_inputs, schema.max_outputs


def _downgrade(patch: OpsetPatch) -> None:
    """Take a node to the opset before."""
    node, inputs, version = patch.node, list(patch.node.inputs), patch.crossing.opset + 1
    if adapter := DOWNGRADES.get((node.op_type, version)):
        adapter(patch)
    if editing.is_live(node):
        _drop_additions(patch, version)
        check_types(patch, inputs)


def _drop_additions(patch: OpsetPatch, version: int) -> None:
    """Remove the attributes, inputs and outputs that a version added, which must be idle."""
    node = patch.node
    old = standard_schema(ONNX_DOMAIN, node.op_type, version - 1)
    if old is None or old.deprecated:
        raise ObstacleError(f"the operator needs opset {version}")
    for name in [name for name in node.attrs if name not in old.attributes]:
        value = patch.take(name)
        if value != patch.schema.defaults.get(name):
            raise ObstacleError(f"{name}={value!r} needs opset {version}")
    if any(value is not None for value in node.inputs[old.max_inputs :]):
        raise ObstacleError(f"its input {patch.schema.inputs[-1].name!r} needs opset {version}")
    if any(map(is_read, node.outputs[old.max_outputs :])):
        raise ObstacleError(f"its output {patch.schema.outputs[-1].name!r} needs opset {version}")
    if len(node.inputs) > old.max_inputs:
        patch.rewire(*node.inputs)
    if len(node.outputs) > old.max_outputs:
        patch.set_outputs(node.outputs[: old.max_outputs])
