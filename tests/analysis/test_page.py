"""Reads the report's page in Chromium: on a phone, on a laptop and on paper."""

import re
from collections import Counter

import pytest
from playwright.sync_api import expect

from page_support import LAPTOP, PHONE, saved
from report_support import STUDIES, pdf_text, smallest_text

pytestmark = pytest.mark.slow

BADLY_SHOWN_TABLES = """isPhone =>
[...document.querySelectorAll("[data-table] .scroll")].filter(box => {
  if (!box.checkVisibility()) return false;
  if (!isPhone) return box.scrollWidth > box.clientWidth + 1;
  const isCut = box.scrollWidth > box.clientWidth + 1, edge = box.getBoundingClientRect();
  const row = box.querySelector("tbody tr");
  box.scrollLeft = box.scrollWidth;
  const name = row.firstChild.getBoundingClientRect();
  const room = edge.right - name.right;
  const allFit = [...row.querySelectorAll("td")].every(cell => cell.offsetWidth <= room + 1);
  return !allFit || Math.abs(name.left - edge.left) > 1
    || isCut !== box.classList.contains("is-cut");
}).map(box => box.closest("article").dataset.table)"""


def names_of(page, kind):
    """The names of the tables or the figures that can be seen."""
    return page.locator(f"[data-{kind}]:visible").evaluate_all(
        f"all => all.map(each => each.dataset.{kind})"
    )


@pytest.mark.parametrize("viewport", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_the_page_opens_with_the_leader_the_warnings_the_main_table_and_the_curves(
    opened, reported, viewport
):
    page, report = opened("diverged", viewport, unfolded=False), reported("diverged")
    lead = page.locator(".findings")
    expect(lead).to_be_in_viewport(ratio=1)
    expect(lead.locator("p").first).to_have_text(report.findings[-1])
    expect(lead.locator("b")).to_contain_text("leads in 3 of 3 columns, by ")
    expect(lead).to_contain_text(re.compile("Brackets .* 95% interval.* is open: these seeds"))
    expect(page.locator("#notes")).to_contain_text("Every run of Fragile diverges at domains 4")
    expect(page.locator("#notes")).to_be_in_viewport(ratio=1)
    assert names_of(page, "table") == ["02-target-accuracy-of-each-method"]
    assert names_of(page, "figure") == ["by-domains", "by-lr", "by-n_s", "curves"]
    expect(page.locator("main tbody tr").first).to_be_in_viewport()

    markdown = (report.folder / "report.md").read_text()
    assert markdown.split("\n\n")[2].startswith(f"**{lead.locator('b').inner_text()}**")
    headings = re.findall("^## (.*)", markdown, re.MULTILINE)
    folds = page.locator("summary h2").all_inner_texts()
    assert [*headings, "Your own table"] == ["Results of each method", "Curves", *folds]


def test_a_short_table_of_every_cell_is_the_main_one(opened):
    assert names_of(opened("small", unfolded=False), "table") == ["01-target-accuracy"]


def test_links_and_searching_open_a_fold(opened):
    page = opened("small", PHONE, unfolded=False)
    address = page.url
    for end, wanted in {
        "differences": "[data-table$=minus-source-only] .is-cut",
        "figure-heat-map-1": "[data-figure=heat-map-1] .heatmaplayer image",
        # This is how a browser shows the text that its reader has searched for.
        ":~:text=Training%20steps": "#what-was-run li",
    }.items():
        expect(page.locator(wanted).first).to_be_hidden()
        page.goto("about:blank")
        page.goto(f"{address}#{end}")
        expect(page.locator(wanted).first).to_be_in_viewport(timeout=30_000)
        expect(page.locator("details[open]")).to_have_count(1)


@pytest.mark.parametrize("name", STUDIES)
def test_every_table_can_be_read_at_each_width_and_on_paper(opened, reported, tmp_path, name):
    page = opened(name)
    expect(page.get_by_role("button", name="Close all")).to_be_visible()
    for viewport in (LAPTOP, PHONE):
        page.set_viewport_size(viewport)
        page.wait_for_function(
            f"isPhone => !({BADLY_SHOWN_TABLES})(isPhone).length", arg=viewport is PHONE
        )
        assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]

    page.pdf(path=(pdf := tmp_path / "page.pdf"), format="A4")
    number = r"\d+\.\d"
    printed = Counter(re.findall(number, pdf_text(pdf)))
    tables = reported(name).folder.glob("tables/*.csv")
    in_tables = Counter(re.findall(number, " ".join(path.read_text() for path in tables)))
    assert in_tables.total() > 100
    assert not in_tables - printed
    # Chromium shrinks a page that is too wide.
    assert smallest_text(pdf) >= 6.9


def test_only_the_open_parts_are_printed_and_the_paper_says_so(opened, tmp_path):
    page = opened("small", unfolded=False)
    page.get_by_text("What was run").click()
    page.pdf(path=(pdf := tmp_path / "page.pdf"), format="A4")
    printed = pdf_text(pdf)
    for text in ("leads in", "Budget: 3 methods", "Differences", "Only the parts that are open"):
        assert text in printed
    assert "minus Source only" not in printed


def test_a_ten_row_table_is_printed_on_one_page_with_its_title(opened, tmp_path):
    page, pdf = opened("diverged", unfolded=False), tmp_path / "page.pdf"
    page.get_by_text("Results of every cell").click()
    expect(page.locator("details[open] tbody tr:visible")).to_have_count(10)
    page.add_style_tag(content="body > header, main > :not(#more) { display: none }")
    pages = []
    for above in range(120, 240, 30):
        page.add_style_tag(content=f"main {{ padding-top: {above}mm }}")
        page.pdf(path=pdf, format="A4")
        sheets = pdf_text(pdf).split("\f")
        (sheet,) = (text for text in sheets if re.search(r"\d ± \d", text))
        assert "Target accuracy (%)" in sheet
        assert len(re.findall("^(Source only|Fragile|iMSDA) ", sheet, re.MULTILINE)) == 10
        pages.append(sheets.index(sheet))
    assert set(pages) == {0, 1}


def test_tables_and_figures_can_be_taken_out(opened, reported):
    page = opened("small", permissions=["clipboard-read", "clipboard-write"])
    folder, table = reported("small").folder, page.locator("[data-table]").first
    for name, ending in (("LaTeX", "tex"), ("CSV", "csv")):
        stored = (folder / f"tables/01-target-accuracy.{ending}").read_bytes()
        assert saved(page, table, name) == stored
        table.get_by_label(f"Copy as {name}").click()
        assert page.evaluate("navigator.clipboard.readText()") == stored.decode()
    assert "| **62." in (markdown := saved(page, table, "Markdown").decode())
    assert markdown in (folder / "report.md").read_text()
    for ending in ("pdf", "svg"):
        content = saved(page, page.locator("[data-figure=curves]"), ending.upper())
        assert content == (folder / f"figures/curves.{ending}").read_bytes()
    assert page.locator("article .buttons").count() == 1 + len([*folder.glob("tables/*.tex")])
