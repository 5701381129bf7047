"""Whatever happens during a save, the path holds the old model or the new one."""

import contextlib
import errno
import io
import itertools
import os
import signal
import stat
import subprocess
import sys

import onnx
import pytest

import graphkit as gk
from tests.formats import samples
from tests.formats.samples import layers, names_in, weights_in
from tests.support import ROOT

OLD, NEW = {"w0": {1}, "w1": {2}}, {"w0": {5}, "w1": {6}, "w2": {7}}
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX processes and files")

# Each forked child is killed one step later than the last, in a folder of its own.
KILL_AT_EACH_STEP = """
import itertools, os, shutil, signal, sys
from tests.formats.samples import layers

root, external_data = sys.argv[1], sys.argv[2] == "True"
model = layers(5, 30, 3)
for step in itertools.count():
    shutil.copytree(f"{root}/old", f"{root}/{step}")
    if (child := os.fork()) == 0:
        steps = itertools.count()

        def kill_at_step(frame, event, function):
            touches_disk = ("open", "write", "truncate", "fsync", "replace", "unlink")
            is_io = getattr(function, "__module__", "") in ("posix", "io", "_io", None)
            is_text = isinstance(getattr(function, "__self__", None), str)
            if event == "c_return" and function.__name__ in touches_disk and is_io and not is_text:
                if next(steps) == step:
                    os.kill(os.getpid(), signal.SIGKILL)

        sys.setprofile(kill_at_step)
        model.save(f"{root}/{step}/m.onnx", external_data, check=False)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status != -signal.SIGKILL:
        sys.exit(status)
"""


@posix_only
@pytest.mark.parametrize("external_data", [False, True])
def test_a_kill_at_any_step_leaves_one_whole_model(external_data, tmp_path):
    (tmp_path / "old").mkdir()
    layers(1, 20).save(tmp_path / "old" / "m.onnx", external_data)
    command = [sys.executable, "-c", KILL_AT_EACH_STEP, tmp_path, str(external_data)]
    subprocess.run(command, cwd=ROOT, check=True)
    folders = [tmp_path / str(step) for step in range(len(names_in(tmp_path)) - 1)]
    outcomes = [weights_in(folder / "m.onnx") for folder in folders]
    assert len(outcomes) > 10
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == [OLD, NEW]
    for folder, outcome in zip(folders, outcomes, strict=True):
        gk.load(folder / "m.onnx").save(folder / "m.onnx")
        assert weights_in(folder / "m.onnx") == outcome
        assert names_in(folder) == names_in(tmp_path / "old")


@pytest.mark.parametrize("failing", range(3))
def test_an_interrupt_at_any_rename_leaves_one_whole_model(failing, tmp_path, monkeypatch):
    layers(1, 20).save(tmp_path / "m.onnx", external_data=True)
    replace, calls = os.replace, itertools.count()

    def interrupted(source, target):
        if next(calls) == failing:
            raise KeyboardInterrupt
        replace(source, target)

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        layers(5, 30, 3).save(tmp_path / "m.onnx", external_data=True)
    assert weights_in(tmp_path / "m.onnx") == (NEW if failing else OLD)


@posix_only
@pytest.mark.parametrize("external_data", [False, True])
def test_a_full_disk_leaves_the_old_model_and_no_litter(external_data, tmp_path):
    import resource

    layers(1, 20).save(tmp_path / "m.onnx", external_data)
    names, limits = names_in(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    model = layers(5)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, limits[1]))
    try:
        with pytest.raises(gk.GraphError, match="Cannot save") as caught:
            model.save(tmp_path / "m.onnx", external_data)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert caught.value.errno == errno.EFBIG
    assert (weights_in(tmp_path / "m.onnx"), names_in(tmp_path)) == (OLD, names)


@posix_only
def test_saving_keeps_permissions_and_writes_through_a_link(tmp_path):
    path, link = tmp_path / "m.onnx", tmp_path / "link.onnx"
    layers(1, 2).save(path)
    path.chmod(0o640)
    link.symlink_to(path)
    layers(5, 2, 3).save(link)
    assert link.is_symlink()
    assert (weights_in(path), stat.S_IMODE(path.stat().st_mode)) == (NEW, 0o640)


