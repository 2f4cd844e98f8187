"""One triangular factor of [X | y], and the nested models that are read from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .arrays import EPS, Floats, Ints, rounding, squared_norms
from .design import CONSTANT, Column, Columns, Design, refuse_too_wide, union
from .rows import Rows
from .span import Span

_SHARED_WIDTH = 160
_LONGEST_LINK = 32  # a model that adds more columns is quicker at the head of its own chain


@dataclass(frozen=True)
class Chain:
    """Nested models. Model `members[i]` is spanned by the first `ranks[i]` vectors of `span`."""

    members: list[int]
    ranks: Ints
    span: Span
    base_rank: int  # the leading vectors that every candidate has, in any chain

    def rss(self, responses: Floats) -> Floats:
        """A row for each model and a column for each response, given in the triangle's coordinates."""
        coordinates = self.span.basis.T @ responses
        parts = np.vstack(
            [coordinates**2, squared_norms(responses - self.span.basis @ coordinates)]
        )
        return np.cumsum(parts[::-1], axis=0)[::-1][self.ranks]


@dataclass(frozen=True)
class Triangle:
    """`matrix` and `response` have the inner products of the rows; columns are divided by `scales`."""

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
        whole = np.vstack([factor, rows.absorbed_norms])
        peaks = np.abs(whole).max(axis=0)
        peaks[peaks == 0] = 1
        norms = peaks * np.sqrt(squared_norms(whole / peaks))
        if not np.isfinite(norms).all() or norms[-1] > 1e150 or 0 < norms[-1] < 1e-140:
            raise ValueError(
                "The data are too large or too small to square in floating point. Change their units."
            )
        positions, scales = (
            {c: position for position, c in enumerate(columns)},
            np.where(norms > 0, norms, 1)[:-1],
        )
        return cls(
            design,
            rows,
            positions,
            factor[:, :-1] / scales,
            factor[:, -1],
            scales,
            rows.nobs,
            float(norms[-1]),
        )

    def of_part(self, factor: Floats, nobs: int) -> "Triangle":
        """The triangle of some of the rows, from their factor. It cannot be cross-validated."""
        return replace(self, matrix=factor[:, :-1] / self.scales, response=factor[:, -1], nobs=nobs)

    @property
    def absorbed_rank(self) -> int:
        return self.design.effects.rank if self.design.effects else 0

    @property
    def tolerance(self) -> float:
        effects = self.design.effects
        return max(8 * rounding(self.nobs), 1e-11 if effects and effects.further_rank else 0)

    def locate(self, columns: Sequence[Column]) -> list[int]:
        return [self.positions[column] for column in columns]

    def span(self, columns: Sequence[Column]) -> Span:
        return Span.of(self.matrix, self.locate(union([columns])), self.tolerance)

    def chains(self, models: Sequence[Columns], base: Columns = ()) -> list[Chain]:
        """Each model joins the chain of the one before it if it holds all its columns. `base` comes first."""
        runs: list[tuple[list[int], dict[Column, None], list[int]]] = []
        for position, model in enumerate(models):
            held = {*base, *model}
            if (
                not runs
                or not runs[-1][1].keys() <= held
                or len(held) > len(runs[-1][1]) + _LONGEST_LINK
            ):
                runs.append(([], dict.fromkeys(base), []))
            members, columns, widths = runs[-1]
            columns.update(dict.fromkeys(model))
            members.append(position)
            widths.append(len(columns))
        return [
            self._chain(members, list(columns), widths, len(set(base)))
            for members, columns, widths in runs
        ]

    def _chain(
        self, members: list[int], columns: list[Column], widths: list[int], base_width: int
    ) -> Chain:
        span = self.span(columns)
        aliased = set(span.aliased)
        ranks = np.cumsum([0, *(position not in aliased for position in self.locate(columns))])
        return Chain(members, ranks[widths], span, int(ranks[base_width]))

    def n_params(self, chains: Sequence[Chain]) -> Ints:
        return self.absorbed_rank + np.concatenate([chain.ranks for chain in chains])

    def rss_floor(self, coefficient_size: Floats | float = 0.0) -> Floats:
        """The RSS that rounding alone can leave, given the summed sizes of a fit's terms."""
        # Without the cap, the huge coefficients of nearly aliased columns would make a noisy fit pass as exact.
        size = self.response_norm + np.minimum(coefficient_size, 1e4 * self.response_norm)
        return (4 * EPS * abs(self.rows.level) * self.scales[0] + self.tolerance / 8 * size) ** 2

    def rss(self, chain: Chain) -> Floats:
        """Each model's RSS, zero where it is at rounding level."""
        rss = chain.rss(self.response[:, None])[:, 0]
        if rss[-1] <= self.rss_floor(np.inf):
            coefficients = np.cumsum(
                chain.span.inverse * (self.response @ chain.span.basis), axis=1
            )
            sizes = np.append(0, np.abs(coefficients).sum(axis=0))[chain.ranks]
            rss[np.logical_or.accumulate(rss <= self.rss_floor(sizes))] = 0
        return rss

    def has_constant(self, model: Columns) -> bool:
        return self.design.centred or CONSTANT in model or self.span(model).holds(0)

    def total_variance(self, about_mean: bool) -> float:
        """The denominator of adjusted R-squared."""
        total = self.response_norm**2
        if about_mean and self.design.effects and not self.design.centred:
            level = np.average(self.design.response, weights=self.design.weights)
            total -= (level * self.scales[0]) ** 2
        elif about_mean and (not self.design.centred or self.nobs < self.rows.nobs):
            total = self.rss(self.chains([(CONSTANT,)])[0])[0]
        return total / max(self.nobs - about_mean, 1) if total > self.rss_floor() else 0.0

    def orthonormalizer(self, span: Span) -> Floats:
        """The matrix that takes a block of the rows to the same block of the span's orthonormal basis."""
        matrix = np.zeros((span.rank, self.rows.width))
        matrix[:, span.kept] = span.inverse.T / self.scales[span.kept]
        return matrix

    def residualizer(self, span: Span) -> Floats:
        """The vector that takes a block of the rows to their weighted residuals."""
        vector = -(self.response @ span.basis) @ self.orthonormalizer(span)
        vector[-1] = 1
        return vector


def batches(models: Sequence[Columns]) -> Iterator[Sequence[Columns]]:
    """Runs of models to factor together: the columns they share are factored once, at a cost that stays bounded."""
    start, widest, columns = 0, 0, set[Column]()
    for position, model in enumerate(models):
        columns.update(model)
        widest = max(widest, len(model))
        if len(columns) > max(_SHARED_WIDTH, 1.5 * widest):
            yield models[start:position]
            start, widest, columns = position, len(model), set(model)
    yield models[start:]


def triangles(
    design: Design, models: Sequence[Columns], base: Columns
) -> Iterator[tuple[Triangle, Sequence[Columns]]]:
    return ((Triangle.of(design, union([base, *batch])), batch) for batch in batches(models))
