"""Tests of the terms in the reference model, so that the choice plays no part in them.

Each term is tested for what it adds to the terms that do not contain it, with the errors of the
reference. A plain term gets Wald's test. One test of all a curve's columns would waste its power,
and one outlying row could take its degrees of freedom. So a curve is tested in a few *shapes*: the
line in x, and the first cosines of its ranks. Their p-values p have the Cauchy mean

    1/2 - arctan(mean of tan(pi (1/2 - p))) / pi,

which is a p-value however they are correlated. Of m searched terms, the kth smallest p-value is
then multiplied by m - k + 1, which keeps the chance of any false finding within the level.

References
----------
Liu and Xie (2020), Cauchy combination test.

Holm (1979), A simple sequentially rejective multiple test procedure.
"""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from ..formulas.encoding import Encoding
from ..formulas.syntax import Term
from ..likelihoods.predictor import Predictor
from ..linalg.arrays import TINY, Floats, positive_norms
from ..linalg.design import Columns, union
from ..linalg.satterthwaite import FTest, SamplingErrors
from ..linalg.solution import Solution
from ..linalg.span import Span
from ..linalg.triangle import Triangle
from .reference import Reference, omitted_time_notes
from .room import curve_of
from .smoother import columns_by_partner

_SHAPE_WEIGHTS = np.array([2, 2, 1, 1, 1])  # of the line, and of each cosine
_N_POINTS = 201  # quantiles of x, at which a curve's columns are fitted to each shape
_MOST_PVALUE = 0.9  # of a shape; one nearer to 1 would outweigh any evidence from the others
_LEAST_NEW = 1e-7  # of a shape's length; the other terms hold a shape that has less outside them
_COLUMNS = ["df", "statistic", "df_num", "df_denom", "n_shapes", "raw_pvalue"]

Row = tuple[int, float, float, float, int, float]  # as `_COLUMNS`


def term_tests(reference: Reference) -> pd.DataFrame:
    """The table of tests, with a warning for each of its notes."""
    table = table_of_tests(reference)
    for note in table.attrs["notes"]:
        warnings.warn(note, RuntimeWarning, stacklevel=3)
    return table


def table_of_tests(reference: Reference) -> pd.DataFrame:
    """Test each term given all that do not contain it. `attrs["notes"]` has what to know."""
    search = reference.outcome.request.search
    predictor = reference.predictor
    shapes = _shapes_of_curves(reference)

    rows: dict[Term, Row] = {}
    contrasts = {}
    for term in filter(None, predictor.model_columns.by_term):
        rows[term], contrast = _test_of_term(reference, term, shapes)
        if contrast is not None:
            contrasts[":".join(reference.written(term))] = contrast
    for term in predictor.model_columns.effects:
        if term in predictor.model.terms and term not in predictor.encoding.absorbed:
            test = _test_of_effects(reference, term)
            rows[term] = (*test, 0, test.pvalue)

    written = [reference.written(term) for term in rows]
    names = pd.Index([":".join(term) for term in written], name="term")
    table = pd.DataFrame(list(rows.values()), names, _COLUMNS)
    held = [{frozenset(search.written(term)) for term in model.terms} for model in search.models]
    held_by_all = set.intersection(*held)
    is_searched = np.array([frozenset(term) not in held_by_all for term in written], dtype=bool)
    pvalues = table.raw_pvalue.copy()
    if reference.n_places == 1:  # or else it is the place that was searched, and not the term
        pvalues[is_searched] = _holm(pvalues[is_searched])
    table["pvalue"] = (pvalues * reference.n_places).clip(upper=1)
    table.attrs["notes"] = omitted_time_notes(reference, contrasts)
    return table


def _holm(pvalues: pd.Series) -> pd.Series:
    """statsmodels' version runs the garbage collector, which takes longer than the tests."""
    ranked = pvalues.dropna().sort_values()
    adjusted = ranked * np.arange(len(ranked), 0, -1)
    return adjusted.cummax().reindex(pvalues.index)


