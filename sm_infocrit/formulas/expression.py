"""Evaluating one factor's code, with what its transforms and summaries learnt at the fit."""

import ast
import builtins
import operator
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import patsy

from ..data.timeline import LagOrder, is_dated
from ..data.values import as_column, not_numeric
from ..data.variables import Variables, has_rows, take
from ..internals import transform_class
from ..numerics.arrays import Bools
from ..terms import basis_of
from ..terms.basis import Basis, learn_whole
from . import operations
from .code import Code, called_name, read_code
from .patsy_transforms import learn_transform

_MOMENTS = ["mean", "std", "var", "median", "min", "max", "sum", "quantile", "percentile"]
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
                return operations.arithmetic(
                    _ARITHMETIC[type(op)], self.value(left), self.value(right)
                )
            case ast.Compare(left=left, ops=[test], comparators=[right]) if (
                type(test) in _COMPARISONS
            ):
                return operations.comparison(
                    _COMPARISONS[type(test)], self.value(left), self.value(right)
                )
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
        result = operations.call(name, function, receiver, positional, keywords)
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
