"""Standard errors with Satterthwaite's degrees of freedom for each estimate, and joint tests.

A robust variance is a sum over groups, or over rows as groups of one. An estimate that rests on
few of them has a noisy variance, and so few degrees of freedom. Let a(g) be the share of its
classical variance that comes from group g, and t(g) that share squared, over 1 - the leverage. Then

    1 / df = sum of a(g)^2 + sum of t(g) t(h) over all other groups h.

This is the value of Bell and McCaffrey (2002), with the hat matrix between groups replaced by its
part along the estimate. It is exact for the mean of a level, and costs no n by n matrix.
Joint tests take such sums in the approximation of Pustejovsky and Tipton (2018).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from .arrays import TINY, Bools, Floats, Ints, slices, squared_norms, sums_by
from .covariance import Covariance
from .solution import Solution

# Directions with less leverage are pooled. They could not take the df below 100.
HEAVY_LEVERAGE = 0.01
_LEVERAGE_OF_ONE = 1 - 1e-9
POOLED_UNEVENNESS = 2.0  # of the pooled shares: 1 if they were equal, 3 for a normal regressor
FEWEST_SERIAL_DF = 3  # near a unit root the variance is already close to the most it can be
_LEAST_UNPENALISED = 1e-6  # of a direction that the rows inform beside a penalty; less is rounding
BLOCK_ENTRIES = 2**20


class FTest(NamedTuple):
    """A test that `df` combinations are zero, by a statistic that is F(df_num, df_denom)."""

    df: int
    statistic: float = np.nan
    df_num: float = np.nan
    df_denom: float = np.nan

    @property
    def pvalue(self) -> float:
        return float(special.fdtrc(self.df_num, self.df_denom, self.statistic))


@dataclass(frozen=True)
class Leverages:
    """The directions, in a fit's orthonormal coordinates, in which one group weighs much."""

    directions: Floats  # one a row
    sizes: Floats  # the leverage of each
    groups: Ints  # of each, from 0
    n_groups: int  # in all

    @classmethod
    def of_rows(cls, solution: Solution) -> "Leverages":
        to_basis = solution.triangle.orthonormalizer(solution.span)

        def heavy_rows(block: Floats, rows: slice) -> Floats:
            basis = to_basis @ block
            return basis.T[squared_norms(basis) > HEAVY_LEVERAGE]

        none: Floats = np.empty((0, solution.span.rank))
        # The leverages sum to the rank, so these rows are few however many there are in all.
        directions = solution.triangle.rows.reduce(
            heavy_rows,
            lambda earlier, later: np.vstack([earlier, later]),
            none,
            name=solution.triangle.name_for("heavy leverages", solution.columns),
        )
        n_rows = solution.triangle.nobs - solution.triangle.absorbed_rank
        return cls(directions, squared_norms(directions.T), np.arange(len(directions)), n_rows)

    @classmethod
    def of_groups(cls, solution: Solution, groups: Ints, n_groups: int) -> "Leverages":
        triangle = solution.triangle
        basis = triangle.rows.times(triangle.orthonormalizer(solution.span))
        is_heavy = np.bincount(groups, squared_norms(basis)) > HEAVY_LEVERAGE
        rows = np.flatnonzero(is_heavy[groups])
        rows = rows[np.argsort(groups[rows], kind="stable")]
        directions = [basis.T[:0]]
        owners = [groups[:0]]
        if len(rows):
            for group, members in enumerate(
                np.split(rows, np.flatnonzero(np.diff(groups[rows])) + 1)
            ):
                _, sizes, axes = np.linalg.svd(basis.T[members], full_matrices=False)
                directions.append((sizes[:, None] * axes)[sizes**2 > HEAVY_LEVERAGE / len(sizes)])
                owners.append(np.full(len(directions[-1]), group))
        stacked = np.vstack(directions)
        return cls(stacked, squared_norms(stacked.T), np.concatenate(owners), n_groups)

    def along(self, axes: Floats) -> "Leverages":
        return replace(self, directions=self.directions @ axes.T)

    @property
    def is_alone(self) -> Bools:
        """The directions that the fit takes from one group alone."""
        return self.sizes > _LEVERAGE_OF_ONE

    @property
    def inflations(self) -> Floats:
        """1 / (1 - leverage); 0 where the variance comes from the other groups' residuals."""
        return 1 / np.where(self.is_alone, np.inf, 1 - self.sizes)

    def unevenness(self, units: Floats) -> Floats:
        """1 / df, for each of some combinations of unit length."""
        inflations = self.inflations[:, None]
        result = np.zeros(len(units))
        for part in slices(len(units), BLOCK_ENTRIES // (len(self.directions) + 1) + 1):
            shares = (self.directions @ units[part].T) ** 2
            if len(shares):
                by_group = sums_by(self.groups, shares)
                inflated = by_group * sums_by(self.groups, shares * inflations)
                between_groups = inflated.sum(axis=0) ** 2 - squared_norms(inflated)
                result[part] = squared_norms(by_group) + between_groups
            pooled = np.maximum(1 - shares.sum(axis=0), 0)
            result[part] += POOLED_UNEVENNESS * pooled / self.n_groups
        return result

    def joint_unevenness(self, axes: Floats) -> tuple[float, float]:
        """For some orthonormal combinations, two sums over the groups.

        With A and B the matrices of a group's shares and inflated shares, they are the sums of
        trace(A) trace(B) and of trace(A B).
        """
        loadings = self.directions @ axes.T
        inflations = self.inflations
        shares = squared_norms(loadings.T)
        of_traces = np.bincount(self.groups, shares) * np.bincount(self.groups, shares * inflations)
        of_products = of_traces.copy()  # the same, in a group with one direction
        for group in np.flatnonzero(np.bincount(self.groups) > 1):
            in_group = self.groups == group
            of_products[group] = (
                (loadings[in_group] @ loadings[in_group].T) ** 2 @ inflations[in_group]
            ).sum()
        pooled = (
            max(len(axes) - shares.sum(), 0) * (len(axes) + POOLED_UNEVENNESS - 1) / self.n_groups
        )
        return float(of_traces.sum() + pooled), float(of_products.sum() + pooled)


@dataclass(frozen=True)
class SamplingErrors:
    """What is known of the errors of one fit. Combinations are of its orthonormal coordinates."""

    covariance: Floats
    most_df: float
    leverages: list[Leverages]  # for each way of clustering; none for classical errors
    alternatives: list[Floats]  # from `serial_covariances`

    @classmethod
    def of(cls, solution: Solution, covariance: Covariance, dispersion: float) -> "SamplingErrors":
        """A penalised fit gives the errors of its triangle's own coordinates, by its residuals."""
        triangle = solution.triangle
        axes: Floats = np.eye(solution.span.rank)
        if triangle.n_penalties:
            axes = np.linalg.pinv(solution.span.basis[triangle.of_data], rcond=_LEAST_UNPENALISED).T
        floor = float(triangle.rss_floor(np.inf))
        if solution.rss <= floor:  # an exact fit, whose estimates err by rounding alone
            return cls(floor * np.eye(len(axes)), solution.df_resid, [], [])

        matrix, alternatives = covariance.of_coordinates(solution, dispersion, axes)
        leverages = [
            Leverages.of_groups(solution, codes, covariance.n_clusters(codes))
            for codes in covariance.clusters
        ]
        if covariance.is_robust and not leverages:
            leverages.append(Leverages.of_rows(solution))
        most_df = covariance.df(solution.df_resid)
        if not covariance.is_robust and not covariance.is_named:
            # Where a family's variance is the floor, only part of the dispersion is estimated.
            most_df /= min(solution.rss / solution.df_resid / dispersion, 1) ** 2
        return cls(matrix, most_df, [way.along(axes) for way in leverages], alternatives)

    def along(self, axes: Floats) -> "SamplingErrors":
        """The errors of some orthonormal combinations. One that is all zeros has none."""
        return SamplingErrors(
            axes @ self.covariance @ axes.T,
            self.most_df,
            [way.along(axes) for way in self.leverages],
            [axes @ matrix @ axes.T for matrix in self.alternatives],
        )

    def with_more(self, count: int, variance: float) -> "SamplingErrors":
        """The errors with further coordinates, which are independent and have a known variance."""
        width = len(self.covariance)
        padded = self.along(np.eye(width + count, width))
        added = np.diag(np.repeat([0, variance], [width, count]))
        alternatives = [matrix + added for matrix in padded.alternatives]
        return replace(padded, covariance=padded.covariance + added, alternatives=alternatives)

    def variances(self, combinations: Floats) -> Floats:
        return _quadratic_forms(self.covariance, combinations)

    def dfs(self, combinations: Floats) -> Floats:
        lengths = np.sqrt(squared_norms(combinations.T))
        units = combinations / np.where(lengths > 0, lengths, 1)[:, None]
        unevenness = np.full(len(units), 1 / max(self.most_df, 1))
        for leverages in self.leverages:
            unevenness = np.maximum(unevenness, leverages.unevenness(units))
        return 1 / np.minimum(unevenness + self._serial_unevenness(units), 1)

    def test(self, combinations: Floats, estimates: Floats) -> FTest:
        """That some independent combinations are all zero.

        Wald's statistic inverts the covariance, which takes many degrees of freedom for each
        combination. With too few, F is the classical sum of squares over the covariance's trace
        instead (Box, 1954).
        """
        orthonormal, factor = np.linalg.qr(combinations.T)
        axes = orthonormal.T
        count = len(axes)
        estimates = np.linalg.solve(factor.T, estimates)
        covariance = axes @ self.covariance @ axes.T
        if not count or not np.trace(covariance) > 0:
            return FTest(count)
        if count == 1:
            return FTest(1, estimates[0] ** 2 / covariance[0, 0], 1, self.dfs(axes)[0])

        wald_df = self.most_df
        trace_df = self.most_df
        serial = self._serial_unevenness(axes).mean()
        for leverages in self.leverages:
            of_traces, of_products = leverages.joint_unevenness(axes)
            wald_df = min(wald_df, count * (count + 1) / (of_traces + of_products + TINY))
            trace_df = min(trace_df, count**2 / (of_traces + TINY))
        wald_df = 1 / (1 / wald_df + serial)
        trace_df = 1 / (1 / trace_df + serial)

        is_classical = not self.leverages
        if is_classical or (wald_df >= 3 * count and np.linalg.matrix_rank(covariance) == count):
            statistic = estimates @ np.linalg.solve(covariance, estimates) / count
            df = wald_df if is_classical else wald_df - count + 1  # Hotelling's
            return FTest(count, statistic * df / wald_df, count, df)
        statistic = estimates @ estimates / np.trace(covariance)
        numerator_df = np.trace(covariance) ** 2 / np.square(covariance).sum()
        return FTest(count, statistic, numerator_df, max(trace_df, 1))

    def _serial_unevenness(self, combinations: Floats) -> Floats:
        """What uncertain autocorrelation adds to 1 / df: half the variance of the log variance."""
        total = np.zeros(len(combinations))
        tiny = np.finfo(float).tiny
        for alternative in self.alternatives:
            change = np.log(_quadratic_forms(alternative, combinations) + tiny)
            change -= np.log(self.variances(combinations) + tiny)
            total += change**2 / 2
        return np.minimum(total, 1 / FEWEST_SERIAL_DF)


def _quadratic_forms(matrix: Floats, vectors: Floats) -> Floats:
    return np.maximum(np.einsum("ij,ij->i", vectors @ matrix, vectors), 0)
