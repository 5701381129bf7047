"""Random edits of a model that has a bit of everything, and the invariants that they must keep."""

import collections
import contextlib
import warnings

import numpy as np

import graphkit as gk

SAMPLE = """
<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
sample (float[N,4] x, float[4] bias, bool flag) => (float[N,4] y, float[N,4] z)
<float[4] bias = {1, 2, 3, 4}, float[4] w = {4, 3, 2, 1}, int64 trips = {2}, float[N,4] b>
{
  [first] a = Mul(x, w)
  [twin] b = LeakyRelu<alpha = 0.1>(a)
  [sum] c = Add(b, bias)
  k = Constant<value = float {2}>()
  d = local.Scale<factor = 3.0>(c)
  e = If(flag) <
    then_branch = yes () => (float[N,4] t) { u = Neg(a) t = Add(u, d) },
    else_branch = no () => (float[N,4] f) { f = Mul(b, k) }
  >
  y = Loop(trips, "", e) <
    body = step (int64 i, bool go, float[N,4] s) => (bool on, float[N,4] next) {
      on = Identity(go)
      h = Tanh(s)
      next = Sub(h, c)
    }
  >
  m = ReduceSum<keepdims = 1>(b)
  z = Add(m, d)
}
<domain: "local", opset_import: ["" : 21]>
Scale <factor> (p) => (q) {
  r = Constant<value_float: float = @factor>()
  s = Elu(p)
  q = Mul(s, r)
}
"""


class AbandonedError(Exception):
    pass


def to_bytes(model):
    return model.to_proto().SerializeToString()


def values_of(graph):
    results = [value for node in graph.nodes for value in node.outputs if value is not None]
    return list(dict.fromkeys([*graph.inputs, *graph.initializers, *results]))


def snapshot(model):
    """All that a rollback must restore: the bytes, and the very objects with their labels."""
    graphs = list(model.all_graphs())
    nodes = [(node, node.label) for graph in graphs for node in graph.nodes]
    values = [(v, v.type, v.consumers) for graph in graphs for v in values_of(graph)]
    return to_bytes(model), nodes, values


def assert_invariants(model):
    for root in (model.graph, *model.functions):
        _assert_wiring(root)
        labels = [node.label for node in root.all_nodes()]
        assert [root.node(label) for label in labels] == list(root.all_nodes())
    fresh = gk.load(to_bytes(model))
    # A lone edit may break a node further on. Types past such a fault are only hints.
    sound = is_sound(model)
    assert sound == is_sound(fresh)
    for graph, twin in zip(model.all_graphs(), fresh.all_graphs(), strict=True):
        assert _reads(graph) == _reads(twin)
        assert not sound or _types(graph) == _types(twin)


def is_sound(model):
    try:
        with warnings.catch_warnings(action="ignore"):
            model.check()
    except gk.GraphError:
        return False
    return True


def _types(graph):
    return {value.name: value.type for value in values_of(graph)}


def _reads(graph):
    """Each input's name and the depth at which it is defined, which shadowing would change."""
    return [
        [(v.name, len(_around(v.graph))) for v in n.inputs if v is not None] for n in graph.nodes
    ]


def _around(graph):
    return [graph, *_around(graph.parent)] if graph is not None else []


def _assert_wiring(root):
    readers = collections.defaultdict(set)
    for node in root.all_nodes():
        for value in node.inputs:
            readers[value].add(node)
    outputs = {value for graph in root.all_graphs() for value in graph.outputs}
    for graph in root.all_graphs():
        for value in values_of(graph):
            assert set(value.consumers) == readers[value]
            assert value.is_output == (value in outputs)
            assert value.graph is graph
            assert graph[value.name] is value
        ready = {None, *graph.inputs, *graph.initializers}
        for node in graph.nodes:
            for value in (*node.inputs, *node.captures):
                assert value in ready or value.graph in _around(graph.parent), (node, value)
            assert all(value is None or value.producer is node for value in node.outputs)
            ready.update(node.outputs)


