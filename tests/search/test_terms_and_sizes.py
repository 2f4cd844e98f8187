"""Choosing terms and their sizes together, against plain refits by statsmodels."""

import itertools
import math
import pickle
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special

import sm_infocrit as ic
from sm_infocrit import bs, fourier, lags, ns, poly  # noqa: F401  (formulas use them)
from sm_infocrit.likelihoods.least_squares import LeastSquares
from sm_infocrit.search.terms import algorithms
from sm_infocrit.search.terms.subsets import scorer_for


def sample(n=150, seed=0, n_noise=1):
    """y is curved in a, straight in b, and shifted by g."""
    rng = np.random.default_rng(seed)
    names = ["a", "b", *(f"z{j}" for j in range(n_noise))]
    data = pd.DataFrame(rng.uniform(-1, 1, (n, len(names))), columns=names)
    data["g"] = rng.choice(list("pqr"), n)
    data["y"] = rng.normal(2 * np.sin(3 * data.a) + data.b + (data.g == "q"), 0.5)
    return data


def every_formula(term, names, sizes, plain=()):
    """Each allowed model's formula, with its number of terms."""
    offers = [[None, *(f"{term}({name}, {size})" for size in sizes)] for name in names]
    for chosen in itertools.product(*offers, *([None, name] for name in plain)):
        terms = [term for term in chosen if term]
        yield "y ~ " + " + ".join(["1", *terms]), len(terms)


