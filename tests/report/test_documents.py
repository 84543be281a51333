import csv
import html
import re
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import docx
import polars as pl
import pytest
from report import studies

import ruvcheck
from ruvcheck import report
from ruvcheck.app.comparison.judging import compare
from ruvcheck.core.records import Remark
from ruvcheck.report.documents import methods
from ruvcheck.report.documents.blocks import Figure, Heading, Paragraph, Table, printable
from ruvcheck.report.documents.compose import describe
from ruvcheck.report.documents.export import as_csv


@pytest.fixture(scope="module")
def written(marked_up, tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    report.write(marked_up, pdf=folder / "a.pdf", docx=folder / "a.docx", export=folder / "pieces")
    return folder


def on_paper(result, kind):
    return [block for block in describe(result).on_paper if isinstance(block, kind)]


def test_tables_hold_the_records_of_every_endpoint():
    result = studies.two_endpoints()
    tables = result.tables
    assert all(table.columns[0] == "endpoint" for table in tables.values())
    assert len(tables["observations"]) == 144 and tables["groups"].is_empty()
    assert "ratio_low" in tables["groups"]
    row = tables["strata"].row(
        by_predicate=pl.all_horizontal(
            pl.col("endpoint") == "2", pl.col("stratum") == 1, pl.col("weighting") == "subject"
        ),
        named=True,
    )
    summary = result.endpoint("2").strata[1].subject
    assert (row["mean"], row["ratio"], row["ratio_high"]) == (
        summary.mean,
        summary.ratio.estimate,
        summary.ratio.high,
    )
    assert result.endpoint("1").tables["strata"].equals(tables["strata"].filter(endpoint="1"))


def test_the_export_has_every_figure_and_table(marked_up, written):
    names = {f"{name}.{kind}" for name in marked_up.figures for kind in ("svg", "png")}
    assert {path.name for path in (written / "pieces").iterdir()} == names | {
        f"{n}.csv" for n in marked_up.tables
    }
    assert (written / "pieces" / "strata.png").read_bytes().startswith(b"\x89PNG")
    texts = {
        text for path in written.glob("pieces/*.svg") for text in ElementTree.parse(path).getroot().itertext()
    }
    assert {studies.COLUMN, *studies.LEVELS} <= texts


def test_spreadsheets_run_no_formula_and_keep_numbers(written):
    with (written / "pieces" / "subjects.csv").open(encoding="utf-8-sig", newline="") as file:
        subjects = {row["subject"] for row in csv.DictReader(file)}
    assert subjects == {"'=1+1" if name == "=1+1" else name for name in studies.IDS}
    table = pl.DataFrame({"text": ["+a", "-1-1", "@b", " =c", "\td", "-1.5e3", None], "number": -1.0})
    back = pl.read_csv(as_csv(table))
    assert back["text"].to_list() == ["'+a", "'-1-1", "'@b", "' =c", "'\td", "-1.5e3", None]
    assert back["number"].equals(table["number"])


def test_word_has_the_whole_report_as_text(marked_up, written):
    document = docx.Document(str(written / "a.docx"))
    assert len(document.inline_shapes) == len(on_paper(marked_up, Figure))
    assert [[[cell.text for cell in row.cells] for row in table.rows][1:] for table in document.tables] == [
        [[printable(cell.text) for cell in row] for row in table.rows] for table in on_paper(marked_up, Table)
    ]
    headings = [p.text for p in document.paragraphs if p.style.name.startswith("Heading")]
    assert headings == [heading.text for heading in on_paper(marked_up, Heading)]


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext, from poppler")
def test_the_pdf_keeps_text_as_text(marked_up, written):
    done = subprocess.run(["pdftotext", "-raw", written / "a.pdf", "-"], capture_output=True, check=True)
    text = "".join(done.stdout.decode().split())
    figures = [f"Figure {figure.number}. {figure.title}" for figure in on_paper(marked_up, Figure)]
    for wanted in [*studies.IDS[:5], *studies.LEVELS, studies.COLUMN, *figures]:
        assert "".join(wanted.split()) in text


def test_the_report_opens_with_the_verdict_its_figure_and_the_next_step(replayed):
    blocks = describe(replayed).on_paper
    assert blocks[0].text == replayed.endpoint().verdict and blocks[1].name == "strata"
    assert blocks[2] == Heading("What to try next")
    numbers = [figure.number for figure in on_paper(replayed, Figure)]
    assert numbers == list(range(1, len(numbers) + 1))


def test_shrinkage_stands_with_its_formula_and_only_for_individual_residuals():
    def text(**options):
        result = ruvcheck.diagnose(
            pl.DataFrame({"ID": [1, 1, 2, 2], "IWRES": [0.8, 0.8, -0.8, 0.8]}), **options
        )
        return " ".join(block.text for block in on_paper(result, Paragraph))

    assert "20% as an SD (1 − RMS), 36% as a variance (1 − RMS²)" in text()
    assert "Epsilon shrinkage" not in text(reference="unit")


def test_the_methods_are_those_of_the_reference_used(replayed):
    results = {name: studies.judged(studies.fit(), reference=name) for name in ("table", "bound", "unit")}
    results |= {"replay": replayed, "none": studies.awkward()["raw"]()}
    marks = {
        "replay": f"simulated {replayed.endpoint().replay.replicates} times",
        "table": "covariance",
        "bound": "only a variance above",
        "unit": "were not fitted to them",
        "none": "no target",
    }
    for name, result in results.items():
        text = methods.paragraph(result, result.endpoint())
        assert [reference for reference, mark in marks.items() if mark in text] == [name]
        assert ("false-alarm" in text) == (name != "none")


def test_the_page_stays_under_5_mb_at_a_million_rows(tmp_path):
    frame = studies.fit(100_000, 10).with_columns(
        DVID=pl.col("ID") % 3 + 1, ID=pl.format("STUDY-0001-SITE-001-{}", "ID")
    )
    studies.judged(frame).save(tmp_path / "a.html")
    assert (tmp_path / "a.html").stat().st_size < 5e6


def test_a_notebook_gets_finished_images_and_no_script(marked_up):
    runs = compare(studies.fit(extra_sd=0.08), studies.fit(), sd="W", names=studies.LEVELS[:2])
    for shown in (marked_up, marked_up.endpoint(), runs):
        text = shown._repr_html_()
        assert [source[:18] for source in re.findall('src="(.*?)"', text)] == ["data:image/svg+xml"]
        assert not re.search("<script|<b id|<b>&|https?:", text)
    assert runs.changes[0].message in html.unescape(runs._repr_html_())


def test_what_undermines_the_verdict_stands_under_it_once(misfit):
    scale = Remark(kind="residual_scale", message="IWRES is off scale.")
    endpoint = replace(misfit.endpoint(), cautions=(scale,), no_replay="a mixture", sharpen="a mixture")
    blocks = describe(replace(misfit, endpoints=(endpoint,))).blocks
    assert [title for title, _ in blocks[1].entries] == ["Residual scale", "No replay"]
    assert repr(blocks).count(scale.message) == repr(blocks).count("a mixture") == 1


def test_a_comparison_gives_a_shared_caution_once_and_no_change_where_there_is_none():
    frame = studies.fit(4, 2)
    runs = compare(frame, frame, frame, sd="W")
    shown = html.unescape(runs._repr_html_())
    assert {shown.count(caution.message) for caution in runs.results[0].cautions} == {1}
    assert "Every run" in shown and "What changed" not in shown
