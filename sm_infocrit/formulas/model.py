"""An ordinary statsmodels model for one formula on the sample."""

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import OLS, WLS

from .design import Design
from .engine import DESIGN_ATTRIBUTE, require_patsy
from .evaluation import Evaluation
from .layout import Layout
from .sample import Sample
from .snapshot import Snapshot
from .sources import Levels
from .storage import PortableData
from .syntax import Model, parse


def build_model(formula: str, snapshot: Snapshot, sample: Sample) -> WLS:
    """What `smf.ols` or `smf.wls` builds, but evaluated on all rows and then cut to the sample."""
    require_patsy()
    parsed = parse(formula)
    design = Design(Evaluation(snapshot, [parsed], sample.rows), sample.rows)
    matrix, index = design.matrix(design.columns(parsed)), sample.fitted_index
    info = _layout(design, parsed).design_info()
    exog = pd.DataFrame(matrix, index, info.column_names, copy=False)
    exog.design_info = info
    endog = pd.DataFrame({parsed.response: design.response}, index)
    options = {"formula": formula, DESIGN_ATTRIBUTE: info, "hasconst": None if matrix.size else False}
    model = (
        OLS(endog, exog, **options) if sample.weights is None else WLS(endog, exog, sample.weights.copy(), **options)
    )
    model.formula = formula
    model.data.__class__ = PortableData
    model.data.frame = snapshot.frame(sample.index)
    model.data.missing_row_idx = np.flatnonzero(~sample.rows).tolist()
    return model


def _layout(design: Design, model: Model) -> Layout:
    coding = design.coding(model)
    contrasts = {
        (code, full): source.coding(bool(full))
        for code, full in {pair for subterms in coding.values() for subterm in subterms for pair in subterm}
        if isinstance(source := design.sources[code], Levels)
    }
    matrices = {pair: contrast.matrix for pair, contrast in contrasts.items()}
    return Layout(
        {code: source.factor for code, source in design.sources.items()},
        {code: design.width(code) for code, source in design.sources.items() if not isinstance(source, Levels)},
        [
            (term, [[(pair[0], matrices.get(pair)) for pair in s] for s in subterms])
            for term, subterms in coding.items()
        ],
        {(code, contrast.matrix.shape[1]): contrast.column_suffixes for (code, _), contrast in contrasts.items()},
        design.column_names(model),
    )
