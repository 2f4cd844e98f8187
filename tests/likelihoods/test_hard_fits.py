"""Families where separation, leverage or a certain outcome would spoil a plain computation."""

import itertools

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special

import sm_infocrit as ic

POISSON = sm.families.Poisson()


def test_two_absorbed_factors_that_separate_together_give_the_fit_of_the_other_rows():
    """Workers 0 to 3 also visit the firms of the other block, and never have a count there."""
    cells = [(i, j) for i in range(8) for j in range(8) if i < 4 or j >= 4]
    data = pd.DataFrame(cells * 3, columns=["worker", "firm"])
    rng = np.random.default_rng(0)
    is_home = (data.worker < 4) == (data.firm < 4)
    data["x"] = rng.normal(size=len(data))
    data["y"] = rng.poisson(np.exp(2 + 0.3 * data.x)) * is_home
    selection = ic.compare(["y ~ x"], data, family="poisson", absorb=["worker", "firm"])
    home = smf.glm("y ~ x + C(worker) + C(firm)", data[is_home], family=POISSON).fit()
    assert_allclose(selection.best.params["x"], home.params["x"], rtol=1e-6)
    assert_allclose(selection.table.deviance.item(), home.deviance, rtol=1e-6)
    assert_allclose(selection.slopes().coef, home.params["x"] * data.y.mean(), rtol=1e-5)


def test_units_without_counts_are_no_clusters(panel):
    panel["y"] = np.random.default_rng(0).poisson(np.exp(1 + panel.z / 2)) * (panel.unit > "u03")
    whole, counted = (
        ic.compare(["y ~ z"], rows, family="poisson", absorb="unit", groups="unit").best
        for rows in (panel, panel[panel.unit > "u03"])
    )
    assert_allclose(whole.conf_int(), counted.conf_int(), rtol=1e-5)


def test_a_band_of_counts_with_effects_is_in_the_units_of_the_response(panel):
    def band(unit):
        data = panel.assign(y=panel.y * unit)
        selection = ic.compare(
            ["y ~ poly(x, 2)"], data, family="poisson", absorb="g", groups="unit"
        )
        return selection.plot_fit().axes[0].collections[1].get_paths()[0].vertices[:, 1] / unit

    assert_allclose(band(1e9), band(1), rtol=1e-4)


@pytest.mark.parametrize("far", [-800, 60])
def test_a_row_whose_outcome_is_certain_adds_nothing_to_a_slope(far):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=199)})
    data["y"] = rng.binomial(1, special.expit(data.x))
    expected = smf.logit("y ~ x", data).fit(disp=0).get_margeff()
    data.loc[199] = [far, int(far > 0)]
    found = ic.compare(["y ~ x"], data, family="binomial", cov_type="nonrobust").slopes()
    assert_allclose(
        [found.coef, found.std_err],
        199 / 200 * np.append(expected.margeff, expected.margeff_se),
        rtol=1e-4,
    )


def refits(y, x, groups):
    for group in np.unique(groups):
        yield sm.GLM(y[groups != group], x[groups != group], POISSON).fit().params


def test_loocv_at_high_leverage_is_that_of_refits():
    rng = np.random.default_rng(1)
    flows = pd.DataFrame(itertools.permutations(range(7), 2), columns=["a", "b"])
    sizes = 2 * rng.normal(size=7)
    y = np.exp(5 + sizes[flows.a] + sizes[flows.b] + rng.normal(size=42))
    x = np.asarray(patsy.dmatrix("C(a) + C(b)", flows))
    means = np.exp((x * list(refits(y, x, np.arange(42)))).sum(axis=1))
    table = ic.compare(["y ~ C(a) + C(b)"], flows.assign(y=y), family="poisson").table
    assert_allclose(table.loocv.item(), POISSON.deviance(y, means) / 42, rtol=0.01)


def test_the_jackknife_with_an_influential_group_is_that_of_refits():
    rng = np.random.default_rng(2)
    groups = np.arange(120) // 10
    x = rng.normal(size=120) * np.where(groups == 0, 4, 1)
    y = rng.poisson(np.exp(1 + np.where(groups == 0, 0.6, 0.1) * x))
    fit = ic.compare(["y ~ x"], {"x": x, "y": y}, family="poisson", groups=groups).best
    changes = np.array(list(refits(y, sm.add_constant(x), groups))) - fit.params.to_numpy()
    assert_allclose(fit.bse, np.sqrt(11 / 12 * np.square(changes).sum(axis=0)), rtol=1e-4)
