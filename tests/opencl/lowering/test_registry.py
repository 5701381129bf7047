import numpy as np
import pytest

import graphkit as gk
from graphkit.providers.opencl.lowering.registry import FUSIONS, LOWERINGS, fuses, lowers
from tests.opencl.support import run_on_opencl


def test_priorities_decide_whatever_the_order_of_registration(monkeypatch):
    monkeypatch.setitem(LOWERINGS, ("", "Identity"), {})
    ran = []
    for priority, takes in [(0, True), (2, False), (1, True), (-1, True)]:

        @lowers("Identity", supports=lambda node, target, takes=takes: takes, priority=priority)
        def lower(ctx, node, priority=priority):
            ran.append(priority)
            ctx.bind(node.outputs[0], ctx.view(node.inputs[0]))

    g = gk.Graph()
    g.output(g.op.Identity(g.input("x", "float[2]")), "y")
    assert run_on_opencl(gk.Model(g), [np.ones(2, np.float32)])["y"].tolist() == [1, 1]
    assert ran == [1]


@pytest.mark.parametrize(("register", "table"), [(lowers, LOWERINGS), (fuses, FUSIONS)])
def test_a_tie_is_refused(register, table):
    before = dict(table["", "MatMul"])
    with pytest.raises(ValueError, match="MatMul is registered twice with priority 0"):
        register("MatMul")(lambda *args: None)
    assert table["", "MatMul"] == before
