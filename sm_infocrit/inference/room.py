"""The room that the reference model gives to the curves that were searched.

A search that misses a curve would give it too little, and a high polynomial too much in the wrong
places. So the room depends on the rows, and not on what the search found:

- A curve whose largest size has at most four columns keeps that size.
- Any other becomes a natural spline. The splines share a tenth of the rows equally, with 2 to 12
  columns each, and never fewer than were chosen.

Each such spline also has a *fine* twin with more columns, which `smoother.py` penalises.
"""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..formulas.columns import columns_of_models
from ..formulas.encoding import Encoding
from ..formulas.factor import Expansion
from ..formulas.shorthand import CURVES
from ..formulas.syntax import Model
from ..formulas.terms.ns import NaturalSplines, ns
from ..formulas.terms.poly import Polynomials
from ..likelihoods.designs import observed_design
from ..linalg.arrays import Floats, Ints
from ..search.run import Outcome

KEEPS_CURVES = "keeps curves"  # remembered where no pass can fit a spline in their place
_MOST_COLUMNS_KEPT = 4
_SHARE_OF_ROWS = 0.1
_RANGE_OF_COLUMNS = (2, 12)
_FEWEST_FINE_COLUMNS = 12
_MOST_ROWS_IN_GROUP = 4  # that count, since a group's rows tell less than independent ones
_MOST_FINE_COLUMNS = 1500  # in all; more take over a few seconds


@dataclass(frozen=True)
class ReferenceSpline:
    """The natural spline that stands for a searched curve. The fields are codes of factors."""

    written: str
    offered: str  # the largest size
    code: str
    fine: str


def with_splines(model: Model, splines: Sequence[ReferenceSpline], fine: bool = False) -> Model:
    """A model of the search, with the splines or their fine twins for its largest curves."""
    if not splines:
        return model
    codes = {spline.offered: spline.fine if fine else spline.code for spline in splines}
    return model.with_terms(tuple(codes.get(code, code) for code in term) for term in model.terms)


