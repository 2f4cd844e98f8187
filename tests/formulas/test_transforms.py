import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

import sm_infocrit as ic
from sm_infocrit.data.timeline import Calendar, as_times
from tests.reference import refit

NAN = np.nan


@pytest.mark.parametrize(
    "shape",
    [
        list,
        tuple,
        np.array,
        pd.Series,
        pd.Index,
        pd.DataFrame,
        lambda x: np.array(x)[:, None],
        lambda x: pd.array(x, "Int8"),
    ],
)
def test_basis_takes_any_column(shape):
    basis = ic.PolynomialBasis(shape([1, 2, 3]), 2)
    expected = np.array([[-1, 1], [0, -2], [1, 1]]) / np.sqrt([2, 6])
    assert_allclose(pickle.loads(pickle.dumps(basis))(shape([1, 2, 3])), expected, atol=1e-15)


@pytest.mark.filterwarnings("ignore:Using dict data structures")
def test_poly_predicts_with_the_basis_of_the_fit(curve):
    expected = np.polynomial.Polynomial.fit(curve.x, curve.y, 4)(1.0)
    for fit in (refit("y ~ poly(x, 4)", curve), ic.select_degree("y ~ poly(x, d)", curve).fit(4)):
        assert_allclose(fit.predict({"x": 1.0}), [expected])
        assert_allclose(
            fit.predict(pd.DataFrame({"x": [1.0, None]}, dtype="Float64")), [expected, NAN]
        )


def test_poly_passes_missing_values_and_has_no_columns_at_degree_zero(curve):
    curve.loc[4, "x"] = NAN
    assert_allclose(
        refit("y ~ poly(x, 3)", curve).params, refit("y ~ poly(x, 3)", curve.dropna()).params
    )
    assert refit("y ~ poly(x, 0)", curve).params.index.tolist() == ["Intercept"]


def test_raw_powers_of_integers_do_not_overflow():
    data = pd.DataFrame({"x": [10**7, 2, 3, 5, 9], "y": range(5)})
    assert refit("y ~ poly(x, 3, raw=True)", data).model.exog[0, 3] == 1e21


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2020-01-01", periods=30).as_unit("s"),
        pd.date_range("2020-01-01", periods=30, freq="ns"),
        pd.date_range("2020-03-28", periods=30, freq="h", tz="Europe/Oslo"),
        pd.date_range("2020-01-01", periods=30).date,
        pd.period_range("2020-01", periods=30, freq="M"),
        pd.timedelta_range("1D", periods=30),
    ],
)
def test_poly_of_times(curve, times):
    data = curve.assign(t=pd.Series(times).mask(curve.index == 5), k=range(30))
    fit = ic.select_degree("y ~ poly(t, d)", data).fit(4)
    assert_allclose(fit.params, refit("y ~ poly(k, 4)", data.drop(5)).params)
    assert_allclose(fit.predict(data[:3]), fit.fittedvalues[:3])
    with pytest.raises(Exception, match="now holds numbers"):
        fit.predict(pd.DataFrame({"t": [1.0]}))


def test_dates_predict_in_another_unit(curve):
    data = curve.assign(t=pd.date_range("2020-01-01", periods=30).as_unit("s"))
    fit = refit("y ~ poly(t, 3)", data)
    assert_allclose(fit.predict(data.assign(t=data.t.dt.as_unit("ns"))), fit.fittedvalues)


