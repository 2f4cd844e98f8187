"""How each kind of selection shows itself: its table, labels, summary, notes and plot."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ..arguments import brief, listing, one_of, whole_number
from ..criteria.table import CRITERIA, QUANTITIES
from ..inference.reference import Reference, require
from ..inference.term_tests import table_of_tests
from ..linalg.glm import Family
from ..report.criterion_plots import (
    MOST_DOTS,
    plot_dots,
    plot_grid,
    plot_lines,
    plot_terms,
    ranking,
)
from ..report.summary import Summary, formatted, label_texts, p_value, selection_summary
from ..search.base import Scores, preferred
from ..search.note import Kind, Note
from ..search.run import Outcome
from ..search.sizes import Grid, points
from ..search.subsets import Subsets, difference
from ..storage.selections import Record
from .notes import write_notes


@dataclass(frozen=True)
class View:
    """Of listed models."""

    record: Record
    search: Any
    scores: Scores

    title: ClassVar[str] = "Model comparison"

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.scores.table, self.scores.labels.copy())

    def position(self, label: Any) -> int:
        labels = self.scores.labels.tolist()
        if label not in labels:
            raise ValueError(
                f"{brief(label)} is not a row of the table, which has {listing(map(repr, labels))}."
            )
        return int(labels.index(label))

    def preferred(self) -> dict[str, int]:
        """The position that each criterion with a value prefers."""
        positions = {
            name: preferred(self.scores.table, name)
            for name in CRITERIA
            if name in self.scores.table
        }
        return {
            name: p
            for name, p in (positions | {self.scores.criterion: self.scores.winner}).items()
            if p >= 0
        }

    def names(self) -> list[str]:
        return list(self.search.names(self.scores.labels, self.scores.models, self.scores.winner))

    def notes(self, outcome: Outcome) -> list[str]:
        return list(write_notes(outcome, self.names(), self.preferred(), list(self._own_notes())))

    def summary(
        self,
        reference: Callable[[], Reference | None],
        notes: list[str],
        columns: Any,
        digits: Any,
        title: Any,
    ) -> Summary:
        """`reference` is called only if the summary needs more than was stored."""
        names = None if columns is None else self._columns(columns, "columns")
        digits = None if digits is None else whole_number(digits, "digits", 1, 15)
        title, facts = (
            self.title if title is None else str(title),
            [*self._facts(), *self._common_facts()],
        )
        return selection_summary(
            title,
            facts,
            *self._row_labels(),
            self.table(),
            self.scores.criterion,
            self.preferred(),
            notes,
            names,
            digits,
        )

    def plot(self, criteria: Any, ax: Any) -> Any:
        table = self.table()
        table.attrs["criterion"] = self.scores.criterion
        return self._plot(
            table, self._columns(self._plotted() if criteria is None else criteria, "criteria"), ax
        )

    def _columns(self, wanted: Any, argument: str) -> list[str]:
        names = [
            one_of(name, "column", self.scores.table)
            for name in ([wanted] if isinstance(wanted, str) else wanted)
        ]
        if not names:
            raise ValueError(f"{argument} is empty. Name at least one column of the table.")
        return list(dict.fromkeys(names))

    def _common_facts(self) -> Iterator[tuple[str, str]]:
        record, dataset, options = (
            self.record,
            self.record.request.dataset,
            self.record.request.options,
        )
        rows = [f"{record.nobs:,}", "weighted" * ("weights" in dataset.roles)]
        rows += [f"in {record.n_groups:,} groups"] * bool(record.n_groups)
        rows += [f"after {len(dataset) - record.nobs:,} dropped"] * (len(dataset) > record.nobs)
        yield "Rows", ", ".join(filter(None, rows))
        if options.family is not None and len(self.scores.peers) == len(self.scores.models):
            yield "Family", Family.of(options.family).name
        for role in sorted(dataset.roles.keys() & {"offset", "exposure"}):
            yield role.capitalize(), str(dataset.roles[role])
        if options.absorbed:
            yield "Absorbed", ", ".join(":".join(term) for term in options.absorbed)
        if self.scores.errors == "ar1":
            yield (
                "Errors",
                f"AR(1), with rho = {self.scores.table['rho'][self.scores.winner]:.3f} in the chosen model",
            )
        if options.sigma2 is not None:
            yield (
                "Noise",
                "the largest model's variance"
                if options.sigma2 == "largest"
                else f"known variance {options.sigma2:g}",
            )
        if options.dk_params:
            yield "Counting", f"aic and bic add {options.dk_params} to n_params"

    def _rule(self) -> str:
        is_least = self.record.request.options.rule == "min"
        return f"by {self.scores.criterion}" + (
            "" if is_least else " and the one-standard-error rule"
        )

    def _row_labels(self) -> tuple[str, list[str]]:
        return ", ".join(self.scores.labels.names), label_texts(self.scores.labels)

    def _facts(self) -> list[tuple[str, str]]:
        return [("Chosen", f"{self.names()[self.scores.winner]}, {self._rule()}")]

    def _own_notes(self) -> Iterator[str]:
        return iter(())

    def _plotted(self) -> Sequence[str]:
        return [self.scores.criterion]

    def _plot(self, table: pd.DataFrame, names: list[str], ax: Any) -> Any:
        order = ranking(table, self.scores.criterion, self.scores.winner)
        return plot_dots(table, label_texts(table.index), names, self.preferred(), order, ax)


class GridView(View):
    title = "Degree selection"

    def _facts(self) -> list[tuple[str, str]]:
        return [("Formula", self.search.template.formula), *super()._facts()]

    def _own_notes(self) -> Iterator[str]:
        grid, table = points(self.search.placeholders, self.scores.labels), self.scores.table
        for name, value in grid[self.scores.winner].items():
            if grid[0][name] < value == grid[-1][name] and (
                "mse" not in table or table["mse"][self.scores.winner] > 0
            ):
                yield Note(
                    f"The chosen {name} = {value} is at the top of the range tried, so "
                    "a larger one may be better.",
                    Kind.TOP_OF_RANGE,
                )

    def _plotted(self) -> Sequence[str]:
        criterion, companions = (
            self.scores.criterion,
            {"error": ["mse", "cp", "loocv"], "likelihood": ["aic", "bic"]},
        )
        companions["error"] = (
            ["mse"] if criterion == "group_cv" else companions["error"]
        )  # the others miss the groups
        others = (
            companions.get(QUANTITIES[criterion].scale, [])
            if self.scores.labels.nlevels == 1 and "std_error" not in self.scores.table
            else []
        )
        return [criterion, *(name for name in others if name in self.scores.table)]

    def _plot(self, table: pd.DataFrame, names: list[str], ax: Any) -> Any:
        if table.index.nlevels == 1:
            return plot_lines(table, names, self.preferred(), ax)
        return (
            plot_grid(table, names, self.preferred(), ax)
            if table.index.nlevels == 2
            else super()._plot(table, names, ax)
        )


class SubsetsView(View):
    title = "Term selection"

    def position(self, label: Any) -> int:
        if isinstance(label, str) or self.search.n_best is not None:
            return super().position(label)
        sizes = [len(self.search.terms.subset(model)) for model in self.scores.models]
        if label not in sizes:
            raise ValueError(
                f"No row of the table has {brief(label)} terms beyond keep; they have {listing(sizes, 20)}."
            )
        return sizes.index(label)

    def preferred(self) -> dict[str, int]:
        return {self.scores.criterion: self.scores.winner}

    def summary(
        self,
        reference: Callable[[], Reference | None],
        notes: list[str],
        columns: Any,
        digits: Any,
        title: Any,
    ) -> Summary:
        """With the tests of the chosen terms."""
        summary, chosen = (
            super().summary(reference, notes, columns, digits, title),
            self.scores.chosen.term_names,
        )
        if not chosen:
            return summary
        try:
            tests = table_of_tests(require(reference(), "term_tests"))
        except ValueError as error:
            return replace(
                summary,
                notes=[*summary.notes, f"The chosen fit's p-values ignore the search. {error}"],
            )
        summary = replace(summary, notes=[*summary.notes, *tests.attrs["notes"]])
        tests = tests.filter(chosen, axis=0)
        if tests.empty:
            return summary
        cells = zip(
            formatted(tests.statistic.to_numpy(), digits or 3, False),
            map(p_value, tests.pvalue),
            strict=True,
        )
        rows = [
            [term, str(df), *pair]
            for term, df, pair in zip(tests.index, tests.df, cells, strict=True)
        ]
        meaning = (
            "from term_tests; unlike those of the chosen fit, they allow for all the terms searched"
        )
        return replace(
            summary,
            further=[[["chosen term", "df", "F", "p-value"], *rows]],
            legend=[*summary.legend, ("p-value", meaning)],
        )

    def _row_labels(self) -> tuple[str, list[str]]:
        models = self.scores.models
        if not self.search.is_greedy:
            return "change", [difference(model, self.scores.chosen) for model in models]
        return "step", ["start", *(difference(after, before) for before, after in pairwise(models))]

    def _facts(self) -> list[tuple[str, str]]:
        search, kept = self.search, self.search.terms.model(()).term_names
        how = f"{search.method}, {self._rule()}" + f", with max_terms={search.max_terms}" * (
            search.max_terms is not None
        )
        if not search.is_greedy:
            how += "; the table has " + (
                "the best models" if search.n_best else "the best model of each size"
            )
        whole, names = search.terms.whole, search.terms.whole.term_names
        largest = (
            whole.formula
            if len(names) <= 40
            else f"{whole.response} ~ {' + '.join(names[:10])} and {len(names) - 10:,} more terms"
        )
        return [
            ("Largest", largest),
            *[("Kept", ", ".join(kept))] * bool(kept),
            ("Search", how),
            ("Chosen", self.scores.chosen.formula),
        ]

    def _own_notes(self) -> Iterator[str]:
        if self.search.is_greedy and len(self.search.terms.free) <= 30:
            yield f"The {self.search.method} search is greedy. method='exhaustive' may find a better subset."

    def _plot(self, table: pd.DataFrame, names: list[str], ax: Any) -> Any:
        scores, is_greedy = self.scores, self.search.is_greedy
        order = ranking(table, scores.criterion, scores.winner)
        order = sorted({scores.winner, *range(len(table))[-MOST_DOTS:]} if is_greedy else order)
        terms = [term for term in self.search.terms.whole.terms if term]
        if len(terms) > MOST_DOTS:
            terms = [
                term
                for term in terms
                if any(term in scores.models[position].terms for position in order)
            ]
        holds = np.array(
            [[term in model.terms for term in terms] for model in scores.models], dtype=bool
        )
        title = "Terms along the path" if is_greedy else "Terms of the best models"
        labels = self._row_labels()[1]
        return plot_terms(
            table,
            labels,
            [":".join(term) for term in terms],
            holds,
            names,
            self.preferred(),
            order,
            title,
            ax,
        )


def view_of(record: Record) -> View:
    search = record.request.search
    kind = (
        GridView
        if isinstance(search, Grid)
        else SubsetsView
        if isinstance(search, Subsets)
        else View
    )
    return kind(record, search, record.scores)
