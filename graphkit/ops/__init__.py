"""Operator schemas, opsets, the registry of a user's operators, and type and shape rules."""

from graphkit.ops.facts import UNKNOWN, Fact, constant_fact
from graphkit.ops.infer import infer_node
from graphkit.ops.registry import Registry
from graphkit.ops.schema.attributes import (
    AttrKind,
    AttrList,
    AttrRef,
    Body,
    as_attribute,
    kind_of,
    plain_attribute,
)
from graphkit.ops.schema.op_schema import AttributeSpec, OpSchema, Parameter
from graphkit.ops.schema.opset import (
    DEFAULT_OPSET,
    ML_DOMAIN,
    ONNX_DOMAIN,
    Opset,
    OpsetLike,
    describe_domain,
    newest_version,
    normalize_domain,
    opset_versions,
)
from graphkit.ops.schema.signature import as_attributes
from graphkit.ops.schema.standard import explain_unknown, standard_names, standard_schema
from graphkit.ops.traits import CONTROL_FLOW_OPS, DATA_DEPENDENT_OPS, RANDOM_OPS, structural_inputs

__all__ = [
    "CONTROL_FLOW_OPS",
    "DATA_DEPENDENT_OPS",
    "DEFAULT_OPSET",
    "ML_DOMAIN",
    "ONNX_DOMAIN",
    "RANDOM_OPS",
    "UNKNOWN",
    "AttrKind",
    "AttrList",
    "AttrRef",
    "AttributeSpec",
    "Body",
    "Fact",
    "OpSchema",
    "Opset",
    "OpsetLike",
    "Parameter",
    "Registry",
    "as_attribute",
    "as_attributes",
    "constant_fact",
    "describe_domain",
    "explain_unknown",
    "infer_node",
    "kind_of",
    "newest_version",
    "normalize_domain",
    "opset_versions",
    "plain_attribute",
    "standard_names",
    "standard_schema",
    "structural_inputs",
]
