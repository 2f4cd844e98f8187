"""Evaluating the Python code of one factor.

The code is walked node by node, and not handed to `eval`, for three reasons. Transforms such as
`center(x)` and summaries such as `x.mean()` keep what they learnt at the fit. A comparison with a
missing value is missing, as in R. And arithmetic on integers does not overflow.
"""

import ast
import builtins
import operator
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from numbers import Number
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import patsy

from ..data.timeline import LagOrder, is_dated
from ..data.values import as_column, as_numbers, clean, not_numeric, refuse_infinite
from ..data.variables import Variables, has_rows, take
from ..internals import transform_class
from ..linalg.arrays import Bools
from ..parallel import ignoring
from .syntax import CACHED_CODES, Code, called_name, read_code
from .terms import basis_of
from .terms.basis import Basis, learn_whole

_STATISTICS = ["mean", "std", "var", "median", "min", "max", "sum", "quantile", "percentile"]
SUMMARIES = {*_STATISTICS, "amin", "amax", "average", "ptp", "count", "mode"}
SUMMARIES |= {f"nan{name}" for name in _STATISTICS}

# pandas' methods that read earlier rows.
_WINDOWS = {"rolling", "ewm", "expanding"}
SHIFTS = {"shift", "diff", "pct_change", *_WINDOWS}

# Besides operators, NumPy's ufuncs and transforms, these are known to work row by row.
_PATSY_FUNCTIONS = (patsy.builtins.I, patsy.builtins.C, patsy.builtins.Q)
_ROW_FUNCTIONS = (*_PATSY_FUNCTIONS, abs, np.where, np.select, np.clip, np.round)
_ROW_METHODS = {"abs", "clip", "round", "astype", "between", "isna", "notna"}
_TEXT_METHODS = {"lower", "upper", "strip", "len", "contains", "startswith", "endswith"}
# Attributes that describe a column, and not each of its rows.
_COLUMN_ATTRIBUTES = {"size", "shape", "codes"}

# Tests that have an answer for a missing value.
_TESTS_OF_MISSING = {"isna", "isnull", "isnan", "isnat", "notna", "notnull", "isfinite", "isinf"}
_ANSWERS_FOR_MISSING = {*_TESTS_OF_MISSING, "duplicated", "map", "fillna"}

_LARGEST_EXACT_FLOAT = 2**53
_NEAR_OVERFLOW = 2.0**62  # half the largest 64-bit integer, which leaves room for rounding
_SAME_BUT_FOR_ROUNDING = 1e-9

_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}
_COMPARISONS = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_UNARY: dict[type, Any] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
}


