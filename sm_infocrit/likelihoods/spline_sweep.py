"""Least-squares candidates that hold a spline, measured one at a time by its band structure."""

from collections.abc import Iterator

import numpy as np

from ..numerics.banded import fit_banded
from ..numerics.rows import Rows
from ..numerics.triangle import Triangle
from .base import Candidates, Measure, Validated

_WORTHWHILE = 300_000  # rows times squared columns


def banded_measures(candidates: Candidates) -> Iterator[tuple[int, Measure]]:
    """By position, for the candidates where that is both quicker and as accurate."""
    design, validations, last = candidates.design, candidates.validations, None
    if design.effects or any(
        name != "loocv" or rows is not None for name, rows in validations.items()
    ):
        return
    for position, model in enumerate(candidates.models):
        term = candidates.spline_in(model) if design.nobs * len(model) ** 2 > _WORTHWHILE else None
        if term is None or term.spline.degree > 3:
            continue
        if last is None or last.others != term.others or not np.array_equal(last.x, term.x):
            last, order, variance = (
                term,
                np.argsort(term.x),
                Triangle.of(design, ()).total_variance(True),
            )
            x, rows = term.x[order], Rows(design.take(order), term.others)
        if fit := fit_banded(term.spline, x, rows):
            validated = dict.fromkeys(validations, Validated(fit.loocv, std_error=fit.std_error))
            yield position, Measure(fit.rank, fit.rss, validated, total_variance=variance)
