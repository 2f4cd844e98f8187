"""Absorbed effects against the same model with dummies."""

import pickle
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal
from statsmodels.regression.linear_model import RegressionResults
from statsmodels.stats.outliers_influence import OLSInfluence
from statsmodels.stats.sandwich_covariance import cov_cluster

import sm_infocrit as ic
from sm_infocrit.linalg import leave_group_out, triangle
from tests.reference import assert_row_is_refit, jackknife, refit

EFFECTS = {
    "unit": "unit",
    "unit + C(year)": ["unit", "year"],
    "unit + C(year) + g": ["unit", "year", "g"],
    "unit + unit:I(year - 2005)": ["unit", "unit:year"],
    "unit + region:I(year - 2005)": ["unit", "region:I(year + 1e6)"],
}


@pytest.fixture
def unbalanced(panel):
    panel["region"] = np.repeat(list("nse"), 40)
    return panel.sample(frac=0.85, random_state=0)


@pytest.mark.parametrize("dummies", EFFECTS)
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("groups", ["unit", "block"])
def test_table_is_that_with_dummies(unbalanced, dummies, weights, groups):
    data = unbalanced.assign(block=np.arange(102) % 6)
    options = {"absorb": EFFECTS[dummies], "weights": weights, "groups": groups}
    selection = ic.select_degree("y ~ z + poly(x, d)", data, degrees=[1, 3], **options)
    for degree, row in selection.table.iterrows():
        fit = refit(f"y ~ z + poly(x, {degree}) + {dummies}", data, weights)
        assert_row_is_refit(row, fit, data[groups])
        assert_allclose(
            selection.coefficient("z").loc[degree], [fit.params.z, jackknife(fit, data[groups]).z]
        )


@pytest.mark.parametrize("dummies", EFFECTS)
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "HC3"])
def test_best_is_that_with_dummies(unbalanced, panel, dummies, weights, cov_type):
    selection = ic.compare(
        ["y ~ z + x"], unbalanced, absorb=EFFECTS[dummies], weights=weights, cov_type=cov_type
    )
    fit = refit(f"y ~ z + x + {dummies}", unbalanced, weights, cov_type=cov_type)
    for best in (selection.best, pickle.loads(pickle.dumps(selection.best))):
        assert best.params.index.tolist() == ["z", "x"]
        for name in (
            "df_resid",
            "df_model",
            "aic",
            "bic",
            "cp",
            "rsquared",
            "rsquared_adj",
            "resid",
            "fittedvalues",
        ):
            assert_allclose(getattr(best, name), getattr(fit, name), err_msg=name)
        assert_allclose(best.conf_int(), fit.conf_int().loc[["z", "x"]])
        assert_allclose(best.predict(panel), fit.predict(panel))
        assert "Regression Results" in str(best.summary())
    if cov_type == "nonrobust":
        assert_allclose(
            selection.best.get_prediction(panel).conf_int(), fit.get_prediction(panel).conf_int()
        )


def test_effects_add_up_to_the_prediction(unbalanced):
    best = ic.compare(["y ~ z"], unbalanced, absorb=["unit", "year"]).best
    parts = [unbalanced[name].map(effects) for name, effects in best.fixed_effects.items()]
    assert_allclose(
        sum(parts) + best.params.z * unbalanced.z,
        refit("y ~ z + unit + C(year)", unbalanced).fittedvalues,
    )


def test_effects_nested_in_clusters_are_not_counted(unbalanced):
    best = ic.compare(
        ["y ~ z + x"], unbalanced, absorb=["unit", "year"], groups="unit", cov_type="cluster"
    ).best
    options = {
        "cov_type": "cluster",
        "cov_kwds": {"groups": pd.factorize(unbalanced.unit)[0], "use_correction": False},
    }
    plain = refit("y ~ z + x + unit + C(year)", unbalanced, **options).bse[["z", "x"]]
    assert_allclose(best.bse, plain * np.sqrt(12 / 11 * 101 / (102 - 2 - 10)))


