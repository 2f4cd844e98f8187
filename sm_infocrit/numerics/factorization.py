"""One triangular factor of [X | y], and the nested models that are read from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .arrays import EPS, Floats, Ints, rounding, squared_norms
from .rows import Rows
from .span import Span

Columns = tuple[int, ...]


@dataclass(frozen=True)
class Chain:
    """Nested models. Model `members[i]` is spanned by the first `ranks[i]` vectors of `span`."""

    members: list[int]
    ranks: Ints
    span: Span
    base_rank: int  # the leading vectors that every candidate has, in any chain

    def rss(self, responses: Floats) -> Floats:
        """A row for each model and a column for each response, given in the factor's coordinates."""
        coordinates = self.span.basis.T @ responses
        parts = np.vstack([coordinates**2, squared_norms(responses - self.span.basis @ coordinates)])
        return np.cumsum(parts[::-1], axis=0)[::-1][self.ranks]


class Factorization:
    """`matrix` and `response` have the inner products of the rows; columns are divided by `scales`."""

    def __init__(self, rows: Rows, offset_norm: float = 0.0) -> None:
        factor = rows.triangle()
        whole = np.vstack([factor, rows.absorbed.T])
        peaks = np.abs(whole).max(axis=0)
        peaks[peaks == 0] = 1
        norms = peaks * np.sqrt(squared_norms(whole / peaks))
        if not np.isfinite(norms).all() or norms[-1] > 1e150 or 0 < norms[-1] < 1e-140:
            raise ValueError("The data are too large or too small to square in floating point. Change their units.")
        self.rows = rows
        self.scales = np.where(norms > 0, norms, 1)[:-1]
        self.matrix, self.response = factor[:, :-1] / self.scales, factor[:, -1]
        self.response_norm = float(norms[-1])
        self.absorbed_rank = rows.effect.rank if rows.effect else 0
        self.tolerance = 8 * rounding(rows.nobs)
        self._offset_error = 4 * EPS * offset_norm

    def span(self, columns: Sequence[int]) -> Span:
        return Span.of(self.matrix, columns, self.tolerance)

    def chains(self, models: Sequence[Sequence[int]], base: Sequence[int] = ()) -> list[Chain]:
        """Each model joins the chain of the one before it if it holds all its columns. `base` comes first."""
        runs: list[tuple[list[int], dict[int, None], list[int]]] = []
        for position, model in enumerate(models):
            if not runs or not runs[-1][1].keys() <= {*base, *model}:
                runs.append(([], dict.fromkeys(base), []))
            members, columns, widths = runs[-1]
            columns.update(dict.fromkeys(model))
            members.append(position)
            widths.append(len(columns))
        return [self._chain(members, list(columns), widths, len(base)) for members, columns, widths in runs]

    def _chain(self, members: list[int], columns: list[int], widths: list[int], base_width: int) -> Chain:
        span = self.span(columns)
        aliased = set(span.aliased)
        ranks = np.cumsum([0, *(column not in aliased for column in columns)])
        return Chain(members, ranks[widths], span, int(ranks[base_width]))

    def rss_floor(self, coefficient_size: Floats | float = 0.0) -> Floats:
        """The RSS that rounding alone can leave, given the summed sizes of a fit's terms."""
        # Without the cap, the huge coefficients of nearly aliased columns would make a noisy fit pass as exact.
        size = self.response_norm + np.minimum(coefficient_size, 1e4 * self.response_norm)
        return (self._offset_error + rounding(self.rows.nobs) * size) ** 2

    def rss(self, chain: Chain) -> Floats:
        """Each model's RSS, zero where it is at rounding level."""
        rss = chain.rss(self.response[:, None])[:, 0]
        if rss[-1] <= self.rss_floor(np.inf):
            coefficients = np.cumsum(chain.span.inverse * (self.response @ chain.span.basis), axis=1)
            sizes = np.append(0, np.abs(coefficients).sum(axis=0))[chain.ranks]
            rss[np.logical_or.accumulate(rss <= self.rss_floor(sizes))] = 0
        return rss

    def orthonormalizer(self, span: Span) -> Floats:
        """The matrix that takes a block of the rows to the same block of the span's orthonormal basis."""
        matrix = np.zeros((span.rank, self.rows.width))
        matrix[:, span.kept] = span.inverse.T / self.scales[span.kept]
        return matrix
