"""A search among statsmodels results.

Each term of a fit becomes a matrix in the data, so from there on the fits are models like any
others.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..data.table import Table
from ..data.variables import Variables
from ..fits.glm import GLMFit, read_fit
from ..fits.reading import LeastSquaresFit
from ..formulas.code import read_code
from ..formulas.encoding import Encoding
from ..formulas.expression import Expression
from ..formulas.factor import read_response
from ..formulas.layout import Layout
from ..formulas.new_rows import new_variables, read_new
from ..formulas.scope import DEFAULT_NAMES
from ..formulas.syntax import Model
from ..internals import design_of
from ..likelihoods.base import Likelihood, Validated
from ..likelihoods.glm import GLM
from ..numerics.arrays import Floats
from .base import Scores, Task, with_offsets
from .listed import Listed
from .scales import log_slopes, measure_across_scales
from .scoring import Measured, concluded, measure_models, term_counts


@dataclass(frozen=True)
class Fitted(Listed):
    fits: list[Any]
    frame: pd.DataFrame  # a copy of the columns that their formulas use

    @property
    def is_quick_to_refit(self) -> bool:
        return False

    def run(self, task: Task) -> Scores:
        firsts = {
            model.responses: position for position, model in reversed(list(enumerate(self.models)))
        }
        if len(firsts) > 1:
            return concluded(
                self, task, self.labels, self.models, self._across_scales(task, firsts)
            )
        solved = [one for one in map(read_fit, self.fits) if isinstance(one, LeastSquaresFit)]
        if not solved:
            return Listed.run(self, replace(task, likelihood=self._with_any_scale(task.likelihood)))
        if not any(one.is_whitened or one.n_hidden for one in solved):
            return Listed.run(self, task)
        measured = measure_models(
            replace(task, options=replace(task.options, criterion=task.options.criterion or "cp")),
            self.models,
        )
        measures = []
        for measure, one in zip(measured.measures, solved, strict=True):
            if one.is_whitened:
                measure = replace(
                    measure,
                    has_constant=bool(one.model.k_constant),
                    total_variance=one.total_variance,
                )
            undefined = dict.fromkeys(measure.validated, Validated(np.nan))
            measures.append(
                replace(measure, n_params=measure.n_params + one.n_hidden, validated=undefined)
            )
        statistics = task.likelihood.statistics(
            task.encoding.nobs, np.array([one.log_det for one in solved]), measures
        )
        n_terms, n_searched = term_counts(task, self.models)
        table = task.likelihood.table(
            replace(statistics, n_terms=n_terms, n_searched=n_searched), measures
        )
        table = {name: table[name] for name in measured.table}
        return concluded(
            self, task, self.labels, self.models, replace(measured, table=table, measures=measures)
        )

    def _across_scales(self, task: Task, firsts: dict[tuple[str, ...], int]) -> Measured:
        """The fits differ in their family, or their responses are functions of one variable."""
        likelihoods = {
            responses: self.likelihood_of(self.models[p], task.likelihood)
            for responses, p in firsts.items()
        }
        families = [own.family for own in likelihoods.values() if isinstance(own, GLM)]
        if families:
            is_alike = (
                len({(family.kind, getattr(family.source, "alpha", 0)) for family in families}) == 1
            )
            return measure_across_scales(task, self.models, likelihoods, {}, is_alike)
        codes = [self.fits[position].model.endog_names for position in firsts.values()]
        slopes = log_slopes(codes, variables_with_numpy(self.frame))
        return measure_across_scales(
            task,
            self.models,
            likelihoods,
            dict(zip(firsts, map(slopes.__getitem__, codes), strict=True)),
            False,
        )

    def family_of(self, position: int) -> Any:
        fit = read_fit(self.fits[position])
        if isinstance(fit, GLMFit):
            return fit.family.source
        return None

    def likelihood_of(self, model: Model, default: Likelihood) -> Likelihood:
        """With the family and the scale of the model's own fit."""
        if not isinstance(default, GLM):
            return default
        positions = [j for j, own in enumerate(self.models) if own is model]
        if not positions:  # a model joined from several
            positions = [j for j, own in enumerate(self.models) if own.responses == model.responses]
        fit = read_fit(self.fits[positions[0]])
        assert isinstance(fit, GLMFit)
        family = replace(fit.family, fits_as_format_2=default.family.fits_as_format_2)
        return replace(default, family=family, scale=fit.scale)

    def _with_any_scale(self, default: Likelihood) -> Likelihood:
        """The table has one dispersion, so one quasi-likelihood fit frees it for all."""
        for model in self.models:
            likelihood = self.likelihood_of(model, default)
            if isinstance(likelihood, GLM) and likelihood.scale is not None:
                return likelihood
        return default

    def layout(self, position: int) -> Layout | None:
        design = design_of(self.fits[position].model)
        return Layout.of_design(design, self.frame) if design else None

    def read_new(self, encoding: Encoding, data: Any) -> Variables:
        columns: dict[Any, Any] = {}
        index = None
        while index is None or encoding.sources.keys() - columns.keys():
            lacking = encoding.sources.keys() - columns.keys()
            position = max(
                range(len(self.fits)),
                key=lambda p: (len(lacking & set(own := self.models[p].regressors)), -len(own)),
            )
            regressors, index = self._regressors(position, data)
            columns |= self.split(position, regressors, encoding.dataset)
        table = Table(data) if not isinstance(data, np.ndarray) else Table(None)
        options = {name: table[name] for name in encoding.dataset.roles.values() if name in table}
        columns |= self._successes_and_failures(table)
        return with_offsets(Variables(columns | options, {}, index), encoding.dataset)

    def _successes_and_failures(self, table: Table) -> dict[str, Floats]:
        """Those that new data has columns for, which tell its trials."""
        found = {}
        for model, fit in zip(self.models, self.fits, strict=True):
            if len(model.responses) == 1:
                continue
            for code, name in zip(model.responses, fit.model.endog_names, strict=True):
                needed = set(read_code(name).variables) - {"I", "Q", "np"}
                if needed and all(column in table for column in needed):
                    frame = pd.DataFrame({column: table[column] for column in needed})
                    variables = variables_with_numpy(frame)
                    found[code] = read_response(Expression.of(name, variables), variables)[0]
        return found

    def split(self, position: int, regressors: Floats, dataset: Dataset) -> dict[str, Floats]:
        """A fit's design as its terms."""
        terms = self.models[position].terms
        ends = np.cumsum([len(dataset.given[term[0]]) if term else 1 for term in terms])
        return {
            term[0]: part
            for term, part in zip(terms, np.split(regressors, ends, axis=1), strict=False)
            if term
        }

    def _regressors(self, position: int, data: Any) -> tuple[Floats, pd.Index]:
        if layout := self.layout(position):
            table = Table(data)
            names = [
                n
                for f in layout.factors.values()
                for n in f.expression.column_names()
                if n in table
            ] or table.names[:1]
            new = new_variables({name: table[name] for name in names}, names, table.index)
            values = {
                code: read_new(factor, layout.fitted, new)
                for code, factor in layout.factors.items()
            }
            return layout.matrix(values, len(new)), new.index
        model = self.fits[position].model
        if getattr(model, "formula", None) is not None:
            raise ValueError(
                f"Model {self.labels[position]!r} has a formula that patsy did not read, as under "
                "formulaic, so its columns cannot be built for new data here. Use that fit's own "
                "predict, or pass the formulas and the data to compare."
            )
        names = model.exog_names
        frame = pd.DataFrame(data)
        if not set(names) <= set(frame.columns) and frame.shape[1] != len(names):
            raise ValueError(
                f"Model {self.labels[position]!r} has no formula, so the data must be its columns: "
                f"{names}."
            )
        if set(names) <= set(frame.columns):
            frame = frame[names]
        return frame.to_numpy(float), frame.index


def variables_with_numpy(frame: pd.DataFrame) -> Variables:
    return Variables(
        dict(frame.items()),
        {"np": np, "I": DEFAULT_NAMES["I"], "Q": DEFAULT_NAMES["Q"]},
        frame.index,
    )
