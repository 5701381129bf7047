"""What is done to a whole model works through ONNX Runtime's operators."""

import pickle

import numpy as np
import pytest

import graphkit as gk
from tests.ops.microsoft.oracle import Fed, normal, one_node
from tests.support import assert_close, run_onnxruntime

WIDTH = 8


def encoder(batch="N", length="S"):
    """A layer of BERT, as ONNX Runtime's optimisers leave it."""
    g, gain, shift = gk.Graph(opset=11), 1 + normal(WIDTH) / 8, normal(WIDTH, seed=1)
    ids, mask = (g.input(name, "int32", (batch, length)) for name in ("ids", "mask"))
    tables = normal(11, WIDTH), normal(64, WIDTH), None
    x, ends = g.op.EmbedLayerNormalization(ids, None, *tables, gain, shift, mask, outputs=2)
    projection = normal(WIDTH, 3 * WIDTH) / 3, normal(3 * WIDTH)
    attended = g.op("Attention", x, *projection, ends, num_heads=2, domain="com.microsoft")
    x = g.op.SkipLayerNormalization(attended, x, gain, shift).rename("attended")
    x = g.op.BiasGelu(g.op.FusedMatMul(x, normal(WIDTH, WIDTH), alpha=0.5, transB=1), shift)
    g.output(g.op.SimplifiedLayerNormalization(x, gain), "y")
    return gk.Model(g)


def feeds_for(batch=2, length=5):
    ids = np.random.default_rng(0).integers(0, 11, (batch, length), np.int32)
    return {"ids": ids, "mask": np.int32(np.arange(length) < length - np.arange(batch)[:, None])}


def assert_same(model, feeds, tolerance=1e-4):
    assert_close(run_onnxruntime(model, feeds), run_onnxruntime(encoder(), feeds), tolerance)


def test_optimize_keeps_them_and_merges_twins():
    model = encoder()
    g, x = model.graph, model.graph["attended"]
    g.output(g.op.FastGelu(x) + g.op.FastGelu(x), "twice")
    assert len(model.optimize(verify=True).graph.find("FastGelu")) == 1
    assert len(g.find("Attention")) == 1


def test_generated_feeds_stay_in_the_tables():
    feeds = gk.generate_feeds(encoder(8, 32))
    assert set(feeds["ids"].flat) == set(range(11))


def test_a_cut_has_types():
    part = encoder().extract(inputs=["attended"], outputs=["y"])
    assert str(part.graph.inputs[0].type) == f"float[N,S,{WIDTH}]"


def test_summary_counts_their_products():
    tokens = 2 * 5
    products = 2 * tokens * WIDTH * (4 * WIDTH + 2 * 5)
    assert products <= encoder().summary({"N": 2, "S": 5}).flops < 1.2 * products


def test_set_batch():
    model = encoder(1, 5).set_batch("N", verify=True)
    assert len(model.graph.nodes) == len(encoder().graph.nodes)
    assert_same(model, feeds_for(3))


def test_to_float16():
    model = encoder().to_float16()
    fused = [node.outputs[0].dtype for node in model.graph.nodes if node.schema.is_vendors]
    assert fused == [np.float16] * 6
    assert_same(model, feeds_for(), 1e-2)


@pytest.mark.filterwarnings("ignore:.*float16")
def test_to_float16_sees_that_a_fused_layer_would_overflow():
    inputs = Fed(normal(2, 64)), 3000 * normal(64, 4)
    model, feeds = one_node("FusedGemm", *inputs, alpha=8.0, activation="Relu")
    expected = run_onnxruntime(model, feeds)
    assert expected["y0"].max() > np.finfo(np.float16).max
    assert_close(model.to_float16().into_session(providers=["numpy"]).run(feeds), expected, 1e-2)


def test_they_survive_every_stored_form():
    model, namespace = encoder(), {}
    model.graph.add_node(gk.Node("LayerNormalization", ["y", "y"], ["z"]))
    exec(model.to_python(), namespace)
    for copy in (
        namespace["build"](),
        pickle.loads(pickle.dumps(model)),
        gk.parse(model.to_text()),
    ):
        assert not gk.diff(model, copy)
        assert copy.graph["z"].shape == ("N", "S", WIDTH)


def test_a_form_from_a_later_onnxruntime_saves_but_does_not_run():
    proto = encoder().to_proto()
    proto.graph.node[2].attribute.add(name="novelty", type="INT", i=1)
    model = gk.load(proto).optimize()
    assert gk.load(model.to_proto()).graph.find("SkipLayerNormalization")[0].attrs["novelty"] == 1
    with pytest.raises(gk.GraphError, match=r"SkipLayerNormalization.*novelty"):
        model.into_session()
