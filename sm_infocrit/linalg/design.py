"""What a likelihood sees of the data: columns built block by block, and a response with weights."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar

import numpy as np
import pandas as pd

from .arrays import Floats, Ints, RowIndex
from .chronology import Chronology
from .effects import FixedEffects

Column = Hashable
Columns = tuple[Column, ...]
# Writes some rows of some columns into its second argument, a column in each row of that.
Fill = Callable[[RowIndex, Floats], None]
Reduced = TypeVar("Reduced")
CONSTANT: Column = ()
MAX_COLUMNS = 5000


class RemoteRows(Protocol):
    """The rows of a design that are not in memory. They come in parts, each an ordinary design."""

    @property
    def mean_response(self) -> float: ...

    @property
    def log_det(self) -> float: ...

    def reduce(
        self,
        function: Callable[["Design", int], Reduced],
        merge: Callable[[Reduced, Reduced], Reduced],
        name: Hashable = None,
    ) -> Reduced:
        """As `Design.reduce`."""

    def factor(self, columns: Sequence[Column], level: float) -> Floats:
        """A factor of the weighted [X | y - level], from an earlier pass if one had the columns."""


@dataclass(frozen=True)
class Linearisation:
    """What a least-squares problem remembers of the likelihood that it stands for.

    The defaults are those of least squares itself.

    Attributes
    ----------
    rho : float
        That of the AR(1) errors which the rows have been whitened for.
    original : Design or None
        Under a family, the design with the response and the weights as they were observed.
    linear : ndarray or None
        Under a family, the linear predictor at which the problem was made.
    n_steps : int
        The steps that Newton's method took.
    separated : ndarray of int
        The rows that separation fits exactly, whose residuals say nothing of their noise.
    separated_dispersion : float
        The variance that those rows are given instead.
    curvatures : ndarray or None
        By row, the observed information over the expected. None under a canonical link.
    is_at_edge : bool
        Whether the link holds some means at an end of their range.
    refit : callable or None
        Takes the rows' groups, and their weighted residuals when each group is left out by one
        Newton step. Where that step is too long to trust, it yields the group and how far a true
        refit without it lowers each row's weighted linear predictor.
    """

    rho: float = 0.0
    original: "Design | None" = None
    linear: Floats | None = None
    n_steps: int = 0
    separated: Ints = field(default_factory=lambda: np.zeros(0, dtype=int))
    separated_dispersion: float = 1.0
    curvatures: Floats | None = None
    is_at_edge: bool = False
    refit: Callable[[Ints, Floats], Iterable[tuple[int, Floats]]] | None = None


@dataclass(frozen=True)
class Design:
    """The response, the weights and the columns of some models, on the rows fitted.

    It holds no matrix. A column is any hashable name, `CONSTANT` being the intercept, and a model
    is a tuple of columns. They are built on demand and by blocks, so memory does not grow with the
    rows times the columns of all the candidates.

    Attributes
    ----------
    filler : callable
        ``filler(columns)`` returns ``fill(rows, out)``, which writes those rows of the jth column
        into ``out[j]``. They are unweighted, and no effects are taken out of them.
    response : ndarray
        Proportions, for successes and failures.
    weights : ndarray or None
        Positive, and inverse to the variance of the noise.
    groups : ndarray of int or None
        Codes from 0, with none unused.
    effects : FixedEffects or None
        The absorbed effects, which every model holds besides its columns.
    centred : bool
        Whether every model holds a constant, so that the mean of y can be taken out first.
    offset : ndarray or None
        Added to the linear predictor. It includes the log of any exposure.
    trials : ndarray or None
        Those behind a response of proportions.
    chronology : Chronology or None
        The rows' units and times, under AR(1) errors.
    linearisation : Linearisation
        What it remembers of a likelihood, if it is the least-squares problem for one.
    remote : RemoteRows or None
        If the rows are not in memory, what `reduce` reaches them by. The response and the weights
        then refuse to be read.
    """

    filler: Callable[[Sequence[Column]], Fill]
    response: Floats
    weights: Floats | None = None
    groups: Ints | None = None
    effects: FixedEffects | None = None
    centred: bool = False
    offset: Floats | None = None
    trials: Floats | None = None
    chronology: Chronology | None = None
    linearisation: Linearisation = field(default_factory=Linearisation)
    remote: RemoteRows | None = None

    @classmethod
    def of_arrays(
        cls, columns: dict[Column, Floats], response: Floats, weights: Floats | None = None
    ) -> "Design":
        def filler(chosen: Sequence[Column]) -> Fill:
            def fill(rows: RowIndex, out: Floats) -> None:
                for position, column in enumerate(chosen):
                    out[position] = columns[column][rows] if column in columns else 1

            return fill

        return cls(filler, response, weights)

    @property
    def nobs(self) -> int:
        return len(self.response)

    @property
    def precisions(self) -> Floats:
        """The weights times any trials."""
        weights = self.weights
        if weights is None:
            weights = np.ones(self.nobs)
        return weights if self.trials is None else weights * self.trials

    @property
    def mean_response(self) -> float:
        """The weighted mean."""
        if self.remote:
            return self.remote.mean_response
        return float(np.average(self.response, weights=self.weights))

    @property
    def log_det(self) -> float:
        """The log determinant of the noise's covariance, in units of its variance."""
        if self.weights is None:
            return 0.0
        if self.remote:
            return self.remote.log_det
        return -float(np.log(self.weights).sum())

    def reduce(
        self,
        function: Callable[["Design", int], Reduced],
        merge: Callable[[Reduced, Reduced], Reduced],
        name: Hashable = None,
    ) -> Reduced:
        """Summarise each part of the rows, and merge the summaries. Rows in memory are one part.

        ``function(part, first)`` gets a design in memory and the position of its first row. Both
        functions may run in other processes. A summary of remote rows that has a `name` is kept
        under it, so it must be made of arrays and numbers, and hold no rows.
        """
        return self.remote.reduce(function, merge, name) if self.remote else function(self, 0)

    def matrix(self, columns: Sequence[Column], rows: RowIndex = slice(None)) -> Floats:
        """Some rows of some columns, unweighted, as an array of shape (columns, rows)."""
        refuse_too_wide(len(columns))
        matrix = np.empty((len(columns), len(self.response[rows])))
        self.filler(columns)(rows, matrix)
        return matrix

    def take(self, rows: Ints) -> "Design":
        def filler(columns: Sequence[Column]) -> Fill:
            fill = self.filler(columns)
            return lambda part, out: fill(rows[part], out)

        def part_of(values: Floats | None) -> Floats | None:
            return None if values is None else values[rows]

        groups = pd.factorize(self.groups[rows])[0] if self.groups is not None else None
        roots = np.sqrt(self.weights[rows]) if self.weights is not None else None
        return replace(
            self,
            filler=filler,
            response=self.response[rows],
            weights=part_of(self.weights),
            groups=groups,
            effects=self.effects
            and FixedEffects.of([factor.take(rows) for factor in self.effects.factors], roots),
            offset=part_of(self.offset),
            trials=part_of(self.trials),
            chronology=self.chronology and self.chronology.take(rows),
            linearisation=Linearisation(),
        )


def union(models: Iterable[Iterable[Column]]) -> Columns:
    return tuple(dict.fromkeys(column for model in models for column in model))


def refuse_too_wide(count: int, what: str = "The models have") -> None:
    if count > MAX_COLUMNS:
        raise ValueError(
            f"{what} {count:,} columns; the limit is {MAX_COLUMNS:,}. Look for a factor with very "
            "many levels, such as an identifier, and pass it as absorb=, merge its levels or "
            "leave it out. Or give the curves smaller sizes."
        )
