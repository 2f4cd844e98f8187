"""Default degrees whose predictions are wild cannot win."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import sm_infocrit as ic

ENGEL = sm.datasets.engel.load_pandas().data.rename(columns={"income": "x", "foodexp": "y"})
DOSES = np.repeat([0, 0.94, 1.88, 3.75, 7.5, 15, 30], 4)


def variances(x, degree):
    """The largest variance of a prediction between the rows, and at a row left out."""
    between = np.linspace(x.min(), x.max(), 5000)
    rows, points = (np.vander((at - x.mean()) / x.std(), degree + 1) for at in (x, between))
    basis, factor = np.linalg.qr(rows)
    leverage = np.square(basis).sum(axis=1).max()
    return np.square(np.linalg.solve(factor.T, points.T)).sum(axis=0).max(), leverage / (
        1 - leverage
    )


@pytest.mark.parametrize(
    "x", [ENGEL.x.to_numpy(), DOSES, np.arange(1990.0, 2020)], ids=["skewed", "doses", "years"]
)
def test_a_degree_is_passed_over_once_either_variance_passes_ten(x):
    table = ic.select_degree("y ~ poly(x, d)", {"x": x, "y": np.cos(np.arange(len(x)))}).table
    highest = table.index[table.passed_over == 0].max()
    assert max(variances(x, highest)) < 10 < max(variances(x, highest + 1))


def test_an_even_grid_is_a_design_whose_ends_are_not_left_out(curve):
    assert variances(curve.x.to_numpy(), 15)[0] < 10 < variances(curve.x.to_numpy(), 8)[1]
    assert "passed_over" not in ic.select_degree("y ~ poly(x, d)", curve).table
    assert "passed_over" in ic.select_degree("y ~ poly(x, d)", curve.drop(index=4)).table


@pytest.mark.parametrize(
    "as_frame", [lambda data: data, lambda data: dd.from_pandas(data, 3)], ids=["pandas", "Dask"]
)
def test_the_table_keeps_every_degree_and_listed_ones_can_win(as_frame):
    selection = ic.select_degree("y ~ poly(x, d)", as_frame(ENGEL))
    listed = ic.select_degree("y ~ poly(x, d)", as_frame(ENGEL), degrees=range(1, 16))
    assert_allclose(selection.table.cp, listed.table.cp)
    assert selection.degree == selection.winners.max() == 2
    assert listed.degree == listed.table.cp.idxmin() > 2
    assert "[3]" in str(selection)
    assert any("Try ns" in note for note in selection.notes)


def test_averages_and_repeated_selections_keep_the_rule():
    selection = ic.select_degree("y ~ poly(x, d)", ENGEL)
    for shares in (
        selection.model_weights(),
        selection.average().weights,
        selection.assess(n_draws=50, rng=0).frequencies,
    ):
        assert shares.loc[3:].sum() == 0

    folds = np.arange(len(ENGEL)) % 5
    expected = [
        ic.select_degree("y ~ poly(x, d)", ENGEL[folds != k]).predict(ENGEL[folds == k])
        for k in range(5)
    ]
    assert_allclose(selection.cross_validate(folds).predictions, pd.concat(expected).sort_index())


def test_a_search_of_terms_offers_no_wild_size():
    assert ic.select_terms("y ~ poly(x, d)", ENGEL, criterion="aic").degree.item() <= 2


@pytest.mark.parametrize(
    ("term", "sizes"), [("ns(x, d)", range(1, 13)), ("bs(x, df=d)", range(3, 13))]
)
def test_splines_have_default_sizes(term, sizes):
    assert ic.select_degree(f"y ~ {term}", ENGEL).table.index.tolist() == list(sizes)


def test_a_dot_that_draws_a_line_through_a_few_doses_points_to_a_spline():
    lengths = 8 / (1 + (DOSES / 3) ** 3) + np.cos(np.arange(28)) / 3
    notes = ic.select_terms("y ~ ns(., d)", pd.DataFrame({"dose": DOSES, "y": lengths})).notes
    assert any("ns(dose, d)" in note for note in notes)
    assert not any("autocorrelated" in note for note in notes)
