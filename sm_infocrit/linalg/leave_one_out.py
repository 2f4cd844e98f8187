"""Leave-one-out errors of nested models, from leverages, in a second pass over the rows.

A row with residual e and leverage h is predicted from the other rows with error e / (1 - h), as in
the PRESS statistic of Allen (1974). The leverage is the sum of squares of the row of an orthonormal
basis, so one basis serves a whole chain of models.

Subtraction loses the digits of a small 1 - h. The few rows where that happens are *fragile*. They
are set aside, and get their 1 - h in one more pass, from the other entries of their row of the hat
matrix H. Since H is a projection,

    h[i] (1 - h[i]) = the sum over j != i of H[i, j]^2.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from .arrays import EPS, Floats, Ints, RowIndex, squared_norms
from .design import Columns
from .effects import FixedEffects
from .triangle import Chain, Triangle

# With h a row's leverage, a 1 - h below this is fragile: subtraction has cost it six digits.
FRAGILE_ONE_MINUS_H = 1e-6
# A 1 - h found by subtraction is taken for zero below this, which allows for the effects' rounding.
ZERO_ONE_MINUS_H = 1e-9
# However ill-conditioned the columns are, a 1 - h above this is never put down to rounding.
REAL_ONE_MINUS_H = 1e-8
# The root of a fragile 1 - h is a length, with the rounding error of the basis. Within the first
# multiple of that error it is zero. Within the second, it has fewer than six correct digits.
_ZERO_WITHIN_ERRORS = 100
_INEXACT_WITHIN_ERRORS = 1e6

# A model's position, some rows, their residuals with a row for each response, and their 1 - h.
# The arrays are overwritten for the next piece.
Piece = tuple[int, RowIndex, Floats, Floats]
# The positions of some fragile rows, and their block.
_FragileRows = tuple[Ints, Floats]


def leave_one_out(
    triangle: Triangle, chains: Sequence[Chain], responses: Floats | None = None
) -> Iterator[Piece]:
    """The residuals and 1 - h of every model on every row, piece by piece.

    `responses` take the place of the triangle's own. They are weighted and free of the effects, and
    each is a row. A 1 - h is NaN where the leverage is 1. It is infinite, so that the row's error
    is zero, where the base fits the row alone or where the row comes again in a later piece.
    """
    passes = [_ChainPass(triangle, chain, responses) for chain in chains]
    fragile: dict[int, list[_FragileRows]] = {}
    for rows in triangle.rows.slices():
        block = triangle.rows.take(rows)
        yield from _block_pieces(passes, triangle.rows.effects, block, rows, fragile)
    yield from _fragile_pieces(triangle, passes, fragile)


@dataclass
class ErrorSums:
    """Sums over some rows of each model's leave-one-out errors."""

    squares: Floats  # by model and response
    fourth_powers: Floats  # of the first response's errors, in units of its length
    n_scored: int  # the rows that the base does not fit alone
    unpredicted: Ints  # by model, a row of leverage 1, or -1
    fragile: dict[int, list[_FragileRows]]  # the rows set aside, by the position of the chain

    @classmethod
    def zero(cls, n_models: int, n_responses: int) -> "ErrorSums":
        squares = np.zeros((n_models, n_responses))
        return cls(squares, np.zeros(n_models), 0, np.full(n_models, -1), {})

    def add(self, pieces: Iterable[Piece], unit: float | None) -> None:
        """Add the errors of some pieces, and their fourth powers if there is a `unit` for them."""
        for model, rows, residuals, one_minus_h in pieces:
            errors = residuals / one_minus_h
            # Each response's inner product with itself; this is quicker than einsum.
            self.squares[model] += (errors[:, None, :] @ errors[:, :, None]).ravel()
            if unit is not None:
                self.fourth_powers[model] += np.square((errors[0] / unit) ** 2).sum()
            if model == 0:
                self.n_scored += int(np.count_nonzero(one_minus_h != np.inf))
            # Only fragile rows, which come as positions, can have a leverage of 1.
            if not isinstance(rows, slice) and np.isnan(one_minus_h).any():
                self.unpredicted[model] = rows[np.isnan(one_minus_h).argmax()]

    def merge(self, later: "ErrorSums") -> "ErrorSums":
        fragile = dict(self.fragile)
        for chain, rows in later.fragile.items():
            fragile[chain] = fragile.get(chain, []) + rows
        return ErrorSums(
            squares=self.squares + later.squares,
            fourth_powers=self.fourth_powers + later.fourth_powers,
            n_scored=self.n_scored + later.n_scored,
            unpredicted=np.maximum(self.unpredicted, later.unpredicted),
            fragile=fragile,
        )


