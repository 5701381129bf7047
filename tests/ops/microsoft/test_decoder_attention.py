import numpy as np
import onnx
import pytest

import graphkit as gk
from tests.ops.microsoft.oracle import Fed, assert_like_onnxruntime, one_node
from tests.support import assert_close, run_onnxruntime

HEADS, KEY_HEADS, SIZE = 4, 2, 16


def tables(rng, pairs, dtype=np.float32, rows=32):
    angles = rng.uniform(-3, 3, (rows, pairs))
    return np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)


def rotary(shape, positions, pairs, opset=17, **attributes):
    rng = np.random.default_rng(0)
    x = Fed(rng.standard_normal(shape, np.float32), ("B", *shape[1:-2], "S", shape[-1]))
    ids = Fed(rng.integers(0, 20, positions), ("B", "S") if len(positions) == 2 else None)
    return one_node("RotaryEmbedding", x, ids, *tables(rng, pairs), opset=opset, **attributes)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("shape", "positions", "pairs", "attributes"),
    [
        ((2, 3, 32), (2, 3), 4, {}),
        ((2, 3, 32), (1,), 2, {"num_heads": 2, "rotary_embedding_dim": 4}),
        ((2, 4, 3, 8), (), 4, {"opset": 23}),
        ((2, 4, 3, 8), (2, 3), 3, {"num_heads": 4, "rotary_embedding_dim": 6}),
    ],
)
def test_rotary_embedding(shape, positions, pairs, attributes, interleaved):
    assert_like_onnxruntime(*rotary(shape, positions, pairs, interleaved=interleaved, **attributes))


@pytest.mark.parametrize("positions", [(1,), (2, 30)])
def test_generated_positions_stay_in_the_tables(positions):
    model, _ = rotary((2, 30, 8), positions, 4)
    assert_like_onnxruntime(model, gk.generate_feeds(model, dims={"S": 30}))


def grouped(
    counts, length, room, total=None, packed=False, pairs=0, extras=(), added=None, size=SIZE,
    dtype=np.float32, **attributes,
):  # fmt: skip
    """`counts` has each sample's tokens after the step, and `room` is the past's length."""
    rng, batch, total = np.random.default_rng(length), len(counts), total or max(counts)

    def normal(*shape, named=None):
        return Fed(rng.standard_normal(shape).astype(dtype), named)

    def tokens(heads, length, name):
        return normal(batch, length, heads * size, named=("B", name, heads * size))

    if packed:
        inputs = [tokens(HEADS + 2 * KEY_HEADS, length, "S"), None, None]
    else:
        added = length if added is None else added
        inputs = [tokens(HEADS, length, "S"), *(tokens(KEY_HEADS, added, "L") for _ in "kv")]
    for _ in "kv":
        named = ("B", KEY_HEADS, "P", "D")
        inputs.append(None if room is None else normal(batch, KEY_HEADS, room, size, named=named))
    inputs += [Fed(np.array(counts, np.int32) - 1, ["B"]), np.array(total, np.int32)]
    inputs += tables(rng, pairs, dtype, max(32, total)) if pairs else [None, None]
    optional = {
        "position_ids": Fed(rng.integers(0, 20, (batch, length)), ("B", "S")),
        "attention_bias": normal(1, HEADS, length, total, named=(1, HEADS, "S", "T")),
        "head_sink": normal(HEADS).array,
        "k_scale": np.ones(1, np.float32),
        "v_scale": np.ones(1, np.float32),
        "q_norm_weight": np.full(size, 2, dtype),
        "k_norm_weight": np.full(size, 3, dtype),
        "query_seqlens": np.ones(batch, np.int32),
    }
    inputs += [value if name in extras else None for name, value in optional.items()]
    while inputs[-1] is None:
        inputs.pop()
    model, feeds = one_node(
        "GroupQueryAttention", *inputs, outputs=3, num_heads=HEADS, kv_num_heads=KEY_HEADS,
        do_rotary=int(pairs > 0), **attributes,
    )  # fmt: skip
    return model, feeds


