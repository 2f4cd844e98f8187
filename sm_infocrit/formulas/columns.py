"""The columns of models under an encoding. A column is named by the columns of sources whose product it is."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..numerics.arrays import Floats, Ints, RowIndex
from ..numerics.design import CONSTANT, MAX_COLUMNS, Column, Columns, Fill, refuse_too_wide, union
from ..numerics.splines import SplineModel
from .coding import Subterm, code_terms, combinations
from .encoding import Encoding
from .factor import Expansion, Given, Levels
from .syntax import Model, Term, distinct

# A column is a product of atoms: each a source, how it is coded, and a column of that.
PLAIN, REDUCED, FULL = range(3)  # the last two for a contrast other than the default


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
