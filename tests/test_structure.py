import ast
import subprocess
import sys
from pathlib import Path

import pytest

import sm_infocrit

PACKAGE = Path(sm_infocrit.__file__).parent
ORDER = [
    *(
        "arguments",
        "progress",
        "parallel",
        "draws",
        "internals",
        "numerics",
        "data",
        "terms",
        "formulas",
        "likelihoods",
    ),
    *(
        "fits",
        "searches",
        "storage",
        "inference",
        "results",
        "simulation",
        "reporting",
        "selection",
        "datasets",
    ),
]


def imports(path):
    package = path.relative_to(PACKAGE.parent).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else ()
            yield from ([*start, *(node.module or alias.name).split(".")] for alias in node.names)


@pytest.mark.parametrize("part", sorted({path.stem for path in PACKAGE.glob("[a-z]*")} - {"py"}))
def test_folder_imports_only_those_before_it(part):
    for path in [*PACKAGE.glob(f"{part}/*.py"), *PACKAGE.glob(f"{part}.py")]:
        for name in imports(path):
            assert name[0] != "sm_infocrit" or name[1] in ORDER[: ORDER.index(part) + 1], path
            assert name[0] != "patsy" or part in ("internals", "terms", "formulas", "storage"), path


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
