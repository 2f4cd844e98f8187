"""Factors that are projected out instead of being given columns.

Each level's own regressors (a constant, perhaps a trend) are made orthonormal, so the largest factor comes out level
by level. The others come out through the Gram matrix of what it leaves of them, which is exact and needs no iteration.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from .arrays import Floats, Ints, RowIndex, factorize, is_nested, rows_of, slices

MAX_FURTHER_LEVELS = 5000
_DENSE_ENTRIES = 2**25


@dataclass(frozen=True)
class Effect:
    """A coefficient for each level and regressor."""

    levels: Ints  # of each row; any integers, negative if unknown
    regressors: Floats  # one in each row of this
    has_constant: bool

    def take(self, rows: RowIndex) -> "Effect":
        return replace(self, levels=self.levels[rows], regressors=self.regressors[:, rows])


@dataclass(frozen=True)
class LevelBasis:
    """For each level, the combinations of its regressors that are orthonormal on the rows fitted."""

    levels: pd.Index
    combinations: Floats  # by level, combination and regressor

    @classmethod
    def learn(cls, effect: Effect, root_weights: Floats | None) -> "LevelBasis":
        codes, levels = factorize(effect.levels)
        vectors = effect.regressors * (1.0 if root_weights is None else root_weights)
        combinations = np.tile(np.eye(len(vectors)), (len(levels), 1, 1))
        for j, vector in enumerate(vectors):
            before = np.bincount(codes, vector**2)
            for i in [*range(j)] * 2:
                overlap = np.bincount(codes, vector * vectors[i])
                vector -= overlap[codes] * vectors[i]
                combinations[:, j] -= overlap[:, None] * combinations[:, i]
            after = np.bincount(codes, vector**2) if j else before
            scales = np.where(after > 1e-22 * before, after, np.inf) ** -0.5
            vector *= scales[codes]
            combinations[:, j] *= scales[:, None]
        return cls(pd.Index(levels), combinations)

    @property
    def width(self) -> int:
        return int(np.prod(self.combinations.shape[:2]))

    def codes(self, effect: Effect) -> Ints:
        """Each row's position among the levels fitted, or -1."""
        if (
            not 0
            <= effect.levels.min(initial=0)
            <= (most := effect.levels.max(initial=0))
            < len(effect.levels)
        ):
            return np.asarray(self.levels.get_indexer(effect.levels))
        return np.asarray(
            self.levels.get_indexer(np.arange(most + 1))[effect.levels]
        )  # a table is quicker than a hash

    def entries(self, effect: Effect) -> tuple[Ints, Floats]:
        """The positions and values of each row's entries in the basis; zero for a level that was not fitted."""
        codes, count = self.codes(effect), self.combinations.shape[1]
        values = (
            np.einsum("ijk,ki->ij", self.combinations.take(codes, axis=0), effect.regressors)
            * (codes >= 0)[:, None]
        )
        return np.maximum(codes, 0)[:, None] * count + np.arange(count), values


