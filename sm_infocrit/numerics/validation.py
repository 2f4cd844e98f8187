"""Cross-validated errors of least-squares models: summed, or row by row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .arrays import Floats, Ints, is_nested
from .leave_group_out import leave_group_out
from .leave_one_out import leave_one_out
from .triangle import Chain, Triangle


@dataclass(frozen=True)
class Validation:
    errors: Floats  # mean squared, with a row for each model and a column for each response
    obstacles: Ints  # where an error is NaN, a row that the model cannot predict; else -1
    is_partialled: bool  # the base fits something inside one row or group alone
    std_errors: Floats  # of `errors`, if they were asked for


def validate(
    triangle: Triangle,
    chains: Sequence[Chain],
    criterion: str,
    responses: Floats | None = None,
    with_spread: bool = False,
) -> Validation:
    n_models, groups = chains[-1].members[-1] + 1, triangle.design.groups
    if criterion == "group_cv":
        assert groups is not None
        return _by_group(triangle, chains, groups, n_models)
    sums, obstacles = (
        np.zeros((n_models, 1 if responses is None else len(responses))),
        np.full(n_models, -1),
    )
    n_scored, squares = 0, np.zeros(n_models)
    for model, rows, residuals, slack in leave_one_out(triangle, chains, responses):
        errors = residuals / slack
        sums[model] += (errors[:, None, :] @ errors[:, :, None]).ravel()  # faster than einsum
        n_scored += 0 if model else int(np.count_nonzero(slack != np.inf))
        if with_spread:
            squares[model] += np.square((errors[0] / triangle.response_norm) ** 2).sum()
        if not isinstance(rows, slice) and np.isnan(slack).any():
            obstacles[model] = rows[np.isnan(slack).argmax()]
    means, unit = sums / (n_scored or np.nan), triangle.response_norm**2 or 1.0
    spread = np.sqrt(
        np.maximum(squares / max(n_scored, 1) - (means[:, 0] / unit) ** 2, 0) / max(n_scored - 1, 1)
    )
    return Validation(means, obstacles, n_scored < triangle.nobs, spread * unit)


def _by_group(
    triangle: Triangle, chains: Sequence[Chain], groups: Ints, n_models: int
) -> Validation:
    effects, sizes = triangle.design.effects, np.bincount(groups)
    is_partialled = bool(effects and is_nested(effects.positions[:, 0], groups))
    sums, obstacles, unit = (
        np.zeros((3, n_models)),
        np.full(n_models, -1),
        triangle.response_norm**2 or 1.0,
    )
    for held in leave_group_out(triangle, chains, groups):
        losses = np.einsum("mgs,mgs->mg", held.residuals, held.residuals) / unit
        sums[:, held.chain.members] += [
            losses.sum(axis=1),
            np.square(losses).sum(axis=1),
            losses @ sizes[groups[held.rows[:, 0]]],
        ]
        models, lost = np.nonzero(np.isnan(losses))
        obstacles[np.take(held.chain.members, models)] = held.rows[lost, 0]
        is_partialled |= bool(held.alone.any())
    means = sums[0] / triangle.nobs
    spread = (
        np.maximum(sums[1] - 2 * means * sums[2] + means**2 * (sizes @ sizes), 0)
        * len(sizes)
        / max(len(sizes) - 1, 1)
    )
    return Validation(
        unit * means[:, None], obstacles, is_partialled, unit * np.sqrt(spread) / triangle.nobs
    )


def std_error_of_mean(losses: Floats, groups: Ints | None) -> float:
    """Over rows, or over the groups that they are in."""
    deviations = losses - losses.mean()
    totals = deviations if groups is None else np.bincount(pd.factorize(groups)[0], deviations)
    return (
        float(np.linalg.norm(totals) * np.sqrt(len(totals) / (len(totals) - 1)) / len(losses))
        if len(totals) > 1
        else np.nan
    )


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
