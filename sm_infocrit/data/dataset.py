"""From the caller's data to a private copy of the columns that a selection uses.

A `Table` looks into the data as the caller holds it, and is never kept. A `Dataset` is the copy:
the formulas' `Variables`, and the columns that the options name.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import brief, counted, listing, suggestion
from ..linalg.arrays import Bools, Floats, needs_memory
from ..partitioned.partitions import Partitions
from ..partitioned.sketch import Sketch
from .timeline import Timeline
from .values import as_column, as_numbers, is_dask, is_time, refuse_infinite, to_pandas
from .variables import Variables

_NOUNS = {"weights": "weight", "groups": "group"}
_GLIMPSE = 10  # rows looked at first, for each distinct value that is wanted


class Table:
    """Columns by name from a pandas or polars frame, a mapping, a structured array, or nothing.

    If it `takes_dask`, a Dask DataFrame becomes its `partitions`, and its columns have no rows.
    """

    def __init__(self, data: Any, takes_dask: bool = False) -> None:
        self.partitions = None
        if is_dask(data) and hasattr(data, "columns"):
            if not takes_dask:
                raise ValueError(
                    "This takes data in memory, and would have to load a Dask DataFrame whole. "
                    "Only the selections and their predict take one. Pass some of its rows, such "
                    "as data.head(1000)."
                )
            self.partitions = Partitions(data)
            data = self.partitions.empty
        self._data = data
        self.index = None
        if isinstance(data, pd.DataFrame):
            self.index = data.index
        if data is None or isinstance(data, Mapping):
            self.names = list(data or ())
        elif isinstance(data, np.ndarray) and data.dtype.names:
            self.names = list(data.dtype.names)
        elif hasattr(data, "columns") and hasattr(data, "shape"):
            self.names = list(getattr(data, "column_names", data.columns))
        else:
            raise TypeError(f"data must be a DataFrame or a dict of columns, not {brief(data)}.")

    def __contains__(self, name: Any) -> bool:
        return name in self.names

    def __getitem__(self, name: Any) -> Any:
        """A clean Series for a column; anything else in a mapping as it is."""
        if name not in self.names:
            raise self.unknown(name)
        if self.names.count(name) > 1:
            raise ValueError(
                f"The data has several columns named {name!r}. Rename or drop all but one."
            )
        given = self._data[name]
        value = to_pandas(given)
        if np.ndim(value) != 1:
            return value
        column = as_column(value, name)
        if isinstance(self._data, Mapping) and not isinstance(given, pd.Series):
            # Values without labels go with the Series beside them.
            for other in self._data.values():
                if isinstance(other, pd.Series) and len(other) == len(column):
                    return column.set_axis(other.index)
        return column

    def holds_times(self, name: Any) -> bool:
        column = self[name]
        return isinstance(column, pd.Series) and is_time(column)

    def holds_text(self, name: Any) -> bool:
        return pd.Series(to_pandas(self._data[name])).dtype.kind == "O"

    def n_distinct(self, names: Iterable[Any], most: int) -> dict[Any, int]:
        """The distinct numbers in each of some columns, counted up to `most`; 0 for other types."""
        counts = dict.fromkeys(names, 0)
        if self.partitions is None:
            for name in counts:
                column = self[name]
                if isinstance(column, pd.Series) and column.dtype.kind in "iuf":
                    # The first rows usually settle it, and spare a look at all the others.
                    count = column.iloc[: _GLIMPSE * most].nunique()
                    if count < most:
                        count = column.nunique()
                    counts[name] = min(count, most)
            return counts

        # Dask's own types cannot tell: it has objects for decimals, and floats for empty text.
        names = [name for name in counts if self._data[name].dtype not in ("string", "category")]

        def sketch_each(partition: pd.DataFrame, number: int) -> dict[Any, Sketch]:
            columns = {name: as_column(partition[name], name) for name in names}
            return {
                name: Sketch.of(as_numbers(column, name), most + 1)
                for name, column in columns.items()
                if column.dtype.kind in "iuf"
            }

        def merge_each(earlier: dict[Any, Sketch], later: dict[Any, Sketch]) -> dict[Any, Sketch]:
            return {name: earlier[name].merge(later[name]) for name in earlier if name in later}

        sketches = self.partitions.only(names).reduce(sketch_each, merge_each) or {}
        return counts | {name: min(sketch.n_distinct, most) for name, sketch in sketches.items()}

    def unknown(self, name: Any) -> ValueError:
        if self._data is None:
            return ValueError(
                f"{name!r} is not a variable of the caller, and no data was given. Pass data=."
            )
        labels = [str(label) for label in self.names]
        hint = suggestion(str(name), self.names)
        if any(str(name) in label and (";" in label or "\t" in label) for label in labels):
            hint = " The header was not split: read the file with its own sep= and decimal=."
        elif not hint and (
            len(labels) == 1
            or sum(label.startswith("Unnamed: ") for label in labels) >= len(labels) / 2
        ):
            hint = " If the file has a title above its header, read it with skiprows=."
        if self.index is not None and name in self.index.names:
            hint = " It is in the index: call reset_index() first."
        for label in labels:
            if not label.isidentifier() and re.split(r"\W", label)[0] == name:
                hint = f' For the column {label!r}, write Q("{label}").'
        return ValueError(
            f"{name!r} is not a column of the data, "
            f"which has {listing(map(repr, self.names), 12)}.{hint}"
        )


@dataclass(frozen=True)
class Dataset:
    variables: Variables
    # The column that holds "weights", "groups", "time" and so on.
    roles: dict[str, Any] = field(default_factory=dict)
    # Rows that no model can use, by cause.
    excluded: dict[str, Bools] = field(default_factory=dict)
    # Terms held as matrices, with their column names.
    given: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # Errors, each to be raised if any of its rows is fitted.
    unaligned: dict[str, Bools] = field(default_factory=dict)
    timeline: Timeline | None = None  # None: the rows are not in time
    # If the rows are in a Dask DataFrame, `variables` has the columns but not their values.
    partitions: Partitions | None = None

    @classmethod
    def read(cls, variables: Variables, table: Table, options: Mapping[str, Any]) -> "Dataset":
        """`options` gives each role a column name, one value a row, or None."""
        if table.partitions:
            return cls._of_partitions(variables, table, options)
        columns = dict(variables.columns)
        roles = {}
        unaligned: dict[str, Bools] = {}
        for role, values in options.items():
            if values is not None:
                column, lacking = aligned(values, role, table, variables.index)
                name = column_name(values, table) or _unused(role, table, variables)
                roles[role] = name
                columns.setdefault(name, column.copy())
                unaligned |= lacking
        dataset = cls.checked(replace(variables, columns=columns), roles)
        return replace(dataset, unaligned=unaligned)

    @classmethod
    def checked(cls, variables: Variables, roles: dict[str, Any]) -> "Dataset":
        """The dataset with its roles' values checked, and the rows that they exclude marked."""
        dataset = cls(variables, roles)
        dataset.refuse_invalid("weights", "exposure", "offset")
        return replace(dataset, excluded=dataset._unusable())

    @classmethod
    def _of_partitions(
        cls, variables: Variables, table: Table, options: Mapping[str, Any]
    ) -> "Dataset":
        partitions = table.partitions
        assert partitions
        for role, values in options.items():
            if values is not None and role != "weights":
                raise needs_memory(f"{role.rstrip('0123456789')}=")
        weights = options.get("weights")
        if weights is None:
            return cls(variables, partitions=partitions)

        name = column_name(weights, table)
        if name is not None:
            column = table[name]
        elif is_dask(weights) and weights.ndim == 1:
            name = _unused("weights", table, variables)
            partitions = partitions.with_column(name, weights)
            column = partitions.empty[name]
        else:
            raise ValueError(
                "With a Dask DataFrame, weights must be the name of a column or a Dask Series."
            )
        variables = replace(variables, columns=variables.columns | {name: column})
        return cls(variables, {"weights": name}, partitions=partitions)

    def __len__(self) -> int:
        return len(self.variables)

    def column(self, role: str) -> pd.Series | None:
        return None if role not in self.roles else self.variables.columns[self.roles[role]]

    def numbers(self, role: str) -> Floats | None:
        if role not in self.roles:
            return None
        return as_numbers(self.column(role), self._describe(role))

    def refuse_invalid(self, *roles: str) -> None:
        """Refuse infinite values in these roles, and negative ones except in an offset."""
        for role in roles:
            if role not in self.roles or self.roles[role] not in self.variables.columns:
                continue
            what = self._describe(role)
            values = as_numbers(self.column(role), what)
            if role == "offset":
                refuse_infinite(values, what)
                continue
            for flaw, flags in (("infinite", np.isinf(values)), ("negative", values < 0)):
                count = int(flags.sum())
                if count:
                    verb = "has" if count == 1 else "have"
                    raise ValueError(
                        f"{what} must be finite and not negative, but {counted(count, 'row')} "
                        f"{verb} {flaw} {_NOUNS.get(role, role)}. Set those to 0 or NaN to drop "
                        "the rows."
                    )

    def _describe(self, role: str) -> str:
        return role if self.roles[role] == role else f"{role} ({self.roles[role]})"

    def _unusable(self) -> dict[str, Bools]:
        causes = {
            f"missing {_NOUNS.get(role, role)}": self.variables[name].isna().to_numpy()
            for role, name in self.roles.items()
            if not role.startswith("absorb")
        }
        for role in ("weights", "exposure"):
            values = self.numbers(role)
            if values is not None:
                causes[f"zero {_NOUNS.get(role, role)}"] = values == 0
        return {cause: flags for cause, flags in causes.items() if flags.any()}


