import http.client
import logging
import socket
import sys
import tempfile
import webbrowser
from urllib.parse import urlsplit

import onnx
import pytest

import graphkit as gk


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    g = gk.Graph("<script>")
    x = g.input("x", "float[N,3]")
    g.output(x.concat(x, axis=0).rename("twice").relu(), "y")
    return gk.Model(g)


def fetch(viewer, path):
    connection = http.client.HTTPConnection(urlsplit(viewer.url).netloc, timeout=10)
    connection.request("GET", path)
    response = connection.getresponse()
    return response.status, response.read()


def test_a_copy_with_inferred_shapes_is_served_on_loopback(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    monkeypatch.setattr(webbrowser, "open", (opened := []).append)
    (tmp_path / "notes.txt").write_text("not the model")
    before = model.to_proto()
    with model.view() as viewer:
        assert opened == [viewer.url]
        assert urlsplit(viewer.url).hostname == "127.0.0.1"
        assert f'<iframe src="{viewer.url}"' in viewer._repr_html_()
        assert b"/data/model.onnx" in fetch(viewer, "/")[1]
        assert fetch(viewer, "/data/notes.txt")[0] == 404
        (twice,) = onnx.load_from_string(fetch(viewer, "/data/model.onnx")[1]).graph.value_info
    assert twice.type.tensor_type.shape.dim[0].dim_param == model.graph["twice"].shape[0]
    assert (model.to_proto(), logging.getLogger().handlers) == (before, [])
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_port_that_is_taken_is_refused(model, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        with pytest.raises(gk.GraphError, match="Cannot serve on port"):
            model.view(port=taken.getsockname()[1], browse=False)
        assert list(tmp_path.iterdir()) == []


def test_without_netron(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "netron", None)
    with pytest.raises(gk.GraphError, match=r"graphkit-onnx\[view\]"):
        model.view()
