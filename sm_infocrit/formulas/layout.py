"""One model's factors and their coding as plain values, to and from patsy's designs."""

import ast
import math
import re
import warnings
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import patsy

from ..data.variables import Variables
from ..internals import spline_of
from ..numerics.arrays import Floats
from ..terms.basis import Basis, Transform, expand
from ..terms.bs import BSplines
from .designs import Columned
from .encoding import Encoding
from .expression import Expression
from .factor import Expansion, Factor, Levels, Numbers
from .new_rows import new_variables, read_new
from .patsy_transforms import adopted
from .syntax import Term

# A block of columns: each factor's code, with its contrast matrix if it is categorical.
Block = list[tuple[str, Floats | None]]


@dataclass(frozen=True)
class Layout:
    factors: dict[str, Factor]
    terms: list[tuple[Term, list[Block]]]
    suffixes: dict[tuple[str, int], list[str]]  # by factor and number of contrasts
    column_names: list[str]
    fitted: Variables | None  # the data of the fit, where it is known

    @classmethod
    def of_model(cls, encoding: Encoding, model: Columned) -> "Layout":
        factors = {code: encoding.factor(code) for term in model.coding for code in term}
        pairs = {
            pair for subterms in model.coding.values() for subterm in subterms for pair in subterm
        }
        contrasts = {
            (code, full): f.coding(bool(full))
            for code, full in pairs
            if isinstance(f := factors[code], Levels)
        }
        matrices = {pair: contrast.matrix for pair, contrast in contrasts.items()}
        terms = [
            (t, [[(pair[0], matrices.get(pair)) for pair in s] for s in subs])
            for t, subs in model.coding.items()
        ]
        suffixes = {
            (code, c.matrix.shape[1]): c.column_suffixes for (code, _), c in contrasts.items()
        }
        return cls(factors, terms, suffixes, model.names(encoding), encoding.dataset.variables)

    @classmethod
    def of_design(cls, design: patsy.DesignInfo, frame: Any = None) -> "Layout":
        """Read a design, whether ours or one that `smf.ols` made from `frame`."""
        ours = [factor for factor in design.factor_infos if isinstance(factor, _PatsyFactor)]
        fitted = (
            ours[0].fitted
            if ours
            else variables_of(frame, [factor.name() for factor in design.factor_infos])
        )
        subterms = [subterm for subterms in design.term_codings.values() for subterm in subterms]
        contrasts = [
            (f.name(), c) for subterm in subterms for f, c in subterm.contrast_matrices.items()
        ]
        return cls(
            {
                f.name(): f.factor if ours else _from_patsy(info, fitted)
                for f, info in design.factor_infos.items()
            },
            [
                (tuple(f.name() for f in term.factors), list(map(_block, s)))
                for term, s in design.term_codings.items()
            ],
            {
                (code, contrast.matrix.shape[1]): contrast.column_suffixes
                for code, contrast in contrasts
            },
            design.column_names,
            fitted,
        )

    def design_info(self) -> patsy.DesignInfo:
        adapters = {
            code: _PatsyFactor(factor, self.fitted) for code, factor in self.factors.items()
        }
        infos = {
            adapters[code]: patsy.FactorInfo(
                adapters[code], "categorical", {}, categories=factor.levels.tolist()
            )
            if isinstance(factor, Levels)
            else patsy.FactorInfo(
                adapters[code], "numerical", {}, num_columns=self.shape([(code, None)])[0]
            )
            for code, factor in self.factors.items()
        }

        def subterm(block: Block) -> patsy.SubtermInfo:
            coded = {code: matrix for code, matrix in block if matrix is not None}
            contrasts = {
                adapters[c]: patsy.ContrastMatrix(m, self.suffixes[c, m.shape[1]])
                for c, m in coded.items()
            }
            return patsy.SubtermInfo(
                [adapters[code] for code, _ in block], contrasts, math.prod(self.shape(block))
            )

        codings = (
            (patsy.Term(map(adapters.get, term)), list(map(subterm, blocks)))
            for term, blocks in self.terms
        )
        return patsy.DesignInfo(self.column_names, infos, OrderedDict(codings))

    @property
    def blocks(self) -> list[Block]:
        return [block for _, blocks in self.terms for block in blocks]

    def shape(self, block: Block) -> list[int]:
        return [self.factors[code].width if m is None else m.shape[1] for code, m in block]  # type: ignore[attr-defined]

    def matrix(self, values: Mapping[str, Any], n_rows: int) -> Floats:
        """The design for each factor's values; NaN in a row where one is missing."""
        columns = {code: whole_value(factor, values[code]) for code, factor in self.factors.items()}
        matrix = np.hstack(
            [
                np.empty((n_rows, 0)),
                *(block_columns(block, columns, n_rows) for block in self.blocks),
            ]
        )
        for code, factor in self.factors.items():
            matrix[factor.missing(values[code])] = np.nan
        return matrix


