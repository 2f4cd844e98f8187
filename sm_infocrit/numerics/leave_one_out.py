"""Leave-one-out errors of nested models, from leverages, in a second pass over the rows.

A row's slack is 1 - leverage. Subtraction loses its digits when it is small, so the few rows where that
happens are set aside and get their slack from h(1 - h) = the sum of squares of the rest of the hat matrix's row.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .arrays import EPS, Floats, Ints, squared_norms
from .factorization import Chain, Factorization

FRAGILE = 1e-6


@dataclass
class CrossValidation:
    """Summed squared errors, a row for each model and a column for each response."""

    errors: Floats
    culprits: Ints  # where an error is NaN, a row or group without which the model cannot be fitted
    n_partialled: int  # rows or groups inside which the base fits something alone


def leave_one_out(factorization: Factorization, chain: Chain, responses: Floats | None = None) -> CrossValidation:
    """Cross-validate the factored response, or `responses`: weighted, free of the fixed effect, one a row."""
    rows, effect, ranks = factorization.rows, factorization.rows.effect, chain.ranks.tolist()
    to_basis = factorization.orthonormalizer(chain.span)
    coordinates: Floats
    if responses is None:
        coordinates = (factorization.response @ chain.span.basis)[None, :]
    else:
        coordinates = basis_coordinates(factorization, chain, responses)
    errors, fragile = np.zeros((len(ranks), len(coordinates))), []
    for part in rows.slices():
        block = rows.take(part)
        basis = to_basis @ block
        slack = 1 - squared_norms(basis)
        if effect:
            slack = np.where(effect.alone[part], np.inf, slack - effect.entries[part] ** 2)
        if slack.min() < FRAGILE:
            fragile.append(np.flatnonzero(slack < FRAGILE) + part.start)
            slack[slack < FRAGILE] = np.inf
        observed = block[-1:] if responses is None else responses[:, part]
        errors += _squared_errors(basis, ranks, _slacks(basis, ranks, slack), observed, coordinates)
    result = CrossValidation(errors, np.full(len(errors), -1), int(effect.alone.sum()) if effect else 0)
    if fragile:
        positions = np.concatenate(fragile)
        block = rows.take(positions)
        basis = to_basis @ block
        slacks = _fragile_slacks(factorization, chain, basis, positions, result)
        observed = block[-1:] if responses is None else responses[:, positions]
        result.errors += _squared_errors(basis, ranks, slacks[::-1], observed, coordinates)
    return result


def basis_coordinates(factorization: Factorization, chain: Chain, responses: Floats) -> Floats:
    """Each response's inner products with the chain's orthonormal basis."""
    rows, to_basis = factorization.rows, factorization.orthonormalizer(chain.span)
    products = np.zeros((len(responses), chain.span.rank))
    for part in rows.slices():
        products += responses[:, part] @ (to_basis @ rows.take(part)).T
    return products


def _slacks(basis: Floats, ranks: list[int], slack: Floats) -> Iterator[Floats]:
    """From the largest model's slack down to the smallest's, in place."""
    yield slack
    for rank, lower in pairwise(reversed(ranks)):
        for vector in basis[lower:rank]:
            slack += vector * vector
        yield slack


def _squared_errors(
    basis: Floats, ranks: list[int], slacks: Iterable[Floats], observed: Floats, coordinates: Floats
) -> Floats:
    """`slacks` runs from the largest model down."""
    errors, rank = np.empty((len(ranks), len(observed))), ranks[-1]
    residuals = observed - coordinates @ basis
    for model, slack in zip(reversed(range(len(ranks))), slacks, strict=True):
        lower = ranks[model]
        if rank - lower == 1:
            residuals += coordinates[:, lower:rank] * basis[lower]
        elif rank > lower:
            residuals += coordinates[:, lower:rank] @ basis[lower:rank]
        rank, left_out = lower, residuals / slack
        errors[model] = (left_out[:, None, :] @ left_out[:, :, None]).ravel()  # BLAS dots; einsum is slower
    return errors


def _fragile_slacks(
    factorization: Factorization, chain: Chain, basis: Floats, positions: Ints, result: CrossValidation
) -> Floats:
    """Slacks by model: infinite where the base fits the row alone, NaN where the leverage is 1."""
    rows, effect = factorization.rows, factorization.rows.effect
    to_hat, largest = basis.T @ factorization.orthonormalizer(chain.span), np.zeros(len(positions))
    for part in rows.slices():
        hat = to_hat @ rows.take(part)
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
