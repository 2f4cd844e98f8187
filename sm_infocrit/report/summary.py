"""Summaries as text, HTML and LaTeX, and the formatting of their figures."""

import html
import re
import textwrap
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pandas as pd

from ..criteria.table import QUANTITIES
from ..linalg.arrays import Floats

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: "{" + character + "}" for character in "[]*"},  # each has a meaning after \\
    "\\": r"\textbackslash{}",
    "~": r"$\sim$",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "\u2264": r"$\leq$",
    "\u2265": r"$\geq$",
    "\u2212": "$-$",
}
_SMALL_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma "
    "tau upsilon phi chi psi omega"
)
_CAPITAL_GREEK = "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
WIDTH = 80
LABEL_WIDTH = 26  # the least that long labels are wrapped to
MARK = "*"
_LATEX_WIDTH = 76
_LATEX_LINES = 44
MOST_ROWS = 40
_LEADING = ("n_params", "mse", "deviance", "rho")
_USUAL_CRITERIA = ("cp", "aic", "bic", "loocv", "group_cv", "rcp")  # the last give way first

_LATEX |= {
    unicodedata.lookup(
        f"GREEK {case} LETTER {name.upper().replace('LAMBDA', 'LAMDA')}"
    ): f"$\\{name}$"
    for case, names in (("SMALL", _SMALL_GREEK), ("CAPITAL", _CAPITAL_GREEK))
    for name in names.split()
}
_TRANSLATION = str.maketrans(_LATEX)


def one_line(text: object) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())


def lines_of(text: str, width: int) -> list[str]:
    """Wrapped, with the sign of a term kept beside it."""
    joined = re.sub(r"(^| )([+-]) ", "\\1\\2\N{NO-BREAK SPACE}", text)
    return [
        line.replace("\N{NO-BREAK SPACE}", " ")
        for line in textwrap.wrap(joined, width, break_on_hyphens=False)
    ] or [""]


def latex(text: str) -> str:
    return one_line(text).translate(_TRANSLATION).replace("--", "-{}-")


def plot_text(text: object) -> str:
    return one_line(text).replace("$", r"\$")


