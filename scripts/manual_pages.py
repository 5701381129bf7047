"""MkDocs hooks that add the pages which docs/ does not hold, and make the navigation.

The home page is the README, whose table of pages is the navigation. The API reference is made from
each public module's `__all__`. A file outside docs/ that a page links to is shown as a page.
"""

import ast
import importlib
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
LINK = re.compile(r"```.*?```|`[^`\n]*`|(?<=\]\()(?!\w+:)(?P<path>[^)#\s]+)", re.DOTALL)
OWN_PAGES = ("Model", "Graph", "Function", "Outlet", "Node", "Session")
MODULES = (
    "graphkit",
    "graphkit.testing",
    "graphkit.testing.strategies",
    "graphkit.ort",
    "graphkit.backend",
)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the generated pages, and point the links that leave docs/ at them."""
    readme, linked = (ROOT / "README.md").read_text(), {ROOT / "examples"}
    for file in files.documentation_pages():
        file.content_string = _relinked(file.content_string, DOCS, linked)
    reference = _reference_pages()
    pages = {"index.md": _relinked(readme, ROOT, linked), **reference, **_source_pages(linked)}
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    listed = re.findall(r"^\| \[([^]]+)\]\(docs/([^)]+)\)", readme, re.MULTILINE)
    config.nav = [
        {"Home": "index.md"},
        {"Manual": [{title.replace("`", ""): page} for title, page in listed]},
        {"API reference": [{Path(page).stem: page} for page in reference]},
        {"Examples": _page_of(ROOT / "examples")},
    ]
    return files


def _relinked(text: str, folder: Path, linked: set[Path]) -> str:
    """A page with its links as the site has them. One that leads nowhere is left for MkDocs."""

    def relink(found: re.Match[str]) -> str:
        if not found["path"] or not (target := (folder / found["path"]).resolve()).exists():
            return found[0]
        if target == ROOT / "README.md":
            return "index.md"
        if target.is_relative_to(DOCS):
            return target.relative_to(DOCS).as_posix()
        linked.add(target)
        return _page_of(target)

    return LINK.sub(relink, text)


def _page_of(path: Path) -> str:
    return f"source-{'-'.join(path.relative_to(ROOT).parts)}.md"


def _source_pages(paths: set[Path]) -> dict[str, str]:
    """A page for each file, and for a folder a list of its scripts, with their pages."""
    pages = {}
    for path in paths:
        if path.is_dir():
            scripts = sorted(path.glob("*.py"))
            pages |= _source_pages(set(scripts))
            body = "\n".join(f"- [{s.name}]({_page_of(s)}): {_summary(s)}" for s in scripts)
        else:
            body = f"`````{path.suffix[1:]}\n{path.read_text()}`````"
        pages[_page_of(path)] = f"# {path.relative_to(ROOT).as_posix()}\n\n{body}\n"
    return pages


def _summary(script: Path) -> str:
    return (ast.get_docstring(ast.parse(script.read_text())) or "").partition("\n")[0]


def _reference_pages() -> dict[str, str]:
    pages = {f"api/{name}.md": _entry(f"graphkit.{name}", level=1) for name in OWN_PAGES}
    for module in MODULES:
        names = importlib.import_module(module).__all__
        rest = [name for name in names if module != "graphkit" or name not in OWN_PAGES]
        entries = [_entry(f"{module}.{name}", level=2) for name in rest]
        pages[f"api/{module}.md"] = "\n".join([f"# {module}\n", *entries])
    return pages


def _entry(name: str, level: int) -> str:
    return f"::: {name}\n    options:\n      heading_level: {level}\n"
