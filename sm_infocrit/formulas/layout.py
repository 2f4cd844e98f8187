"""One model's design as plain values, to and from patsy's `DesignInfo`.

A search builds its columns without patsy. A statsmodels result needs a `DesignInfo` to predict, a
user's own fit brings one, and none can be pickled. `Layout` is the form that all three share.
"""

import ast
import math
import re
import warnings
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import patsy

from ..data.variables import Variables
from ..internals import spline_of
from ..linalg.arrays import Floats
from .columns import ModelColumns
from .encoding import Encoding
from .expression import Expression, passing_missing
from .factor import Expansion, Factor, Levels, Numbers, new_variables, object_index, read_new
from .syntax import Term
from .terms.basis import Basis, Transform, expand
from .terms.bs import BSplines

# A block of columns: each factor's code, with its contrast matrix if it is categorical.
Block = list[tuple[str, Floats | None]]


@dataclass(frozen=True)
class Layout:
    """How the columns of a design are made from its factors."""

    factors: dict[str, Factor]
    terms: list[tuple[Term, list[Block]]]
    suffixes: dict[tuple[str, int], list[str]]  # by factor and number of contrasts
    column_names: list[str]
    fitted: Variables | None  # the data of the fit, where it is known

    @classmethod
    def of_model(cls, encoding: Encoding, model: ModelColumns) -> "Layout":
        factors = {code: encoding.factor(code) for term in model.coding for code in term}
        suffixes = {}

        @cache
        def contrast_matrix(code: str, is_full: bool | None) -> Floats | None:
            factor = factors[code]
            if not isinstance(factor, Levels):
                return None
            contrast = factor.coding(bool(is_full))
            suffixes[code, contrast.matrix.shape[1]] = contrast.column_suffixes
            return np.asarray(contrast.matrix)

        terms = []
        for term, subterms in model.coding.items():
            blocks = [
                [(code, contrast_matrix(code, is_full)) for code, is_full in subterm]
                for subterm in subterms
            ]
            terms.append((term, blocks))
        return cls(factors, terms, suffixes, model.names(encoding), encoding.dataset.variables)

    @classmethod
    def of_design(cls, design: patsy.DesignInfo, frame: Any = None) -> "Layout":
        """Read a design, whether ours or one that `smf.ols` made from `frame`."""
        infos = design.factor_infos
        ours = [adapter for adapter in infos if isinstance(adapter, _PatsyFactor)]
        if ours:
            fitted = ours[0].fitted
            factors = {adapter.name(): adapter.factor for adapter in ours}
        else:
            fitted = variables_of(frame, [factor.name() for factor in infos])
            factors = {factor.name(): _from_patsy(info, fitted) for factor, info in infos.items()}

        terms = []
        suffixes = {}
        for term, subterms in design.term_codings.items():
            codes = tuple(factor.name() for factor in term.factors)
            terms.append((codes, [_block(subterm) for subterm in subterms]))
            for subterm in subterms:
                for factor, contrast in subterm.contrast_matrices.items():
                    suffixes[factor.name(), contrast.matrix.shape[1]] = contrast.column_suffixes
        return cls(factors, terms, suffixes, design.column_names, fitted)

    def design_info(self) -> patsy.DesignInfo:
        """The design as patsy holds it, with which statsmodels predicts."""
        adapters = {}
        infos = {}
        for code, factor in self.factors.items():
            adapter = _PatsyFactor(factor, self.fitted)
            adapters[code] = adapter
            if isinstance(factor, Levels):
                levels = factor.levels.tolist()
                infos[adapter] = patsy.FactorInfo(adapter, "categorical", {}, categories=levels)
            else:
                width = self._width(code, None)
                infos[adapter] = patsy.FactorInfo(adapter, "numerical", {}, num_columns=width)

        codings = OrderedDict()
        for term, blocks in self.terms:
            patsy_term = patsy.Term([adapters[code] for code in term])
            codings[patsy_term] = [self._subterm_info(block, adapters) for block in blocks]
        return patsy.DesignInfo(self.column_names, infos, codings)

    @property
    def blocks(self) -> list[Block]:
        return [block for _, blocks in self.terms for block in blocks]

    def shape(self, block: Block) -> list[int]:
        """The number of columns of each of a block's factors."""
        return [self._width(code, contrasts) for code, contrasts in block]

    @property
    def variable_names(self) -> list[Any]:
        """The names that its factors may look up in the data."""
        return [
            name for factor in self.factors.values() for name in factor.expression.column_names()
        ]

    def read(self, new: Variables, warns: bool = False) -> Floats:
        """The design of every row of new data. If it `warns`, that is of new levels."""
        values = {code: read_new(factor, self.fitted, new) for code, factor in self.factors.items()}
        for code, factor in self.factors.items():
            if warns and isinstance(factor, Levels):
                _warn_of_new_levels(factor, values[code], new)
        return self.matrix(values, len(new))

    def matrix(self, values: Mapping[str, Any], n_rows: int) -> Floats:
        """The design for each factor's values; NaN in a row where one is missing."""
        matrix = blocks_matrix(self.blocks, self.factors, values, n_rows)
        for code, factor in self.factors.items():
            matrix[factor.missing(values[code])] = np.nan
        return matrix

    def _width(self, code: str, contrasts: Floats | None) -> int:
        if contrasts is not None:
            return int(contrasts.shape[1])
        factor = self.factors[code]
        assert isinstance(factor, Numbers | Expansion)
        return factor.width

    def _subterm_info(self, block: Block, adapters: Mapping[str, Any]) -> patsy.SubtermInfo:
        contrasts = {}
        for code, matrix in block:
            if matrix is not None:
                suffixes = self.suffixes[code, matrix.shape[1]]
                contrasts[adapters[code]] = patsy.ContrastMatrix(matrix, suffixes)
        factors = [adapters[code] for code, _ in block]
        return patsy.SubtermInfo(factors, contrasts, math.prod(self.shape(block)))


