"""Cross-validated errors of least-squares models: summed, or row by row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .arrays import Floats, Ints, is_nested
from .leave_group_out import leave_group_out
from .leave_one_out import leave_one_out
from .triangle import Chain, Triangle


@dataclass(frozen=True)
class Validation:
    errors: Floats  # mean squared, with a row for each model and a column for each response
    obstacles: Ints  # where an error is NaN, a row that the model cannot predict; else -1
    is_partialled: bool  # the base fits something inside one row or group alone


def validate(
    triangle: Triangle, chains: Sequence[Chain], criterion: str, responses: Floats | None = None
) -> Validation:
    n_models, groups = chains[-1].members[-1] + 1, triangle.design.groups
    sums, obstacles = np.zeros((n_models, 1 if responses is None else len(responses))), np.full(n_models, -1)
    if criterion == "group_cv":
        assert groups is not None
        effects = triangle.design.effects
        is_partialled = bool(effects and is_nested(effects.positions[:, 0], groups))
        for held in leave_group_out(triangle, chains, groups):
            by_group = np.einsum("mgs,mgs->mg", held.residuals, held.residuals)
            sums[held.chain.members, 0] += by_group.sum(axis=1)
            models, lost = np.nonzero(np.isnan(by_group))
            obstacles[np.take(held.chain.members, models)] = held.rows[lost, 0]
            is_partialled |= bool(held.alone.any())
        return Validation(sums / triangle.nobs, obstacles, is_partialled)
    n_scored = 0
    for model, rows, residuals, slack in leave_one_out(triangle, chains, responses):
        errors = residuals / slack
        sums[model] += (errors[:, None, :] @ errors[:, :, None]).ravel()  # faster than einsum
        n_scored += 0 if model else int(np.count_nonzero(slack != np.inf))
        if not isinstance(rows, slice) and np.isnan(slack).any():
            obstacles[model] = rows[np.isnan(slack).argmax()]
    return Validation(sums / (n_scored or np.nan), obstacles, n_scored < triangle.nobs)


def held_out_residuals(triangle: Triangle, chains: Sequence[Chain], groups: Ints | None) -> Floats:
    """Weighted, by model and row, with each row or group left out; zero where the base fits a row alone."""
    result = np.zeros((chains[-1].members[-1] + 1, triangle.nobs + 1))  # padding lands in the last
    if groups is None:
        for model, rows, residuals, slack in leave_one_out(triangle, chains):
            result[model, rows] = residuals[0] / slack
    else:
        for held in leave_group_out(triangle, chains, groups):
            for model, residuals in zip(held.chain.members, held.residuals, strict=True):
                result[model, held.rows] = residuals
    return result[:, :-1]
