import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sm_infocrit as ic
from tests.reference import assert_row_is_refit, cross_validate, refit


def noise(n_terms):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, n_terms + 1))).add_prefix("x")
    return "x0 ~ " + " + ".join(data.columns[1:]), data


def test_rows_are_refits_and_mallows_uses_the_whole_formula(panel):
    formula = "y ~ poly(x, 2) * g + z + w"
    selection = ic.select_terms(formula, panel)
    assert selection.terms == ["poly(x, 2)", "z"]
    assert selection.winners.to_dict() == {"cp": "y ~ poly(x, 2) + z"}
    for label, row in selection.table.iterrows():
        fit = refit(label, panel)
        assert_row_is_refit(row, fit)
        assert_allclose(
            row.mallows_cp, fit.ssr / refit(formula, panel).scale - 120 + 2 * row.n_params
        )


def test_keeping_an_interaction_keeps_its_margins(panel):
    assert ic.select_terms("y ~ w * g + x", panel, keep=["g:w"], max_terms=0).terms == [
        "w",
        "g",
        "w:g",
    ]


@pytest.mark.parametrize("method", ["exhaustive", "forward", "backward", "stepwise"])
def test_every_method_honours_max_terms_and_can_end_empty(panel, method):
    assert ic.select_terms(
        "y ~ poly(x, 2) + z + w + g", panel, method=method, max_terms=1
    ).terms == ["poly(x, 2)"]
    selection = ic.select_terms("z ~ w + g", panel, method=method, criterion="bic")
    assert (selection.terms, selection.best.params.size) == ([], 1)
    assert ("greedy" in str(selection.summary())) == (method != "exhaustive")


def test_no_intercept(panel):
    selection = ic.select_terms("z ~ 0 + w + x", panel, criterion="bic")
    assert selection.table.index[0] == "z ~ 0"
    assert_allclose(selection.best.ssr, panel.z @ panel.z)
    assert_allclose(
        ic.select_terms("y ~ 0 + g + poly(x, 2)", panel).table.mse["y ~ 0 + poly(x, 2)"] * 120,
        refit("y ~ 0 + poly(x, 2)", panel).ssr,
    )


@pytest.mark.parametrize("method", ["exhaustive", "forward", "backward"])
def test_kept_fixed_effects_inside_groups(panel, method):
    data = panel.assign(cell=panel.index // 5)
    selection = ic.select_terms(
        "y ~ C(cell) + poly(x, 2) + z + w", data, keep=["C(cell)"], groups="unit", method=method
    )
    assert_allclose(
        selection.table.group_cv,
        [cross_validate(refit(f, data), data.unit) for f in selection.table.index],
    )


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ 0 + g + unit", {}, "recode"),
        ("y ~ x:g + x:unit", {}, "recode"),
        ("y ~ x + z", {"keep": ["w"]}, "not a term"),
        ("y ~ x + z", {"keep": [1]}, "list of terms"),
        ("y ~ x + z", {"method": "both"}, "stepwise"),
        ("y ~ x + z", {"n_best": 0}, "n_best"),
        ("y ~ x + z", {"max_terms": -1}, "max_terms"),
        ("y ~ x + z", {"method": "forward", "by_size": True}, "by_size"),
        ("y ~ 0 + x + g", {"criterion": "rsquared_adj"}, "intercept"),
    ],
)
def test_bad_input(panel, formula, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        ic.select_terms(formula, panel, **options)


def test_limits_name_the_other_methods():
    assert ic.select_terms(*noise(64), max_terms=1).table.n_params.max() == 2
    with pytest.raises(ValueError, match=r"at most 64 terms.*forward.*max_terms=6 or fewer"):
        ic.select_terms(*noise(65), method="exhaustive")


def test_without_numba_the_result_is_the_same_and_the_bar_names_the_extra(tmp_path):
    formula, data = noise(14)
    data.to_pickle(tmp_path / "data")
    script = f"""
import sys
sys.modules["numba"] = None
import pandas, sm_infocrit.parallel
sm_infocrit.parallel.DELAY_SECONDS = 0
print(list(sm_infocrit.select_terms({formula!r}, pandas.read_pickle("data")).table.index))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == str(list(ic.select_terms(formula, data).table.index))
    assert "`fast`" in done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_stops_a_long_search():
    script = """
import os, signal, threading, numpy, pandas, sm_infocrit
data = pandas.DataFrame(numpy.random.default_rng(0).normal(size=(70, 65))).add_prefix("x")
sm_infocrit.select_terms("x0 ~ " + " + ".join(data.columns[1:14]), data)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    sm_infocrit.select_terms("x0 ~ " + " + ".join(data.columns[1:]), data, method="exhaustive")
except KeyboardInterrupt:
    print("stopped")
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True, timeout=300).strip()
        == "stopped"
    )


def test_search_runs_where_numba_cannot_write_its_cache(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(Path(ic.__file__).parent, tmp_path / "sm_infocrit", ignore=ignored)
    blocker = package / "linalg" / "__pycache__"
    blocker.touch()
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocker / "folder"))
    script = (
        "import sm_infocrit as ic; print(ic.select_terms('y ~ f', ic.datasets.load_curve()).terms)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | nowhere, text=True
    )
    assert printed.strip() == "['f']"


def test_the_dot_takes_a_column_named_inf_and_a_date_with_its_own_term(panel):
    days = pd.date_range("2020", periods=120)[np.random.default_rng(0).permutation(120)]
    data = pd.DataFrame({"y": panel.y, "inf": panel.x, "when": days})
    with pytest.raises(ValueError, match="when"):
        ic.select_terms("y ~ ns(., d)", data)
    selection = ic.select_terms("y ~ ns(., d) + ns(when, d)", data)
    assert sorted(selection.degree.astype(bool).items()) == [
        ("ns(Q('inf'), d)", True),
        ("ns(when, d)", False),
    ]
