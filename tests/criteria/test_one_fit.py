import contextlib

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from statsmodels.regression.linear_model import RegressionResults
from statsmodels.sandbox.regression.gmm import IV2SLS

import sm_infocrit as ic
from sm_infocrit.criteria.one_fit import attach_properties
from tests.reference import assert_row_is_refit, refit


def random_fit(seed, kind):
    rng = np.random.default_rng(seed)
    X, y, w = (
        sm.add_constant(rng.normal(size=(20, 2))),
        rng.normal(size=20) * 10.0 ** (seed % 7 - 3),
        rng.uniform(0.1, 5, 20),
    )
    correlated = 0.6 ** np.abs(np.subtract.outer(range(20), range(20))) * np.sqrt(np.outer(w, w))
    models = {
        "ols": sm.OLS(y, X),
        "no_constant": sm.OLS(y, X[:, 1:]),
        "wls": sm.WLS(y, X, w),
        "gls": sm.GLS(y, X, correlated),
        "gls_diagonal": sm.GLS(y, X, w),
        "gls_plain": sm.GLS(y, X),
    }
    return models[kind].fit()


@given(
    st.integers(0, 10**6),
    st.sampled_from(["ols", "no_constant", "wls", "gls", "gls_diagonal", "gls_plain"]),
)
def test_criteria_and_identity_of_any_least_squares_fit(seed, kind):
    fit = random_fit(seed, kind)
    with (
        pytest.warns(RuntimeWarning, match="independent errors")
        if kind == "gls"
        else contextlib.nullcontext()
    ):
        row = ic.criteria(fit)
    assert_row_is_refit(row, fit, but=["loocv"] * (kind == "gls"))
    assert (fit.cp, fit.rcp, fit.optimism) == (row["cp"], row["rcp"], row["optimism"])
    assert_allclose(ic.optimism(fit, random_x=True), fit.rcp - row["mse"])
    check = ic.check_identity(fit)
    assert check.holds
    assert_allclose(check.n_log_mse + check.constant, -2 * fit.llf)
    assert_allclose(ic.compare([fit]).table.iloc[0][row.index], row, rtol=1e-9)


def test_identity_fails_for_a_wrong_likelihood(curve):
    fit = refit("y ~ x", curve)
    true_loglike = fit.model.loglike
    fit.model.loglike = lambda params: true_loglike(params) + 1e-4
    check = ic.check_identity(fit)
    assert not check.holds
    assert_allclose(check.discrepancy, -2e-4)


def test_known_variance(curve):
    fit = refit("y ~ x", curve)
    assert_allclose(ic.cp(fit, sigma2=3), fit.ssr / 30 + 12 / 30)
    assert_allclose(ic.rcp(fit, sigma2=3), fit.ssr / 30 + 6 / 30 * (2 + 3 / 27))
    for bad in (0, -1, np.nan, np.inf, "largest", [1.0], True):
        with pytest.raises((ValueError, TypeError), match="sigma2"):
            ic.cp(fit, sigma2=bad)


def test_covariance_type_and_wrapper_make_no_difference(curve):
    plain = refit("y ~ x", curve)
    fixed = refit("y ~ x", curve, cov_type="fixed scale", cov_kwds={"scale": 9.0})
    assert plain.cp == fixed.cp == plain.get_robustcov_results("HC3").cp == ic.cp(plain._results)


def test_rows_of_zero_weight_are_left_out(curve):
    data = curve.assign(w=np.arange(30.0) % 3)
    fit = refit("y ~ x", data, "w")
    assert_row_is_refit(ic.criteria(fit), refit("y ~ x", data[data.w > 0], "w"))
    assert ic.check_identity(fit).holds


@pytest.mark.filterwarnings("ignore:::statsmodels")
@pytest.mark.parametrize(
    "make",
    [
        lambda y, X: sm.QuantReg(y, X).fit(),
        lambda y, X: IV2SLS(y, X, X).fit(),
        lambda y, X: sm.OLS(y, X).fit_regularized(alpha=1e-4, refit=True),
        lambda y, X: sm.OLS(y, X).fit_regularized(alpha=1e-4),
        lambda y, X: sm.OLS(np.column_stack([y, y]), X).fit(),
        lambda y, X: sm.RLM(y, X).fit(),
        lambda y, X: sm.GLSAR(y, X, rho=1).iterative_fit(),
        lambda y, X: sm.OLS(y, X),
    ],
)
def test_other_estimators_are_refused(curve, make):
    fit = make(curve.y.to_numpy(), sm.add_constant(curve.x.to_numpy()))
    assert not hasattr(fit, "cp")
    for function in (ic.cp, ic.criteria, ic.check_identity, ic.raw_coefficients):
        with pytest.raises(ic.UnsupportedFitError, match=r"least-squares|fit\(\)|its penalty"):
            function(fit)


