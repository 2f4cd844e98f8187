"""One timeline for lags, shifts, curves of time and forecasts. The truth is pandas' own shift."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas import offsets
from scipy import signal

import sm_infocrit as ic
from sm_infocrit.data.timeline import Timeline

MONTHS = pd.period_range("2001-01", periods=60, freq="M")


def autoregression(n_rows):
    return signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=n_rows))


@pytest.fixture
def firms():
    """Sorted by year, so that neighbouring rows are of different firms."""
    data = pd.DataFrame({"firm": np.repeat(list("abcde"), 12), "y": autoregression(60)})
    data["year"] = np.tile(range(2000, 2012), 5)
    data["date"] = pd.to_datetime(data.year.astype(str))
    data["last"] = data.groupby("firm").y.shift()
    return data.sort_values(["year", "firm"], ignore_index=True)


@pytest.fixture
def gappy():
    data = pd.DataFrame({"y": autoregression(60)}, MONTHS.to_timestamp())
    data = data.assign(t=range(60), date=data.index)
    data.iloc[[20, 21, 40], 0] = np.nan
    return data.assign(last=data.y.shift()).dropna(subset="y")


@pytest.mark.parametrize(
    ("term", "index", "options"),
    [
        ("lags(y, 1)", None, {}),
        ("lags(y, 1)", "date", {}),
        ("lags(y, 1, time=year)", None, {}),
        ("y.groupby(firm).shift(1)", None, {"time": "year"}),
        ("y.groupby(firm).transform(lambda own: own.shift(1))", None, {}),
    ],
)
def test_lags_stay_inside_groups(firms, term, index, options):
    data = firms.set_index(index) if index else firms
    selection = ic.compare([f"y ~ {term}"], data, groups="firm", **options)
    expected = smf.ols("y ~ last", firms).fit()
    assert_allclose(selection.best.params, expected.params)
    assert_allclose(pickle.loads(pickle.dumps(selection)).predict(data), expected.predict(firms))


def test_a_panel_without_times_is_forecast_by_unit(firms):
    ahead = ic.compare(["y ~ lags(y, 1)"], firms, groups="firm").forecast(1)
    expected = smf.ols("y ~ last", firms).fit().predict(pd.DataFrame({"last": firms.y[-5:]}))
    assert_allclose(ahead["mean"], expected)


def test_one_call_of_lags_lends_its_unit_and_time_to_another(firms):
    data = firms.assign(x=firms.y**2).sample(frac=1, random_state=0)
    found = ic.compare(["y ~ lags(y, 1, by=firm, time=year) + lags(x, 1)"], data).best
    assert_allclose(found.params, smf.ols("y ~ last + I(last**2)", firms).fit().params)


def test_the_unit_is_the_absorbed_factor_that_is_not_the_time(firms):
    found = ic.compare(["y ~ lags(y, 1)"], firms, absorb=["year", "firm"], time="year").best
    expected = smf.ols("y ~ last + C(year) + firm", firms.dropna()).fit()
    assert_allclose(found.params.iloc[-1], expected.params["last"])


@pytest.mark.parametrize(
    ("formula", "index", "options", "advice"),
    [
        ("y ~ y.shift(1)", None, {"groups": "firm"}, "Write lags"),
        ("y.diff() ~ year", None, {"groups": "firm", "time": "year"}, "Write lags"),
        ("y ~ y.rolling(2).mean()", None, {"absorb": "firm"}, "Write lags"),
        ("y ~ y.groupby(year).shift()", None, {"groups": "firm"}, "Write lags"),
        ("y ~ y.groupby(firm).shift().diff()", None, {"groups": "firm"}, "Write lags"),
        ("y ~ year.cumsum()", None, {"groups": "firm", "time": "year"}, "other units"),
        ("y ~ y.shift(1)", "date", {}, "Write lags"),
        ("y ~ lags(y, 1)", "date", {}, "groups="),
        ("y ~ lags(y, 1)", ["firm", "year"], {}, "groups="),
        ("y ~ lags(y, 1)", None, {"absorb": "firm"}, "groups="),
    ],
)
def test_nothing_crosses_units(firms, formula, index, options, advice):
    with pytest.raises(ValueError, match=advice):
        ic.compare([formula], firms.set_index(index) if index else firms, **options)


def test_lags_keep_the_gaps_of_the_index_in_any_order(gappy):
    selection = ic.compare(["y ~ lags(y, 1)"], gappy.sample(frac=1, random_state=0))
    expected = smf.ols("y ~ last", gappy).fit()
    assert_allclose(selection.best.params, expected.params)
    assert_allclose(selection.predict(gappy), expected.predict(gappy))
    best = pickle.loads(pickle.dumps(selection.best))
    assert_allclose(best.predict(gappy), expected.predict(gappy))
    with pytest.raises(ValueError, match="index of dates"):
        selection.predict(gappy.reset_index(drop=True))


@pytest.mark.parametrize("trend", ["t", "date"])
def test_lags_keep_the_gaps_of_a_trend(gappy, trend):
    data = gappy.reset_index(drop=True)
    found = ic.select_degree(f"y ~ lags(y, 1) + poly({trend}, d)", data, degrees=[0]).best
    assert_allclose(found.params, smf.ols("y ~ last", data).fit().params)


def test_gaps_are_jumped_only_on_request(gappy):
    with pytest.raises(ValueError, match="jump the gaps"):
        ic.compare(["y ~ y.shift(1)"], gappy)
    found = ic.compare(["y ~ lags(y, 1, time=None)"], gappy).best
    assert_allclose(found.params, smf.ols("y ~ y.shift(1)", gappy).fit().params)
    with pytest.raises(ValueError, match="rising order"):
        ic.compare(["y ~ lags(y, 1, time=None)"], gappy[::-1])


@pytest.mark.parametrize("has_gap", [False, True])
@pytest.mark.parametrize(
    ("start", "step", "zone"),
    [
        ("2022-01-02", offsets.CustomBusinessDay(weekmask="Sun Mon Tue Wed Thu"), None),
        ("2022-01-03", offsets.CustomBusinessDay(weekmask="Mon Wed Fri"), None),
        ("2022-01-03 09:00", offsets.BusinessHour(), None),
        ("2022-01-03 08:30", offsets.BusinessHour(start="08:30", end="14:30"), "Europe/Oslo"),
        ("2022-01-01", offsets.SemiMonthBegin(), None),
        ("2022-01-15", offsets.SemiMonthEnd(), None),
        ("2022-01-21", offsets.WeekOfMonth(week=2, weekday=4), None),
        ("2022-01-15", pd.DateOffset(months=1), None),
        ("2022-03-31", offsets.QuarterEnd(), "America/New_York"),
    ],
    ids=str,
)
def test_a_column_of_dates_follows_its_pandas_offset(start, step, zone, has_gap):
    dates = pd.date_range(start, periods=72, freq=step, tz=zone)
    data = pd.DataFrame({"date": dates[:60], "y": autoregression(60)})
    if has_gap:
        data = data.drop(30)
    selection = ic.compare(["y ~ lags(y, 1)"], data, time="date")
    assert selection.nobs == (57 if has_gap else 59)
    assert selection.forecast(12).index.tolist() == dates[60:].tolist()


@pytest.mark.parametrize("options", [{}, {"time": "date"}])
def test_the_holidays_of_an_index_are_no_gaps(options):
    step = offsets.CustomBusinessDay(holidays=["2022-01-17", "2022-03-31"])
    dates = pd.date_range("2022-01-03", periods=66, freq=step)
    data = pd.DataFrame({"date": dates[:60], "y": autoregression(60)}, dates[:60])
    selection = pickle.loads(pickle.dumps(ic.compare(["y ~ lags(y, 1)"], data, **options)))
    assert selection.nobs == 59
    assert selection.forecast(6).index.tolist() == dates[60:].tolist()


@pytest.mark.parametrize("start", ["2018-09-03", "2018-10-01", "2018-11-04"])
def test_clocks_may_change_at_midnight(start):
    days = pd.date_range(start, periods=66)  # 4 November 2018 began at 1:00 in Sao Paulo
    dates = days.tz_localize("America/Sao_Paulo", nonexistent="shift_forward")
    selection = ic.compare(["y ~ lags(y, 1)"], pd.DataFrame({"y": autoregression(60)}, dates[:60]))
    assert selection.nobs == 59
    assert selection.forecast(6).index.tolist() == dates[60:].tolist()


@pytest.mark.parametrize(
    ("times", "season"),
    [
        (MONTHS, 12),
        (MONTHS.year * 100 + MONTHS.month, 12),
        (MONTHS.to_timestamp().strftime("%Y%m%d").astype(int), 12),
        (pd.date_range("2001", periods=30, freq="QS"), 4),
        (pd.date_range("2001", periods=30, freq="W"), 52),
        (pd.date_range("2001", periods=30), 7),
        (pd.bdate_range("2001", periods=30), 5),
        (pd.date_range("2001", periods=30, freq="60min"), 24),
        (pd.date_range("2001", periods=30, freq=offsets.BusinessHour()), 8),
        (pd.date_range("1900", periods=30, freq="10YS"), None),
        (pd.RangeIndex(30), None),
    ],
)
def test_seasons(times, season):
    assert Timeline.of(times, [], "t").season == season


@pytest.mark.parametrize("options", [{}, {"time": "t"}])
@pytest.mark.parametrize("term", ["fourier(t, 1, 12)", "poly(t, 2)", "ns(t - 1, 2)", "bs(t, df=4)"])
def test_a_month_code_is_not_taken_for_a_number(term, options):
    data = pd.DataFrame({"t": MONTHS.year * 100 + MONTHS.month, "y": autoregression(60)})
    with pytest.raises(ValueError, match=r"yyyymm.*I\(12 \* \(t // 100\) \+ t % 100\)"):
        ic.compare([f"y ~ {term}"], data, **options)


def test_the_advice_for_a_month_code_gives_the_trend_and_the_season():
    data = pd.DataFrame({"t": MONTHS.year * 100 + MONTHS.month, "k": range(60)})
    data["y"] = autoregression(60)
    formula = "y ~ poly(I(12 * (t // 100) + t % 100), 1) + C(t % 100)"
    ahead = ic.compare([formula], data, time="t", errors="iid").forecast(2)
    expected = smf.ols("y ~ k + C(k % 12)", data).fit().predict(pd.DataFrame({"k": [60, 61]}))
    assert ahead.index.tolist() == [200601, 200602]
    assert_allclose(ahead["mean"], expected)


@pytest.fixture
def driven():
    x = np.random.default_rng(1).normal(size=60)
    return pd.DataFrame({"t": range(1950, 2010), "x": x, "y": x + autoregression(60)})


def test_a_forecast_refuses_past_rows_that_have_no_times(driven):
    selection = ic.compare(["y ~ lags(y, 1) + x"], driven[:50])
    for rows in (driven, driven[45:], driven[48:50], driven[["x"]].to_dict("list")):
        with pytest.raises(ValueError, match="only the rows of the future"):
            selection.forecast(2, rows)
    assert_allclose(selection.forecast(2, driven[50:]), selection.forecast(2, driven[50:52]))


def test_a_forecast_finds_the_time_in_an_index_or_a_column(driven):
    selection = ic.compare(["y ~ lags(y, 1) + x"], driven[:50], time="t")
    expected = selection.forecast(2, {"x": driven.x[50:52].tolist()})
    assert_allclose(selection.forecast(2, driven.set_index("t")[::-1]), expected)
    dated = driven.set_axis(MONTHS.rename("month"))
    selection = ic.compare(["y ~ lags(y, 1) + x"], dated[:50])
    assert_allclose(selection.forecast(2, dated.reset_index()), expected)


@pytest.mark.parametrize(
    ("formula", "options", "is_declared"),
    [
        ("y ~ poly(t, d)", {}, False),
        ("y ~ poly(t, d)", {"time": "t"}, True),
        ("y ~ poly(t, d)", {"errors": "ar1"}, True),
        ("y ~ poly(t, d) + lags(y, 1)", {}, True),
    ],
)
def test_integers_alone_only_suggest_time(driven, formula, options, is_declared):
    selection = ic.select_degree(formula, driven, degrees=[1], **options)
    assert pickle.loads(pickle.dumps(selection))._outcome.timeline.is_declared == is_declared
