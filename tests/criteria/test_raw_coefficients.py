import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import sm_infocrit as ic
from tests.reference import refit


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ {x} + z",
        "y ~ {x} * g",
        "y ~ g + {x}:g",
        "y ~ 0 + g + {x}",
        "y ~ 0 + g + {x}:g + unit",
        "y ~ C(g, Sum) * {x}",
        "y ~ z * {x}",
        "y ~ {x} * {z}",
        "y ~ bs(z, df=3) * {x}",
    ],
)
@pytest.mark.parametrize("center", [0, 2.5])
def test_equals_the_fit_on_powers(panel, formula, center):
    fit = refit(formula.format(x="poly(x, 3)", z="poly(z, 2)"), panel, "w", cov_type="HC1")
    powers = {
        name: f"np.vander({name} - {center}, {count}, True)[:, 1:]"
        for name, count in (("x", 4), ("z", 3))
    }
    expected = refit(formula.format(**powers), panel, "w", cov_type="HC1")
    found = ic.raw_coefficients(fit, center=center)
    assert_allclose(found, np.column_stack([expected.params, expected.bse]), rtol=1e-6)


def test_names_are_the_terms_of_the_equation(panel):
    found = ic.raw_coefficients(
        ic.select_degree("y ~ poly(year, d) * z", panel, degrees=[2]).best, center=2005
    )
    expected = refit("y ~ " + " + ".join(found.index[1:]), panel)
    assert_allclose(found.coef, expected.params[found.index])


def test_raw_term_can_be_centred(panel):
    found = ic.raw_coefficients(refit("y ~ poly(x, 2, raw=True)", panel), center={"x": 2})
    assert_allclose(found.coef, refit("y ~ I(x - 2) + I((x - 2)**2)", panel).params)


def test_dates_count_in_days_from_the_centre(curve):
    data = curve.assign(day=pd.date_range("2020-01-01", periods=30), t=np.arange(30) - 9)
    fit = refit("y ~ poly(day, 2)", data)
    assert_allclose(
        ic.raw_coefficients(fit, center="2020-01-10").coef, refit("y ~ t + I(t**2)", data).params
    )
    with pytest.raises(ValueError, match="center"):
        ic.raw_coefficients(fit)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ 0 + poly(x, 2)", "intercept"),
        ("y ~ poly(x, 2):z", "Add z"),
        ("y ~ poly(x, 2):g", "Add g"),
        ("y ~ x + poly(x, 2)", "arbitrary"),
        ("y ~ I(2 * poly(x, 2))", "whole term"),
    ],
)
def test_refuses_what_powers_cannot_state(panel, formula, cause):
    with pytest.raises(ValueError, match=cause):
        ic.raw_coefficients(refit(formula, panel))


def test_needs_a_formula(curve):
    with pytest.raises(ValueError, match="formula"):
        ic.raw_coefficients(sm.OLS(curve.y, curve.x).fit())
