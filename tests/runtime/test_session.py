import cProfile
import io
import pickle
import pstats
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphkit as gk
from graphkit.runtime import limits
from tests.support import placed_on

TEXT = """<ir_version: 9, opset_import: ["" : 18], producer_name: "maker", domain: "org.example",
  model_version: 3, doc_string: "Scales.", metadata_props: ["owner" : "us"]>
scale (float[N,2] x, float[N,2] y, float[2] gain) => (float[N,2] out)
<float[2] gain = {2.0, 3.0}, float ten = {10.0}> {
    ["last"] out = Add(scaled, y)
    ["first"] scaled = Mul(x, gain)
    ["unused"] spare = Mul(y, ten)
}"""
ONES = np.ones((1, 2), np.float32)


@pytest.fixture
def session(provider):
    return gk.parse(TEXT).into_session(providers=[provider])


def test_every_kind_of_source(tmp_path):
    model, path = gk.parse(TEXT), tmp_path / "model.onnx"
    model.save(path)
    for source in (
        model,
        model.to_proto(),
        path,
        str(path),
        path.read_bytes(),
        io.BytesIO(path.read_bytes()),
    ):
        assert gk.Session(source).run([ONES, ONES])["out"].tolist() == [[3, 4]]


def test_a_model_with_no_opset_is_refused():
    proto = gk.parse(TEXT).to_proto()
    del proto.opset_import[:]
    by_name = gk.Model(opsets=[]).add_graph(
        gk.Graph().add_node(gk.Node("Neg", ["x"], ["y"])).infer_io()
    )
    for source in (proto, by_name):
        with pytest.raises(gk.GraphError, match="no opset"):
            gk.Session(source)


def test_what_a_session_tells(session):
    about = session.metadata
    assert (about.producer_name, about.graph_name, about.domain) == (
        "maker",
        "scale",
        "org.example",
    )
    assert (about.description, about.version, about.custom_metadata_map) == (
        "Scales.",
        3,
        {"owner": "us"},
    )
    assert [(v.name, v.shape) for v in session.inputs] == [("x", ("N", 2)), ("y", ("N", 2))]
    assert [v.name for v in (*session.optional_inputs, *session.outputs)] == ["gain", "out"]
    assert session.execution_order == ["first", "last"]


def test_an_initializer_is_overridden_for_one_run(session):
    assert session.run({"x": ONES, "y": ONES, "gain": [5, 7]})["out"].tolist() == [[6, 8]]
    assert session.run({"x": ONES, "y": ONES})["out"].tolist() == [[3, 4]]


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": ONES}, r"Missing input 'y' \(float\[N,2\]\)"),
        ({"x": ONES, "y": ONES, "gian": 1}, "no input 'gian'.*Did you mean 'gain'"),
        ({"x": ONES, "y": ONES, "ten": 1}, "constant"),
        ({"x": ONES, "y": ONES.astype(np.float64)}, "'y'.*float32.*float64"),
        ({"x": np.ones((1, 3), np.float32), "y": ONES}, r"'x'.*float\[N,2\].*float\[1,3\]"),
        ({"x": ONES[0], "y": ONES}, r"'x'.*float\[N,2\].*float\[2\]"),
        ({"x": ONES, "y": np.ones((4, 2), np.float32)}, "'y'.*N = 4.*'x'.*N = 1"),
        ({"x": [["a", "b"]], "y": ONES}, "'x'.*cannot hold"),
        ({"x": [[1], [1, 2]], "y": ONES}, "'x'"),
        ({"x": None, "y": ONES}, "'x'.*NoneType"),
        ([ONES] * 4, "4 feeds"),
        (ONES, "dict"),
    ],
)
def test_bad_feeds_are_named(feeds, message):
    with pytest.raises(gk.FeedError, match=message):
        gk.parse(TEXT).into_session().run(feeds)


def test_lists_take_the_inputs_dtype_if_it_holds_them():
    g = gk.Graph()
    g.output(g.input("x", "uint8[]"), "y")
    session = gk.Model(g).into_session()
    np.testing.assert_array_equal(
        session.run([[1, 255]])["y"], np.array([1, 255], np.uint8), strict=True
    )
    for bad in (256, [-1], [0.5], float("nan")):
        with pytest.raises(gk.FeedError, match="uint8 cannot hold"):
            session.run([bad])


