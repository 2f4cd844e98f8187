"""The rows that every candidate is fitted on, with their weights and groups."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import counted, listing
from ..data.values import as_column, as_numbers
from ..numerics.arrays import Bools, Floats, Ints
from .snapshot import Table


def per_row(values: Any, name: str, table: Table, index: pd.Index, rows: Bools) -> pd.Series:
    """A column name, or one value for each of `index`. A Series aligns by index and must cover `rows`."""
    if isinstance(values, str):
        column = table[values]
    elif np.ndim(values) == 0:
        raise TypeError(f"{name} must be a column name or one value a row, not {values!r}.")
    else:
        column = as_column(values, name)
    has_labels = isinstance(values, pd.Series | pd.DataFrame) or (isinstance(values, str) and table.index is not None)
    if has_labels and not column.index.equals(index):
        if not (column.index.is_unique and index.is_unique):
            raise ValueError(
                f"{name} cannot be aligned with the data: the indexes differ and have repeated labels. Pass a column "
                "name, or an array in the order of the rows."
            )
        positions = column.index.get_indexer(index)
        if (positions[rows] < 0).any():
            raise ValueError(
                f"{name} has length {len(column):,} and its index lacks "
                f"{counted(int((positions[rows] < 0).sum()), 'row')} of the data. Give one value a row, under the "
                "data's index or as an array."
            )
        return column.iloc[positions]
    if len(column) != len(index):
        raise ValueError(
            f"{name} has length {len(column):,}, but the data has {len(index):,} rows. Give one value a row."
        )
    return column


@dataclass(frozen=True)
class Sample:
    """`index` and `rows` cover all the data; `weights` and `groups` only the rows fitted."""

    index: pd.Index
    rows: Bools
    dropped: dict[str, int]  # by cause; a row may have several
    weights: Floats | None = None
    groups: Ints | None = None
    group_labels: pd.Index | None = None

    @classmethod
    def choose(
        cls,
        index: pd.Index,
        missing: Sequence[tuple[str, Bools]],
        table: Table,
        weights: Any = None,
        groups: Any = None,
    ) -> "Sample":
        causes = {f"missing {code}": flags for code, flags in missing if flags.any()}
        rows = _without(causes, len(index))
        if weights is not None:
            what = f"weights ({weights})" if isinstance(weights, str) else "weights"
            weights = as_numbers(per_row(weights, "weights", table, index, rows), what)
            for flaw, flags in (("infinite", np.isinf(weights)), ("negative", weights < 0)):
                if flags.any():
                    raise ValueError(
                        f"{what} must be finite and not negative, but {counted(int(flags.sum()), 'row')} "
                        f"{'has' if flags.sum() == 1 else 'have'} {flaw} weight. Set those to 0 or NaN to drop the "
                        "rows."
                    )
            causes |= {"missing weight": np.isnan(weights), "zero weight": weights == 0}
        if groups is not None:
            groups = per_row(groups, "groups", table, index, rows)
            causes["missing group"] = groups.isna().to_numpy()
        rows = _without(causes, len(index))
        dropped = {cause: int(flags.sum()) for cause, flags in causes.items() if flags.any()}
        if not rows.any():
            reasons = f"of {len(index):,}, dropped for {describe_causes(dropped)}" if dropped else "the data is empty"
            raise ValueError(f"No rows are left to fit: {reasons}. Fill in the values or leave those variables out.")
        sample = cls(index, rows, dropped, None if weights is None else weights[rows])
        return sample if groups is None else sample.grouped(groups[rows])

    def grouped(self, groups: pd.Series) -> "Sample":
        codes, labels = pd.factorize(groups)
        if len(labels) < 2:
            raise ValueError(
                f"groups has a single group ({labels[0]}) in the rows fitted. Leaving one out needs at least two "
                "groups."
            )
        return replace(self, groups=codes, group_labels=labels)

    @property
    def nobs(self) -> int:
        return int(np.count_nonzero(self.rows))

    @property
    def n_dropped(self) -> int:
        return len(self.rows) - self.nobs

    @property
    def fitted_index(self) -> pd.Index:
        return self.index[self.rows] if self.n_dropped else self.index

    def on_fitted_rows(self, values: Any, name: str, table: Table) -> pd.Series:
        """Like `per_row`, also taking one value for each row fitted. None of those may be missing."""
        by_label = isinstance(values, str) or (
            isinstance(values, pd.Series) and not values.index.equals(self.fitted_index)
        )
        if not by_label and np.ndim(values) and len(values) == self.nobs:
            column = as_column(values, name)
        else:
            column = per_row(values, name, table, self.index, self.rows)[self.rows]
        if column.hasnans:
            raise ValueError(
                f"{name} is missing in {counted(int(column.isna().sum()), 'row')} of those fitted. Fill it in or drop "
                "them."
            )
        return column


def _without(causes: dict[str, Bools], n_rows: int) -> Bools:
    rows = np.ones(n_rows, dtype=bool)
    for flags in causes.values():
        rows &= ~flags
    return rows


def describe_causes(dropped: dict[str, int]) -> str:
    return listing(f"{cause} ({count:,})" for cause, count in dropped.items())
