"""Writes a model as the Python source that builds it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from graphkit.errors import GraphError
from graphkit.formats.python import syntax
from graphkit.formats.python.graphs import GraphWriter, annotating
from graphkit.formats.python.literals import Literals
from graphkit.formats.python.syntax import Code, Identifiers, around, call, dict_of, list_of, quote
from graphkit.ir import Function, Graph, Module
from graphkit.ir.doors import looking, stored, unchecked
from graphkit.ops import ONNX_DOMAIN

__all__ = ["module_to_python"]

_RESERVED = ("base64", "build", "decode", "g", "gk", "load_weights", "ml_dtypes", "model", "np")
_GRAPH_BUILDER = "build_"

_LOAD_FROM_FILE = '''\
def load_weights():
    """The large arrays, from where they were written or else from beside this file."""
    path = Path({path})
    if not path.exists() and "__file__" in globals():
        path = Path(__file__).with_name(path.name)
    with np.load(path) as arrays:
        return dict(arrays)'''

_DECODE = """\
def decode(dtype, shape, *lines):
    return np.frombuffer(base64.b64decode("".join(lines)), dtype).reshape(shape)"""


def module_to_python(module: Module, weights: str | os.PathLike[str] | None = None) -> str:
    """Source that defines `build() -> Model`, for any model, valid or not.

    Large arrays are written to the .npz file `weights`, or else embedded at the end of the source.
    """
    if not isinstance(weights, str | os.PathLike | None) or (weights == ""):
        raise GraphError(f"weights= is the path of an .npz file to write, not {weights!r}.")
    for root in (*module.functions, module.graph):
        with contextlib.suppress(GraphError):
            unchecked.resolve(root)
        looking.infer_all(root)
    writer = _SourceWriter()
    writer.model(module)
    if weights is not None:
        writer.literals.save_weights(Path(weights))
    return writer.source(None if weights is None else Path(weights))


class _SourceWriter:
    """Collects one Python function for each graph."""

    def __init__(self) -> None:
        self.literals = Literals()
        self._definitions: list[str] = []
        self._builders = Identifiers(())

    def source(self, weights: Path | None) -> str:
        """The whole file."""
        system, definitions = [], self._definitions[::-1]
        if self.literals.weights and weights is not None:
            system = ["from pathlib import Path", ""]
            definitions.append(_LOAD_FROM_FILE.format(path=quote(weights.as_posix())))
        elif self.literals.weights:
            system = ["import base64", ""]
            table = around("return ", self.literals.embedded_weights())
            definitions += [_DECODE, _definition("load_weights()", [[table]])]
        needed = sorted(self.literals.imports)
        packages = [line for line in needed if line.startswith("import")] + ["import numpy as np"]
        own = ["import graphkit as gk"] + [line for line in needed if line.startswith("from")]
        return "\n\n\n".join(["\n".join([*system, *packages, "", *own]), *definitions]) + "\n"

    def model(self, module: Module) -> None:
        """Define `build`."""
        keywords = _header(module)
        if module.functions:
            keywords["functions"] = list_of(map(self._function, module.functions))
        opening = [around("model = ", call("gk.Model", **keywords)), "g = model.graph"]
        if module.graph.name:
            opening.append(f"g.name = {quote(module.graph.name)}")
        *sections, closing = self._writer(module.graph, fluent=True).sections()
        closing += [*annotating("model", module), "return model"]
        if self.literals.weights:
            opening.insert(0, "weights = load_weights()")
        self._definitions.append(_definition("build() -> gk.Model", [opening, *sections, closing]))

    def _function(self, function: Function) -> Code:
        weights_before = len(self.literals.weights)
        writer = self._writer(function, fluent=True)
        keywords: dict[str, Code] = {"domain": quote(function.domain)}
        if function.overload:
            keywords["overload"] = quote(function.overload)
        if function.attrs:
            keywords["attrs"] = dict_of(
                {
                    name: "None" if default is None else writer.attribute(name, default)
                    for name, default in function.attrs.items()
                }
            )
        made = call("gk.Function", quote(function.name), **keywords, opset=_opsets(function))
        return self._define(function.name, made, writer.sections(), weights_before)

    def _subgraph(self, graph: Graph, name: str) -> Code:
        weights_before = len(self.literals.weights)
        # A function's default is outside any model, and takes the opsets of the one that uses it.
        keywords = {} if graph.parent is None else {"opset": _opsets(graph)}
        made = call("gk.Graph", quote(graph.name), **keywords)
        return self._define(
            name, made, self._writer(graph, fluent=False).sections(), weights_before
        )

    def _define(
        self, name: str, made: Code, sections: list[list[Code]], weights_before: int
    ) -> str:
        """Add a function that builds a graph, and return the call of it."""
        parameters = "weights" if len(self.literals.weights) > weights_before else ""
        invocation = f"{_GRAPH_BUILDER}{self._builders.like(name, 'graph')}({parameters})"
        statements = [around("g = ", made), *(s for section in sections for s in section)]
        self._definitions.append(_definition(invocation, [[*statements, "return g"]]))
        return invocation

    def _writer(self, graph: Graph, fluent: bool) -> GraphWriter:
        identifiers = _Variables((*_RESERVED, "weights"))
        return GraphWriter(graph, self.literals, identifiers, self._subgraph, fluent)


class _Variables(Identifiers):
    """Local names, none of which can hide a function that builds a graph."""

    def like(self, name: str, fallback: str = "value") -> str:
        identifier = super().like(name, fallback)
        return f"_{identifier}" if identifier.startswith(_GRAPH_BUILDER) else identifier


def _header(module: Module) -> dict[str, Code]:
    """The arguments of `gk.Model` that differ from their defaults."""
    keywords = {"opsets": _opsets(module.graph)}
    if (ir_version := stored.stated_ir_version(module)) is not None:
        keywords["ir_version"] = str(int(ir_version))
    if module.producer_name != "graphkit":
        keywords["producer_name"] = quote(module.producer_name)
    texts = {"producer_version": module.producer_version, "domain": module.domain}
    keywords |= {name: quote(text) for name, text in texts.items() if text}
    if module.model_version:
        keywords["model_version"] = str(int(module.model_version))
    return keywords


def _opsets(graph: Graph) -> Code:
    opsets = graph.opsets
    if [opset.domain for opset in opsets] == [ONNX_DOMAIN]:
        return str(graph.opset)
    return list_of(call("gk.Opset", quote(o.domain), str(o.version)) for o in opsets)


def _definition(signature: str, sections: Sequence[Sequence[Code]]) -> str:
    paragraphs = (
        "\n".join(
            line for statement in section for line in syntax.lines_of(statement, syntax.INDENT)
        )
        for section in sections
        if section
    )
    return f"def {signature}:\n" + "\n\n".join(paragraphs)
