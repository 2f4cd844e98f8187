"""The statsmodels results of least-squares and Poisson models with absorbed effects.

Each of their figures is that of the model with dummies. What statsmodels would work out from the
remaining columns alone, and so get wrong, is corrected or refused here. Pickles name these classes.
"""

import copy
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.genmod.generalized_linear_model import GLM, GLMResults
from statsmodels.regression.linear_model import WLS, RegressionResults
from statsmodels.stats.outliers_influence import OLSInfluence

from ..arguments import listing, one_of
from ..data.dataset import Table
from ..formulas.absorption import Absorption, Regressors, empty_levels, plain_name
from ..formulas.columns import effects_of
from ..formulas.encoding import Encoding
from ..formulas.factor import new_variables
from ..formulas.layout import Block, Layout, blocks_matrix
from ..formulas.syntax import Term
from ..internals import PredictionResults, design_of, forget_computed
from ..linalg.arrays import Bools, Floats
from ..linalg.covariance import Covariance
from ..linalg.effects import FixedEffects, Probe
from ..linalg.solution import RowSpace, Solution
from ..storage.fits import read_absorption, write_absorption
from .predictor import Predictor, spread, warn_not_estimable
from .results import formula_model, set_robust_f_test, solved_result

_ROUNDING = 1e-9  # a leverage this near 1 is 1 but for rounding
_WITHOUT_SELECTION = ("HC0", "HC1", "HC2", "HC3", "FIXED SCALE", "FIXED_SCALE")


class AbsorbedInfluence(OLSInfluence):
    """The diagnostics of the model with dummies. Residuals are weighted, as in R.

    A row of leverage 1 has no residual, so its diagnostics are NaN.

    Notes
    -----
    No row is refitted. Without row i, of residual e and leverage h, the RSS falls by
    e^2 / (1 - h), and the coefficients by (X'X)^-1 x e / (1 - h).

    References
    ----------
    Belsley, Kuh and Welsch (1980), Regression Diagnostics, chapter 2.
    """

    def __init__(self, results: Any, leverages: Floats) -> None:
        super().__init__(results)
        self.k_vars = round(results.nobs - results.df_resid)
        self.resid = np.where(leverages < 1, results.wresid, np.nan)
        self._leverages = leverages

    @property
    def hat_matrix_diag(self) -> Floats:
        return self._leverages

    @property
    def hat_diag_factor(self) -> Floats:
        with np.errstate(divide="ignore"):
            return self._leverages / (1 - self._leverages)

    @property
    def sigma2_not_obsi(self) -> Floats:
        rss = self.results.ssr - self.resid * self.resid_press
        return np.asarray(rss / (self.results.df_resid - 1))

    @property
    def params_not_obsi(self) -> Floats:
        changes = self.results.model.within_pinv * self.resid_press
        return np.asarray(self.results.params - changes.T)

    @property
    def cov_ratio(self) -> Floats:
        ratios = self.sigma2_not_obsi / self.results.mse_resid
        return np.asarray(ratios**self.k_vars / (1 - self._leverages))


def _needs_dummies(what: str, remedy: str) -> str:
    return (
        f"{what} needs the dummies of the absorbed effects, which this fit does not hold. {remedy}"
    )


@dataclass(frozen=True)
class Aliasing:
    """The columns of a fit that lacks full rank, with those that its effects swallow."""

    blocks: list[Block]
    explained: Floats  # the effects' coefficients for each column, and last for the response
    row_space: RowSpace

    def is_estimable(self, absorption: Absorption, on: Encoding) -> Bools:
        regressors = replace(absorption, explained=self.explained).regressors(
            on, _columns(self.blocks, on)
        )
        return self.row_space.holds(regressors.matrix)


