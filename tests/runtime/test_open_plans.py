"""A plan that leaves sizes open gives what a plan made for the very shape would."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphkit as gk
from graphkit.ops import draws_random_numbers
from tests.opencl.support import assert_close, run_onnxruntime, sample
from tests.support import node_cases, require_opencl


class Counted:
    """A session that counts its plans."""

    def __init__(self, model, providers, folder):
        self.session, self.prefix = gk.Session(model, providers=providers), folder / "profile"

    def run(self, feeds):
        self.session.start_profiling(self.prefix)
        results = self.session.run(feeds)
        events = json.loads(Path(self.session.end_profiling()).read_text())
        events = events["traceEvents"] if isinstance(events, dict) else events
        return results, sum(event["name"] == "planning" for event in events)


MODELS = {
    "masked attention": """(float[B,S,8] x) => (float y)
        <int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] second = {1},
         int64[2] heads = {2, 4}, float low = {-1e9}> {
        size = Shape(x) length = Gather(size, one)
        lead = Shape <end = 2> (x) split = Concat <axis = 0> (lead, heads)
        parts = Reshape(x, split)
        q = Transpose <perm = [0, 2, 1, 3]> (parts) k = Transpose <perm = [0, 2, 3, 1]> (parts)
        at = Range(zero, length, one) keys = Unsqueeze(at, first) queries = Unsqueeze(at, second)
        seen = LessOrEqual(keys, queries)
        scores = MatMul(q, k) masked = Where(seen, scores, low) weights = Softmax(masked)
        y = MatMul(weights, q) }""",
    "heads merged with the batch": """(float[B,S,8] x) => (float y)
        <int64[1] all = {-1}, int64[1] two = {2}, int64[1] four = {4}, int64[2] axes = {1, 2}> {
        length = Shape <start = 1, end = 2> (x) merged = Concat <axis = 0> (all, length, four)
        q = Reshape(x, merged) k = Transpose <perm = [0, 2, 1]> (q) scores = MatMul(q, k)
        apart = Concat <axis = 0> (all, two, length, length) by_head = Reshape(scores, apart)
        sums = ReduceSum <keepdims = 0> (x, two) mask = Unsqueeze(sums, axes)
        masked = Add(by_head, mask) weights = Softmax(masked)
        size = Shape(scores) flat = Reshape(weights, size) y = MatMul(flat, q) }""",
    "a size beside data": """(float[B,S,8] x) => (float y) <int64[2] rest = {0, 2}> {
        sums = ReduceSum <keepdims = 0> (x, rest) at = ArgMax(sums)
        length = Shape <start = 1, end = 2> (x) left = Sub(length, at)
        real = Cast <to = 1> (left) y = Mul(x, real) }""",
    "a bias as long as the batch": """(float[B,S,8] x) => (float y)
        <int64[4] size = {0, 0, 2, 4}, float[3,1,1,1,4] bias = {1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 1, 2}>
        { parts = Reshape(x, size) y = Add(parts, bias) }""",
    "recurrence": """(float[B,S,8] x) => (float y)
        <float[1,1,8] w = {0.1, 0.2, 0.3, 0.4, -0.1, -0.2, -0.3, -0.4}, float[1,1,1] r = {0.5}> {
        steps = Transpose <perm = [1, 0, 2]> (x) y = RNN <hidden_size = 1> (steps, w, r) }""",
    "computed pads and slices": """(float[B,S,8] x) => (float y)
        <int64[1] one = {1}, int64[1] two = {2}, int64[4] none = {0, 0, 0, 0},
         int64[1] end = {999}> {
        length = Shape <start = 1, end = 2> (x) half = Div(length, two)
        pads = Concat <axis = 0> (none, half, one)
        padded = Pad(x, pads) rest = Slice(padded, half, end, one) y = Trilu(rest) }""",
    "sizes through floats": """(float[B,S,8] x) => (float y)
        <int64 one = {1}, float zero = {0}, float step = {1}, int64[1] last = {1}> {
        size = Shape(x) length = Gather(size, one) real = Cast <to = 1> (length)
        at = Range(zero, real, step) column = Unsqueeze(at, last)
        shifted = Add(x, column) root = Sqrt(real) y = Div(shifted, root) }""",
    "resized convolution": """(float[B,S,8] x) => (float y)
        <int64[1] axis = {1}, float[1,1,3,3] w = {1, 2, 3, 4, 5, 6, 7, 8, 9},
         int64[4] twice = {1, 1, 2, 2}> {
        image = Unsqueeze(x, axis) c = Conv <pads = [1, 1, 1, 1]> (image, w)
        size = Shape(c) larger = Mul(size, twice)
        r = Resize <mode = "linear"> (c, , , larger) y = ReduceMean(r, axis) }""",
}


def parsed(text):
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> m {text}')
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    return proto


@pytest.mark.parametrize("name", MODELS)
def test_new_shapes_need_no_new_plan(name, provider, tmp_path):
    proto = parsed(MODELS[name])
    counted, plans = Counted(gk.load(proto), [provider], tmp_path), []
    for batch, length in [(2, 9), (3, 10), (2, 11), (5, 30), (4, 17), (3, 47)]:
        feeds = {"x": sample((batch, length, 8), seed=length)}
        results, made = counted.run(feeds)
        assert_close(results["y"], run_onnxruntime(proto, feeds)["y"])
        assert set(counted.session.placement.values()) - {"plan"} == {provider}
        plans.append(made)
    assert plans == [1, 1, 0, 0, 0, 0]


def test_a_size_that_comes_from_data_stays_open(provider, tmp_path):
    text = """(float[N] x) => (int64 y) <int64 zero = {0}, int64 one = {1}> {
        total = ReduceSum <keepdims = 0> (x) count = Cast <to = 7> (total)
        at = Range(zero, count, one) y = Add(at, count) }"""
    counted, plans = Counted(gk.load(parsed(text)), [provider], tmp_path), []
    for count in (3, 4, 9, 100):
        results, made = counted.run({"x": np.float32([count, 0])})
        assert results["y"].tolist() == list(range(count, 2 * count))
        plans.append(made)
    assert plans[2:] == [0, 0]


def test_a_wrong_shape_is_still_refused_by_name(provider):
    text = """(float[S] x) => (float y) <float[6] table = {1, 2, 3, 4, 5, 6}, int64[1] zero = {0}> {
        size = Shape(x) rows = Slice(table, zero, size) y = Add(x, rows) }"""
    session = gk.Session(gk.load(parsed(text)), providers=[provider])
    for size in (2, 3, 4, 6):
        assert session.run(np.zeros(size, np.float32))["y"].tolist() == list(range(1, size + 1))
    with pytest.raises(gk.RunError, match=r"Add.*\[7\] and \[6\] do not broadcast"):
        session.run(np.zeros(7, np.float32))


def test_an_error_names_the_size_of_its_own_run():
    require_opencl()
    text = "(float[S] x, int64[2] i) => (float y) { y = Gather(x, i) }"
    session = gk.Session(gk.load(parsed(text)), providers=["opencl"])
    for size in (2, 3, 4):
        with pytest.raises(gk.RunError, match=f"axis of size {size}"):
            session.run({"x": np.zeros(size, np.float32), "i": np.array([0, 9])})


def test_a_users_provider_sees_each_concrete_shape():
    seen = []

    class Watcher(gk.Provider):
        def claim(self, graph):
            seen.extend(graph.inputs[0].shape)
            return []

        def compile(self, region):
            raise AssertionError

    model = gk.load(parsed("(float[S] x) => (float y) { y = Relu(x) }"))
    session = gk.Session(model, providers=[Watcher(), "numpy"])
    for size in (2, 3, 4):
        session.run(np.zeros(size, np.float32))
    assert [(type(size), size) for size in seen] == [(int, 2), (int, 3), (int, 4)]


def outcome(session, feeds):
    try:
        return session.run(feeds)
    except gk.GraphkitError as error:
        return str(error)


def compare_with_fresh_sessions(case, providers):
    """Grow each of a node test's sizes in turn. Returns how many runs gave results."""
    proto = onnx.ModelProto.FromString(case.model.SerializeToString())
    for value in (*proto.graph.input, *proto.graph.output):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    arrays, model = case.data_sets[0][0], gk.load(proto)
    if not all(isinstance(array, np.ndarray) for array in arrays) or any(
        node.schema and draws_random_numbers(node.schema, node.attrs, [])
        for node in model.graph.nodes
    ):
        return 0
    session, compared = gk.Session(model, providers=providers), 0
    for grown in sorted({size for array in arrays for size in array.shape if size > 1}):
        for extra in (0, 1, 2, 5):
            feeds = [np.resize(a, [n + extra * (n == grown) for n in a.shape]) for a in arrays]
            expected = outcome(gk.Session(model, providers=providers), feeds)
            np.testing.assert_equal(
                outcome(session, feeds), expected, f"{case.name}, {grown}+{extra}"
            )
            compared += not isinstance(expected, str)
    return compared


def test_each_operator_at_growing_sizes():
    cases = {}
    for case in node_cases():
        if len(case.model.graph.node) == 1 and not case.model.graph.node[0].domain:
            cases.setdefault(case.model.graph.node[0].op_type, case)
    assert (
        sum(compare_with_fresh_sessions(case, ["numpy", "reference"]) for case in cases.values())
        > 800
    )
