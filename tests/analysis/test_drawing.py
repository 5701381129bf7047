import contextlib
import json
import re
import struct
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import graphkit as gk
from graphkit.analysis.drawing import draw, notebook_bundle
from tests.support import cases, require_program


def chain(length=3, name="x"):
    g = gk.Graph()
    value = g.input(name, "float[N,4]")
    for index in range(length):
        value = g.op.LeakyRelu(value, alpha=0.5, name=f"step{index}")
    g.output(g.op.MatMul(value, g.initializer("w", np.ones((4, 2), np.float32)), name="dense"), "y")
    return gk.Model(g)


class Picture:
    """What Graphviz made of a drawing. A box goes by its second line: a node's label."""

    def __init__(self, drawing):
        require_program("dot")
        done = subprocess.run(["dot", "-Tjson"], input=drawing.dot.encode(), capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
        layout = json.loads(done.stdout)
        objects, edges = layout.get("objects", []), layout.get("edges", [])
        names = [texts(item)[:2][-1] for item in objects]
        self.legend = texts(layout)
        self.boxes = {n: o for n, o in zip(names, objects, strict=True) if "nodes" not in o}
        self.clusters = {
            name: {names[index] for index in item["nodes"]}
            for name, item in zip(names, objects, strict=True)
            if "nodes" in item
        }
        self.arrows = {(names[e["tail"]], names[e["head"]]): "".join(texts(e)) for e in edges}

    def fills(self, *names):
        return [self.boxes[name]["fillcolor"] for name in names]


def texts(item):
    return [step["text"].strip() for step in item.get("_ldraw_", []) if step["op"] == "T"]


def test_nodes_show_constants_and_attributes_and_arrows_shapes():
    picture = Picture(draw(chain()))
    assert texts(picture.boxes["dense"]) == ["MatMul", "dense", "B: float[4,2]"]
    assert "alpha = 0.5" in texts(picture.boxes["step0"])
    assert picture.arrows["step2", "dense"] == "[N,4]"


def test_a_box_spends_its_room_on_what_is_not_a_default():
    g = gk.Graph()
    x, w = g.input("x", "float[1,1,8,8]"), np.ones((1, 1, 3, 3), np.float32)
    y = g.op.Conv(x, w, auto_pad="NOTSET", group=1, strides=[2, 2], name="conv")
    g.output(g.op.Cast(y, to=10, name="cast"))
    picture = Picture(draw(gk.Model(g)))
    assert texts(picture.boxes["conv"])[3] == "strides = [2,2]"
    assert texts(picture.boxes["cast"])[2] == "to = float16"


def test_values_that_cross_an_open_scope_are_named():
    assert "h11" in words(draw(tower()))


def test_subgraphs_are_nested_clusters_that_capture():
    g = gk.Graph()
    outer = g.op.Abs(g.input("x", "float[4]"), name="outer")

    def body(i, cond, v):
        then, otherwise = (lambda: g.op.Mul(v, outer, name="scale")), (lambda: -v)
        return cond, g.if_(cond, then, otherwise, name="choose")

    g.output(g.loop(body, [outer], 3, name="repeat"), "y")
    picture = Picture(draw(gk.Model(g)))
    assert "scale" in picture.clusters["then_branch of choose"]
    assert {"scale", "choose"} <= picture.clusters["body of repeat"]
    assert ("outer", "scale") in picture.arrows


def test_colour_by_provider():
    model = chain()
    session = model.into_session(gk.SessionOptions(pin={"step1": "reference"}))
    with pytest.raises(gk.GraphError, match="Run the session"):
        draw(model, placement=session)
    session.run(gk.generate_feeds(model))
    picture = Picture(draw(model, placement=session))
    first, pinned, last = picture.fills("step0", "step1", "step2")
    assert first == last != pinned
    assert picture.legend == ["numpy", "reference"]


def test_colour_by_diff():
    before = chain(4)
    before.graph.node("step1").outputs[0].insert_after(lambda x: x.graph.op.Neg(x, name="gone"))
    after = chain(4)
    after.graph.node("step3").outputs[0].insert_after(lambda x: x.graph.op.Abs(x, name="new"))
    picture = Picture(draw(after, diff=before))
    assert len(set(picture.fills("step0", "gone", "new", "dense"))) == 4
    assert {("step1", "gone"), ("gone", "step2"), ("step1", "step2")} <= set(picture.arrows)
    assert "gone" in Picture(draw(after, diff=before, around="gone", radius=0)).boxes


def test_a_change_inside_a_function_marks_its_calls():
    def calling(operator):
        inner, outer, g = gk.Function("Inner"), gk.Function("Outer"), gk.Graph()
        inner.output(inner.op(operator, inner.input("x")))
        outer.output(inner(outer.input("x")))
        g.output(outer(g.input("x", "float[2]"), name="call"), "y")
        return gk.Model(g)

    assert Picture(draw(calling("Neg"), diff=calling("Abs"))).legend == ["changed"]


def test_a_neighbourhood_ends_in_stubs():
    model = chain(2000)
    node = model.graph.node("step50")
    for centre in ("step50", node, node.outputs[0], node.outputs[0].name):
        picture = Picture(draw(model, around=centre, radius=1))
        assert set(picture.boxes) == {"step49", "step50", "step51", "LeakyRelu"}
    assert "dense" in Picture(draw(model, around="w", radius=0)).boxes


@pytest.mark.parametrize("name", ["<b>x</b>", "a&amp;b&c;", r"\N\G\l" + "\\", '"]]>{|}', "名前"])
def test_names_stay_text(name):
    require_program("dot")
    svg = ElementTree.fromstring(draw(chain(name=name)).render())
    assert name in [element.text for element in svg.findall(".//{*}text")]


@pytest.mark.parametrize("name", cases())
def test_awkward_models_are_drawn_unchanged(name):
    model = gk.load(cases()[name][0])
    saved = model.to_proto()
    assert Picture(draw(model.copy().optimize(), diff=model)).arrows
    assert Picture(draw(model)).arrows
    assert model.to_proto() == saved


@pytest.mark.parametrize(
    ("suffix", "start"), [("PNG", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<")]
)
def test_the_suffix_picks_the_format(tmp_path, suffix, start):
    require_program("dot")
    draw(chain(), tmp_path / f"model.{suffix}")
    assert (tmp_path / f"model.{suffix}").read_bytes().startswith(start)


@pytest.mark.parametrize("missing", ["package", "program"])
def test_without_graphviz(tmp_path, monkeypatch, missing):
    if missing == "package":
        monkeypatch.setitem(sys.modules, "graphviz", None)
    else:
        monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(gk.GraphkitError, match=f"needs .*{missing}"):
        draw(chain(), tmp_path / "model.svg")
    draw(chain(), tmp_path / "model.dot")
    assert [path.name for path in tmp_path.iterdir()] == ["model.dot"]
    page = notebook_bundle(chain(name="<script>"))["text/html"]
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


def test_a_notebook_gets_a_picture_only_of_a_small_model():
    require_program("dot")
    assert "image/svg+xml" in notebook_bundle(chain())
    assert "image/svg+xml" in notebook_bundle(gk.Model())
    assert set(notebook_bundle(chain(100))) == {"text/plain", "text/html"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"around": "dence"}, "Did you mean 'dense'"),
        ({"around": "dense", "radius": -1}, "radius"),
        ({"placement": {"other": "numpy"}}, "no node of this model"),
        ({"placement": {"dense": "numpy"}, "diff": chain()}, "not by both"),
        ({"depth": 0}, "depth"),
        ({"depth": 1, "around": "dense"}, "neither"),
        ({"scope": "nowhere"}, "No node is in the scope"),
        ({"path": "no/such/folder.dot"}, "Cannot write"),
    ],
)
def test_bad_arguments(arguments, words):
    with pytest.raises(gk.GraphError, match=words):
        draw(chain(), **arguments)


