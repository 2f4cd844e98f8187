"""Forecasts against statsmodels' own, and against recursions written out."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal
from statsmodels.tsa.ar_model import AutoReg

import sm_infocrit as ic
from sm_infocrit.inference.forecast import Origins, PastErrors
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
    # Ours add the error in the coefficients, and any excess of past errors.
    ratios = (ahead.obs_ci_upper - ahead.obs_ci_lower) / np.diff(expected.conf_int())[:, 0]
    assert ratios.between(1, 1.03).all()


def test_a_trend_counts_on_and_is_a_prediction(series, monkeypatch):
    monkeypatch.setattr(PastErrors, "excess", lambda self, expected: 0 * expected)
    data = series.reset_index(drop=True).assign(year=range(1600, 2000))
    ahead = ic.compare(
        ["y ~ poly(year, 2)"],
        data.sample(frac=1, random_state=0),
        time="year",
        errors="iid",
        cov_type="nonrobust",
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


def trend(seed, n_rows=120, rho=0.0):
    """A line with a shift of level, which a polynomial of high degree follows."""
    t = np.arange(n_rows)
    noise = signal.lfilter([1], [1, -rho], np.random.default_rng(seed).normal(size=n_rows))
    return pd.DataFrame({"t": t, "y": t / 20 + 4 * (t % 50 > 35) + noise})


def test_a_trend_chosen_for_its_fit_is_not_extrapolated():
    data = trend(0)
    selection = ic.select_degree("y ~ poly(t, d)", data, time="t", errors="iid")
    ahead = selection.forecast(24)
    assert selection.degree > 8
    assert ahead.attrs == {"candidate": 1, "formula": "y ~ poly(t, 1)"}
    assert "degree 1, by rolling origin" in str(ahead)
    assert_allclose(ahead["mean"], refit("y ~ t", data).predict(ahead.index.to_frame()))


def test_a_true_curve_is_extrapolated_in_any_units_of_time():
    t = np.arange(100)
    y = (t / 20) ** 2 + np.random.default_rng(0).normal(size=100)
    data = pd.DataFrame(
        {"year": 1990 + t / 12, "y": y}, pd.period_range("1990", periods=100, freq="M")
    )
    ahead = ic.select_degree("y ~ poly(year, d)", data).forecast(12)
    assert ahead.attrs["candidate"] == 2
    assert ahead.columns.name == "degree 2, by rolling origin"


def test_an_exact_curve_is_not_traded_for_rounding_errors():
    t = np.arange(80.0)
    assert (
        ic.select_degree("y ~ poly(t, d)", {"t": t, "y": t**2}).forecast(3).attrs["candidate"] == 2
    )


def test_a_curve_gets_the_errors_that_it_would_get_alone():
    data = trend(0, rho=0.2)
    selection = ic.select_degree("y ~ poly(t, d)", data, time="t")
    line = ic.select_degree("y ~ poly(t, d)", data, degrees=[1], time="t")
    assert line.best.rho > 0.4
    assert_allclose(selection.forecast(24)["mean"], line.forecast(24)["mean"])


@pytest.mark.parametrize("term", ["lags(y, d)", "fourier(t, d, period=12)", "poly(x, d)"])
def test_the_chosen_model_stays_where_the_curves_of_time_are_the_same(series, term):
    data = series.assign(t=range(400))
    selection = ic.select_degree(f"y ~ t + {term}", data, degrees=[1, 2, 3])
    ahead = selection.forecast(2, {"x": [0.0, 1.0]})
    assert ahead.attrs["candidate"] == selection.degree
    assert ahead.columns.name is None


@pytest.mark.parametrize(
    ("formula", "errors"),
    [("y ~ ns(t, 3)", "iid"), ("y ~ t", "ar1"), ("y ~ poly(t, 2) + lags(y, 2)", "iid")],
)
def test_the_rolling_origin_has_the_errors_of_real_forecasts(formula, errors):
    data = trend(1, 60, rho=0.6)
    outcome = ic.compare([formula], data, time="t", errors=errors)._outcome
    origins = Origins.of(outcome, 5)
    losses = origins.losses(outcome.scores.chosen, outcome.likelihood, np.inf)
    for origin, found in zip(origins.ticks[::5], losses[::5], strict=True):
        ahead = ic.compare([formula], data[: origin + 1], time="t", errors=errors).forecast(5)
        assert_allclose(found, (ahead["mean"] - data.y[ahead.index]) ** 2, rtol=1e-5)


def test_intervals_widen_with_the_errors_from_past_origins():
    """The noise is a random walk, which errors="iid" denies."""
    rng = np.random.default_rng(0)
    options = {"degrees": [1, 2], "errors": "iid", "cov_type": "nonrobust"}
    hits = []
    for _ in range(25):
        y = rng.normal(size=70).cumsum()
        selection = ic.select_degree("y ~ poly(t, d)", {"y": y[:60], "t": range(60)}, **options)
        ahead = selection.forecast(10)
        hits.append((ahead.obs_ci_lower < y[60:]) & (y[60:] < ahead.obs_ci_upper))
    assert np.mean(hits) > 0.87


def test_counts_and_panels_get_a_rolling_origin():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"unit": np.repeat(range(4), 40), "t": np.tile(range(40), 4)})
    data["y"] = rng.poisson(np.exp(3 + data.unit / 4 + data.t / 50 + 0.4 * (data.t % 17 > 11)))
    options = {"degrees": [1, 8], "groups": "unit", "time": "t"}
    counts = ic.select_degree("y ~ poly(t, d) + C(unit)", data, family="poisson", **options)
    within = ic.select_degree("y ~ poly(t, d) + lags(y, 1)", data, absorb="unit", **options)
    for selection in (counts, within):
        ahead = selection.forecast(6)
        assert ahead.attrs["candidate"] == 1
        assert ahead["mean"].between(ahead.obs_ci_lower, ahead.obs_ci_upper).all()


def test_a_candidate_that_needs_other_future_values_is_passed_over(series):
    data = series.assign(t=range(400), x=np.random.default_rng(1).normal(size=400))
    selection = ic.compare(["y ~ poly(t, 2) + lags(y, 2)", "y ~ t + x"], data)
    assert selection.forecast(3).columns.name is None


@pytest.mark.parametrize("term", ["fourier(t, 3, period=7)", "C(t % 7)"])
def test_a_weekday_never_seen_is_nan_with_one_warning(term):
    t = np.flatnonzero(np.arange(68) % 7 != 6)
    data = pd.DataFrame({"t": t, "y": t % 7 + np.random.default_rng(0).normal(size=len(t))})
    with pytest.warns(RuntimeWarning, match="NaN") as caught:
        ahead = ic.compare([f"y ~ {term}"], data, time="t").forecast(4)
    assert [warning.filename for warning in caught] == [__file__]
    assert ahead.loc[69].isna().all()
    assert ahead.drop(69).notna().all(axis=None)


def test_past_errors_widen_a_forecast_of_a_random_walk():
    covered = []
    for seed in range(100):
        y = np.cumsum(np.random.default_rng(seed).normal(0.2, 1, 132))
        past = pd.DataFrame({"t": range(120), "y": y[:120]})
        last = ic.compare(["y ~ t + lags(y, 1)"], past, time="t").forecast(12).iloc[-1]
        covered.append(last.obs_ci_lower < y[-1] < last.obs_ci_upper)
    assert np.mean(covered) > 0.88


def test_a_part_of_a_period_that_was_never_seen_has_no_forecast():
    data = pd.DataFrame({"t": range(60), "y": np.random.default_rng(0).normal(size=60)})
    selection = ic.compare(["y ~ fourier(t, 2, period=100)"], data, time="t")
    with pytest.warns(RuntimeWarning, match="period"):
        ahead = selection.forecast(50)["mean"]
    assert np.isnan(ahead.loc[80])
    assert np.isfinite(ahead.loc[105])


def test_a_panel_takes_future_regressors_and_its_units_from_the_data(panel):
    selection = ic.compare(["y ~ lags(y, 1) + z"], panel, groups="unit", time="year")
    future = pd.DataFrame(
        {"unit": ["u07", "u02"] * 2, "year": [2011, 2011, 2010, 2010], "z": [1.0, 2, 3, 4]}
    )
    ahead = selection.forecast(2, future)["mean"]
    lagged = panel.assign(before=panel.groupby("unit").y.shift())
    intercept, memory, slope = refit("y ~ before + z", lagged.dropna()).params
    assert len(ahead) == 4
    for unit, z in (("u07", [3, 1]), ("u02", [4, 2])):
        first = intercept + memory * panel.y[panel.unit == unit].iloc[-1] + slope * z[0]
        assert_allclose(ahead[unit], [first, intercept + memory * first + slope * z[1]])


def test_a_future_row_needs_its_weight_where_the_noise_follows_it():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"t": range(200), "w": rng.lognormal(size=200)})
    selection = ic.compare(
        ["y ~ 1"], data.assign(y=rng.normal(0, data.w**-0.5)), weights="w", time="t"
    )
    with pytest.warns(RuntimeWarning, match="weight is unknown"):
        assert selection.forecast(1).obs_ci_upper.isna().all()
    ahead = selection.forecast(2, {"w": [4, 0.25]})
    assert_allclose(ahead.obs_ci_upper - ahead["mean"], [1, 4], rtol=0.25)


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2021-02-01", periods=242, freq="6h").tz_localize("America/New_York"),
        pd.date_range("2021-02-01", periods=242, freq="36h"),
    ],
    ids=["across a change of the clocks", "36 hours"],
)
def test_a_plain_step_is_trusted_before_any_calendar(times):
    data = pd.DataFrame({"y": np.cos(np.arange(240) ** 2)}, times[:-2])
    selection = ic.compare(["y ~ lags(y, 1)"], data)
    assert selection.nobs == 239
    assert selection.forecast(2).index.tolist() == times[-2:].tolist()
