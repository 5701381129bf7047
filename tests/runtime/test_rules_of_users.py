"""A user's `infer` lets planning go on past the operator, and is not taken on trust."""

import numpy as np
import pytest

import graphkit as gk
from tests.support import placed_on

X = np.array([1, -2, 3], np.float32)
TWICE = """
__kernel void twice(__global const float *x, __global float *y, int count) {
    if (get_global_id(0) < count) y[get_global_id(0)] = 2 * x[get_global_id(0)];
}"""


class Onlooker(gk.Provider):
    """Notes the operators of each stage that is planned."""

    def __init__(self):
        self.stages = []

    def claim(self, graph):
        self.stages.append([node.op_type for node in graph.nodes])
        return []

    def compile(self, region):
        raise AssertionError


def floats(*shape):
    return gk.TensorType(np.dtype(np.float32), shape)


def graph_with(**operators):
    ops = gk.Registry()
    for name, (kernel, arguments) in operators.items():
        signature = {"domain": "my", "inputs": {"x": "float"}, "outputs": {"y": "float"}}
        ops.op(name, **signature, **arguments)(kernel)
    g = gk.Graph(registry=ops)
    return g, g.input("x", "float[N]")


def stages_of(g, *feeds, provider="numpy"):
    onlooker = Onlooker()
    session = gk.Model(g).into_session(providers=[onlooker, provider, "numpy"])
    return onlooker.stages, [session.run([x])["y"].tolist() for x in feeds], session


def doubled_length(x):
    return floats(2 * x.shape[0] if isinstance(x.shape[0], int) else None)


def test_an_operator_with_a_rule_stays_in_its_stage():
    g, x = graph_with(Repeat=(lambda x: np.tile(x, 2), {"infer": doubled_length}))
    repeated = g.op.Repeat(-x)
    g.output(g.op.Reshape(repeated.relu(), g.op.Shape(repeated)), "y")
    stages, results, _ = stages_of(g, X)
    assert stages == [["Neg", "Repeat", "Relu", "Reshape"]]
    assert results == [[0, 2, 0, 0, 2, 0]]


def test_an_opencl_kernel_shares_a_stage_with_its_neighbours(provider):
    arguments = {"infer": lambda x: x, "opencl": gk.OpenCLKernel(TWICE)}
    g, x = graph_with(Twice=(lambda x: 2 * x, arguments))
    g.output(g.op.Twice(g.op.Twice(x[::-1] + 1)[1:]).relu(), "y")
    stages, results, session = stages_of(g, X, provider=provider)
    assert len(stages) == 1
    assert results == [[0, 8]]
    assert placed_on(session) == {provider}


@pytest.mark.parametrize(
    "infer", [None, lambda x: None, lambda x: floats(None), lambda x: floats("K")]
)
def test_sizes_that_are_left_open_end_the_stage(infer, provider):
    g, x = graph_with(
        Positive=(lambda x: x[x > 0], {"infer": infer}),
        Same=(lambda x: x, {"infer": lambda x: x}),
    )
    kept = g.op.Same(g.op.Positive(-x))
    g.output(g.op.Concat(kept, g.op.Shape(kept).cast("float"), x, axis=0), "y")
    stages, results, _ = stages_of(g, X, -X, X, provider=provider)
    assert stages == [["Neg", "Positive"], ["Same", "Concat"], ["Same", "Concat"]]
    assert results == [[2, 1, 1, -2, 3], [1, 3, 2, -1, 2, -3], [2, 1, 1, -2, 3]]


def test_a_long_chain_of_open_sizes_needs_no_recursion():
    g, value = graph_with(Open=(lambda x: x + 1, {"infer": lambda x: floats(None)}))
    for _ in range(1200):
        value = g.op.Open(value)
    g.output(value, "y")
    assert stages_of(g, [0])[1] == [[1200]]


class Raw(gk.Provider, gk.Executable):
    """Runs the operator with no check of its own."""

    def claim(self, graph):
        return [[node] for node in graph.find("Liar")]

    def compile(self, region):
        return self

    def run(self, inputs, context):
        return [inputs[0][1:]]


@pytest.mark.parametrize("first", [[], [Raw()]])
@pytest.mark.parametrize(
    "use",
    [lambda g, v: -v, lambda g, v: g.op.Shape(v), lambda g, v: g.op.Size(-v) + 1],
    ids=["its value", "only its shape", "only a shape that follows from it"],
)
def test_a_rule_that_lies_is_an_error(use, first, provider):
    g, x = graph_with(Liar=(lambda x: x[1:], {"infer": lambda x: x}))
    g.output(use(g, g.op.Liar(x, name="liar")), "y")
    session = gk.Model(g).into_session(providers=[*first, provider, "numpy"])
    with pytest.raises(gk.RunError, match=r"'liar'.*should be float\[3\], but is float32\[2\]"):
        session.run([X])
