"""How each kind of selection shows itself: its table, labels, notes, summary and plot.

`View` serves a list of models. A subclass changes only what differs for its kind of search.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ..arguments import brief, listing, one_of, whole_number
from ..criteria.table import CRITERIA, QUANTITIES
from ..inference.reference import Reference
from ..inference.term_tests import table_of_tests
from ..linalg.arrays import Floats
from ..linalg.family import Family
from ..report.criterion_plots import MOST_DOTS, CriterionPlot
from ..report.summary import (
    LABEL_WIDTH,
    MARK,
    MOST_ROWS,
    WIDTH,
    Summary,
    column_width,
    formatted,
    label_texts,
    p_value,
    significant,
)
from ..search.base import NO_WINNER, PASSED_OVER, Scores, preferred
from ..search.note import Kind, Note
from ..search.run import Outcome
from ..search.sizes import Grid, points
from ..search.terms.subsets import Subsets, difference, short_label
from .notes import may_grow, write_notes

Pairs = list[tuple[str, str]]

_LEADING = ("n_params", "mse", "deviance", "rho")  # columns that come before the criteria
_USUAL_CRITERIA = ("cp", "aic", "bic", "loocv", "group_cv", "rcp")  # the last give way first
_MOST_DIGITS = 15  # all that a float holds
_COEFFICIENT_DIGITS = 3
_MOST_TERMS_WRITTEN = 40


def view_of(outcome: Outcome) -> "View":
    search = outcome.request.search
    view = View
    if isinstance(search, Grid):
        view = GridView
    elif search.shapes(outcome.scores.chosen):
        view = SizesView
    elif isinstance(search, Subsets):
        view = SubsetsView
    return view(outcome, search, outcome.scores)


@dataclass(frozen=True)
class View:
    """The table, the summary and the plot of listed models."""

    outcome: Outcome
    search: Any
    scores: Scores

    title: ClassVar[str] = "Model comparison"
    formula_heading: ClassVar[str] = "Largest"  # of the formula with every term, where there is one

    def table(self) -> pd.DataFrame:
        table = pd.DataFrame(self.scores.table, self.scores.labels.copy())
        if PASSED_OVER in table:  # as 0 or 1, so that the table holds only numbers
            table[PASSED_OVER] = self.scores.is_passed_over.astype(int)
        return table

    def position(self, label: Any) -> int:
        """The position of the row of the table that the user names."""
        labels = self.scores.labels.tolist()
        if label not in labels:
            raise ValueError(
                f"{brief(label)} is not a row of the table, which has {listing(map(repr, labels))}."
            )
        return int(labels.index(label))

    def preferred(self) -> dict[str, int]:
        """The position that each criterion with a value prefers."""
        table = self.scores.table
        positions = {name: preferred(table, name) for name in CRITERIA if name in table}
        positions[self.scores.criterion] = self.scores.winner
        return {name: position for name, position in positions.items() if position != NO_WINNER}

    def notes(self) -> list[str]:
        return list(
            write_notes(self.outcome, self._names(), self.preferred(), [*self._own_notes()])
        )

    def summary(
        self,
        reference: Callable[[], Reference],
        notes: list[str],
        coefficients: Mapping[str, pd.DataFrame],
        columns: Any = None,
        digits: Any = None,
        title: Any = None,
        most_rows: int = MOST_ROWS,
    ) -> Summary:
        """`reference` is called only if there are tests to show, since it takes a fit."""
        if digits is not None:
            digits = whole_number(digits, "digits", 1, _MOST_DIGITS)
        if title is None:
            title = self.title
        shown = sorted(self._shown(most_rows))
        if len(shown) < len(self.scores.models):
            notes = [*notes, f"{self._describe_cut(len(shown))}; table has all."]

        heading, labels = self._row_labels()
        cells = [[heading, *(labels[position] for position in shown)]]  # by column
        for name, estimates in coefficients.items():
            cells.append([name, *_estimate_cells(estimates.iloc[shown], digits)])
        if columns is None:
            names = self._columns_that_fit(cells, shown, digits)
        else:
            names = self._checked_columns(columns, "columns")
        cells += [self._column(name, shown, digits) for name in names]
        header, *rows = (list(row) for row in zip(*cells, strict=True))

        legend = self._legend(names)
        if coefficients:
            legend.insert(0, ("( )", self._describe_errors()))
        facts = [*self._facts(), *self._sample_facts()]
        summary = Summary(
            str(title), facts, header, rows, legend, notes, background=[self.formula_heading]
        )
        return self._with_tests(summary, reference, digits)

    def plot(self, criteria: Any, ax: Any) -> Any:
        if criteria is None:
            criteria = self._default_criteria()
        names = self._checked_columns(criteria, "criteria")
        plot = CriterionPlot(self.table(), names, self.scores.criterion, self.preferred())
        return self._draw(plot, ax)

    # What differs by the kind of search

    def _facts(self) -> Pairs:
        return [("Chosen", f"{self._names()[self.scores.winner]}, {self._rule()}")]

    def _own_notes(self) -> Iterator[str]:
        return iter(())

    def _row_labels(self) -> tuple[str, list[str]]:
        """A heading, and a label for each candidate."""
        return ", ".join(self.scores.labels.names), label_texts(self.scores.labels)

    def _shown(self, most: int) -> list[int]:
        """The positions of the candidates to show, best first. Each criterion's choice is there."""
        scores = self.scores
        losses = QUANTITIES[scores.criterion].loss(scores.table[scores.criterion])
        ranked = list(dict.fromkeys([scores.winner, *np.argsort(losses, kind="stable").tolist()]))
        kept = set(list(dict.fromkeys([*self.preferred().values(), *ranked]))[:most])
        return [position for position in ranked if position in kept]

    def _describe_cut(self, n_shown: int) -> str:
        return (
            f"{n_shown} of the {len(self.scores.models):,} candidates are shown, the best by "
            f"{self.scores.criterion}"
        )

    def _with_tests(
        self, summary: Summary, reference: Callable[[], Reference], digits: int | None
    ) -> Summary:
        return summary

    def _default_criteria(self) -> list[str]:
        return [self.scores.criterion]

    def _draw(self, plot: CriterionPlot, ax: Any) -> Any:
        return plot.dots(self._row_labels()[1], self._shown(MOST_DOTS), ax)

    # The parts of every summary

    def _names(self) -> list[str]:
        return list(self.search.names(self.scores.labels, self.scores.models, self.scores.winner))

    def _rule(self) -> str:
        if self.outcome.request.options.rule == "min":
            return f"by {self.scores.criterion}"
        return f"by {self.scores.criterion} and the one-standard-error rule"

    def _sample_facts(self) -> Iterator[tuple[str, str]]:
        outcome = self.outcome
        scores = self.scores
        dataset = outcome.request.dataset
        options = outcome.request.options
        rows = f"{outcome.nobs:,}"
        if "weights" in dataset.roles:
            rows += ", weighted"
        if outcome.n_groups:
            rows += f", in {outcome.n_groups:,} groups"
        if len(dataset) > outcome.nobs:
            rows += f", after {len(dataset) - outcome.nobs:,} dropped"
        yield "Rows", rows

        if options.family is not None and len(scores.comparable) == len(scores.models):
            yield "Family", Family.of(options.family).name
        for role in ("exposure", "offset"):
            if role in dataset.roles:
                yield role.capitalize(), str(dataset.roles[role])
        if options.absorbed:
            yield "Absorbed", ", ".join(":".join(term) for term in options.absorbed)
        if scores.errors == "ar1":
            rho = scores.table["rho"][scores.winner]
            yield "Errors", f"AR(1), with rho = {rho:.3f} in the chosen model"
        if options.sigma2 == "largest":
            yield "Noise", "the largest model's variance"
        elif options.sigma2 is not None:
            yield "Noise", f"known variance {options.sigma2:g}"
        if options.dk_params:
            yield "Counting", f"aic and bic add {options.dk_params} to n_params"

    def _checked_columns(self, wanted: Any, argument: str) -> list[str]:
        if isinstance(wanted, str):
            wanted = [wanted]
        quantities = [name for name in self.scores.table if name in QUANTITIES]
        names = [one_of(name, "column", quantities) for name in wanted]
        if not names:
            raise ValueError(f"{argument} is empty. Name at least one column of the table.")
        return list(dict.fromkeys(names))

    def _columns_that_fit(
        self, taken: list[list[str]], shown: list[int], digits: int | None
    ) -> list[str]:
        """The usual columns that have room beside those `taken`, and always the criterion."""
        table = self.scores.table
        criterion = self.scores.criterion
        usual = dict.fromkeys([*_LEADING, criterion, "std_error", *_USUAL_CRITERIA])
        names = [name for name in usual if name in table and not np.isnan(table[name]).all()]
        widths = {name: column_width(self._column(name, shown, digits)) for name in names}
        labels, *estimates = taken
        room = WIDTH - min(max(map(len, labels)), LABEL_WIDTH) - sum(map(column_width, estimates))
        for name in names[::-1]:
            if name != criterion and sum(widths[shown_name] for shown_name in names) > room:
                names.remove(name)

        def place(name: str) -> tuple[bool, bool]:
            is_later = name not in _LEADING
            return is_later, is_later and QUANTITIES[name].scale != "error"

        return sorted((name for name in QUANTITIES if name in names), key=place)

    def _column(self, name: str, shown: list[int], digits: int | None) -> list[str]:
        """A column's heading and cells, with a mark on the candidate that it prefers."""
        cells = _quantity_cells(name, np.asarray(self.scores.table[name])[shown], digits)
        position = self.preferred().get(name)
        if position in shown:
            cells[shown.index(position)] += MARK
        return [name, *cells]

    def _legend(self, names: list[str]) -> Pairs:
        loss = "deviance" if "deviance" in self.scores.table else "squared error"
        legend = []
        if self.preferred().keys() & set(names):
            meaning = "the candidate that this criterion prefers; lower is better"
            for name in names:
                if QUANTITIES[name].maximised:
                    meaning += f", except for {name}"
            legend.append((MARK, meaning))
        for name in names:
            meaning = QUANTITIES[name].meaning.format(loss=loss)
            if name == "mse" and self.scores.errors == "ar1":
                meaning = "mean squared innovation"
            legend.append((name, meaning))
        return legend

    def _describe_errors(self) -> str:
        covariance = self.outcome.covariance
        is_fits = self.search.reader.own_fit(0) is not None and not covariance.is_named
        kind = "each fit's own" if is_fits else covariance.description
        return f"standard errors, which ignore the search: {kind}"


