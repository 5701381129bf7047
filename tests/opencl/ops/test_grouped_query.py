import numpy as np
import pytest

import graphkit as gk
from tests.opencl.support import assert_close, check, launches, run_on_opencl
from tests.ops.microsoft.test_decoder_attention import STEPS, grouped

LONG = {"long prompt": ([150], 150, 0), "long past": ([140], 70, 70), "late token": ([99], 1, 120)}


@pytest.mark.parametrize("form", [{"pairs": 8, "packed": True}, {"local_window_size": 20}], ids=str)
def test_every_kind_of_step(family, form):
    for step in (STEPS | LONG).values():
        check(*grouped(*step, **form))


def test_a_bias_a_cap_and_interleaved_pairs():
    form = {"softcap": 1.5, "extras": ["attention_bias"], "rotary_interleaved": 1}
    for step in ("padded prompt", "token into a buffer"):
        check(*grouped(*STEPS[step], pairs=8, size=32, **form))


def test_heads_too_deep_for_one_kernel():
    check(*grouped(*STEPS["token after padding"], pairs=8, size=272))


def test_a_step_with_no_tokens_keeps_the_cache():
    model, feeds = grouped([4], 0, 4)
    outputs = run_on_opencl(model, feeds)
    assert outputs["y0"].shape == (1, 0, 64)
    assert_close(outputs["y1"], feeds["x3"])


def test_layers_share_their_positions_and_angles():
    model, feeds = grouped(*STEPS["token"], pairs=8)
    alone = len(launches(model, feeds))
    (node,) = model.graph.nodes
    second = model.graph.op(
        node.op_type, node.outputs[0], *node.inputs[1:], domain=node.domain, outputs=3, **node.attrs
    )
    model.graph.output(second[0], "second")
    check(model, feeds)
    assert len(launches(model, feeds)) <= alone + 2


def test_a_position_beyond_the_tables_fails_the_run():
    model, feeds = grouped([6], 1, 5, pairs=8)
    node = model.graph.nodes[0]
    for index in (7, 8):
        node.inputs[index] = model.graph.constant(np.ones((5, 8), np.float32))
    with pytest.raises(gk.RunError, match=r"GroupQueryAttention.*out of range"):
        run_on_opencl(model, feeds)
