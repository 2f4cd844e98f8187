"""What `plot_fit` and `plot_forecast` draw, against plain refits and exact arithmetic."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import sm_infocrit as ic
from tests.reference import refit


def points_of(ax):
    return np.asarray(ax.collections[0].get_offsets()).T


def band_of(ax):
    return ax.collections[1].get_paths()[0].vertices


@pytest.fixture
def cutoff():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 400)
    return pd.DataFrame({"x": x, "D": 1 * (x > 0), "y": x + 5 * (x > 0) + rng.normal(size=400)})


@pytest.fixture
def months():
    t = np.arange(96)
    y = t / 10 + 3 * (t % 12 == 6) + np.random.default_rng(0).normal(size=96) / 3
    dates = pd.date_range("2000", periods=96, freq="MS")
    return pd.DataFrame({"date": dates, "t": t, "month": dates.month, "y": y})


@pytest.mark.parametrize("dummy", ["D", "C(D)"])
@pytest.mark.parametrize("n_strays", [0, 3])
def test_the_jump_of_a_dummy_that_x_determines_is_drawn(cutoff, dummy, n_strays):
    cutoff.loc[cutoff.index[:n_strays], "D"] ^= 1
    selection = ic.select_degree(f"y ~ {dummy} + poly(x, d)", cutoff, degrees=[1])
    fit = refit("y ~ D + x", cutoff)
    lines = selection.plot_fit().axes[0].lines
    assert len(lines) == 2
    for level, line in enumerate(lines):
        x, y = line.get_data()
        assert_allclose(x[[0, -1]], cutoff.x[level == cutoff.D].agg(["min", "max"]))
        assert_allclose(y, fit.predict(pd.DataFrame({"x": x, "D": level})))


def test_a_rare_dummy_or_one_that_sorts_the_rows_is_no_step(cutoff):
    data = cutoff.assign(x=(3 * cutoff.x).round(), rare=[1] + [0] * 399, half=[0] * 200 + [1] * 200)
    selection = ic.select_degree("y ~ rare + half + poly(x, d)", data, degrees=[2])
    assert len(selection.plot_fit().axes[0].lines) == 1


@pytest.mark.parametrize("others", ["C(month)", "lags(y, 1)", "fourier(t, 2, period=12)"])
def test_a_series_with_lags_or_seasons_is_drawn_over_time(months, others):
    selection = ic.select_degree(f"y ~ poly(t, d) + {others}", months, degrees=[1], time="date")
    (ax,) = selection.plot_fit().axes
    fitted = selection.best.fittedvalues
    assert ax.get_xlabel() == "date"
    assert_allclose(ax.lines[0].get_ydata(), fitted)
    assert_allclose(points_of(ax)[1], months.y[fitted.index])


def test_a_series_keeps_the_curve_of_another_variable(months):
    data = months.assign(z=np.random.default_rng(1).normal(size=96)).sample(frac=1, random_state=0)
    selection = ic.select_degree("y ~ lags(y, 1) + poly(z, d)", data, degrees=[2], time="date")
    assert [ax.get_xlabel() for ax in selection.plot_fit().axes] == ["date", "z"]


def test_a_binary_response_is_drawn_as_binned_means(cutoff):
    data = cutoff.assign(y=1 * (cutoff.y % 2 > 1), x=(2 * cutoff.x).round())
    selection = ic.select_degree("y ~ poly(x, d)", data, degrees=[1], family="binomial")
    means = data.groupby("x").y.mean()
    assert_allclose(points_of(selection.plot_fit().axes[0]), [means.index, means])


def test_partial_residuals_of_chances_are_chances():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=300), "z": rng.normal(size=300)})
    data["y"] = 1 * (3 * data.x + 3 * data.z + rng.logistic(size=300) > 0)
    selection = ic.select_degree("y ~ poly(x, d) + z", data, degrees=[1], family="binomial")
    chances = points_of(selection.plot_fit().axes[0])[1]
    assert 0 <= chances.min() < 0.1
    assert 0.9 < chances.max() <= 1


def test_a_great_many_rows_are_drawn_as_weighted_binned_means():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(size=10_000), "w": rng.uniform(1, 9, 10_000)})
    data["y"] = data.x + rng.normal(size=10_000)
    ax = ic.select_degree("y ~ poly(x, d)", data, degrees=[1], weights="w").plot_fit().axes[0]
    bins = data.assign(wy=data.w * data.y).groupby(pd.qcut(data.x, 50, labels=False)).sum()
    assert_allclose(points_of(ax)[1], bins.wy / bins.w)


@pytest.mark.parametrize("place", ["alone", "subplot", "by hand"])
def test_each_curve_has_a_panel(panel, place):
    selection = ic.select_degree("y ~ poly(x, d) + ns(z, 3) + w", panel, degrees=[2])
    ax = None
    if place == "subplot":
        ax = plt.subplots(1, 2)[1][1]
    if place == "by hand":
        ax = plt.figure().add_axes((0.55, 0.1, 0.4, 0.8))
    figure = selection.plot_fit(ax)
    figure.canvas.draw()
    of_x, of_z = figure.axes[-2:]
    assert [of_x.get_xlabel(), of_z.get_xlabel()] == ["x", "z"]
    assert of_x.get_ylim() == of_z.get_ylim()
    z, means = of_z.lines[0].get_data()
    typical = pd.DataFrame({"x": panel.x.mean(), "z": z, "w": panel.w.mean()})
    assert_allclose(means, selection.best.predict(typical))
    if ax:
        assert ax is of_x
        assert 0.5 < of_x.get_position().x0 < of_x.get_position().x1 < of_z.get_position().x0


def test_the_band_does_not_pinch_under_absorbed_effects(panel):
    selection = ic.select_degree("y ~ poly(x, d)", panel, degrees=[1], absorb="unit")
    x, y = band_of(selection.plot_fit().axes[0]).T
    widths = pd.Series(y).groupby(x).agg(np.ptp)
    error_of_mean = np.sqrt(refit("y ~ x + unit", panel).scale / len(panel))
    assert widths.min() > 2 * 1.96 * error_of_mean


def test_a_flaring_band_does_not_squash_the_data():
    rng = np.random.default_rng(0)
    x = np.append(rng.uniform(size=60), 6)
    data = pd.DataFrame({"x": x, "y": x + rng.normal(size=61)})
    ax = ic.select_degree("y ~ poly(x, d)", data, degrees=range(1, 6)).plot_fit().axes[0]
    assert np.ptp(band_of(ax)[:, 1]) > 10 * np.ptp(data.y)
    low, high = ax.get_ylim()
    assert low < data.y.min() < data.y.max() < high < low + 2 * np.ptp(data.y)


@pytest.mark.parametrize("steps", [1, 6])
def test_a_forecast_follows_its_series(months, steps):
    selection = ic.select_degree("y ~ lags(y, d)", months[::-1], degrees=[1, 2], time="date")
    (ax,) = selection.plot_forecast(steps, alpha=0.2).axes
    series, ahead = ax.lines
    forecast = selection.forecast(steps, alpha=0.2)
    assert_allclose(series.get_ydata(), months.y[-30:])
    assert_allclose(ahead.get_ydata(), forecast["mean"])
    assert ahead.get_xdata()[0] == np.datetime64("2008-01-01")
    assert_allclose(
        ax.collections[0].get_paths()[0].vertices[:, 1].max(), forecast.obs_ci_upper.max()
    )
    assert ax.collections[0].get_label() == "80% interval"


def test_each_unit_of_a_panel_has_its_own_forecast():
    data = sm.datasets.grunfeld.load_pandas().data.sample(frac=1, random_state=0)
    formula = "invest ~ lags(invest, d)"
    selection = ic.select_degree(formula, data, degrees=[1], time="year", groups="firm")
    axes = selection.plot_forecast(3).axes
    assert sorted(ax.get_title() for ax in axes) == sorted(data.firm.unique())
    for ax in axes:
        own = data[data.firm == ax.get_title()].sort_values("year")
        assert_allclose(ax.lines[0].get_ydata(), own.invest)
        assert_allclose(ax.lines[1].get_ydata(), selection.forecast(3)["mean"][ax.get_title()])


@pytest.mark.parametrize("by", [None, "t"])
def test_a_factor_is_drawn_as_its_adjusted_means(panel, by):
    panel["t"] = panel.year % 2
    selection = ic.compare(["y ~ g + t + z"], panel)
    (ax,) = selection.plot_fit(x="g", by=by).axes
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["a", "b", "c"]
    line = ax.lines[0]
    typical = pd.DataFrame({"g": list("abc"), "t": 0 if by else 0.5, "z": panel.z.mean()})
    expected = refit("y ~ g + t + z", panel).predict(typical)
    assert_allclose(line.get_ydata()[line.get_xdata().argsort()], expected)


def test_a_dropped_factor_does_not_shift_the_band_off_the_curve():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(size=2000), "g": np.arange(2000) % 100})
    data["g"] = np.where(data.g < 4, "common", "level " + data.g.astype(str))
    data["y"] = rng.normal(np.sin(4 * data.x) + (data.g == "common"))
    selection = ic.select_terms("y ~ ns(x, d) + g", data)
    assert "g" not in selection.terms
    (ax,) = selection.plot_fit().axes
    curve = ax.lines[0].get_ydata()
    limits = pd.DataFrame(band_of(ax), columns=["x", "y"]).groupby("x").y
    assert np.abs((limits.min() + limits.max()).to_numpy() / 2 - curve).mean() < 0.05
    assert np.median(limits.max() - limits.min()) < 0.3


def test_a_long_daily_series_is_drawn_as_means_of_whole_weeks():
    days = pd.date_range("2015", periods=1400)
    y = 5.0 * (days.day_of_week > 4) + np.cos(np.arange(1400) ** 2)
    selection = ic.compare(["y ~ C(day)"], pd.DataFrame({"y": y, "day": days.day_of_week}, days))
    (ax,) = selection.plot_fit().axes
    assert_allclose(points_of(ax)[1], y.reshape(200, 7).mean(axis=1))


def test_a_rolling_origin_is_drawn_over_time(months):
    found = ic.compare(["y ~ t"], months, time="date").cross_validate(4)
    ax = found.plot().axes[0]
    assert ax.get_xlabel() == "date"
    assert_allclose(ax.lines[0].get_ydata(), found.predictions.dropna())


def test_slopes_by_group_are_curves_in_whichever_order_they_are_asked(panel):
    selection = ic.select_degree("y ~ g * poly(x, d)", panel)
    slopes = selection.slopes("x", at={"x": np.linspace(1.5, 3.5, 9), "g": ["a", "b"]})
    (ax,) = slopes.plot().axes
    assert ax.get_xlabel() == "x"
    assert_allclose(ax.lines[1].get_ydata(), slopes.coef.xs("b", level="g"))


def test_one_wide_interval_does_not_flatten_an_event_study():
    rng = np.random.default_rng(0)
    lead = np.append(np.arange(500) % 5, [5, 5])
    data = {"lead": lead, "y": rng.normal(lead / 10, np.where(lead == 5, 3, 0.3))}
    data["y"][-2:] = [-3, 4]
    effect = ic.compare(["y ~ C(lead, Treatment(1))"], data).effect("C(lead, Treatment(1))")
    (ax,) = effect.plot().axes
    assert ax.get_xlabel() == "lead"
    assert np.ptp(ax.get_ylim()) < 2 < effect.ci_upper.max()
