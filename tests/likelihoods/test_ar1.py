"""AR(1) errors against dense GLS, and when they are taken unasked."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, signal

import sm_infocrit as ic
from sm_infocrit.likelihoods.ar1 import unbiased_rho


def trend(seed, rho, n_rows=120):
    noise = signal.lfilter([1], [1, -rho], np.random.default_rng(seed).normal(size=n_rows + 50))[
        50:
    ]
    return pd.DataFrame({"t": np.arange(n_rows), "y": np.arange(n_rows) / 20 + noise})


def dense(formula, data, weights):
    distances, is_same = (
        np.abs(np.subtract.outer(*[data.year.to_numpy()] * 2)),
        np.equal.outer(*[data.unit.to_numpy()] * 2),
    )
    roots = np.outer(*[data[weights] ** -0.5] * 2) if weights else 1

    def fit(rho):
        return smf.gls(formula, data, sigma=is_same * roots * rho**distances / (1 - rho**2)).fit()

    return fit(
        optimize.minimize_scalar(
            lambda rho: -fit(rho).llf, bounds=(-0.99, 0.99), options={"xatol": 1e-9}
        ).x
    )


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_panel_with_gaps_is_dense_gls(panel, weights):
    data = panel.sample(frac=0.8, random_state=0)
    options = {
        "errors": "ar1",
        "time": "year",
        "groups": "unit",
        "weights": weights,
        "cov_type": "nonrobust",
    }
    selection = ic.compare(["y ~ x + I(x**2) + z"], data, **options)
    best, expected = selection.best, dense("y ~ x + I(x**2) + z", data, weights)
    assert_allclose(
        [best.llf, best.aic, selection.table.bic.iloc[0]],
        [expected.llf, expected.aic + 2, expected.bic + np.log(96)],
    )
    assert_allclose(best.conf_int(), expected.conf_int(), rtol=1e-5)
    assert_allclose(best.predict(panel), expected.predict(panel), rtol=1e-6)


def test_exact_search_finds_the_best_of_all_subsets():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(120, 8)).cumsum(axis=0)).add_prefix("x")
    data["y"] = trend(0, 0.8).y + 0.3 * data.x1
    subsets = [
        subset for size in range(9) for subset in itertools.combinations(data.columns[:-1], size)
    ]
    table = ic.compare(
        [" + ".join(["y ~ 1", *subset]) for subset in subsets], data, errors="ar1"
    ).table
    assert_allclose(ic.select_terms("y ~ .", data, errors="ar1").table.bic, np.sort(table.bic)[:10])


def test_a_line_is_found_under_autocorrelation_and_independent_noise_is_left_alone():
    def share(rho, holds):
        return np.mean(
            [holds(ic.select_degree("y ~ poly(t, d)", trend(seed, rho))) for seed in range(25)]
        )

    assert share(0.7, lambda selection: selection.degree == 1) >= 0.75
    assert share(0, lambda selection: "rho" in selection.table) == 0


@pytest.mark.parametrize(
    ("change", "options", "switches"),
    [
        (lambda d: d, {}, True),
        (lambda d: d.sample(frac=1, random_state=0), {}, True),
        (lambda d: d.assign(t=pd.date_range("2000", periods=120, freq="MS")), {}, True),
        (
            lambda d: d.assign(t=d.t**1.1).set_axis(pd.period_range("2000", periods=120, freq="D")),
            {},
            True,
        ),
        (lambda d: d.assign(t=d.t**1.1), {"time": np.arange(120)}, True),
        (lambda d: d.assign(t=d.t**1.1), {}, False),
        (lambda d: d.assign(t=d.t // 2), {}, False),
        (lambda d: d, {"criterion": "bic"}, False),
        (lambda d: d, {"errors": "iid"}, False),
        (lambda d: d, {"groups": np.arange(120) // 20}, False),
    ],
)
def test_it_is_the_default_only_for_a_time_series(change, options, switches):
    selection = ic.select_degree("y ~ poly(t, d)", change(trend(1, 0.8)), **options)
    assert ("rho" in selection.table) == switches == ("errors='iid'" in " ".join(selection.notes))


def test_assess_draws_ar1_noise():
    """Smooth regressors follow it about (1 + rho) / (1 - rho) times as much as white noise."""
    selection = ic.compare(["y ~ t"], trend(2, 0.6, 1000), errors="ar1")
    rho = selection.best.rho
    assert_allclose(selection.assess(n_draws=150, rng=0).df, 2 * (1 + rho) / (1 - rho), rtol=0.25)


def test_criteria_that_need_independence_are_refused():
    with pytest.raises(ValueError, match="aic, bic"):
        ic.select_degree("y ~ poly(t, d)", trend(0, 0.5), errors="ar1", criterion="loocv")


def test_the_rho_behind_new_noise_is_corrected_for_its_bias():
    fitted = []
    corrected = []
    for seed in range(150):
        y = signal.lfilter([1], [1, -0.7], np.random.default_rng(seed).normal(size=100))[50:]
        selection = ic.compare(
            ["y ~ poly(t, 2)"], {"t": np.arange(50), "y": y}, time="t", errors="ar1"
        )
        fitted.append(selection.table.rho.item())
        corrected.append(unbiased_rho(selection._predictor.solution))
    assert np.mean(fitted) < 0.6
    assert_allclose(np.mean(corrected), 0.7, atol=0.03)
