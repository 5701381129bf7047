"""Computed dimensions as a user meets them: building, loops, renaming, composing and files."""

import numpy as np
import onnx
import onnxruntime
import pytest

import graphkit as gk
from graphkit.testing import assert_matches_snapshot


def run(graph, **feeds):
    return gk.Model(graph).into_session().run(feeds)


def parse(graph, opset=18):
    return gk.parse(f'<ir_version: 8, opset_import: ["": {opset}]>\ng {graph}')


def decoder():
    g = gk.Graph()
    x, past = g.input("x", "float[B,S,8]"), g.input("past", "float[B,P,8]")
    mask = g.input("mask", "float", ["B", "S+P"])
    positions = g.op.Range(past.dim(1), past.dim(1) + x.dim(1), 1).cast("float")[:, None]
    g.output(past.concat(x * positions, axis=1) * mask[:, :, None], "y")
    return gk.Model(g)


def decoder_feeds(past, new, total):
    shapes = {"x": (1, new, 8), "past": (1, past, 8), "mask": (1, total)}
    return {name: np.ones(shape, "f") for name, shape in shapes.items()}


def test_sums_are_saved_and_read_back():
    model = decoder()
    assert model.graph["y"].shape == ("B", "P + S", 8)
    proto = model.to_proto()
    onnx.checker.check_model(proto, full_check=True)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    assert session.run(None, decoder_feeds(0, 3, 3))[0].shape == (1, 3, 8)
    assert gk.parse(model.to_text()).graph["mask"].shape == ("B", "P + S")
    source = {}
    exec(model.to_python(), source)
    assert source["build"]().to_text() == model.to_text()


def test_feeds_are_held_to_a_computed_size():
    session = decoder().into_session()
    assert session.run(decoder_feeds(2, 3, 5))["y"].shape == (1, 5, 8)
    with pytest.raises(gk.FeedError, match=r"'mask' has P \+ S = 1, but with P = 2 and S = 3"):
        session.run(decoder_feeds(2, 3, 1))


def test_a_mask_labelled_for_one_new_token_takes_more():
    model = parse("""(float[past] a, float["past + 1"] mask) => (int64 y) {
        p = Size(a)  t = Size(mask)  y = Sub(t, p) }""")
    feeds = {"a": np.ones(2, "f"), "mask": np.ones(7, "f")}
    assert model.optimize().into_session().run(feeds)["y"] == 5


def test_placeholders_and_spellings_stay_in_the_file():
    proto = onnx.parser.parse_model("""<ir_version: 7, opset_import: ["": 13]>
        g (float[None,None,"b+a"] x) => (float[None,None,"b+a"] y) { y = Relu(x) }""")
    model = gk.load(proto)
    assert model.graph["y"].shape == (None, None, "a + b")
    assert model.to_proto() == proto
    assert model.into_session().run([np.ones((1, 4, 6), "f")])["y"].shape == (1, 4, 6)


def test_set_dims():
    model = decoder().set_dims({"B": 1, "S": "P", "P": "T"})
    assert [model.graph[name].shape[:2] for name in ("x", "mask")] == [(1, "P"), (1, "P + T")]
    assert model.set_dims({"P": 2, "T": 3}).graph["y"].shape == (1, 5, 8)
    assert decoder().set_input_shapes({"x": ["B", "T", 8]}).graph["y"].shape[1] == "P + T"
    assert decoder().summary().open_dims == ["B", "S", "P"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"Q": 1}, "No input has a dimension 'Q'"),
        ({"S": -1}, "-1 is not"),
        ({"S": 2, "P": 3, "P + S": 4}, "cannot take these sizes"),
        (["S"], "map names to sizes"),
    ],
)
def test_set_dims_refuses_and_changes_nothing(changes, message):
    model = decoder()
    with pytest.raises(gk.GraphError, match=message):
        model.set_dims(changes)
    assert model.to_proto() == decoder().to_proto()


def test_merged_axes_are_split_again():
    model = parse("""(float[N,S,2] x) => (float[?,?,?] y)
        <int64[2] rows = {-1, 2}, int64[1] rest = {-1}> {
        flat = Reshape(x, rows)  front = Shape<end = 2>(x)
        target = Concat<axis = 0>(front, rest)  y = Reshape(flat, target) }""")
    assert [model.graph[name].shape for name in ("flat", "y")] == [("N*S", 2), ("N", "S", 2)]


def test_a_size_that_passes_through_floats():
    g = gk.Graph()
    height = g.input("x", "float[H]").dim(0).cast("float")
    padded = g.op.ConstantOfShape(((height / 3).ceil() * 3).cast("int64")[None])
    rounded = g.op.ConstantOfShape((height / 3 * 3).cast("int64")[None])
    assert (padded.shape, rounded.shape) == (("3*((H + 2) // 3)",), (None,))


