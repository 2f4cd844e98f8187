"""A model with a term or two more or less, by updating one orthonormal basis.

A *move* drops or adds one term, which is given as a list of columns of the span's matrix. Results
come in one order: the model as it is, then each drop, then each addition. The formulas are those of
stepwise regression (Miller, Subset Selection in Regression, 2002).

Let A and B be orthonormal bases for what each of two terms adds to the model, let C = A'B, and let
u be the model's residual scaled to length 1. The pair removes this share of the RSS:

    |A'u|^2 + r' (I - C'C)^-1 r,   where r = B'u - C'A'u.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...linalg.arrays import EPS, TINY, Floats, Ints, squared_norms, sums_by
from ...linalg.leave_one_out import effect_leverages
from ...linalg.span import Span
from ...linalg.triangle import Triangle

# The error in a share is at most this multiple of the bases' errors, over det(I - C'C).
_SHARE_ERROR_MARGIN = 8
# With a larger error than this, the pair gets the trivial bounds.
_LARGEST_SHARE_ERROR = 1e-3
# I - C'C is not solved below this determinant, at which the error is too large anyway.
_SINGULAR_DETERMINANT = 1e-12
# Normal equations cannot tell less than this share of a sum of squares from zero.
_LEAST_SQUARED_SHARE = 1e-12
# A pivot needs a larger share, since the small pivots before it magnify its error.
_LEAST_PIVOT_SHARE = 1e-9
# A row whose 1 - leverage is less than this gets no weight in choosing v. Any v is valid.
_LEAST_WEIGHTED = 1e-3
# A row with a lower 1 - h is surely not scored. Counting one too many only lowers a bound.
_LEAST_SCORED = 1e-10
# |(1 - h) v|^2 counts as at least this share of |v|^2, so that rounding cannot inflate a bound.
_LEAST_DENOMINATOR = 1e-6
_SMALL_TRACE = 0.1  # of a group's H, which then bounds its eigenvalues well enough

# The position of the columns to drop, in a list of such, and the columns to add.
Replacement = tuple[int, list[int]]


def rss_after_moves(
    span: Span, response: Floats, drops: list[list[int]], adds: list[list[int]]
) -> tuple[Ints, Floats]:
    """The rank and RSS of the model as it is, without each of `drops`, and with each of `adds`."""
    residual = span.residual(response)
    rss = float(residual @ residual)
    results = [
        (span.rank, rss),
        *_after_drops(span, response, rss, drops),
        *_after_adds(span, response, residual, adds),
    ]
    ranks, sums_of_squares = zip(*results, strict=True)
    return np.array(ranks), np.array(sums_of_squares)


def _rank_and_rss(span: Span, response: Floats) -> tuple[int, float]:
    return span.rank, float(np.square(span.residual(response)).sum())


def _directions_lost(span: Span, columns: list[int]) -> Floats:
    """Orthonormal columns, in the span's coordinates, for what only these kept columns supply."""
    positions = [span.kept.index(column) for column in columns]
    directions = span.inverse[positions].T
    if len(positions) == 1:
        return np.asarray(directions / np.linalg.norm(directions))
    return np.linalg.qr(directions)[0]


def _after_drops(
    span: Span, response: Floats, rss: float, drops: list[list[int]]
) -> Iterator[tuple[int, float]]:
    """Dropping column j, with coefficient b[j], adds b[j]^2 / (X'X)^-1[j, j] to the RSS."""
    coordinates = response @ span.basis
    increases = (span.inverse @ coordinates) ** 2 / squared_norms(span.inverse.T)
    position_of = {column: position for position, column in enumerate(span.kept)}
    for columns in drops:
        if span.aliased or not columns:
            # An aliased column may take the place of one that leaves.
            yield _rank_and_rss(span.minus(columns), response)
        elif len(columns) == 1:
            yield span.rank - 1, rss + increases[position_of[columns[0]]]
        else:
            increase = np.square(coordinates @ _directions_lost(span, columns)).sum()
            yield span.rank - len(columns), rss + increase


