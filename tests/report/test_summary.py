import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import sm_infocrit as ic
from tests.reference import refit

HOSTILE = [
    "<script>alert(1)</script>",
    r"50%_&\input{x}$",
    "[a]*^~|#\n\u03b2 \u00e9",
    '`a\' "b"',
    "long " * 40,
]


@pytest.fixture
def summaries(panel):
    wide = panel.assign(y=panel.y * 1e9)
    selections = [
        ic.select_degree("y ~ poly(x, d)", panel, sigma2=0.3, dk_params=1),
        ic.select_degree(
            "y ~ poly(x, p) + poly(z, q)",
            wide,
            degrees={"p": range(9), "q": range(9)},
            groups="unit",
        ),
        ic.select_degree(
            "y ~ poly(x, d)",
            panel[:6].eval("y = y / 1e9"),
            degrees=range(6),
            criterion="rsquared_adj",
        ),
        ic.compare(
            {label: f"y ~ poly(x, {k})" for k, label in enumerate(HOSTILE)}, panel, weights="w"
        ),
        ic.select_terms("y ~ poly(x, 2) * g + z * w + unit", panel),
        ic.select_terms("y ~ poly(x, 2) * g + z * w + unit", panel, method="stepwise", keep=["z"]),
    ]
    assessments = [s.assess(n_draws=30, rng=0) for s in selections if s.criterion != "group_cv"]
    kept = ic.select_terms(
        "y ~ poly(x, 2) * g + z * w", wide, keep=["z"], groups="unit", rule="one_se"
    )
    others = [
        ic.select_degree("y ~ poly(x, d)", panel, absorb=["unit", "year"], groups="unit"),
        ic.select_degree(
            "y ~ poly(x, d)", panel, degrees=[1, 2], groups="unit", time="year", errors="ar1"
        ),
        ic.select_terms("I(y > 7) ~ x * g + z", panel, family="binomial", by_size=True),
        kept.slopes("z"),
        *(
            one
            for s in (kept, selections[3])
            for one in (s.cross_validate(3, rng=0), s.average("aic"))
        ),
    ]
    every_column = selections[0].summary(
        columns=list(selections[0].table), digits=9, title=HOSTILE[1]
    )
    specifications = selections[5].summary(coefficients=["z", "w", "g[T.b]", "g[T.c]", "Intercept"])
    usual = [one.summary() for one in selections + assessments + others]
    return [*usual, every_column, specifications]


def test_text_fits_80_columns(summaries):
    assert max(len(line) for summary in summaries for line in summary.as_text().splitlines()) == 80


def test_each_criterion_has_its_minimum_marked_and_explained(curve):
    selection = ic.select_degree("y ~ poly(x, d)", curve)
    lines = selection.summary().as_text().splitlines()
    header = next(line for line in lines if line.startswith("degree")).split()
    rows = [line.split() for line in lines if re.match(r"\d+ +\d", line)]
    marked = {
        name: int(row[0])
        for row in rows
        for name, cell in zip(header, row, strict=True)
        if cell.endswith("<")
    }
    assert marked == {
        name: selection.table[name].idxmin() for name in ("cp", "rcp", "loocv", "aic", "bic")
    }
    assert all(any(line.startswith(name + " ") for line in lines) for name in header[1:])
    assert float(rows[5][header.index("cp")][:-1]) == pytest.approx(selection.table.cp[6], rel=1e-4)


def test_labels_stay_text_in_html(summaries):
    class Reader(HTMLParser):
        def handle_data(self, data):
            texts.append(data)

        def handle_starttag(self, tag, attrs):
            assert tag != "script"

    texts = []
    Reader().feed(summaries[3].as_html())
    assert set(HOSTILE) <= set(texts)


def test_labels_stay_text_in_latex(summaries):
    assert r"50\%\_\&\textbackslash{}input\{x\}\$" in summaries[3].as_latex()


