"""What a search asks of every likelihood, and the values that pass between them.

A `Likelihood` scores candidates and fits them. What the response is like, given its linear
predictor, is the business of its `family`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy import stats

from ..criteria.table import QUANTITIES, Statistics
from ..data.timeline import Timeline
from ..formulas.encoding import Encoding
from ..formulas.syntax import Model
from ..linalg.arrays import Bools, Floats
from ..linalg.covariance import Covariance
from ..linalg.design import Columns, Design
from ..linalg.effects import AbsorbedFactor, FixedEffects
from ..linalg.family import NORMAL, Family
from ..linalg.solution import Solution
from ..linalg.splines import Spline
from ..linalg.triangle import Triangle
from ..parallel import Advance

if TYPE_CHECKING:
    from .predictor import Predictor


@dataclass(frozen=True)
class Likelihood(ABC):
    """A way to score and fit sets of columns. The defaults are those of normal errors.

    Scoring takes `measure` and `statistics`. Fitting takes `linearised`, which turns any model into
    a weighted least-squares problem with the same solution. All errors, intervals and tests come
    from that problem, so the code after the choice needs no formulas for each likelihood.

    Parameters
    ----------
    sigma2 : float, "largest" or None
        The noise variance that cp uses: a known one, the largest model's, or each model's own.
    dk_params : int
        What the information criteria add to the number of parameters.
    family : Family
        The link and the variance function.
    timeline : Timeline or None
        The order of the rows, if the errors follow it.

    Attributes
    ----------
    name : str
        What a sentence calls it.
    quantities : tuple of str
        The columns of its table, as keys of `QUANTITIES`.
    is_gaussian : bool
        The mean is linear in the coefficients, and the fit is linear in the response at a given
        rho. Predictions can then be averaged by averaging coefficients.
    shares_triangle : bool
        Every model can be read from one triangle, without going back to the rows.
    robust_kind : str
        The `cov_type` for independent rows of unequal noise.
    """

    sigma2: float | str | None = None
    dk_params: int = 0
    family: Family = field(default=NORMAL, kw_only=True)
    timeline: Timeline | None = field(default=None, kw_only=True)

    name: ClassVar[str]
    quantities: ClassVar[tuple[str, ...]]
    is_gaussian: ClassVar[bool] = True
    shares_triangle: ClassVar[bool] = False
    robust_kind: ClassVar[str] = "HC2"

    @property
    def absorbs(self) -> bool:
        """Whether it can fit a design that has effects."""
        return False

    # Scoring

    def default_criterion(self, design: Design) -> str:
        if design.groups is not None:
            return "group_cv"
        if design.weights is not None:
            return "loocv"
        return "cp"

    def validates(self, design: Design, criterion: str, is_needed: bool) -> bool:
        """Whether the table gets a criterion that cross-validates."""
        return criterion in self.quantities

    @abstractmethod
    def measure(self, candidates: "Candidates") -> list["FitStatistics"]:
        """Fit each of the candidates.

        Parameters
        ----------
        candidates : Candidates

        Returns
        -------
        list of FitStatistics
            One for each model, in order. A fit that fails raises nothing: its deviance is NaN, and
            its `failure` says why.
        """

    @abstractmethod
    def statistics(
        self, nobs: int, log_det: Any, measures: Sequence["FitStatistics"]
    ) -> Statistics:
        """What some models' criteria share, such as the noise variance of the largest.

        Parameters
        ----------
        nobs : int
        log_det : float or ndarray
            As `Design.log_det`, for all the models or for each.
        measures : sequence of FitStatistics

        Returns
        -------
        Statistics
            Without the figures of each model, which `table` adds.
        """

    def table(self, statistics: Statistics, measures: Sequence["FitStatistics"]) -> dict[str, Any]:
        """The columns of the table, by name."""
        losses: dict[str, Any] = {}
        for name in measures[0].validated:
            losses[name] = np.array([measure.validated[name].loss for measure in measures])
        llf = None
        if measures[0].llf is not None:
            llf = np.array([measure.llf for measure in measures])
        statistics = replace(
            statistics,
            n_params=np.array([measure.n_params for measure in measures]),
            deviance=np.array([measure.deviance for measure in measures]),
            given_llf=llf,
            rho=np.array([measure.rho for measure in measures]),
            **losses,
        )
        return {
            name: QUANTITIES[name].formula(statistics)
            for name in self.quantities
            if name in losses or not QUANTITIES[name].cross_validated
        }

    @property
    def failure(self) -> str:
        """The end of the sentence "The model ..." for a failed fit. Empty if fits cannot fail."""
        return ""

    @property
    def why_not_validated(self) -> str:
        """How a model of full rank can come to have no cross-validated loss. Empty if none can."""
        return ""

    # Fitting. Estimates and errors come from the least-squares problem with the same solution.

    def linearised(self, design: Design, columns: Columns) -> Design:
        """The least-squares problem that has the same solution.

        Parameters
        ----------
        design : Design
        columns : tuple
            The model whose likelihood is maximised.

        Returns
        -------
        Design
            With the working response and weights at that maximum, or with whitened rows. It still
            has all the columns, so a larger model's fit on it is one Newton step from that maximum.

        Raises
        ------
        ValueError
            If the likelihood has no maximum.
        """
        return design

    def after_step(self, solution: Solution) -> tuple[Design, float]:
        """The least-squares problem at any solution of the last one, and how far the fit has moved.

        That distance is a weighted sum of squares. It is zero where the problem stays the same.
        """
        return solution.triangle.design, 0.0

    def solve(self, design: Design, columns: Columns) -> Solution:
        return Solution.of(Triangle.of(self.linearised(design, columns), columns), columns)

    def solve_each(self, design: Design, models: Sequence[Columns]) -> Iterator[list[Solution]]:
        """The solutions in order, with those that share a triangle together."""
        for columns in models:
            yield [self.solve(design, columns)]

    def with_own_effects(
        self, design: Design, linear: Floats, factors: Sequence[AbsorbedFactor]
    ) -> Floats:
        """The linear predictor of some new rows, plus effects that are estimated on those rows."""
        roots = np.sqrt(design.precisions)
        errors = (design.response - linear) * roots
        residuals = FixedEffects.of(factors, roots).residual(errors[:, None])[:, 0]
        return design.response - residuals / roots

    def dispersion(self, solution: Solution) -> float:
        """What multiplies (X'X)^-1 in the covariance of the estimates."""
        return np.nan if solution.df_resid <= 0 else solution.rss / solution.df_resid

    def scale_of_llf(self, solution: Solution) -> float:
        """The change in the linearised RSS that changes -2 llf by 1."""
        return self.dispersion(solution)

    def default_covariance(
        self,
        encoding: Encoding,
        chosen: Model,
        statistics: Statistics,
        criterion: str,
        covariance: Covariance,
    ) -> tuple[Covariance, list[str]]:
        """The errors of a selection's fits, and any remarks on why.

        Parameters
        ----------
        encoding : Encoding
        chosen : Model
        statistics : Statistics
            Those of the table, which tell of any overdispersion.
        criterion : str
        covariance : Covariance
            What the user asked for. One that was named must come back with the same kind.

        Returns
        -------
        Covariance, list of str
        """
        return covariance, []

    @abstractmethod
    def result(self, predictor: "Predictor", covariance: Covariance) -> Any:
        """The statsmodels result of a fit, with the errors of `covariance`.

        It must have the coefficients of the `predictor` and pickle, and it is not fitted again.
        """

    # The noise of a fit

    def noise_variance(self, solution: Solution) -> float:
        """The variance of one response of weight 1, over the family's variance function."""
        return self.dispersion(solution)

    def noise(
        self,
        design: Design,
        solution: Solution,
        means: Floats,
        variance: float,
        rng: np.random.Generator,
    ) -> Floats:
        """A draw of the response less its `means`."""
        return rng.standard_normal(design.nobs) * np.sqrt(variance / design.precisions)

    def new_response(
        self,
        design: Design,
        linear: Floats,
        deviations: Floats,
        dispersions: Floats,
        df: float,
        alpha: float,
        trials: Floats | None = None,
    ) -> tuple[Floats, Floats]:
        """The limits of new responses, given the standard errors of their linear predictors.

        `trials` are those of the new rows, for a share; NaN where they are not known.
        """
        half = stats.t.isf(alpha / 2, df) * np.sqrt(deviations**2 + dispersions)
        return self.family.limits(linear, half)


@dataclass(frozen=True)
class Candidates:
    """Some models on one design, and how to cross-validate them.

    Attributes
    ----------
    base : tuple
        Columns of every model. What they fit inside one row or group alone is left out of
        cross-validation.
    validations : dict
        For each criterion wanted that cross-validates, the rows that it scores; None for all.
    may_join_base : tuple
        Columns that count as the base's if every model spans them under other names.
    triangle : Triangle or None
        One with all their columns, if it is at hand.
    with_spread : bool
        Whether the losses' standard errors are wanted.
    spline_in : callable
        Splits a model into a spline, its x and the other columns, for a banded fit.
    advance : callable
        Called with the number of models just fitted.
    """

    design: Design
    model_columns: Sequence[Columns]
    base: Columns = ()
    validations: dict[str, Bools | None] = field(default_factory=dict)
    may_join_base: Columns = ()
    triangle: Triangle | None = None
    with_spread: bool = False
    spline_in: Callable[[Columns], tuple[Spline, Floats, Columns] | None] = lambda model: None
    advance: Advance = lambda count: None


@dataclass(frozen=True)
class HeldOutLoss:
    """One model's loss on the rows or groups left out."""

    loss: float
    unpredicted_row: int = -1  # if the loss is NaN, a row that the model cannot predict
    is_partialled: bool = False  # the base fits something inside one row or group alone
    std_error: float = np.nan


@dataclass(frozen=True)
class FitStatistics:
    """What the criteria and the notes need to know of one model."""

    n_params: int
    deviance: float
    validated: dict[str, HeldOutLoss] = field(default_factory=dict)
    llf: float | None = None  # None: the Gaussian one
    has_constant: bool = True
    total_variance: float = np.nan
    is_imprecise: bool = False
    rho: float = np.nan
    dispersion: float = np.nan
    quasi_scale: float = 1.0
    overdispersion: float = 1.0
    diverging: Columns = ()  # the columns whose coefficients do not settle
    failure: str = ""  # why it has no deviance


def largest(measures: Sequence[FitStatistics]) -> FitStatistics:
    """The model with most parameters, and among those the best fit."""
    return min(measures, key=lambda m: (np.isnan(m.deviance), -m.n_params, m.deviance))
