"""Removes the nodes, initializers and functions that no output depends on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from graphkit.edit.calls import call_graph
from graphkit.edit.patch import remove_unused
from graphkit.formats.binary.name_references import values_named_by_extras
from graphkit.ir import Module, Outlet
from graphkit.ir.doors import editing, unchecked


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
        unchecked.resolve(root)
    graph, count = module.graph, len(module.graph.outputs)
    mentioned = [value for value in values_named_by_extras(module) if value.graph is graph]
    unchecked.splice_outputs(graph, count, count, mentioned)
    yield mentioned
    unchecked.splice_outputs(graph, count, count + len(mentioned), [])


def remove_dead_code(module: Module) -> None:
    """What `prune` does, for a caller that is already inside `prepared`."""
    for graph in list(module.all_graphs()):
        if graph.owner is None or editing.is_live(graph.owner):
            results = [value for node in graph.nodes for value in node.outputs]
            remove_unused([*graph.initializers, *results])
    called = call_graph(module, module.graph.nodes)
    editing.set_functions(module, [function for function in module.functions if function in called])
