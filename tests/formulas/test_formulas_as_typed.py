"""Formulas as people type them: the right value, or an error that names the cause."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import sm_infocrit as ic
from sm_infocrit.formulas.syntax import parse
from tests.reference import refit

TERMS = st.recursive(
    st.sampled_from(["a", "b", "c", "f(d,  e)", "0", "1", "-1"]),
    lambda inner: st.tuples(
        inner,
        st.sampled_from([" + ", " + ", " - ", ":", "*", "/"]),
        inner,
        st.sampled_from(["", "", "**2"]),
    ).map(lambda parts: "({}{}{}){}".format(*parts)),
    max_leaves=7,
)


@settings(max_examples=400)
@given(TERMS)
def test_terms_expand_as_in_patsy(right):
    try:
        expected = patsy.ModelDesc.from_formula(f"y ~ {right}").rhs_termlist
    except patsy.PatsyError:
        with pytest.raises(ValueError, match="cannot be read"):
            parse(f"y ~ {right}", False)
    else:
        assert parse(f"y ~ {right}", False).terms == tuple(
            tuple(f.code for f in term.factors) for term in expected
        )


@pytest.mark.parametrize(
    "right",
    ["*".join(f"x{j}" for j in range(24)), "({})**9".format("+".join(f"x{j}" for j in range(60)))],
)
def test_terms_are_counted_before_they_are_expanded(right):
    with pytest.raises(ValueError, match="2,000 terms"):
        ic.select_terms(f"y ~ {right}", {})


def test_long_formulas_leave_the_recursion_limit_alone():
    limit, formulas = (
        sys.getrecursionlimit(),
        [" + ".join(["y ~ 1", *(f"x{k}_{j}" for j in range(1200))]) for k in range(3)],
    )
    with ThreadPoolExecutor(3) as pool:
        assert [len(model.terms) for model in pool.map(parse, formulas)] == [1201] * 3
    assert sys.getrecursionlimit() == limit


@pytest.mark.parametrize(
    ("formula", "remedy"),
    [
        ("y ~ I(year^2)", r"\*\*"),
        ("y ~ x^2", r"\*\*"),
        ("y ~ (x + z)^2", r"\*\*"),
        ("y ~ x**2", r"I\(x\*\*2\)"),
        ("y ~ factor(g)", r"C\("),
        ("y ~ as.factor(g)", r"C\("),
        ("y ~ x + offset(z)", "offset="),
    ],
)
def test_habits_from_r_are_told_what_to_write(panel, formula, remedy):
    with pytest.raises(ValueError, match=remedy):
        ic.compare([formula], panel)


@pytest.mark.parametrize("formula", ["y ~ x**d", "y ~ (x + z)**d"])
def test_placeholder_that_changes_nothing_is_refused(panel, formula):
    with pytest.raises(ValueError, match=r"poly\(x, d\)"):
        ic.select_degree(formula, panel, degrees=[2, 3])


def test_exclusive_or_of_truth_values_stays(panel):
    assert_allclose(
        ic.compare(["y ~ I((x > 2) ^ (z > 0))"], panel).best.aic,
        refit("y ~ I((x > 2) != (z > 0))", panel).aic,
    )


def cosines(x, count):
    return np.cos(np.outer(x, np.arange(1, count + 1)))


def by_range(x):
    return (x - x.min()) / (x.max() - x.min())


@pytest.mark.parametrize(
    "term",
    [
        "poly(x - x.mean(), 2)",
        "I((x - np.mean(x)) / np.std(x))",
        "I(x > x.median())",
        "I(x / max(x))",
        "I(x - x.quantile(0.2)):z",
        "bs(x, knots=np.percentile(x, [30, 60]))",
        "I(x - x[g == 'a'].mean())",
        "g.map(x.groupby(g).mean())",
        "cosines(x, 2)",
        "C(g, levels=sorted('abc'))",
        "x.map(lambda v: v * v)",
        "pd.cut(x, [0, 2, 3, 5])",
    ],
)
def test_prediction_does_not_depend_on_the_other_new_rows(panel, term):
    best = ic.compare([f"y ~ {term}"], panel).best
    for fit in (best, pickle.loads(pickle.dumps(best))):
        for rows in (panel[:4], panel[50:51], panel[::-7], panel):
            assert_allclose(fit.predict(rows), best.fittedvalues[rows.index])


def winsorize(x):
    return x.clip(*x.quantile([0.02, 0.98]))


def fill(x):
    return x.fillna(x.mean())


def zscore(x):
    return stats.zscore(x)


@pytest.mark.parametrize(
    "term",
    [
        "x.rank()",
        "zscore(x)",
        "x.groupby(g).transform('mean')",
        "x.cumsum()",
        "I(x - x.iloc[0])",
        "np.arange(len(x))",
        "pd.qcut(x, 3)",
        "pd.cut(x, 3)",
        "by_range(x)",
        "winsorize(x)",
        "g.astype('category').cat.codes",
        "np.r_[0, x[:-1]]",
    ],
)
def test_function_of_a_whole_column_is_right_on_its_own_rows_and_else_refused(panel, term):
    best = ic.compare([f"y ~ {term}"], panel).best
    assert_allclose(best.predict(panel), best.fittedvalues)
    for rows in (panel[50:51], panel[-9:]):
        with pytest.raises(ValueError, match="other rows of its column"):
            best.predict(rows)
    with pytest.raises(ValueError, match="other rows of its column"):
        ic.compare([f"y ~ {term}"], panel).cross_validate()


def test_dependence_that_only_the_new_rows_show_is_refused(panel):
    best = ic.compare(["y ~ fill(x)"], panel).best
    assert_allclose(best.predict(panel[:5]), best.fittedvalues[:5])
    with pytest.raises(ValueError, match="other rows of its column"):
        best.predict(pd.DataFrame({"x": [1, np.nan, 2, 3, 4]}))


def test_whole_column_inside_a_lag_is_refused(panel):
    best = ic.compare(["y ~ lags(zscore(x), 1)"], panel).best
    with pytest.raises(ValueError, match="other rows of its column"):
        best.predict(panel[-9:])


@pytest.mark.parametrize(
    "term",
    [
        "x.ewm(alpha=0.1).mean()",
        "x.expanding().max()",
        "x.rolling(3, min_periods=1).mean()",
        "x.shift(1, fill_value=0)",
        "x.diff().fillna(0)",
    ],
)
def test_running_values_need_the_rows_of_the_fit_first(panel, term):
    best = ic.compare([f"y ~ {term}"], panel[:100]).best
    column = eval(term, {"x": panel.x})
    assert_allclose(best.predict(panel), best.params.iloc[0] + best.params.iloc[1] * column)
    with pytest.raises(ValueError, match="where its column starts"):
        best.predict(panel[100:])


@pytest.mark.parametrize(
    ("term", "lost"),
    [
        ("x.shift(2)", 2),
        ("x.diff()", 1),
        ("x.rolling(3).mean()", 2),
        ("x.groupby(unit).shift(1)", 1),
        ("x.diff().abs()", 1),
        ("lags(cosines(x, 1)[:, 0], 1)", 1),
        ("lags(x.clip(0, 3), 1, by=unit, time=year)", 1),
    ],
)
def test_hand_written_shifts_predict_from_the_rows_given(panel, term, lost):
    best = ic.compare([f"y ~ {term}"], panel).best
    assert_allclose(best.predict(panel[-8:]), np.r_[[np.nan] * lost, best.fittedvalues[lost - 8 :]])


@pytest.mark.parametrize(
    ("term", "plain"),
    [
        ("I(np.log(w) > 0)", "I(w > 1)"),
        ("I(1 * (abs(w) > 1))", "I(w > 1)"),
        ("w.gt(1)", "I(w > 1)"),
        ("np.greater(w, 1)", "I(w > 1)"),
        ("I((w > 1).astype(int))", "I(w > 1)"),
        ("I(~(w.values > 1))", "I(w > 1)"),
        ("x.where(w > 1, 0)", "I(x * (w > 1))"),
        ("np.select([w > 1], [x], 0)", "I(x * (w > 1))"),
        ("w.between(1, 9)", "I(w > 1)"),
        ("np.floor(w).isin([1])", "I(w > 1)"),
        ("np.floor(w).astype(str)", "I(w > 1)"),
    ],
)
def test_what_is_decided_on_a_missing_value_is_missing(panel, term, plain):
    panel.loc[5:14, "w"] = np.nan
    assert_allclose(
        ic.compare([f"y ~ {term}"], panel).table.aic, refit(f"y ~ {plain}", panel.dropna()).aic
    )


def test_missing_values_follow_three_valued_logic_and_shifts(panel):
    panel.loc[5:14, "w"] = np.nan
    assert (
        ic.compare(["y ~ I(w.isna() | (w > 1))", "y ~ np.where(w.isna(), 0, w > 1)"], panel).nobs
        == 120
    )
    assert ic.compare(["y ~ I((w > 1) & (z > 0))"], panel).n_dropped == (panel.z[5:15] > 0).sum()
    assert ic.compare(["y ~ I(w.diff() > 0)"], panel).n_dropped == 12
    assert ic.compare(["y ~ lags(w > 1, 1)", "y ~ I(lags(w, 1) > 1)"], panel).n_dropped == 11


@pytest.mark.parametrize(
    "code", ["x - lags(x, 1)", "lags(x, 1) - x.values", "np.where(x > 0, x - lags(x, 1), 0)"]
)
def test_lags_meet_a_variable_row_by_row(panel, code):
    expected = refit("y ~ x.diff()", panel).aic
    assert_allclose(
        [ic.compare([f"y ~ I({code})"], panel).best.aic, refit(f"y ~ I({code})", panel).aic],
        expected,
    )


@pytest.mark.parametrize(
    "code", ["id % 2", "np.mod(id, 2)", "(id - 10**17) ** 2 % 4", "id - id // 2 * 2"]
)
@pytest.mark.parametrize("dtype", ["int64", "Int64"])
def test_long_identifiers_stay_exact(panel, code, dtype):
    data = panel.assign(id=pd.array(10**17 + np.arange(120), dtype), odd=np.arange(120) % 2)
    assert_allclose(
        ic.compare([f"y ~ I({code})"], data).table.aic,
        refit("y ~ odd", panel.assign(odd=data.odd)).aic,
    )


@pytest.mark.parametrize(
    "code", ["k**4 / 1e28", "k * k * k * k / 1e28", "np.power(k, 4) / 1e28", "k.pow(4) / 1e28"]
)
def test_integers_do_not_wrap(panel, code):
    data = panel.assign(k=(panel.x * 1e7).astype(int))
    assert_allclose(
        ic.compare([f"y ~ I({code})"], data).table.aic, refit("y ~ I((k / 1e7)**4)", data).aic
    )


def test_contrast_that_does_not_span_the_constant(panel):
    coding = np.eye(12)[:, :2]  # noqa: F841
    for formula in ("y ~ 0 + C(unit, coding) + poly(x, {})", "y ~ C(unit, coding) + poly(x, {}):g"):
        poly = ic.poly  # noqa: F841
        assert_allclose(
            ic.select_degree(formula.format("d"), panel, degrees=[2]).table.aic,
            smf.ols(formula.format(2), panel).fit().aic,
        )


@pytest.mark.parametrize(
    "column",
    [
        "frame.loc[:, 'z']",
        "frame[['z']]",
        "frame.iloc[:, 3]",
        "frame[name]",
        "frame.groupby('g').z.shift()",
        "frame.groupby(frame.g)[name].shift()",
        "frame.iloc[:, 2:4]",
        "np.sum(frame[['x', 'z']], axis=1)",
    ],
)
def test_no_way_of_picking_a_column_stores_the_others(panel, column):
    frame, name = panel.assign(secret="do not store"), "z"  # noqa: F841
    selection = ic.compare([f"frame.y ~ {column}"])
    assert b"do not store" not in pickle.dumps((selection, selection.best))
    assert_allclose(selection.best.ssr, smf.ols(f"y ~ {column}", panel).fit().ssr)


@pytest.mark.parametrize("code", ["frame.values[:, 0]", "frame.eval('x + z')", "pick(frame)"])
def test_code_that_hides_which_columns_it_uses_is_refused(panel, code):
    frame = panel[["x", "z", "w"]]  # noqa: F841

    def pick(frame):
        return frame.x

    with pytest.raises(ValueError, match="which columns of frame"):
        ic.compare([f"y ~ {code}"], panel)


@pytest.mark.parametrize(
    "code", ["frame", "frame.values", "I(frame - frame.mean())", "np.exp(frame)"]
)
def test_a_frame_may_be_used_whole(panel, code):
    frame = panel[["x", "z"]]  # noqa: F841
    assert_allclose(
        ic.compare([f"y ~ {code}"], panel).best.ssr, smf.ols(f"y ~ {code}", panel).fit().ssr
    )


@pytest.mark.parametrize(
    ("formula", "plain"),
    [
        ("np.log(y) ~ .", "np.log(y) ~ x + z + g + year"),
        ('y ~ . - Q("x.1 - z") - Q(7)', "y ~ z + g"),
        ("y ~ (. - Q('class'))**2", "y ~ (x + z + year)**2"),
        ("y ~ C:. - C:Q('class')", "y ~ z:x + z + z:year"),
    ],
)
def test_dot_is_every_column_that_nothing_else_uses(panel, formula, plain):
    data = panel.rename(columns={"x": "x.1 - z", "z": "C", "g": "class", "year": 7})
    selection = ic.compare([formula], data, weights=data.w, groups="unit")
    assert_allclose(selection.best.predict(data), refit(plain, panel, "w").fittedvalues)


def test_dot_in_the_other_entry_points(panel):
    data = panel[["y", "x", "z", "w"]].rename(columns={"w": "d"})
    assert ic.select_terms("y ~ .", data, criterion="bic").terms == ["x", "z"]
    assert_allclose(
        ic.select_degree("y ~ . - x + poly(x, d)", data).table.aic[2],
        refit("y ~ z + w + poly(x, 2)", panel).aic,
    )


@pytest.mark.parametrize(
    "right", ["x | unit + year", "1 | unit", "x + (1 | unit)", ". | unit", "x | unit | z ~ w"]
)
def test_a_bar_is_told_to_absorb(panel, right):
    with pytest.raises(ValueError, match="absorb="):
        ic.select_terms(f"y ~ {right}", panel)


def test_a_bar_inside_code_is_an_or(panel):
    formulas = ["y ~ I((x > 2) | (g == 'a|b'))"]
    assert_allclose(ic.compare(formulas, panel).table.aic, refit("y ~ I(x > 2)", panel).aic)


@pytest.mark.parametrize(
    ("right", "advice"),
    [(". - Year", "'year'"), ("x - z", r"I\(a - b\)"), ("x * z - x:w", "x:w"), (". - C(g)", "C")],
)
def test_removing_a_term_that_is_not_there_is_refused(panel, right, advice):
    with pytest.raises(ValueError, match=f"removes.*{advice}"):
        ic.compare([f"y ~ {right}"], panel)
    assert parse(f"y ~ {right}").terms  # as when a stored selection is opened


def test_removals_that_make_sense_stay(panel):
    data = panel[["y", "x", "z", "unit"]]
    selection = ic.compare(["y ~ . - unit - y - 1", "y ~ x * z - z:x"], data, groups="unit")
    assert selection.table.n_params.tolist() == [2, 3]
    crossed = ic.select_degree("y ~ (x + z + w)**d - x:z", panel, degrees=[1, 2])
    assert crossed.table.n_params.tolist() == [4, 6]


@pytest.mark.parametrize("name", ["x:g[T.b]", "g[T.b] : x"])
def test_an_interaction_has_one_coefficient_in_either_order(panel, name):
    fits = [refit("y ~ x * g", panel), refit("y ~ g * x + z", panel)]
    expected = [fits[0].params["x:g[T.b]"], fits[1].params["g[T.b]:x"]]
    assert_allclose(
        ic.compare(["y ~ x * g", "y ~ g * x + z"], panel).coefficient(name).coef, expected
    )
    assert_allclose(ic.compare(fits).coefficient(name).coef, expected)


@pytest.mark.parametrize("name", ["lags(x,d)[0]", "lags(x, 1)", "lags( x, 3 )[0]"])
def test_one_lag_is_found_in_every_order(panel, name):
    selection = ic.select_degree("y ~ lags(x, d)", panel[["y", "x"]], degrees=range(4))
    expected = [np.nan, *(selection.fit(order).params.iloc[1] for order in (1, 2, 3))]
    assert_allclose(selection.coefficient(name).coef, expected)


def test_a_term_stands_for_its_only_column(panel):
    selection = ic.compare(["y ~ I(z > 0) + g"], panel)
    assert_allclose(selection.coefficient("I(z>0)").coef, selection.best.params["I(z > 0)[T.True]"])
    with pytest.raises(ValueError, match=r"one of g\[T.b\], g\[T.c\]"):
        selection.coefficient("g")


@pytest.mark.filterwarnings("ignore:Using dict data")
def test_series_to_predict_from_are_not_paired_by_position(panel):
    selection = ic.compare(["y ~ x + z"], panel)
    rows = panel.iloc[5:8]
    for model in (selection, selection.best):
        with pytest.raises(ValueError, match="different index"):
            model.predict({"x": rows.x, "z": rows.z[::-1]})
        assert_allclose(model.predict({"x": list(rows.x), "z": rows.z}), model.predict(rows))


def test_polars_columns_need_no_pyarrow(monkeypatch):
    polars = pytest.importorskip("polars")
    monkeypatch.delattr(polars.Series, "to_arrow")
    days = pd.date_range("2020-03-27", periods=8, tz="Europe/Paris")
    columns = {
        "y": [1.0, 3, 2, 5, 4, 8, 6, 9],
        "k": [1, None, 4, 3, 2, 2, 7, 5],
        "g": list("ababbaab"),
        "day": list(days.to_pydatetime()),
    }
    frame = polars.DataFrame(columns, schema_overrides={"g": polars.Enum(["b", "a"])})
    expected = pd.DataFrame(columns).astype({"g": pd.CategoricalDtype(["b", "a"])})
    found, expected = (ic.compare(["y ~ k + g + poly(day, 1)"], d).best for d in (frame, expected))
    pd.testing.assert_series_equal(found.params, expected.params)