class Editor:
    """Makes random edits, many of which are refused."""

    def __init__(self, model, random):
        self.model, self.random = model, random
        self.edits = [getattr(self, name) for name in dir(self) if name.startswith("edit_")]

    def step(self):
        """One edit, which must change nothing if it is refused."""
        graph = self.random.choice([self.model.graph, *self.model.all_graphs()])
        edit, before = self.random.choice(self.edits), to_bytes(self.model)
        try:
            edit(graph)
        except (gk.GraphError, AbandonedError):
            assert to_bytes(self.model) == before, edit.__name__

    def pick(self, items):
        if not items:
            raise AbandonedError
        return self.random.choice(list(items))

    def own(self, graph):
        return self.pick(values_of(graph))

    def visible(self, graph):
        return self.pick([value for scope in _around(graph) for value in values_of(scope)])

    def name(self):
        return self.pick(["a", "t", "h", "y", "twin", *(f"name{i}" for i in range(12))])

    def array(self):
        return np.full(self.pick([(), (4,), (1, 4), (3,)]), self.random.randint(1, 9), np.float32)

    def edit_replace(self, graph):
        self.own(graph).replace_with(self.visible(graph))

    def edit_replace_with_array(self, graph):
        self.own(graph).replace_with(self.array())

    def edit_insert(self, graph):
        other = self.visible(graph)
        builds = [
            lambda v: v.relu(),
            lambda v: v * 2 + other,
            lambda v: v.unsqueeze(0),
            lambda v: v.cast("double"),
        ]
        self.own(graph).insert_after(self.pick(builds))

    def edit_insert_branch(self, graph):
        value, other = self.own(graph), self.visible(graph)
        value.insert_after(lambda v: graph.if_(v.sum() > 0, lambda: v + other, lambda: -v))

    def edit_insert_call(self, graph):
        double = gk.Function(self.name(), opset=21)
        double.output(double.input("v").abs())
        self.own(graph).insert_after(double)

    def edit_bypass(self, graph):
        self.pick(graph.nodes).bypass(self.pick([0, 0, 1]))

    def edit_remove(self, graph):
        unused = [n for n in graph.nodes if not any(v.is_used for v in n.outputs)]
        graph.remove(self.pick([*unused, *unused, self.pick(graph.nodes), *graph.initializers]))

    def edit_rename(self, graph):
        self.own(graph).rename(self.name())

    def edit_rename_node(self, graph):
        self.pick(graph.nodes).name = self.name()

    def edit_node_input(self, graph):
        self.pick(graph.nodes).inputs[self.pick([0, 1])] = self.visible(graph)

    def edit_attribute(self, graph):
        node = self.pick(graph.find(["LeakyRelu", "Elu", "ReduceSum", "Relu"]))
        key, value = ("keepdims", 0) if node.op_type == "ReduceSum" else ("alpha", 0.5)
        node.attrs[key] = self.pick([value, None])

    def edit_operator(self, graph):
        self.pick(graph.nodes).op_type = self.pick(["Add", "Less", "Relu", "Shape"])

    def edit_add_output(self, graph):
        self.model.graph.output(self.own(graph), self.pick([None, self.name()]))

    def edit_set_outputs(self, graph):
        with self.model.edit():
            graph.set_outputs([self.visible(graph) for _ in graph.outputs])

    def edit_add_input(self, _):
        self.model.graph.input(self.name(), "float[M,4]")

    def edit_input_type(self, _):
        self.pick(self.model.graph.inputs).declared_type = self.pick(["float[2,4]", "float[K,4]"])

    def edit_add_initializer(self, graph):
        overridable = graph is self.model.graph and self.pick([True, False])
        graph.initializer(self.name(), self.array(), overridable)

    def edit_set_value(self, graph):
        self.pick([v for v in values_of(graph) if v.value is not None]).value = self.array()

    def edit_metadata(self, graph):
        owner = self.pick([self.model, graph, self.pick(graph.nodes), self.own(graph)])
        owner.metadata[self.name()] = owner.doc = self.name()

    def edit_rewrite(self, _):
        rules = [
            (lambda a, b: a + b, lambda a, b: a - (-b)),
            (lambda a: a.relu(), lambda a: a),
            (lambda a, b: a * b, lambda a, b: (a * b).transpose()),
        ]
        self.model.rewrite(*self.pick(rules))

    def edit_block(self, _):
        with self.model.edit():
            for _ in range(self.random.randint(1, 3)):
                self.step()
            if self.pick([True, False]):
                raise AbandonedError


def edit_and_abandon(model, random, steps):
    with contextlib.suppress(AbandonedError), model.edit():
        editor = Editor(model, random)
        for _ in range(steps):
            editor.step()
        raise AbandonedError
