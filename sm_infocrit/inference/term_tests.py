"""Tests of the terms in the reference model, so that the choice plays no part in them.

Each term gets a Wald test of what it adds to the terms that do not contain it, with the errors of
the reference. Of m searched terms, the kth smallest p-value is multiplied by m - k + 1, which keeps
the chance of any false finding within the level.

References
----------
Holm (1979), A simple sequentially rejective multiple test procedure.
"""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

from ..formulas.syntax import Term
from ..formulas.timeline import row_variables
from ..likelihoods.predictor import Predictor
from ..linalg.arrays import Floats
from ..linalg.design import Columns, union
from ..linalg.solution import Solution
from ..linalg.triangle import Triangle
from .reference import Reference, omitted_time_notes

Test = tuple[int, float, float]  # the degrees of freedom, F and the p-value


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
    solution = predictor.solution
    is_separated = len(solution.linearisation.separated) > 0

    tests: dict[Term, Test] = {}
    contrasts = {}
    for term in filter(None, predictor.model_columns.by_term):
        own = predictor.model_columns.by_term[term]
        others = _columns_beside(reference, term)
        if is_separated:
            tests[term] = _score_test(reference, own, others)
        else:
            name = ":".join(search.written(term))
            contrasts[name] = _contrasts(solution, own, others)
            tests[term] = reference.test(contrasts[name])
    for term in predictor.model_columns.effects:
        if term in predictor.model.terms and term not in predictor.encoding.absorbed:
            tests[term] = _test_of_effects(reference, term)

    written = [search.written(term) for term in tests]
    names = pd.Index([":".join(term) for term in written], name="term")
    table = pd.DataFrame(list(tests.values()), names, ["df", "statistic", "pvalue"])
    held = [{frozenset(search.written(term)) for term in model.terms} for model in search.models]
    held_by_all = set.intersection(*held)
    is_searched = np.array([frozenset(term) not in held_by_all for term in written], dtype=bool)
    table.loc[is_searched, "pvalue"] = _holm(table.pvalue[is_searched])
    table.attrs["notes"] = omitted_time_notes(reference, contrasts)
    return table


def _holm(pvalues: pd.Series) -> pd.Series:
    """statsmodels' version runs the garbage collector, which takes longer than the tests."""
    ranked = pvalues.dropna().sort_values()
    adjusted = ranked * np.arange(len(ranked), 0, -1)
    return adjusted.cummax().clip(upper=1).reindex(pvalues.index)


def _columns_beside(reference: Reference, term: Term) -> Columns:
    """The columns of the other terms, less those of its interactions and of curves that span it."""
    search = reference.outcome.request.search
    predictor = reference.predictor
    encoding = predictor.encoding
    by_term = predictor.model_columns.by_term
    triangle = predictor.solution.triangle

    def sources(of: Term) -> set[Term]:
        """The sizes of a factor have one source, so a:b contains a curve in a."""
        return {search.written((encoding.parts[code][0],)) for code in of}

    def variables(of: Term) -> set[str]:
        return {name for code in of for name in row_variables(encoding, code)}

    columns: list[Columns] = []
    for other, own in by_term.items():
        if other == term or (len(other) > len(term) and sources(term) < sources(other)):
            continue
        if len(own) > len(by_term[term]) and variables(term) & variables(other):
            span = triangle.span([*by_term.get((), ()), *own])
            if all(map(span.holds, triangle.locate(by_term[term]))):
                continue  # as x is inside ns(x, 4)
        columns.append(own)
    return union(columns)


def _contrasts(solution: Solution, own: Columns, others: Columns) -> Floats:
    """The contrasts that measure what a term's `own` columns add to the `others`."""
    triangle = solution.triangle
    if set(own).union(others) == set(solution.columns):
        span = solution.span
    else:
        span = triangle.span([*others, *own])
    positions = triangle.locate(tuple(set(own).difference(others)))
    without = span.minus(positions)
    added = without.residual(triangle.matrix[:, sorted(positions)])
    directions = np.linalg.svd(added, full_matrices=False)[0][:, : span.rank - without.rank]
    columns = triangle.locate(solution.columns)
    contrasts = directions.T @ triangle.matrix[:, columns] * triangle.scales[columns]
    # The directions are orthogonal to the others, whose coefficients may be large.
    contrasts[:, np.isin(columns, triangle.locate(others))] = 0
    return np.asarray(contrasts)


def _score_test(reference: Reference, own: Columns, others: Columns) -> Test:
    """The test one Newton step from the fit without the term, since separation spoils Wald's."""
    predictor = reference.predictor
    columns = union([others, own])
    triangle = Triangle.of(predictor.likelihood.linearised(predictor.design, others), columns)
    solution = Solution.of(triangle, columns)
    under_null = reference.with_solution(solution)
    if not reference.covariance.clusters:
        # One step does not fit a level without events, and leaves its residuals all alike.
        dispersion = max(predictor.dispersion, solution.rss / solution.df_resid)
        classical = replace(under_null.errors, covariance=np.eye(solution.span.rank) * dispersion)
        contrasts = _contrasts(solution, own, others)
        return classical.test(contrasts @ solution.root, contrasts @ solution.coefficients)
    return under_null.test(_contrasts(solution, own, others))


def _test_of_effects(reference: Reference, term: Term) -> Test:
    """The classical F test, for a factor with too many levels for dummies."""
    whole = reference.predictor
    smaller = whole.model.with_terms(t for t in whole.model.terms if not set(term) <= set(t))
    larger = smaller.with_terms([*smaller.terms, term])
    without = Predictor.fit(whole.encoding, smaller, whole.likelihood).solution
    with_term = Predictor.fit(whole.encoding, larger, whole.likelihood).solution
    count = with_term.n_params - without.n_params
    if count < 1 or not whole.dispersion > 0:
        return count, np.nan, np.nan
    statistic = (without.rss - with_term.rss) / count / whole.dispersion
    return count, statistic, float(stats.f.sf(statistic, count, whole.solution.df_resid))