@dataclass(frozen=True, repr=False)
class Summary:
    """A report with the methods of a statsmodels summary. Printing it, or ending a notebook cell with it, shows it.

    Examples
    --------
    >>> import sm_infocrit as ic
    >>> summary = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve()).summary()
    >>> summary.as_latex().splitlines()[0]
    '\\\\begin{center}'
    """

    title: str
    facts: list[tuple[str, str]]
    header: list[str]
    rows: list[list[str]]  # a label, then numbers, which may end in MARK
    legend: list[tuple[str, str]]
    notes: list[str]
    further: Sequence[list[list[str]]] = ()  # more tables, each with its header first

    def as_text(self) -> str:
        """Plain text, 80 columns wide."""
        parts = [line.center(WIDTH).rstrip() for line in lines_of(one_line(self.title), WIDTH)]
        parts += ["=" * WIDTH, *_aligned([(f"{name}:", text) for name, text in self.facts])]
        for table, label_width in self._tables():
            cells = [
                [cell if cell.endswith(MARK) else cell + " " for cell in row[1:]] for row in table
            ]
            widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
            gap = " " * max(1, min(4, (WIDTH - label_width - sum(widths)) // len(widths)))
            for number, (row, numbers) in enumerate(zip(table, cells, strict=True)):
                first, *rest = (
                    [row[0]] if len(row[0]) <= label_width else lines_of(row[0], label_width - 2)
                )
                parts += ["=" * WIDTH] if number == 0 else ["-" * WIDTH] if number == 1 else []
                parts.append(
                    gap.join([first.ljust(label_width), *map(str.rjust, numbers, widths)]).rstrip()
                )
                parts += [f"  {line}" for line in rest]
        parts.append("=" * WIDTH)
        for block in (
            _aligned(self.legend),
            _aligned([("-", note) for note in self.notes], "Notes:"),
        ):
            parts += [*block, ""] if block else []
        return "\n".join(parts).rstrip()

    def as_html(self) -> str:
        """An HTML fragment."""

        def row(cells: list[str], tag: str = "td") -> str:
            numbers = (
                f"<b>{html.escape(c)}</b>" if c.endswith(MARK) else f"{html.escape(c)}&ensp;"
                for c in cells[1:]
            )
            rest = "".join(
                f'<{tag} style="text-align:right;white-space:nowrap;padding-left:.8em">{cell}</{tag}>'
                for cell in numbers
            )
            return f'<tr><th style="text-align:left">{html.escape(cells[0])}</th>{rest}</tr>'

        def pairs(items: list[tuple[str, str]]) -> str:
            left = 'style="text-align:left;vertical-align:top;padding-right:.8em"'
            return "".join(
                f"<tr><th {left}>{html.escape(k)}</th><td {left}>{html.escape(v)}</td></tr>"
                for k, v in items
            )

        parts = [
            '<div class="tex2jax_ignore mathjax_ignore">',
            f'<table class="simpletable"><caption>{html.escape(self.title)}</caption>{pairs(self.facts)}</table>',
            *(
                f'<table class="simpletable"><thead>{row(header, "th")}</thead>'
                f"<tbody>{''.join(map(row, rows))}</tbody></table>"
                for header, *rows in ([self.header, *self.rows], *self.further)
            ),
            f'<table class="simpletable">{pairs(self.legend)}</table>',
            f"<ul>{''.join(f'<li>{html.escape(note)}</li>' for note in self.notes)}</ul>"
            if self.notes
            else "",
            "</div>",
        ]
        return "\n".join(part for part in parts if part)

    def as_latex(self) -> str:
        """A LaTeX fragment that needs no packages."""

        def row(cells: list[str], width: int) -> str:
            numbers = [
                latex(cell.rstrip(MARK)) + (r"\rlap{*}" if cell.endswith(MARK) else "")
                for cell in cells[1:]
            ]
            first, *rest = [cells[0]] if len(cells[0]) <= width else lines_of(cells[0], width - 2)
            signed = [
                f"$-${text[1:]}" if text.startswith("-") else text
                for text in (latex(first), *numbers)
            ]
            return (
                " & ".join(signed).replace(" - ", " $-$ ")
                + r" \\"
                + "".join(rf" \quad {latex(line)} \\" for line in rest)
            )

        def lines(items: list[tuple[str, str]]) -> list[str]:
            return [
                rf"\noindent\hangindent=1em\textbf{{{latex(name)}}}\quad {latex(text)}\par"
                for name, text in items
            ]

        parts = [
            r"\begin{center}",
            rf"\textbf{{{latex(self.title)}}}",
            r"\end{center}",
            r"\begingroup\small\raggedright",
        ]
        parts += lines(self.facts)
        for (header, *rows), width in self._tables(_LATEX_WIDTH):
            for page in _pages([row(cells, width) for cells in rows]):
                parts += [
                    r"\begin{center}\footnotesize",
                    r"\setlength{\tabcolsep}{4pt}\renewcommand{\arraystretch}{1.15}",
                ]
                parts += [
                    rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
                    r"\hline",
                    row(header, width),
                    r"\hline",
                ]
                parts += [*page, r"\hline", r"\end{tabular}", r"\end{center}"]
        parts += [
            r"\footnotesize",
            *lines(self.legend + [("Note", note) for note in self.notes]),
            r"\endgroup",
        ]
        return "\n".join(parts)

    def _tables(self, room: int = WIDTH) -> Iterator[tuple[list[list[str]], int]]:
        """Each table in as many parts as the page needs, with the width of their labels."""
        for table in ([self.header, *self.rows], *self.further):
            labels, *columns = zip(*([one_line(row[0]), *row[1:]] for row in table), strict=True)
            longest = max(map(len, labels))
            while columns:
                ends = list(accumulate(map(column_width, columns)))
                count = max(
                    1, sum(end + min(longest, LABEL_WIDTH - WIDTH + room) <= room for end in ends)
                )
                yield (
                    list(map(list, zip(labels, *columns[:count], strict=True))),
                    min(longest, room - ends[count - 1]),
                )
                columns = columns[count:]

    def __str__(self) -> str:
        return self.as_text()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return self.as_html()


class Report:
    """Shows its summary when it is printed or ends a notebook cell."""

    def summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()


def _pages(rows: list[str]) -> Iterator[list[str]]:
    """A tabular cannot break across pages."""
    numbers = [
        (count - 1) // _LATEX_LINES for count in accumulate(row.count(r" \\") for row in rows)
    ]
    return (
        [row for row, own in zip(rows, numbers, strict=True) if own == page]
        for page in sorted(set(numbers))
    )


def column_width(cells: Sequence[str]) -> int:
    """Of a column of numbers in text, with its gap and its mark."""
    return 2 + max(len(cell.rstrip(MARK)) for cell in cells)


def _aligned(items: list[tuple[str, str]], heading: str | None = None) -> list[str]:
    indent = 1 + max((len(name) for name, _ in items), default=0)
    lines = [heading] if heading and items else []
    for name, text in items:
        lines += textwrap.TextWrapper(
            WIDTH, name.ljust(indent), " " * indent, break_on_hyphens=False
        ).wrap(one_line(text))
    return lines


def label_texts(index: pd.Index) -> list[str]:
    return [", ".join(map(str, label)) if index.nlevels > 1 else str(label) for label in index]


def significant(value: float, digits: int) -> str:
    return formatted(np.array([value]), digits)[0]


def meaning(name: str, table: pd.DataFrame) -> str:
    text = QUANTITIES[name].meaning
    if "deviance" in table:
        return text.replace("squared error", "deviance").replace("mse", "the mean deviance")
    return "mean squared innovation" if name == "mse" and "rho" in table else text


def p_value(value: float) -> str:
    return "n/a" if np.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"


def formatted(values: Floats, digits: int = 5, alike: bool = True) -> list[str]:
    """Numbers with `digits` significant figures; if `alike`, with the decimals that the smallest needs."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])

    def text(value: float) -> str:
        if not np.isfinite(value) or value == 0:
            return "n/a" if np.isnan(value) else f"{value:g}"
        mantissa, power = f"{value:.{digits - 1}e}".split("e")
        exponent = int(np.floor(np.log10(sizes.min()))) if alike else int(power)
        fixed = (
            f"{value if alike else float(f'{mantissa}e{power}'):.{max(digits - 1 - exponent, 0)}f}"
        )
        return (
            fixed
            if -4 + alike <= exponent <= 7 and len(fixed) <= digits + 6 - 2 * alike
            else f"{mantissa}e{int(power)}"
        )

    return [text(value) for value in values]


def _column(name: str, values: Floats, digits: int | None) -> list[str]:
    if name == "n_params":
        return [str(value) for value in values]
    if digits:
        return formatted(values, digits, alike=False)
    if name == "rho":
        return [f"{value:.3f}" for value in values]
    if QUANTITIES[name].scale in ("likelihood", "count"):
        return [
            f"{v:.{2 if abs(v) < 1e5 else 1}f}" if abs(v) < 1e9 else significant(v, 5)
            for v in values
        ]
    return formatted(values)


def selection_summary(
    title: str,
    facts: list[tuple[str, str]],
    heading: str,
    labels: Sequence[str],
    table: pd.DataFrame,
    criterion: str,
    preferred: Mapping[str, int],
    notes: list[str],
    wanted: list[str] | None,
    digits: int | None,
) -> Summary:
    """`preferred` gives the position that each criterion prefers."""
    shown = list(range(len(table)))
    if len(table) > MOST_ROWS:
        ranked = np.argsort(QUANTITIES[criterion].loss(table[criterion].to_numpy()), kind="stable")
        shown = sorted(list(dict.fromkeys([*preferred.values(), *ranked.tolist()]))[:MOST_ROWS])
        notes = [
            *notes,
            f"{MOST_ROWS} of the {len(table):,} candidates are shown, the best by {criterion}; table has all.",
        ]
    usual = [
        name
        for name in (*_LEADING, criterion, "std_error", *_USUAL_CRITERIA)
        if name in table and table[name].notna().any()
    ]
    names, columns = wanted or list(dict.fromkeys(usual)), {}
    for name in names:
        cells = _column(name, table[name].to_numpy()[shown], digits)
        columns[name] = [
            cell + MARK * (p == preferred.get(name)) for p, cell in zip(shown, cells, strict=True)
        ]
    if not wanted:
        reserved = min(
            max(map(len, [heading, *(labels[position] for position in shown)])), LABEL_WIDTH
        )
        while (
            names[-1] != criterion
            and reserved + sum(column_width([name, *columns[name]]) for name in names) > WIDTH
        ):
            names.pop()
        names.sort(
            key=lambda name: (
                name not in _LEADING,
                name not in _LEADING and QUANTITIES[name].scale != "error",
                list(QUANTITIES).index(name),
            )
        )
    rows = [
        [labels[position], *(columns[name][row] for name in names)]
        for row, position in enumerate(shown)
    ]
    maximised = [name for name in names if QUANTITIES[name].maximised]
    mark = "the candidate that this criterion prefers; lower is better" + "".join(
        f", except for {name}" for name in maximised
    )
    legend = [(MARK, mark)] * any(name in preferred for name in names) + [
        (name, meaning(name, table)) for name in names
    ]
    if heading == "change":
        legend.insert(
            0, (heading, "the terms that a model adds to (+) or drops from (-) the chosen one")
        )
    return Summary(title, facts, [heading, *names], rows, legend, notes)
