"""One triangular factor of [X | y], and the nested models that are read from it.

If [X | y] = QR, then regressing the last column of R on some of its other columns gives the same
coefficients and RSS as on the rows. So the rows are read once, and each model costs work that does
not depend on their number (Golub and Van Loan, Matrix Computations, section 5.3).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .arrays import EPS, Floats, Ints, rounding, squared_norms
from .design import CONSTANT, Column, Columns, Design, refuse_too_wide, union
from .rows import Rows
from .span import Span

# Models are factored together while they have at most this many columns between them, or this
# multiple of the widest one's. Past that, the square of the width costs more than sharing saves.
_SHARED_WIDTH = 160
_SHARED_WIDTH_RATIO = 1.5
# A model that adds more columns than this is quicker at the head of its own chain.
_LONGEST_LINK = 32
# Between these lengths of the response, its square and the squares of its residuals are in range.
_SHORTEST_RESPONSE = 1e-140
_LONGEST_RESPONSE = 1e150
# The tolerance for rank is this multiple of the rounding error that is expected.
_TOLERANCE_MARGIN = 8
# Crossed effects are projected out through normal equations, which leave more error than QR.
_CROSSED_EFFECTS_TOLERANCE = 1e-11
# The most that a fit's terms count for, in lengths of the response. Without a cap, the huge
# coefficients of nearly aliased columns would make a noisy fit pass as exact.
_MOST_CANCELLATION = 1e4
# The relative error in the response as it was given, before its mean was taken out.
_RESPONSE_ROUNDING = 4 * EPS


@dataclass(frozen=True)
class Chain:
    """Nested models. Model `members[i]` is spanned by the first `ranks[i]` vectors of `span`."""

    members: list[int]
    ranks: Ints
    span: Span
    base_rank: int  # the leading vectors that every candidate has, in any chain

    def rss(self, responses: Floats) -> Floats:
        """The RSS by model and response, for responses given as columns like the triangle's.

        A model's RSS is that of the largest, plus the squared coordinates of the response on the
        basis vectors that the model lacks. Nothing is subtracted, so no digits are lost.
        """
        coordinates = self.span.basis.T @ responses
        rss_of_largest = squared_norms(responses - self.span.basis @ coordinates)
        parts = np.vstack([coordinates**2, rss_of_largest])
        rss_by_rank = np.cumsum(parts[::-1], axis=0)[::-1]
        return rss_by_rank[self.ranks]


@dataclass(frozen=True)
class Triangle:
    """A factor of [X | y]: a short matrix whose columns have the same inner products.

    Attributes
    ----------
    positions : dict
        The place of each of the design's columns in `matrix`. The constant is first.
    matrix : ndarray
        The factor's columns for X, each divided by its entry of `scales`.
    response : ndarray
        The factor's column for y.
    scales, response_norm
        The lengths of the columns and of the response, before any effects were projected out.
    """

    design: Design
    rows: Rows
    positions: dict[Column, int]
    matrix: Floats
    response: Floats
    scales: Floats
    nobs: int
    response_norm: float

    @classmethod
    def of(cls, design: Design, columns: Sequence[Column]) -> "Triangle":
        """Factor the constant and `columns` together."""
        columns = union([[CONSTANT], columns])
        refuse_too_wide(len(columns))
        rows = Rows(design, columns)
        return cls.of_factor(design, rows, columns, rows.triangle())

    @classmethod
    def of_factor(cls, design: Design, rows: Rows, columns: Columns, factor: Floats) -> "Triangle":
        """Scale a factor of `rows` that is already at hand."""
        norms = _column_norms(np.vstack([factor, rows.absorbed_norms]))
        response_norm = float(norms[-1])
        is_too_large = not np.isfinite(norms).all() or response_norm > _LONGEST_RESPONSE
        if is_too_large or 0 < response_norm < _SHORTEST_RESPONSE:
            raise ValueError(
                "The data are too large or too small to square in floating point. "
                "Change their units."
            )
        scales = np.where(norms > 0, norms, 1)[:-1]
        return cls(
            design=design,
            rows=rows,
            positions={column: position for position, column in enumerate(columns)},
            matrix=factor[:, :-1] / scales,
            response=factor[:, -1],
            scales=scales,
            nobs=rows.nobs,
            response_norm=response_norm,
        )

    def of_part(self, factor: Floats, nobs: int) -> "Triangle":
        """The triangle of some of the rows, from their factor. It cannot be cross-validated."""
        return replace(self, matrix=factor[:, :-1] / self.scales, response=factor[:, -1], nobs=nobs)

    @property
    def absorbed_rank(self) -> int:
        """The number of parameters in the effects."""
        if self.design.effects:
            return self.design.effects.rank
        return 0

    @property
    def tolerance(self) -> float:
        """The length below which what is left of a scaled column may be rounding error."""
        tolerance = _TOLERANCE_MARGIN * rounding(self.nobs)
        effects = self.design.effects
        if effects and effects.further_rank:
            return max(tolerance, _CROSSED_EFFECTS_TOLERANCE)
        return tolerance

    def locate(self, columns: Sequence[Column]) -> list[int]:
        """The places of some columns in `matrix`."""
        return [self.positions[column] for column in columns]

    def span(self, columns: Sequence[Column]) -> Span:
        """The span of some columns. One that is named twice counts once."""
        return Span.of(self.matrix, self.locate(union([columns])), self.tolerance)

    def chains(self, models: Sequence[Columns], base: Columns = ()) -> list[Chain]:
        """Split the models, in order, into runs in which each holds the one before it.

        The columns of `base` come first in every chain.
        """
        chains = []
        members: list[int] = []
        widths: list[int] = []
        columns = dict.fromkeys(base)  # a set that keeps its order
        base_width = len(columns)
        for position, model in enumerate(models):
            held = {*base, *model}
            extends_chain = columns.keys() <= held and len(held) <= len(columns) + _LONGEST_LINK
            if members and not extends_chain:
                chains.append(self._chain(members, list(columns), widths, base_width))
                members = []
                widths = []
                columns = dict.fromkeys(base)
            columns.update(dict.fromkeys(model))
            members.append(position)
            widths.append(len(columns))
        if members:
            chains.append(self._chain(members, list(columns), widths, base_width))
        return chains

    def _chain(
        self, members: list[int], columns: list[Column], widths: list[int], base_width: int
    ) -> Chain:
        """The chain in which model `members[i]` has the first `widths[i]` of `columns`."""
        span = self.span(columns)
        aliased = set(span.aliased)
        adds_rank = [position not in aliased for position in self.locate(columns)]
        rank_by_width = np.cumsum([0, *adds_rank])
        return Chain(members, rank_by_width[widths], span, int(rank_by_width[base_width]))

    def n_params(self, chains: Sequence[Chain]) -> Ints:
        """Each model's rank, with that of the effects."""
        return self.absorbed_rank + np.concatenate([chain.ranks for chain in chains])

    def rss_floor(self, coefficient_size: Floats | float = 0.0) -> Floats:
        """The RSS that rounding alone can leave.

        `coefficient_size` is the sum of a fit's absolute coefficients on the scaled columns.
        """
        size_of_terms = np.minimum(coefficient_size, _MOST_CANCELLATION * self.response_norm)
        from_fit = self.tolerance / _TOLERANCE_MARGIN * (self.response_norm + size_of_terms)
        from_level = _RESPONSE_ROUNDING * abs(self.rows.level) * self.scales[0]
        return (from_level + from_fit) ** 2

    def rss(self, chain: Chain) -> Floats:
        """Each model's RSS, or zero where rounding alone could have left it."""
        rss = chain.rss(self.response[:, None])[:, 0]
        if rss[-1] <= self.rss_floor(np.inf):
            coordinates = self.response @ chain.span.basis
            coefficients_by_rank = np.cumsum(chain.span.inverse * coordinates, axis=1)
            size_by_rank = np.append(0, np.abs(coefficients_by_rank).sum(axis=0))
            is_exact = rss <= self.rss_floor(size_by_rank[chain.ranks])
            # A model that holds an exact one is exact too.
            rss[np.logical_or.accumulate(is_exact)] = 0
        return rss

    def has_constant(self, model: Columns) -> bool:
        """Whether the model spans the constant, as a full set of dummies does."""
        if self.design.centred or CONSTANT in model:
            return True
        return self.span(model).holds(self.positions[CONSTANT])

    def total_variance(self, about_mean: bool) -> float:
        """The denominator of adjusted R-squared: y's mean square about its mean or about zero."""
        design = self.design
        total = self.response_norm**2
        degrees_of_freedom = self.nobs
        if about_mean:
            degrees_of_freedom -= 1
            is_part = self.nobs < self.rows.nobs
            if design.effects and not design.centred:
                mean = np.average(design.response, weights=design.weights)
                total -= (mean * self.scales[0]) ** 2
            elif is_part or not design.centred:
                (constant_only,) = self.chains([(CONSTANT,)])
                total = self.rss(constant_only)[0]
        if total > self.rss_floor():
            return total / max(degrees_of_freedom, 1)
        return 0.0

    def orthonormalizer(self, span: Span) -> Floats:
        """The matrix that takes a block of the rows to the span's orthonormal basis on them."""
        matrix = np.zeros((span.rank, self.rows.width))
        matrix[:, span.kept] = span.inverse.T / self.scales[span.kept]
        return matrix

    def residualizer(self, span: Span) -> Floats:
        """The vector that takes a block of the rows to their weighted residuals."""
        coordinates = self.response @ span.basis
        vector = -coordinates @ self.orthonormalizer(span)
        vector[-1] = 1
        return vector


def _column_norms(matrix: Floats) -> Floats:
    """The length of each column, without overflow or underflow in the squares."""
    peaks = np.abs(matrix).max(axis=0)
    peaks[peaks == 0] = 1
    return peaks * np.sqrt(squared_norms(matrix / peaks))


def batches(models: Sequence[Columns]) -> Iterator[Sequence[Columns]]:
    """Runs of models to factor together, so that the columns they share are factored once."""
    start = 0
    widest = 0
    columns: set[Column] = set()
    for position, model in enumerate(models):
        columns.update(model)
        widest = max(widest, len(model))
        if len(columns) > max(_SHARED_WIDTH, _SHARED_WIDTH_RATIO * widest):
            yield models[start:position]
            start = position
            widest = len(model)
            columns = set(model)
    yield models[start:]


def triangles(
    design: Design, models: Sequence[Columns], base: Columns
) -> Iterator[tuple[Triangle, Sequence[Columns]]]:
    """Each batch of the models, after the triangle that holds its columns."""
    for batch in batches(models):
        yield Triangle.of(design, union([base, *batch])), batch
