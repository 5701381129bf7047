"""Layers with seeded parameters, for building many cases into one model."""

import numpy as np

from tests.opencl.support import Cases, sample


class Network(Cases):
    def parameter(self, array, fed):
        return self.feed(array) if fed else self.graph.constant(array)

    def conv(self, x, shape, bias=True, fed=False, transposed=False, **attrs):
        """A convolution with weights of `shape`, which are inputs of the model if `fed`."""
        seed = len(self.graph.nodes)
        parameters = [sample(shape, x.dtype, seed) * float(np.prod(shape[1:])) ** -0.5]
        if bias:
            channels = shape[1] * attrs.get("group", 1) if transposed else shape[0]
            parameters.append(sample([channels], x.dtype, seed + 1))
        op = self.op.ConvTranspose if transposed else self.op.Conv
        return op(x, *[self.parameter(array, fed) for array in parameters], **attrs)

    def batch_norm(self, x, fed=False, **attrs):
        gain, shift, mean, spread = sample([4, x.shape[1]], x.dtype, len(self.graph.nodes))
        parameters = [self.parameter(p, fed) for p in (gain, shift, mean, abs(spread) + 1)]
        return self.op.BatchNormalization(x, *parameters, **attrs)

    def shuffle(self, x, groups):
        batch, channels, *sizes = x.shape
        split = self.op.Reshape(x, [batch, groups, channels // groups, *sizes])
        swapped = self.op.Transpose(split, perm=[0, 2, 1, *range(3, len(sizes) + 3)])
        return self.op.Reshape(swapped, list(x.shape))
