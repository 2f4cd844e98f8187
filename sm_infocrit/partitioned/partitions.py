"""A Dask DataFrame as a source of rows. Dask is imported only once a caller has passed one."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import pandas as pd

Reduced = TypeVar("Reduced")

# Summaries that one task merges. They are all in memory at once, and more would spare few tasks.
_FAN_IN = 8


class Partitions:
    """The partitions of a frame, each of which is read where it lives.

    A pickle leaves the frame out, since its graph of tasks may hold the rows.
    """

    def __init__(self, frame: Any = None) -> None:
        self._frame = frame

    def __getstate__(self) -> dict[str, Any]:
        return {"_frame": None}

    def __len__(self) -> int:
        return len(self._tasks)

    def __bool__(self) -> bool:
        return True

    @property
    def frame(self) -> Any:
        if self._frame is None:
            raise not_in_pickle()
        return self._frame

    @property
    def empty(self) -> pd.DataFrame:
        """A frame with the columns and their types, but no rows."""
        from dask.dataframe.dispatch import make_meta

        return make_meta(self.frame)

    @property
    def has_dates(self) -> bool:
        """Whether the index or a column holds dates or periods."""
        empty = self.empty
        dtypes = [empty.index.dtype, *empty.dtypes]
        return any(dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype) for dtype in dtypes)

    def name_of(self, series: Any) -> Any:
        """The name of the column that a Dask Series is; None if it is none of them."""
        from dask.base import tokenize

        name = getattr(series, "name", None)
        if name in self.frame.columns and tokenize(series) == tokenize(self.frame[name]):
            return name
        return None

    def with_column(self, name: str, series: Any) -> "Partitions":
        return Partitions(self.frame.assign(**{name: series}))

    def only(self, names: Iterable[Any]) -> "Partitions":
        """With just some columns, so that no others are read from a file."""
        columns = list(names)
        try:
            self.frame[columns].optimize()
        except (KeyError, ValueError):  # Dask cannot move a choice of columns past `categorize`
            return Partitions(self.frame.map_partitions(operator.itemgetter(columns)))
        return Partitions(self.frame[columns])

    def reduce(
        self,
        function: Callable[[pd.DataFrame, int], Reduced | None],
        merge: Callable[[Reduced, Reduced], Reduced],
    ) -> Reduced | None:
        """One pass, on the scheduler in force. Only the last summary comes to the caller.

        ``function(partition, number)`` returns a summary, or None if it has nothing to add.
        ``merge(earlier, later)`` joins two, in a tree that keeps the order of the partitions.
        """
        from dask import delayed

        summarise = delayed(function, name="summarise", traverse=False, pure=False)
        join = delayed(functools.partial(_merged, merge), name="merge", traverse=False, pure=False)
        summaries = [summarise(task, number) for number, task in enumerate(self._tasks)]
        while len(summaries) > 1:
            starts = range(0, len(summaries), _FAN_IN)
            summaries = [join(*summaries[start : start + _FAN_IN]) for start in starts]
        return summaries[0].compute()

    def map(self, function: Callable[[pd.DataFrame], pd.Series]) -> Any:
        """A lazy Dask Series of floats, with the function's value on each partition."""
        from dask import delayed

        # As one task of its own, the function goes to each worker once.
        shared = delayed(_Task(function), traverse=False, pure=False)
        return self.frame.map_partitions(_apply, shared, meta=(None, float))

    @functools.cached_property
    def _tasks(self) -> list[Any]:
        """Made once, so that every pass numbers the partitions alike."""
        return list(self.frame.to_delayed())


class _Task:
    """Holds a function, which Dask would otherwise take for something to call."""

    def __init__(self, function: Callable[[pd.DataFrame], pd.Series]) -> None:
        self.function = function


def _apply(partition: pd.DataFrame, task: _Task) -> pd.Series:
    if partition.empty:
        return pd.Series(index=partition.index, dtype=float)
    return task.function(partition)


def _merged(merge: Callable[[Any, Any], Any], *summaries: Any) -> Any:
    present = [summary for summary in summaries if summary is not None]
    return None if not present else functools.reduce(merge, present)


def stack(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Rows of several partitions as one frame, with their categories joined as Dask joins them."""
    from dask.dataframe.dispatch import concat

    return concat(list(frames)).reset_index(drop=True)


def not_in_pickle() -> ValueError:
    return ValueError(
        "This needs another pass over the Dask DataFrame, and a pickle holds neither the frame nor "
        "its rows. It keeps the table, the notes, the summary, best and predict. For anything "
        "else, run the selection again on the frame."
    )
