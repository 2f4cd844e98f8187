"""Values made by r/make_values.R and the other scripts beside it."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import sm_infocrit as ic
from sm_infocrit import bs, ns, poly  # noqa: F401  (formulas use them)


def read(name):
    return pd.read_csv(Path(__file__).parent / "r" / f"{name}.csv")


@pytest.mark.parametrize(
    ("case", "formula", "weights"),
    [
        ("plain", "y ~ poly(x, d)", None),
        ("controls", "np.log(y) ~ poly(x, d) * g + z1", None),
        ("no_intercept", "y ~ 0 + poly(x, d)", None),
        ("no_margin", "y ~ poly(x, d):z1", None),
        ("weighted", "y ~ poly(x, d) + g", "w"),
        ("spline", "y ~ bs(x, df=d)", None),
    ],
)
def test_table_is_lm(case, formula, weights):
    expected = read("tables").set_index(["case", "degree"]).loc[case]
    selection = ic.select_degree(
        formula, read("data"), degrees=expected.index, weights=weights, dk_params=1
    )
    assert_allclose(selection.table[expected.columns], expected, rtol=1e-9)
    assert_allclose(
        ic.criteria(selection.best, dk_params=1)[expected.columns],
        expected.loc[selection.degree],
        rtol=1e-9,
    )


def test_basis_is_poly_with_its_signs():
    expected = read("poly")
    assert_allclose(
        ic.PolynomialBasis(read("data").dropna().x, 5)(expected.x), expected.iloc[:, 1:], rtol=1e-10
    )


@pytest.mark.parametrize("criterion", ["aic", "bic"])
@pytest.mark.parametrize(
    ("method", "direction"), [("forward",) * 2, ("backward",) * 2, ("stepwise", "both")]
)
def test_path_is_that_of_step(method, direction, criterion):
    formula = "y ~ g + z1 + z2 + z3 + z4 + z5 + z6 + z7 + g:z1 + g:z2 + z2:z3"
    selection = ic.select_terms(formula, read("data").dropna(), method=method, criterion=criterion)
    path = read("step")
    path = path[(path.method == direction) & (path.criterion == criterion)]
    assert_allclose(selection.table.mse * selection.nobs, path.rss, rtol=1e-10)


def test_best_of_each_size_is_leaps():
    selection = ic.select_terms(
        "y ~ z1 + z2 + z3 + z4 + z5 + z6 + z7", read("data").dropna(), by_size=True
    )
    table = selection.table.iloc[1:]
    assert_allclose(
        np.column_stack([table.mse * selection.nobs, table.mallows_cp]), read("leaps"), rtol=1e-10
    )


@pytest.mark.filterwarnings("ignore:Some x are outside")
@pytest.mark.parametrize("term", read("terms").term.unique())
def test_terms_have_r_s_coefficients_and_predictions(term):
    """In a selection, in smf.ols, and after pickling. R has no value for a column of zeros."""
    expected, data = read("terms").query("term == @term").value.fillna(0), read("data").dropna()
    formula = "y ~ " + term.replace("c(1, 2)", "[1, 2]").replace("pmin", "np.minimum")
    new = pd.DataFrame({"x": [0.05, 1, 2.5, 7], "z1": [-4, 0, 1, 5], "z2": [1, 2, 0, -1]})
    best = ic.compare([formula], data).best
    for fit in (best, pickle.loads(pickle.dumps(best)), smf.ols(formula, data).fit()):
        assert_allclose([*fit.params, *fit.predict(new)], expected, rtol=1e-8, atol=1e-11)


@pytest.mark.parametrize("gaps", [False, True])
def test_ar1_errors_are_arima(gaps):
    lake, expected = (
        read("lake"),
        read("arima").query("gaps == @gaps").set_index("degree").drop(columns="gaps"),
    )
    lake = lake.drop([9, 49, 50, 51, 52] * gaps).sample(frac=1, random_state=0)
    selection = ic.select_degree(
        "level ~ poly(year, d)", lake, degrees=[1, 2, 3], errors="ar1", dk_params=1
    )
    assert_allclose(selection.table[expected.columns], expected, rtol=1e-5)
    assert_allclose(
        [selection.best.rho, selection.best.llf],
        expected.loc[selection.degree, ["rho", "llf"]],
        rtol=1e-5,
    )


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize(
    ("method", "direction"), [("forward",) * 2, ("backward",) * 2, ("stepwise", "both")]
)
def test_glm_path_is_that_of_step(family, method, direction):
    data, formula = read("data").dropna(), "y ~ g + z1 + z2 + z3 + z4 + z5 + g:z1 + z2:z3"
    data["y"] = data.y > data.y.median() if family == "binomial" else np.exp(data.y - 4).round()
    table = ic.select_terms(formula, data, family=family, method=method, criterion="aic").table
    expected = read("glm_step").query("family == @family and method == @direction")
    assert_allclose(table[["deviance", "aic"]], expected[["deviance", "aic"]], rtol=1e-7)
