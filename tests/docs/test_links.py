"""The links of the README and the manual work in a clone, where nothing has been built."""

import re
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from doc_support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def anchors(page):
    """The anchors that GitHub gives to a page's headings."""
    parsed = tokens(page)
    for position, token in enumerate(parsed):
        if token.type == "heading_open":
            title = "".join(part.content for part in parsed[position + 1].children)
            yield re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")


def dead_links(page):
    parts = (part for token in tokens(page) for part in token.children or ())
    for link in filter(None, (part.attrGet("href") or part.attrGet("src") for part in parts)):
        address = urlsplit(link)
        if address.scheme:
            continue
        target = page.parent / unquote(address.path) if address.path else page
        anchor = unquote(address.fragment)
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert list(dead_links(page)) == []


def test_dead_links_are_found(tmp_path):
    (tmp_path / "other.md").write_text("# The `n_s`, again\n\n```sh\n# comment\n```\n")
    (page := tmp_path / "page.md").write_text(
        "[a](other.md#the-n_s-again) [b](other.md#comment) [c](#nowhere) `[d](code.md)`\n\n"
        "| x |\n| - |\n| ![e](gone.svg) |\n"
    )
    assert list(dead_links(page)) == ["other.md#comment", "#nowhere", "gone.svg"]
