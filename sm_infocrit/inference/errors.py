"""The covariance that intervals and tests rest on."""

from ..data.table import Table
from ..numerics.covariance import Covariance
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
