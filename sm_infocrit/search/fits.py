"""A search among statsmodels results that a user made.

Each term of a fit becomes a matrix in the data, so from there on the fits are models like any
others.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..criteria.reading import GLMFit, LeastSquaresFit, UnsupportedFitError, read_fit
from ..data.dataset import Dataset, Table, on_rows
from ..data.variables import Variables
from ..formulas.encoding import Encoding
from ..formulas.expression import Expression
from ..formulas.factor import Factor, new_variables, read_new, read_response
from ..formulas.layout import Layout, variables_of
from ..formulas.scope import DEFAULT_NAMES
from ..formulas.syntax import Model, Term, read_code
from ..internals import design_of
from ..likelihoods.base import HeldOutLoss, Likelihood
from ..likelihoods.glm import GLM
from ..linalg.arrays import Bools, Floats
from .base import Request, Scores, with_offsets
from .lists import Listed
from .scales import Responses, log_slopes, score_each, score_transformed, score_unlike
from .scoring import score_models, table_of

AnyFit = LeastSquaresFit | GLMFit


@dataclass(frozen=True)
class Fitted(Listed):
    fits: list[Any]
    frame: pd.DataFrame  # a copy of the columns that their formulas use

    @property
    def is_quick_to_refit(self) -> bool:
        return False

    def score(self, request: Request) -> Scores:
        scales: dict[Responses, int] = {}  # the first fit of each response or family
        for position, model in enumerate(self.models):
            scales.setdefault(model.responses, position)
        fits = [read_fit(fit) for fit in self.fits]
        least_squares = [fit for fit in fits if isinstance(fit, LeastSquaresFit)]
        if not least_squares:
            return self._score_families(request, scales)
        if len(scales) > 1:
            codes = [self.fits[position].model.endog_names for position in scales.values()]
            slopes = log_slopes(codes, variables_with_numpy(self.frame))
            return score_transformed(request, self.models, dict(zip(scales, slopes, strict=True)))
        if any(fit.is_whitened or fit.n_hidden for fit in least_squares):
            return self._score_whitened(request, least_squares)
        return score_models(request, self.models)

    def _score_families(self, request: Request, scales: dict[Responses, int]) -> Scores:
        """The table of generalized linear models."""
        default = request.likelihood
        if len(scales) == 1:
            # The table has one dispersion, so one quasi-likelihood fit frees it for all.
            quasi = [
                model
                for model, fit in zip(self.models, self.fits, strict=True)
                if _glm_fit(fit).scale is not None
            ]
            likelihood = self.likelihood_of((quasi or self.models)[0], default)
            return score_models(replace(request, likelihood=likelihood), self.models)

        likelihoods = {}
        distributions = set()
        for responses, position in scales.items():
            likelihoods[responses] = self.likelihood_of(self.models[position], default)
            family = _glm_fit(self.fits[position]).family
            distributions.add((family.kind, getattr(family.source, "alpha", 0)))
        if len(distributions) == 1:  # only the links differ, so the deviances compare
            return score_each(request, self.models, likelihoods)
        return score_unlike(request, self.models, likelihoods)

    def _score_whitened(self, request: Request, fits: Sequence[LeastSquaresFit]) -> Scores:
        """The table of fits whose rows were mixed, by GLS or by absorbing effects.

        No row can then be left out, and only the fits know what the mixing took away.
        """
        options = replace(request.options, criterion=request.options.criterion or "cp")
        scores = score_models(replace(request, options=options), self.models)
        measures = []
        for measure, fit in zip(scores.measures, fits, strict=True):
            if fit.is_whitened:
                has_constant = bool(fit.model.k_constant)
                measure = replace(
                    measure, has_constant=has_constant, total_variance=fit.total_variance
                )
            undefined = dict.fromkeys(measure.validated, HeldOutLoss(np.nan))
            n_params = measure.n_params + fit.n_hidden
            measures.append(replace(measure, n_params=n_params, validated=undefined))
        log_dets = np.array([fit.log_det for fit in fits])
        table = table_of(request, self.models, measures, scores.criterion, log_dets)
        return replace(scores, table=table, measures=measures)

    def own_fit(self, position: int) -> Any:
        return self.fits[position]

    def variables(self, encoding: Encoding) -> Variables:
        return Variables(dict(self.frame.items()), {}, self.frame.index)

    def factors(self, encoding: Encoding, scores: Scores) -> list[Factor]:
        factors: list[Factor] = []
        for model in scores.peers:
            layout = self.layout(self.models.index(model))
            if layout is None:
                raise ValueError(
                    "A fit without a formula does not say how its columns depend on each other. "
                    "Compare formulas, or use effect for a coefficient."
                )
            factors += layout.factors.values()
        return factors

    def with_changes(
        self, encoding: Encoding, changes: dict[Any, Any], sources: Iterable[str]
    ) -> Encoding:
        """A matrix does not say what it was made from, so all are made again."""
        dataset = encoding.dataset
        roles = {name: dataset.variables[name] for name in dataset.roles.values()}
        return encoding.on(self.read_new(encoding, roles | dict(self.frame.items()) | changes))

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
        fit = _glm_fit(self.fits[positions[0]])
        return replace(default, family=default.family.of(fit.family.source), scale=fit.scale)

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


def _glm_fit(fit: Any) -> GLMFit:
    read = read_fit(fit)
    assert isinstance(read, GLMFit)
    return read


def variables_with_numpy(frame: pd.DataFrame) -> Variables:
    return Variables(
        dict(frame.items()),
        {"np": np, "I": DEFAULT_NAMES["I"], "Q": DEFAULT_NAMES["Q"]},
        frame.index,
    )


def read_fits(
    fits: Sequence[Any], labels: pd.Index, table: Table, options: dict[str, Any]
) -> tuple[Fitted, Dataset]:
    """`options` gives roles a column name or values, on the fits' data or on their rows."""
    solved = [_read(fit, label) for fit, label in zip(fits, labels, strict=True)]
    for label, other in zip(labels[1:], solved[1:], strict=True):
        _refuse_different(solved[0], other, f"{labels[0]!r} and {label!r}")
    index, rows, excluded = _rows_of(solved[0])
    options = {
        role: on_all_rows(on_rows(v, role, table, index, rows), rows)
        for role, v in options.items()
        if v is not None
    }
    if "groups" in options and solved[0].is_whitened:
        raise ValueError("groups cannot be left out of a fit with correlated errors. Drop groups=.")
    if (weights := solved[0].weights) is not None:
        options["weights"] = on_all_rows(pd.Series(weights), rows)
    if isinstance(solved[0], GLMFit) and solved[0].offset.any():
        options["offset"] = on_all_rows(pd.Series(solved[0].offset), rows)
    search, dataset = fitted_search(fits, labels, _frame_of(solved, index), rows)
    for fit, label in zip(solved, labels, strict=True):
        if len({model.responses for model in search.models}) > 1 and isinstance(
            fit, LeastSquaresFit
        ):
            own = variables_with_numpy(search.frame)
            if not np.allclose(
                read_response(Expression.of(fit.model.endog_names, own), own)[0][rows, 0],
                fit.arrays()[0],
                1e-12,
                0,
            ):
                raise ValueError(
                    f"{label!r} has other values of the response than the rest. Refit them on the same data."
                )
    with_roles = Dataset.read(dataset.variables, Table(None), options)
    return search, replace(with_roles, excluded=excluded, given=dataset.given)