class _WithEffects:
    """What a statsmodels model needs to place any rows among its absorbed effects."""

    absorption: Absorption
    aliasing: Aliasing | None = None
    data: Any

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        raise ValueError(
            "A model with absorbed effects is fitted by its selection. Pass cov_type= to that."
        )

    fit_regularized = fit

    def score_obs(self, *args: Any, **kwargs: Any) -> Floats:
        """statsmodels' sandwiches start here, and would not count the effects."""
        raise ValueError(_needs_dummies("This covariance", "Pass cov_type= to the selection."))

    def fitted_rows(self) -> Encoding:
        on = self._encoded(self.data.frame)
        is_fitted = np.ones(len(on.rows), dtype=bool)
        is_fitted[self.data.missing_row_idx] = False
        return on.at(is_fitted)

    def new_regressors(self, data: Any, transform: bool) -> tuple[Regressors, pd.Index]:
        """The regressors for every row of new data, and its index."""
        if not transform:
            raise ValueError(
                "The effects need each row's levels, so pass the data and not a design matrix."
            )
        on = self._encoded(data)
        is_estimable = self.absorption.is_estimable(on)
        if self.aliasing:
            is_estimable &= self.aliasing.is_estimable(self.absorption, on)
        warn_not_estimable(on, is_estimable, stacklevel=4)
        complete = self.regressors(on).only(is_estimable)
        regressors = Regressors(
            spread(complete.matrix, on), spread(complete.known, on), spread(complete.leverages, on)
        )
        return regressors, on.dataset.variables.index

    def _encoded(self, data: Any) -> Encoding:
        encoding = self.absorption.encoding
        table = Table(data)
        columns = {}
        for source in encoding.sources.values():
            for name in source.expression.column_names():
                if name in table:
                    columns[name] = table[name]
        return encoding.on(new_variables(columns, list(columns), table.index))

    def regressors(self, on: Encoding) -> Regressors:
        blocks = Layout.of_design(design_of(self)).blocks
        return self.absorption.regressors(on, _columns(blocks, on))

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        state["absorption"] = write_absorption(self.absorption)
        if self.absorption.probe:
            state["probe"] = vars(self.absorption.probe)
        if self.aliasing:
            state["aliasing"] = vars(self.aliasing) | {"row_space": vars(self.aliasing.row_space)}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        absorption = read_absorption(state["absorption"], state["data"].frame)
        if "probe" in state:
            absorption = replace(absorption, probe=Probe(**state.pop("probe")))
        state["absorption"] = absorption
        if "aliasing" in state:
            stored = state["aliasing"]
            row_space = RowSpace(**stored["row_space"])
            state["aliasing"] = Aliasing(stored["blocks"], stored["explained"], row_space)
        if "pinv_wexog" in state:  # its name in format 2
            state["within_pinv"] = state.pop("pinv_wexog")
        self.__dict__.update(state)


class AbsorbedModel(_WithEffects, WLS):
    """`exog` and `wendog` have the effects taken out."""

    is_transformed = True
    within_pinv: Floats  # the rows of the pseudoinverse with dummies that belong to `params`

    @property
    def pinv_wexog(self) -> Floats:
        """statsmodels takes leverages from this, which would lack the effects' part."""
        raise AttributeError(
            _needs_dummies(
                "This diagnostic",
                "For leverages and influence, call the fit's get_influence(). For robust errors, "
                "pass cov_type= to the selection.",
            )
        )

    @pinv_wexog.setter
    def pinv_wexog(self, value: Floats) -> None:
        self.within_pinv = value


