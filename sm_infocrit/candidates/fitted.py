"""Candidates given as statsmodels results, which must already share rows, response and weights."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..fits.least_squares import LeastSquares, UnsupportedFitError
from ..formulas.engine import design_of
from ..formulas.layout import Layout
from ..formulas.sample import Sample
from ..formulas.snapshot import Snapshot, Table
from ..formulas.storage import with_portable_data
from ..formulas.syntax import Model, references
from ..numerics.arrays import Floats
from ..numerics.family import CONSTANT, Family, Problem
from .base import Candidates
from .options import Options
from .refit import check_fit, fit_model


class FittedCandidates(Candidates):
    def __init__(
        self, snapshot: Snapshot, sample: Sample, options: Options, labels: pd.Index, fits: Sequence[Any]
    ) -> None:
        super().__init__(snapshot, sample, options, labels)
        self.fits = list(fits)

    @cached_property
    def solved(self) -> list[LeastSquares]:
        return [LeastSquares(fit) for fit in self.fits]

    @cached_property
    def _numbered(self) -> tuple[Floats, list[Floats], list[tuple[int, ...]]]:
        """The response, the distinct columns, and each fit's numbers among them."""
        numbers: dict[bytes, int] = {}
        distinct: list[Floats] = []
        models = []
        for solved in self.solved:
            response, columns = solved.arrays()
            digests = [hashlib.blake2b(column.tobytes()).digest() for column in columns]
            for digest, column in zip(digests, columns, strict=True):
                if digest not in numbers:
                    numbers[digest] = len(distinct)
                    distinct.append(column.copy())
            models.append(tuple(numbers[digest] for digest in digests[1:]))
        return response, distinct, models

    def _build_family(self) -> Family:
        response, columns, models = self._numbered
        shared = set(models[0]).intersection(*models[1:])
        problem = Problem.from_columns(columns, response, self.sample.weights, self.sample.groups)
        if CONSTANT in shared and self.solved[0].covariance is None:
            problem = replace(problem, centred=True)
        return Family(problem, models, tuple(column for column in dict.fromkeys(models[0]) if column in shared))

    @property
    def log_det(self) -> float:
        return self.solved[0].log_det

    def whiten(self, values: Floats) -> Floats:
        return values if self.solved[0].covariance is None else self.solved[0].model.whiten(values)

    def named_columns(self, position: int) -> list[tuple[int, str]]:
        return list(zip(self.family.models[position], self.fits[position].model.exog_names, strict=True))

    def parsed_models(self) -> list[Model]:
        designs = [(fit.model.endog_names, design_of(fit.model)) for fit in self.fits]
        return [
            Model(response, tuple(term for term, _ in Layout.of(design).terms))
            for response, design in designs
            if design
        ]

    def fit(self, position: int) -> Any:
        fit, solved, options = self.fits[position], self.solved[position], self.options
        rank, rss = int(self.columns["n_params"][position]), self.columns["mse"][position] * self.sample.nobs
        solved.require_data()
        if options.cov_type or (rss > 0 and not solved.solution[2]):
            keywords = dict(options.cov_kwds or {})
            for key in keywords.keys() & {"groups", "time"}:  # a row of zero weight borrows a neighbour's label
                keywords[key] = keywords[key][np.maximum(np.cumsum(solved.rows) - 1, 0)]
            fit = fit_model(self._portable(fit).model, rank, options.cov_type, keywords)
        return check_fit(fit, rank, rss)

    def portable_fits(self) -> list[Any]:
        return [self._portable(fit) for fit in self.fits]

    def _portable(self, fit: Any) -> Any:
        return with_portable_data(fit, self._frame)

    @cached_property
    def _frame(self) -> pd.DataFrame:
        return self.snapshot.frame(self.sample.index)


