import pytest

import graphkit as gk

DECODER = """<ir_version: 8, opset_import: ["" : 17]>
    g (float[N,new] x, float[N,past] cache, float[N,total] mask) => (float[?,?] y)
    { keys = Concat<axis = 1>(cache, x)\n y = Concat<axis = 0>(keys, mask) }"""


@pytest.mark.parametrize("dims", [{}, {"new": 5}, {"new": 3, "past": 9}])
def test_a_mask_covers_the_past_and_the_new_tokens(dims):
    model = gk.parse(DECODER)
    feeds = gk.generate_feeds(model, dims=dims)
    assert feeds["mask"].shape[1] == feeds["cache"].shape[1] + feeds["x"].shape[1]
