"""Against exact rational arithmetic, on designs that defeat the usual bases."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sm_infocrit as ic
from tests.reference import exact_rss, refit

RNG = np.random.default_rng(2)
HARD = {
    "skewed": np.round(RNG.lognormal(0, 2, 40) * 4096) / 4096,
    "outlier": np.append(RNG.integers(0, 4096, 39) / 4096, 1000.0),
    "timestamps": 1.7e9 + RNG.integers(0, 10**5, 40),
    "nanoseconds": 1_700_000_000_000_000_000 + RNG.integers(0, 10**5, 40),
    "years": np.arange(1980, 2020),
}
Y = np.round(RNG.normal(size=40) * 1024) / 1024


@pytest.mark.parametrize("name", HARD)
def test_rss_is_exact(name):
    selection = ic.select_degree("y ~ poly(x, d)", {"x": HARD[name], "y": Y}, degrees=range(16))
    exact = list(exact_rss(HARD[name].tolist(), Y, 15))
    assert_allclose(selection.table.mse * 40, exact, rtol=1e-12)
    assert_allclose(selection.fit(15).ssr, exact[15], rtol=1e-10)


def test_large_offset_in_the_response_costs_no_digits():
    y = Y + 2.0**36
    table = ic.select_degree("y ~ poly(x, d)", {"x": HARD["years"], "y": y}, degrees=range(4)).table
    assert_allclose(table.mse * 40, list(exact_rss(range(40), y, 3)), rtol=1e-12)


def test_loocv_keeps_its_digits_when_a_leverage_is_near_one():
    x = np.append(np.arange(11.0), 500.0)
    table = ic.select_degree("y ~ poly(x, d)", {"x": x, "y": Y[:12]}, degrees=[3]).table
    errors = []
    for row in range(12):
        # The RSS is a parabola in the row's response, least at the prediction from the others.
        low, mid, high = (
            Fraction(list(exact_rss(x, Y[:12] + step * 1e9 * (np.arange(12) == row), 3))[3])
            for step in (-1, 0, 1)
        )
        errors.append(float(10**9 * (high - low) / (2 * (high - 2 * mid + low))))
    assert max(np.abs(errors)) > 1e4
    assert_allclose(table.loocv[3], np.mean(np.square(errors)), rtol=1e-6)


def test_raw_powers_of_years_get_the_right_table_and_no_wrong_fit():
    selection = ic.select_degree(
        "y ~ poly(x, d, raw=True)", {"x": HARD["years"], "y": Y}, degrees=[8], errors="iid"
    )
    assert_allclose(selection.table.mse[8] * 40, list(exact_rss(range(40), Y, 8))[8], rtol=1e-12)
    with pytest.raises(ValueError, match=r"Rescale or centre poly\(x, 8, raw=True\)\[7\]"):
        _ = selection.best


def test_hand_written_powers_of_years_are_flagged():
    selection = ic.select_degree(
        "y ~ np.vander(x, d + 1)[:, :-1]", {"x": HARD["years"], "y": Y}, degrees=range(1, 9)
    )
    assert_allclose(selection.table.mse[:3] * 40, list(exact_rss(range(40), Y, 3))[1:], rtol=1e-7)
    assert any(
        "degree 4, degree 5" in note and "nearly dependent" in note for note in selection.notes
    )


def test_response_missing_over_a_stretch_of_x():
    data = pd.DataFrame({"x": np.arange(400), "y": np.append(Y, [np.nan] * 360)})
    fit = ic.select_degree("y ~ poly(x, d)", data, degrees=[15], errors="iid").best
    assert_allclose(fit.ssr, list(exact_rss(range(40), Y, 15))[15], rtol=1e-11)
    assert fit.condition_number < 10


@pytest.mark.parametrize("n", [12, 300, 200_000])
def test_exact_fit_gets_its_own_degree(n):
    x = np.linspace(-3, 7, n)
    selection = ic.select_degree(
        "y ~ poly(x, d)", {"x": x, "y": 100 + x - 0.3 * x**3}, criterion="aic"
    )
    assert (selection.degree, selection.table.aic[3], selection.table.loocv[3]) == (3, -np.inf, 0)


def test_tiny_noise_is_not_an_exact_fit():
    x = np.arange(40.0)
    table = ic.select_degree("y ~ poly(x, d)", {"x": x, "y": x + Y * 2.0**-30}, degrees=[1]).table
    assert_allclose(table.mse[1] * 40, list(exact_rss(x, x + Y * 2.0**-30, 1))[1], rtol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_aliased_columns_count_once_on_many_rows(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        rng.normal(size=(30_000, 3)) + np.array([1e6, 0, 5]), columns=["x", "a", "y"]
    )
    data["b"] = 0.1 * data.a + 0.7
    selection = ic.select_degree(
        "y ~ x + poly(x, d) + a + b", data.assign(x=data.x - 999_000), degrees=[2]
    )
    expected = refit("y ~ poly(x, 2) + a", data)
    assert selection.table.n_params[2] == 4
    assert_allclose(
        [selection.best.aic, selection.best.df_resid], [expected.aic, expected.df_resid], rtol=1e-10
    )
    assert any("other columns" in note for note in selection.notes)


def test_shifted_copy_of_a_timestamp_is_aliased():
    data = {"x": HARD["timestamps"], "y": Y}
    assert ic.select_degree("y ~ x + poly(x, d)", data, degrees=[1, 2]).table.n_params.tolist() == [
        2,
        3,
    ]


@pytest.mark.parametrize("unit", [1e-30, 1e16, 1e100])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
def test_fit_holds_in_any_units(panel, unit, cov_type):
    data = panel.assign(z=panel.z * unit)
    best = ic.select_degree("y ~ poly(x, d) + z", data, degrees=[2], cov_type=cov_type).best
    expected = refit("y ~ poly(x, 2) + z", panel, cov_type=cov_type)
    for name in ("aic", "tvalues", "fvalue", "f_pvalue", "cp", "rsquared"):
        assert_allclose(getattr(best, name), getattr(expected, name), rtol=1e-9, err_msg=name)
    assert_allclose(best.params.z * unit, expected.params.z)
    assert_allclose(best.predict(data), expected.fittedvalues)
