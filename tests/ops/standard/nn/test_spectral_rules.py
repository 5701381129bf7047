import numpy as np
import pytest

import graphkit as gk
from tests.support import assert_close, run_onnxruntime


def stft(shape, step=3, window=8, length=8):
    g = gk.Graph(opset=17)
    x = g.input("x", f"float{shape}")
    g.output(g.op.STFT(x, np.int64(step), np.ones(window, np.float32), np.int64(length)), "y")
    return gk.Model(g)


@pytest.mark.parametrize("shape", [[2, 40], [2, 40, 1]])
def test_a_real_signal_may_omit_its_last_axis(shape):
    model = stft(shape)
    assert model.graph.outputs[0].shape == (2, 11, 5, 2)
    feeds = gk.generate_feeds(model)
    assert_close(model.into_session().run(feeds), run_onnxruntime(model, feeds))


def test_an_open_length_gives_a_computed_number_of_frames():
    assert stft("[N,L]").graph.outputs[0].shape == ("N", "max((L + 1) // 3 - 2, 0)", 5, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shape": [40]}, "needs rank 3"),
        ({"shape": [1, 40, 3]}, "1 or 2"),
        ({"shape": [1, 7]}, "does not fit"),
        ({"shape": [1, 40], "step": 0}, "1 or more"),
        ({"shape": [1, 40], "window": 5}, "length of a frame"),
    ],
)
def test_impossible_transforms_are_refused(arguments, message):
    with pytest.raises(gk.GraphError, match=message):
        stft(**arguments)
