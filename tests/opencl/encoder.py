"""A small transformer with awkward sizes. As a script it checks the core kernels on one device."""

import numpy as np

import graphkit as gk
from tests.opencl.support import Cases, assert_close, sample

WIDTH, HEADS = 18, 2


def encoder():
    g = gk.Graph(opset=17)
    op = g.op
    seeds = iter(range(100))

    def weight(*shape):
        return g.constant(sample(shape, seed=next(seeds)) / 3)

    def dense(x, inputs=WIDTH, outputs=WIDTH):
        return x @ weight(inputs, outputs) + weight(outputs)

    def normalized(x):
        centered = x - op.ReduceMean(x, axes=[-1])
        deviation = op.Sqrt(op.ReduceMean(centered * centered, axes=[-1]) + 1e-5)
        return centered / deviation * weight(WIDTH) + weight(WIDTH)

    def heads(x, perm):
        return op.Transpose(op.Reshape(dense(x), [0, 0, HEADS, -1]), perm=perm)

    ids, mask = g.input("ids", "int64[B,S]"), g.input("mask", "int64[B,S]")
    positions = op.Slice(weight(1, 100, WIDTH), [0], op.Shape(ids, start=1), [1])
    x = normalized(op.Gather(weight(50, WIDTH), ids) + positions)
    bias = (1 - op.Unsqueeze(mask, [1, 2]).cast(np.float32)) * -1e4
    weights = op.Softmax(heads(x, [0, 2, 1, 3]) @ heads(x, [0, 2, 3, 1]) / 3 + bias)
    mixed = op.Transpose(weights @ heads(x, [0, 2, 1, 3]), perm=[0, 2, 1, 3])
    x = normalized(dense(op.Reshape(mixed, [0, 0, WIDTH])) + x)
    g.output(dense(op.Tanh(dense(x, outputs=27)), inputs=27) + x, "y")
    return gk.Model(g)


def tokens(batch, length):
    mask = np.ones((batch, length), np.int64)
    mask[1::2, length // 2 + 1 :] = 0
    return {"ids": sample((batch, length), np.int64, low=0, high=50), "mask": mask}


def other_kernels():
    cases = Cases()
    x = cases.random(3, 5, 7)
    cases.add(x @ cases.op.Transpose(x, perm=[0, 2, 1]))
    cases.add(cases.op.Softmax(x, axis=1))
    cases.add(cases.op.Hardmax(x))
    cases.add(cases.op.Concat(cases.op.Transpose(x), -cases.random(7, 2, 3), axis=1))
    cases.add(x.cast(np.float16))
    return cases


if __name__ == "__main__":
    other = other_kernels()
    for model, runs in [(encoder(), [tokens(2, 5), tokens(1, 2)]), (other.model, [other.feeds])]:
        session = gk.Session(model, providers=["opencl"])
        for feeds in runs:
            expected = gk.Session(model, providers=["numpy"]).run(feeds)
            for name, actual in session.run(feeds).items():
                assert_close(actual, expected[name], name)
    print(gk.devices()[0].platform)
