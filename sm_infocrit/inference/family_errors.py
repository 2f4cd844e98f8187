"""What follows from a family once a model is chosen: its default errors, and new rows' trials."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..criteria.table import QUANTITIES
from ..data.variables import Variables
from ..formulas.encoding import Encoding
from ..formulas.expression import Expression
from ..formulas.factor import read_response
from ..likelihoods.glm import GLM
from ..likelihoods.glm_noise import Dispersion, is_counts
from ..likelihoods.predictor import Predictor
from ..linalg.arrays import Floats
from ..search.run import Outcome


def with_family_errors(outcome: Outcome) -> Outcome:
    """A family fixes the variance. Where the response or weights belie it, errors are robust."""
    likelihood = outcome.likelihood
    assert isinstance(likelihood, GLM)
    encoding = outcome.encoding
    covariance = outcome.covariance
    remarks = []
    for code, label in encoding.successes.items():
        remarks.append(f"The model is for the chance that {code} is {label!r}.")

    is_users_fit = bool(encoding.dataset.given)
    if likelihood.family.has_fixed_scale and not covariance.is_named and not is_users_fit:
        reason = _why_robust(outcome, likelihood)
        if reason or "weights" in encoding.dataset.roles:
            covariance = replace(covariance, kind="HC3")
        if reason:
            remarks.append(reason)
    if _is_at_edge(outcome, likelihood):
        remarks.append(
            f"The chosen fit lies on the edge of what the {likelihood.family.link_name} link "
            "allows: some fitted means are at an end of their range. It is the maximum there, but "
            "errors and intervals near those rows are too small. Another link avoids the edge."
        )

    use_t = covariance.use_t and covariance.is_named and covariance.kind != "nonrobust"
    return replace(
        outcome,
        covariance=replace(covariance, use_t=use_t),
        scores=replace(outcome.scores, remarks=[*remarks, *outcome.scores.remarks]),
    )


def _why_robust(outcome: Outcome, likelihood: GLM) -> str:
    """A note, if the response does not have its family's variance."""
    observed = likelihood.observed(outcome.encoding, outcome.scores.chosen)
    dispersion = dispersion_found(outcome)
    if dispersion.is_overdispersed:
        ratio = dispersion.noise
        if observed.weights is not None:
            ratio /= observed.weights.mean()
        cause = f"The response is overdispersed, with {ratio:.3g} times the family's variance"
    elif not is_counts(likelihood.family, observed):
        cause = "The response is not whole counts, and the family does not tell its variance"
    else:
        return ""
    note = f"{cause}, so the fits have robust errors (HC3)."
    criterion = outcome.scores.criterion
    if QUANTITIES[criterion].scale == "likelihood" and criterion != "ebic":
        note += f" {criterion} ignores that; choose by cp."
    return note


def dispersion_found(outcome: Outcome) -> Dispersion:
    """The dispersion behind the table, read back from its optimism of 2 φ p / n."""
    likelihood = outcome.likelihood
    assert isinstance(likelihood, GLM)
    table = outcome.scores.table
    nobs = outcome.encoding.nobs
    observed = likelihood.observed(outcome.encoding, outcome.scores.chosen)
    largest = int(np.argmax(np.where(np.isnan(table["llf"]), -1, table["n_params"])))
    n_params = int(table["n_params"][largest])
    value = table["optimism"][largest] * nobs / (2 * max(n_params, 1))
    return likelihood.dispersion_with_value(observed, value, nobs - n_params)


def _is_at_edge(outcome: Outcome, likelihood: GLM) -> bool:
    if not likelihood.family.edges:
        return False
    chosen = Predictor.fit(outcome.encoding, outcome.scores.chosen, likelihood)
    return chosen.solution.triangle.design.is_at_edge


def new_trials(predictor: Predictor, on: Encoding) -> Floats | None:
    """The trials of each row of `on`, NaN where its data does not tell them; None for no shares.

    In `s + I(n - s)` they need only n. So each column that the data lacks is tried with two values,
    and the trials are known where they come out the same.
    """
    if predictor.design.trials is None:
        return None
    first = _total(predictor, on.dataset.variables, stand_in=0.0)
    second = _total(predictor, on.dataset.variables, stand_in=1.0)
    return np.where(np.isclose(first, second, rtol=1e-12), first, np.nan)[on.rows]


def _total(predictor: Predictor, new: Variables, stand_in: float) -> Floats:
    """Successes plus failures, with `stand_in` for every value that is not there."""
    fitted = predictor.encoding.dataset
    total = np.zeros(len(new))
    for code in predictor.model.responses:
        if code in fitted.given:  # a fit's response, which is held as a matrix under its code
            total += np.ravel(new.columns.get(code, np.nan))
            continue
        expression = Expression.of(code, fitted.variables)
        columns = {}
        for name in filter(fitted.variables.has_rows, expression.column_names()):
            column = pd.Series(new.columns.get(name, np.nan), new.index)
            if pd.api.types.is_numeric_dtype(column):
                column = column.astype(float).fillna(stand_in)
            columns[name] = column
        total += read_response(expression, replace(new, columns=columns))[0][:, 0]
    return total
