"""Helps to read the report's page in Chromium."""

from playwright.sync_api import expect

PHONE, LAPTOP = {"width": 390, "height": 844}, {"width": 1280, "height": 720}


def drawn(figure):
    figure.scroll_into_view_if_needed()
    expect(figure.locator(".main-svg").first).to_be_visible(timeout=30_000)
    return figure


def saved(page, place, name):
    with page.expect_download() as download:
        place.get_by_label(f"Save as {name}").click()
    return download.value.path().read_bytes()
