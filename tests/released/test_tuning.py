"""The tuner's files are found where a release put them. Never write a release's files again."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import attrs
import platformdirs
import pytest

from graphkit.providers.opencl.codegen.targets import Capabilities, Tiles
from graphkit.providers.opencl.device.tuning_cache import save_target, tuned_target

STORED = Path(__file__).parent / "9ddd041" / "cache"


def device(is_cpu):
    capabilities = Capabilities(is_cpu, 8, 4, 256, 65536, has_double=True, explicit_fma=False)
    return SimpleNamespace(
        name="Example", platform="OpenCL", driver_version="1.0", capabilities=capabilities
    )


@pytest.fixture
def native_folder(tmp_path, monkeypatch):
    """The platform's own cache folder is elsewhere than ~/.cache, as on macOS and Windows."""
    for name in ("GRAPHKIT_CACHE_DIR", "XDG_CACHE_HOME", "GRAPHKIT_OPENCL_KERNELS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: tmp_path / "native")
    return tmp_path / "native"


@pytest.mark.usefixtures("native_folder")
@pytest.mark.parametrize(("is_cpu", "tiles"), [(True, Tiles(6, 2, 5)), (False, Tiles(4, 4))])
@pytest.mark.parametrize(
    ("variable", "folder"),
    [(None, ".cache/graphkit"), ("XDG_CACHE_HOME", "set/graphkit"), ("GRAPHKIT_CACHE_DIR", "set")],
)
def test_stored_choices_are_used(variable, folder, is_cpu, tiles, tmp_path, monkeypatch):
    if variable:
        monkeypatch.setenv(variable, str(tmp_path / "set"))
    shutil.copytree(STORED, tmp_path / folder)
    target = tuned_target(device(is_cpu))
    assert (target.tiles, target.explicit_fma) == (tiles, True)


def test_new_choices_go_to_the_native_folder_and_win(native_folder, tmp_path):
    shutil.copytree(STORED, tmp_path / ".cache" / "graphkit")
    cpu = device(is_cpu=True)
    target = attrs.evolve(tuned_target(cpu), tiles=Tiles(5, 2))
    assert save_target(cpu, target).is_relative_to(native_folder)
    assert tuned_target(cpu) == target
