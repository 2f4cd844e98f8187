"""Leave-one-out errors of nested models, from leverages, in a second pass over the rows.

A row's slack is 1 - leverage. Subtraction loses its digits when it is small, so the few rows where that
happens are set aside and get their slack from h(1 - h) = the sum of squares of the rest of the hat matrix's row.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from .arrays import EPS, Floats, Ints, RowIndex, squared_norms
from .triangle import Chain, Triangle

FRAGILE = 1e-6
# A model, some rows, their residuals with a row for each response, and their slacks. The arrays are used again.
Piece = tuple[int, RowIndex, Floats, Floats]


def leave_one_out(
    triangle: Triangle, chains: Sequence[Chain], responses: Floats | None = None
) -> Iterator[Piece]:
    """For the triangle's response, or for `responses`: weighted, free of the effects, one a row.

    A slack is infinite where the base fits the row alone or the row comes again later, and NaN at leverage 1.
    """
    rows, effects = triangle.rows, triangle.rows.effects
    passes = [_Pass(triangle, chain, responses) for chain in chains]
    for part in rows.slices():
        block, room = (
            rows.take(part),
            1 - effects.leverages(effects.dummies(part)) if effects else 1.0,
        )
        for one in passes:
            yield from one.pieces(
                block, part, np.where(room < 1e-9, np.inf, room) if effects else room
            )
    for one in passes:
        yield from one.fragile_pieces()


class _Pass:
    """One chain's residuals and slacks, block by block."""

    def __init__(self, triangle: Triangle, chain: Chain, responses: Floats | None) -> None:
        self._triangle, self._chain, self._responses = triangle, chain, responses
        self._ranks: list[int] = chain.ranks.tolist()
        self._used = chain.span.kept if 2 * chain.span.rank < triangle.rows.width else slice(None)
        self._to_basis = triangle.orthonormalizer(chain.span)[:, self._used]
        self._coordinates: Floats
        if responses is None:
            self._coordinates = (triangle.response @ chain.span.basis)[None, :]
        else:
            self._coordinates = basis_coordinates(triangle, chain, responses)
        self._fragile: list[Ints] = []

    def pieces(self, block: Floats, part: slice, room: Floats | float) -> Iterator[Piece]:
        basis = self._to_basis @ block[self._used]
        slack = room - squared_norms(basis)
        if slack.min() < FRAGILE:
            self._fragile.append(np.flatnonzero(slack < FRAGILE) + part.start)
            slack[slack < FRAGILE] = np.inf
        return self._down_the_chain(block, part, basis, _slacks(basis, self._ranks, slack))

    def fragile_pieces(self) -> Iterator[Piece]:
        if self._fragile:
            positions = np.concatenate(self._fragile)
            block = self._triangle.rows.take(positions)
            basis = self._to_basis @ block[self._used]
            slacks = _fragile_slacks(self._triangle, self._chain, basis, positions)
            yield from self._down_the_chain(block, positions, basis, slacks[::-1])

    def _down_the_chain(
        self, block: Floats, rows: RowIndex, basis: Floats, slacks: Iterable[Floats]
    ) -> Iterator[Piece]:
        coordinates, rank = self._coordinates, self._ranks[-1]
        residuals = (
            block[-1:] if self._responses is None else self._responses[:, rows]
        ) - coordinates @ basis
        for model, lower, slack in zip(
            self._chain.members[::-1], self._ranks[::-1], slacks, strict=True
        ):
            if rank - lower == 1:
                residuals += coordinates[:, lower:rank] * basis[lower]
            elif rank > lower:
                residuals += coordinates[:, lower:rank] @ basis[lower:rank]
            rank = lower
            yield model, rows, residuals, slack


def basis_coordinates(triangle: Triangle, chain: Chain, responses: Floats) -> Floats:
    """Each response's inner products with the chain's orthonormal basis."""
    rows, to_basis = triangle.rows, triangle.orthonormalizer(chain.span)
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


def _fragile_slacks(triangle: Triangle, chain: Chain, basis: Floats, positions: Ints) -> Floats:
    """Slacks by model."""
    rows, effects = triangle.rows, triangle.rows.effects
    to_hat, largest = basis.T @ triangle.orthonormalizer(chain.span), np.zeros(len(positions))
    for part in rows.slices():
        hat = to_hat @ rows.take(part) + (effects.hat(positions, part) if effects else 0)
        inside = np.flatnonzero((positions >= part.start) & (positions < part.stop))
        hat[inside, positions[inside] - part.start] = 0
        largest += np.einsum("ij,ij->i", hat, hat)
    largest *= 1 + largest  # solves h(1 - h) = s to the precision that matters for s < FRAGILE
    by_rank = np.cumsum(np.vstack([basis**2, largest])[::-1], axis=0)[::-1]
    noise = EPS * chain.span.magnification
    partialled = by_rank[chain.base_rank] < min(
        1e-8, (100 * noise[chain.base_rank]) ** 2 * rows.nobs
    )
    slack = by_rank[chain.ranks]
    slack[slack < np.minimum(1e-8, (1e6 * noise[chain.ranks, None]) ** 2)] = np.nan
    slack[:, partialled] = np.inf
    return slack
