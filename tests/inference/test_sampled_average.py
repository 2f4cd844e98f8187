"""Sampled averages, against the weights of every subset and against known truths."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import signal, special

import sm_infocrit as ic
from sm_infocrit.inference.average import weights as model_weights

FORMULA = "y ~ x0 * x1 + x2 + x3 + g"


def noise(rng, n_rows, n_columns):
    return pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")


@pytest.fixture
def weak():
    """Correlated terms that are neither clearly in nor clearly out."""
    rng = np.random.default_rng(0)
    data = noise(rng, 120, 4).add(rng.normal(size=120), axis=0)
    data["g"] = rng.choice(list("abc"), 120)
    data["mean"] = 0.25 * data.x0 + 0.2 * data.x1 + 0.1 * data.x0 * data.x1 + 0.1 * data.x2
    return data.assign(y=rng.normal(data["mean"]), w=rng.uniform(1, 3, 120), t=range(120))


@pytest.fixture
def sample_always(monkeypatch):
    def switch():
        monkeypatch.setattr(model_weights.SubsetSpace, "keys", None)
        monkeypatch.setattr("sm_infocrit.search.terms.columns.TermColumns.count", lambda *_: np.inf)

    return switch


def selection_of(kind, data):
    rng = np.random.default_rng(1)
    if kind == "binomial":
        data = data.assign(y=rng.binomial(1, special.expit(3 * data["mean"])))
        return ic.select_terms(FORMULA, data, family=kind)
    if kind == "poisson":
        data = data.assign(y=rng.negative_binomial(2, special.expit(-data["mean"])))
        return ic.select_terms(FORMULA, data, family=kind)
    if kind == "ar1":
        data["y"] = data["mean"] + signal.lfilter([1], [1, -0.6], rng.normal(size=len(data)))
        return ic.select_terms(FORMULA, data, time="t", errors="ar1")
    if kind == "aliased":
        return ic.select_terms(f"{FORMULA} + I(x2 + x3)", data)
    options = {"plain": {}, "weights": {"weights": "w"}, "few": {"max_terms": 2, "keep": "x3"}}
    return ic.select_terms(FORMULA, data, **options[kind])


@pytest.mark.parametrize(
    "kind", ["plain", "weights", "few", "aliased", "binomial", "poisson", "ar1"]
)
def test_a_sample_agrees_with_every_subset(weak, sample_always, kind):
    selection = selection_of(kind, weak)
    exact = selection.average("bic")
    sample_always()
    sampled = selection.average("bic")
    assert exact.importance.between(0.1, 0.9).any()
    assert_allclose(sampled.importance, exact.importance, atol=0.05)
    assert sampled.weights.sub(exact.weights, fill_value=0).abs().max() < 0.06
    assert set(sampled.weights.index) <= set(exact.weights.index)
    assert (sampled.predict() - exact.predict()).abs().mean() < 0.03 * exact.predict().std()


def test_exact_fits_correct_a_poor_approximation(sample_always):
    """For a steep logit, the sampler's least squares is far from the likelihood."""
    rng = np.random.default_rng(3)
    data = noise(rng, 100, 8)
    data["y"] = rng.binomial(1, special.expit(2 * data.iloc[:, :6].sum(axis=1)))
    selection = ic.select_terms("y ~ .", data, family="binomial")
    exact = selection.average("bic").importance
    sample_always()
    assert_allclose(selection.average("bic").importance, exact, atol=0.05)


@pytest.mark.parametrize("method", ["mallows", "jackknife"])
def test_weights_optimised_over_a_sample_are_near_the_best(weak, sample_always, method):
    selection = ic.select_terms(FORMULA, weak)
    exact = selection.average(method).predict()
    sample_always()
    assert_allclose(selection.average(method).predict(), exact, atol=0.1 * exact.std())


def test_tempered_weights_follow_their_formula(weak):
    names = ["x0", "x1", "x2", "x3"]
    expected = {}
    for count in range(5):
        for terms in itertools.combinations(names, count):
            fit = smf.ols(f"y ~ {' + '.join(terms) or 1}", weak).fit()
            penalty = 2 * np.log(np.log(120)) * (count + 1) * 120 / (120 - count - 2)
            prior = 1 / special.comb(4, min(count, 2))
            expected[fit.model.formula] = np.exp((2 * fit.llf - penalty) / 10) * prior
    weights = ic.select_terms("y ~ x0 + x1 + x2 + x3", weak).average("tempered").weights
    assert_allclose(
        weights[list(expected)], np.divide([*expected.values()], sum(expected.values()))
    )


def test_a_sample_repeats_says_so_and_pickles():
    rng = np.random.default_rng(0)
    data = noise(rng, 72, 41)
    data["y"] = data.x0 - data.x1 + rng.normal(size=72)
    selection = ic.select_terms("y ~ .", data)
    average = selection.average("tempered")
    assert average.weights.equals(selection.average("tempered").weights)
    assert average.weights.name == "sampled_weight"
    assert "Gibbs" in str(average.summary())
    assert "sampled" in str(average)
    assert set(average.importance.nlargest(2).index) == {"x0", "x1"}
    restored = pickle.loads(pickle.dumps(average))
    assert str(restored) == str(average)
    assert_allclose(restored.predict(data), average.predict(data))
    refits = [smf.ols(formula, data).fit().params for formula in average.weights.index[:100]]
    params = average.weights.to_numpy() @ pd.DataFrame(refits).fillna(0)
    assert_allclose(average.params[params.index], params, atol=1e-10)


def test_the_jackknife_of_many_subsets_leaves_out_groups():
    """Terms that are constant in a group look strong row by row, and predict no new group."""
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(20), 50)
    data = noise(rng, 20, 13).iloc[groups].assign(x0=rng.normal(size=1000), unit=groups)
    data["y"] = data.x0 + rng.normal(size=20)[groups] + rng.normal(size=1000)
    selection = ic.select_terms("y ~ . - unit", data, groups="unit", method="forward")
    average = selection.average()
    assert average.notes
    assert average.importance["x0"] > 0.9
    assert average.importance.mean() < selection.average("aic").importance.mean() - 0.2
