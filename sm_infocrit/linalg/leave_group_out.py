"""Leave-one-group-out residuals of nested models, without a refit for each group.

If a group has residuals e and H is its diagonal block of the hat matrix, the other groups predict
it with errors (I - H)^-1 e (Cook and Weisberg, 1982). H is a sum over orthonormal columns, so the
inverse is applied in three stages:

1. for the largest absorbed factor, level by level (`_inverse_root`);
2. for the other factors and the first model's columns together (`inflate`);
3. for each later column in turn, by the Sherman-Morrison formula (`_held_out_by_updating`).

A direction in which the base fits the group *alone*, such as the group's own dummy, has eigenvalue
1 in H. The pseudo-inverse partials it out. A group on which I - H is nearly singular for any other
reason is predicted from a factor of the other groups instead (`_held_out_by_refitting`).

Groups of similar size are padded with zeros so that they can be handled together. Arrays are
indexed by column (k) or model (m), then by group (g), then by row within the group (s).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from .arrays import EPS, Bools, Floats, Ints, is_nested, slices, sums_by
from .design import Column
from .effects import FixedEffects
from .leave_one_out import FRAGILE_ONE_MINUS_H, REAL_ONE_MINUS_H, ZERO_ONE_MINUS_H, count_models
from .span import Span
from .triangle import Chain, Triangle, complements, merge_factors

# Dividing by less than this leaves under six digits, so the model counts as having lost rank.
LEAST_TRUSTED_PIVOT = 1e-10
# A batch has about this many entries (2 MB), to stay in cache, but enough rows to hide overhead.
_BATCH_ENTRIES = 2**18
_LEAST_BATCH_ROWS = 2048
# Sizes in one class differ by at most 2^(1/5), so padding adds at most 15%.
_SIZE_CLASSES_PER_DOUBLING = 5
# Up to this trace of H, the series I + H + H^2 + ... is quicker than an eigendecomposition: ten
# terms bring it within the error below.
_LARGEST_SERIES_TRACE = 0.05
_SERIES_ERROR = 1e-14
# An eigenvalue of I - H is zero within these multiples of its two sources of rounding error: the
# factorization of the rows, and the conditioning of the base.
_ZERO_WITHIN_TOLERANCES = 8
_ZERO_WITHIN_BASIS_ERRORS = 100
# Real directions have singular values of 1 or more and padding has 0, so halfway separates them.
_LEAST_REAL_SINGULAR_VALUE = 0.5
_MOST_KEPT_ENTRIES = 2**26  # of the residuals of a pass (512 MB)
_SAME_RSS = 1e-10  # the relative difference that another basis for the same columns leaves


@dataclass(frozen=True)
class HeldOut:
    """Some groups, as one chain's models predict them from the others."""

    chain: Chain
    rows: Ints  # by group; -1 pads
    residuals: Floats  # by model, group and row; NaN where the model loses rank without the group
    alone: Floats  # the directions partialled out, by direction, group and row: orthonormal or zero


@dataclass(frozen=True)
class GroupBatch:
    """Some groups of similar size.

    Attributes
    ----------
    members : ndarray
        The rows of each group, padded with -1.
    block : ndarray
        The block of those rows, group after group, and zero on the padding.
    further : ndarray
        An orthonormal basis for the absorbed factors after the largest.
    inverse_root : callable or None
        Multiplies by S = (I - F)^-1/2, where F is the part of H that is due to the largest factor.
        None if no such factor is crossed with the groups. The other columns B are then allowed
        for by (I - F - BB')^-1 = S (I - (SB)(SB)')^-1 S.
    """

    members: Ints
    block: Floats
    further: Floats
    inverse_root: Callable[[Floats], Floats] | None

    @property
    def can_refit(self) -> bool:
        """Whether the other groups' rows, free of the effects, stay the same when one leaves."""
        return self.inverse_root is None and not len(self.further)

    def columns(self, combinations: Floats) -> Floats:
        """S times the further factors, and then S times these combinations of the block."""
        n_further = len(self.further)
        columns: Floats = np.empty((n_further + len(combinations), *self.members.shape))
        columns[:n_further] = self.further
        np.matmul(combinations, self.block, out=columns.reshape(len(columns), -1)[n_further:])
        return columns if self.inverse_root is None else self.inverse_root(columns)

    def restored(self, residuals: Floats, alone: Floats) -> tuple[Floats, Floats]:
        """Apply the second S, to held-out residuals and to the directions partialled out."""
        if self.inverse_root is None:
            return residuals, alone
        residuals = self.inverse_root(residuals)
        alone = self.inverse_root(alone)
        if len(alone):
            # S is not orthogonal, so the directions are orthonormalised and projected out again.
            vectors, sizes, _ = np.linalg.svd(alone.transpose(1, 2, 0), full_matrices=False)
            is_real = sizes > _LEAST_REAL_SINGULAR_VALUE
            alone = (vectors * is_real[:, None, :]).transpose(2, 0, 1)
            coordinates = np.einsum("mgs,kgs->mkg", residuals, alone)
            residuals -= np.einsum("mkg,kgs->mgs", coordinates, alone)
        return residuals, alone


