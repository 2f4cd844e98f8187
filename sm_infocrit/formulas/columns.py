"""From models to their columns and absorbed effects, coded as patsy codes them.

A column is named by what it is made of, so that models which share a column share its name and it
is built once. The name is a sorted tuple of atoms, whose product it is. An atom is a source of the
encoding, how that is coded (`PLAIN`, `REDUCED` or `FULL`), and the position of one of its columns.
"""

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
from ..linalg.effects import AbsorbedFactor, FixedEffects
from ..linalg.splines import Spline
from .encoding import Encoding
from .factor import Expansion, Given, Levels
from .syntax import Model, Term, distinct

# A block of columns. It pairs each factor with None if that is numeric, and otherwise with whether
# it has a column for every level.
Subterm = tuple[tuple[str, bool | None], ...]
PLAIN = 0  # a numeric column, or the dummy of one level
REDUCED = 1  # a contrast that the formula names, beside a constant
FULL = 2  # such a contrast with a column for every level
# The levels from which absorbing a factor is quicker than its dummies. One that only some models
# hold needs more, since those models then take a pass over the rows of their own.
WORTH_ABSORBING = 20
_WORTH_A_PASS = 100
_MOST_TRENDS = 8  # regressors in each level; the work grows with their square


@dataclass(frozen=True)
class ModelColumns:
    """One model, as the terms that have columns and those that are absorbed."""

    coding: dict[Term, list[Subterm]]
    by_term: dict[Term, Columns]
    effects: tuple[Term, ...]

    @property
    def columns(self) -> Columns:
        """Its columns in patsy's order. A column that two terms share comes twice."""
        return tuple(column for columns in self.by_term.values() for column in columns)

    def names(self, encoding: Encoding) -> list[str]:
        """patsy's names for its columns."""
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
    if not encoding.is_in_memory:
        fewest = np.inf  # effects are projected out of rows in memory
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
    has_constant = all(() in model.by_term for model in models)
    if not encoding.is_in_memory:
        return encoding.remote_design(has_constant)
    weights = encoding.dataset.numbers("weights")
    if weights is not None:
        weights = weights[encoding.kept]
    groups, labels = encoding.groups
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
        is_centred = has_constant
    response = encoding.responses[responses[0]][encoding.kept, 0]
    return Design(partial(filler, encoding), response, weights, groups, effects, is_centred)


def _projection(
    encoding: Encoding, terms: tuple[Term, ...], weights: Floats | None
) -> FixedEffects:
    """The projection on effects. It is cached unless it has a trend, whose basis may change."""
    if terms in encoding.effects:
        return encoding.effects[terms]
    root_weights = np.sqrt(weights) if weights is not None else None
    effects = FixedEffects.of(effects_of(encoding, terms), root_weights)
    if all(_is_categorical(encoding, term) for term in terms):
        encoding.effects[terms] = effects
    return effects


# The coding of terms.


def coding(encoding: Encoding, model: Model) -> dict[Term, list[Subterm]]:
    """The subterms of each term, the absorbed ones and their intercept included."""
    terms = model.terms
    if encoding.absorbed:
        terms = distinct([(), *terms, *encoding.absorbed])
    return code_terms(terms, {code for term in terms for code in encoding.levels(term)})


def code_terms(terms: tuple[Term, ...], categorical: Collection[str]) -> dict[Term, list[Subterm]]:
    """The subterms of each term, in the order of patsy's columns."""
    codes = list(dict.fromkeys(code for term in terms for code in term))
    if not any(code in categorical for code in codes):
        intercept_first = sorted(terms, key=bool)
        return {term: [tuple((code, None) for code in term)] for term in intercept_first}

    # With numbers for names, models of one shape share a call of patsy.
    numbers = {code: number for number, code in enumerate(codes)}
    shape = tuple(tuple(numbers[code] for code in term) for term in terms)
    categorical_numbers = frozenset(numbers[code] for code in codes if code in categorical)
    coded = {}
    for position, subterms in _code_shape(shape, categorical_numbers).items():
        coded[terms[position]] = [
            tuple((codes[number], is_full) for number, is_full in subterm) for subterm in subterms
        ]
    return coded


class _StandIn(patsy.LookupFactor):
    """A factor without rows. It has two levels if the data holds its name, and else is numeric."""

    def eval(self, memorize_state: Any, data: Any) -> Any:
        return patsy.builtins.C([], levels=[0, 1]) if self.name() in data else np.empty(0)


@lru_cache(maxsize=1024)
def _code_shape(
    shape: tuple[tuple[int, ...], ...], categorical: frozenset[int]
) -> dict[int, list[Any]]:
    """patsy's subterms for terms of numbered factors, by the position of each term."""
    positions = {}
    for position, term in enumerate(shape):
        positions[patsy.Term([_StandIn(str(number)) for number in term])] = position
    data = {str(number) for number in categorical}
    (design,) = patsy.design_matrix_builders(
        [list(positions)], lambda: iter([data]), patsy.EvalEnvironment([])
    )

    coded: dict[int, list[Any]] = {}
    for term, subterms in design.term_codings.items():
        coded[positions[term]] = []
        for subterm in subterms:
            is_full = {}
            for factor, contrast in subterm.contrast_matrices.items():
                n_levels, n_columns = contrast.matrix.shape
                is_full[factor] = n_columns == n_levels
            factors = [(int(factor.name()), is_full.get(factor)) for factor in subterm.factors]
            coded[positions[term]].append(factors)
    return coded


def combinations(parts: list[Any]) -> list[tuple[Any, ...]]:
    """The product of `parts` in patsy's order: the first varies fastest."""
    return [combination[::-1] for combination in itertools.product(*reversed(parts))]


