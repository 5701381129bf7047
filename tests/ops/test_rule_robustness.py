"""Whatever a node holds, a rule gives facts or raises GraphError."""

import random

import numpy as np
import pytest

from graphkit.errors import GraphError
from graphkit.ops import (
    AttrKind,
    Fact,
    Trait,
    newest_version,
    standard_names,
    standard_schema,
)
from graphkit.ops.schema.declared import parse_signature
from graphkit.types import TensorType, with_shape
from tests.ops.nodes import infer

NUMBERS = [-(2**63), -5, -2, -1, 0, 0, 1, 1, 1, 2, 2, 3, 2**63 - 1]
DIMS = [0, 1, 1, 2, 2, 3, "N", "N - 1", None]
SCHEMAS = {
    (name, schema.since_version): schema
    for name in standard_names("")
    for version in range(1, newest_version("") + 1)
    if (schema := standard_schema("", name, version))
    and schema.rule
    and Trait.CONTROL_FLOW not in schema.traits
}


def random_input(rng, formal, preferred):
    signature = preferred if preferred in formal.allowed else min(formal.allowed)
    type_ = parse_signature(signature)
    dtype = getattr(type_, "element", type_).dtype
    if formal.optional and rng.random() < 0.4:
        return None
    if isinstance(type_, TensorType) and dtype.kind in "if" and rng.random() < 0.4:
        return np.array(rng.choices(NUMBERS, k=rng.randrange(5))).astype(dtype)
    shape = tuple(rng.choices(DIMS, k=rng.randrange(5)))
    return Fact(with_shape(type_, shape if rng.random() < 0.9 else None))


def random_attribute(rng, kind):
    return {
        AttrKind.INT: rng.choice(NUMBERS),
        AttrKind.INTS: rng.choices(NUMBERS, k=rng.randrange(4)),
        AttrKind.FLOAT: rng.choice([-1.0, 0.0, 2.0, float("nan")]),
        AttrKind.FLOATS: rng.choices([-1.0, 1.0, 2.0, float("inf")], k=rng.randrange(4)),
        AttrKind.STRING: rng.choice(["", "ij->", "...,", "SAME_UPPER", b"\xff"]),
        AttrKind.TENSOR: np.zeros(rng.randrange(3), np.int64),
    }.get(kind)


def try_random_node(rng, name, version):
    schema = SCHEMAS[name, version]
    preferred = rng.choice(["tensor(float)", "tensor(int64)"])
    count = rng.randint(schema.min_inputs, min(schema.max_inputs, len(schema.inputs) + 2))
    inputs = [random_input(rng, schema.input_at(index), preferred) for index in range(count)]
    attrs = {
        attr: random_attribute(rng, spec.kind)
        for attr, spec in schema.attributes.items()
        if spec.required or rng.random() < 0.3
    }
    outputs = rng.randint(max(schema.min_outputs, 1), min(schema.max_outputs, 3))
    try:
        return infer(name, *inputs, opset=version, outputs=outputs, **attrs)
    except GraphError:
        return Fact()


@pytest.mark.filterwarnings("ignore:.*in cast")
def test_random_nodes_never_crash_a_rule_or_give_a_negative_size():
    rng = random.Random(0)
    for name, version in SCHEMAS:
        for _ in range(15):
            shape = try_random_node(rng, name, version).shape or ()
            assert not any(isinstance(dim, int) and dim < 0 for dim in shape), (name, version)
