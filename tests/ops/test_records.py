"""An operator is declared once, in any domain, and everything else finds it there."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest

import graphkit as gk
from graphkit.ops import (
    Fact,
    Trait,
    array_argument,
    estimate_flops,
    has_trait,
    infer_node,
    input_named,
    integers_argument,
    known_schema,
    newest_version,
    standard_names,
    standard_schema,
)
from graphkit.ops.schema import catalog, define
from graphkit.types import TensorType, parse_type

TABLE_SCRIPT = Path(__file__).parents[2] / "scripts" / "generate_operator_table.py"
SIGNATURE = {
    "inputs": {"X": "T"},
    "outputs": {"Y": "T"},
    "types": {"T": ["float", "double"]},
    "attrs": {"times": 2, "order": "same"},
}


@pytest.fixture
def calls(monkeypatch):
    """Defines an operator in a new domain and one in the standard domain; lists rule calls."""
    monkeypatch.setattr(catalog, "_declared", dict(catalog._declared))
    seen = []

    def infer_repeat(call):
        seen.append(call)
        (size,) = call.ranked_shape(0, 1)
        known = size * call.positive_attribute("times") if isinstance(size, int) else None
        return TensorType(call.tensor(0).dtype, (known,))

    @define(
        "Repeat",
        domain="com.example",
        since=3,
        **SIGNATURE,
        rule=infer_repeat,
        cost=lambda work: 7 * work.size,
        traits=Trait.DEQUANTIZES,
        choices={"order": ("same",)},
    )
    def repeat(x, *, times, order):
        return np.repeat(x, times)

    define("OldRepeat", until=9, **SIGNATURE, rule=infer_repeat, kernel=repeat)
    yield seen
    for lookup in (standard_schema, known_schema, standard_names, newest_version):
        lookup.cache_clear()


def repeating(op_type="Repeat", opset=None, **attrs):
    g = gk.Graph(opset=opset)
    g.output(getattr(g.op, op_type)(g.input("x", "float[3]"), **attrs), "y")
    return gk.Model(g)


def run(model):
    session = gk.Session(model, providers=["numpy"])
    return session.run({"x": np.arange(3, dtype=np.float32)})["y"].tolist()


def test_an_operator_of_a_new_domain_builds_and_runs(calls):
    model = repeating()
    assert gk.Opset("com.example", 3) in model.graph.opsets
    assert model.graph["y"].shape == (6,)
    assert run(model) == [0, 0, 1, 1, 2, 2]


def test_it_is_found_again_in_a_file_and_a_pickle(calls):
    model = repeating(times=1)
    for copy in (gk.load(model.to_proto()), pickle.loads(pickle.dumps(model))):
        assert copy.graph["y"].producer.schema is standard_schema("com.example", "Repeat", 3)
        assert run(copy) == [0, 1, 2]


def test_it_is_checked_on_the_line_that_adds_it(calls):
    with pytest.raises(gk.GraphError, match="times must be 1 or more"):
        repeating(times=0)
    with pytest.raises(gk.GraphError, match="order is 'other', but must be one of 'same'"):
        repeating(order="other")


def test_its_record_holds_its_cost_and_traits(calls):
    schema, type_ = standard_schema("com.example", "Repeat", 5), parse_type("float[4]")
    assert estimate_flops(schema, {}, [type_], [type_]) == 28
    assert schema.traits == Trait.DEQUANTIZES
    assert standard_schema("com.example", "Repeat", 2) is None


def test_its_inference_is_remembered(calls):
    schema = standard_schema("com.example", "Repeat", 3)
    for _ in range(3):
        infer_node(schema, [Fact(parse_type("float[5]"))], {}, 1)
    assert len(calls) == 1


def test_the_rest_of_its_domain_may_stay_unknown(calls):
    g = gk.Graph()
    assert g.op("Other", g.input("x", "float[3]"), domain="com.example").type is None


def test_an_operator_that_onnx_lacks_in_the_standard_domain(calls):
    assert run(repeating("OldRepeat", opset=9)) == [0, 0, 1, 1, 2, 2]
    with pytest.raises(gk.GraphError, match="OldRepeat exists only in opsets before 10"):
        repeating("OldRepeat", opset=10)


def test_both_reach_the_operator_table(calls):
    table = runpy.run_path(str(TABLE_SCRIPT))["render"]()
    assert "| OldRepeat | up to 9 |" in table.partition("additions to the standard domain")[2]
    assert "| Repeat | 3 |  |" in table.partition("## `com.example`")[2]


def test_every_definition_names_an_operator_that_onnx_has():
    assert [key for key in catalog._definitions if key[1] not in standard_names(key[0])] == []


def test_a_version_is_defined_once():
    with pytest.raises(ValueError, match="Add is defined twice at version 7"):
        define("Add", since=7, traits=Trait.NONE)


def test_a_later_version_keeps_what_it_does_not_change():
    old, new = standard_schema("", "Softmax", 11), standard_schema("", "Softmax", 13)
    assert has_trait(old, Trait.OLD_MEANING | Trait.RANDOM)
    assert not has_trait(new, Trait.OLD_MEANING)
    assert not has_trait(None, Trait.OLD_MEANING)
    assert standard_schema("", "Split", 18).rule is standard_schema("", "Split", 2).rule


@pytest.mark.parametrize("infer", [None, lambda x, **attrs: x])
def test_a_registry_makes_the_same_record(infer):
    registry = gk.Registry()
    registry.op("Same", domain="mine", **SIGNATURE, infer=infer)(np.copy)
    (schema,) = registry.schemas
    assert (schema.kernel, schema.is_built_in) == (np.copy, False)
    assert has_trait(schema, Trait.DATA_DEPENDENT_SHAPE) == (schema.rule is None) == (infer is None)


@pytest.mark.parametrize("opset", [9, 22])
def test_an_argument_reads_alike_as_an_attribute_and_as_an_input(opset):
    x = gk.Graph(opset=opset).input("x", "float[1,4]")
    assert integers_argument(x.squeeze(0).producer, "axes") == [0]
    assert integers_argument(x.squeeze().producer, "axes") == []
    assert integers_argument(x.topk(2)[0].producer, "k") == [2]
    assert array_argument(x.clip(max=6.0).producer, "max") == 6
    assert array_argument(x.graph.op.Dropout(x).producer, "ratio", 0.5) == 0.5


def test_a_computed_argument_has_no_value():
    g = gk.Graph()
    axes = g.input("axes", "int64[1]")
    node = g.op.Squeeze(g.input("x", "float[1,4]"), axes).producer
    assert input_named(node, "axes") is axes
    assert integers_argument(node, "axes") is None
    assert integers_argument(node, "axes", lambda outlet: np.array([0])) == [0]
