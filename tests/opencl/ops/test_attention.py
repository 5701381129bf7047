import numpy as np
import pytest

import graphkit as gk
from tests.opencl.ops.agreement import Agreement, ints
from tests.opencl.support import run_on_opencl, sample


def test_attention_with_shared_heads_masks_and_a_past(family):
    cases = Agreement(opset=24)
    q, k, v = cases.random(2, 6, 19, 5), cases.random(2, 2, 19, 5), cases.random(2, 2, 19, 3)
    cases.add(cases.op.Attention(q, k, v, is_causal=1))
    past = cases.random(2, 2, 4, 5), cases.random(2, 2, 4, 3)
    cases.add_all(cases.op.Attention(q, k, v, cases.random(2, 1, 19, 23), *past, outputs=3))
    flat = [cases.random(2, length, 5 * heads) for length, heads in [(3, 4), (21, 2), (21, 2)]]
    cases.add(cases.op.Attention(*flat, cases.random(3, 21), q_num_heads=4, kv_num_heads=2))
    cases.check()


def test_a_query_that_sees_no_key_gives_zeros():
    cases = Agreement(opset=24)
    q, k = cases.random(2, 2, 5, 4), cases.random(2, 2, 9, 4)
    mask = sample((5, 7), bool)
    mask[3] = False
    shown = cases.op.Attention(q, k, k, cases.feed(mask), qk_matmul_output_mode=3, outputs=4)
    cases.add_alone(shown[0])
    cases.add_alone(shown[3])
    counts = cases.feed(ints(2, 9))
    cases.add_alone(cases.op.Attention(q, k, k, None, None, None, counts, is_causal=1, softcap=0.5))
    cases.check()
    masked, _, padded = run_on_opencl(cases.model, cases.feeds).values()
    assert not masked[:, :, 3].any()
    assert not padded[0, :, :3].any()


def test_rotary_embedding():
    cases = Agreement(opset=23)
    positions = cases.random(2, 5, dtype=np.int64, low=0, high=7)
    caches = cases.random(7, 9), cases.random(7, 9)
    cases.add(cases.op.RotaryEmbedding(cases.random(2, 3, 5, 18), *caches, positions))
    angles = cases.random(2, 5, 3), cases.random(2, 5, 3)
    part = {"interleaved": 1, "num_heads": 3, "rotary_embedding_dim": 6}
    cases.add(cases.op.RotaryEmbedding(cases.random(2, 5, 24), *angles, **part))
    cases.check()
    with pytest.raises(gk.RunError, match=r"RotaryEmbedding.*out of range"):
        run_on_opencl(cases.model, cases.feeds | {"in0": np.full((2, 5), 7)})


@pytest.mark.parametrize(("queries", "keys"), [(0, 3), (3, 0)])
def test_attention_with_no_queries_or_no_keys(queries, keys):
    cases = Agreement(opset=24)
    q, k = cases.random(2, 2, queries, 4), cases.random(2, 2, keys, 4)
    for outlet in cases.op.Attention(q, k, k, is_causal=1, outputs=3):
        cases.add_alone(outlet)
    cases.check()
