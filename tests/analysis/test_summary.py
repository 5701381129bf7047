import json

import numpy as np
import pytest

import graphkit as gk
from benchmarks.workloads import workload
from graphkit.analysis.summary import summarize
from graphkit.types import Tensor
from tests.support import cases

WEIGHTS = np.ones((4, 4), np.float32)
PRODUCT = 2 * 4 * 4


def model_of(build, shape="1,4"):
    g = gk.Graph("net")
    g.output(build(g, g.input("x", f"float[{shape}]")), "y")
    return gk.Model(g)


def test_sizes_are_needed_for_flops_and_leave_the_model_alone():
    model = model_of(lambda g, x: (x @ WEIGHTS).relu(), "N,4")
    unsized, sized = summarize(model), summarize(model, {"N": 3})
    assert (unsized.open_dims, unsized.uncounted_nodes) == (["N"], 2)
    assert "unknown without sizes for N" in str(unsized)
    assert sized.flops_by_operator == {"MatMul": 3 * PRODUCT, "Relu": 12}
    assert (sized.parameters, sized.parameter_bytes, sized.uncounted_nodes) == (16, 64, 0)
    assert model.graph.inputs[0].shape == ("N", 4)


@pytest.mark.parametrize(("dims", "words"), [({"n": 1}, "Did you mean 'N'"), ({"N": -1}, "size")])
def test_bad_sizes(dims, words):
    with pytest.raises(gk.GraphError, match=words):
        summarize(model_of(lambda g, x: -x, "N,4"), dims)


def test_bodies_count_as_often_as_they_run():
    def looped(trips):
        return lambda g, x: g.loop(lambda i, c, v: (c, v @ WEIGHTS), [x], trips(g))

    def branched(g, x):
        return g.if_(g.input("c", "bool"), lambda: x @ WEIGHTS, lambda: x @ WEIGHTS @ WEIGHTS)

    def scanned(g, x):
        return g.scan(lambda row: row @ WEIGHTS, [], [x])

    assert summarize(model_of(looped(lambda g: 5))).flops == 5 * PRODUCT
    assert summarize(model_of(branched)).flops == 2 * PRODUCT
    assert summarize(model_of(scanned, "7,1,4")).flops == 7 * PRODUCT
    unknown = summarize(model_of(looped(lambda g: g.input("n", "int64"))))
    assert unknown.uncounted_nodes == 1
    assert "at least" in str(unknown)


def test_a_function_runs_at_each_call_and_is_stored_once():
    dense = gk.Function("Dense")
    dense.output(dense.op.MatMul(dense.input("x"), dense.constant(WEIGHTS)))
    summary = summarize(model_of(lambda g, x: dense(dense(x))))
    assert (summary.operators["MatMul"], summary.flops, summary.parameters) == (2, 2 * PRODUCT, 16)


@pytest.mark.parametrize("body", ["y = Conv(x)", "y = other.Attention(x)", "y = Add(x, y)"])
def test_a_broken_or_unknown_node_is_still_counted(body):
    header = '<ir_version: 10, opset_import: ["": 22, "other": 1]>'
    assert summarize(gk.parse(f"{header} g (float[2] x) => (float[2] y) {{ {body} }}")).nodes == 1


def test_minilm_is_summarised_without_reading_weights(monkeypatch):
    model, read, sizes = gk.load(workload("minilm")[0]), Tensor.numpy, [0]
    monkeypatch.setattr(Tensor, "numpy", lambda self: sizes.append(self.size) or read(self))
    summary = summarize(model, {"batch_size": 1, "sequence_length": 128})
    layer = 128 * 384 * (4 * 384 + 2 * 1536 + 2 * 128)
    assert summary.flops_by_operator["MatMul"] == 2 * 6 * layer
    assert summary.parameters == pytest.approx(22.57e6, rel=1e-3)
    assert max(sizes) <= 1024


@pytest.mark.parametrize("name", cases())
def test_awkward_models_give_text_and_plain_data(name):
    summary = summarize(gk.load(cases()[name][0]))
    assert json.loads(json.dumps(summary.to_dict()))["nodes"] == summary.nodes > 0
    assert all(operator in str(summary) for operator in summary.operators)