def cauchy_mean(pvalues: Floats, weights: Floats) -> float:
    """Cotangents keep the digits of tiny p-values."""
    cotangents = 1 / np.tan(np.pi * np.clip(pvalues, TINY, _MOST_PVALUE))
    return float(np.arctan2(1, cotangents @ (weights / weights.sum())) / np.pi)


def _test_of_term(
    reference: Reference, term: Term, shapes: dict[str, Floats]
) -> tuple[Row, Floats | None]:
    """A term's row of the table, and the contrasts of its strongest Wald test, if any."""
    term_columns = reference.predictor.model_columns.by_term[term]
    others = _columns_beside(reference, term)
    solution, errors = _fit_for_test(reference, term, term_columns, others)
    triangle = solution.triangle
    span = solution.span
    if set(term_columns).union(others) != set(solution.columns):
        span = triangle.span([*others, *term_columns])
    added = triangle.locate(tuple(column for column in term_columns if column not in others))
    without = span.minus(added)
    df = span.rank - without.rank

    by_shape = _shapes_of_term(reference, term, triangle, shapes) if df > 1 else []
    directions = [_new_directions(without, matrix) for matrix in by_shape]
    weights = _SHAPE_WEIGHTS[[j for j, axes in enumerate(directions) if len(axes)]]
    directions = [axes for axes in directions if len(axes)]
    if not directions:
        directions = [_new_directions(without, triangle.matrix[:, added], df)]
    tests = [errors.test(axes, axes @ triangle.response) for axes in directions]
    pvalues = np.array([test.pvalue for test in tests])
    strongest = int(pvalues.argmin())
    pvalue = cauchy_mean(pvalues, weights) if len(weights) > 1 else pvalues[0]
    row = (df, *tests[strongest][1:], len(weights), pvalue)
    if len(reference.predictor.solution.linearisation.separated):
        return row, None

    contrasts = directions[strongest] @ triangle.unscaled(solution.columns)
    # The directions are orthogonal to the others, whose coefficients may be large.
    contrasts[:, np.isin(triangle.locate(solution.columns), triangle.locate(others))] = 0
    return row, contrasts


def _new_directions(others: Span, matrix: Floats, count: int | None = None) -> Floats:
    """Orthonormal rows for what some columns add to a span; by default as many as they add."""
    axes, sizes, _ = np.linalg.svd(others.residual(matrix), full_matrices=False)
    if count is None:
        count = int(np.count_nonzero(sizes > _LEAST_NEW))
    return np.asarray(axes.T[:count])


def _fit_for_test(
    reference: Reference, term: Term, term_columns: Columns, others: Columns
) -> tuple[Solution, SamplingErrors]:
    """A fit with the term, and the errors of the coordinates of its triangle."""
    predictor = reference.predictor
    if not len(predictor.solution.linearisation.separated):
        if any(spline.code in term for spline in reference.splines) and reference.smoother:
            return reference.smoother.unsmoothed, reference.pilot_errors
        return predictor.solution, reference.errors_in_triangle

    # Separation spoils Wald's test, so this is the score test: one step from the fit without it.
    columns = union([others, term_columns])
    triangle = Triangle.of(predictor.likelihood.linearised(predictor.design, others), columns)
    solution = Solution.of(triangle, columns)
    errors = reference.with_solution(solution).plain.errors
    if not reference.covariance.clusters:
        # One step does not fit a level without events, and leaves its residuals all alike.
        dispersion = max(predictor.dispersion, solution.rss / solution.df_resid)
        errors = replace(errors, covariance=np.eye(solution.span.rank) * dispersion)
    return solution, errors.along(solution.span.basis)


def _columns_beside(reference: Reference, term: Term) -> Columns:
    """The columns of the other terms, less those of its interactions and of curves that span it."""
    predictor = reference.predictor
    by_term = predictor.model_columns.by_term
    triangle = predictor.solution.triangle

    def sources(of: Term) -> set[Term]:
        """The sizes of a factor have one source, so a:b contains a curve in a."""
        return {reference.written((predictor.encoding.parts[code][0],)) for code in of}

    columns: list[Columns] = []
    for other, other_columns in by_term.items():
        if other == term or (len(other) > len(term) and sources(term) < sources(other)):
            continue
        if len(other_columns) > len(by_term[term]) and reference.variables(
            term
        ) & reference.variables(other):
            span = triangle.span([*by_term.get((), ()), *other_columns])
            if all(map(span.holds, triangle.locate(by_term[term]))):
                continue  # as x is inside ns(x, 4)
        columns.append(other_columns)
    return union(columns)


