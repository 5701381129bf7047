"""Removes the nodes, initializers and functions that no output depends on."""

from __future__ import annotations

from graphkit.edit.replacing import remove_unused
from graphkit.ir import Function, Graph, Module, Node, Outlet, check


def prune(module: Module) -> None:
    """Remove dead nodes, unused initializers and uncalled functions, in subgraphs too.

    Inputs stay, overridable initializers among them, and so does a node that has no outputs.
    """
    with module.edit():
        for root in (module.graph, *module.functions):
            check.resolve(root)
        remove_dead_code(module)


def remove_dead_code(module: Module) -> None:
    """What `prune` does, for a caller that has a transaction open and the names resolved."""
    for graph in list(module.all_graphs()):
        if graph._engaged:
            results = [value for node in graph.nodes for value in node._outputs]
            remove_unused([*graph._initializers, *results])
    called = _called_functions(module.graph)
    tree = module.graph._tree
    if len(called) < len(tree.functions):
        tree.set(tree, "functions", {key: f for key, f in tree.functions.items() if f in called})


def values_read(node: Node) -> list[Outlet | None]:
    """A node's inputs, and the values that its subgraphs capture."""
    return [*node._inputs, *node.captures] if node.subgraphs else list(node._inputs)


def _called_functions(main: Graph) -> set[Function]:
    called: set[Function] = set()
    pending = [main] if main._tree.functions else []
    while pending:
        for node in pending.pop().all_nodes():
            function = main._tree.find_function((node.domain, node.op_type, node.overload))
            if function is not None and function not in called:
                called.add(function)
                defaults = [value for value in function.attrs.values() if isinstance(value, Graph)]
                pending += [function, *defaults]
    return called
