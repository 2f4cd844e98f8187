"""From models to their columns and absorbed effects, coded as patsy codes them."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import patsy

from ..linalg.arrays import Floats, Ints, RowIndex, factorize, is_nested
from ..linalg.design import (
    CONSTANT,
    MAX_COLUMNS,
    Column,
    Columns,
    Design,
    Fill,
    refuse_too_wide,
    union,
)
from ..linalg.effects import AbsorbedFactor, Effects
from ..linalg.splines import SplineModel
from .encoding import Encoding
from .factor import Expansion, Given, Levels
from .syntax import Model, Term, distinct

# A block of columns: its factors, each with None if numeric, else whether it has a column for every level.
Subterm = tuple[tuple[str, bool | None], ...]
# A column is a product of atoms: each a source, how it is coded, and a column of that.
PLAIN, REDUCED, FULL = range(3)  # the last two for a contrast other than the default
# The levels from which absorbing a factor is quicker than its dummies. One that only some models
# hold needs more, since those models then take a pass over the rows of their own.
WORTH_ABSORBING = 20
_WORTH_A_PASS = 100
_MOST_TRENDS = 8  # regressors in each level; the work grows with their square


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


def coding(encoding: Encoding, model: Model) -> dict[Term, list[Subterm]]:
    """The subterms of each term, the absorbed ones and their intercept included."""
    terms = distinct([(), *model.terms, *encoding.absorbed]) if encoding.absorbed else model.terms
    return code_terms(terms, {code for term in terms for code in encoding.levels(term)})


def subterm_columns(encoding: Encoding, subterm: Subterm) -> Columns:
    """In patsy's order."""
    parts = [_atoms(encoding, code, full) for code, full in subterm]
    if (count := math.prod([len(part[2]) for part in parts])) > MAX_COLUMNS:
        refuse_too_wide(count, f"{':'.join(code for code, _ in subterm)} has")
    atoms = [[(key, kind, column) for column in columns] for key, kind, columns in parts]
    return (
        tuple(zip(atoms[0]))
        if len(atoms) == 1
        else tuple(tuple(sorted(product)) for product in combinations(atoms))
    )


def _atoms(encoding: Encoding, code: str, full: bool | None) -> tuple[str, int, Sequence[int]]:
    key, factor = encoding.parts[code][0], encoding.source(code)
    if not isinstance(factor, Levels):
        return key, PLAIN, encoding.positions(code)
    if factor.contrast is None:
        return key, PLAIN, range(0 if full else 1, len(factor.levels))
    refuse_too_wide(len(factor.levels) - 1, f"{code} has")
    return key, FULL if full else REDUCED, range(factor.coding(bool(full)).matrix.shape[1])


def subterm_names(encoding: Encoding, subterm: Subterm) -> list[str]:
    def names(code: str, full: bool | None) -> list[str]:
        factor = encoding.source(code)
        if isinstance(factor, Levels):
            return [code + suffix for suffix in factor.coding(bool(full)).column_suffixes]
        if isinstance(factor, Given):
            return list(factor.column_names)
        width = len(encoding.positions(code))
        return [code] if width == 1 else [f"{code}[{column}]" for column in range(width)]

    return [
        ":".join(parts) or "Intercept"
        for parts in combinations([names(*factor) for factor in subterm])
    ]


def spline_in(encoding: Encoding, model: Columns) -> SplineModel | None:
    """The widest spline that a model holds whole, with the constant."""
    products: Sequence[Any] = model
    for key, count in Counter(
        atoms[0][0] for atoms in set(products) if len(atoms) == 1
    ).most_common(1):
        source = encoding.sources[key]
        if (
            isinstance(source, Expansion)
            and source.basis.spline
            and count == source.width
            and CONSTANT in model
        ):
            others = union(
                [(atoms for atoms in products if len(atoms) > 1 or (atoms and atoms[0][0] != key))]
            )
            return SplineModel(source.basis.spline, encoding.values[key][encoding.kept, 0], others)
    return None


def cells(encoding: Encoding, codes: Sequence[str]) -> Ints:
    """One number for each combination of the levels of some factors, on the encoding's rows."""
    numbers = np.zeros(encoding.nobs, dtype=np.int64)
    for code, factor in encoding.levels(tuple(sorted(codes))).items():
        own = encoding.values_of(code)[encoding.kept]
        numbers = np.where((own < 0) | (numbers < 0), -1, numbers * len(factor.levels) + own)
    return numbers


def filler(encoding: Encoding, columns: Sequence[Column]) -> Fill:
    """Builds the columns on some of the encoding's rows."""
    runs: list[
        list[Any]
    ] = []  # [first position, count, atoms]: a lone atom's column advances along a run
    products: Sequence[Any] = columns
    for position, atoms in enumerate(products):
        if (
            runs
            and len(last := runs[-1][2]) == 1
            and atoms == ((*last[0][:2], last[0][2] + runs[-1][1]),)
        ):
            runs[-1][1] += 1
        else:
            runs.append([position, 1, atoms])
    used = {atom[:2] for *_, atoms in runs for atom in atoms}
    contrasts = {
        (key, kind): encoding.sources[key].coding(kind == FULL).matrix
        for key, kind in used
        if kind != PLAIN
    }  # type: ignore[attr-defined]
    positions = None if encoding.rows.all() else np.flatnonzero(encoding.rows)

    def fill(rows: RowIndex, out: Floats) -> None:
        rows = rows if positions is None else positions[rows]
        blocks = {
            (key, kind): encoding.sources[key].block(encoding.values[key][rows])
            if kind == PLAIN
            else contrasts[key, kind][encoding.values[key][rows]].T
            for key, kind in used
        }
        for start, count, atoms in runs:
            target = out[start : start + count]
            target[:] = blocks[atoms[0][:2]][atoms[0][2] : atoms[0][2] + count] if atoms else 1
            for atom in atoms[1:]:
                target *= blocks[atom[:2]][atom[2]]

    return fill


@dataclass(frozen=True)
class ModelColumns:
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


def columns_of_models(
    encoding: Encoding,
    models: Sequence[Model],
    fewest: float = WORTH_ABSORBING,
    apart: bool = False,
) -> list[ModelColumns]:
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
        result.append(ModelColumns(own_coding, by_term, (*shared, *own_effects)))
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


def effects_of(encoding: Encoding, terms: Iterable[Term]) -> list[AbsorbedFactor]:
    """The levels and regressors of some absorbed terms, on the encoding's rows."""
    design = Design(partial(filler, encoding), np.empty(encoding.nobs))
    effects = []
    for codes, own_terms in effect_terms(encoding, terms).items():
        columns: Columns = ()
        for term in own_terms:
            numeric = tuple((code, None) for code in term if code not in codes)
            columns += subterm_columns(encoding, numeric)
        effects.append(
            AbsorbedFactor(cells(encoding, codes), design.matrix(columns), CONSTANT in columns)
        )
    return effects


def design_for(
    encoding: Encoding, responses: tuple[str, ...], models: Sequence[ModelColumns]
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
