"""Lower bounds on the RSS of a model with any two more terms, for all pairs at once.

Let A and B be orthonormal bases for what each of two terms adds to the model, let C = A'B, and let
u be the model's residual scaled to length 1. The pair removes this share of the RSS:

    |A'u|^2 + r' (I - C'C)^-1 r,   where r = B'u - C'A'u.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .arrays import EPS, Floats, Ints
from .span import Span

# The error in a share is at most this multiple of the bases' errors, over det(I - C'C).
_SHARE_ERROR_MARGIN = 8
# With a larger error than this, the pair gets the trivial bounds.
_LARGEST_SHARE_ERROR = 1e-3
# I - C'C is not solved below this determinant, at which the error is too large anyway.
_SINGULAR_DETERMINANT = 1e-12


@dataclass(frozen=True)
class _Additions:
    """What each of some terms of one width adds to a span."""

    members: Ints  # the positions of the terms
    bases: Floats  # by term, direction and coordinate: orthonormal or zero
    ranks: Ints
    errors: Floats  # the rounding error in each term's directions

    @property
    def width(self) -> int:
        return self.bases.shape[1]


def after_pairs(
    span: Span, response: Floats, firsts: Sequence[list[int]], seconds: Sequence[list[int]]
) -> tuple[Ints, Floats]:
    """Lower bounds on the rank and the RSS, by first and second term.

    They equal the true values but for rounding, unless the two terms are nearly aliased.
    """
    residual = span.residual(response)
    unit_residual = residual / (np.linalg.norm(residual) or 1)
    added_ranks = np.empty((len(firsts), len(seconds)), dtype=np.int64)
    shares_left = np.empty((len(firsts), len(seconds)))
    second_additions = list(_additions(span, seconds))
    for first in _additions(span, firsts):
        for second in second_additions:
            # The system that is solved is as wide as the second argument, so that is the narrower.
            if first.width >= second.width:
                ranks, shares = _pair_bounds(first, second, unit_residual)
            else:
                ranks, shares = _pair_bounds(second, first, unit_residual)
                ranks = ranks.T
                shares = shares.T
            cells = np.ix_(first.members, second.members)
            added_ranks[cells] = ranks
            shares_left[cells] = shares
    return span.rank + added_ranks, shares_left * (residual @ residual)


def _additions(span: Span, terms: Sequence[list[int]]) -> Iterator[_Additions]:
    """What the terms add to the span, for each width of term in turn."""
    widths = np.array([len(columns) for columns in terms])
    for width in np.unique(widths):
        members = np.flatnonzero(widths == width)
        columns = [column for member in members.tolist() for column in terms[member]]
        new_parts = span.residual(span.matrix[:, columns]).T
        new_parts = new_parts.reshape(len(members), width, len(span.matrix))
        if width == 1:
            singular_values = np.linalg.norm(new_parts, axis=2)
            bases = new_parts / np.maximum(singular_values, span.tolerance)[:, :, None]
        else:
            _, singular_values, bases = np.linalg.svd(new_parts, full_matrices=False)
        is_new = singular_values > span.tolerance
        smallest = np.where(is_new, singular_values, 1).min(axis=1, initial=1)
        errors = span.tolerance * (1 + span.magnification[-1]) / smallest
        yield _Additions(members, bases * is_new[:, :, None], is_new.sum(axis=1), errors)


def _pair_bounds(wide: _Additions, narrow: _Additions, residual: Floats) -> tuple[Ints, Floats]:
    """The rank added and the share of the RSS left, or zeros where rounding leaves them in doubt.

    The subscripts are i and a for a wide term and its directions, and j and b for a narrow one.
    """
    length = len(residual)
    cosines = wide.bases.reshape(-1, length) @ narrow.bases.reshape(-1, length).T
    cosines = cosines.reshape(len(wide.members), wide.width, len(narrow.members), narrow.width)
    along_wide = wide.bases @ residual
    along_narrow = narrow.bases @ residual - np.einsum("iajb,ia->ijb", cosines, along_wide)

    # No eigenvalue of I - C'C is above 1, so its determinant is at most the least of them.
    if narrow.width == 1:
        determinants = np.maximum(1 - np.einsum("iajb,iajb->ij", cosines, cosines), EPS)
        share_of_narrow = along_narrow[:, :, 0] ** 2 / determinants
    else:
        identity = np.eye(narrow.width)
        grams = identity - cosines.transpose(0, 2, 3, 1) @ cosines.transpose(0, 2, 1, 3)
        determinants = np.maximum(np.linalg.det(grams), EPS)
        grams[determinants < _SINGULAR_DETERMINANT] = identity
        slopes = np.linalg.solve(grams, along_narrow[..., None])[..., 0]
        share_of_narrow = np.einsum("ijb,ijb->ij", along_narrow, slopes)
    share_of_wide = np.square(along_wide).sum(axis=1)[:, None]

    errors = _SHARE_ERROR_MARGIN * (wide.errors[:, None] + narrow.errors) / determinants
    is_trusted = errors < _LARGEST_SHARE_ERROR
    shares_left = np.maximum(1 - share_of_wide - share_of_narrow - errors, 0)
    ranks = wide.ranks[:, None] + narrow.ranks
    return ranks * is_trusted, shares_left * is_trusted
