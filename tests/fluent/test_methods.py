"""Reductions, layout and network layers mean the same in every opset."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from graphkit.ir import Graph
from tests.fluent.harness import check, every_opset, run, sample


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def windows(x, size):
    return sliding_window_view(x, (size, size), axis=(2, 3))


@every_opset
def test_reductions(opset):
    cases = [
        lambda x: x.sum(),
        lambda x: x.mean(-1),
        lambda x: x.max((0, 2), keepdims=True),
        lambda x: x.min(1) + x.prod(1),
        lambda x: x.sum(()),
        lambda x: x.std(1),
        lambda x: (x > 0).sum(1),
        lambda x: (x > 2).any(-1) ^ (x > -2).all(-1),
        lambda x: x.argmax(),
        lambda x: x.argmin(-2),
        lambda x: x.cumsum(1),
        lambda x: x.cumsum(),
        (
            lambda x: x.cumsum(-1, exclusive=True, reverse=True),
            lambda x: x.sum(-1, keepdims=True) - x.cumsum(-1),
        ),
        (lambda x: x.arg_max(), lambda x: x.argmax(0, keepdims=True)),
        (lambda x: x.reduce_sum([1]), lambda x: x.sum(1, keepdims=True)),
        (lambda x: x.reduce_l1([]), abs),
        (lambda x: x.reduce_l2(-1, keepdims=False), lambda x: np.linalg.norm(x, axis=-1)),
        (lambda x: x.reduce_log_sum_exp(0, False), lambda x: np.log(np.exp(x).sum(0))),
        (lambda x: x.top_k(2)[0], lambda x: -np.sort(-x)[..., :2]),
        (lambda x: x.top_k(1, 1, largest=False)[1], lambda x: x.argmin(1, keepdims=True)),
    ]
    check(opset, cases, sample(2, 3, 4), resized=[sample(3, 2, 5)], atol=1e-5)


@every_opset
def test_shapes_and_layout(opset):
    pads = [(0, 0), (1, 2), (0, 1)]
    cases = [
        lambda x: x.reshape(-1, 2),
        lambda x: x.flatten(),
        lambda x: x.transpose(-1, 0, 1),
        lambda x: x.mT.T,
        lambda x: x[None, :, :1].squeeze((0, -2)),
        lambda x: x.astype(np.int32),
        (lambda x: x.reshape([x.dim(-1), -1]), lambda x: x.reshape(x.shape[-1], -1)),
        (lambda x: x.reshape("N", -1), lambda x: x.reshape(len(x), -1)),
        (lambda x: x.flatten(-1), lambda x: x.reshape(-1, x.shape[-1])),
        (lambda x: x.shape_of(1), lambda x: np.array(x.shape[1:])),
        (lambda x: x.unsqueeze([-1, 0]), lambda x: x[None, ..., None]),
        (lambda x: x.expand(2, 1, 1, 1), lambda x: np.stack([x, x])),
        (lambda x: x.tile(2), lambda x: np.tile(x, 2)),
        (lambda x: x.tile([2, 1, 1, 2]), lambda x: np.tile(x, [2, 1, 1, 2])),
        (lambda x: x.concat([-x, x], axis=-1), lambda x: np.concatenate([x, -x, x], -1)),
        (lambda x: x.stack(-x, axis=-1), lambda x: np.stack([x, -x], -1)),
        (lambda x: x.split(2, axis=-1)[1], lambda x: np.split(x, 2, -1)[1]),
        (lambda x: x.split([1, 2], axis=1)[1], lambda x: x[:, 1:]),
        (lambda x: x.pad(1), lambda x: np.pad(x, 1)),
        (lambda x: x.pad(pads, 7), lambda x: np.pad(x, pads, constant_values=7)),
        (
            lambda x: x.pad([0, 1, 1, 2], axes=[-1, 1], mode="edge"),
            lambda x: np.pad(x, pads, "edge"),
        ),
        (lambda x: x.gather([[1, 0]], axis=-1), lambda x: x.take([[1, 0]], -1)),
        (lambda x: x.triu(1), lambda x: np.triu(x, 1)),
        (lambda x: x.tril(), np.tril),
    ]
    check(opset, cases, sample(2, 3, 4), resized=[sample(3, 3, 6)], shapes=[("N", 3, 4)])


@every_opset
def test_softmax_is_over_one_axis(opset):
    cases = [
        (lambda x: x.softmax(), lambda x: softmax(x, -1)),
        (lambda x: x.softmax(1), lambda x: softmax(x, 1)),
        (lambda x: x.log_softmax(0), lambda x: np.log(softmax(x, 0))),
    ]
    for shape in ((2, 3, 4), None):
        check(opset, cases, sample(2, 3, 4), shapes=[shape])


@every_opset
def test_normalisations(opset):
    row, each = sample(5), abs(sample(4))
    column = each[:, None]

    def grouped(x):
        return standardized(x.reshape(len(x), 2, -1), -1).reshape(x.shape)

    cases = [
        (lambda x: x.layer_norm(row, row), lambda x: standardized(x, -1) * row + row),
        (lambda x: x.layer_norm(axis=1), lambda x: standardized(x, (1, 2))),
        (
            lambda x: x.rms_norm(row),
            lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * row,
        ),
        (lambda x: x.normalize(), lambda x: x / np.linalg.norm(x, axis=-1, keepdims=True)),
        (lambda x: x.instance_norm(each, each), lambda x: (standardized(x, -1) + 1) * column),
        (lambda x: x.group_norm(each, each, 2), lambda x: (grouped(x) + 1) * column),
        (
            lambda x: x.batch_norm(each, each, each, each, epsilon=0.5),
            lambda x: ((x - column) / np.sqrt(column + 0.5) + 1) * column,
        ),
    ]
    check(opset, cases, sample(2, 4, 5), resized=[sample(3, 4, 5)], atol=1e-5)


@every_opset
def test_windows(opset):
    weights, bias = sample(4, 2, 3, 3), sample(4)

    def convolved(x):
        patches = windows(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), 3)[:, :, ::2, ::2]
        return np.einsum("nchwij,fcij->nfhw", patches, weights) + bias[:, None, None]

    def doubled(x):
        return x.repeat(2, 2).repeat(2, 3)

    doubling = np.eye(2, dtype="f")[..., None, None] * np.ones((2, 2), "f")
    cases = [
        (lambda x: x.conv(weights, bias, strides=2, pads=1), convolved),
        (lambda x: x.conv_transpose(doubling, strides=2), doubled),
        (lambda x: x.max_pool(2, 2), lambda x: windows(x, 2)[:, :, ::2, ::2].max((-1, -2))),
        (lambda x: x.average_pool([3, 3], dilations=1), lambda x: windows(x, 3).mean((-1, -2))),
        (lambda x: x.global_average_pool(), lambda x: x.mean((2, 3), keepdims=True)),
        (lambda x: x.resize(2), doubled),
    ]
    check(opset, cases, sample(1, 2, 4, 6), resized=[sample(2, 2, 5, 4)], atol=1e-4)


@every_opset
def test_resize_means_what_it_does_in_opset_13(opset):
    def results(version):
        graph = Graph("resize", opset=version)
        x = graph.input("x", "float[N,2,4,6]")
        for mode in ("nearest", "linear"):
            graph.output(x.resize([1.5, 0.5], mode=mode))
            graph.output(x.resize(sizes=[7, 9], mode=mode))
            graph.output(x.resize(sizes=3, axes=2, mode=mode))
        return run(graph, {"x": sample(2, 2, 4, 6)})

    for result, expected in zip(results(opset), results(13), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5)
