"""What every formula term has in common, and how a term joins patsy's formulas.

A term such as `poly` is a public function and a subclass of `Basis`. A selection uses the basis in
steps. `learn` sees all rows, `inputs` gives a few numbers a row, `settle` sees the rows fitted, and
`columns` expands the inputs block by block. `Transform` takes those steps at once for patsy.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ...internals import make_stateful, require_patsy
from ...linalg.arrays import Bools, Floats
from ...linalg.splines import Spline

_signature = cache(inspect.signature)


class Basis(ABC):
    """A term with what it has learnt.

    Subclasses are frozen dataclasses of plain values, which are its stored state.
    Methods take the call's arguments as a dict by name.
    """

    name: ClassVar[str]
    functions: ClassVar[tuple[Callable[..., Any], ...]]  # the public one, then its aliases
    size: ClassVar[str]  # the argument that a selection varies
    row_arguments: ClassVar[tuple[str, ...]] = ("x",)  # those with one value a row
    default_sizes: ClassVar[range | None] = None
    nests: ClassVar[bool] = False  # the columns of a smaller size are among those of a larger
    reads_earlier_rows: ClassVar[bool] = False  # it then takes `by` and `time`
    # It has `powers`, and its span with the constant is the same on any rows.
    polynomial: ClassVar[bool] = False

    @classmethod
    def bind(cls, positional: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments given, by name. They may be values or syntax."""
        return dict(_signature(cls.functions[0]).bind(*positional, **keywords).arguments)

    @classmethod
    @abstractmethod
    def learn(cls, arguments: dict[str, Any], rows: Bools | None) -> "Basis":
        """Learn from some rows, or from all, whether or not their response is known."""

    def settle(self, inputs: Floats) -> "Basis":
        """Learn the rest from the rows fitted."""
        return self

    @abstractmethod
    def inputs(self, arguments: dict[str, Any]) -> Floats:
        """What the columns are computed from: a row for each of the data, NaN where missing."""

    @abstractmethod
    def columns(self, inputs: Floats) -> Floats:
        """The columns for some complete rows of the inputs, one in each row of the result."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of columns."""

    # What a term whose sizes nest adds.

    @classmethod
    def cover(cls, sizes: Sequence[Any]) -> Any:
        """The size whose columns include those of all of `sizes`."""
        return max(sizes)

    def positions(self, size: Any, code: str) -> Sequence[int]:
        """Where the columns of a smaller size are among these. An error names `code`."""
        raise NotImplementedError

    def part(self, size: Any) -> "Basis":
        """The basis of a smaller size."""
        raise NotImplementedError

    def allows(self, size: Any) -> bool:
        """Whether the rows fitted have enough distinct values."""
        return True

    # What a term may add.

    @property
    def reach(self) -> int:
        """How many steps back it reads."""
        return 0

    @property
    def spline(self) -> Spline | None:
        """What it spans with the constant, if that is a spline in its one input."""
        return None

    @property
    def is_same_on_any_rows(self) -> bool:
        """Whether the models that hold it would span the same had it been learnt on other rows."""
        return self.nests

    @classmethod
    def variables(cls, arguments: dict[str, Any]) -> list[Any]:
        """The arguments that the columns are a function of."""
        return [arguments[cls.row_arguments[0]]]

    def reported(self, inputs: Floats, span_only: bool = False) -> "Basis":
        """The basis whose coefficients users know; with `span_only`, any with its span."""
        return self

    def at_zero(self) -> Floats | None:
        """The columns at x = 0, if interacting terms are read there; NaN if x has no zero."""
        return None

    def powers(self, centers: Sequence[Any]) -> tuple[Floats, list[tuple[int, ...]]]:
        """Each column's coefficients on the constant and the plain powers, and the exponents."""
        raise NotImplementedError

    def __call__(self, arguments: dict[str, Any]) -> Floats:
        """The columns for every row, NaN where an input is missing."""
        return expand(self, self.inputs(arguments)).view(BasisMatrix)


