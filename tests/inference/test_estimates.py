"""Which rows an average is over, and what can be done with an `Effect`."""

import pickle

import maketables
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import sm_infocrit as ic


@pytest.fixture
def trial(panel):
    return panel.assign(t=1 * (panel.z + panel.x > 2.5))


@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize("where", [None, "name", "series", "array"])
def test_an_average_follows_the_weights_and_the_rows_flagged(trial, where, weighted):
    trial.loc[3, "y"] = np.nan
    is_treated = trial.t == 1
    flags = {None: None, "name": "t", "series": is_treated[::-1], "array": is_treated.to_numpy()}
    selection = ic.select_terms("y ~ t * x", trial, weights="w", cov_type="HC1")
    fit = smf.wls("y ~ t * x", trial, weights=trial.w).fit(cov_type="HC1")
    weights = trial.y.notna() * (is_treated if where else 1) * (trial.w if weighted else 1)
    expected = fit.t_test([0, 1, 0, np.average(trial.x, weights=weights)])
    options = {"where": flags[where], "weighted": weighted}
    for found in (
        selection.slopes("t", **options),
        selection.contrast({"t": 1}, {"t": 0}, **options),
    ):
        assert_allclose([found.coef, found.std_err], [expected.effect.item(), expected.sd.item()])


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("x", "True or False"),
        ([False] * 120, "nothing to average"),
        ([True] * 7, "length 7"),
        (pd.array([None, True] * 60, "boolean"), "True or False"),
    ],
)
def test_bad_flags_are_refused(trial, where, message):
    with pytest.raises(ValueError, match=message):
        ic.compare(["y ~ t * x"], trial).slopes("t", where=where)


def test_slopes_of_successes_and_failures_are_those_of_the_trials():
    doses = pd.DataFrame({"dose": np.arange(5.0), "s": [9, 17, 12, 7, 4], "f": [491, 83, 18, 3, 1]})
    people = pd.DataFrame({"dose": [*doses.dose.repeat(doses.s), *doses.dose.repeat(doses.f)]})
    people["y"] = 1 * (people.index < doses.s.sum())
    expected = smf.logit("y ~ dose", people).fit(disp=0).get_margeff().margeff
    selection = ic.compare(["s + f ~ dose"], doses, family="binomial")
    assert_allclose(
        [selection.slopes().coef, selection.slopes(weighted=False).coef], expected[0], rtol=1e-5
    )


@pytest.mark.parametrize("by_name", [True, False])
def test_an_exposure_of_one_gives_a_difference_in_rates(trial, by_name):
    trial["y"] = np.random.default_rng(0).poisson(trial.w * (2 + trial.t))
    selection = ic.compare(
        ["y ~ t"],
        trial,
        family="poisson",
        exposure="w" if by_name else trial.w.to_numpy(),
        cov_type="nonrobust",
    )
    name = "w" if by_name else "exposure"
    found = selection.contrast({"t": 1, name: 1}, {"t": 0, name: 1})
    totals = trial.groupby("t")[["y", "w"]].sum()
    expected = [np.diff(totals.y / totals.w).item(), np.sqrt(np.sum(totals.y / totals.w**2))]
    assert_allclose([found.coef, found.std_err], expected, rtol=1e-6)
    with pytest.raises(ValueError, match="negative"):
        selection.contrast({name: -1}, {name: 1})


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_a_slope_of_counts_has_the_variance_of_the_absorbed_effects(panel, cov_type):
    rng = np.random.default_rng(0)
    panel["y"] = rng.poisson(np.exp(1 + panel.z) * rng.gamma(3, 1 / 3, 120))
    found = ic.compare(
        ["y ~ z"], panel, family="poisson", absorb="unit", cov_type=cov_type
    ).slopes()
    expected = smf.poisson("y ~ unit + z", panel).fit(disp=0, cov_type=cov_type).get_margeff()
    # The robust variance of the effects is corrected for their number, and statsmodels' is not.
    assert_allclose(
        found.std_err, expected.margeff_se[-1], rtol=0.05 if cov_type == "HC0" else 1e-4
    )


def test_a_slope_beside_lags_of_the_response_says_that_it_is_not_the_long_run(panel):
    selection = ic.compare(["y ~ lags(y, 1) + z"], panel, groups="unit", time="year")
    assert any("long-run" in note for note in selection.slopes().notes)


