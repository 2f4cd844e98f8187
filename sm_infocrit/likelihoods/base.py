"""What every likelihood does, and the values that pass between it and a search."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from scipy import stats

from ..criteria.table import QUANTITIES, Statistics
from ..formulas.columns import ModelColumns, design_for
from ..formulas.encoding import Encoding
from ..formulas.syntax import Model, needs_one_response
from ..linalg.arrays import Bools, Floats, Ints
from ..linalg.design import Columns, Design
from ..linalg.effects import AbsorbedFactor, Effects
from ..linalg.lower_bounds import GroupSweeps
from ..linalg.solution import Solution
from ..linalg.splines import SplineModel
from ..linalg.subsets import Subset, Terms
from ..linalg.triangle import Triangle
from ..parallel import Advance


@dataclass(frozen=True)
class Candidates:
    """Models on one design. What `base` fits inside one row or group alone is left out of cross-validation."""

    design: Design
    models: Sequence[Columns]
    base: Columns = ()
    validations: dict[str, Bools | None] = field(
        default_factory=dict
    )  # the criteria wanted, and their rows if not all
    may_join_base: Columns = ()  # if every model spans them under other names
    triangle: Triangle | None = None  # if one with their columns is at hand
    with_spread: bool = False  # the losses' standard errors are wanted
    spline_in: Callable[[Columns], SplineModel | None] = lambda model: None


@dataclass(frozen=True)
class HeldOutLoss:
    """One model's loss on the rows or groups left out."""

    loss: float
    obstacle: int = -1  # if the loss is NaN, a row that the model cannot predict
    is_partialled: bool = False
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
    diverging: Columns = ()  # the columns whose coefficients do not settle
    failure: str = ""  # why it has no deviance


@dataclass(frozen=True)
class Moves:
    """A model as it is, without each of some terms, and with each of some others."""

    n_params: Ints
    deviances: Floats
    losses: Floats
    state: Any = None  # for the likelihood to start from at the next step


@dataclass(frozen=True)
class SubsetScorer(ABC):
    """The losses of subsets of terms under one criterion; lower is better, and NaN is undefined."""

    terms: Terms
    criterion: str
    statistics: Statistics
    triangle: Triangle  # of the whole formula

    most_exact: ClassVar[int] = 64  # terms for the branch and bound
    most_small: ClassVar[int] = (
        200_000_000  # subsets, where max_terms leaves few enough to visit all
    )

    @abstractmethod
    def score(self, subsets: Sequence[Subset]) -> Moves: ...

    @abstractmethod
    def lower_bounds(self, subsets: Sequence[Subset]) -> list[Floats]:
        """Entry j of each: no subset of it that has its first j terms has a lower loss."""

    def tails(self) -> GroupSweeps | None:
        """Floors for all subsets of a model's last few terms at once, if the criterion has them."""
        return None

    def pair_lower_bounds(
        self, subset: Subset, firsts: Sequence[int], seconds: Sequence[int]
    ) -> Floats:
        """By first and second term, a floor to the loss of the subset with those two."""
        return np.full((len(firsts), len(seconds)), -np.inf)

    def moves(
        self, subset: Subset, drops: Sequence[int], adds: Sequence[int], last: Moves | None
    ) -> Moves:
        return self.score(neighbours(subset, drops, adds))

    def best(self, n_best: int | None, advance: Advance) -> list[Subset] | None:
        """The result of the exact search, if the likelihood has a quicker one than the general search."""
        return None


def neighbours(subset: Subset, drops: Sequence[int], adds: Sequence[int]) -> list[Subset]:
    return [
        subset,
        *(tuple(t for t in subset if t != term) for term in drops),
        *((*subset, term) for term in adds),
    ]


