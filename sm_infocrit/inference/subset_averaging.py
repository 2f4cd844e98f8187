"""Least-squares weights and coefficients over every subset of a formula's terms, without a fit for each."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..likelihoods.least_squares import LeastSquares
from ..numerics.arrays import Floats, slices
from ..numerics.every_subset import EverySubset, Stack
from ..numerics.simplex import best_mixture
from ..numerics.solution import Solution
from ..numerics.subsets import Terms
from ..numerics.triangle import Triangle
from ..progress import progress_bar
from ..searches.run import Outcome
from ..searches.subsets import Subsets, SubsetSpace
from ..searches.term_space import TermSpace
from .averaging import (
    INFORMATION_CRITERIA,
    Mixture,
    akaike_weights,
    joint_layout,
    mallows_variance,
    validated_design,
)

MAX_SUBSETS = 2**21
MAX_JACKKNIFE_ENTRIES = 2**33
_POOL_ENTRIES = 2**22


@dataclass(frozen=True)
class SubsetWeights:
    """In the order in which `EverySubset` visits them."""

    members: Any  # a bit for each free term
    weights: Floats

    def labelled(self, terms: TermSpace) -> pd.Series:
        """By formula, the heaviest first."""
        order = np.argsort(-self.weights, kind="stable")
        members, bits = (
            self.members[order],
            {term: np.uint64(j) for j, term in enumerate(terms.free)},
        )
        named = [term for term in terms.whole.terms if term]
        labels = np.full(len(members), "", dtype=object)
        for part in slices(
            len(named), 10
        ):  # each ten terms are spelt out once for every way of holding them
            held = [
                (members >> bits[term]) & np.uint64(1) if term in bits else np.uint64(1)
                for term in named[part]
            ]
            texts = [""]
            for term in named[part]:
                texts += [f"{text} + {':'.join(term)}" for text in texts]
            labels += np.array(texts, dtype=object)[
                sum(flags << np.uint64(j) for j, flags in enumerate(held))
            ]
        start, has_intercept = f"{terms.whole.response} ~ ", () in terms.whole.terms
        formulas = [start + ((text[3:] or "1") if has_intercept else "0" + text) for text in labels]
        return pd.Series(self.weights[order], pd.Index(formulas, dtype=object, name="formula"))

    def importance(self, terms: TermSpace) -> dict[str, float]:
        shares = {
            term: self.weights @ ((self.members >> np.uint64(j)) & np.uint64(1))
            for j, term in enumerate(terms.free)
        }
        return {":".join(term): float(shares.get(term, 1.0)) for term in terms.whole.terms if term}


def subset_weights(outcome: Outcome, method: str, progress: bool) -> SubsetWeights:
    space, likelihood = outcome.space(), outcome.likelihood
    assert isinstance(space, SubsetSpace) and isinstance(likelihood, LeastSquares)
    terms, count = space.terms, space.terms.count(MAX_SUBSETS)
    if count > MAX_SUBSETS or len(terms) > 64:
        raise ValueError(
            f"Weights are over every subset, and the limit is {MAX_SUBSETS:,} subsets of up to 64 terms. Lower "
            "max_terms, or hold some terms with keep=."
        )
    if method == "jackknife" and count * space.design.nobs > MAX_JACKKNIFE_ENTRIES:
        raise ValueError(
            f"Jackknife weights take up to {MAX_JACKKNIFE_ENTRIES:,} subsets times rows. Use 'mallows', or lower "
            "max_terms."
        )
    triangle = Triangle.of(
        validated_design(outcome, space) if method == "jackknife" else space.design, space.columns
    )
    plain = EverySubset.of(triangle, terms)
    found = plain.map(
        lambda s: np.rec.fromarrays(
            [s.members, s.ranks, np.einsum("ij,ij->i", s.vectors, s.vectors)]
        )
    )
    members, ranks, rss = (found[name] for name in found.dtype.names)
    statistics = likelihood.scorer_on(triangle, terms, "aic").statistics
    rss = rss * (rss > triangle.rss_floor(triangle.response_norm))
    if method in INFORMATION_CRITERIA:
        order = np.argsort(ranks, kind="stable")
        weights = akaike_weights(
            statistics.losses(method, n_params=ranks[order], deviance=rss[order]), method
        )
        return SubsetWeights(members, weights[np.argsort(order)])
    each = 2 * mallows_variance(outcome, outcome.scores) if method == "mallows" else 0.0
    by_gcv = np.argsort(
        np.nan_to_num(statistics.losses("gcv", n_params=ranks, deviance=rss), nan=np.inf)
    )
    engine = EverySubset.of(triangle, terms, on_rows=True) if method == "jackknife" else plain
    pool, weights = _optimal(engine, triangle, members[by_gcv], each, progress)
    everywhere, order = np.zeros(len(members)), np.argsort(members)
    everywhere[order[np.searchsorted(members, pool, sorter=order)]] = weights
    return SubsetWeights(members, everywhere)


def _optimal(
    engine: EverySubset, triangle: Triangle, ranked: Any, each: float, progress: bool
) -> tuple[Any, Floats]:
    """The best mixture of a pool of likely subsets; then those that would improve it join, until none would."""
    size = int(np.clip(_POOL_ENTRIES // engine.root.vectors.shape[-1], 20, 1000))
    pool = ranked[:size]

    def errors(stack: Stack) -> Floats:
        return (
            stack.vectors / np.where(stack.slacks > 1e-9, stack.slacks, np.nan)
            if stack.slacks.shape[1]
            else stack.vectors
        )

    def gradients(stack: Stack) -> Any:
        bar.update(len(stack.ranks))
        values = np.where(
            stack.ranks < triangle.nobs, 2 * errors(stack) @ mixed + each * stack.ranks, np.nan
        )
        return np.rec.fromarrays([stack.members, np.nan_to_num(values, nan=np.inf)])

    with progress_bar(progress, "weighing every subset", "subsets") as bar:
        while True:
            stack = engine.only(np.unique(np.append(pool, np.uint64(0))))
            stack = stack.take(
                np.isfinite(errors(stack)).all(axis=1) & (stack.ranks < triangle.nobs)
            )
            weights = best_mixture(errors(stack), each * stack.ranks)
            mixed, members = weights @ errors(stack), stack.members
            found, level = engine.map(gradients), 2 * mixed @ mixed + each * (weights @ stack.ranks)
            names = found.dtype.names
            best = np.argpartition(found[names[1]], min(size, len(found) - 1))[:size]
            joining = np.setdiff1d(
                found[names[0]][best][found[names[1]][best] < level * (1 - 1e-10)], members
            )
            if not len(joining):
                return members, weights
            pool = np.concatenate(
                [members[weights > 0], members[np.argsort(errors(stack) @ mixed)[:size]], joining]
            )


def subset_mixture(outcome: Outcome, weights: SubsetWeights) -> tuple[Mixture, list[str]]:
    """And the names of its columns."""
    search, space = outcome.request.search, outcome.space()
    assert isinstance(search, Subsets) and isinstance(space, SubsetSpace)
    models = search.models[:2]
    layout, (whole, smallest), names = joint_layout(outcome, models)
    triangle, positions = (
        layout.solution.triangle,
        {column: j for j, column in enumerate(layout.columned.columns)},
    )
    terms: Terms = replace(
        space.terms,
        base=tuple(dict.fromkeys(smallest.columns)),
        columns=[whole.by_term.get(term, ()) for term in search.terms.free],
    )
    engine, free = EverySubset.of(triangle, terms), terms.whole[len(terms.base) :]
    order = np.argsort(weights.members)
    visited = order[
        np.searchsorted(weights.members, engine.map(lambda stack: stack.members), sorter=order)
    ]
    scaled, located = engine.mean_coefficients(weights.weights[visited]), triangle.locate(free)
    rest = replace(triangle, response=triangle.response - triangle.matrix[:, located] @ scaled)
    coefficients = np.zeros(len(positions))
    values = np.concatenate(
        [Solution.of(rest, terms.base).coefficients, scaled / triangle.scales[located]]
    )
    np.add.at(
        coefficients, np.array([positions[column] for column in terms.whole], dtype=int), values
    )
    return Mixture(models, np.ones(1), coefficients[None]), names
