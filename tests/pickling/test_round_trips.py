import copy
import pickle

import cloudpickle
import numpy as np
import pytest

import graphkit as gk
from tests.support import assert_close, cases, node_cases

X = np.array([-1, 2], np.float32)


def repickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.fixture(params=[repickled, copy.deepcopy])
def duplicate(request):
    return request.param


def labels(model):
    return [node.label for graph in model.all_graphs() for node in graph.nodes]


@pytest.mark.parametrize("name", cases())
def test_a_model_saves_and_runs_the_same(name, duplicate):
    path, runs = cases()[name]
    model = gk.load(path)
    twin = duplicate(model)
    assert type(twin) is gk.Model
    assert twin.to_proto() == model.to_proto()
    assert labels(twin) == labels(model)
    feeds, expected = runs[0]
    assert_close(twin.into_session().run(feeds), expected)
    assert_close(duplicate(model.into_session()).run(feeds), expected)


def test_node_tests_save_the_same():
    for case in node_cases()[::9]:
        model = gk.load(case.model)
        assert repickled(model).to_proto() == model.to_proto(), case.name


def test_a_long_chain_needs_no_recursion(duplicate):
    g = gk.Graph()
    value = g.input("x", "float[2]")
    for _ in range(5000):
        value = -value
    g.output(value, "y")
    twin = duplicate(gk.Model(g))
    assert len(twin.graph.nodes) == 5000
    assert twin.graph["y"].shape == (2,)


def test_deeply_nested_subgraphs(duplicate):
    g = gk.Graph()
    x, flag = g.input("x", "float[2]"), g.input("flag", "bool")

    def nest(depth):
        return g.if_(flag, lambda: nest(depth - 1), lambda: -x) if depth else x + 1

    g.output(nest(30))
    model = gk.Model(g)
    assert labels(duplicate(model)) == labels(model)


def test_labels_outlive_the_nodes_that_shaped_them(duplicate):
    g = gk.Graph()
    x = g.input("x", "float[2]")
    first, second = g.op.Relu(x, name="twin"), g.op.Neg(x, name="twin")
    g.output(second, "y")
    g.remove(first.producer)
    twin = duplicate(gk.Model(g, metadata={"a": "b"}))
    assert twin.graph.node(second.producer.label).op_type == "Neg"
    assert second.producer.label != "twin"
    assert twin.metadata == {"a": "b"}


def test_the_twin_is_independent_and_can_be_edited(duplicate):
    g = gk.Graph()
    g.output(g.input("x", "float[2]") * g.initializer("w", X), "y")
    model = gk.Model(g)
    twin = duplicate(model)
    twin.graph["y"].insert_after(lambda y: -y)
    assert twin.into_session().run([X])["y"].tolist() == [-1, -4]
    assert model.into_session().run([X])["y"].tolist() == [1, 4]
    assert not twin.graph["w"].value.flags.writeable


def test_a_broken_model_stays_broken_in_the_same_way(duplicate):
    g = gk.Graph()
    g.add_node(gk.Node("Neg", ["a"], ["y"])).add_node(gk.Node("Relu", ["x"], ["a"]))
    twin = duplicate(gk.Model(g.set_outputs(["y"])))
    with pytest.raises(gk.GraphError, match="'x', which nothing defines"):
        twin.check()
    twin.graph.input("x", "float[2]")
    assert twin.into_session().run([X])["y"].tolist() == [0, -2]


def test_external_data_travels_whole(tmp_path):
    weights = np.arange(4096, dtype=np.float32)
    g = gk.Graph()
    g.output(g.input("x", "float") + g.initializer("w", weights), "y")
    gk.Model(g).save(tmp_path / "m.onnx", external_data="m.data")
    data = pickle.dumps(gk.load(tmp_path / "m.onnx"))
    for path in tmp_path.iterdir():
        path.unlink()
    assert len(data) < 1.5 * weights.nbytes
    np.testing.assert_array_equal(pickle.loads(data).graph["w"].value, weights)


def test_over_2_gb_of_weights_travel_out_of_band():
    # Untouched zeros take no memory.
    weights = np.zeros(2**31 + 8, np.uint8)
    weights[-1] = 7
    g = gk.Graph()
    g.output(g.initializer("w", gk.types.Tensor.wrap(weights)))
    buffers = []
    data = pickle.dumps(gk.Model(g), protocol=5, buffer_callback=buffers.append)
    assert len(data) < 10_000
    restored = pickle.loads(data, buffers=buffers).graph["w"].value
    assert (restored.shape, restored[-1]) == (weights.shape, 7)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(cloudpickle.dumps(m))])
def test_the_registry_is_kept(duplicate):
    registry = gk.Registry()
    describe = registry.op("Twice", domain="my", inputs={"x": "float"}, outputs={"y": "float"})
    describe(lambda x: x * 2)
    g = gk.Graph(registry=registry)
    g.output(g.op.Twice(g.input("x", "float[2]")), "y")
    assert duplicate(gk.Model(g)).into_session().run([X])["y"].tolist() == [-2, 4]
