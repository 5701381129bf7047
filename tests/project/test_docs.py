import inspect
import re
import runpy

import pytest

import graphkit as gk
from graphkit import backend, ort, testing
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(), {"__name__": "docs"}
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        lines_before = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(lines_before + block[1], page, "exec"), namespace)
    prose = re.sub(r"```.*?```|`[^`]*`", "", text, flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
        assert (page.parent / target).exists(), target


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_operator_table_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "generate_operator_table.py"))
    assert script["TARGET"].read_text() == script["render"]()


@pytest.mark.parametrize("module", [gk, backend, ort, testing], ids=lambda module: module.__name__)
def test_every_public_name_has_a_docstring(module):
    public = {name: getattr(module, name) for name in module.__all__}
    for owner, cls in list(public.items()):
        for name, member in inspect.getmembers(cls) if inspect.isclass(cls) else ():
            if not name.startswith("_") and (
                inspect.isfunction(member) or isinstance(member, property)
            ):
                public[f"{owner}.{name}"] = member
    assert [name for name, value in public.items() if not inspect.getdoc(value)] == []


def test_the_architecture_page_quotes_the_source_as_it_is():
    text = (ROOT / "docs" / "architecture.md").read_text()
    excerpts = re.findall(
        r"^```py\n# (\S+)\n(.*?)(?: \.\.\.)?\n```", text, re.DOTALL | re.MULTILINE
    )
    assert excerpts
    for path, excerpt in excerpts:
        assert excerpt in (ROOT / path).read_text(), path
