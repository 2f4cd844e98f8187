"""Every shortcut against the plain rerun that defines it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sm_infocrit as ic
from sm_infocrit.inference import repetition
from sm_infocrit.inference.folds import Fold, FoldResult, parts_of
from sm_infocrit.likelihoods.predictor import Predictor

SEARCHES = {
    "degree": lambda data, **options: ic.select_degree(
        "y ~ poly(x, d) + z", data, degrees=range(6), **options
    ),
    "list": lambda data, **options: ic.compare(["y ~ z", "y ~ x", "y ~ x + g"], data, **options),
    "exhaustive": lambda data, **options: ic.select_terms("y ~ x * z + w", data, **options),
    "forward": lambda data, **options: ic.select_terms(
        "y ~ x * z + w", data, method="forward", **options
    ),
}
OPTIONS = [{}, {"criterion": "bic"}, {"criterion": "mallows_cp", "weights": "w"}]


@pytest.fixture
def noisy(panel):
    """So noisy that the winner varies."""
    return panel[:40].assign(y=panel.y + 2 * np.random.default_rng(0).normal(size=120))


def assert_same_as_reruns(outcome, results, parts):
    found = FoldResult.pooled(list(results))
    reruns = [
        repetition.rerun_on_fold(outcome, outcome.encoding.rows, [], None, Fold(part))
        for part in parts
    ]
    expected = FoldResult.pooled(reruns)
    assert found.wins == expected.wins
    assert found.rows.tolist() == expected.rows.tolist()
    assert_allclose(found.predictions, expected.predictions, rtol=1e-8)


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_merged_triangles(noisy, search, options):
    outcome = SEARCHES[search](noisy, **options)._outcome
    parts = parts_of(np.arange(40) % 5)
    shortcut = repetition.Shortcut.of(outcome, outcome.space())
    assert_same_as_reruns(outcome, shortcut.without_each_part(parts), parts)


@pytest.mark.parametrize("search", ["degree", "list"])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_each_row_left_out(noisy, search, options):
    outcome = SEARCHES[search](noisy, **options)._outcome
    shortcut = repetition.Shortcut.of(outcome, outcome.space())
    assert_same_as_reruns(outcome, shortcut.without_each_row(), parts_of(np.arange(40)))


def rerun_on(outcome, responses):
    chosen = Predictor.fit(outcome.encoding, outcome.scores.chosen, outcome.likelihood)
    winners = [repetition.rerun_on_response(outcome, chosen, own) for own in responses]
    return [own.model for own in winners], [own.means(own.encoding) for own in winners]


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_responses_in_the_triangle(noisy, search, options):
    outcome = SEARCHES[search](noisy, **options)._outcome
    shortcut = repetition.shortcut_for_draws(outcome)
    triangle = shortcut.triangle
    rows = triangle.rows.take(slice(None))
    factor = np.column_stack([triangle.matrix * triangle.scales, triangle.response])
    to_rows = np.linalg.solve(factor.T, rows)  # an orthonormal vector for each coordinate
    roots = np.sqrt(triangle.design.precisions)

    drawn = triangle.response + 3 * np.random.default_rng(1).normal(size=(8, len(factor)))
    keys, fitted = shortcut.on_responses(drawn)
    models, means = rerun_on(outcome, drawn @ to_rows / roots + triangle.rows.level)
    assert len(set(models)) > 1
    assert [shortcut.space.model_of(key) for key in keys] == models
    assert_allclose(fitted @ to_rows / roots + triangle.rows.level, means, rtol=1e-8)


@pytest.mark.parametrize("search", ["degree", "list", "exhaustive"])
def test_responses_chosen_by_loocv(noisy, search):
    outcome = SEARCHES[search](noisy, weights="w")._outcome
    shortcut = repetition.shortcut_for_draws(outcome)
    level = shortcut.triangle.rows.level
    roots = np.sqrt(noisy.w.to_numpy())

    drawn = noisy.y.to_numpy() + 3 * np.random.default_rng(1).normal(size=(8, 40))
    keys, fitted = shortcut.on_whole_responses((drawn - level) * roots)
    models, means = rerun_on(outcome, drawn)
    assert len(set(models)) > 1
    assert [shortcut.space.model_of(key) for key in keys] == models
    assert_allclose(fitted / roots + level, means, rtol=1e-8)
