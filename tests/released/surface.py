"""Lists the public surface. `python -m tests.released.surface FILE` records it for a release."""

import inspect
import json
import sys
from pathlib import Path

import click
import numpy as np

import graphkit as gk
from graphkit import backend, ort, testing
from graphkit.cli.application import application
from graphkit.passes import DEFAULT_PASSES
from graphkit.testing import strategies

_PROTOCOL_NOISE = {
    "__annotations__", "__attrs_init__", "__class_getitem__", "__getstate__", "__init__",
    "__init_subclass__", "__new__", "__reduce__", "__reduce_ex__", "__setattr__", "__setstate__",
    "__subclasshook__",
}  # fmt: skip


def surface():
    return {"names": _names(), "commands": _commands(), "passes": list(DEFAULT_PASSES)}


def _names():
    public = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (gk, backend, ort, testing, strategies)
        for name in module.__all__
    }
    names = {name: _parameters(value) for name, value in public.items()}
    classes = {name: value for name, value in public.items() if inspect.isclass(value)}
    for owner, cls in {**classes, **_handed_out()}.items():
        for name in dir(cls):
            member = inspect.getattr_static(cls, name, None)
            is_ours = str(getattr(member, "__module__", "")).startswith("graphkit")
            is_operator = name.startswith("__") and is_ours and name not in _PROTOCOL_NOISE
            if is_operator or not (name.startswith("_") or _is_inherited_from_python(cls, name)):
                names[f"{owner}.{name}"] = _parameters(getattr(cls, name, None))
            if isinstance(member, property) and member.fset and not name.startswith("_"):
                names[f"{owner}.{name}="] = None
    return names


def _is_inherited_from_python(cls, name):
    return any(hasattr(base, name) for base in cls.__mro__ if "graphkit" not in base.__module__)


def _handed_out():
    """The classes that have no public name, but whose instances public calls return."""
    g = gk.Graph()
    weights = g.initializer("w", np.ones(2, np.float32))
    node = g.output(g.input("x", "float[2]") + weights).producer
    model = gk.Model(g)
    other = model.copy()
    other.graph["w"].value = np.zeros(2, np.float32)
    examples = {
        "graph.nodes": g.nodes,
        "graph.inputs": g.inputs,
        "node.attrs": node.attrs,
        "node.inputs": node.inputs,
        "node.schema": node.schema,
        "outlet.fact": weights.fact,
        "outlet.tensor": weights.tensor,
        "session.metadata": model.into_session().metadata,
        "difference.changes[0]": gk.diff(model, other).changes[0],
    }
    return {name: type(example) for name, example in examples.items()}


def _parameters(value):
    """Each as `name=default`, after `/` if positional only or `:` if keyword only."""
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    return [_parameter(parameter) for parameter in parameters if parameter.name != "self"]


def _parameter(parameter):
    marks = {"POSITIONAL_ONLY": "/", "VAR_POSITIONAL": "*", "KEYWORD_ONLY": ":", "VAR_KEYWORD": "**"}
    text = marks.get(parameter.kind.name, "") + parameter.name
    if parameter.default is parameter.empty:
        return text
    default = repr(parameter.default)
    return f"{text}={'...' if ' at 0x' in default else default}"


def _commands():
    commands = {"": application, **application.commands}
    return {name: _flags(command) for name, command in commands.items()}


def _flags(command):
    flags = {}
    positional = [each for each in command.params if isinstance(each, click.Argument)]
    for each in command.params:
        described = each.to_info_dict()
        default = described["default"]
        spellings = [*each.opts, *each.secondary_opts]
        for spelling in [f"#{positional.index(each)}"] if each in positional else spellings:
            flags[spelling] = {
                "values": 0 if described.get("is_flag") else each.nargs,
                "repeats": each.multiple,
                "required": each.required,
                "default": default if isinstance(default, int | float | str) else None,
                "choices": list(getattr(each.type, "choices", ())),
            }
    return flags


def _one_entry_a_line(section):
    entries = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in section.items())
    return "{\n" + ",\n".join(entries) + "\n}"


if __name__ == "__main__":
    found = surface()
    names, commands = _one_entry_a_line(found["names"]), _one_entry_a_line(found["commands"])
    passes = json.dumps(found["passes"])
    Path(sys.argv[1]).write_text(
        f'{{"passes": {passes},\n"commands": {commands},\n"names": {names}}}\n'
    )
