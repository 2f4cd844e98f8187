"""One report, rendered as text, HTML or LaTeX."""

import html
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from .escaping import latex, one_line

WIDTH = 80
MARK = "*"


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

    def as_text(self) -> str:
        """Plain text, 80 columns wide."""
        table, key = self._narrow_table()
        cells = [[row[0], *(cell if cell.endswith(MARK) else cell + " " for cell in row[1:])] for row in table]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        gap = " " * max(1, min(4, (WIDTH - sum(widths)) // (len(widths) - 1)))
        lines = [gap.join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in cells]
        parts = [self.title.center(WIDTH).rstrip(), "=" * WIDTH, *_aligned([(f"{k}:", v) for k, v in self.facts])]
        parts += ["=" * WIDTH, lines[0], "-" * WIDTH, *lines[1:], "=" * WIDTH]
        for block in (_aligned(key), _aligned(self.legend), _aligned([("-", note) for note in self.notes], "Notes:")):
            parts += [*block, ""] if block else []
        return "\n".join(parts).rstrip()

    def as_html(self) -> str:
        """An HTML fragment."""

        def row(cells: list[str], tag: str = "td") -> str:
            numbers = (f"<b>{html.escape(c)}</b>" if c.endswith(MARK) else f"{html.escape(c)}&ensp;" for c in cells[1:])
            rest = "".join(
                f'<{tag} style="text-align:right;white-space:nowrap;padding-left:.8em">{cell}</{tag}>'
                for cell in numbers
            )
            return f'<tr><th style="text-align:left">{html.escape(cells[0])}</th>{rest}</tr>'

        def pairs(items: list[tuple[str, str]]) -> str:
            left = 'style="text-align:left;vertical-align:top;padding-right:.8em"'
            return "".join(
                f"<tr><th {left}>{html.escape(k)}</th><td {left}>{html.escape(v)}</td></tr>" for k, v in items
            )

        parts = [
            '<div class="tex2jax_ignore mathjax_ignore">',
            f'<table class="simpletable"><caption>{html.escape(self.title)}</caption>{pairs(self.facts)}</table>',
            f'<table class="simpletable"><thead>{row(self.header, "th")}</thead>',
            f"<tbody>{''.join(map(row, self.rows))}</tbody></table>",
            f'<table class="simpletable">{pairs(self.legend)}</table>',
            f"<ul>{''.join(f'<li>{html.escape(note)}</li>' for note in self.notes)}</ul>" if self.notes else "",
            "</div>",
        ]
        return "\n".join(part for part in parts if part)

    def as_latex(self) -> str:
        """A LaTeX fragment that needs no packages."""

        def row(cells: list[str]) -> str:
            numbers = [latex(cell.rstrip(MARK)) + (r"\rlap{*}" if cell.endswith(MARK) else "") for cell in cells[1:]]
            return " & ".join([latex(cells[0]), *(f"$-${n[1:]}" if n.startswith("-") else n for n in numbers)]) + r" \\"

        def lines(items: list[tuple[str, str]]) -> list[str]:
            return [rf"\noindent\hangindent=1em\textbf{{{latex(name)}}}\quad {latex(text)}\par" for name, text in items]

        table, key = self._narrow_table()
        parts = [
            r"\begin{center}",
            rf"\textbf{{{latex(self.title)}}}",
            r"\end{center}",
            r"\begingroup\small\raggedright",
        ]
        parts += [*lines(self.facts), r"\begin{center}\footnotesize"]
        parts += [r"\setlength{\tabcolsep}{4pt}\renewcommand{\arraystretch}{1.15}"]
        parts += [rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}", r"\hline", row(table[0]), r"\hline"]
        parts += [*map(row, table[1:]), r"\hline", r"\end{tabular}", r"\end{center}", r"\footnotesize"]
        parts += [*lines(key + self.legend + [("Note", note) for note in self.notes]), r"\endgroup"]
        return "\n".join(parts)

    def _narrow_table(self) -> tuple[list[list[str]], list[tuple[str, str]]]:
        """The table; where its labels do not fit they are numbered, and come back as a key."""
        table = [[one_line(row[0]), *row[1:]] for row in (self.header, *self.rows)]
        labels, *numbers = zip(*table, strict=True)
        if max(map(len, labels)) + sum(map(column_width, numbers)) <= WIDTH:
            return table, []
        key = [(f"({number})", row[0]) for number, row in enumerate(table[1:], start=1)]
        return [["", *self.header[1:]], *([name, *row[1:]] for (name, _), row in zip(key, self.rows, strict=True))], key

    def __str__(self) -> str:
        return self.as_text()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return self.as_html()


def column_width(cells: Sequence[str]) -> int:
    """Of a column of numbers in text, with its gap and its mark."""
    return 2 + max(len(cell.rstrip(MARK)) for cell in cells)


def _aligned(items: list[tuple[str, str]], heading: str | None = None) -> list[str]:
    indent = 1 + max((len(name) for name, _ in items), default=0)
    lines = [heading] if heading and items else []
    for name, text in items:
        lines += textwrap.TextWrapper(WIDTH, name.ljust(indent), " " * indent, break_on_hyphens=False).wrap(
            one_line(text)
        )
    return lines
