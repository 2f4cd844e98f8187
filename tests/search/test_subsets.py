"""The searches against refitting every allowed subset."""

import itertools
from unittest import mock

import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import signal, special

import sm_infocrit as ic
from tests.reference import cross_validate, refit

POOL = [
    "a",
    "b",
    "c",
    "g",
    "h",
    "sum_ab",
    "is_q",
    "a:b",
    "a:g",
    "g:h",
    "poly(e, 2)",
    "poly(e, 1)",
    "zero",
]


def random_data(seed, n=45):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 4)) + rng.normal(size=(n, 1)), columns=list("abce"))
    data = data.assign(
        g=rng.choice(list("pqr"), n),
        h=rng.choice(list("st"), n),
        w=rng.uniform(0.3, 3, n),
        zero=0.0,
    )
    data = data.assign(
        sum_ab=data.a + 0.1 * data.b, is_q=(data.g == "q") * 1.0, unit=np.arange(n) % 5
    )
    signals = np.column_stack([data.a, data.b, data.c, data.is_q, data.a * data.is_q, data.e**2])
    return data.assign(y=signals @ (rng.normal(size=6) * 0.4) + rng.normal(size=n))


def with_margins(terms):
    return list(dict.fromkeys([*terms, *(part for term in terms for part in term.split(":"))]))


def allowed_subsets(terms, keep, max_terms):
    free = [term for term in terms if term not in keep]
    for size in range(min(len(free), max_terms) + 1):
        for subset in itertools.combinations(free, size):
            if set(with_margins([*keep, *subset])) == {*keep, *subset}:
                yield subset


def scores(data, terms, keep, max_terms, weights, criterion, sigma2):
    design = patsy.dmatrix(
        " + ".join(terms), data, eval_env=patsy.EvalEnvironment([{"poly": ic.poly}])
    )
    root = np.sqrt(data[weights].to_numpy()) if weights else np.ones(len(data))
    n, y = len(data), data.y.to_numpy() * root
    for subset in allowed_subsets(terms, keep, max_terms):
        X = (
            np.hstack(
                [
                    design[:, design.design_info.slice(term)]
                    for term in ["Intercept", *keep, *subset]
                ]
            )
            * root[:, None]
        )
        coefficients, _, p, _ = np.linalg.lstsq(X, y, rcond=1e-10)
        rss = np.square(y - X @ coefficients).sum()
        minus_two_llf = n * np.log(2 * np.pi * np.e * rss / n) - 2 * np.log(root).sum()
        values = {
            "cp": (rss + 2 * p * (sigma2 or rss / (n - p))) / n,
            "aic": minus_two_llf + 2 * p,
            "bic": minus_two_llf + np.log(n) * p,
            "gcv": rss / n / (1 - p / n) ** 2,
        }
        yield len(subset), values[criterion]


@settings(max_examples=120)
@given(
    seed=st.integers(0, 10**6),
    picked=st.lists(st.sampled_from(POOL), min_size=3, max_size=8, unique=True),
    n_kept=st.integers(0, 1),
    max_terms=st.sampled_from([1, 3, 99]),
    weights=st.sampled_from([None, "w"]),
    criterion=st.sampled_from(["cp", "aic", "bic", "gcv"]),
    sigma2=st.sampled_from([None, 0.8]),
)
@example(
    seed=0,
    picked=["a", "b", "c", "g", "poly(e, 2)", "poly(e, 1)"],
    n_kept=0,
    max_terms=3,
    weights=None,
    criterion="cp",
    sigma2=None,
)
def test_exhaustive_is_refitting_every_subset(
    seed, picked, n_kept, max_terms, weights, criterion, sigma2
):
    data, terms, keep = random_data(seed), with_margins(picked), with_margins(picked[:n_kept])
    expected = pd.DataFrame(
        scores(data, terms, keep, max_terms, weights, criterion, sigma2), columns=["size", "value"]
    )
    options = {
        "keep": keep,
        "max_terms": max_terms,
        "weights": weights,
        "criterion": criterion,
        "sigma2": sigma2,
    }
    formula = "y ~ " + " + ".join(terms)
    selection = ic.select_terms(formula, data, n_best=4, **options)
    assert_allclose(selection.table[criterion], np.sort(expected.value)[:4], rtol=1e-9)
    assert_allclose(
        selection.best.ssr, refit(selection.table.index[0], data, weights).ssr, rtol=1e-9
    )
    by_size = ic.select_terms(formula, data, by_size=True, **options)
    assert_allclose(by_size.table[criterion], expected.groupby("size").value.min(), rtol=1e-9)


