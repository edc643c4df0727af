"""The figures on a run's page are small, self-contained SVG files, whatever the values are."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest

from study.core.colours import COLOURS
from study.core.samples import Sample
from study.store.sketches import curves_svg, latents_svg

pytestmark = pytest.mark.filterwarnings("error")


def elements(svg, tag):
    return ElementTree.fromstring(svg).findall(f".//{{*}}{tag}")


def texts(svg):
    return [element.text for element in elements(svg, "text")]


def dot_paths(svg):
    return [path for path in elements(svg, "path") if path.get("class") == "dots"]


def dots(svg):
    """Return the position of each dot. A coordinate that is not finite raises."""
    places = (place for path in dot_paths(svg) for place in re.findall("M(.*?)h0", path.get("d")))
    return [tuple(map(int, place.split())) for place in places]


def curve_of(values, name="loss"):
    return [{"step": 100 * i, "restart": 0, name: value} for i, value in enumerate(values, 1)]


def sample_of(estimated, with_truth):
    rows, count = estimated.shape
    domain = np.arange(rows) * 3 // rows
    if not with_truth:
        return Sample(estimated, domain, domain == 2)
    true = np.random.default_rng(0).normal(size=estimated.shape)
    return Sample(
        estimated, domain, domain == 2, true, *[tuple(f"z {i}" for i in range(count))] * 2
    )


def test_a_curve_shows_its_name_its_range_and_its_checkpoints():
    svg = curves_svg(curve_of([0.25, 0.5, 2.5]))
    assert set(texts(svg)) == {"loss", "step", "100", "300", "0.25", "2.5"}
    x, y = np.array(dots(svg)).T
    assert (np.diff(x) > 0).all()
    assert (np.diff(y) < 0).all()


@pytest.mark.parametrize(
    ("values", "heights"),
    [
        ([7, 7, 7], 1),
        ([0.5], 1),
        ([-1.7e308, 0, 1.7e308], 3),
        ([1e-300, 2e-300], 2),
        ([1, np.nan, np.inf, 2], 2),
        ([np.nan, -np.inf], 0),
    ],
    ids=["constant", "one point", "huge", "tiny", "partly finite", "never finite"],
)
def test_every_finite_value_lies_in_the_figure(values, heights):
    svg = curves_svg(curve_of(values))
    assert len(dots(svg)) == np.isfinite(values).sum()
    assert len({y for _, y in dots(svg)}) == heights
    assert all(0 <= x <= 260 and 0 <= y <= 220 for x, y in dots(svg))
    assert ("no finite values" in texts(svg)) == (heights == 0)


def test_a_curve_without_metrics_is_an_empty_figure():
    assert not dots(curves_svg([{"step": 1}]))


def test_a_name_stays_text_and_nothing_is_linked():
    name = '<script>é & "x"</script>'
    svg = curves_svg(curve_of([1, 2], name + "\0"))
    assert name + " " in texts(svg)
    assert not elements(svg, "script")
    assert b"href" not in svg
    assert re.findall(rb'https?:[^"]*', svg) == [b"http://www.w3.org/2000/svg"]


def test_a_large_sample_gives_a_small_figure_of_the_last_latents_and_every_domain():
    svg = latents_svg(sample_of(np.random.default_rng(1).normal(size=(500, 10)), with_truth=True))
    titles = [text for text in texts(svg) if text.startswith("estimated")]
    assert titles == [f"estimated z {i}" for i in range(2, 10)]
    assert {path.get("stroke") for path in dot_paths(svg)} == set(COLOURS[:3])
    assert len(svg) < 50_000


@pytest.mark.parametrize("with_truth", [False, True])
@pytest.mark.parametrize(
    ("values", "count"),
    [([1, 1, 1], 3), ([2], 1), ([-3e38, 3e38], 2), ([1, np.nan, np.inf, 2], 2), ([np.nan], 0)],
)
def test_degenerate_latents_are_drawn(values, count, with_truth):
    estimated = np.array(values, np.float32)[:, None]
    assert len(dots(latents_svg(sample_of(estimated, with_truth)))) == count


def test_no_two_domains_share_a_colour():
    sample = Sample(
        np.random.default_rng(0).normal(size=(60, 2)), np.arange(60), np.zeros(60, bool)
    )
    assert len({path.get("stroke") for path in dot_paths(latents_svg(sample))}) == 60
