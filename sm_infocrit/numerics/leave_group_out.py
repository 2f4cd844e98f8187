"""Leave-one-group-out residuals of nested models, without a refit for each group.

Leaving out group g turns its residuals e into (I - H)^-1 e, where H is the group's block of the hat matrix. That is
applied in stages: for the largest absorbed factor, for the first model's columns together, then column by column.
Directions in which the base fits the group alone have eigenvalue 1 in H; the pseudo-inverse partials them out.
Arrays are indexed by column, group and row, and groups of similar size are padded with zeros to go together.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .arrays import EPS, Bools, Floats, Ints, is_nested, slices, sums_by
from .effects import Effects
from .leave_one_out import FRAGILE_SLACK
from .rows import complements, merge_factors
from .span import Span
from .triangle import Chain, Triangle

_LEAST_TRUSTED_PIVOT = 1e-10
_BATCH_ENTRIES = 2**18


@dataclass(frozen=True)
class HeldOut:
    """Some groups, as one chain's models predict them from the others."""

    chain: Chain
    rows: Ints  # by group; -1 pads
    residuals: Floats  # by model, group and row; NaN where the model loses rank without the group
    alone: Floats  # by direction, group and row: orthonormal or zero


@dataclass(frozen=True)
class Batch:
    """Some groups of similar size."""

    members: Ints  # by group; -1 pads
    block: Floats
    further: Floats  # an orthonormal basis for the absorbed factors after the largest
    root: Callable[[Floats], Floats] | None  # where the largest is crossed with the groups

    @property
    def can_refit(self) -> bool:
        """Whether the other groups' rows stay as they are when one leaves."""
        return self.root is None and not len(self.further)

    def columns(self, combinations: Floats) -> Floats:
        """The further factors and then these combinations of the block, with the largest factor allowed for."""
        columns = np.concatenate(
            [self.further, (combinations @ self.block).reshape(-1, *self.members.shape)]
        )
        return self.root(columns) if self.root else columns

    def restored(self, residuals: Floats, alone: Floats) -> tuple[Floats, Floats]:
        """Held-out residuals and the directions partialled out, from those of `columns`."""
        if self.root is None:
            return residuals, alone
        residuals, alone = self.root(residuals), self.root(alone)
        if len(alone):
            vectors, sizes, _ = np.linalg.svd(alone.transpose(1, 2, 0), full_matrices=False)
            alone = (vectors * (sizes > 0.5)[:, None, :]).transpose(2, 0, 1)
            residuals -= np.einsum(
                "mkg,kgs->mgs", np.einsum("mgs,kgs->mkg", residuals, alone), alone
            )
        return residuals, alone


