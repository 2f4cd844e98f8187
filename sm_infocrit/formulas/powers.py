"""Coefficients that do not depend on a basis: those of plain powers, and others read at x = 0.

Each column of a basis is a constant plus a function that is zero at x = 0. Moving that constant to
the block without the basis, its margin, changes the coefficients linearly and leaves the fit.
"""

import ast
import math
from collections.abc import Container, Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

from ..linalg.arrays import Floats, Ints
from .columns import combinations
from .factor import Expansion
from .layout import Block, Layout, block_columns
from .terms.basis import Basis

_ROUNDING = 1e-10  # loadings are simple fractions, so smaller ones are zero


def to_powers(
    layout: Layout, center: Any, has_effects: bool = False
) -> tuple[Floats, list[str], list[int]]:
    """The matrix that restates the coefficients, their new names, and which are of polynomials."""
    polynomials = dict(_polynomials(layout))
    _check_center(center, [name for _, variables in polynomials.values() for name in variables])
    names = list(layout.column_names)
    change = np.eye(len(names))
    restated = []
    for code, (basis, variables) in polynomials.items():
        centers = [center] * len(variables)
        if isinstance(center, Mapping):
            centers = [center.get(variable, 0) for variable in variables]
        coefficients, exponents = basis.powers(centers)
        constants = coefficients[0]
        new_names = [_product_name(variables, centers, powers) for powers in exponents]
        old_names = [f"{code}[{j}]" for j in range(basis.width)]
        if basis.width == 1:
            old_names = [code]

        step = np.eye(len(names))
        for block, by_degree in _columns_with(layout, code):
            for same_partner in by_degree.T:
                step[np.ix_(same_partner, same_partner)] = coefficients[1:]
            if constants.any():
                has_margin = _move_constant(step, layout, block, code, by_degree, constants)
                if not has_margin and not has_effects:
                    raise _lacks_margin(block, code)
            for columns, old, new in zip(by_degree, old_names, new_names, strict=True):
                for column in columns:
                    names[column] = names[column].replace(old, new, 1)
            restated += by_degree.ravel().tolist()
        change = step @ change
    return change, names, restated


def read_at_zero(layout: Layout, column: int, extended: Container[str] = ()) -> Floats:
    """The contrast that gives a column's coefficient where the curves it lacks have x = 0.

    A spline whose range lacks 0 is read at its start, unless its code is among the `extended`.
    """
    contrast = np.eye(1, len(layout.column_names), column)
    block = block_of(layout, column)
    variables = _variables(layout, block)
    for code, factor in layout.factors.items():
        if not isinstance(factor, Expansion) or code in dict(block):
            continue
        at_zero = factor.basis.at_zero()
        if at_zero is None and factor.basis.spline and code in extended:
            at_zero = factor.basis.columns(np.zeros((1, 1)))[:, 0]
        if at_zero is None:
            continue
        step = np.eye(len(layout.column_names))
        for other, by_degree in _columns_with(layout, code):
            has_margin = _move_constant(step, layout, other, code, by_degree, at_zero)
            if not has_margin and variables & _variables(layout, _without(other, code)):
                raise _lacks_margin(other, code)
        is_used = contrast[0] != 0  # the other rows of the step may hold NaN
        contrast = contrast[:, is_used] @ step[is_used]
        if np.isnan(contrast).any():
            raise ValueError(
                f"{layout.column_names[column]} is read where the variable of {code} is zero, and "
                "times have no zero. Count them from the date of interest, or call "
                "raw_coefficients(fit, center=...)."
            )
    return contrast


def block_of(layout: Layout, column: int) -> Block:
    """The block that holds a column."""
    blocks = zip(layout.blocks, _positions(layout), strict=True)
    return next(block for block, columns in blocks if column in columns)


def _check_center(center: Any, variables: list[str]) -> None:
    names_others = isinstance(center, Mapping) and not set(center) <= set(variables)
    if names_others or (not variables and center != 0):
        raise ValueError(
            "center applies to the variables of poly terms, "
            f"and this fit has {variables or 'none'}."
        )


def _polynomials(layout: Layout) -> Iterator[tuple[str, tuple[Basis, list[str]]]]:
    """Each polynomial factor's code, with its basis and the code of its variables."""
    for code, factor in layout.factors.items():
        call = factor.expression.syntax.root
        if isinstance(factor, Expansion) and factor.basis.polynomial and isinstance(call, ast.Call):
            keywords = {str(item.arg): item.value for item in call.keywords}
            nodes = factor.basis.variables(factor.basis.bind(call.args, keywords))
            yield code, (factor.basis, [ast.unparse(node) for node in nodes])
            continue
        for state in factor.expression.learnt.values():
            if isinstance(state, Basis) and state.polynomial:
                raise ValueError(
                    f"{code} changes the columns of poly, so they are not plain powers. "
                    "Use poly as a whole term."
                )


