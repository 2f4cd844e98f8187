"""intervals, term_tests, effect and one_se: against statsmodels, and by small seeded simulations."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from statsmodels.stats.multitest import multipletests

import sm_infocrit as ic
from tests.reference import jackknife, refit


def noise(rng, n_rows, n_columns):
    return pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")


@pytest.mark.parametrize("alpha", [0.05, 0.3])
def test_without_a_choice_intervals_are_those_of_statsmodels(panel, alpha):
    formula, new = "y ~ poly(x, 2) + g", panel[:5]
    expected = (
        refit(formula, panel).get_prediction(new).summary_frame(alpha).drop(columns="mean_se")
    )
    assert_frame_equal(ic.compare([formula], panel).intervals(new, alpha=alpha), expected)


def test_intervals_follow_the_new_rows_and_repeat(panel):
    new = panel[:3].assign(x=[2, None, 3]).set_axis(["a", "a", "b"])
    first, second = (ic.select_degree("y ~ poly(x, d)", panel) for _ in range(2))
    band = first.intervals(new)
    assert_frame_equal(band, second.intervals(new))
    assert band.index.equals(new.index)
    assert band.isna().all(axis=1).tolist() == [False, True, False]
    assert_allclose(band["mean"], first.predict(new))
    assert_allclose(
        band["mean"].dropna(),
        refit(first.best.model.formula, panel).predict(pd.DataFrame({"x": [2, 3]})),
    )


@pytest.mark.parametrize("function", [lambda x: np.sin(5 * x), lambda x: np.abs(x) ** 1.5])
def test_band_covers_and_is_narrower_than_the_largest_models(function):
    rng, x, found = np.random.default_rng(1), np.linspace(-1, 1, 80), []
    for _ in range(50):
        selection = ic.select_degree(
            "y ~ poly(x, d)", {"x": x, "y": function(x) + 0.4 * rng.normal(size=80)}
        )
        band, widest = (
            selection.intervals(),
            np.diff(selection.fit(15).get_prediction().conf_int()).mean(),
        )
        covers = (band.mean_ci_lower <= function(x)) & (function(x) <= band.mean_ci_upper)
        found.append([covers.mean(), (band.mean_ci_upper - band.mean_ci_lower).mean() / widest])
    coverage, width = np.mean(found, axis=0)
    assert coverage >= 0.92
    assert width < 0.88


@pytest.mark.parametrize("cov_type", [None, "HC3"])
def test_term_tests_are_the_whole_models_with_holm(panel, cov_type):
    formula = "y ~ poly(x, 2) + g + z + w"
    tests = ic.select_terms(formula, panel, cov_type=cov_type).term_tests()
    expected = sm.stats.anova_lm(refit(formula, panel), typ=2, robust=cov_type and "hc3").loc[
        tests.index
    ]
    assert_allclose(tests.statistic, expected.F)
    assert_allclose(tests.pvalue, multipletests(expected["PR(>F)"], method="holm")[1])


def test_a_margin_is_tested_without_its_interaction(panel):
    tests = ic.select_terms("y ~ g * z + x", panel).term_tests()
    assert_allclose(
        tests.statistic, sm.stats.anova_lm(refit("y ~ g * z + x", panel), typ=2).F[tests.index]
    )


def test_term_tests_hold_their_level_where_the_chosen_fit_does_not():
    rng, found = np.random.default_rng(2), []
    for _ in range(80):
        selection = ic.select_terms("x0 ~ .", noise(rng, 60, 16), method="forward", criterion="aic")
        found.append(
            [
                (selection.best.pvalues[1:] < 0.05).any(),
                (selection.term_tests().pvalue < 0.05).any(),
            ]
        )
    naive, adjusted = np.mean(found, axis=0)
    assert adjusted <= 0.1 < 0.4 < naive


def test_term_tests_refuse_more_columns_than_rows():
    selection = ic.select_terms(
        "x0 ~ .", noise(np.random.default_rng(0), 30, 50), method="forward", keep=["x1"]
    )
    with pytest.raises(ValueError, match="test on the rest"):
        selection.term_tests()
    assert "p-values ignore the search" in str(selection)


@pytest.mark.parametrize("groups", [None, "unit"])
def test_effect_is_a_refit_with_both_sets_of_controls(groups):
    rng = np.random.default_rng(3)
    data = noise(rng, 200, 8).assign(unit=np.arange(200) % 20)
    data["D"] = 2 * data.x0 + rng.normal(size=200) / 2
    data["y"] = data.D + data.x1 + rng.normal(size=200)
    effect = ic.select_terms("y ~ . - unit", data, keep=["D"], groups=groups).effect("D")
    assert {"x0", "x1", "D"} == set(effect.formula[4:].split(" + "))
    fit = refit(effect.formula, data, cov_type="HC3", use_t=True)
    assert_allclose(
        [effect.coef, effect["std_err"]],
        [fit.params.D, jackknife(fit, data.unit).D if groups else fit.bse.D],
    )
    assert groups or np.allclose(
        [effect.ci_lower, effect.ci_upper, effect.pvalue], [*fit.conf_int().loc["D"], fit.pvalues.D]
    )


def test_effect_covers_with_more_controls_than_rows():
    rng, found = np.random.default_rng(4), []
    for _ in range(40):
        data = noise(rng, 70, 90)
        data["D"] = data.x0 + rng.normal(size=70) / 2
        data["y"] = 0.5 * data.D + 0.4 * data.x0 + data.x1 + rng.normal(size=70)
        selection = ic.select_terms("y ~ .", data, keep=["D"], method="forward")
        effect, (low, high) = selection.effect("D"), selection.best.conf_int().loc["D"]
        found.append([low < 0.5 < high, effect.ci_lower < 0.5 < effect.ci_upper])
    naive, double = np.mean(found, axis=0)
    assert naive < 0.5 < 0.87 < double


def test_effect_keeps_moderate_confounders_among_many_controls():
    rng, held = np.random.default_rng(5), []
    for _ in range(15):
        data = noise(rng, 100, 200)
        data["D"] = 0.4 * (data.x0 + data.x1 + data.x2) + rng.normal(size=100)
        data["y"] = 0.5 * data.D - 0.3 * (data.x0 + data.x1 + data.x2) + rng.normal(size=100)
        formula = ic.select_terms("y ~ .", data, keep=["D"], method="forward").effect("D").formula
        held += [name in formula.split() for name in ("x0", "x1", "x2")]
    assert np.mean(held) > 0.8


def test_effect_needs_a_regressor_of_every_candidate(panel):
    selection = ic.select_terms("y ~ x + z", panel)
    with pytest.raises(ValueError, match="keep="):
        selection.effect("z")
    with pytest.raises(ValueError, match="No candidate has a regressor"):
        selection.effect("w")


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
