"""effect, slopes and contrast, against statsmodels, plain refits and known truths."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.tools.numdiff import approx_fprime

import sm_infocrit as ic
from tests.reference import refit


def noise(rng, n_rows, n_columns):
    return pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")


def covers(effect, truth):
    return np.ravel((effect.ci_lower <= truth) & (truth <= effect.ci_upper))


def figures(effect):
    return effect.table[["coef", "std_err"]].to_numpy()


def combination(fit, weights):
    """The estimate and the error of a sum of a fit's coefficients, given by name."""
    test = fit.t_test(pd.Series(weights).reindex(fit.params.index, fill_value=0).to_numpy())
    return [[test.effect.item(), test.sd.item()]]


@pytest.fixture
def jump():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(-1, 1, 300)})
    data["D"] = 1.0 * (data.x > 0)
    return data.assign(y=2 * data.D + data.x + rng.normal(size=300) / 4)


def test_effects_are_those_of_the_whole_formula_kept_or_not(panel):
    selection = ic.select_terms("y ~ x + z + w + g", panel, criterion="bic", cov_type="HC1")
    assert selection.terms == ["x", "z"]
    fit = refit("y ~ x + z + w + g", panel, cov_type="HC1")
    names = ["z", "w", "g[T.b]", "g[T.c]"]
    effect = selection.effect(["z", "w", "g"])
    assert effect.coef.index.tolist() == names
    assert_allclose(figures(effect), np.c_[fit.params[names], fit.bse[names]])
    one = selection.effect("w")
    assert isinstance(one.coef, float)
    assert_allclose(one[["coef", "std_err"]], [fit.params.w, fit.bse.w])
    with pytest.raises(ValueError, match="Did you mean 'z'"):
        selection.effect("Z")


def test_a_lag_beyond_the_reference_gets_a_larger_model():
    data = noise(np.random.default_rng(0), 200, 2)
    selection = ic.select_degree("x0 ~ lags(x1, d)", data, degrees=range(13), criterion="bic")
    assert selection.effect("lags(x1,1)").coef == selection.effect("lags(x1, d)[0]").coef
    far = selection.effect("lags(x1, d)[11]")
    assert_allclose(far.coef, selection.fit(12).params.iloc[-1])


@pytest.mark.parametrize("curve", ["poly(x, 2)", "ns(x, 2)", "x"])
@pytest.mark.parametrize("as_fits", [False, True])
def test_an_interacting_effect_is_read_at_zero(jump, curve, as_fits):
    formulas = ["y ~ D + x", f"y ~ D * {curve}"]
    fits = [refit(formula, jump) for formula in formulas]
    selection = ic.compare(fits) if as_fits else ic.compare(formulas, jump)
    effect = selection.effect("D")
    below, above = fits[1].predict(pd.DataFrame({"x": 0.0, "D": [0.0, 1.0]}))
    assert_allclose(effect.coef, above - below)
    assert "where x is 0" in effect.notes[0]
    assert_allclose(figures(selection.slopes("D", at={"x": 0})), figures(effect))


@pytest.mark.parametrize("curve", ["poly(x, 2)", "ns(x, 2)", "x"])
@pytest.mark.parametrize("cutoff", [0.5, 50])
def test_an_uncentred_cutoff_is_refused(jump, curve, cutoff):
    with pytest.raises(ValueError, match="Centre x"):
        ic.compare([f"y ~ D * {curve}"], jump.assign(x=jump.x + cutoff)).effect("D")


def test_a_cutoff_may_lie_between_whole_numbers(jump):
    data = jump.assign(x=np.floor(3 * jump.x) + 0.5)
    assert_allclose(
        ic.compare(["y ~ D * x"], data).effect("D").coef, refit("y ~ D * x", data).params.D
    )


def test_fits_that_order_an_interaction_differently_share_its_effect(panel):
    fits = [refit(formula, panel) for formula in ("y ~ x * z", "y ~ z * x + g")]
    assert_allclose(ic.compare(fits).effect("x:z").coef, fits[1].params["z:x"])


def test_effect_says_what_it_holds_fixed(panel):
    selection = ic.compare(["y ~ z * g + x + np.log(x)"], panel)
    assert "where g is 'a'" in selection.effect("z").notes[0]
    assert "np.log(x)" in selection.effect("x").notes[0]


