"""Summaries as text, HTML and LaTeX, and the formatting of their figures."""

import html
import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..linalg.arrays import Floats

Cells = list[list[str]]  # a table by rows, with the header first and a label first in each row

MARK = "<"  # ends a cell that is singled out, and points at it; a star would read as significance
MOST_ROWS = 40  # of a table, so that it fits a page
WIDTH = 80
LABEL_WIDTH = 26  # the least that long labels are wrapped to
_SCREEN_LINES = 26  # which a printed result fills with tables after its first
SCREEN_ROWS = 16  # of the first
_WIDEST_GAP = 4  # between columns of text
_LATEX_WIDTH = 76  # in characters of \footnotesize, across an article's page
_LATEX_LINES = 44  # down that page


@dataclass(frozen=True, repr=False)
class Summary:
    """A report with the methods of a statsmodels summary.

    Printing it shows it, and so does ending a notebook cell with it.

    Examples
    --------
    >>> import sm_infocrit as ic
    >>> summary = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve()).summary()
    >>> summary.as_latex().splitlines()[0]
    '\\\\begin{center}'
    """

    # Pickles hold these fields by name, so a new one needs a default.
    title: str
    facts: list[tuple[str, str]]
    header: list[str]
    rows: list[list[str]]  # a label, then figures, which may end in MARK
    legend: list[tuple[str, str]]  # what a sign or a heading means
    notes: list[str]
    further: Sequence[Cells] = ()  # more tables
    background: Sequence[str] = ()  # the names of the facts that printing a result leaves out

    def as_text(self) -> str:
        """Plain text, 80 columns wide."""
        rule = "=" * WIDTH
        lines = [line.center(WIDTH).rstrip() for line in lines_of(one_line(self.title), WIDTH)]
        lines.append(rule)
        lines += _text_pairs([(f"{name}:", text) for name, text in self.facts])
        for table in self._tables():
            for part, label_width in _split_to_fit(table, WIDTH):
                lines.append(rule)
                lines += _text_table(part, label_width)
        lines.append(rule)
        lines += _text_pairs(self.legend)
        if self.notes:
            lines += ["Notes:", *_text_pairs([("-", note) for note in self.notes])]
        return "\n".join(lines).rstrip()

    def as_html(self) -> str:
        """An HTML fragment."""
        caption = f"<caption>{html.escape(self.title)}</caption>"
        parts = ['<div class="tex2jax_ignore mathjax_ignore">']  # a $ in a name is not mathematics
        parts.append(_html_table(caption + _html_pairs(self.facts)))
        for header, *rows in self._tables():
            head = _html_row(header, "th")
            body = "".join(_html_row(row, "td") for row in rows)
            parts.append(_html_table(f"<thead>{head}</thead><tbody>{body}</tbody>"))
        parts.append(_html_table(_html_pairs(_in_bold(self.legend))))
        if self.notes:
            items = "".join(f"<li>{html.escape(note)}</li>" for note in self.notes)
            parts.append(f"<ul>{items}</ul>")
        parts.append("</div>")
        return "\n".join(parts)

    def as_latex(self) -> str:
        """A LaTeX fragment that needs no packages.

        It leaves out the glossary of headings, and explains only signs.
        """
        lines = [r"\begin{center}", rf"\textbf{{{latex(self.title)}}}", r"\end{center}"]
        lines.append(r"\begingroup\small\raggedright")
        lines += _latex_pairs(self.facts)
        for table in self._tables():
            for part, label_width in _split_to_fit(table, _LATEX_WIDTH):
                lines += _latex_table(part, label_width)
        lines.append(r"\footnotesize")
        lines += _latex_pairs(_in_bold(self._signs()) + [("Note", note) for note in self.notes])
        lines.append(r"\endgroup")
        return "\n".join(lines)

    def _signs(self) -> list[tuple[str, str]]:
        return [(name, text) for name, text in self.legend if not re.search(r"\w", name)]

    def _for_screen(self) -> "Summary":
        """The summary without its glossary and background, and with what fits of its tables."""
        is_marked = [any(cell.endswith(MARK) for cell in row[1:]) for row in self.rows]
        shown = sorted(np.argsort(np.logical_not(is_marked), kind="stable")[:SCREEN_ROWS])
        rows = [self.rows[position] for position in shown]
        facts = [(name, text) for name, text in self.facts if name not in self.background]
        short = replace(self, facts=facts, rows=rows, legend=self._signs())
        while short.further and short.as_text().count("\n") >= _SCREEN_LINES:
            short = replace(short, further=short.further[:-1])
        if short._tables() == self._tables():
            return short
        cells = [cell for table in short._tables() for row in table for cell in row]
        used = {cell[-1:] for cell in cells} | {cell.partition(" ")[0] for cell in cells}
        signs = [(name, text) for name, text in short.legend if used.intersection(name.split())]
        return replace(short, legend=[*signs, ("...", "summary() has more")])

    def _tables(self) -> list[Cells]:
        return [[self.header, *self.rows], *self.further]

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