def leave_group_out(triangle: Triangle, chains: Sequence[Chain], groups: Ints) -> Iterator[HeldOut]:
    """The held-out residuals of every group, once for each chain.

    `groups` holds codes from 0, with none unused. With effects the last pass is kept, since the
    jackknife errors of a panel need the very residuals that its table's group_cv has found.
    """
    effects = triangle.design.effects
    if (
        not effects
        or triangle.n_penalties
        or count_models(chains) * triangle.nobs > _MOST_KEPT_ENTRIES
    ):
        yield from _pass_over_groups(triangle, chains, groups)
        return
    earlier: _Pass | None = effects.memo.get("held out")
    found = None
    if earlier:
        found = earlier.recalled(triangle, chains, groups)
    if found is None:
        found = list(_pass_over_groups(triangle, chains, groups))
        # Where a model fits a group alone, the result depends on which columns are the base.
        if not any(len(held.alone) or np.isnan(held.residuals).any() for held in found):
            models = _identities(triangle, chains)
            effects.memo["held out"] = _Pass(triangle.design.response, groups, models, found)
    yield from found


@dataclass(frozen=True)
class _Pass:
    """The result of a pass over the groups, and what it was a pass of."""

    response: Floats
    groups: Ints
    models: list[tuple[frozenset[Column], float]]
    found: list[HeldOut]

    def recalled(
        self, triangle: Triangle, chains: Sequence[Chain], groups: Ints
    ) -> list[HeldOut] | None:
        """The same for some chains, if each is part of a chain of this pass."""
        is_same_response = np.array_equal(triangle.design.response, self.response)
        if not is_same_response or not np.array_equal(groups, self.groups):
            return None
        places = {columns: place for place, (columns, _) in enumerate(self.models)}
        earlier = []  # each model's place in this pass
        for columns, rss in _identities(triangle, chains):
            place = places.get(columns)
            if place is None or not np.isclose(rss, self.models[place][1], _SAME_RSS, 0):
                return None
            earlier.append(place)

        recalled = []
        for chain in chains:
            wanted = [earlier[member] for member in chain.members]
            parts = [held for held in self.found if set(wanted) <= set(held.chain.members)]
            if not parts:
                return None
            positions = [parts[0].chain.members.index(place) for place in wanted]
            for held in parts:
                recalled.append(replace(held, chain=chain, residuals=held.residuals[positions]))
        return recalled


def _identities(
    triangle: Triangle, chains: Sequence[Chain]
) -> list[tuple[frozenset[Column], float]]:
    """For each model, the names of the columns that span it, and its RSS."""
    names = list(triangle.positions)
    identities = []
    for chain in chains:
        for rank, rss in zip(chain.ranks, triangle.rss(chain), strict=True):
            identities.append((frozenset(names[j] for j in chain.span.kept[:rank]), rss))
    return identities


