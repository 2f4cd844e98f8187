"""The weight of each candidate, by one of three rules.

Akaike weights are proportional to exp(-criterion / 2) (Burnham and Anderson, 2002). Mallows and
jackknife weights minimise the Cp or the cross-validated error of the weighted mean of the fits
(Hansen, 2007; Hansen and Racine, 2012). Tempered weights are proportional to

    exp(-HQc / 2T) * prod(1 / size) / C(M, m),

where HQc = -2 llf + 2 log(log n) p n / (n - p - 1), and the model has m of the M terms searched.
The temperature T spreads the weight over more models, which predicts better. The other factors are
a prior that keeps the many large models from winning by their number (Scott and Berger, 2010).

After a search over terms the candidates are all the subsets. A few thousand are fitted one by
one, and more are sampled.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import special

from ...criteria.table import Statistics
from ...formulas.syntax import Model
from ...linalg.arrays import Floats, Ints, needs_memory, slices
from ...linalg.design import MAX_COLUMNS, Columns, Design, union
from ...linalg.solution import Solution
from ...linalg.triangle import Triangle, triangles
from ...linalg.validation import held_out_residuals
from ...parallel import progress_bar
from ...search.base import Space
from ...search.run import Outcome
from ...search.scoring import rare_levels_by_criterion, term_counts, validated_rows
from ...search.terms.columns import Subset, triangle_of
from ...search.terms.formula_terms import FormulaTerms
from ...search.terms.subsets import SubsetSpace, scorer_for
from ..assess import estimate_noise_variance
from .gibbs import GibbsSampler, LogWeights, states_of
from .mixtures import best_mixture

INFORMATION_CRITERIA = ("aic", "aicc", "bic", "hqic", "ebic", "ehqic")
OPTIMISED = ("mallows", "jackknife")
METHODS = (*OPTIMISED, *INFORMATION_CRITERIA, "tempered")

# On public data, 5 predicts 4% better than 1. Higher values lose where the truth has few terms.
TEMPERATURE = 5

# A few seconds of fits: this many subsets times rows, but no fewer and no more subsets than these.
_FITTED_ENTRIES = 2**20
_FEWEST_FITTED = 128
_MOST_FITTED = 4096
_FITS_AT_ONCE = 32  # between updates of the progress bar
_MAX_RESIDUALS = 2**27  # a gigabyte

# More sweeps do not improve the predictions of tempered weights. Other weights are read as
# probabilities, and get as many sweeps as make this many draws of one term.
_USUAL_SWEEPS = 100
_MOST_SWEEPS = 1000
_DRAWS_OF_TERMS = 40_000
# A likelihood that is fitted for each model stops sooner, though not before the fewest sweeps,
# once it has made this multiple of the fits that weighing every subset may take.
_FITS_IN_SAMPLING = 4
_FEWEST_SWEEPS = 40
_N_BATCHES = 20  # of consecutive sweeps, whose spread gives the sampling error

# From some subsets, their log weights and their numbers of parameters.
_Fitter = Callable[[Sequence[Subset]], tuple[Floats, Ints]]


@dataclass(frozen=True)
class Weights:
    """The candidates' weights, and what an average needs to know of the candidates."""

    by_label: pd.Series
    importance: dict[str, float]
    models: list[Model]  # in the order of `by_label`
    notes: tuple[str, ...] = ()  # on sampling, if there was any
    quasi_scale: float = 1.0  # what -2 llf was divided by

    def series(self, name: str) -> pd.Series:
        """As users get them. Weights that are sampled, or from a quasi-likelihood, are named so."""
        series = self.by_label.copy()
        if self.quasi_scale != 1:
            name = f"quasi_{name}"
            series.attrs["dispersion"] = self.quasi_scale
        if self.notes:
            name = f"sampled_{name}"
            series.attrs["notes"] = list(self.notes)
        return series.rename(name)


def model_weights(
    outcome: Outcome, method: str, rng: np.random.Generator, progress: bool
) -> Weights:
    """The weights by one of `METHODS`."""
    _refuse_unsound(outcome, method)
    return replace(_weigh(outcome, method, rng, progress), quasi_scale=_quasi_scale(outcome))


