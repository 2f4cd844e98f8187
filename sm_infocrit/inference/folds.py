"""Folds: which rows each trains on, which it tests, and how a winner predicts those."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import brief, counted, whole_number
from ..data.dataset import Table, on_rows
from ..data.timeline import Timeline
from ..formulas.columns import cells, effects_of
from ..formulas.encoding import Encoding
from ..formulas.syntax import Model, Term
from ..formulas.timeline import lagged_response
from ..likelihoods.designs import observed_design
from ..likelihoods.predictor import Predictor
from ..linalg.arrays import Bools, Floats, Ints, factorize, is_nested
from ..linalg.chronology import Chronology
from ..parallel import ignoring
from ..search.run import Outcome
from .future import MAX_STEPS, Unroller, carried_errors, flags_of, last_known, memory_of

MAX_RUNS = 20_000  # selections from the start, which take minutes at the least
DEFAULT_FOLDS = 10
_MAX_REPEATS = 1000
_MOST_ORIGINS = 200
_MOST_SLOW_ORIGINS = 25  # for a search of terms, or one whose fits are iterated
_ROLLING_ROWS = 4 * 10**6  # over all the selections of a default rolling origin
_MOST_UNROLLED = 20  # times in one stretch of a rolling origin; each takes a pass for every step


@dataclass(frozen=True)
class Fold:
    """Rows are positions among all those of the data."""

    test: Ints
    train: Ints | None = None  # None: all the others
    until: int | None = None  # if so, train on the rows up to this tick

    def training_rows(self, timeline: Timeline | None, n_rows: int) -> Bools:
        if timeline and self.until is not None:
            chronology = timeline.chronology
            return (chronology.ticks <= self.until) & (chronology.units >= 0)
        if self.train is None:
            return ~flags_of(self.test, n_rows)
        return flags_of(self.train, n_rows)


@dataclass(frozen=True)
class Plan:
    """Each partition gives every row a fold from 0, or -1 if it is never left out."""

    description: str
    partitions: Sequence[Ints] = ()
    others: Sequence[Fold] = ()
    horizon: int | None = None  # of a rolling origin

    def __len__(self) -> int:
        return sum(int(labels.max()) + 1 for labels in self.partitions) + len(self.others)

    def splits_groups(self, encoding: Encoding) -> bool:
        """Whether some fold predicts rows of a group that it also trains on."""
        codes, _ = encoding.groups
        if codes is None or self.horizon:  # a rolling origin forecasts known units by design
            return False
        for labels in self.partitions:
            if pd.Series(labels[encoding.rows]).groupby(codes).nunique().max() > 1:
                return True
        groups = _everywhere(codes, encoding.rows)
        shared = (np.intersect1d(groups[fold.train], groups[fold.test]) for fold in self.others)
        return any((codes >= 0).any() for codes in shared)


@dataclass(frozen=True)
class FoldResult:
    """The winners of some folds, and their predictions for the test rows that were estimable."""

    rows: Ints  # positions among the rows fitted; a row comes once for each fold that tests it
    predictions: Floats  # NaN where the link gave a mean outside the range of the family
    wins: Counter[Model]
    n_not_estimable: int = 0
    is_partialled: bool = False  # some new group's effects were estimated from its own rows
    folds: Ints | None = None  # once pooled, a number for the fold of each of `rows`

    @classmethod
    def pooled(cls, results: Sequence["FoldResult"]) -> "FoldResult":
        wins = Counter[Model]()
        folds = []
        for result in results:
            # A result of several folds has one for each row.
            folds.append(wins.total() + np.arange(len(result.rows)) % max(result.wins.total(), 1))
            wins.update(result.wins)
        return cls(
            np.concatenate([result.rows for result in results]),
            np.concatenate([result.predictions for result in results]),
            wins,
            sum(result.n_not_estimable for result in results),
            any(result.is_partialled for result in results),
            np.concatenate(folds),
        )

    def by_row(self, values: Floats, nobs: int) -> Floats:
        """For each row fitted, the mean of its finite `values`; NaN if it has none."""
        rows = self.rows
        is_finite = np.isfinite(values)
        if not is_finite.all():
            rows = rows[is_finite]
            values = values[is_finite]
        with np.errstate(invalid="ignore"):
            return np.bincount(rows, values, nobs) / np.bincount(rows, minlength=nobs)


# Planning


def plan_folds(
    outcome: Outcome, folds: Any, repeats: Any, horizon: Any, rng: np.random.Generator
) -> Plan:
    """The folds that the arguments of `cross_validate` ask for."""
    encoding = outcome.encoding
    repeats = whole_number(repeats, "repeats", 1, _MAX_REPEATS)
    is_count = not isinstance(folds, Iterable) and not hasattr(folds, "split")
    is_rolling = is_count and _rolls(outcome, horizon)
    if horizon is not None and not is_rolling:
        raise ValueError(
            "horizon needs a rolling origin: pass time= to the selection, and leave out folds or "
            "give a number."
        )
    if repeats > 1 and (is_rolling or not is_count):
        raise ValueError(
            "repeats needs random folds, since these would be the same each time. "
            "Pass a number of folds."
        )

    if is_rolling:
        return _rolling(outcome, folds, horizon)
    if is_count:
        return _random(encoding, folds, repeats, rng)
    if isinstance(folds, str):
        return _each_in_turn(encoding, folds)
    if hasattr(folds, "split"):
        return _of_pairs(encoding, _split(outcome, folds), f"folds from {type(folds).__name__}")
    if _holds_pairs(folds):
        return _of_pairs(encoding, folds, "given folds")
    return _of_labels(encoding, folds)


def _rolls(outcome: Outcome, horizon: Any) -> bool:
    """A panel, or rows that only evenly spaced integers put in order, roll only when asked to."""
    if outcome.timeline is None:
        return False
    if horizon is not None:
        return True
    return outcome.timeline.is_declared and "groups" not in outcome.encoding.dataset.roles


def _units(encoding: Encoding) -> tuple[Ints, str]:
    """What is left out whole: a code for each row fitted, and its name."""
    groups, _ = encoding.groups
    if groups is None:
        return np.arange(encoding.nobs), "row"
    return groups, "group"


def _random(encoding: Encoding, count: Any, repeats: int, rng: np.random.Generator) -> Plan:
    units, noun = _units(encoding)
    n_units = int(units.max()) + 1
    if count is None:
        count = max(min(DEFAULT_FOLDS, n_units), 2)
    count = whole_number(count, "folds", 2)
    if count > n_units:
        raise ValueError(
            f"{count:,} folds need as many {noun}s, and there are {n_units:,}. Use fewer folds."
        )
    partitions = []
    for _ in range(repeats):
        labels = rng.permutation(n_units) % count
        partitions.append(_everywhere(labels[units], encoding.rows))
    return Plan(describe_random(count, repeats, noun), partitions)


def describe_random(count: int, repeats: int, noun: str) -> str:
    description = f"{count:,} random folds"
    if noun == "group":
        description += " of whole groups"
    if repeats > 1:
        description += f", {repeats} times"
    return description


def _each_in_turn(encoding: Encoding, folds: str) -> Plan:
    if folds.lower() != "loo":
        raise ValueError(
            "folds must be a number, 'loo', one label a row, a splitter or pairs of training and "
            f"test rows; got {brief(folds)}. For a column, pass data[{folds!r}]."
        )
    units, noun = _units(encoding)
    return Plan(f"each {noun} left out in turn", [_everywhere(units, encoding.rows)])


def _of_labels(encoding: Encoding, folds: Any) -> Plan:
    index = encoding.dataset.variables.index
    column = on_rows(folds, "folds", Table(None), index, encoding.rows)
    codes, labels = pd.factorize(column, sort=True)
    if len(labels) < 2:
        raise ValueError(
            "folds has a single label in the rows fitted. Cross-validation needs at least two."
        )
    partition = _everywhere(codes, encoding.rows)
    # A dropped row still tells a spline its x, so it leaves with its fold.
    if len(folds) == len(index):
        if isinstance(folds, pd.Series) and not folds.index.equals(index):
            folds = folds.reindex(index)
        partition = pd.Index(labels).get_indexer(np.asarray(folds))
    return Plan(f"{len(labels):,} given folds", [partition])


def _rolling(outcome: Outcome, count: Any, horizon: Any) -> Plan:
    """The second half of the times is forecast in stretches, with a new choice before each."""
    assert outcome.timeline
    chronology = outcome.timeline.chronology
    encoding = outcome.encoding
    if horizon is None:
        horizon = 1
    horizon = whole_number(horizon, "horizon", 1, MAX_STEPS)
    rows = np.flatnonzero(encoding.rows & (chronology.units >= 0))
    ticks, positions = np.unique(chronology.ticks[rows], return_inverse=True)
    first = max(len(ticks) // 2, int(np.searchsorted(ticks, ticks[0] + horizon)))
    available = len(ticks) - first
    if count is None:
        request = outcome.request
        is_quick = request.search.lists_all and not request.may_switch_to_ar1()
        most = (
            _MOST_ORIGINS if is_quick and outcome.likelihood.shares_triangle else _MOST_SLOW_ORIGINS
        )
        affordable = np.clip(_ROLLING_ROWS // encoding.nobs, DEFAULT_FOLDS, most)
        count = min(available, int(affordable))
    else:
        count = whole_number(count, "folds", 1)
    if not 0 < count <= available:
        raise ValueError(
            f"Only {available:,} times are left to forecast {horizon} ahead. "
            "Use fewer folds, or a shorter horizon."
        )

    stretches = np.where(positions < first, -1, (positions - first) * count // available)
    folds = []
    for part in parts_of(stretches):
        test = rows[part]
        folds.append(Fold(test, until=int(chronology.ticks[test].min()) - horizon))
    description = (
        f"a rolling origin by {outcome.timeline.source}: the last {available:,} of "
        f"{len(ticks):,} times, forecast {counted(horizon, 'step')} ahead, with "
        f"{counted(count, 'selection')}"
    )
    return Plan(description, others=folds, horizon=horizon)


def _split(outcome: Outcome, splitter: Any) -> Iterator[Any]:
    """As in a loop over `splitter.split(data, y, groups)`, with all the rows of the data."""
    encoding = outcome.encoding
    response = np.nan_to_num(encoding.responses[outcome.scores.chosen.responses[0]][:, 0])
    groups = encoding.dataset.column("groups")
    if groups is not None and groups.hasnans:
        # Splitters refuse a missing label. They sort the labels, so ranks give the same folds.
        groups = pd.factorize(groups.to_numpy(), sort=True)[0]
    elif groups is not None:
        groups = np.asarray(groups.tolist())
    with ignoring(UserWarning):  # that the splitter has no use for the groups
        pairs = splitter.split(np.zeros((len(response), 1)), response, groups)
        return iter(list(itertools.islice(pairs, MAX_RUNS + 1)))


def _holds_pairs(folds: Any) -> bool:
    if isinstance(folds, Iterator):
        return True
    if not isinstance(folds, list | tuple) or not folds:
        return False
    return isinstance(folds[0], list | tuple) and any(np.ndim(rows) for rows in folds[0])


def _of_pairs(encoding: Encoding, pairs: Iterable[Any], noun: str) -> Plan:
    """Each pair has the training rows and the test rows."""
    folds = []
    for pair in itertools.islice(pairs, MAX_RUNS + 1):
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise ValueError(
                f"Each of the folds must be a pair of training and test rows; got {brief(pair)}. "
                "For one label a row, pass a list or an array."
            )
        train, test = (_positions(rows, len(encoding.rows)) for rows in pair)
        if np.intersect1d(train, test).size:
            raise ValueError(
                "A fold trains on rows that it tests, so its error would be too low. "
                "Keep its training and test rows apart."
            )
        if len(np.unique(train)) < len(train):
            raise ValueError(
                "A fold repeats training rows, as a bootstrap does. Give each row at most once."
            )
        if encoding.rows[test].any():
            folds.append(Fold(np.unique(test), train))
    if not folds:
        raise ValueError(
            "folds has no test rows among those fitted. If it is a generator, it may have been "
            "used up; pass a new one, or a list."
        )
    if len(folds) > MAX_RUNS:
        raise ValueError(f"There are more than {MAX_RUNS:,} folds. Ten are usually enough.")
    return Plan(f"{len(folds):,} {noun}", others=folds)


def _positions(rows: Any, n_rows: int) -> Ints:
    if not np.size(rows):
        return np.zeros(0, dtype=np.int64)
    try:
        return np.atleast_1d(np.arange(n_rows)[np.asarray(rows)])
    except IndexError as error:
        raise ValueError(
            f"The rows of a fold must be positions among the {n_rows:,} rows of the data, as for "
            f"iloc, or a flag for each; got {brief(rows)}."
        ) from error


def _everywhere(labels: Ints, rows: Bools) -> Ints:
    """Spread codes from the rows fitted to all those of the data, with -1 for the others."""
    partition = np.full(len(rows), -1)
    partition[rows] = labels
    return partition


def parts_of(labels: Ints) -> list[Ints]:
    """The rows of each label from 0."""
    keys: Any = labels
    if labels.max() <= np.iinfo(np.int16).max:
        keys = labels.astype(np.int16)  # which NumPy sorts in linear time
    order = np.argsort(keys, kind="stable")
    return [*np.split(order, np.cumsum(np.bincount(labels + 1))[:-1])[1:]]


# Predicting


def nested_in_groups(encoding: Encoding, terms: Iterable[Term]) -> list[Term]:
    """Those of some terms, and of the absorbed ones, whose levels each lie inside one group."""
    groups, _ = encoding.groups
    factors = [
        term
        for term in (*terms, *encoding.absorbed)
        if encoding.levels(term) and groups is not None
    ]
    return [term for term in factors if is_nested(factorize(cells(encoding, term))[0], groups)]


def predict_fold(
    predictor: Predictor, fold: Fold, fitted: Bools, nested: list[Term], horizon: int | None
) -> FoldResult:
    """Predict those test rows of a fold that `fitted` flags, `horizon` steps ahead if it is given.

    A new group estimates the effects of the `nested` terms from its own rows.
    """
    encoding = predictor.encoding
    test = np.sort(fold.test[fitted[fold.test]])
    on = replace(encoding, rows=flags_of(test, len(fitted)), effects={})
    linear, is_partialled = _linear_predictor(predictor, on, nested)
    means = predictor.likelihood.family.mean(linear)
    is_estimable = ~np.isnan(linear)
    is_out_of_range = is_estimable & np.isnan(means)

    timeline = encoding.dataset.timeline
    if horizon and timeline:
        # A row gets no forecast if its origin has a gap, or was passed over.
        means = _ahead(predictor, timeline.chronology, test, means, horizon)
    is_kept = ~np.isnan(means) | is_out_of_range
    return FoldResult(
        rows=np.searchsorted(np.flatnonzero(fitted), test[is_kept]),
        predictions=means[is_kept],
        wins=Counter([predictor.model]),
        n_not_estimable=int(np.count_nonzero(~is_estimable & ~is_kept)),
        is_partialled=is_partialled,
    )


def _linear_predictor(
    predictor: Predictor, on: Encoding, nested: list[Term]
) -> tuple[Floats, bool]:
    """The test rows' linear predictor, or NaN; and whether any group fitted its own effects."""
    encoding = predictor.encoding
    model = predictor.model
    is_new_group = np.zeros(on.nobs, dtype=bool)
    has_new_level = np.zeros(on.nobs, dtype=bool)
    for term in (*model.terms, *encoding.absorbed):
        if term in nested:
            is_new_group |= ~np.isin(cells(on, term), cells(encoding, term))
            continue
        for code, source in encoding.levels(term).items():
            if not any(code in other for other in nested):
                has_new_level |= source.missing(on.values_of(code))[on.rows]

    regressors = predictor.unchecked_regressors(on)
    linear = predictor.linear(regressors)
    if is_new_group.any():
        # The training rows' encoding has no codes for these levels, so they are read again.
        rows = flags_of(np.flatnonzero(on.rows)[is_new_group], len(on.rows))
        of_nested = Encoding.learn([model.with_terms(nested)], encoding.dataset, rows=rows)
        observed = observed_design(on, model, predictor.likelihood.family)
        observed = observed.take(np.flatnonzero(is_new_group))
        linear[is_new_group] = predictor.likelihood.with_own_effects(
            observed, linear[is_new_group], effects_of(of_nested, nested)
        )
    is_estimable = predictor.is_estimable(on, regressors) | is_new_group
    linear[has_new_level | ~is_estimable] = np.nan
    return linear, bool(is_new_group.any())


