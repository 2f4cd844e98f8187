"""Levels that cross-validation cannot predict, because all their rows are left out together.

Where only some candidates hold such a level, its rows are set aside for all, so that they are scored alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..numerics.arrays import Bools, Ints, is_nested
from .columns import cells
from .encoding import Encoding
from .factor import Numbers
from .syntax import Model, Term, distinct


@dataclass(frozen=True)
class RareLevels:
    rows: Bools  # among those fitted, set aside
    terms: list[Term]  # whose levels they are
    unscorable: list[Term]  # with most rows in such levels


def rare_levels(
    encoding: Encoding, models: Sequence[Model], groups: Ints | None, outcomes: Sequence[Bools] = ()
) -> RareLevels | None:
    """For leaving out each group, or else each row. A level must show each of its `outcomes` outside any one group."""
    found = {
        t: c
        for t in distinct(t for m in models for t in m.terms)
        if (c := term_cells(encoding, t)) is not None
    }
    always = [cells(encoding, term) for term in encoding.absorbed]
    by_size = sorted(
        models, key=lambda model: len(model.terms)
    )  # the small ones soonest lack a term
    optional = {
        term: codes
        for term, codes in found.items()
        if not _is_shared(encoding, term, found, always, by_size)
    }
    if not optional:
        return None
    kept, rare, unscorable = np.ones(encoding.nobs, dtype=bool), list[Term](), list[Term]()
    n_kept = -1
    while n_kept != (n_kept := int(kept.sum())):  # setting rows aside can make another level rare
        for term, codes in optional.items():
            # A level with a slope of its own needs two rows to be left.
            flags = _unpredictable(codes, groups, kept, 1 + _has_slope(encoding, term))
            for outcome in outcomes:
                flags |= _unpredictable(codes, groups, kept & outcome, 1, kept)
            if term not in unscorable and flags.any():
                is_most = 2 * np.count_nonzero(flags | ~kept) > len(kept)
                (unscorable if is_most else rare).append(term)
                kept &= is_most | ~flags
    return RareLevels(~kept, list(distinct(rare)), unscorable) if rare or unscorable else None


def term_cells(encoding: Encoding, term: Term) -> Ints | None:
    """The combinations of a term's levels, from 0. Columns that tell no more values apart than dummies count too."""
    parts = [pd.factorize(cells(encoding, term))[0]] if encoding.levels(term) else []
    parts += [codes for code in term if (codes := _dummy_cells(encoding, code)) is not None]
    for codes in parts[1:]:
        parts[0] = pd.factorize(parts[0] * (codes.max() + 1) + codes)[0]
    return parts[0] if parts else None


def _dummy_cells(encoding: Encoding, code: str) -> Ints | None:
    source, values = encoding.source(code), encoding.values_of(code)
    if (
        not isinstance(source, Numbers)
        or len(set(values[:8].ravel()[:64].tolist()) - {np.nan}) > 3 + np.isnan(values[:8]).sum()
    ):
        return None
    codes = pd.factorize(values[encoding.kept] @ np.sqrt(np.arange(source.width) + np.pi))[0]
    return codes if 0 < codes.max() <= source.width else None


def _has_slope(encoding: Encoding, term: Term) -> bool:
    return any(
        code not in encoding.levels(term) and _dummy_cells(encoding, code) is None for code in term
    )


def _is_shared(
    encoding: Encoding,
    term: Term,
    found: dict[Term, Ints],
    always: list[Ints],
    models: Sequence[Model],
) -> bool:
    """Whether every model has the term, or gives its levels their own means under another name."""

    def holds(model: Model) -> bool:
        if frozenset(term) in map(frozenset, model.terms):
            return True
        others = [
            found[other]
            for other in model.terms
            if other in found and not _has_slope(encoding, other)
        ]
        return not _has_slope(encoding, term) and any(
            is_nested(codes, found[term]) for codes in (*others, *always)
        )

    return all(map(holds, models))


def _unpredictable(
    codes: Ints, groups: Ints | None, counted: Bools, needed: int, rows: Bools | None = None
) -> Bools:
    """The `rows` of levels that have some `counted` rows, but fewer than `needed` once some group is left out."""
    totals, most = (
        np.bincount(codes[counted], minlength=codes.max() + 1),
        np.ones(codes.max() + 1, dtype=np.int64),
    )
    if groups is not None:
        pairs, counts = np.unique(
            codes[counted] * len(groups) + groups[counted], return_counts=True
        )
        np.maximum.at(most, pairs // len(groups), counts)
    return ((totals > 0) & (totals - most < needed))[codes] & (counted if rows is None else rows)