def tower(layers=12, scoped=True, odd=None, name="layer"):
    """Residual layers with shape arithmetic and a cache each. Layer `odd` differs."""
    g = gk.Graph()
    x, mask = g.input("x", "float[N,16]"), g.input("mask", "float[N,1]")
    scope = g.scope if scoped else lambda _: contextlib.nullcontext()
    for i in range(layers):
        with scope(f"net/{name}.{i}"):
            with scope("mix"):
                h = x @ g.initializer(f"w{i}", np.ones((16, 16), np.float32))
                h = g.op.Reshape(h + g.input(f"past.{i}", "float[N,16]"), g.op.Shape(x))
            with scope("gate"):
                h = (h.sin() if i == odd else h.tanh()) * mask
            x = (x + h).rename(f"h{i}")
    g.output(x.exp(), "y")
    return gk.Model(g)


def words(drawing):
    require_program("dot")
    svg = ElementTree.fromstring(drawing.render())
    return [element.text.strip() for element in svg.findall(".//{*}text")]


def pixels(drawing):
    require_program("dot")
    return struct.unpack(">II", drawing.render("png")[16:24])


TIMES = "\N{MULTIPLICATION SIGN}"


@pytest.mark.parametrize("scoped", [True, False])
def test_a_big_model_shows_a_repeated_block_once(scoped):
    drawing = draw(tower(scoped=scoped))
    shown = words(drawing)
    assert [shown.count(op) for op in ("MatMul", "Tanh", "Exp", "Shape")] == [1, 1, 1, 0]
    assert sum(word.endswith(f"{TIMES}12") for word in shown) == 2
    assert {"w0: float[16,16]", "Not shown: 12 nodes on shapes and constants"} <= set(shown)
    assert max(pixels(drawing)) < 2000
    assert words(draw(tower(scoped=scoped), fold=False)).count("Shape") == 12


