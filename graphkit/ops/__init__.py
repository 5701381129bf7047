"""One record for each operator: signature, type and shape rule, numpy kernel, cost and traits."""

from graphkit.ops import microsoft, ml, standard, unofficial  # noqa: F401  (defines them)
from graphkit.ops.arguments import array_argument, input_named, integers_argument
from graphkit.ops.binding import SameAttributes, bind_kernel, keywords_for, prepare_kernel
from graphkit.ops.facts import MAX_TRACKED_ELEMENTS, UNKNOWN, Fact, constant_fact, small_shape
from graphkit.ops.folding import can_fold, draws_random_numbers, fold_node
from graphkit.ops.infer import infer_node
from graphkit.ops.registry import Registry
from graphkit.ops.schema.attribute_proto import ATTRIBUTE_FIELDS, write_attribute
from graphkit.ops.schema.attributes import (
    ITEM_KINDS,
    LIST_KINDS,
    AttrKind,
    AttrList,
    AttrRef,
    Body,
    as_attribute,
    kind_of,
    plain_attribute,
)
from graphkit.ops.schema.catalog import (
    added_names,
    defined_domains,
    explain_unknown,
    known_schema,
    knows_every_operator,
    newest_version,
    standard_names,
    standard_schema,
)
from graphkit.ops.schema.op_schema import AttributeSpec, OpSchema, Parameter, has_trait
from graphkit.ops.schema.opset import (
    DEFAULT_OPSET,
    ML_DOMAIN,
    ONNX_DOMAIN,
    Opset,
    OpsetLike,
    describe_domain,
    normalize_domain,
    opset_versions,
)
from graphkit.ops.schema.signature import as_attributes, signature_fault
from graphkit.ops.schema.traits import Trait
from graphkit.ops.standard.nn.resize_tables import AxisTable, resize_tables, upsample_tables
from graphkit.ops.standard.random import next_seed, seed_unseeded_draws
from graphkit.ops.standard.shapes import size_or_copy
from graphkit.ops.support.arrays import as_scalar, check_choice
from graphkit.ops.support.axes import ALONG, FIXED, POOLED, UNREAD, Axes, axes_of
from graphkit.ops.support.call import BodyInference, Call
from graphkit.ops.support.costs import estimate_flops
from graphkit.ops.support.dims import checked_axes, checked_axis, show
from graphkit.ops.support.ratios import Ratio
from graphkit.ops.support.windows import Window, sliding_windows, transposed_windows

__all__ = [
    "ALONG",
    "ATTRIBUTE_FIELDS",
    "DEFAULT_OPSET",
    "FIXED",
    "ITEM_KINDS",
    "LIST_KINDS",
    "MAX_TRACKED_ELEMENTS",
    "ML_DOMAIN",
    "ONNX_DOMAIN",
    "POOLED",
    "UNKNOWN",
    "UNREAD",
    "AttrKind",
    "AttrList",
    "AttrRef",
    "AttributeSpec",
    "Axes",
    "AxisTable",
    "Body",
    "BodyInference",
    "Call",
    "Fact",
    "OpSchema",
    "Opset",
    "OpsetLike",
    "Parameter",
    "Ratio",
    "Registry",
    "SameAttributes",
    "Trait",
    "Window",
    "added_names",
    "array_argument",
    "as_attribute",
    "as_attributes",
    "as_scalar",
    "axes_of",
    "bind_kernel",
    "can_fold",
    "check_choice",
    "checked_axes",
    "checked_axis",
    "constant_fact",
    "defined_domains",
    "describe_domain",
    "draws_random_numbers",
    "estimate_flops",
    "explain_unknown",
    "fold_node",
    "has_trait",
    "infer_node",
    "input_named",
    "integers_argument",
    "keywords_for",
    "kind_of",
    "known_schema",
    "knows_every_operator",
    "newest_version",
    "next_seed",
    "normalize_domain",
    "opset_versions",
    "plain_attribute",
    "prepare_kernel",
    "resize_tables",
    "seed_unseeded_draws",
    "show",
    "signature_fault",
    "size_or_copy",
    "sliding_windows",
    "small_shape",
    "standard_names",
    "standard_schema",
    "transposed_windows",
    "upsample_tables",
    "write_attribute",
]
