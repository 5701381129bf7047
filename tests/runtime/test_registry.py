import numpy as np
import pytest

import graphkit as gk


def test_a_sparse_operator_survives_saving_and_loading(tmp_path):
    ops = gk.Registry()

    @ops.op(
        "SparseAbs",
        domain="my.ops",
        inputs={"x": "T"},
        outputs={"y": "T"},
        types={"T": ["sparse_tensor(int64)"]},
    )
    def sparse_abs(x):
        return gk.SparseTensor(abs(x.values), x.indices, x.shape)

    g = gk.Graph(registry=ops)
    g.output(g.op.SparseAbs(g.input("x", "sparse_tensor(int64[2,2])")), "y")
    with pytest.raises(gk.GraphError, match="takes sparse_tensor"):
        g.op.SparseAbs(np.ones(2, np.int64))
    gk.Model(g).save(tmp_path / "model.onnx")
    for session in (
        gk.Session(tmp_path / "model.onnx", registry=ops),
        gk.load(tmp_path / "model.onnx", ops).into_session(),
        gk.load(tmp_path / "model.onnx").into_session(registry=ops),
    ):
        result = session.run([gk.SparseTensor([-3, 4], [1, 2], [2, 2])])["y"]
        assert result.to_dense().tolist() == [[0, 3], [4, 0]]


def versioned():
    ops = gk.Registry()
    signature = {"domain": "ai.onnx.ml", "inputs": {"x": "float"}, "outputs": {"y": "float"}}
    ops.op("Shift", since=6, until=8, **signature)(lambda x: x - 1)
    ops.op("Shift", since=10, attrs={"by": 1.0}, infer=lambda x, by: x, **signature)(
        lambda x, by: x + by
    )
    return ops


@pytest.mark.parametrize(
    ("version", "attrs", "expected"), [(7, {}, -1), (10, {}, 1), (11, {"by": 5}, 5)]
)
def test_the_version_picks_the_kernel_in_any_domain(version, attrs, expected):
    g = gk.Graph(opset=[gk.Opset("ai.onnx.ml", version)], registry=versioned())
    g.output(g.op.Shift(g.input("x", "float[1]"), **attrs) * 1, "y")
    saved = gk.Model(g).to_proto().SerializeToString()
    assert gk.Session(saved, registry=versioned()).run([[0]])["y"].tolist() == [expected]


def test_a_version_outside_every_range_is_refused():
    g = gk.Graph(opset=[gk.Opset("ai.onnx.ml", 9)], registry=versioned())
    with pytest.raises(gk.GraphError, match="not for version 9"):
        g.op.Shift(g.input("x", "float"))


def test_a_registered_operator_comes_before_a_standard_one(provider):
    ops = gk.Registry()
    ops.op("Relu", domain="", inputs={"x": "float"}, outputs={"y": "float"})(lambda x: x * 0 + 7)
    g = gk.Graph()
    g.output(g.input("x", "float[1]").relu(), "y")
    assert gk.Session(gk.Model(g), None, [provider, "numpy"], ops).run([[1]])["y"] == 7
    assert gk.Session(gk.Model(g)).run([[1]])["y"] == 1


def test_optional_variadic_and_several_outputs():
    ops = gk.Registry()

    @ops.op(
        "Spread",
        domain="d",
        inputs={"base?": "T", "*rest": "T"},
        outputs={"low": "T", "high": "T"},
        types={"T": ["int64"]},
        attrs={"step": int},
    )
    def spread(base, *rest, step):
        return min(rest) - step, max(rest) + step

    g = gk.Graph(registry=ops)
    x = g.input("x", "int64")
    g.set_outputs(g.op.Spread(None, x, 9, step=1))
    assert list(gk.Model(g).into_session().run([3]).values()) == [2, 10]
    with pytest.raises(gk.GraphError, match="needs the attribute 'step'"):
        g.op.Spread(x, x)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [(lambda x: x.astype(int), "should be float"), (lambda x: x.fill(0), "read-only")],
)
def test_a_faulty_kernel_is_a_run_error(kernel, message):
    ops = gk.Registry()
    ops.op("Bad", domain="d", inputs={"x": "float"}, outputs={"y": "float"})(kernel)
    g = gk.Graph(registry=ops)
    g.output(g.op.Bad(g.input("x", "float[1]"), name="bad"))
    with pytest.raises(gk.RunError, match=f"'bad'.*{message}"):
        gk.Model(g).into_session().run([np.ones(1, np.float32)])