def column_name(values: Any, table: Table) -> Any:
    """The column of the table that an option names, or whose values it holds."""
    if isinstance(values, str):
        return values
    if table.partitions and is_dask(values):
        return table.partitions.name_of(values)
    is_named = isinstance(values, pd.Series) and values.name in table
    if is_named and as_column(values, "").equals(table[values.name]):
        return values.name
    return None


def _unused(name: str, table: Table, variables: Variables) -> str:
    while name in table or name in variables:
        name += "_"
    return name


def aligned(
    values: Any, name: str, table: Table, index: pd.Index
) -> tuple[pd.Series, dict[str, Bools]]:
    """A column name, or one value for each of `index`.

    A Series aligns by label, and the rows that it lacks come back under an error message.
    """
    if name == "groups" and _lists_columns(values, table, len(index)):
        raise ValueError(
            "groups takes one column, as in groups='firm', not a list. For errors clustered two "
            "ways, pass cov_type='cluster' and cov_kwds={'groups': ['firm', 'year']}. For a unit "
            "that several columns name together, pass groups=data.groupby([...]).ngroup()."
        )
    if isinstance(values, str):
        column = table[values]
    elif np.ndim(values) == 0:
        raise TypeError(f"{name} must be a column name or one value a row, not {values!r}.")
    else:
        column = as_column(values, name)
    has_labels = isinstance(values, pd.Series | pd.DataFrame) or (
        isinstance(values, str) and table.index is not None
    )
    if has_labels and not column.index.equals(index):
        if not (column.index.is_unique and index.is_unique):
            raise ValueError(
                f"{name} cannot be aligned with the data: the indexes differ and have repeated "
                "labels. Pass a column name, or an array in the order of the rows."
            )
        error = (
            f"{name} has length {len(column):,} and its index lacks rows of the data. Give one "
            "value a row, under the data's index or as an array."
        )
        return as_column(column.reindex(index), name), {error: ~index.isin(column.index)}
    if len(column) != len(index):
        raise ValueError(
            f"{name} has length {len(column):,}, but the data has {len(index):,} rows. Give one "
            "value a row."
        )
    return column.set_axis(index), {}


