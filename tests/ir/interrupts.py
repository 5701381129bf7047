"""Raises KeyboardInterrupt at chosen lines, and describes a model down to its private tables."""

import gc
import inspect
import sys


class Interrupter:
    """Counts the lines that some work runs, and interrupts it at those whose numbers are given."""

    def __init__(self, *numbers):
        self.numbers, self.lines = numbers, []

    def run(self, work):
        """What `work` raised. Its traceback keeps every frame alive, as a notebook's does."""
        # A trace function that raises in a handler leaves Python handling that exception for
        # good. In a generator, that state is the generator's own.
        return next(self._run(work) for _ in [None])

    def _run(self, work):
        outer, was_collecting = sys.gettrace(), gc.isenabled()
        # Python 3.11 crashes if a finaliser, run as it prepares to trace a call, is interrupted.
        gc.disable()
        self._base = sys._getframe()
        try:
            sys.settrace(self._trace)
            work()
        except BaseException as error:
            return error
        finally:
            sys.setprofile(None)
            sys.settrace(outer)
            if was_collecting:
                gc.enable()
        return None

    def _trace(self, frame, event, _):
        # A real signal can also arrive as a function starts, before its first line.
        is_start = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        if is_start or event == "line":
            self.lines.append((frame.f_code, frame.f_lineno))
            if len(self.lines) - 1 in self.numbers:
                if len(self.lines) <= self.numbers[-1]:
                    sys.setprofile(self._trace_again)
                raise KeyboardInterrupt
        return self._trace

    def _trace_again(self, frame, *_):
        """Python stops tracing once a trace function raises."""
        sys.setprofile(None)
        sys.settrace(self._trace)
        while frame not in (None, self._base):
            frame.f_trace, frame = self._trace, frame.f_back


def state(model):
    """All that later work depends on, by names and labels, so that two models can be compared."""
    roots = (model.graph, *model.functions)
    header = model.ir_version, model.doc, dict(model.metadata)
    return header, [_tree(root._tree) for root in roots], list(map(_graph, model.all_graphs()))


def _tree(tree):
    assert not any([tree.journal, tree.open_edits, tree.building, tree.building_before])
    assert tree.labels == {node.label: node for node in tree.root.all_nodes()}
    return tree.opsets, tree.provisional, tree.counter, list(tree.functions), tree.host is None


def _graph(graph):
    values = {name: _value(graph, value) for name, value in graph._names.items()}
    interface = [[value.name for value in listed] for listed in (graph.inputs, graph.outputs)]
    tables = dict(graph._nested_names), len(graph._duplicates), graph._is_attached
    stored = [value.name for value in graph.initializers]
    return graph.name, values, interface, stored, tables, [_node(graph, n) for n in _linked(graph)]


def _linked(graph):
    nodes, node, previous = [], graph.nodes._first, None
    while node is not None:
        assert node._previous is previous
        assert previous is None or previous._order < node._order
        nodes.append(node)
        previous, node = node, node._next
    assert (graph.nodes._last, len(graph.nodes), graph.nodes) == (previous, len(nodes), nodes)
    return nodes


def _node(graph, node):
    assert node.graph is graph
    assert all(body.owner is node and body.parent is graph for body in node.subgraphs)
    wiring = [[v if v is None else v.name for v in vs] for vs in (node.inputs, node.outputs)]
    attributes = {name: str(value) for name, value in node.attrs.stored.items()}
    return node.label, node.name, node.domain, node.op_type, wiring, attributes, node.doc


def _value(graph, value):
    assert value.graph is graph
    assert all(node.inputs[index] is value for node, index in value._uses)
    uses = sorted((node.label, index) for node, index in value._uses)
    roles = value.producer and value.producer.label, value.is_input, len(value._output_of)
    contents = value.initializer and value.initializer.numpy().tobytes()
    return value.name, value.type, value.declared_type, uses, roles, contents
