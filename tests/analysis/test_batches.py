"""A new batch size is judged against the old model, run sample by sample."""

import pytest

import graphkit as gk
from graphkit.analysis.compare.batches import compare_batches


def judged(old, new, was=1, batch="N"):
    def model(build, size):
        g = gk.Graph()
        g.output(
            build(g.input("x", gk.TensorType(gk.parse_type("float").dtype, (size, 2, 3)))), "y"
        )
        return gk.Model(g)

    return compare_batches(model(old, was), model(new, batch), None, None, batch).ok


@pytest.mark.parametrize(("was", "batch"), [(1, "N"), (2, "N"), (1, 4), (4, 1), (2, 3)])
@pytest.mark.parametrize(
    "build",
    [
        lambda x: x.relu(),
        lambda x: x.transpose(1, 2, 0),
        lambda x: x.reshape(-1, 3),
        lambda x: x.transpose(1, 0, 2).reshape(-1),
        lambda x: x.graph.constant([1.0, 2.0]).identity(),
        lambda x: x.graph.op.SequenceConstruct(x, -x),
    ],
)
def test_samples_that_stay_apart_pass_wherever_they_lie(build, was, batch):
    assert judged(build, build, was, batch)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (lambda x: x.sum(0), lambda x: x.sum(0)),
        (lambda x: x[:1], lambda x: x[:1]),
        (lambda x: x.reshape(-1, 3), lambda x: x[::-1].reshape(-1, 3)),
        (lambda x: x[:, 0] @ x[:, 1].transpose(), lambda x: x[:, 0] @ x[:, 1].transpose()),
        (lambda x: x * 1.0, lambda x: x - x.mean(0, keepdims=True) + x[:1]),
    ],
)
def test_samples_that_mix_or_go_missing_fail(old, new):
    assert not judged(old, new)