def test_awkward_feeds(session):
    strided = np.arange(16, dtype=np.float32).reshape(2, 8)[::-1, ::4]
    strided.flags.writeable = False
    assert session.run([strided, strided.astype(">f4")])["out"].tolist() == [[24, 48], [0, 16]]
    assert session.run([ONES[:0], ONES[:0]])["out"].shape == (0, 2)


def test_only_what_an_intermediate_needs_is_run(session, provider):
    assert session.run({"x": ONES}, outputs=["scaled"])["scaled"].tolist() == [[2, 3]]
    assert session.placement == {"first": provider}
    with pytest.raises(gk.FeedError, match="Did you mean 'scaled'"):
        session.run({"x": ONES}, outputs=["scalde"])


def test_preallocated_outputs(session):
    buffer = np.zeros((1, 4), np.float32)[:, ::2]
    assert session.run([ONES, ONES], out={"out": buffer})["out"] is buffer
    assert buffer.tolist() == [[3, 4]]
    for bad in (np.zeros((2, 2), np.float32), np.zeros((1, 2)), np.broadcast_to(ONES, (1, 2)), [0]):
        with pytest.raises(gk.FeedError, match="'out'"):
            session.run([ONES, ONES], out={"out": bad})


def test_buffers_may_be_the_feeds_that_other_outputs_are_views_of():
    g = gk.Graph()
    for name in "abc":
        g.output(g.input(name, "float[2]").reshape(1, 2), name.upper())
    memory = np.arange(6, dtype=np.float32).reshape(3, 2)
    out = {"A": memory[1:2], "B": memory[2:, ::-1], "C": memory[:1]}
    gk.Model(g).into_session(providers=["numpy"]).run(list(memory), out=out)
    assert memory.tolist() == [[4, 5], [0, 1], [3, 2]]


def test_filling_buffers_takes_calls_in_proportion_to_their_number():
    def calls(width):
        g = gk.Graph()
        x = g.input("x", "float[1,2]")
        g.set_outputs([x.relu() for _ in range(width)])
        session = gk.Model(g).into_session(providers=["numpy"])
        out = session.run([ONES])
        with cProfile.Profile() as profile:
            session.run([ONES], out=out)
        return pstats.Stats(profile).total_calls

    assert calls(300) < 11 * calls(30)


def test_results_belong_to_the_caller(provider):
    g = gk.Graph()
    x = g.input("x", "float[2]")
    negated = -x
    g.set_outputs([x, x.reshape([1, 2]), negated, g.op.Identity(negated), g.constant([1.0, 2.0])])
    session, feed = gk.Model(g).into_session(providers=[provider]), np.ones(2, np.float32)
    first = list(session.run([feed]).values())
    for index, result in enumerate(first):
        result[...] = 100 + index
    second = session.run([feed]).values()
    assert [result.flat[0] for result in first] == [100, 101, 102, 103, 104]
    assert [result.flat[0] for result in second] == [1, 1, -1, -1, 1]


def test_a_session_is_a_snapshot():
    model = gk.parse(TEXT)
    session = model.into_session()
    model.graph["out"].insert_after(lambda t: -t)
    assert session.run([ONES, ONES])["out"].tolist() == [[3, 4]]
    assert pickle.loads(pickle.dumps(session)).run([ONES, ONES])["out"].tolist() == [[3, 4]]


def test_threads_share_a_session(session, provider):
    def work(index):
        x = np.full((index % (limits.PLANS_PER_STAGE + 8), 2), index, np.float32)
        np.testing.assert_array_equal(session.run([x, x])["out"], x * [3, 4])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(400)))
    assert placed_on(session) == {provider}


def test_an_endless_loop_can_be_cancelled(provider):
    g = gk.Graph()
    go = g.input("go", "bool")
    g.output(g.loop(lambda i, _, total: (go, total + 1), state=[0.0]), "total")
    session, options = gk.Model(g).into_session(providers=[provider]), gk.RunOptions()
    threading.Timer(0.2, options.cancel).start()
    with pytest.raises(gk.RunError, match="cancelled"):
        session.run([True], options=options)
    assert session.run([False])["total"] == 1


