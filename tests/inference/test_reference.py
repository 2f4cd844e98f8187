"""The reference model's room, its smoothing, and its tests of curves."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import interpolate, optimize, signal, special, stats

import sm_infocrit as ic
from sm_infocrit import ns, poly  # noqa: F401  (formulas use them)
from sm_infocrit.formulas.terms.ns import NaturalSplines
from sm_infocrit.linalg.smoothing import smoothed_fit

INCOMES = sm.datasets.engel.load_pandas().data.income.to_numpy()
BEETLES = pd.DataFrame(  # Bliss (1935)
    {
        "dose": [1.6907, 1.7242, 1.7552, 1.7842, 1.8113, 1.8369, 1.8610, 1.8839],
        "dead": [6, 13, 18, 28, 52, 53, 61, 60],
        "alive": [53, 47, 44, 28, 11, 6, 1, 0],
    }
)


def over_seeds(trial, count):
    return np.mean([trial(np.random.default_rng(seed)) for seed in range(count)], axis=0)


def covers(estimate, value):
    return estimate.ci_lower < value < estimate.ci_upper


def noise(n_rows, names="xzy"):
    values = np.random.default_rng(0).normal(size=(n_rows, len(names)))
    return pd.DataFrame(values, columns=list(names))


# Room


@pytest.mark.parametrize(
    ("formula", "n_rows", "options", "expected"),
    [
        ("y ~ poly(x, d) + z", 500, {"degrees": range(1, 5)}, "y ~ poly(x, 4) + z"),
        ("y ~ poly(x, d) + z", 500, {}, "y ~ ns(x, 12) + z"),
        ("y ~ bs(x, df=d) + z", 60, {}, "y ~ ns(x, 6) + z"),
        ("y ~ ns(x, d) + ns(z, d)", 80, {}, "y ~ ns(x, 4) + ns(z, 4)"),
        ("y ~ ns(x, d)", 600, {"groups": np.arange(600) % 20}, "y ~ ns(x, 8)"),
    ],
)
def test_curves_share_a_tenth_of_the_rows(formula, n_rows, options, expected):
    selection = ic.select_degree(formula, noise(n_rows), criterion="bic", **options)
    assert selection.reference.model.formula == expected
    if not options:
        assert_allclose(selection.reference.params, smf.ols(expected, noise(n_rows)).fit().params)


def test_a_binary_response_counts_its_rarer_outcome():
    data = noise(1000).assign(y=1 * (np.arange(1000) < 50))
    selection = ic.select_degree("y ~ ns(x, d)", data, family="binomial", criterion="bic")
    assert selection.reference.model.formula == "y ~ ns(x, 5)"


def test_a_spline_never_has_less_room_than_was_chosen():
    data = noise(40).eval("y = sin(3 * x) + y / 20")
    selection = ic.select_degree("y ~ ns(x, d)", data)
    assert selection.degree > 4
    assert selection.reference.model.formula == f"y ~ ns(x, {selection.degree})"


def test_a_break_is_charged_for_every_place_tried():
    nile = sm.datasets.nile.load_pandas().data
    selection = ic.select_degree(
        "volume ~ I(year > d)", nile, degrees=range(1885, 1956), cov_type="nonrobust"
    )
    fit = smf.ols("volume ~ I(year > 1898)", nile).fit()
    effect = selection.effect("I(year > 1898)")
    assert_allclose([effect.ci_lower, effect.ci_upper], fit.conf_int(0.05 / 71).iloc[1])
    assert_allclose([effect.pvalue, selection.term_tests().pvalue.item()], 71 * fit.f_pvalue)
    band = selection.intervals()[["mean_ci_lower", "mean_ci_upper"]]
    assert_allclose(band, fit.get_prediction().conf_int(alpha=0.05 / 71))
    assert "71 places" in str(effect)


@pytest.mark.parametrize("leak", [False, True])
def test_a_search_without_a_reference_says_why(leak):
    data = noise(200 if leak else 12, "abcdefghijy")
    if leak:
        data = data.assign(y=1 * (data.y > 0), a=1 * (data.y > 0) + data.a / 100)
    selection = ic.select_terms("y ~ .", data, family="binomial" if leak else None)
    with pytest.raises(ValueError, match="separates.*Look at a" if leak else "11 columns for 12"):
        selection.slopes()


# Smoothing


@pytest.mark.parametrize("power", [0, 3])
def test_roughness_is_the_weighted_integral_of_the_squared_second_derivative(power):
    knots = np.array([0, 0.05, 0.2, 0.3, 0.7, 1])
    basis = NaturalSplines(knots)
    coefficients = np.array([1.0, -2, 0.5, 3, 1])
    curve = interpolate.CubicSpline(
        knots, coefficients @ basis.columns(knots[:, None]), bc_type="natural"
    )
    x = (np.arange(100_000) + 0.5) / 100_000
    widths = np.diff(knots)[np.searchsorted(knots, x) - 1]
    expected = np.mean(curve(x, 2) ** 2 * widths**power)
    assert_allclose(np.square(basis.roughness(power) @ coefficients).sum(), expected, rtol=1e-6)


def test_the_penalty_is_that_of_reml_loosened_by_one_degree_of_freedom():
    rng = np.random.default_rng(0)
    fixed = rng.normal(size=(40, 2))
    wiggles = rng.normal(size=(40, 8)) * 0.5 ** np.arange(8)
    y = wiggles @ rng.normal(size=8) + rng.normal(size=40)
    estimator, bias, penalties, _ = smoothed_fit(fixed, [wiggles], y, 1.0, 0, 1e-12)

    columns = np.hstack([fixed, wiggles])
    contrasts = np.linalg.svd(fixed)[0][:, 2:]

    def penalty(size):
        return np.diag([0, 0, *[size] * 8])

    def df(size):
        return np.trace(np.linalg.solve(columns.T @ columns + penalty(size), columns.T @ columns))

    def loss(log_size):
        variance = contrasts.T @ (np.eye(40) + wiggles @ wiggles.T / np.exp(log_size)) @ contrasts
        return -stats.multivariate_normal(cov=variance).logpdf(y @ contrasts)

    by_reml = np.exp(optimize.minimize_scalar(loss, bounds=(-8, 8)).x)
    assert_allclose(df(penalties[0]), df(by_reml) + 1, atol=0.15)  # the penalty is on a grid
    inverse = np.linalg.inv(columns.T @ columns + penalty(penalties[0]))
    assert_allclose(estimator, inverse @ columns.T, atol=1e-10)
    assert_allclose(bias @ bias.T, inverse @ penalty(penalties[0]) @ inverse, atol=1e-10)


def test_a_smoothed_band_covers_and_is_narrower_than_the_plain_one():
    mean = 1.5 * np.log(INCOMES)

    def trial(rng):
        selection = ic.select_degree("y ~ poly(x, d)", {"x": INCOMES, "y": rng.normal(mean)})
        band = selection.intervals()
        plain = np.diff(selection.reference.get_prediction().conf_int())
        covered = (band.mean_ci_lower < mean) & (mean < band.mean_ci_upper)
        return covered.mean(), (band.mean_ci_upper - band.mean_ci_lower).median() / np.median(plain)

    coverage, width = over_seeds(trial, 60)
    assert coverage > 0.93
    assert width < 0.7


def test_the_bias_of_smoothing_counts_in_the_band():
    x = np.linspace(0, 1, 300)
    mean = np.exp(-(((x - 0.5) / 0.12) ** 2))

    def trial(rng):
        data = {"x": x, "y": rng.normal(mean)}
        band = ic.select_degree("y ~ ns(x, d)", data).intervals({"x": [0.5]})
        return band.mean_ci_upper.item() > 1

    assert over_seeds(trial, 150) > 0.68  # at the peak, which is its worst place


def test_a_trend_is_smoothed_at_the_autocorrelation_of_the_chosen_model():
    t = np.arange(100)

    def trial(rng):
        y = t / 20 + signal.lfilter([1], [1, -0.8], rng.normal(size=200))[100:]
        band = ic.select_degree("y ~ poly(t, d)", {"t": t, "y": y}).intervals()
        return ((band.mean_ci_lower < t / 20) & (t / 20 < band.mean_ci_upper)).mean()

    assert over_seeds(trial, 60) > 0.89


def test_a_curve_that_took_all_its_columns_is_smoothed_from_more():
    x = np.linspace(0, 1, 1500)
    mean = 2 * special.expit(150 * (x - 0.54))

    def trial(rng):
        band = ic.select_degree("y ~ ns(x, d)", {"x": x, "y": rng.normal(mean)}).intervals()
        return ((band.mean_ci_lower < mean) & (mean < band.mean_ci_upper)).mean()

    assert over_seeds(trial, 15) > 0.87


def test_the_slope_of_a_skewed_variable_bends_only_where_the_data_ask():
    x = np.exp(1.5 * stats.norm.ppf(np.linspace(0.1, 0.998, 400)))

    def trial(rng):
        of_log = ic.select_degree("y ~ ns(x, d)", {"x": x, "y": rng.normal(np.log(x))}).slopes()
        of_line = ic.select_degree("y ~ ns(x, d)", {"x": x, "y": rng.normal(x / 20)}).slopes()
        return covers(of_log, np.mean(1 / x)), np.log(of_line.std_err / of_log.std_err)

    coverage, log_ratio = over_seeds(trial, 40)
    assert coverage > 0.6
    assert np.exp(log_ratio) < 0.45


@pytest.mark.parametrize("question", ["effect", "slopes"])
def test_a_curve_that_is_only_a_control_is_not_smoothed(question):
    def trial(rng):
        x = rng.uniform(-1, 1, 200)
        dose = 1.4 * np.sin(8 * x) + 0.7 * rng.normal(size=200)
        data = {"dose": dose, "x": x, "y": rng.normal(0.5 * dose + 0.4 * np.sin(8 * x))}
        selection = ic.select_degree("y ~ dose + ns(x, d)", data)
        estimate = getattr(selection, question)("dose")
        assert_allclose(estimate.coef, selection.reference.params["dose"], rtol=1e-6)
        return covers(estimate, 0.5)

    assert over_seeds(trial, 50) > 0.87


def test_a_jump_is_read_from_smoothed_curves_even_just_outside_their_range():
    data = noise(400).assign(x=-np.linspace(0.02, 1, 400), t=np.arange(400) % 2)
    data["y"] = data.y / 100 + data.t * (1 + 2 * data.x)
    selection = ic.select_degree("y ~ t * ns(x, d)", data)
    effect = selection.effect("t")
    assert_allclose(effect.coef, 1, atol=0.01)
    assert_allclose(effect.table, selection.slopes("t", at={"x": 0}).table, atol=1e-9)
    assert "smoothed in x" in str(effect)


@pytest.mark.parametrize(
    "options",
    [
        {"groups": "unit"},
        {"absorb": "unit"},
        {"time": "time"},
        {"time": "time", "errors": "ar1"},
        {"family": "poisson"},
        {"family": "poisson", "absorb": "unit"},
        {"family": "binomial"},
    ],
    ids=str,
)
def test_a_smoothed_contrast_covers_under_each_kind_of_errors(options):
    data = pd.DataFrame(
        {"x": np.resize(INCOMES, 300), "time": np.arange(300), "unit": np.arange(300) // 12}
    )

    def trial(rng):
        linear = np.log(data.x / 900)
        if "groups" in options or "absorb" in options:
            linear += rng.normal(0, 0.5, 25)[data.unit]
        shocks = rng.normal(size=301)
        responses = {
            None: linear + (shocks[1:] + 0.5 * shocks[:-1] * ("time" in options)),
            "poisson": rng.poisson(np.exp(1 + linear)),
            "binomial": rng.binomial(1, special.expit(linear)),
        }
        selection = ic.select_degree(
            "y ~ ns(x, d)", data.assign(y=responses[options.get("family")]), **options
        )
        found = selection.contrast({"x": 1400}, {"x": 700}, scale="link")
        return (
            covers(found, np.log(2)),
            found.coef - np.log(2),
            (found.coef - np.log(2)) ** 2,
            found.std_err,
        )

    coverage, bias, squared_error, std_error = over_seeds(trial, 30)
    assert coverage > 0.89
    assert abs(bias) < 0.7 * std_error < 1.4 * np.sqrt(squared_error)


def test_a_link_that_smoothing_takes_out_of_range_keeps_the_plain_fit():
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 1, 300)
    data = {"x": x, "y": rng.binomial(1, np.minimum(0.2 + x, 1))}
    family = sm.families.Binomial(sm.families.links.Log())
    selection = ic.select_degree("y ~ ns(x, d)", data, family=family)
    assert selection.intervals().notna().all().all()


# Tests of curves


def test_a_curve_is_tested_by_the_cauchy_mean_of_its_shapes():
    data = noise(150).eval("y = y + x**2 / 4")
    test = ic.compare(["y ~ ns(x, 6) + z"], data, cov_type="nonrobust").term_tests().loc["ns(x, 6)"]
    whole = smf.ols("y ~ ns(x, 6) + z", data).fit()
    ranks = (data.x.rank() - 0.5) / 150
    statistics = []
    for shape in [data.x, *(np.cos(np.pi * k * ranks) for k in (1, 2, 3, 4))]:
        nearest = smf.ols("shape ~ ns(x, 6)", data.assign(shape=shape)).fit().fittedvalues
        fit = smf.ols("y ~ shape + z", data.assign(shape=nearest)).fit()
        statistics.append(fit.tvalues["shape"] ** 2 * fit.scale / whole.scale)
    pvalues = stats.f.sf(statistics, 1, whole.df_resid)
    expected = stats.cauchy.sf(
        np.average(stats.cauchy.isf(pvalues.clip(max=0.9)), weights=[2, 2, 1, 1, 1])
    )
    assert_allclose(test, [6, max(statistics), 1, whole.df_resid, 5, expected, expected], rtol=1e-6)


def test_a_shape_with_a_p_value_near_one_does_not_hide_a_curve():
    x = np.linspace(-1, 1, 60)
    y = x**2 + np.abs(x * 1000 % 1 - 0.5) * 3
    data = {"x": x, "y": y + y[::-1]}  # exactly symmetric, so the line's p-value is 1
    assert ic.compare(["y ~ ns(x, 4)"], data).term_tests().pvalue.item() < 0.01


def test_a_line_that_absorbed_trends_swallow_is_no_shape(panel):
    selection = ic.compare(["z ~ ns(year, 4)"], panel, absorb=["unit", "C(unit):year"])
    test = selection.term_tests().iloc[0]
    assert [test.df, test.n_shapes] == [3, 4]
    assert test.pvalue > 0.05


def test_tests_of_curves_hold_their_level_and_find_a_line_beside_an_outlier():
    def trial(rng):
        data = pd.DataFrame({"x": INCOMES, "z": INCOMES[::-1]})
        data["y"] = rng.normal(np.log(data.x), np.sqrt(data.z / 900))
        pvalues = ic.select_terms("y ~ ns(., d)", data).term_tests().raw_pvalue
        return pvalues.to_numpy() < 0.05

    power, level = over_seeds(trial, 60)
    assert power > 0.95
    assert level < 0.1


@pytest.mark.parametrize("formula", ["total ~ ns(., d)", "total ~ ."])
def test_an_exact_fit_finds_nothing_in_the_rounding(formula):
    data = noise(200, "abc").eval("total = a + b")
    assert (ic.select_terms(formula, data).term_tests().pvalue < 0.05).tolist() == [
        True,
        True,
        False,
    ]


def test_a_joint_test_by_groups_has_hotellings_degrees_of_freedom():
    """With equal groups that each hold every level, it is his test of the groups' contrasts."""
    data = noise(90).assign(unit=np.arange(90) // 3, g=list("abc") * 30)
    test = ic.compare(["y ~ g"], data, groups="unit").term_tests().loc["g"]
    differences = np.diff(data.y.to_numpy().reshape(30, 3))
    means = differences.mean(axis=0)
    t_squared = 30 * means @ np.linalg.solve(np.cov(differences.T), means)
    assert_allclose([test.statistic, test.df_denom], [t_squared * 28 / (2 * 29), 28], rtol=1e-6)


# Few rows of many trials


@pytest.mark.parametrize("formula", ["dead + alive ~ dose", "dead + alive ~ poly(dose, 2)"])
def test_a_few_rows_of_many_trials_get_the_familys_errors(formula):
    selection = ic.compare([formula], BEETLES, family="binomial")
    fit = smf.glm(formula, BEETLES, family=sm.families.Binomial()).fit()
    widening = np.sqrt(max(fit.pearson_chi2 / fit.df_resid, 1))
    effect = selection.effect(fit.params.index[1])
    assert_allclose(effect.std_err, widening * fit.bse.iloc[1], rtol=1e-5)
    assert "the family's" in str(effect)


def test_the_band_of_a_few_rows_covers_without_being_wide():
    chances = special.expit(34 * (BEETLES.dose - 1.772))

    def trial(rng):
        dead = rng.binomial(60, chances)
        data = BEETLES.assign(dead=dead, alive=60 - dead)
        band = ic.select_degree("dead + alive ~ poly(dose, d)", data, family="binomial").intervals()
        return chances.between(band.mean_ci_lower, band.mean_ci_upper).mean(), band.mean_ci_upper[
            3
        ] - band.mean_ci_lower[3]

    coverage, width = over_seeds(trial, 60)
    assert coverage > 0.94
    assert width < 0.32
