"""Limits for a new response. Their chance of a miss is computed from the true law of the noise."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import signal, stats

import sm_infocrit as ic
from sm_infocrit.inference.new_response import NewResponse

X = np.linspace(-1, 1, 300)


def misses(law, x=X, formula="y ~ x", n_seeds=20, alpha=0.05, **options):
    """By row, the mean chances of a response below and above the limits, and their mean width."""
    found = []
    for seed in range(n_seeds):
        data = pd.DataFrame({"x": x, "y": law.rvs(len(x), random_state=seed)})
        band = ic.compare([formula], data, **options).intervals(alpha=alpha)
        lower = band.obs_ci_lower.to_numpy()
        upper = band.obs_ci_upper.to_numpy()
        found.append([law.cdf(lower), law.sf(upper), upper - lower])
    return np.mean(found, axis=0)


def widths(band):
    return (band.obs_ci_upper - band.obs_ci_lower).to_numpy()


@pytest.mark.parametrize("n_rows", [20, 200])
@pytest.mark.parametrize("alpha", [0.05, 0.001])
def test_normal_noise_gets_about_the_textbook_limits(n_rows, alpha):
    x = np.linspace(-1, 1, n_rows)
    ratios = []
    for seed in range(25):
        data = pd.DataFrame({"x": x, "y": np.random.default_rng(seed).normal(x)})
        textbook = smf.ols("y ~ x", data).fit().get_prediction().conf_int(obs=True, alpha=alpha)
        band = ic.compare(["y ~ x"], data).intervals(alpha=alpha)
        ratios.append(widths(band).mean() / np.diff(textbook).mean())
    assert 0.98 < np.mean(ratios) < 1.03


def test_skewed_noise_is_missed_on_both_sides():
    below, above, _ = misses(stats.gamma(3, X))
    assert 0.012 < below.mean() < 0.035
    assert 0.015 < above.mean() < 0.035


def test_a_long_tail_is_followed_beyond_the_largest_error():
    below, above, _ = misses(stats.expon(X), alpha=0.001)
    assert (below + above).mean() < 0.0022


def test_noise_that_grows_with_the_mean():
    x = stats.lognorm(0.6).ppf(np.linspace(0.002, 0.998, 300))
    below, above, width = misses(stats.norm(x, 0.25 * x), x)
    assert (below + above)[-30:].mean() < 0.085
    assert width[:30].mean() < width[-30:].mean() / 4


def test_noise_that_swells_along_x_where_the_mean_is_flat():
    below, above, width = misses(stats.norm(0, 0.2 + np.exp(-8 * X**2)))
    assert (below + above)[120:180].mean() < 0.08
    assert width[:30].mean() < width[135:165].mean() / 3


def test_a_level_has_its_own_noise():
    rng = np.random.default_rng(0)
    sigma = np.tile([1, 4, 1], 300)
    data = {"f": np.tile(["a", "b", "c"], 300), "y": rng.normal(0, sigma)}
    assert_allclose(widths(ic.compare(["y ~ f"], data).intervals()), 3.92 * sigma, rtol=0.15)


def test_limits_widen_beyond_the_data_and_hold_the_band():
    data = {"x": X, "y": np.random.default_rng(0).normal(X, 1.2 + X)}
    selection = ic.select_degree("y ~ poly(x, d)", data, degrees=[1, 2, 3])
    for side in (-1, 1):
        band = selection.intervals({"x": side * np.array([1, 1.5, 3, 10])})
        assert (np.diff(widths(band)) > 0).all()
        assert (band.obs_ci_lower <= band.mean_ci_lower).all()
        assert (band.obs_ci_upper >= band.mean_ci_upper).all()


def test_units_and_order_do_not_matter():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": X, "y": X + (1.2 + X) * rng.exponential(size=300)})
    other = pd.DataFrame({"x": 2000 - 1e3 * data.x, "y": 1e-9 * (50 - data.y)}).sample(
        frac=1, random_state=0
    )
    band = ic.compare(["y ~ x"], data).intervals()
    turned = ic.compare(["y ~ x"], other).intervals().sort_index()
    assert_allclose(50 - 1e9 * turned.obs_ci_lower, band.obs_ci_upper, atol=1e-6)


@pytest.mark.parametrize("power", [0, -0.5], ids=["sampling", "inverse variances"])
def test_weights_count_only_if_they_tell_the_noise(power):
    rng = np.random.default_rng(0)
    weights = rng.lognormal(0, 1, 1000)
    data = pd.DataFrame({"x": rng.normal(size=1000), "w": weights})
    data["y"] = rng.normal(data.x, weights**power)
    selection = ic.compare(["y ~ x"], data, weights="w")
    new = pd.DataFrame({"x": 0.0, "w": [0.25, 4]})
    assert_allclose(widths(selection.intervals(new)), 3.92 * new.w**power, rtol=0.1)
    if not power:
        assert_allclose(widths(selection.intervals(new[["x"]])), 3.92, rtol=0.1)
        return
    with pytest.warns(RuntimeWarning, match="weight is unknown.*'w'"):
        unknown = selection.intervals(new.assign(w=[np.nan, 4]))
    assert unknown.isna().sum().tolist() == [0, 0, 0, 1, 1]

    by_value = ic.compare(["y ~ x"], data[["x", "y"]], weights=weights)
    assert_allclose(by_value.intervals(data), selection.intervals(data))
    with pytest.warns(RuntimeWarning, match="weight is unknown"):
        assert by_value.intervals(new).obs_ci_upper.isna().all()


def test_a_new_group_is_covered_where_the_fit_follows_the_groups():
    groups = np.repeat(np.arange(10), 20)
    chances = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(rng.normal(size=(10, 4))[groups]).add_prefix("x")
        data["y"] = rng.normal(size=10)[groups] + rng.normal(0, 0.2, 200)
        band = ic.compare(["y ~ x0 + x1 + x2 + x3"], data, groups=groups).intervals()
        chances.append(np.diff(stats.norm(0, 1.02).cdf(band[["obs_ci_lower", "obs_ci_upper"]])))
    assert np.mean(chances) > 0.93


@pytest.mark.filterwarnings("ignore:.*NaN")
@pytest.mark.parametrize("groups", [None, "unit"])
def test_a_unit_of_three_rows_counts_the_error_of_its_effect(groups):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"unit": np.repeat(np.arange(400), 3), "x": rng.normal(size=1200)})
    mean = data.x + 3 * rng.normal(size=400)[data.unit]
    data["y"] = rng.normal(mean)
    band = ic.compare(["y ~ x"], data, absorb="unit", groups=groups).intervals()
    chances = stats.norm.cdf(band.obs_ci_upper - mean) - stats.norm.cdf(band.obs_ci_lower - mean)
    assert 0.935 < chances.mean() < 0.965


@pytest.mark.filterwarnings("ignore:.*NaN")
def test_an_outlier_in_a_small_unit_is_not_taken_for_noise_that_grows_with_the_mean():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"unit": np.repeat(np.arange(600), 3), "x": rng.normal(size=1800)})
    law = stats.lognorm(0.8, 0.3 * data.x)
    data["y"] = law.rvs(random_state=rng)
    band = ic.compare(["y ~ x"], data, absorb="unit").intervals()
    is_low = band["mean"] < band["mean"].quantile(0.25)
    assert law.sf(band.obs_ci_upper)[is_low].mean() < 0.08


def test_ar1_errors_have_their_whole_variance():
    innovations = np.random.default_rng(0).normal(size=3000)
    data = {"t": np.arange(3000), "y": signal.lfilter([0.6], [1, -0.8], innovations)}
    band = ic.compare(["y ~ t"], data, errors="ar1", time="t").intervals()
    assert_allclose(widths(band).mean(), 3.92, rtol=0.08)


def test_a_gamma_model_follows_noise_that_the_family_does_not_expect():
    mean = np.exp(X)
    law = stats.gamma(3 * mean**2, scale=1 / (3 * mean))
    family = sm.families.Gamma(sm.families.links.Log())
    below, above, _ = misses(law, n_seeds=10, family=family)
    assert (below + above)[:60].mean() < 0.09
    assert (below + above)[-60:].mean() > 0.02


def test_a_search_too_wide_for_a_reference_is_counted():
    chances = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(rng.normal(size=(60, 70))).add_prefix("x")
        data["y"] = rng.normal(data.x0)
        selection = ic.select_terms("y ~ .", data, method="forward", criterion="aic", max_terms=15)
        new = pd.DataFrame(rng.normal(size=(200, 70))).add_prefix("x")
        # Without the band for the mean, whose draws are slow and whose width would hide a fault.
        chosen = selection._predictor
        new_response = NewResponse.of(selection._outcome, chosen, None)
        on = selection._encoded(new, chosen)
        lower, upper = new_response.limits(on, 0.05)
        chances.append(stats.norm.cdf(upper - new.x0) - stats.norm.cdf(lower - new.x0))
    assert np.mean(chances) > 0.92


def test_an_exact_fit_has_limits_of_no_width():
    band = ic.compare(["y ~ x"], {"x": X, "y": 2 * X}).intervals()
    assert_allclose(band[["obs_ci_lower", "obs_ci_upper"]].T, [2 * X, 2 * X], atol=1e-12)


@pytest.mark.parametrize("options", [{}, {"absorb": "unit"}, {"groups": "unit"}], ids=str)
@pytest.mark.filterwarnings("ignore:The limits for the mean are NaN")
def test_a_sample_of_many_rows_tells_the_noise(options):
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 1, 60_000))
    law = stats.expon(x, 0.2 + x)
    data = pd.DataFrame({"x": x, "y": law.rvs(random_state=rng), "unit": np.arange(len(x)) % 20})
    data.loc[::7, "y"] = np.nan
    band = ic.compare(["y ~ x"], data, **options).intervals(data[::1000])
    law = stats.expon(x[::1000], 0.2 + x[::1000])
    assert np.abs(law.sf(band.obs_ci_upper) - 0.025).max() < 0.012
    assert np.abs(law.cdf(band.obs_ci_lower).mean() - 0.025) < 0.012


def test_a_dropped_variable_does_not_reach_the_limits():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"x": X, "z": rng.normal(size=300), "g": list("abc") * 100, "y": rng.normal(2 * X)}
    )
    selection = ic.select_terms("y ~ ns(., d)", data)
    assert selection.terms == ["x"]
    with pytest.warns(RuntimeWarning, match="levels"):
        band = selection.intervals({"x": 0.0, "z": [0, 1000, 0], "g": ["a", "a", "new"]})
    assert_allclose(widths(band), widths(band)[0])
    assert_allclose(widths(band), 3.92, rtol=0.12)
    assert band.mean_ci_upper[1] == band.obs_ci_upper[1]  # the band is cut there


def test_the_limits_count_the_noise_that_the_search_has_fitted():
    chances = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        data, new = (pd.DataFrame(rng.normal(size=(100, 25))).add_prefix("x") for _ in range(2))
        selection = ic.select_terms("x0 ~ .", data, criterion="aic")
        band = selection.intervals(new)
        chances.append(stats.norm.cdf(band.obs_ci_upper) - stats.norm.cdf(band.obs_ci_lower))
    assert 0.94 < np.mean(chances) < 0.96


def test_the_limits_of_a_binary_response_are_0_or_1():
    data = {"x": X, "y": np.random.default_rng(0).binomial(1, (1 + np.tanh(3 * X)) / 2)}
    band = ic.select_degree("y ~ ns(x, d)", data, family="binomial").intervals()
    assert set(band.obs_ci_lower) == set(band.obs_ci_upper) == {0, 1}
