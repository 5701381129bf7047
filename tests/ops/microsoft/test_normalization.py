import numpy as np
import pytest

import graphkit as gk
from tests.ops.microsoft.oracle import (
    Fed,
    assert_like_onnxruntime,
    batch,
    integers,
    normal,
    one_node,
)

WIDTH = 8
GAMMA, BETA, BIAS = (normal(WIDTH, seed=seed) for seed in range(3))
SKIPS = [
    ("SkipLayerNormalization", [GAMMA]),
    ("SkipLayerNormalization", [GAMMA, BETA]),
    ("SkipLayerNormalization", [GAMMA, None, BIAS]),
    ("SkipLayerNormalization", [GAMMA, BETA, BIAS]),
    ("SkipSimplifiedLayerNormalization", [GAMMA]),
    ("SkipSimplifiedLayerNormalization", [GAMMA, BIAS]),
]


@pytest.mark.parametrize("outputs", [1, 4])
@pytest.mark.parametrize("opset", [11, 23])
@pytest.mark.parametrize(("op_type", "parameters"), SKIPS)
def test_skip(op_type, parameters, opset, outputs):
    inputs = batch(normal(2, 3, WIDTH) + 1), batch(normal(2, 3, WIDTH, seed=1)), *parameters
    assert_like_onnxruntime(*one_node(op_type, *inputs, opset=opset, outputs=outputs, epsilon=0.1))


@pytest.mark.parametrize(("op_type", "parameters"), SKIPS[3:5])
@pytest.mark.parametrize(
    ("shape", "skipped"), [((2, 3), (1, 3)), ((2, 3), (3,)), ((3,), (3,))]
)  # fmt: skip
def test_skip_of_other_shapes(op_type, parameters, shape, skipped, provider):
    inputs = Fed(normal(*shape, WIDTH)), Fed(normal(*skipped, WIDTH, seed=1)), *parameters
    assert_like_onnxruntime(*one_node(op_type, *inputs), [provider])


@pytest.mark.parametrize("opset", [11, 23])
@pytest.mark.parametrize(("op_type", "parameters"), SKIPS[3:5])
def test_float16_squares_do_not_overflow(op_type, parameters, opset):
    x = Fed(normal(2, 3, WIDTH, dtype=np.float16) * 1000)
    narrow = [parameter.astype(np.float16) for parameter in parameters]
    assert_like_onnxruntime(*one_node(op_type, x, x, *narrow, opset=opset), tolerance=2e-3)


def tokens(limit, rows=2):
    return Fed(np.random.default_rng(limit).integers(0, limit, (rows, 5), np.int32), (rows, "S"))


MASK = Fed(np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]), (2, "S"))


@pytest.mark.parametrize("has_segments", [False, True])
@pytest.mark.parametrize(
    ("extras", "attributes"),
    [
        ([], {}),
        ([MASK], {"outputs": 3, "epsilon": 0.1}),
        ([MASK], {"mask_index_type": 1, "opset": 11}),
        ([None, tokens(7)], {"outputs": 3}),
        ([MASK, tokens(7, rows=1)], {}),
        ([], {"mask_index_type": 0, "outputs": 1}),
    ],
)
def test_embedding(has_segments, extras, attributes):
    ids, table = (tokens(2), normal(2, WIDTH)) if has_segments else (None, None)
    inputs = tokens(11), ids, normal(11, WIDTH), normal(7, WIDTH), table, GAMMA, BETA, *extras
    assert_like_onnxruntime(
        *one_node("EmbedLayerNormalization", *inputs, **{"outputs": 2, **attributes})
    )


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("mask", [None, MASK])
@pytest.mark.parametrize("has_segments", [False, True])
def test_quantized_embedding(has_segments, mask, dtype):
    shapes = (11, WIDTH), (7, WIDTH), (2, WIDTH), (WIDTH,), (WIDTH,)
    tables = [integers(dtype, *shape, seed=seed) for seed, shape in enumerate(shapes)]
    scales, zeros = [*np.float32([0.02, 0.03, 0.01, 0.04, 0.05])], [*integers(dtype, 5)]
    if not has_segments:
        tables[2] = scales[2] = zeros[2] = None
    inputs = tokens(11), tokens(2) if has_segments else None, *tables, mask, *scales, *zeros
    assert_like_onnxruntime(*one_node("QEmbedLayerNormalization", *inputs, outputs=2))


def test_a_token_outside_the_table_fails_the_run(provider):
    inputs = tokens(11), None, normal(4, WIDTH), normal(7, WIDTH), None, GAMMA, BETA
    model, feeds = one_node("EmbedLayerNormalization", *inputs)
    with pytest.raises(gk.GraphkitError, match="EmbedLayerNormalization"):
        model.into_session(providers=[provider]).run(feeds)


def test_segments_need_their_table():
    inputs = tokens(11), tokens(2), normal(11, WIDTH), normal(7, WIDTH), None, GAMMA, BETA
    with pytest.raises(gk.GraphError, match="segment_ids and segment_embedding go together"):
        one_node("EmbedLayerNormalization", *inputs)
