"""Smoothing the curves that a question is about, while the others keep their room.

Smoothing a curve that is only a control would bias the rest, since a treatment that follows the
curve takes up what the penalty removes. So each question has its own estimates. All of them rest on
one *pilot* fit, in which every curve is smoothed:

- Its residuals tell the noise, for the robust errors of all.
- Under a family, its least-squares problem stands for the likelihood, so each question's estimates
  are one Newton step from it. They exist even where a roomy curve would separate the response.

With S the penalty and A = X'WX + S, the estimates are A^-1 X'Wy. Their variance is the usual robust
sandwich, plus phi A^-1 S A^-1 for the bias.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..formulas.columns import columns_of_models
from ..formulas.encoding import Encoding
from ..formulas.factor import Expansion
from ..formulas.syntax import Model
from ..formulas.terms.ns import NaturalSplines
from ..likelihoods.predictor import Predictor
from ..linalg.arrays import Floats, positive_norms
from ..linalg.design import Columns, Design
from ..linalg.smoothing import smoothed_fit
from ..linalg.solution import Solution
from ..linalg.triangle import Triangle
from .room import ReferenceSpline

_LEAST_DF = 3  # of a smoothed curve, with its line; or its room, if that is less
# Of an interval's width in the roughness; REML picks one for each curve. Under the first, the slope
# of the logarithm of a skewed x seldom covers. Under the second, that of a line is needlessly wide.
_POWERS = (1.25, 3)
_HANDICAPS = (0, 0.5)  # on -2 log-likelihood, so that a line keeps the first
_MOST_STEPS = 25
_SETTLED = 0.02  # a relative change in the dispersion, or a step's gain in units of it


@dataclass(frozen=True)
class CurveColumns:
    """One curve: a spline's fine columns, alone or times one column of its partners."""

    spline: ReferenceSpline
    positions: list[int]  # among the fine model's columns
    in_reference: list[int]  # the positions of its room among the reference's columns
    roughness: Floats  # see `NaturalSplines.roughness`
    line: Floats  # its coefficients for the straight line

    @cached_property
    def wiggles(self) -> Floats:
        """Its coefficients for each wiggle, in a column."""
        return np.linalg.inv(np.vstack([self.roughness, self.line.T]))[:, :-1]


def columns_by_partner(columns: Columns, key: str) -> dict[Columns, list[int]]:
    """The positions of the columns that have a source, in its order, by their other atoms."""
    blocks: dict[Columns, list[tuple[int, int]]] = {}
    for position, atoms in enumerate(columns):
        assert isinstance(atoms, tuple)
        for atom in atoms:
            if atom[0] == key:
                partner = tuple(other for other in atoms if other != atom)
                blocks.setdefault(partner, []).append((atom[2], position))
    return {
        partner: [position for _, position in sorted(atoms_at)]
        for partner, atoms_at in blocks.items()
    }