@dataclass(frozen=True)
class Effects:
    """`lift` takes a row's entries to its row of an orthonormal basis for what the further factors add to the first."""

    factors: tuple[Effect, ...]  # as given
    used: tuple[int, ...]  # the largest first, without those that another contains
    bases: tuple[LevelBasis, ...]
    positions: Ints
    values: Floats  # weighted
    lift: tuple[Any, ...]  # a product of matrices
    rank: int

    @classmethod
    def of(cls, factors: Sequence[Effect], root_weights: Floats | None) -> "Effects":
        bases, used = [LevelBasis.learn(factor, root_weights) for factor in factors], list[int]()
        for j in sorted(range(len(factors)), key=lambda j: -bases[j].width):
            is_plain = factors[j].has_constant and len(factors[j].regressors) == 1
            finer = (bases[k].codes(factors[k]) for k in used if factors[k].has_constant)
            if not (is_plain and any(is_nested(codes, factors[j].levels) for codes in finer)):
                used.append(j)
        bases = [bases[j] for j in used]
        if (further := sum(basis.width for basis in bases[1:])) > MAX_FURTHER_LEVELS:
            raise ValueError(
                f"Beside the largest absorbed factor, the others have {further:,} levels and trends; the limit is "
                f"{MAX_FURTHER_LEVELS:,}. Merge levels, or absorb fewer factors."
            )
        positions, values = _entries(bases, [factors[j] for j in used])
        values = values if root_weights is None else values * root_weights[:, None]
        lift = _lift(_sparse(positions, values, bases[0].width + further), bases[0].width)
        rank = int(bases[0].combinations.any(axis=2).sum()) + lift[-1].shape[1]
        return cls(tuple(factors), tuple(used), tuple(bases), positions, values, lift, rank)

    @classmethod
    def for_new_rows(
        cls, used: tuple[int, ...], bases: Sequence[LevelBasis], lift: tuple[Any, ...], rank: int
    ) -> "Effects":
        return cls(
            (), used, tuple(bases), np.empty((0, 0), dtype=np.int64), np.empty((0, 0)), lift, rank
        )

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

    def dummies(self, rows: RowIndex) -> Any:
        return _sparse(rows_of(self.positions, rows), rows_of(self.values, rows), self.width)

    def dummies_of(self, factors: Sequence[Effect]) -> Any:
        """For any rows, without weights."""
        return _sparse(*_entries(self.bases, [factors[j] for j in self.used]), self.width)

    def further_basis(self, dummies: Any) -> Floats:
        for matrix in self.lift:
            dummies = dummies @ matrix
        return np.asarray(dummies)

    def coefficients(self, products: Floats) -> Floats:
        """Least-squares coefficients on the dummies, from inner products with them."""
        further, n_first = products, self.bases[0].width
        for matrix in self.lift:
            further = matrix.T @ further
        for matrix in reversed(self.lift):
            further = matrix @ further
        further[:n_first] += products[:n_first]
        return further

    def residual(self, vectors: Floats) -> Floats:
        """Of weighted vectors on all rows, one in each column."""
        dummies = self.dummies(slice(None))
        return vectors - dummies @ self.coefficients(dummies.T @ vectors)

    def leverages(self, dummies: Any) -> Floats:
        first = dummies.data.reshape(dummies.shape[0], -1)[:, : self.n_first]
        leverages = np.einsum("ij,ij->i", first, first)
        for part in slices(len(leverages), 2**22 // self.further_rank) if self.further_rank else ():
            basis = self.further_basis(
                dummies if part.stop - part.start == len(leverages) else dummies[part]
            )
            leverages[part] += np.einsum("ij,ij->i", basis, basis)
        return leverages

    def hat(self, rows: RowIndex, columns: RowIndex) -> Floats:
        """A block of the projection onto the dummies."""
        left, right, n_first = self.dummies(rows), self.dummies(columns), self.bases[0].width
        first = (left[:, :n_first] @ right[:, :n_first].T).toarray()
        return first + self.further_basis(left) @ self.further_basis(right).T


def _entries(bases: Sequence[LevelBasis], factors: Sequence[Effect]) -> tuple[Ints, Floats]:
    positions, values = zip(
        *(basis.entries(factor) for basis, factor in zip(bases, factors, strict=True)), strict=True
    )
    starts = np.cumsum([0, *(basis.width for basis in bases[:-1])])
    return np.hstack(
        [part + start for part, start in zip(positions, starts, strict=True)]
    ), np.hstack(values)


def _sparse(positions: Ints, values: Floats, width: int) -> Any:
    ends = np.arange(0, positions.size + 1, positions.shape[1])
    return sparse.csr_array((values.ravel(), positions.ravel(), ends), (len(positions), width))


def _lift(dummies: Any, n_first: int) -> tuple[Any, ...]:
    width = dummies.shape[1]
    if width == n_first:
        return (np.empty((width, 0)),)
    products, is_small = (
        dummies.T @ dummies[:, n_first:],
        width * (width - n_first) <= _DENSE_ENTRIES,
    )
    overlap = products[:n_first].toarray() if is_small else products[:n_first]
    gram = products[n_first:] - overlap.T @ overlap
    factor, pivots, rank, _ = linalg.lapack.dpstrf(gram if is_small else gram.toarray(), tol=1e-10)
    rank *= factor[0, 0] > 1e-5  # LAPACK takes any first pivot
    root = np.zeros((width - n_first, rank))
    root[pivots[:rank] - 1] = linalg.solve_triangular(factor[:rank, :rank], np.eye(rank))
    if is_small:
        return (np.vstack([-overlap @ root, root]),)
    return sparse.vstack([-overlap, sparse.eye_array(width - n_first)], "csr"), root
