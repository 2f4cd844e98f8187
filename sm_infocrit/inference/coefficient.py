"""One coefficient across the candidates, and the regressors that a typed name stands for."""

import re
import warnings
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import brief, listing, suggestion
from ..formulas.columns import (
    WORTH_ABSORBING,
    ModelColumns,
    columns_of_models,
    subterm_columns,
    subterm_names,
)
from ..formulas.encoding import Encoding
from ..formulas.layout import Layout
from ..formulas.powers import read_at_zero
from ..formulas.syntax import Model, Term, name_key, squeezed
from ..likelihoods.designs import build_design
from ..linalg.arrays import Floats
from ..linalg.solution import Solution
from ..search.base import Search
from ..search.run import Outcome
from .candidate import fewest_absorbed

# Columns that magnify rounding errors this much leave a coefficient under five digits.
_MOST_MAGNIFICATION = 1e11
_MOST_IN_SUMMARY = 100  # columns

# One regressor: its name in each model that has it. The models may spell it differently.
Regressor = dict[Model, str]


def coefficient_table(outcome: Outcome, name: Any) -> pd.DataFrame:
    """The estimate and its error in each candidate; NaN where it is absent or not identified."""
    regressor, *others = regressors_named(outcome, name, outcome.scores.models)
    if others:
        columns = [next(reversed(found_one.values())) for found_one in (regressor, *others)]
        raise ValueError(f"{name} has several columns. Name one of {listing(columns)}.")
    return _table(outcome, name, regressor)


def coefficient_tables(outcome: Outcome, names: Sequence[Any]) -> dict[str, pd.DataFrame]:
    """A `coefficient_table` for each column of some regressors or terms, by its name."""
    regressors: dict[str, Regressor] = {}
    for name in names:
        found = regressors_named(outcome, name, outcome.scores.models)
        labels = (
            [name]
            if len(found) == 1
            else [next(reversed(found_one.values())) for found_one in found]
        )
        regressors.update(zip(labels, found, strict=True))
    if len(regressors) > _MOST_IN_SUMMARY:
        raise ValueError(
            f"{listing(names)} makes {len(regressors):,} columns, and a summary holds "
            f"{_MOST_IN_SUMMARY}. Name some of them, or use effect."
        )
    return {label: _table(outcome, label, regressor) for label, regressor in regressors.items()}


def _table(outcome: Outcome, name: str, regressor: Regressor) -> pd.DataFrame:
    scores = outcome.scores
    search = outcome.request.search
    has_failed = np.isnan(scores.table["llf"]) & (scores.table["n_params"] < outcome.encoding.nobs)
    column_names = {
        position: regressor[model]
        for position, model in enumerate(scores.models)
        if model in regressor and not has_failed[position]
    }

    table = np.full((len(scores.models), 2), np.nan)
    lacking = []
    for position, coef, std_err in _estimates(outcome, column_names):
        if np.isnan(coef):
            lacking.append(position)
        elif search.reader.own_fit(position) is not None and not outcome.covariance.is_named:
            table[position] = _as_fitted(search, position, column_names[position])
        else:
            table[position] = coef, std_err
    if lacking:
        names = search.names(scores.labels, scores.models, scores.winner)
        warnings.warn(
            f"{name} is a combination of other columns, or nearly so, in "
            f"{listing(names[position] for position in lacking)}. It has no estimate there.",
            RuntimeWarning,
            stacklevel=4,
        )
    return pd.DataFrame(table, scores.labels, ["coef", "std_err"])


