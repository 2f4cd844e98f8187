"""Factors that are projected out instead of being given columns.

Each level's own regressors (a constant, perhaps a trend) are made orthonormal, so the largest
factor comes out level by level. The further factors come out through the Gram matrix of what it
leaves of them, which is exact and needs no iteration. "Dummies" here are those orthonormal
regressors, as a sparse matrix with a column for each level and regressor.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from threadpoolctl import ThreadpoolController

from .arrays import Bools, Floats, Ints, RowIndex, factorize, is_nested, rows_of, slices

MAX_FURTHER_LEVELS = 5000  # their Gram matrix is dense
_DENSE_ENTRIES = 2**25  # 256 MB
_BLOCK_ENTRIES = 2**22  # 32 MB

# A level's regressor is aliased if the earlier ones leave less than this share of its square.
_ALIASED_IN_LEVEL = 1e-22
# The same for a dummy of a further factor. A Gram matrix keeps only half the digits.
_ALIASED_IN_GRAM = 1e-10
_LOST_IN_GRAM = 1e-13  # for a dummy that is known not to be aliased under other weights

# One probe misses a row with a chance of about the tolerance, so two practically never do.
_N_PROBES = 2
_PROBE_ROUNDING = 1e-9  # relative to the size of a probe
_PROBE_MARGIN = 10  # over the most that rounding leaves in a row fitted
# The threads of BLAS are set for the whole process, so two callers would restore each other's.
_BLAS_LOCK = Lock()


@dataclass(frozen=True)
class AbsorbedFactor:
    """One absorbed factor on some rows. It has a coefficient for each level and regressor."""

    levels: Ints  # of each row; any integers, negative if unknown
    regressors: Floats  # one in each row of this
    has_constant: bool

    def take(self, rows: RowIndex) -> "AbsorbedFactor":
        return replace(self, levels=self.levels[rows], regressors=self.regressors[:, rows])


@dataclass(frozen=True)
class LevelBasis:
    """For each level, combinations of its regressors that are orthonormal on the rows fitted."""

    levels: pd.Index
    combinations: Floats  # by level, combination and regressor

    @property
    def width(self) -> int:
        return int(self.combinations.shape[0] * self.combinations.shape[1])

    @property
    def rank(self) -> int:
        return int(self.combinations.any(axis=2).sum())

    def codes(self, effect: AbsorbedFactor) -> Ints:
        """Each row's position among the levels fitted, or -1."""
        levels = effect.levels
        highest = levels.max(initial=0)
        if levels.min(initial=0) >= 0 and highest < len(levels):
            table = self.levels.get_indexer(np.arange(highest + 1))  # quicker than a hash a row
            return np.asarray(table[levels])
        return np.asarray(self.levels.get_indexer(levels))

    def entries(self, effect: AbsorbedFactor) -> tuple[Ints, Floats]:
        """The positions and values of each row's dummies; zero for a level that was not fitted."""
        codes = self.codes(effect)
        count = self.combinations.shape[1]
        positions = np.maximum(codes, 0)[:, None] * count + np.arange(count)
        values = np.einsum("ijk,ki->ij", self.combinations.take(codes, axis=0), effect.regressors)
        values[codes < 0] = 0
        return positions, values


@dataclass(frozen=True)
class Probe:
    """A test of whether the rows fitted determine the sum of another row's effects.

    Every level of every factor is given an arbitrary effect, and the sums on the rows fitted are
    regressed on the dummies. That fit is exact. It predicts the sum of another row if the row is
    estimable, and almost surely fails to if not: as for a worker and a firm that no chain of moves
    connects, or the trend of a unit seen once.
    """

    sizes: list[Floats]  # of each factor's regressors, so that their units cancel
    coefficients: Floats  # of the dummies, for each probe
    rounding: float  # the largest error in a row fitted

    def passes(self, factors: Sequence[AbsorbedFactor], dummies: Any) -> Bools:
        sums = _arbitrary_sums(factors, self.sizes)
        errors = np.abs(sums - dummies @ self.coefficients).max(axis=1)
        allowed = _PROBE_MARGIN * self.rounding + _PROBE_ROUNDING * (1 + np.abs(sums).max(axis=1))
        return np.asarray(errors <= allowed)