def test_a_swallowed_regressor_is_named(panel):
    selection = ic.compare(
        ["y ~ z + size"], panel.assign(size=np.arange(120) // 10 * 0.1), absorb="unit"
    )
    with pytest.warns(RuntimeWarning, match="swallow size"):
        assert_allclose(selection.best.params, [refit("y ~ z + unit", panel).params.z])


def test_a_large_factor_is_absorbed_unasked_and_a_small_one_is_not():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(18_000, 2)), columns=["x", "y"]).assign(
        unit=np.arange(18_000) % 6000
    )
    best, within = (
        ic.compare(["y ~ x + C(unit)"], data).best,
        data - data.groupby("unit").transform("mean"),
    )
    assert_allclose(best.params, [within.x @ within.y / (within.x @ within.x)])
    assert best.df_resid == 18_000 - 6001
    assert len(ic.compare(["y ~ x + C(unit % 50)"], data).best.params) == 51


@pytest.mark.parametrize("options", [{"family": "gamma"}, {"errors": "ar1"}])
def test_other_likelihoods_say_what_to_write(panel, options):
    with pytest.raises(ValueError, match="the factor in the formula"):
        ic.compare(["y ~ x"], panel, absorb="unit", **options)


def test_trends_of_many_units_are_absorbed_however_the_unit_is_spelt():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 6000, 4))
    data = {
        "x": x.ravel(),
        "y": y.ravel(),
        "unit": np.repeat(np.arange(6000), 4),
        "year": np.tile(range(2000, 2004), 6000),
    }
    best = ic.compare(["y ~ x"], data, absorb=["unit", "C(unit, Treatment):year"]).best
    x, y = signal.detrend(x).ravel(), signal.detrend(y).ravel()
    assert_allclose([best.params.x, best.df_resid], [x @ y / (x @ x), 11_999])


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
def test_every_inherited_figure_is_that_with_dummies_or_is_refused(unbalanced, weights, cov_type):
    options = {"absorb": ["unit", "year"], "weights": weights, "cov_type": cov_type}
    best = ic.compare(["y ~ z + x"], unbalanced, **options).best
    fit = refit("y ~ z + x + unit + C(year)", unbalanced, weights, cov_type=cov_type)
    refused = set()
    for name in dir(RegressionResults):
        if name.startswith("_") or callable(getattr(fit, name)):
            continue
        expected = np.asarray(getattr(fit, name))
        if expected.shape == fit.params.shape:
            expected = expected[-2:]
        elif expected.ndim == 2:
            expected = expected[-2:, -2:]
        if hasattr(best, name):
            assert_allclose(getattr(best, name), expected, err_msg=name)
        else:
            refused.add(name)
            with pytest.raises(AttributeError, match="cov_type"):
                getattr(best, name)
    robust = set() if cov_type == "nonrobust" else {"fvalue", "f_pvalue"}
    assert refused == {"eigenvals", "condition_number"} | robust


def test_inherited_tests_are_those_with_dummies(unbalanced):
    selection = ic.compare(["y ~ z", "y ~ z + x"], unbalanced, absorb="unit")
    small, large = (selection.fit(label) for label in selection.table.index)
    fit = refit("y ~ z + x + unit", unbalanced)
    pooled = refit("y ~ z", unbalanced)
    for ours, theirs in ((small, refit("y ~ z + unit", unbalanced)), (pooled, pooled)):
        assert_allclose(large.compare_f_test(ours), fit.compare_f_test(theirs))
        assert_allclose(large.compare_lr_test(ours), fit.compare_lr_test(theirs))
    for cov_type in ("HC0", "HC1", "HC2", "HC3"):
        expected = fit.get_robustcov_results(cov_type).bse[-2:]
        assert_allclose(large.get_robustcov_results(cov_type).bse, expected)


