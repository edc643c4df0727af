"""The results pages and their paper files in benchmarks/results agree."""

import re
import runpy

import pytest

from doc_support import ROOT, commands
from study.planning.paper_file import PaperDocument, read_paper

FOLDER = ROOT / "benchmarks" / "results"


def papers(page):
    files = FOLDER.glob(f"{page}*.yaml")
    return {file.stem: read_paper(PaperDocument.read(file, file.name)) for file in files}


@pytest.mark.parametrize("name", ["sweep", "identifiability", "adaptation", "benchmark", "latents"])
def test_a_page_has_the_commands_tables_and_figures_of_its_paper_files(name):
    page = ROOT / "docs" / f"{name}.md"
    text, tables = page.read_text("utf-8"), []
    for stem, paper in papers(name).items():
        assert paper.output == f"built/{stem}"
        for study in paper.studies:
            flags = [word for change in study.set for word in ("--set", change)]
            assert ["run", study.file, *flags] in commands(page)
        assert all(f"]({figure}.svg)" in text for figure in paper.figures)
        tables += paper.tables
    assert sorted(re.findall(r"<!-- table: (\S+) -->\n\n\|", text)) == sorted(tables)


def test_pasting_replaces_only_the_tables_that_were_built(tmp_path):
    paste = runpy.run_path(str(FOLDER / "renew.py"))["paste"]
    (built := tmp_path / "built").mkdir()
    (built / "b.md").write_text("| \\[new\\] |\n")
    (built / "curve.svg").write_text("<svg/>")
    text = "<!-- table: a -->\nkept\n<!-- end -->\n<!-- table: b -->\n{}\n<!-- end -->\nAfter.\n"
    (page := tmp_path / "page.md").write_text(text.format("old"))
    paste(built, page)
    assert page.read_text() == text.format("\n| \\[new\\] |\n")
    assert (tmp_path / "curve.svg").read_text() == "<svg/>"
