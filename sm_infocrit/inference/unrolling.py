"""Predicting several steps ahead, with each prediction standing in the lags of the next."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..arguments import listing
from ..data.variables import Variables
from ..formulas.absorption import Regressors
from ..formulas.code import read_code
from ..formulas.encoding import Encoding
from ..formulas.timeline import lagged_response
from ..numerics.arrays import Bools, Floats, Ints
from ..numerics.autoregression import decay
from ..numerics.chronology import Chronology
from ..terms.basis import Basis
from .predictor import Predictor, spread

MAX_STEPS = 1000  # intervals take a matrix of steps by steps


@dataclass(frozen=True)
class Unroller:
    """`variables` hold the past and the rows to predict."""

    predictor: Predictor
    variables: Variables
    response: Floats  # NaN where it is not known

    @classmethod
    def hiding(
        cls, predictor: Predictor, variables: Variables, response: Floats, hidden: Bools
    ) -> "Unroller":
        """Neither the response nor what it is made of can be seen in the `hidden` rows."""
        columns = dict(variables.columns)
        for name in lagged_response(predictor.encoding, predictor.model):
            columns[name] = pd.Series(variables[name], variables.index).mask(hidden)
        visible = np.where(hidden, np.nan, response)
        return cls(predictor, replace(variables, columns=columns), visible)

    def encoded(self, response: Floats) -> Encoding:
        """With these values wherever the formula reads the response."""
        code = ast.unparse(read_code(self.predictor.model.responses[0]).root)
        known = {code: pd.Series(response, self.variables.index)}
        return self.predictor.encoding.on(self.variables, known)

    def regressors(self, on: Encoding, rows: Ints) -> Regressors:
        """NaN in the rows that are incomplete."""
        complete = on.at(flags_of(rows, len(on.rows)))
        found = self.predictor.regressors(complete)
        return Regressors(
            spread(found.matrix, complete)[rows],
            spread(found.known, complete)[rows],
            spread(found.leverages, complete)[rows],
        )

    def unroll(self, steps: Sequence[Ints], carried: Sequence[Floats]) -> Floats:
        """The response, with the rows of each step filled in turn.

        `carried` is what is expected of their errors.
        """
        predictor = self.predictor
        if not lagged_response(predictor.encoding, predictor.model):
            steps = [np.concatenate(steps)]  # no step waits for another
            carried = [np.concatenate(carried)]
        response = self.response.copy()
        for rows, errors in zip(steps, carried, strict=True):
            linear = predictor.linear(self.regressors(self.encoded(response), rows))
            response[rows] = predictor.likelihood.mean(linear) + errors
        return response

    def refuse_unknown_lags(self, rows: Ints) -> None:
        """For predictions that are missing although their data is not."""
        on = self.encoded(np.nan_to_num(self.response))
        codes = [
            code for code, own in on.sources.items() if own.missing(on.values[code])[rows].all()
        ]
        if codes:
            raise ValueError(
                f"{listing(codes)} cannot be computed for the future. Lags of the response must be "
                f"written with the response itself, as in lags({self.predictor.model.response}, "
                "1), and the last rows must have the values that they need."
            )


def flags_of(rows: Ints, n_rows: int) -> Bools:
    """True at some positions. A negative one stands for no row."""
    flags = np.zeros(n_rows, dtype=bool)
    flags[rows[rows >= 0]] = True
    return flags


def memory_of(encoding: Encoding) -> float:
    """How many steps back the factors look, at most."""
    memory = 0
    for source in encoding.sources.values():
        if not source.expression.is_transparent():
            return np.inf
        states = [*source.expression.learnt.values(), getattr(source, "basis", None)]
        memory = max(memory, sum(state.reach for state in states if isinstance(state, Basis)))
    return memory


def last_known(chronology: Chronology, known: Bools, units: Ints, until: Ints) -> Ints:
    """For each of `units`, its last `known` row at or before a tick; -1 if it has none."""
    rows = np.flatnonzero(known & (chronology.units >= 0))
    all_units = np.concatenate([chronology.units[rows], units])
    all_ticks = np.concatenate([chronology.ticks[rows], until])

    # The sort is stable, so a question comes after a known row of the same unit and tick.
    order = np.lexsort((all_ticks, all_units))
    is_known = order < len(rows)
    latest = np.maximum.accumulate(np.where(is_known, np.arange(len(order)), -1))[~is_known]
    questions = order[~is_known]
    answers = order[latest]
    is_answered = (latest >= 0) & (all_units[answers] == all_units[questions])

    last = np.full(len(units), -1, dtype=np.int64)
    last[questions[is_answered] - len(rows)] = rows[answers[is_answered]]
    return last


def carried_errors(
    predictor: Predictor, on: Encoding, chronology: Chronology, last: Ints, ticks: Ints
) -> tuple[Floats, Floats]:
    """What AR(1) errors carry from the `last` rows of `on` to some ticks, and its share of them."""
    rho = predictor.solution.triangle.design.rho
    if not rho:
        return np.zeros(len(ticks)), np.zeros(len(ticks))
    shares, _ = decay(rho, np.where(last < 0, np.inf, ticks - chronology.ticks[last]))
    origins = on.at(flags_of(last, len(on.rows)))
    response = on.responses[predictor.model.responses[0]][:, 0]
    residuals = response - spread(predictor.means(origins), origins)
    return shares * np.nan_to_num(residuals[last]), shares