def fitted_search(
    fits: Sequence[Any], labels: pd.Index, frame: pd.DataFrame, rows: Bools
) -> tuple[Fitted, Dataset]:
    """`rows` marks those of `frame` that were fitted."""
    columns: dict[Any, Any] = {}
    given: dict[str, tuple[str, ...]] = {}
    codes: dict[Any, str] = {}

    def code_of(name: str, names: Sequence[str], values: Floats, taken: Sequence[Term]) -> str:
        key = hashlib.blake2b(values.tobytes()).digest(), tuple(names)
        if key not in codes or (codes[key],) in taken:
            code = codes[key] = name + "'" * sum(other.rstrip("'") == name for other in given)
            columns[code], given[code] = np.zeros((len(rows), len(names))), tuple(names)
            columns[code][rows] = values
        return codes[key]

    models: list[Model] = []
    scales: list[tuple[tuple[str, Floats], tuple[str, ...]]] = []
    for fit in fits:
        solved = read_fit(fit)
        model, (response, regressors) = solved.model, solved.arrays()
        names, design = model.exog_names, design_of(model)
        spans = (
            design.term_name_slices.items()
            if design
            else [(name, slice(j, j + 1)) for j, name in enumerate(names)]
        )
        terms: list[Term] = []
        for name, span in spans:
            part = regressors[:, span]
            is_intercept = not terms and part.shape[1] == 1 and (part == 1).all()
            terms += (
                [()]
                if is_intercept
                else [(code_of(str(name), names[span], part, terms),)]
                if part.size
                else []
            )
        # Fits that differ in their response or their family get different codes for it.
        family, trials = (
            (solved.family.name, solved.trials) if isinstance(solved, GLMFit) else ("", None)
        )
        responses = next(
            (own for (kind, values), own in scales if kind == family and _same(values, response)),
            None,
        )
        if responses is None:
            parts = [response] if trials is None else [response * trials, (1 - response) * trials]
            labels_of_parts = zip(
                np.resize(model.endog_names, len(parts)).tolist(), parts, strict=True
            )
            responses = tuple(
                code_of(name, [name], part[:, None], [(code,) for code in given])
                for name, part in labels_of_parts
            )
            scales.append(((family, response), responses))
        text = getattr(model, "formula", "")
        models.append(Model(responses, tuple(terms), text if isinstance(text, str) else ""))
    return Fitted(models, labels, list(fits), frame), Dataset(
        Variables(columns, {}, frame.index), given=given
    )