def test_the_arena_and_folding_can_be_switched_off(provider):
    g = gk.Graph()
    g.output(g.input("x", "float[2]") + g.op.Neg([1.0, 2.0], name="constant"), "y")
    for optimize in (True, False):
        options = gk.SessionOptions(arena=optimize, optimize=optimize)
        session = gk.Model(g).into_session(options, [provider])
        assert session.run([[5, 5]])["y"].tolist() == [4, 3]
        assert session.placement["constant"] == ("plan" if optimize else provider)


def test_data_dependent_shapes_stay_on_the_provider(provider):
    g = gk.Graph()
    x, limit = g.input("x", "float[N]"), g.input("limit", "int64")
    g.output(x.gather(g.op.NonZero(x > 0)[0]) * 2, "positive")
    g.output(g.op.Range(0, limit + 1, 1) * 2, "evens")
    session = gk.Model(g).into_session(providers=[provider])
    for feed, top, positive in (
        ([1, -1, 2], 1, [2, 4]),
        ([-1, -1, 3], 2, [6]),
        ([0, 0, 0], -1, []),
    ):
        results = session.run([feed, top])
        assert (results["positive"].tolist(), results["evens"].tolist()) == (
            positive,
            list(range(0, 2 * top + 1, 2)),
        )
    assert placed_on(session) == {provider}


@pytest.mark.parametrize(
    ("build", "feed", "message"),
    [
        (lambda g, i: g.op.Gather([1.0, 2.0], i, name="culprit"), [2], "range"),
        (lambda g, i: g.op.Div(1, i, name="culprit"), [0], "zero"),
        (lambda g, i: g.op.Add([1, 2], i, name="culprit"), [1, 2, 3], "broadcast"),
        (lambda g, i: g.op.ConstantOfShape(i, name="culprit"), [1 << 25, 1 << 25], "limit"),
    ],
)
def test_a_failure_names_its_node_and_the_session_survives(provider, build, feed, message):
    g = gk.Graph()
    g.output(build(g, g.input("i", "int64[N]")))
    session = gk.Model(g).into_session(providers=[provider])
    with pytest.raises(gk.RunError, match=f"'culprit'.*{message}") as raised:
        session.run([feed])
    assert provider == "opencl" or pickle.loads(pickle.dumps(raised.value)).label == "culprit"
    assert len(session.run([[1]])) == 1


def test_functions_run_nested_and_in_the_default_domain(provider):
    model = gk.parse("""<ir_version: 9, opset_import: ["" : 18, "l" : 1]>
    g (float[1,2] x) => (float[1,2] y) <float[2,2] w = {1, 0, 0, -1}, float[2] b = {1, -1}> {
        ["dense"] h = FC(x, w, b)
        ["outer"] y = l.Outer(h)
    }
    <domain: "", opset_import: ["" : 18]> FC (x, w, b) => (y) { p = MatMul(x, w) y = Add(p, b) }
    <domain: "l", opset_import: ["l" : 1]> Outer <k: float = 3.0> (x) => (y)
        { y = l.Leak<a: float = @k>(x) }
    <domain: "l", opset_import: ["" : 18]> Leak <a> (x) => (y)
        { y = LeakyRelu<alpha: float = @a>(x) }
    """)
    session = model.into_session(providers=[provider])
    assert session.run([ONES])["y"].tolist() == [[2, -6]]
    assert session.placement == {"dense": provider, "outer": provider}


def test_maps_and_sequences_pass_through_the_reference_provider():
    g = gk.Graph()
    row = g.op.DictVectorizer(
        g.input("features", "map(string, float)"), string_vocabulary=["a", "b"]
    )
    g.output(
        g.op.ZipMap(g.op.Scaler(row, offset=[0.0], scale=[2.0]), classlabels_int64s=[7, 8]),
        "scores",
    )
    g.output(g.op.SequenceLength(g.input("items", "seq(float[N])")), "count")
    session = gk.Model(g).into_session()
    results = session.run([{"b": 1.5}, [[1], [2, 3]]])
    assert (results["scores"], results["count"]) == ([{7: 0, 8: 3}], 2)
    assert placed_on(session) == {"numpy"}
