"""What a graph imports: opset versions and local functions."""

from __future__ import annotations

from collections.abc import Mapping

from graphkit.errors import GraphError
from graphkit.ir.core import mutations
from graphkit.ir.core.forward import Function
from graphkit.ir.core.tree import Atomic, Tree
from graphkit.ir.inference import propagation
from graphkit.ops import ONNX_DOMAIN, Registry, Trait, describe_domain, has_trait, standard_schema


def set_opsets(tree: Tree, opsets: Mapping[str, int]) -> None:
    """State the version of every domain. No node is converted."""
    tree.set(tree, "provisional", frozenset())
    _set_versions(tree, dict(opsets))


def set_registry(tree: Tree, registry: Registry | None) -> None:
    """Change the registry of a main graph and its functions."""
    if not isinstance(registry, Registry | None):
        raise GraphError(f"registry must be a gk.Registry, not {registry!r}.")
    for each in tree.family():
        propagation.invalidate(each.root)
    tree.set(tree, "registry", registry)


def require_opsets(tree: Tree, opsets: Mapping[str, int]) -> None:
    """State the versions of some domains, which the graph must not have settled otherwise."""
    for domain, version in opsets.items():
        own = tree.opsets.get(domain, version)
        if own != version and domain not in tree.provisional:
            raise GraphError(
                f"The graph uses opset {own} of {describe_domain(domain)}, but is given opset "
                f"{version}. Build it with Graph(opset=...), or convert it with convert_opset."
            )
    tree.set(tree, "provisional", tree.provisional - set(opsets))
    _set_versions(tree, {**tree.opsets, **opsets})


def absorb(tree: Tree, other: Tree) -> None:
    """Import what a graph from another tree needs in order to be nested in this one."""
    if other is tree:
        return
    stated = {d: v for d, v in other.opsets.items() if d not in other.provisional}
    require_opsets(tree, stated)
    _set_versions(tree, {**other.opsets, **tree.opsets})
    for function in other.functions.values():
        add_function(tree, function)


def add_function(tree: Tree, function: Function) -> None:
    """Register a function, and those that it calls."""
    known = tree.find_function(function.key)
    if known is function and function.key in tree.functions:
        return
    if known not in (None, function):
        raise GraphError(
            f"A different function {function.name!r} is already in "
            f"{describe_domain(function.domain)}."
        )
    if function._tree is tree:
        raise GraphError(f"Functions may not be recursive: {function.name} calls itself.")
    body = function._tree
    with Atomic(*tree.family(), *body.family()):
        _align_opset(tree, function)
        if body.registry is not None and tree.find_registry() is None:
            set_registry(tree.host or tree, body.registry)
        tree.set(tree, "functions", {**tree.functions, function.key: function})
        tree.import_domain(function.domain, function.name)
        for domain, version in body.opsets.items():
            if domain not in tree.opsets:
                tree.set(tree, "opsets", {**tree.opsets, domain: version})
        body.set(body, "host", tree.host or tree)
        for nested in body.functions.values():
            add_function(tree, nested)
        _mark_calls(tree, function)
        if tree.host is not None:
            add_function(tree.host, function)


def remove_function(tree: Tree, function: Function) -> None:
    """Unregister a function."""
    tree.set(tree, "functions", {k: f for k, f in tree.functions.items() if f is not function})
    _mark_calls(tree, function)


def _mark_calls(tree: Tree, function: Function) -> None:
    for each in tree.family():
        for node in each.labels.values():
            if node._op_type == function.name:
                mutations.mark_stale(node)


def _set_versions(tree: Tree, opsets: dict[str, int]) -> None:
    if opsets != tree.opsets:
        tree.set(tree, "opsets", opsets)
        propagation.invalidate(tree.root)


def _align_opset(tree: Tree, function: Function) -> None:
    """Move a function to its model's opset if it stated none; otherwise the two must agree."""
    body = function._tree
    own, wanted = body.opsets.get(ONNX_DOMAIN), tree.opsets.get(ONNX_DOMAIN)
    if own is None or wanted is None or own == wanted:
        return
    if function._convert is not None and body.host is None:
        function._convert(function, wanted)
        return
    differing = [
        node
        for node in body.labels.values()
        if (schema := node.schema) is not None
        and schema.is_standard
        and schema is not standard_schema(ONNX_DOMAIN, node._op_type, wanted)
    ]
    by_name = ONNX_DOMAIN in body.provisional
    if not function._states_opset and body.host is None:
        _set_versions(body, {**body.opsets, ONNX_DOMAIN: wanted})
        propagation.refresh(function)
        if by_name:
            return
        differing = [
            node
            for node in differing
            if node in body.failed or has_trait(node.schema, Trait.OLD_MEANING)
        ]
    if differing:
        raise GraphError(
            f"Function {function.name!r} was built for opset {own} and the graph is at {wanted}, "
            f"where {differing[0].op_type} differs. Build it with Function(..., opset={wanted})."
        )
