"""Image files and PIL images as detectors get them."""

import numpy as np
import pytest
from PIL import Image

import boxmeld as bm
from boxmeld.files import pictures
from boxmeld.inference.images import as_rgb, mirrored, size_of

GREY = np.linspace(0, 255, 40 * 60).reshape(40, 60).astype(np.uint8)


@pytest.mark.parametrize("kind", ["png", "tif", "webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_exif_orientation_counts_once(kind, orientation, turns, tmp_path):
    exif, path = Image.Exif(), tmp_path / f"a.{kind}"
    exif[0x0112] = orientation
    Image.fromarray(GREY).convert("RGB").save(path, exif=exif, lossless=True)
    upright = np.rot90(GREY, turns)
    with Image.open(path) as image:
        for given in (path, image, image):
            np.testing.assert_array_equal(as_rgb(given)[..., 0], upright)
    assert size_of(path) == upright.shape[::-1]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("16.png", GREY.astype(np.uint16) * 257),
        ("12.png", GREY.astype(np.uint16) * 16),
        ("8.tif", GREY.astype(np.int32)),
        ("16.tif", GREY.astype(np.int32) * 257),
        ("signed.tif", GREY.astype(np.int32) * 9000 - 1000),
        ("unit.tif", GREY / np.float32(255)),
        ("float.tif", GREY.astype(np.float32)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_deep_images_keep_their_contrast(name, values, tmp_path):
    Image.fromarray(values).save(tmp_path / name)
    np.testing.assert_allclose(as_rgb(tmp_path / name)[..., 1].astype(int), GREY, atol=1)


def test_a_corrupt_file_is_called_that(put, monkeypatch):
    monkeypatch.setattr(pytest.importorskip("ultralytics.utils.checks"), "check_requirements", None)
    with pytest.raises(bm.InputError, match=r"a\.jpg: cannot read this image"):
        as_rgb(put("a.jpg", "no image"))


def test_mirroring():
    image = np.random.default_rng(0).integers(256, size=(5, 37, 3), dtype=np.uint8)
    np.testing.assert_array_equal(mirrored(image), image[:, ::-1])


def test_linked_folders_are_searched_but_not_in_circles(put, tmp_path):
    put("elsewhere/b.jpg", "")
    root = put("images/a.jpg", "").parent
    for name, target in (("linked", tmp_path / "elsewhere"), ("self", root), ("up", tmp_path)):
        (root / name).symlink_to(target)
    assert list(pictures.find(root)) == ["a.jpg", "linked/b.jpg"]