def _pass_over_groups(
    triangle: Triangle, chains: Sequence[Chain], groups: Ints
) -> Iterator[HeldOut]:
    fragile_rows: dict[int, Ints] = {}
    waiting_chains: dict[int, list[Chain]] = {}
    for batch in group_batches(triangle, groups, triangle.rows.width):
        for chain in chains:
            residuals, alone, is_inexact = _held_out_by_updating(triangle, chain, batch)
            residuals[is_inexact] = np.nan
            is_fragile = is_inexact[-1]
            if not (batch.can_refit and is_fragile.any()):
                yield HeldOut(chain, batch.members, residuals, alone)
                continue
            for members in batch.members[is_fragile]:
                group = int(groups[members[0]])
                fragile_rows[group] = members[members >= 0]
                waiting_chains.setdefault(group, []).append(chain)
            sound = ~is_fragile
            yield HeldOut(chain, batch.members[sound], residuals[:, sound], alone[:, sound])

    if fragile_rows:
        sound_rows = np.flatnonzero(~np.isin(groups, list(fragile_rows)))
        penalty = np.pad(
            triangle.matrix[triangle.of_data.stop :] * triangle.scales, [(0, 0), (0, 1)]
        )
        sound_factor = merge_factors([triangle.rows.triangle(sound_rows), penalty])
        factors = [triangle.rows.triangle(rows) for rows in fragile_rows.values()]
        for group, others in zip(fragile_rows, complements(factors, sound_factor), strict=True):
            for chain in waiting_chains[group]:
                yield _held_out_by_refitting(triangle, chain, fragile_rows[group], others)


