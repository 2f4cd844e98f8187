"""Candidates as plain values, for pickles. The keys below are a stored format: changing one needs a migration."""

from typing import Any

from ..formulas.sample import Sample
from ..formulas.storage import restore_snapshot, store_snapshot
from .base import Candidates
from .degrees import DegreeCandidates
from .fitted import FittedCandidates
from .formulas import FormulaCandidates
from .options import Options
from .terms import Plan, TermCandidates


def store(candidates: Candidates) -> dict[str, Any]:
    state = {
        "snapshot": store_snapshot(candidates.snapshot),
        "sample": vars(candidates.sample),
        "options": vars(candidates.options),
        "labels": candidates.labels,
        "columns": candidates.columns,
    }
    match candidates:
        case DegreeCandidates(template=template, placeholders=placeholders):
            return {
                **state,
                "template": template.formula,
                "placeholders": placeholders,
                "shadowed": sorted(template.columns),
            }
        case TermCandidates(plan=plan, subsets=subsets):
            return {**state, "plan": vars(plan), "subsets": subsets}
        case FormulaCandidates(formulas=formulas):
            return {**state, "formulas": formulas}
    assert isinstance(candidates, FittedCandidates)
    return {**state, "fits": candidates.portable_fits()}


def restore(state: dict[str, Any]) -> Candidates:
    common = restore_snapshot(state["snapshot"]), Sample(**state["sample"]), Options(**state["options"])
    candidates: Candidates
    if "template" in state:
        candidates = DegreeCandidates(
            *common, state["labels"], state["template"], state["placeholders"], state["shadowed"]
        )
    elif "plan" in state:
        candidates = TermCandidates(*common, Plan(**state["plan"]), state["subsets"])
    elif "formulas" in state:
        candidates = FormulaCandidates(*common, state["labels"], state["formulas"])
    else:
        candidates = FittedCandidates(*common, state["labels"], state["fits"])
    candidates.columns = state["columns"]
    return candidates
