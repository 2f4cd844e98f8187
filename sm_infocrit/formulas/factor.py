"""One factor of a formula, evaluated by patsy but safe for missing values, nullable types and integers."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pandas as pd
import patsy
from patsy.categorical import _CategoricalBox as CategoricalBox  # what C() returns

from ..arguments import listing
from ..data.values import as_column, as_numbers, clean, not_numeric
from ..numerics.arrays import Bools
from .patsy_transforms import PassMissing
from .polynomial import Poly, poly
from .snapshot import Snapshot
from .syntax import references


class Factor(patsy.EvalFactor):
    """patsy's factor together with what it has learnt."""

    def __init__(self, code: str) -> None:
        self.code, self.origin = code, None
        self.uses = references(code)
        self.names: dict[str, Any] = {}
        self.transforms: dict[str, Any] = {}
        self.eval_code = code
        self.widens = False  # integers become floats first, since their powers overflow silently
        self.levels: tuple[Any, ...] | None = None
        self.unfitted_levels: tuple[Any, ...] = ()  # in the data but not the sample: predicted as missing

    def learn(self, snapshot: Snapshot, rows: Bools | None = None) -> Any:
        """Learn the transforms and return the value on all rows. A whole-factor `poly` learns from `rows` alone."""
        self.names = {
            name: snapshot.names[name] for name in (*self.uses.values, *self.uses.functions) if name in snapshot.names
        }
        used = [snapshot[name] for name in self.uses.variables]
        if self.uses.computes and any(map(_is_integer_array, used)) and not self.code.startswith("C("):
            self.widens = True
            with suppress(ValueError):  # the code needs integers, say to index
                value = self._learn(snapshot, rows)
                if np.asarray(value).dtype.kind in "fb":
                    return value
            self.widens = False
        return self._learn(snapshot, rows)

    def _learn(self, snapshot: Snapshot, rows: Bools | None) -> Any:
        if any(hasattr(self.names[name], "__patsy_stateful_transform__") for name in self.uses.functions):
            with self._explaining_errors(snapshot):
                self._memorize(self._inputs(snapshot.columns), rows)
        return self.apply(snapshot)

    def apply(self, snapshot: Snapshot) -> Any:
        """The value on the snapshot's columns, with the transforms as learnt."""
        with self._explaining_errors(snapshot):
            return self.evaluate(snapshot.columns)

    def _memorize(self, inputs: dict[str, Any], rows: Bools | None) -> None:
        state: dict[str, Any] = {}
        n_passes = super().memorize_passes_needed(state, patsy.EvalEnvironment([self.names]))
        self.transforms, self.eval_code = state["transforms"], state["eval_code"]
        for name, transform in self.transforms.items():
            if type(transform).__module__.startswith("patsy."):
                self.transforms[name] = PassMissing(transform)
        if self.uses.call and self.names[self.uses.call.function] is poly:
            self.transforms[next(iter(self.transforms))] = Poly(rows)
        for number in range(n_passes):
            self.memorize_chunk(state, number, inputs)
            patsy.compat.call_and_wrap_exc("Error evaluating factor", self, self.memorize_finish, state, number)

    def evaluate(self, columns: Mapping[str, Any]) -> Any:
        """The value on clean columns."""
        inputs = self._inputs(columns)
        if self.code in inputs and self.code.isidentifier():
            return inputs[self.code]
        state = {
            "eval_code": self.eval_code,
            "transforms": self.transforms,
            "eval_env": patsy.EvalEnvironment([self.names]),
        }
        value = super().eval(state, inputs)
        unknown = [pd.isna(inputs[name]) for name in self.uses.compared if np.ndim(inputs.get(name, 0)) == 1]
        data = value.data if isinstance(value, CategoricalBox) else value
        unknown = [np.asarray(flags) for flags in unknown if flags.any() and flags.shape == np.shape(data)]
        if unknown:
            data = as_column(data, self.code)
            data = (data.astype(object) if data.dtype == bool else data).mask(np.any(unknown, axis=0))
            return patsy.builtins.C(data, value.contrast, value.levels) if isinstance(value, CategoricalBox) else data
        return value

    def eval(self, memorize_state: Any, data: Any) -> Any:
        """The value on new data, which is how patsy calls a factor for `predict`."""
        columns = {name: data[name] for name in self._column_names() if name in data}
        value = self.evaluate({name: clean(v) if isinstance(v, pd.Series) else v for name, v in columns.items()})
        if self.levels is None:
            return value if np.ndim(value) == 2 else as_numbers(value, self.code)
        return pd.Categorical.from_codes(
            self.level_codes(value), pd.Index(self.levels, dtype=object, tupleize_cols=False)
        )

    def level_codes(self, value: Any) -> Any:
        assert self.levels is not None
        codes, found = pd.factorize(as_column(value.data if isinstance(value, CategoricalBox) else value, self.code))
        known = dict.fromkeys(self.unfitted_levels, -1) | {level: code for code, level in enumerate(self.levels)}
        new = [level for level in found if level not in known]
        if new:
            raise ValueError(
                f"{self.code} has values that are not among its levels: {listing(map(repr, new))}. "
                f"The levels are {listing(map(repr, self.levels))}."
            )
        return np.array([*(known[level] for level in found), -1])[codes]

    def _column_names(self) -> list[str]:
        return [*self.uses.variables, *(value for value in self.names.values() if isinstance(value, str))]

    def _inputs(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        inputs = {name: self.names[name] for name in self.uses.values if name in self.names}
        inputs |= {name: columns[name] for name in self._column_names() if name in columns}
        return {name: _widened(value) for name, value in inputs.items()} if self.widens else inputs

    @contextmanager
    def _explaining_errors(self, snapshot: Snapshot) -> Iterator[None]:
        try:
            with np.errstate(divide="ignore", over="ignore"):  # infinities get an error of their own
                yield
        except patsy.PatsyError as error:
            message = f"{self.code} cannot be evaluated. {error.__cause__ or error.message}"
            texts = [name for name in self.uses.variables if _is_array_of(snapshot[name], "O")]
            if texts and "must be numeric" not in message:
                message += (
                    f"\nIf it is used as a number: {not_numeric(as_column(snapshot[texts[0]], texts[0]), texts[0])}"
                )
            raise ValueError(message) from error


def _is_array_of(value: Any, kinds: str) -> bool:
    return isinstance(value, pd.Series | np.ndarray) and value.dtype.kind in kinds


def _is_integer_array(value: Any) -> bool:
    if isinstance(value, pd.DataFrame):
        return any(dtype.kind in "iu" for dtype in value.dtypes)
    return _is_array_of(value, "iu")


def _widened(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return value.apply(_widened)
    return value.astype(float) if _is_integer_array(value) else value
