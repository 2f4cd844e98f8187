import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import sm_infocrit as ic
from sm_infocrit.internals import design_of
from tests.reference import assert_row_is_refit, refit

FORMULA = "y ~ poly(x, d)"
FORMULAS = [
    "y ~ poly(x, @)",
    "np.log(y) ~ g * poly(x, @) + z",
    "y ~ 0 + poly(x, @)",
    "y ~ 0 + g + poly(x, @)",
    "y ~ poly(x, @):g",
    "y ~ poly(x, @):poly(z, 2) + poly(z, 2)",
    "y ~ 0 + poly(x, @, raw=True)",
    "y ~ poly(x, @, raw=True) * z",
    "y ~ x + poly(np.log(x), @ + 1) + poly(x, 1)",
    "y ~ poly(center(x), degree=@) + C(g, Helmert):z + C(h)",
    "y ~ bs(x, df=@ + 3) + g:C(h)",
    "y ~ cr(x, df=@ + 2) + C(many)",
    "y ~ np.vander(x, @ + 1)[:, :-1]",
    "y ~ I(x**@) + C(g, Treatment('b'))",
    "y ~ (x + z + g)**@",
    "y ~ ns(x, @) * g",
    "y ~ poly(x, z, degree=@) + g",
    "y ~ 0 + poly(x, z, @, raw=True)",
    "y ~ fourier(many, @, period=8) + fourier(x, @, 3.5)",
]


def random_data(seed, n=90):
    rng = np.random.default_rng(seed)
    columns = {"x": rng.uniform(1, 3, n), "z": rng.normal(size=n), "w": rng.uniform(0.2, 4, n)}
    factors = {
        "g": rng.choice(list("abc"), n),
        "h": rng.integers(0, 2, n),
        "many": np.arange(n) % 30,
    }
    return pd.DataFrame(columns | factors).assign(
        y=lambda d: 9 + np.sin(3 * d.x) + rng.normal(size=n)
    )


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("weights", [None, "w"])
def test_every_row_and_fit_is_the_plain_refit(formula, weights):
    data = random_data(len(formula))
    selection = ic.select_degree(
        formula.replace("@", "d"), data, degrees=[1, 2, 3], weights=weights
    )
    for degree, row in selection.table.iterrows():
        expected, fit = (
            refit(formula.replace("@", str(degree)), data, weights),
            selection.fit(degree),
        )
        assert_row_is_refit(row, expected)
        assert (type(fit), type(fit.model)) == (type(expected), type(expected.model))
        assert fit.params.index.tolist() == expected.params.index.tolist()
        assert_allclose(
            [fit.params, fit.bse], [expected.params, expected.bse], rtol=1e-6, atol=1e-10
        )
        assert_allclose(fit.predict(data[:7]), expected.predict(data[:7]))


@given(st.integers(0, 10**6), st.sampled_from(FORMULAS), st.integers(1, 4))
def test_table_is_the_plain_refit_on_the_complete_rows(seed, formula, degree):
    data = random_data(seed)
    data.loc[seed % 90, "x"] = np.nan
    row = ic.select_degree(formula.replace("@", "d"), data, degrees=range(1, 5)).table.loc[degree]
    assert_row_is_refit(row, refit(formula.replace("@", str(degree)), data.dropna()))


@given(
    st.integers(0, 10**6),
    st.sampled_from([1e-150, -1e-9, 1, 1e12, 1e150]),
    st.sampled_from([0, 2000, -1e5]),
)
def test_row_order_units_and_shifts_change_nothing(seed, unit, shift):
    data, formula = random_data(seed), "y ~ poly(x, d) + z + g"
    changed = data.assign(x=(data.x + shift) * unit, z=(data.z + shift) * unit).sample(
        frac=1, random_state=seed
    )
    tables = [
        ic.select_degree(formula, rows, degrees=range(7), groups="many").table
        for rows in (data, changed)
    ]
    assert_allclose(*tables, rtol=1e-7)


def test_wide_spline_sweep_is_factored_in_batches():
    data = random_data(0, 400)
    selection = ic.select_degree("y ~ bs(x, df=d) + z", data, degrees=range(3, 28))
    for degree in (3, 17, 27):
        assert_row_is_refit(selection.table.loc[degree], refit(f"y ~ bs(x, df={degree}) + z", data))
    assert selection.assess(n_draws=50, rng=0).frequencies.index.equals(selection.table.index)


