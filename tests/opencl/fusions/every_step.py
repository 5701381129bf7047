"""Runs each kernel of kernels_cl/attention on small, awkward shapes, and prints the platform."""

import numpy as np

import graphkit as gk
from tests import decoder
from tests.opencl.lowering.test_caches import Decoding, Grouped
from tests.opencl.ops.agreement import Agreement, ints
from tests.opencl.support import assert_close, opencl_session
from tests.ops.microsoft.test_decoder_attention import grouped


def agree(model, feeds):
    expected = gk.Session(model, providers=["numpy"]).run(feeds)
    for name, actual in opencl_session(model).run(feeds).items():
        assert_close(actual, expected[name], name)


def main():
    model = decoder.layer(heads=2, key_heads=1, depth=6, rotated=4)
    for step in [(2, 1, 5), (1, 5, 0)]:
        agree(model, decoder.step_feeds(model, *step))
    decoding = Decoding(Grouped(size=6, pairs=2))
    cache = decoding.step(decoding.started())
    decoding.layer.padding = 1
    decoding.step(cache)
    decoding.assert_all_still_hold()
    agree(*grouped([4, 2], 1, 5, packed=True, pairs=2, size=6, local_window_size=2))

    cases = Agreement(opset=24)
    q, k = cases.random(2, 1, 4, 6), cases.random(2, 1, 7, 6)
    counts = cases.feed(ints(2, 7))
    cases.add_alone(cases.op.Attention(q, k, k, None, None, None, counts, is_causal=1))
    positions = cases.random(2, 4, dtype=np.int64, low=0, high=7)
    cases.add(cases.op.RotaryEmbedding(q, cases.random(7, 3), cases.random(7, 3), positions))
    cases.check()
    print(gk.devices()[0].platform)


if __name__ == "__main__":
    main()
