"""Formulas as text: their terms, and what each factor's Python code refers to."""

import ast
import keyword
import sys
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import patsy

from ..arguments import brief

Term = tuple[str, ...]  # the codes of its factors; none for the intercept
MAX_TERMS = 2000
_HANDLES_MISSING = {"fillna", "isna", "isnull", "isnan", "notna", "notnull", "isfinite", "nan_to_num"}


@dataclass(frozen=True)
class Model:
    response: str
    terms: tuple[Term, ...]

    @property
    def regressors(self) -> list[str]:
        return list(dict.fromkeys(code for term in self.terms for code in term))

    @property
    def formula(self) -> str:
        names = [":".join(term) for term in self.terms if term]
        return f"{self.response} ~ {' + '.join(names or ['1'] if () in self.terms else ['0', *names])}"


def checked_formula(formula: Any) -> str:
    if not isinstance(formula, str):
        raise TypeError(f"The formula must be a string such as 'y ~ x', not {brief(formula)}.")
    return formula


@lru_cache(maxsize=256)
def parse(formula: str) -> Model:
    if formula.count("+") > MAX_TERMS:
        raise ValueError(
            f"The formula has more than {MAX_TERMS:,} terms, which is the limit. Screen the columns first."
        )
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 3 * formula.count("+"))  # patsy recurses once for each term
    try:
        description = patsy.ModelDesc.from_formula(formula)
    except patsy.PatsyError as error:
        raise ValueError(f"The formula cannot be read: {error}") from None
    finally:
        sys.setrecursionlimit(limit)
    left = description.lhs_termlist
    if len(left) != 1 or len(left[0].factors) != 1:
        raise ValueError(
            f"The formula needs one response left of '~', as in 'y ~ x' or 'I(a + b) ~ x'; got {formula!r}."
        )
    terms = tuple(tuple(factor.code for factor in term.factors) for term in description.rhs_termlist)
    return Model(left[0].factors[0].code, terms)


@dataclass(frozen=True)
class Call:
    function: str
    positional: tuple[str, ...]
    keywords: tuple[tuple[str, str], ...]

    def bind(self, *parameters: str) -> dict[str, str]:
        """The code of each argument by name; empty if they do not fit the parameters."""
        bound = dict(zip(parameters, self.positional, strict=False)) | dict(self.keywords)
        fits = len(bound) == len(self.positional) + len(self.keywords) and bound.keys() <= set(parameters)
        return bound if fits else {}


@dataclass(frozen=True)
class References:
    """What the code of one factor uses."""

    values: tuple[str, ...] = ()  # names used other than by calling them
    functions: tuple[str, ...] = ()
    quoted: tuple[str, ...] = ()  # inside Q("...")
    members: tuple[tuple[str, str | None], ...] = ()  # (name, attribute or key) for each use of a value
    compared: tuple[str, ...] = ()  # in a comparison, which would turn a missing value into False
    computes: bool = False  # anything that could overflow an integer
    call: Call | None = None  # if the whole factor is a call of a bare name

    @property
    def variables(self) -> tuple[str, ...]:
        return self.values + self.quoted


@lru_cache(maxsize=4096)
def references(code: str) -> References:
    if code.isidentifier() and code.isascii() and not keyword.iskeyword(code):
        return References((code,), members=((code, None),))
    if code == ".":
        raise ValueError(
            "patsy has no '.' for all columns. Write them out: 'y ~ ' + ' + '.join(data.columns.drop('y'))."
        )
    try:
        root = ast.parse(code, mode="eval").body
    except SyntaxError:
        raise ValueError(
            f'{code!r} in the formula is not valid Python. If it is the name of a column, write Q("{code}").'
        ) from None
    nodes = list(ast.walk(root))
    callees = [node.func for node in nodes if isinstance(node, ast.Call)]
    functions = [callee.id for callee in callees if isinstance(callee, ast.Name)]
    called = {*functions, *(callee.attr for callee in callees if isinstance(callee, ast.Attribute))}
    names = [node for node in nodes if isinstance(node, ast.Name) and node not in callees]
    keys: dict[ast.AST, Any] = {node.value: node.attr for node in nodes if isinstance(node, ast.Attribute)}
    keys |= {
        n.value: n.slice.value for n in nodes if isinstance(n, ast.Subscript) and isinstance(n.slice, ast.Constant)
    }
    comparisons = [] if called & _HANDLES_MISSING else [node for node in nodes if isinstance(node, ast.Compare)]
    call = None
    if isinstance(root, ast.Call) and isinstance(root.func, ast.Name):
        keywords = tuple((str(item.arg), ast.unparse(item.value)) for item in root.keywords)
        call = Call(root.func.id, tuple(map(ast.unparse, root.args)), keywords)
    return References(
        values=tuple(dict.fromkeys(node.id for node in sorted(names, key=lambda node: node.col_offset))),
        functions=tuple(dict.fromkeys(functions)),
        quoted=tuple(dict.fromkeys(name for node in nodes if (name := _quoted(node)))),
        members=tuple((node.id, keys.get(node)) for node in names),
        compared=tuple(dict.fromkeys(name for comparison in comparisons for name in _operands(comparison))),
        computes=bool(called - {"C", "Q", "I", "poly", "lags"}) or any(isinstance(node, ast.BinOp) for node in nodes),
        call=call,
    )


def _quoted(node: ast.AST) -> str | None:
    match node:
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
            return name
    return None


def _operands(node: ast.AST) -> list[str]:
    """The names that reach an expression through operators alone."""
    if isinstance(node, ast.Name):
        return [node.id]
    if isinstance(node, ast.Compare | ast.BinOp | ast.UnaryOp):
        return [name for child in ast.iter_child_nodes(node) for name in _operands(child)]
    return [name] if (name := _quoted(node)) else []
