import contextlib
import warnings

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import graphkit as gk
from tests.edit.random_edits import snapshot
from tests.support import assert_close, run_onnxruntime

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def random(seed, **shapes):
    rng = np.random.default_rng(seed)
    return {
        name.replace("__", "."): rng.uniform(0.5, 1.5, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def holding(**arrays):
    g = gk.Graph()
    for name, array in arrays.items():
        g.output(g.op.Identity(g.initializer(name, array)))
    return gk.Model(g)


def assert_same(weights, expected):
    assert list(weights) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(weights[name], array, strict=True)


def test_the_mapping_reads_and_edits_the_model():
    model = holding(a=np.ones(2, np.float32), n=np.arange(3, dtype=np.int8))
    model.weights["a"] = np.array([0.5, 2.0])
    model.weights.update(n=[3, 2, 1])
    assert_same(model.weights, {"a": np.float32([0.5, 2]), "n": np.int8([3, 2, 1])})
    assert_same(dict(model.weights.items()), model.weights)
    assert (model.weights.get("b"), "a" in model.weights, len(model.weights)) == (None, True, 2)
    model.graph.initializer("spare", [1.0])
    del model.weights["spare"]
    assert "spare" not in model.graph


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"aa": [1.0]}, "no weight 'aa'. Did you mean 'a'"),
        ({"n": np.array([0.5, 1, 2])}, "cannot hold"),
        ({"n": np.array([300, 1, 2])}, "cannot hold"),
        ({"n": np.uint8([200, 1, 2])}, "cannot hold"),
        ({"a": np.array([1e300, 1])}, "cannot hold"),
        ({"a": np.array(["x", "y"])}, "cannot hold"),
    ],
)
def test_a_bad_assignment_changes_nothing(changes, message):
    model = holding(a=np.ones(2, np.float32), n=np.arange(3, dtype=np.int8), b=np.zeros(1))
    before = snapshot(model)
    for change in (model.weights.update, model.load_weights)[: 1 + ("aa" not in changes)]:
        with pytest.raises(gk.GraphError, match=message):
            change({"b": np.ones(1), **changes})
    assert snapshot(model) == before


def test_weights_in_branches_and_constant_nodes(tmp_path):
    model = gk.parse("""<ir_version: 8, opset_import: ["" : 17]>
    g (bool c) => (float[2] y) {
      y = If(c) <then_branch = a () => (float[2] r) <float[2] w = {1, 2}> { r = Neg(w) },
                 else_branch = b () => (float[2] s) { w = Constant<value = float[2] {3, 4}>()
                                                      s = Neg(w) }>
    }""")
    assert sorted(model.weights) == ["w", "w@2"]
    model.save_weights(tmp_path / "w.safetensors")
    model.load_weights({k: 2 * v for k, v in load_file(tmp_path / "w.safetensors").items()})
    results = [run_onnxruntime(model, {"c": np.array(c)})["y"].tolist() for c in (True, False)]
    assert results == [[-2, -4], [-6, -8]]


