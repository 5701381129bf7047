import numpy as np
import pytest

from tests.ops.oracle import check, ints, run_kernel, sample


def test_shared_heads_with_a_cache_and_a_mask():
    inputs = sample(2, 3, 16) / 3, sample(2, 3, 8) / 3, sample(2, 3, 6), sample(3, 5)
    past = sample(2, 2, 2, 4) / 3, sample(2, 2, 2, 3)
    attrs = {"q_num_heads": 4, "kv_num_heads": 2, "is_causal": 1, "softcap": 2.0}
    check("Attention", 23, *inputs, *past, outputs=3, atol=1e-5, **attrs)


def test_a_query_that_sees_no_key_gives_zeros_but_nan_is_kept():
    q, k = sample(1, 1, 3, 4), sample(1, 1, 2, 4)
    q[0, 0, 2] = np.nan
    (y,) = run_kernel("Attention", 24, q, k, k, np.array([[0, 0], [1, 0], [1, 1]], bool))
    np.testing.assert_array_equal(y[0, 0], [np.zeros(4), k[0, 0, 0], np.full(4, np.nan)])


def test_attention_errors():
    q, k = sample(1, 3, 2, 4), sample(1, 2, 2, 4)
    with pytest.raises(ValueError, match="do not fit together"):
        run_kernel("Attention", 23, q, k, k)
    with pytest.raises(ValueError, match="needs a q_num_heads"):
        run_kernel("Attention", 23, q[0], k, k)
    with pytest.raises(ValueError, match=r"a mask of shape \(2, 5\)"):
        run_kernel("Attention", 23, k, k, k, sample(2, 5))


def test_rotary_embedding():
    inputs, positions = (sample(1, 3, 12), sample(5, 2), sample(5, 2, seed=1)), ints(4, 0, 2)[None]
    attrs = {"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": 1}
    check("RotaryEmbedding", 23, *inputs, positions, atol=1e-5, **attrs)
    with pytest.raises(IndexError, match="index 5 is out of range"):
        run_kernel("RotaryEmbedding", 23, *inputs, positions + 1, **attrs)
