"""Poisson models with absorbed effects, against statsmodels' fits with dummies."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import sm_infocrit as ic

FORMULAS = ["y ~ x", "y ~ x + z", "y ~ x + z + I(x**2)"]
DUMMIES = " + C(unit) + C(year)"


def panel(n_units=15, n_years=8, seed=0, level=1.5):
    rng = np.random.default_rng(seed)
    unit, year = np.divmod(np.arange(n_units * n_years), n_years)
    effects = rng.normal(size=n_units)[unit] / 2
    x, z = rng.normal(size=(2, len(unit)))
    data = pd.DataFrame({"unit": unit, "year": year, "x": x + effects, "z": z})
    data["size"] = rng.uniform(1, 3, len(unit))
    data["w"] = rng.uniform(0.5, 2, len(unit))
    linear = level + 0.4 * data.x - 0.3 * z + effects + year / 10
    data["y"] = rng.poisson(data["size"] * np.exp(linear))
    return data.sample(frac=0.9, random_state=seed)


def absorbed(data, formulas=FORMULAS, **options):
    return ic.compare(formulas, data, family="poisson", absorb=["unit", "year"], **options)


def with_dummies(data, formulas=FORMULAS, **options):
    """These factors are too small to be absorbed unasked."""
    formulas = [formula + DUMMIES for formula in formulas]
    return ic.compare(formulas, data, family="poisson", **options)


def refit(formula, data, **options):
    return smf.glm(formula, data, family=sm.families.Poisson(), **options).fit(tol=1e-13)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"exposure": "size"},
        {"weights": "w", "offset": "z"},
        {"groups": "unit", "exposure": "size"},
        {"groups": "year", "weights": "w"},
        {"cov_type": "HC1"},
    ],
)
def test_table_and_coefficients_are_those_with_dummies(options):
    data = panel()
    ours = absorbed(data, **options)
    dense = with_dummies(data, **options)
    assert_allclose(ours.table, dense.table, rtol=1e-6)
    assert_allclose(ours.coefficient("x"), dense.coefficient("x"), rtol=1e-5)
    assert_allclose(ours.best.bse, dense.best.bse[ours.best.params.index], rtol=1e-5)
    assert_allclose(ours.predict(data.head()), dense.predict(data.head()), rtol=1e-7)


def test_every_public_member_of_best_is_that_with_dummies_or_refuses():
    data = panel()
    best = absorbed(data, ["y ~ x + z"], exposure="size", cov_type="nonrobust").best
    dense = refit("y ~ x + z" + DUMMIES, data, exposure=data["size"])
    best = pickle.loads(pickle.dumps(best))
    for name in ["params", "bse", "tvalues", "pvalues"]:
        assert_allclose(getattr(best, name), getattr(dense, name)[["x", "z"]], rtol=1e-5)
    figures = """aic bic_llf deviance df_model df_resid fittedvalues llf llnull mu nobs null
        null_deviance pearson_chi2 resid_deviance resid_pearson resid_response resid_working"""
    for name in figures.split():
        assert_allclose(getattr(best, name), getattr(dense, name), 1e-6, 1e-7, err_msg=name)
    for name in ["predict", "pseudo_rsquared", "get_hat_matrix_diag"]:
        assert_allclose(getattr(best, name)(), getattr(dense, name)(), rtol=1e-6, err_msg=name)
    new = data.head()
    assert_allclose(best.predict(new), dense.predict(new))
    assert_allclose(best.predict(new, exposure=new.w), dense.predict(new, exposure=new.w))
    assert_allclose(best.get_distribution(new).mean(), dense.predict(new))
    assert_allclose(best.t_test("x = z").tvalue, dense.t_test("x = z").tvalue, rtol=1e-6)
    assert_allclose(best.fixed_effects["year"].iloc[1:], dense.params.filter(like="year"))
    assert best.fixed_effects["unit"].iloc[0] == pytest.approx(dense.params["Intercept"])
    assert "unit and year are absorbed" in str(best.summary()).replace(", year", " and year")
    for name in ["get_prediction", "get_margeff", "get_influence", "score_test"]:
        with pytest.raises(ValueError, match="dummies of the absorbed effects"):
            getattr(best, name)()
    with pytest.raises(ValueError, match="fitted by its selection"):
        best.model.fit()


def test_levels_without_counts_are_named_and_change_no_other_estimate():
    data = panel()
    data["y"] *= np.random.default_rng(1).integers(1, 4, len(data))  # overdispersed
    is_empty = data.unit.isin([0, 7]) | (data.year == 0)
    data.loc[is_empty, "y"] = 0
    selection = absorbed(data, ["y ~ x + z"])
    dense = refit("y ~ x + z" + DUMMIES, data[~is_empty])
    notes = " ".join(selection.notes)
    assert "2 levels of unit (0" in notes
    assert "1 level of year (0)" in notes
    assert_allclose(selection.best.params, dense.params[["x", "z"]], rtol=1e-8)
    assert_allclose(selection.best.bse, absorbed(data[~is_empty], ["y ~ x + z"]).best.bse, 1e-6)

    row = selection.table.iloc[0]
    assert row.deviance == pytest.approx(dense.deviance)
    dispersion = row.optimism * len(data) / (2 * row.n_params)
    assert dispersion == pytest.approx(dense.pearson_chi2 / dense.df_resid)
    effects = selection.best.fixed_effects
    assert np.isneginf(effects["unit"][[0, 7]]).all()
    assert_allclose(effects["year"], [-np.inf, 0, *dense.params.filter(like="year")], atol=1e-8)
    assert selection.predict(data[is_empty]).max() < 1e-9


def test_separation_by_a_regressor_is_named():
    data = panel().assign(closed=lambda rows: 1.0 * (rows.z > 1.3))
    data.loc[data.closed == 1, "y"] = 0
    selection = absorbed(data, ["y ~ x + closed"])
    assert "Separation: closed" in " ".join(selection.notes)
    dense = refit("y ~ x" + DUMMIES, data[data.closed == 0])
    assert selection.best.params["x"] == pytest.approx(dense.params["x"])


def test_trends_and_swallowed_regressors():
    data = panel().assign(region=lambda rows: rows.unit % 2)
    options = {"family": "poisson", "absorb": ["unit", "C(unit):year"]}
    with pytest.warns(RuntimeWarning, match="swallow region"):
        best = ic.compare(["y ~ x + region"], data, **options).best
    dense = refit("y ~ x + C(unit) * year", data)
    assert_allclose(best.params, dense.params[["x"]])
    assert_allclose(best.predict(data), dense.fittedvalues)


def test_unconnected_levels_are_not_predicted():
    data = panel().query("(unit < 7) == (year < 4)")
    selection = absorbed(data, ["y ~ x"])
    new = pd.DataFrame({"x": 0.0, "unit": [1, 1], "year": [2, 6]})
    for predict in (selection.predict, selection.best.predict):
        with pytest.warns(RuntimeWarning, match="do not determine"):
            assert predict(new).isna().tolist() == [False, True]


def test_inference_and_folds_are_those_with_dummies():
    data = panel()
    options = {"exposure": "size", "groups": "unit"}
    ours = absorbed(data, **options)
    dense = with_dummies(data, **options)
    for call in (lambda s: s.effect("x"), lambda s: s.slopes("x")):
        assert call(ours).coef == pytest.approx(call(dense).coef)
    assert ours.effect("x").std_err == pytest.approx(dense.effect("x").std_err, rel=1e-4)
    assert_allclose(ours.reference.params, dense.reference.params[ours.reference.params.index])
    folds = ours.cross_validate(5, rng=0)
    assert folds.error == pytest.approx(dense.cross_validate(5, rng=0).error)


@pytest.mark.parametrize("method", ["exhaustive", "forward"])
def test_terms_are_chosen_as_with_dummies(method):
    data = panel()
    options = {"family": "poisson", "criterion": "bic", "method": method, "exposure": "size"}
    ours = ic.select_terms("y ~ x * z + w", data, absorb=["unit", "year"], **options)
    dense = ic.select_terms("y ~ x * z + w" + DUMMIES, data, keep=["C(unit)", "C(year)"], **options)
    assert_allclose(ours.table, dense.table, rtol=1e-6)
    assert list(ours.best.params.index) == ["x", "z"]


def test_a_large_factor_is_absorbed_unasked():
    data = panel(n_units=1200, n_years=4, level=-1)
    unasked = ic.compare(["y ~ x + z + C(unit)"], data, family="poisson", exposure="size")
    assert list(unasked.best.params.index) == ["x", "z"]
    assert_allclose(unasked.best.params, [0.4, -0.3], atol=0.05)
    totals = unasked.best.fittedvalues.groupby(data.unit).sum()
    assert_allclose(totals, data.groupby("unit").y.sum(), atol=1e-6)


@pytest.mark.parametrize(
    ("family", "reason"),
    [("logit", "binary response or a share: few rows for each effect"), ("gamma", "'poisson'")],
)
def test_other_families_say_why_they_do_not_absorb(family, reason):
    with pytest.raises(ValueError, match=reason):
        ic.compare(["y ~ x"], panel(), family=family, absorb="unit")


@pytest.mark.parametrize("absorb", [None, "year"])
def test_one_step_for_many_groups_is_near_the_refits(monkeypatch, absorb):
    data = panel(n_units=150, n_years=5)
    options = {"family": "poisson", "groups": "unit", "absorb": absorb}
    stepped = ic.compare(FORMULAS, data, **options).table.group_cv
    monkeypatch.setattr("sm_infocrit.likelihoods.glm_fits._FEWEST_REFITS", 150)
    exact = ic.compare(FORMULAS, data, **options).table.group_cv
    assert not np.array_equal(stepped, exact)
    assert_allclose(stepped, exact, rtol=1e-4)


@pytest.mark.parametrize("options", [{}, {"exposure": "size", "weights": "w"}])
@pytest.mark.parametrize("has_empty_level", [False, True])
def test_the_criteria_of_best_are_those_with_dummies(options, has_empty_level):
    data = panel()
    if has_empty_level:
        data.loc[data.unit == 3, "y"] = 0
    best = absorbed(data, ["y ~ x + z"], **options).best
    dense = with_dummies(data, ["y ~ x + z"], **options).best
    assert_allclose(ic.criteria(best), ic.criteria(dense), rtol=1e-5)
    assert_allclose(best.cp, dense.cp, rtol=1e-6)
    with pytest.raises(ValueError, match="Pass the formulas and the data"):
        ic.compare([best, dense])
