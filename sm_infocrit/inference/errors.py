"""The covariance that intervals and tests rest on."""

from dataclasses import replace

from ..data.table import Table
from ..likelihoods.glm import GLM
from ..numerics.covariance import Covariance
from ..numerics.criteria import QUANTITIES
from ..searches.cov_type import ALIASES, KEYWORDS, read_covariance
from ..searches.fitted import Fitted
from ..searches.run import Outcome


def covariance_for(outcome: Outcome) -> Covariance:
    """The one named, or that of a chosen fit which the user made. Weights get HC3, as they may be for sampling."""
    covariance, search = outcome.covariance, outcome.request.search
    if isinstance(search, Fitted) and not covariance.is_named:
        fit = search.fits[outcome.scores.winner]
        kind = next(name for name in (*KEYWORDS, *ALIASES) if name.lower() == fit.cov_type.lower())
        if kind != "nonrobust":
            keywords = {
                key: v
                for key, v in fit.cov_kwds.items()
                if key in KEYWORDS[ALIASES.get(kind, kind)] and v is not None
            }
            return read_covariance(kind, keywords, outcome.encoding, None, Table(None))
    return (
        covariance.robust_unless_named()
        if "weights" in outcome.encoding.dataset.roles
        else covariance
    )


def with_family_errors(outcome: Outcome) -> Outcome:
    """A family fixes the variance. Where the rows or their weights belie it, the default errors are robust."""
    likelihood, scores, encoding = outcome.likelihood, outcome.scores, outcome.encoding
    assert isinstance(likelihood, GLM)
    said = [
        f"The model is for the chance that {code} is {label!r}."
        for code, label in encoding.successes.items()
    ]
    covariance, n_params = outcome.covariance, scores.table["n_params"]
    if not covariance.is_named and not encoding.dataset.given and likelihood.family.has_fixed_scale:
        dispersion = (
            scores.table["optimism"][scores.winner]
            * encoding.nobs
            / 2
            / max(n_params[scores.winner], 1)
        )
        is_overdispersed = likelihood.is_overdispersed(dispersion, encoding.nobs - n_params.max())
        if is_overdispersed or "weights" in encoding.dataset.roles:
            covariance = replace(covariance, kind="HC3")
        if is_overdispersed:
            is_nominal = QUANTITIES[scores.criterion].scale == "likelihood"
            said.append(
                f"The response is overdispersed, with {dispersion:.3g} times the family's variance, so the fits have "
                "robust errors (HC3)."
                + (
                    f" {scores.criterion} ignores that and overfits; choose by cp."
                    if is_nominal
                    else ""
                )
            )
    covariance = replace(
        covariance,
        use_t=covariance.use_t and covariance.is_named and covariance.kind != "nonrobust",
    )
    return replace(
        outcome, covariance=covariance, scores=replace(scores, remarks=[*said, *scores.remarks])
    )
