import numpy as np
import pytest

import graphkit as gk
from benchmarks.workloads import tokens, workload
from graphkit.testing import assert_same_structure, generate_feeds, minimize

FEEDS = tokens(1, 8)


@pytest.fixture(scope="module")
def original():
    return gk.load(workload("minilm")[0])


@pytest.fixture
def minilm(original):
    return original.copy()


def operators(model):
    return [node.op_type for node in model.graph.all_nodes()]


def run(model, feeds):
    return model.into_session(providers=["numpy"]).run(feeds)


def has_nan(outputs):
    return any(value.dtype.kind == "f" and np.isnan(value).any() for value in outputs.values())


def plant(model, build):
    model.graph.find("Softmax")[2].outputs[0].insert_after(build)


def test_minilm_with_a_fault_in_its_structure(minilm):
    plant(minilm, lambda x: x.sin().cos())
    before = minilm.copy()

    def still_fails(model):
        return any(node.inputs[0].producer.op_type == "Sin" for node in model.graph.find("Cos"))

    small = minimize(minilm, still_fails)
    assert operators(small.check()) == ["Sin", "Cos"]
    assert_same_structure(before, minilm)


def test_minilm_with_a_node_that_raises(minilm):
    def gather_too_far(x):
        index = x.reduce_max(keepdims=False).cast("int64") + 1000
        return x + x.graph.op.Gather(np.ones(3, np.float32), index, name="culprit")

    def still_fails(model):
        try:
            run(model, generate_feeds(model))
        except gk.RunError as error:
            return "culprit" in str(error)

    plant(minilm, gather_too_far)
    assert operators(minimize(minilm, still_fails)) == ["Gather"]


@pytest.mark.parametrize(
    "still_fails",
    [
        lambda model: has_nan(run(model, generate_feeds(model))),
        lambda model: np.isnan(run(model, FEEDS)["last_hidden_state"]).any(),
    ],
    ids=["any output on generated feeds", "a named output on fixed feeds"],
)
def test_minilm_with_wrong_outputs(minilm, still_fails):
    plant(minilm, lambda x: (x - 2).log())
    small = minimize(minilm, still_fails)
    assert operators(small) == ["Log"]
    assert still_fails(small)


def test_minilm_against_the_sound_model(minilm, original):
    names = [value.name for node in original.graph.nodes for value in node.outputs]
    expected = original.into_session(providers=["numpy"]).run(FEEDS, names)
    culprit = minilm.graph.node("/encoder/layer.1/intermediate/dense/MatMul")
    culprit.inputs[1].value = culprit.inputs[1].value * 1.5

    def still_fails(model):
        outputs = run(model, FEEDS)
        return any(not np.allclose(v, expected[name], atol=1e-3) for name, v in outputs.items())

    small = minimize(minilm, still_fails, FEEDS)
    assert [node.name for node in small.graph.nodes] == [culprit.name]


def chain(*steps):
    g = gk.Graph()
    value = g.input("x", "float[4]")
    for step in steps:
        value = g.op(step, value)
    g.output(value, "y")
    return gk.Model(g)


def test_the_failing_values_are_kept_and_become_a_fixture():
    feeds = {"x": np.array([1, 2, 3, -50], np.float32)}
    model = chain("Neg", "Relu", "Exp", "Exp", "Sin", "Abs")
    small = minimize(model, lambda model: has_nan(run(model, feeds)), feeds)
    assert operators(small) == ["Sin"]
    namespace = {}
    exec(small.to_python(), namespace)
    assert has_nan(run(namespace["build"](), feeds))


def test_a_predicate_that_feeds_every_input():
    def still_fails(model):
        feeds = {value.name: -np.ones(4, np.float32) for value in model.graph.inputs}
        return "Sqrt" in operators(model) and has_nan(run(model, feeds))

    small = minimize(chain("Tanh", "Sin", "Sqrt", "Neg"), still_fails)
    assert operators(small) == ["Sqrt"]
    assert len(small.graph.inputs) == 1


def test_distant_nodes_that_must_stay_connected():
    def still_fails(model):
        node = model.graph.find("Cos")[0]
        while node.op_type != "Sin":
            node = node.inputs[0].producer
        return True

    model = chain("Neg", "Sin", *["Relu"] * 12, "Cos", "Abs")
    assert operators(minimize(model, still_fails)) == ["Sin", "Cos"]


