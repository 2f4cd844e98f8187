"""The degrees at which a polynomial's prediction is wild at an x that new data could well have.

With P the powers of x on the rows, a prediction at x has p(x)'(P'P)^-1 p(x) times the variance of
the noise. At a row that is left out it has h / (1 - h) times that, for the row's leverage h. A
degree is wild if either passes `MOST_VARIANCE`, anywhere between the least x and the greatest.
Both rise with the degree, and neither depends on the response.

Leaving rows out stands for a new sample, which reaches past this one. An even grid is no sample but
a design, and new data stays inside it, so there only the first variance is judged. Times and whole
numbers, such as years, go on past their end, and are never such a grid.
"""

import operator
from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np

from ..linalg.arrays import Floats, slices
from .encoding import Encoding
from .factor import Expansion
from .terms.poly import Polynomials

TAME_DEGREES = "tame degrees"  # the name that they are remembered by
MOST_VARIANCE = 10
_MOST_LEVERAGE = MOST_VARIANCE / (1 + MOST_VARIANCE)
# Each x is rounded to the nearest of these, so that the cost is one histogram.
_N_POINTS = 1025
_RIDGE = 1e-9  # keeps the variance finite where the rounding has merged values
_BLOCK_ROWS = 2**16


def highest_tame_degrees(encoding: Encoding) -> dict[str, int]:
    """By the source of each polynomial, its highest degree that is not wild. A line never is."""
    if not any(map(encoding.is_polynomial, encoding.parts)):
        return {}
    return encoding.remembered(TAME_DEGREES, lambda: _highest_tame_degrees(encoding))


def _highest_tame_degrees(encoding: Encoding) -> dict[str, int]:
    examples = encoding.examples()
    bases = {}
    ranges = {}
    for key, source in encoding.sources.items():
        if isinstance(source, Expansion) and isinstance(source.basis, Polynomials):
            bases[key] = source.basis
            ranges[key] = [(x.min(), x.max()) for x in examples.values[key][examples.kept].T]

    def histograms(part: Encoding) -> Floats:
        counts: list[Floats] = []
        for key in bases:
            counts += map(_histogram, part.values[key][part.kept].T, ranges[key])
        return np.array(counts)

    counts = iter(encoding.reduce(histograms, operator.add))
    degrees = {}
    for key, basis in bases.items():
        degree = basis.degree
        for (kind, _), (low, high) in zip(basis.axes, ranges[key], strict=True):
            histogram = next(counts)
            is_design = kind == "numbers" and _is_grid_of_fractions(histogram, high - low)
            degree = min(degree, _of_curve(histogram, basis.degree, is_design))
        if len(ranges[key]) > 1:
            sample = encoding.sample()
            degree = _of_surface(basis.part(degree), sample.values[key][sample.kept])
        degrees[key] = max(degree, 1)
    return degrees


def is_wild(encoding: Encoding, codes: Iterable[str], tame: Mapping[str, int]) -> bool:
    """Whether one of some factors is a polynomial above its degree in `tame`."""
    parts = (encoding.parts[code] for code in codes)
    return any(key in tame and degree > tame[key] for key, degree in parts)


def _histogram(x: Floats, ends: tuple[float, float]) -> Floats:
    """The number of rows that are nearest to each of the points."""
    low, high = ends
    points_per_unit = (_N_POINTS - 1) / (high - low or 1)
    counts = np.zeros(_N_POINTS)
    for rows in slices(len(x), _BLOCK_ROWS):
        points = ((x[rows] - low) * points_per_unit + 0.5).astype(np.intp)
        counts += np.bincount(points, minlength=_N_POINTS)
    return counts


@cache
def _legendre(degree: int) -> Floats:
    """Legendre's polynomials at the points, one in each row."""
    return np.polynomial.legendre.legvander(np.linspace(-1, 1, _N_POINTS), degree).T


def _is_grid_of_fractions(counts: Floats, length: float) -> bool:
    """Whether the values are evenly spaced and equally common, at a step that is not whole."""
    points = np.flatnonzero(counts)
    if len(points) < 3 or np.ptp(np.diff(points)) > 1 or np.ptp(counts[points]):
        return False
    step = length / (len(points) - 1)
    return not np.isclose(step, round(step), atol=0)


def _of_curve(counts: Floats, degree: int, is_design: bool) -> int:
    powers = _legendre(degree)
    gram = powers * counts @ powers.T
    gram += _RIDGE * gram[0, 0] * np.eye(degree + 1)
    orthonormal = np.linalg.inv(np.linalg.cholesky(gram)) @ powers
    variances = np.tri(degree + 1) @ orthonormal**2  # by degree and point
    limits = np.where((counts > 0) & (not is_design), _MOST_LEVERAGE, MOST_VARIANCE)
    return int(np.count_nonzero((variances <= limits).all(axis=1))) - 1


def _of_surface(basis: Polynomials, inputs: Floats) -> int:
    """A surface has no plain "between the rows", so only the rows left out are judged."""
    for degree in range(2, basis.degree + 1):
        columns = np.vstack([np.ones(len(inputs)), basis.part(degree).columns(inputs)])
        if np.square(np.linalg.qr(columns.T)[0]).sum(axis=1).max() > _MOST_LEVERAGE:
            return degree - 1
    return basis.degree
