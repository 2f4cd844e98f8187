"""The result of a model with absorbed effects. Pickles name these classes, so they must stay importable here."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import WLS, RegressionResults

from ..arguments import listing
from ..data.table import Table
from ..formulas.absorption import Absorption, Regressors
from ..formulas.code import read_code
from ..formulas.layout import Layout
from ..formulas.new_rows import new_variables
from ..inference.predictor import Predictor, spread
from ..internals import PredictionResults, design_of
from ..numerics.arrays import Floats
from ..numerics.covariance import Covariance
from ..numerics.solution import Solution
from ..storage.fits import read_absorption, write_absorption
from .least_squares import solved_result, steady_f_test
from .parts import formula_model


class AbsorbedModel(WLS):
    """`exog` and `wendog` have the effects taken out."""

    is_transformed = True
    absorption: Absorption

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        raise ValueError(
            "A model with absorbed effects is fitted by its selection. Pass cov_type= to that."
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"absorption": write_absorption(self.absorption)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(
            state, absorption=read_absorption(state["absorption"], state["data"].frame)
        )


class AbsorbedResults(RegressionResults):
    """A least-squares result whose figures are those of the model with dummies, but whose `params` leave them out."""

    @property
    def resid(self) -> Floats:
        return np.asarray(self.wresid / np.sqrt(self.model.weights))

    @property
    def fittedvalues(self) -> Floats:
        return np.asarray(self.model.endog - self.resid)

    @property
    def rsquared_within(self) -> float:
        """The share of what the effects leave that the regressors explain."""
        return float(1 - self.ssr / (self.model.wendog @ self.model.wendog))

    @property
    def fixed_effects(self) -> dict[str, pd.Series]:
        """By absorbed term, the coefficient of each level. The largest factor has the intercept."""
        tables = self.model.absorption.tables(self.params)
        return {":".join(map(_plain_name, term)): table for term, table in tables.items()}

    @property
    def loocv(self) -> float:
        regressors = self._regressors(self.model.data.frame)[0]
        fitted = np.delete(np.arange(len(regressors.known)), self.model.data.missing_row_idx)
        slack = 1 - regressors.leverages[fitted] * self.model.weights
        errors = self.wresid / np.where(
            slack > 1e-9,
            slack - np.einsum("ij,ji->i", self.model.wexog, self.model.pinv_wexog),
            np.nan,
        )
        return float(np.nanmean(errors**2))

    def predict(self, exog: Any = None, transform: bool = True) -> Any:
        """With the effects of each row's levels."""
        if exog is None:
            return self.fittedvalues
        regressors, index = self._regressors(exog, transform)
        return pd.Series(regressors.known + regressors.matrix @ self.params, index)

    def get_prediction(
        self, exog: Any = None, transform: bool = True, weights: Any = None, row_labels: Any = None
    ) -> Any:
        regressors, index = self._regressors(
            self.model.data.frame if exog is None else exog, transform
        )
        matrix = regressors.matrix
        variances = (
            np.einsum("ij,ij->i", matrix @ self.cov_params(), matrix)
            + self.scale * regressors.leverages
        )
        rows = np.delete(
            np.arange(len(index)), self.model.data.missing_row_idx if exog is None else []
        )
        weights = self.model.weights if exog is None and weights is None else weights
        return PredictionResults(
            (regressors.known + matrix @ self.params)[rows],
            variances[rows],
            self.scale / (1 if weights is None else np.asarray(weights)),
            df=getattr(self, "df_resid_inference", self.df_resid),
            dist="t" if self.use_t else "norm",
            row_labels=index[rows] if row_labels is None else row_labels,
        )

    @property
    def cov_HC2(self) -> Any:
        raise AttributeError(
            "With absorbed effects, pass cov_type='HC2' or 'HC3' to the selection."
        )

    cov_HC3 = cov_HC2

    def _regressors(self, data: Any, transform: bool = True) -> tuple[Regressors, pd.Index]:
        if not transform:
            raise ValueError(
                "The effects need each row's levels, so pass the data and not a design matrix."
            )
        absorption, table = self.model.absorption, Table(data)
        names = [
            n
            for source in absorption.encoding.sources.values()
            for n in source.expression.column_names()
            if n in table
        ]
        on = absorption.encoding.on(
            new_variables({name: table[name] for name in names}, names, table.index)
        )
        layout = Layout.of_design(design_of(self.model))
        matrix = layout.matrix({code: on.values[code][on.rows] for code in layout.factors}, on.nobs)
        parts = vars(absorption.regressors(on, matrix)).values()
        return Regressors(*(spread(part, on) for part in parts)), on.dataset.variables.index


def absorbed_result(predictor: Predictor, covariance: Covariance) -> Any:
    predictor, design = _without_swallowed(predictor), predictor.design
    solution, rows = predictor.solution, predictor.solution.triangle.rows
    within = rows.times(np.eye(rows.width)[[*solution.triangle.locate(solution.columns), -1]])
    weights = np.ones(design.nobs) if design.weights is None else design.weights.copy()
    model = formula_model(
        AbsorbedModel, predictor, within[:-1] / np.sqrt(weights), weights=weights, hasconst=False
    )
    model.k_constant = model.data.k_constant = int(solution.triangle.has_constant(solution.columns))
    model.wendog, model.log_det, model.absorption = (
        within[-1],
        design.log_det,
        predictor.absorption().standalone(),
    )
    fit = solved_result(model, solution, covariance, results_class=AbsorbedResults)
    if covariance.is_robust:
        steady_f_test(fit, always=True)
    return fit


def _without_swallowed(predictor: Predictor) -> Predictor:
    own, swallowed = predictor.columned, predictor.solution.swallowed()
    if not swallowed.any():
        return predictor
    names, effects = (
        np.array(own.names(predictor.encoding))[swallowed],
        listing(":".join(term) for term in own.effects),
    )
    warnings.warn(
        f"The effects of {effects} swallow {listing(names)}, which has no estimate.",
        RuntimeWarning,
        stacklevel=6,
    )
    gone = {column for column, flag in zip(own.columns, swallowed, strict=True) if flag}
    by_term = {
        term: columns for term, columns in own.by_term.items() if not gone.issuperset(columns)
    }
    own = replace(own, coding={term: own.coding[term] for term in by_term}, by_term=by_term)
    return replace(
        predictor, columned=own, solution=Solution.of(predictor.solution.triangle, own.columns)
    )


def _plain_name(code: str) -> str:
    """`state` for C(state)."""
    syntax = read_code(code)
    return (
        str(syntax.variables[0])
        if len(syntax.variables) == 1 and set(syntax.functions) <= {"C", "Q"} and code[:2] == "C("
        else code
    )
