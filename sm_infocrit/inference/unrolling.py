"""Predicting several steps ahead, with each prediction standing in for the response in the lags of the next."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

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
        names = lagged_response(predictor.encoding, predictor.model)
        columns = {name: pd.Series(variables[name], variables.index).mask(hidden) for name in names}
        return cls(
            predictor,
            replace(variables, columns=variables.columns | columns),
            np.where(hidden, np.nan, response),
        )

    def encoded(self, response: Floats) -> Encoding:
        text = ast.unparse(read_code(self.predictor.model.responses[0]).root)
        return self.predictor.encoding.on(
            self.variables, {text: pd.Series(response, self.variables.index)}
        )

    def regressors(self, on: Encoding, rows: Ints) -> Regressors:
        """NaN in the rows that are incomplete."""
        own = on.at(np.isin(range(len(on.rows)), rows))
        return Regressors(
            *(spread(part, own)[rows] for part in vars(self.predictor.regressors(own)).values())
        )

    def unroll(self, steps: Sequence[Ints], carried: Sequence[Any]) -> Floats:
        """The response, with the rows of each step filled in turn. `carried` is what is expected of their errors."""
        predictor, response = self.predictor, self.response.copy()
        is_recursive, on = bool(lagged_response(predictor.encoding, predictor.model)), None
        for rows, errors in zip(steps, carried, strict=True):
            on = self.encoded(response) if on is None or is_recursive else on
            response[rows] = (
                predictor.likelihood.mean(predictor.linear(self.regressors(on, rows))) + errors
            )
        return response

    def refuse_unknown_lags(self, rows: Ints) -> None:
        """For predictions that are missing although their data is not."""
        on, response = self.encoded(np.nan_to_num(self.response)), self.predictor.model.response
        if codes := [
            code
            for code, source in on.sources.items()
            if source.missing(on.values[code])[rows].all()
        ]:
            raise ValueError(
                f"{listing(codes)} cannot be computed for the future. Lags of the response must be written with the "
                f"response itself, as in lags({response}, 1), and the last rows must have the values that they need."
            )


def memory_of(encoding: Encoding) -> float:
    """How many steps back the factors look, at most."""
    reaches = [0.0]
    for source in encoding.sources.values():
        states = [*source.expression.learnt.values(), getattr(source, "basis", None)]
        reach = sum(state.reach for state in states if isinstance(state, Basis))
        reaches.append(reach if source.expression.is_transparent() else np.inf)
    return max(reaches)


def last_known(chronology: Chronology, known: Bools, units: Ints, until: Ints) -> Ints:
    """For each of `units`, its last `known` row at or before a tick; -1 if it has none."""
    rows = np.flatnonzero(known & (chronology.units >= 0))
    table = pd.DataFrame(
        {"unit": chronology.units[rows], "tick": chronology.ticks[rows], "row": rows}
    ).sort_values("tick")
    asked = pd.DataFrame({"unit": units, "tick": until}).sort_values("tick")
    found = pd.merge_asof(asked, table, on="tick", by="unit").row.fillna(-1).to_numpy(np.int64)
    return found[np.argsort(asked.index)]


def carried_errors(
    predictor: Predictor, on: Encoding, chronology: Chronology, last: Ints, ticks: Ints
) -> tuple[Floats, Floats]:
    """What AR(1) errors carry from the `last` rows of `on` to some ticks, and the share that this is."""
    rho = predictor.solution.triangle.design.rho
    if not rho:
        return np.zeros(len(ticks)), np.zeros(len(ticks))
    shares = decay(rho, np.where(last < 0, np.inf, ticks - chronology.ticks[last]))[0]
    own = on.at(np.isin(range(len(on.rows)), last))
    residuals = on.responses[predictor.model.responses[0]][:, 0] - spread(predictor.means(own), own)
    return shares * np.nan_to_num(residuals[last]), shares
