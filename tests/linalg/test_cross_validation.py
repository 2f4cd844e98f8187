import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import sm_infocrit as ic
from tests.reference import assert_row_is_refit, cross_validate, refit

CONTROLS = [
    "",
    "+ z",
    "+ C(unit)",
    "+ C(unit) * z",
    "+ g + z",
    "+ C(unit, Sum) + g",
    "+ C(other)",
    "+ C(cell) + z",
]


@given(st.integers(0, 10**6), st.sampled_from(CONTROLS), st.sampled_from([3, 7, 24]), st.booleans())
def test_group_cv_is_refitting(seed, controls, n_groups, weighted):
    rng = np.random.default_rng(seed)
    unit = rng.permutation(np.append(np.arange(110) % n_groups, rng.integers(0, 2, 40)))
    data = pd.DataFrame(rng.normal(size=(150, 3)), columns=["x", "y", "z"])
    data = data.assign(
        unit=unit,
        g=rng.choice(list("abc"), 150),
        w=rng.uniform(0.2, 3, 150),
        other=np.arange(150) % 22,
    )
    data["cell"] = unit * 2 + (np.arange(150) % 7 == 0)
    weights = "w" if weighted else None
    selection = ic.select_degree(
        f"y ~ poly(x, d) {controls}", data, degrees=[0, 1, 3], groups="unit", weights=weights
    )
    for degree, row in selection.table.iterrows():
        assert_row_is_refit(row, refit(f"y ~ poly(x, {degree}) {controls}", data, weights), unit)


@pytest.mark.parametrize("n_blocks", [2, 5])
def test_time_blocks_that_extrapolate_keep_their_digits(n_blocks):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"t": np.arange(200), "y": rng.normal(size=200), "block": np.arange(200) * n_blocks // 200}
    )
    table = ic.select_degree("y ~ poly(t, d)", data, degrees=range(1, 11), groups="block").table
    for degree in table.index:
        errors = [
            out.y
            - np.polynomial.Legendre.fit(data.t.drop(out.index), data.y.drop(out.index), degree)(
                out.t
            )
            for _, out in data.groupby("block")
        ]
        assert_allclose(table.group_cv[degree], np.square(np.concatenate(errors)).mean(), rtol=1e-7)


def test_groups_larger_than_a_block_of_rows():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(40_000, 2)), columns=["x", "y"])
    groups = rng.choice(5, len(data), p=[0.5, 0.3, 0.1, 0.09, 0.01])
    table = ic.select_degree("y ~ poly(x, d)", data, groups=groups).table
    fit = refit("y ~ poly(x, 4)", data)
    leverages = np.square(np.linalg.qr(fit.model.exog)[0]).sum(axis=1)
    assert_allclose(table.group_cv[4], cross_validate(fit, groups), rtol=1e-10)
    assert_allclose(table.loocv[4], np.mean((fit.resid / (1 - leverages)) ** 2), rtol=1e-10)


def test_loss_of_rank_names_the_group(panel):
    data = panel.assign(only=panel.z * (panel.unit == "u03"))
    with pytest.raises(ValueError, match="without the group 'u03'"):
        ic.compare({"small": "y ~ x", "large": "y ~ x + only"}, data, groups="unit")


def test_leverage_of_one_names_the_row(panel):
    data = panel.assign(only=panel.x + (panel.index == 17))
    with pytest.raises(ValueError, match="row 17"):
        ic.compare({"small": "y ~ x", "large": "y ~ x + only"}, data, criterion="loocv")


def test_row_that_every_candidate_fits_alone_is_partialled_out(panel):
    selection = ic.select_degree(
        "y ~ poly(x, d) + only", panel.assign(only=panel.index == 17), degrees=[1, 2]
    )
    assert_allclose(
        selection.table.loocv[2], cross_validate(refit("y ~ poly(x, 2)", panel.drop(17)))
    )


def test_outlier_that_only_the_polynomial_fits_is_not_partialled_out(panel):
    panel.loc[0, "x"] = 1e7
    assert ic.select_degree("y ~ poly(x, d)", panel, degrees=[4, 5]).table.loocv.isna().all()