def test_teaching_curve(curve):
    selection = ic.select_degree(FORMULA, curve)
    fits = {degree: refit(f"y ~ poly(x, {degree})", curve) for degree in range(1, 16)}
    assert selection.table.index.tolist() == list(fits)
    assert (
        selection.winners["aic"]
        == min(fits, key=lambda degree: fits[degree].aic)
        == selection.degree
        == 6
    )
    listed = ic.select_degree(FORMULA, curve, degrees=list(fits))
    assert listed.winners["rsquared_adj"] == max(fits, key=lambda degree: fits[degree].rsquared_adj)
    largest = ic.select_degree(FORMULA, curve, sigma2="largest", criterion="Mallows_Cp").table
    assert_allclose(largest.cp[6], (fits[6].ssr + 14 * fits[15].scale) / 30)
    assert_allclose(largest.mallows_cp[6], fits[6].ssr / fits[15].scale - 30 + 14)


def test_best_is_an_ordinary_fit(panel):
    fit, expected = (
        ic.select_degree("y ~ poly(x, d) + g", panel).fit(2),
        refit("y ~ poly(x, 2) + g", panel),
    )
    for kind in (1, 2, 3):
        assert_allclose(sm.stats.anova_lm(fit, typ=kind), sm.stats.anova_lm(expected, typ=kind))
    assert_allclose(
        fit.get_prediction(panel).summary_frame(), expected.get_prediction(panel).summary_frame()
    )
    assert_allclose(
        fit.t_test_pairwise("g").result_frame.coef, expected.t_test_pairwise("g").result_frame.coef
    )
    assert_allclose(fit.get_influence().cooks_distance, expected.get_influence().cooks_distance)
    assert fit.summary().tables[1].as_text() == expected.summary().tables[1].as_text()


@pytest.mark.parametrize(
    ("formula", "n_rows", "most"),
    [
        (FORMULA, 12, 6),
        ("y ~ poly(x, d) + z + w", 12, 5),
        ("y ~ poly(x, d) * g", 40, 6),
        ("y ~ poly(year, d)", 120, 9),
    ],
)
def test_default_degrees(panel, formula, n_rows, most):
    assert ic.select_degree(formula, panel[:n_rows]).table.index.tolist() == list(
        range(1, most + 1)
    )


def test_names_resolve_in_the_data_then_the_caller(curve):
    x, y, d, lags, poly = curve.x.to_numpy().copy(), list(curve.y), 2, 4, None  # noqa: F841
    selection = ic.select_degree("y ~ poly(x, d) + lags(x, 0)")
    x[:] = 0
    assert_allclose(selection.best.predict(curve), refit("y ~ poly(x, 6)", curve).fittedvalues)
    assert ic.select_degree(FORMULA, curve).degree == 6


def test_column_named_like_the_placeholder(panel):
    data = panel.rename(columns={"z": "d"})
    assert_allclose(
        ic.select_degree("y ~ d * poly(x, d)", data).table.aic[2],
        refit("y ~ z * poly(x, 2)", panel).aic,
    )


def test_any_integers(panel):
    table = ic.select_degree(
        "y ~ I(x**d) + I(year > 2004 + d)", panel, degrees=np.array([2, -1, 2])
    ).table
    assert table.index.tolist() == [-1, 2]
    assert_allclose(table.aic[-1], refit("y ~ I(1 / x) + I(year > 2003)", panel).aic)


def test_lag_grid_shares_one_sample(panel):
    formula, data = (
        "y ~ lags(y, p, by=unit, time=year) + z + lags(z, q, unit, year)",
        panel.sample(frac=1, random_state=0),
    )
    selection = ic.select_degree(formula, data, degrees={"p": [1, 2], "q": range(4)})
    earlier = {
        f"{name}{k}": panel.groupby("unit")[name].shift(k) for name in "yz" for k in (1, 2, 3)
    }
    sample = panel.assign(**earlier).dropna()
    assert selection.table.index.tolist() == [(p, q) for p in (1, 2) for q in range(4)]
    assert selection.winners["cp"] == (selection.degree.p, selection.degree.q)
    for (p, q), row in selection.table.iterrows():
        terms = [*(f"y{k + 1}" for k in range(p)), "z", *(f"z{k + 1}" for k in range(q))]
        expected = refit("y ~ " + " + ".join(terms), sample)
        assert_row_is_refit(row, expected)
        assert_allclose(selection.fit((p, q)).predict(panel)[sample.index], expected.fittedvalues)
        assert_allclose(
            selection.coefficient("lags(z, q, unit, year)[0]").coef[p, q],
            expected.params.get("z1", np.nan),
        )


