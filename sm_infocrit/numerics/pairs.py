"""The least RSS that a model can have with any two more terms, for all pairs at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .arrays import EPS, Floats, Ints
from .span import Span


@dataclass(frozen=True)
class _Additions:
    """What some terms of one width each add to a span."""

    members: Ints
    bases: Floats  # by term, direction and coordinate: orthonormal or zero
    ranks: Ints
    noise: Floats  # the rounding error in each term's directions


def after_pairs(
    span: Span, response: Floats, firsts: Sequence[list[int]], seconds: Sequence[list[int]]
) -> tuple[Ints, Floats]:
    """By first and second term, a rank and an RSS that are at most the true ones, and equal but for rounding."""
    residual = span.residual(response)
    ranks, shares = (
        np.empty((len(firsts), len(seconds)), dtype=np.int64),
        np.empty((len(firsts), len(seconds))),
    )
    unit, later = residual / (np.linalg.norm(residual) or 1), list(_additions(span, seconds))
    for one in _additions(span, firsts):
        for other in later:
            is_wider, cells = (
                one.bases.shape[1] >= other.bases.shape[1],
                np.ix_(one.members, other.members),
            )
            added, left = (
                _pairs(one, other, unit)
                if is_wider
                else (own.T for own in _pairs(other, one, unit))
            )
            ranks[cells], shares[cells] = added, left
    return span.rank + ranks, shares * (residual @ residual)


def _additions(span: Span, terms: Sequence[list[int]]) -> Iterator[_Additions]:
    widths = np.array([len(columns) for columns in terms])
    for width in np.unique(widths):
        members = np.flatnonzero(widths == width)
        rests = span.residual(
            span.matrix[:, [column for member in members.tolist() for column in terms[member]]]
        ).T
        rests = rests.reshape(len(members), width, len(span.matrix))
        if width == 1:
            sizes = np.linalg.norm(rests, axis=2)
            bases = rests / np.maximum(sizes, span.tolerance)[:, :, None]
        else:
            _, sizes, bases = np.linalg.svd(rests, full_matrices=False)
        is_new = sizes > span.tolerance
        noise = (
            span.tolerance
            * (1 + span.magnification[-1])
            / np.where(is_new, sizes, 1).min(axis=1, initial=1)
        )
        yield _Additions(members, bases * is_new[:, :, None], is_new.sum(axis=1), noise)


def _pairs(wide: _Additions, narrow: _Additions, unit: Floats) -> tuple[Ints, Floats]:
    """The rank added and the share of the RSS left; both zero where rounding leaves them in doubt."""
    (n_wide, a, length), (n_narrow, b, _) = wide.bases.shape, narrow.bases.shape
    overlaps = (wide.bases.reshape(-1, length) @ narrow.bases.reshape(-1, length).T).reshape(
        n_wide, a, n_narrow, b
    )
    taken = wide.bases @ unit
    rest = narrow.bases @ unit - np.einsum("iajb,ia->ijb", overlaps, taken)
    if b == 1:
        volumes = np.maximum(1 - np.einsum("iajb,iajb->ij", overlaps, overlaps), EPS)
        gains = rest[:, :, 0] ** 2 / volumes
    else:
        grams = np.eye(b) - overlaps.transpose(0, 2, 3, 1) @ overlaps.transpose(0, 2, 1, 3)
        volumes = np.maximum(np.linalg.det(grams), EPS)  # at most the least eigenvalue
        grams[volumes < 1e-12] = np.eye(b)
        gains = np.einsum("ijb,ijb->ij", rest, np.linalg.solve(grams, rest[..., None])[..., 0])
    errors = 8 * (wide.noise[:, None] + narrow.noise) / volumes
    is_sure, left = errors < 1e-3, 1 - np.square(taken).sum(axis=1)[:, None] - gains - errors
    return (wide.ranks[:, None] + narrow.ranks) * is_sure, np.maximum(left, 0) * is_sure
