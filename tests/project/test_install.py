import subprocess
import sys
import sysconfig

import pytest

from tests.support import ROOT, require_opencl

PROGRAM = """
import pathlib, sys, graphkit as gk
assert "pyopencl" not in sys.modules
package = pathlib.Path(gk.__file__).parent
assert package.is_relative_to(pathlib.Path.cwd()) and (package / "py.typed").exists()
g = gk.Graph()
g.output((g.input("x", "float[1,2]") @ [[1.0], [2.0]]).relu(), "y")
session = gk.Model(g).into_session(providers=["opencl"])
print(session.run([[[3, 4]]])["y"].item(), *set(session.placement.values()))
"""


def run(*command, **settings):
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_on_opencl_outside_the_checkout(source, tmp_path):
    require_opencl()
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
        (requirement,) = tmp_path.glob("graphkit_onnx-*.whl")
    elif (ROOT / ".git").exists():
        requirement = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this copy of the source is not a git checkout")
    run(*pip, "install", "--no-deps", "--target", tmp_path / "installed", requirement)
    # -S keeps the editable install of this checkout off the path.
    search_path = f"import sys; sys.path.append({sysconfig.get_path('purelib')!r})"
    assert (
        run(sys.executable, "-S", "-c", search_path + PROGRAM, cwd=tmp_path / "installed")
        == "11.0 opencl\n"
    )