def test_undefined_values_are_explained_and_never_chosen(curve):
    selection = ic.select_degree(FORMULA, curve[:6], degrees=range(1, 6), criterion="aic")
    assert selection.table.loc[5].drop(["n_params", "mse"]).isna().all()
    assert selection.table.loc[4, ["rcp", "aicc"]].isna().all()
    assert selection.degree < 5
    assert "mallows_cp" not in selection.winners
    assert any("undefined for degree 5" in note for note in selection.notes)
    with pytest.raises(ValueError, match=r"No candidate has a value of cp.*Use smaller"):
        ic.select_degree(FORMULA, curve[:6], degrees=[5])


def test_constant_response_takes_the_smallest_model(curve):
    selection = ic.select_degree(FORMULA, curve.assign(y=0.1), degrees=range(4))
    assert (selection.degree, selection.best.params.size) == (0, 1)
    assert selection.table.rsquared_adj.isna().all()


def test_notes(curve):
    assert any(
        "top of the range" in note
        for note in ic.select_degree(FORMULA, curve, degrees=[1, 3]).notes
    )
    assert not ic.select_degree(FORMULA, curve).notes  # degrees 5 and 6 predict much alike
    walk = pd.DataFrame({"x": range(300), "y": np.random.default_rng(0).normal(size=300).cumsum()})
    assert any(
        "autocorrelated" in note for note in ic.select_degree(FORMULA, walk, errors="iid").notes
    )
    assert not any(
        "autocorrelated" in note
        for note in ic.select_degree("y ~ lags(y, d)", walk, degrees=[1]).notes
    )


def test_editing_the_table_does_not_reach_the_selection(curve):
    selection = ic.select_degree(FORMULA, curve)
    selection.table.iloc[:, 1:] = 0.0
    selection.table.index = selection.table.index[::-1]
    assert_allclose(selection.best.aic, refit("y ~ poly(x, 6)", curve).aic)


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ x", {}, "no placeholder d"),
        (FORMULA, {"degrees": {"p": [1]}}, "no placeholder p"),
        ("y ~ x + d", {"degrees": [1]}, "stands alone"),
        ("I(y**d) ~ x", {"degrees": [1]}, "response"),
        ("y ~ fourier(x, d, period=2)", {}, "Pass the values"),
        ("y ~ bs(x, df=d)", {"degrees": [2]}, "too small"),
        ("y ~ bs(x, df=d)", {"degrees": [10**9]}, "at most 1,000"),
        ("y ~ poly(X, d)", {}, "'X' is not a column.*Did you mean 'x'"),
        ("y ~ poly(x, d) + id", {}, "id is not a column"),
        ("y ~ poly(log(x), d)", {}, r"np\.log"),
        ("y ~ poly(x, d", {}, "cannot be read"),
        ("y ~ poly(x, d) + net sales", {}, r'Q\("net sales"\)'),
        ("~ poly(x, d)", {}, "one response"),
        ("g ~ poly(x, d)", {}, "g must be numeric"),
        ("y ~ poly(g, d)", {}, "g must be numeric"),
        ("np.log(y - y.min()) ~ poly(x, d)", {}, "infinite"),
        ("y ~ poly(x, d) + I(1 / (year - 2000))", {}, "infinite"),
        ("y ~ poly(year, d)", {"degrees": [10]}, "distinct.*at most 9"),
        ("y ~ poly(0 * x, d)", {}, "distinct"),
        ("y ~ lags(y, d)", {"degrees": [120]}, "No rows are left"),
        ("y ~ lags(y, d, time=year)", {"degrees": [1]}, "repeated"),
        (None, {}, "string"),
        (FORMULA, {"degrees": [101]}, "at most 100"),
        (FORMULA, {"degrees": [-1]}, "at least 0"),
        (FORMULA, {"degrees": []}, "empty"),
        (FORMULA, {"degrees": 3}, "range"),
        (FORMULA, {"degrees": [1.5]}, "integer"),
        (FORMULA, {"degrees": range(10**12)}, "10,000"),
        ("y ~ lags(x, p) + lags(z, q)", {"degrees": {"p": range(101), "q": range(100)}}, "10,000"),
        (FORMULA, {"criterion": "mse"}, "Choose one of cp"),
        (FORMULA, {"criterion": "group_cv"}, "groups="),
        (FORMULA, {"sigma2": "smallest"}, "sigma2"),
        (FORMULA, {"dk_params": -1}, "dk_params"),
        (FORMULA, {"cov_type": "robust"}, "HC1"),
        (FORMULA, {"cov_type": "HAC"}, "maxlags"),
        (FORMULA, {"cov_type": "cluster"}, "groups"),
        (FORMULA, {"cov_kwds": {"maxlags": 1}}, "cov_type"),
    ],
)
def test_bad_input_names_its_cause(panel, formula, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        ic.select_degree(formula, panel, **options)


def test_bad_data_names_its_cause(panel):
    cases = [
        (panel[:0], "empty"),
        (pd.concat([panel, panel.x], axis=1), "several columns"),
        ("file.csv", "DataFrame"),
    ]
    for data, cause in [
        *cases,
        (panel.set_index("x"), "reset_index"),
        (panel.assign(y=panel.y * 1e200), "units"),
    ]:
        with pytest.raises((ValueError, TypeError), match=cause):
            ic.select_degree(FORMULA, data)


def test_huge_factor_is_absorbed_unasked():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"x": rng.normal(size=18_000), "y": rng.normal(size=18_000), "firm": np.arange(18_000) // 3}
    )
    selection = ic.select_degree("y ~ poly(x, d) + C(firm)", data, degrees=[1])
    within = data - data.groupby("firm").transform("mean")
    assert_allclose(selection.table.mse[1] * 18_000, refit("y ~ 0 + x", within).ssr)
    assert selection.best.df_resid == 18_000 - 6001
    assert_allclose(ic.raw_coefficients(selection.best).coef, refit("y ~ 0 + x", within).params)
    assert_allclose(
        ic.compare(["y ~ x", "y ~ C(firm)"], data).table.mse.iloc[1], np.mean(within.y**2)
    )
    with pytest.raises(ValueError, match=r"limit is 5,000.*absorb="):
        ic.select_terms("y ~ x + C(firm)", data)


