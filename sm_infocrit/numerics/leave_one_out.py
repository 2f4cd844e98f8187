"""Leave-one-out errors of nested models, from leverages, in a second pass over the rows.

A row's slack is 1 - leverage. Subtraction loses its digits when it is small, so the few rows where that
happens are set aside and get their slack from h(1 - h) = the sum of squares of the rest of the hat matrix's row.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .arrays import EPS, Floats, Ints, RowIndex, squared_norms
from .factorization import Chain, Factorization

FRAGILE = 1e-6


@dataclass
class CrossValidation:
    """Summed squared errors, a row for each model and a column for each response."""

    errors: Floats
    culprits: Ints  # where an error is NaN, a row or group without which the model cannot be fitted
    n_partialled: int  # rows or groups inside which the base fits something alone


def leave_one_out(
    factorization: Factorization, chains: Sequence[Chain], responses: Floats | None = None
) -> list[CrossValidation]:
    """Cross-validate the factored response, or `responses`: weighted, free of the fixed effect, one a row."""
    rows, effect = factorization.rows, factorization.rows.effect
    passes = [_Pass(factorization, chain, responses) for chain in chains]
    for part in rows.slices():
        block = rows.take(part)
        # A level that occurs once is fitted by the fixed effect alone, which an infinite slack leaves out.
        room = np.where(effect.alone[part], np.inf, 1 - effect.entries[part] ** 2) if effect else 1.0
        for one in passes:
            one.add(block, part, room)
    return [one.finish() for one in passes]


class _Pass:
    """One chain's errors, summed block by block."""

    def __init__(self, factorization: Factorization, chain: Chain, responses: Floats | None) -> None:
        self._factorization, self._chain, self._responses = factorization, chain, responses
        self._ranks: list[int] = chain.ranks.tolist()
        self._used = chain.span.kept if 2 * chain.span.rank < factorization.rows.width else slice(None)
        self._to_basis = factorization.orthonormalizer(chain.span)[:, self._used]
        self._coordinates: Floats
        if responses is None:
            self._coordinates = (factorization.response @ chain.span.basis)[None, :]
        else:
            self._coordinates = basis_coordinates(factorization, chain, responses)
        self._errors = np.zeros((len(self._ranks), len(self._coordinates)))
        self._fragile: list[Ints] = []

    def add(self, block: Floats, part: slice, room: Floats | float) -> None:
        basis = self._to_basis @ block[self._used]
        slack = room - squared_norms(basis)
        if slack.min() < FRAGILE:
            self._fragile.append(np.flatnonzero(slack < FRAGILE) + part.start)
            slack[slack < FRAGILE] = np.inf
        self._add_errors(block, part, basis, _slacks(basis, self._ranks, slack))

    def finish(self) -> CrossValidation:
        rows = self._factorization.rows
        n_alone = int(rows.effect.alone.sum()) if rows.effect else 0
        result = CrossValidation(self._errors, np.full(len(self._ranks), -1), n_alone)
        if self._fragile:
            positions = np.concatenate(self._fragile)
            block = rows.take(positions)
            basis = self._to_basis @ block[self._used]
            slacks = _fragile_slacks(self._factorization, self._chain, basis, positions, result)
            self._add_errors(block, positions, basis, slacks[::-1])
        return result

    def _add_errors(self, block: Floats, rows: RowIndex, basis: Floats, slacks: Iterable[Floats]) -> None:
        """`slacks` runs from the largest model down."""
        coordinates, rank = self._coordinates, self._ranks[-1]
        residuals = (block[-1:] if self._responses is None else self._responses[:, rows]) - coordinates @ basis
        for model, slack in zip(reversed(range(len(self._ranks))), slacks, strict=True):
            lower = self._ranks[model]
            if rank - lower == 1:
                residuals += coordinates[:, lower:rank] * basis[lower]
            elif rank > lower:
                residuals += coordinates[:, lower:rank] @ basis[lower:rank]
            rank, left_out = lower, residuals / slack
            self._errors[model] += (left_out[:, None, :] @ left_out[:, :, None]).ravel()  # faster than einsum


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
    noise = EPS * chain.span.magnification
    partialled = by_rank[chain.base_rank] < min(1e-8, (100 * noise[chain.base_rank]) ** 2 * rows.nobs)
    slack = by_rank[chain.ranks]
    undefined = (slack < np.minimum(1e-8, (1e6 * noise[chain.ranks, None]) ** 2)) & ~partialled
    slack[undefined] = np.nan
    slack[:, partialled] = np.inf
    result.culprits = np.where(undefined.any(axis=1), positions[undefined.argmax(axis=1)], -1)
    result.n_partialled += int(partialled.sum())
    return slack