def _estimates(
    outcome: Outcome, column_names: dict[int, str]
) -> Iterator[tuple[int, float, float]]:
    """The position, estimate and error for the column that is named in each of some candidates."""
    search = outcome.request.search
    models = outcome.scores.models
    covariance = outcome.covariance
    encoding = outcome.encoding.reported(models)
    as_in_fits = _as_in_fits(outcome, encoding)
    laid_out = _quickest_columns(outcome, encoding, column_names) or as_in_fits

    # Candidates with the same response and effects share a design, and so their passes over it.
    batches: dict[Hashable, list[int]] = {}
    for position, name in column_names.items():
        if name in laid_out[position].names(encoding):
            key = (models[position].responses, laid_out[position].effects)
            batches.setdefault(key, []).append(position)

    for positions in batches.values():
        first = models[positions[0]]
        likelihood = search.likelihood_of(first, outcome.likelihood)
        design = build_design(encoding, first, [laid_out[j] for j in positions], likelihood)
        waiting = iter(positions)
        for solutions in likelihood.solve_each(design, [laid_out[j].columns for j in positions]):
            solved = list(islice(waiting, len(solutions)))
            contrasts = []
            scales = []
            counts = []
            for position, solution in zip(solved, solutions, strict=True):
                in_fit = laid_out[position]
                layout = search.reader.layout(position) or Layout.of_model(encoding, in_fit)
                column = in_fit.names(encoding).index(column_names[position])
                contrasts.append(read_at_zero(layout, column))
                # Fits of one family may differ in their scale, as a quasi and a plain one do.
                own_likelihood = search.likelihood_of(models[position], likelihood)
                scales.append(own_likelihood.scale_of_llf(solution))
                if as_in_fits[position].effects:
                    counts.append(covariance.n_counted(solution))
                else:  # a fit with dummies counts them all
                    counts.append(solution.n_params)
            variances = covariance.of_each(solutions, contrasts, scales, counts)
            for position, solution, contrast, variance in zip(
                solved, solutions, contrasts, variances, strict=True
            ):
                yield position, _value(solution, contrast[0]), np.sqrt(variance.item())


def _as_in_fits(outcome: Outcome, encoding: Encoding) -> list[ModelColumns]:
    """The candidates' columns, with dummies wherever their statsmodels results have them."""
    fewest = fewest_absorbed(outcome) if outcome.likelihood.absorbs else np.inf
    return columns_of_models(encoding, outcome.scores.models, fewest, apart=True)


def _quickest_columns(
    outcome: Outcome, encoding: Encoding, column_names: dict[int, str]
) -> list[ModelColumns] | None:
    """The candidates' columns with more factors absorbed; None if that loses the column named."""
    if not outcome.likelihood.absorbs or "Intercept" in column_names.values():
        return None
    laid_out = columns_of_models(encoding, outcome.scores.models, WORTH_ABSORBING, apart=True)
    if all(name in laid_out[j].names(encoding) for j, name in column_names.items()):
        return laid_out
    return None


def _value(solution: Solution, contrast: Floats) -> float:
    """A contrast's estimate; NaN unless the rows determine it."""
    is_identified = solution.identified[contrast != 0].all()
    if not is_identified or solution.span.magnification[-1] >= _MOST_MAGNIFICATION:
        return np.nan
    return float(contrast @ solution.coefficients)


def _as_fitted(search: Search, position: int, name: str) -> tuple[float, float]:
    """The estimate in a user's own fit, with the error that the fit was made with."""
    fit = search.reader.own_fit(position)
    names = list(fit.model.data.xnames)
    column = names.index(name)
    layout = search.reader.layout(position)
    contrast = read_at_zero(layout, column)[0] if layout else np.eye(1, len(names), column)[0]
    used = np.flatnonzero(contrast)
    variance = contrast[used] @ np.asarray(fit.cov_params())[np.ix_(used, used)] @ contrast[used]
    return contrast[used] @ np.asarray(fit.params)[used], np.sqrt(variance)


# Finding a regressor by its name


@dataclass(frozen=True)
class _Entry:
    """One column of one model."""

    model: Model
    name: str
    term: Term
    meaning: Hashable  # shared by the columns of any models whose coefficients mean the same


def regressors_named(outcome: Outcome, name: Any, models: Sequence[Model]) -> list[Regressor]:
    """The regressor of that name, or else those of the term of that name.

    Spacing and the order of an interaction's factors do not matter. A lag or a column of `poly` is
    found in every order that has it, whichever of them is named, and a placeholder stands for each
    of its values.
    """
    if not isinstance(name, str):
        raise TypeError(f"A regressor is named by a string such as 'x', not {brief(name)}.")
    # Naming the levels of a large factor takes time, so it waits until nothing else matches.
    for fewest in dict.fromkeys([WORTH_ABSORBING, fewest_absorbed(outcome)]):
        laid_out = columns_of_models(outcome.encoding, models, fewest, apart=True)
        entries = _entries(outcome.encoding, models, laid_out)
        matches = _matches(outcome, name, entries)
        if matches:
            break
    else:
        raise _no_such_regressor(name, entries, laid_out)

    regressors: dict[Hashable, Regressor] = {match.meaning: {} for match in matches}
    for entry in entries:
        if entry.meaning in regressors:
            regressors[entry.meaning].setdefault(entry.model, entry.name)
    return _merged(list(regressors.values()))


