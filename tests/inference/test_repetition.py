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
    assert_same_as_reruns(outcome, shortcut.without_each_part(parts, lambda rows: True), parts)


@pytest.mark.parametrize("search", ["degree", "list"])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_each_row_left_out(noisy, search, options):
    outcome = SEARCHES[search](noisy, **options)._outcome
    shortcut = repetition.Shortcut.of(outcome, outcome.space())
    assert_same_as_reruns(
        outcome, shortcut.without_each_row(lambda rows: True), parts_of(np.arange(40))
    )


def rerun_on(outcome, responses):
    chosen = Predictor.fit(outcome.encoding, outcome.scores.chosen, outcome.likelihood)
    winners = [repetition.rerun_on_response(outcome, chosen, own) for own in responses]
    return [own.model for own in winners], [own.means(own.encoding) for own in winners]


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_responses_in_the_triangle(noisy, search, options):
    assert_same_on_responses(SEARCHES[search](noisy, **options)._outcome)


def assert_same_on_responses(outcome):
    shortcut = repetition.shortcut_for_draws(outcome)
    triangle = shortcut.triangle
    rows = triangle.rows.take(slice(None))
    # Coordinates on an orthonormal basis of the columns, and of the response's residual.
    whole = triangle.span(list(triangle.positions))
    residual = whole.residual(triangle.response)
    axes = np.column_stack([whole.basis, residual / np.linalg.norm(residual)])
    last = triangle.residualizer(whole) / np.linalg.norm(residual)
    to_rows = axes @ np.vstack([triangle.orthonormalizer(whole), last]) @ rows
    roots = np.sqrt(triangle.design.precisions)

    drawn = (
        triangle.response + 3 * np.random.default_rng(1).normal(size=(8, whole.rank + 1)) @ axes.T
    )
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


@pytest.mark.parametrize("method", ["exhaustive", "local"])
def test_responses_in_the_triangle_of_terms_and_sizes(noisy, method):
    formula = "y ~ ns(x, d) + poly(z, d) + w"
    selection = ic.select_terms(formula, noisy, degrees=[1, 2, 3], method=method)
    assert_same_on_responses(selection._outcome)


def test_shapes_are_counted_over_the_folds(noisy):
    def select(data):
        return ic.select_terms("y ~ ns(x, d) + ns(z, d) + g", data, criterion="aic", degrees=[1, 3])

    labels = np.arange(40) % 4
    found = select(noisy).cross_validate(labels)
    sizes = np.array([select(noisy[labels != label]).degree["ns(x, d)"] for label in range(4)])
    expected = [np.mean(sizes == size) for size in (0, 1, 3)]
    assert found.shapes.loc["ns(x, d)", ["out", "straight", "curved"]].tolist() == expected

    for result in (found, select(noisy).assess(n_draws=10, rng=0)):
        assert_allclose(result.shapes.drop(columns="chosen").sum(axis=1), 1)
        assert all(f"\n{term} " in str(result.summary()) for term in result.shapes.index)
        ticks = result.plot().axes[-1].get_yticklabels()
        assert sorted(tick.get_text() for tick in ticks) == ["g", "ns(x, d)", "ns(z, d)"]