def group_batches(triangle: Triangle, groups: Ints, width: int) -> Iterator[GroupBatch]:
    """All the groups, in batches that are small enough for `width` columns to be worked on."""
    effects = triangle.rows.effects
    is_crossed = False
    n_further = 0
    if effects:
        is_crossed = not is_nested(effects.positions[:, 0], groups)
        n_further = effects.further_rank
    n_rows = max(_BATCH_ENTRIES // (width + n_further), _LEAST_BATCH_ROWS)
    for members in _padded_members(groups, n_rows):
        rows = members.ravel()
        is_present = members >= 0
        block = triangle.rows.take(rows)
        is_padded = not is_present.all()
        if is_padded:
            block *= is_present.ravel()
        further: Floats = np.empty((0, *members.shape))
        if effects and n_further:
            basis = effects.further_basis(effects.dummies(rows))
            further = basis.T.reshape(-1, *members.shape)
            if is_padded:
                further = further * is_present
        inverse_root = _inverse_root(effects, members) if effects and is_crossed else None
        yield GroupBatch(members, block, further, inverse_root)


def _padded_members(groups: Ints, n_rows: int) -> Iterator[Ints]:
    """The rows of groups of similar size, padded with -1, about `n_rows` at a time."""
    nobs = len(groups)
    sizes = np.bincount(groups)
    starts = np.cumsum(sizes) - sizes
    rows_by_group = np.sort(groups * nobs + np.arange(nobs)) % nobs  # quicker than a stable argsort
    size_classes = np.ceil(_SIZE_CLASSES_PER_DOUBLING * np.log2(sizes))
    for size_class in np.unique(size_classes):
        similar = np.flatnonzero(size_classes == size_class)
        offsets = np.arange(sizes[similar].max())
        for part in slices(len(similar), max(n_rows // len(offsets), 1)):
            codes = similar[part, None]
            rows = rows_by_group.take(starts[codes] + offsets, mode="clip")
            yield np.where(offsets < sizes[codes], rows, -1)


def _inverse_root(effects: FixedEffects, members: Ints) -> Callable[[Floats], Floats]:
    """The function that multiplies by (I - F)^-1/2, for the largest factor's part F of H.

    F has a block EE' for each *cell*, which is the rows of one level inside one group. If E'E has
    eigenvalues d and eigenvectors V, and r = sqrt(1 - d), then

        (I - EE')^-1/2 = I + EV diag(1 / (r (1 + r))) (EV)'.
    """
    n_groups, size = members.shape
    width = effects.n_first
    rows = members.ravel()
    entries = effects.values[rows, :width] * (rows >= 0)[:, None]
    group_of_row = np.arange(len(rows)) // size
    cells = pd.factorize(effects.positions[rows, 0] * n_groups + group_of_row)[0]

    outer_products = entries[:, :, None] * entries[:, None, :]
    grams = sums_by(cells, outer_products.reshape(len(rows), -1)).reshape(-1, width, width)
    eigenvalues, eigenvectors = np.linalg.eigh(grams)
    # A level that lies wholly inside the group is already partialled out, and gets a weight of 0.
    roots = np.sqrt(np.where(eigenvalues < 1 - ZERO_ONE_MINUS_H, 1 - eigenvalues, np.inf))
    weights = 1 / (roots * (1 + roots))
    directions = np.einsum("ij,ijk->ki", entries, eigenvectors[cells])

    def multiply(vectors: Floats) -> Floats:
        by_row = vectors.reshape(len(vectors), len(rows)).T
        result = by_row
        for direction, weight in zip(directions, weights.T, strict=True):
            by_cell = sums_by(cells, direction[:, None] * by_row) * weight[:, None]
            result = result + direction[:, None] * by_cell[cells]
        return result.T.reshape(vectors.shape)

    return multiply


def _held_out_by_updating(
    triangle: Triangle, chain: Chain, batch: GroupBatch
) -> tuple[Floats, Floats, Bools]:
    """Held-out residuals, directions partialled out, and by model and group which are inexact.

    With M = (I - H)^-1, one more orthonormal column q, on which the response has coordinate c,
    turns the residuals e into e - cq, and M into M + (Mq)(Mq)' / (1 - q'Mq).
    """
    span = chain.span
    first_rank = int(chain.ranks[0])
    n_further = len(batch.further)
    to_basis = triangle.orthonormalizer(span)
    coordinates = triangle.response @ span.basis
    to_first_residuals = -coordinates[:first_rank] @ to_basis[:first_rank]
    to_first_residuals[-1] = 1
    columns = batch.columns(np.vstack([to_basis, to_first_residuals]))
    first = columns[: n_further + first_rank]
    later = columns[n_further + first_rank :]  # the later models' columns, and last the residuals

    if batch.can_refit:
        least = FRAGILE_ONE_MINUS_H
        from_rows = _ZERO_WITHIN_TOLERANCES * triangle.tolerance
        from_base = _ZERO_WITHIN_BASIS_ERRORS * EPS * span.magnification[chain.base_rank]
        zero = min(REAL_ONE_MINUS_H, from_rows + from_base)
    else:
        least = LEAST_TRUSTED_PIVOT
        zero = LEAST_TRUSTED_PIVOT

    inflated, alone, is_inexact = inflate(first, later, zero, least)
    if len(alone) and first_rank > chain.base_rank:
        # Only what the base fits alone may be partialled out. Anything more is a loss of rank.
        base = first[: n_further + chain.base_rank]
        _, base_alone, _ = inflate(base, later[:0], zero, least)
        is_inexact |= alone.any(axis=2).sum(axis=0) > base_alone.any(axis=2).sum(axis=0)

    residuals: Floats = np.empty((len(chain.ranks), *batch.members.shape))
    inexact_by_model = np.empty((len(chain.ranks), len(batch.members)), dtype=bool)
    n_added = 0
    for model, rank in enumerate(chain.ranks):
        for j in range(n_added, rank - first_rank):
            column = later[j]  # q
            inflated_column = inflated[j]  # Mq
            rest = inflated[j + 1 :]
            pivot = 1 - np.einsum("gs,gs->g", inflated_column, column)
            is_inexact |= pivot <= least * np.einsum("gs,gs->g", inflated_column, inflated_column)
            rest[-1] -= inflated_column * coordinates[first_rank + j]
            multiples = np.einsum("kgs,gs->kg", rest, column) / np.where(is_inexact, np.inf, pivot)
            rest += multiples[:, :, None] * inflated_column
        n_added = rank - first_rank
        residuals[model] = inflated[-1]
        inexact_by_model[model] = is_inexact
    residuals, alone = batch.restored(residuals, alone)
    return residuals, alone, inexact_by_model


def inflate(
    basis: Floats, vectors: Floats, zero: float, least: float
) -> tuple[Floats, Floats, Bools]:
    """Multiply `vectors` by the pseudo-inverse of I - BB', where B is each group's `basis`.

    If B has fewer columns than rows, the work is done on the smaller matrix B'B, by the Woodbury
    identity (I - BB')^-1 = I + B (I - B'B)^-1 B'.

    Returns
    -------
    inflated : ndarray
        The products, shaped like `vectors`.
    alone : ndarray
        The directions in which I - BB' has an eigenvalue below `zero`.
    is_inexact : ndarray
        Whether each group has an eigenvalue between `zero` and `least`.
    """
    n_columns, n_groups, size = basis.shape
    is_narrow = n_columns < size
    largest_trace = np.einsum("kgs,kgs->g", basis, basis).max()
    # Matrix products need the group first. Each column and each vector is then a row.
    columns = basis.transpose(1, 0, 2)
    vectors = vectors.transpose(1, 0, 2)
    gram = columns @ _transposed(columns) if is_narrow else _transposed(columns) @ columns

    inflated: Floats
    if largest_trace < _LARGEST_SERIES_TRACE:
        n_terms = int(np.log(_SERIES_ERROR) / np.log(largest_trace + EPS))
        if is_narrow:
            coordinates = _times_series(vectors @ _transposed(columns), gram, n_terms)
            inflated = vectors + coordinates @ columns
        else:
            inflated = _times_series(vectors, gram, n_terms)
        return inflated.transpose(1, 0, 2).copy(), basis[:0], np.zeros(n_groups, dtype=bool)

    leverages, eigenvectors = np.linalg.eigh(gram)
    one_minus_hs = 1 - leverages
    directions: Floats
    if is_narrow:
        directions = _transposed(eigenvectors) @ columns  # their squared lengths are the leverages
        weights = 1 / np.maximum(one_minus_hs, least)
    else:
        directions = _transposed(eigenvectors)
        weights = leverages / np.maximum(one_minus_hs, least)
    is_alone = one_minus_hs < zero
    weights[is_alone] = -1  # which projects the direction out
    inflated = vectors + (vectors @ _transposed(directions) * weights[:, None, :]) @ directions
    alone = (directions * is_alone[:, :, None])[:, is_alone.any(axis=0)]
    is_inexact = ((one_minus_hs < least) & ~is_alone).any(axis=1)
    return inflated.transpose(1, 0, 2).copy(), alone.transpose(1, 0, 2), is_inexact


def _transposed(matrices: Floats) -> Floats:
    return matrices.transpose(0, 2, 1)


def _times_series(vectors: Floats, matrices: Floats, n_terms: int) -> Floats:
    """`vectors` times I + A + ... + A^n_terms, for each matrix A, by Horner's rule."""
    total = vectors
    for _ in range(n_terms):
        total = vectors + total @ matrices
    return total


def _held_out_by_refitting(triangle: Triangle, chain: Chain, rows: Ints, others: Floats) -> HeldOut:
    """One group's residuals from a fit to `others`, the factor of the other groups.

    This is slower than updating, but stays accurate when the group is far from the others.
    """
    block = triangle.rows.take(rows).T
    held_x = block[:, :-1] / triangle.scales
    held_y = block[:, -1]
    training_x = others[:, :-1] / triangle.scales
    training_y = others[:, -1]
    columns = chain.span.kept

    # The base fits the group alone in those combinations of its columns that are zero elsewhere.
    span = Span.of(training_x, columns[: chain.base_rank], triangle.tolerance)
    n_aliased_in_base = len(span.aliased)
    aliases = span.coefficients(training_x[:, span.aliased])
    alone = np.linalg.qr(held_x[:, span.aliased] - held_x[:, span.kept] @ aliases)[0]

    residuals = np.full((len(chain.ranks), len(rows)), np.nan)
    n_added = chain.base_rank
    for model, rank in enumerate(chain.ranks):
        span = span.plus(columns[n_added:rank])
        n_added = rank
        has_lost_rank = len(span.aliased) > n_aliased_in_base
        if has_lost_rank or span.magnification[-1] * LEAST_TRUSTED_PIVOT > 1:
            break
        errors = held_y - held_x[:, span.kept] @ span.coefficients(training_y)
        residuals[model] = errors - alone @ (errors @ alone)
    return HeldOut(chain, rows[None], residuals[:, None], alone.T[:, None])
