import numpy as np

from tests.opencl.ops.conv.networks import Network
from tests.opencl.support import launches, opencl_session, sample


def fused(net):
    """Check the results, and give the operators of each launch."""
    net.check()
    return [" ".join(ops) for ops in launches(net.model, net.feeds)]


def test_a_residual_block_is_one_launch_for_each_convolution(family):
    net = Network()
    op = net.op
    x = net.conv(net.random(2, 1, 5, 7), (19, 1, 1, 1))
    y = op.Clip(net.batch_norm(net.conv(x, (19, 1, 3, 3), group=19, pads=[1] * 4)), -0.5, 0.5)
    y = op.Relu(op.Add(x, net.batch_norm(net.conv(y, (19, 19, 1, 1), bias=False))))
    y = op.Sum(net.conv(y, (19, 1, 1, 1), group=19), x)
    net.add(op.GlobalMaxPool(y * op.Sigmoid(y)))
    assert fused(net) == [
        "Conv",
        "Conv BatchNormalization Clip",
        "Conv BatchNormalization Add Relu",
        "Conv Sum Sigmoid Mul",
        "GlobalMaxPool",
    ]


def test_residuals_of_every_layout(family):
    net = Network()
    op = net.op
    x = net.random(2, 16, 9, 8)
    wide = net.conv(net.random(2, 3, 10, 8), (21, 3, 1, 1))
    addends = [x, wide[:, 2:18, 1:], wide[:, :16, :0:-1], x[:, :, :1, :1], net.weight(2, 16, 9, 8)]
    for addend in addends:
        net.add(op.Relu(net.conv(x, (16, 16, 3, 3), pads=[1] * 4) + addend))
        net.add(op.Relu(addend + net.conv(x, (16, 16, 1, 1))))
        net.add(op.Tanh(addend + net.conv(x, (16, 1, 3, 3), group=16, pads=[1] * 4)))
    twice = net.conv(x, (5, 16, 1, 1))
    net.add(twice + twice)
    spread = net.conv(x, (16, 3, 2, 2), transposed=True, strides=[2, 2])
    net.add(spread + net.feed(sample(spread.shape)))
    net.check()


def test_images_of_every_layout(family):
    net = Network()
    wide = net.conv(net.random(2, 3, 10, 8), (21, 3, 1, 1))
    spread = net.op.Expand(wide[:1, :17, :1, :1], [2, 17, 3, 9])
    for image in (wide[:, 2:19], wide[:, :17, 1:], wide[:, :17, :, ::-1], wide[::-1, 4:], spread):
        net.add(net.conv(image, (33, 17, 1, 1)))
        net.add(net.conv(image, (17, 1, 3, 3), group=17, pads=[1] * 4))
    net.check()


def test_values_needed_elsewhere_are_not_fused_away(family):
    net = Network()
    y = net.conv(net.random(1, 3, 4, 4), (6, 3, 1, 1))
    normalized = net.batch_norm(y)
    for value in (y, normalized, net.op.Relu(normalized)):
        net.add(value)
    x = net.random(1, 3, 4, 4)
    net.add(net.batch_norm(net.conv(x, (6, 3, 1, 1)), fed=True))
    net.add(net.op.Relu(net.batch_norm(net.conv(x, (6, 3, 1, 1), fed=True))))
    net.add(net.op.Clip(net.conv(x, (6, 3, 1, 1)), None, net.feed(np.float32(0.25))))
    net.check()


def test_clamps_keep_nan(family):
    net = Network()
    x = net.feed(np.float32([[[np.nan, -1, 9, np.inf]]]))
    y = net.op.Conv(x, np.ones((1, 1, 1), np.float32))
    net.add(net.op.Relu(y), np.float32([[[np.nan, 0, 9, np.inf]]]))
    net.check()


def test_concat_is_written_in_place(family):
    net = Network()
    x = net.conv(net.random(2, 1, 6, 5), (7, 1, 1, 1))
    parts = [
        net.op.Relu(net.conv(x, (3, 7, 1, 1))),
        net.op.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4),
        net.conv(x, (35, 7, 3, 3), pads=[1] * 4),
    ]
    net.add(net.op.GlobalMaxPool(net.conv(net.op.Concat(*parts, axis=1), (4, 45, 1, 1))))
    assert fused(net) == ["Conv", "Conv Relu", "MaxPool", "Conv", "Conv", "GlobalMaxPool"]


def test_shuffles_are_stored_by_the_convolution_or_copied_once(family):
    net = Network()
    x = net.conv(net.random(2, 1, 3, 5), (6, 1, 1, 1))
    y = net.shuffle(net.op.Relu(net.conv(x, (57, 2, 1, 1), group=3)), 3)
    y = net.shuffle(net.conv(y, (10, 57, 1, 1)), 2)
    net.add(net.op.GlobalMaxPool(y))
    expected = ["Conv", "Conv Relu Reshape Transpose Reshape", "Conv", "Reshape", "GlobalMaxPool"]
    assert fused(net) == expected


def test_without_shortcuts_batch_normalization_subtracts_the_mean_first():
    net = Network()
    x = net.feed(np.float32([[[1e7, 1e7 + 1]]]))
    statistics = [np.float32([value]) for value in (1, 0, 1e7, 9)]
    for image in (x, net.op.Conv(x, np.ones((1, 1, 1), np.float32))):
        net.add(net.op.BatchNormalization(image, *statistics, epsilon=0.0))
    for y in opencl_session(net.model, math_shortcuts=False).run(net.feeds).values():
        np.testing.assert_allclose(y, [[[0, 1 / 3]]], rtol=1e-6)


def test_a_pad_of_zeros_becomes_the_convolutions_own(family):
    net = Network()
    x = net.conv(net.random(2, 1, 9, 8), (19, 1, 1, 1))

    def padded(pads, *filler, **attributes):
        return net.op.Pad(x, np.array([0, 0, *pads[:2], 0, 0, *pads[2:]]), *filler, **attributes)

    net.add(net.conv(padded([0, 4, 1, 2]), (19, 1, 3, 3), group=19, strides=[2, 2]))
    net.add(net.conv(padded([1, 0, 5, 1], np.float32(0)), (4, 19, 3, 2), auto_pad="SAME_LOWER"))
    for kept in (
        padded([1, 1, -1, 1]),
        padded([1] * 4, np.float32(2)),
        padded([1] * 4, mode="edge"),
    ):
        net.add(net.conv(kept, (4, 19, 3, 2)))
    assert sorted(ops for ops in fused(net) if "Pad" in ops) == ["Conv Pad"] * 2 + ["Pad"] * 3