def test_what_the_data_cannot_tell_has_no_estimate(panel):
    data = panel.assign(size=panel.groupby("unit").x.transform("mean") * 1e9)
    selection = ic.compare(["y ~ z + size"], data, absorb="unit")
    for method in (selection.effect, selection.slopes):
        with pytest.raises(ValueError, match="cannot tell"):
            method("size")
        with pytest.warns(RuntimeWarning, match="size"):
            assert method(["z", "size"]).coef.isna().tolist() == [False, True]
    empty_cell = panel[(panel.g != "c") | (panel.z < 0)].assign(h=lambda rows: rows.z > 0)
    with pytest.warns(RuntimeWarning, match=r"g\[T.c\]"):
        found = ic.compare(["y ~ g * h"], empty_cell).slopes("g")
    assert found.coef.isna().tolist() == [False, True]


def test_effect_repeats_the_notes_that_bear_on_it(panel):
    selection = ic.select_degree("y ~ z + poly(x, d)", panel, degrees=[0, 1, 2])
    assert "top of the range" in " ".join(selection.effect("z").notes)


def test_a_trend_that_changes_the_verdict_is_named():
    t = np.arange(120)
    y, x = np.random.default_rng(0).normal(size=(2, 120)) + 0.03 * t
    data = {"y": y, "x": x, "t": t}
    assert "trend" in " ".join(
        ic.compare(["y ~ x"], data, time="t", errors="iid").effect("x").notes
    )
    assert not ic.compare(["y ~ x + t"], data, time="t").effect("x").notes


@pytest.mark.parametrize("keep", [["D"], None])
def test_effect_covers_with_more_controls_than_rows(keep):
    rng = np.random.default_rng(4)
    covered = []
    for _ in range(30):
        data = noise(rng, 70, 90)
        data["D"] = data.x0 + rng.normal(size=70) / 2
        data["y"] = 0.5 * data.D + 0.4 * data.x0 + data.x1 + rng.normal(size=70)
        selection = ic.select_terms("y ~ .", data, keep=keep, method="forward")
        effect = selection.effect("D")
        assert {"x0", *selection.terms} <= set(effect.formula.split())
        covered.append(covers(effect, 0.5))
    assert np.mean(covered) > 0.85
    assert_allclose(effect.coef, refit(effect.formula, data).params.D)
    assert selection.effect(["D", "x5"]).method == "double selection"
    with pytest.raises(ValueError, match="too wide"):
        selection.slopes("D")


def test_effect_keeps_moderate_confounders_among_many_controls():
    rng = np.random.default_rng(5)
    held = []
    for _ in range(15):
        data = noise(rng, 100, 200)
        data["D"] = 0.4 * (data.x0 + data.x1 + data.x2) + rng.normal(size=100)
        data["y"] = 0.5 * data.D - 0.3 * (data.x0 + data.x1 + data.x2) + rng.normal(size=100)
        formula = ic.select_terms("y ~ .", data, keep=["D"], method="forward").effect("D").formula
        held += [name in formula.split() for name in ("x0", "x1", "x2")]
    assert np.mean(held) > 0.8


@pytest.mark.parametrize("as_fits", [False, True])
def test_slopes_of_a_logit_are_statsmodels(panel, as_fits):
    data = panel.assign(high=1 * (panel.y > 7), D=1 * (panel.w > 1))
    formula = "high ~ x + z + D"
    fit = smf.logit(formula, data).fit(disp=0, tol=1e-12)
    if as_fits:
        selection = ic.compare([fit], cov_type="nonrobust")
    else:
        selection = ic.select_terms(formula, data, family="binomial", cov_type="nonrobust")
    expected = fit.get_margeff(dummy=True)
    assert_allclose(figures(selection.slopes()), np.c_[expected.margeff, expected.margeff_se], 1e-5)


@pytest.mark.parametrize("link", ["Probit", "CLogLog", "Cauchy"])
def test_the_error_of_a_slope_is_the_delta_methods_under_any_link(panel, link):
    data = panel.assign(high=1 * (panel.y > 7))
    family = sm.families.Binomial(getattr(sm.families.links, link)())
    selection = ic.compare(["high ~ x + z"], data, family=family)
    fit = selection.reference

    def slope(params):
        return family.link.inverse_deriv(fit.model.exog @ params).mean() * params[2]

    gradient = approx_fprime(fit.params.to_numpy(), slope, centered=True).ravel()
    expected = [slope(fit.params.to_numpy()), np.sqrt(gradient @ fit.cov_params() @ gradient)]
    assert_allclose(figures(selection.slopes("z")), [expected], 1e-4)