@dataclass(frozen=True)
class FixedEffects:
    """The projection onto some factors.

    `lift` takes a row's dummies to its row of an orthonormal basis for what the further factors
    add to the first. A selection builds its effects once, so `memo` is where one call leaves work
    on these rows that a later one can use.
    """

    factors: tuple[AbsorbedFactor, ...]  # as given
    used: tuple[int, ...]  # the largest first, without those that another contains
    bases: tuple[LevelBasis, ...]  # of those used
    positions: Ints  # of each row's dummies
    values: Floats  # of each row's dummies, weighted
    lift: tuple[Any, ...]  # a product of matrices
    rank: int
    root_weights: Floats | None = None
    original: "FixedEffects | None" = None  # if these are its factors under other weights
    memo: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, factors: Sequence[AbsorbedFactor], root_weights: Floats | None) -> "FixedEffects":
        numbered = [factorize(factor.levels) for factor in factors]
        widths = [
            len(levels) * len(factor.regressors)
            for factor, (_, levels) in zip(factors, numbered, strict=True)
        ]
        used = _needed_factors(factors, [codes for codes, _ in numbered], widths)
        n_further = sum(widths[j] for j in used[1:])
        if n_further > MAX_FURTHER_LEVELS:
            raise ValueError(
                f"Beside the largest absorbed factor, the others have {n_further:,} levels and "
                f"trends; the limit is {MAX_FURTHER_LEVELS:,}. Merge levels, or absorb fewer "
                "factors."
            )

        bases = []
        positions = []
        values = []
        start = 0
        for j in used:
            codes, levels = numbered[j]
            combinations, vectors = _orthonormalised(codes, factors[j].regressors, root_weights)
            bases.append(LevelBasis(pd.Index(levels), combinations))
            positions += [start + codes * len(vectors) + k for k in range(len(vectors))]
            values += list(vectors)
            start += widths[j]
        lift = _lift(positions, values, bases, None)
        return cls(
            factors=tuple(factors),
            used=used,
            bases=tuple(bases),
            positions=np.column_stack(positions),
            values=np.column_stack(values),
            lift=lift,
            rank=bases[0].rank + lift[-1].shape[1],
            root_weights=root_weights,
        )

    def reweighted(self, root_weights: Floats | None) -> "FixedEffects":
        """The same factors under other weights. They keep their rank, however small a weight is."""
        bases = []
        values = []
        for j, basis, codes in zip(self.used, self.bases, self.codes, strict=True):
            combinations, vectors = _orthonormalised(
                codes, self.factors[j].regressors, root_weights
            )
            bases.append(LevelBasis(basis.levels, combinations))
            values += list(vectors)
        return replace(
            self,
            bases=tuple(bases),
            values=np.column_stack(values),
            lift=_lift(list(self.positions.T), values, bases, (self.original or self).further_rank),
            root_weights=root_weights,
            original=self.original or self,
            memo={},
        )

    @classmethod
    def for_new_rows(
        cls, used: tuple[int, ...], bases: Sequence[LevelBasis], lift: tuple[Any, ...], rank: int
    ) -> "FixedEffects":
        """Effects that only predict, and hold no rows fitted."""
        positions = np.empty((0, 0), dtype=np.int64)
        return cls((), used, tuple(bases), positions, np.empty((0, 0)), lift, rank)

    @property
    def width(self) -> int:
        return sum(basis.width for basis in self.bases)

    @property
    def n_first(self) -> int:
        """The entries in each row that belong to the largest factor."""
        return int(self.bases[0].combinations.shape[1])

    @property
    def further_rank(self) -> int:
        return int(self.lift[-1].shape[1])

    @property
    def has_constant(self) -> bool:
        return any(factor.has_constant for factor in self.factors)

    @cached_property
    def codes(self) -> list[Ints]:
        """For each factor used, the position of each row's level among those fitted."""
        if self.original:
            return self.original.codes
        return [
            basis.codes(self.factors[j]) for j, basis in zip(self.used, self.bases, strict=True)
        ]

    @cached_property
    def probe(self) -> Probe | None:
        """The test of new combinations of levels; None if the factors share only the constant."""
        if self.original:  # whose weights cannot be so small as to hide a link
            probe = self.original.probe
            if probe is None:
                return None
            return replace(probe, coefficients=self._recoded(probe.coefficients, self.original))
        n_constants = sum(factor.has_constant for factor in self.factors)
        full_rank = self.width - max(n_constants - 1, 0)
        if len(self.used) == len(self.factors) and self.rank == full_rank:
            return None
        sizes = [np.abs(factor.regressors).max(axis=1) for factor in self.factors]
        sizes = [np.where(size > 0, size, 1) for size in sizes]
        sums = _arbitrary_sums(self.factors, sizes)
        weighted_dummies = self.dummies(slice(None))
        dummies = self.unweighted_dummies()
        coefficients = np.zeros((self.width, _N_PROBES))
        errors = sums
        for _ in range(2):  # the second pass restores the digits that weakly linked factors lose
            if self.root_weights is not None:
                errors = errors * self.root_weights[:, None]
            coefficients += self.coefficients(weighted_dummies.T @ errors)
            errors = sums - dummies @ coefficients
        return Probe(sizes, coefficients, float(np.abs(errors).max()))

    def _recoded(self, coefficients: Floats, other: "FixedEffects") -> Floats:
        """The coefficients of these dummies that give the same sums as some of the `other`'s."""
        parts = []
        start = 0
        for basis, others in zip(self.bases, other.bases, strict=True):
            n_levels, count, _ = basis.combinations.shape
            by_level = coefficients[start : start + basis.width].reshape(n_levels, count, -1)
            of_regressors = others.combinations.transpose(0, 2, 1) @ by_level
            recoded = np.linalg.pinv(basis.combinations.transpose(0, 2, 1)) @ of_regressors
            parts.append(recoded.reshape(basis.width, -1))
            start += basis.width
        return np.vstack(parts)

    def has_levels(self, factors: Sequence[AbsorbedFactor]) -> Bools:
        """For any rows, whether all their levels were fitted."""
        codes = [basis.codes(factors[j]) for j, basis in zip(self.used, self.bases, strict=True)]
        return np.asarray(np.min(codes, axis=0) >= 0)

    def dummies(self, rows: RowIndex) -> Any:
        """The weighted dummies of some of the rows fitted."""
        return _sparse(rows_of(self.positions, rows), rows_of(self.values, rows), self.width)

    def unweighted_dummies(self) -> Any:
        """The dummies of all the rows fitted, without weights."""
        values = []
        for j, basis, codes in zip(self.used, self.bases, self.codes, strict=True):
            by_row = basis.combinations.take(codes, axis=0)
            values += list(np.einsum("ijk,ki->ji", by_row, self.factors[j].regressors))
        return _sparse(self.positions, np.column_stack(values), self.width)

    def dummies_of(self, factors: Sequence[AbsorbedFactor]) -> Any:
        """The unweighted dummies of any rows, from their levels."""
        positions, values = _entries(self.bases, [factors[j] for j in self.used])
        return _sparse(positions, values, self.width)

    def further_basis(self, dummies: Any) -> Floats:
        for matrix in self.lift:
            dummies = dummies @ matrix
        return np.asarray(dummies)

    def coefficients(self, products: Floats) -> Floats:
        """Least-squares coefficients on the dummies, from inner products with them."""
        coefficients = products
        for matrix in self.lift:
            coefficients = matrix.T @ coefficients
        for matrix in reversed(self.lift):
            coefficients = matrix @ coefficients
        first = slice(self.bases[0].width)
        coefficients[first] += products[first]
        return coefficients

    def residual(self, vectors: Floats) -> Floats:
        """What the effects leave of some weighted vectors on all rows, one in each column."""
        dummies = self.dummies(slice(None))
        return vectors - dummies @ self.coefficients(dummies.T @ vectors)

    def leverages(self, dummies: Any) -> Floats:
        """For each row d of some dummies D, d'(D'D)^+ d."""
        n_rows = dummies.shape[0]
        if n_rows == 0:
            return np.zeros(0)
        values = dummies.data.reshape(n_rows, -1)
        first = values[:, : self.n_first]
        leverages = np.einsum("ij,ij->i", first, first)
        if self.further_rank == 0:
            return leverages
        if len(self.lift) == 1 and values.shape[1] ** 2 < self.further_rank:
            return leverages + self._further_leverages(dummies.indices.reshape(n_rows, -1), values)
        for rows in slices(n_rows, _BLOCK_ENTRIES // self.further_rank):
            block = dummies
            if rows != slice(0, n_rows):  # slicing a sparse matrix copies it
                block = dummies[rows]
            basis = self.further_basis(block)
            leverages[rows] += np.einsum("ij,ij->i", basis, basis)
        return leverages

    def _further_leverages(self, positions: Ints, values: Floats) -> Floats:
        """The squared length of d'L, from the few entries of LL' that each row d touches."""
        within_levels, with_further = self._lift_products
        n_first = self.n_first
        levels = positions[:, 0] // n_first
        first = values[:, :n_first]
        squares = np.einsum("ij,ijk,ik->i", first, within_levels.take(levels, axis=0), first)
        for j in range(n_first, values.shape[1]):
            further = positions[:, j] - self.bases[0].width
            squares += values[:, j] ** 2 * with_further[positions[:, j], further]
            for i in range(j):
                squares += 2 * values[:, i] * values[:, j] * with_further[positions[:, i], further]
        return np.asarray(squares)

    @cached_property
    def _lift_products(self) -> tuple[Floats, Floats]:
        """Parts of LL': its block for each level of the largest factor, and its other columns."""
        (lift,) = self.lift
        width = self.bases[0].width
        by_level = lift[:width].reshape(-1, self.n_first, lift.shape[1])
        return np.einsum("lir,ljr->lij", by_level, by_level), lift @ lift[width:].T

    def hat(self, rows: RowIndex, columns: RowIndex) -> Floats:
        """A block of the projection onto the dummies."""
        left = self.dummies(rows)
        right = self.dummies(columns)
        first = slice(self.bases[0].width)
        of_first = (left[:, first] @ right[:, first].T).toarray()
        return of_first + self.further_basis(left) @ self.further_basis(right).T


def _needed_factors(
    factors: Sequence[AbsorbedFactor], codes: Sequence[Ints], widths: Sequence[int]
) -> tuple[int, ...]:
    """Their positions, the widest first. Regions add nothing to the states within them."""
    needed: list[int] = []
    for j in sorted(range(len(factors)), key=lambda j: -widths[j]):
        is_constant_only = factors[j].has_constant and len(factors[j].regressors) == 1
        finer = (codes[k] for k in needed if factors[k].has_constant)
        if is_constant_only and any(is_nested(inner, codes[j]) for inner in finer):
            continue
        needed.append(j)
    return tuple(needed)


def _orthonormalised(
    codes: Ints, regressors: Floats, root_weights: Floats | None
) -> tuple[Floats, Floats]:
    """A `LevelBasis`'s combinations, and their weighted values with a vector in each row.

    Gram-Schmidt is applied twice, in all the levels at once.
    """
    vectors = regressors.copy() if root_weights is None else regressors * root_weights
    combinations = np.tile(np.eye(len(vectors)), (codes.max() + 1, 1, 1))
    for j, vector in enumerate(vectors):
        squares = np.bincount(codes, vector**2)
        least = _ALIASED_IN_LEVEL * squares
        if j > 0:
            for i in [*range(j), *range(j)]:
                overlap = np.bincount(codes, vector * vectors[i])
                vector -= overlap[codes] * vectors[i]
                combinations[:, j] -= overlap[:, None] * combinations[:, i]
            squares = np.bincount(codes, vector**2)
        scales = np.where(squares > least, squares, np.inf) ** -0.5
        vector *= scales.take(codes)
        combinations[:, j] *= scales[:, None]
    return combinations, vectors


def _arbitrary_sums(factors: Sequence[AbsorbedFactor], sizes: Sequence[Floats]) -> Floats:
    """By row and probe, the sum of effects between 0 and 1 that depend only on the level."""
    sums = np.zeros((len(factors[0].levels), _N_PROBES))
    stream = 0
    for factor, own_sizes in zip(factors, sizes, strict=True):
        hashes = pd.util.hash_array(factor.levels.astype(np.int64))
        for regressor, size in zip(factor.regressors, own_sizes, strict=True):
            for probe in range(_N_PROBES):
                stream += 1
                effects = pd.util.hash_array(hashes + np.uint64(stream)) / 2.0**64
                sums[:, probe] += effects * regressor / size
    return sums


def _entries(bases: Sequence[LevelBasis], factors: Sequence[AbsorbedFactor]) -> tuple[Ints, Floats]:
    """The positions and values of each row's dummies, with the factors side by side."""
    all_positions = []
    all_values = []
    start = 0
    for basis, factor in zip(bases, factors, strict=True):
        positions, values = basis.entries(factor)
        all_positions.append(start + positions)
        all_values.append(values)
        start += basis.width
    return np.hstack(all_positions), np.hstack(all_values)


def _sparse(positions: Ints, values: Floats, width: int) -> Any:
    ends = np.arange(0, positions.size + 1, positions.shape[1])
    return sparse.csr_array((values.ravel(), positions.ravel(), ends), (len(positions), width))


def _lift(
    positions: Sequence[Ints],
    values: Sequence[Floats],
    bases: Sequence[LevelBasis],
    rank: int | None,
) -> tuple[Any, ...]:
    """For dummies [F | G] with F orthonormal, a product L that makes [F | G] L orthonormal.

    With the overlap A = F'G, what F leaves of G is G - FA, and its Gram matrix is G'G - A'A = R'R.
    So L is [-A; I] times the inverse of R. `positions` and `values` have a vector for each of a
    row's dummies. `rank` is that of G beside F, if it is known.
    """
    width = sum(basis.width for basis in bases)
    first_width = bases[0].width
    n_further = width - first_width
    if n_further == 0:
        return (np.empty((width, 0)),)
    if width * n_further > _DENSE_ENTRIES:
        dummies = _sparse(np.column_stack(positions), np.column_stack(values), width)
        products = dummies.T @ dummies[:, first_width:]
        overlap = products[:first_width]
        root = _inverse_root((products[first_width:] - overlap.T @ overlap).toarray(), rank)
        return sparse.vstack([-overlap, sparse.eye_array(n_further)], "csr"), root

    products = np.zeros((width, n_further))  # [F | G]'G
    for j in range(bases[0].combinations.shape[1], len(values)):
        further = positions[j] - first_width
        for own_positions, own_values in zip(positions, values, strict=True):
            cells = own_positions * n_further + further
            np.add.at(products.ravel(), cells, own_values * values[j])
    overlap = products[:first_width]
    root = _inverse_root(products[first_width:] - overlap.T @ overlap, rank)
    return (np.vstack([overlap @ -root, root]),)


def _inverse_root(gram: Floats, known_rank: int | None) -> Floats:
    """The inverse of a pivoted Cholesky factor, with zero rows for the aliased columns."""
    tolerance = _ALIASED_IN_GRAM if known_rank is None else _LOST_IN_GRAM
    # SciPy and NumPy each have their own threads. Once both are awake they fight for the cores,
    # which tripled the time of a Poisson fit.
    with _BLAS_LOCK, _thread_pools().limit(limits=1, user_api="blas"):
        factor, pivots, rank, _ = linalg.lapack.dpstrf(gram, tol=tolerance)
        if known_rank is not None:
            rank = min(rank, known_rank)
        if not rank or not factor[0, 0] > np.sqrt(tolerance):  # LAPACK takes any first pivot
            return np.zeros((len(gram), 0))
        root = np.zeros((len(gram), rank))
        root[pivots[:rank] - 1] = linalg.lapack.dtrtri(np.triu(factor[:rank, :rank]))[0]
    return root


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