@dataclass(frozen=True)
class Likelihood(ABC):
    sigma2: float | str | None = None
    dk_params: int = 0

    columns: ClassVar[tuple[str, ...]]  # of the table
    name: ClassVar[str]  # as a sentence names it
    absorbs: ClassVar[bool] = False
    is_gaussian: ClassVar[bool] = True  # so the mean is linear in the coefficients

    def design(
        self, encoding: Encoding, model: Model, model_columns: Sequence[ModelColumns]
    ) -> Design:
        """For models that have the same effects, and the response of `model`."""
        if len(model.responses) > 1:
            raise needs_one_response(model.formula)
        return design_for(encoding, model.responses, model_columns)

    def default_criterion(self, design: Design) -> str:
        return (
            "group_cv" if design.groups is not None else "cp" if design.weights is None else "loocv"
        )

    def validates(self, design: Design, criterion: str, is_needed: bool) -> bool:
        """Whether the table gets a criterion that cross-validates."""
        return criterion in self.columns

    def outcomes(self, design: Design) -> list[Bools]:
        """Kinds of response without which a level's estimate is infinite."""
        return []

    @abstractmethod
    def measure(self, candidates: Candidates) -> list[FitStatistics]: ...

    @abstractmethod
    def statistics(self, nobs: int, log_det: Any, measures: Sequence[FitStatistics]) -> Statistics:
        """What some models' criteria share, such as the noise variance of the largest."""

    @abstractmethod
    def scorer(self, design: Design, terms: Terms, criterion: str) -> SubsetScorer: ...

    def table(self, statistics: Statistics, measures: Sequence[FitStatistics]) -> dict[str, Any]:
        losses: dict[str, Any] = {
            name: np.array([m.validated[name].loss for m in measures])
            for name in measures[0].validated
        }
        statistics = replace(
            statistics,
            n_params=np.array([m.n_params for m in measures]),
            deviance=np.array([m.deviance for m in measures]),
            given_llf=None if measures[0].llf is None else np.array([m.llf for m in measures]),
            rho=np.array([m.rho for m in measures]),
            **losses,
        )
        names = [
            name for name in self.columns if not QUANTITIES[name].cross_validated or name in losses
        ]
        return {name: QUANTITIES[name].formula(statistics) for name in names}

    # Estimates and their errors come from the least-squares problem that has the same solution.

    def linearised(self, design: Design, columns: Columns) -> Design:
        return design

    def solve(self, design: Design, columns: Columns) -> Solution:
        return Solution.of(Triangle.of(self.linearised(design, columns), columns), columns)

    def solve_each(self, design: Design, models: Sequence[Columns]) -> Iterator[list[Solution]]:
        """In order, with those that share a triangle together."""
        return ([self.solve(design, columns)] for columns in models)

    def dispersion(self, solution: Solution) -> float:
        return solution.rss / solution.df_resid if solution.df_resid > 0 else np.nan

    def known(self, encoding: Encoding) -> Floats:
        """The part of the linear predictor that is given, on an encoding's rows."""
        return np.zeros(encoding.nobs)

    def mean(self, linear: Floats) -> Floats:
        return linear

    def with_own_effects(
        self, design: Design, linear: Floats, factors: Sequence[AbsorbedFactor]
    ) -> Floats:
        """The linear predictor of some new rows, plus effects that are estimated on those rows themselves."""
        roots = np.ones(design.nobs) if design.weights is None else np.sqrt(design.weights)
        return (
            design.response
            - Effects.of(factors, roots).residual(((design.response - linear) * roots)[:, None])[
                :, 0
            ]
            / roots
        )

    def observed(self, encoding: Encoding, model: Model) -> Design:
        """The response and weights of an encoding's rows, to judge predictions by."""
        weights = encoding.dataset.numbers("weights")
        response = encoding.responses[model.responses[0]][encoding.rows, 0]
        return Design.of_arrays({}, response, None if weights is None else weights[encoding.rows])

    def losses(self, observed: Design, means: Floats) -> Floats:
        """By row, on the scale of loocv."""
        return (observed.response - means) ** 2 * (
            1 if observed.weights is None else observed.weights
        )

    def noise_variance(self, solution: Solution) -> float:
        """Of one response of weight 1 about its mean, in units of any variance function."""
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

    def written(self, design: Design, response: Floats) -> list[Floats]:
        """A response as the columns left of the formula's tilde."""
        return [response]

    def natural(self, means: Floats) -> Floats:
        """What the loss is linear in the response by."""
        return means

    def scale_of_llf(self, solution: Solution) -> float:
        """The change in the linearised RSS that changes -2 llf by 1."""
        return self.dispersion(solution)

    def limits(self, linear: Floats, half: Floats) -> tuple[Floats, Floats]:
        """Of the mean, from an interval for the linear predictor."""
        return linear - half, linear + half

    def new_response(
        self,
        design: Design,
        linear: Floats,
        deviations: Floats,
        dispersions: Floats,
        df: float,
        alpha: float,
    ) -> tuple[Floats, Floats]:
        """An interval for one, given the standard errors of its linear predictor."""
        return self.limits(
            linear, stats.t.isf(alpha / 2, df) * np.sqrt(deviations**2 + dispersions)
        )