def sum_errors(
    triangle: Triangle, chains: Sequence[Chain], responses: Floats | None, with_spread: bool
) -> ErrorSums:
    """The errors of `leave_one_out`, summed without holding anything as long as the data."""
    passes = [_ChainPass(triangle, chain, responses) for chain in chains]
    effects = triangle.rows.effects
    n_models = count_models(chains)
    n_responses = len(passes[0].coordinates)
    unit = triangle.response_norm if with_spread else None

    def sum_block(block: Floats, rows: slice) -> ErrorSums:
        sums = ErrorSums.zero(n_models, n_responses)
        sums.add(_block_pieces(passes, effects, block, rows, sums.fragile), unit)
        return sums

    total = triangle.rows.reduce(sum_block, ErrorSums.merge, ErrorSums.zero(n_models, n_responses))
    total.add(_fragile_pieces(triangle, passes, total.fragile), unit)
    return total


def score_products(triangle: Triangle, model: Columns, power: float) -> Floats:
    """The middle of a sandwich that is robust to unequal noise, in one pass.

    It is the sum over the rows of q q' (e / (1 - h)^power)^2, where q is the row of the model's
    orthonormal basis. A power of 0 gives HC0, 1/2 gives HC2 and 1 gives HC3 (MacKinnon and White,
    1985). In the last two, a row that the model fits alone gets the others' mean square.
    """
    (chain,) = triangle.chains([model], model)
    chain_pass = _ChainPass(triangle, chain, None)
    rank = chain.span.rank
    effects = triangle.rows.effects

    def sum_block(block: Floats, rows: slice) -> tuple[Floats, Floats, float, int]:
        basis = chain_pass.basis(block)
        scaled = block[-1] - chain_pass.coordinates[0] @ basis
        is_alone = np.zeros(len(scaled), dtype=bool)
        if power:
            one_minus_h = 1 - effect_leverages(effects, rows) - squared_norms(basis)
            is_alone = one_minus_h < ZERO_ONE_MINUS_H
            scaled /= np.where(is_alone, np.inf, one_minus_h) ** power
        scores = basis * scaled
        alone = basis[:, is_alone]
        return scores @ scores.T, alone @ alone.T, scaled @ scaled, int(np.sum(~is_alone))

    def add(earlier: Any, later: Any) -> Any:
        return tuple(map(np.add, earlier, later))

    start: Any = (np.zeros((rank, rank)), np.zeros((rank, rank)), 0.0, 0)
    name = triangle.name_for("score products", model, power)
    products, of_alone, squares, count = triangle.rows.reduce(sum_block, add, start, name)
    return products + of_alone * squares / (count or np.nan)


def count_models(chains: Sequence[Chain]) -> int:
    return chains[-1].members[-1] + 1


def effect_leverages(effects: FixedEffects | None, rows: RowIndex) -> Floats | float:
    """The part of each row's leverage that comes from the effects."""
    return 0.0 if effects is None else effects.leverages(effects.dummies(rows))


def basis_coordinates(triangle: Triangle, chain: Chain, responses: Floats) -> Floats:
    """Each response's inner products with the chain's orthonormal basis."""
    to_basis = triangle.orthonormalizer(chain.span)

    def products(block: Floats, rows: slice) -> Floats:
        return responses[:, rows] @ (to_basis @ block).T

    return triangle.rows.reduce(products, np.add, np.zeros((len(responses), chain.span.rank)))


class _ChainPass:
    """What turns a block of rows into one chain's residuals. It does not refer to the design."""

    def __init__(self, triangle: Triangle, chain: Chain, responses: Floats | None) -> None:
        self.chain = chain
        self._ranks: list[int] = chain.ranks.tolist()
        self._responses = responses
        # Picking out the chain's columns copies them, which pays if they are under half of all.
        self._columns: list[int] | slice = slice(None)
        if 2 * chain.span.rank < triangle.rows.width:
            self._columns = chain.span.kept
        self._to_basis = triangle.orthonormalizer(chain.span)[:, self._columns]
        self.coordinates: Floats
        if responses is None:
            self.coordinates = (triangle.response @ chain.span.basis)[None, :]
        else:
            self.coordinates = basis_coordinates(triangle, chain, responses)

    def basis(self, block: Floats) -> Floats:
        """The orthonormal basis on a block's rows, with a vector in each row."""
        return self._to_basis @ block[self._columns]

    def one_minus_hs(self, basis: Floats, one_minus_h: Floats) -> Iterator[Floats]:
        """Each model's 1 - h, from the largest model's `one_minus_h` down, which is overwritten."""
        yield one_minus_h
        for larger, smaller in pairwise(reversed(self._ranks)):
            for vector in basis[smaller:larger]:
                one_minus_h += vector * vector
            yield one_minus_h

    def pieces(
        self, block: Floats, rows: RowIndex, basis: Floats, one_minus_hs: Iterable[Floats]
    ) -> Iterator[Piece]:
        """A piece for each model, from the largest down. `one_minus_hs` are in that order."""
        responses = block[-1:] if self._responses is None else self._responses[:, rows]
        residuals = responses - self.coordinates @ basis
        larger = self._ranks[-1]
        models = reversed(self.chain.members)
        for model, rank, one_minus_h in zip(
            models, reversed(self._ranks), one_minus_hs, strict=True
        ):
            # Put back what the larger model fitted. For one vector, broadcasting is quicker.
            if larger - rank == 1:
                residuals += self.coordinates[:, rank:larger] * basis[rank]
            elif larger > rank:
                residuals += self.coordinates[:, rank:larger] @ basis[rank:larger]
            larger = rank
            yield model, rows, residuals, one_minus_h


