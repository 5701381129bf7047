import numpy as np
import pytest

import graphkit as gk
from tests.ops.microsoft.oracle import Fed, assert_like_onnxruntime, one_node
from tests.support import assert_close, run_onnxruntime

BATCH, LENGTH, HEADS, SIZE = 2, 4, 3, 8
HIDDEN = HEADS * SIZE
MASKS = ["ends", "ends and starts", "ends and offsets", "keys", "pairs"]


def normal(rng, *shape, named=None):
    return Fed(rng.standard_normal(shape, np.float32), named)


def mask_of(rng, form, total):
    if form is None:
        return None
    values, named = {
        "ends": ([total, 2], ["B"]),
        "ends and starts": ([total - 1, total, 1, 0], ["M"]),
        "ends and offsets": ([3, 2, 0, 4, 8, 0, 4, 8], ["M"]),
        "no keys": ([0, 2], ["B"]),
        "placeholder": ([[0], [1]], ["B", "M"]),
        "keys": (rng.integers(0, 2, (BATCH, total)) | (np.arange(total) == 1), ["B", "T"]),
        "pairs": (rng.integers(0, 2, (BATCH, LENGTH, total)), ["B", "S", "T"]),
    }[form]
    return Fed(np.array(values, np.int32), named)


def attention(mask=None, past=None, biased=False, sizes=None, outputs=None, **attributes):
    rng, total = np.random.default_rng(1), LENGTH + (past or 0)
    width = sum(sizes or [HIDDEN] * 3)
    inputs = [
        normal(rng, BATCH, LENGTH, 10, named=("B", "S", 10)),
        normal(rng, 10, width).array / 3,
        normal(rng, width).array,
        mask if isinstance(mask, Fed) else mask_of(rng, mask, total),
        None,
        normal(rng, 1, HEADS, LENGTH, total) if biased else None,
    ]
    if past is not None:
        inputs[4] = normal(rng, 2, BATCH, HEADS, past, SIZE, named=(2, "B", HEADS, "P", SIZE))
    return one_node(
        "Attention", *inputs, outputs=outputs or 1 + (past is not None), num_heads=HEADS,
        qkv_hidden_sizes=sizes, **attributes,
    )  # fmt: skip


@pytest.mark.parametrize(
    "form",
    [{"opset": 11}, {"past": 3, "unidirectional": 1, "mask_filter_value": -2.0}],
    ids=str,
)
@pytest.mark.parametrize("mask", [None, *MASKS])
def test_attention(mask, form):
    assert_like_onnxruntime(*attention(mask, **form))


@pytest.mark.parametrize(
    "form",
    [
        {"sizes": [12, 12, 6], "scale": 0.7},
        {"past": 0, "unidirectional": 1},
        {"mask": "placeholder", "mask_filter_value": -1e30},
        {"mask": "keys", "biased": True, "opset": 23},
        {"outputs": 2},
    ],
    ids=str,
)
def test_attention_in_other_forms(form):
    assert_like_onnxruntime(*attention(**form))


@pytest.mark.parametrize("opset", [17, 23])
def test_a_sample_with_no_keys_weighs_all_alike(opset, provider):
    lowest = float(np.finfo(np.float32).min)
    assert_like_onnxruntime(
        *attention("no keys", mask_filter_value=lowest, opset=opset), [provider]
    )


def test_a_mask_for_every_position_is_cut_to_the_step():
    """ONNX Runtime takes this form only on GPUs, so it is given the part that applies."""
    whole = np.random.default_rng(0).integers(0, 2, (BATCH, 1, 9, 9), np.int32) | np.eye(
        9, dtype="i"
    )
    model, feeds = attention(Fed(whole), past=3)
    expected = run_onnxruntime(*attention(Fed(whole[:, 0, 3:7, :7].copy()), past=3))
    assert_close(model.into_session(providers=["numpy"]).run(feeds), expected)


def quantized(signed, by_column, mask, past):
    rng, dtype = np.random.default_rng(2), np.int8 if signed else np.uint8
    columns, low = (3 * HIDDEN,) if by_column else (), -64 if signed else 0
    return one_node(
        "QAttention",
        Fed(rng.integers(0, 256, (BATCH, LENGTH, 10), np.uint8), ("B", "S", 10)),
        # Without VNNI, ONNX Runtime saturates on weights of more than seven bits.
        rng.integers(low, low + 128, (10, 3 * HIDDEN), dtype),
        normal(rng, 3 * HIDDEN).array,
        Fed(np.array(0.01, np.float32)),
        np.asarray(rng.uniform(0.005, 0.01, columns), np.float32),
        mask_of(rng, mask, LENGTH + past),
        Fed(np.array(120, np.uint8)) if mask else None,
        np.asarray(rng.integers(low + 60, low + 68, columns), dtype) if mask else None,
        normal(rng, 2, BATCH, HEADS, past, SIZE) if past else None,
        outputs=2 if past else 1, num_heads=HEADS, unidirectional=int(past > 0), opset=11,
    )  # fmt: skip