class AbsorbedResults(RegressionResults):
    """A least-squares result with the figures of the model with dummies, but not their `params`."""

    @property
    def resid(self) -> Floats:
        return np.asarray(self.wresid / np.sqrt(self.model.weights))

    @property
    def fittedvalues(self) -> Floats:
        return np.asarray(self.model.endog - self.resid)

    @property
    def uncentered_tss(self) -> float:
        return float(self.model.weights @ self.model.endog**2)

    @property
    def rsquared_within(self) -> float:
        """The share of what the effects leave that the regressors explain."""
        return float(1 - self.ssr / (self.model.wendog @ self.model.wendog))

    @property
    def fixed_effects(self) -> dict[str, pd.Series]:
        """By absorbed term, the coefficient of each level. The largest factor has the intercept."""
        tables = self.model.absorption.tables(self.params, {})
        return {plain_name(term): table for term, table in tables.items()}

    @property
    def loocv(self) -> float:
        """The mean squared error of each row left out, over those that the effects do not fit."""
        of_effects, leverages = self._leverages()
        is_scored = of_effects < 1 - _ROUNDING
        return float(np.mean((self.wresid[is_scored] / (1 - leverages[is_scored])) ** 2))

    # Predictions

    def predict(self, exog: Any = None, transform: bool = True) -> Any:
        """Predict with the effects of each row's levels; NaN where the row is not estimable."""
        if exog is None:
            return self.fittedvalues
        regressors, index = self.model.new_regressors(exog, transform)
        return pd.Series(regressors.known + regressors.matrix @ self.params, index)

    def get_prediction(
        self, exog: Any = None, transform: bool = True, weights: Any = None, row_labels: Any = None
    ) -> Any:
        """Predictions with intervals that count the errors of the effects."""
        if self.cov_type != "nonrobust":
            raise ValueError(
                _needs_dummies(
                    f"get_prediction under cov_type={self.cov_type!r}",
                    "Use predict, or the selection's intervals.",
                )
            )
        if exog is None:
            regressors = self.model.regressors(self.model.fitted_rows())
            index = self.model.data.row_labels
            if weights is None:
                weights = self.model.weights
        else:
            regressors, index = self.model.new_regressors(exog, transform)
        means = regressors.known + regressors.matrix @ self.params
        variances = np.einsum("ij,ij->i", regressors.matrix @ self.cov_params(), regressors.matrix)
        variances += self.scale * regressors.leverages
        variances[np.isnan(means)] = np.nan
        noise = self.scale / np.asarray(weights) if weights is not None else self.scale
        if row_labels is None:
            row_labels = index
        distribution = "t" if self.use_t else "norm"
        return PredictionResults(
            means, variances, noise, df=self.df_resid, dist=distribution, row_labels=row_labels
        )

    # Other errors, and diagnostics

    def get_robustcov_results(
        self, cov_type: str = "HC1", use_t: bool | None = None, **kwargs: Any
    ) -> Any:
        """The fit with HC0 to HC3 errors. For the others, pass `cov_type` to the selection."""
        if cov_type.upper() not in _WITHOUT_SELECTION:
            remedy = f"Pass cov_type={cov_type!r} and cov_kwds= to the selection."
            raise ValueError(_needs_dummies("This covariance", remedy))
        return super().get_robustcov_results(cov_type, use_t, **kwargs)

    @property
    def cov_HC0(self) -> Floats:
        return self._sandwich(self.wresid)

    @property
    def cov_HC1(self) -> Floats:
        return np.asarray(self.cov_HC0 * self.nobs / self.df_resid)

    @property
    def cov_HC2(self) -> Floats:
        # A row that the effects fit alone has no bearing on `params`.
        return self._sandwich(np.nan_to_num(self.wresid / np.sqrt(self._residual_shares())))

    @property
    def cov_HC3(self) -> Floats:
        return self._sandwich(np.nan_to_num(self.wresid / self._residual_shares()))

    def get_influence(self) -> Any:
        """Leverages, studentized residuals and influence, as statsmodels' `OLSInfluence`."""

        return AbsorbedInfluence(self, 1 - np.nan_to_num(self._residual_shares()))

    def outlier_test(self, *args: Any, **kwargs: Any) -> pd.DataFrame:
        """Tests of the studentized residuals, with the arguments of `OLSResults.outlier_test`."""
        from statsmodels.stats.outliers_influence import outlier_test

        return outlier_test(self, *args, **kwargs)

    def compare_lm_test(self, *args: Any, **kwargs: Any) -> Any:
        remedy = "Use compare_f_test, or f_test on a fit with the cov_type that you want."
        raise ValueError(_needs_dummies("The Lagrange multiplier test", remedy))

    # Figures of the whole design. The summaries show those of the regressors, and say so.

    @property
    def fvalue(self) -> float:
        if self.cov_type != "nonrobust":
            raise AttributeError(
                _needs_dummies(
                    f"The F test of the whole model under cov_type={self.cov_type!r}",
                    "To test the regressors, use f_test, or see summary().",
                )
            )
        return float(self.mse_model / self.mse_resid)

    @property
    def f_pvalue(self) -> float:
        return float(stats.f.sf(self.fvalue, self.df_model, self.df_resid))

    @property
    def eigenvals(self) -> Floats:
        raise AttributeError(
            _needs_dummies(
                "The condition of the whole design, under any cov_type,",
                "summary() shows that of the regressors less their effects.",
            )
        )

    def summary(self, *args: Any, **kwargs: Any) -> Any:
        """As for any regression, with a note on the effects."""
        summary = RegressionResults.summary(self._for_summary(), *args, **kwargs)
        summary.add_extra_txt([*filter(None, [summary.extra_txt]), *self._summary_notes()])
        return summary

    def summary2(self, *args: Any, **kwargs: Any) -> Any:
        """As for any regression, with a note on the effects."""
        summary = RegressionResults.summary2(self._for_summary(), *args, **kwargs)
        for note in self._summary_notes():
            summary.add_text(note)
        return summary

    def _for_summary(self) -> "_SummaryResults":
        _require_coefficients(self)
        shown: Any = copy.copy(self)
        shown.__class__ = _SummaryResults
        forget_computed(shown)
        if self.cov_type != "nonrobust":
            set_robust_f_test(shown)
        return shown

    def _summary_notes(self) -> list[str]:
        notes = ["Effects are absorbed. The condition number is that of the regressors less them."]
        if self.cov_type != "nonrobust":
            notes.append("The F-statistic tests the regressors shown, and not the effects.")
        return notes

    def _sandwich(self, residuals: Floats) -> Floats:
        scores = self.model.within_pinv * residuals
        return np.asarray(scores @ scores.T)

    def _leverages(self) -> tuple[Floats, Floats]:
        """The leverages of the rows fitted: under the effects alone, and under the whole model."""
        of_effects = self.model.regressors(self.model.fitted_rows()).leverages * self.model.weights
        of_columns = np.einsum("ij,ji->i", self.model.wexog, self.model.within_pinv)
        return of_effects, of_effects + of_columns

    def _residual_shares(self) -> Floats:
        """One less each row's leverage; NaN for a row that is fitted alone."""
        shares = 1 - self._leverages()[1]
        return np.where(shares > _ROUNDING, shares, np.nan)