def test_slopes_of_counts_include_the_exposure(panel):
    data = panel.assign(k=np.random.default_rng(0).poisson(panel.w * np.exp(panel.z / 2 + 1)))
    fit = smf.glm("k ~ z", data, family=sm.families.Poisson(), exposure=data.w).fit(cov_type="HC0")
    selection = ic.compare(["k ~ z"], data, family="poisson", exposure="w", cov_type="HC0")
    slope = fit.params.z * fit.mu.mean()
    gradient = {"Intercept": slope, "z": fit.mu.mean() + fit.params.z * (fit.mu * data.z).mean()}
    assert_allclose(
        figures(selection.slopes("z")), [[slope, combination(fit, gradient)[0][1]]], 1e-6
    )
    rates = np.exp(fit.params.Intercept + fit.params.z * np.array([1, 0]))
    for own in (selection, ic.compare([fit])):
        found = own.contrast({"z": 1}, {"z": 0}).coef
        assert_allclose(found, (rates[0] - rates[1]) * data.w.mean(), 1e-6)


@pytest.mark.parametrize("unit", [1e-8, 1, 1e9])
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"absorb": "unit"}])
def test_a_slope_passes_through_every_term(panel, unit, options):
    formula = "y ~ poly(x, 2) + np.log(x) + x:z"
    data = panel.assign(x=panel.x * unit)
    selection = ic.compare([formula], data, cov_type="HC1", **options)
    plain = "y ~ x + I(x ** 2) + np.log(x) + x:z" + " + unit" * ("absorb" in options)
    weights = panel.w if "weights" in options else 1.0
    fit = smf.wls(plain, panel, weights=weights).fit(cov_type="HC1")

    def expected(x):
        rows = pd.DataFrame(
            {"x": 1, "I(x ** 2)": 2 * x, "np.log(x)": 1 / x, "x:z": panel.z, "w": weights}
        )
        return combination(fit, (rows.w @ rows.drop(columns="w") / rows.w.sum()).to_dict())

    assert_allclose(figures(selection.slopes("x")) * unit, expected(panel.x), 1e-6)
    found = selection.slopes("x", at=[2 * unit, 3 * unit])
    assert_allclose(figures(found) * unit, expected(2) + expected(3), 1e-6)


def test_a_slope_leaves_out_a_jump_that_rows_sit_on(panel):
    data = panel.assign(t=panel.year - 2005)
    for step in ("I(t >= 0)", "I(1.0 * (t >= 0))"):
        formula = f"y ~ t + {step}"
        assert_allclose(ic.compare([formula], data).slopes("t").coef, refit(formula, data).params.t)
        with pytest.raises(ValueError, match="Use contrast"):
            ic.compare([f"y ~ {step}"], data).slopes("t")


def test_a_slope_in_time_is_per_day_and_leaves_the_lags_alone(panel):
    data = panel.assign(day=pd.date_range("2020", periods=120, freq="2D"), t=2 * np.arange(120))
    slope = refit("y ~ t + y.shift(1)", data).params.t
    for column, days in (("day", ["2020-02-11", "2020-02-01"]), ("t", [40, 30])):
        selection = ic.compare([f"y ~ poly({column}, 1) + lags(y, 1)"], data, time=column)
        assert_allclose(selection.slopes().coef, slope, 1e-6)
        assert_allclose(selection.contrast({column: days[0]}, {column: days[1]}).coef, 10 * slope)


def test_contrasts_are_differences_of_predictions_on_the_rows_fitted(panel):
    data = panel.assign(y=panel.y.mask(panel.z > 1)).set_axis(np.arange(120) // 2)
    formula = "y ~ bs(x, df=4) * g + z"
    selection = ic.compare([formula], data)
    rows = data.dropna()

    def mean(**values):
        return selection.best.predict(rows.assign(**values)).mean()

    assert_allclose(
        selection.contrast({"x": 3, "g": "b"}, {"x": 2}).coef, mean(x=3, g="b") - mean(x=2)
    )
    assert_allclose(selection.contrast({"z": data.z + 1}, {}).coef, selection.best.params.z)
    assert_allclose(selection.slopes("g").coef, [mean(g=g) - mean(g="a") for g in "bc"])
    assert "outside the data" in selection.contrast({"z": 9}, {}).notes[0]


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda s: s.slopes("X"), "Did you mean 'x'"),
        (lambda s: s.slopes("unit"), "absorbed"),
        (lambda s: s.effect("unit"), "absorbed"),
        (lambda s: s.effect("x"), "through np.log"),
        (lambda s: s.slopes(["x", "g"], at=[1]), "which column"),
        (lambda s: s.slopes("g", at=["a"]), "has levels"),
        (lambda s: s.slopes("x", at=np.arange(1, 5000)), "limit"),
        (lambda s: s.contrast({"g": "B"}, {"g": "a"}), "Did you mean 'b'"),
        (lambda s: s.contrast({"x": 0}, {"x": 1}), "no value"),
        (lambda s: s.contrast({"x": "1"}, {}), "holds numbers"),
    ],
)
def test_bad_requests_are_told_what_to_do(panel, call, advice):
    with pytest.raises(ValueError, match=advice):
        call(ic.compare(["y ~ np.log(x) + g"], panel, absorb="unit"))