def test_the_covariance_and_the_delta_method_are_those_of_a_plain_fit(panel):
    effect = ic.select_terms("y ~ x + z + g", panel, cov_type="HC3").effect(["x", "z"])
    fit = smf.ols("y ~ x + z + g", panel).fit(cov_type="HC3")
    covariance = fit.cov_params().loc[["x", "z"], ["x", "z"]]
    assert_allclose(effect.cov, covariance)

    def ratio(b):
        return b["x"] / b["z"]

    found = pickle.loads(pickle.dumps(effect)).transform(ratio)
    gradient = np.array([1, -ratio(fit.params)]) / fit.params["z"]
    assert_allclose(
        [found.coef, found.std_err**2],
        [ratio(fit.params), gradient @ covariance @ gradient],
        rtol=1e-6,
    )
    assert found.table.index.tolist() == ["ratio"]


@pytest.mark.parametrize("options", [{}, {"groups": "unit"}, {"absorb": "unit"}], ids=str)
def test_a_difference_of_slopes_is_the_interaction_with_its_degrees_of_freedom(trial, options):
    selection = ic.compare(["y ~ t * z"], trial, **options)
    slopes = selection.slopes("z", at={"t": [0, 1]})
    assert_allclose(
        slopes.transform(lambda b: b[1] - b[0]).table, selection.effect("t:z").table, rtol=1e-5
    )
    assert_allclose(
        slopes.transform(lambda b: b).transform(lambda b: b).table, slopes.table, rtol=1e-5
    )


def test_smoothed_and_plain_slopes_have_the_correlation_of_their_errors():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(size=200)})
    data["t"] = 1 * (data.x + rng.normal(0, 0.3, 200) > 0.5)
    found = [
        ic.select_degree("y ~ t + ns(x, d)", data.assign(y=rng.normal(data.x))).slopes()
        for _ in range(60)
    ]
    assert_allclose(np.diag(found[0].cov), found[0].std_err ** 2)
    stated = np.mean([slopes.cov.iloc[0, 1] / slopes.std_err.prod() for slopes in found])
    assert stated < -0.2
    assert_allclose(
        stated, np.corrcoef([slopes.coef for slopes in found], rowvar=False)[0, 1], atol=0.2
    )


def test_an_estimate_that_is_missing_spoils_only_what_uses_it(panel):
    with pytest.warns(RuntimeWarning, match="cannot tell"):
        effect = ic.compare(["y ~ x + z + I(2 * z)"], panel).effect(["x", "z"])
    doubled = effect.transform(lambda b: 2 * b).table
    assert_allclose(doubled.std_err, [2 * effect.std_err["x"], np.nan])
    assert effect.cov.isna().to_numpy().tolist() == [[False, True], [True, True]]
    with pytest.raises(TypeError, match="a number or a Series"):
        effect.transform(list)


def test_double_selection_can_be_asked_for():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 20))).add_prefix("x")
    data["d"] = rng.normal(data.x1)
    data["y"] = rng.normal(data.d + data.x2)
    effect = ic.select_terms("y ~ .", data, criterion="bic").effect("d", method="double_selection")
    fit = smf.ols(effect.formula, data).fit(cov_type="HC2")
    assert effect.method == "double selection"
    assert {"x1", "x2"} < set(fit.params.index)
    assert len(fit.params) < 12
    assert_allclose([effect.coef, effect.std_err], [fit.params["d"], fit.bse["d"]])


def test_maketables_reads_the_estimates_the_rows_and_the_absorbed_effects(panel):
    effects = [
        ic.compare(["y ~ x + z"], panel, absorb=absorb, groups="unit").effect(["x", "z"])
        for absorb in (None, ["unit", "year"])
    ]
    table = maketables.ETable(effects).df.droplevel(0)
    fit = smf.ols("y ~ x + z + unit + C(year)", panel).fit()
    assert table.loc["z"].iloc[1].startswith(f"{fit.params['z']:.3f}")
    assert f"({effects[1].std_err['z']:.3f})" in table.loc["z"].iloc[1]
    assert table.loc["year"].tolist() == ["-", "x"]
    assert table.loc["Observations"].tolist() == ["120", "120"]
