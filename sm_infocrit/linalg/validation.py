"""Cross-validated errors of least-squares models: summed, or row by row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .arrays import Floats, Ints, is_nested
from .leave_group_out import leave_group_out
from .leave_one_out import count_models, leave_one_out, sum_errors
from .triangle import Chain, Triangle


@dataclass(frozen=True)
class Validation:
    """The cross-validated errors of some models."""

    errors: Floats  # mean squared, with a row for each model and a column for each response
    unpredicted: Ints  # where an error is NaN, a row that the model cannot predict; else -1
    is_partialled: bool  # the base fits something inside one row or group alone
    std_errors: Floats  # of `errors`, if they were asked for


def validate(
    triangle: Triangle,
    chains: Sequence[Chain],
    criterion: str,
    responses: Floats | None = None,
    with_spread: bool = False,
) -> Validation:
    """Each model's "group_cv" or "loocv". Only loocv takes other `responses`."""
    if criterion == "group_cv":
        assert triangle.design.groups is not None
        return _validate_by_group(triangle, chains, triangle.design.groups)
    return _validate_by_row(triangle, chains, responses, with_spread)


def _loss_unit(triangle: Triangle) -> float:
    """Losses are divided by this before they are squared, which keeps them in range."""
    return triangle.response_norm**2 or 1.0


def _validate_by_row(
    triangle: Triangle, chains: Sequence[Chain], responses: Floats | None, with_spread: bool
) -> Validation:
    """The mean of the rows' losses, and its standard error sd / sqrt(n)."""
    sums = sum_errors(triangle, chains, responses, with_spread)
    n_scored = sums.n_scored
    means = sums.squares / (n_scored or np.nan)
    unit = _loss_unit(triangle)
    variances = sums.fourth_powers / max(n_scored, 1) - (means[:, 0] / unit) ** 2
    std_errors = unit * np.sqrt(np.maximum(variances, 0) / max(n_scored - 1, 1))
    return Validation(means, sums.unpredicted, n_scored < triangle.nobs, std_errors)


def _validate_by_group(triangle: Triangle, chains: Sequence[Chain], groups: Ints) -> Validation:
    """The mean m of the rows' losses, and its clustered standard error.

    If group g of G has n[g] of the n rows and a total loss of L[g], the variance of m is
    G / (G - 1) * sum (L[g] - m n[g])^2 / n^2.
    """
    effects = triangle.design.effects
    is_partialled = bool(effects and is_nested(effects.positions[:, 0], groups))
    sizes = np.bincount(groups)
    unit = _loss_unit(triangle)
    n_models = count_models(chains)
    totals = np.zeros(n_models)
    squares = np.zeros(n_models)
    products_with_sizes = np.zeros(n_models)
    unpredicted = np.full(n_models, -1)
    for held in leave_group_out(triangle, chains, groups):
        models = np.array(held.chain.members)
        first_rows = held.rows[:, 0]
        losses = np.einsum("mgs,mgs->mg", held.residuals, held.residuals) / unit
        totals[models] += losses.sum(axis=1)
        squares[models] += np.square(losses).sum(axis=1)
        products_with_sizes[models] += losses @ sizes[groups[first_rows]]
        failed_models, failed_groups = np.nonzero(np.isnan(losses))
        unpredicted[models[failed_models]] = first_rows[failed_groups]
        if held.alone.any():
            is_partialled = True

    means = totals / triangle.nobs
    squared_deviations = squares - 2 * means * products_with_sizes + means**2 * (sizes @ sizes)
    n_groups = len(sizes)
    variances_of_totals = np.maximum(squared_deviations, 0) * n_groups / max(n_groups - 1, 1)
    std_errors = unit * np.sqrt(variances_of_totals) / triangle.nobs
    return Validation(unit * means[:, None], unpredicted, is_partialled, std_errors)


def std_error_of_mean(losses: Floats, groups: Ints | None) -> float:
    """The standard error of the mean loss, clustered by `groups` if there are any."""
    deviations = losses - losses.mean()
    if groups is not None:
        deviations = np.bincount(pd.factorize(groups)[0], deviations)
    count = len(deviations)
    if count < 2:
        return np.nan
    return float(np.linalg.norm(deviations) * np.sqrt(count / (count - 1)) / len(losses))


def held_out_residuals(triangle: Triangle, chains: Sequence[Chain], groups: Ints | None) -> Floats:
    """The weighted residuals by model and row, with each row or each group left out in turn.

    They are zero where the base fits a row alone.
    """
    # Groups are padded with row -1, which lands in a spare last column.
    padded = np.zeros((count_models(chains), triangle.nobs + 1))
    if groups is None:
        for model, rows, residuals, one_minus_h in leave_one_out(triangle, chains):
            padded[model, rows] = residuals[0] / one_minus_h
    else:
        for held in leave_group_out(triangle, chains, groups):
            for model, residuals in zip(held.chain.members, held.residuals, strict=True):
                padded[model, held.rows] = residuals
    return padded[:, :-1]