def all_rss(X, y):
    """By subset, as the bits of its position. Each column is projected out or skipped."""
    stack = np.column_stack([X, y])[None] - np.column_stack([X, y]).mean(axis=0)
    stack = np.linalg.qr(stack, "r")
    for _ in range(X.shape[1]):
        column, rest = (
            stack[:, :, :1] / np.linalg.norm(stack[:, :, :1], axis=1, keepdims=True),
            stack[:, :, 1:],
        )
        stack = np.concatenate([rest, rest - column * (column * rest).sum(axis=1, keepdims=True)])
    return np.square(stack).sum(axis=(1, 2))


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from([0, 0.5, 3, 100]), st.sampled_from([20, 200]))
def test_bounds_never_cut_a_better_model(seed, dependence, n):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 14)) + dependence * rng.normal(size=(n, 3)) @ rng.normal(size=(3, 14))
    y = X @ rng.normal(size=14) * 2.5 / n**0.5 + rng.normal(size=n)
    data = pd.DataFrame(X).add_prefix("x").assign(y=y)
    rss, sizes = all_rss(X, y), np.array([position.bit_count() for position in range(2**14)])
    formula = "y ~ " + " + ".join(data.columns[:-1])
    best = ic.select_terms(formula, data, criterion="bic", n_best=20).table
    assert_allclose(
        best.mse * n, rss[np.argsort(n * np.log(rss) + np.log(n) * sizes)[:20]], rtol=1e-8
    )
    by_size = ic.select_terms(formula, data, by_size=True).table
    assert_allclose(by_size.mse * n, pd.Series(rss).groupby(sizes).min(), rtol=1e-8)


@pytest.mark.parametrize(
    "criterion", ["rcp", "aicc", "hqic", "rsquared_adj", "mallows_cp", "loocv", "group_cv"]
)
def test_every_criterion_finds_what_compare_finds(criterion):
    data, terms = random_data(3, 60), ["a", "b", "c", "g", "a:g"]
    formulas = [" + ".join(["y ~ 1", *subset]) for subset in allowed_subsets(terms, [], 9)]
    options = {"criterion": criterion, "groups": "unit", "sigma2": "largest"}
    expected = (
        ic.compare(formulas, data, **options)
        .table[criterion]
        .sort_values(ascending=criterion != "rsquared_adj")
    )
    found = ic.select_terms("y ~ " + " + ".join(terms), data, **options)
    assert_allclose(found.table[criterion], expected[:10])
    assert_allclose(found.table.group_cv.iloc[0], cross_validate(found.best, data.unit))


@given(
    st.integers(0, 10**6),
    st.lists(st.sampled_from(POOL), min_size=3, max_size=7, unique=True),
    st.sampled_from(["forward", "backward", "stepwise"]),
)
def test_each_greedy_step_is_the_best_refit(seed, picked, method):
    data, terms = random_data(seed), with_margins(picked)
    values = dict(
        zip(
            map(frozenset, allowed_subsets(terms, [], 99)),
            scores(data, terms, [], 99, None, "aic", None),
            strict=True,
        )
    )
    selection = ic.select_terms("y ~ " + " + ".join(terms), data, method=method, criterion="aic")
    path = [frozenset(formula[4:].split(" + ")) - {"1"} for formula in selection.table.index]
    assert_allclose(selection.table.aic, [values[model][1] for model in path], rtol=1e-9)
    for model, following in itertools.pairwise([*path, path[-1]]):
        moves = [
            m
            for m in values
            if len(m ^ model) == 1 and method != ("backward" if m > model else "forward")
        ]
        drops_alias = following < model and np.isclose(
            values[following][1], values[model][1], rtol=1e-11
        )
        assert drops_alias or np.isclose(
            values[following][1], min(values[m][1] for m in [model, *moves]), rtol=1e-9
        )