def _quantity_cells(name: str, values: Floats, digits: int | None) -> list[str]:
    if name == "n_params":
        return [str(value) for value in values]
    if digits:
        return formatted(values, digits, alike=False)
    if name == "rho":
        return [f"{value:.3f}" for value in values]
    if QUANTITIES[name].scale in ("likelihood", "count"):
        return [_with_decimals(value) for value in values]
    return formatted(values)


def _with_decimals(value: float) -> str:
    """A criterion with decimals where there is room, since its differences matter at any size."""
    if abs(value) < 1e5:
        return f"{value:.2f}"
    if abs(value) < 1e9:
        return f"{value:.1f}"
    return significant(value, 5)


def _estimate_cells(estimates: pd.DataFrame, digits: int | None) -> list[str]:
    """Each estimate with its error in brackets; blank where a model has none."""
    digits = digits or _COEFFICIENT_DIGITS
    cells = []
    for coef, std_err in zip(estimates.coef, estimates.std_err, strict=True):
        if np.isnan(coef):
            cells.append("")
        else:
            cells.append(f"{significant(coef, digits)} ({significant(std_err, digits)})")
    return cells


class GridView(View):
    """Of the sizes that the placeholders of one formula can have."""

    title = "Degree selection"

    def _facts(self) -> Pairs:
        return [("Formula", self.search.template.formula), *super()._facts()]

    def _own_notes(self) -> Iterator[str]:
        scores = self.scores
        if "mse" in scores.table and scores.table["mse"][scores.winner] == 0:
            return  # nothing is better than an exact fit
        grid = points(self.search.placeholders, scores.labels)
        if scores.is_passed_over.any():
            losses = QUANTITIES[scores.criterion].loss(scores.table[scores.criterion])
            if np.nanmin(losses[scores.is_passed_over], initial=np.inf) < losses[scores.winner]:
                yield (
                    f"{scores.criterion} prefers a degree that is wild on these x, and was passed "
                    "over. Try ns in place of poly."
                )
        for name, value in grid[scores.winner].items():
            is_at_top = grid[0][name] < value == grid[-1][name]
            if is_at_top and may_grow(self.outcome, self.search.varying(scores.chosen)):
                yield Note(
                    f"The chosen {name} = {value} is at the top of the range tried, so a larger "
                    "one may be better.",
                    Kind.TOP_OF_RANGE,
                )

    def _row_labels(self) -> tuple[str, list[str]]:
        heading, labels = super()._row_labels()
        for position in np.flatnonzero(self.scores.is_passed_over):
            labels[position] = f"[{labels[position]}]"
        return heading, labels

    def _legend(self, names: list[str]) -> Pairs:
        legend = super()._legend(names)
        if self.scores.is_passed_over.any():
            legend.insert(1, ("[ ]", "passed over: its predictions are wild at some x in range"))
        return legend

    def _default_criteria(self) -> list[str]:
        """Along one size there is room for others on the same scale."""
        scores = self.scores
        if scores.labels.nlevels > 1 or "std_error" in scores.table:
            return [scores.criterion]
        companions = {"error": ["mse", "cp", "loocv"], "likelihood": ["aic", "bic"]}
        others = companions.get(QUANTITIES[scores.criterion].scale, [])
        if scores.criterion == "group_cv":
            others = ["mse"]  # cp and loocv ignore the groups
        return [scores.criterion, *(name for name in others if name in scores.table)]

    def _draw(self, plot: CriterionPlot, ax: Any) -> Any:
        if self.scores.labels.nlevels == 1:
            return plot.lines(ax)
        if self.scores.labels.nlevels == 2:
            return plot.heat_maps(ax)
        return super()._draw(plot, ax)