def test_every_dtype_that_the_format_has_survives(tmp_path):
    dtypes = ["bool", "uint16", "float64", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
    arrays = {f"w{i}": np.arange(6).reshape(2, 3).T.astype(d) for i, d in enumerate(dtypes)}
    arrays |= {"scalar": np.array(3), "empty": np.zeros((0, 2))}
    with pytest.warns(UserWarning, match="Left out 2 tensors .'text', 'nibbles'"):
        holding(**arrays, text=np.array(["a"]), nibbles=np.ones(2, ml_dtypes.int4)).save_weights(
            tmp_path / "w.safetensors"
        )
    blank = holding(**{name: np.zeros_like(array) for name, array in arrays.items()})
    assert_same(blank.load_weights(tmp_path / "w.safetensors").weights, arrays)


def test_a_folder_of_shards_is_one_checkpoint(tmp_path):
    tuned = random(1, a=3, b=4)
    for name, array in tuned.items():
        save_file({name: array}, tmp_path / f"{name}.safetensors")
    assert_same(holding(**random(0, a=3, b=4)).load_weights(tmp_path).weights, tuned)


def test_a_bad_file_is_refused(tmp_path):
    (tmp_path / "junk").write_bytes(b"\xff" * 40)
    for name, message in {"junk": "as safetensors", "gone": "No such file", "": "has no"}.items():
        with pytest.raises(gk.LoadError, match=message):
            holding(a=np.ones(2)).load_weights(tmp_path / name)


def test_by_name_what_has_no_place_is_reported():
    model, tuned = holding(**random(0, a=3, renamed=(2, 4))), random(1, a=3, b=(4, 2), head=5)
    before = snapshot(model)
    for given_, message in [
        (tuned, "Cannot place tensor 'b'.*like="),
        ({"head": tuned["head"]}, "has none of"),
        ({"a": np.ones(4)}, r"shape \[4\] in the checkpoint, but \[3\]"),
    ]:
        with pytest.raises(gk.GraphError, match=message):
            model.load_weights(given_)
    assert snapshot(model) == before
    with pytest.warns(UserWarning, match="Cannot place tensor 'b'.*Did not load tensor 'head'"):
        model.load_weights(tuned, partial=True)
    np.testing.assert_array_equal(model.weights["a"], tuned["a"])


def rearranged(c):
    gates = [0, 3, 1, 2]
    return holding(
        same=c["square"],
        tied=c["square"].T,
        column=c["vector"][:, None],
        half=c["wide"].T.astype(np.float16),
        channels_last=c["kernel"].transpose(2, 3, 1, 0),
        fused=np.concatenate([c["q"], c["k"]]).T,
        fused_bias=np.concatenate([c["q_bias"], c["k_bias"]]),
        top=c["packed"][:4].T,
        bottom=c["packed"][4:].T,
        lstm=c["gates"].reshape(4, 3, 5)[gates].reshape(1, 12, 5),
    )


def test_like_finds_tensors_however_they_were_rearranged():
    shapes = {"square": (6, 6), "vector": 7, "wide": (2, 9), "kernel": (3, 3, 2, 2), "q": (4, 5)}
    shapes |= {"k": (4, 5), "q_bias": 8, "k_bias": 8, "packed": (8, 4), "gates": (12, 5)}
    base, tuned = random(0, **shapes), random(1, **shapes)
    assert_same(rearranged(base).load_weights(tuned, like=base).weights, rearranged(tuned).weights)


def normalised(c, merge):
    """Two norms, whose equal tensors are merged as one of PyTorch's exporters does it."""
    g = gk.Graph(opset=17)
    x, seen = g.input("x", "float[2,4]"), {}

    def weight(name):
        first = seen.setdefault(c[name].tobytes(), name)
        if first == name or merge is None:
            return g.initializer(f"model.{name}", c[name])
        shared = g[f"model.{first}"]
        return g.op.Identity(shared).rename(f"model.{name}") if merge == "identity" else shared

    for name in ("a", "b"):
        gain, shift = weight(f"{name}.weight"), weight(f"{name}.bias")
        with contextlib.nullcontext() if merge == "nameless" else g.scope(f"model/{name}"):
            x = g.op.LayerNormalization(x, gain, shift).sin()
    g.output(x, "y")
    return gk.Model(g)


UNTRAINED = {
    f"{name}.{role}": np.full(4, role == "weight", np.float32)
    for name in "ab"
    for role in ("weight", "bias")
}


@pytest.mark.parametrize("merge", [None, "identity", "shared"])
def test_tensors_that_were_equal_are_told_apart(merge):
    tuned = random(1, **dict.fromkeys(UNTRAINED, 4))
    model = normalised(UNTRAINED, merge).load_weights(tuned, like=UNTRAINED).check(portable=True)
    feeds = random(2, x=(2, 4))
    assert_close(run_onnxruntime(model, feeds), run_onnxruntime(normalised(tuned, None), feeds))


def test_what_cannot_be_told_apart_is_refused():
    with pytest.raises(gk.GraphError, match="Cannot tell where"):
        normalised(UNTRAINED, "nameless").load_weights(
            random(1, **dict.fromkeys(UNTRAINED, 4)), like=UNTRAINED
        )
    symmetric = {"w": np.eye(3, dtype=np.float32)}
    with pytest.raises(gk.GraphError, match="Cannot tell where"):
        holding(renamed=symmetric["w"]).load_weights(random(1, w=(3, 3)), like=symmetric)


def test_a_constant_that_equals_a_tensor_by_chance_is_not_overwritten():
    g = gk.Graph()
    x, one = g.input("x", "float[1]"), g.initializer("gate.scale", np.ones(1, np.float32))
    g.output(x * one + one, "y")
    with pytest.raises(gk.GraphError, match="Cannot tell where"):
        gk.Model(g).load_weights({"gate.scale": np.float32([2])}, {"gate.scale": np.float32([1])})


def test_a_batch_norm_is_folded_again():
    def folded(c):
        scale = c["bn.weight"] / np.sqrt(c["bn.running_var"] + np.float32(1e-3))
        bias = c["bn.bias"] + (c["conv.bias"] - c["bn.running_mean"]) * scale
        g = gk.Graph()
        kernel = g.initializer("k", c["conv.weight"] * scale[:, None, None])
        g.output(g.op.Conv(g.input("x", "float[1,2,5]"), kernel, g.initializer("b", bias)), "y")
        return gk.Model(g)

    fields = ["conv.bias", "bn.weight", "bn.bias", "bn.running_mean", "bn.running_var"]
    base, tuned = (random(s, conv__weight=(4, 2, 3), **dict.fromkeys(fields, 4)) for s in (0, 1))
    assert_close(folded(base).load_weights(tuned, like=base).weights, folded(tuned).weights, 1e-6)


def test_untrained_batch_norms_go_with_the_convolutions_that_they_follow():
    def folded(c):
        g = gk.Graph()
        x = g.input("x", "float[1,4,5]")
        for conv, norm in (("net.0", "net.1"), ("net.2", "net.3")):
            scale = c[f"{norm}.weight"] / np.sqrt(c[f"{norm}.running_var"] + np.float32(1e-5))
            bias = c[f"{norm}.bias"] - c[f"{norm}.running_mean"] * scale
            x = g.op.Conv(
                x, c[f"{conv}.weight"] * scale[:, None, None], bias if bias.any() else None
            )
        g.output(x, "y")
        return gk.Model(g)

    base = random(0, net__0__weight=(4, 4, 1), net__2__weight=(4, 4, 1))
    for field, fill in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
        base |= {f"net.{index}.{field}": np.full(4, fill, np.float32) for index in (1, 3)}
    tuned, feeds = random(1, **{k: v.shape for k, v in base.items()}), random(2, x=(1, 4, 5))
    model = folded(base).load_weights(tuned, like=base)
    assert_close(run_onnxruntime(model, feeds), run_onnxruntime(folded(tuned), feeds))


def test_with_like_what_has_no_place_is_reported():
    base, tuned = (random(seed, a=(2, 3), scaled=9, head=5) for seed in (0, 1))
    model = holding(a=base["a"], s=base["scaled"] / 8, twice=base["a"] * 2)
    with pytest.raises(gk.GraphError, match="Cannot place tensor 'scaled'"):
        model.load_weights(tuned, like=base)
    with pytest.raises(gk.GraphError, match="has none of"):
        model.load_weights(base, like=tuned)
    with pytest.warns(UserWarning, match="Did not load tensor 'head'.*not change weight 'twice'"):
        model.copy().load_weights(tuned | {"scaled": base["scaled"]}, like=base)
    with warnings.catch_warnings(action="error"):
        assert_same(model.copy().load_weights(base, like=base).weights, model.weights)