def test_more_columns_than_rows():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(25, 600))).add_prefix("x")
    data["y"] = 3 * data.x7 - 2 * data.x555 + rng.normal(size=25) / 10
    formula = "y ~ " + " + ".join(data.columns[:-1])
    assert ic.select_terms(formula, data, method="forward", max_terms=2).terms == ["x7", "x555"]
    assert (
        ic.select_terms(formula, data, method="forward", criterion="bic").table.n_params.max() < 25
    )
    with pytest.raises(ValueError, match="method='forward'"):
        ic.select_terms(formula, data, method="backward")
    few = [*data.columns[:39], "x555"]
    assert ic.select_terms("y ~ " + " + ".join(few), data, max_terms=2).terms == ["x7", "x555"]


@pytest.mark.parametrize("method", ["exhaustive", "forward", "backward", "stepwise"])
def test_exact_fit_takes_no_needless_term(method):
    data = random_data(0).eval("y = 2 + a - 3 * c")
    assert ic.select_terms("y ~ a + b + c + e + g", data, method=method, criterion="aic").terms == [
        "a",
        "c",
    ]


@pytest.mark.parametrize("options", [{}, {"by_size": True}, {"max_terms": 3}])
def test_ebic_counts_the_models_of_each_size(options):
    data, terms = random_data(4, 90), POOL[:8]
    table = table_of_all(data, terms, [], options.get("max_terms", 99))
    values = table.bic + 2 * np.log(special.comb(len(terms), table["size"]))
    found = ic.select_terms(
        "y ~ " + " + ".join(terms), data, criterion="ebic", **options
    ).table.ebic
    assert_allclose(
        found, values.groupby(table["size"]).min() if "by_size" in options else np.sort(values)[:10]
    )


@pytest.mark.parametrize("method", ["backward", "stepwise"])
def test_terms_that_share_columns(method):
    y = signal.lfilter([1], [1, -0.7], np.random.default_rng(1).normal(size=300))
    selection = ic.select_terms(
        "y ~ lags(y, 12) + lags(y, 1) + lags(y, 3)", {"y": y}, method=method, criterion="bic"
    )
    assert selection.terms == ["lags(y, 1)"]