def _variables(layout: Layout, block: Block) -> set[Any]:
    return {name for code, _ in block for name in layout.factors[code].expression.syntax.variables}


def _without(block: Block, code: str) -> Block:
    return [(other, contrasts) for other, contrasts in block if other != code]


def _numeric_codes(block: Block) -> set[str]:
    return {code for code, contrasts in block if contrasts is None}


def _positions(layout: Layout) -> list[Ints]:
    """The positions of each block's columns, with an axis for each of its factors."""
    positions: list[Ints] = []
    start = 0
    for block in layout.blocks:
        shape = layout.shape(block)
        end = start + math.prod(shape)
        positions.append(np.arange(start, end).reshape(shape, order="F"))
        start = end
    return positions


def _columns_with(layout: Layout, code: str) -> Iterator[tuple[Block, Ints]]:
    """The blocks that hold a factor, and their positions with a row for each of its columns."""
    for block, columns in zip(layout.blocks, _positions(layout), strict=True):
        codes = [name for name, _ in block]
        if code in codes and columns.size:
            moved = np.moveaxis(columns, codes.index(code), 0)
            yield block, moved.reshape(len(moved), -1, order="F")


def _move_constant(
    step: Floats, layout: Layout, block: Block, code: str, by_degree: Ints, constants: Floats
) -> bool:
    """Credit the constant in a factor's columns to the block's margin; False if there is none."""
    margin = _made_from_columns(layout, _without(block, code))
    if margin is None:
        return False
    margin_columns, loadings = margin
    for columns, constant in zip(by_degree, constants, strict=True):
        # The constant of a time is NaN, which must not spread to the zeros.
        step[np.ix_(margin_columns, columns)] += np.where(loadings != 0, loadings * constant, 0)
    return True


def _made_from_columns(layout: Layout, wanted: Block) -> tuple[Ints, Floats] | None:
    """Columns of the design, and the loadings with which they add up to those of a block."""
    numeric = _numeric_codes(wanted)
    siblings = [
        (block, columns)
        for block, columns in zip(layout.blocks, _positions(layout), strict=True)
        if _numeric_codes(block) == numeric
    ]
    if not siblings:
        return None

    # patsy gives the first of the siblings whatever columns it needs to span the constant.
    first_sibling, _ = siblings[0]
    sizes = {
        code: len(contrasts)
        for code, contrasts in [*wanted, *first_sibling]
        if contrasts is not None
    }
    for code in numeric:
        sizes[code] = layout.shape([(code, None)])[0]
    siblings = [
        (block, columns) for block, columns in siblings if dict(block).keys() <= sizes.keys()
    ]

    # Solve on a small design, with a row for each combination of levels and numeric columns.
    cells = np.array(combinations([range(size) for size in sizes.values()]), dtype=int)
    values = dict(zip(sizes, cells.T, strict=True))
    for code in numeric:
        values[code] = np.eye(sizes[code])[values[code]]
    target = block_columns(wanted, values, len(cells))
    available = np.hstack([block_columns(block, values, len(cells)) for block, _ in siblings])
    loadings = np.linalg.lstsq(available, target, rcond=None)[0]
    if not np.allclose(available @ loadings, target):
        return None
    loadings[np.abs(loadings) <= _ROUNDING] = 0
    return np.concatenate([columns.ravel(order="F") for _, columns in siblings]), loadings


def _lacks_margin(block: Block, code: str) -> ValueError:
    term = ":".join(name for name, _ in block)
    margin = ":".join(name for name, _ in _without(block, code)) or "an intercept"
    return ValueError(
        f"Restating {term} about zero gives a lower-order term that the model lacks. "
        f"Add {margin} to the formula."
    )


def _product_name(variables: list[str], centers: list[Any], powers: tuple[int, ...]) -> str:
    parts = zip(variables, centers, powers, strict=True)
    return ":".join(_power_name(name, center, power) for name, center, power in parts if power)


def _power_name(variable: str, center: Any, power: int) -> str:
    """The formula's code for (variable - center) ** power."""
    if center == 0 and power == 1:
        return variable
    is_call = variable.endswith(")") and " " not in variable
    if not variable.isidentifier() and not is_call:
        variable = f"({variable})"
    if center == 0:
        return f"I({variable} ** {power})"
    if isinstance(center, Real) and center < 0:
        shifted = f"{variable} + {-center}"
    else:
        shifted = f"{variable} - {center}"
    return f"I({shifted})" if power == 1 else f"I(({shifted}) ** {power})"