def largest(measures: Sequence[FitStatistics]) -> FitStatistics:
    """The model with most parameters, and among those the best fit."""
    return min(measures, key=lambda m: (np.isnan(m.deviance), -m.n_params, m.deviance))


@dataclass(frozen=True)
class Maxima:
    """Of some models. A deviance is NaN where the fit failed."""

    n_params: Ints
    deviances: Floats
    llf: Floats
    validated: dict[str, Any]


@dataclass(frozen=True)
class RefitScorer(SubsetScorer):
    is_full_rank: bool

    most_exact, most_small = 32, 200_000

    @abstractmethod
    def maxima(self, subsets: Sequence[Subset], as_bounds: bool) -> Maxima:
        """If `as_bounds`, a deviance and a log-likelihood that no subset of each can better."""

    def score(self, subsets: Sequence[Subset]) -> Moves:
        found, sizes = self.maxima(subsets, False), np.array([len(subset) for subset in subsets])
        figures = {
            "n_params": found.n_params,
            "deviance": found.deviances,
            "given_llf": found.llf,
            **found.validated,
        }
        return Moves(
            found.n_params,
            found.deviances,
            self.statistics.losses(self.criterion, n_terms=sizes, **figures),
        )

    def lower_bounds(self, subsets: Sequence[Subset]) -> list[Floats]:
        """A subset fits no better than its superset, and pays at least for the terms fixed."""
        found, lengths = (
            self.maxima(subsets, True),
            np.array([len(subset) + 1 for subset in subsets]),
        )
        deviances, llf = np.repeat(found.deviances, lengths), np.repeat(found.llf, lengths)
        if QUANTITIES[self.criterion].cross_validated:
            floors = deviances / self.statistics.nobs
        else:
            counts = [
                total - self._ranks_after(subset)
                for total, subset in zip(found.n_params, subsets, strict=True)
            ]
            figures = {"n_params": np.concatenate(counts), "deviance": deviances, "given_llf": llf}
            ends = (
                np.concatenate([np.arange(length) for length in lengths]),
                np.repeat(lengths - 1, lengths),
            )
            floors = np.minimum(
                *(
                    self.statistics.losses(self.criterion, n_terms=sizes, **figures)
                    for sizes in ends
                )
            )
        return [*np.split(floors, np.cumsum(lengths)[:-1])]

    def _ranks_after(self, subset: Subset) -> Ints:
        """Entry j: the rank that the terms from the jth on add."""
        if self.is_full_rank:
            ranks = np.cumsum([0, *(len(self.terms.columns[term]) for term in subset)])
        else:
            prefixes = [self.terms.model(subset[:length]) for length in range(len(subset) + 1)]
            ranks = self.triangle.n_params(self.triangle.chains(prefixes))
        return np.asarray(ranks[-1] - ranks)
