import numpy as np
import pytest

import graphkit as gk
from tests.passes.oracle import parse
from tests.support import cases, run_onnxruntime

TOKENS = """g (int64[B,L] ids, int64[B,L] attention_mask, int64[B] lengths, int32[B,L] divisor)
    => (float[B,L] y, int32[B,L] q) <float[3] table = {1, 2, 3}> {
    y = my.Embed(table, ids)
    q = Div(divisor, divisor) }
    <domain: "my", opset_import: ["": 22]>
    Embed (t, i) => (e) { j = Cast<to = 6>(i)\n e = Gather(t, j) }"""


def test_values_suit_their_use():
    feeds = gk.generate_feeds(parse(TOKENS), dims={"L": 40})
    assert {feed.shape for feed in feeds.values()} == {(2, 40), (2,)}
    assert set(feeds["ids"].flat) == {0, 1, 2}
    assert feeds["attention_mask"].sum(axis=1).tolist() == feeds["lengths"].tolist() == [40, 30]
    assert feeds["divisor"].all()


def test_the_seed_decides():
    first, again, other = (gk.generate_feeds(parse(TOKENS), seed)["ids"] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    "text",
    [
        "g (float[A,B] a, float[C,D] b) => (float[] y) { y = Add(a, b) }",
        """g (float[N,1,H,W] x) => (float[] y) { y = MaxPool<kernel_shape = [100, 100]>(x) }""",
        "g (float[N,5] x, int64[1] k) => (float[] y, int64[] i) { y, i = TopK(x, k) }",
        "g (float[N,6] x, int64[3] s) => (float[] y) { y = Reshape(x, s) }",
        "g (seq(float[N]) s, int64 i) => (float[] y) { y = SequenceAt(s, i) }",
        "g (optional(float[2]) o) => (float[] y) { y = OptionalGetElement(o) }",
        "g (string[N] s) => (string[] y) { y = StringConcat(s, s) }",
        "g (float[] x) => (float[] y) { y = Log(x) }",
    ],
)
def test_onnx_runtime_accepts_them(text):
    model = parse(text)
    y = run_onnxruntime(model, gk.generate_feeds(model))["y"]
    assert y.size
    assert y.dtype == object or np.isfinite(y).all()


@pytest.mark.parametrize("name", cases())
def test_each_case_agrees_with_itself(name):
    model = gk.load(cases()[name][0])
    assert gk.compare(model, model.copy()).max_error == 0


@pytest.mark.parametrize("dims", [{"l": 3}, {"L": -1}, {"L": "3"}])
def test_bad_dims(dims):
    with pytest.raises(gk.FeedError, match="'L'"):
        gk.generate_feeds(parse(TOKENS), dims=dims)
