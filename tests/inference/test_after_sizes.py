"""What follows a search over terms and their sizes, against refits and known truths."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import signal, special

import sm_infocrit as ic
from tests.reference import refit


def curves(rng, n_rows=200):
    """x0 is curved, x1 straight, and x2 and x3 are useless."""
    data = pd.DataFrame(rng.uniform(-1, 1, (n_rows, 4))).add_prefix("x")
    return data.assign(y=np.sin(3 * data.x0) + data.x1 + rng.normal(size=n_rows) / 2)


@pytest.fixture
def data():
    return curves(np.random.default_rng(0))


@pytest.mark.parametrize("term", ["ns", "poly"])
def test_the_default_average_is_the_tempered_mean_of_refits(data, term):
    formula = f"y ~ {term}(x0, d) + {term}(x2, d) + x1"
    average = ic.select_terms(formula, data, degrees=[1, 2, 3], keep="x1").average()
    new = data[:5] * 1.2
    logs = []
    predictions = []
    every_sizes = list(itertools.product(range(4), repeat=2))
    for sizes in every_sizes:
        held = {name: size for name, size in zip(["x0", "x2"], sizes, strict=True) if size}
        fit = refit("y ~ x1" + "".join(f" + {term}({x}, {k})" for x, k in held.items()), data)
        p = len(fit.params)
        criterion = -2 * fit.llf + 2 * np.log(np.log(200)) * p * 200 / (200 - p - 1)
        prior = 1 / special.comb(2, min(len(held), 1)) / np.prod([*held.values()])
        logs.append(-criterion / 10 + np.log(prior))
        predictions.append(fit.predict(new))
    weights = special.softmax(logs)
    assert_allclose(average.predict(new), weights @ predictions)
    names = [f"{term}(x0, d)", f"{term}(x2, d)"]
    assert_allclose(average.importance[names], weights @ (np.array(every_sizes) > 0))
    assert_allclose(pickle.loads(pickle.dumps(average)).predict(new), weights @ predictions)


@pytest.mark.parametrize("method", ["tempered", "aic"])
def test_sampled_sizes_agree_with_all_of_them(data, monkeypatch, method):
    formula = "y ~ ns(x0, d) + ns(x1, d) + ns(x2, d) + x3 + x2:x3"
    selection = ic.select_terms(formula, data, degrees=[1, 2, 4], keep="ns(x1, d)")
    exact = selection.average(method)
    monkeypatch.setattr("sm_infocrit.linalg.subsets.TermColumns.count", lambda *_: np.inf)
    sampled = selection.average(method)
    assert sampled.notes and not exact.notes
    assert_allclose(sampled.importance, exact.importance, atol=0.06)
    assert (sampled.predict() - exact.predict()).abs().mean() < 0.01


@pytest.mark.parametrize("method", ["mallows", "jackknife", "bic"])
def test_every_method_finds_the_curve(data, method):
    average = ic.select_terms("y ~ ns(., d)", data).average(method)
    assert (average.predict() - np.sin(3 * data.x0) - data.x1).abs().mean() < 0.12


def test_an_average_of_counts_with_absorbed_effects_is_that_of_refits(data):
    rng = np.random.default_rng(0)
    data = data.assign(unit=np.arange(200) % 8, y=rng.poisson(np.exp(1 + data.x1 / 4)))
    selection = ic.select_terms("y ~ x0 + x1", data, family="poisson", absorb="unit")
    average = selection.average("aic")
    fits = [smf.poisson(f"{own} + C(unit)", data).fit(disp=0) for own in average.weights.index]
    expected = average.weights.to_numpy() @ [fit.predict(data[:5]) for fit in fits]
    assert_allclose(average.predict(data[:5]), expected, rtol=1e-6)


def test_a_curve_is_tested_without_its_interaction(data):
    """So the test does not depend on where the variable has its zero."""
    formula = "y ~ ns(x2, d) + x3 + x2:x3"
    tests = ic.select_terms(formula, data, cov_type="nonrobust").term_tests()
    moved = ic.select_terms(formula, data.assign(x3=data.x3 + 9), cov_type="nonrobust").term_tests()
    assert tests.index.tolist() == ["ns(x2, d)", "x3", "x2:x3"]
    assert_allclose(tests.statistic, moved.statistic)


def test_a_curve_has_a_slope_and_no_coefficient(data):
    with pytest.raises(ValueError, match=r"slopes\('x1'\)"):
        ic.select_terms("y ~ ns(., d)", data).effect("x1")


def test_a_lag_is_found_by_its_term_as_written():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": signal.lfilter([1], [1, -0.6], rng.normal(size=150))})
    data["x"] = rng.normal(size=150)
    selection = ic.select_terms("y ~ lags(y, d) + lags(x, d)", data, degrees=[1, 2, 3])
    found = selection.coefficient("lags(y, d)[0]").coef
    assert_allclose(found.iloc[0], selection.best.params.filter(like="lags(y").iloc[0])
    effect = selection.effect("lags(y, d)[0]")
    assert_allclose(effect.coef, selection.reference.params["lags(y, 3)[0]"])


def test_slopes_cover_and_tests_hold_their_level():
    rng = np.random.default_rng(0)
    covered = []
    false = []
    for _ in range(40):
        data = curves(rng)
        selection = ic.select_terms("y ~ ns(., d)", data, degrees=[1, 2, 4, 8])
        slopes = selection.slopes()
        truth = [3 * np.cos(3 * data.x0).mean(), 1, 0, 0]
        covered.append((slopes.ci_lower < truth) & (truth < slopes.ci_upper))
        pvalues = selection.term_tests().pvalue
        assert pvalues[["ns(x0, d)", "ns(x1, d)"]].max() < 0.001
        false.append(pvalues[["ns(x2, d)", "ns(x3, d)"]].min() < 0.05)
    assert np.mean(covered) > 0.9
    assert np.mean(false) <= 0.125
