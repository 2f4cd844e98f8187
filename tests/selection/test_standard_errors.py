import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import sm_infocrit as ic
from tests.reference import jackknife, refit

FORMULA = "y ~ poly(x, 2) + z + g"


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("cov_type", "keywords"),
    [
        *((name, {}) for name in ("nonrobust", "HC0", "HC1", "HC2", "HC3")),
        ("fixed scale", {"scale": 2.0}),
        ("cluster", {"groups": "unit", "use_correction": False}),
        ("HAC", {"maxlags": 3, "use_correction": True}),
        ("HAC", {"maxlags": 2, "kernel": "uniform"}),
        ("hac-panel", {"maxlags": 2, "groups": "unit"}),
        ("hac-panel", {"maxlags": 2, "time": "year", "use_correction": "cluster"}),
        ("hac-groupsum", {"maxlags": 2, "time": "year"}),
    ],
)
def test_every_cov_type_is_statsmodels_own(panel, weights, cov_type, keywords):
    selection = ic.compare([FORMULA], panel, weights=weights, cov_type=cov_type, cov_kwds=keywords)
    codes = {
        key: pd.factorize(panel[keywords[key]])[0] for key in keywords.keys() & {"groups", "time"}
    }
    expected = refit(
        FORMULA,
        panel,
        weights,
        cov_type=cov_type,
        cov_kwds=keywords | codes,
        use_t=selection.best.use_t,
    )
    assert_allclose(selection.best.cov_params(), expected.cov_params(), rtol=1e-8, atol=1e-14)
    assert_allclose(selection.best.conf_int(), expected.conf_int())
    assert_allclose(selection.coefficient("z").std_err, expected.bse.z)
    assert "Standard Errors" in str(selection.best.summary())


@pytest.mark.parametrize("formula", [FORMULA, FORMULA + " + unit", FORMULA + " + C(year)"])
def test_groups_give_the_jackknife_with_t(panel, formula):
    data = panel.sample(frac=0.8, random_state=1)
    best, expected = (
        ic.compare([formula], data, groups="unit", weights="w").best,
        refit(formula, data, "w"),
    )
    error = jackknife(expected, data.unit).z
    assert_allclose(
        best.conf_int().loc["z"], expected.params.z + stats.t.ppf([0.025, 0.975], 11) * error
    )
    assert ic.compare([formula], data, groups="unit", cov_type="cluster").best.use_t


@pytest.mark.parametrize(("n_groups", "n_treated"), [(5, 2), (15, 3), (12, 1)])
def test_intervals_cover_with_few_unequal_groups(n_groups, n_treated):
    rng, covered = np.random.default_rng(0), []
    groups = np.repeat(np.arange(n_groups), np.geomspace(4, 60, n_groups).astype(int))
    for _ in range(300):
        treated = np.isin(groups, rng.choice(n_groups, n_treated, replace=False)) * 1.0
        y = rng.normal(size=n_groups)[groups] + rng.normal(size=len(groups))
        low, high = (
            ic.compare(["y ~ treated"], {"treated": treated, "y": y}, groups=groups)
            .best.conf_int()
            .iloc[1]
        )
        covered.append(low < 0 < high)
    assert np.mean(covered) > 0.9


def long_run_errors(fit, units, times, maxlags):
    """Newey and West's, from the n by n matrix of weights."""
    scores = fit.model.pinv_wexog * fit.wresid.to_numpy()
    weights = np.maximum(
        1 - np.abs(np.subtract.outer(times, times)) / (maxlags + 1), 0
    ) * np.equal.outer(units, units)
    return np.sqrt(np.diag(scores @ weights @ scores.T))


@pytest.mark.parametrize(
    ("cov_type", "options", "keywords"),
    [
        ("hac-panel", {"groups": "unit"}, {"time": "year"}),
        ("hac-panel", {}, {"time": "text", "groups": "unit"}),
        ("HAC", {"groups": "unit"}, {"time": "year"}),
        ("hac-groupsum", {}, {"time": "text"}),
    ],
)
def test_serial_errors_follow_unit_and_time_and_keep_gaps(panel, cov_type, options, keywords):
    data = (
        panel.assign(text=(panel.year - 1995).astype(str))
        .query("year != 2004")
        .sample(frac=0.9, random_state=0)
    )
    keywords = {"maxlags": 2, "use_correction": False, **keywords}
    found = ic.compare([FORMULA], data, cov_type=cov_type, cov_kwds=keywords, **options).best.bse
    units = pd.factorize(data.unit)[0] * (cov_type != "hac-groupsum")
    assert_allclose(found, long_run_errors(refit(FORMULA, data), units, data.year.to_numpy(), 2))


def test_hac_follows_an_index_of_dates(panel):
    dated = panel.set_axis(pd.date_range("2001", periods=120, freq="MS"))
    found = ic.compare(
        [FORMULA],
        dated.sample(frac=1, random_state=0),
        criterion="cp",
        cov_type="HAC",
        cov_kwds={"maxlags": 3},
    )
    assert_allclose(
        found.best.bse, refit(FORMULA, panel, cov_type="HAC", cov_kwds={"maxlags": 3}).bse
    )


def test_panel_whose_units_are_unknown_is_refused(panel):
    with pytest.raises(ValueError, match="groups="):
        ic.compare(
            [FORMULA],
            panel.sample(frac=1, random_state=0),
            cov_type="hac-panel",
            cov_kwds={"time": "year", "maxlags": 1},
        )
    with pytest.raises(ValueError, match="not maxlag"):
        ic.compare([FORMULA], panel, cov_type="HAC", cov_kwds={"maxlag": 1})


@pytest.mark.parametrize("cov_type", [None, "cluster"])
def test_as_many_columns_as_rows_leave_no_errors(curve, cov_type):
    selection = ic.select_degree(
        "y ~ poly(x, d)", curve[:6], degrees=[1, 5], groups=[0, 1, 2] * 2, cov_type=cov_type
    )
    assert selection.fit(5).bse.isna().all()


@pytest.mark.parametrize("cov_type", [None, "cluster"])
def test_units_of_one_row_change_no_error(panel, cov_type):
    singletons = panel[:40].assign(unit=[f"s{j}" for j in range(40)])
    options = {"absorb": "unit", "groups": "unit", "cov_type": cov_type}
    with_them = ic.compare(["y ~ z"], pd.concat([panel, singletons]), **options)
    without = ic.compare(["y ~ z"], panel, **options)
    assert_allclose(with_them.best.conf_int(), without.best.conf_int())
    assert_allclose(with_them.effect("z").ci_lower, without.effect("z").ci_lower)


def test_two_way_clusters_never_give_a_negative_variance():
    rng = np.random.default_rng(0)
    were_negative = []
    for _ in range(15):
        data = pd.DataFrame(rng.normal(size=(48, 2)), columns=["x", "y"])
        groups = np.column_stack(np.divmod(np.arange(48) % 12, 3))
        options = {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
        plain = refit("y ~ x", data, **options).cov_params()
        ours = ic.compare(["y ~ x"], data, **options).best.cov_params()
        were_negative.append(np.linalg.eigvalsh(plain).min() < 0)
        assert np.linalg.eigvalsh(ours).min() > 0
        assert were_negative[-1] or np.allclose(ours, plain)
    assert any(were_negative)