STEPS = {
    "prompt": ([5, 5], 5, 0),
    "prompt without a past": ([5], 5, None),
    "padded prompt": ([2, 5, 4], 5, 0),
    "prompt into a buffer": ([3, 4], 4, 9),
    "token": ([6, 6], 1, 5),
    "token after padding": ([3, 6], 1, 5),
    "token into a buffer": ([6, 2], 1, 9),
    "further prompt": ([7], 3, 4),
}
FORMS = [
    {"packed": True, "pairs": 8, "scale": 0.5},
    {"pairs": 8, "size": 32, "rotary_interleaved": 1, "opset": 23},
    {"softcap": 1.5, "extras": ["attention_bias"], "local_window_size": 3},
]


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("step", STEPS)
def test_group_query_attention(step, form):
    assert_like_onnxruntime(*grouped(*STEPS[step], **form))


@pytest.mark.parametrize(
    "form",
    [
        {"pairs": 8, "extras": ["position_ids"]},
        {"extras": ["head_sink"], "softcap": 2.0},
        {"smooth_softmax": 1},
        {"causal": 0},
        {"softcap": 1.5, "extras": ["attention_bias"], "opset": 23},
    ],
    ids=str,
)
@pytest.mark.parametrize("step", ["padded prompt", "token after padding"])
def test_group_query_attention_in_other_forms(step, form):
    assert_like_onnxruntime(*grouped(*STEPS[step], **form))


@pytest.mark.parametrize("step", ["prompt", "token into a buffer", "further prompt"])
def test_a_local_window(step):
    """What a padding token sees differs between ONNX Runtime's kernels, so there are none."""
    assert_like_onnxruntime(*grouped(*STEPS[step], local_window_size=2, opset=23))


@pytest.mark.parametrize(
    ("counts", "length", "room"),
    [([3, 3], 3, 4), ([11], 11, 6), ([7, 2, 20], 1, 6), ([9], 1, 4), ([17], 9, 5)],
)
def test_a_sliding_cache(counts, length, room):
    model, feeds = grouped(
        counts, length, room, pairs=8, local_window_size=4, sliding_window_cache=1
    )
    expected, spare = run_onnxruntime(model, feeds), room - 3
    ours = model.into_session(providers=["numpy"]).run(feeds)
    for results in (ours, run_onnxruntime(model.to_standard(), feeds)):
        np.testing.assert_allclose(results["y0"], expected["y0"], atol=1e-5)
        for sample, count in enumerate(counts):
            held = count + spare * (min(room - count, 0) // spare)  # the other rows mean nothing
            for name in ("y1", "y2"):
                assert results[name].shape == expected[name].shape
                rows = (each[name][sample, :, :held] for each in (results, expected))
                np.testing.assert_allclose(*rows, atol=1e-5)


def test_a_sliding_cache_must_hold_its_window():
    model, feeds = grouped([9], 1, 2, local_window_size=4, sliding_window_cache=1)
    with pytest.raises(gk.RunError, match="GroupQueryAttention"):
        model.into_session(providers=["numpy"]).run(feeds)


@pytest.mark.parametrize("length", [1, 4])
def test_a_layer_that_only_reads_the_cache(length):
    assert_like_onnxruntime(*grouped([4, 4], length, 4, added=0, pairs=8))


def test_each_provider_attends_and_rotates(provider):
    step = grouped(*STEPS["padded prompt"], packed=True, pairs=8, dtype=np.float16)
    assert_like_onnxruntime(*step, [provider], 4e-3)
    assert_like_onnxruntime(*rotary((2, 3, 32), (2, 3), 4), [provider])


def test_norm_weights_act_on_each_head():
    """ONNX Runtime has them only on GPUs, so it is given inputs that are already normalised."""
    weights = ["q_norm_weight", "k_norm_weight"]
    model, feeds = grouped([5], 5, 0, pairs=8, extras=weights, k_norm_epsilon=0.5)
    normalised = dict(feeds)
    for name, weight, epsilon in (("x0", 2, 1e-6), ("x1", 3, 0.5)):
        x = feeds[name].reshape(-1, SIZE)
        x = weight * x / np.sqrt((x * x).mean(1, keepdims=True) + epsilon)
        normalised[name] = x.reshape(feeds[name].shape)
    expected = run_onnxruntime(grouped([5], 5, 0, pairs=8)[0], normalised)
    assert_close(model.into_session(providers=["numpy"]).run(feeds), expected)


@pytest.mark.parametrize("counts", [[7, 2], [0, 6]])
def test_a_count_that_the_cache_cannot_hold_fails_the_run(counts, provider):
    model, feeds = grouped(counts, 1, 5, total=7)
    with pytest.raises(gk.RunError, match="GroupQueryAttention"):
        model.into_session(providers=[provider]).run(feeds)


def decoder(from_mask=True):
    """One layer as ONNX Runtime GenAI writes it."""
    rng, g = np.random.default_rng(0), gk.Graph(opset={"": 21, "com.microsoft": 1})
    ids, past = g.input("ids", "int64[B,S]"), g.input("past", "float[B,1,P,D]")
    if from_mask:
        mask = g.input("mask", "int32[B,T]")
        lengths = [mask.sum(1) - 1, mask.dim(1).cast("int32")]
    else:
        lengths = [g.input("last", "int32[B]"), g.input("total", "int32", ())]
    common = {"domain": "com.microsoft", "block_size": 16}
    table, weights = rng.integers(0, 256, (3, 8), np.uint8), rng.integers(0, 256, (64, 1, 8), "u1")
    x = g.op("GatherBlockQuantized", table, ids, np.full((3, 1), 0.1, "f"), **common)
    qkv = g.op("MatMulNBits", x, weights, np.full((64, 1), 0.1, "f"), K=16, N=64, **common)
    y, key, value = g.op(
        "GroupQueryAttention", qkv, None, None, past, past, *lengths, *tables(rng, 8, rows=128),
        domain="com.microsoft", outputs=3, num_heads=2, kv_num_heads=1, do_rotary=1,
    )  # fmt: skip
    g.output(y, "y"), g.output(key, "key"), g.output(value, "value")
    return gk.Model(g)


def test_the_cache_grows_to_the_length_of_the_mask():
    y, key, _ = decoder().graph.outputs
    assert (y.shape, key.shape) == (("B", "S", 32), ("B", 1, "max(P, T)", 16))


@pytest.mark.parametrize("from_mask", [True, False])
def test_generated_feeds_continue_from_a_cache(from_mask):
    model = decoder(from_mask)
    feeds = gk.generate_feeds(model)
    expected = run_onnxruntime(model, feeds)
    assert expected["key"].shape[2] == feeds["past"].shape[2] + feeds["ids"].shape[1]
    assert feeds["ids"].max() == 2
    assert_close(model.into_session(providers=["numpy"]).run(feeds), expected)
    assert_close(run_onnxruntime(model.optimize(verify=True), feeds), expected)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("attention_bias", {"sliding_window_cache": 1, "extras": ["attention_bias"]}),
        ("k_quant_type", {"k_quant_type": "PER_TENSOR", "extras": ["k_scale", "v_scale"]}),
        ("query_seqlens", {"extras": ["query_seqlens"]}),
        ("qk_output", {"qk_output": 1}),
    ],
)
def test_what_is_left_out_is_refused_by_name_and_still_saves(name, form, tmp_path):
    model, _ = grouped(*STEPS["token"], **form)
    model.save(tmp_path / "model.onnx")
    loaded = gk.load(tmp_path / "model.onnx")
    loaded.check()
    for attempt in (loaded.into_session, loaded.to_standard):
        with pytest.raises(gk.GraphError, match=f"GroupQueryAttention.*{name}"):
            attempt()
    assert loaded.to_proto() == model.to_proto()