def _ahead(
    predictor: Predictor, chronology: Chronology, test: Ints, means: Floats, horizon: int
) -> Floats:
    """The forecasts made `horizon` steps before, from `means` that use the latest responses."""
    encoding = predictor.encoding
    ticks = chronology.ticks
    if horizon == 1 or not lagged_response(encoding, predictor.model):
        return means + _carried(predictor, chronology, test, ticks[test] - horizon)
    if not predictor.likelihood.is_gaussian:
        raise ValueError(
            "With family=, a model with lags of the response is forecast one step ahead only. "
            "Use horizon=1."
        )

    response = encoding.responses[predictor.model.responses[0]][:, 0]
    variables = encoding.dataset.variables
    variables = replace(variables, columns=variables.names | variables.columns)
    memory = memory_of(encoding)
    forecasts = np.full(len(test), np.nan)
    targets = np.unique(ticks[test])
    for target in targets[:: math.ceil(len(targets) / _MOST_UNROLLED)]:
        origin = target - horizon
        is_near = (origin - memory <= ticks) & (ticks <= target)
        window = np.flatnonzero(is_near & (chronology.units >= 0))
        is_hidden = ticks[window] > origin
        unroller = Unroller.hiding(predictor, variables.take(window), response[window], is_hidden)
        steps = [np.flatnonzero(ticks[window] == tick) for tick in range(origin + 1, target + 1)]
        carried = [
            _carried(predictor, chronology, window[rows], np.full(len(rows), origin))
            for rows in steps
        ]
        path = unroller.unroll(steps, carried)

        wanted = np.flatnonzero(ticks[test] == target)
        forecasts[wanted] = path[np.searchsorted(window, test[wanted])]
        has_gap = not all(map(len, steps)) or np.isnan(response[window]).any()
        is_unexplained = np.isnan(forecasts[wanted]).all() and not np.isnan(means[wanted]).all()
        if is_unexplained and not has_gap:
            unroller.refuse_unknown_lags(steps[-1])
    return forecasts


def _carried(predictor: Predictor, chronology: Chronology, rows: Ints, origins: Ints) -> Floats:
    """What AR(1) errors carry to some rows from the last residual known at their origins."""
    if not predictor.rho:
        return np.zeros(len(rows))
    encoding = predictor.encoding
    response = encoding.responses[predictor.model.responses[0]][:, 0]
    known = encoding.at(~np.isnan(response)).rows
    last = last_known(chronology, known, chronology.units[rows], origins)
    return carried_errors(predictor, encoding, chronology, last, chronology.ticks[rows])[0]
