"""The residuals of every allowed subset of some terms, and any weighted mean of their coefficients.

Each term in turn is projected out of the later columns, or passed over, which doubles a stack of small matrices. That
costs a few vector operations for each subset. Coefficients are averaged by substituting back up the same tree.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .arrays import Floats, Ints, slices
from .best_subsets import alias_tolerance
from .subsets import Terms
from .triangle import Triangle

_ENTRIES = 2**18


@dataclass(frozen=True)
class Stack:
    """Some subsets of the terms so far."""

    vectors: Floats  # by subset: the later terms' columns and the response, with its own columns projected out
    members: Any  # a bit for each term
    sizes: Ints
    ranks: Ints
    slacks: Floats  # 1 - leverage by row, where the vectors are rows of the data

    @classmethod
    def joined(cls, stacks: Sequence["Stack"]) -> "Stack":
        fields: Any = zip(*(vars(stack).values() for stack in stacks), strict=True)
        return cls(*(np.concatenate(parts) for parts in fields))

    def take(self, rows: Any) -> "Stack":
        return Stack(*(values[rows] for values in vars(self).values()))


@dataclass(frozen=True)
class EverySubset:
    terms: Terms
    root: Stack
    tolerance: float
    wanted: Any = None  # the members of some subsets, if not all are

    @classmethod
    def of(cls, triangle: Triangle, terms: Terms, on_rows: bool = False) -> "EverySubset":
        """In the triangle's coordinates, or `on_rows` of the data."""
        base, positions = triangle.span(terms.base), triangle.locate(terms.whole[len(terms.base) :])
        vectors, slacks = (
            base.residual(np.column_stack([triangle.matrix[:, positions], triangle.response])).T,
            np.empty(0),
        )
        if on_rows:
            rows, effects, to_basis = (
                triangle.rows,
                triangle.design.effects,
                triangle.orthonormalizer(base),
            )
            picks = (
                np.eye(rows.width)[[*positions, -1]]
                / np.append(triangle.scales[positions], 1)[:, None]
            )
            basis, vectors = rows.times(to_basis), rows.times(picks)
            vectors -= (vectors @ basis.T) @ basis
            slacks = (
                1
                - np.square(basis).sum(axis=0)
                - (effects.leverages(effects.dummies(slice(None))) if effects else 0)
            )
            slacks[slacks < 1e-9] = np.inf  # the base fits the row alone
        ranks = np.array([triangle.absorbed_rank + base.rank])
        root = Stack(
            vectors[None], np.zeros(1, dtype=np.uint64), np.zeros(1, dtype=int), ranks, slacks[None]
        )
        return cls(terms, root, max(alias_tolerance(triangle, terms), triangle.tolerance))

    def map(self, function: Callable[[Stack], Any]) -> Any:
        """The function's values on the finished subsets, joined along their first axis, always in the same order."""
        parts: list[Any] = []
        self._descend(self.root, 0, lambda stack: parts.append(function(stack)))
        return np.concatenate(parts)

    def only(self, members: Any) -> Stack:
        """Some subsets, finished."""
        stacks: list[Stack] = []
        replace(self, wanted=members)._descend(self.root, 0, stacks.append)
        joined = Stack.joined(stacks)
        return joined.take(np.isin(joined.members, members))

    def mean_coefficients(self, weights: Floats) -> Floats:
        """Of the terms' columns as the triangle scales them. `weights` are in the order of `map`."""
        done = 0

        def own_weights(stack: Stack) -> Floats:
            nonlocal done
            done += len(stack.sizes)
            return weights[done - len(stack.sizes) : done]

        sums = self._descend(self.root, 0, own_weights)
        assert sums is not None
        return -sums[0, :-1]

    def _descend(
        self, stack: Stack, term: int, finish: Callable[[Stack], Floats | None]
    ) -> Floats | None:
        """By subset, the weighted sum over those below it of minus the later coefficients, and last of the weights."""
        if self.wanted is not None and term < len(self.terms):
            stack = stack.take(np.isin(stack.members, self.wanted & np.uint64((1 << term) - 1)))
        count, n_columns, length = stack.vectors.shape
        if term == len(self.terms) or (stack.sizes >= self.terms.max_terms).all():
            weights = finish(
                Stack(stack.vectors[:, -1], stack.members, stack.sizes, stack.ranks, stack.slacks)
            )
            return (
                None
                if weights is None
                else np.column_stack([np.zeros((count, n_columns - 1)), weights])
            )
        if count > 1 and count * n_columns * length > _ENTRIES:
            order = np.argsort(
                stack.sizes >= self.terms.max_terms, kind="stable"
            )  # the full ones end together
            halves = [
                self._descend(stack.take(order[part]), term, finish)
                for part in slices(count, (count + 1) // 2)
            ]
            return None if halves[0] is None else np.concatenate(halves)[np.argsort(order)]  # type: ignore[arg-type]
        width, needed = (
            len(self.terms.columns[term]),
            np.uint64(sum(1 << margin for margin in self.terms.margins[term])),
        )
        takers = np.flatnonzero(
            ((stack.members & needed) == needed) & (stack.sizes < self.terms.max_terms)
        )
        taken, slopes = stack.take(takers), []
        vectors, ranks, slacks = taken.vectors, taken.ranks, taken.slacks
        for _ in range(width):
            pivot, vectors = vectors[:, 0], vectors[:, 1:]
            squares = np.einsum("ij,ij->i", pivot, pivot)
            inverses = 1 / np.where(squares > self.tolerance**2, squares, np.inf)
            slopes.append(np.einsum("ikj,ij->ik", vectors, pivot) * inverses[:, None])
            vectors -= slopes[-1][:, :, None] * pivot[:, None]
            ranks = ranks + (inverses > 0)
            slacks = slacks - pivot**2 * inverses[:, None] if slacks.shape[1] else slacks
        with_term: Any = (
            vectors,
            taken.members | np.uint64(1 << term),
            taken.sizes + 1,
            ranks,
            slacks,
        )
        without = stack.vectors[:, width:], stack.members, stack.sizes, stack.ranks, stack.slacks
        below = self._descend(Stack.joined([Stack(*without), Stack(*with_term)]), term + 1, finish)
        if below is None:
            return None
        sums, own = np.hstack([np.zeros((count, width)), below[:count]]), below[count:]
        for slope in reversed(slopes):
            own = np.column_stack([-np.einsum("ik,ik->i", slope, own), own])
        sums[takers] += own
        return sums
