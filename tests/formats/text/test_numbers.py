"""A number that its type cannot hold is refused, wherever it is written."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import graphkit as gk
from graphkit.types import as_dtype
from tests.formats import samples

# For one element: an integer's range, or else that of the bits that spell it.
RANGES = {
    **{name: (np.iinfo(name).min, np.iinfo(name).max) for name in ("int8", "int16", "int32")},
    **{name: (0, np.iinfo(name).max) for name in ("uint8", "uint16", "uint32", "uint64")},
    **dict.fromkeys(["float16", "bfloat16"], (0, 65535)),
    **dict.fromkeys(["float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz"], (0, 255)),
    **dict.fromkeys(["float6e2m3", "float6e3m2"], (0, 63)),
    **dict.fromkeys(["uint4", "float4e2m1"], (0, 15)),
    "float8e8m0": (0, 255),
    "int64": (-(2**63), 2**63 - 1),
    "int4": (-8, 15),
    "int2": (-2, 3),
    "uint2": (0, 3),
    "bool": (0, 1),
}
KNOWN = [name for name in RANGES if hasattr(TensorProto, name.upper())]


def readers(name, number):
    """Each place where text can hold a tensor of one element."""
    code = getattr(TensorProto, name.upper())
    field, tensor = helper.tensor_dtype_to_field(code), f"{name}[1] {{{number}}}"
    proto = f"dims: 1 data_type: {code} {field}: {number}"
    json = f'{{"dims": [1], "dataType": {code}, "{field}": [{number}]}}'
    at = "indices { dims: 1 data_type: 7 int64_data: 0 } dims: 2"
    yield lambda: gk.parse_tensor(tensor)
    yield lambda: gk.parse_attribute(f"a = [{tensor}]")
    yield lambda: gk.parse_node(f"y = Constant <value = {tensor}> ()")
    yield lambda: gk.parse_nodes(f"y = Constant <value = {tensor}> ()")
    yield lambda: gk.parse_graph(f"g () => (w) <{name}[1] w = {{{number}}}> {{}}")
    yield lambda: gk.parse_function(f"f <a = {tensor}> () => () {{}}")
    for text in (
        f"g () => (w) <{name}[1] w = {{{number}}}> {{}}",
        f'graph {{ initializer {{ name: "w" {proto} }} }}',
        f'graph {{ sparse_initializer {{ values {{ name: "w" {proto} }} {at} }} }}',
        f'graph {{ node {{ op_type: "A" attribute {{ name: "a" t {{ {proto} }} }} }} }}',
        f'{{"graph": {{"initializer": [{json}]}}}}',
    ):
        yield lambda text=text: gk.load(text.encode())


@pytest.mark.parametrize("name", KNOWN)
def test_each_type_takes_its_range_and_no_more(name):
    low, high = RANGES[name]
    for number in (low, high):
        assert all(read() is not None for read in readers(name, number))
        if name.startswith(("int", "uint")) and as_dtype(name).kind in "iu":
            assert gk.parse_tensor(f"{name}[1] {{{number}}}").numpy().tolist() == [number]
    for number in (low - 1, high + 1, high + 2**32 + 1, 2**64):
        for read in readers(name, number):
            with pytest.raises(gk.LoadError):
                read()


def test_every_element_type_is_covered():
    names = {TensorProto.DataType.Name(code).lower() for code in samples.DTYPE_CODES}
    assert names - set(RANGES) == {"float", "double", "complex64", "complex128", "string"}


@pytest.mark.parametrize(
    ("name", "fits", "too_large"),
    [
        ("float", "3.4e38", "3.5e38"),
        ("float", "-1e-30", "-" + "9" * 40),
        ("double", "1e308", "-1E+309"),
    ],
)
def test_a_finite_number_never_becomes_infinity(name, fits, too_large):
    assert all(read() is not None for read in readers(name, fits))
    for read in readers(name, too_large):
        with pytest.raises(gk.LoadError):
            read()


@pytest.mark.parametrize(
    "attribute",
    [
        "f: 1e39",
        "f: 1e39f",
        "floats: [1, # f: 2\n 1e39]",
        '"f": "1e39"',
        '"floats": [1, ' + "9" * 40 + "]",
        '"i": 9007199254740993.0',
        '"ints": ["9007199254740993e0"]',
    ],
)
def test_an_attribute_is_not_rounded_out_of_its_range(attribute):
    text = f'graph {{ node {{ op_type: "A" attribute {{ name: "a" {attribute} }} }} }}'
    if attribute.startswith('"'):
        text = f'{{"graph": {{"node": [{{"attribute": [{{"name": "a", {attribute}}}]}}]}}}}'
    with pytest.raises(gk.LoadError, match="cannot be read as"):
        gk.load(text.encode())


def test_infinity_and_text_that_looks_like_a_number_are_kept():
    node = "op_type: 'A' attribute { name: 'a' f: inf } name: '1e99' doc_string: 'f: 1e99'"
    (read,) = gk.load(f"graph {{ node {{ {node} }} }}".encode()).graph.nodes
    assert (read.attrs["a"], read.name) == (np.inf, "1e99")


def test_only_an_unsigned_tensors_own_numbers_must_not_be_negative():
    graph = gk.parse_graph(
        """g (uint64[-1] x) => (uint64 y) <uint32[1] u = {1}, uint64 v, int8[1] w = {-1}> {
               y = Op <t = uint64 {1}, a = -1> (x)
           }"""
    )
    assert (graph["w"].value.tolist(), graph.nodes[0].attrs["a"]) == ([-1], -1)
    with pytest.raises(gk.LoadError, match="line 2, column 2: an unsigned"):
        gk.parse_tensor("uint64[2] {1, # one\n -1}")


def test_the_error_names_the_tensor_the_number_and_the_range():
    proto = onnx.parser.parse_model(samples.RELU)
    proto.graph.initializer.add(name="w", data_type=TensorProto.INT8, dims=[2], int32_data=[1, 300])
    with pytest.raises(gk.LoadError, match="'w' has the number 300, but int8 takes -128 to 127"):
        gk.load(proto)
