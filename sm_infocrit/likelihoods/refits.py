"""Subsets of terms under a likelihood that must be maximised for each."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..numerics.arrays import Floats, Ints
from ..numerics.criteria import QUANTITIES
from ..numerics.subsets import Subset
from .base import Moves, SubsetScorer


@dataclass(frozen=True)
class Maxima:
    """Of some models. A deviance is NaN where the fit failed."""

    n_params: Ints
    deviances: Floats
    llf: Floats
    validated: dict[str, Any]


@dataclass(frozen=True)
class RefitScorer(SubsetScorer):
    is_full_rank: bool

    most_exact, most_small = 32, 200_000

    @abstractmethod
    def maxima(self, subsets: Sequence[Subset], as_bounds: bool) -> Maxima:
        """If `as_bounds`, a deviance and a log-likelihood that no subset of each can better."""

    def score(self, subsets: Sequence[Subset]) -> Moves:
        found, sizes = self.maxima(subsets, False), np.array([len(subset) for subset in subsets])
        figures = {
            "n_params": found.n_params,
            "deviance": found.deviances,
            "given_llf": found.llf,
            **found.validated,
        }
        return Moves(
            found.n_params,
            found.deviances,
            self.statistics.losses(self.criterion, n_terms=sizes, **figures),
        )

    def floors(self, subsets: Sequence[Subset]) -> list[Floats]:
        """A subset fits no better than its superset, and pays at least for the terms fixed."""
        found, lengths = (
            self.maxima(subsets, True),
            np.array([len(subset) + 1 for subset in subsets]),
        )
        deviances, llf = np.repeat(found.deviances, lengths), np.repeat(found.llf, lengths)
        if QUANTITIES[self.criterion].cross_validated:
            floors = deviances / self.statistics.nobs
        else:
            counts = [
                total - self._ranks_after(subset)
                for total, subset in zip(found.n_params, subsets, strict=True)
            ]
            figures = {"n_params": np.concatenate(counts), "deviance": deviances, "given_llf": llf}
            ends = (
                np.concatenate([np.arange(length) for length in lengths]),
                np.repeat(lengths - 1, lengths),
            )
            floors = np.minimum(
                *(
                    self.statistics.losses(self.criterion, n_terms=sizes, **figures)
                    for sizes in ends
                )
            )
        return [*np.split(floors, np.cumsum(lengths)[:-1])]

    def _ranks_after(self, subset: Subset) -> Ints:
        """Entry j: the rank that the terms from the jth on add."""
        if self.is_full_rank:
            ranks = np.cumsum([0, *(len(self.terms.columns[term]) for term in subset)])
        else:
            prefixes = [self.terms.model(subset[:length]) for length in range(len(subset) + 1)]
            ranks = self.triangle.n_params(self.triangle.chains(prefixes))
        return np.asarray(ranks[-1] - ranks)