def test_property_keeps_its_message_and_is_read_only(curve):
    with pytest.raises(ValueError, match="QuantReg"):
        _ = smf.quantreg("y ~ x", curve).fit().cp
    with pytest.raises(AttributeError):
        refit("y ~ x", curve)._results.cp = 1


def test_existing_attribute_is_not_overwritten(monkeypatch):
    monkeypatch.setattr(RegressionResults, "cp", "theirs")
    attach_properties()
    assert RegressionResults.cp == "theirs"


def test_removed_data(curve):
    read_before, unread = refit("y ~ x", curve), refit("y ~ x", curve)
    expected = read_before.cp
    read_before.remove_data()
    unread.remove_data()
    assert read_before.cp == expected
    with pytest.raises(ic.UnsupportedFitError, match="remove_data"):
        ic.cp(unread)
    with pytest.raises(ic.UnsupportedFitError, match="remove_data"):
        ic.criteria(read_before)


def test_saturated_fit_has_no_criteria(curve):
    fit = refit("y ~ poly(x, 3)", curve[:4])
    with pytest.warns(RuntimeWarning, match="more rows than parameters"):
        row = ic.criteria(fit)
    assert row.drop(["n_params", "mse"]).isna().all()
    assert ic.cp(fit, sigma2=1) == 2


def test_exact_fit(curve):
    row = ic.criteria(refit("y ~ x", curve.eval("y = 0.1 + 0.3 * x")))
    assert (row["cp"], row["aic"], row["loocv"]) == (0, -np.inf, 0)


def test_leverage_of_one_leaves_only_loocv_undefined(curve):
    with pytest.warns(RuntimeWarning, match="leverage"):
        row = ic.criteria(refit("y ~ x + only", curve.assign(only=curve.index == 3)))
    assert row.index[row.isna()].tolist() == ["loocv"]


def test_fit_that_lost_precision_is_refused():
    nile = sm.datasets.nile.load_pandas().data
    with pytest.raises(ic.UnsupportedFitError, match="Rescale or centre"):
        ic.cp(refit("volume ~ poly(year, 8, raw=True)", nile))


def test_qr_method_on_aliased_columns_does_not_mislead(panel):
    fits = []
    for slope in np.linspace(0.1, 2, 20):
        with contextlib.suppress(
            np.linalg.LinAlgError
        ):  # whether statsmodels notices depends on rounding
            fits.append(refit(f"y ~ x + I({slope} * x + 0.3)", panel, method="qr"))
    assert fits
    assert_allclose([fit.cp for fit in fits], refit("y ~ x", panel).ssr / 120 * (1 + 4 / 118))


@pytest.mark.parametrize("seed", range(8))
def test_alias_that_statsmodels_misses_counts_once(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"g": rng.integers(0, 2, 50_000), "y": rng.normal(size=50_000)})
    row, clean = ic.criteria(refit("y ~ g + I(1 - g)", data)), refit("y ~ g", data)
    assert_allclose(row[["n_params", "aic"]], [2, clean.aic], rtol=1e-10)


def test_degrees_of_freedom_lowered_after_demeaning_count(panel):
    within = panel[["y", "x"]] - panel.groupby("unit")[["y", "x"]].transform("mean")
    model, expected = smf.ols("y ~ x", within), refit("y ~ x + unit", panel)
    model.df_resid -= 11
    fit = model.fit()
    assert_allclose([fit.cp, fit.rcp, fit.optimism], [expected.cp, expected.rcp, expected.optimism])
    with pytest.warns(RuntimeWarning, match="loocv"):
        assert_allclose(ic.criteria(fit)[["n_params", "aic", "loocv"]], [13, expected.aic, np.nan])
    assert_allclose(
        ic.compare([fit]).table[["cp", "bic", "loocv"]], [[expected.cp, expected.bic, np.nan]]
    )