def test_influence_is_that_with_dummies(unbalanced):
    data = unbalanced.assign(z=unbalanced.z.mask(unbalanced.x > 3.8))
    best = ic.compare(["y ~ z + x"], data, absorb=["unit", "year"]).best
    fit = refit("y ~ z + x + unit + C(year)", data)
    found = best.get_influence().summary_frame()
    assert_allclose(found, fit.get_influence().summary_frame()[found.columns])
    assert_allclose(best.get_influence().cov_ratio, fit.get_influence().cov_ratio)
    pd.testing.assert_frame_equal(best.outlier_test(), fit.outlier_test())


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: fit.get_robustcov_results("cluster", groups=np.arange(120) % 7),
        lambda fit: fit.get_robustcov_results("HAC", maxlags=2),
        lambda fit: cov_cluster(fit, np.arange(120) % 7),
        lambda fit: OLSInfluence(fit).cooks_distance,
        lambda fit: OLSInfluence(fit).dfbetas,
        lambda fit: fit.compare_lm_test(fit),
        lambda fit: fit.get_robustcov_results("HC1").get_prediction(),
    ],
)
def test_what_needs_the_dummies_is_refused(panel, call):
    with pytest.raises((ValueError, AttributeError), match="cov_type"):
        call(ic.compare(["y ~ z + x"], panel, absorb="unit").best)


def test_a_robust_summary_says_that_its_f_tests_the_regressors(unbalanced):
    best = ic.compare(["y ~ z + x"], unbalanced, absorb="unit", cov_type="HC1").best
    test = refit("y ~ z + x + unit", unbalanced, cov_type="HC1").f_test("z = 0, x = 0")
    for summary in (str(best.summary()), str(best.summary2())):
        assert f"{float(test.fvalue):#.4g}" in summary
        assert "tests the regressors shown" in summary


@pytest.mark.parametrize(
    ("effects", "options"),
    [
        ("unit + C(year)", {"groups": "unit"}),
        ("unit + C(year)", {"groups": "unit", "family": "gamma"}),
        ("unit:year", {"groups": "unit"}),
        ("own_trend", {"groups": "unit"}),
        ("C(mostly_single)", {"criterion": "loocv"}),
        ("C(mostly_single)", {"weights": "w"}),
    ],
)
def test_no_model_wins_by_forfeit(panel, effects, options):
    data = panel.assign(
        own_trend=(panel.unit == "u03") * (panel.year - 2000),
        mostly_single=np.minimum(np.arange(120), 70),
    )
    models = {"pooled": "y ~ x", "effects": f"y ~ x + {effects}"}
    with pytest.raises(ValueError, match=r"no value for 'effects'.*absorb="):
        ic.compare(models, data, **options)
    table = ic.compare(models, data, **options | {"criterion": "bic"}).table
    assert table.bic.notna().all()


def test_a_degree_too_high_for_the_groups_loses_without_an_error(panel):
    data = panel.assign(block=np.arange(120) // 30)
    selection = ic.select_degree("y ~ poly(block, d)", data, degrees=range(4), groups="block")
    assert selection.table.group_cv.isna().tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    ("formula", "is_shared"),
    [
        ("y ~ z + poly(x, d)", True),
        ("y ~ z * poly(x, d)", True),
        ("y ~ z + poly(x + 1000, d, raw=True)", False),  # would lose its digits
    ],
)
def test_later_calls_reuse_the_tables_work_and_give_the_same_numbers(
    monkeypatch, formula, is_shared
):
    rng = np.random.default_rng(0)
    unit, year = np.divmod(np.arange(3000), 6)
    x, z = rng.normal(size=(2, 3000))
    data = pd.DataFrame({"unit": unit, "year": year, "x": x, "z": z, "w": 1 + unit % 3})
    data["y"] = rng.normal(x**2 + z + unit % 5 + year)
    options = {"degrees": [1, 2], "absorb": ["unit", "year"], "groups": "unit", "weights": "w"}

    def figures():
        selection = ic.select_degree(formula, data, **options)
        best = selection.best
        return [best.params, best.bse, best.predict(data), selection.coefficient("z")]

    with monkeypatch.context() as unshared:
        unshared.setattr(leave_group_out, "_MOST_KEPT_ENTRIES", 0)
        expected = figures()

    monkeypatch.setattr(triangle, "LEAST_SHARED_ROWS", 0)
    with (
        mock.patch.object(
            triangle.Rows, "_absorb", autospec=True, side_effect=triangle.Rows._absorb
        ) as projections,
        mock.patch.object(
            leave_group_out, "_pass_over_groups", wraps=leave_group_out._pass_over_groups
        ) as passes,
    ):
        found = figures()
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11)
    assert (projections.call_count == 1) == is_shared
    if is_shared:
        assert passes.call_count == 1
