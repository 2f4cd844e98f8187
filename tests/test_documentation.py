"""The docs' Python runs here. The README's shell commands need a network, so .ci/run runs those."""

import re
import runpy
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import sm_infocrit as ic

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs_and_its_links_resolve(page):
    text, namespace = page.read_text("utf-8"), {}
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE):
        if (language, page.name) != ("sh", "README.md"):
            assert language == "python"
            exec(compile(code, page.name, "exec"), namespace)
    for target in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize(
    "path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem
)
def test_notebook_is_saved_with_figures_and_runs_cleanly(path):
    def outputs():
        return [output for cell in notebook.cells for output in cell.get("outputs", [])]

    def figures():
        return sum("image/png" in output.get("data", {}) for output in outputs())

    notebook = nbformat.read(path, as_version=4)
    saved = figures()
    NotebookClient(notebook, timeout=600).execute()
    assert figures() == saved > 0
    assert not [output.text for output in outputs() if "Warning" in output.get("text", "")]


def test_quickstart(capsys):
    runpy.run_path(str(ROOT / "examples" / "quickstart.py"))
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("Chosen:  degree", "Cross-validation", "mean_ci_lower"))


@pytest.mark.parametrize("name", [name for name in ic.__all__ if name != "datasets"])
def test_public_name_has_an_example_and_is_in_the_api_page(name):
    assert ">>>" in getattr(ic, name).__doc__
    assert f"`{name}" in (ROOT / "docs" / "api.md").read_text("utf-8")
