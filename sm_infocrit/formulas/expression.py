"""Evaluating one factor's code, with what its transforms and summaries learnt at the fit."""

import ast
import builtins
import operator
import warnings
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import patsy

from ..data.timeline import LagOrder, is_dated
from ..data.values import as_column, as_numbers, clean, not_numeric, refuse_infinite
from ..data.variables import Variables, has_rows, take
from ..internals import transform_class
from ..linalg.arrays import Bools
from .syntax import Code, called_name, read_code
from .terms import basis_of
from .terms.basis import Basis, learn_whole

_WRAPS = 2.0**62
_LOGICAL = (operator.and_, operator.or_, operator.xor)
_ASK_IF_MISSING = {
    "isna",
    "isnull",
    "isnan",
    "isnat",
    "notna",
    "notnull",
    "isfinite",
    "isinf",
    "duplicated",
}
_MOMENTS = ["mean", "std", "var", "median", "min", "max", "sum", "quantile", "percentile"]


def arithmetic(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if function is operator.xor and not (_kind(left) == _kind(right) == "b"):
        raise ValueError(
            "In Python ^ is exclusive-or, not a power. Write ** instead, as in I(x**2)."
        )
    if function in _LOGICAL:
        return function(left, right)
    operands = [value.astype(float) if _is_doubtful(value) else value for value in (left, right)]
    if function in (operator.pow, operator.mul, operator.add, operator.sub):
        return _without_wrapping(function, operands)
    return function(*operands)


def comparison(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    return masked(function(left, right), [left, right])


def call(
    name: str,
    function: Callable[..., Any],
    receiver: Any,
    positional: list[Any],
    keywords: dict[str, Any],
) -> Any:
    """`receiver` is the object whose method `function` is, if any."""
    operands = [receiver, *positional]
    if name in ("where", "mask", "select") and positional:
        return _choice(function, positional, keywords)
    if name == "astype" and _is_doubtful(receiver):
        return receiver.astype(float) if positional and positional[0] is not bool else receiver
    if isinstance(receiver, pd.Series) and name in ("pow", "mul", "multiply"):
        return _without_wrapping(lambda own, *rest: getattr(own, name)(*rest, **keywords), operands)
    result = _without_wrapping(lambda *values: function(*values, **keywords), positional)
    is_test = (
        isinstance(function, np.ufunc)
        or name == "isin"
        or (receiver is not None and name != "fillna")
    )
    if name == "astype" or (
        is_test and _kind(result) == "b" and name not in _ASK_IF_MISSING and name != "map"
    ):
        asks_for_missing = name == "isin" and pd.isna(list(positional[-1])).any()
        return (
            result
            if asks_for_missing
            else masked(result, operands[:1] if name == "isin" and _kind(receiver) else operands)
        )
    return result


def masked(result: Any, operands: Sequence[Any]) -> Any:
    """`result`, missing wherever an operand of its shape is. Truth values then become pandas' three-valued ones."""
    if not np.ndim(result):
        return result
    flags = [np.asarray(pd.isna(value)) for value in operands if _kind(value) and np.ndim(value)]
    flags = [
        one[:, None] if one.ndim < result.ndim else one
        for one in flags
        if len(one) == len(result) and one.any()
    ]
    if not flags:
        return result
    unknown: Bools = np.any([np.broadcast_to(one, result.shape) for one in flags], axis=0)
    if result.ndim == 2 and result.shape[1] > 1:
        return np.where(unknown, np.nan, result)
    index = next(
        (value.index for value in (result, *operands) if isinstance(value, pd.Series)), None
    )
    column = as_column(result, "A comparison").set_axis(
        pd.RangeIndex(len(result)) if index is None else index
    )
    return (column.astype("boolean") if _kind(result) == "b" else column).mask(unknown.ravel())


def _choice(function: Callable[..., Any], positional: list[Any], keywords: dict[str, Any]) -> Any:
    """np.where and its kin: missing where the condition that decides is."""
    several = isinstance(positional[0], list | tuple)
    conditions = list(positional[0]) if several else positional[:1]
    plain = [c.to_numpy(bool, na_value=False) if _is_doubtful(c) else c for c in conditions]
    choices = [value.astype(float) if _is_doubtful(value) else value for value in positional[1:]]
    result = function(plain if several else plain[0], *choices, **keywords)
    undecided, doubts = np.True_, []
    for condition, known in zip(conditions, plain, strict=True):
        if _is_doubtful(condition):
            doubts.append(condition.fillna(False).mask(condition.isna() & undecided))
        undecided = undecided & ~np.asarray(known, dtype=bool) if several else undecided
    return masked(result, doubts) if isinstance(result, pd.Series | np.ndarray) else result


def _without_wrapping(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """The result on floats wherever that on integers is wrong or impossible. Integers stay for indexes and labels."""
    integers = [value for value in operands if _kind(value) in ("i", "u") and np.ndim(value)]
    if not integers:
        return function(*operands)
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            wide = function(
                *(
                    value.astype(float) if any(value is own for own in integers) else value
                    for value in operands
                )
            )
    except Exception:  # the code needs integers
        return function(*operands)
    try:
        exact = function(*operands)
    except (ValueError, OverflowError):  # as for a negative power
        return wide
    if _kind(wide) != "f" or not _kind(exact) or np.shape(wide) != np.shape(exact):
        return exact
    rounded, precise = (
        np.asarray(clean(v) if isinstance(v, pd.Series) else v, dtype=float) for v in (wide, exact)
    )
    if np.allclose(rounded, precise, rtol=1e-9, atol=0, equal_nan=True):
        return exact
    were_rounded = any(np.abs(value.astype(float)).max(axis=None) > 2**53 for value in integers)
    return exact if were_rounded and np.nanmax(np.abs(rounded)) < _WRAPS else wide


def _kind(value: Any) -> str:
    """NumPy's letter for the type of an array or a truth value; empty for anything else."""
    if isinstance(value, pd.DataFrame):
        kinds = {dtype.kind for dtype in value.dtypes}
        return "O" if kinds - set("biuf") else "i" if kinds & set("iu") else "f"
    if isinstance(value, pd.Series | np.ndarray | np.generic):
        return str(value.dtype.kind)
    return "b" if isinstance(value, bool) else ""


def _is_doubtful(value: Any) -> bool:
    """Truth values, of which some may be missing."""
    return isinstance(value, pd.Series) and isinstance(value.dtype, pd.BooleanDtype)


class PassMissing:
    """Lets one of patsy's own transforms learn from the values present, and leaves missing rows missing."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner

    def memorize_chunk(self, *args: Any, **kwargs: Any) -> None:
        self.inner.memorize_chunk(*self._present(args, kwargs)[0], **kwargs)

    def memorize_finish(self) -> None:
        self.inner.memorize_finish()

    def transform(self, *args: Any, **kwargs: Any) -> Any:
        parts, present = self._present(args, kwargs)
        if present.all():
            return self.inner.transform(*parts, **kwargs)
        if not present.any():
            raise ValueError("Its input is missing in all rows.")
        values = np.asarray(self.inner.transform(*parts, **kwargs))
        filled = np.full((len(present), *values.shape[1:]), np.nan)
        filled[present] = values
        return filled

    def _present(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], Bools]:
        """The positional arguments on the rows present, and those rows. An `x` moves out of `kwargs`."""
        args = args or (kwargs.pop("x"),)
        count = len(args) if isinstance(self.inner, transform_class(patsy.te)) else 1
        inputs = [
            np.asarray(x, dtype=float) if np.ndim(x) == 2 else as_numbers(x, "Its input")
            for x in args[:count]
        ]
        stacked = np.column_stack(inputs)
        refuse_infinite(stacked, "Its input")
        present = np.isnan(stacked).sum(axis=1) == 0
        return (
            list(args) if present.all() else [*(x[present] for x in inputs), *args[count:]]
        ), present


def adopted(transform: Any) -> Any:
    return PassMissing(transform) if type(transform).__module__.startswith("patsy.") else transform


def learn_transform(function: Any, positional: list[Any], keywords: dict[str, Any]) -> Any:
    transform = adopted(transform_class(function)())
    transform.memorize_chunk(*positional, **keywords)
    transform.memorize_finish()
    return transform


_SUMMARIES = {
    *_MOMENTS,
    *(f"nan{name}" for name in _MOMENTS),
    "amin",
    "amax",
    "average",
    "ptp",
    "count",
    "mode",
}
SHIFTS = {"shift", "diff", "pct_change", "rolling", "ewm", "expanding"}
_ARITHMETIC = {
    **{
        ast.Add: operator.add,
        ast.Sub: operator.sub,
        ast.Mult: operator.mul,
        ast.Div: operator.truediv,
    },
    **{
        ast.FloorDiv: operator.floordiv,
        ast.Mod: operator.mod,
        ast.Pow: operator.pow,
        ast.MatMult: operator.matmul,
    },
    **{ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor},
}
_COMPARISONS = {
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne},
}
_UNARY: dict[type, Any] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
}
_ROW_BY_ROW = (patsy.builtins.I, patsy.builtins.C, patsy.builtins.Q, abs, np.where)


@dataclass(frozen=True)
class Expression:
    code: str
    names: dict[str, Any]  # those of the caller that it uses
    # By the text of a call: a transform, or a summary's value.
    learnt: dict[str, Any] = field(default_factory=dict)
    # As the timeline has them, if the code calls lags.
    lag_orders: Mapping[str | None, LagOrder] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        code: str,
        variables: Variables,
        lag_orders: Mapping[str | None, LagOrder] | None = None,
    ) -> "Expression":
        syntax = read_code(code)
        # A caller's variable that a column shadows is never used.
        used = [
            *syntax.functions,
            *(name for name in syntax.values if name not in variables.columns),
        ]
        expression = cls(
            code, {name: variables.names[name] for name in used if name in variables.names}
        )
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
        """What it may look up in the data."""
        by_variable = (
            value for value in self.names.values() if isinstance(value, str)
        )  # as in Q(name)
        return [*self.syntax.variables, *by_variable, *self._ordering_names()]

    def _ordering_names(self) -> list[Any]:
        """The units and times that its calls of lags take from the timeline."""
        names: list[Any] = []
        if not self.lag_orders:
            return names
        for call in self.ordered_calls():
            order = self.lag_order(call)
            names += order.unit_names
            if order.time_name is not None:
                names.append(order.time_name)
        return names

    def lag_order(self, call: ast.Call) -> LagOrder:
        """What a call of lags takes from the timeline, which is what it does not name itself."""
        nodes = self.argument_nodes(call)
        time_code = ast.unparse(nodes["time"]) if "time" in nodes else None
        order = self.lag_orders.get(time_code, LagOrder())
        if "by" in nodes:
            return replace(order, unit_names=())
        return order

    def argument_nodes(self, call: ast.Call) -> dict[str, Any]:
        """For a call of a term: the syntax of each argument, by name."""
        basis = self.basis_of(call)
        assert basis
        return basis.bind(call.args, {item.arg: item.value for item in call.keywords if item.arg})

    def basis_of(self, node: ast.AST) -> type[Basis] | None:
        is_bare_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
        return basis_of(self.names.get(node.func.id)) if is_bare_call else None  # type: ignore[attr-defined]

    def size_and_rest(self, basis: type[Basis]) -> tuple[ast.AST, str]:
        """For a call of a term: its size argument, and the text of the others."""
        return _size_and_rest(self.code, basis)

    def ordered_calls(self) -> list[ast.Call]:
        """Those of terms that read earlier rows."""
        return [
            call
            for call in self.syntax.calls
            if (basis := self.basis_of(call)) and basis.reads_earlier_rows
        ]

    def looks_back(self) -> bool:
        return bool(self.ordered_calls()) or any(
            called_name(call) in SHIFTS for call in self.syntax.calls
        )

    def is_transparent(self, node: ast.AST | None = None) -> bool:
        """Whether a row's value is known to depend on no other rows, earlier ones aside."""
        node = node or self.syntax.root
        if isinstance(node, ast.Call):
            if called_name(node) in _SUMMARIES and self.syntax.texts[node] in self.learnt:
                return True
            function = self.names.get(getattr(node.func, "id", ""))
            if (
                isinstance(node.func, ast.Attribute)
                and self.names.get(getattr(node.func.value, "id", "")) is np
            ):
                function = getattr(np, node.func.attr, None)
            is_known = isinstance(function, np.ufunc) or transform_class(function)
            if not is_known and not any(function is known for known in _ROW_BY_ROW):
                return False
        elif isinstance(node, ast.Subscript) or (
            isinstance(node, ast.Attribute) and node.attr in ("size", "shape")
        ):
            return False
        return all(map(self.is_transparent, ast.iter_child_nodes(node)))


@lru_cache(maxsize=2**14)  # above the limit on candidates
def _size_and_rest(code: str, basis: type[Basis]) -> tuple[ast.AST, str]:
    call = read_code(code).root
    assert isinstance(call, ast.Call)
    bound = basis.bind(call.args, {str(item.arg): item.value for item in call.keywords})
    size = bound.pop(basis.size)
    texts = {
        key: list(map(ast.unparse, nodes if isinstance(nodes, tuple) else [nodes]))
        for key, nodes in bound.items()
    }
    return size, repr(sorted(texts.items()))


@dataclass(frozen=True)
class Evaluation:
    """One evaluation on some variables. What `learnt` lacks is learnt from `rows` and added."""

    expression: Expression
    variables: Variables
    rows: Bools | None
    learnt: dict[str, Any]
    known: Mapping[str, Any]  # the values of some pieces of code, by their text

    def value(self, node: ast.AST) -> Any:
        if self.known and (text := ast.unparse(node)) in self.known:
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
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return (list if isinstance(node, ast.List) else tuple)(self._values(items))
            case ast.UnaryOp(op=op, operand=operand):
                return _UNARY[type(op)](self.value(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                return arithmetic(_ARITHMETIC[type(op)], self.value(left), self.value(right))
            case ast.Compare(left=left, ops=[test], comparators=[right]) if (
                type(test) in _COMPARISONS
            ):
                return comparison(_COMPARISONS[type(test)], self.value(left), self.value(right))
            case ast.Call():
                return self._call(node)
        return eval(
            ast.unparse(node), dict(ChainMap(self.variables.columns, self.expression.names))
        )

    def arguments(self, call: ast.Call, basis: type[Basis]) -> dict[str, Any]:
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
        code, columns = self.expression.code, self.variables.columns
        try:
            with np.errstate(
                divide="ignore", over="ignore"
            ):  # infinities get an error of their own
                yield
        except Warning:
            raise
        except Exception as error:
            message = f"{code} cannot be evaluated. {error}"
            used = (
                name
                for name in self.expression.syntax.variables
                if isinstance(columns.get(name), pd.Series)
            )
            texts = [name for name in used if columns[name].dtype == object]
            if texts and "must be numeric" not in message and isinstance(error, TypeError):
                column = as_column(columns[texts[0]], texts[0])
                message += f"\nIf it is used as a number: {not_numeric(column, texts[0])}"
            raise ValueError(message) from error

    def _variable(self, name: Any) -> Any:
        for scope in (self.variables.columns, self.expression.names, vars(builtins)):
            if name in scope:
                return scope[name]
        raise ValueError(f"The data has no column {name!r}.")

    def _values(self, nodes: list[ast.expr]) -> list[Any]:
        parts = (
            self.value(n.value) if isinstance(n, ast.Starred) else [self.value(n)] for n in nodes
        )
        return [value for part in parts for value in part]

    def _operands(self, call: ast.Call) -> tuple[list[Any], dict[str, Any]]:
        parts = (
            {item.arg: self.value(item.value)} if item.arg else self.value(item.value)
            for item in call.keywords
        )
        return self._values(call.args), {
            key: value for part in parts for key, value in part.items()
        }

    def _call(self, node: ast.Call) -> Any:
        name, text, receiver = called_name(node), self.expression.syntax.texts[node], None
        if name in _SUMMARIES and text in self.learnt:
            return self.learnt[text]
        if isinstance(node.func, ast.Attribute):
            function = getattr(receiver := self.value(node.func.value), name)
        else:
            function = self.expression.names.get(name) or self.value(node.func)
        if receiver is None and transform_class(function):
            return self._transformed(node, text, function)
        positional, keywords = self._operands(node)
        if function is patsy.builtins.Q:
            return self._variable(*positional)
        if function is patsy.builtins.I or function is patsy.builtins.C:
            return function(*positional, **keywords)
        result = call(name, function, receiver, positional, keywords)
        if name in _SUMMARIES and not has_rows(result, len(self.variables)):
            result = self.learnt[text] = (
                result if self.rows is None else self._on_own_rows().value(node)
            )
        return result

    def _on_own_rows(self) -> "Evaluation":
        assert self.rows is not None
        own = replace(self.variables, names=self.expression.names).take(self.rows)
        return replace(
            self, expression=replace(self.expression, names=own.names), variables=own, rows=None
        )

    def _transformed(self, node: ast.Call, text: str, function: Any) -> Any:
        basis, state = basis_of(function), self.learnt.get(text)
        if basis and (state is None or isinstance(state, Basis)):
            arguments = self.arguments(node, basis)
            return self.learnt.setdefault(text, state or learn_whole(basis, arguments, self.rows))(
                arguments
            )
        positional, keywords = self._operands(node)
        if state is None:
            rows = np.ones(len(self.variables), dtype=bool) if self.rows is None else self.rows
            own = [take(value, rows, len(rows)) for value in (*positional, *keywords.values())]
            own_keywords = dict(zip(keywords, own[len(positional) :], strict=True))
            state = self.learnt[text] = learn_transform(
                function, own[: len(positional)], own_keywords
            )
        result = state.transform(*positional, **keywords)
        return result.to_numpy() if isinstance(result, pd.DataFrame) else result