def test_slopes_and_contrasts_cover_after_the_choice():
    rng = np.random.default_rng(0)
    at = np.array([0.5, 1.5, 2.5])
    covered = []
    for _ in range(60):
        x = rng.uniform(0, 3, 150)
        y = np.exp(-x) * 3 + np.sin(2 * x) + rng.normal(0, 0.2 + 0.2 * x)
        selection = ic.select_degree("y ~ poly(x, d)", {"x": x, "y": y}, degrees=range(1, 10))
        slopes = covers(selection.slopes("x", at=at), -3 * np.exp(-at) + 2 * np.cos(2 * at))
        rise = 3 * (np.exp(-2) - np.exp(-1)) + np.sin(4) - np.sin(2)
        covered.append([*slopes, *covers(selection.contrast({"x": 2}, {"x": 1}), rise)])
    assert 0.91 < np.mean(covered) < 0.99


def test_plots_draw_the_estimates_where_they_belong(panel):
    plt = pytest.importorskip("matplotlib.pyplot")
    selection = ic.compare(["y ~ poly(x, 2) + C(year) + g"], panel)
    events = selection.effect("C(year)")
    points = events.plot().axes[0].lines[0].get_xydata()
    assert_allclose(points, np.c_[2001:2010, events.coef])
    slopes = selection.slopes("x", at=np.linspace(1.5, 3.5, 20))
    assert_allclose(
        slopes.plot().axes[0].lines[0].get_xydata(), np.c_[slopes.coef.index, slopes.coef]
    )
    labels = selection.effect("g").plot().axes[0].get_yticklabels()
    assert [label.get_text() for label in labels] == ["g[T.b]", "g[T.c]"]
    plt.close("all")


def test_an_effect_pickles(panel):
    slopes = ic.compare(["y ~ x * g"], panel).slopes(["x", "g"], at={"x": [2, 3]})
    assert str(pickle.loads(pickle.dumps(slopes))) == str(slopes)


@pytest.mark.parametrize(
    ("family", "title"), [("Binomial", "Odds ratios"), ("Poisson", "Rate ratios")]
)
def test_ratios_are_the_exponentials_of_a_refit(panel, family, title):
    data = panel.assign(y=1 * (panel.y > 6.8))
    family = getattr(sm.families, family)()
    effect = ic.select_terms("y ~ x + z", data, family=family, cov_type="nonrobust").effect(
        ["x", "z"]
    )
    fit = smf.glm("y ~ x + z", data, family=family).fit(use_t=True)
    expected = np.exp(np.c_[fit.params, fit.conf_int()])[1:]
    assert_allclose(effect.ratios[["ratio", "ci_lower", "ci_upper"]], expected, rtol=1e-5)
    summary = effect.summary(ratios=True)
    assert summary.title == title
    assert_allclose(float(summary.rows[0][1]), expected[0, 0], rtol=1e-3)
    assert effect.plot(ratios=True).axes[0].get_xlabel().startswith(title[:-1].lower())


def test_only_coefficients_under_a_logit_or_log_link_have_ratios(panel):
    data = panel.assign(y=1 * (panel.y > 6.8))
    probit = sm.families.Binomial(sm.families.links.Probit())
    for family in (None, probit):
        effect = ic.select_terms("y ~ x + z", data, family=family).effect("x")
        assert not hasattr(effect, "ratios")
        with pytest.raises(ValueError, match="logit or the log link"):
            effect.summary(ratios=True)
    with pytest.raises(ValueError, match="scale='link'"):
        ic.select_terms("y ~ x + z", data, family="binomial").slopes("x").summary(ratios=True)


@pytest.mark.parametrize("scales", [("X2", None), (None, "X2")])
def test_each_compared_fit_keeps_its_own_scale(scales):
    rng = np.random.default_rng(0)
    data = noise(rng, 100, 2).assign(y=rng.negative_binomial(1, 0.2, 100))
    fits = []
    for formula, scale in zip(["y ~ x0", "y ~ x0 + x1"], scales, strict=True):
        fits.append(smf.glm(formula, data, family=sm.families.Poisson()).fit(scale=scale))
    found = ic.compare(fits, cov_type="nonrobust").coefficient("x0")
    assert_allclose(found.std_err, [fit.bse.x0 for fit in fits], rtol=1e-4)
