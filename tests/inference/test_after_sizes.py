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
    monkeypatch.setattr("sm_infocrit.search.terms.columns.TermColumns.count", lambda *_: np.inf)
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


def patients(seed, n_rows=200):
    """About 70 events, which depend on the first of seven measures."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n_rows, 7))).add_prefix("x")
    chances = special.expit(1.2 * data.x0 - 0.8)
    return data.assign(y=rng.binomial(1, chances)), chances


def test_the_reference_of_a_logit_has_no_more_room_than_its_events_bear():
    coverage = []
    widths = []
    n_found = 0
    for seed in range(20):
        data, chances = patients(seed)
        selection = ic.select_terms("y ~ ns(., d)", data, family="binomial")
        band = selection.intervals()
        coverage.append(chances.between(band.mean_ci_lower, band.mean_ci_upper).mean())
        widths.append((band.mean_ci_upper - band.mean_ci_lower).median())
        n_found += selection.term_tests().pvalue["ns(x0, d)"] < 0.05
    assert np.mean(coverage) > 0.9
    assert np.mean(widths) < 0.5  # with seven plain curves of twelve columns, it is over 0.8
    assert n_found >= 18


def test_too_few_events_for_any_reference_are_noted():
    data, _ = patients(0, 80)
    selection = ic.select_terms("y ~ ns(., d)", data, family="binomial")
    note = f"only {data.y.sum()} events for its {len(selection.reference.params)} parameters"
    assert any(note in own for own in selection.summary().notes)
    assert any(note in own for own in selection.slopes("x0").notes)


def test_slopes_and_contrasts_on_the_scale_of_the_link_give_odds_ratios():
    data, _ = patients(1)
    selection = ic.compare(
        ["y ~ x0 + I(x0**2) + x1"], data, family="binomial", cov_type="nonrobust"
    )
    fit = smf.logit("y ~ x0 + I(x0**2) + x1", data).fit(disp=0)
    contrast = selection.contrast({"x0": 2}, {"x0": 1}, scale="link")
    expected = fit.t_test([0, 1, 3, 0])
    assert_allclose([contrast.coef, contrast.std_err], np.ravel([expected.effect, expected.sd[0]]))
    assert_allclose(contrast.ratios.ratio, np.exp(expected.effect))
    assert contrast.summary(ratios=True).title == "Odds ratio"
    slopes = selection.slopes(scale="link").coef
    assert_allclose(slopes["x0"], fit.params @ [0, 1, 2 * data.x0.mean(), 0], rtol=1e-6)
    with pytest.raises(ValueError, match="scale='link'"):
        _ = selection.slopes().ratios


def test_a_column_of_names_is_refused_at_once():
    data, _ = patients(2)
    data["name"] = [f"patient {chr(65 + row % 26) * (1 + row // 26)}" for row in data.index]
    with pytest.raises(ValueError, match=r"200 levels for 200 rows.*\. - name"):
        ic.select_terms("y ~ ns(., d)", data, family="binomial")
    effect = ic.select_terms("y ~ . - name", data).effect("x0")
    assert "name" not in effect.formula


def test_rounded_shares_of_a_whole_are_noted():
    rng = np.random.default_rng(0)
    shares = (100 * rng.dirichlet([30, 3, 3], 100)).astype(np.float32)
    data = pd.DataFrame(shares, columns=["a", "b", "per.cent"]).assign(y=rng.normal(size=100))
    (note,) = ic.select_terms("y ~ .", data).effect("per.cent").notes
    assert "nearly a combination" in note
    assert not ic.select_terms("y ~ . - a", data).effect("per.cent").notes


def test_a_variable_with_missing_values_is_named_once_for_all_its_sizes():
    data, _ = patients(3)
    data.loc[:4, "x1"] = np.nan
    assert ic.select_terms("y ~ ns(., d)", data).notes[0].endswith(": missing x1 (5).")
