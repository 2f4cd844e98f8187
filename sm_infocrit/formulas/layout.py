"""A patsy design as plain values, from which an equal design is built."""

import math
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import numpy as np
import patsy

from ..numerics.arrays import Floats
from .factor import Factor
from .syntax import Term

# A block of columns: each factor's code, with its contrast matrix if it is categorical.
Block = list[tuple[str, Floats | None]]


@dataclass(frozen=True)
class Layout:
    factors: dict[str, Factor]
    widths: dict[str, int]  # of the numeric factors
    terms: list[tuple[Term, list[Block]]]
    suffixes: dict[tuple[str, int], list[str]]  # by factor and number of contrasts
    column_names: list[str]

    @classmethod
    def of(cls, design: patsy.DesignInfo) -> "Layout":
        """Read a design, whether ours or one that `smf.ols` made."""
        infos = design.factor_infos.values()
        subterms = [subterm for subterms in design.term_codings.values() for subterm in subterms]
        contrasts = [(f.name(), c) for subterm in subterms for f, c in subterm.contrast_matrices.items()]
        return cls(
            {info.factor.name(): _adopted(info) for info in infos},
            {info.factor.name(): info.num_columns for info in infos if info.type == "numerical"},
            [(tuple(f.name() for f in term.factors), list(map(_block, s))) for term, s in design.term_codings.items()],
            {(code, contrast.matrix.shape[1]): contrast.column_suffixes for code, contrast in contrasts},
            design.column_names,
        )

    def design_info(self) -> patsy.DesignInfo:
        infos = {
            factor: patsy.FactorInfo(factor, "numerical", {}, num_columns=self.widths[code])
            if factor.levels is None
            else patsy.FactorInfo(factor, "categorical", {}, categories=factor.levels)
            for code, factor in self.factors.items()
        }
        codings = OrderedDict(
            (patsy.Term([self.factors[code] for code in term]), list(map(self._subterm, blocks)))
            for term, blocks in self.terms
        )
        return patsy.DesignInfo(self.column_names, infos, codings)

    @property
    def blocks(self) -> list[Block]:
        return [block for _, blocks in self.terms for block in blocks]

    def shape(self, block: Block) -> list[int]:
        return [self.widths[code] if matrix is None else matrix.shape[1] for code, matrix in block]

    def _subterm(self, block: Block) -> patsy.SubtermInfo:
        contrasts = {
            self.factors[code]: patsy.ContrastMatrix(matrix, self.suffixes[code, matrix.shape[1]])
            for code, matrix in block
            if matrix is not None
        }
        return patsy.SubtermInfo([self.factors[code] for code, _ in block], contrasts, math.prod(self.shape(block)))


def block_columns(block: Block, values: dict[str, Any], n_rows: int) -> Floats:
    """A block's columns from each factor's values: a matrix if numeric, else the codes of the levels."""
    columns = np.ones((n_rows, 1))
    for code, matrix in block:
        part = values[code] if matrix is None else matrix[values[code]]
        columns = (part[:, :, None] * columns[:, None, :]).reshape(n_rows, -1)
    return columns


def _block(subterm: patsy.SubtermInfo) -> Block:
    contrasts = subterm.contrast_matrices
    return [(factor.name(), contrasts[factor].matrix if factor in contrasts else None) for factor in subterm.factors]


def _adopted(info: patsy.FactorInfo) -> Factor:
    if isinstance(info.factor, Factor):
        return info.factor
    factor, namespace = Factor(info.factor.name()), info.state["eval_env"].namespace
    factor.names = {
        name: namespace[name] for name in (*factor.uses.values, *factor.uses.functions) if name in namespace
    }
    factor.transforms, factor.eval_code, factor.levels = (
        info.state["transforms"],
        info.state["eval_code"],
        info.categories,
    )
    return factor