class _SummaryResults(AbsorbedResults):
    """A copy of a fit for its summary, with statsmodels' own figures for the regressors."""

    fvalue = vars(RegressionResults)["fvalue"]
    f_pvalue = vars(RegressionResults)["f_pvalue"]
    eigenvals = vars(RegressionResults)["eigenvals"]


class AbsorbedGLM(_WithEffects, GLM):
    """A Poisson model whose `exog` has the effects taken out, under the weights of its fit."""

    of_effects: Floats  # the rest of the linear predictor, but for any offset and exposure
    empty_levels: dict[Term, pd.Index]

    fit_constrained = _WithEffects.fit

    def initialize(self) -> None:
        """statsmodels counts the parameters here, by a decomposition that the solution spares."""
        self.wnobs = len(self.endog)

    def predict(self, params: Any, exog: Any = None, *args: Any, **kwargs: Any) -> Any:
        """On the rows fitted."""
        if exog is not None or args or kwargs.keys() - {"which"}:
            raise ValueError(_needs_dummies("This prediction", "Pass data to the fit's predict."))
        linear = self.exog @ params + self.of_effects + self._offset_exposure
        if one_of(kwargs.get("which", "mean"), "which", ["mean", "linear"]) == "linear":
            return linear
        return np.exp(linear)

    def loglike(self, params: Any, scale: float | None = None) -> float:
        return float(self.loglike_mu(self.predict(params), scale or 1.0))

    def fitted_effects(self) -> FixedEffects:
        """The absorbed effects of the rows fitted, with their prior weights."""
        factors = effects_of(self.fitted_rows(), self.absorption.terms)
        return FixedEffects.of(factors, np.sqrt(self.var_weights))


