"""Indexing agrees with numpy in every opset, and goes on agreeing when the input is resized."""

import itertools

import numpy as np
import pytest

from tests.fluent.harness import check, every_opset, sample

PAIRS = np.array([[0, 1], [-1, 0]])
S = np.s_
BASIC = [
    S[0], S[-1, 1], S[:], S[...], S[1:], S[:, :-1, 1:3], S[..., 2], S[None], S[..., None],
    S[0, None, ..., None, -1], S[:, ::2], S[..., ::-1], S[-1::-2, 1], S[[1, 0]], S[:, PAIRS],
    S[..., [-1, 0], :], S[0, [1, 2]], S[:, np.int64(1)], S[()],
]  # fmt: skip
ADVANCED = [
    S[0, :, [1, 2]], S[[0, 1], [2, -1]], S[:, PAIRS, [1, 2]], S[PAIRS, :, [1, 2]],
    S[[0, 1], None, [1, 2]], S[:, [0, 1], ..., [1, 2]], S[1, PAIRS, [0, 1]], S[:, []],
]  # fmt: skip


def by_key(keys):
    return [lambda x, key=key: x[key] for key in keys]


@every_opset
def test_constant_keys(opset):
    check(opset, by_key(BASIC + ADVANCED), sample(2, 3, 4), resized=[sample(3, 5, 6)])


@every_opset
def test_unknown_rank(opset):
    check(opset, by_key(BASIC), sample(2, 3, 4), shapes=[None])


@pytest.mark.parametrize("opset", [9, 13])
def test_every_kind_of_slice(opset):
    bounds = [None, -9, -2, -1, 0, 2, 2**70]
    keys = itertools.starmap(slice, itertools.product(bounds, bounds, [1, 2, -1, -3]))
    check(opset, by_key(keys), sample(5), resized=[sample(1)])


@every_opset
def test_outlets_as_bounds_and_indices(opset):
    cases = [
        lambda x, n: x[:n],
        lambda x, n: x[n:, -n:],
        lambda x, n: x[n::-1],
        lambda x, n: x[:n:-2],
        lambda x, n: x[n - 9 :: -1],
        lambda x, n: x[n],
        lambda x, n: x[n, PAIRS],
        (lambda x, n: x[:, : x.dim(0) - 1], lambda x, n: x[:, : len(x) - 1]),
        (lambda x, n: x.slice([1], [n], axes=[-1]), lambda x, n: x[:, 1:n]),
        (lambda x, n: x.flip(), lambda x, n: np.flip(x)),
    ]
    if opset >= 10:
        cases.append(lambda x, n: x[::n])
    resized = [sample(3, 6), np.array(-1, np.int32)]
    check(opset, cases, sample(4, 5), np.array(2, np.int32), resized=resized)


@every_opset
def test_masks(opset):
    mask = np.array([True, False, True])
    cases = [lambda x: x[:, mask], lambda x: x[[True, False]], lambda x: x[:, mask, [0, 1]]]
    if opset >= 9:
        cases += [lambda x: x[x > 0], lambda x: x[x[..., 0] > 0], lambda x: x[:, x[0] > 0]]
    check(opset, cases, sample(2, 3, 4))
