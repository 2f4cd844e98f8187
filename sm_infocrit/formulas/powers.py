"""Coefficients that do not depend on a basis: those of plain powers, and others read at x = 0."""

import ast
import math
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

from ..linalg.arrays import Floats, Ints
from .columns import combinations
from .factor import Expansion
from .layout import Block, Layout, block_columns
from .terms.basis import Basis


def to_powers(
    layout: Layout, center: Any, has_effects: bool = False
) -> tuple[Floats, list[str], list[int]]:
    """The matrix that restates the coefficients, their new names, and which are of polynomials."""
    polynomials = dict(_polynomials(layout))
    variables = [variable for _, own in polynomials.values() for variable in own]
    unknown = set(center) - set(variables) if isinstance(center, Mapping) else set()
    if unknown or (not polynomials and center != 0):
        raise ValueError(
            "center applies to the variables of poly terms, "
            f"and this fit has {variables or 'none'}."
        )
    names, change, restated = list(layout.column_names), np.eye(len(layout.column_names)), []
    for code, (basis, own) in polynomials.items():
        shifts = [
            center.get(variable, 0) if isinstance(center, Mapping) else center for variable in own
        ]
        powers, exponents = basis.powers(shifts)
        step = np.eye(len(names))
        for block, by_degree in _columns_with(layout, code):
            for same_partner in by_degree.T:
                step[np.ix_(same_partner, same_partner)] = powers[1:]
            if (
                powers[0].any()
                and not _move_constant(step, layout, block, code, by_degree, powers[0])
                and not has_effects
            ):
                raise _lacks_margin(block, code)
            for j, columns in enumerate(by_degree):
                parts = zip(own, shifts, exponents[j], strict=True)
                new = ":".join(
                    _power_name(variable, shift, power) for variable, shift, power in parts if power
                )
                for column in columns:
                    names[column] = names[column].replace(
                        code if basis.width == 1 else f"{code}[{j}]", new, 1
                    )
            restated += by_degree.ravel().tolist()
        change = step @ change
    return change, names, restated


def read_at_zero(layout: Layout, column: int) -> Floats:
    """The contrast that gives a column's coefficient where the curves it lacks have x = 0."""

    def variables(block: Block) -> set[Any]:
        return {
            name for code, _ in block for name in layout.factors[code].expression.syntax.variables
        }

    contrast = np.eye(1, len(layout.column_names), column)
    block = block_of(layout, column)
    for code, factor in layout.factors.items():
        if (
            isinstance(factor, Expansion)
            and code not in dict(block)
            and (at_zero := factor.basis.at_zero()) is not None
        ):
            step = np.eye(contrast.shape[1])
            for other, by_degree in _columns_with(layout, code):
                is_related = variables(block) & variables(
                    [factor for factor in other if factor[0] != code]
                )
                if not _move_constant(step, layout, other, code, by_degree, at_zero) and is_related:
                    raise _lacks_margin(other, code)
            contrast = contrast[:, contrast[0] != 0] @ step[contrast[0] != 0]
            if np.isnan(contrast).any():
                raise ValueError(
                    f"{layout.column_names[column]} is read where the variable of {code} is zero, "
                    "and times have no "
                    "zero. Count them from the date of interest, or call raw_coefficients(fit, "
                    "center=...)."
                )
    return contrast


def block_of(layout: Layout, column: int) -> Block:
    """The block that holds a column."""
    blocks = zip(layout.blocks, _positions(layout), strict=True)
    return next(block for block, columns in blocks if column in columns)


def _lacks_margin(block: Block, code: str) -> ValueError:
    missing = ":".join(name for name, _ in block if name != code) or "an intercept"
    return ValueError(
        f"Restating {':'.join(name for name, _ in block)} about zero gives a lower-order term that "
        "the model lacks. "
        f"Add {missing} to the formula."
    )


def _polynomials(layout: Layout) -> Iterator[tuple[str, tuple[Basis, list[str]]]]:
    """Each polynomial factor's basis, and the code of its variables."""
    for code, factor in layout.factors.items():
        call = factor.expression.syntax.root
        if isinstance(factor, Expansion) and factor.basis.polynomial and isinstance(call, ast.Call):
            bound = factor.basis.bind(
                call.args, {str(item.arg): item.value for item in call.keywords}
            )
            yield code, (factor.basis, list(map(ast.unparse, factor.basis.variables(bound))))
        elif any(
            isinstance(state, Basis) and state.polynomial
            for state in factor.expression.learnt.values()
        ):
            raise ValueError(
                f"{code} changes the columns of poly, so they are not plain powers. "
                "Use poly as a whole term."
            )


def _positions(layout: Layout) -> list[Ints]:
    """Of each block's columns, with an axis for each of its factors."""
    shapes = [layout.shape(block) for block in layout.blocks]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    return [
        np.arange(end - math.prod(s), end).reshape(s, order="F")
        for s, end in zip(shapes, ends, strict=True)
    ]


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
    margin = _margin(layout, _positions(layout), block, code)
    if margin is None:
        return False
    for columns, constant in zip(by_degree, constants, strict=True):
        step[np.ix_(margin[0], columns)] += np.where(margin[1] != 0, margin[1] * constant, 0)
    return True


def _margin(
    layout: Layout, positions: list[Ints], block: Block, code: str
) -> tuple[Ints, Floats] | None:
    """Columns, and the loadings with which they add up to the block without its polynomial."""
    rest = [(name, matrix) for name, matrix in block if name != code]
    numeric = {name for name, matrix in rest if matrix is None}
    peers = [
        (other, columns)
        for other, columns in zip(layout.blocks, positions, strict=True)
        if {name for name, matrix in other if matrix is None} == numeric
    ]
    # patsy gives the first of them whatever columns it needs to span the constant.
    sizes = {
        name: len(matrix)
        for name, matrix in [*rest, *(peers[0][0] if peers else [])]
        if matrix is not None
    }
    sizes |= {name: layout.shape([(name, None)])[0] for name in numeric}
    peers = [
        (other, columns) for other, columns in peers if all(name in sizes for name, _ in other)
    ]
    cells = np.array(combinations([range(size) for size in sizes.values()]), dtype=int)
    values = {
        name: np.eye(sizes[name])[cell] if name in numeric else cell
        for name, cell in zip(sizes, cells.T, strict=True)
    }
    if peers:
        wanted = block_columns(rest, values, len(cells))
        available = np.hstack([block_columns(other, values, len(cells)) for other, _ in peers])
        loadings = np.linalg.lstsq(available, wanted, rcond=None)[0]
        if np.allclose(available @ loadings, wanted):
            others = np.concatenate([columns.ravel(order="F") for _, columns in peers])
            return others, np.where(np.abs(loadings) > 1e-10, loadings, 0)
    return None


def _power_name(variable: str, center: Any, power: int) -> str:
    base = (
        variable
        if variable.isidentifier() or (variable.endswith(")") and " " not in variable)
        else f"({variable})"
    )
    if center == 0:
        return variable if power == 1 else f"I({base} ** {power})"
    shifted = (
        f"{base} + {-center}" if isinstance(center, Real) and center < 0 else f"{base} - {center}"
    )
    return f"I({shifted})" if power == 1 else f"I(({shifted}) ** {power})"
