import ast
import subprocess
import sys
from pathlib import Path

import pytest

import sm_infocrit

PACKAGE = Path(sm_infocrit.__file__).parent
# A module imports only from its own layer and those before it. The longest match names its layer.
LAYERS = [
    "arguments",
    "parallel",
    "internals",
    "linalg",
    "criteria.table",
    "data",
    "formulas",
    "storage.values",
    "storage.old_fits",
    "storage.fits",
    "likelihoods",
    "criteria",
    "search",
    "report",
    "simulation",
    "inference",
    "storage",
    "selection",
    "datasets",
]
# Each of Dask's files belongs to the layer whose work it does for partitions.
PARTITIONED = {
    "encoding": "formulas",
    "survey": "formulas",
    "storage": "storage.fits",
    "results": "likelihoods",
    "folds": "inference",
}
MODULES = sorted(
    path for path in PACKAGE.rglob("*.py") if path.parent != PACKAGE or path.stem != "__init__"
)


def layer_of(parts):
    dotted = ".".join(parts) + "."
    if parts[0] == "partitioned":
        return PARTITIONED.get(parts[1], "data")
    return max((layer for layer in LAYERS if dotted.startswith(layer + ".")), key=len)


def imports(path):
    package = path.relative_to(PACKAGE.parent).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else ()
            yield from ([*start, *(node.module or alias.name).split(".")] for alias in node.names)


def test_modules_import_only_from_earlier_layers():
    for path in MODULES:
        layer = layer_of(path.relative_to(PACKAGE).with_suffix("").parts)
        for name in imports(path):
            if name[0] == "sm_infocrit":
                assert LAYERS.index(layer_of(name[1:])) <= LAYERS.index(layer), (path, name)
            if name[0] == "patsy":
                assert layer.startswith(("internals", "formulas", "storage")), path


def test_tab_completion_shows_the_public_names_only():
    assert dir(sm_infocrit) == sorted(sm_infocrit.__all__)


def test_selecting_a_degree_loads_neither_matplotlib_nor_numba():
    script = """
import sys, sm_infocrit as ic
str(ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve()))
print(sorted({"matplotlib", "numba"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_plot_without_matplotlib_names_the_extra(curve, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"\[plot\]"):
        sm_infocrit.select_degree("y ~ poly(x, d)", curve).plot()
