import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import sm_infocrit as ic
from tests.reference import assert_row_is_refit, jackknife, refit

FORMULAS = ["y ~ x", "y ~ poly(x, 2) + z", "y ~ g * z"]


def test_formulas_share_a_sample_and_agree_with_their_fits(panel):
    panel.loc[:9, "z"] = np.nan
    fits = [refit(formula, panel.dropna()) for formula in FORMULAS]
    for selection in (ic.compare(FORMULAS, panel), ic.compare(fits)):
        assert (selection.name, selection.nobs, selection.table.index.tolist()) == (
            FORMULAS[1],
            110,
            FORMULAS,
        )
        for formula, fit in zip(FORMULAS, fits, strict=True):
            assert_row_is_refit(selection.table.loc[formula], fit)
        assert_allclose(
            selection.coefficient("z").coef, [np.nan, fits[1].params.z, fits[2].params.z]
        )
        relative = np.exp([(fits[1].bic - fit.bic) / 2 for fit in fits])
        assert_allclose(selection.model_weights("BIC"), relative / relative.sum())
    assert selection.best is fits[1]


def test_labels(panel):
    arrays = [
        sm.OLS(panel.y.to_numpy(), sm.add_constant(panel[name].to_numpy())).fit() for name in "zx"
    ]
    assert ic.compare(arrays).name == 1
    assert ic.compare({("a", 1): arrays[0], ("b", 2): arrays[1]}).name == ("b", 2)
    with pytest.raises(ValueError, match="not a row"):
        ic.compare(arrays).fit(2)


def test_ties_go_to_the_smaller_then_the_earlier_model(panel):
    assert (
        ic.compare(["y ~ I(3 * x + 1)", "y ~ x", "y ~ poly(x, 1)"], panel).name
        == "y ~ I(3 * x + 1)"
    )
    exact = ic.compare(["y ~ x + z", "y ~ x"], panel.eval("y = 2 * x"))
    assert (exact.name, exact.model_weights().tolist()) == ("y ~ x", [0, 1])


def test_adjusted_r_squared_needs_an_intercept_in_all_or_none(panel):
    mixed = ic.compare(["y ~ x", "y ~ 0 + x"], panel)
    assert mixed.table.rsquared_adj.isna().all()
    assert any("intercept" in note for note in mixed.notes)
    assert ic.compare(["y ~ g", "y ~ 0 + g"], panel).table.rsquared_adj.round(12).nunique() == 1


def test_groups_follow_the_rows_of_fits(panel):
    panel.loc[:6, "y"], panel.loc[20:24, "w"] = np.nan, 0
    fits, kept = [refit(formula, panel, "w") for formula in FORMULAS], panel.dropna().query("w > 0")
    for groups in ("unit", panel.unit, panel.unit.to_numpy()):
        selection = ic.compare(fits, groups=groups)
        assert (selection.nobs, selection.n_dropped, selection.best.cov_type) == (
            108,
            12,
            "cluster-crv3",
        )
        assert_row_is_refit(selection.table.iloc[0], refit(FORMULAS[0], kept, "w"), kept.unit)
    assert fits[1].cov_type == "nonrobust"
    assert_allclose(selection.best.bse.z, jackknife(refit(FORMULAS[1], kept, "w"), kept.unit).z)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (lambda d: refit("y ~ z", d[2:]), "different rows.*formulas"),
        (lambda d: refit("y ~ z", d[:-1]), "different rows"),
        (lambda d: refit("I(y / w) ~ z", d[1:]), "response"),
        (lambda d: refit("y ~ z", d[1:], "w"), "weights"),
        (lambda d: sm.QuantReg(d.y[1:], d.x[1:]).fit(), "'other' cannot be compared"),
        (lambda d: "y ~ z", "mixes"),
    ],
)
def test_fits_that_differ_are_refused(panel, other, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        ic.compare({"first": refit("y ~ x", panel[1:]), "other": other(panel)})


def test_bad_input(panel):
    cases = [
        ([], "from 1"),
        ("y ~ x", "list or dict"),
        (["y ~ x", "I(y / w) ~ x"], "response"),
        (["y ~ x"] * 10_001, "10,000"),
    ]
    for models, cause in cases:
        with pytest.raises((ValueError, TypeError), match=cause):
            ic.compare(models, panel)
    with pytest.raises(ValueError, match="own weights"):
        ic.compare([refit("y ~ x", panel)], weights=panel.w)
    with pytest.raises(ValueError, match="aic, aicc, bic"):
        ic.compare(FORMULAS, panel).model_weights("cp")
    with pytest.raises(ValueError, match="No candidate has a regressor 'Z'"):
        ic.compare(FORMULAS, panel).coefficient("Z")


def test_aliased_coefficient_has_no_estimate(panel):
    with pytest.warns(RuntimeWarning, match="combination"):
        found = ic.compare(["y ~ x", "y ~ x + poly(x, 2)"], panel).coefficient("x")
    assert found.coef.isna().tolist() == [False, True]
