"""Makes "Your own table" on the report's page, in Chromium."""

import csv
import io
import re

import pytest
from playwright.sync_api import expect

from page_support import LAPTOP, PHONE, drawn, saved
from record_support import texts
from report_support import pdf_text, typeset
from study import api
from study_analysis.formats.spreadsheet import table_csv

pytestmark = pytest.mark.slow
CHOICES = [
    ({}, {}),
    ({"lr": "not shown", "n_s": "not shown"}, {"rows": ["method"]}),
    ({"Selection": "last", "n_s": "in rows"}, {"select": "last", "rows": ["n_s"]}),
    (
        {"Selection": "oracle (reads the truth)", "n_s": "not shown"},
        {"select": "oracle", "rows": ["method"]},
    ),
    ({"lr": "in rows"}, {"select": "oracle", "rows": ["lr"]}),
    (
        {"Score": "Source accuracy (%)", "domains": "averaged", "n_s": "in columns"},
        {"select": "oracle", "metric": "source_accuracy", "rows": ["lr"], "columns": ["n_s"]},
    ),
]


def choose(explorer, choices):
    for name, option in choices.items():
        explorer.get_by_label(re.compile(f"^{name}")).first.select_option(label=option)


def rows_of(explorer):
    return explorer.locator("tbody tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )


@pytest.mark.parametrize("viewport", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_a_readers_own_table_is_the_one_that_the_command_makes(opened, reported, viewport):
    page = opened("diverged", viewport)
    explorer, store = page.locator("#explorer"), reported("diverged").folder.parents[1]
    for choices, arguments in CHOICES:
        choose(explorer, choices)
        table = api.table("diverged", **arguments, dir=store)
        assert rows_of(explorer) == texts(table)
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
    assert r"\label{tab:small:custom}" in (tmp_path / "own.tex").read_text()


def test_a_pair_of_domains_has_its_arrow(opened, reported):
    page = opened("pairs")
    explorer, store = page.locator("#explorer"), reported("pairs").folder.parents[1]
    pairs = ["A→D", "A→W", "D→A", "D→W", "W→A", "W→D"]
    headings = explorer.locator("thead th")
    assert sorted(headings.all_inner_texts()[3:-1]) == pairs
    assert saved(page, explorer, "CSV").decode() == table_csv(api.table("pairs", dir=store))
    choose(explorer, {"n_s": "in columns"})
    table = api.table("pairs", rows=["lr"], columns=["sources", "target", "n_s"], dir=store)
    assert "D→W, n_s 2" in table.header
    assert headings.all_inner_texts() == table.header


def test_copy_and_save_keep_the_readers_order_and_search(opened):
    page = opened("diverged", permissions=["clipboard-read", "clipboard-write"])
    explorer = page.locator("#explorer")
    choose(explorer, {"domains": "in rows"})
    explorer.locator("thead th").last.click()
    expect(explorer.locator("thead th").last).to_have_attribute("aria-sort", "ascending")
    _, *rows = csv.reader(io.StringIO(saved(page, explorer, "CSV").decode()))
    assert len(rows) == 30
    assert rows[:25] == rows_of(explorer)

    explorer.get_by_role("searchbox").fill("Source only")
    expect(explorer.locator("tbody tr")).to_have_count(3)
    explorer.locator("thead th").last.click()
    expect(explorer.locator("thead th").last).to_have_attribute("aria-sort", "descending")
    shown = rows_of(explorer)
    assert [row[1] for row in shown] == ["6", "4", "3"]
    explorer.get_by_label("Copy as CSV").click()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert list(csv.reader(io.StringIO(copied)))[1:] == shown
    for name in ("Markdown", "LaTeX"):
        means = re.findall(r"(\d+\.\d) (?:±|\$\\pm)", saved(page, explorer, name).decode())
        assert means == [row[-1].split()[0] for row in shown]