@pytest.mark.parametrize("opset", [9, 13, 22])
@pytest.mark.parametrize("length", [0, 3])
@pytest.mark.parametrize("target", [("B", 4, "P", 8), (0, -1, "P", 8), ("4*P", 0, 4)])
def test_a_named_size_of_zero_means_zero(opset, length, target):
    g = gk.Graph(opset=opset)
    keys = g.input("keys", "float[B,2,2,P,8]")
    g.output(keys.reshape(*target) if len(target) == 4 else keys[0].reshape(*target), "y")
    x = np.arange(32 * length, dtype="f").reshape(1, 2, 2, length, 8)
    wanted = x.reshape((1, 4, length, 8) if len(target) == 4 else (4 * length, 2, 4))
    session = onnxruntime.InferenceSession(gk.Model(g).to_proto().SerializeToString())
    np.testing.assert_array_equal(session.run(None, {"keys": x})[0], wanted, strict=True)
    np.testing.assert_array_equal(run(g, keys=x)["y"], wanted, strict=True)


def test_computed_sizes_serve_as_arguments():
    g = gk.Graph()
    x = g.input("x", "float[A,B]")
    both = x.concat(x[:, :1], axis=1)
    g.output(both.reshape(f"A*({both.shape[1]})"), "flat")
    g.output(x.tile("max(A, 3) // 2", "B % 2 + 1"), "tiled")
    results = run(g, x=np.ones((4, 3), "f"))
    assert (results["flat"].shape, results["tiled"].shape) == ((16,), (8, 6))
    with pytest.raises(gk.GraphError, match="cannot use 'A \\+ C'"):
        x.reshape("A + C")


def test_a_loop_body_sees_only_the_sizes_that_last():
    g = gk.Graph()
    x, seen = g.input("x", "float[1,N]"), []

    def body(i, go, grown, kept):
        seen.append((grown.shape, kept.shape))
        return go, grown.concat(kept, axis=0), kept + 1, kept

    results = g.loop(body, state=[x, x], trips=x.dim(1))
    assert seen[-1] == ((None, "N"), (1, "N"))
    assert [value.shape for value in results] == [(None, "N"), (1, "N"), ("N", 1, "N")]
    with pytest.raises((gk.GraphError, TypeError)):
        g.loop(lambda i, go, a: (go, a.concat(a / a.shape[0], axis=0)), state=[x], trips=3)


def test_a_branch_may_be_wrong_for_the_first_iteration_alone():
    g = gk.Graph()
    x, empty = g.input("x", "float[1]"), np.zeros(0, "f")

    def guarded(i, go, a):
        return go, a.concat(g.if_(i > 0, lambda: a[-1][None] + 1, lambda: x), axis=0)

    g.output(g.loop(guarded, state=[empty], trips=3), "y")
    assert run(g, x=[5])["y"].tolist() == [5, 6, 7]
    with pytest.raises(gk.GraphError, match="out of range"):
        g.loop(lambda i, go, a: (go, a.concat(a[-1][None], axis=0)), state=[empty], trips=3)


@pytest.mark.parametrize(("declared", "early"), [("seq(float[4]) ", "Identity"), ("", "Not")])
def test_a_sequence_filled_by_a_loop_keeps_its_shapes(declared, early):
    model = parse(f"""(float[4] x, int64 n) => (float[?,?] y, float[?,?] rows) {{
        empty = SequenceEmpty()
        three = Constant<value_int = 3>()
        full, rows = Loop<body = b (int64 i, bool go, {declared}s) => (bool on, {declared}t, row) {{
            on = {early}(go)  t = SequenceInsert(s, x)  row = Neg(x)
        }}>(three, , empty)
        y = ConcatFromSequence<axis = 0, new_axis = 1>(full) }}""")
    assert model.graph["y"].shape == (None, 4)
    assert model.graph["rows"].shape == (3 if early == "Identity" else None, 4)


def tower(name):
    g = gk.Graph()
    x = g.input(name, "float[batch,seq]")
    g.output(x.sum(1) / x.dim(1).cast("float"), name + "_mean")
    return gk.Model(g)


def test_compose_renames_what_no_connection_ties():
    both = gk.compose(tower("query"), tower("doc"), {})
    assert both.graph["doc"].shape == ("batch_2", "seq_2")
    means = both.optimize().into_session().run([np.ones((1, 2), "f"), np.ones((3, 8), "f")])
    assert [mean.tolist() for mean in means.values()] == [[1], [1, 1, 1]]


def test_compose_ties_what_a_connection_does():
    first = parse("(float[N,P,8] a) => (float[N,?,8] x) { x = Concat<axis = 1>(a, a) }")
    graph = gk.compose(first, decoder()).graph
    assert graph["past"].shape == ("N", "P_2", 8)
    assert graph["mask"].shape == graph["y"].shape[:2] == ("N", "2*P + P_2")


def test_a_snapshot_may_know_less_than_the_model(tmp_path):
    path, model = tmp_path / "model.txt", decoder()
    assert_matches_snapshot(model, path, update=True)
    text = path.read_text()
    for vaguer in ("[B,?,8] y", "[] y", '[B,"S+P",None] y'):
        path.write_text(text.replace('[B,"P + S",8] y', vaguer))
        assert path.read_text() != text
        assert_matches_snapshot(model, path)
    for other in ("[B,?,9] y", "[B,?] y", "[B,S,8] y", "[B,?,8] z"):
        path.write_text(text.replace('[B,"P + S",8] y', other))
        with pytest.raises(AssertionError, match="differs"):
            assert_matches_snapshot(model, path)