def subterm_columns(encoding: Encoding, subterm: Subterm) -> Columns:
    """A subterm's columns, in patsy's order."""
    atoms = [_atoms(encoding, code, is_full) for code, is_full in subterm]
    width = math.prod(map(len, atoms))
    if width > MAX_COLUMNS:
        refuse_too_wide(width, f"{':'.join(code for code, _ in subterm)} has")
    if len(atoms) == 1:
        return tuple(zip(atoms[0]))
    return tuple(tuple(sorted(product)) for product in combinations(atoms))


def _atoms(encoding: Encoding, code: str, is_full: bool | None) -> list[tuple[str, int, int]]:
    key = encoding.parts[code][0]
    factor = encoding.source(code)
    if not isinstance(factor, Levels):
        return [(key, PLAIN, position) for position in encoding.positions(code)]
    if factor.contrast is None:
        first = 0 if is_full else 1
        return [(key, PLAIN, level) for level in range(first, len(factor.levels))]
    refuse_too_wide(len(factor.levels) - 1, f"{code} has")
    kind = FULL if is_full else REDUCED
    width = factor.coding(bool(is_full)).matrix.shape[1]
    return [(key, kind, position) for position in range(width)]


def subterm_names(encoding: Encoding, subterm: Subterm) -> list[str]:
    """patsy's names for a subterm's columns."""
    names = [_column_names(encoding, code, is_full) for code, is_full in subterm]
    return [":".join(parts) or "Intercept" for parts in combinations(names)]


def _column_names(encoding: Encoding, code: str, is_full: bool | None) -> list[str]:
    factor = encoding.source(code)
    if isinstance(factor, Levels):
        return [code + suffix for suffix in factor.coding(bool(is_full)).column_suffixes]
    if isinstance(factor, Given):
        return list(factor.column_names)
    width = len(encoding.positions(code))
    if width == 1:
        return [code]
    return [f"{code}[{position}]" for position in range(width)]


# The values of columns.


def filler(encoding: Encoding, columns: Sequence[Column]) -> Fill:
    """A function that builds the columns on some of the encoding's rows."""
    runs = _runs(columns)
    used = {(key, kind) for _, _, atoms in runs for key, kind, _ in atoms}
    contrasts = {}
    with_dummies = set()
    for key, kind in used:
        source = encoding.sources[key]
        if isinstance(source, Levels) and kind == PLAIN:
            with_dummies.add(key)
        elif isinstance(source, Levels):
            contrasts[key, kind] = source.coding(kind == FULL).matrix
    positions = np.flatnonzero(encoding.rows) if not encoding.rows.all() else None

    def fill(rows: RowIndex, out: Floats) -> None:
        if positions is not None:
            rows = positions[rows]
        blocks = {}
        for key, kind in used:
            values = encoding.values[key][rows]
            if kind != PLAIN:
                blocks[key, kind] = contrasts[key, kind][values].T
            elif key in with_dummies:
                blocks[key, kind] = values  # dummies are made only for the levels asked for
            else:
                blocks[key, kind] = encoding.sources[key].block(values)

        def adjacent(atom: tuple[str, int, int], count: int) -> Any:
            key, kind, first = atom
            if kind == PLAIN and key in with_dummies:
                return np.equal.outer(np.arange(first, first + count), blocks[key, kind])
            return blocks[key, kind][first : first + count]

        for start, count, atoms in runs:
            target = out[start : start + count]
            if not atoms:
                target[:] = 1
                continue
            target[:] = adjacent(atoms[0], count)
            for atom in atoms[1:]:
                target *= adjacent(atom, count)

    return fill


def _runs(columns: Sequence[Any]) -> list[tuple[int, int, Any]]:
    """Adjacent columns of one source, which are copied together. Each product is a run of one.

    A run is its position, its length and the atoms of its first column.
    """
    runs: list[tuple[int, int, Any]] = []
    continuation = None
    for position, atoms in enumerate(columns):
        if atoms == continuation:
            start, count, first = runs[-1]
            runs[-1] = (start, count + 1, first)
        else:
            runs.append((position, 1, atoms))
        continuation = None
        if len(atoms) == 1:
            key, kind, column = atoms[0]
            continuation = ((key, kind, column + 1),)
    return runs


def cells(encoding: Encoding, codes: Sequence[str]) -> Ints:
    """One number for each combination of the levels of some factors, on the encoding's rows."""
    numbers = np.zeros(encoding.nobs, dtype=np.int64)
    for code, factor in encoding.levels(tuple(sorted(codes))).items():
        levels = encoding.values_of(code)[encoding.kept]
        is_missing = (levels < 0) | (numbers < 0)
        numbers = np.where(is_missing, -1, numbers * len(factor.levels) + levels)
    return numbers


def spline_in(encoding: Encoding, model: Columns) -> tuple[Spline, Floats, Columns] | None:
    """The source with most columns in a model, if it is a whole spline beside the constant."""
    columns: Sequence[Any] = model
    counts = Counter(atoms[0][0] for atoms in set(columns) if len(atoms) == 1)
    if not counts or CONSTANT not in model or not encoding.is_in_memory:
        return None
    key, count = counts.most_common(1)[0]
    source = encoding.sources[key]
    if not isinstance(source, Expansion) or count != source.width:
        return None
    spline = source.basis.spline
    if spline is None:
        return None
    others = [atoms for atoms in columns if len(atoms) > 1 or (atoms and atoms[0][0] != key)]
    return spline, encoding.values[key][encoding.kept, 0], union([others])
