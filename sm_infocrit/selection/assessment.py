"""The error of a model once the search for it is paid for."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..reporting.fit_plots import plot_frequencies
from ..reporting.summary import MARK, Summary
from ..reporting.tables import formatted, label_texts
from ..simulation.covariance import OptimismEstimate

_MOST_SHOWN = 15


@dataclass(frozen=True, repr=False, eq=False)
class Assessment(OptimismEstimate):
    """What `Selection.assess` returns.

    Attributes
    ----------
    optimism, std_error, df : float
        As in `OptimismEstimate`, for selecting and fitting together.
    error : float
        The chosen model's mse plus that optimism: its expected squared error on new y at the same x.
    frequencies : Series
        How often each candidate won; sums to 1.
    chosen : label
        The candidate that won on the data.
    n_params, cp : int, float
        Its row of the table, which ignores the search.
    criterion : str
    n_draws : int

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

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def summary(self) -> Summary:
        """The figures beside those that ignore the search, and the most frequent winners."""
        error, optimism, cp = (formatted(np.array([value]), 4)[0] for value in (self.error, self.optimism, self.cp))
        spread = formatted(np.array([self.std_error]), 2)[0]
        facts = [
            ("Selection", f"by {self.criterion}, repeated on {self.n_draws:,} simulated responses"),
            ("Error", f"{error} (cp, which ignores the search, is {cp})"),
            ("Optimism", f"{optimism} (Monte Carlo standard error {spread})"),
            ("Effective df", f"{self.df:.2f} (the chosen model has {self.n_params} parameters)"),
        ]
        labels, shares, is_chosen = self._shown()
        rows = [
            [label, f"{share:.1%}" + MARK * flag] for label, share, flag in zip(labels, shares, is_chosen, strict=True)
        ]
        legend = [
            (MARK, "the candidate chosen on the data"),
            ("Error", "expected squared error on new y at the same x: training error + optimism"),
            ("Optimism", "how far the training error understates that, the search included"),
        ]
        rest = 1 - shares.sum()
        notes = [f"Candidates that are not listed won {rest:.1%} of the draws."] if rest > 1e-9 else []
        return Summary("Error after selection", facts, [self._heading, "draws won"], rows, legend, notes)

    def plot(self, ax: Any = None) -> Any:
        """Draw how often each candidate wins, on `ax` or in a new figure, and return the Figure."""
        upright = pd.api.types.is_integer_dtype(self.frequencies.index)
        return plot_frequencies(*self._shown(), self._heading, upright, ax)

    @property
    def _heading(self) -> str:
        return ", ".join(str(name or "model") for name in self.frequencies.index.names)

    def _shown(self) -> tuple[list[str], np.ndarray, list[bool]]:
        shares, chosen = self.frequencies.to_numpy(), int(self.frequencies.index.get_loc(self.chosen))
        positions = sorted(list(dict.fromkeys([chosen, *np.argsort(-shares, kind="stable").tolist()]))[:_MOST_SHOWN])
        return label_texts(self.frequencies.index[positions]), shares[positions], [p == chosen for p in positions]

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