def _after_adds(
    span: Span, response: Floats, residual: Floats, adds: list[list[int]]
) -> Iterator[tuple[int, float]]:
    """Terms of one column are done together: the residual is regressed on what is new in each."""
    singles = span.matrix[:, [columns[0] for columns in adds if len(columns) == 1]]
    new_parts = span.residual(span.residual(singles))  # twice, as in `Span.plus`
    squared_lengths = squared_norms(new_parts)
    rounding_errors = span.tolerance * (1 + np.abs(span.coefficients(singles)).sum(axis=0))
    adds_rank = np.sqrt(squared_lengths) > rounding_errors
    slopes = residual @ new_parts / np.where(adds_rank, squared_lengths, np.inf)
    rss_with_single = squared_norms(residual[:, None] - new_parts * slopes)
    single_results = zip(span.rank + adds_rank, rss_with_single, strict=True)
    for columns in adds:
        if len(columns) == 1:
            yield next(single_results)
        else:
            yield _rank_and_rss(span.plus(columns), response)


def rss_after_replacements(
    span: Span, response: Floats, leaving: Sequence[list[int]], changes: Sequence[Replacement]
) -> tuple[Ints, Floats]:
    """The rank and RSS after each change, which drops one of `leaving` and adds some columns.

    Let D be orthonormal directions for what is dropped. The residual of a vector v on the smaller
    model is its residual on the present one, joined with D'v. The residuals of the response are
    regressed on those of the new columns, by normal equations that are solved many at a time.
    """
    lost = [_lost_despite_aliases(span, columns) for columns in leaving]
    n_lost = np.array([directions.shape[1] for directions in lost])
    padded = np.zeros((len(lost), span.rank, n_lost.max()))
    for padding, directions in zip(padded, lost, strict=True):
        padding[:, : directions.shape[1]] = directions

    response_residual = span.residual(response)
    response_lost = response @ span.basis @ padded
    coordinates = span.matrix.T @ span.basis
    residuals = span.matrix.T - coordinates @ span.basis.T
    rounding = span.tolerance * (1 + span.magnification[-1])

    drops = np.array([drop for drop, _ in changes])
    widths = np.array([len(columns) for _, columns in changes])
    ranks = span.rank - n_lost[drops]
    rss = response_residual @ response_residual + squared_norms(response_lost.T)[drops]
    for width in np.unique(widths[widths > 0]).tolist():
        members = np.flatnonzero(widths == width)
        columns = np.array([changes[member][1] for member in members.tolist()])
        vectors = residuals[columns]  # by change, column and coordinate
        along_lost = coordinates[columns] @ padded[drops[members]]
        grams = vectors @ vectors.transpose(0, 2, 1) + along_lost @ along_lost.transpose(0, 2, 1)
        products = vectors @ response_residual
        products += np.einsum("mcd,md->mc", along_lost, response_lost[drops[members]])
        added_ranks, explained = _regress_each(grams, products, rounding)
        ranks[members] += added_ranks
        left = rss[members] - explained
        rss[members] = np.where(left > _LEAST_SQUARED_SHARE * rss[members], left, 0)
    return ranks, rss


def _lost_despite_aliases(span: Span, columns: list[int]) -> Floats:
    """`_directions_lost`, less those that aliased columns of other terms go on to supply."""
    kept = [column for column in columns if column in span.kept]
    if not kept:
        return np.empty((span.rank, 0))
    lost = _directions_lost(span, kept)
    staying = [column for column in span.aliased if column not in columns]
    if not staying:
        return lost
    _, lengths, axes = np.linalg.svd(span.matrix[:, staying].T @ span.basis @ lost)
    n_supplied = np.count_nonzero(lengths > span.tolerance * (1 + span.magnification[-1]))
    return lost @ axes[n_supplied:].T


