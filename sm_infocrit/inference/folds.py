"""Which rows each fold trains on and which it predicts."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import brief, counted, whole_number
from ..data.dataset import on_rows
from ..data.table import Table
from ..numerics.arrays import Bools, Ints
from ..searches.run import Outcome
from .forecast import MAX_STEPS

_MOST_ORIGINS = 200
_ROLLING_ROWS = 4 * 10**6  # over all the selections of a default rolling origin


@dataclass(frozen=True)
class Fold:
    """Rows are positions among all those of the data."""

    test: Ints
    train: Ints | None = None  # None: all the others
    until: int | None = None  # if so, train on the rows up to this tick


@dataclass(frozen=True)
class Plan:
    description: str
    partitions: Sequence[
        Ints
    ] = ()  # each gives every row a fold from 0, or -1 if it is never left out
    others: Sequence[Fold] = ()
    horizon: int | None = None

    def __len__(self) -> int:
        return sum(int(labels.max()) + 1 for labels in self.partitions) + len(self.others)


def parts_of(labels: Ints) -> list[Ints]:
    """The rows of each label from 0."""
    order = np.argsort(labels.astype(np.int16) if labels.max() < 2**15 else labels, kind="stable")
    return [*np.split(order, np.cumsum(np.bincount(labels + 1))[:-1])[1:]]


def plan_folds(
    outcome: Outcome, folds: Any, repeats: Any, horizon: Any, rng: np.random.Generator
) -> Plan:
    encoding, repeats = outcome.encoding, whole_number(repeats, "repeats", 1, 1000)
    groups, is_random = (
        encoding.groups()[0],
        folds is None
        or (np.ndim(folds) == 0 and not isinstance(folds, str) and not hasattr(folds, "split")),
    )
    units, noun = (np.arange(encoding.nobs), "row") if groups is None else (groups, "group")
    is_rolling = (
        is_random and outcome.timeline is not None and (groups is None or horizon is not None)
    )
    if horizon is not None and not is_rolling:
        raise ValueError(
            "horizon needs a rolling origin: pass time= to the selection, and leave out folds or give a number."
        )
    if repeats > 1 and (is_rolling or not is_random):
        raise ValueError(
            "repeats needs random folds, since these would be the same each time. Pass a number of folds."
        )
    if is_rolling:
        return _rolling(
            outcome, folds, 1 if horizon is None else whole_number(horizon, "horizon", 1, MAX_STEPS)
        )
    if is_random:
        n_units = int(units.max()) + 1
        count = min(10, n_units) if folds is None else whole_number(folds, "folds", 2)
        if count > n_units or n_units < 2:
            raise ValueError(
                f"{max(count, 2):,} folds need as many {noun}s, and there are {n_units:,}. Use fewer folds."
            )
        partitions = [
            _everywhere((rng.permutation(n_units) % count)[units], encoding.rows)
            for _ in range(repeats)
        ]
        how = (
            f"{count:,} random folds"
            + " of whole groups" * (groups is not None)
            + f", {repeats} times" * (repeats > 1)
        )
        return Plan(how, partitions)
    if isinstance(folds, str):
        if folds.lower() != "loo":
            raise ValueError(
                f"folds must be a number, 'loo', one label a row or a splitter; got {brief(folds)}. For a column, pass "
                f"data[{folds!r}]."
            )
        return Plan(f"each {noun} left out in turn", [_everywhere(units, encoding.rows)])
    if hasattr(folds, "split"):
        own = list(_split(outcome, folds))
        return Plan(f"{len(own):,} folds from {type(folds).__name__}", others=own)
    index = encoding.dataset.variables.index
    codes, labels = pd.factorize(
        on_rows(folds, "folds", Table(None), index, encoding.rows), sort=True
    )
    if len(labels) < 2:
        raise ValueError(
            "folds has a single label in the rows fitted. Cross-validation needs at least two."
        )
    partition = _everywhere(codes, encoding.rows)
    if len(folds) == len(
        index
    ):  # a dropped row still tells a spline its x, so it leaves with its fold
        partition = pd.Index(labels).get_indexer(
            folds.reindex(index)
            if isinstance(folds, pd.Series) and not folds.index.equals(index)
            else np.asarray(folds)
        )
    return Plan(f"{len(labels):,} given folds", [partition])


def _rolling(outcome: Outcome, count: Any, horizon: int) -> Plan:
    """The second half of the times is forecast, in stretches before each of which the model is chosen anew."""
    assert outcome.timeline
    chronology, encoding = outcome.timeline.chronology, outcome.encoding
    rows = np.flatnonzero(encoding.rows & (chronology.units >= 0))
    ticks, positions = np.unique(chronology.ticks[rows], return_inverse=True)
    first = max(len(ticks) // 2, int(np.searchsorted(ticks, ticks[0] + horizon)))
    available = len(ticks) - first
    count = (
        min(available, int(np.clip(_ROLLING_ROWS // encoding.nobs, 10, _MOST_ORIGINS)))
        if count is None
        else whole_number(count, "folds", 1)
    )
    if not 0 < count <= available:
        raise ValueError(
            f"Only {available:,} times are left to forecast {horizon} ahead. Use fewer folds, or a shorter horizon."
        )
    stretches = np.where(positions < first, -1, (positions - first) * count // available)
    folds = [
        Fold(rows[own], until=int(chronology.ticks[rows[own]].min()) - horizon)
        for own in parts_of(stretches)
    ]
    how = (
        f"a rolling origin by {outcome.timeline.source}: the last {available:,} of {len(ticks):,} times, forecast "
        f"{counted(horizon, 'step')} ahead, with {counted(count, 'selection')}"
    )
    return Plan(how, others=folds, horizon=horizon)


def _everywhere(labels: Ints, rows: Bools) -> Ints:
    partition = np.full(len(rows), -1)
    partition[rows] = labels
    return partition


def _split(outcome: Outcome, splitter: Any) -> Iterator[Fold]:
    """It is given all the rows of the data, as in a loop over `splitter.split(data)`."""
    encoding, groups = outcome.encoding, outcome.encoding.dataset.column("groups")
    response = np.nan_to_num(encoding.responses[outcome.scores.chosen.responses[0]][:, 0])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        splits = list(
            splitter.split(
                np.zeros((len(response), 1)),
                response,
                None if groups is None else pd.factorize(groups)[0],
            )
        )
    for train, test in splits:
        train, test = (np.arange(len(response))[rows] for rows in (train, test))
        if np.intersect1d(train, test).size:
            raise ValueError(
                "The splitter gave a fold that trains on rows it tests. Its error would be too low."
            )
        yield Fold(test, train)
