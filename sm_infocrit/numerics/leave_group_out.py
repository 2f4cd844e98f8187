"""Leave-one-group-out errors of nested models, without a refit for each group.

Leaving out group g turns its residuals e into (I - H)^-1 e, where H is the group's block of the hat matrix.
A large group is first compressed to a triangle with the same inner products, so the cost is linear in the rows.
Directions in which the base fits the group alone have eigenvalue 1 in H; the pseudo-inverse partials them out.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from .arrays import EPS, Bools, Floats, Ints, slices
from .factorization import Chain, Factorization
from .leave_one_out import FRAGILE, CrossValidation
from .rows import Rows, block_rows
from .span import Span

_LEAST_TRUSTED_PIVOT = 1e-10


def leave_group_out(factorization: Factorization, chains: Sequence[Chain], groups: Ints) -> list[CrossValidation]:
    """One result for each chain. `groups` holds codes from 0, none unused."""
    results = [CrossValidation(np.zeros((len(c.ranks), 1)), np.full(len(c.ranks), -1), 0) for c in chains]
    fragile: list[dict[int, Bools]] = [{} for _ in chains]
    triangles: dict[int, Floats] = {}
    for codes, stack in _compressed_groups(factorization.rows, groups):
        for chain, result, set_aside in zip(chains, results, fragile, strict=True):
            errors, n_partialled = _downdated_errors(factorization, chain, stack)
            result.errors[:, 0] += np.nansum(errors, axis=1)
            result.n_partialled += n_partialled
            for position in np.flatnonzero(np.isnan(errors[-1])):
                set_aside[codes[position]] = np.isnan(errors[:, position])
                triangles[codes[position]] = stack[position].copy()
    if triangles:
        rest = factorization.rows.triangle(np.flatnonzero(~np.isin(groups, list(triangles))))
        for code, own in triangles.items():
            others = None
            for chain, result, set_aside in zip(chains, results, fragile, strict=True):
                wanted = set_aside.get(code, False) & (result.culprits < 0)
                if wanted.any():
                    if others is None:
                        others = _triangle(np.vstack([rest, *(t for c, t in triangles.items() if c != code)]))
                    errors = _errors_from_other_groups(factorization, chain, wanted, own, others)
                    result.errors[:, 0] += errors
                    result.culprits[np.isnan(errors)] = code
    return results


def _triangle(rows: Floats) -> Floats:
    return np.asarray(np.linalg.qr(rows, "r"))


def _compressed_groups(rows: Rows, groups: Ints) -> Iterator[tuple[Ints, Floats]]:
    """Codes of groups of similar size, and a stack with at most `rows.width` rows for each."""
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    starts, limit = np.cumsum(sizes) - sizes, block_rows(rows.width)
    for code in np.flatnonzero(sizes > limit):
        yield np.array([code]), rows.triangle(order[starts[code] : starts[code] + sizes[code]])[None]
    size_classes = np.where(sizes > limit, -1, np.ceil(3 * np.log2(sizes)))
    for size_class in np.unique(size_classes[size_classes >= 0]):
        similar = np.flatnonzero(size_classes == size_class)
        offsets = np.arange(sizes[similar].max())
        for part in slices(len(similar), 2 * limit // len(offsets)):
            codes = similar[part]
            present = offsets < sizes[codes, None]
            stack = np.zeros((*present.shape, rows.width))
            stack[present] = rows.take(order[(starts[codes, None] + offsets)[present]]).T
            yield codes, _triangle(stack) if len(offsets) > rows.width else stack


def _downdated_errors(factorization: Factorization, chain: Chain, stack: Floats) -> tuple[Floats, int]:
    """Errors by model and group, NaN where too many digits were lost; and the count of groups partialled."""
    n_groups, size, width = stack.shape
    span, n_base = chain.span, chain.base_rank
    basis = (stack.reshape(-1, width) @ factorization.orthonormalizer(span).T).reshape(n_groups, size, span.rank)
    coordinates = factorization.response @ span.basis

    # (I - H)^+ is kept as I + V diag(weights) V', first for the base and then with a term for each column.
    base = basis[:, :, :n_base]
    if n_base < size:
        leverages, rotation = np.linalg.eigh(base.transpose(0, 2, 1) @ base)
        directions = base @ rotation
    else:
        leverages, directions = np.linalg.eigh(base @ base.transpose(0, 2, 1))
    slack = 1 - leverages
    alone = slack < min(1e-8, 8 * factorization.tolerance + 100 * EPS * span.magnification[n_base])
    lost = ((slack < FRAGILE) & ~alone).any(axis=1)
    count = leverages.shape[1]
    vectors = np.zeros((n_groups, count + span.rank - n_base, size))
    weights = np.zeros(vectors.shape[:2])
    vectors[:, :count] = directions.transpose(0, 2, 1)
    weights[:, :count] = np.where(alone, -1, (1 if n_base < size else leverages) / np.maximum(slack, FRAGILE))

    def inflate(vector: Floats) -> Floats:
        along = np.einsum("gks,gs->gk", vectors[:, :count], vector) * weights[:, :count]
        return vector + np.einsum("gks,gk->gs", vectors[:, :count], along)

    residuals = stack[:, :, -1] - base @ coordinates[:n_base]
    errors, rank = np.empty((len(chain.ranks), n_groups)), n_base
    for model, model_rank in enumerate(chain.ranks):
        for column in range(rank, model_rank):
            inflated = inflate(basis[:, :, column])
            pivot = 1 - np.einsum("gs,gs->g", inflated, basis[:, :, column])
            lost |= pivot <= FRAGILE * np.einsum("gs,gs->g", inflated, inflated)
            vectors[:, count], weights[:, count] = inflated, 1 / np.where(lost, np.inf, pivot)
            residuals -= basis[:, :, column] * coordinates[column]
            count += 1
        rank = model_rank
        errors[model] = np.where(lost, np.nan, np.square(inflate(residuals)).sum(axis=1))
    return errors, int(alone.any(axis=1).sum())


def _errors_from_other_groups(
    factorization: Factorization, chain: Chain, wanted: Bools, own: Floats, others: Floats
) -> Floats:
    """One group's errors from the other groups' factor: slower, but exact when the group is far from them."""
    design, columns = own[:, :-1] / factorization.scales, chain.span.kept
    span = Span.of(others[:, :-1] / factorization.scales, columns[: chain.base_rank], factorization.tolerance)
    n_alone = len(span.aliased)
    alone = design[:, span.aliased] - design[:, span.kept] @ span.coefficients(span.matrix[:, span.aliased])
    partialled = np.linalg.qr(alone)[0]
    errors, rank = np.where(wanted, np.nan, 0.0), chain.base_rank
    for model in np.flatnonzero(wanted):
        span, rank = span.plus(columns[rank : chain.ranks[model]]), chain.ranks[model]
        if len(span.aliased) > n_alone or span.magnification[-1] * _LEAST_TRUSTED_PIVOT > 1:
            break
        residuals = own[:, -1] - design[:, span.kept] @ span.coefficients(others[:, -1])
        errors[model] = np.square(residuals - partialled @ (residuals @ partialled)).sum()
    return errors