def group_batches(triangle: Triangle, groups: Ints, width: int) -> Iterator[Batch]:
    effects = triangle.rows.effects
    is_crossed = effects is not None and not is_nested(effects.positions[:, 0], groups)
    n_further = effects.further_rank if effects else 0
    for members in _members(groups, _BATCH_ENTRIES // (width + n_further)):
        present, flat = members >= 0, members.ravel()
        further: Floats = np.empty((0, *members.shape))
        if effects and n_further:
            further = (
                effects.further_basis(effects.dummies(flat)).T.reshape(-1, *members.shape) * present
            )
        root = _cell_root(effects, members) if effects and is_crossed else None
        yield Batch(members, triangle.rows.take(flat) * present.ravel(), further, root)


def leave_group_out(triangle: Triangle, chains: Sequence[Chain], groups: Ints) -> Iterator[HeldOut]:
    """Each group comes once for each chain. `groups` holds codes from 0, none unused."""
    rows, fragile = triangle.rows, dict[int, tuple[Ints, list[Chain]]]()
    for batch in group_batches(triangle, groups, rows.width):
        members = batch.members
        for chain in chains:
            residuals, alone, lost = _downdated(triangle, chain, batch)
            again = lost[-1] & batch.can_refit
            for own in members[again]:
                fragile.setdefault(int(groups[own[0]]), (own[own >= 0], []))[1].append(chain)
            residuals[lost] = np.nan
            kept = ~again if again.any() else slice(None)
            yield HeldOut(chain, members[kept], residuals[:, kept], alone[:, kept])
    if fragile:
        rest = rows.triangle(np.flatnonzero(~np.isin(groups, list(fragile))))
        factors = [rows.triangle(own) for own, _ in fragile.values()]
        for (own, waiting), others in zip(
            fragile.values(), complements(factors, merge_factors([rest])), strict=True
        ):
            yield from (_from_other_groups(triangle, chain, own, others) for chain in waiting)


def _members(groups: Ints, n_rows: int) -> Iterator[Ints]:
    nobs, sizes = len(groups), np.bincount(groups)
    order = np.sort(groups * nobs + np.arange(nobs)) % nobs  # quicker than a stable argsort
    starts, size_classes = np.cumsum(sizes) - sizes, np.ceil(5 * np.log2(sizes))
    for size_class in np.unique(size_classes):
        similar = np.flatnonzero(size_classes == size_class)
        offsets = np.arange(sizes[similar].max())
        for part in slices(len(similar), max(n_rows, 2048) // len(offsets) or 1):
            codes = similar[part, None]
            yield np.where(
                offsets < sizes[codes], order.take(starts[codes] + offsets, mode="clip"), -1
            )


def _cell_root(effects: Effects, members: Ints) -> Callable[[Floats], Floats]:
    """Multiplies by (I - H)^-1/2 for the largest factor, whose H has a block for each level inside each group."""
    flat = members.ravel()
    entries = effects.values[flat, : effects.n_first] * (flat >= 0)[:, None]
    cells = pd.factorize(
        effects.positions[flat, 0] * len(members) + np.arange(len(flat)) // members.shape[1]
    )[0]
    grams = sums_by(cells, (entries[:, :, None] * entries[:, None, :]).reshape(len(flat), -1))
    shares, rotations = np.linalg.eigh(grams.reshape(-1, effects.n_first, effects.n_first))
    roots = np.sqrt(
        np.where(shares < 1 - 1e-9, 1 - shares, np.inf)
    )  # a level wholly inside the group is already out
    directions, gains = (
        np.einsum("ij,ijk->ki", entries, rotations[cells]),
        1 / (roots * (1 + roots)),
    )

    def root(vectors: Floats) -> Floats:
        flattened = vectors.reshape(len(vectors), len(flat)).T
        added = sum(
            direction[:, None]
            * (sums_by(cells, direction[:, None] * flattened) * gain[:, None])[cells]
            for direction, gain in zip(directions, gains.T, strict=True)
        )
        return (flattened + added).T.reshape(vectors.shape)

    return root


def _downdated(triangle: Triangle, chain: Chain, batch: Batch) -> tuple[Floats, Floats, Bools]:
    """The residuals, the directions partialled out, and by model and group where too many digits were lost."""
    span, n_first, further, can_refit = (
        chain.span,
        int(chain.ranks[0]),
        batch.further,
        batch.can_refit,
    )
    to_basis, coordinates, shape = (
        triangle.orthonormalizer(span),
        triangle.response @ span.basis,
        batch.members.shape,
    )
    to_residual = (
        np.eye(1, len(batch.block), len(batch.block) - 1)
        - coordinates[:n_first] @ to_basis[:n_first]
    )
    first, later = np.split(
        batch.columns(np.vstack([to_basis, to_residual])), [len(further) + n_first]
    )
    least = FRAGILE_SLACK if can_refit else _LEAST_TRUSTED_PIVOT
    zero = (
        min(1e-8, 8 * triangle.tolerance + 100 * EPS * span.magnification[chain.base_rank])
        if can_refit
        else least
    )

    inflated, alone, lost = inflate(first, later, zero, least)
    if len(alone) and n_first > chain.base_rank:
        base_alone = inflate(first[: len(further) + chain.base_rank], later[:0], zero, least)[1]
        lost |= alone.any(axis=2).sum(axis=0) > base_alone.any(axis=2).sum(axis=0)

    residuals: Floats = np.empty((len(chain.ranks), *shape))
    losses, done = np.empty((len(chain.ranks), shape[0]), bool), 0
    for model, count in enumerate(chain.ranks - n_first):
        for j in range(done, count):
            own, rest = inflated[j], inflated[j + 1 :]
            pivot = 1 - np.einsum("gs,gs->g", own, later[j])
            lost |= pivot <= least * np.einsum("gs,gs->g", own, own)
            rest[-1] -= own * coordinates[n_first + j]
            rest += (np.einsum("kgs,gs->kg", rest, later[j]) / np.where(lost, np.inf, pivot))[
                :, :, None
            ] * own
        residuals[model], losses[model], done = inflated[-1], lost, count
    return *batch.restored(residuals, alone), losses


def inflate(
    basis: Floats, vectors: Floats, zero: float, least: float
) -> tuple[Floats, Floats, Bools]:
    """(I - B B')^+ times `vectors`, its null directions, and the groups with an eigenvalue from `zero` to `least`."""
    size, n_groups = basis.shape[2], basis.shape[1]
    by_group, result = basis.transpose(1, 0, 2), vectors.transpose(1, 0, 2)
    trace, is_narrow = np.einsum("kgs,kgs->g", basis, basis).max(), len(basis) < size
    gram = (
        by_group @ by_group.transpose(0, 2, 1)
        if is_narrow
        else by_group.transpose(0, 2, 1) @ by_group
    )
    if (
        trace < 0.05
    ):  # as with many groups: a few terms of the geometric series reach rounding level
        start = total = result @ by_group.transpose(0, 2, 1) if is_narrow else result
        for _ in range(int(np.log(1e-14) / np.log(trace + EPS))):
            total = start + total @ gram
        result = result + total @ by_group if is_narrow else total
        return result.transpose(1, 0, 2).copy(), basis[:0], np.zeros(n_groups, dtype=bool)
    leverages, rotation = np.linalg.eigh(gram)
    directions = (
        rotation.transpose(0, 2, 1) @ by_group if is_narrow else rotation.transpose(0, 2, 1)
    )
    slack = 1 - leverages
    is_alone = slack < zero
    weights = np.where(is_alone, -1, (1 if is_narrow else leverages) / np.maximum(slack, least))
    result = result + (result @ directions.transpose(0, 2, 1) * weights[:, None, :]) @ directions
    alone = (directions * is_alone[:, :, None])[:, is_alone.any(axis=0)]
    return (
        result.transpose(1, 0, 2).copy(),
        alone.transpose(1, 0, 2),
        ((slack < least) & ~is_alone).any(axis=1),
    )


def _from_other_groups(triangle: Triangle, chain: Chain, own: Ints, others: Floats) -> HeldOut:
    """One group's residuals from the other groups' factor: slower, but exact when the group is far from them."""
    block, columns = triangle.rows.take(own).T, chain.span.kept
    design = block[:, :-1] / triangle.scales
    span = Span.of(others[:, :-1] / triangle.scales, columns[: chain.base_rank], triangle.tolerance)
    unseen = design[:, span.aliased] - design[:, span.kept] @ span.coefficients(
        span.matrix[:, span.aliased]
    )
    alone, n_aliased = np.linalg.qr(unseen)[0], len(span.aliased)
    residuals, done = np.full((len(chain.ranks), len(own)), np.nan), chain.base_rank
    for model, rank in enumerate(chain.ranks):
        span, done = span.plus(columns[done:rank]), rank
        if len(span.aliased) > n_aliased or span.magnification[-1] * _LEAST_TRUSTED_PIVOT > 1:
            break
        errors = block[:, -1] - design[:, span.kept] @ span.coefficients(others[:, -1])
        residuals[model] = errors - alone @ (errors @ alone)
    return HeldOut(chain, own[None], residuals[:, None], alone.T[:, None])
