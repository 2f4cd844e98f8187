"""Passes over the rows give the same results however the blocks are merged."""

import functools

import numpy as np
from numpy.testing import assert_allclose

from sm_infocrit.linalg.design import CONSTANT, Design
from sm_infocrit.linalg.triangle import Rows, Triangle
from sm_infocrit.linalg.validation import validate


def reduce_in_partitions(self, function, merge, start):
    """Reduce runs of 70 rows apart, and then merge their results."""
    results = []
    for first in range(0, self.nobs, 70):
        rows = slice(first, min(first + 70, self.nobs))
        results.append(merge(start, function(self.take(rows), rows)))
    return functools.reduce(merge, results)


def test_partitions_reduced_apart_match_refits(monkeypatch):
    monkeypatch.setattr(Rows, "reduce", reduce_in_partitions)
    rng = np.random.default_rng(0)
    a, b, y = rng.normal(size=(3, 200))
    a[5] = 1e5  # leverages near 1, in different partitions
    b[150] = 1e5
    triangle = Triangle.of(Design.of_arrays({"a": a, "b": b}, y), ["a", "b"])
    chains = triangle.chains([(CONSTANT, "a"), (CONSTANT, "a", "b")])
    found = validate(triangle, chains, "loocv", with_spread=True)

    for model, columns in enumerate([[a], [a, b]]):
        matrix = np.column_stack([np.ones(200), *columns])
        losses = []
        for row in range(200):
            slopes = np.linalg.lstsq(np.delete(matrix, row, 0), np.delete(y, row), rcond=None)[0]
            losses.append((y[row] - matrix[row] @ slopes) ** 2)
        assert_allclose(found.errors[model, 0], np.mean(losses), rtol=1e-6)
        assert_allclose(found.std_errors[model], np.std(losses, ddof=1) / 200**0.5, rtol=1e-6)
