import pytest

import graphkit as gk


def rotate(x, cache, positions=None, **attrs):
    g = gk.Graph(opset=23)
    angles = g.input("angles", f"float{cache}")
    ids = positions and g.input("ids", f"int64{positions}")
    return g.op.RotaryEmbedding(g.input("x", f"float{x}"), angles, angles, ids, **attrs)


def test_rotation_keeps_the_shape():
    assert rotate("[N,4,L,8]", "[N,L,4]").shape == ("N", 4, "L", 8)
    assert rotate([2, 5, 32], [50, 4], [1, 5], num_heads=4).shape == (2, 5, 32)


@pytest.mark.parametrize("angles", [([2, 0, 4],), ([3, 5, 4],), ([50, 4], [2, 6])])
def test_each_token_needs_an_angle(angles):
    with pytest.raises(gk.GraphError, match="does not broadcast"):
        rotate([2, 4, 5, 8], *angles)