def _block_pieces(
    passes: Sequence[_ChainPass],
    effects: FixedEffects | None,
    block: Floats,
    rows: slice,
    fragile: dict[int, list[_FragileRows]],
) -> Iterator[Piece]:
    """Every chain's pieces on one block. The rows that a chain sets aside are put in `fragile`."""
    one_minus_h_of_effects = 1 - effect_leverages(effects, rows)
    if effects:
        one_minus_h_of_effects = np.where(
            one_minus_h_of_effects < ZERO_ONE_MINUS_H, np.inf, one_minus_h_of_effects
        )
    for position, chain_pass in enumerate(passes):
        basis = chain_pass.basis(block)
        one_minus_h = one_minus_h_of_effects - squared_norms(basis)
        if one_minus_h.min() < FRAGILE_ONE_MINUS_H:
            aside = np.flatnonzero(one_minus_h < FRAGILE_ONE_MINUS_H)
            fragile.setdefault(position, []).append((rows.start + aside, block.take(aside, axis=1)))
            one_minus_h[aside] = np.inf
        yield from chain_pass.pieces(
            block, rows, basis, chain_pass.one_minus_hs(basis, one_minus_h)
        )


def _fragile_pieces(
    triangle: Triangle, passes: Sequence[_ChainPass], fragile: dict[int, list[_FragileRows]]
) -> Iterator[Piece]:
    """The pieces of the rows that were set aside."""
    for position, parts in sorted(fragile.items()):
        chain_pass = passes[position]
        rows = np.concatenate([rows for rows, _ in parts])
        block = np.hstack([block for _, block in parts])
        basis = chain_pass.basis(block)
        one_minus_hs = _fragile_one_minus_hs(triangle, chain_pass.chain, basis, rows)
        yield from chain_pass.pieces(block, rows, basis, one_minus_hs[::-1])


def _fragile_one_minus_hs(
    triangle: Triangle, chain: Chain, basis: Floats, positions: Ints
) -> Floats:
    """The 1 - h by model of the rows at `positions`, found without subtraction."""
    effects = triangle.rows.effects
    to_hat = basis.T @ triangle.orthonormalizer(chain.span)

    def off_diagonal_squares(block: Floats, rows: slice) -> Floats:
        hat = to_hat @ block
        if effects:
            hat += effects.hat(positions, rows)
        inside = np.flatnonzero((positions >= rows.start) & (positions < rows.stop))
        hat[inside, positions[inside] - rows.start] = 0
        return np.einsum("ij,ij->i", hat, hat)

    zeros: Floats = np.zeros(len(positions))
    squares = triangle.rows.reduce(off_diagonal_squares, np.add, zeros)
    # The small root of m (1 - m) = s, for m = 1 - h, is s + s^2 + ..., and s^3 is negligible here.
    one_minus_h_of_largest = squares * (1 + squares)
    parts = np.vstack([basis**2, one_minus_h_of_largest])
    one_minus_h_by_rank = np.cumsum(parts[::-1], axis=0)[::-1]
    error_by_rank = EPS * chain.span.magnification

    one_minus_hs = one_minus_h_by_rank[chain.ranks]
    inexact_below = (_INEXACT_WITHIN_ERRORS * error_by_rank[chain.ranks, None]) ** 2
    one_minus_hs[one_minus_hs < np.minimum(REAL_ONE_MINUS_H, inexact_below)] = np.nan

    zero_below = (_ZERO_WITHIN_ERRORS * error_by_rank[chain.base_rank]) ** 2 * triangle.rows.nobs
    base_fits_alone = one_minus_h_by_rank[chain.base_rank] < min(REAL_ONE_MINUS_H, zero_below)
    one_minus_hs[:, base_fits_alone] = np.inf
    return one_minus_hs