def _refusal(what: str, remedy: str) -> Callable[..., Any]:
    def refuse(*args: Any, **kwargs: Any) -> Any:
        """Not available with absorbed effects."""
        raise ValueError(_needs_dummies(what, remedy))

    return refuse


class AbsorbedGLMResults(GLMResults):
    """A Poisson result with the figures of the model with dummies, but not their `params`."""

    @property
    def fixed_effects(self) -> dict[str, pd.Series]:
        """By absorbed term, the coefficient of each level. The largest factor has the intercept.

        A level whose counts are all zero has minus infinity.
        """
        tables = self.model.absorption.tables(self.params, self.model.empty_levels)
        return {plain_name(term): table for term, table in tables.items()}

    def predict(
        self,
        exog: Any = None,
        transform: bool = True,
        exposure: Any = None,
        offset: Any = None,
        which: str = "mean",
    ) -> Any:
        """With the effects of each row's levels; NaN where the row is not estimable.

        As in statsmodels, new rows have only the `exposure` and `offset` that are passed here.
        `which` is "mean" or "linear".
        """
        which = one_of(which, "which", ["mean", "linear"])
        model = self.model
        if exog is None:
            linear = pd.Series(model.exog @ self.params + model.of_effects, model.data.row_labels)
            if offset is None:
                offset = getattr(model, "offset", None)
            if exposure is None and getattr(model, "exposure", None) is not None:
                exposure = np.exp(model.exposure)  # it keeps the logarithm
        else:
            regressors, index = model.new_regressors(exog, transform)
            linear = pd.Series(regressors.known + regressors.matrix @ self.params, index)
        if offset is not None:
            linear += np.asarray(offset)
        if exposure is not None:
            linear += np.log(np.asarray(exposure))
        return linear if which == "linear" else np.exp(linear)

    def get_distribution(
        self, exog: Any = None, exposure: Any = None, offset: Any = None, **kwargs: Any
    ) -> Any:
        """The Poisson distribution at each prediction."""
        means = self.predict(exog, exposure=exposure, offset=offset)
        return self.family.get_distribution(np.asarray(means), 1.0, **kwargs)

    def get_hat_matrix_diag(self, observed: bool = True) -> Floats:
        """The leverages of the model with dummies."""
        model = self.model
        of_effects = model.regressors(model.fitted_rows()).leverages
        of_columns = np.einsum("ij,ij->i", model.exog @ self.normalized_cov_params, model.exog)
        return np.asarray(model.weights * (of_effects + of_columns))

    get_prediction = _refusal("get_prediction", "Use predict, or the selection's intervals.")
    get_margeff = _refusal("get_margeff", "Use the selection's slopes.")
    get_influence = _refusal("get_influence", "For leverages, use get_hat_matrix_diag.")
    score_test = _refusal("The score test", "Use wald_test, or the selection's term_tests.")
    plot_added_variable = _refusal("This plot", "Use the selection's plot_fit.")
    plot_partial_residuals = plot_added_variable
    plot_ceres_residuals = plot_added_variable

    def summary(self, *args: Any, **kwargs: Any) -> Any:
        """As for any GLM, with a note on the effects."""
        _require_coefficients(self)
        summary = super().summary(*args, **kwargs)
        summary.add_extra_txt([*filter(None, [summary.extra_txt]), self._summary_note()])
        return summary

    def summary2(self, *args: Any, **kwargs: Any) -> Any:
        """As for any GLM, with a note on the effects."""
        _require_coefficients(self)
        summary = super().summary2(*args, **kwargs)
        summary.add_text(self._summary_note())
        return summary

    def _summary_note(self) -> str:
        return (
            f"The effects of {listing(map(plain_name, self.model.absorption.terms))} are absorbed."
        )


