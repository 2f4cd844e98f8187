"""How patsy codes a formula's terms, learnt from stand-ins so that no data or contrast matrix is needed."""

import itertools
from collections.abc import Collection
from functools import lru_cache
from typing import Any

import numpy as np
import patsy

from .syntax import Term

# A block of columns: its factors, each with None if numeric, else whether it has a column for every level.
Subterm = tuple[tuple[str, bool | None], ...]


class _StandIn(patsy.LookupFactor):
    def eval(self, memorize_state: Any, data: Any) -> Any:
        return patsy.builtins.C([], levels=[0, 1]) if self.name() in data else np.empty(0)


def code_terms(terms: tuple[Term, ...], categorical: Collection[str]) -> dict[Term, list[Subterm]]:
    """The subterms of each term, in the order of patsy's columns."""
    codes = list(dict.fromkeys(code for term in terms for code in term))
    if not any(code in categorical for code in codes):
        return {term: [tuple((code, None) for code in term)] for term in sorted(terms, key=bool)}
    numbers = {code: number for number, code in enumerate(codes)}
    shape = tuple(tuple(numbers[code] for code in term) for term in terms)
    coded = _code_shape(shape, frozenset(numbers[code] for code in codes if code in categorical))
    return {
        terms[position]: [
            tuple((codes[number], full) for number, full in subterm) for subterm in subterms
        ]
        for position, subterms in coded
    }


@lru_cache(maxsize=1024)
def _code_shape(
    shape: tuple[tuple[int, ...], ...], categorical: frozenset[int]
) -> list[tuple[int, list[Any]]]:
    terms = {
        patsy.Term([_StandIn(str(number)) for number in term]): position
        for position, term in enumerate(shape)
    }
    data = {str(number) for number in categorical}
    design = patsy.design_matrix_builders(
        [list(terms)], lambda: iter([data]), patsy.EvalEnvironment([])
    )[0]

    def coded(subterm: Any) -> list[tuple[int, bool | None]]:
        full = {
            factor: contrast.matrix.shape[1] == 2
            for factor, contrast in subterm.contrast_matrices.items()
        }
        return [(int(factor.name()), full.get(factor)) for factor in subterm.factors]

    return [
        (terms[term], list(map(coded, subterms))) for term, subterms in design.term_codings.items()
    ]


def combinations(parts: list[Any]) -> list[tuple[Any, ...]]:
    """The product of `parts` in patsy's order: the first varies fastest."""
    return [combination[::-1] for combination in itertools.product(*reversed(parts))]
