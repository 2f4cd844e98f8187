"""Rows whose mean the data cannot determine, against the rank of the design with dummies."""

import pickle

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

import sm_infocrit as ic
from tests.reference import refit


def is_in_row_space(formula, data, new):
    """Whether each new row leaves the rank of the design as it is."""
    design = np.asarray(patsy.dmatrix(formula, pd.concat([data, new])))
    fitted = design[: len(data)]
    rank = np.linalg.matrix_rank(fitted)
    ranks = [np.linalg.matrix_rank(np.vstack([fitted, row])) for row in design[len(data) :]]
    return np.equal(ranks, rank)


@pytest.fixture
def cells():
    """No row has f = c with k = q."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"f": rng.choice(list("abc"), 150), "k": rng.choice(list("pq"), 150)})
    data = data.query("f + k != 'cq'")
    return data.assign(
        x=rng.normal(size=len(data)),
        w=rng.lognormal(0, 2, len(data)),
        y=rng.poisson(5, len(data)),
    )


NEW_CELLS = pd.DataFrame({"f": list("accb"), "k": list("qpqp"), "x": [0.5, -1, 2, 1e6]})


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize("terms", ["x + f * k", "x + f:k", "x:f:k", "x + C(f, Sum) * C(k, Sum)"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_an_empty_cell_is_nan_in_any_units(cells, unit, terms, weights):
    expected = refit(f"y ~ {terms}", cells, weights).predict(NEW_CELLS)
    expected[2] = np.nan
    selection = ic.compare([f"y ~ {terms}"], cells.assign(x=cells.x * unit), weights=weights)
    with pytest.warns(RuntimeWarning, match=r"1 row \(2\)") as caught:
        found = selection.predict(NEW_CELLS.assign(x=NEW_CELLS.x * unit))
    assert_allclose(found, expected)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.filterwarnings("ignore:The rows fitted do not determine")
@pytest.mark.parametrize("options", [{}, {"family": "poisson"}, {"cov_type": "HC3"}])
def test_an_empty_cell_has_no_interval(cells, options):
    table = ic.compare(["y ~ x + f * k"], cells, **options).intervals(NEW_CELLS[:3])
    assert table.iloc[:2].notna().all(axis=None)
    assert table.iloc[2].isna().all()


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"family": "poisson"}])
def test_best_has_no_prediction_for_an_empty_cell(cells, options):
    best = ic.compare(["y ~ f * k"], cells, **options).best
    weights = cells.w if "weights" in options else cells.w * 0 + 1
    by_cell = [cells.f, cells.k]
    means = (cells.y * weights).groupby(by_cell).sum() / weights.groupby(by_cell).sum()
    expected = means.reindex(pd.MultiIndex.from_frame(NEW_CELLS[["f", "k"]]))
    for fit in (best, pickle.loads(pickle.dumps(best))):
        assert fit.predict(cells).notna().all()
        assert fit.fittedvalues.notna().all()
        with pytest.warns(RuntimeWarning, match="not estimable"):
            assert_allclose(fit.predict(NEW_CELLS), expected)
        with pytest.warns(RuntimeWarning, match="not estimable"):
            limits = fit.get_prediction(NEW_CELLS).conf_int()
        assert_array_equal(np.isnan(limits[:, 0]), expected.isna())


def test_a_long_chain_of_moves_still_connects():
    rng = np.random.default_rng(0)
    worker = np.repeat(np.arange(6000), 3)
    firm = worker // 20 + rng.integers(2, size=18_000) + (worker >= 3000)
    data = pd.DataFrame({"worker": worker, "firm": firm, "school": worker % 7 / 3})
    data = data.assign(y=rng.normal(size=18_000), w=rng.lognormal(0, 2, 18_000))
    options = {"absorb": ["worker", "firm"], "weights": "w", "criterion": "aic"}
    new = data.assign(firm=rng.permutation(firm))
    with pytest.warns(RuntimeWarning, match="not estimable"):
        found = ic.compare(["y ~ school"], data, **options).predict(new)
    assert_array_equal(found.notna(), (new.worker >= 3000) == (new.firm > 150))


def test_rows_fitted_are_estimable_even_under_separation(cells):
    data = cells.assign(y=(cells.y > 4) & (cells.f != "a"), twice=cells.x * 2 + 1e6)
    selection = ic.compare(["y ~ x + twice + f * k"], data, family="binomial")
    assert selection.predict(data).notna().all()


def test_aliased_columns_predict_only_where_their_relation_holds(cells):
    data = cells.assign(shifted=cells.x / 3 + 1e6)
    new = pd.DataFrame({"x": [1.0, 1e7, 1.0]})
    new["shifted"] = new.x / 3 + 1e6 + [0, 0, 1e-3]
    with pytest.warns(RuntimeWarning, match="not estimable"):
        found = ic.compare(["y ~ x + shifted"], data).predict(new)
    assert_allclose(found, refit("y ~ x", data).predict(new) * [1, 1, np.nan])


def test_a_weekday_never_seen_is_nan():
    days = np.array([day for day in range(140) if day % 7 < 5])
    data = pd.DataFrame({"day": days, "y": np.random.default_rng(0).normal(size=100)})
    selection = ic.compare(["y ~ fourier(day, 3, period=7)"], data)
    with pytest.warns(RuntimeWarning, match="2 rows"):
        found = selection.predict({"day": np.arange(700, 707)})
    assert_allclose(found, data.y.groupby(days % 7).mean().reindex(range(7)))


@pytest.mark.parametrize(
    ("absorb", "dummies"),
    [
        (["worker", "firm"], "C(worker) + C(firm)"),
        (["worker", "firm", "town"], "C(worker) + C(firm) + C(town)"),
        (["firm", "town"], "C(firm) + C(town)"),
        ("C(worker):C(firm)", "C(worker):C(firm)"),
        (["worker", "C(worker):year"], "C(worker) + C(worker):year"),
        (["worker", "firm", "C(town):year"], "C(worker) + C(firm) + C(town) * year"),
    ],
)
@pytest.mark.parametrize("weights", [None, "w"])
def test_absorbed_effects_predict_just_what_dummies_determine(absorb, dummies, weights):
    rng = np.random.default_rng(1)
    worker = np.r_[rng.integers(12, size=60), 12]
    firm = 2 * (worker % 3) + rng.integers(2, size=61)  # three markets that no move connects
    data = pd.DataFrame({"worker": worker, "firm": firm, "town": firm // 3})
    data = data.assign(year=rng.integers(4, size=61), w=rng.lognormal(size=61))
    data = data.assign(x=rng.normal(size=61), y=rng.normal(size=61))
    mixed = data.apply(lambda column: rng.permutation(column))
    new = pd.concat([data, mixed], ignore_index=True).drop(columns="y")

    is_estimable = is_in_row_space(f"x + {dummies}", data, new)
    expected = refit(f"y ~ x + {dummies}", data, weights).predict(new).where(is_estimable)
    selection = ic.compare(["y ~ x"], data, absorb=absorb, weights=weights, criterion="aic")
    for fit in (selection, selection.best, pickle.loads(pickle.dumps(selection.best))):
        with pytest.warns(RuntimeWarning, match="not estimable"):
            assert_allclose(fit.predict(new), expected, atol=1e-9)
    with pytest.warns(RuntimeWarning, match="not estimable"):
        assert_array_equal(selection.best.get_prediction(new).se_mean > 0, is_estimable)


@pytest.mark.filterwarnings("ignore:The effects of")
def test_a_swallowed_regressor_cannot_be_changed(panel):
    data = panel.assign(size=np.arange(120) // 10 * 0.1)
    new = data[10:12].assign(size=[0.1, 0.2])
    selection = ic.compare(["y ~ z + size"], data, absorb="unit")
    expected = refit("y ~ z + unit", data).predict(new) * [1, np.nan]
    for fit in (selection, pickle.loads(pickle.dumps(selection.best))):
        with pytest.warns(RuntimeWarning, match="not estimable"):
            assert_allclose(fit.predict(new), expected)


@pytest.mark.parametrize("dtype", [object, "string", "category", "Int64", float])
@pytest.mark.parametrize("absorb", [None, "f"])
def test_a_new_level_is_named_and_costs_only_its_row(panel, dtype, absorb):
    levels = pd.Series(np.r_[np.arange(119) % 3, 77])
    if dtype in (object, "string"):
        levels = "level" + levels.astype(str)
    data = panel.assign(f=levels.astype(dtype))
    formula = "y ~ x" if absorb else "y ~ x + C(f)"
    selection = ic.compare([formula], data[:-1], absorb=absorb)
    plain = refit("y ~ x + C(f)", panel.assign(f=levels)[:-1])
    for fit in (selection, selection.best):
        with pytest.warns(RuntimeWarning, match="77"):
            assert_allclose(fit.predict(data), np.append(plain.fittedvalues, np.nan))


def test_data_with_only_new_levels_is_all_nan(panel):
    selection = ic.compare(["y ~ x"], panel, absorb=["unit", "year"])
    for fit in (selection, selection.best):
        with pytest.warns(RuntimeWarning, match="'other'"):
            assert fit.predict(panel.assign(unit="other")).isna().all()


def test_a_value_outside_declared_levels_is_refused_in_the_fit(panel):
    with pytest.raises(ValueError, match="not among its levels: 'c'"):
        ic.compare(["y ~ C(g, levels=['a', 'b'])"], panel)


def test_get_prediction_keeps_the_place_of_a_row_with_a_new_level(panel):
    best = ic.compare(["y ~ x + g"], panel).best
    new = pd.DataFrame({"g": ["a", "new", "b"], "x": [1.0, 2, 3]})
    with pytest.warns(RuntimeWarning, match="new"):
        found = best.get_prediction(new).summary_frame()
    expected = smf.ols("y ~ x + g", panel).fit().get_prediction(new.drop(index=1)).summary_frame()
    assert found.iloc[1].isna().all()
    assert_allclose(found.iloc[[0, 2]], expected)