def test_to_standard_drops_the_false_shapes_that_the_genai_builder_declares():
    proto = decoder().to_proto()
    (node,) = (node for node in proto.graph.node if node.op_type == "MatMulNBits")
    del proto.graph.value_info[:]
    counts = next(node for node in proto.graph.node if node.op_type == "Sub").output[0]
    for name, dtype in ((node.output[0], onnx.TensorProto.FLOAT), (counts, onnx.TensorProto.INT32)):
        proto.graph.value_info.append(onnx.helper.make_tensor_value_info(name, dtype, []))
    onnx.checker.check_model(gk.load(proto).to_standard().to_proto(), full_check=True)


def test_a_cache_with_the_wrong_head_size_is_named():
    model, _ = grouped(*STEPS["token"])
    with pytest.raises(gk.GraphError, match=r"past_key.*\[B,2,P,16\]"):
        model.set_dims({"D": 8})


def test_to_float16_reaches_every_operator():
    model = decoder()
    feeds = gk.generate_feeds(model)
    expected = run_onnxruntime(model, feeds)
    fused = [node for node in model.to_float16().graph.nodes if node.domain]
    assert [node.outputs[0].dtype for node in fused] == [np.float16] * 3
    assert_close(run_onnxruntime(model, feeds), expected, 1e-2)
    assert_close(model.into_session(providers=["numpy"]).run(feeds), expected, 1e-2)