@pytest.mark.parametrize(
    ("x", "degree", "cause"),
    [
        (["1", "2", "3"], 1, "text"),
        (pd.Categorical([1, 2, 3]), 1, "categorical"),
        ([1, 2, np.inf], 1, "infinite"),
        ([1, 2, 2], 2, "distinct"),
        ([NAN, NAN], 1, "missing"),
        (range(200), 101, "at most 100"),
        ([1, 2, 3], 1.5, "integer"),
        (np.ones((3, 2)), 1, "single column"),
    ],
)
def test_basis_refuses(x, degree, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        ic.PolynomialBasis(x, degree)


def test_poly_without_state_is_refused(curve):
    for call in (
        lambda: ic.poly(curve.x, 2),
        lambda: smf.ols("y ~ ic.poly(x, 2)", curve),
        lambda: ic.select_degree("y ~ ic.poly(x, d)", curve, degrees=[1]),
    ):
        with pytest.raises(Exception, match="PolynomialBasis"):
            call()


@pytest.mark.skipif(
    not hasattr(statsmodels.formula, "options"), reason="statsmodels 0.14 has only patsy"
)
def test_formulaic_engine_works_or_says_to_switch_back(curve, monkeypatch):
    selection = ic.select_degree("y ~ poly(x, d)", curve)
    monkeypatch.setattr(statsmodels.formula.options, "formula_engine", "formulaic")
    fit = smf.ols("y ~ x", curve).fit()
    assert_allclose(ic.compare([fit]).table.aic, fit.aic)
    for call in (
        lambda: refit("y ~ poly(x, 2)", curve),
        lambda: ic.select_terms("y ~ x", curve),
        lambda: ic.raw_coefficients(fit),
        lambda: selection.best,
    ):
        with pytest.raises(Exception, match="Switch back"):
            call()


def test_lags_by_row_order_inside_interleaved_units():
    found = ic.lags([1, 10, 2, 20, 3, 99], 2, by=["a", "b", "a", "b", "a", None])
    assert_array_equal(found, [[NAN, NAN], [NAN, NAN], [1, NAN], [10, NAN], [2, 1], [NAN, NAN]])
    assert ic.lags([1, 2], 0).shape == (2, 0)


@pytest.mark.parametrize(
    "as_time",
    [
        lambda year: year,
        lambda year: year * 1.0,
        lambda year: pd.PeriodIndex(year.astype(str), freq="Y"),
    ],
)
def test_lags_by_time_in_any_order_with_gaps(panel, as_time):
    data = panel.sample(frac=0.8, random_state=0)
    by_key = data.set_index(["unit", "year"]).y
    expected = [
        [by_key.get((unit, year - k), NAN) for k in (1, 2, 3)] for unit, year in by_key.index
    ]
    assert_array_equal(ic.lags(data.y, 3, by=data.unit, time=as_time(data.year)), expected)
    assert_array_equal(
        ic.lags(data.y, 3, by=[data.unit.str[:2], data.unit.str[2]], time=data.year), expected
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"time": [1, 2, 2]}, "repeated"),
        ({"time": [1, 1.5, 2]}, "integers or periods"),
        (
            {
                "time": pd.to_datetime(
                    ["2020-01-01 00:00:00", "2020-01-01 00:00:07", "2020-01-01 00:01:00"]
                )
            },
            "regular step",
        ),
        ({"time": [200103, 200104, 200201]}, "month, quarter"),
        ({"time": ["1/2/2001", "1/3/2001", "1/4/2001"]}, "to_datetime"),
        ({"by": [1, 2]}, "length"),
        ({"by": "unit"}, "without quotes"),
    ],
)
def test_lags_refuses(options, cause):
    with pytest.raises(ValueError, match=cause):
        ic.lags([1, 2, 3], 1, **options)


MONTHS = pd.period_range("2001-01", periods=40, freq="M")
QUARTERS = pd.period_range("2001Q2", periods=40, freq="Q")


@pytest.mark.parametrize(
    "times",
    [
        MONTHS.to_timestamp(),
        MONTHS.to_timestamp(how="end").normalize(),
        MONTHS.year * 100 + MONTHS.month,
        MONTHS.strftime("%Y-%m"),
        MONTHS.to_timestamp(how="end").strftime("%Y%m%d").astype(int),
        QUARTERS.year * 10 + QUARTERS.quarter,
        QUARTERS.year * 100 + 3 * QUARTERS.quarter,
        QUARTERS.astype(str),
        pd.date_range("2001", periods=40, freq=pd.offsets.BMonthEnd()),
        pd.date_range("1950", periods=40, freq="YS"),
        pd.date_range("2021-01-01", periods=40, freq="28D"),
        pd.date_range("2021-01-03", periods=40, freq="W"),
        pd.date_range("2021-03-10", periods=40, tz="Europe/Oslo"),
        pd.date_range("2021-10-30", periods=40, freq="h", tz="Europe/Oslo"),
        pd.bdate_range("2021-01-04", periods=40),
        pd.period_range("2001-01-01", periods=40, freq="15min"),
        pd.timedelta_range(0, periods=40, freq="2h"),
        1800 + 5 * np.arange(40),
        20_000 + np.arange(40),
        np.arange(40).astype(str),
    ],
)
def test_times_as_people_store_them(times):
    times, rows = (
        pd.Series(times),
        np.random.default_rng(0).permutation(np.delete(np.arange(37), 20)),
    )
    expected = np.where(np.isin(rows, [0, 21]), NAN, rows - 1)
    assert_array_equal(ic.lags(rows, 1, time=times[rows].array)[:, 0], expected)
    calendar = Calendar.learn(times[rows], "t")
    assert calendar.times(np.arange(37, 40)).tolist() == as_times(times, "t")[37:].tolist()


