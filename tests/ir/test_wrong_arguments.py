"""Every public call of the builder, given each wrong argument in turn.

It succeeds with a model that can be saved, or raises GraphError and changes no graph.
"""

import inspect
import warnings

import numpy as np
import pytest

import graphkit as gk

WRONG = {
    "None": lambda s: None,
    "object": lambda s: object(),
    "text": lambda s: "what",
    "bytes": lambda s: b"\xff",
    "fraction": lambda s: 1.5,
    "nan": lambda s: float("nan"),
    "negative": lambda s: -7,
    "huge": lambda s: 2**63,
    "huge list": lambda s: [2**64],
    "empty": lambda s: [],
    "ragged": lambda s: [[1], [2, 3]],
    "endless": lambda s: (items := [], items.append(items))[0],
    "mixed": lambda s: [None, "a"],
    "dict": lambda s: {1: 2},
    "matrix": lambda s: np.ones((2, 2)),
    "function": lambda s: lambda *_: None,
    "flags": lambda s: s.flag,
    "foreign": lambda s: s.other["f"],
    "foreign size": lambda s: s.other["n"],
    "foreign sizes": lambda s: [s.other["n"], 1],
    "removed": lambda s: gk.Outlet("loose", "int64"),
    "comparison": lambda s: s.x == 0,
}
NEVER_RIGHT = (WRONG["object"], WRONG["ragged"])
FINE = {
    "name": "fresh", "op_type": "Relu", "label": "relu", "type": "float[2]", "dtype": "float",
    "data": [1.0], "axis": 1, "axes": [1], "first": 1, "second": 2, "k": 1, "num_groups": 1,
    "equation": "abcd,abcd->a", "kernel_shape": 1, "sizes": 2, "pads": 0, "scales": 2,
    "starts": [0], "ends": [1], "indices": [0], "key": 0, "index": 0, "count": 1,
    "weights": np.ones((2, 2, 1, 1), np.float32), "opset": gk.Opset("my.ops", 1),
    "then": lambda: 1.0, "otherwise": lambda: 2.0, "build": lambda v: -v, "cond": True,
    "pattern": lambda v: v.relu(), "body": lambda *values: values[-2:], "shape": -1, "repeats": 1,
    **dict.fromkeys(("scale", "bias", "mean", "var"), np.ones(2, np.float32)),
}  # fmt: skip
TRUTHS = ("overridable", "subgraphs", "strict", "portable", "op_types")
"""Parameters for which Python's own truth or equality of any value will do."""
CONSTRUCTORS = ("Graph", "Function", "Node", "Outlet", "Model")
ATTRIBUTES = {
    "float": lambda s, wrong: s.op.Elu(s.x, alpha=wrong),
    "integers": lambda s, wrong: s.op.Transpose(s.x, perm=wrong),
    "dtype": lambda s, wrong: s.op.Cast(s.x, to=wrong),
    "tensor": lambda s, wrong: s.op.ConstantOfShape([2], value=wrong),
    "graph": lambda s, wrong: s.op.If(True, then_branch=wrong, else_branch=wrong),
    "count": lambda s, wrong: s.op.Split(s.x, num_outputs=wrong),
    "by name": lambda s, wrong: s.x.space_to_depth(blocksize=wrong),
    "of a call": lambda s, wrong: s.function(s.x, alpha=wrong),
}
OPERATORS = [f"__{name}__" for name in ("radd", "rtruediv", "rmod", "rlshift", "divmod", "call")]


class Scene:
    """A small model and an unrelated graph."""

    def __init__(self, opset, type_):
        self.graph, self.other = gk.Graph(opset=opset), gk.Graph(opset=opset)
        self.other.input("f", "float[2,2,2,2]")
        self.other.input("n", "int32")
        self.x = self.graph.input("x", type_)
        self.flag = self.graph.input("flag", "bool[2]")
        self.weight = self.graph.initializer("w", np.ones(2, np.float32))
        self.node = self.graph.op.Elu(self.weight, name="relu").producer
        self.function = gk.Function("F", attrs={"alpha": 1.0}, opset=opset)
        self.function.output(self.function.input("v").neg())
        self.model, self.op, self.gk = gk.Model(self.graph), self.graph.op, gk
        self.inputs, self.attrs, self.metadata = self.node.inputs, self.node.attrs, self.x.metadata

    def state(self):
        graphs = self.graph, self.other, self.function
        values = [[(v.name, v.type) for v in g._names.values()] for g in graphs]
        nodes = [repr([*g.nodes, *g.outputs]) for g in graphs]
        return values, nodes, dict(self.attrs), dict(self.metadata), self.model.opsets

    def fine(self, name):
        own = {"node": gk.Node("Neg", ["x"], ["n"]), "function": self.function, "graph": gk.Graph()}
        return own.get(name, FINE.get(name, self.x))


