import random

import numpy as np
import pytest

import graphkit as gk
from tests.passes.oracle import parse
from tests.support import cases

TEXT = """g (float[N,2] x, bool c) => (float[N,2] y) <float[2] w = {1, 2}> {
    [scale] a = Mul(x, w)
    [act] b = LeakyRelu<alpha = 0.1>(a)
    [side] s = my.F(x)
    [join] j = Sub(b, s)
    [branch] y = If(c) <then_branch = t () => (float[N,2] p) { [inner] p = Elu(j) },
                        else_branch = e () => (float[N,2] q) { q = Neg(j) }> }
    <domain: "my", opset_import: ["": 22]>
    F (v) => (u) { [body] u = Tanh(v) }"""


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("0.1", "0.2", "~ LeakyRelu 'act': alpha: 0.1 -> 0.2"),
        ("{1, 2}", "{1, 3}",
         "~ Mul 'scale': input 1: 'w' float[2] {1.0, 2.0} -> float[2] {1.0, 3.0}"),
        ("Sub(", "Add(", "~ Sub 'join': now Add 'join'"),
        ("Elu(", "Elu<alpha = 2.0>(",
         "~ in then_branch of 'branch': Elu 'inner': alpha: 1.0 -> 2.0"),
        ("Tanh", "Sin", "~ in function 'F': Tanh 'body': now Sin 'body'"),
        ("bool c", "bool[1] c", "~ input 'c': bool -> bool[1]"),
        ("Elu(", "Elu<alpha = 1.0>(", "The models are the same."),
    ],
)  # fmt: skip
def test_one_change_gives_one_line(old, new, expected):
    assert str(gk.diff(parse(TEXT), parse(TEXT.replace(old, new)))) == expected


def test_nodes_of_each_side():
    before, after = parse(TEXT), parse(TEXT)
    after.graph.node("act").bypass()
    inserted = after.graph["s"].insert_after(lambda s: s.abs()).producer
    difference = gk.diff(before, after)
    assert (difference.removed, difference.added) == ([before.graph.node("act")], [inserted])
    assert difference.changed == [(before.graph.node("join"), after.graph.node("join"))]


def test_swapped_operands_differ():
    difference = gk.diff(parse(TEXT), parse(TEXT.replace("Sub(b, s)", "Sub(s, b)")))
    assert [change.kind for change in difference] == ["wiring", "wiring"]


@pytest.mark.parametrize("name", cases())
def test_saving_changes_nothing(name):
    model = gk.load(cases()[name][0])
    assert not gk.diff(model, gk.load(model.to_proto()))


def tangle(seed, shuffle_seed):
    """A random graph of look-alike nodes, with the order and names that the shuffle picks."""
    choose, shuffle = random.Random(seed), random.Random(shuffle_seed)
    names = ["x", *(f"v{number}" for number in shuffle.sample(range(1000), 40)), "y"]
    nodes = []
    for index, name in enumerate(names[1:], 1):
        op = choose.choice(["Elu", "Elu", "Add", "Sub"])
        inputs = choose.choices(names[max(index - 4, 0) : index], k=1 if op == "Elu" else 2)
        nodes.append(gk.Node(op, inputs, [name]))
    g = gk.Graph().set_inputs([gk.Outlet("x", "float[2]")])
    for node in shuffle.sample(nodes, len(nodes)):
        g.add_node(node)
    return gk.Model(g.set_outputs(["y"])).check(), nodes


@pytest.mark.parametrize("seed", range(20))
def test_names_and_order_do_not_count(seed):
    (before, _), (after, nodes) = tangle(seed, 0), tangle(seed, 1)
    assert not gk.diff(before, after)
    target = [node for node in nodes if node.op_type == "Elu"][5]
    target.attrs["alpha"] = 3.0
    assert [change.after for change in gk.diff(before, after)] == [target]


def test_changes_far_apart_in_a_deep_chain():
    g = gk.Graph()
    value = g.input("x", "float[2]")
    for index in range(1500):
        value = g.op.Elu(value) + np.float32(index % 3)
    g.output(value, "y")
    before = gk.Model(g)
    after = before.copy()
    targets = after.graph.find("Elu")[100::500]
    for node in targets:
        node.attrs["alpha"] = 2.0
    assert [new for _, new in gk.diff(before, after).changed] == targets


def test_a_model_with_a_cycle_can_be_compared_with_its_repair():
    text = "g (float[2] x) => (float[2] y) { [add] y = Add(x, a) [act] a = Relu(%s) }"
    broken, mended = (gk.parse('<opset_import: ["": 22]> ' + text % name) for name in "yx")
    assert not gk.diff(broken, broken.copy())
    assert str(gk.diff(broken, mended)) == "~ Relu 'act': input 0: 'y' from Add 'add' -> 'x'"


def test_a_model_may_be_given_in_any_form(tmp_path):
    g = gk.Graph()
    g.output(g.input("x", "float[2]").relu(), "y")
    model = gk.Model(g)
    model.save(tmp_path / "m.onnx")
    for form in (g, model.to_proto(), tmp_path / "m.onnx", (tmp_path / "m.onnx").read_bytes()):
        assert not gk.diff(form, model)
        assert gk.compare(model, form).ok
        assert gk.generate_feeds(form)["x"].shape == (2,)
    with pytest.raises(gk.GraphError, match=r"generate_feeds takes a model.*not int"):
        gk.generate_feeds(3)


def test_external_data_that_text_only_refers_to_is_compared_by_reference():
    text = """<opset_import: ["": 22]> g (float[2] x) => (float[2] y)
        <float[2] w = ["location": "a.bin"]> { y = Add(x, w) }"""
    assert not gk.diff(gk.parse(text), gk.parse(text))
    changed = gk.diff(gk.parse(text), gk.parse(text.replace("a.bin", "b.bin")))
    assert "'w' refers to other external data" in str(changed)