class Report:
    """A result that shows a short summary when it is printed or ends a notebook cell."""

    def summary(self) -> Summary:
        raise NotImplementedError

    def _to_print(self) -> Summary:
        return self.summary()

    def __repr__(self) -> str:
        return self._to_print()._for_screen().as_text()

    def _repr_html_(self) -> str:
        return self._to_print()._for_screen().as_html()


def _in_bold(legend: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """The legend of a table that has bold type in place of the mark."""
    return [("bold" if name == MARK else name, text) for name, text in legend]


# Figures and labels

_LARGEST_FIXED_EXPONENT = 7  # from a hundred million on, digits are hard to count
_SMALLEST_P_VALUE = 0.001


def significant(value: float, digits: int) -> str:
    """A number with some significant figures, and an exponent only if that is easier to read."""
    if np.isnan(value):
        return "n/a"
    if np.isinf(value) or value == 0:
        return f"{value:g}"
    mantissa, power = f"{value:.{digits - 1}e}".split("e")
    exponent = int(power)
    if not -4 <= exponent <= _LARGEST_FIXED_EXPONENT:  # Python's own "g" format also stops at -4
        return f"{mantissa}e{exponent}"
    rounded = float(f"{mantissa}e{power}")
    return f"{rounded:.{max(digits - 1 - exponent, 0)}f}"


def formatted(values: Floats, digits: int = 5, alike: bool = True) -> list[str]:
    """Numbers with some significant figures; if `alike`, with the decimals of the smallest."""
    is_ordinary = np.isfinite(values) & (values != 0)
    if not alike or not is_ordinary.any():
        return [significant(value, digits) for value in values]
    exponent = int(np.floor(np.log10(np.abs(values[is_ordinary]).min())))
    decimals = max(digits - 1 - exponent, 0)
    longest = digits + len("0.00")
    texts = []
    for value, ordinary in zip(values, is_ordinary, strict=True):
        fixed = f"{value:.{decimals}f}"
        if not ordinary:
            texts.append(significant(value, digits))
        elif len(fixed) <= longest and exponent <= _LARGEST_FIXED_EXPONENT:
            texts.append(fixed)
        else:
            mantissa, power = f"{value:.{digits - 1}e}".split("e")
            texts.append(f"{mantissa}e{int(power)}")
    return texts


def p_value(value: float) -> str:
    if np.isnan(value):
        return "n/a"
    if value < _SMALLEST_P_VALUE:
        return f"<{_SMALLEST_P_VALUE}"
    return f"{value:.3f}"


def label_texts(index: pd.Index) -> list[str]:
    if index.nlevels > 1:
        return [", ".join(map(str, label)) for label in index]
    return [str(label) for label in index]


def one_line(text: object) -> str:
    """The text with single spaces for line breaks and other characters that do not print."""
    characters = list(str(text))
    for position, character in enumerate(characters):
        if not character.isprintable():
            characters[position] = " "
    return " ".join("".join(characters).split())


def lines_of(text: str, width: int) -> list[str]:
    """Wrapped, with the sign of a term and its size kept beside it."""
    joined = re.sub(r"(^| )([+-]) ", "\\1\\2\N{NO-BREAK SPACE}", text)
    joined = re.sub(r", (\w+\))", ",\N{NO-BREAK SPACE}\\1", joined)
    lines = textwrap.wrap(joined, width, break_on_hyphens=False) or [""]
    return [line.replace("\N{NO-BREAK SPACE}", " ") for line in lines]


# Fitting a table to the page


def column_width(cells: Sequence[str]) -> int:
    """The characters that a column of figures takes, with a gap before it and a mark after."""
    return 2 + max(len(cell.rstrip(MARK)) for cell in cells)


def _split_to_fit(table: Cells, page_width: int) -> Iterator[tuple[Cells, int]]:
    """Parts of a table that each repeat its labels, with the width left for those."""
    labels = [one_line(row[0]) for row in table]
    columns = list(zip(*(row[1:] for row in table), strict=True))
    longest = max(map(len, labels))
    reserved = min(longest, LABEL_WIDTH - (WIDTH - page_width))
    while columns:
        taken = [columns.pop(0)]
        room = page_width - column_width(taken[0])
        while columns and room - column_width(columns[0]) >= reserved:
            room -= column_width(columns[0])
            taken.append(columns.pop(0))
        part = [list(row) for row in zip(labels, *taken, strict=True)]
        yield part, min(longest, max(room, reserved))


def _label_lines(label: str, width: int) -> list[str]:
    if len(label) <= width:
        return [label]
    return lines_of(label, width - 2)  # the later lines are indented


# Text


def _text_table(table: Cells, label_width: int) -> list[str]:
    columns = list(zip(*table, strict=True))[1:]
    widths = [column_width(column) - 1 for column in columns]  # without the gap
    spare = WIDTH - label_width - sum(widths)
    gap = " " * int(np.clip(spare // len(widths), 1, _WIDEST_GAP))
    lines = []
    for number, (label, *cells) in enumerate(table):
        first, *rest = _label_lines(label, label_width)
        line = first.ljust(label_width)
        for cell, width in zip(cells, widths, strict=True):
            if not cell.endswith(MARK):
                cell += " "  # so that the digits line up with those of a marked cell
            line += gap + cell.rjust(width)
        lines.append(line.rstrip())
        lines += [f"  {more}" for more in rest]
        if number == 0:
            lines.append("-" * WIDTH)
    return lines


def _text_pairs(pairs: list[tuple[str, str]]) -> list[str]:
    indent = 1 + max((len(name) for name, _ in pairs), default=0)
    lines = []
    for name, text in pairs:
        first, *rest = lines_of(one_line(text), WIDTH - indent)
        lines.append(name.ljust(indent) + first)
        lines += [" " * indent + line for line in rest]
    return lines


# HTML


def _html_table(content: str) -> str:
    return f'<table class="simpletable">{content}</table>'


def _html_row(row: list[str], tag: str) -> str:
    style = 'style="text-align:right;white-space:nowrap;padding-left:.8em"'
    parts = [f'<th style="text-align:left">{html.escape(row[0])}</th>']
    for cell in row[1:]:
        content = html.escape(cell.removesuffix(MARK))
        if cell.endswith(MARK):
            content = f"<b>{content}</b>"
        parts.append(f"<{tag} {style}>{content}</{tag}>")
    return f"<tr>{''.join(parts)}</tr>"


def _html_pairs(pairs: list[tuple[str, str]]) -> str:
    style = 'style="text-align:left;vertical-align:top;padding-right:.8em"'
    return "".join(
        f"<tr><th {style}>{html.escape(name)}</th><td {style}>{html.escape(text)}</td></tr>"
        for name, text in pairs
    )


# LaTeX


def _latex_escapes() -> dict[int, str]:
    escapes = {
        "\\": r"\textbackslash{}",
        "~": r"$\sim$",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": r"\textasciigrave{}",
        "\N{LESS-THAN OR EQUAL TO}": r"$\leq$",
        "\N{GREATER-THAN OR EQUAL TO}": r"$\geq$",
        "\N{MINUS SIGN}": "$-$",
    }
    for character in "&%$#_{}":
        escapes[character] = "\\" + character
    for character in "[]*":  # each has a meaning after \\
        escapes[character] = "{" + character + "}"
    greek = {
        "SMALL": "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho "
        "sigma tau upsilon phi chi psi omega",
        "CAPITAL": "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega",
    }
    for case, names in greek.items():
        for name in names.split():
            in_unicode = name.upper().replace("LAMBDA", "LAMDA")
            escapes[unicodedata.lookup(f"GREEK {case} LETTER {in_unicode}")] = f"$\\{name}$"
    return {ord(character): escape for character, escape in escapes.items()}


_LATEX_ESCAPES = _latex_escapes()


def latex(text: str) -> str:
    """Text that LaTeX prints as it is."""
    return one_line(text).translate(_LATEX_ESCAPES).replace("--", "-{}-")


def _latex_table(table: Cells, label_width: int) -> list[str]:
    """A tabular for each page, since one cannot break across pages."""
    header, *rows = (_latex_row(row, label_width) for row in table)
    pages: list[list[str]] = [[]]
    for row in rows:
        if pages[-1] and len(pages[-1]) + len(row) > _LATEX_LINES:
            pages.append([])
        pages[-1] += row
    alignment = "l" + "r" * (len(table[0]) - 1)
    lines = []
    for page in pages:
        lines.append(r"\begin{center}\footnotesize")
        lines.append(r"\setlength{\tabcolsep}{4pt}\renewcommand{\arraystretch}{1.15}")
        lines.append(rf"\begin{{tabular}}{{{alignment}}}")
        lines += [r"\hline", *header, r"\hline", *page, r"\hline"]
        lines += [r"\end{tabular}", r"\end{center}"]
    return lines


def _latex_row(row: list[str], label_width: int) -> list[str]:
    first, *rest = _label_lines(row[0], label_width)
    cells = [_with_minus_signs(first)]
    for cell in row[1:]:
        cells.append(_with_minus_signs(cell.rstrip(MARK)))
        if cell.endswith(MARK):
            cells[-1] = rf"\textbf{{{cells[-1]}}}"
    lines = [" & ".join(cells), *(rf"\quad {_with_minus_signs(more)}" for more in rest)]
    return [rf"{line} \\" for line in lines]


def _with_minus_signs(text: str) -> str:
    return re.sub(r"^-|(?<= )-(?= )", "$-$", latex(text))


def _latex_pairs(pairs: list[tuple[str, str]]) -> list[str]:
    return [
        rf"\noindent\hangindent=1em\textbf{{{latex(name)}}}\quad {latex(text)}\par"
        for name, text in pairs
    ]
