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


@pytest.mark.parametrize(
    ("new", "past", "mask"),
    [
        ("?", "?", "?"),
        ("1", "past", "total"),
        ("new", "past", '"past + 1"'),
        ("new", "past", '"past + new"'),
        ("new", "past", "new"),
        ("new", "past", "20"),
    ],
)
@pytest.mark.parametrize("name", ["mask", "seen"])
def test_a_decoder_verifies_whatever_its_lengths_are_called(new, past, mask, name):
    if name == "seen" and mask == "?":
        mask = "total"
    model = gk.parse(f"""<ir_version: 8, opset_import: ["" : 17]>
    g (float[N,{new}] x, float[N,2,{past},1] cache, float[N,{mask}] {name}) => (float[?,?] y)
    <int64[2] axes = {{1, 3}}> {{ old = ReduceSum<keepdims = 0>(cache, axes)
      keys = Concat<axis = 1>(old, x)\n y = Concat<axis = 0>(keys, {name}) }}""")
    feeds = gk.generate_feeds(model)
    assert feeds[name].shape[1] == feeds["cache"].shape[2] + feeds["x"].shape[1]
    assert gk.compare(model, model.copy().optimize()).ok