def ehqic(fit, n_terms, n_offered, n_pairs=0, n_pairs_offered=0):
    n = fit.nobs
    p = fit.df_model + 1
    n_models = math.comb(n_offered, min(n_terms, n_offered // 2))
    n_models *= math.comb(n_pairs_offered, min(n_pairs, n_pairs_offered // 2))
    return -2 * fit.llf + 2 * np.log(np.log(n)) * p * n / (n - p - 1) + 2 * np.log(n_models)


@pytest.mark.parametrize("term", ["ns", "poly"])
def test_the_exhaustive_search_is_exact(term):
    data = sample()
    formula = f"y ~ {term}(., d)"
    losses = {}
    press = []
    for text, n_terms in every_formula(term, ["a", "b", "z0"], [1, 3, 4], ["g"]):
        fit = smf.ols(text, data).fit()
        losses[text] = (n_terms, ehqic(fit, n_terms, 4))
        press.append(np.mean(fit.get_influence().resid_press ** 2))
    options = {"degrees": [1, 3, 4], "method": "exhaustive"}

    selection = ic.select_terms(formula, data, **options)
    assert selection.criterion == "ehqic"
    assert_allclose(selection.table.ehqic, sorted(loss for _, loss in losses.values())[:10])
    by_size = ic.select_terms(formula, data, by_size=True, **options)
    best = pd.DataFrame(losses.values()).groupby(0).min()[1]
    assert_allclose(by_size.table.ehqic, best)
    validated = ic.select_terms(formula, data, criterion="loocv", **options)
    assert_allclose(validated.table.loocv, sorted(press)[:10])


def test_the_exhaustive_search_is_exact_for_counts():
    data = sample()
    data["y"] = np.random.default_rng(1).poisson(np.exp(np.sin(3 * data.a) + data.b / 2))
    aics = [
        smf.glm(text, data, family=sm.families.Poisson()).fit().aic
        for text, _ in every_formula("ns", ["a", "b", "z0"], [1, 2, 3, 4])
    ]
    selection = ic.select_terms(
        "y ~ ns(., d) - g", data, degrees=range(1, 5), family="poisson", criterion="aic"
    )
    assert_allclose(selection.table.aic, sorted(aics)[:10])


@pytest.mark.parametrize("sizes", [[1], [1, 3]])
def test_interactions_need_their_margins_at_any_size(sizes):
    data = sample()
    data["y"] += data.a * data.b
    names = ["a", "b", "z0"]
    losses = []
    for text, n_terms in every_formula("ns", names, sizes):
        ready = itertools.combinations([name for name in names if f"({name}," in text], 2)
        pairs = [":".join(pair) for pair in ready]
        for count in range(len(pairs) + 1):
            for chosen in itertools.combinations(pairs, count):
                fit = smf.ols(" + ".join([text, *chosen]), data).fit()
                losses.append(ehqic(fit, n_terms, 3, count, 3))
    selection = ic.select_terms("y ~ ns(., d) + (.)**2", data.drop(columns="g"), degrees=sizes)
    assert_allclose(selection.table.ehqic, sorted(losses)[:10])
    assert list(selection.degree.index) == [
        *("ns(a, d)", "ns(b, d)", "ns(z0, d)"),
        *("a:b", "a:z0", "b:z0"),
    ]


@pytest.mark.parametrize("method", [None, "local", "forward", "backward", "stepwise"])
def test_out_straight_and_curved_are_told_apart(method):
    data = sample(600, n_noise=4)
    selection = ic.select_terms("y ~ ns(., d)", data, method=method, criterion="bic")
    degree = selection.degree
    assert degree["ns(a, d)"] >= 3
    assert degree.drop("ns(a, d)").tolist() == [1, 0, 0, 0, 0, 1]
    assert selection.terms == [f"ns(a, {degree['ns(a, d)']})", "b", "g"]
    refit = smf.ols(selection.best.model.formula, data).fit()
    assert_allclose(selection.best.params, refit.params)


def options_for(name, data):
    rng = np.random.default_rng(2)
    n = len(data)
    if name == "binomial":
        data["y"] = rng.binomial(1, special.expit(data.y))
    if name == "poisson":
        data["y"] = rng.poisson(np.exp(data.y / 2))
    if name == "gamma":
        data["y"] = rng.gamma(5, np.exp(data.y / 2))
    return {
        "default": {},
        "cp": {"criterion": "cp", "sigma2": "largest"},
        "loocv": {"criterion": "loocv"},
        "one_se": {"rule": "one_se"},
        "weights": {"weights": rng.uniform(1, 3, n)},
        "groups": {"groups": np.arange(n) % 12},
        "absorb": {"absorb": np.arange(n) % 25},
        "ar1": {"time": np.arange(n), "errors": "ar1"},
        "max_terms": {"max_terms": 2},
        "keep": {"keep": ["z0"]},
        "by_size": {"by_size": True},
        "binomial": {"family": "binomial"},
        "poisson": {"family": "poisson"},
        "gamma": {"family": sm.families.Gamma(sm.families.links.Log())},
    }[name]


@pytest.mark.parametrize(
    "name",
    [
        *("default", "cp", "loocv", "one_se", "weights", "groups", "absorb", "ar1"),
        *("max_terms", "keep", "by_size", "binomial", "poisson", "gamma"),
    ],
)
def test_the_local_search_finds_the_exact_choice(name):
    data = sample(300)
    options = options_for(name, data) | {"degrees": [1, 2, 4]}
    exact = ic.select_terms("y ~ ns(., d)", data, method="exhaustive", **options)
    local = ic.select_terms("y ~ ns(., d)", data, method="local", **options)
    assert local.terms == exact.terms
    assert_allclose(local.best.params, exact.best.params)
    assert exact.degree["ns(a, d)"] == 4


def test_quick_scores_of_changes_equal_those_of_fits():
    data = sample(60).assign(twice=lambda d: 2 * d.a + 5, is_q=lambda d: 1.0 * (d.g == "q"))
    data["year"] = 1e8 + data.pop("z0")
    outcome = ic.select_terms("y ~ ns(., d) + a:b + b:g", data)._outcome
    space = outcome.space()
    scorer = scorer_for(LeastSquares(), space.design, space.terms, "ehqic")
    rng = np.random.default_rng(0)
    subset = ()
    for _ in range(25):
        changes = space.terms.changes(subset)
        reached = [space.terms.changed(subset, *change) for change in changes]
        quick = scorer.after_changes(subset, changes)
        fitted = scorer.score(reached)
        assert_allclose(quick.n_params, fitted.n_params)
        assert_allclose(quick.losses, fitted.losses, rtol=1e-6)
        subset = reached[rng.choice(np.flatnonzero(fitted.n_params < 35))]


@pytest.mark.parametrize("skew", [0, 3])
def test_one_pass_over_many_rows_gives_the_figures_of_a_refit(skew):
    data = sample(51_000)
    if skew:
        data["z0"] = np.exp(skew * special.ndtri((data.z0 + 1) / 2))
        data["y"] += np.log(data.z0) / 5
    selection = ic.select_terms("y ~ ns(., d)", data, n_best=3)
    for formula, row in selection.table.iterrows():
        assert_allclose(row.mse, smf.ols(formula, data).fit().ssr / len(data), rtol=1e-9)


def test_a_kept_curve_stays_and_has_its_size_chosen():
    data = sample()
    for keep in ["z0", "ns(z0, d)"]:
        selection = ic.select_terms("y ~ ns(., d)", data, keep=[keep, "a"], max_terms=0)
        assert selection.degree["ns(a, d)"] >= 3
        assert selection.degree[selection.degree > 0].index.tolist() == ["ns(a, d)", "ns(z0, d)"]


def test_the_dot_in_a_term():
    data = sample().assign(few=lambda d: np.arange(len(d)) % 9)
    data["odd name"] = data.pop("z0")

    def offered(formula):
        return ic.select_terms(formula, data).degree.index.tolist()

    assert offered("y ~ ns(., d)") == ["ns(a, d)", "ns(b, d)", "g", "few", "ns(Q('odd name'), d)"]
    assert offered("y ~ poly(., d) - b - g - Q('odd name')") == ["poly(a, d)", "few"]
    assert offered("y ~ ns(., d) - (b + g + few) - ns(a, d)") == ["ns(Q('odd name'), d)"]
    assert offered("y ~ ns(., d) - b + b")[-1] == "b"
    assert "ns(b, d)" in offered("y ~ ns(., d) + (. - b)**2")
    with pytest.raises(ValueError, match="Subtract columns after"):
        offered("y ~ ns(. - b, d)")


def test_degrees_by_term():
    data = sample()
    degrees = {"ns(a,d)": [5], "b": [2, 7]}
    degree = ic.select_terms("y ~ ns(a, d) + ns(b, d) + poly(z0, d)", data, degrees=degrees).degree
    assert degree.tolist() == [5, 2, 0]
    degree = ic.select_terms("y ~ ns(a, p) + poly(b, q)", data, degrees={"p": [5], "q": [2]}).degree
    assert degree.tolist() == [5, 2]


def test_sizes_that_the_rows_do_not_allow_are_passed_over():
    data = sample(400)
    data["dose"] = np.arange(400) % 3
    data["tied"] = np.maximum(data.a, 0.3)
    data["y"] += (data.dose - 1) ** 2
    selection = ic.select_terms("y ~ poly(dose, d) + ns(tied, d)", data, n_best=100)
    assert selection.degree["poly(dose, d)"] == 2
    assert len(selection.table) == 3 * 4  # from ns(tied, 4) on, two knots are alike


def test_lags_harmonics_and_b_splines_have_sizes():
    rng = np.random.default_rng(0)
    t = np.arange(400)
    x = rng.uniform(-1, 1, 400)
    y = np.sin(4 * np.pi * t / 7) + 2 * np.sin(3 * x) + rng.normal(0, 0.3, 400)
    for row in t[2:]:
        y[row] += 0.5 * y[row - 2]
    data = pd.DataFrame({"t": t, "x": x, "y": y})
    selection = ic.select_terms("y ~ lags(y, d) + fourier(t, d, 7) + bs(x, df=d)", data)
    assert selection.degree.tolist()[:2] == [2, 2]
    assert selection.degree["bs(x, df=d)"] >= 3
    assert selection.nobs == 400 - 6


def test_a_column_named_d_is_no_placeholder():
    data = sample().rename(columns={"b": "d"})
    assert ic.select_terms("y ~ ns(., d)", data).degree["ns(d, d)"] == 1
    assert ic.select_terms("y ~ ns(a, d) + d", data).degree["d"] == 1


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a + b", {"degrees": [1, 2]}, "no placeholder"),
        ("y ~ ns(a, d)", {"degrees": {"ns(c, d)": [1]}}, "not a term with a placeholder"),
        ("y ~ ns(a, d)", {"degrees": [0]}, "sizes above 0"),
        ("y ~ cr(a, df=d)", {}, "no default sizes"),
        ("y ~ ns(a, d) * g", {}, "Interact the straight line"),
        ("y ~ ns(a, d) + ns(a, 3)", {}, "twice"),
        ("y ~ ns(., d)", {"method": "exhaustive"}, "Leave method out"),
    ],
)
def test_refusals_name_the_remedy(formula, options, message):
    with pytest.raises(ValueError, match=message):
        ic.select_terms(formula, sample(n_noise=8), **options)


def test_the_default_method_refuses_no_size():
    data = sample(80, n_noise=150)
    selection = ic.select_terms("y ~ ns(., d)", data)
    assert set(selection.degree[selection.degree > 0].index) == {"ns(a, d)", "ns(b, d)", "g"}
    plain = ic.select_terms("y ~ .", sample(600, n_noise=100), criterion="ebic")
    assert plain.terms == ["a", "b", "g"]
    assert "local" in str(plain.summary())
    assert "exhaustive" in str(ic.select_terms("y ~ .", sample()).summary())


def test_a_slow_exact_search_gives_way_to_the_local_one(monkeypatch):
    data = sample(n_noise=7)
    exact = ic.select_terms("y ~ .", data, criterion="loocv")
    monkeypatch.setattr(algorithms, "_QUICK_WORK", 1e8)
    local = ic.select_terms("y ~ .", data, criterion="loocv")
    assert (exact._outcome.scores.method, local._outcome.scores.method) == ("exhaustive", "local")
    assert local.terms == exact.terms


def test_the_reference_has_room_in_every_curve():
    selection = ic.select_terms("y ~ ns(., d)", sample(400), criterion="bic")
    assert selection.reference.model.formula == "y ~ ns(a, 12) + ns(b, 12) + ns(z0, 12) + g"
    few_rows = ic.select_terms("y ~ ns(., d)", sample(40, n_noise=8))
    assert few_rows.reference.df_resid >= 10


def test_a_pickle_can_search_again():
    data = sample()
    selection = ic.select_terms("y ~ ns(., d)", data, keep=["z0"], degrees={"a": [1, 5]})
    copy = pickle.loads(pickle.dumps(selection))
    pd.testing.assert_series_equal(copy.degree, selection.degree)
    assert_allclose(copy.best.predict(data), selection.predict(data))

    folds = np.arange(len(data)) % 3
    errors = []
    for fold in range(3):
        train = data[folds != fold]
        own = ic.select_terms("y ~ ns(., d)", train, keep=["z0"], degrees={"a": [1, 5]})
        errors += list((own.predict(data[folds == fold]) - data.y[folds == fold]) ** 2)
    assert_allclose(copy.cross_validate(folds).error, np.mean(errors))


def test_the_summary_gives_each_variable_its_shape_and_its_test():
    selection = ic.select_terms("y ~ ns(., d)", sample(400))
    summary = selection.summary()
    assert summary.header == ["term", "shape", "size", "F", "df", "p-value"]
    rows = {term: cells for term, *cells in summary.rows}
    shapes = {term: cells[0] for term, cells in rows.items()}
    assert shapes == {"ns(a, d)": "curved", "ns(b, d)": "straight", "ns(z0, d)": "out", "g": "in"}
    assert rows["ns(a, d)"][-1] == "<0.001"
    assert rows["ns(z0, d)"][-1] == f"{selection.term_tests().pvalue['ns(z0, d)']:.3f}"
    sizes = [text.get_text() for text in selection.plot().axes[0].texts]
    assert sizes[:2] == [str(selection.degree["ns(a, d)"]), "1"]


def test_a_size_at_the_top_of_its_range_is_noted():
    (note,) = ic.select_terms("y ~ ns(., d)", sample(400), degrees=[1, 2, 3]).notes
    assert "top of the range tried in ns(a, 3)," in note


def test_ehqic_counts_interactions_alike_in_a_list_and_in_a_search():
    data = sample(n_noise=2)
    whole = "y ~ (a + b + z0 + z1)**2"
    searched = ic.select_terms(whole, data, criterion="ehqic", n_best=200).table.ehqic
    listed = ic.compare(list(searched.index), data, criterion="ehqic").table.ehqic
    assert_allclose(listed, searched)


def test_a_leap_takes_fewer_steps_to_the_same_model(monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(400, 12))).add_prefix("x")
    data["y"] = rng.normal(np.square(data).sum(axis=1))
    steps = mock.create_autospec(
        algorithms.LocalSearch._first_tries, side_effect=algorithms.LocalSearch._first_tries
    )
    monkeypatch.setattr(algorithms.LocalSearch, "_first_tries", steps)
    found = {}
    for work in (np.inf, 0):
        monkeypatch.setattr(algorithms, "_WORTH_A_LEAP", work)
        steps.reset_mock()
        found[work] = (
            ic.select_terms("y ~ poly(., d)", data, criterion="bic").terms,
            steps.call_count,
        )
    assert found[0][0] == found[np.inf][0] == [f"poly(x{j}, 2)" for j in range(12)]
    assert found[0][1] < found[np.inf][1] / 2