class SubsetsView(View):
    """Of the best subsets of some terms, or of the path of a greedy search."""

    title = "Term selection"

    def position(self, label: Any) -> int:
        if isinstance(label, str) or self.search.n_best is not None:
            return super().position(label)
        sizes = [self.search.terms.n_beyond_keep(model) for model in self.scores.models]
        if label not in sizes:
            raise ValueError(
                f"No row of the table has {brief(label)} terms beyond keep; they have "
                f"{listing(sizes, 20)}."
            )
        return sizes.index(label)

    def preferred(self) -> dict[str, int]:
        """The other criteria's choices may be models that the table lacks."""
        return {self.scores.criterion: self.scores.winner}

    def _facts(self) -> Pairs:
        whole = self.search.terms.whole
        largest = whole.formula
        if len(whole.term_names) > _MOST_TERMS_WRITTEN:
            first = whole.term_names[:10]
            n_more = len(whole.term_names) - len(first)
            largest = f"{whole.response} ~ {' + '.join(first)} and {n_more:,} more terms"
        facts = [(self.formula_heading, largest)]
        kept = self.search.terms.kept_names
        if kept:
            facts.append(("Kept", ", ".join(kept)))
        return [*facts, ("Search", self._describe_search()), ("Chosen", self.scores.chosen.formula)]

    def _describe_search(self) -> str:
        search = self.search
        text = f"{self.scores.method}, {self._rule()}"
        if search.max_terms is not None:
            text += f", with max_terms={search.max_terms}"
        if search.is_greedy:
            return f"{text}; it is greedy, and may miss the best model"
        if self.scores.method == "local":
            return f"{text}; no change of one term improves the choice"
        if search.n_best is None:
            return f"{text}; the table has the best model of each size"
        return text

    def _row_labels(self) -> tuple[str, list[str]]:
        models = self.scores.models
        if self.search.is_greedy:
            steps = [difference(after, before) for before, after in pairwise(models)]
            return "step", ["start", *steps]
        return "model", [short_label(model, self.scores.chosen) for model in models]

    def _shown(self, most: int) -> list[int]:
        """A path keeps its first steps, which gain most, and the chosen one."""
        if not self.search.is_greedy:
            return super()._shown(most)
        steps = range(len(self.scores.models))
        return sorted(list(dict.fromkeys([self.scores.winner, *steps]))[:most])

    def _describe_cut(self, n_shown: int) -> str:
        if not self.search.is_greedy:
            return super()._describe_cut(n_shown)
        return (
            f"{n_shown} of the {len(self.scores.models):,} models on the path are shown, the first "
            "ones and the chosen one"
        )

    def _legend(self, names: list[str]) -> Pairs:
        legend = super()._legend(names)
        if self.search.is_greedy:
            return legend
        return [
            ("+ -", "the terms that a model adds to the chosen one, and drops from it"),
            *legend,
        ]

    def _with_tests(
        self, summary: Summary, reference: Callable[[], Reference], digits: int | None
    ) -> Summary:
        chosen = self.scores.chosen.term_names
        if not chosen:
            return summary
        tests, notes = self._tests(reference)
        summary = replace(summary, notes=[*summary.notes, *notes])
        rows = [[term, *_test_cells(tests, term, digits)] for term in tests.index if term in chosen]
        if not rows:
            return summary
        table = [["chosen term", *_TEST_HEADINGS], *rows]
        return replace(summary, further=[table], legend=[*summary.legend, *_TEST_LEGEND])

    def _tests(self, reference: Callable[[], Reference]) -> tuple[pd.DataFrame, list[str]]:
        """The tests by term and the notes on them; no tests where there is no reference."""
        try:
            fit = reference()
            tests = table_of_tests(fit)
        except ValueError as error:
            return pd.DataFrame(), [f"The chosen fit's p-values ignore the search. {error}"]
        return tests, [*fit.notes, *tests.attrs["notes"]]

    def _draw(self, plot: CriterionPlot, ax: Any) -> Any:
        shown = sorted(self._shown(MOST_DOTS))
        marks = pd.DataFrame([self._marks(position) for position in shown])
        marks = marks.reindex(columns=self.search.terms.whole.term_names)
        if marks.shape[1] > MOST_DOTS:
            marks = marks.dropna(axis=1, how="all")
        title = "Terms along the path" if self.search.is_greedy else "Terms of the best models"
        return plot.terms_and_dots(self._row_labels()[1], shown, marks, title, ax)

    def _marks(self, position: int) -> dict[str, str]:
        """For each term of a candidate, the text in its square."""
        return dict.fromkeys(self.scores.models[position].term_names, "")


