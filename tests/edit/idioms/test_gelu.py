import math

import pytest

import graphkit as gk
from graphkit.edit.idioms.gelu import gelu_at

ROOT, SLOPE, CUBIC = math.sqrt(2), math.sqrt(2 / math.pi), 0.044715


@pytest.mark.parametrize("dtype", ["float16", "float"])
@pytest.mark.parametrize(
    ("spell", "uses_tanh"),
    [
        (lambda x: x * ((x / ROOT).erf() + 1) * 0.5, False),
        (lambda x: x / 2 * (1 + (1 / ROOT * x).erf()), False),
        (lambda x: x * 0.25 * ((x / ROOT).erf().add([1])) * 2, False),
        (lambda x: 0.5 * x * (1 + (SLOPE * (x + CUBIC * x**3)).tanh()), True),
        (lambda x: 0.5 * x * (1 + (SLOPE * (x * x * (x * CUBIC) + x)).tanh()), True),
        (lambda x: x * (0.5 * (1 + (x * SLOPE * (1 + x**2 * CUBIC)).tanh())), True),
    ],
)
def test_factors_may_come_in_any_order_and_x_may_be_a_product(dtype, spell, uses_tanh):
    x = gk.Graph(opset=13).input("x", f"{dtype}[N,4]") * 3
    found = gelu_at(spell(x).producer)
    assert (found.x, found.uses_tanh) == (x, uses_tanh)
    assert found.match.nodes == list(x.graph.nodes)[1:]


@pytest.mark.parametrize(
    "spell",
    [
        lambda x: x * ((x / 1.41).erf() + 1) * 0.5,
        lambda x: x * ((ROOT / x).erf() + 1) * 0.5,
        lambda x: x * ((x / ROOT).tanh() + 1) * 0.5,
        lambda x: x * ((x / ROOT).erf() + 1) * x * 0.5,
        lambda x: x * ((x / ROOT).erf() + 1) * [[[0.5]]],
        lambda x: x * ((x / ROOT).erf() + 1) / 0,
        lambda x: -x * ((x / ROOT).erf() + 1) * 0.5,
        lambda x: 0.5 * x * (1 + (SLOPE * (x + CUBIC * x**2)).tanh()),
    ],
)
def test_lookalikes(spell):
    assert gelu_at(spell(gk.Graph().input("x", "float[N,4]")).producer) is None