def on_all_rows(values: pd.Series, rows: Bools) -> Any:
    """From the rows fitted. The others repeat a neighbour, and are excluded anyway."""
    return values.iloc[np.maximum(np.cumsum(rows) - 1, 0)].array


def _read(fit: Any, label: Any) -> AnyFit:
    try:
        solved = read_fit(fit)
        solved.require_data()
        if isinstance(solved, LeastSquaresFit):
            solved.rank_and_rss()
        elif solved.frequencies is not None:
            raise UnsupportedFitError(
                "Its freq_weights stand for rows that are not there. Repeat the rows, or call criteria on each fit."
            )
        else:
            solved.measure(GLM(family=solved.family), [])
    except UnsupportedFitError as error:
        raise UnsupportedFitError(f"Model {label!r} cannot be compared. {error}") from None
    return solved


def _row_labels(solved: AnyFit) -> pd.Index | None:
    labels = solved.model.data.row_labels
    return None if labels is None else labels[solved.rows]


def _refuse_different(first: AnyFit, other: AnyFit, names: str) -> None:
    labels, other_labels = _row_labels(first), _row_labels(other)
    if first.nobs != other.nobs or (
        labels is not None and other_labels is not None and not labels.equals(other_labels)
    ):
        detail = (
            f"{first.nobs:,} and {other.nobs:,}"
            if first.nobs != other.nobs
            else "as many, but other labels or order"
        )
        raise ValueError(
            f"{names} were fitted on different rows ({detail}), so their criteria cannot be compared. Pass their "
            "formulas and the data to put them on one sample, or refit them on the same rows and weights."
        )
    if isinstance(first, GLMFit) or isinstance(other, GLMFit):
        _refuse_other_kind(first, other, names)
    if not _same(first.model.endog[first.rows], other.model.endog[other.rows]) and not (
        _is_function(first) and _is_function(other)
    ):
        raise ValueError(
            f"{names} have different values of the response ({first.model.endog_names} and {other.model.endog_names}), "
            "so their errors cannot be compared. Refit them with the same response on the same rows."
        )
    if (
        first.covariance is None
        and (first.is_whitened or other.is_whitened)
        and not _same(first.arrays()[0], other.arrays()[0])
    ):
        raise ValueError(
            f"{names} differ in their absorbed effects or errors. Pass their formulas and the data instead."
        )
    if not _same(first.weights, other.weights) or not _same(first.covariance, other.covariance):
        raise ValueError(
            f"{names} have different weights or GLS covariances, so their errors are on different scales. Refit them "
            "with the same ones."
        )