def fitted_candidates(
    fits: Sequence[Any], labels: pd.Index, data: Any, groups: Any, options: Options
) -> FittedCandidates:
    solved = [read_fit(fit, label) for fit, label in zip(fits, labels, strict=True)]
    for label, other in zip(labels[1:], solved[1:], strict=True):
        _refuse_different(solved[0], other, f"{labels[0]!r} and {label!r}")
    first, sample = solved[0], _sample_of(solved[0])
    table = Table(getattr(first.model.data, "frame", None) if data is None else data)
    if groups is not None:
        if first.covariance is not None:
            raise ValueError("groups cannot be left out of a GLS fit with correlated errors. Drop groups=.")
        sample = sample.grouped(sample.on_fitted_rows(groups, "groups", table))
    candidates = FittedCandidates(_snapshot_of(solved, sample), sample, options.on(sample, table), labels, fits)
    candidates.solved = solved
    return candidates


def read_fit(fit: Any, label: Any) -> LeastSquares:
    try:
        solved = LeastSquares(fit)
        solved.require_data()
        _ = solved.solution
    except UnsupportedFitError as error:
        raise UnsupportedFitError(f"Model {label!r} cannot be compared. {error}") from None
    return solved


def _row_labels(solved: LeastSquares) -> pd.Index | None:
    labels = solved.model.data.row_labels
    return None if labels is None else labels[solved.rows]


def _refuse_different(first: LeastSquares, other: LeastSquares, names: str) -> None:
    labels, other_labels = _row_labels(first), _row_labels(other)
    if first.nobs != other.nobs or (
        labels is not None and other_labels is not None and not labels.equals(other_labels)
    ):
        detail = (
            f"{first.nobs:,} and {other.nobs:,}" if first.nobs != other.nobs else "as many, but other labels or order"
        )
        raise ValueError(
            f"{names} were fitted on different rows ({detail}), so their criteria cannot be compared. Pass their "
            "formulas and the data to put them on one sample, or refit them on the same rows and weights."
        )
    if not _same(first.model.endog[first.rows], other.model.endog[other.rows]):
        raise ValueError(
            f"{names} have different values of the response ({first.model.endog_names} and {other.model.endog_names}), "
            "so their errors cannot be compared. Refit them with the same response on the same rows."
        )
    if not _same(first.weights, other.weights) or not _same(first.covariance, other.covariance):
        raise ValueError(
            f"{names} have different weights or GLS covariances, so their errors are on different scales. Refit them "
            "with the same ones."
        )


def _same(first: Floats | None, second: Floats | None) -> bool:
    if first is None or second is None:
        return first is second
    return bool(np.abs(first - second.astype(float)).max() <= 1e-14 * np.abs(first).max())


def _sample_of(solved: LeastSquares) -> Sample:
    """The rows of the fit among those of its data, as far as statsmodels remembers them."""
    data = solved.model.data
    missing = list(getattr(data, "missing_row_idx", []))
    n_rows, frame = len(solved.rows) + len(missing), getattr(data, "frame", None)
    if isinstance(frame, pd.DataFrame) and len(frame) == n_rows:
        index = frame.index
    elif data.row_labels is None or (frame is not None and not isinstance(frame, pd.DataFrame)):
        index = pd.RangeIndex(n_rows)
    else:
        index, missing = data.row_labels, []
    rows = np.ones(len(index), dtype=bool)
    rows[missing] = False
    rows[np.flatnonzero(rows)[~solved.rows]] = False
    dropped = {"missing values": len(missing), "zero weight": int((~solved.rows).sum())}
    return Sample(index, rows, {cause: count for cause, count in dropped.items() if count}, solved.weights)


def _snapshot_of(solved: Sequence[LeastSquares], sample: Sample) -> Snapshot:
    """The columns that the fits' formulas use, from those frames that have the sample's index."""
    columns: dict[str, Any] = {}
    for model in (one.model for one in solved):
        design, frame = design_of(model), getattr(model.data, "frame", None)
        if design and isinstance(frame, pd.DataFrame) and frame.index.equals(sample.index):
            table, codes = Table(frame), [model.endog_names, *(factor.name() for factor in design.factor_infos)]
            names = {name for code in codes for name in references(code).variables} - columns.keys()
            columns |= {name: table[name].copy() for name in sorted(names) if name in table}
    return Snapshot(columns, {}, sample.index)
