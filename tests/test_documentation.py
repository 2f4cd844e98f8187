"""The docs' Python runs here. The README's shell commands need a network, so .ci/run runs those."""

import doctest
import re
import runpy
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import sm_infocrit as ic

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs_and_prints_what_it_shows(page, capsys):
    """A text block shows what the Python before it prints. Three dots stand for any text."""
    namespace = {}
    printed = ""
    for language, content in BLOCK.findall(page.read_text("utf-8")):
        if language == "text":
            flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert doctest.OutputChecker().check_output(content, printed, flags), printed
            printed = ""
        elif (language, page.name) != ("sh", "README.md"):
            assert language == "python"
            assert not printed, "The page does not show this output"
            exec(compile(content, page.name, "exec"), namespace)
            printed = capsys.readouterr().out
    assert not printed, "The page does not show this output"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings]
            assert anchor in anchors, f"{path}#{anchor}"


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
