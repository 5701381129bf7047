"""Integer convolutions, which must give exactly what numpy does.

Scales are powers of two, so floats are exact too, and many results are ties. As a script this runs
small cases, for a simulated device.
"""

import numpy as np

import graphkit as gk
from tests.opencl.support import Cases

FULL = {"int8": (-128, 128), "uint8": (0, 256)}


class IntegerCases(Cases):
    """Its sessions fold constants, as they do by default."""

    def __init__(self):
        super().__init__(opset={"": 21, "com.microsoft": 1})
        self.rng = np.random.default_rng(0)

    def levels(self, shape, dtype="uint8", limits=None):
        """Bytes whose first and last slices are as small and as large as they can be."""
        low, high = limits or FULL[dtype]
        levels = self.rng.integers(low, high, shape).astype(dtype)
        if len(shape) > 2 and shape[0] > 1:
            levels[0], levels[-1] = low, high - 1
        return levels

    def image(self, shape, dtype="uint8", channels_last=True):
        levels = self.levels(shape, dtype)
        if not channels_last:
            return self.feed(levels)
        last = len(shape) - 1
        return self.feed(np.moveaxis(levels, 1, -1).copy()).transpose(0, last, *range(1, last))

    def add_sums(self, x, shape, dtype="int8", limits=None, zeros=None, fed=False, **attributes):
        """A ConvInteger. Its weights are inputs if they are `fed`."""
        given = self.feed if fed else self.graph.constant
        zeros = self.levels(shape[:1], dtype) if zeros == "channels" else zeros
        self.add(
            self.op.ConvInteger(
                x, given(self.levels(shape, dtype, limits)), self.feed(np.array(37, x.dtype)),
                None if zeros is None else given(np.asarray(zeros, dtype)),
                group=x.shape[1] // shape[1], **attributes,
            )
        )  # fmt: skip

    def scales(self, count):
        return (2.0 ** self.rng.integers(-11, -8, count)).astype(np.float32)

    def qlinear(self, x, shape, dtype="uint8", limits=None, fed=False, **attributes):
        operands = [
            np.float32(0.5), np.array(37, x.dtype), self.levels(shape, "int8", limits),
            self.scales(shape[0]), np.zeros(shape[0], np.int8), np.float32(0.25),
            np.array(101, dtype), self.rng.integers(-9000, 9000, shape[0], np.int32),
        ]  # fmt: skip
        operands = map(self.feed, operands) if fed else operands
        return self.op.QLinearConv(x, *operands, group=x.shape[1] // shape[1], **attributes)

    def dequantized(self, x, scale=0.5, zero=37):
        return self.op.DequantizeLinear(x, np.float32(scale), np.array(zero, x.dtype))

    def quantized(self, x, scale=0.25, zero=101, dtype="uint8"):
        return self.op.QuantizeLinear(x, np.float32(scale), np.array(zero, dtype))

    def group(self, x, shape, limits=None, **attributes):
        """A Conv of floats by dequantised bytes."""
        levels, scales = (
            self.graph.constant(self.levels(shape, "int8", limits)),
            self.scales(shape[0]),
        )
        weights = self.op.DequantizeLinear(levels, scales, axis=0)
        bias = self.rng.integers(-99, 99, shape[0]).astype(np.float32) / 8
        return self.op.Conv(x, weights, bias, group=x.shape[1] // shape[1], **attributes)

    def block(self, x, limits=None):
        """An inverted residual block in Q/DQ form, of which each convolution is one launch."""
        channels, floats = x.shape[1], self.dequantized(x)
        y = self.group(floats, (40, channels, 1, 1), limits).clip(-3.1, 20)
        y = self.dequantized(self.quantized(y), 0.25, 101)
        y = self.group(y, (40, 1, 3, 3), limits, pads=[1] * 4).relu()
        y = self.group(self.dequantized(self.quantized(y), 0.25, 101), (channels, 40, 1, 1), limits)
        y = floats + self.dequantized(self.quantized(y, 0.125, -7, "int8"), 0.125, -7)
        return self.quantized(y.relu(), 0.5, 3, x.dtype)

    def wrapped(self, floats, scale=0.25, zero=101, dtype="uint8"):
        """What a quantiser puts after a node."""
        return self.dequantized(self.quantized(floats, scale, zero, dtype), scale, zero)

    def swish(self, floats):
        return floats * self.wrapped(floats.sigmoid(), 1 / 256, -128, "int8")

    def shuffled(self, floats, groups):
        batch, channels, *sizes = floats.shape
        split = self.wrapped(floats.reshape([batch, groups, channels // groups, *sizes]))
        return self.wrapped(split.transpose(0, 2, 1, 3, 4)).reshape(floats.shape)

    def session(self):
        return gk.Session(self.model, providers=["opencl"])

    def check(self, tolerance=None):
        session = self.session()
        actual = session.run(self.feeds)
        assert set(session.placement.values()) - {"plan"} == {"opencl"}
        for name, value in gk.Session(self.model, providers=["numpy"]).run(self.feeds).items():
            assert len(np.unique(value)) > 3, name
            np.testing.assert_array_equal(actual[name], value, name, strict=True)


if __name__ == "__main__":
    cases = IntegerCases()
    cases.add(cases.block(cases.image((1, 20, 3, 3))))
    cases.add_sums(cases.image((1, 3, 3, 4), channels_last=False), (5, 3, 3, 3), pads=[1] * 4)
    cases.add_sums(cases.image((1, 6, 9), "int8"), (6, 3, 2), zeros=100, fed=True, dilations=[2])
    cases.add_sums(cases.image((1, 5, 4, 5)), (5, 1, 3, 2), zeros=100, pads=[2] * 4, strides=[2, 2])
    grouped = cases.group(cases.dequantized(cases.image((1, 8, 2, 3))), (6, 4, 1, 1))
    active = cases.wrapped(cases.swish(cases.wrapped(grouped)))
    cases.add(cases.quantized(active.sigmoid(), 1 / 256, 0))
    grouped = cases.group(cases.dequantized(cases.image((1, 8, 2, 3))), (6, 4, 1, 1))
    cases.add(cases.quantized(cases.shuffled(cases.wrapped(grouped), 2)))
    cases.check()
    print(gk.devices()[0].platform)
