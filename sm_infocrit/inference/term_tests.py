"""Tests of the terms searched, in the model that has them all, so that the choice plays no part in them."""

import numpy as np
import pandas as pd
from scipy import stats

from ..formulas.syntax import Model
from ..numerics.arrays import Floats, squared_norms
from ..numerics.covariance import Covariance, Noise
from ..numerics.design import Column, union
from ..numerics.solution import Solution
from ..numerics.span import Span
from ..numerics.triangle import Triangle
from ..searches.run import Outcome
from ..searches.subsets import Subsets
from .errors import covariance_for
from .predictor import Predictor


def term_tests(outcome: Outcome) -> pd.DataFrame:
    """Each term is tested given all that do not contain it, and Holm's method holds the level over them all."""
    encoding, likelihood, covariance = outcome.encoding, outcome.likelihood, covariance_for(outcome)
    whole = Predictor.fit(encoding, _whole_model(outcome), likelihood)
    solution, by_term = whole.solution, whole.columned.by_term
    if solution.df_resid < 3:
        raise ValueError(
            f"term_tests needs the model with every term, and {encoding.nobs:,} rows are too few for it. Choose on one "
            "part of the rows and test on the rest, or use effect for one regressor."
        )
    noise = covariance.noises([solution])[0] if covariance.is_robust else None
    sources = {term: {encoding.parts[code][0] for code in term} for term in by_term}
    interactions, rows = [term for term in by_term if len(term) > 1], {}
    for term in filter(None, by_term):
        containing = [other for other in interactions if sources[term] < sources[other]]
        others = union(
            columns
            for other, columns in by_term.items()
            if other != term and other not in containing
        )
        triangle, own = solution.triangle, noise
        if not likelihood.is_gaussian:  # a score test, which unlike Wald's survives separation
            triangle = Triangle.of(likelihood.linearised(whole.design, others), solution.columns)
            own = noise and covariance.noises([Solution.of(triangle, others)])[0]
        span = (
            solution.span
            if triangle is solution.triangle and not containing
            else triangle.span([*others, *by_term[term]])
        )
        leaving = [column for column in union([by_term[term]]) if column not in set(others)]
        rows[":".join(term)] = _test(whole, triangle, span, leaving, covariance, own)
    table = pd.DataFrame(
        list(rows.values()), pd.Index(list(rows), name="term"), ["df", "statistic", "pvalue"]
    )
    ranked = (
        table.pvalue.dropna().sort_values()
    )  # statsmodels' Holm runs the garbage collector, which is slow
    return table.assign(pvalue=(ranked * np.arange(len(ranked), 0, -1)).cummax().clip(upper=1))


def _whole_model(outcome: Outcome) -> Model:
    search, scores = outcome.request.search, outcome.scores
    if isinstance(search, Subsets):
        return search.terms.whole
    return search.joined(outcome.task, scores, scores.peers)


def _test(
    whole: Predictor,
    triangle: Triangle,
    span: Span,
    leaving: list[Column],
    covariance: Covariance,
    noise: Noise | None,
) -> tuple[int, float, float]:
    """The F test of the directions in `span` that only some columns supply."""
    positions = triangle.locate(leaving)
    smaller, df_resid = span.minus(positions), covariance.df(whole.solution.df_resid)
    count = span.rank - smaller.rank
    if not count or (covariance.clusters and count > df_resid):
        return count, np.nan, np.nan
    directions: Floats = np.linalg.svd(
        smaller.residual(triangle.matrix[:, positions]), full_matrices=False
    )[0][:, :count]
    sizes = triangle.response @ directions
    variance: Floats = np.eye(count) * whole.dispersion
    if noise is None and triangle.design.is_binary:
        # A binary fit's own variances are too low by about each row's leverage, and no dispersion makes up for it.
        leverages = squared_norms(triangle.rows.times(triangle.orthonormalizer(smaller)))
        noise = Noise(np.sqrt(whole.dispersion / np.maximum(1 - leverages, 0.05)))
    if noise:
        influence = triangle.rows.times(
            (directions.T @ span.basis) @ triangle.orthonormalizer(span)
        )
        variance = covariance.sandwich(influence, noise, covariance.n_counted(whole.solution))
    if not np.isfinite(variance).all() or np.linalg.matrix_rank(variance, hermitian=True) < count:
        return count, np.nan, np.nan
    statistic = float(sizes @ np.linalg.solve(variance, sizes)) / count
    if covariance.clusters:  # Hotelling's, since the covariance rests on few groups
        statistic, df_resid = statistic * (df_resid - count + 1) / df_resid, df_resid - count + 1
    return count, statistic, float(stats.f.sf(statistic, count, df_resid))