def test_a_layer_that_differs_is_not_counted_as_a_repeat():
    titles = [" ".join(word.split()) for word in words(draw(tower(odd=4), depth=2))]
    expected = [f"layer.0 to layer.3 {TIMES}4", "layer.4", f"layer.5 to layer.11 {TIMES}7"]
    assert [title for title in titles if title.startswith("layer")] == expected
    assert {"h3", "h4"} <= set(titles)


def test_scope_and_depth_open_a_picture_up():
    model = tower()
    assert "mix" not in words(draw(model, depth=2))
    assert {"mix", "gate"} <= set(words(draw(model, depth=3))) - {"MatMul"}
    layer = words(draw(model, scope="layer.7"))
    assert {"h6", "past.7", "mask", "w7: float[16,16]", "h7"} <= set(layer)
    assert (layer.count("MatMul"), layer.count("Exp")) == (1, 0)


def test_folding_keeps_changes_and_providers_in_sight():
    assert "Sin" in words(draw(tower(30, odd=20), diff=tower(30)))
    model = tower()
    placement = {n.label: "numpy" if n.op_type == "Tanh" else "opencl" for n in model.graph.nodes}
    assert "several" in words(draw(model, placement=placement, depth=2))


@pytest.mark.parametrize("shape", ["long", "wide", "branches"])
def test_a_model_without_scopes_or_repeats_still_fits(shape):
    g, rng = gk.Graph(), np.random.default_rng(0)
    x = g.input("x", "float[4]")

    def row(value, length):
        for alpha in rng.random(length):
            value = g.op.Elu(value, alpha=alpha)
        return value

    if shape == "wide":
        for index in range(300):
            g.output(row(x, 1), f"out{'abcdefghij'[index % 10] * (index // 10 + 1)}")
    elif shape == "long":
        g.output(row(x, 2000))
    else:
        g.output(g.if_(x.sum() > 0, lambda: row(x, 200), lambda: row(x, 200)))
    unscaled = gk.Drawing(re.sub(r"\nsize=.*", "", draw(gk.Model(g)).dot))
    assert max(pixels(unscaled)) <= 4000


def test_nodes_are_coloured_by_family():
    picture = Picture(draw(chain()))
    assert picture.legend == ["layer", "activation"]
    assert len(set(picture.fills("step0", "step1", "dense"))) == 2


@pytest.mark.parametrize("name", ["<b>x<b>", "a&amp;b&c;", r"\N\G\l" + "\\", '"]]>{|}', "名前"])
def test_names_stay_text_in_tooltips_and_scopes(name):
    def tooltips(drawing):
        links = ElementTree.fromstring(drawing.render()).findall(".//{*}a")
        return [link.get("{http://www.w3.org/1999/xlink}title") for link in links]

    require_program("dot")
    expected = f"LeakyRelu step0\nin {name}: float[N,4]\nout LeakyRelu_1: float[N,4]\nalpha = 0.5"
    assert expected in tooltips(draw(chain(name=name)))
    folded = draw(tower(name=name))
    for texts_ in (words(folded), tooltips(folded)):
        assert any(text.startswith(f"{name}.0 to {name}.11") for text in texts_)
