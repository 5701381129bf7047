"""Small models that use every part of the file format."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import graphkit as gk
from graphkit.types import as_dtype

HEADER = '<ir_version: 10, opset_import: ["" : 21]>\n'
RELU = HEADER + "g (float[N] x) => (float[N] y) {\n  y = Relu (x)\n}\n"
DTYPE_CODES = sorted(helper.get_all_tensor_dtypes())

EVERY_SYNTAX = r"""
# A comment before the header.
<
  ir_version: 10, opset_import: ["" : 21, "my.ops" : 1, "local" : 1],
  producer_name: "a \"quoted\" \\ name", producer_version: "1.0", domain: "org.example",
  model_version: 7, doc_string: "Größe # not a comment", metadata_props: ["key" : "value"]
>
"main graph" (float[N,?,3] x, bool c, float[3] bias = {1, 2.5, -3e-7}, seq(float[]) s,
              map(int64, string) m, optional(int32[2]) o, sparse_tensor(float[4]) sp, untyped)
  => (float[N,?,3] y, z)
  <int64[2] shape = {-1, 3}, string[2] words = {"a\"b", ""}, float[N,?,3] "/sum:0">
{
  ["first/node"] "/sum:0" = Add (x, bias)  # A comment after a node.
  y = If (c) <
    then_branch = "then-branch" () => (a) { a = local.scale:fast <alpha = 3.0> ("/sum:0") },
    else_branch = inf_branch () => (float[N,?,3] b) { b = Clip (x, "", "") }
  >
  z, "float" = my.ops.Everything <
    i = -1, f: float = 2, nothing = nan, s = "text", t = float[2] "t/0" = {1, inf},
    ints = [1, 2], floats = [0.5, -0.0], strings = ["a", "b"], empty: floats = [],
    no_graphs: graphs = [], tp = seq(float[N]), tps: type_protos = [float[2], map(string, int64)],
    ts = [float[1] {1}, int64 "a b" = {2}, string[1] {"x"}],
    gs: graphs = [one () => (p) { p = Neg (x) }, "t w o" () => (q) { q = my.ops.Pick <
        of = [inner () => (r) { r = Abs (x) }]> () }]
  > (shape, words, untyped)
}

<domain: "local", overload: "fast", opset_import: ["" : 21], doc_string: "Scales.">
scale <unused, alpha: float = 2.0, axes = [0]> (float[N,?,3] v) => (w) <float k> {
  k = Constant <value_float: float = @alpha> ()
  w = Mul (v, k)
}
"""


def array_of(code, count=5):
    """Distinct values of an element type, from bit patterns that every type has."""
    dtype = as_dtype(code)
    if dtype.kind == "O":
        return np.array([f"é{index}" for index in range(count)], object)
    if dtype.kind == "c":
        return (np.arange(count) * (1.5 - 2j)).astype(dtype)
    if dtype.itemsize == 1:
        return (np.arange(count, dtype=np.uint8) % (2 if dtype.kind == "b" else 4)).view(dtype)
    return (np.arange(count) * 3).astype(dtype)


def typed_tensor(array, name):
    """A tensor in the field for its element type, not in raw data."""
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor(name, code, array.shape, array.ravel())


def holding(*tensors, ir_version=onnx.IR_VERSION):
    """A model whose outputs are its initializers."""
    outputs = [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in tensors]
    graph = helper.make_graph([], "g", [], outputs, tensors)
    opsets = [helper.make_opsetid("", 21)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)


def sparse_tensor(name):
    values = numpy_helper.from_array(np.float32([1, 2]), name)
    return helper.make_sparse_tensor(values, typed_tensor(np.int64([0, 2]), "at"), [3])


def annotate(message, label):
    message.doc_string = f"About {label}."
    message.metadata_props.add(key="of", value=label)


def everything():
    """A sound model with something in each field of each message."""
    model = onnx.parser.parse_model(
        """
        <ir_version: 11, opset_import: ["ai.onnx" : 21, "com.microsoft" : 1, "local" : 1],
         producer_name: "", model_version: 0>
        g (float[N,3] x, bool c) => (float[N,3] y)
          <float[3] w = {1, 2, 3}, float scale = {0.5}, float[N,3] b, float[-1,3] a, float[9] gone>
        {
          [add] a = Add (x, w)
          b = com.microsoft.Gelu (a)
          d = local.f:one <k = 2.0> (b)
          k = Constant <value = float[1] named = {4}> ()
          y = If (c) <then_branch = t () => (float[N,3] d) {},
                      else_branch = e () => (r) <float[N,3] b> { r = Mul (b, k) }>
        }
        <domain: "local", overload: "one", opset_import: ["" : 21]>
        f <k: float = 1.0> (float[N,3] p) => (q) { q = LeakyRelu <alpha: float = @k> (p) }
        <domain: "local", overload: "two", opset_import: ["" : 21]>
        f <k> (p) => (q) { q = Elu <alpha: float = @k> (p) }
        """
    )
    graph, add, constant = model.graph, model.graph.node[0], model.graph.node[3].attribute[0]
    parts = [model, graph, add, graph.input[0], graph.output[0], graph.value_info[0]]
    for index, message in enumerate([*parts, graph.initializer[0], constant.t, *model.functions]):
        annotate(message, f"part {index}")
    model.metadata_props.add(key="of", value="twice")
    constant.doc_string = model.functions[0].attribute_proto[0].doc_string = "An attribute."
    add.domain = "ai.onnx"
    graph.input[0].type.denotation = "IMAGE"
    graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    graph.sparse_initializer.append(sparse_tensor("sparse"))
    graph.node.append(helper.make_node("Constant", [], ["s"], sparse_value=sparse_tensor("")))
    quantization = graph.quantization_annotation.add(tensor_name="a")
    quantization.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    model.configuration.add(name="pair", num_devices=2, device=["cpu0", "cpu1"])
    devices = add.device_configurations.add(configuration_id="pair", pipeline_stage=1)
    devices.sharding_spec.add(tensor_name="x", device=[0, 1])
    training = model.training_info.add()
    training.algorithm.CopyFrom(onnx.parser.parse_graph("step () => (w2) { w2 = Neg (w) }"))
    training.update_binding.add(key="w", value="w2")
    return model


def layers(fill, width=600, count=2):
    """Additions of `count` weights of `width` by `width`, the first all `fill`."""
    graph = gk.Graph("layers", opset=21)
    value = graph.input("x", "float[1]")
    for index in range(count):
        value = value + graph.initializer(f"w{index}", np.full((width, width), fill + index, "f4"))
    graph.output(value, "y")
    return gk.Model(graph)


def weights_in(path):
    """Each initializer's distinct values, as the onnx package reads them."""
    initializers = onnx.load(path).graph.initializer
    return {each.name: set(np.unique(numpy_helper.to_array(each))) for each in initializers}


def external_proto(location, **entries):
    """A model with a float[4] initializer, w, that is stored elsewhere."""
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[4])
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return holding(tensor)


def nested_ifs(depth):
    """A model whose subgraphs nest `depth` deep."""
    graph = gk.Graph("nested", opset=21)
    x, cond = graph.input("x", "float[2]"), graph.input("c", "bool")

    def level(remaining):
        return graph.if_(cond, lambda: level(remaining - 1), lambda: -x) if remaining else x + x

    graph.output(level(depth), "y")
    return gk.Model(graph)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())