@pytest.mark.parametrize(
    "form", [(True, False, None, 0), (True, True, "keys", 2), (False, False, "ends", 0)], ids=str
)
def test_quantized_attention(form):
    assert_like_onnxruntime(*quantized(*form))


def multi_head(
    mask=None, keys=LENGTH, past=0, bias=True, biased=False, split=False, value_size=SIZE,
    outputs=None, **attributes,
):  # fmt: skip
    rng = np.random.default_rng(3)
    inputs = [normal(rng, BATCH, LENGTH, HIDDEN, named=("B", "S", HIDDEN))]
    for size in (SIZE, value_size):
        shape = (HEADS, keys, size) if split else (keys, HEADS * size)
        inputs.append(normal(rng, BATCH, *shape, named=("B", *shape[:-2], "L", shape[-1])))
    inputs.append(normal(rng, 2 * HIDDEN + HEADS * value_size).array if bias else None)
    inputs.append(mask_of(rng, mask, keys + past))
    inputs.append(normal(rng, BATCH, 1, LENGTH, keys + past) if biased else None)
    if past:
        inputs += [
            normal(rng, BATCH, HEADS, past, SIZE, named=("B", HEADS, "P", SIZE)) for _ in "kv"
        ]
    outputs = outputs or (3 if past else 1)
    return one_node("MultiHeadAttention", *inputs, outputs=outputs, num_heads=HEADS, **attributes)


@pytest.mark.parametrize(
    "form",
    [
        {"bias": False},
        {"mask": "ends", "keys": 6, "value_size": 5, "scale": 0.2},
        {"mask": "ends and offsets", "outputs": 3},
        {"mask": "keys", "past": 3, "unidirectional": 1, "biased": True, "mask_filter_value": -2.0},
        {"mask": "pairs", "past": 2, "opset": 23},
        {"mask": "keys", "keys": 7, "split": True},
        {"keys": 7, "unidirectional": 1},
        {"keys": 2, "unidirectional": 1},
        {"keys": 2, "past": 3, "unidirectional": 1},
        {"past": 2, "outputs": 4, "biased": True, "mask": "keys", "mask_filter_value": -2.0},
    ],
    ids=str,
)
def test_multi_head_attention(form):
    assert_like_onnxruntime(*multi_head(**form))


@pytest.mark.parametrize("count", [2, 3])
def test_packed_inputs_are_like_separate_ones(count):
    """ONNX Runtime takes them only on GPUs."""
    separate, feeds = multi_head(bias=False)
    parts = [x.reshape(BATCH, LENGTH, HEADS, SIZE) for x in feeds.values()]
    inputs = [Fed(feeds["x0"])] * (count == 2) + [Fed(np.stack(parts[-count:], axis=3))]
    model, packed = one_node("MultiHeadAttention", *inputs, num_heads=HEADS)
    assert model.graph.outputs[0].shape == (BATCH, LENGTH, HIDDEN)
    actual = model.into_session(providers=["numpy"]).run(packed)
    assert_close(actual, run_onnxruntime(separate, feeds))


def test_each_provider_attends(provider):
    assert_like_onnxruntime(*multi_head("keys", past=3, unidirectional=1), [provider])
    assert_like_onnxruntime(*quantized(True, False, "ends", 0), [provider])


@pytest.mark.parametrize("name", ["do_rotary", "past_present_share_buffer"])
def test_what_is_left_out_is_refused_by_name(name):
    model, _ = attention(past=3, **{name: 1})
    model.check()
    with pytest.raises(gk.GraphError, match=name):
        model.into_session()


def test_generated_lengths_pad_every_second_sample():
    model, _ = attention("ends")
    assert gk.generate_feeds(model, dims={"B": 2, "S": 8})["x3"].tolist() == [8, 6]


def test_a_mask_of_the_wrong_length_is_named():
    x, weights = Fed(np.ones((2, 4, 6), np.float32)), np.ones((6, 18), np.float32)
    with pytest.raises(gk.GraphError, match=r"has 3 elements.* \[2,4,8\]"):
        one_node("Attention", x, weights, None, np.ones(3, np.int32), num_heads=2)
