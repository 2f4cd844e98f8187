"""Forecasts against statsmodels' own, and against recursions written out."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal
from statsmodels.tsa.ar_model import AutoReg

import sm_infocrit as ic
from tests.reference import refit


@pytest.fixture
def series():
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    y = signal.lfilter([1], [1, -0.9, 0.3], 1 + x + rng.normal(size=400))
    return pd.DataFrame({"x": x, "y": y}, pd.period_range("1990-01", periods=400, freq="M"))


def test_lags_and_a_regressor_are_autoreg(series):
    past, future = series[:-6], series[-6:]
    ahead = ic.compare(["y ~ lags(y, 2) + x"], past).forecast(6, future[["x"]])
    expected = (
        AutoReg(past.y, 2, exog=past[["x"]]).fit().get_prediction(394, 399, exog_oos=future[["x"]])
    )
    assert ahead.index.equals(future.index)
    assert_allclose(ahead["mean"], expected.predicted_mean)
    # Ours add the error in the coefficients, which is small on 394 rows.
    ratios = (ahead.obs_ci_upper - ahead.obs_ci_lower) / np.diff(expected.conf_int())[:, 0]
    assert ratios.between(1, 1.03).all()


def test_a_trend_counts_on_and_is_a_prediction(series):
    data = series.reset_index(drop=True).assign(year=range(1600, 2000))
    ahead = ic.compare(
        ["y ~ poly(year, 2)"], data.sample(frac=1, random_state=0), time="year", errors="iid"
    ).forecast(3)
    expected = (
        refit("y ~ poly(year, 2)", data)
        .get_prediction(pd.DataFrame({"year": [2000, 2001, 2002]}))
        .summary_frame()
    )
    assert ahead.index.tolist() == [2000, 2001, 2002]
    assert_allclose(ahead, expected[ahead.columns])


def test_ar1_errors_fade_from_the_last_residual(series):
    selection = ic.compare(["y ~ 1"], series, errors="ar1")
    ahead, fit = selection.forecast(5), selection.best
    assert_allclose(
        ahead["mean"], fit.params.Intercept + fit.resid.iloc[-1] * fit.rho ** np.arange(1, 6)
    )
    assert (np.diff(ahead.obs_ci_upper - ahead.obs_ci_lower) > 0).all()


@pytest.mark.parametrize("options", [{}, {"absorb": "unit"}])
def test_each_unit_of_a_panel_goes_on_from_its_own_end(panel, options):
    data = panel.drop(119).sample(frac=1, random_state=0)
    ahead = ic.compare(["y ~ lags(y, 1)"], data, groups="unit", time="year", **options).forecast(2)
    fit = refit(
        "y ~ last" + " + unit" * len(options), data.assign(last=panel.groupby("unit").y.shift())
    )
    ends = panel.drop(119).groupby("unit").tail(1)
    first = fit.predict(ends.assign(last=ends.y))
    assert ahead.loc["u11"].index.tolist() == [2009, 2010]
    assert_allclose(
        ahead["mean"].sort_index(),
        np.column_stack([first, fit.predict(ends.assign(last=first))]).ravel(),
    )


def test_intervals_cover_after_the_order_is_chosen():
    rng, hits = np.random.default_rng(1), []
    for _ in range(60):
        y = signal.lfilter([1], [1, -1.2, 0.5], rng.normal(size=205))[100:]
        ahead = ic.select_degree("y ~ lags(y, d)", {"y": y[:-5]}, degrees=range(7)).forecast(
            5, alpha=0.2
        )
        hits.append((ahead.obs_ci_lower < y[-5:]) & (y[-5:] < ahead.obs_ci_upper))
    assert 0.73 < np.mean(hits) < 0.89


def test_what_is_missing_is_named(series, panel):
    with pytest.raises(ValueError, match=r"future values of x, first for 2023-06"):
        ic.compare(["y ~ lags(y, 1) + lags(x, 1)"], series).forecast(2)
    with pytest.raises(ValueError, match="time="):
        ic.compare(["y ~ x"], panel).forecast(1)
    with pytest.raises(ValueError, match="steps=1"):
        ic.compare(["y ~ np.sin(lags(y, 1))"], series).forecast(2)
    with pytest.raises(ValueError, match="a trend has"):
        ic.compare(["y ~ 1"], panel, absorb="year", groups="unit", time="year").forecast(1)