def members(scene):
    """The subject and name of each method and settable property."""
    for subject, kind in [
        ("x", gk.Outlet), ("graph", gk.Graph), ("node", gk.Node), ("model", gk.ir.Module),
    ]:  # fmt: skip
        for name in dir(kind):
            if not name.startswith("_") or name in (*OPERATORS, "__getitem__"):
                yield subject, name
    yield from [("weight", "value"), ("model", "ir_version"), ("op", "__call__")]
    yield from [("function", "__call__"), ("function", "attr"), ("metadata", "update")]
    yield from (("inputs", name) for name in ("__setitem__", "__delitem__", "insert", "extend"))
    yield from (("attrs", name) for name in ("__setitem__", "update"))
    yield from (("gk", name) for name in CONSTRUCTORS)


def calls(scene, subject, name):
    """For each parameter, a function that makes the call with a given value for it."""
    owner = getattr(scene, subject)
    descriptor = inspect.getattr_static(owner, name)
    if hasattr(descriptor, "__set__"):
        if getattr(descriptor, "fset", True):
            yield name, lambda s, wrong: setattr(getattr(s, subject), name, wrong)
        return
    parameters = inspect.signature(getattr(owner, name)).parameters.values()
    parameters = [p for p in parameters if p.kind != p.VAR_KEYWORD and p.name not in TRUTHS]

    def call_with(target):
        def call(s, wrong):
            given = [p for p in parameters if p is target or p.default is p.empty]
            values = {p: wrong if p is target else s.fine(p.name) for p in given}
            by_name = {p.name: values.pop(p) for p in given if p.default is not p.empty}
            return getattr(getattr(s, subject), name)(*values.values(), **by_name)

        return call

    yield from ((parameter.name, call_with(parameter)) for parameter in parameters)


def save(scene, result):
    if isinstance(result, gk.Node) and scene.node is not result:
        scene.graph.add_node(result)
    elif isinstance(result, gk.Function):
        scene.model.add_function(result)
    elif isinstance(result, gk.Graph | gk.Model) and result not in (scene.graph, scene.model):
        (result if isinstance(result, gk.Model) else gk.Model(result)).to_proto()
    scene.model.to_proto()


def fault_of(scene, call, wrong, before):
    try:
        result = call(scene, wrong(scene))
    except gk.GraphError:
        return None if scene.state() == before else "it failed, and changed a graph"
    # A function joins the graph of its first outlet, whichever that is.
    if len(scene.other._names) != 2 and scene.function not in gk.Model(scene.other).functions:
        return "it changed another graph"
    save(scene, result)
    return "it was accepted" if wrong in NEVER_RIGHT else None


@pytest.mark.parametrize(
    "setting", [(9, "float[2,2,2,2]"), (22, "float[2,2,2,2]"), (18, "float[N,C,H,W]"), (13, None)]
)
def test_a_wrong_argument_is_refused_cleanly(setting):
    scene, faults = Scene(*setting), {}
    before = scene.state()
    tried = {
        f"{subject}.{name}({parameter})": call
        for subject, name in members(scene)
        for parameter, call in calls(scene, subject, name)
    }
    for described, call in (tried | ATTRIBUTES).items():
        for label, wrong in WRONG.items():
            try:
                with warnings.catch_warnings(action="error"):
                    fault = fault_of(scene, call, wrong, before)
            except Exception as error:
                fault = repr(error)[:90]
            if fault:
                faults.setdefault(described, {})[label] = fault
            if fault or scene.state() != before:
                scene = Scene(*setting)
    assert faults == {}


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.set_batch(2**63),
        lambda model: model.set_input_shapes({"x": [2**63]}),
        lambda model: model.graph.input("y", "float", [2**63]),
        lambda model: model.summary(8),
        lambda model: model.into_session().run({"x": [1]}, out=[None]),
    ],
)
def test_a_verb_refuses_what_it_could_not_use(call):
    model = gk.parse('<ir_version: 8, opset_import: ["" : 18]> g (float[N] x) => (y) {y = Neg(x)}')
    with pytest.raises(gk.GraphkitError):
        call(model)