def test_a_fault_in_a_function_in_a_branch():
    f = gk.Function("inner")
    f.output(f.input("a").abs().sin().neg())
    g = gk.Graph()
    x = g.input("x", "float[4]").relu()
    g.output(g.if_(g.input("c", "bool"), lambda: x + 1, lambda: f(x.exp()).tanh()).cos())
    small = minimize(
        gk.Model(g), lambda model: any(g.find("Sin") for g in model.copy().prune().all_graphs())
    )
    assert (operators(small.check()), small.functions) == (["Sin"], [])


@pytest.mark.parametrize(
    ("line", "message"),
    [("c = Add(b, i)", "int64"), ("c = Add(b, nowhere)", "nowhere"), ("c = Bogus(b)", "Bogus")],
)
def test_an_invalid_model(line, message):
    model = gk.parse(f"""<ir_version: 10, opset_import: ["" : 22]>
        m (float[2] x, int64[2] i) => (float[2] y) {{
            a = Relu(x)
            b = Neg(a)
            {line}
            y = Abs(c)
        }}""")

    def still_fails(model):
        try:
            model.check(strict=True)
        except gk.GraphError as error:
            return message in str(error)

    small = minimize(model, still_fails)
    assert len(small.graph.nodes) == 1
    assert still_fails(small)


def test_a_predicate_may_change_its_argument():
    model = chain("Relu", "Identity", "Neg")
    small = minimize(model, lambda m: len(m.graph.nodes) > len(m.optimize().graph.nodes))
    assert "Identity" in operators(small)
    assert len(small.graph.nodes) <= 2


def test_out_of_time_gives_the_best_so_far():
    model = chain("Relu", "Neg")
    assert_same_structure(model, minimize(model, lambda model: True, timeout=0))


def test_a_model_that_does_not_fail_is_refused():
    with pytest.raises(gk.GraphError, match="false for the model itself"):
        minimize(chain("Relu"), lambda model: False)


def wide_layer():
    random = np.random.default_rng(0)
    g = gk.Graph()
    x = g.input("x", "float[6,48]") @ g.initializer("w", random.standard_normal((48, 96), "f"))
    heads = (x + g.op.Constant(value=random.standard_normal(96, "f"))).reshape([6, 8, 12])
    g.output(heads.softmax(-1), "y")
    return gk.Model(g)


def test_shapes_shrink_and_numbers_become_plain():
    model = wide_layer()
    small = minimize(model, lambda candidate: operators(candidate) == operators(model))
    assert small.check().graph.outputs[0].shape == (1, 1, 1)
    assert small.graph["w"].value.tolist() == [[0]]
    assert len(small.to_python().splitlines()) < 25
    kept = minimize(
        model, lambda candidate: operators(candidate) == operators(model), simplify=False
    )
    assert_same_structure(model, kept)


def test_fed_inputs_keep_their_shapes():
    model = wide_layer()
    feeds = generate_feeds(model)
    small = minimize(model, lambda candidate: operators(candidate) == operators(model), feeds)
    assert run(small, feeds)["y"].shape == (6, 1, 1)


def test_the_one_element_that_matters_is_found():
    weights = np.random.default_rng(0).uniform(1, 2, (40, 50)).astype(np.float32)
    weights[27, 13] = -0.012345
    g = gk.Graph()
    g.output(g.input("x", "float[40,50]") + g.op.Log(weights), "y")

    def still_fails(model):
        (stored,) = model.graph.initializers
        return np.abs(stored.value).max() != 1 and has_nan(run(model, generate_feeds(model)))

    (stored,) = minimize(gk.Model(g), still_fails).graph.initializers
    assert stored.value.tolist() == [[np.float32(-0.01)]]


def test_shrinking_does_not_break_a_model_for_a_predicate_that_takes_any_error():
    g = gk.Graph()
    g.output(g.op.Gather(g.input("x", "float[9]").sin(), [5]), "y")

    def still_fails(model):
        try:
            run(model, generate_feeds(model))
        except gk.GraphkitError:
            return True
        return operators(model) == ["Sin", "Gather"]

    small = minimize(gk.Model(g), still_fails)
    assert run(small, generate_feeds(small))["y"].shape == (1,)