def _refuse_other_kind(first: AnyFit, other: AnyFit, names: str) -> None:
    if not (isinstance(first, GLMFit) and isinstance(other, GLMFit)):
        raise ValueError(
            f"{names} mix least squares with a family. Refit the first kind as a GLM with the Gaussian family."
        )
    if first.family.has_fixed_scale != other.family.has_fixed_scale:
        raise ValueError(
            f"{names} give a probability and a density, which cannot be compared. Use families of one kind."
        )
    if not np.allclose(first.offset, other.offset) or not _same(first.trials, other.trials):
        raise ValueError(
            f"{names} have different offsets, exposures or trials. Refit them with the same ones."
        )


def _is_function(solved: AnyFit) -> bool:
    """Whether a least-squares fit's response is what its code makes of its frame, so that it has a Jacobian."""
    frame = getattr(solved.model.data, "frame", None)
    if (
        isinstance(solved, GLMFit)
        or solved.is_whitened
        or solved.n_hidden
        or not isinstance(frame, pd.DataFrame)
    ):
        return False
    (index, rows, _), variables = _rows_of(solved), variables_with_numpy(frame)
    try:
        values = read_response(Expression.of(solved.model.endog_names, variables), variables)[0]
    except ValueError:
        return False
    return frame.index.equals(index) and np.allclose(values[rows, 0], solved.arrays()[0], 1e-12, 0)


def _same(first: Floats | None, second: Floats | None) -> bool:
    if first is None or second is None:
        return first is second
    return bool(np.abs(first - second.astype(float)).max() <= 1e-14 * np.abs(first).max())


def _rows_of(solved: AnyFit) -> tuple[pd.Index, Bools, dict[str, Bools]]:
    """The index of the fit's data as far as statsmodels remembers it, the rows fitted, and why the others were not."""
    data = solved.model.data
    missing = list(getattr(data, "missing_row_idx", []))
    n_rows, frame = len(solved.rows) + len(missing), getattr(data, "frame", None)
    if isinstance(frame, pd.DataFrame) and len(frame) == n_rows:
        index = frame.index
    elif data.row_labels is None or (frame is not None and not isinstance(frame, pd.DataFrame)):
        index = pd.RangeIndex(n_rows)
    else:
        index, missing = data.row_labels, []
    is_missing, is_weightless = (
        np.isin(range(len(index)), missing),
        np.zeros(len(index), dtype=bool),
    )
    is_weightless[~is_missing] = ~solved.rows
    return (
        index,
        ~is_missing & ~is_weightless,
        {"missing values": is_missing, "zero weight": is_weightless},
    )


def _frame_of(solved: Sequence[AnyFit], index: pd.Index) -> pd.DataFrame:
    """The columns that the fits' formulas use, from those frames that have the index."""
    columns: dict[Any, Any] = {}
    for one in solved:
        model, design, frame = (
            one.model,
            design_of(one.model),
            getattr(one.model.data, "frame", None),
        )
        if design and isinstance(frame, pd.DataFrame) and frame.index.equals(index):
            own = variables_of(
                frame,
                [
                    *np.atleast_1d(model.endog_names)[: not isinstance(one, GLMFit)].tolist(),
                    *(factor.name() for factor in design.factor_infos),
                ],
            )
            columns = (own.columns if own else {}) | columns
    return Variables(columns, {}, index).frame()
