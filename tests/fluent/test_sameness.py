"""`==` and `!=` tell whether two outlets are the same one, and never pass for a tensor."""

import numpy as np
import pytest

import graphkit as gk

ONES = np.ones(3, np.float32)
USES = {
    "operand": lambda g, x, ids: x * (ids != 0),
    "left operand": lambda g, x, ids: (ids != 0) * x,
    "itself": lambda g, x, ids: g.op.Where(x != x, 0.0, x),
    "two outlets": lambda g, x, ids: g.op.Where(ids == ids * 2, -1.0, x),
    "number first": lambda g, x, ids: x + (0 == ids),  # noqa: SIM300
    "array first": lambda g, x, ids: x + (ONES == x),  # noqa: SIM300
    "text": lambda g, x, ids: g.op.Not(ids.cast("string") == "1"),
    "condition": lambda g, x, ids: g.if_(ids.sum() == 1, lambda: x, lambda: -x),
    "loop's condition": lambda g, x, ids: g.loop(lambda i, go, v: (i != 3, v), state=[x]),
    "result": lambda g, x, ids: g.output(ids == 0),
    "constant": lambda g, x, ids: g.constant(ids == 0, "float"),
    "mask": lambda g, x, ids: x[ids == 0],
    "size": lambda g, x, ids: x.reshape(1 + (x.dim(0) == 1), -1),
    "bound": lambda g, x, ids: x[: ids.sum() == 1],
    "in a list": lambda g, x, ids: x * [ids == 0, 1, 1],
    "joined": lambda g, x, ids: (x > 0) & ((ids == 0) | (ids == 1)),
    "inverted": lambda g, x, ids: ~(ids == 0),
    "scaled": lambda g, x, ids: x * (2.0 * (ids == 0)),
    "subtracted": lambda g, x, ids: x * (1 - (ids == 0)),
    "method": lambda g, x, ids: (ids == 0).where(x, 0),
    "indexed": lambda g, x, ids: (ids == 0)[:, None],
    "through numpy": lambda g, x, ids: x * np.where(ids == 0, 0, ONES),
    "times an array": lambda g, x, ids: x * (ONES * (ids == 0)),
    "replacement": lambda g, x, ids: (x > 0).replace_with(ids == 0),
}


@pytest.mark.parametrize("use", USES)
def test_a_comparison_is_no_tensor(use):
    g = gk.Graph()
    with pytest.raises(gk.GraphError, match=r"\.equal"):
        USES[use](g, g.input("x", "float[3]"), g.input("ids", "int64[3]"))


def test_a_comparison_is_still_a_truth_value():
    g = gk.Graph()
    x, y = g.input("x", "float[3]"), g.input("y", "float[3]")
    found = [x == x, x != y, x == y, x != x, x == 0, x in [None, 0, y, x], x in [y, "x"]]
    assert list(map(bool, found)) == [True, True, False, False, False, True, False]
    assert [x == x, x == y] == [True, False]
    assert ({x: 1, y: 2}[y], [y, x].index(x), [x, y].count(x)) == (2, 1, 1)
    assert sum(value == x for value in (x, y, x)) == 2
    assert ((x == y) | (x == x)) & True
    assert (repr(x == y), ["other", "same"][x == x]) == ("False", "same")
