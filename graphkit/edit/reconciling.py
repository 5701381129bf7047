"""Settles what two models disagree on before they become one."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterator, Mapping

from graphkit.edit import ml_versions
from graphkit.edit.values import all_values, dimension_names, respell
from graphkit.errors import GraphError
from graphkit.ir import Function, Graph, Module, Node, Outlet
from graphkit.ir.doors import editing, unchecked
from graphkit.ops import ML_DOMAIN, ONNX_DOMAIN, Registry, describe_domain, known_schema
from graphkit.types import Dim, dims

Upgrade = Callable[[Module, int], object]
_Conversions = Mapping[Node, ml_versions.Conversion | None]


def common_opsets(first: Module, second: Module, upgrade: Upgrade) -> dict[str, int]:
    """One version of each domain, upgrading the model with the older standard opset."""
    older, newer = sorted((first, second), key=lambda module: module.opset)
    if 0 < older.opset < newer.opset:
        upgrade(older, newer.opset)
    versions = {opset.domain: opset.version for opset in first.opsets}
    for opset in second.opsets:
        own = versions.setdefault(opset.domain, opset.version)
        if own != opset.version and opset.domain != ONNX_DOMAIN:
            users = {own: first, opset.version: second}
            versions[opset.domain] = _common_version(opset.domain, users)
    return versions


def move_domain(module: Module, domain: str, version: int) -> None:
    """Take a model to a version of a domain other than the standard one, keeping its meaning."""
    own = editing.opsets(module.graph)[domain]
    conversions = _conversions(module, domain, version) if own != version else {}
    if obstacles := sorted({node.op_type for node, found in conversions.items() if not found}):
        raise GraphError(
            f"it uses version {own} of {describe_domain(domain)} and the graph {version}, where "
            f"{' and '.join(obstacles)} may not mean the same."
        )
    _convert(conversions, domain, version)
    for root in (module.graph, *module.functions):
        if editing.opsets(root).get(domain, version) != version:
            unchecked.set_opsets(root, {**editing.opsets(root), domain: version})


def common_registry(first: Registry | None, second: Registry | None) -> Registry | None:
    """A registry with the operators of both."""
    if first is None or second is None or second is first:
        return first or second
    both = Registry()
    own = {(schema.domain, schema.name) for schema in first.schemas}
    others = [each for each in second.schemas if (each.domain, each.name) not in own]
    for schema in (*first.schemas, *others):
        declaration = dict(schema.declaration or {})
        kernel = declaration.pop("kernel")
        both.op(**declaration)(kernel)
    return both


def separate_functions(module: Module, other: Module) -> None:
    """Rename those functions of a model whose names mean something else in the other."""
    foreign = _operators(other)
    taken = foreign | _operators(module)
    for function in module.functions:
        if function.key not in foreign:
            continue
        domain, name, overload = function.key
        names = [known for known_domain, known, _ in taken if known_domain == domain]
        rename_function(module, function, free := numbered(name, names))
        taken.add((domain, free, overload))


def rename_function(module: Module, function: Function, name: str) -> None:
    """Rename one of a model's functions, and its calls."""
    old_key = function.key
    function.name = name
    editing.set_functions(module, module.functions)
    for node in module.all_nodes():
        if _key(node) == old_key:
            editing.set_operator(node, name, function.domain)


def separate_node_names(module: Module, other: Module) -> None:
    """Rename those nodes of a model whose names the other has: ONNX Runtime refuses twins."""
    foreign = {node.name for node in other.graph.all_nodes()}
    taken = foreign | {node.name for node in module.graph.all_nodes()}
    for node in module.graph.all_nodes():
        if node.name and node.name in foreign:
            node.name = numbered(node.name, taken)
            taken.add(node.name)


def separate_dimensions(second: Graph, first: Graph, feeders: Mapping[Outlet, Outlet]) -> None:
    """Respell the second graph's dimensions, so that the two share only those that are tied.

    `feeders` gives the value of the first graph that each of some inputs of the second will be.
    """
    values = all_values(second)
    foreign, own = set(dimension_names(all_values(first))), dimension_names(values)
    spellings: dict[str, Dim] = {}
    # A name that is on no input afterwards, and that only this graph has, misleads nobody.
    in_play = foreign.union(dimension_names(v for v in second.inputs if v not in feeders))
    for value, feeder in feeders.items():
        for dim, fed in zip(value.shape or (), feeder.shape or (), strict=False):
            if isinstance(dim, str) and fed is not None and in_play.intersection(dims.names(dim)):
                spellings.setdefault(dim, fed)
    taken = foreign.union(own)
    for name in own:
        if name in foreign and name not in spellings:
            spellings[name] = free = numbered(name, taken)
            taken.add(free)
    for value in values:
        respell(value, spellings)
    for node in second.all_nodes():
        editing.trust_declarations(node)


def variants(name: str) -> Iterator[str]:
    """`name`, `name_2`, `name_3` and so on."""
    return itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))


def numbered(name: str, *taken: Container[str]) -> str:
    """The first of `name_2`, `name_3`, ... that is in none of the containers."""
    names = itertools.islice(variants(name), 1, None)
    return next(free for free in names if not any(free in each for each in taken))


def _common_version(domain: str, users: Mapping[int, Module]) -> int:
    """Bring both models to a version at which their operators keep their meaning."""
    low, high = sorted(users)
    between = range(high - 1, low, -1) if domain == ML_DOMAIN else ()
    obstacles: dict[str, None] = {}
    for version in (high, low, *between):
        conversions = {
            node: found
            for own, module in users.items()
            if own != version
            for node, found in _conversions(module, domain, version).items()
        }
        if all(conversions.values()):
            _convert(conversions, domain, version)
            return version
        obstacles |= {node.op_type: None for node, found in conversions.items() if not found}
    raise GraphError(
        f"The models use versions {low} and {high} of {describe_domain(domain)}, and no version "
        f"is known to keep the meaning of all their nodes of {' and '.join(obstacles)}."
    )


def _conversions(module: Module, domain: str, version: int) -> _Conversions:
    """The nodes whose operators differ at a version, each with what takes it there, if anything."""
    return {
        node: ml_versions.conversion(node, version)
        for node in module.all_nodes()
        if node.domain == domain and not node.function
        if not _stays(node, module.registry, version)
    }


def _convert(conversions: _Conversions, domain: str, version: int) -> None:
    for node, convert in conversions.items():
        assert convert is not None
        convert(node)
    for root in dict.fromkeys(map(editing.root_of, conversions)):
        unchecked.set_opsets(root, {**editing.opsets(root), domain: version})
        for node in root.all_nodes():
            editing.trust_declarations(node)


def _stays(node: Node, registry: Registry | None, version: int) -> bool:
    custom = registry.find(node.domain, node.op_type, version) if registry else None
    schema = custom or known_schema(node.domain, node.op_type, version)
    return schema is not None and schema is node.schema


def _operators(module: Module) -> set[tuple[str, str, str]]:
    return {*map(_key, module.all_nodes()), *(function.key for function in module.functions)}


def _key(node: Node) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload
