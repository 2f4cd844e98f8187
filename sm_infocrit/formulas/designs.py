"""From models to what a likelihood scores: which terms get columns, and which are absorbed as effects."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..numerics.arrays import factorize, is_nested
from ..numerics.design import CONSTANT, Columns, Design
from ..numerics.effects import Effect, Effects
from .coding import Subterm
from .columns import cells, coding, filler, subterm_columns, subterm_names
from .encoding import Encoding
from .syntax import Model, Term, distinct

WORTH_ABSORBING = 20  # levels, for a factor that every model holds
_WORTH_A_PASS = 100  # levels, for one that only some hold
_MOST_TRENDS = 8


@dataclass(frozen=True)
class Columned:
    """One model, as the terms that have columns and those that are absorbed."""

    coding: dict[Term, list[Subterm]]
    by_term: dict[Term, Columns]
    effects: tuple[Term, ...]

    @property
    def columns(self) -> Columns:
        """As patsy orders them. A column that two terms share comes twice."""
        return tuple(column for columns in self.by_term.values() for column in columns)

    def names(self, encoding: Encoding) -> list[str]:
        return [
            name
            for subterms in self.coding.values()
            for s in subterms
            for name in subterm_names(encoding, s)
        ]


def columned(
    encoding: Encoding,
    models: Sequence[Model],
    fewest: float = WORTH_ABSORBING,
    apart: bool = False,
) -> list[Columned]:
    """A term that all the models hold is absorbed from `fewest` levels; with `apart`, also large ones of some."""
    categorical = encoding.levels(tuple(encoding.parts)).values()
    fewest = fewest if all(source.is_complete for source in categorical) else np.inf
    everywhere = set(map(frozenset, models[0].terms)).intersection(
        *(map(frozenset, m.terms) for m in models[1:])
    )
    large = [
        t
        for t in models[0].terms
        if frozenset(t) in everywhere and _n_levels(encoding, t) >= fewest
    ]
    shared = distinct([*encoding.absorbed, *large])
    shared = distinct([*shared, *_spanned_constants(encoding, shared)])
    known: dict[Subterm, Columns] = {}
    result = []
    for model in models:
        coded, own = coding(encoding, model), []
        if categorical:
            coded = {
                term: s
                for term, s in coded.items()
                if not any(_within(encoding, term, e) for e in shared)
            }
            plain = [term for term in coded if apart and len(encoding.levels(term)) == len(term)]
            own = [
                term for term in plain if _n_levels(encoding, term) >= max(fewest, _WORTH_A_PASS)
            ]
            coded = {term: subterms for term, subterms in coded.items() if term not in own}
        for subterm in (
            subterm for subterms in coded.values() for subterm in subterms if subterm not in known
        ):
            known[subterm] = subterm_columns(encoding, subterm)
        by_term = {
            term: sum(map(known.__getitem__, subterms), ()) for term, subterms in coded.items()
        }
        result.append(Columned(coded, by_term, (*shared, *own)))
    return result


def _spanned_constants(encoding: Encoding, effects: Sequence[Term]) -> Iterator[Term]:
    """The levels of each trend, where another effect spans them. With those it is centred, so it keeps its digits."""
    plain = [term for term in effects if len(encoding.levels(term)) == len(term)]
    for levels in (tuple(encoding.levels(term)) for term in effects if term not in plain):
        if any(
            is_nested(factorize(cells(encoding, term))[0], cells(encoding, levels))
            for term in plain
        ):
            yield levels


def _n_levels(encoding: Encoding, term: Term) -> int:
    """0 for a term that cannot be absorbed."""
    if not (levels := encoding.levels(term)):
        return 0
    width = math.prod(len(encoding.positions(code)) for code in term if code not in levels)
    return (
        math.prod(len(source.levels) for source in levels.values())
        if 0 < width <= _MOST_TRENDS
        else 0
    )


def _within(encoding: Encoding, term: Term, effect: Term) -> bool:
    """Whether the effect spans the term: the same numeric factors, and some of the categorical ones."""
    return set(term) <= set(effect) and set(effect) - set(term) <= encoding.levels(effect).keys()


def effect_terms(encoding: Encoding, terms: Iterable[Term]) -> dict[tuple[str, ...], list[Term]]:
    """Terms on the same levels make one effect."""
    grouped: dict[tuple[str, ...], list[Term]] = {}
    for term in sorted(terms, key=len):
        grouped.setdefault(tuple(sorted(encoding.levels(term))), []).append(term)
    return grouped


def effects_of(encoding: Encoding, terms: Iterable[Term]) -> list[Effect]:
    """On the encoding's rows."""
    effects = []
    for codes, own in effect_terms(encoding, terms).items():
        numeric = (tuple((code, None) for code in term if code not in codes) for term in own)
        columns = [column for subterm in numeric for column in subterm_columns(encoding, subterm)]
        matrix = Design(partial(filler, encoding), np.empty(encoding.nobs)).matrix(columns)
        effects.append(Effect(cells(encoding, codes), matrix, CONSTANT in columns))
    return effects


def design_for(
    encoding: Encoding, responses: tuple[str, ...], models: Sequence[Columned]
) -> Design:
    """For models that have the same effects."""
    dataset, kept = encoding.dataset, encoding.kept
    weights = None if (weights := dataset.numbers("weights")) is None else weights[kept]
    groups, labels = encoding.groups()
    if groups is not None and len(labels) < 2:
        raise ValueError(
            f"groups has a single group ({labels[0]}) in the rows fitted. Leaving one out needs at least two groups."
        )
    terms = models[0].effects
    if (effects := encoding.effects.get(terms)) is None and terms:
        effects = Effects.of(
            effects_of(encoding, terms), None if weights is None else np.sqrt(weights)
        )
        if all(
            len(encoding.levels(term)) == len(term) for term in terms
        ):  # a trend's basis may yet change
            encoding.effects[terms] = effects
    centred = effects.has_constant if effects else all(() in model.by_term for model in models)
    response = encoding.responses[responses[0]][kept, 0]
    return Design(partial(filler, encoding), response, weights, groups, effects, centred)