def expand(basis: Basis, inputs: Floats) -> Floats:
    """The columns side by side, NaN in a row that lacks an input. Lags keep those present."""
    present = ~np.isnan(inputs).any(axis=1)
    if present.all() or basis.reads_earlier_rows:
        return basis.columns(inputs).T
    columns = np.full((len(inputs), basis.width), np.nan)
    columns[present] = basis.columns(inputs[present]).T
    return columns


def learn_whole(basis: type[Basis], arguments: dict[str, Any], rows: Bools | None = None) -> Basis:
    """Learn in one step, from those of `rows` that have all the inputs."""
    learnt = basis.learn(arguments, rows)
    inputs = learnt.inputs(arguments)
    is_used = ~np.isnan(inputs).any(axis=1)
    if rows is not None:
        is_used &= rows
    inputs = inputs[is_used]
    if basis.polynomial and not len(inputs):
        raise ValueError(f"The x of {basis.name} is missing in all rows. Check the column.")
    learnt = learnt.settle(inputs)
    if basis.nests:
        learnt.positions(arguments[basis.size], basis.name)  # raises if the rows do not allow it
    return learnt.reported(inputs)


class BasisMatrix(np.ndarray):
    """A term's matrix, which combines with a vector by row: x - lags(x, 1) is not n by n."""

    __pandas_priority__ = 5000  # a Series leaves the operation to this class

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **keywords: Any) -> Any:
        if "out" in keywords:
            keywords["out"] = tuple(np.asarray(target) for target in keywords["out"])
        if method != "__call__" or ufunc.signature:
            return getattr(ufunc, method)(*map(np.asarray, operands), **keywords)
        result = ufunc(*map(self._by_row, operands), **keywords)
        return result.view(BasisMatrix) if isinstance(result, np.ndarray) else result

    def __array_function__(self, function: Any, types: Any, operands: Any, keywords: Any) -> Any:
        if function is np.where and len(operands) == 3:
            return np.where(*map(self._by_row, operands)).view(BasisMatrix)
        return super().__array_function__(function, types, operands, keywords)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def _by_row(self, operand: Any) -> Any:
        if not isinstance(operand, np.ndarray | pd.Series | pd.DataFrame):
            return operand
        values = np.asarray(operand)
        if self.ndim != 2:
            return values
        n_rows, n_columns = self.shape
        return values[:, None] if values.shape == (n_rows,) and n_rows != n_columns else values


class Transform:
    """patsy's stateful-transform protocol, by which a term works in anyone's `smf.ols`."""

    kind: type[Basis]

    def __init__(self) -> None:
        self._chunks: list[dict[str, Any]] = []

    def memorize_chunk(self, *positional: Any, **keywords: Any) -> None:
        self._chunks.append(self.kind.bind(positional, keywords))

    def memorize_finish(self) -> None:
        arguments = self._chunks[0]
        if len(self._chunks) > 1:
            for name in arguments.keys() & set(self.kind.row_arguments):
                pieces = [pd.Series(chunk[name]) for chunk in self._chunks]
                arguments[name] = pd.concat(pieces, ignore_index=True)
        self.basis = learn_whole(self.kind, arguments)
        self._chunks = []

    def transform(self, *positional: Any, **keywords: Any) -> Floats:
        return self.basis(self.kind.bind(positional, keywords))


def stands_for(basis: type[Basis], *aliases: Callable[..., Any]) -> Callable[[Any], Any]:
    """Make a function the public face of a basis. In selections, `aliases` mean the same."""

    def attach(function: Any) -> Any:
        basis.functions = (function, *aliases)
        make_stateful(function, type("Transform", (Transform,), {"kind": basis}))
        return function

    return attach


def stateless(name: str, remedy: str = "") -> ValueError:
    """The error for calling a term where patsy cannot keep what it learns."""
    require_patsy()
    return ValueError(
        f"{name} keeps its state only inside a formula and under its bare name, so this call would "
        f"predict from a different basis. Write `from sm_infocrit import {name}` and 'y ~ "
        f"{name}(x, 3)'{remedy}."
    )
