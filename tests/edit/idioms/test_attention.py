import pytest

import graphkit as gk
from graphkit.edit.idioms.attention import attention_from, is_rising, scaling


def additions(scores, earlier):
    return [node for node in scores.consumers if node.is_op("Add")]


def attend(weigh, opset=18):
    g = gk.Graph(opset=opset)
    q, k, v = (g.input(name, "float[6,4,4]") for name in "qkv")
    scores = q @ k
    weigh(scores) @ v
    return attention_from(scores.producer, additions)


def guarded(weights, fill=0):
    return weights.graph.op.Where(weights.is_nan(), fill, weights)


@pytest.mark.parametrize(
    ("weigh", "between", "runs"),
    [
        (lambda s: s.softmax(2), "Softmax", 0),
        (lambda s: (s + 1).softmax(-1).cast("float").identity(), "Add Softmax", 1),
        (lambda s: (s.reshape([2, 3, 4, 4]) + 1).reshape([6, 4, 4]).softmax(-1), "Reshape Add", 1),
        (lambda s: guarded(s.softmax(-1)), "Softmax IsNaN Where", 0),
    ],
)
def test_attention(weigh, between, runs):
    found = attend(weigh)
    assert found.nodes == list(found.end.graph.nodes)
    assert " ".join(node.op_type for node in found.nodes).startswith(f"MatMul {between}")
    assert (len(found.runs), found.nan_as_zero) == (runs, "Where" in between)


@pytest.mark.parametrize(
    "weigh",
    [
        lambda s: s.softmax(1),
        lambda s: s.exp().softmax(-1),
        lambda s: s.softmax(-1).relu(),
        lambda s: s.reshape([6, 2, 8]).softmax(-1).reshape([6, 4, 4]),
        lambda s: guarded(s.softmax(-1), fill=1),
    ],
)
def test_lookalikes(weigh):
    assert attend(weigh) is None


@pytest.mark.parametrize(("options", "is_found"), [({}, False), ({"axis": 2}, True)])
def test_an_old_softmax_must_be_of_the_last_axis_alone(options, is_found):
    assert (attend(lambda s: s.graph.op.Softmax(s, **options), opset=11) is not None) == is_found


def test_scaling():
    q = gk.Graph().input("q", "float[4,4]")
    assert [scaling(x) for x in (q * 0.25, [0.25] * q, q / 4)] == [(q, 0.25)] * 3
    for x in (q, q * q, 4 / q, q / 0, q * [1, 2, 3, 4], q * [[[2]]]):
        assert scaling(x) is None


@pytest.mark.parametrize(
    ("score", "rises"),
    [
        (lambda s, m: (s / 3).tanh() * 3 + m, True),
        (lambda s, m: (m > 0).where(s - m, -9.0), True),
        (lambda s, m: m - s, False),
        (lambda s, m: s * -2, False),
        (lambda s, m: s * m, False),
        (lambda s, m: 2 / s, False),
        (lambda s, m: s.sin() + s, False),
    ],
)
def test_whether_higher_scores_stay_higher(score, rises):
    g = gk.Graph()
    scores, mask = (g.input(name, "float[4,4]") for name in "sm")
    score(scores, mask)
    assert is_rising((scores, [node for node in g.nodes if node.op_type != "Greater"])) == rises
