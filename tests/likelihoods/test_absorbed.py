"""Absorbed effects against the same model with dummies."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import sm_infocrit as ic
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
