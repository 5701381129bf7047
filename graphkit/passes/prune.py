"""Removes the nodes, initializers and functions that no output depends on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from graphkit.edit.replacing import remove_unused
from graphkit.formats.binary.name_references import mentioned_values
from graphkit.ir import Function, Graph, Module, Outlet
from graphkit.ir.changes import check
from graphkit.ir.core import mutations


def prune(module: Module) -> None:
    """Remove dead nodes, unused initializers and uncalled functions, in subgraphs too.

    Inputs stay, overridable initializers among them, and so does a node that has no outputs.
    """
    with module.edit(), prepared(module):
        remove_dead_code(module)


@contextlib.contextmanager
def prepared(module: Module) -> Iterator[list[Outlet]]:
    """Sort a model's nodes, and keep alive the values that only its annotations or training name.

    Those values are yielded, and are outputs of the main graph while the block runs.
    """
    for root in (module.graph, *module.functions):
        check.resolve(root)
    graph, count = module.graph, len(module.graph.outputs)
    mentioned = [value for value in mentioned_values(module) if value.graph is graph]
    mutations.splice_outputs(graph, count, count, mentioned)
    yield mentioned
    mutations.splice_outputs(graph, count, count + len(mentioned), [])


def remove_dead_code(module: Module) -> None:
    """What `prune` does, for a caller that is already inside `prepared`."""
    for graph in list(module.all_graphs()):
        if graph._engaged:
            results = [value for node in graph.nodes for value in node._outputs]
            remove_unused([*graph._initializers, *results])
    called = _called_functions(module.graph)
    tree = module.graph._tree
    if len(called) < len(tree.functions):
        tree.set(tree, "functions", {key: f for key, f in tree.functions.items() if f in called})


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