def _entries(
    encoding: Encoding, models: Sequence[Model], laid_out: Sequence[ModelColumns]
) -> list[_Entry]:
    entries = []
    known = {}
    for model, model_columns in dict(zip(models, laid_out, strict=True)).items():
        for term, subterms in model_columns.coding.items():
            for subterm in subterms:
                if subterm not in known:
                    names = subterm_names(encoding, subterm)
                    known[subterm] = list(
                        zip(names, subterm_columns(encoding, subterm), strict=True)
                    )
                # The dummy of a level gives its mean, or its difference from the first level.
                in_full = frozenset(code for code, is_full in subterm if is_full)
                for name, column in known[subterm]:
                    meaning: Hashable = (column, in_full)
                    if encoding.dataset.given:  # the columns of users' fits have only their names
                        meaning = tuple(sorted(name.split(":")))
                    entries.append(_Entry(model, name, term, meaning))
    return entries


def _matches(outcome: Outcome, name: str, entries: list[_Entry]) -> list[_Entry]:
    """The columns that have the name, or else those whose term has it."""
    scores = outcome.scores
    keys = {entry.model: {name_key(name), name_key(f"Q({name!r})")} for entry in entries}
    for position, model in enumerate(scores.models):
        if model in keys:
            keys[model].update(
                map(name_key, outcome.request.search.spellings(name, scores, position))
            )

    by_column = []
    by_term = []
    for entry in entries:
        column_names, term_names = _spellings(outcome.request.search, entry)
        if keys[entry.model].intersection(map(name_key, column_names)):
            by_column.append(entry)
        if keys[entry.model].intersection(map(name_key, term_names)):
            by_term.append(entry)
    # Two levels may differ only in their spaces, and then the exact name decides.
    exact = {entry.model for entry in by_column if entry.name == name}
    by_column = [entry for entry in by_column if entry.name == name or entry.model not in exact]
    if len({entry.meaning for entry in by_term}) > 1 and ")[0]" not in squeezed(name):
        return by_term
    return by_column or by_term


def _spellings(search: Search, entry: _Entry) -> tuple[list[str], list[str]]:
    """The names of a column and of its term: in the model, and with a size as it was written."""
    term_name = ":".join(entry.term)
    written = ":".join(search.written(entry.term))
    column_names = [entry.name]
    if written != term_name and entry.name.startswith(term_name):
        number = entry.name.removeprefix(term_name) or "[0]"  # a single column has none
        column_names.append(written + number)
    return column_names, [term_name, written]


def _merged(regressors: list[Regressor]) -> list[Regressor]:
    """Columns that no model has together are one regressor, as `ns(x, d)[0]` is over the sizes."""
    merged = {model: name for regressor in regressors for model, name in regressor.items()}
    return [merged] if len(merged) == sum(map(len, regressors)) else regressors


def _no_such_regressor(
    name: str, entries: list[_Entry], laid_out: Sequence[ModelColumns]
) -> ValueError:
    for term in laid_out[0].effects:
        if name_key(":".join(term)) in (name_key(name), name_key(f"C({name})")):
            return ValueError(
                f"{name} is absorbed, so it has no coefficients. See best.fixed_effects."
            )
    known = sorted({entry.name for entry in entries})
    hint = suggestion(name, known)
    for entry in reversed(entries):
        term_name = ":".join(entry.term)
        if re.search(rf"\(.*\b{re.escape(name)}\b", term_name):
            hint = f" For the effect of {name} through {term_name}, call slopes({name!r})."
    return ValueError(f"No candidate has a regressor {name!r}. They have {listing(known)}.{hint}")