def test_lags_predict_with_the_step_of_the_fit(panel):
    best = ic.compare(["y ~ lags(x, 1, by=unit, time=year)"], panel).best
    assert best.predict(panel[:10:2]).isna().all()


@pytest.mark.parametrize(
    "x", [lambda u: np.minimum(u, 0.6), lambda u: np.maximum(u, 0.4), lambda u: np.round(3 * u)]
)
def test_spline_on_tied_x_spans_the_cubics(x):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": x(rng.uniform(size=200)), "y": 5 + rng.normal(size=200)})
    cubic = data.assign(y=1 + data.x - data.x**3)
    selection = ic.select_degree("y ~ bs(x, df=d)", cubic, degrees=range(3, 12))
    assert_allclose(selection.table.mse, 0, atol=1e-20)
    assert_allclose(selection.fit(9).predict(cubic), cubic.y)


def test_spline_extends_its_end_pieces_with_a_warning(curve):
    new = pd.DataFrame({"x": [curve.x.min() - 1, curve.x.mean(), curve.x.max() + 1]})
    with pytest.warns(RuntimeWarning, match="outside the range"):
        found = ic.compare(["y ~ bs(x, df=3)"], curve).best.predict(new)
    assert_allclose(found, np.polynomial.Polynomial.fit(curve.x, curve.y, 3)(new.x))


def test_chosen_lags_and_a_first_lag(panel):
    formula = "y ~ lags(y, [4, 1]) + lags(y, 1) + lags(z, d, start=0)"
    selection, own = ic.select_degree(formula, panel, degrees=[0, 2]), "y ~ y.shift(4) + y.shift(1)"
    assert_allclose(
        selection.table.aic, [refit(f, panel).aic for f in (own, own + " + z + z.shift(1)")]
    )
    assert_allclose(selection.fit(0).predict(panel)[4:], refit(own, panel).fittedvalues)
    assert_allclose(refit("y ~ lags(y, [4, 1])", panel).params, refit(own, panel).params)


def test_fourier_terms_stop_at_the_period(panel):
    data = panel.assign(t=range(120), month=pd.period_range("2001-01", periods=120, freq="M"))
    for t in ("t", "month"):
        table = ic.select_degree(
            f"y ~ fourier({t}, d, period=12)", data, degrees=[1, 6], criterion="aic"
        ).table
        expected = ["y ~ np.sin(np.pi * t / 6) + np.cos(np.pi * t / 6)", "y ~ C(t % 12)"]
        assert_allclose(table.aic, [refit(formula, data).aic for formula in expected])
    with pytest.raises(ValueError, match="at most 6 pairs"):
        ic.select_degree("y ~ fourier(t, d, period=12)", data, degrees=[7])


def test_natural_spline_on_top_coded_x_holds_the_line(panel):
    data = panel.assign(x=np.minimum(panel.x, 2.5)).eval("y = 3 * x")
    assert_allclose(
        ic.select_degree("y ~ ns(x, d)", data, degrees=range(1, 9)).table.mse, 0, atol=1e-20
    )


def test_polynomial_in_two_variables_is_restated_as_powers(panel):
    found = ic.raw_coefficients(refit("y ~ poly(x, z, degree=2)", panel), center={"x": 2})
    expected = refit("y ~ " + " + ".join(found.index[1:]), panel)
    assert_allclose(
        found, np.column_stack([expected.params[found.index], expected.bse[found.index]])
    )
