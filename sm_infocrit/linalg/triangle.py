"""The rows of [X | y] by blocks, their triangular factor, and the nested models read from it.

A *block* is stored transposed, with a column of the design in each row, because that is the layout
that LAPACK wants. A *factor* of some rows A is a short matrix R with R'R = A'A, so least squares
gives the same answers on R as on A. Stacking two factors gives a factor of both sets of rows, which
is the tall-skinny QR of Demmel, Grigori, Hoemmen and Langou (2012).

If [X | y] = QR, then regressing the last column of R on some of its other columns gives the same
coefficients and RSS as on the rows. So the rows are read once, and each model costs work that does
not depend on their number (Golub and Van Loan, Matrix Computations, section 5.3).
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from .arrays import EPS, TINY, Floats, Ints, RowIndex, rounding, slices, squared_norms
from .design import CONSTANT, Column, Columns, Design, Reduced, refuse_too_wide, union
from .effects import FixedEffects
from .recoding import LEAST_SHARED_ROWS, Projected, sample_rows
from .span import Span

# A matrix of up to this many entries (4 MB) is built once and kept, instead of once for each pass.
_KEPT_ENTRIES = 2**19
# Projecting out effects makes a block dearer to build, so more is kept (1 GB).
_KEPT_ENTRIES_WITH_EFFECTS = 2**27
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


def block_rows(width: int) -> int:
    """The rows in a block: enough to hide Python's overhead, few enough to stay in cache."""
    return 8192 if width <= 32 else 4096


def _panel_width(width: int) -> int:
    """The number of columns that LAPACK reduces together. It affects only the speed."""
    if width <= 24:
        return min(width, 4)
    if width <= 128:
        return 8
    return 32


def _add_rows(upper: Floats, rows: Floats) -> Floats:
    """The triangular factor of the triangle `upper` stacked on `rows`, which are overwritten."""
    return lapack.dtpqrt(0, _panel_width(len(upper)), upper, rows, overwrite_b=True)[0]


def qr_factor(blocks: Iterable[Floats], width: int) -> Floats:
    """The R of the QR decomposition of the stacked blocks, which are overwritten."""
    factor: Floats = np.zeros((width, width), order="F")
    for block in blocks:
        factor = _add_rows(factor, block.T)
    return factor


def merge_factors(factors: Sequence[Floats]) -> Floats:
    """A factor of all the rows that some factors stand for."""
    return np.asarray(np.linalg.qr(np.vstack(factors), "r"))


def complements(factors: Sequence[Floats], rest: Floats) -> Iterator[Floats]:
    """For each of `factors` in turn, all the others merged with `rest`.

    Each half is merged once for the whole of the other half, so k factors take k log k work.
    """
    if len(factors) == 1:
        yield rest
    elif factors:
        half = len(factors) // 2
        yield from complements(factors[:half], merge_factors([rest, *factors[half:]]))
        yield from complements(factors[half:], merge_factors([rest, *factors[:half]]))


