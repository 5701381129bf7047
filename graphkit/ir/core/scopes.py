"""Scopes: where a node stands in the module tree that a model was exported from.

A scope is a path such as "encoder/layer.0/attention". Exporters write it into a node's name, with
slashes, or into its metadata.
"""

from __future__ import annotations

import fnmatch
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from graphkit.errors import GraphError, suggest
from graphkit.ir.core.forward import Node
from graphkit.ir.core.tree import Tree

TORCH_SCOPES = "pkg.torch.onnx.name_scopes"
"""The metadata in which PyTorch's default exporter lists the modules around a node."""

_QUOTED = re.compile(r"'([^']*)'|\"([^\"]*)\"")


# Reading


def scope_of(node: Node) -> str:
    """A node's scope, or else that of the nearest node that holds it; "" at the top."""
    holder: Node | None = node
    while holder is not None:
        if (scope := stated_scope(holder)) is not None:
            return scope
        holder = None if holder._graph is None else holder._graph._owner
    return ""


def stated_scope(node: Node) -> str | None:
    """The scope that a node itself states. None for one that does not say, as converters add."""
    named = _clean(node._name.rpartition("/")[0]) if "/" in node._name else None
    listed = node._metadata.get(TORCH_SCOPES)
    if listed is None:
        return named
    # The list ends with the name of the traced call, which is no module.
    modules = _module_path(listed[: listed.rfind(",") + 1])
    if not named or is_within(modules, named):
        return modules
    return _clean(f"{named}/{modules}")


def is_within(scope: str, outer: str) -> bool:
    """Whether a scope is another, or lies inside it."""
    return not outer or scope == outer or scope.startswith(outer + "/")


def lineage(scope: str) -> list[str]:
    """The scopes from the outermost down to this one: "a", "a/b", "a/b/c"."""
    return [scope[: slash.start()] for slash in re.finditer("/", scope + "/")] if scope else []


def _clean(path: str) -> str:
    return "/".join(filter(None, path.split("/")))


@functools.lru_cache(4096)
def _module_path(listed: str) -> str:
    """PyTorch's list of dotted paths, spelled as its older exporter spells the same modules."""
    steps: list[str] = []
    outer = ""
    for single, double in _QUOTED.findall(listed):
        path = single or double
        if not path or path == outer:
            continue
        step = path.removeprefix(outer + ".")
        # The members of a Sequential are "features/features.0".
        steps.append(f"{steps[-1]}.{step}" if steps and step.partition(".")[0].isdigit() else step)
        outer = path
    return _clean("/".join(steps))


def dotted(scope: str) -> str:
    """A scope as PyTorch's `named_modules` spells it: "features/features.0" is "features.0"."""
    steps = scope.split("/")
    own = [
        step[len(outer) + 1 :] if re.fullmatch(re.escape(outer) + r"(\.\d+)+", step) else step
        for outer, step in zip(["/", *steps], steps, strict=False)
    ]
    return ".".join(own)


# Searching


def in_scope(nodes: Iterable[Node], scope: str) -> list[Node]:
    """Those of some nodes, which are in order, that lie in a scope.

    The scope is spelled with slashes or dots, and may be a shell pattern. If no path starts that
    way and it has no leading slash, it may start at any depth. Nodes that state no scope are
    included where they link two that are in it.
    """
    if not isinstance(scope, str) or not _clean(scope):
        raise GraphError(f"A scope is a path of modules, like 'encoder/layer.0', not {scope!r}.")
    scopes = {node: scope_of(node) for node in nodes}
    for holds, separator in _readings(scope):
        found = {node for node, own in scopes.items() if holds(own, node._name.lstrip("/"))}
        if found:
            silent = [n for n in scopes if stated_scope(n) is None and separator not in n._name]
            found.update(_between(found, silent))
            return [node for node in scopes if node in found]
    return []


def require_scope(nodes: Iterable[Node], scope: str) -> list[Node]:
    """Like `in_scope`, but raises GraphError where that would find nothing."""
    nodes = list(nodes)
    if found := in_scope(nodes, scope):
        return found
    known = all_scopes(nodes)
    hint = suggest(scope, known) if known else " This model's nodes have no scopes."
    raise GraphError(f"No node is in the scope {scope!r}.{hint}")


def all_scopes(nodes: Iterable[Node]) -> list[str]:
    """Every scope that holds one of some nodes, outer ones first."""
    own = dict.fromkeys(map(scope_of, nodes))
    return list(dict.fromkeys(outer for scope in own for outer in lineage(scope)))


def _readings(given: str) -> Iterator[tuple[Callable[[str, str], bool], str]]:
    """Tests of a node's scope and name, strictest first, each with the separator of its names."""
    path = _clean(given)
    dots = dotted(path).removesuffix(".") + "."
    spelled = functools.cache(lambda scope: dotted(scope) + ".")

    def starts(separator: str) -> Callable[[str, str], bool]:
        prefix = path.removesuffix(separator) + separator
        return lambda _, name: (name + separator).startswith(prefix)

    def fits(pattern: str) -> Callable[[str, str], bool]:
        return lambda scope, _: bool(scope) and fnmatch.fnmatchcase(spelled(scope), pattern)

    yield lambda scope, name: is_within(scope, path) or is_within(name, path), "/"
    yield lambda scope, _: spelled(scope).startswith(dots), "/"
    yield starts("."), "."
    yield starts("_"), "_"
    yield fits(dots + "*"), "/"
    if not given.startswith("/"):
        yield fits(f"*.{dots}*"), "/"


def _between(ends: Iterable[Node], candidates: Sequence[Node]) -> list[Node]:
    """The candidates that lie on a path from one end to another."""
    after: set[Node | None] = set(ends)
    before = {value._producer for node in ends for value in node.reads}
    for node in candidates:
        if any(value._producer in after for value in node.reads):
            after.add(node)
    for node in reversed(candidates):
        if node in before:
            before.update(value._producer for value in node.reads)
    return [node for node in candidates if node in after and node in before]


# Writing


def building_in(tree: Tree, scope: str) -> AbstractContextManager[None]:
    """A block whose new nodes are named under a scope, inside any that is open already."""
    if not isinstance(scope, str) or not _clean(scope):
        raise GraphError(f"A scope's name is a non-empty string, not {scope!r}.")
    return _opened(tree, scope)


@contextmanager
def _opened(tree: Tree, scope: str) -> Iterator[None]:
    outer = tree.scope
    try:
        tree.scope = f"{outer}/{_clean(scope)}"
        yield
    finally:
        tree.scope = outer


def scoped_name(tree: Tree, name: str, op_type: str) -> str:
    """What to call a new node under the open scope. A name with a leading slash is kept."""
    if not tree.scope or name.startswith("/"):
        return name
    wanted = free = f"{tree.scope}/{name or op_type}"
    while free in tree.labels:
        free = f"{wanted}_{tree.next_number()}"
    return free