@pytest.mark.skipif(shutil.which("pdflatex") is None, reason="needs pdflatex")
def test_latex_compiles_within_the_page(summaries, tmp_path):
    body = "\n\\clearpage\n".join(summary.as_latex() for summary in summaries)
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}", "utf-8"
    )
    command = ["pdflatex", "-no-shell-escape", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert "Overfull" not in done.stdout


def test_columns_digits_and_title(curve):
    selection = ic.select_degree("y ~ poly(x, d)", curve, degrees=[1, 2])
    lines = (
        selection.summary(columns=["bic", "aic"], digits=4, title="Table 2").as_text().splitlines()
    )
    assert lines[0].strip() == "Table 2"
    assert next(line for line in lines if line.startswith("degree")).split() == [
        "degree",
        "bic",
        "aic",
    ]
    fit = refit("y ~ x", curve)
    assert next(line for line in lines if line.startswith("1 ")).split() == [
        "1",
        f"{fit.bic:.4g}",
        f"{fit.aic:.4g}",
    ]
    with pytest.raises(ValueError, match="aic"):
        selection.summary(columns=["aci"])


def test_models_are_shown_by_their_terms_or_their_change_whichever_is_shorter(panel):
    selection = ic.select_terms("y ~ x + z + w", panel, criterion="bic", by_size=True)
    assert selection.terms == ["x", "z"]
    assert [row[0] for row in selection.summary().rows] == ["no terms", "x", "chosen", "+ w"]
    assert selection.fit(1).model.formula == "y ~ x"


def test_printing_fits_a_screen_and_keeps_the_winner_and_the_notes(panel):
    panel.loc[0, "y"] = None
    degrees = {"p": range(9), "q": range(9)}
    selection = ic.select_degree("y ~ poly(x, p) + poly(z, q)", panel, degrees=degrees)
    printed = str(selection)
    assert len(printed.splitlines()) <= 30 < len(str(selection.summary()).splitlines())
    assert re.search(r"^{}, {} .*<".format(*selection.degree), printed, re.MULTILINE)
    assert "1 of 120 rows was dropped" in printed
    assert "16 of the 81 candidates are shown" in printed
    for shown in (printed, selection._repr_html_()):
        assert "Akaike" not in shown


def test_the_winner_is_bold_in_a_paper_and_has_no_star(curve):
    summary = ic.select_degree("y ~ poly(x, d)", curve).summary(columns="aic")
    cell = summary.rows[5][1].removesuffix("<").removeprefix("-")
    assert rf"\textbf{{$-${cell}}}" in summary.as_latex()
    assert f"<b>-{cell}</b>" in summary.as_html()
    assert not any(
        "*" in text for text in (summary.as_text(), summary.as_latex(), summary.as_html())
    )


def test_a_factor_has_a_column_for_each_level_in_a_table_of_specifications(panel):
    selection = ic.compare(["y ~ x", "y ~ x + g"], panel)
    summary = selection.summary(coefficients=["g", "x"], digits=6)
    assert summary.header[1:4] == ["g[T.b]", "g[T.c]", "x"]
    expected = smf.ols("y ~ x + g", panel).fit().params["g[T.c]"]
    assert summary.rows[0][2] == ""
    assert float(summary.rows[1][2].split()[0]) == pytest.approx(expected, rel=1e-5)


def test_a_table_of_specifications(panel):
    formulas = {"short": "y ~ x", "long": "y ~ x + z"}
    summary = ic.compare(formulas, panel, cov_type="HC1").summary(coefficients=["x", "z"], digits=4)
    assert summary.header[1:3] == ["x", "z"]
    assert summary.rows[0][2] == ""
    for row, formula in zip(summary.rows, formulas.values(), strict=True):
        fit = refit(formula, panel).get_robustcov_results("HC1")
        assert row[1] == f"{fit.params[1]:#.4g} ({fit.bse[1]:#.4g})"
        assert all(row[1] in text for text in (str(summary), summary.as_html(), summary.as_latex()))
    assert "standard errors, which ignore the search: HC1" in summary.as_latex()


def test_the_glossary_stays_out_of_latex(curve):
    summary = ic.select_degree("y ~ poly(x, d)", curve).summary()
    assert "number of parameters" in summary.as_text()
    assert "number of parameters" not in summary.as_latex()
    assert "the candidate that this criterion prefers" in summary.as_latex()


def test_a_path_that_is_cut_keeps_its_first_steps_and_its_end():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(400, 45))).add_prefix("x")
    data["y"] = data.sum(axis=1) + 9 * data.x7 + rng.normal(size=400)
    selection = ic.select_terms("y ~ .", data, method="forward", criterion="bic")
    summary = selection.summary(columns=["n_params"])
    assert [int(row[1]) for row in summary.rows] == [*range(1, 40), 46]
    labels = [label.get_text() for label in selection.plot().axes[0].get_yticklabels()]
    assert labels[:2] == [row[0] for row in summary.rows[:2]] == ["start", "+ x7"]
