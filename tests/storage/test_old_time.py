"""Selections of format 2 keep the rows and the fit that its rules of time gave them."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import sm_infocrit as ic
from sm_infocrit.storage.old_fits import upgrade_value
from sm_infocrit.storage.values import unpack

SUNDAY_TO_THURSDAY = pd.offsets.CustomBusinessDay(weekmask="Sun Mon Tue Wed Thu")


@pytest.fixture
def data():
    y = np.random.default_rng(0).normal(size=40).cumsum()
    dates = pd.date_range("2022-01-02", periods=40, freq=SUNDAY_TO_THURSDAY)
    return pd.DataFrame({"y": y, "firm": np.arange(40) % 4, "date": dates})


def open_as_format_2(selection, columns, **changes):
    """Its table, with the request that format 2 would have made the same table from."""
    state = selection.__getstate__()
    del state["request"]["timeline"]
    state["format"] = 2
    state["notes"] = [text for text, _ in state["notes"]]
    state["scores"]["remarks"] = [text for text, _ in state["scores"]["remarks"]]
    state["request"] |= changes | {"columns": dict(columns.items()), "index": columns.index}
    opened = object.__new__(type(selection))
    opened.__setstate__(state)
    return [opened, pickle.loads(pickle.dumps(opened))]


@pytest.mark.parametrize("term", ["lags(y, 1)", "y.shift(1)"])
def test_lags_still_cross_groups_and_the_gaps_of_an_index(data, term):
    expected = smf.ols("y ~ y.shift(1)", data).fit()
    dated = data.set_axis(pd.date_range("2020", periods=41).delete(9))
    selection = ic.compare([f"y ~ {term}"], data)
    for opened in open_as_format_2(selection, dated, roles={"groups": "firm"}):
        assert_allclose(opened.best.params, expected.params)
        assert_allclose(opened.predict(dated), expected.predict(data))


@pytest.mark.parametrize("term", ["lags(y, 1)", "lags(y, 1, time=date)"])
def test_a_custom_week_still_has_its_weekends_as_gaps(data, term):
    in_days = data.assign(date=data.date.dt.day_of_year)
    selection = ic.compare([f"y ~ {term}"], in_days, time="date")
    expected = smf.ols("y ~ last", data.assign(last=data.y.shift().mask(data.index % 5 == 0))).fit()
    for opened in open_as_format_2(selection, data):
        assert opened.best.nobs == 32
        assert_allclose(opened.best.params, expected.params)


def test_a_remnant_of_the_rows_still_opens(data):
    remnant = data.assign(x=data.y[:3] ** 2)
    selection = ic.compare(["y ~ x"], remnant[:3], criterion="aic")
    for opened in open_as_format_2(selection, remnant):
        assert_allclose(opened.best.params, smf.ols("y ~ x", remnant).fit().params)


@pytest.mark.parametrize(
    ("clock", "times"),
    [
        (("number", 5, 1990), [1990, 1995, 2005]),
        (("yyyymm", 1, 12 * 2001 + 11), [200112, 200201, 200203]),
        (("month", 3, 0), pd.to_datetime(["1970-01-31", "1970-04-30", "1970-10-31"])),
        (("business day", 1, 1), pd.to_datetime(["1970-01-02", "1970-01-05", "1970-01-07"])),
        (("period of M", 1, 0), pd.PeriodIndex(["1970-01", "1970-02", "1970-04"], freq="M")),
    ],
)
def test_the_lags_of_a_stored_fit_keep_their_calendar(clock, times):
    lags = unpack(upgrade_value(("basis", "lags", {"distances": (1,), "start": 1, "clock": clock})))
    assert lags.calendar.ticks(times, "time").tolist() == [0, 1, 3]