@dataclass(frozen=True)
class Smoother:
    """The fine model of a reference, in the coordinates of one triangle.

    Attributes
    ----------
    pilot : Predictor
        The fine model with every curve smoothed. Its triangle is penalised.
    triangle : Triangle
        That triangle without the penalty.
    blocks : list of CurveColumns
    reference_columns : tuple
    room : ndarray
        The reference's columns as combinations of the fine model's. Where their knots differ, a
        spline is the fine one that passes through its values at the fine knots.
    dispersion : float
    """

    pilot: Predictor
    triangle: Triangle
    blocks: list[CurveColumns]
    reference_columns: Columns
    room: Floats
    dispersion: float

    @classmethod
    def of(
        cls,
        reference: Predictor,
        start: Design,
        model: Model,
        splines: Sequence[ReferenceSpline],
        fewest: float,
    ) -> "Smoother | None":
        """Iterate from the least-squares problem `start`; None if no spline can bend.

        `model` has the fine twins, and `fewest` is as for `Predictor.fit`.
        """
        likelihood = reference.likelihood
        (laid_out,) = columns_of_models(
            reference.encoding, [model], fewest if likelihood.absorbs else np.inf
        )
        columns = laid_out.columns
        in_reference = reference.model_columns.columns
        options, room = _blocks(reference.encoding, in_reference, columns, splines)
        if not options[0]:
            return None
        pilot = replace(reference, model=model, model_columns=laid_out)
        triangle = Triangle.of(start, columns)
        trials = [
            cls(pilot, triangle, blocks, in_reference, room, pilot.dispersion) for blocks in options
        ]
        losses = np.transpose([trial._fit(trial.splines)[-1] for trial in trials]) + _HANDICAPS
        blocks = [options[best][j] for j, best in enumerate(losses.argmin(axis=1))]
        for _ in range(_MOST_STEPS):
            smoother = cls(pilot, triangle, blocks, in_reference, room, pilot.dispersion)
            pilot = replace(pilot, solution=smoother._penalised_solution())
            design, gain = likelihood.after_step(pilot.solution)
            change = max(gain, abs(pilot.dispersion - smoother.dispersion))
            if not change > _SETTLED * smoother.dispersion:
                break
            if design is not triangle.design:
                triangle = Triangle.of(design, columns)
        return replace(smoother, pilot=pilot)

    @cached_property
    def matrix(self) -> Floats:
        """The fine model's columns, in the triangle's coordinates."""
        return self.triangle.unscaled(self.pilot.model_columns.columns)

    @property
    def n_wiggles(self) -> int:
        return sum(len(block.roughness) for block in self.blocks)

    @cached_property
    def splines(self) -> frozenset[ReferenceSpline]:
        """The splines that can bend."""
        return frozenset(block.spline for block in self.blocks)

    def fit(self, smoothed: Collection[ReferenceSpline]) -> tuple[Predictor, Floats]:
        """The fine model with some splines smoothed, and the others cut down to their room.

        The matrix takes the triangle's coordinates, and then a bias for every wiggle, to its
        coefficients.
        """
        estimator, bias, *_ = self._fit(frozenset(smoothed))
        solution = self.pilot.solution
        # The level of the response is not in the triangle, and stays where the pilot has it.
        level = solution.coefficients - solution.root @ (
            solution.triangle.response @ solution.span.basis
        )
        solution = replace(solution, coefficients=estimator @ self.triangle.response + level)
        return replace(self.pilot, solution=solution), np.hstack([estimator, bias])

    @cached_property
    def unsmoothed(self) -> Solution:
        """The reference's columns, fitted in the coordinates of the triangle."""
        columns = self.reference_columns
        matrix = self.matrix @ self.room
        scales = positive_norms(matrix)
        positions = {column: position for position, column in enumerate(columns)}
        triangle = replace(
            self.triangle, positions=positions, matrix=matrix / scales, scales=scales
        )
        return Solution.of(triangle, columns)

    def _fit(self, smoothed: frozenset[ReferenceSpline]) -> tuple[Floats, ...]:
        """As `smoothed_fit`, for the fine model's coefficients and with a bias for each wiggle."""
        is_smoothed = [block.spline in smoothed for block in self.blocks for _ in block.roughness]
        blocks = [block for block in self.blocks if block.spline in smoothed]
        replaced = [position for block in blocks for position in block.in_reference]
        lines = [self._placed(block, block.line) for block in blocks]
        fixed = np.hstack([np.delete(self.room, replaced, axis=1), *lines])
        wiggles = [self._placed(block, block.wiggles) for block in blocks]

        least_df = min(_LEAST_DF, *(max(len(block.in_reference), 2) for block in blocks))
        estimator, bias, penalties, losses = smoothed_fit(
            self.matrix @ fixed,
            [self.matrix[:, block.positions] @ block.wiggles for block in blocks],
            self.triangle.response,
            self.dispersion,
            least_df - 1,
            self.triangle.tolerance,
        )
        to_fine = np.hstack([fixed, *wiggles])
        every_bias = np.zeros((len(to_fine), self.n_wiggles))
        every_bias[:, is_smoothed] = to_fine @ bias
        return to_fine @ estimator, every_bias, penalties, losses

    def _placed(self, block: CurveColumns, coefficients: Floats) -> Floats:
        """A block's coefficients among those of the whole fine model."""
        placed = np.zeros((len(self.room), coefficients.shape[1]))
        placed[block.positions] = coefficients
        return placed

    def _penalised_solution(self) -> Solution:
        *_, penalties, _ = self._fit(self.splines)
        roughness = np.hstack([self._placed(block, block.roughness.T) for block in self.blocks])
        columns = self.pilot.model_columns.columns
        penalty = np.zeros((len(penalties), len(self.triangle.scales)))
        penalty[:, self.triangle.locate(columns)] = (roughness * np.sqrt(penalties)).T
        return Solution.of(self.triangle.penalised(penalty), columns)


def _blocks(
    encoding: Encoding, columns: Columns, fine_columns: Columns, splines: Sequence[ReferenceSpline]
) -> tuple[list[list[CurveColumns]], Floats]:
    """A `Smoother`'s `blocks` for each power, and its `room`. `columns` are the reference's."""
    room = np.zeros((len(fine_columns), len(columns)))
    positions = {column: position for position, column in enumerate(fine_columns)}
    for position, column in enumerate(columns):
        if column in positions:
            room[positions[column], position] = 1

    options: list[list[CurveColumns]] = [[] for _ in _POWERS]
    for spline in splines:
        coarse, fine = (_basis(encoding, code) for code in (spline.code, spline.fine))
        places = (fine.knots - fine.knots[0]) / np.ptp(fine.knots)
        values = np.column_stack([places, coarse.columns(fine.knots[:, None]).T])
        line, in_fine = np.hsplit(fine.interpolate(values)[1:], [1])
        roughnesses = [fine.roughness(power) for power in _POWERS]
        in_reference = columns_by_partner(columns, spline.code)
        for partner, in_fine_model in columns_by_partner(fine_columns, spline.fine).items():
            room[np.ix_(in_fine_model, in_reference[partner])] = in_fine
            for blocks, roughness in zip(options, roughnesses, strict=True):
                if len(roughness):  # a variable of two values has only its line
                    blocks.append(
                        CurveColumns(spline, in_fine_model, in_reference[partner], roughness, line)
                    )
    return options, room


def _basis(encoding: Encoding, code: str) -> NaturalSplines:
    source = encoding.source(code)
    assert isinstance(source, Expansion) and isinstance(source.basis, NaturalSplines)
    return source.basis
