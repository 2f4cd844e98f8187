"""From a name that the user types to the regressors that it means, in each of some models."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from ..arguments import brief, listing, suggestion
from ..formulas.columns import subterm_columns, subterm_names
from ..formulas.designs import WORTH_ABSORBING, Columned, columned
from ..formulas.encoding import Encoding
from ..formulas.syntax import Model, name_key, squeezed
from ..searches.run import Outcome
from .predictor import fewest_absorbed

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
        laid_out = columned(outcome.encoding, models, fewest, apart=True)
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
    encoding: Encoding, models: Sequence[Model], laid_out: Sequence[Columned]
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
    name: str, entries: list[_Entry], laid_out: Sequence[Columned]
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
