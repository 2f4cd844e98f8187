"""Keeping users' text as text in LaTeX and matplotlib."""

import re
import textwrap
import unicodedata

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