def test_fixed_effects_count_as_shared_however_they_are_coded(panel):
    formulas = ["y ~ x + unit", "y ~ 0 + C(unit) + x + z"]
    fits = [refit(formula, panel) for formula in formulas]
    expected = [cross_validate(fit, panel.unit) for fit in fits]
    assert_allclose(ic.compare(formulas, panel, groups="unit").table.group_cv, expected)
    assert_allclose(ic.compare(fits, groups="unit").table.group_cv, expected)


@given(
    st.integers(0, 10**6), st.sampled_from([None, "unit"]), st.sampled_from([4, 120]), st.booleans()
)
def test_rare_levels_are_set_aside_for_all_candidates(seed, groups, n_levels, weighted):
    rng, n = np.random.default_rng(seed), 60 if n_levels == 4 else 400
    data = pd.DataFrame(
        {"x": rng.integers(0, 9, n), "y": rng.normal(size=n), "w": rng.uniform(1, 2, n)}
    )
    data = data.assign(
        unit=rng.integers(0, 6, n), f=np.r_[-1, 900, 900, rng.integers(0, n_levels, n - 3)]
    )
    data.loc[2, "unit"] = data.unit[1]
    folds, weights = data.unit if groups else pd.Series(range(n)), "w" if weighted else None
    kept, formulas = data[folds.groupby(data.f).transform("nunique") > 1], ["y ~ x", "y ~ x + C(f)"]
    criterion, shuffled = "group_cv" if groups else "loocv", data.sample(frac=1, random_state=0)
    table = ic.compare(formulas, shuffled, groups=groups, weights=weights).table
    fits = [refit(formula, kept, weights) for formula in formulas]
    expected = [
        cross_validate(f, kept.unit) if groups else np.mean(left_out_residuals(f) ** 2)
        for f in fits
    ]
    assert_allclose(table[criterion], expected)
    assert_allclose(table.aic, [refit(formula, data, weights).aic for formula in formulas])


def left_out_residuals(fit):
    return fit.wresid / (1 - np.einsum("ij,ji->i", fit.model.wexog, fit.model.pinv_wexog))


@pytest.mark.parametrize("method", ["exhaustive", "forward", "backward", "stepwise"])
@pytest.mark.parametrize("options", [{"weights": "w"}, {"groups": "unit"}])
@pytest.mark.parametrize("terms", [["g"], ["is_b", "is_rare"], ["g", "z", "g:z"]])
def test_rare_level_does_not_bar_its_factor(panel, method, options, terms):
    panel.loc[: len(terms) // 3, "g"] = "rare"
    data = panel.assign(is_b=1 * (panel.g == "b"), is_rare=1 * (panel.g == "rare"))
    data["y"] = data.y + data.is_b * (9 + 4 * data.z * ("z" in terms))
    selection = ic.select_terms("y ~ x + " + " + ".join(terms), data, method=method, **options)
    assert set(terms) - {"is_rare"} <= set(selection.terms)
    assert any("sets aside" in note for note in selection.notes)


@pytest.mark.parametrize("method", ["exhaustive", "forward", "backward", "stepwise"])
def test_term_that_cannot_be_scored_is_named(panel, method):
    data = panel.assign(only=panel.z * (panel.unit == "u03"))
    for term in ("unit", "only"):
        selection = ic.select_terms(f"y ~ poly(x, 2) + {term}", data, groups="unit", method=method)
        assert selection.terms == ["poly(x, 2)"]
        assert any(f"cannot score {term}" in note for note in selection.notes)


def test_absorbed_factor_of_one_candidate_is_not_partialled_out():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"x": rng.normal(size=600), "y": rng.normal(size=600), "firm": np.arange(600) // 4}
    )
    selection = ic.compare(["y ~ x", "y ~ x + C(firm)"], data, groups="firm", criterion="bic")
    assert selection.table.group_cv.isna().tolist() == [False, True]