def whole_value(factor: Factor, values: Any) -> Any:
    """A factor's values as patsy would have them: for a term, its columns and not its inputs."""
    return expand(factor.basis, values) if isinstance(factor, Expansion) else values


def blocks_matrix(
    blocks: list[Block], factors: Mapping[str, Factor], values: Mapping[str, Any], n_rows: int
) -> Floats:
    """The columns of some blocks side by side, from each factor's values."""
    codes = {code for block in blocks for code, _ in block}
    whole = {code: whole_value(factors[code], values[code]) for code in codes}
    parts = [block_columns(block, whole, n_rows) for block in blocks]
    return np.hstack([np.empty((n_rows, 0)), *parts])


def block_columns(block: Block, values: Mapping[str, Any], n_rows: int) -> Floats:
    """A block's columns from each factor's values: a matrix, or the codes of its levels."""
    columns = np.ones((n_rows, 1))
    for code, contrasts in block:
        part = values[code]
        if contrasts is not None:
            part = contrasts[part]
        products = part[:, :, None] * columns[:, None, :]  # the first factor varies fastest
        columns = products.reshape(n_rows, part.shape[1] * columns.shape[1])
    return columns


class _PatsyFactor(patsy.EvalFactor):
    """How patsy calls one of our factors, for `predict`."""

    def __init__(self, factor: Factor, fitted: Variables | None) -> None:
        self.code = factor.code
        self.origin = None
        self.factor = factor
        self.fitted = fitted

    def eval(self, memorize_state: Any, data: Any) -> Any:
        factor = self.factor
        variables = new_variables(data, factor.expression.column_names())
        values = read_new(factor, self.fitted, variables)
        if not isinstance(factor, Levels):
            return whole_value(factor, values)
        _warn_of_new_levels(factor, values, variables)
        return pd.Categorical.from_codes(values, object_index(factor.levels.tolist()))