def rooms(outcome: Outcome) -> Iterator[tuple[Encoding, Model, tuple[ReferenceSpline, ...]]]:
    """The models that could be the reference, the roomiest first, each with its splines.

    The last has no more columns in a spline than were chosen.
    """
    search = outcome.request.search
    encoding = outcome.encoding
    scores = outcome.scores
    sized = search.sized_factors(outcome.request, scores)
    largest, *_ = search.reference_models(outcome.request, scores, sized)
    curves = [code for code in sized if _becomes_spline(encoding, largest, code, list(sized))]
    models = list(dict.fromkeys(search.reference_models(outcome.request, scores, curves)))
    if not curves:
        yield from ((encoding, model, ()) for model in models)
        return

    n_blocks = sum(_n_blocks(encoding, models[0], curves))
    shared = round(np.clip(_SHARE_OF_ROWS * _n_rows(outcome) / n_blocks, *_RANGE_OF_COLUMNS))
    chosen = [len(encoding.positions(kept)) if (kept := sized[code][1]) else 0 for code in curves]
    # A search that took most of its columns has met a sharp feature, which may need more.
    fine = np.clip(2 * np.array(chosen), _FEWEST_FINE_COLUMNS, _MOST_FINE_COLUMNS // n_blocks)
    for least, tried in [(shared, models), (1, models[-1:])]:
        widths = np.maximum(chosen, least)
        sources = _splines(encoding, curves, widths, np.maximum(fine, widths))
        splines = tuple(
            ReferenceSpline(sized[code][0], code, room.code, twin.code)
            for code, (room, twin) in zip(curves, sources, strict=True)
        )
        wider = encoding.with_sources({source.code: source for pair in sources for source in pair})
        yield from ((wider, model, splines) for model in tried)


def curve_of(encoding: Encoding, code: str) -> Expansion | None:
    """The factor, if it is a `poly`, `ns` or `bs` in one variable."""
    source = encoding.source(code)
    if not isinstance(source, Expansion) or source.basis.name not in CURVES:
        return None
    if isinstance(source.basis, Polynomials) and len(source.basis.axes) > 1:
        return None
    return source


def _becomes_spline(encoding: Encoding, model: Model, code: str, sized: list[str]) -> bool:
    """Whether a curve is wide enough to replace, outside a surface, and with its margins held."""
    curve = curve_of(encoding, code)
    if curve is None or encoding.remembered(KEEPS_CURVES, lambda: False):
        return False
    width = encoding.parts[code][1] or curve.width
    if width <= _MOST_COLUMNS_KEPT:
        return False
    held = set(map(frozenset, (*model.terms, *encoding.absorbed)))
    if any(len(encoding.levels(tuple(term))) == len(term) for term in held):
        held.add(frozenset())  # a factor's dummies span the constant
    margins = [frozenset(term) - {code} for term in model.terms if code in term]
    return all(margin in held and margin.isdisjoint(sized) for margin in margins)


def _n_blocks(encoding: Encoding, model: Model, curves: list[str]) -> Iterator[int]:
    """For each term with a curve, how many curves it has, as one for each level of a factor."""
    for term in model.terms:
        for code in set(term).intersection(curves):
            margin = tuple(other for other in term if other != code)
            (laid_out,) = columns_of_models(encoding, [model.with_terms([(), margin])], np.inf)
            yield len(laid_out.by_term.get(margin, [()]))


def _n_rows(outcome: Outcome) -> float:
    """The rows, as far as they are worth as many independent numbers."""
    encoding = outcome.encoding
    counts: list[float] = [encoding.nobs]
    if outcome.n_groups:
        counts.append(_MOST_ROWS_IN_GROUP * outcome.n_groups)
    family = outcome.likelihood.family
    if family.has_fixed_scale:
        counts.append(family.n_events(observed_design(encoding, outcome.scores.chosen, family)))
    return min(counts)


def _splines(
    encoding: Encoding, curves: list[str], widths: Ints, fine_widths: Ints
) -> list[list[Expansion]]:
    """For each curve, natural splines in its variable at the two widths."""
    lines = [_spline(encoding, code, "1", np.array([0.0, 1.0])) for code in curves]
    wanted = [(int(width), int(fine)) for width, fine in zip(widths, fine_widths, strict=True)]

    def find_knots() -> list[list[tuple[str, Floats]]]:
        pairs = zip(encoding.sorted_inputs(lines), wanted, strict=True)
        return [[_knots(x, width) for width in widths_of_x] for x, widths_of_x in pairs]

    found = encoding.remembered(f"knots for {wanted}", find_knots)
    return [
        [_spline(encoding, code, argument, knots) for argument, knots in found_knots]
        for code, found_knots in zip(curves, found, strict=True)
    ]


def _knots(x: Floats, width: int) -> tuple[str, Floats]:
    """The argument of `ns`, and its knots: quantiles of the sorted x, or of its values if tied."""
    knots = NaturalSplines.learn({"x": x, "df": width}, None).knots
    values = x[np.append(True, np.diff(x) > 0)]
    if np.diff(knots).all() and width < len(values):
        return str(width), knots
    places = np.linspace(0, len(values) - 1, min(width + 1, len(values)))
    knots = values[places.round().astype(int)]
    return f"knots={knots[1:-1].tolist()}", knots


def _spline(encoding: Encoding, code: str, argument: str, knots: Floats) -> Expansion:
    """A natural spline in the variable of a curve, which keeps what that has learnt."""
    curve = curve_of(encoding, code)
    assert curve
    expression = curve.expression
    assert isinstance(expression.syntax.root, ast.Call)
    x = ast.get_source_segment(curve.code, expression.argument_nodes(expression.syntax.root)["x"])
    kind = getattr(curve.basis, "kind", "numbers")
    if isinstance(curve.basis, Polynomials):
        kind, _ = curve.basis.axes[0]
    names = expression.names | {"ns": ns}
    return Expansion(
        replace(expression, code=f"ns({x}, {argument})", names=names), NaturalSplines(knots, kind)
    )
