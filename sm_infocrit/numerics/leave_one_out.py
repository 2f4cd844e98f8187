"""Leave-one-out errors of nested models, from leverages, in a second pass over the rows.

A row's slack is 1 - leverage. Subtraction loses its digits when it is small, so the few rows where that
happens are set aside and get their slack from h(1 - h) = the sum of squares of the rest of the hat matrix's row.
"""

from dataclasses import dataclass

import numpy as np

from .arrays import EPS, Floats, Ints, slices
from .factorization import Chain, Factorization
from .rows import block_rows

FRAGILE = 1e-6


@dataclass
class CrossValidation:
    """Summed squared errors, a row for each model and a column for each response."""

    errors: Floats
    culprits: Ints  # where an error is NaN, a row or group without which the model cannot be fitted
    n_partialled: int  # rows or groups inside which the base fits something alone


def leave_one_out(factorization: Factorization, chain: Chain, responses: Floats | None = None) -> CrossValidation:
    """Cross-validate the factored response, or `responses`: weighted, free of the fixed effect, one a row."""
    rows, effect = factorization.rows, factorization.rows.effect
    to_basis = factorization.orthonormalizer(chain.span)
    coordinates: Floats
    if responses is None:
        coordinates = (factorization.response @ chain.span.basis)[None, :]
    else:
        coordinates = basis_coordinates(factorization, chain, responses)
    included = (np.arange(chain.span.rank) < chain.ranks[:, None]).astype(float)
    errors = np.zeros((len(included), len(coordinates)))
    fragile = []
    for part in slices(rows.nobs, block_rows(rows.width) // 4):
        block = rows.take(part)
        basis = to_basis @ block
        slack = included @ np.square(basis)
        np.subtract(1 - effect.entries[part] ** 2 if effect else 1, slack, out=slack)
        if effect:
            slack[:, effect.alone[part]] = np.inf
        if slack[-1].min() < FRAGILE:
            set_aside = np.flatnonzero(slack[-1] < FRAGILE)
            slack[:, set_aside] = np.inf
            fragile.append(set_aside + part.start)
        errors += _squared_errors(
            basis, slack, block[-1:] if responses is None else responses[:, part], coordinates, included
        )
    result = CrossValidation(errors, np.full(len(errors), -1), int(effect.alone.sum()) if effect else 0)
    if fragile:
        positions = np.concatenate(fragile)
        block = rows.take(positions)
        basis = to_basis @ block
        slack = _fragile_slack(factorization, chain, to_basis, basis, positions, result)
        observed = block[-1:] if responses is None else responses[:, positions]
        result.errors += _squared_errors(basis, slack, observed, coordinates, included)
    return result


def basis_coordinates(factorization: Factorization, chain: Chain, responses: Floats) -> Floats:
    """Each response's inner products with the chain's orthonormal basis."""
    rows, to_basis = factorization.rows, factorization.orthonormalizer(chain.span)
    products = np.zeros((len(responses), chain.span.rank))
    for part in rows.slices():
        products += responses[:, part] @ (to_basis @ rows.take(part)).T
    return products


def _squared_errors(basis: Floats, slack: Floats, observed: Floats, coordinates: Floats, included: Floats) -> Floats:
    errors = np.empty((len(included), len(observed)))
    # One product gives the residuals of every model for a response, or of every response for a model.
    if len(observed) == 1:
        residuals = (included * coordinates) @ basis
        residuals -= observed
        residuals /= slack
        errors[:, 0] = np.einsum("ij,ij->i", residuals, residuals)
        return errors
    for model, columns in enumerate(included):
        residuals = (coordinates * columns) @ basis
        residuals -= observed
        errors[model] = np.square(residuals, out=residuals) @ slack[model] ** -2
    return errors


def _fragile_slack(
    factorization: Factorization,
    chain: Chain,
    to_basis: Floats,
    basis: Floats,
    positions: Ints,
    result: CrossValidation,
) -> Floats:
    """Slacks by model: infinite where the base fits the row alone, NaN where the leverage is 1."""
    rows, effect = factorization.rows, factorization.rows.effect
    largest = np.zeros(len(positions))
    for part in rows.slices():
        hat = basis.T @ (to_basis @ rows.take(part))
        if effect:
            same_level = effect.codes[positions, None] == effect.codes[part]
            hat += same_level * np.outer(effect.entries[positions], effect.entries[part])
        inside = np.flatnonzero((positions >= part.start) & (positions < part.stop))
        hat[inside, positions[inside] - part.start] = 0
        largest += np.einsum("ij,ij->i", hat, hat)
    largest *= 1 + largest  # solves h(1 - h) = s to the precision that matters for s < FRAGILE
    by_rank = np.cumsum(np.vstack([basis**2, largest])[::-1], axis=0)[::-1]
    noise = EPS * np.maximum.accumulate(np.append(1, chain.span.magnification))
    partialled = by_rank[chain.base_rank] < min(1e-8, (100 * noise[chain.base_rank]) ** 2 * rows.nobs)
    slack = by_rank[chain.ranks]
    undefined = (slack < np.minimum(1e-8, (1e6 * noise[chain.ranks, None]) ** 2)) & ~partialled
    slack[undefined] = np.nan
    slack[:, partialled] = np.inf
    result.culprits = np.where(undefined.any(axis=1), positions[undefined.argmax(axis=1)], -1)
    result.n_partialled += int(partialled.sum())
    return slack