def _warn_of_new_levels(factor: Levels, values: Any, variables: Variables) -> None:
    if factor.missing(values).any():
        for sentence in factor.describe_new_levels(variables):
            warnings.warn(sentence, RuntimeWarning, stacklevel=4)


def variables_of(frame: Any, codes: list[str]) -> Variables | None:
    """A copy of the columns of a fit's frame that its factors name."""
    if not isinstance(frame, pd.DataFrame):
        return None
    names = [name for code in codes for name in Expression(code, {}).column_names()]
    return new_variables(frame, names)


def _block(subterm: patsy.SubtermInfo) -> Block:
    matrices = {factor: contrast.matrix for factor, contrast in subterm.contrast_matrices.items()}
    return [(factor.name(), matrices.get(factor)) for factor in subterm.factors]


def _from_patsy(info: patsy.FactorInfo, fitted: Variables | None) -> Factor:
    code = info.factor.name()
    namespace = info.state["eval_env"].namespace
    syntax = Expression(code, {}).syntax
    names = {
        name: namespace[name] for name in (*syntax.values, *syntax.functions) if name in namespace
    }
    transforms = {}
    for key, transform in info.state["transforms"].items():
        if isinstance(transform, Transform):
            transforms[key] = transform.basis
        else:
            transforms[key] = passing_missing(transform)
    return factor_from_patsy(code, names, transforms, info.num_columns, info.categories, fitted)


def factor_from_patsy(
    code: str,
    names: dict[str, Any],
    transforms: dict[str, Any],
    width: Any,
    levels: Any,
    fitted: Variables | None,
) -> Factor:
    """A factor from patsy's state. `levels` is None if it is numeric."""
    expression = _patsy_expression(code, names, transforms, fitted)
    if levels is not None:
        return Levels(expression, object_index(levels))

    syntax = expression.syntax
    outermost = syntax.texts.get(syntax.root, "")
    basis = _as_basis(expression.learnt.get(outermost), width)
    if basis is None:
        return Numbers(expression, width)
    inner = {text: state for text, state in expression.learnt.items() if text != outermost}
    return Expansion(replace(expression, learnt=inner), basis)


def _patsy_expression(
    code: str, names: dict[str, Any], transforms: dict[str, Any], fitted: Variables | None
) -> Expression:
    """A factor of patsy's as an expression, with the states of its transforms."""
    columns = fitted.columns if fitted else {}
    expression = Expression.of(code, Variables(columns, names, pd.RangeIndex(0)))
    syntax = expression.syntax
    waiting = list(transforms)
    learnt = {}
    for call in syntax.calls:
        if waiting and isinstance(call.func, ast.Name):
            function = re.sub(r"^_patsy_stobj\d+__|__$", "", waiting[0])
            if call.func.id == function:
                learnt[syntax.texts[call]] = transforms[waiting.pop(0)]
    expression = replace(expression, learnt=learnt)

    # patsy keeps no summaries such as x.mean(), so they are learnt from the frame. That can fail in
    # any way, as the frame may have changed since the fit.
    if fitted and len(learnt) < len(syntax.calls):
        with suppress(Exception), np.errstate(all="ignore"):
            evaluation = expression.evaluation(fitted)
            evaluation.value(syntax.root)
            expression = replace(expression, learnt=evaluation.learnt)
    return expression


def _as_basis(state: Any, width: int) -> Basis | None:
    """A transform's state as one of our bases, if it is one or is patsy's own `bs`."""
    if isinstance(state, Basis):
        return state
    spline = spline_of(getattr(state, "inner", None))
    if spline is None:
        return None
    knots, degree = spline
    if knots[-2] >= knots[-1]:  # with a knot on the upper boundary, patsy's columns are not ours
        return None
    return BSplines(knots, degree, has_intercept=width == len(knots) - 1 + degree)
