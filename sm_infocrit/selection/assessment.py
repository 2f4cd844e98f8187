"""The error of a model once the search for it is paid for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..draws import checked_draws, standard_error
from ..inference.assess import Simulation
from ..inference.predictor import Predictor, training_error
from ..progress import progress_bar
from ..reporting.summary import Report, Summary
from ..reporting.tables import significant
from ..searches.note import bearing_on_error
from ..searches.run import Outcome
from ..simulation.covariance import OptimismEstimate
from .winners import plot_winners, winners_table


@dataclass(frozen=True, repr=False, eq=False)
class Assessment(Report, OptimismEstimate):
    """What `Selection.assess` returns.

    Attributes
    ----------
    optimism, std_error, df : float
        As in `OptimismEstimate`, for selecting and fitting together.
    error : float
        The chosen model's mse plus that optimism: its expected squared error on new y at the
        same x.
    frequencies : Series
        How often each candidate won; sums to 1.
    chosen : label
        The candidate that won on the data.
    n_params, cp : int, float
        Its row of the table, which ignores the search.
    criterion : str
    n_draws : int
    notes : tuple of str
        Those of the selection that bear on the error.

    Examples
    --------
    >>> import sm_infocrit as ic
    >>> assessment = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve()).assess(rng=0)
    >>> assessment.error > assessment.cp, assessment.df > assessment.n_params
    (True, True)
    """

    error: float
    frequencies: pd.Series
    chosen: Any
    n_params: int
    cp: float
    criterion: str
    n_draws: int
    notes: tuple[str, ...] = ()

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def summary(self) -> Summary:
        """The figures beside those that ignore the search, and the most frequent winners."""
        error = significant(self.error, 4)
        optimism = significant(self.optimism, 4)
        cp = significant(self.cp, 4)
        spread = significant(self.std_error, 2)
        facts = [
            ("Selection", f"by {self.criterion}, repeated on {self.n_draws:,} simulated responses"),
            ("Error", f"{error} (cp, which ignores the search, is {cp})"),
            ("Optimism", f"{optimism} (Monte Carlo standard error {spread})"),
            ("Effective df", f"{self.df:.2f} (the chosen model has {self.n_params} parameters)"),
        ]
        header, rows, legend, rest = winners_table(self.frequencies, self.chosen, "draws")
        legend += [
            ("Error", "expected error on new y at the same x: training error + optimism"),
            ("Optimism", "how far the training error understates that, the search included"),
        ]
        return Summary("Error after selection", facts, header, rows, legend, [*rest, *self.notes])

    def plot(self, ax: Any = None) -> Any:
        """Draw how often each candidate wins, on `ax` or in a new figure; return the Figure."""
        return plot_winners(self.frequencies, self.chosen, "draws", ax)


def assess(
    outcome: Outcome,
    notes: Sequence[str],
    n_draws: Any,
    rng: np.random.Generator,
    mean: Any,
    sigma2: Any,
    progress: bool,
) -> Assessment:
    n_draws = checked_draws(n_draws)
    scores = outcome.scores
    simulation = Simulation.checked(outcome, mean, sigma2, rng)
    winners = Counter[Any]()
    parts = []
    with progress_bar(progress, "repeating the selection", "draws", n_draws) as bar:
        for models, df in simulation.batches(n_draws):
            winners.update(models)
            parts.append(df)
            bar.update(len(df))
    dfs = np.concatenate(parts)
    optimisms = dfs * (2 * simulation.variance / outcome.encoding.nobs)
    training = training_error(outcome)
    if "cp" in scores.table:
        cp = float(scores.table["cp"][scores.winner])
    else:
        cp = training + _optimism_of_gls(outcome)
    return Assessment(
        optimism=float(optimisms.mean()),
        std_error=standard_error(optimisms),
        df=float(dfs.mean()),
        error=training + float(optimisms.mean()),
        frequencies=outcome.request.search.frequencies(scores, winners),
        chosen=scores.labels.tolist()[scores.winner],
        n_params=int(scores.table["n_params"][scores.winner]),
        cp=cp,
        criterion=scores.criterion,
        n_draws=n_draws,
        notes=bearing_on_error(notes),
    )


def _optimism_of_gls(outcome: Outcome) -> float:
    """Twice the mean variance of the fitted values: what cp adds, where the table has none."""
    chosen = Predictor.fit(outcome.encoding, outcome.scores.chosen, outcome.likelihood)
    roots = chosen.regressors(outcome.encoding).matrix @ chosen.solution.root
    return float(
        2 * chosen.dispersion * np.mean(np.square(roots).sum(axis=1) * chosen.design.precisions)
    )
