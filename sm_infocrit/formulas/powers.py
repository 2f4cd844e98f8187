"""The change of basis from a design's `poly` columns to plain powers."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from ..numerics.arrays import Floats, Ints
from .coding import combinations
from .factor import Factor
from .layout import Block, Layout, block_columns
from .polynomial import Poly


def to_powers(layout: Layout, center: Any) -> tuple[Floats, list[str], list[int]]:
    """The matrix that restates the coefficients, their new names, and the positions of the polynomial columns."""
    polynomials = {code: found for code, factor in layout.factors.items() if (found := _polynomial(factor))}
    variables = [variable for _, variable in polynomials.values()]
    unknown = set(center) - set(variables) if isinstance(center, Mapping) else set()
    if unknown or (not polynomials and center != 0):
        raise ValueError(f"center applies to the variables of poly terms, and this fit has {variables or 'none'}.")
    names, change = list(layout.column_names), np.eye(len(layout.column_names))
    ends = np.cumsum([math.prod(layout.shape(block)) for block in layout.blocks])
    positions = [
        np.arange(end - math.prod(layout.shape(block)), end).reshape(layout.shape(block), order="F")
        for block, end in zip(layout.blocks, ends, strict=True)
    ]
    restated = []
    for code, (transform, variable) in polynomials.items():
        shift = center.get(variable, 0) if isinstance(center, Mapping) else center
        powers, step = transform.powers(shift), np.eye(len(names))
        for block, columns in zip(layout.blocks, positions, strict=True):
            codes = [name for name, _ in block]
            if code not in codes or not columns.size:
                continue
            by_degree = np.moveaxis(columns, codes.index(code), 0).reshape(transform.degree, -1, order="F")
            for same_partner in by_degree.T:
                step[np.ix_(same_partner, same_partner)] = powers[1:]
            if powers[0].any():
                others, loadings = _margin(layout, positions, block, code)
                for degree, own in enumerate(by_degree):
                    step[np.ix_(others, own)] += loadings * powers[0, degree]
            for degree, own in enumerate(by_degree):
                old = code if transform.degree == 1 else f"{code}[{degree}]"
                for column in own:
                    names[column] = names[column].replace(old, _power_name(variable, shift, degree + 1), 1)
            restated += columns.ravel().tolist()
        change = step @ change
    return change, names, restated


def _polynomial(factor: Factor) -> tuple[Poly, str] | None:
    """The transform and the code of its x, if the factor is a call of `poly`."""
    transforms, call = list(factor.transforms.values()), factor.uses.call
    if not any(isinstance(transform, Poly) for transform in transforms):
        return None
    if (
        call is None
        or not hasattr(factor.names.get(call.function), "__patsy_stateful_transform__")
        or not isinstance(transforms[0], Poly)
    ):
        raise ValueError(
            f"{factor.code} changes the columns of poly, so they are not plain powers. Use poly as a whole term."
        )
    return transforms[0], call.bind("x", "degree", "raw")["x"]


def _margin(layout: Layout, positions: list[Ints], block: Block, code: str) -> tuple[Ints, Floats]:
    """Columns of the design, and the loadings with which they add up to the block without its polynomial."""
    rest = [(name, matrix) for name, matrix in block if name != code]
    numeric = {name for name, matrix in rest if matrix is None}
    peers = [
        (other, columns)
        for other, columns in zip(layout.blocks, positions, strict=True)
        if {name for name, matrix in other if matrix is None} == numeric
    ]
    # patsy gives the first of them whatever columns it needs to span the constant.
    sizes = {name: len(matrix) for name, matrix in [*rest, *(peers[0][0] if peers else [])] if matrix is not None}
    sizes |= {name: layout.widths[name] for name in numeric}
    peers = [(other, columns) for other, columns in peers if all(name in sizes for name, _ in other)]
    cells = np.array(combinations([range(size) for size in sizes.values()]), dtype=int)
    values = {
        name: np.eye(sizes[name])[cell] if name in numeric else cell for name, cell in zip(sizes, cells.T, strict=True)
    }
    if peers:
        wanted = block_columns(rest, values, len(cells))
        available = np.hstack([block_columns(other, values, len(cells)) for other, _ in peers])
        loadings = np.linalg.lstsq(available, wanted, rcond=None)[0]
        if np.allclose(available @ loadings, wanted):
            others = np.concatenate([columns.ravel(order="F") for _, columns in peers])
            return others, np.where(np.abs(loadings) > 1e-10, loadings, 0)
    missing = ":".join(name for name, _ in rest) or "an intercept"
    raise ValueError(
        f"Restating {':'.join(name for name, _ in block)} as powers gives a lower-order term that the model lacks. "
        f"Add {missing} to the formula."
    )


def _power_name(variable: str, center: Any, power: int) -> str:
    base = variable if variable.isidentifier() or (variable.endswith(")") and " " not in variable) else f"({variable})"
    if center == 0:
        return variable if power == 1 else f"I({base} ** {power})"
    shifted = f"{base} + {-center}" if isinstance(center, Real) and center < 0 else f"{base} - {center}"
    return f"I({shifted})" if power == 1 else f"I(({shifted}) ** {power})"