def _weigh(outcome: Outcome, method: str, rng: np.random.Generator, progress: bool) -> Weights:
    if outcome.request.search.lists_all:
        return _weigh_table(outcome, method, progress)
    space = cast(SubsetSpace, outcome.space())
    most = _most_fitted(outcome, method)
    if space.terms.count(most) <= most:
        return _weigh_subsets(outcome, space, list(space.keys()), method, progress)
    if method in OPTIMISED:
        return _optimise_over_sample(outcome, space, method, rng, progress)
    return _weigh_sample(outcome, space, method, rng, progress)


def default_method(outcome: Outcome) -> str:
    roles = outcome.encoding.dataset.roles
    is_least_squares = outcome.likelihood.shares_triangle
    if is_least_squares and "groups" in roles:
        return "jackknife"
    if not outcome.request.search.lists_all and cast(SubsetSpace, outcome.space()).terms.has_sizes:
        return "tempered"
    if not is_least_squares:
        return "bic"
    if "weights" in roles and outcome.encoding.is_in_memory:
        return "jackknife"
    return "mallows"


def _refuse_unsound(outcome: Outcome, method: str) -> None:
    if method in OPTIMISED and not outcome.likelihood.shares_triangle:
        raise ValueError(
            f"{method} weights are for least squares. Use 'aic', 'aicc', 'bic' or 'tempered'."
        )
    if method == "jackknife" and not outcome.encoding.is_in_memory:
        raise needs_memory("average('jackknife')")
    if method == "mallows" and "groups" in outcome.encoding.dataset.roles:
        raise ValueError(
            "Mallows weights take the rows for independent. With groups use 'jackknife', which "
            "leaves out each."
        )


