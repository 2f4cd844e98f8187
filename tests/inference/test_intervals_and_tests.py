"""The reference model, intervals and term_tests: against refits, and by seeded simulations."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import signal, stats
from statsmodels.stats.multitest import multipletests

import sm_infocrit as ic
from tests.reference import jackknife, refit

MEAN = ["mean", "mean_ci_lower", "mean_ci_upper"]


def noise(rng, n_rows, n_columns):
    return pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")


def autoregression(rng, shape, poles):
    drawn = rng.normal(size=(*shape[:-1], shape[-1] + 100))
    return signal.lfilter([1], poles, drawn)[..., 100:]


def holds(band, truth):
    return np.asarray((band.mean_ci_lower <= truth) & (truth <= band.mean_ci_upper))


@pytest.mark.parametrize(
    ("formula", "degrees", "expected"),
    [
        ("y ~ z + poly(x, d)", range(1, 12), "y ~ z + ns(x, 12)"),
        ("y ~ z + poly(x, d)", range(1, 5), "y ~ z + poly(x, 4)"),
        ("y ~ z + I(w > 1) * poly(x, d)", range(1, 9), "y ~ z + I(w > 1) * ns(x, 6)"),
        ("y ~ z + I(x > d)", [2, 3], "y ~ z + I(x > 3)"),
    ],
)
def test_the_reference_is_a_plain_fit_with_robust_errors(panel, formula, degrees, expected):
    reference = ic.select_degree(formula, panel, degrees=degrees).reference
    plain = refit(expected, panel, cov_type="HC2")
    assert_allclose([reference.params, reference.bse], [plain.params, plain.bse])
    assert_allclose(pickle.loads(pickle.dumps(reference)).predict(panel), plain.fittedvalues)


def test_reference_of_a_list_has_every_term(panel):
    expected = refit("y ~ x + z + g", panel, cov_type="HC2")
    formulas = ["y ~ x + z", "y ~ x + g"]
    for models in (formulas, [refit(formula, panel) for formula in formulas]):
        selection = ic.compare(models, panel)
        assert_allclose(selection.reference.bse[expected.bse.index], expected.bse)
        assert np.isfinite(
            selection.plot_fit(x="x")
            .axes[0]
            .collections[-1]
            .get_datalim(selection.plot_fit(x="x").axes[0].transData)
        ).all()


def test_errors_go_by_an_absorbed_factor_of_ten_levels_or_more(panel):
    plain = refit("y ~ x + unit", panel)
    assert_allclose(
        ic.compare(["y ~ x"], panel, absorb="unit").reference.bse.x, jackknife(plain, panel.unit).x
    )
    assert_allclose(
        ic.compare(["y ~ x"], panel, absorb="g").reference.bse.x,
        refit("y ~ x + g", panel).HC2_se.x,
    )


@pytest.mark.parametrize("alpha", [0.05, 0.3])
def test_classical_intervals_without_a_choice_are_those_of_statsmodels(panel, alpha):
    formula = "y ~ poly(x, 2) + g"
    expected = refit(formula, panel).get_prediction(panel[:5]).summary_frame(alpha)
    found = ic.compare([formula], panel, cov_type="nonrobust").intervals(panel[:5], alpha=alpha)
    assert_frame_equal(found[MEAN], expected[MEAN])


def test_the_mean_of_a_level_gets_its_own_t_interval(panel):
    band = ic.compare(["y ~ unit"], panel).intervals({"unit": ["u03"]})
    own = panel.y[panel.unit == "u03"]
    expected = stats.t.interval(0.95, len(own) - 1, own.mean(), own.sem())
    assert_allclose(band[MEAN[1:]].iloc[0], expected)


def test_degrees_of_freedom_are_near_bell_and_mccaffreys():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.lognormal(size=40), "y": rng.normal(size=40)})
    fit = smf.ols("y ~ x", data).fit()
    annihilator = np.eye(40) - fit.model.exog @ fit.model.pinv_wexog
    weights = fit.model.pinv_wexog[1] / np.sqrt(annihilator.diagonal())
    matrix = weights[:, None] * annihilator * weights
    df = np.trace(matrix) ** 2 / np.square(matrix).sum()
    effect = ic.compare(["y ~ x"], data).effect("x")
    assert_allclose((effect.ci_upper - effect.coef) / fit.HC2_se.x, stats.t.isf(0.025, df), 0.02)


def test_intervals_follow_the_new_rows(panel):
    new = panel[:3].assign(x=[2, None, 3]).set_axis(["a", "a", "b"])
    selection = ic.select_degree("y ~ poly(x, d)", panel)
    band = selection.intervals(new)
    assert band.index.equals(new.index)
    assert band.isna().all(axis=1).tolist() == [False, True, False]
    assert_allclose(band["mean"], selection.predict(new))


def test_intervals_name_a_variable_that_only_the_reference_needs(panel):
    selection = ic.select_terms("y ~ z + w", panel, criterion="bic")
    with pytest.raises(ValueError, match=r"(?s)'w'.*reference"):
        selection.intervals({"z": [0.0]})


def test_band_covers_where_the_chosen_fits_own_does_not():
    rng = np.random.default_rng(1)
    x = np.linspace(-1, 1, 100)
    truth = np.abs(x) ** 1.5
    found = []
    for _ in range(60):
        data = {"x": x, "y": rng.normal(truth, 0.15)}
        selection = ic.select_degree("y ~ poly(x, d)", data, criterion="bic")
        own = selection.best.get_prediction().summary_frame()
        together = selection.intervals(simultaneous=True)
        found.append(
            [
                holds(own, truth).mean(),
                holds(selection.intervals(), truth).mean(),
                holds(together, truth).all(),
            ]
        )
    own, pointwise, simultaneous = np.mean(found, axis=0)
    assert own < 0.87 < 0.92 < pointwise < 0.98
    assert simultaneous > 0.87


@pytest.mark.parametrize("family", [None, "poisson"])
def test_band_covers_a_small_subgroup_that_the_search_drops(family):
    rng = np.random.default_rng(2)
    is_few = np.arange(200) < 15
    covered = []
    for _ in range(60):
        data = noise(rng, 200, 2).assign(few=is_few)
        mean = np.exp(2 + 0.2 * data.x0 + 0.17 * is_few)
        data["y"] = rng.poisson(mean) if family else rng.normal(mean, 3)
        band = ic.select_terms("y ~ .", data, family=family, criterion="bic").intervals()
        covered.append(holds(band, mean)[is_few].mean())
    assert np.mean(covered) > 0.88


def test_band_covers_where_the_noise_is_large():
    rng = np.random.default_rng(3)
    x = np.linspace(0, 1, 200)
    covered = []
    for _ in range(60):
        data = {"x": x, "y": rng.normal(x, np.exp(3 * x))}
        band = ic.select_degree("y ~ ns(x, d)", data, degrees=range(1, 7)).intervals()
        covered.append(holds(band, x)[-20:].mean())
    assert np.mean(covered) > 0.89


def test_band_covers_a_trend_with_autocorrelated_noise():
    rng = np.random.default_rng(4)
    t = np.arange(120)
    covered = []
    for _ in range(40):
        data = {"t": t, "y": t / 50 + autoregression(rng, (120,), [1, -0.4, -0.3])}
        band = ic.select_degree("y ~ poly(t, d)", data, degrees=range(1, 7), time="t").intervals()
        covered.append(holds(band, t / 50).mean())
    assert np.mean(covered) > 0.87


def test_a_wide_search_widens_the_chosen_fits_band():
    rng = np.random.default_rng(5)
    found = []
    for _ in range(12):
        data = noise(rng, 60, 70)
        truth = data.x0 + 0.5 * data.x1 + 0.4 * data.x2
        selection = ic.select_terms("y ~ .", data.assign(y=rng.normal(truth)), method="forward")
        own = selection.best.get_prediction().summary_frame()
        found.append([holds(own, truth).mean(), holds(selection.intervals(), truth).mean()])
    own, widened = np.mean(found, axis=0)
    assert own < 0.7 < 0.85 < widened


@pytest.mark.parametrize(
    ("formula", "options"), [("y ~ x", {"absorb": "unit"}), ("y ~ x + unit", {"groups": "unit"})]
)
def test_a_units_own_mean_has_no_band_under_its_own_cluster(panel, formula, options):
    selection = ic.compare([formula], panel, **options)
    with pytest.warns(RuntimeWarning, match="own effect"):
        band = selection.intervals()
    assert band.mean_ci_lower.isna().all()
    assert band["mean"].notna().all()


def test_classical_band_with_absorbed_effects_is_that_with_dummies(panel):
    found = ic.compare(["y ~ x"], panel, absorb="unit", cov_type="nonrobust").intervals()
    expected = refit("y ~ x + unit", panel).get_prediction().summary_frame()
    assert_allclose(found[MEAN], expected[MEAN])


@pytest.mark.parametrize("formula", ["y ~ x + g + z + w", "y ~ g * z + x"])
def test_classical_term_tests_are_type_two_with_holm(panel, formula):
    tests = ic.select_terms(formula, panel, cov_type="nonrobust").term_tests()
    expected = sm.stats.anova_lm(refit(formula, panel), typ=2).loc[tests.index]
    assert_allclose(tests.statistic, expected.F)
    assert_allclose(tests.pvalue, multipletests(expected["PR(>F)"], method="holm")[1])


def test_robust_term_tests_have_walds_statistic(panel):
    formula = "y ~ x + g + z + w"
    tests = ic.select_terms(formula, panel).term_tests()
    expected = sm.stats.anova_lm(refit(formula, panel), typ=2, robust="hc2")
    hotelling = tests.df_denom / (tests.df_denom + tests.df - 1)
    assert_allclose(tests.statistic, expected.F[tests.index] * hotelling)


def test_a_kept_term_is_not_charged_for_the_search(panel):
    selection = ic.select_terms("y ~ w + x + z + g", panel, keep=["w"], groups="unit")
    assert_allclose(selection.term_tests().pvalue["w"], selection.effect("w").pvalue)


def test_a_variable_beside_its_spline_is_tested_as_a_line(panel):
    tests = ic.select_terms("y ~ x + ns(x, 3)", panel, cov_type="nonrobust").term_tests()
    line, spline = refit("y ~ x", panel), refit("y ~ ns(x, 3)", panel)
    assert_allclose(tests.statistic["x"], line.ess / spline.scale)
    assert tests.loc["ns(x, 3)", ["df", "n_shapes"]].tolist() == [2, 3]  # its line is the other's


@pytest.mark.parametrize("n_levels", [30, 1200])
def test_a_factor_of_many_levels_is_tested(n_levels):
    rng = np.random.default_rng(6)
    data = noise(rng, 3 * n_levels, 2).assign(g=np.arange(3 * n_levels) // 3)
    data["y"] = data.x0 + 2 * rng.normal(size=n_levels)[data.g]
    tests = ic.select_terms("y ~ C(g) + x1", data, keep=["C(g)"]).term_tests()
    assert tests.df["C(g)"] == n_levels - 1
    assert tests.pvalue["C(g)"] < 1e-4


def test_term_tests_find_a_level_without_events():
    rng = np.random.default_rng(7)
    data = noise(rng, 90, 1).assign(g=list("abc") * 30)
    data["y"] = rng.poisson(3, 90) * (data.g != "c")
    tests = ic.select_terms("y ~ g + x0", data, family="poisson").term_tests()
    assert tests.pvalue["g"] < 1e-6 < 0.01 < tests.pvalue["x0"]


def test_term_tests_hold_their_level_where_the_chosen_fit_does_not():
    rng = np.random.default_rng(2)
    found = []
    for _ in range(80):
        data = noise(rng, 60, 16)
        data["x0"] *= data.x1**2
        selection = ic.select_terms("x0 ~ .", data, method="forward", criterion="aic")
        found.append([selection.best.pvalues[1:].min(), selection.term_tests().pvalue.min()])
    naive, adjusted = np.mean(np.array(found) < 0.05, axis=0)
    assert adjusted <= 0.1 < 0.4 < naive


@pytest.mark.filterwarnings("ignore:The series has a trend")
def test_term_tests_hold_their_level_on_a_series():
    rng = np.random.default_rng(8)
    rejected = []
    for _ in range(60):
        data = pd.DataFrame(autoregression(rng, (3, 150), [1, -1.3, 0.6]).T, columns=list("yab"))
        selection = ic.select_terms("y ~ a + b", data, time=np.arange(150), errors="iid")
        rejected.append(selection.term_tests().pvalue.min() < 0.05)
    assert np.mean(rejected) < 0.12


@pytest.mark.parametrize("pattern", ["trend", "season"])
def test_term_tests_point_out_a_shared_trend_or_season(pattern):
    shared = {"trend": np.arange(120) / 30, "season": np.tile([3, 0, 0, 1] + [0] * 8, 10)}[pattern]
    y, x = np.random.default_rng(0).normal(shared, size=(2, 120))
    data = pd.DataFrame({"y": y, "x": x}, pd.period_range("2000-01", periods=120, freq="M"))
    with pytest.warns(RuntimeWarning, match=f"has a {pattern}"):
        ic.select_terms("y ~ x", data, errors="iid").term_tests()


def test_a_wide_search_has_no_reference():
    data = noise(np.random.default_rng(0), 30, 50)
    selection = ic.select_terms("x0 ~ .", data, method="forward", keep=["x1"])
    for call in (selection.term_tests, lambda: selection.reference):
        with pytest.raises(ValueError, match="test on the rest"):
            call()
    assert "p-values ignore the search" in str(selection)


def test_one_se_takes_the_smallest_within_a_standard_error(curve):
    selection = ic.select_degree("y ~ poly(x, d)", curve, degrees=range(1, 9), rule="one_se")
    losses = pd.DataFrame(
        {d: refit(f"y ~ poly(x, {d})", curve).get_influence().resid_press ** 2 for d in range(1, 9)}
    )
    means = losses.mean()
    assert_allclose(selection.table.std_error, losses.sem())
    assert selection.degree == (means <= means.min() + losses.sem()[means.idxmin()]).idxmax()
    with pytest.raises(ValueError, match="loocv"):
        ic.select_degree("y ~ poly(x, d)", curve, rule="one_se", criterion="aic")


def test_the_band_is_stretched_to_hold_the_chosen_mean():
    x = np.linspace(-1, 1, 200)
    data = pd.DataFrame({"x": x, "z": np.cos(np.arange(200))})
    data["y"] = x + 0.2 * data.z + np.cos(np.arange(200) ** 2)
    selection = ic.select_terms("y ~ x + z", data, max_terms=1, cov_type="nonrobust")
    plain = refit("y ~ x + z", data).get_prediction().conf_int()
    band = selection.intervals()
    assert (band["mean"] < plain[:, 0]).any()
    assert_allclose(band.mean_ci_lower, np.minimum(plain[:, 0], band["mean"]))
    assert_allclose(band.mean_ci_upper, np.maximum(plain[:, 1], band["mean"]))


def test_uncertain_autocorrelation_costs_degrees_of_freedom():
    covered = []
    for seed in range(300):
        y = signal.lfilter([1], [1, -0.8], np.random.default_rng(seed).normal(size=150))[100:]
        effect = ic.compare(["y ~ t"], {"t": np.arange(50), "y": y}, time="t", errors="iid").effect(
            "t"
        )
        covered.append(effect.ci_lower < 0 < effect.ci_upper)
    assert np.mean(covered) > 0.91


def test_the_errors_of_a_series_allow_for_unequal_noise():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"t": range(2000), "x": rng.normal(size=2000)})
    data["y"] = rng.normal(0, data.x**2)
    robust = refit("y ~ x", data, cov_type="HC2").bse["x"]
    assert robust > 1.8 * refit("y ~ x", data).bse["x"]
    assert_allclose(ic.compare(["y ~ x"], data, time="t").effect("x").std_err, robust, rtol=0.1)


def test_a_level_without_events_has_no_significant_ratio():
    data = pd.DataFrame({"g": ["a"] * 40 + ["b"] * 3, "y": [0, 1] * 20 + [0] * 3})
    assert ic.compare(["y ~ g"], data, family="poisson").effect("g").pvalue > 0.05


def test_an_absorbed_effect_across_groups_has_the_error_that_its_groups_share():
    unit = np.arange(600) // 20
    covered = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame({"unit": unit, "g": np.arange(600) % 2, "x": rng.normal(size=600)})
        data["y"] = rng.normal(rng.normal(size=30)[unit], 0.5)
        band = ic.compare(["y ~ x"], data, absorb="g", groups="unit").intervals()
        covered.append(((band.mean_ci_lower < 0) & (band.mean_ci_upper > 0)).mean())
    assert np.mean(covered) > 0.9