def _test_of_effects(reference: Reference, term: Term) -> FTest:
    """The classical F test, for a factor with too many levels for dummies."""
    whole = reference.predictor
    smaller = whole.model.with_terms(t for t in whole.model.terms if not set(term) <= set(t))
    larger = smaller.with_terms([*smaller.terms, term])
    without = Predictor.fit(whole.encoding, smaller, whole.likelihood).solution
    with_term = Predictor.fit(whole.encoding, larger, whole.likelihood).solution
    count = with_term.n_params - without.n_params
    if count < 1 or not whole.dispersion > 0:
        return FTest(count)
    statistic = (without.rss - with_term.rss) / count / whole.dispersion
    return FTest(count, statistic, count, whole.solution.df_resid)


# The shapes of a curve


def _shapes_of_curves(reference: Reference) -> dict[str, Floats]:
    """By the code of each curve or its fine twin, the coefficients for each shape in a column."""
    encoding = reference.predictor.encoding
    curves = {code: curve_of(encoding, code) for code in encoding.parts}
    codes = [code for code, curve in curves.items() if curve and len(encoding.positions(code)) > 1]

    def fit_shapes() -> dict[str, Floats]:
        inputs = encoding.sorted_inputs([encoding.source(code) for code in codes])
        return {code: _shapes(encoding, code, x) for code, x in zip(codes, inputs, strict=True)}

    return encoding.remembered(f"shapes of {codes}", fit_shapes) if codes else {}


def _shapes(encoding: Encoding, code: str, ordered: Floats) -> Floats:
    """The nearest that a curve's columns come to each shape. Ties share their mean rank."""
    x = ordered[np.linspace(0, len(ordered) - 1, min(len(ordered), _N_POINTS)).round().astype(int)]
    ranks = (np.searchsorted(ordered, x) + np.searchsorted(ordered, x, "right")) / 2 / len(ordered)
    columns = encoding.source(code).block(x[:, None])[encoding.positions(code)].T
    frequencies = np.arange(1, min(len(_SHAPE_WEIGHTS), columns.shape[1] + 1))
    shapes = np.column_stack([(x - x[0]) / np.ptp(x), np.cos(np.pi * np.outer(ranks, frequencies))])
    columns = columns - columns.mean(axis=0)
    lengths = positive_norms(columns)
    return np.linalg.lstsq(columns / lengths, shapes, rcond=None)[0] / lengths[:, None]


def _shapes_of_term(
    reference: Reference, term: Term, triangle: Triangle, shapes: dict[str, Floats]
) -> list[Floats]:
    """For each shape, its product with each of the curve's partners. The term needs one curve."""
    curves = [code for code in term if code in shapes]
    if len(curves) != 1:
        return []
    (code,) = curves
    laid_out = reference.predictor.model_columns
    smoother = (
        reference.smoother if any(spline.code == code for spline in reference.splines) else None
    )
    if smoother and triangle is smoother.unsmoothed.triangle:
        twins = {spline.code: spline.fine for spline in reference.splines}
        term = tuple(twins.get(factor_code, factor_code) for factor_code in term)
        code = twins[code]
        laid_out = smoother.pilot.model_columns
        triangle = smoother.triangle

    columns = laid_out.by_term[term]
    matrix = triangle.unscaled(columns)
    blocks = columns_by_partner(columns, reference.predictor.encoding.parts[code][0]).values()
    by_partner = [matrix[:, block] @ shapes[code] for block in blocks]
    # On one scale, so that a shape which absorbed effects swallow stays as small as rounding.
    return list(np.transpose([each / (np.linalg.norm(each) or 1) for each in by_partner]))