def _most_fitted(outcome: Outcome, method: str) -> int:
    """The most subsets to fit one by one."""
    if outcome.likelihood.shares_triangle and method != "jackknife":  # no fit reads the rows
        return _MOST_FITTED
    return int(np.clip(_FITTED_ENTRIES // outcome.encoding.nobs, _FEWEST_FITTED, _MOST_FITTED))


# The rules


def _penalties(outcome: Outcome, method: str, n_params: Ints) -> Floats:
    """What a criterion adds to -2 llf for the parameters; NaN where it is undefined."""
    nobs = outcome.encoding.nobs
    statistics = Statistics(nobs, n_params, dk_params=outcome.likelihood.dk_params, given_llf=0.0)
    if method == "tempered":
        return np.asarray(statistics.hq_penalty)
    return np.asarray(statistics.losses(method))


def _log_n_models(method: str, counts: dict[str, Any]) -> Any:
    """Half of what a rule charges for the breadth of the search, from the counts of terms."""
    statistics = Statistics(0, **counts)
    if method == "ebic":
        return statistics.log_n_subsets
    if method in ("ehqic", "tempered"):
        return statistics.log_n_models
    return 0 * statistics.n_terms


def _log_weights(outcome: Outcome, method: str, llf: Floats, n_params: Ints) -> Floats:
    """Before any prior."""
    return (llf - _penalties(outcome, method, n_params) / 2) / _temperature(method)


def _temperature(method: str) -> float:
    return TEMPERATURE if method == "tempered" else 1


def _quasi_scale(outcome: Outcome) -> float:
    """What turns llf into a quasi-likelihood, where a family's own dispersion does not hold."""
    scores = outcome.scores
    # Candidates of different families have no dispersion in common.
    if not outcome.likelihood.family.has_fixed_scale or len(scores.comparable) < len(scores.models):
        return 1.0
    return float(outcome.statistics.quasi_scale)


def _normalised(log_weights: Floats, n_params: Ints, method: str) -> Floats:
    """Weights that sum to 1, and are 0 for NaN. Among exact fits, the smallest takes all."""
    if np.isnan(log_weights).all():
        raise ValueError(f"No candidate has {method} weights. Use smaller models or more rows.")
    exact = np.flatnonzero(log_weights == np.inf)
    if len(exact):
        weights = np.zeros(len(log_weights))
        weights[exact[n_params[exact].argmin()]] = 1
        return weights
    return np.asarray(special.softmax(np.where(np.isnan(log_weights), -np.inf, log_weights)))


def _optimised(
    outcome: Outcome, space: Space, models: Sequence[Columns], method: str, progress: bool
) -> Floats:
    """The Mallows or jackknife weights of some models, given by their columns in the space."""
    design = _validated_design(outcome, space, method)
    holds_rows = method == "jackknife" or len(space.columns) >= MAX_COLUMNS
    if holds_rows and len(models) * design.nobs > _MAX_RESIDUALS:
        raise ValueError(
            f"{method} weights would hold over {_MAX_RESIDUALS:,} residuals, which is the limit. "
            "Use 'aic' or fewer candidates."
        )
    if holds_rows:
        batches = triangles(design, models, space.base)
    else:  # residuals in the coordinates of one triangle have the same inner products
        batches = iter([(Triangle.of(design, union(models)), models)])

    residuals: list[Floats] = []
    ranks: list[int] = []
    with progress_bar(progress, "weighing", "models", len(models)) as bar:
        for triangle, batch in batches:
            for part in slices(len(batch), _FITS_AT_ONCE):
                residuals.extend(_residuals(triangle, batch[part], space.base, method, holds_rows))
                ranks.extend(triangle.n_params(triangle.chains(batch[part])))
                bar.update(len(batch[part]))
    vectors = np.array(residuals)
    n_params = np.array(ranks)

    usable = np.isfinite(vectors).all(axis=1) & (n_params < outcome.encoding.nobs)
    if not usable.any():
        raise ValueError(
            "No candidate can predict every row or group from the others. Use 'aic', 'aicc' or "
            "'bic'."
        )
    weights = np.zeros(len(models))
    weights[usable] = best_mixture(vectors[usable], _price(outcome, method) * n_params[usable])
    return weights


def _residuals(
    triangle: Triangle, models: Sequence[Columns], base: Columns, method: str, on_rows: bool
) -> Sequence[Floats] | Floats:
    if method == "jackknife":
        return held_out_residuals(triangle, triangle.chains(models, base), triangle.design.groups)
    if on_rows:
        return [Solution.of(triangle, columns).residuals() for columns in models]
    return [triangle.span(columns).residual(triangle.response) for columns in models]


def _price(outcome: Outcome, method: str) -> float:
    """What a parameter adds to the squared residuals: for Mallows, twice the noise variance."""
    if method == "jackknife":
        return 0.0
    variance = outcome.statistics.mallows_sigma2
    if "mallows_cp" not in outcome.scores.table or not variance > 0:
        variance = estimate_noise_variance(outcome)
    if not variance > 0:
        raise ValueError(
            "Mallows weights need the noise variance, and the models leave none. Pass sigma2=, or "
            "use 'jackknife' or 'tempered'."
        )
    return float(2 * variance)


def _validated_design(outcome: Outcome, space: Space, method: str) -> Design:
    """The design for jackknife weights, without the rows whose levels are too rare to predict."""
    if method != "jackknife":
        return space.design
    criterion = "group_cv" if space.design.groups is not None else "loocv"
    rare_levels = rare_levels_by_criterion(
        outcome.request, space.design, outcome.request.search.models, criterion
    )
    rows = validated_rows(rare_levels)[criterion]
    return space.design if rows is None else space.design.take(np.flatnonzero(rows))


def _importance(whole: Model, models: Sequence[Model], weights: Floats) -> dict[str, float]:
    """By term, in the order of `whole`, the weight of the models that hold it. a:b is b:a."""
    names: dict[frozenset[str], str] = {}
    importance: dict[str, float] = defaultdict(float)
    for model, weight in zip([whole, *models], [0.0, *weights], strict=True):
        for term in filter(None, model.terms):
            importance[names.setdefault(frozenset(term), ":".join(term))] += weight
    return importance


# Candidates that the table lists


def _weigh_table(outcome: Outcome, method: str, progress: bool) -> Weights:
    scores = outcome.scores
    if method in OPTIMISED:
        space = outcome.space()
        columns = list(map(space.columns_of, space.keys()))
        weights: Floats = np.zeros(len(scores.models))
        weights[~scores.is_passed_over] = _optimised(outcome, space, columns, method, progress)
    else:
        n_params = scores.table["n_params"]
        llf = np.where(scores.is_passed_over, np.nan, scores.table["llf"]) / _quasi_scale(outcome)
        logs = _log_weights(outcome, method, llf, n_params)
        if method != "tempered":
            logs -= _log_n_models(method, term_counts(outcome.request, scores.models))
        weights = _normalised(logs, n_params, method)
    importance = _importance(scores.models[0], scores.models, weights)
    return Weights(pd.Series(weights, scores.labels), importance, scores.models)


# Subsets that are fitted one by one


def _weigh_subsets(
    outcome: Outcome, space: SubsetSpace, subsets: list[Subset], method: str, progress: bool
) -> Weights:
    if method in OPTIMISED:
        columns = [space.columns_of(subset) for subset in subsets]
        weights = _optimised(outcome, space, columns, method, progress)
    else:
        fit = _fitter(outcome, space, method)
        logs = np.empty(len(subsets))
        n_params = np.empty(len(subsets), dtype=np.int64)
        with progress_bar(progress, "weighing", "models", len(subsets)) as bar:
            for part in slices(len(subsets), _FITS_AT_ONCE):
                logs[part], n_params[part] = fit(subsets[part])
                bar.update(len(subsets[part]))
        weights = _normalised(logs, n_params, method)
    return _by_formula(space, subsets, weights)


def _fitter(outcome: Outcome, space: SubsetSpace, method: str) -> _Fitter:
    scorer = scorer_for(outcome.likelihood, space.design, space.terms, "aic")
    quasi_scale = _quasi_scale(outcome)
    log_prior = _log_prior(space, method)

    def fit(subsets: Sequence[Subset]) -> tuple[Floats, Ints]:
        scored = scorer.score(subsets)
        llf = (_penalties(outcome, "aic", scored.n_params) - scored.losses) / 2
        logs = _log_weights(outcome, method, llf / quasi_scale, scored.n_params)
        return logs + log_prior(states_of(space.terms, subsets)), scored.n_params

    return fit


def _by_formula(space: SubsetSpace, subsets: list[Subset], weights: Floats) -> Weights:
    """The heaviest first."""
    order = np.argsort(-weights, kind="stable")
    models = [space.model_of(subsets[position]) for position in order]
    labels = pd.Index([model.formula for model in models], name="formula")
    importance = _by_term(space.search.terms, weights @ (states_of(space.terms, subsets) > 0))
    return Weights(pd.Series(weights[order], labels), importance, models)


def _log_prior(space: SubsetSpace, method: str) -> Callable[[Ints], Floats | float]:
    """The log prior that an extended criterion or tempered weights give to sampled states."""
    if method not in ("ebic", "ehqic", "tempered"):
        return lambda states: 0.0
    terms = space.terms
    positions = np.arange(len(terms))
    most_sizes = 1 + max(map(len, terms.larger.values()), default=0)
    by_size = np.zeros((len(terms), 1 + most_sizes))
    for term in terms.larger if method == "tempered" else ():
        sizes = [space.search.terms.size_of(one) for one in terms.alternatives(term)]
        by_size[term, 1 : 1 + len(sizes)] = -np.log(sizes)

    is_counted = ~np.isin(positions, list(terms.required))
    is_interaction = is_counted & np.isin(positions, list(terms.interactions))
    kinds = np.column_stack([is_counted & ~is_interaction, is_interaction]).astype(int)
    n_main, n_interactions = np.indices(kinds.sum(axis=0) + 1)
    counts = terms.counts([]) | {
        "n_terms": n_main + n_interactions,
        "n_interactions": n_interactions,
    }
    by_counts = -_log_n_models(method, counts)

    def log_prior(states: Ints) -> Floats:
        held = (states > 0) @ kinds
        of_sizes = by_size[positions, states].sum(axis=1)
        return np.asarray(by_counts[held[:, 0], held[:, 1]] + of_sizes)

    return log_prior


def _by_term(terms: FormulaTerms, shares: Floats) -> dict[str, float]:
    """The importance of every term as written, from that of the free ones."""
    importance = dict.fromkeys(terms.whole.term_names, 1.0)
    for term, share in zip(terms.free, shares.tolist(), strict=True):
        importance[":".join(term)] = share
    return importance


# Subsets that are sampled


def _weigh_sample(
    outcome: Outcome, space: SubsetSpace, method: str, rng: np.random.Generator, progress: bool
) -> Weights:
    """A model's weight is its share of the draws. The chosen one is listed even if it has none."""
    subsets, chances = _draw(outcome, space, method, rng, progress)
    counts = Counter({space.key_of(outcome.scores.chosen): 0})
    counts.update(subsets)
    weights = _by_formula(space, list(counts), np.array([*counts.values()]) / len(subsets))

    importance = _by_term(space.search.terms, chances.mean(axis=0))
    batch_means = [batch.mean(axis=0) for batch in np.array_split(chances, _N_BATCHES)]
    std_error = np.std(batch_means, axis=0, ddof=1).max() / np.sqrt(_N_BATCHES)
    note = (
        f"The models are too many to weigh all, so {len(subsets):,} were drawn by Gibbs sampling. "
        f"That gives a term's importance a standard error of up to {std_error:.3f}, and the weight "
        "of a single model is rough. Another rng gives another sample."
    )
    return replace(weights, importance=importance, notes=(note,))


def _optimise_over_sample(
    outcome: Outcome, space: SubsetSpace, method: str, rng: np.random.Generator, progress: bool
) -> Weights:
    """The best weights of the smallest model, those in the table, and some that are drawn."""
    drawn, _ = _draw(outcome, space, "tempered", rng, progress)
    in_table = [space.key_of(model) for model in outcome.scores.models]
    allowed = [subset for subset in in_table if len(subset) <= space.terms.max_terms]
    subsets = list(dict.fromkeys([space.terms.smallest, *allowed, *drawn]))
    note = (
        f"The models are too many to weigh all, so the weights are the best for {len(subsets):,} "
        "of them: those in the table, and some drawn by Gibbs sampling. Another rng gives another "
        "sample."
    )
    return replace(_weigh_subsets(outcome, space, subsets, method, progress), notes=(note,))


def _draw(
    outcome: Outcome, space: SubsetSpace, method: str, rng: np.random.Generator, progress: bool
) -> tuple[list[Subset], Floats]:
    """Subsets from the chosen one onwards, and by sweep the terms' chances of being in.

    Draws are proposed by the least-squares problem that matches the likelihood at that subset.
    """
    likelihood = outcome.likelihood
    terms = space.terms
    chosen = space.key_of(outcome.scores.chosen)
    triangle = triangle_of(likelihood.linearised(space.design, space.columns_of(chosen)), terms)
    solution = Solution.of(triangle, space.columns_of(chosen))
    fitted: dict[Subset, float] = {}
    exact_log_weight = None
    if not likelihood.shares_triangle:
        exact_log_weight = partial(_remembered, fitted, _fitter(outcome, space, method))
    sweeps = GibbsSampler.of(triangle, terms).sweeps(
        _sampled_log_weights(outcome, space, solution, method),
        states_of(terms, [chosen])[0],
        rng,
        exact_log_weight,
    )

    n_sweeps = _USUAL_SWEEPS
    if method != "tempered":
        n_sweeps = int(np.clip(_DRAWS_OF_TERMS // len(terms), _USUAL_SWEEPS, _MOST_SWEEPS))
    most_fitted = _FITS_IN_SAMPLING * _most_fitted(outcome, method)
    subsets = []
    chances = []
    with progress_bar(progress, "sampling", "sweeps", n_sweeps) as bar:
        for subset, state in islice(sweeps, n_sweeps):
            subsets.append(subset)
            chances.append(state)
            bar.update()
            if len(fitted) > most_fitted and len(subsets) >= _FEWEST_SWEEPS:
                break
    return subsets, np.array(chances)


def _remembered(fitted: dict[Subset, float], fit: _Fitter, subset: Subset) -> float:
    if subset not in fitted:
        logs, _ = fit([subset])
        fitted[subset] = logs[0]
    return fitted[subset]


def _sampled_log_weights(
    outcome: Outcome, space: SubsetSpace, chosen: Solution, method: str
) -> LogWeights:
    """`_log_weights` as a quick function of the RSS in the triangle of the `chosen` model."""
    likelihood = outcome.likelihood
    ranks = np.arange(chosen.triangle.absorbed_rank + len(space.columns) + 1)
    by_rank = _log_weights(outcome, method, np.zeros(len(ranks)), ranks)
    by_rank[np.isnan(by_rank)] = -np.inf
    divisor = 2 * _temperature(method) * _quasi_scale(outcome)
    scale = likelihood.scale_of_llf(chosen)
    log_prior = _log_prior(space, method)

    def log_weights(states: Ints, n_params: Ints, rss: Floats) -> Floats:
        if likelihood.is_gaussian:
            logs = by_rank[n_params] - outcome.encoding.nobs / divisor * np.log(rss)
        else:
            logs = by_rank[n_params] - rss / (scale * divisor)
        return np.asarray(logs + log_prior(states))

    return log_weights