def whole_value(factor: Factor, values: Any) -> Any:
    return expand(factor.basis, values) if isinstance(factor, Expansion) else values


def block_columns(block: Block, values: Mapping[str, Any], n_rows: int) -> Floats:
    """A block's columns from each factor's values: a matrix if numeric, else the codes of the levels."""
    columns = np.ones((n_rows, 1))
    for code, matrix in block:
        part = values[code] if matrix is None else matrix[values[code]]
        columns = (part[:, :, None] * columns[:, None, :]).reshape(
            n_rows, part.shape[1] * columns.shape[1]
        )
    return columns


class _PatsyFactor(patsy.EvalFactor):
    """How patsy calls one of our factors, for `predict`."""

    def __init__(self, factor: Factor, fitted: Variables | None) -> None:
        self.code, self.origin, self.factor, self.fitted = factor.code, None, factor, fitted

    def eval(self, memorize_state: Any, data: Any) -> Any:
        factor = self.factor
        variables = new_variables(data, factor.expression.column_names())
        values = read_new(factor, self.fitted, variables)
        if isinstance(factor, Levels):
            if factor.missing(values).any():
                for sentence in factor.describe_new_levels(variables):
                    warnings.warn(sentence, RuntimeWarning, stacklevel=2)
            return pd.Categorical.from_codes(
                values, pd.Index(factor.levels.tolist(), dtype=object, tupleize_cols=False)
            )
        return whole_value(factor, values)


def variables_of(frame: Any, codes: list[str]) -> Variables | None:
    """A copy of the columns of a fit's frame that its factors name."""
    if not isinstance(frame, pd.DataFrame):
        return None
    return new_variables(
        frame, [name for code in codes for name in Expression(code, {}).column_names()]
    )


def _block(subterm: patsy.SubtermInfo) -> Block:
    contrasts = subterm.contrast_matrices
    return [
        (factor.name(), contrasts[factor].matrix if factor in contrasts else None)
        for factor in subterm.factors
    ]


def _from_patsy(info: patsy.FactorInfo, fitted: Variables | None) -> Factor:
    code, namespace = info.factor.name(), info.state["eval_env"].namespace
    syntax = Expression(code, {}).syntax
    names = {
        name: namespace[name] for name in (*syntax.values, *syntax.functions) if name in namespace
    }
    transforms = {
        key: t.basis if isinstance(t, Transform) else adopted(t)
        for key, t in info.state["transforms"].items()
    }
    return patsy_factor(code, names, transforms, info.num_columns, info.categories, (), fitted)


def patsy_factor(
    code: str,
    names: dict[str, Any],
    transforms: dict[str, Any],
    width: Any,
    levels: Any,
    unfitted: Any,
    fitted: Variables | None,
) -> Factor:
    """A factor from patsy's state, which numbers the transforms from left to right and has no summaries."""
    columns = fitted.columns if fitted else {}
    expression = Expression.of(code, Variables(columns, names, pd.RangeIndex(0)))
    syntax, learnt = expression.syntax, {}
    waiting = [
        (re.sub(r"^_patsy_stobj\d+__|__$", "", key), state) for key, state in transforms.items()
    ]
    for call in syntax.calls:
        if waiting and isinstance(call.func, ast.Name) and call.func.id == waiting[0][0]:
            learnt[syntax.texts[call]] = waiting.pop(0)[1]
    expression = replace(expression, learnt=learnt)
    if fitted and len(learnt) < len(syntax.calls):
        with (
            suppress(Exception),
            np.errstate(all="ignore"),
        ):  # the frame may have changed since the fit
            evaluation = expression.evaluation(fitted)
            evaluation.value(syntax.root)
            expression = replace(expression, learnt=evaluation.learnt)
    if levels is not None:
        return Levels(
            expression,
            *(pd.Index(list(own), dtype=object, tupleize_cols=False) for own in (levels, unfitted)),
        )
    whole = expression.learnt.get(syntax.texts.get(syntax.root, ""))
    if (spline := spline_of(getattr(whole, "inner", None))) and spline[0][-2] < spline[0][
        -1
    ]:  # else patsy's differs
        whole = BSplines(*spline, has_intercept=width == len(spline[0]) - 1 + spline[1])
    if isinstance(whole, Basis):
        inner = {
            text: state
            for text, state in expression.learnt.items()
            if text != syntax.texts[syntax.root]
        }
        return Expansion(replace(expression, learnt=inner), whole)
    return Numbers(expression, width)
