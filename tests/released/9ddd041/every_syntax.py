import numpy as np

import graphkit as gk
from graphkit.schema import AttrKind, AttrList, AttrRef


def build() -> gk.Model:
    model = gk.Model(
        opsets=[gk.Opset("", 21), gk.Opset("my.ops", 1), gk.Opset("local", 1)],
        ir_version=10,
        producer_name='a "quoted" \\ name',
        producer_version="1.0",
        domain="org.example",
        model_version=7,
        functions=[build_scale()],
    )
    g = model.graph
    g.name = "main graph"

    x = g.input("x", "float[N,?,3]")
    c = g.input("c", "bool")
    bias = g.input("bias", "float[3]")
    g.input("s", "seq(float[])")
    g.input("m", "map(int64, string)")
    g.input("o", "optional(int32[2])")
    g.input("sp", "sparse_tensor(float[4])")
    untyped = g.input("untyped")
    g.initializer("bias", np.array([1.0, 2.5, -3e-07], np.float32), overridable=True)
    shape = g.initializer("shape", np.array([-1, 3], np.int64))
    words = g.initializer("words", np.array(['a"b', ""], object))

    sum_0 = g.op.Add(x, bias, name="first/node").rename("/sum:0")
    y = g.op.If(c, then_branch=build_then_branch(), else_branch=build_else_branch()).rename("y")
    g.add_node(
        gk.Node(
            "Everything",
            ["shape", "words", "untyped"],
            ["z", "float"],
            domain="my.ops",
            attrs={
                "i": -1,
                "f": 2.0,
                "nothing": np.nan,
                "s": "text",
                "t": np.array([1.0, np.inf], np.float32),
                "ints": [1, 2],
                "floats": [0.5, -0.0],
                "strings": ["a", "b"],
                "empty": AttrList([], AttrKind.FLOATS),
                "no_graphs": AttrList([], AttrKind.GRAPHS),
                "tp": gk.parse_type("seq(float[N])"),
                "tps": [gk.parse_type("float[2]"), gk.parse_type("map(string, int64)")],
                "ts": [np.array([1.0], np.float32), np.array(2, np.int64), np.array(["x"], object)],
                "gs": [build_gs(), build_gs_2()],
            },
        ),
    )
    g.set_outputs([gk.Outlet("y", "float[N,?,3]"), "z"])

    model.doc = "Gr\xf6\xdfe # not a comment"
    model.metadata = {"key": "value"}
    return model


def build_gs_2():
    g = gk.Graph("t w o", opset=[gk.Opset("", 21), gk.Opset("my.ops", 1), gk.Opset("local", 1)])
    g.add_node(gk.Node("Pick", [], ["q"], domain="my.ops", attrs={"of": [build_of()]}))
    g.set_outputs(["q"])
    return g


def build_of():
    g = gk.Graph("inner", opset=[gk.Opset("", 21), gk.Opset("my.ops", 1), gk.Opset("local", 1)])
    g.add_node(gk.Node("Abs", ["x"], ["r"]))
    g.set_outputs(["r"])
    return g


def build_gs():
    g = gk.Graph("one", opset=[gk.Opset("", 21), gk.Opset("my.ops", 1), gk.Opset("local", 1)])
    g.add_node(gk.Node("Neg", ["x"], ["p"]))
    g.set_outputs(["p"])
    return g


def build_else_branch():
    g = gk.Graph(
        "inf_branch", opset=[gk.Opset("", 21), gk.Opset("my.ops", 1), gk.Opset("local", 1)]
    )
    g.add_node(gk.Node("Clip", ["x", "", ""], ["b"]))
    g.set_outputs([gk.Outlet("b", "float[N,?,3]")])
    return g


def build_then_branch():
    g = gk.Graph(
        "then-branch", opset=[gk.Opset("", 21), gk.Opset("my.ops", 1), gk.Opset("local", 1)]
    )
    g.add_node(
        gk.Node("scale", ["/sum:0"], ["a"], domain="local", overload="fast", attrs={"alpha": 3.0})
    )
    g.set_outputs(["a"])
    return g


def build_scale():
    g = gk.Function(
        "scale",
        domain="local",
        overload="fast",
        attrs={"unused": None, "alpha": 2.0, "axes": [0]},
        opset=21,
    )
    v = g.input("v", "float[N,?,3]")
    k = g.op.Constant(value_float=g.attr("alpha")).rename("k")
    k.declared_type = "float"
    w = g.op.Mul(v, k).rename("w")
    g.set_outputs([w])
    g.doc = "Scales."
    return g
