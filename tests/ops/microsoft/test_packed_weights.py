import math

import ml_dtypes
import numpy as np
import pytest

import graphkit as gk
from tests.ops.microsoft.oracle import Fed, assert_like_onnxruntime, one_node
from tests.support import assert_close, run_onnxruntime


def random_bytes(rng, *shape):
    return rng.integers(0, 256, shape, np.uint8)


def n_bits(
    bits=4, zeros=None, depth=64, width=6, block=16, fed=False, flat=False, groups=False,
    bias=False, dtype=np.float32, **attributes,
):  # fmt: skip
    rng, blocks = np.random.default_rng(bits + depth), math.ceil(depth / block)
    a = Fed(rng.standard_normal((2, 3, depth)).astype(dtype), ("B", "S", depth))
    weights = [random_bytes(rng, width, blocks, block * bits // 8)]
    parameters = [rng.uniform(-1, 1, (width, blocks)).astype(dtype)]
    if zeros == "packed":
        parameters.append(random_bytes(rng, width, math.ceil(blocks * bits / 8)))
    elif zeros == "float":
        parameters.append(rng.uniform(0, 2**bits, (width, blocks)).astype(dtype))
    weights += [each.ravel() if flat else each for each in parameters]
    inputs = [a, *map(Fed if fed else np.asarray, weights), *[None] * (zeros is None)]
    inputs.append(rng.permutation(depth).astype(np.int32) // block if groups else None)
    inputs.append(rng.standard_normal(width).astype(dtype) if bias else None)
    return one_node(
        "MatMulNBits", *inputs, K=depth, N=width, bits=bits, block_size=block, **attributes
    )


@pytest.mark.parametrize("depth", [64, 37])
@pytest.mark.parametrize("zeros", [None, "packed"])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_matmul_n_bits(bits, zeros, depth):
    assert_like_onnxruntime(*n_bits(bits, zeros, depth, bias=depth == 64, flat=depth == 37))


@pytest.mark.parametrize(
    "form",
    [
        {"zeros": "float"},
        {"zeros": "float", "depth": 40, "groups": True},
        {"groups": True},
        {"zeros": "packed", "fed": True, "depth": 37},
        {"fed": True},
        {"block": 128},
    ],
    ids=str,
)
def test_matmul_n_bits_in_other_forms(form):
    assert_like_onnxruntime(*n_bits(**form))


def test_g_idx_picks_packed_zero_points_too():
    """ONNX Runtime's CPU kernel ignores those, so it is given the same ones as floats."""
    model, feeds = n_bits(zeros="packed", depth=48, groups=True)
    unpacked = model.copy()
    zeros = unpacked.graph.nodes[-1].inputs[3]
    wide = np.stack([zeros.value & 15, zeros.value >> 4], axis=-1).reshape(6, 4)[:, :3]
    zeros.replace_with(unpacked.graph.constant(wide.astype(np.float32)))
    actual = model.into_session(providers=["numpy"]).run(feeds)
    assert_close(actual, run_onnxruntime(unpacked, feeds))


def test_matmul_n_bits_in_float16(provider):
    assert_like_onnxruntime(*n_bits(zeros="packed", dtype=np.float16), [provider], 4e-3)


@pytest.mark.parametrize("zeros", [None, "packed"])
def test_a_lower_accuracy_level_is_still_computed_in_full(zeros):
    model, feeds = n_bits(zeros=zeros, depth=37, accuracy_level=4)
    exact = run_onnxruntime(*n_bits(zeros=zeros, depth=37))
    assert_close(model.into_session(providers=["numpy"]).run(feeds), exact)
    assert_close(run_onnxruntime(model.to_standard(), feeds), exact)


@pytest.mark.parametrize("form", [{"bits": 2}, {"bits": 4}, {"bits": 8}, {"groups": True}], ids=str)
def test_standard_weights_stay_narrow(form):
    model, _ = n_bits(zeros="packed", depth=512, width=1024, block=32, **form)
    size = model.to_proto().ByteSize()
    assert model.to_standard().to_proto().ByteSize() < 1.05 * size
    assert model.optimize().to_proto().ByteSize() < 1.5 * size


def test_tied_weights_are_stored_once():
    rng, g = np.random.default_rng(0), gk.Graph(opset={"": 21, "com.microsoft": 1})
    table = g.initializer("table", random_bytes(rng, 512, 4, 16))
    scales = g.initializer("scales", rng.standard_normal((512, 4), np.float32))
    common = {"domain": "com.microsoft", "block_size": 32}
    ids = g.input("ids", "int64[S]")
    rows = g.op("GatherBlockQuantized", table.reshape(512, 64), ids, scales, **common)
    g.output(g.op("MatMulNBits", rows, table, scales, K=128, N=512, **common), "logits")
    model = gk.Model(g)
    assert_like_onnxruntime(model, {"ids": np.array([3, 500])})
    assert model.copy().to_standard().to_proto().ByteSize() < 1.1 * model.to_proto().ByteSize()


def test_weights_of_the_wrong_size_are_named():
    a, b, scales = Fed(np.ones((2, 32), "f")), np.ones((4, 2, 8), np.uint8), np.ones((4, 2), "f")
    sizes = {"K": 32, "N": 4, "block_size": 16}
    with pytest.raises(gk.GraphError, match=r"\(B\) has shape \[4,2,8\], but needs 128 elements"):
        one_node("MatMulNBits", a, b, scales, bits=8, **sizes)
    with pytest.raises(gk.GraphError, match="last axis must be 32"):
        one_node("MatMulNBits", Fed(np.ones((2, 31), "f")), b, scales, **sizes)


@pytest.mark.parametrize(("depth", "width"), [(32, 4), (7, 5)])
@pytest.mark.parametrize("quant_type", [0, 1])
def test_matmul_bnb4(quant_type, depth, width):
    assert_like_onnxruntime(*bnb4(quant_type, depth, width, 1), tolerance=1e-5)


def test_matmul_bnb4_untransposed():
    """ONNX Runtime's CPU kernel departs from its own description here, so it gives only B."""
    forward, _ = bnb4(1, 3, 5, 1)
    weights = run_onnxruntime(forward, {"x0": np.eye(3, dtype=np.float32)})["y0"].T
    model, feeds = bnb4(1, 3, 5, 0)
    assert_close(model.into_session(providers=["numpy"]).run(feeds), {"y0": feeds["x0"] @ weights})


def bnb4(quant_type, depth, width, transposed):
    rng, count = np.random.default_rng(depth), depth * width
    a = Fed(np.random.default_rng(0).standard_normal((3, depth if transposed else width), "f"))
    absmax = rng.uniform(1, 2, math.ceil(count / 16)).astype(np.float32)
    return one_node(
        "MatMulBnb4", a, random_bytes(rng, math.ceil(count / 2)), absmax, K=depth, N=width,
        block_size=16, quant_type=quant_type, transB=transposed,
    )  # fmt: skip


INDICES = Fed(np.array([[0, 19, -1], [-20, 17, 20], [5, -21, 2]]), ("B", "S"))


def gathered_bytes(bits, has_zeros, dtype=np.float32):
    rng = np.random.default_rng(bits)
    data, scales = random_bytes(rng, 20, 2, 6 * bits), rng.standard_normal((20, 2, 3)).astype(dtype)
    zeros = random_bytes(rng, 20, 2, math.ceil(3 * bits / 8)) if has_zeros else None
    return one_node(
        "GatherBlockQuantized", data, INDICES, scales, zeros, bits=bits, block_size=16,
        quantize_axis=-1,
    )  # fmt: skip


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gather_from_bytes(bits, has_zeros):
    assert_like_onnxruntime(*gathered_bytes(bits, has_zeros))


@pytest.mark.parametrize(
    ("dtype", "gather_axis", "quantize_axis", "indices"),
    [
        (ml_dtypes.int4, 0, 1, INDICES),
        (ml_dtypes.uint4, 1, 1, INDICES),
        (ml_dtypes.int4, -1, 0, Fed(np.array(18, np.int32))),
        (ml_dtypes.uint4, 0, 1, Fed(np.zeros((2, 0), np.int64), ("B", "S"))),
    ],
)
def test_gather_from_four_bit_integers(dtype, gather_axis, quantize_axis, indices):
    rng, blocks = np.random.default_rng(0), (20, 2) if quantize_axis else (2, 20)
    data, zeros = (rng.integers(0, 16, shape).astype(dtype) for shape in ((20, 20), blocks))
    model, feeds = one_node(
        "GatherBlockQuantized", data, indices, rng.standard_normal(blocks, np.float32),
        zeros if gather_axis else None, block_size=16, gather_axis=gather_axis,
        quantize_axis=quantize_axis, opset=21,
    )  # fmt: skip
    assert_like_onnxruntime(model, feeds)


@pytest.mark.parametrize(("block", "scales"), [(0, (1, 1)), (16, (20, 2))])
def test_gather_from_eight_bit_floats(block, scales):
    rng = np.random.default_rng(0)
    data = rng.standard_normal((20, 32)).astype(ml_dtypes.float8_e4m3fn)
    scales = rng.standard_normal(scales, np.float32)
    assert_like_onnxruntime(
        *one_node("GatherBlockQuantized", data, INDICES, scales, block_size=block, opset=21)
    )


def test_each_provider_gathers_and_multiplies(provider):
    assert_like_onnxruntime(*gathered_bytes(4, True, np.float16), [provider], 2e-3)
    assert_like_onnxruntime(*bnb4(1, 7, 5, 1), [provider])