def _regress_each(grams: Floats, products: Floats, rounding: float) -> tuple[Ints, Floats]:
    """The rank and explained sum of squares of many regressions, by Cholesky's method."""
    n_systems, width = products.shape
    least_pivots = np.maximum(_LEAST_PIVOT_SHARE * grams.diagonal(0, 1, 2), rounding**2)
    factors = np.concatenate([grams, products[:, :, None]], axis=2)  # overwritten row by row
    ranks = np.zeros(n_systems, dtype=np.int64)
    for j in range(width):
        row = factors[:, j, j:] - (factors[:, None, :j, j] @ factors[:, :j, j:])[:, 0]
        adds_rank = row[:, 0] > least_pivots[:, j]
        factors[:, j, j:] = row / np.sqrt(np.where(adds_rank, row[:, 0], np.inf))[:, None]
        ranks += adds_rank
    return ranks, squared_norms(factors[:, :, -1].T)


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


def pair_rss_bounds(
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


def loocv_lower_bounds(triangle: Triangle, span: Span, base_rank: int) -> Floats:
    """Lower bounds on loocv, by the number of the span's vectors kept, from `base_rank` on.

    A subset's residuals e and held-out residuals r satisfy e = (1 - h) r. So for any vector v,
    |r|^2 >= (v'e)^2 / |(1 - h) v|^2 by Cauchy and Schwarz. If v is orthogonal to the columns that
    may be dropped, v'e is the same for every subset, and each h is at least that of the columns
    kept.
    """
    basis = triangle.rows.times(triangle.orthonormalizer(span))
    residuals = triangle.rows.times(triangle.residualizer(span))
    free = basis[base_rank:]
    of_base = 1 - squared_norms(basis[:base_rank])
    of_base -= effect_leverages(triangle.design.effects, slice(None))

    # The best v for the base alone comes from a regression on the free columns in which each row
    # is divided by its 1 - h, as leaving it out would do.
    inflation = 1 / np.where(of_base > _LEAST_WEIGHTED, of_base, np.inf)
    inflated_free = free * inflation
    inflated_residuals = inflation * residuals
    gram = inflated_free @ inflated_free.T
    slopes = np.linalg.lstsq(gram, inflated_free @ inflated_residuals, rcond=None)[0]
    v = inflation * (inflated_residuals - slopes @ inflated_free)
    v -= (free @ v) @ free  # the bound needs orthogonality, however inexact the regression was

    free_leverages = np.cumsum(np.vstack([np.zeros_like(of_base), free**2]), axis=0)
    one_minus_hs = of_base - free_leverages
    denominators = np.maximum(one_minus_hs**2 @ v**2, _LEAST_DENOMINATOR * (v @ v)) + TINY
    n_scored = max(int(np.count_nonzero(of_base > _LEAST_SCORED)), 1)
    return np.asarray((v @ residuals / np.sqrt(denominators)) ** 2 / n_scored)


def group_cv_lower_bounds(triangle: Triangle, span: Span, base_rank: int, groups: Ints) -> Floats:
    """As `loocv_lower_bounds`, with a group's block H of the hat matrix for h.

    Here v is the span's residuals, so v'e is its RSS. If no eigenvalue of H is above L, then
    |(I - H) v|^2 <= v'v - (2 - L) v'Hv. With absorbed effects, L is taken to be 1.
    """
    basis = triangle.rows.times(triangle.orthonormalizer(span))
    residuals = triangle.rows.times(triangle.residualizer(span))
    largest = np.bincount(groups, squared_norms(basis))  # the trace is a bound, and a rough one
    for group in np.flatnonzero(largest > _SMALL_TRACE):
        gram = basis[:, groups == group] @ basis[:, groups == group].T
        largest[group] = np.linalg.norm(gram @ gram) ** 0.5  # the 4-norm of the eigenvalues
    forms = sums_by(groups, (basis * residuals).T) ** 2  # v'Hv, by group and basis vector
    reductions = np.cumsum(
        [0, *((2 - np.minimum(largest + bool(triangle.design.effects), 1)) @ forms)]
    )
    rss = residuals @ residuals
    denominators = np.maximum(1 - reductions[base_rank:] / rss, _LEAST_DENOMINATOR)
    return np.asarray(rss / denominators / triangle.nobs)