@posix_only
def test_a_pipe_is_written_and_read_in_place(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        gk.parse(samples.RELU).save(tmp_path / "pipe")
        assert gk.load(pipe).to_proto() == onnx.parser.parse_model(samples.RELU)


@pytest.mark.parametrize("name", ["模型 é.ONNX", "no-suffix", "n" * 250 + ".onnx"])
def test_any_file_name_works(name, tmp_path):
    layers(1, 2).save(str(tmp_path / name))
    assert names_in(tmp_path) == [name]
    assert gk.load(tmp_path / name).to_proto() == layers(1, 2).to_proto()


def test_bad_destinations_are_named(tmp_path):
    model = gk.parse(samples.RELU)
    for destination, problem in [
        (tmp_path, "is a folder"),
        (tmp_path / "missing" / "m.onnx", "does not exist"),
        ("", "not a file name"),
        (io.StringIO(), '"wb"'),
        (None, "a path"),
    ]:
        with pytest.raises(gk.GraphError, match=problem):
            model.save(destination)
    with pytest.raises(gk.GraphError, match="needs a folder"):
        model.save(io.BytesIO(), external_data=True)


def test_nesting_that_protobuf_cannot_read_back_is_refused(tmp_path):
    samples.nested_ifs(31).save(tmp_path / "m.onnx")
    with pytest.raises(gk.GraphError, match="protobuf can read back"):
        samples.nested_ifs(32).save(tmp_path / "m.onnx")
    assert gk.load(tmp_path / "m.onnx").to_proto() == onnx.load(tmp_path / "m.onnx")


def test_text_that_utf8_cannot_hold_is_refused():
    model = gk.parse(samples.RELU)
    model.doc = "\ud800"
    with pytest.raises(gk.GraphError, match="UTF-8"):
        model.to_proto()


def test_external_data_may_be_a_full_path_into_the_models_folder(tmp_path):
    layers(1, 300, 2).save(tmp_path / "m.onnx", external_data=tmp_path / "weights.bin")
    saved = onnx.load(tmp_path / "m.onnx", load_external_data=False)
    assert saved.graph.initializer[0].external_data[0].value == "weights.bin"
    with pytest.raises(gk.GraphError, match="absolute"):
        layers(1, 300, 2).save(tmp_path / "m.onnx", external_data=tmp_path.parent / "weights.bin")


def test_a_missing_folder_for_external_data_is_named(tmp_path):
    with pytest.raises(gk.GraphError, match=r"The folder '.*data' does not exist"):
        layers(1, 300, 2).save(tmp_path / "m.onnx", external_data="data/weights.bin")
    assert list(tmp_path.iterdir()) == []


def access(path):
    status = path.stat()
    return stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid


@posix_only
@pytest.mark.parametrize("has_data", [False, True])
def test_weights_are_no_easier_to_read_than_their_model(has_data, tmp_path, monkeypatch):
    path, replace, staged = tmp_path / "m.onnx", os.replace, []
    layers(1, 20).save(path, has_data)
    path.chmod(0o600)
    if os.geteuid() == 0:
        for each in tmp_path.iterdir():
            os.chown(each, 1234, 5678)
    before = access(path)

    def watched(source, target):
        staged.append(access(source))
        replace(source, target)

    monkeypatch.setattr(os, "replace", watched)
    layers(5, 30, 3).save(path, external_data=True)
    assert {*staged, *map(access, tmp_path.iterdir())} == {before}


@posix_only
def test_weights_under_a_new_name_stay_private(tmp_path):
    layers(1, 20).save(tmp_path / "m.onnx", external_data="weights.bin")
    (tmp_path / "weights.bin").chmod(0o600)
    model = gk.load(tmp_path / "m.onnx")
    model.graph["w0"].value = model.graph["w0"].value + 1
    model.save(tmp_path / "m.onnx")
    assert access(tmp_path / "m.onnx.data")[0] == 0o600


@pytest.mark.parametrize("name", ["m.onnx", "m.onnx.data"])
def test_a_read_only_file_is_refused(name, tmp_path, monkeypatch):
    layers(1, 20).save(tmp_path / "m.onnx", external_data=True)
    (tmp_path / name).chmod(0o444)
    # Root may write anything, so ask as the owner would.
    monkeypatch.setattr(os, "access", lambda path, mode: bool(os.stat(path).st_mode & stat.S_IWUSR))
    with pytest.raises(gk.GraphError, match=f"'{name}' is read-only"):
        layers(5, 30, 3).save(tmp_path / "m.onnx", external_data=True)
    assert (weights_in(tmp_path / "m.onnx"), names_in(tmp_path)) == (OLD, ["m.onnx", "m.onnx.data"])


class Trickle(io.RawIOBase):
    """Takes a few bytes at a time until it is full, and then gives `answer`."""

    def __init__(self, room, answer=0):
        self.taken, self._room, self._answer = bytearray(), room, answer

    def write(self, data):
        part = data[: min(100, self._room - len(self.taken))]
        self.taken += part
        return len(part) or self._answer


def test_short_writes_are_completed_or_reported(tmp_path):
    layers(1, 20).save(tmp_path / "m.onnx", external_data=True)
    for model in (layers(1, 20), gk.load(tmp_path / "m.onnx")):
        whole = model.to_proto().SerializeToString()
        model.save(file := Trickle(len(whole)))
        assert file.taken == whole
        for answer in (0, None):
            with pytest.raises(gk.GraphError, match="takes no more bytes"):
                model.save(Trickle(len(whole) - 1, answer))


@pytest.mark.parametrize("name", [None, "m.onnx.data"])
def test_data_that_cannot_be_replaced_as_on_windows_gets_a_new_name(name, tmp_path, monkeypatch):
    path, replace, seen = tmp_path / "m.onnx", os.replace, []
    layers(1).save(path, external_data=True)

    def refusing_mapped_files(source, target):
        seen.append(weights_in(path))
        if str(target).endswith(".data") and os.path.exists(target):
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", refusing_mapped_files)
    model, new = gk.load(path), {"w0": {3}, "w1": {2}}
    model.graph["w0"].value = model.graph["w0"].value * 3
    with pytest.warns(UserWarning, match="m.onnx.1.data") if name else contextlib.nullcontext():
        model.save(path, name)
    assert [outcome for outcome, _ in itertools.groupby([*seen, weights_in(path)])] == [OLD, new]
    assert names_in(tmp_path) == ["m.onnx", "m.onnx.1.data", "m.onnx.data"]
    assert (model.graph["w1"].value == 2).all()
