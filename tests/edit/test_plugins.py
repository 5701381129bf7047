"""Operators that only another runtime knows."""

import pickle

import pytest

import graphkit as gk

TEXT = """<ir_version: 8, opset_import: ["": 17]>
g (float[N,4] x, bool c) => (float[N,4] y) {
  a = Identity(x)
  b = EfficientNMS_TRT<limit = 3>(a)
  y = If(c) <then_branch = p () => (float[N,4] t) { t = Other_TRT(b) },
    else_branch = q () => (float[N,4] e) { e = Neg(b) }>
}"""


def composed(model):
    g = gk.Graph(opset=17)
    g.output(g.input("w", "float[N,4]").relu(), "z")
    return gk.compose(gk.Model(g), model, {"z": "x"})


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model,
        lambda model: model.copy().optimize(),
        lambda model: model.extract(outputs=["y"]),
        lambda model: model.convert_opset(21),
        lambda model: pickle.loads(pickle.dumps(model)),
        composed,
    ],
)
def test_a_loaded_model_with_plugins_saves_with_a_warning(change, tmp_path):
    with pytest.warns(UserWarning, match="EfficientNMS_TRT.*Other_TRT"):
        change(gk.parse(TEXT)).save(tmp_path / "m.onnx")
    (plugin,) = gk.load(tmp_path / "m.onnx").graph.find("EfficientNMS_TRT")
    assert plugin.attrs["limit"] == 3


def test_a_strict_check_and_a_session_refuse_them():
    with pytest.raises(gk.GraphError, match="EfficientNMS_TRT"):
        gk.parse(TEXT).check(strict=True)
    with pytest.warns(UserWarning, match="plugins"), pytest.raises(gk.GraphError, match="_TRT"):
        gk.parse(TEXT).into_session()


def test_a_new_plugin_has_to_be_declared():
    g = gk.parse(TEXT).graph
    with pytest.raises(gk.GraphError, match=r"declare it with gk\.Registry"):
        g.op.New_TRT(g["x"])


def test_a_value_given_to_an_unknown_operator_keeps_its_type():
    g = gk.Graph()
    g.output(g.input("x", "float[N,4]").sigmoid().rename("inner").sum(1), "y")
    model = gk.Model(g)
    model.rewrite(lambda x: x.sigmoid(), lambda x, op: op("Fast", x, domain="trt"))
    for each in (model, gk.load(model.to_proto())):
        assert str(each.graph["inner"].type) == "float[N,4]"
        assert each.graph["y"].shape == ("N",)
