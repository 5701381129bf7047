"""Runs every convolution kernel once, on shapes small enough for a simulated device."""

import graphkit as gk
from tests.opencl.ops.conv.networks import Network
from tests.opencl.support import sample


def small_network():
    net = Network()
    op = net.op
    x = net.conv(net.random(2, 3, 5, 4), (9, 3, 3, 2), pads=[1, 0, 2, 1], strides=[2, 1])
    y = net.shuffle(op.Relu(net.conv(x, (9, 3, 1, 1), group=3)), 3)
    y = net.conv(y, (9, 1, 3, 3), group=9, pads=[1] * 4) + x
    net.add(net.conv(y, (9, 9, 1, 1), fed=True))
    net.add(net.conv(y, (9, 9, 1, 1)) + x)
    net.add(op.Tanh(net.conv(y, (9, 2, 3, 2), transposed=True, strides=[2, 3])))
    pixels = sample((1, 16, 7, 7))
    pixels[0, 0, 6, 6] = 1000  # Winograd convolves this tile directly.
    image = net.feed(pixels)
    net.add(net.conv(image, (17, 16, 3, 3), pads=[1] * 4))
    wide = net.random(1, 37, 3, 4)
    for output in op.MaxPool(wide, kernel_shape=[2, 3], pads=[1] * 4, outputs=2):
        net.add(output)
    net.add(op.AveragePool(wide, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1))
    line = net.random(2, 19, 2, 9)
    net.add(net.conv(line, (19, 1, 3, 3), group=19, pads=[1] * 4))
    net.add(op.Tanh(net.conv(line, (19, 1, 2, 5), group=19, pads=[3, 2, 0, 2], strides=[1, 2])))
    net.add(op.LRN(wide, size=5))
    return net


if __name__ == "__main__":
    small_network().check()
    print(gk.devices()[0].platform)
