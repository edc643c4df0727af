"""Looks at the charts of the report's page in Chromium."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

from page_support import LAPTOP, PHONE, drawn
from record_support import texts
from report_support import MARKUP, STUDIES, pdf_text

pytestmark = pytest.mark.slow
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


AXES = """plot => Object.fromEntries(["x", "y"].map(axis => {
  const texts = kind => [...plot.querySelectorAll(kind)]
    .filter(text => text.getBoundingClientRect().width).map(text => text.textContent);
  return [axis, {title: texts(`.${axis}title`).join(""), ticks: texts(`.${axis}tick text`)}];
}))"""


@pytest.mark.parametrize("name", [*STUDIES, "searched"])
def test_every_axis_has_its_title_and_its_ticks_at_each_width(opened, name):
    page, kinds = opened(name), set()
    # The later parts of a figure are drawn like its first.
    charts = page.locator(".chart").all()
    names = [chart.evaluate("chart => chart.parentElement.id") for chart in charts]
    for viewport in (LAPTOP, PHONE):
        page.set_viewport_size(viewport)
        for chart, figure in zip(charts, names, strict=True):
            if re.search(r"-[2-9]$", figure):
                continue
            page.wait_for_function(
                """chart => [...chart.querySelectorAll(".js-plotly-plot")].every(
                  plot => Math.abs(plot.layout.width - plot.clientWidth) <= 1)""",
                arg=drawn(chart).element_handle(),
            )
            assert chart.evaluate(BADLY_SHOWN_TEXTS) == [], figure
            for plot in chart.locator(".js-plotly-plot").all():
                kinds.add(plot.evaluate("plot => plot.data[0].type ?? 'lines'"))
                for axis, labels in plot.evaluate(AXES).items():
                    assert labels["title"], (figure, axis)
                    assert labels["ticks"], (figure, axis)
                    assert all(labels["ticks"]), (figure, axis)
        assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]
    assert kinds == {"lines", "heatmap", *["bar"] * (name == "searched")}


def test_the_plain_images_name_their_axes(opened, reported):
    page, folder = opened("small", unfolded=False), reported("small").folder
    for name, labels in {
        "latents-1": {"true", "estimated", "a", "b"},
        "t-sne": {"t-SNE 1", "t-SNE 2"},
    }.items():
        page.set_content((folder / f"figures/{name}.svg").read_text().partition("?>")[2])
        assert labels <= set(page.locator("text").all_text_contents())


def test_the_importances_have_their_settings_names(opened, reported):
    figure = drawn(opened("searched").locator("[data-figure=search-1]"))
    assert figure.locator(".js-plotly-plot").last.evaluate(AXES)["y"]["ticks"] == ["dropout", "lr"]
    printed = pdf_text(reported("searched").folder / "figures/search-1.pdf").split()
    assert {"dropout", "lr", "setting", "importance"} <= set(printed)


def test_pruned_trials_are_marked_in_the_charts_and_the_table(opened, reported):
    page, folder = opened("searched"), reported("searched").folder
    pruned = list(pd.read_csv(folder / "trials.csv").query("status == 'pruned'").trial)
    assert len(pruned) > 5
    rows = page.locator("[data-table$=trials-of-m] .blocks:visible tbody tr", has_text="pruned")
    assert [int(row.locator("th").inner_text()) for row in rows.all()] == pruned

    figure = drawn(page.locator("[data-figure=search-1]"))
    expect(figure.locator(".legend li").last).to_have_text("✖ pruned trial")
    expect(figure.locator("figcaption")).to_contain_text(f"on the axis: {len(pruned)} pruned.")
    crosses = figure.locator(".xy2 .point")
    expect(crosses).to_have_count(len(pruned))
    crosses.last.hover(force=True)
    expect(figure.locator(".hovertext")).to_contain_text(f"pruned trialtrial {pruned[-1]}")

    assert "pruned trial" in pdf_text(folder / "figures/search-1.pdf")
    page.set_content((folder / "figures/search-1.svg").read_text().partition("?>")[2])
    marks = page.locator("#axes_1 > [id^=line2d]").last.locator("use")
    expect(marks).to_have_count(len(pruned))


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_a_diverged_cell_of_a_heat_map_looks_like_no_result(opened, theme):
    page = opened("pairs", color_scheme=theme)
    figure = drawn(page.locator("[data-figure=heat-map-1]"))
    image = Image.open(io.BytesIO(figure.locator(".nsewdrag").screenshot())).convert("RGB")
    best, _, worst, diverged = (
        np.array(image.getpixel((int(x * image.width), int(y * image.height))))
        for y in (0.1, 0.6)
        for x in (0.1, 0.6)
    )
    assert best.mean() < 80
    assert diverged.min() == diverged.max() > 200
    assert abs(diverged - worst).max() > 20
    figure.locator(".point").hover(force=True)
    expect(figure.locator(".hovertext")).to_have_text("lr 10.0n_s 318 diverged")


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