def _lists_columns(values: Any, table: Table, n_rows: int) -> bool:
    """Whether an option holds columns or their names, where it should hold one value a row."""
    if isinstance(values, pd.DataFrame):
        return values.shape[1] > 1
    if not isinstance(values, list | tuple) or len(values) in (0, n_rows):
        return False
    return all(np.ndim(entry) == 1 or entry in table for entry in values)


def refuse_unaligned(unaligned: Mapping[str, Bools], rows: Bools) -> None:
    for error, lacking in unaligned.items():
        if (lacking & rows).any():
            raise ValueError(error)


def on_rows(values: Any, name: str, table: Table, index: pd.Index, rows: Bools) -> pd.Series:
    """Like `aligned`, for just `rows`, of which none may be missing. It may have their length."""
    by_label = isinstance(values, str) or (
        isinstance(values, pd.Series) and not values.index.equals(index[rows])
    )
    if not by_label and np.ndim(values) and len(values) == np.count_nonzero(rows):
        column = as_column(values, name)
    else:
        column, lacking = aligned(values, name, table, index)
        refuse_unaligned(lacking, rows)
        column = column[rows]
    if column.hasnans:
        raise ValueError(
            f"{name} is missing in {counted(int(column.isna().sum()), 'row')} of those fitted. "
            "Fill it in or drop them."
        )
    return column


def describe_causes(dropped: Mapping[str, int]) -> str:
    return listing(f"{cause} ({count:,})" for cause, count in dropped.items())
