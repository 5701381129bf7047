import pytest

import graphkit as gk
from graphkit.edit.idioms.heads import appending, unrepeated, untransposed
from tests.decoder import repeated, transposed, transposed_as_a_stack


@pytest.fixture
def k():
    return gk.Graph().input("k", "float[B,2,T,4]")


def test_each_spelling(k):
    assert untransposed(transposed(k)).value is k
    assert untransposed(transposed_as_a_stack(k)).value is k
    assert unrepeated(repeated(k, 3)).value is k
    assert unrepeated(k.unsqueeze(2).tile([1, 1, 3, 1, 1]).reshape(0, 6, -1, 4)).value is k
    assert appending(whole := k.concat(k, axis=-2)) is whole.producer


def test_lookalikes(k):
    assert untransposed(k.transpose(0, 3, 2, 1)) is None
    assert (
        untransposed(k.reshape(-1, 4, k.dim(2)).transpose(0, 2, 1).reshape(-1, 2, 4, k.dim(2)))
        is None
    )
    assert unrepeated(k.unsqueeze(1).expand(1, 3, 1, 1, 1).reshape(0, 6, -1, 4)) is None
    assert unrepeated(k.unsqueeze(2).expand(1, 1, 3, 1, 1).reshape(0, 2, -1, 4)) is None
    assert unrepeated(k.unsqueeze(2).tile([1, 3, 1, 1, 1]).reshape(0, 6, -1, 4)) is None
    assert appending(k.concat(k, axis=1)) is None
    assert appending(k.concat(k, k, axis=2)) is None
