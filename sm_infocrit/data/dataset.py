"""All the rows of a selection's data, with the columns that its options name. Nothing is learnt yet."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import counted, listing
from ..numerics.arrays import Bools, Floats
from .table import Table
from .values import as_column, as_numbers
from .variables import Variables


@dataclass(frozen=True)
class Dataset:
    variables: Variables
    roles: dict[str, Any] = field(
        default_factory=dict
    )  # the column that holds "weights", "groups", "time" and so on
    excluded: dict[str, Bools] = field(default_factory=dict)  # rows that no model can use, by cause
    given: dict[str, tuple[str, ...]] = field(
        default_factory=dict
    )  # terms held as matrices, with their column names
    unaligned: dict[str, Bools] = field(
        default_factory=dict
    )  # an error to raise if any of some rows is fitted

    @classmethod
    def read(cls, variables: Variables, table: Table, options: Mapping[str, Any]) -> "Dataset":
        """`options` gives each role a column name, one value a row, or None."""
        columns, roles, unaligned = dict(variables.columns), {}, dict[str, Bools]()
        for role, values in options.items():
            if values is not None:
                column, lacking = aligned(values, role, table, variables.index)
                name = roles[role] = column_name(values, table) or _unused(role, table, variables)
                columns.setdefault(name, column.copy())
                unaligned |= lacking
        dataset = cls(replace(variables, columns=columns), roles, unaligned=unaligned)
        return replace(dataset, excluded=dataset._unusable())

    def __len__(self) -> int:
        return len(self.variables)

    def column(self, role: str) -> pd.Series | None:
        return self.variables.columns[self.roles[role]] if role in self.roles else None

    def numbers(self, role: str) -> Floats | None:
        return as_numbers(self.column(role), self._describe(role)) if role in self.roles else None

    def order(self) -> dict[str, Any]:
        """The columns that `time=` makes the default time and unit of lags."""
        roles = self.roles
        if "time" not in roles:
            return {}
        is_panel = "groups" in roles or (
            "absorb" in roles and self.variables[roles["time"]].dropna().duplicated().any()
        )
        return {"time": roles["time"]} | (
            {"by": roles.get("groups", roles.get("absorb"))} if is_panel else {}
        )

    def _describe(self, role: str) -> str:
        return role if self.roles[role] == role else f"{role} ({self.roles[role]})"

    def _unusable(self) -> dict[str, Bools]:
        nouns = {"weights": "weight", "groups": "group"}
        causes = {
            f"missing {nouns.get(role, role)}": self.variables[name].isna().to_numpy()
            for role, name in self.roles.items()
            if not role.startswith("absorb")
        }
        for role in ("weights", "exposure"):
            if (values := self.numbers(role)) is not None:
                noun = nouns.get(role, role)
                for flaw, count in (
                    ("infinite", np.isinf(values).sum()),
                    ("negative", (values < 0).sum()),
                ):
                    if count:
                        raise ValueError(
                            f"{self._describe(role)} must be finite and not negative, but {counted(int(count), 'row')} "
                            f"{'has' if count == 1 else 'have'} {flaw} {noun}. Set those to 0 or NaN to drop the rows."
                        )
                causes[f"zero {noun}"] = values == 0
        return {cause: flags for cause, flags in causes.items() if flags.any()}


def column_name(values: Any, table: Table) -> Any:
    """The column of the table that an option names, or whose values it holds."""
    if isinstance(values, str):
        return values
    is_named = isinstance(values, pd.Series) and values.name in table
    return values.name if is_named and as_column(values, "").equals(table[values.name]) else None


def _unused(name: str, table: Table, variables: Variables) -> str:
    while name in table or name in variables:
        name += "_"
    return name


def aligned(
    values: Any, name: str, table: Table, index: pd.Index
) -> tuple[pd.Series, dict[str, Bools]]:
    """A column name, or one value for each of `index`. A Series aligns by label; rows that it lacks get an error."""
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
                f"{name} cannot be aligned with the data: the indexes differ and have repeated labels. Pass a column "
                "name, or an array in the order of the rows."
            )
        error = (
            f"{name} has length {len(column):,} and its index lacks rows of the data. Give one value a row, under the "
            "data's index or as an array."
        )
        return as_column(column.reindex(index), name), {error: ~index.isin(column.index)}
    if len(column) != len(index):
        raise ValueError(
            f"{name} has length {len(column):,}, but the data has {len(index):,} rows. Give one value a row."
        )
    return column.set_axis(index), {}


def refuse_unaligned(unaligned: Mapping[str, Bools], rows: Bools) -> None:
    for error, lacking in unaligned.items():
        if (lacking & rows).any():
            raise ValueError(error)


def on_rows(values: Any, name: str, table: Table, index: pd.Index, rows: Bools) -> pd.Series:
    """Like `aligned`, cut to `rows`, and also taking one value for each of those. None may be missing."""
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
            f"{name} is missing in {counted(int(column.isna().sum()), 'row')} of those fitted. Fill it in or drop them."
        )
    return column


def describe_causes(dropped: Mapping[str, int]) -> str:
    return listing(f"{cause} ({count:,})" for cause, count in dropped.items())
