"""Holds OpenCL, as the only provider, to the list of onnx's node tests that it is known to pass.

python -m tests.runtime.opencl_node_tests            # the whole list, in a few minutes
python -m tests.runtime.opencl_node_tests --renew    # run every case, and rewrite the list
"""

import sys
from pathlib import Path

from graphkit.providers.opencl.codegen.formulas import ELEMENTWISE
from tests.runtime.node_tests import run_all
from tests.support import node_cases

LIST = Path(__file__).with_suffix(".txt")


def listed():
    return set(LIST.read_text().split())


def listed_cases():
    names = listed()
    return [case for case in node_cases() if case.name in names]


def sample():
    """The smallest listed case of each operator, since many cases compile a program.

    The elementwise operators share one lowering, so a third of them stand for the rest.
    """
    chosen = {}
    for case in sorted(listed_cases(), key=lambda case: (len(case.model.graph.node), case.name)):
        for node in case.model.graph.node:
            chosen.setdefault(node.op_type, case)
    spared = ELEMENTWISE - set(sorted(ELEMENTWISE)[::3])
    return list({case.name: case for op, case in chosen.items() if op not in spared}.values())


def renew():
    failures = run_all(node_cases(), ["opencl"])
    names = {case.name for case in node_cases()} - set(failures)
    names = {name for name in names if "bernoulli" not in name}  # They pass only by chance.
    print(f"{len(names)} of {len(node_cases())} pass; no longer: {sorted(listed() - names)}")
    LIST.write_text("".join(f"{name}\n" for name in sorted(names)))


def check():
    cases = listed_cases()
    failures = run_all(cases, ["opencl"])
    for name, error in failures.items():
        print(name, repr(error))
    print(f"{len(cases) - len(failures)} of the {len(cases)} listed cases pass")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(renew() if sys.argv[1:] == ["--renew"] else check())
