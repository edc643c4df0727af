"""Images of more than 8 bits keep their levels, under one range for the whole data set."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from image_support import BACKBONE, make_weights
from study.core.errors import SettingError
from study.datasets.images.kind import Images
from study.datasets.readers.pictures import decode, describe

LEVELS = np.arange(256).reshape(16, 16)
COLOURS = np.dstack([LEVELS, LEVELS.T, 255 - LEVELS])


def tiff(values, **options):
    tifffile.imwrite(content := io.BytesIO(), values, **options)
    return content.getvalue()


def ppm(values):
    return b"P%d 16 16 65535\n" % (3 + values.ndim) + values.astype(">u2").tobytes()


@pytest.mark.parametrize(
    ("save", "levels", "dtype", "low", "step"),
    [
        (tiff, LEVELS, "u2", 0, 1),
        (tiff, LEVELS, ">u2", 0, 16),
        (tiff, LEVELS, "i2", -1024, 12),
        (tiff, LEVELS, "i1", -128, 1),
        (tiff, LEVELS, "u4", 0, 2**24),
        (tiff, LEVELS, "f4", 0, 1 / 256),
        (tiff, LEVELS, "f8", -0.5, 1 / 1024),
        (lambda x: tiff(x, photometric="rgb", compression="lzw"), COLOURS, "u2", 0, 16),
        (
            lambda x: tiff(np.moveaxis(x, 2, 0), photometric="rgb", planarconfig=2),
            COLOURS,
            "f4",
            0,
            1,
        ),
        (imagecodecs.png_encode, LEVELS, "u2", 0, 257),
        (imagecodecs.png_encode, COLOURS, "u2", 100, 4),
        (ppm, LEVELS, "u2", 0, 16),
        (ppm, COLOURS, "u2", 0, 16),
    ],
)
def test_every_range_keeps_all_its_levels(save, levels, dtype, low, step):
    content = bytes(save((low + step * levels).astype(dtype)))
    values = describe(content)[1]
    assert values == (low, low + 255 * step)
    expected = np.broadcast_to(np.atleast_3d(levels), (16, 16, 3))
    np.testing.assert_array_equal(decode(content, values), expected)


def test_values_outside_the_range_are_clipped_and_a_missing_one_is_black():
    content = tiff(np.array([[-5, np.nan, 5, 20]], "f4"))
    assert describe(content)[1] == (-5, 20)
    assert np.asarray(decode(content, (0, 10)))[0, :, 0].tolist() == [0, 0, 128, 255]


@pytest.fixture
def kind(tmp_path):
    """Each image of the class `bright` has four times the values of one of `dark`."""
    for i, domain in enumerate("ab"):
        for name, factor in {"dark": 1, "bright": 4}.items():
            (folder := tmp_path / "data" / domain / name).mkdir(parents=True)
            for j in range(3):
                values = np.roll(LEVELS, 3 * i + j).astype("u2") * factor
                (folder / f"{j}.tif").write_bytes(tiff(values))
    weights = make_weights(tmp_path / "w.safetensors")
    return Images(path=tmp_path / "data", target="b", backbone=BACKBONE, weights=weights, size=32)


def test_the_data_set_has_one_range_which_is_shown_and_in_the_run_ids(kind):
    files = kind.load()
    assert "0 becomes black and 1020 white" in files.notes[0] and not files.cautions
    given = kind.model_copy(update={"pixel_range": (0.0, 65535.0)})
    assert given.identity(wide := given.load()) != kind.identity(files)
    assert "keep under 16 levels" in wide.cautions[0]
    features = [own.gather(own.load(), False)["b"].x for own in (kind, given)]
    assert not np.allclose(*features)
    with pytest.raises(ValueError, match="from a lower value"):
        Images(path=kind.path, pixel_range=[5, 5])


def test_new_images_get_the_range_of_training(kind, tmp_path):
    target = kind.gather(kind.load(), False)["b"]
    dark = target.rows.index("b/dark/0.tif")
    new = kind.read_new(kind.path / "b/dark/0.tif", target.columns)
    np.testing.assert_array_equal(new.x[0], target.x[dark])
    Image.fromarray((np.roll(LEVELS, 3) / 4).round().astype("u1")).save(tmp_path / "8 bits.png")
    np.testing.assert_allclose(
        kind.read_new(tmp_path / "8 bits.png", target.columns).x, new.x, atol=1e-5
    )


def test_a_run_without_a_range_refuses_deeper_images(kind):
    target = kind.gather(kind.load(), False)["b"]
    with pytest.raises(SettingError, match="more than 8 bits, and the run was trained on 8"):
        kind.read_new(kind.path / "b/dark/0.tif", target.columns | {"pixel_range": []})


def test_fine_tuning_gets_the_range_too(kind):
    tuned = kind.model_copy(update={"finetune": True})
    assert tuned.build(tuned.gather(tuned.load(), False), 0).images.pixel_range == (0, 1020)


@pytest.mark.parametrize(
    ("shape", "options", "reason"),
    [((8, 8, 2), {"planarconfig": 1}, "it has 2 channels"), ((5, 8, 8), {}, "it is a stack of 5")],
)
def test_no_channel_or_page_is_lost_in_silence(kind, shape, options, reason):
    content = tiff(np.zeros(shape, "u2"), photometric="minisblack", **options)
    (kind.path / "a/dark/more.tif").write_bytes(content)
    with pytest.raises(SettingError, match=rf"more\.tif: {reason}"):
        kind.load()


@pytest.mark.parametrize("extra", ["unspecified", "unassalpha"])
def test_a_fourth_band_does_not_whiten_the_colours(extra):
    content = tiff(
        np.dstack([COLOURS, LEVELS + 1]).astype("u2"), photometric="rgb", extrasamples=[extra]
    )
    np.testing.assert_array_equal(decode(content, describe(content)[1]), COLOURS)


def test_a_domain_that_becomes_black_is_pointed_out(kind):
    for path in kind.path.glob("a/*/*.tif"):
        path.write_bytes(tiff(tifffile.imread(path) * 64))
    (caution,) = kind.load().cautions
    assert "most images of b keep under 16 levels" in caution