@dataclass(frozen=True)
class Expression:
    """A factor's code, with all that it needs besides the data."""

    code: str
    names: dict[str, Any]  # the caller's functions and variables that it uses
    # By the text of each call: the state of a transform, or the value of a summary.
    learnt: dict[str, Any] = field(default_factory=dict)
    # The timeline's units and times, if the code calls lags.
    lag_orders: Mapping[str | None, LagOrder] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        code: str,
        variables: Variables,
        lag_orders: Mapping[str | None, LagOrder] | None = None,
    ) -> "Expression":
        syntax = read_code(code)
        # A column hides the caller's variable of the same name.
        unhidden = [name for name in syntax.values if name not in variables.columns]
        names = {}
        for name in (*syntax.functions, *unhidden):
            if name in variables.names:
                names[name] = variables.names[name]
        expression = cls(code, names)
        if not lag_orders or not expression.ordered_calls():
            return expression

        expression = replace(expression, lag_orders=lag_orders)
        for name in expression._ordering_names():
            if name not in variables.columns:
                expression.names[name] = variables.names[name]
        return expression

    @property
    def syntax(self) -> Code:
        return read_code(self.code)

    def evaluation(
        self,
        variables: Variables,
        rows: Bools | None = None,
        known: Mapping[str, Any] | None = None,
    ) -> "Evaluation":
        return Evaluation(self, variables, rows, dict(self.learnt), known or {})

    def column_names(self) -> list[Any]:
        """The names that it may look up in the data."""
        # In Q(name), a variable holds the name of the column.
        indirect = [value for value in self.names.values() if isinstance(value, str)]
        return [*self.syntax.variables, *indirect, *self._ordering_names()]

    # Calls of terms.

    def basis_of(self, node: ast.AST) -> type[Basis] | None:
        """The kind of term that a node calls, if it calls one."""
        match node:
            case ast.Call(func=ast.Name(id=name)):
                return basis_of(self.names.get(name))
        return None

    def argument_nodes(self, call: ast.Call) -> dict[str, Any]:
        """For a call of a term: the syntax of each argument, by name."""
        basis = self.basis_of(call)
        assert basis
        return basis.bind(call.args, {item.arg: item.value for item in call.keywords if item.arg})

    def size_and_rest(self, basis: type[Basis]) -> tuple[ast.AST, str]:
        """For a call of a term: its size argument, and the text of the others."""
        return _size_and_rest(self.code, basis)

    # Code that reads earlier rows.

    def looks_back(self) -> bool:
        """Whether it calls lags or one of pandas' shifts."""
        return any(map(self._reads_earlier_rows, self.syntax.calls))

    def ordered_calls(self) -> list[ast.Call]:
        """Its calls of lags."""
        return [call for call in self.syntax.calls if self._is_lags(call)]

    def lag_order(self, call: ast.Call) -> LagOrder:
        """The units and times that a call of lags takes from the timeline, as it names none."""
        nodes = self.argument_nodes(call)
        time_code = ast.unparse(nodes["time"]) if "time" in nodes else None
        order = self.lag_orders.get(time_code, LagOrder())
        return replace(order, unit_names=()) if "by" in nodes else order

    def depends_on_first_row(self) -> bool:
        """Whether a shift gives values where it lacks earlier rows, so that the start matters."""
        for call in self.syntax.calls:
            name = called_name(call)
            if name in ("ewm", "expanding"):
                return True
            keywords = {item.arg for item in call.keywords}
            if name in SHIFTS and keywords & {"min_periods", "fill_value"}:
                return True
            if name == "rolling" and not self._has_whole_window(call):
                return True
            if name in _ANSWERS_FOR_MISSING and any(map(self._reads_earlier_rows, ast.walk(call))):
                return True
        return False

    def _has_whole_window(self, rolling: ast.Call) -> bool:
        """Whether its window is a number of rows. One such as "30D" may be partly filled."""
        windows = rolling.args + [item.value for item in rolling.keywords if item.arg == "window"]
        match windows:
            case [ast.Constant(value=int())]:
                return True
            case [ast.Name(id=name)]:
                return isinstance(self.names.get(name), int | np.integer)
        return False

    def _is_lags(self, node: ast.AST) -> bool:
        basis = self.basis_of(node)
        return basis is not None and basis.reads_earlier_rows

    def _reads_earlier_rows(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Call) and (called_name(node) in SHIFTS or self._is_lags(node))

    def _has_shift(self) -> bool:
        return any(called_name(call) in SHIFTS for call in self.syntax.calls)

    def _ordering_names(self) -> list[Any]:
        """The columns of units and times that its calls of lags take from the timeline."""
        names: list[Any] = []
        if not self.lag_orders:
            return names
        for call in self.ordered_calls():
            order = self.lag_order(call)
            names += order.unit_names
            if order.time_name is not None:
                names.append(order.time_name)
        return names

    # Which rows a value may depend on.

    def is_transparent(self) -> bool:
        """Whether a row's value is known to depend only on that row and on calls of lags."""
        return not self._has_shift() and not self.unknown_parts()

    def unknown_parts(self, node: ast.AST | None = None) -> list[ast.AST]:
        """The outermost pieces that use the data and are not known to go row by row or to shift."""
        if node is None:
            node = self.syntax.root
        if isinstance(node, ast.Name | ast.Constant) or self._is_learnt_summary(node):
            return []
        if isinstance(node, ast.Call) and self._is_lags(node):
            return self.unknown_parts(self.argument_nodes(node)["x"])
        if self._is_known(node):
            children = ast.iter_child_nodes(node)
            return [part for child in children for part in self.unknown_parts(child)]
        if self._may_use_data(node):
            return [node]
        return []

    def _is_learnt_summary(self, node: ast.AST) -> bool:
        if not isinstance(node, ast.Call):
            return False
        return called_name(node) in SUMMARIES and self.syntax.texts[node] in self.learnt

    def _is_known(self, node: ast.AST) -> bool:
        """Whether the node's own operation is known, whatever its operands are."""
        match node:
            case ast.Call(func=ast.Name(id=name)):
                return _is_row_function(self.names.get(name))
            case ast.Call(func=ast.Attribute(value=ast.Name(id=module), attr=name)) if isinstance(
                self.names.get(module), ModuleType
            ):
                return _is_row_function(getattr(self.names[module], name, None))
            case ast.Call(func=ast.Attribute(attr="isin" | "fillna"), args=[operand], keywords=[]):
                return not self._may_use_data(operand)
            case ast.Call(func=ast.Attribute(value=ast.Attribute(attr="str"), attr=name)):
                return name in _TEXT_METHODS
            case ast.Call(func=ast.Attribute(value=owner, attr=name)):
                is_of_window = isinstance(owner, ast.Call) and called_name(owner) in _WINDOWS
                return is_of_window or name in _ROW_METHODS or name in SHIFTS or name == "groupby"
            case ast.Attribute(attr=name):
                return name not in _COLUMN_ATTRIBUTES
            case ast.Subscript(value=ast.Call() as owner):
                return called_name(owner) == "groupby"  # it picks a column
            case ast.Call() | ast.Subscript() | ast.BinOp(op=ast.MatMult()):
                return False
        return True

    def _may_use_data(self, node: ast.AST) -> bool:
        callees = {call.func for call in self.syntax.calls}
        for part in ast.walk(node):
            if not isinstance(part, ast.Name):
                continue
            if part.id == "Q":
                return True
            is_constant = isinstance(self.names.get(part.id), ModuleType | Number | str)
            if part not in callees and not is_constant:
                return True
        return False


