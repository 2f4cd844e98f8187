"""Levels that cross-validation cannot predict, because all their rows are left out together.

Where only some candidates hold such a level, its rows are set aside for all, so that they are
scored alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..linalg.arrays import Bools, Ints, is_nested
from .columns import cells
from .encoding import Encoding
from .factor import Numbers
from .syntax import Model, Term, distinct

_FIRST_ROWS = 8  # enough to see that most numeric columns are not dummies
_FIRST_VALUES = 64
_MOST_DUMMY_VALUES = 3  # as with -1, 0 and 1


@dataclass(frozen=True)
class RareLevels:
    rows: Bools  # among those fitted, set aside
    terms: list[Term]  # whose levels they are
    unscorable: list[Term]  # with most rows in such levels


def find_rare_levels(
    encoding: Encoding, models: Sequence[Model], groups: Ints | None, outcomes: Sequence[Bools] = ()
) -> RareLevels | None:
    """The rare levels when each group is left out, or each row if there are no groups.

    A level must also show each of the `outcomes` that it has outside any one group.
    """
    if not encoding.is_in_memory:  # rows elsewhere cannot be set aside
        return None
    optional = _optional_terms(encoding, models)
    if not optional:
        return None
    kept = np.ones(encoding.nobs, dtype=bool)
    rare: list[Term] = []
    unscorable: list[Term] = []
    has_changed = True
    while has_changed:  # setting rows aside can make another level rare
        has_changed = False
        for term, codes in optional.items():
            if term in unscorable:
                continue
            rows_needed = 2 if _has_slope(encoding, term) else 1
            is_rare = _is_rare(codes, groups, kept, rows_needed)
            for outcome in outcomes:
                is_rare |= _is_rare(codes, groups, kept & outcome, 1)
            if not (is_rare & kept).any():
                continue
            if np.count_nonzero(is_rare | ~kept) > encoding.nobs / 2:
                unscorable.append(term)
            else:
                rare.append(term)
                kept &= ~is_rare
                has_changed = True
    if not rare and not unscorable:
        return None
    return RareLevels(~kept, list(distinct(rare)), unscorable)


def term_cells(encoding: Encoding, term: Term) -> Ints | None:
    """Each row's combination of the term's levels, numbered from 0; None if it has no levels.

    Numeric columns that act as dummies count as a factor.
    """
    factors = [_dummy_cells(encoding, code) for code in term]
    if encoding.levels(term):
        factors.append(pd.factorize(cells(encoding, term))[0])
    found = [codes for codes in factors if codes is not None]
    if not found:
        return None
    combined = found[0]
    for codes in found[1:]:
        combined = pd.factorize(combined * (codes.max() + 1) + codes)[0]
    return combined


def _dummy_cells(encoding: Encoding, code: str) -> Ints | None:
    """The distinct rows of k numeric columns, if there are at most k + 1, as with dummies."""
    source = encoding.source(code)
    if not isinstance(source, Numbers):
        return None
    values = encoding.values_of(code)
    first_values = values[:_FIRST_ROWS].ravel()[:_FIRST_VALUES]
    if len(set(first_values[~np.isnan(first_values)].tolist())) > _MOST_DUMMY_VALUES:
        return None
    # With irrational multipliers, distinct rows have distinct sums.
    multipliers = np.sqrt(np.arange(source.width) + np.pi)
    codes: Ints = pd.factorize(values[encoding.kept] @ multipliers)[0]
    return codes if 0 < codes.max() <= source.width else None


def _has_slope(encoding: Encoding, term: Term) -> bool:
    levels = encoding.levels(term)
    return any(code not in levels and _dummy_cells(encoding, code) is None for code in term)


def _optional_terms(encoding: Encoding, models: Sequence[Model]) -> dict[Term, Ints]:
    """The terms with levels that some model lacks, and their cells."""
    cells_of = {}
    for term in distinct(term for model in models for term in model.terms):
        codes = term_cells(encoding, term)
        if codes is not None:
            cells_of[term] = codes
    absorbed = [cells(encoding, term) for term in encoding.absorbed]

    def holds(model: Model, term: Term) -> bool:
        """Whether it has the term, or gives its levels their own means under another name."""
        if frozenset(term) in map(frozenset, model.terms):
            return True
        if _has_slope(encoding, term):
            return False
        factors = list(absorbed)
        for other in model.terms:
            if other in cells_of and not _has_slope(encoding, other):
                factors.append(cells_of[other])
        return any(is_nested(codes, cells_of[term]) for codes in factors)

    by_size = sorted(models, key=lambda model: len(model.terms))  # the small soonest lack a term
    return {
        term: codes
        for term, codes in cells_of.items()
        if not all(holds(model, term) for model in by_size)
    }


def _is_rare(codes: Ints, groups: Ints | None, counted: Bools, needed: int) -> Bools:
    """By row, whether its level has `counted` rows, but fewer than `needed` without some group."""
    n_levels = codes.max() + 1
    totals = np.bincount(codes[counted], minlength=n_levels)
    most_in_a_group = np.ones(n_levels, dtype=np.int64)
    if groups is not None:
        pairs = codes[counted] * len(groups) + groups[counted]
        pairs, counts = np.unique(pairs, return_counts=True)
        np.maximum.at(most_in_a_group, pairs // len(groups), counts)
    is_rare = (totals > 0) & (totals - most_in_a_group < needed)
    return np.asarray(is_rare[codes])
