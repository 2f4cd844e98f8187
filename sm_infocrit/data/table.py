"""The caller's data, read by name."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import brief, listing, suggestion
from .values import as_column, to_pandas


class Table:
    """Columns by name from a pandas or polars frame, a mapping, a structured array, or nothing."""

    def __init__(self, data: Any) -> None:
        self._data = data
        self.index = data.index if isinstance(data, pd.DataFrame) else None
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