@pytest.mark.parametrize(
    ("n_rows", "n_terms", "options"),
    [
        (100, 200, {"method": "forward"}),
        (100, 200, {"method": "forward", "weights": np.linspace(1, 3, 100)}),
        (100, 200, {"method": "forward", "groups": np.arange(100) // 4}),
        (100, 90, {"method": "backward"}),
        (100, 70, {"method": "stepwise"}),
        (50, 25, {}),
        (24, 26, {}),
    ],
)
def test_default_with_many_columns_does_not_overfit(n_rows, n_terms, options):
    rng, sizes = np.random.default_rng(0), []
    for _ in range(5):
        data = pd.DataFrame(rng.normal(size=(n_rows, n_terms))).add_prefix("x")
        formula, data["y"] = (
            "y ~ " + " + ".join(data),
            2 * (data.x0 + data.x1) + rng.normal(size=n_rows),
        )
        terms = ic.select_terms(formula, data, **options).terms
        assert {"x0", "x1"} <= set(terms)
        sizes.append(len(terms))
    assert np.mean(sizes) < 3.5


def table_of_all(data, terms, keep, max_terms, **options):
    subsets = list(allowed_subsets(terms, keep, max_terms))
    table = ic.compare(
        ["y ~ " + " + ".join(["1", *keep, *subset]) for subset in subsets], data, **options
    ).table
    return table.assign(size=[len(subset) for subset in subsets])


@settings(max_examples=30)
@given(
    seed=st.integers(0, 10**6),
    picked=st.lists(st.sampled_from(POOL[:8] + POOL[10:]), min_size=7, max_size=9, unique=True),
    options=st.sampled_from(
        [{"weights": "w"}, {"groups": "unit"}, {"groups": "unit", "weights": "w"}]
    ),
    absorb=st.sampled_from([None, "unit", "wave", ["unit", "wave"]]),
    max_terms=st.sampled_from([2, 5, 99]),
)
def test_floors_of_cross_validation_never_cut_a_better_model(
    seed, picked, options, absorb, max_terms
):
    data, terms = random_data(seed, 90), with_margins(picked)
    data = data.assign(
        wave=np.arange(90) ** 2 % 11, y=data.y + 2 * data.unit, g=np.resize(list("pqrqprq"), 90)
    )
    criterion, options = (
        "group_cv" if "groups" in options else "loocv",
        options | {"absorb": absorb},
    )
    expected, formula = (
        table_of_all(data, terms, [], max_terms, **options),
        "y ~ " + " + ".join(terms),
    )
    options |= {"max_terms": max_terms, "criterion": criterion, "method": "exhaustive"}
    best = ic.select_terms(formula, data, n_best=5, **options)
    by_size = ic.select_terms(formula, data, by_size=True, **options)
    assert_allclose(best.table[criterion], np.sort(expected[criterion])[:5], rtol=1e-8)
    assert_allclose(by_size.table[criterion], expected.groupby("size")[criterion].min(), rtol=1e-8)


@settings(max_examples=15)
@given(
    seed=st.integers(0, 10**6),
    max_terms=st.integers(1, 4),
    weights=st.sampled_from([None, "w"]),
    criterion=st.sampled_from(["cp", "bic"]),
)
def test_a_few_of_many_terms_are_those_of_refitting_every_subset(
    seed, max_terms, weights, criterion
):
    data, terms = random_data(seed), [*POOL, "I(a + 1e-6 * c)", "poly(c, 3)", "b:c"]
    expected = pd.DataFrame(
        scores(data, terms, [], max_terms, weights, criterion, None), columns=["size", "value"]
    )
    options, formula = (
        {"max_terms": max_terms, "weights": weights, "criterion": criterion},
        "y ~ " + " + ".join(terms),
    )
    with mock.patch("sm_infocrit.search.terms.scorers.SubsetScorer.most_exact", 0):
        best = ic.select_terms(formula, data, n_best=8, **options)
        by_size = ic.select_terms(formula, data, by_size=True, **options)
    assert_allclose(best.table[criterion], np.sort(expected.value)[:8], rtol=1e-7)
    assert_allclose(by_size.table[criterion], expected.groupby("size").value.min(), rtol=1e-7)


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"groups": "unit"}])
def test_three_terms_that_only_work_together_are_found_among_hundreds(options):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(80, 200))).add_prefix("x")
    formula, hidden = "y ~ " + " + ".join(data), rng.normal(size=80)
    data["x199"] = data.x7 + data.x130 + hidden / 50
    data = data.assign(
        y=hidden + rng.normal(size=80) / 3, w=rng.uniform(1, 2, 80), unit=np.arange(80) % 20
    )
    assert ic.select_terms(formula, data, max_terms=3, **options).terms == ["x7", "x130", "x199"]
    assert (
        "x199" not in ic.select_terms(formula, data, max_terms=3, method="forward", **options).terms
    )


@settings(max_examples=25)
@given(
    seed=st.integers(0, 10**6),
    picked=st.lists(st.sampled_from(POOL[:8] + POOL[10:]), min_size=3, max_size=6, unique=True),
    method=st.sampled_from(["forward", "backward", "stepwise"]),
    options=st.sampled_from(
        [{"criterion": "loocv", "weights": "w"}, {"criterion": "group_cv", "groups": "unit"}]
    ),
    absorb=st.sampled_from([None, "unit", "wave", ["unit", "wave"]]),
)
def test_each_greedy_step_by_cross_validation_is_the_best(seed, picked, method, options, absorb):
    data, terms = random_data(seed, 90), with_margins(picked)
    data = data.assign(wave=np.arange(90) ** 2 % 11, g=np.resize(list("pqrqprq"), 90))
    table = table_of_all(data, terms, [], 99, absorb=absorb, **options)[options["criterion"]]
    values = dict(zip(map(frozenset, allowed_subsets(terms, [], 99)), table, strict=True))
    selection = ic.select_terms(
        "y ~ " + " + ".join(terms), data, method=method, absorb=absorb, **options
    )
    path = [frozenset(formula[4:].split(" + ")) - {"1"} for formula in selection.table.index]
    for model, following in itertools.pairwise([*path, path[-1]]):
        moves = [
            m
            for m in values
            if len(m ^ model) == 1 and method != ("backward" if m > model else "forward")
        ]
        drops_alias = following < model and np.isclose(values[following], values[model], rtol=1e-11)
        assert drops_alias or np.isclose(
            values[following], min(values[m] for m in [model, *moves]), rtol=1e-9
        )
