"""From models to what a likelihood scores: which terms get columns, and which are absorbed."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..numerics.arrays import Floats, factorize, is_nested
from ..numerics.design import CONSTANT, Columns, Design
from ..numerics.effects import Effect, Effects
from .coding import Subterm
from .columns import cells, coding, filler, subterm_columns, subterm_names
from .encoding import Encoding
from .syntax import Model, Term, distinct

# The levels from which absorbing a factor is quicker than its dummies. One that only some models
# hold needs more, since those models then take a pass over the rows of their own.
WORTH_ABSORBING = 20
_WORTH_A_PASS = 100
_MOST_TRENDS = 8  # regressors in each level; the work grows with their square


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
        """Of the columns, as patsy gives them."""
        names = []
        for subterms in self.coding.values():
            for subterm in subterms:
                names += subterm_names(encoding, subterm)
        return names


def columned(
    encoding: Encoding,
    models: Sequence[Model],
    fewest: float = WORTH_ABSORBING,
    apart: bool = False,
) -> list[Columned]:
    """Each model's columns and effects.

    A term that all the models hold is absorbed if it has at least `fewest` levels. With `apart`,
    so is a large factor that only some hold.
    """
    factors = encoding.levels(tuple(encoding.parts)).values()
    if not all(factor.is_complete for factor in factors):
        fewest = np.inf  # effects would fit more than such contrasts do
    shared = _shared_effects(encoding, models, fewest)

    built: dict[Subterm, Columns] = {}  # the models have most of their subterms in common
    result = []
    for model in models:
        own_effects = []
        own_coding = {}
        by_term: dict[Term, Columns] = {}
        for term, subterms in coding(encoding, model).items():
            if shared and any(_spans(encoding, effect, term) for effect in shared):
                continue
            may_absorb = apart and factors and _is_categorical(encoding, term)
            if may_absorb and _n_levels(encoding, term) >= max(fewest, _WORTH_A_PASS):
                own_effects.append(term)
                continue
            own_coding[term] = subterms
            by_term[term] = ()
            for subterm in subterms:
                if subterm not in built:
                    built[subterm] = subterm_columns(encoding, subterm)
                by_term[term] += built[subterm]
        result.append(Columned(own_coding, by_term, (*shared, *own_effects)))
    return result


def _shared_effects(encoding: Encoding, models: Sequence[Model], fewest: float) -> Sequence[Term]:
    """The terms of `absorb`, and the large ones that every model holds."""
    large = [term for term in models[0].terms if _n_levels(encoding, term) >= fewest]
    for model in models[1:]:
        if large:
            held = set(map(frozenset, model.terms))
            large = [term for term in large if frozenset(term) in held]
    effects = distinct([*encoding.absorbed, *large])
    return distinct([*effects, *_spanned_constants(encoding, effects)])


def _spanned_constants(encoding: Encoding, effects: Sequence[Term]) -> Iterator[Term]:
    """The levels of each trend, where another effect spans them.

    Holding them too changes no fit, but it centres the trend in each level, which keeps its digits.
    """
    plain = [term for term in effects if _is_categorical(encoding, term)]
    for trend in effects:
        if trend in plain:
            continue
        levels = tuple(encoding.levels(trend))
        finer = (factorize(cells(encoding, term))[0] for term in plain)
        if any(is_nested(codes, cells(encoding, levels)) for codes in finer):
            yield levels


def _is_categorical(encoding: Encoding, term: Term) -> bool:
    """Whether the term has no numeric factor."""
    return len(encoding.levels(term)) == len(term)


def _n_levels(encoding: Encoding, term: Term) -> int:
    """The combinations of a term's levels; 0 for a term that cannot be absorbed."""
    levels = encoding.levels(term)
    if not levels:
        return 0
    n_trends = math.prod(len(encoding.positions(code)) for code in term if code not in levels)
    if not 0 < n_trends <= _MOST_TRENDS:
        return 0
    return math.prod(len(factor.levels) for factor in levels.values())


def _spans(encoding: Encoding, effect: Term, term: Term) -> bool:
    """Whether the term has the effect's numeric factors, and some of its categorical ones."""
    return set(term) <= set(effect) and set(effect) - set(term) <= encoding.levels(effect).keys()


def effect_terms(encoding: Encoding, terms: Iterable[Term]) -> dict[tuple[str, ...], list[Term]]:
    """The terms by their categorical factors. Those on the same levels make one effect."""
    grouped: dict[tuple[str, ...], list[Term]] = {}
    for term in sorted(terms, key=len):
        grouped.setdefault(tuple(sorted(encoding.levels(term))), []).append(term)
    return grouped


def effects_of(encoding: Encoding, terms: Iterable[Term]) -> list[Effect]:
    """The levels and regressors of some absorbed terms, on the encoding's rows."""
    design = Design(partial(filler, encoding), np.empty(encoding.nobs))
    effects = []
    for codes, own_terms in effect_terms(encoding, terms).items():
        columns: Columns = ()
        for term in own_terms:
            numeric = tuple((code, None) for code in term if code not in codes)
            columns += subterm_columns(encoding, numeric)
        effects.append(Effect(cells(encoding, codes), design.matrix(columns), CONSTANT in columns))
    return effects


def design_for(
    encoding: Encoding, responses: tuple[str, ...], models: Sequence[Columned]
) -> Design:
    """The design of some models that have the same effects."""
    weights = encoding.dataset.numbers("weights")
    if weights is not None:
        weights = weights[encoding.kept]
    groups, labels = encoding.groups()
    if groups is not None and len(labels) < 2:
        raise ValueError(
            f"groups has a single group ({labels[0]}) in the rows fitted. Leaving one out needs at "
            "least two groups."
        )
    if models[0].effects:
        effects = _projection(encoding, models[0].effects, weights)
        is_centred = effects.has_constant
    else:
        effects = None
        is_centred = all(() in model.by_term for model in models)
    response = encoding.responses[responses[0]][encoding.kept, 0]
    return Design(partial(filler, encoding), response, weights, groups, effects, is_centred)


def _projection(encoding: Encoding, terms: tuple[Term, ...], weights: Floats | None) -> Effects:
    """Kept with the encoding for next time, unless it has a trend, whose basis may yet change."""
    if terms in encoding.effects:
        return encoding.effects[terms]
    root_weights = None if weights is None else np.sqrt(weights)
    effects = Effects.of(effects_of(encoding, terms), root_weights)
    if all(_is_categorical(encoding, term) for term in terms):
        encoding.effects[terms] = effects
    return effects
