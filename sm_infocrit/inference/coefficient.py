"""One coefficient, found by its name, across the candidates."""

import re
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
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
from ..formulas.syntax import Model, name_key, squeezed
from ..likelihoods.predictor import fewest_absorbed
from ..linalg.arrays import Floats
from ..linalg.covariance import Covariance
from ..linalg.solution import Solution
from ..search.fits import Fitted
from ..search.run import Outcome

# One regressor: its name in each model that has it. The models may spell it differently.
Regressor = dict[Model, str]


@dataclass(frozen=True)
class _Entry:
    """One column of one model."""

    model: Model
    name: str
    term: str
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
    for model, own in dict(zip(models, laid_out, strict=True)).items():
        for term, subterms in own.coding.items():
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
                    entries.append(_Entry(model, name, ":".join(term), meaning))
    return entries


def _matches(outcome: Outcome, name: str, entries: list[_Entry]) -> list[_Entry]:
    """The columns that have the name, or else those whose term has it."""
    scores = outcome.scores
    keys = {entry.model: {name_key(name)} for entry in entries}
    for position, model in enumerate(scores.models):
        if model in keys:
            keys[model].update(
                map(name_key, outcome.request.search.spellings(name, scores, position))
            )

    by_column = [entry for entry in entries if name_key(entry.name) in keys[entry.model]]
    # Two levels may differ only in their spaces, and then the exact name decides.
    exact = {entry.model for entry in by_column if entry.name == name}
    by_column = [entry for entry in by_column if entry.name == name or entry.model not in exact]
    by_term = [entry for entry in entries if name_key(entry.term) in keys[entry.model]]
    if len({entry.meaning for entry in by_term}) > 1 and ")[0]" not in squeezed(name):
        return by_term
    return by_column or by_term


def _merged(regressors: list[Regressor]) -> list[Regressor]:
    """Columns that no model has together are one regressor, as `ns(x, d)[0]` is over the sizes."""
    merged = {model: name for regressor in regressors for model, name in regressor.items()}
    if len(merged) == sum(map(len, regressors)):
        return [merged]
    return regressors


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
        if re.search(rf"\(.*\b{re.escape(name)}\b", entry.term):
            hint = f" For {name}, name the term {entry.term!r}, or call slopes({name!r})."
    return ValueError(f"No candidate has a regressor {name!r}. They have {listing(known)}.{hint}")


def coefficient_table(outcome: Outcome, name: Any) -> pd.DataFrame:
    scores = outcome.scores
    search = outcome.request.search
    regressor, *others = regressors_named(outcome, name, scores.models)
    if others:
        columns = [next(reversed(own.values())) for own in (regressor, *others)]
        raise ValueError(f"{name} has several columns. Name one of {listing(columns)}.")

    failed = np.isnan(scores.table["llf"]) & (scores.table["n_params"] < outcome.encoding.nobs)
    spellings = [set[str]() for _ in scores.models]
    for position, model in enumerate(scores.models):
        if model in regressor and not failed[position]:
            spellings[position].add(regressor[model])
    found = estimates(outcome, scores.models, spellings, outcome.covariance)
    if isinstance(search, Fitted) and not outcome.covariance.is_named:
        for position in found:
            if np.isfinite(found[position][0]):
                found[position] = _as_fitted(search, position, spellings[position])

    names = search.names(scores.labels, scores.models, scores.winner)
    lacking = [names[position] for position in found if np.isnan(found[position][0])]
    if lacking:
        warnings.warn(
            f"{name} is a combination of other columns, or nearly so, in {listing(lacking)}. "
            "It has no estimate there.",
            RuntimeWarning,
            stacklevel=3,
        )
    rows = [found.get(position, (np.nan, np.nan))[:2] for position in range(len(names))]
    return pd.DataFrame(rows, scores.labels, ["coef", "std_err"])


def estimates(
    outcome: Outcome, models: Sequence[Model], spellings: Sequence[set[str]], covariance: Covariance
) -> dict[int, tuple[float, float, float]]:
    """The estimate, its error and its degrees of freedom, in each model that has the regressor."""
    encoding, likelihood, most = (
        outcome.encoding.reported(models),
        outcome.likelihood,
        fewest_absorbed(outcome),
    )
    # Absorbing what a fit gives dummies saves time, unless the coefficient is one of theirs.
    for fewest in dict.fromkeys([WORTH_ABSORBING, most] if likelihood.absorbs else [np.inf]):
        laid_out = columns_of_models(encoding, models, fewest, apart=True)
        contrasts = {
            p: _contrast(outcome, encoding, models[p], own, spellings[p])
            for p, own in enumerate(laid_out)
        }
        held = {
            position: contrast for position, contrast in contrasts.items() if contrast is not None
        }
        if held and ({"Intercept"} not in spellings or not any(own.effects for own in laid_out)):
            break
    batches: dict[Any, list[int]] = {}
    for position in held:
        batches.setdefault((models[position].responses, laid_out[position].effects), []).append(
            position
        )
    are_absorbed = (
        [bool(own.effects) for own in columns_of_models(encoding, models, most, apart=True)]
        if likelihood.absorbs
        else []
    )
    found = {}
    for positions in batches.values():
        likelihood = outcome.request.search.likelihood_of(models[positions[0]], outcome.likelihood)
        design = likelihood.design(encoding, models[positions[0]], [laid_out[p] for p in positions])
        waiting = iter(positions)
        for solutions in likelihood.solve_each(design, [laid_out[p].columns for p in positions]):
            own = [next(waiting) for _ in solutions]
            counts = [
                covariance.n_counted(s) if are_absorbed and are_absorbed[p] else s.n_params
                for p, s in zip(own, solutions, strict=True)
            ]
            variances = covariance.of_each(
                solutions,
                [held[p] for p in own],
                list(map(likelihood.scale_of_llf, solutions)),
                counts,
            )
            for position, solution, variance in zip(own, solutions, variances, strict=True):
                value = (
                    (held[position] @ solution.coefficients).item()
                    if _is_estimable(solution, held[position])
                    else np.nan
                )
                found[position] = (
                    value,
                    np.sqrt(variance.item()) + 0 * value,
                    covariance.df(solution.df_resid),
                )
    return found


def _contrast(
    outcome: Outcome, encoding: Encoding, model: Model, own: ModelColumns, spellings: set[str]
) -> Floats | None:
    column = next(
        (column for column, name in enumerate(own.names(encoding)) if name in spellings), None
    )
    if column is None:
        return None
    search = outcome.request.search
    layout = (
        search.layout(search.models.index(model))
        if isinstance(search, Fitted) and model in search.models
        else None
    )
    return read_at_zero(layout or Layout.of_model(encoding, own), column)


def _is_estimable(solution: Solution, contrast: Floats) -> bool:
    return bool(
        solution.identified[contrast[0] != 0].all() and solution.span.magnification[-1] < 1e11
    )


def _as_fitted(search: Fitted, position: int, spellings: set[str]) -> tuple[float, float, float]:
    """With the errors that the fit was made with."""
    fit = search.fits[position]
    names = list(fit.model.data.xnames)
    column, layout = (
        next(column for column, name in enumerate(names) if name in spellings),
        search.layout(position),
    )
    contrast = (read_at_zero(layout, column) if layout else np.eye(1, len(names), column))[0]
    used = np.flatnonzero(contrast)
    variance = contrast[used] @ np.asarray(fit.cov_params())[np.ix_(used, used)] @ contrast[used]
    return contrast[used] @ np.asarray(fit.params)[used], np.sqrt(variance), fit.df_resid