@given(st.integers(0, 10**6), st.sampled_from([3, 12, 40]), st.sampled_from(FORMULAS[:5]))
def test_tied_x_and_shuffled_rows_give_the_plain_refit(seed, n_values, formula):
    data = random_data(seed).assign(x=np.arange(90) % n_values + 1.0)
    shuffled = data.sample(frac=1, random_state=seed)
    row = ic.select_degree(formula.replace("@", "d"), shuffled, degrees=[1, 2]).table.loc[2]
    assert_row_is_refit(row, refit(formula.replace("@", "2"), data))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ D * poly(x, @)",
        "y ~ D + poly(x, @) + poly(x, @):D",
        "y ~ C(many) + D * bs(x, df=@ + 2)",
    ],
)
def test_interacting_coefficient_is_read_at_zero(formula):
    data = random_data(1, 300).assign(x=lambda d: d.x - 1.7, D=lambda d: 1.0 * d.h)
    selection = ic.select_degree(formula.replace("@", "d"), data, degrees=[1, 3], cov_type="HC1")
    fits = [refit(formula.replace("@", str(degree)), data, cov_type="HC1") for degree in (1, 3)]
    for found, fit in zip(selection.coefficient("D").to_numpy(), fits, strict=True):
        rows = patsy.dmatrix(design_of(fit.model), {"x": [0, 0], "D": [0.0, 1.0], "many": [0, 0]})
        jump = fit.t_test(rows[1] - rows[0])
        assert_allclose(found, [jump.effect.item(), jump.sd.item()])
    assert_allclose(ic.compare(fits).coefficient("D"), selection.coefficient("D"))


def test_coefficient_survives_an_unfittable_candidate_and_removed_data(panel, tmp_path):
    selection = ic.select_degree("y ~ z + poly(year, d, raw=True)", panel, degrees=[1, 8])
    selection.best.save(tmp_path / "fit", remove_data=True)
    with pytest.warns(RuntimeWarning, match="degree 8"):
        assert_allclose(
            selection.coefficient("z").coef, [refit("y ~ z + year", panel).params.z, np.nan]
        )
    assert selection.best.resid.size == 120


def test_coefficient_that_cannot_be_read_at_zero_is_refused(panel):
    data = panel.assign(D=1.0 * (panel.z > 0), day=pd.date_range("2020", periods=120))
    for formula, cause in [
        ("y ~ D + poly(x, d):C(D)", r"Add C\(D\)"),
        ("y ~ D * poly(day, d)", "center="),
    ]:
        with pytest.raises(ValueError, match=cause):
            ic.select_degree(formula, data, degrees=[2]).coefficient("D")


@pytest.mark.parametrize("options", [{}, {"family": "gamma"}, {"errors": "ar1"}])
@pytest.mark.parametrize("progress", [True, False])
def test_slow_fits_show_a_bar_unless_told_not_to(monkeypatch, capsys, options, progress):
    monkeypatch.setattr("sm_infocrit.parallel.DELAY_SECONDS", 0)
    rng = np.random.default_rng(0)
    data = {"x": rng.uniform(size=5000), "y": rng.uniform(1, 2, 5000)}
    ic.select_degree(FORMULA, data, progress=progress, **options)
    assert ("fitting" in capsys.readouterr().err) == progress
