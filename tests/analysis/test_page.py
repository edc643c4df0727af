"""Reads the report's page in Chromium: on a phone, on a laptop and on paper."""

import re
import shutil
from collections import Counter

import pytest
from playwright.sync_api import expect

from record_support import texts
from report_support import MARKUP, STUDIES, pdf_text, smallest_text, typeset
from study import api
from study_analysis.formats.spreadsheet import table_csv

pytestmark = pytest.mark.slow
PHONE, LAPTOP = {"width": 390, "height": 844}, {"width": 1280, "height": 720}

BADLY_SHOWN_TABLES = """isPhone =>
[...document.querySelectorAll("[data-table] .scroll")].filter(box => {
  if (!box.clientWidth) return false;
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
BADLY_SHOWN_TEXTS = """chart => {
  const edge = chart.getBoundingClientRect();
  const kinds = ".xtick text, .ytick text, [class$=title] text, .legend li";
  const texts = [...chart.querySelectorAll(kinds)]
    .map(text => [text.textContent, text.getBoundingClientRect()]);
  const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
  return texts.length < 4 ? ["too few"] : texts.filter(([text, box], i) => text && (
    box.left < edge.left - 1 || box.right > edge.right + 1
    || texts.slice(i + 1).some(([, other]) => meet(box, other))
  )).map(([text]) => text);
}"""


@pytest.fixture
def opened(browser, reported, tmp_path):
    """Opens a lone copy of a study's page, offline. Nothing may go wrong in it, or ask a host."""
    contexts, problems = [], []

    def open_page(name, viewport=LAPTOP, **options):
        contexts.append(browser.new_context(viewport=viewport, offline=True, **options))
        page = contexts[-1].new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error.message))
        page.on("request", lambda r: r.url.startswith("http") and problems.append(r.url))
        shutil.copy(reported(name).folder / "index.html", tmp_path)
        page.goto((tmp_path / "index.html").as_uri())
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert problems == []


def drawn(figure):
    figure.scroll_into_view_if_needed()
    expect(figure.locator(".main-svg").first).to_be_visible(timeout=30_000)
    return figure


def saved(page, place, name):
    with page.expect_download() as download:
        place.get_by_label(f"Save as {name}").click()
    return download.value.path().read_bytes()


@pytest.mark.parametrize("name", STUDIES)
def test_everything_can_be_read_at_each_width_and_on_paper(opened, reported, tmp_path, name):
    page = opened(name)
    for viewport in (LAPTOP, PHONE):
        page.set_viewport_size(viewport)
        page.evaluate("scrollTo(0, 0)")
        for line in ("rotated_digits; domains", "The last domain", "3 seeds", "no target label"):
            expect(page.locator(".overview dd", has_text=line)).to_be_in_viewport(ratio=1)
        expect(page.locator(".findings li").first).to_be_in_viewport(ratio=1)
        assert page.evaluate(BADLY_SHOWN_TABLES, viewport is PHONE) == []
        for figure in ("by-domains", "heat-map-1", "curves", "confusions", "selection-scores"):
            chart = drawn(page.locator(f"[data-figure={figure}]")).locator(".chart")
            page.wait_for_function(
                "chart => chart.querySelector('.main-svg').clientWidth <= chart.clientWidth",
                arg=chart.element_handle(),
            )
            assert chart.evaluate(BADLY_SHOWN_TEXTS) == [], figure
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


def test_findings_come_largest_first(reported):
    first, second, third, *_ = reported("small").findings
    assert first.startswith("Raising alpha_2 from 0.001 to 0.1 costs iMSDA")
    assert second.startswith("Against Source only")
    assert third.startswith("Raising n_s from 2 to 16 costs")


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


def test_a_point_tells_its_value_and_a_label_stays_text(opened, reported):
    page = opened("small")
    figure = drawn(page.locator("[data-figure=by-domains]"))
    row = texts(reported("small").tables[0])[1]
    figure.locator(".trace:has(.point)").nth(1).locator(".point").last.hover(force=True)
    expect(figure.locator(".hovertext")).to_have_text(f"{MARKUP}domains 6{row[-1]}")
    expect(figure.locator(".legend li").nth(1)).to_contain_text(MARKUP)
    expect(page.locator("tbody a").nth(1)).to_have_text(MARKUP)
    assert page.locator("main b").count() == 0


def test_the_dark_theme_reaches_the_charts_and_not_the_paper(opened):
    page = opened("small", color_scheme="dark")
    tick = drawn(page.locator("[data-figure=curves]")).locator(".xtick text").first
    expect(page.locator("body")).to_have_css("background-color", "rgb(21, 24, 27)")
    expect(tick).to_have_css("fill", "rgb(230, 233, 236)")
    page.emulate_media(media="print")
    expect(page.locator("body")).to_have_css("color", "rgb(28, 32, 36)")


CHOICES = [
    ({}, {}),
    ({"Selection": "last", "lr": "averaged"}, {"select": "last", "rows": ["n_s"]}),
    (
        {"Selection": "oracle (reads the truth)", "n_s": "averaged", "lr": "in rows"},
        {"select": "oracle", "rows": ["lr"]},
    ),
    (
        {"Score": "Source accuracy (%)", "domains": "averaged", "n_s": "in columns"},
        {"select": "oracle", "metric": "source_accuracy", "rows": ["lr"], "columns": ["n_s"]},
    ),
]


@pytest.mark.parametrize("viewport", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_a_readers_own_table_is_the_one_that_the_command_makes(opened, reported, viewport):
    page = opened("diverged", viewport)
    explorer, store = page.locator("#explorer"), reported("diverged").folder.parents[1]
    for choices, arguments in CHOICES:
        for name, option in choices.items():
            explorer.get_by_label(re.compile(f"^{name}")).first.select_option(label=option)
        table = api.table("diverged", **arguments, dir=store)
        rows = explorer.locator("tbody tr").evaluate_all(
            "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
        )
        assert rows == texts(table)
        expect(explorer.locator(".caption")).to_contain_text(table.caption)
        assert explorer.locator(".notes").is_visible() == (arguments.get("select") == "oracle")
    assert saved(page, explorer, "CSV").decode() == table_csv(table)
    measured = sum(bool(entry.by_seed) for row in table.rows for entry in row.entries)
    expect(drawn(explorer.locator(".chart")).locator(".point")).to_have_count(measured)


def test_a_readers_own_table_sorts_and_goes_into_a_paper(opened, tmp_path):
    page = opened("small")
    explorer = page.locator("#explorer")
    explorer.locator("thead th", has_text="domains 6").click()
    last_column = explorer.locator("tbody td:last-child")
    expect(last_column.first).to_have_text(re.compile(r"^1\d\.|^2\d\."))
    assert (entries := last_column.all_inner_texts()) == sorted(entries)
    assert "'=1+1" in saved(page, explorer, "CSV").decode()
    assert r"| =1+1 \<b\>x\</b\>" in saved(page, explorer, "Markdown").decode()
    (tmp_path / "own.tex").write_bytes(saved(page, explorer, "LaTeX"))
    printed = pdf_text(typeset(tmp_path, [tmp_path / "own.tex"]))
    assert all(entry.split()[0] in printed for entry in entries)
    assert "5%" in printed
