import numpy as np
import pytest

import graphkit as gk
from graphkit.testing import Counterexample, check_rewrite
from graphkit.testing._random import recipes

DOUBLE = 11


def casts(op, x, *, first, second):
    return op.Cast(op.Cast(x, to=first), to=second)


def clips(op, x, *, a, b, c, d):
    return op.Clip(op.Clip(x, a, b), c, d)


def padded_pool(op, x, *, pads, kernel):
    return op.AveragePool(op.Pad(x, pads), kernel_shape=kernel)


def pool_with_pads(counts_zeros):
    def replacement(op, x, pads, kernel):
        before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
        if any(before[:2] + after[:2]):
            return None
        spatial = before[2:] + after[2:]
        return op.AveragePool(x, kernel_shape=kernel, pads=spatial, count_include_pad=counts_zeros)

    return replacement


def normalised(op, x, *, keep):
    centred = x - op.ReduceMean(x, [-1], keepdims=keep)
    return centred / (op.ReduceMean(centred**2, [-1], keepdims=keep) + 0.25).sqrt()


def layer_norm(x):
    if isinstance(x.shape[-1], int):
        return x.layer_norm(np.ones(x.shape[-1], x.dtype), epsilon=0.25)
    return None


def scaled_product(x, w, *, scale):
    return (x @ w) * scale


def scale_in_place(x, w, scale, match):
    if w.value is None or w.producer or np.ndim(scale):
        return None
    w.value = w.value * w.dtype.type(scale)
    return x @ w


def scale_a_copy(read):
    def replacement(x, w, scale):
        weights = read(w)
        return None if weights is None or np.ndim(scale) else x @ (weights * w.dtype.type(scale))

    return replacement


def is_float(x):
    return x.dtype.kind == "f"


# The pattern, then the wrong replacement and condition, then the right ones.
RULES = {
    "a lossy cast": (
        casts,
        [lambda op, x, second: op.Cast(x, to=second)],
        [lambda op, x, second: op.Cast(x, to=second), lambda first: first == DOUBLE],
    ),
    "clips that do not overlap": (
        clips,
        [lambda x, a, b, c, d: x.clip(max(a, c), min(b, d)), lambda a, b, c, d: a <= b and c <= d],
        [
            lambda x, a, b, c, d: x.clip(*np.clip([a, b], c, d).tolist()),
            lambda a, b, c, d: a <= b and c <= d,
        ],
    ),
    "zeros in a pool": (padded_pool, [pool_with_pads(0)], [pool_with_pads(1)]),
    "a lookalike of a layer norm": (normalised, [layer_norm], [layer_norm, lambda keep: keep]),
    "the old softmax": (
        lambda op, x, *, axis: op.Softmax(x, axis=axis).log(),
        [lambda x, axis: x.log_softmax(axis)],
        [lambda op, x, axis: op.LogSoftmax(x, axis=axis)],
    ),
    "integer division": (
        lambda a, b, c: (a + b) / c,
        [lambda op, a, b, c: op.Div(a, c) + op.Div(b, c)],
        [lambda op, a, b, c: op.Div(a, c) + op.Div(b, c), lambda a: is_float(a)],
    ),
    "NaN through a maximum": (
        lambda a, b: a.maximum(b),
        [lambda a, b: (a > b).where(a, b)],
        [lambda a, b: -(-a).minimum(-b), lambda a: is_float(a)],
    ),
    "an overridable initializer": (
        scaled_product,
        [scale_a_copy(lambda w: w.initializer and w.initializer.numpy())],
        [scale_a_copy(lambda w: w.value)],
    ),
    "shared weights": (scaled_product, [scale_in_place], [scale_a_copy(lambda w: w.value)]),
    "a broadcast": (
        lambda x, *, c: x + c,
        [lambda x: x, lambda c: not np.any(c)],
        [lambda x: x, lambda c: np.ndim(c) == 0 and c == 0],
    ),
}


@pytest.mark.parametrize("name", RULES)
def test_a_wrong_rule_gets_a_small_counterexample(name):
    pattern, wrong, _ = RULES[name]
    with pytest.raises(Counterexample) as caught:
        check_rewrite(pattern, *wrong)
    found = caught.value
    assert found.model.check().graph.match(pattern)
    assert len(list(found.model.graph.all_nodes())) <= 8
    assert len(str(found)) < 1500
    if found.rewritten is None:
        with pytest.raises(gk.GraphError, match="it gives"):
            found.model.rewrite(pattern, *wrong)
    else:
        assert not gk.compare(found.model, found.rewritten, [found.feeds], rtol=1e-4)


@pytest.mark.parametrize("name", RULES)
def test_its_corrected_form_passes(name):
    pattern, _, right = RULES[name]
    assert check_rewrite(pattern, *right, examples=20) >= 3


def test_nan_can_be_waived():
    pattern, wrong, _ = RULES["NaN through a maximum"]
    with pytest.raises(Counterexample, match="pass nan=False"):
        check_rewrite(pattern, *wrong)
    assert check_rewrite(pattern, *wrong, nan=False, examples=20)


@pytest.mark.parametrize("role", ["replacement", "where"])
def test_a_rule_that_raises_gets_a_model_too(role):
    rule = {"replacement": lambda x, w: x * w, role: lambda w: w.value.nonsense}
    with pytest.raises(Counterexample, match=r"(?s)raises AttributeError.*Mul") as caught:
        check_rewrite(lambda x, w: x * w, **rule)
    assert isinstance(caught.value.__cause__, AttributeError)


def test_arguments_that_cannot_be_guessed_are_given(monkeypatch):
    monkeypatch.setattr(recipes, "_MAX_TRIES", 50)

    def heads(x):
        return x.reshape([7, 11]).transpose([1, 0])

    with pytest.raises(gk.GraphError, match=r"arguments=.*Reshape"):
        check_rewrite(heads, lambda x: x.reshape([11, 7]))
    with pytest.raises(Counterexample):
        check_rewrite(heads, lambda x: x.reshape([11, 7]), arguments={"x": ["float[77]"]})


def test_a_rule_that_never_applies_does_not_pass():
    with pytest.raises(AssertionError, match="nothing was checked"):
        check_rewrite(lambda x: x.relu(), lambda x: None, examples=5)


def test_a_replacement_may_be_an_operator_of_your_own():
    registry = gk.Registry()

    @registry.op(
        "Twice", domain="my", inputs={"x": "float"}, outputs={"y": "float"}, infer=lambda x: x
    )
    def twice(x):
        return x * 2

    def replacement(op, x):
        return op("Twice", x, domain="my")

    assert check_rewrite(lambda x: x + x, replacement, registry=registry, examples=5)
    with pytest.raises(Counterexample, match="differs"):
        check_rewrite(lambda x: x * x, replacement, registry=registry)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"examples": 0}, "positive number"),
        ({"opsets": 7}, "9 or later"),
        ({"arguments": {"xx": ["float"]}}, "Did you mean 'x'"),
        ({"arguments": {"x": "float[2]"}}, "a list"),
        ({"replacement": lambda y, z: y}, "takes 'y'"),
        ({"pattern": lambda x: x}, "returns the results"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(gk.GraphError, match=message):
        check_rewrite(**{"pattern": lambda x: x.relu(), "replacement": lambda x: x, **options})
