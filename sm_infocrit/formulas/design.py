"""The columns of many models on one sample, numbered so that a shared column is built and factored once."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.values import refuse_infinite
from ..numerics.arrays import Bools, Floats, Ints, RowIndex
from ..numerics.factorization import Columns
from ..numerics.family import CONSTANT, MAX_COLUMNS
from ..numerics.rows import Fill
from .coding import Subterm, code_terms, combinations
from .evaluation import Evaluation
from .polynomial import too_few_distinct
from .snapshot import Snapshot
from .sources import Contrasts, Levels, Polynomial
from .syntax import Model, Term

Atom = tuple[Any, int]  # a source and one of its columns; a column of the design is a product of atoms
MAX_LEVELS = 200_000
_FEWEST_LEVELS_ABSORBED = 20


class Design:
    """Takes over the sources of `evaluation` and restricts them to `rows`."""

    def __init__(self, evaluation: Evaluation, rows: Bools) -> None:
        self._evaluation, self.sources = evaluation, evaluation.sources
        self._categorical = {code for code, source in self.sources.items() if isinstance(source, Levels)}
        self._atoms: list[tuple[Atom, ...]] = [()]
        self._numbers: dict[frozenset[Atom], int] = {frozenset(): CONSTANT}
        self._subterm_columns: dict[Subterm, Columns] = {}
        self._contrasts: dict[tuple[str, bool], Contrasts] = {}
        self._interacting: set[Polynomial] = set()
        for model in evaluation.models:
            self._examine_polynomials(model)
        for source in evaluation.distinct_sources:
            source.restrict(slice(None) if rows.all() else rows)
        self.response: Floats = evaluation.response.values[:, 0]

    def coding(self, model: Model) -> dict[Term, list[Subterm]]:
        return code_terms(model.terms, self._categorical)

    def term_columns(self, model: Model) -> dict[Term, Columns]:
        return {term: sum(map(self._columns_of, subterms), ()) for term, subterms in self.coding(model).items()}

    def columns(self, model: Model) -> Columns:
        """As patsy orders them. A column that two terms share comes twice."""
        return tuple(column for columns in self.term_columns(model).values() for column in columns)

    def column_names(self, model: Model) -> list[str]:
        subterms = [subterm for subterms in self.coding(model).values() for subterm in subterms]
        parts = (combinations([self._names(code, full) for code, full in subterm]) for subterm in subterms)
        return [":".join(names) or "Intercept" for part in parts for names in part]

    def allows_degrees(self, model: Model) -> bool:
        return not any(self._lacks_values(code) for code in model.regressors)

    def is_lone_polynomial(self, column: int) -> bool:
        atoms = self._atoms[column]
        return len(atoms) == 1 and isinstance(atoms[0][0], Polynomial) and atoms[0][0] not in self._interacting

    def fixed_effect(self, shared: set[int], groups: Ints | None) -> tuple[Ints | None, set[int]]:
        """The codes and columns of the largest factor that `shared` spans, if it is worth absorbing."""
        factors = [source for source in self.sources.values() if isinstance(source, Levels)]
        for source in sorted(factors, key=lambda source: -len(source.levels)):
            if len(source.levels) < _FEWEST_LEVELS_ABSORBED:
                break
            dummies = [self._numbers.get(frozenset([(source, level)]), -1) for level in range(len(source.levels))]
            is_spanned = shared.issuperset(dummies[1:]) and not shared.isdisjoint([CONSTANT, dummies[0]])
            if is_spanned and (groups is None or _is_nested(source.values, groups)):
                return source.values, {CONSTANT, *dummies}
        return None, set()

    def filler(self, columns: Sequence[int]) -> Fill:
        runs: list[list[Any]] = []  # [first position, count, atoms]: the first atom's column advances along a run
        for position, column in enumerate(columns):
            atoms = self._atoms[column]
            if (
                runs
                and atoms
                and (last := runs[-1][2])
                and atoms == ((last[0][0], last[0][1] + runs[-1][1]), *last[1:])
            ):
                runs[-1][1] += 1
            else:
                runs.append([position, 1, atoms])
        sources = {source for *_, atoms in runs for source, _ in atoms}

        def fill(rows: RowIndex, out: Floats) -> None:
            blocks = {source: source.block(rows) for source in sources}
            for start, count, atoms in runs:
                target = out[start : start + count]
                target[:] = blocks[atoms[0][0]][atoms[0][1] : atoms[0][1] + count] if atoms else 1
                for source, column in atoms[1:]:
                    target *= blocks[source][column]

        return fill

    def matrix(self, columns: Sequence[int]) -> Floats:
        if len(columns) > MAX_COLUMNS:
            raise ValueError(
                f"The model has {len(columns):,} columns, and statsmodels would hold them all; the limit is "
                f"{MAX_COLUMNS:,}. Subtract the means of the large factor's levels from the data instead."
            )
        matrix = np.empty((len(columns), len(self.response)))
        self.filler(columns)(slice(None), matrix)
        return matrix.T

    def on(self, snapshot: Snapshot) -> "Design":
        """The same columns, as learnt here, on the complete rows of other data."""
        twins: dict[Any, Any] = {source: copy.copy(source) for source in self._evaluation.distinct_sources}
        for twin in twins.values():
            twin.reread(twin.factor.apply(snapshot))
        rows = ~np.any([twin.missing() for twin in twins.values()], axis=0)
        for twin in twins.values():
            twin.values = twin.values[rows]
            refuse_infinite(twin.values, twin.factor.code)
        twins |= {source: Contrasts(twins[source.levels], full) for (_, full), source in self._contrasts.items()}
        other = copy.copy(self)
        other._atoms = [tuple((twins[source], column) for source, column in atoms) for atoms in self._atoms]
        other.response = twins[self._evaluation.response].values[:, 0]
        return other

    def _examine_polynomials(self, model: Model) -> None:
        for term in model.terms:
            for code in term:
                source = self.sources[code]
                if isinstance(source, Polynomial):
                    rest = set(term) - {code}
                    source.has_margin &= any(rest <= set(t) and set(t) - rest <= self._categorical for t in model.terms)
                    if rest:
                        self._interacting.add(source)

    def _lacks_values(self, code: str) -> bool:
        source = self.sources[code]
        return isinstance(source, Polynomial) and self._evaluation.sizes[code] > source.newton.degree

    def _columns_of(self, subterm: Subterm) -> Columns:
        if subterm not in self._subterm_columns:
            parts = [self._atoms_of(code, full) for code, full in subterm]
            if (count := math.prod(map(len, parts))) > MAX_LEVELS:
                name = ":".join(code for code, _ in subterm)
                raise ValueError(
                    f"{name} has {count:,} columns; the limit is {MAX_LEVELS:,}. Merge levels or leave it out."
                )
            self._subterm_columns[subterm] = tuple(map(self._number, combinations(parts)))
        return self._subterm_columns[subterm]

    def _number(self, atoms: tuple[Atom, ...]) -> int:
        # A repeated atom, as in poly(x, 1):poly(x, 2), is a square and not the atom itself.
        key = frozenset(atoms) if len(set(atoms)) == len(atoms) else frozenset([(atoms, 0)])
        if key not in self._numbers:
            self._numbers[key] = len(self._atoms)
            self._atoms.append(atoms)
        return self._numbers[key]

    def _atoms_of(self, code: str, full: bool | None) -> list[Atom]:
        source = self.sources[code]
        if isinstance(source, Polynomial) and self._lacks_values(code):
            raise too_few_distinct(code, self._evaluation.sizes[code], source.newton.degree + 1)
        if not isinstance(source, Levels):
            return [(source, column) for column in range(self.width(code))]
        if source.contrast is None:
            return [(source, level) for level in range(0 if full else 1, len(source.levels))]
        if (code, full) not in self._contrasts:
            self._contrasts[code, bool(full)] = Contrasts(source, bool(full))
        coded = self._contrasts[code, bool(full)]
        return [(coded, column) for column in range(coded.matrix.shape[1])]

    def width(self, code: str) -> int:
        sizes = self._evaluation.sizes
        return sizes[code] if code in sizes else self.sources[code].values.shape[1]

    def _names(self, code: str, full: bool | None) -> list[str]:
        source = self.sources[code]
        if isinstance(source, Levels):
            return [code + suffix for suffix in source.coding(bool(full)).column_suffixes]
        width = self.width(code)
        return [code] if width == 1 else [f"{code}[{column}]" for column in range(width)]


def _is_nested(codes: Ints, groups: Ints) -> bool:
    group_of_level = np.zeros(codes.max() + 1, dtype=np.int64)
    group_of_level[codes] = groups
    return bool((group_of_level[codes] == groups).all())