class Rows:
    """The matrix [X | y], times the roots of the weights, with any effects projected out.

    Attributes
    ----------
    nobs, width : int
        Its shape. The response is the last column.
    level : float
        What was subtracted from y: its mean if every model has a constant, and otherwise zero.
    effect_coefficients : ndarray
        The coefficients of each column's regression on the effects.
    absorbed_norms : ndarray
        The length of the part of each column that the effects took.
    """

    def __init__(
        self, design: Design, columns: Sequence[Column], level: float | None = None
    ) -> None:
        self.nobs = design.nobs
        self.width = len(columns) + 1
        self.effects = design.effects
        self.level = 0.0
        if level is not None:
            self.level = level
        elif design.centred:
            self.level = design.mean_response
        self.root_weights: Floats | None = None
        self.effect_coefficients: Floats = np.empty((0, self.width))
        self.absorbed_norms = np.zeros(self.width)
        self._design = design
        self._columns = columns
        self._kept: Floats | None = None
        if design.remote:  # each part of it gets rows of its own in `reduce`
            return
        if design.weights is not None:
            self.root_weights = np.sqrt(design.weights)
        self._fill = design.filler(columns)

        if self.effects and self._recode(self.effects):
            return
        most_kept = _KEPT_ENTRIES_WITH_EFFECTS if self.effects else _KEPT_ENTRIES
        if self.nobs * self.width <= most_kept:
            self._kept = np.empty((self.width, self.nobs))
            for rows in self.slices():
                self._weighted(rows, out=self._kept[:, rows])
        if self.effects:
            self._absorb(self.effects)

    def slices(self) -> Iterator[slice]:
        """The rows of each block."""
        return slices(self.nobs, block_rows(self.width))

    def take(self, rows: RowIndex) -> Floats:
        """The block of these rows, which the caller may overwrite."""
        if self._kept is None:
            block = self._weighted(rows)
            if self.effects:
                block -= (self.effects.dummies(rows) @ self.effect_coefficients).T
            return block
        if isinstance(rows, slice):
            return self._kept[:, rows].copy()
        return self._kept.take(rows, axis=1)

    def reduce(
        self,
        function: Callable[[Floats, slice], Reduced],
        merge: Callable[[Reduced, Reduced], Reduced],
        start: Reduced,
        name: Hashable = None,
    ) -> Reduced:
        """One pass over the rows: summarise each block, and merge the summaries.

        Parameters
        ----------
        function : callable
            ``function(block, rows)`` summarises a block, which it may overwrite. `rows` is the
            slice of all the rows that the block holds.
        merge : callable
            ``merge(earlier, later)`` returns a summary of both, whose size does not grow with the
            rows. It leaves both as they are. Merging is associative, so runs of blocks may be
            reduced apart, in other processes, and their results merged.
        start : object
            The summary of no rows.
        name : hashable, optional
            Says what is summarised, so that remote rows need be read for it only once.
        """
        if self._design.remote is None:
            return self._reduce_blocks(function, merge, start, 0)
        columns = self._columns
        level = self.level

        def reduce_part(part: Design, first: int) -> Reduced:
            return Rows(part, columns, level)._reduce_blocks(function, merge, start, first)

        return self._design.reduce(reduce_part, merge, name and (name, tuple(columns), level))

    def triangle(self, rows: Ints | None = None) -> Floats:
        """A factor of all rows, or of those given. Rows that are few enough are their own."""
        if rows is not None:
            if len(rows) <= self.width:
                return self.take(rows).T
            parts = slices(len(rows), block_rows(self.width))
            return qr_factor((self.take(rows[part]) for part in parts), self.width)
        if self._design.remote:
            return self._design.remote.factor(self._columns, self.level)
        if self.nobs <= self.width:
            return self.take(np.arange(self.nobs)).T
        return qr_factor((self.take(rows) for rows in self.slices()), self.width)

    def times(self, matrix: Floats) -> Floats:
        """`matrix` @ [X | y]', which has a column for each row of the data."""
        if self._kept is not None:
            return matrix @ self._kept
        return np.concatenate([matrix @ self.take(rows) for rows in self.slices()], axis=-1)

    def _reduce_blocks(
        self,
        function: Callable[[Floats, slice], Reduced],
        merge: Callable[[Reduced, Reduced], Reduced],
        start: Reduced,
        first: int,
    ) -> Reduced:
        """`reduce` in memory, for rows that come after `first` others."""
        total = start
        for rows in self.slices():
            summary = function(self.take(rows), slice(first + rows.start, first + rows.stop))
            total = merge(total, summary)
        return total

    def _weighted(self, rows: RowIndex, out: Floats | None = None) -> Floats:
        """A block before the effects are projected out."""
        response = self._design.response[rows]
        if out is None:
            out = np.empty((self.width, len(response)))
        self._fill(rows, out)
        np.subtract(response, self.level, out=out[-1])
        if self.root_weights is not None:
            out *= self.root_weights[rows]
        return out

    def _absorb(self, effects: FixedEffects) -> None:
        """Regress every column on the effects' dummies D, and keep the residuals."""
        if self._kept is None:
            products = np.zeros((effects.width, self.width))  # D'[X | y]
            # Each block adds a whole matrix of products, so it has at least as many rows as that.
            for rows in slices(self.nobs, max(block_rows(self.width), effects.width)):
                products += effects.dummies(rows).T @ self._weighted(rows).T
            self._set_regression(products, effects.coefficients(products))
            return

        # One column at a time, its levels' sums stay in cache in whatever order the rows come.
        dummies = effects.dummies(slice(None))
        products = np.array([dummies.T @ column for column in self._kept]).T
        self._set_regression(products, effects.coefficients(products))
        for column, coefficients in zip(self._kept, self.effect_coefficients.T, strict=True):
            column -= dummies @ coefficients
        if self.nobs >= LEAST_SHARED_ROWS and "rows" not in effects.memo:
            effects.memo["rows"] = Projected(
                self._columns,
                self._design.response,
                self._weighted(sample_rows(self.nobs)),
                self._kept,
                products,
                self.effect_coefficients,
            )

    def _recode(self, effects: FixedEffects) -> bool:
        """Take the rows from the first that had these effects projected out, if they can serve."""
        earlier: Projected | None = effects.memo.get("rows")
        if earlier is None:
            return False
        sample = self._weighted(sample_rows(self.nobs))
        recoding = earlier.recoding(self._columns, self._design.response, sample)
        if recoding is None:
            return False
        self._kept = recoding @ earlier.within
        self._set_regression(earlier.products @ recoding.T, earlier.coefficients @ recoding.T)
        return True

    def _set_regression(self, products: Floats, coefficients: Floats) -> None:
        self.effect_coefficients = coefficients
        # |Db|^2 = b'D'x. Dividing by the largest entry first keeps the squares in range.
        peaks = np.maximum(np.abs(products).max(axis=0), TINY)
        squares = np.einsum("ij,ij->j", products / peaks, coefficients / peaks)
        self.absorbed_norms = peaks * np.sqrt(np.abs(squares))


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

    Least squares on any of its columns gives the coefficients and the RSS of the rows themselves.
    The rows are weighted, any absorbed effects are projected out of them, and y is less
    ``rows.level``. A vector with an entry for each row of `matrix` is said to be in the triangle's
    *coordinates*. `orthonormalizer` and `residualizer` lead from those back to the rows.

    Attributes
    ----------
    design : Design
    rows : Rows
        Reads the same [X | y] again, for what depends on single rows, as leverages do.
    positions : dict
        The place of each of the design's columns in `matrix`. The constant is first.
    matrix : ndarray
        The factor's columns for X, each divided by its entry of `scales`.
    response : ndarray
        The factor's column for y.
    scales, response_norm
        The lengths of the columns and of the response, before any effects were projected out. So
        `tolerance` judges what is left of a column against all of it, in any units.
    nobs : int
        The rows that it stands for, which for a fold are fewer than those of `rows`.
    n_penalties : int
        How many of the last rows of `matrix` stand for a penalty, and not for the data.
    """

    design: Design
    rows: Rows
    positions: dict[Column, int]
    matrix: Floats
    response: Floats
    scales: Floats
    nobs: int
    response_norm: float
    n_penalties: int = 0

    @classmethod
    def of(cls, design: Design, columns: Sequence[Column]) -> "Triangle":
        """Factor the constant and some columns together, in one pass over the rows.

        Parameters
        ----------
        design : Design
        columns : sequence
            They may repeat, or be combinations of each other.

        Returns
        -------
        Triangle

        Raises
        ------
        ValueError
            If the columns are too many, or their squares are beyond floating point.
        """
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

    def penalised(self, penalty: Floats) -> "Triangle":
        """The triangle whose fits also keep |penalty @ b|^2 small, with a b for every column."""
        return replace(
            self,
            matrix=np.vstack([self.matrix, penalty / self.scales]),
            response=np.append(self.response, np.zeros(len(penalty))),
            n_penalties=len(penalty),
        )

    @property
    def of_data(self) -> slice:
        """The rows of `matrix` that stand for the data."""
        return slice(len(self.matrix) - self.n_penalties)

    def name_for(self, *summary: Hashable) -> Hashable:
        """A name for `Rows.reduce`. A penalised fit's summaries are not those of a plain one."""
        return (*summary, "penalised") if self.n_penalties else summary

    @property
    def absorbed_rank(self) -> int:
        """The number of parameters in the effects."""
        return self.design.effects.rank if self.design.effects else 0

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

    def unscaled(self, columns: Sequence[Column]) -> Floats:
        """Some columns of the factor, in their own units."""
        positions = self.locate(columns)
        return self.matrix[:, positions] * self.scales[positions]

    def span(self, columns: Sequence[Column]) -> Span:
        """The span of some columns. One that is named twice counts once."""
        return Span.of(self.matrix, self.locate(union([columns])), self.tolerance)

    def chains(self, models: Sequence[Columns], base: Columns = ()) -> list[Chain]:
        """Split some models into runs in which each holds the one before it, and so share a span.

        Parameters
        ----------
        models : sequence of tuples of columns
        base : tuple
            Columns that every model has. They come first in every span.

        Returns
        -------
        list of Chain
            Their members are all the models, in order.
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
                total -= (design.mean_response * self.scales[0]) ** 2
            elif is_part or not design.centred:
                (constant_only,) = self.chains([(CONSTANT,)])
                total = self.rss(constant_only)[0]
        return total / max(degrees_of_freedom, 1) if total > self.rss_floor() else 0.0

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