class SizesView(SubsetsView):
    """Of a search over terms and their sizes, which is read by variable."""

    formula_heading = "Offered"

    def _own_notes(self) -> Iterator[str]:
        terms = self.search.terms
        at_top = []
        for term in self.scores.chosen.terms:
            written = terms.written(term)
            if written in terms.sizes:
                *smaller, largest = terms.sizes[written].terms.values()
                if smaller and term == largest and may_grow(self.outcome, term):
                    at_top.append(":".join(term))
        if at_top:
            yield Note(
                f"The size is at the top of the range tried in {listing(at_top)}, so a larger one "
                "may be better. degrees= offers more.",
                Kind.TOP_OF_RANGE,
            )

    def _with_tests(
        self, summary: Summary, reference: Callable[[], Reference], digits: int | None
    ) -> Summary:
        """The table by term comes first. Of very many terms, it lists only those that are in."""
        tests, notes = self._tests(reference)
        shapes = self.search.shapes(self.scores.chosen)
        sizes = self.search.terms.sizes_in(self.scores.chosen)
        if len(shapes) > MOST_ROWS:
            n_out = sum(shape == "out" for shape in shapes.values())
            notes = [*notes, f"The {n_out:,} terms that are not listed are out."]
            shapes = {term: shape for term, shape in shapes.items() if shape != "out"}
        if not shapes:
            return replace(summary, notes=[*summary.notes, *notes])

        header = ["term", "shape", "size"]
        legend = [("size", "the value chosen for the placeholder")]
        if len(tests):
            header += _TEST_HEADINGS
            legend += _TEST_LEGEND
        sized = self.search.terms.sized_names
        rows = []
        for term, shape in shapes.items():
            row = [term, shape, ""]
            if term in sized:
                row[-1] = str(sizes[term])
            if len(tests):
                row += _test_cells(tests, term, digits)
            rows.append(row)
        return replace(
            summary,
            header=header,
            rows=rows,
            further=[[summary.header, *summary.rows]],
            legend=[*legend, *summary.legend],
            notes=[*summary.notes, *notes],
        )

    def _marks(self, position: int) -> dict[str, str]:
        """The square of a term with a placeholder has its size."""
        terms = self.search.terms
        sized = terms.sized_names
        marks = {}
        for term, size in terms.sizes_in(self.scores.models[position]).items():
            if size and term in sized:
                marks[term] = str(size)
            elif size:
                marks[term] = ""
        return marks


_TEST_HEADINGS = ["F", "df", "p-value"]
_TEST_LEGEND = [
    ("F", "the term's test in the reference model; for a curve, that of its strongest shape"),
    ("df", "the degrees of freedom of F"),
    (
        "p-value",
        "from term_tests; unlike those of the chosen fit, they allow for all the terms searched",
    ),
]


def _test_cells(tests: pd.DataFrame, term: str, digits: int | None) -> list[str]:
    if term not in tests.index or np.isnan(tests.statistic[term]):  # absorbed, or repeated
        return [""] * len(_TEST_HEADINGS)
    test = tests.loc[term]
    statistic = significant(test.statistic, digits or _COEFFICIENT_DIGITS)
    return [statistic, f"{round(test.df_num, 1):g}, {test.df_denom:.0f}", p_value(test.pvalue)]
