import numpy as np

import graphkit as gk
from tests.opencl.support import Cases, assert_close, launches, opencl_session, sample


def spelled_out(cases, x, mean_axes=(-1,), variance_axes=(-1,), power=2, keepdims=1):
    op = cases.op
    centered = x - op.ReduceMean(x, axes=list(mean_axes), keepdims=keepdims)
    variance = op.ReduceMean(op.Pow(centered, np.float32(power)), axes=list(variance_axes))
    return centered / op.Sqrt(variance + 1e-3), centered


def test_spelled_out_normalizations_become_one_launch():
    cases = Cases(opset=13)
    op, x = cases.op, cases.random(2, 6, 6)
    cases.add(spelled_out(cases, x)[0] * cases.weight(6) + cases.weight(6))
    cases.add(spelled_out(cases, x, (1,), (-2,))[0])
    cases.add(x * op.Reciprocal(op.Sqrt(op.ReduceMean(x * x, axes=[2]) + 1e-3)))
    cases.check()
    assert len(launches(cases.model, cases.feeds)) == 3


def test_lookalikes_of_normalization_keep_their_meaning():
    cases = Cases(opset=13)
    x = cases.random(6, 6)
    cases.add(spelled_out(cases, x, mean_axes=(0,))[0])
    cases.add(spelled_out(cases, x, power=4)[0])
    cases.add(spelled_out(cases, x, keepdims=0)[0])
    for outlet in spelled_out(cases, x):
        cases.add(outlet)
    normalized = spelled_out(cases, x)[0]
    cases.add(normalized)
    cases.add(normalized.producer.inputs[1])
    cases.check()


def test_an_epsilon_that_follows_from_the_shape_is_read_again_for_each():
    g = gk.Graph()
    x = g.input("x", "float[N,6]")
    epsilon = x.shape_of()[0].cast("float")
    g.output((x / ((x * x).reduce_mean([-1]) + epsilon).sqrt()).rename("y"))
    session = opencl_session(gk.Model(g))
    for rows in (2, 40, 3):
        data = sample((rows, 6))
        expected = data / np.sqrt((data * data).mean(-1, keepdims=True) + np.float32(rows))
        assert_close(session.run({"x": data})["y"], expected)
        assert session.placement[g["y"].producer.label] == "opencl"
