"""The one lookup of ONNX's function bodies, which sessions and opset conversion share."""

import numpy as np
import pytest

import graphkit as gk
from graphkit.edit.function_bodies import function_body
from graphkit.ops import Fact

FLOATS = gk.parse_type("float[2,3]")


def node_of(op_type, opset, count=1, type_=FLOATS):
    g = gk.Graph(opset=opset)
    g.output(getattr(g.op, op_type)(*(g.input(f"x{i}", type_) for i in range(count))), "y")
    return g.nodes[0]


@pytest.mark.parametrize(
    ("op_type", "opset", "expected"), [("Softmax", 17, 13), ("Softmax", 20, 18), ("Shrink", 9, 18)]
)
def test_a_body_is_of_the_nearest_opset(op_type, opset, expected):
    assert function_body(node_of(op_type, opset), {}, [Fact(FLOATS)]).opset == expected


def test_a_body_knows_the_defaults():
    assert function_body(node_of("Shrink", 18), {}, [Fact(FLOATS)]).attrs["lambd"] == 0.5


def test_an_operator_may_have_no_body():
    assert function_body(node_of("Neg", 18), {}, [Fact(FLOATS)]) is None


@pytest.mark.parametrize(("op_type", "opset"), [("LayerNormalization", 17), ("CastLike", 15)])
def test_a_body_that_needs_an_unknown_type_is_a_refusal_that_names_the_node(op_type, opset):
    node = node_of(op_type, opset, count=2, type_=None)
    assert function_body(node, {}, [None, None]) is None
    with pytest.raises(gk.GraphError, match=op_type):
        gk.Model(node.graph).convert_opset(opset - 1)


def test_a_reference_takes_the_value_of_the_call():
    f = gk.Function("smooth", attrs=["how"], opset=20)
    f.output(f.op.Gelu(f.input("v"), approximate=f.attr("how")))
    body = function_body(f.nodes[0], {"approximate": "tanh"}, [Fact(gk.TensorType(np.dtype("f")))])
    assert body.find("Tanh")
    assert not body.find("Erf")
