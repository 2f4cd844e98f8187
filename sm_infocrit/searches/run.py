"""A selection from its request to its outcome."""

from dataclasses import dataclass, field
from typing import Any

from ..data.dataset import Dataset
from ..formulas.encoding import Encoding
from ..formulas.syntax import Model
from ..formulas.timeline import Timeline, find_timeline, row_variables
from ..likelihoods.base import Likelihood
from ..likelihoods.least_squares import LeastSquares
from ..numerics.arrays import Bools
from ..numerics.covariance import Covariance
from .base import Scores, Search, Space, Task
from .options import Options


@dataclass(frozen=True)
class Request:
    """All that the caller asked for, with a private copy of the data. It can run again on other rows."""

    search: Search
    dataset: Dataset
    options: Options

    def encode(self, rows: Bools | None = None) -> Encoding:
        return Encoding.learn(self.search.models, self.dataset, self.options.absorbed, rows)

    def timeline(self, encoding: Encoding) -> Timeline | None:
        return find_timeline(encoding, self.trend(encoding))

    def trend(self, encoding: Encoding) -> Any:
        """The one variable whose degree is chosen, if there is one."""
        codes = [
            c for c in self.search.varying(self.search.models[-1]) if not encoding.source(c).expression.looks_back()
        ]
        names = {name for code in codes for name in row_variables(encoding, code)}
        return names.pop() if len(names) == 1 else None

    def likelihood(self) -> Likelihood:
        return LeastSquares(self.options.sigma2, self.options.dk_params)

    def run(
        self, encoding: Encoding, timeline: Timeline | None, progress: bool = False, is_brief: bool = False
    ) -> "Outcome":
        task = Task(encoding, self.likelihood(), self.options, progress, is_brief)
        return Outcome(self, encoding, timeline, task.likelihood, self.search.run(task))


@dataclass(frozen=True)
class Outcome:
    request: Request
    encoding: Encoding
    timeline: Timeline | None
    likelihood: Likelihood
    scores: Scores
    covariance: Covariance = field(default_factory=Covariance)

    @property
    def task(self) -> Task:
        return Task(self.encoding, self.likelihood, self.request.options, is_brief=True)

    def peers(self) -> list[Model]:
        """The candidates whose errors are on the scale of the chosen one's."""
        return [model for model in self.scores.models if model.responses == self.scores.chosen.responses]

    def space(self) -> Space:
        return self.request.search.space(self.task, self.scores)