def _require_coefficients(results: Any) -> None:
    if len(results.params) == 0:
        raise ValueError(
            "This fit has only absorbed effects, so it has no coefficients to summarize. See "
            "fixed_effects."
        )


def absorbed_result(predictor: Predictor, covariance: Covariance) -> Any:
    """The least-squares fit of a predictor that has effects."""
    weights = predictor.design.precisions.copy()
    model, solution = _within_model(AbsorbedModel, predictor, weights=weights)
    model.wendog = solution.triangle.rows.times(np.eye(solution.triangle.rows.width)[-1])
    model.log_det = predictor.design.log_det
    model._data_attr.append("within_pinv")  # for remove_data
    return solved_result(model, solution, covariance, results_class=AbsorbedResults)


def absorbed_glm(predictor: Predictor, **options: Any) -> tuple[AbsorbedGLM, Solution]:
    """The model of a Poisson predictor that has effects, and the solution for its columns."""
    design = predictor.design
    model, solution = _within_model(AbsorbedGLM, predictor, **options)
    linearised = solution.triangle.design
    fitted = linearised.response - solution.residuals() / np.sqrt(linearised.precisions)
    model.of_effects = fitted - model.exog @ solution.coefficients
    model.mu = model.predict(solution.coefficients)
    model.empty_levels = empty_levels(predictor.encoding, model.absorption.terms, design.response)
    model._data_attr.append("of_effects")  # for remove_data
    return model, solution


def _within_model(model_class: type, predictor: Predictor, **options: Any) -> tuple[Any, Solution]:
    """A model of the columns less their effects, without the terms that those swallow."""
    aliasing = _aliasing(predictor)
    predictor = _without_swallowed(predictor)
    solution = predictor.solution
    triangle = solution.triangle
    within = triangle.rows.times(np.eye(triangle.rows.width)[triangle.locate(solution.columns)])
    if triangle.design.weights is not None:
        within /= np.sqrt(triangle.design.weights)
    model = formula_model(model_class, predictor, within, hasconst=False, **options)
    model.k_constant = int(triangle.has_constant(solution.columns))
    model.data.k_constant = model.k_constant
    model.absorption = predictor.absorption().standalone()
    if aliasing:
        model.aliasing = aliasing
    return model, solution


def _aliasing(predictor: Predictor) -> Aliasing | None:
    solution = predictor.solution
    if solution.row_space is None:
        return None
    blocks = Layout.of_model(predictor.encoding, predictor.model_columns).blocks
    return Aliasing(blocks, solution.column_effects(), solution.row_space)


def _columns(blocks: list[Block], on: Encoding) -> Floats:
    """The design of the complete rows of `on`, in which each factor is its own source."""
    values = {code: on.values[code][on.rows] for code in on.sources}
    return blocks_matrix(blocks, on.sources, values, on.nobs)


def _without_swallowed(predictor: Predictor) -> Predictor:
    model = predictor.model_columns
    is_swallowed = predictor.solution.swallowed()
    if not is_swallowed.any():
        return predictor
    names = np.array(model.names(predictor.encoding))[is_swallowed]
    effects = listing(":".join(term) for term in model.effects)
    warnings.warn(
        f"The effects of {effects} swallow {listing(names)}, which has no estimate.",
        RuntimeWarning,
        stacklevel=8,
    )
    swallowed = {model.columns[j] for j in np.flatnonzero(is_swallowed)}
    left = [term for term, columns in model.by_term.items() if not swallowed.issuperset(columns)]
    model = replace(
        model,
        coding={term: model.coding[term] for term in left},
        by_term={term: model.by_term[term] for term in left},
    )
    solution = Solution.of(predictor.solution.triangle, model.columns)
    return replace(predictor, model_columns=model, solution=solution)