def _is_row_function(function: Any) -> bool:
    if isinstance(function, np.ufunc):
        return function.signature is None  # matmul has one
    return bool(transform_class(function)) or any(function is known for known in _ROW_FUNCTIONS)


@lru_cache(maxsize=CACHED_CODES)
def _size_and_rest(code: str, basis: type[Basis]) -> tuple[ast.AST, str]:
    call = read_code(code).root
    assert isinstance(call, ast.Call)
    arguments = basis.bind(call.args, {str(item.arg): item.value for item in call.keywords})
    size = arguments.pop(basis.size)
    texts = []
    for name, nodes in sorted(arguments.items()):
        if not isinstance(nodes, tuple):
            nodes = (nodes,)
        texts.append((name, [ast.unparse(node) for node in nodes]))
    return size, repr(texts)


@dataclass(frozen=True)
class Evaluation:
    """One run of an expression on some variables. It learns from `rows` what `learnt` lacks."""

    expression: Expression
    variables: Variables
    rows: Bools | None
    learnt: dict[str, Any]
    known: Mapping[str, Any]  # values that stand for pieces of the code, by their text

    def value(self, node: ast.AST) -> Any:
        if self.known:
            text = ast.unparse(node)
            if text in self.known:
                return self.known[text]
        match node:
            case ast.Constant(value=constant):
                return constant
            case ast.Name(id=name):
                return self._variable(name)
            case ast.Attribute(value=owner, attr=name):
                return getattr(self.value(owner), name)
            case ast.Subscript(value=owner, slice=key):
                return self.value(owner)[self.value(key)]
            case ast.Slice(lower=lower, upper=upper, step=step):
                return slice(*(part and self.value(part) for part in (lower, upper, step)))
            case ast.List(elts=items):
                return self._values(items)
            case ast.Tuple(elts=items):
                return tuple(self._values(items))
            case ast.UnaryOp(op=op, operand=operand):
                return _UNARY[type(op)](self.value(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                return _arithmetic(_ARITHMETIC[type(op)], self.value(left), self.value(right))
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _COMPARISONS:
                operands = [self.value(left), self.value(right)]
                return _missing_with(_COMPARISONS[type(op)](*operands), operands)
            case ast.Call():
                return self._call(node)
        namespace = ChainMap(self.variables.columns, self.expression.names)
        return eval(ast.unparse(node), dict(namespace))

    def arguments(self, call: ast.Call, basis: type[Basis]) -> dict[str, Any]:
        """For a call of a term: its arguments by name, with the timeline's defaults for lags."""
        arguments = basis.bind(*self._operands(call))
        if not basis.reads_earlier_rows or not self.expression.lag_orders:
            return arguments
        order = self.expression.lag_order(call)
        defaults: dict[str, Any] = {"calendar": order.calendar}
        if order.unit_names:
            defaults["by"] = [self._variable(name) for name in order.unit_names]
        if order.time_name is not None:
            defaults["time"] = self._variable(order.time_name)
        if order.uses_index:
            if not is_dated(self.variables.index):
                raise ValueError(
                    "Its lags followed the dates in the index at the fit. Give these rows an index "
                    "of dates too."
                )
            defaults["time"] = self.variables.index
        return defaults | arguments

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Turn any error into a ValueError that names the factor."""
        try:
            with np.errstate(divide="ignore", over="ignore"):  # infinities get their own error
                yield
        except Warning:
            raise
        except Exception as error:
            message = f"{self.expression.code} cannot be evaluated. {error}"
            if isinstance(error, TypeError) and "must be numeric" not in message:
                message += self._hint_about_text()
            raise ValueError(message) from error

    def _hint_about_text(self) -> str:
        for name in self.expression.syntax.variables:
            column = self.variables.columns.get(name)
            if isinstance(column, pd.Series) and column.dtype == object:
                return f"\nIf it is used as a number: {not_numeric(as_column(column, name), name)}"
        return ""

    def _variable(self, name: Any) -> Any:
        for scope in (self.variables.columns, self.expression.names, vars(builtins)):
            if name in scope:
                return scope[name]
        raise ValueError(f"The data has no column {name!r}.")

    def _values(self, nodes: list[ast.expr]) -> list[Any]:
        values = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values.extend(self.value(node.value))
            else:
                values.append(self.value(node))
        return values

    def _operands(self, call: ast.Call) -> tuple[list[Any], dict[str, Any]]:
        keywords = {}
        for item in call.keywords:
            if item.arg:
                keywords[item.arg] = self.value(item.value)
            else:  # **mapping
                keywords.update(self.value(item.value))
        return self._values(call.args), keywords

    def _call(self, node: ast.Call) -> Any:
        name = called_name(node)
        text = self.expression.syntax.texts[node]
        if name in SUMMARIES and text in self.learnt:
            return self.learnt[text]

        if isinstance(node.func, ast.Attribute):
            owner = self.value(node.func.value)
            function = getattr(owner, name)
        else:
            owner = None
            function = self.expression.names.get(name) or self.value(node.func)
            if transform_class(function):
                return self._transform(node, text, function)

        positional, keywords = self._operands(node)
        if function is patsy.builtins.Q:
            return self._variable(*positional)
        if function is patsy.builtins.I or function is patsy.builtins.C:
            return function(*positional, **keywords)
        result = _apply(name, function, owner, positional, keywords)

        if name in SUMMARIES and not has_rows(result, len(self.variables)):
            if self.rows is not None:
                result = self._on_learning_rows().value(node)
            self.learnt[text] = result
        return result

    def _on_learning_rows(self) -> "Evaluation":
        assert self.rows is not None
        variables = replace(self.variables, names=self.expression.names).take(self.rows)
        expression = replace(self.expression, names=variables.names)
        return replace(self, expression=expression, variables=variables, rows=None)

    def _transform(self, node: ast.Call, text: str, function: Any) -> Any:
        """Call one of our terms or a stateful transform, which first learns if it has not."""
        basis = basis_of(function)
        state = self.learnt.get(text)
        # A fit from smf.ols may hold patsy's own state for `bs`.
        if basis and (state is None or isinstance(state, Basis)):
            arguments = self.arguments(node, basis)
            if state is None:
                self.learnt[text] = learn_whole(basis, arguments, self.rows)
            return self.learnt[text](arguments)

        positional, keywords = self._operands(node)
        if state is None:
            state = passing_missing(transform_class(function)())
            state.memorize_chunk(
                *[self._learning_rows_of(value) for value in positional],
                **{name: self._learning_rows_of(value) for name, value in keywords.items()},
            )
            state.memorize_finish()
            self.learnt[text] = state
        result = state.transform(*positional, **keywords)
        return result.to_numpy() if isinstance(result, pd.DataFrame) else result

    def _learning_rows_of(self, value: Any) -> Any:
        return value if self.rows is None else take(value, self.rows, len(self.rows))


# Operations that keep missing values missing, and integers from overflowing.


def _arithmetic(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if function is operator.xor and not (_kind(left) == _kind(right) == "b"):
        raise ValueError(
            "In Python ^ is exclusive-or, not a power. Write ** instead, as in I(x**2)."
        )
    if function in (operator.and_, operator.or_, operator.xor):
        return function(left, right)
    operands = [_nullable_as_floats(left), _nullable_as_floats(right)]
    if function in (operator.pow, operator.mul, operator.add, operator.sub):
        return _without_overflow(function, operands)
    return function(*operands)


def _apply(
    name: str,
    function: Callable[..., Any],
    owner: Any,
    positional: list[Any],
    keywords: dict[str, Any],
) -> Any:
    """Call a function. `owner` is the object or module whose attribute it is, if any."""
    operands = [owner, *positional]
    if name in ("where", "mask", "select") and positional:
        return _choose(partial(function, **keywords), positional[0], positional[1:])
    if name == "astype" and _is_nullable_boolean(owner):
        return owner.astype(float) if positional and positional[0] is not bool else owner
    if name in ("pow", "mul", "multiply") and isinstance(owner, pd.Series):
        return _without_overflow(partial(getattr(pd.Series, name), **keywords), operands)

    result = _without_overflow(partial(function, **keywords), positional)
    if name == "astype":
        return _missing_with(result, operands)
    if _kind(result) != "b" or name in _ANSWERS_FOR_MISSING:
        return result
    if name == "isin":
        if pd.isna(list(positional[-1])).any():  # it asks for the missing values
            return result
        if _kind(owner):
            return _missing_with(result, [owner])
    if name == "isin" or owner is not None or isinstance(function, np.ufunc):
        return _missing_with(result, operands)
    return result


def _missing_with(result: Any, operands: Sequence[Any]) -> Any:
    """`result`, missing wherever an operand is. Truth values then become pandas' nullable ones."""
    if np.ndim(result) == 0:
        return result
    is_missing = np.zeros(np.shape(result), dtype=bool)
    for operand in operands:
        if not _kind(operand) or np.ndim(operand) == 0 or len(operand) != len(result):
            continue
        flags = np.asarray(pd.isna(operand))
        if flags.ndim < is_missing.ndim:
            flags = flags[:, None]
        if flags.any():
            is_missing |= flags
    if not is_missing.any():
        return result
    if result.ndim == 2 and result.shape[1] > 1:
        return np.where(is_missing, np.nan, result)

    indexes = (value.index for value in (result, *operands) if isinstance(value, pd.Series))
    column = as_column(result, "A comparison").set_axis(next(indexes, pd.RangeIndex(len(result))))
    if _kind(result) == "b":
        column = column.astype("boolean")
    return column.mask(is_missing.ravel())


def _choose(function: Callable[..., Any], condition: Any, choices: list[Any]) -> Any:
    """np.where, np.select and the like: missing where the condition that decides is missing."""
    choices = [_nullable_as_floats(choice) for choice in choices]
    if isinstance(condition, list | tuple):
        conditions = list(condition)
        result = function([_missing_as_false(each) for each in conditions], *choices)
    else:
        conditions = [condition]
        result = function(_missing_as_false(condition), *choices)
    if not isinstance(result, pd.Series | np.ndarray):
        return result
    if not any(_is_nullable_boolean(each) for each in conditions):
        return result

    deciding = []
    is_undecided = np.True_
    for each in conditions:
        if _is_nullable_boolean(each):
            deciding.append(each.fillna(False).mask(each.isna() & is_undecided))
        is_undecided = is_undecided & ~np.asarray(_missing_as_false(each), dtype=bool)
    return _missing_with(result, deciding)


def _without_overflow(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """The result on integers, unless that on floats shows it to have overflowed.

    Neither type serves alone. NumPy's integers overflow silently, also inside a user's function,
    while positions, labels and long identifiers cannot be floats.
    """
    if not any(_is_integer_array(value) for value in operands):
        return function(*operands)
    floats = [value.astype(float) if _is_integer_array(value) else value for value in operands]
    try:
        with ignoring(), np.errstate(all="ignore"):
            on_floats = function(*floats)
    except Exception:  # the code needs integers
        return function(*operands)
    try:
        on_integers = function(*operands)
    except (ValueError, OverflowError):  # as for a negative power
        return on_floats

    is_comparable = _kind(on_floats) == "f" and _kind(on_integers) != ""
    if not is_comparable or np.shape(on_floats) != np.shape(on_integers):
        return on_integers
    rounded = _float_array(on_floats)
    exact = _float_array(on_integers)
    if np.allclose(rounded, exact, rtol=_SAME_BUT_FOR_ROUNDING, atol=0, equal_nan=True):
        return on_integers

    # With integers too long for floats, a small result is wrong in floats and not in integers.
    integers = [value for value in operands if _is_integer_array(value)]
    largest = max(np.nanmax(np.abs(_float_array(value))) for value in integers)
    if largest > _LARGEST_EXACT_FLOAT and np.nanmax(np.abs(rounded)) < _NEAR_OVERFLOW:
        return on_integers
    return on_floats


def _kind(value: Any) -> str:
    """NumPy's letter for the type of an array or a truth value; empty for anything else."""
    if isinstance(value, pd.Series | np.ndarray | np.generic):
        return str(value.dtype.kind)
    if isinstance(value, bool):
        return "b"
    if not isinstance(value, pd.DataFrame):
        return ""
    kinds = {dtype.kind for dtype in value.dtypes}
    if kinds - set("biuf"):
        return "O"
    if kinds & set("iu"):
        return "i"
    return "f"


def _is_integer_array(value: Any) -> bool:
    return _kind(value) in ("i", "u") and np.ndim(value) > 0


def _float_array(value: Any) -> Any:
    if isinstance(value, pd.Series):
        value = clean(value)
    return np.asarray(value, dtype=float)


def _is_nullable_boolean(value: Any) -> bool:
    return isinstance(value, pd.Series) and isinstance(value.dtype, pd.BooleanDtype)


def _nullable_as_floats(value: Any) -> Any:
    return value.astype(float) if _is_nullable_boolean(value) else value


def _missing_as_false(condition: Any) -> Any:
    if _is_nullable_boolean(condition):
        return condition.to_numpy(bool, na_value=False)
    return condition


def passing_missing(transform: Any) -> Any:
    """patsy's own transforms fail on missing values, so they are wrapped. A user's are not."""
    if type(transform).__module__.startswith("patsy."):
        return PassMissing(transform)
    return transform


class PassMissing:
    """One of patsy's transforms, which learns from the values present and passes on the missing."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner

    def memorize_chunk(self, *args: Any, **kwargs: Any) -> None:
        positional, _ = self._on_present_rows(args, kwargs)
        self.inner.memorize_chunk(*positional, **kwargs)

    def memorize_finish(self) -> None:
        self.inner.memorize_finish()

    def transform(self, *args: Any, **kwargs: Any) -> Any:
        positional, is_present = self._on_present_rows(args, kwargs)
        if is_present.all():
            return self.inner.transform(*positional, **kwargs)
        if not is_present.any():
            raise ValueError("Its input is missing in all rows.")
        values = np.asarray(self.inner.transform(*positional, **kwargs))
        filled = np.full((len(is_present), *values.shape[1:]), np.nan)
        filled[is_present] = values
        return filled

    def _on_present_rows(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[list[Any], Bools]:
        """The positional arguments on the rows present, and those rows. `x=` becomes positional."""
        args = args or (kwargs.pop("x"),)
        n_inputs = len(args) if isinstance(self.inner, transform_class(patsy.te)) else 1
        inputs = []
        for x in args[:n_inputs]:
            if np.ndim(x) == 2:
                inputs.append(np.asarray(x, dtype=float))
            else:
                inputs.append(as_numbers(x, "Its input"))
        side_by_side = np.column_stack(inputs)
        refuse_infinite(side_by_side, "Its input")
        is_present = np.isnan(side_by_side).sum(axis=1) == 0
        if is_present.all():
            return list(args), is_present
        return [*(x[is_present] for x in inputs), *args[n_inputs:]], is_present
