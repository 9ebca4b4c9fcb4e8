"""`Ensemble(tiles=...)` and `tune(tiles=...)`, on a model that finds red rectangles."""

import pickle
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import boxmeld as bm
from boxmeld import files

BOXES = [[30, 30, 230, 130], [250, 20, 270, 40], [272, 20, 292, 40], [60, 170, 130, 200]]


def painted(boxes=BOXES, size=(330, 260)):
    image = np.zeros((*size[::-1], 3), np.uint8)
    for x1, y1, x2, y2 in boxes:
        image[y1:y2, x1:x2, 0] = 255
    return image


def find_red(image):
    red = image[..., 0] > 127
    above, before = np.pad(red, ((1, 0), (0, 0)))[:-1], np.pad(red, ((0, 0), (1, 0)))[:, :-1]
    boxes = [
        [x, y, x + np.append(red[y, x:], 0).argmin(), y + np.append(red[y:, x], 0).argmin()]
        for y, x in np.argwhere(red & ~above & ~before)
    ]
    return bm.Detections(boxes, [0.8] * len(boxes))


def boxes_of(found):
    return sorted(found.boxes.round(2).tolist())


@pytest.mark.parametrize("tiles", [100, bm.Tiles(100, whole=False), bm.Tiles(64, 0.5)])
@pytest.mark.parametrize(("models", "flip", "batch_size"), [(1, False, 1), (2, True, 5)])
def test_objects_come_out_whole(tiles, models, flip, batch_size):
    ensemble = bm.Ensemble([find_red] * models, flip=flip, tiles=tiles, batch_size=batch_size)
    found, nothing = ensemble([painted(), painted([])])
    assert boxes_of(found) == sorted(BOXES)
    np.testing.assert_allclose(found.scores, 0.8, rtol=1e-6)
    assert len(nothing) == 0


def test_an_image_smaller_than_a_tile_gives_the_untiled_result():
    (tiled,), (plain,) = (
        bm.Ensemble([find_red], flip=True, tiles=tiles)([painted()]) for tiles in (640, None)
    )
    assert (tiled.boxes.tolist(), tiled.scores.tolist()) == (
        plain.boxes.tolist(),
        plain.scores.tolist(),
    )


def test_the_limit_grows_with_the_tiles_and_is_never_silent():
    dots = [[x, y, x + 3, y + 3] for x in range(1, 320, 8) for y in range(1, 250, 8)]
    image = painted(dots)
    assert len(bm.Ensemble([find_red], tiles=100)([image])[0]) == len(dots) > 300
    assert len(bm.Ensemble([find_red], tiles=100, max_detections=7)([image])[0]) == 7
    with pytest.warns(bm.BoxmeldWarning, match="kept the best 900 of 1,280"):
        bm.Ensemble([find_red], tiles=300)([image])


def test_a_huge_image_is_read_a_window_at_a_time():
    class Slide:
        shape, largest = (4200, 4500, 3), 0

        def __getitem__(self, window):
            (top, bottom), (left, right) = ((own.start, own.stop) for own in window)
            self.largest = max(self.largest, bottom - top, right - left)
            box = np.maximum(np.subtract([900, 1200, 3900, 3000], [left, top] * 2), 0)
            return painted([box], (right - left, bottom - top))

    slide = Slide()
    (found,) = bm.Ensemble([find_red], tiles=1000)([slide])
    assert boxes_of(found) == [[900, 1200, 3900, 3000]]
    assert slide.largest <= 1024


def test_paths_memory_maps_and_grey(tmp_path, monkeypatch):
    Image.fromarray(painted()).save(tmp_path / "a.png")
    np.save(tmp_path / "a.npy", painted())
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    images = [tmp_path / "a.png", np.load(tmp_path / "a.npy", "r"), painted()[..., 0]]
    for found in bm.Ensemble([find_red], tiles=100)(images):
        assert boxes_of(found) == sorted(BOXES)
    assert Image.MAX_IMAGE_PIXELS == 1000


def test_a_file_past_the_limit_is_refused_from_its_header(tmp_path):
    Image.new("RGB", (1, 1)).save(path := tmp_path / "huge.png")
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 40_000, 40_000) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(bm.InputError, match="1,073,741,824"):
        bm.Ensemble([find_red], tiles=640)([path])


@pytest.mark.parametrize("tiles", [0, 0.5, "640", True])
def test_bad_tiles(tiles):
    with pytest.raises(bm.BoxmeldError, match="tile"):
        bm.Ensemble([find_red], tiles=tiles)


def test_tuning_on_tiles(tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "images").mkdir()
    rows = ["image,x1,y1,x2,y2"]
    for number in range(30):
        boxes = BOXES + rng.integers(25, size=(1, 2))[:, [0, 1, 0, 1]]
        Image.fromarray(painted(boxes)).save(tmp_path / f"images/{number}.png")
        rows += [f"{number}.png," + ",".join(map(str, box)) for box in boxes]
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    tuning = bm.tune(
        [find_red], tmp_path / "labels.csv", source=tmp_path / "images", tiles=100, trials=3
    )
    assert min(entrant.accuracy.mAP for entrant in tuning.entrants.values()) > 99
    for entrant in tuning.entrants.values():
        method = pickle.loads(pickle.dumps(entrant.method))
        assert bm.Method.from_dict(method.to_dict()).tuned_on.tiles == bm.Tiles(100)
        ensemble = bm.Ensemble([find_red], method)
        assert (ensemble.tiles, len(ensemble([painted()])[0])) == (bm.Tiles(100), len(BOXES))
    files.write(tuning.candidates[0], tmp_path / "saved.json")
    assert (
        bm.tune(tmp_path / "saved.json", tmp_path / "labels.csv", trials=3).method == tuning.method
    )
    with pytest.raises(bm.InputError, match="leave tiles"):
        bm.Ensemble([find_red], tuning.method, tiles=200)


def test_the_grid_is_drawn_at_full_size(tmp_path):
    Image.new("RGB", (1500, 900)).save(path := tmp_path / "a.png")
    (tmp_path / "a.csv").write_text("image,x1,y1,x2,y2,score\na.png,10,10,50,50,0.9\n")
    plain, tiled = (
        np.array(files.draw([files.read(tmp_path / "a.csv")], path, tiles=tiles, full_size=True))
        for tiles in (None, 640)
    )
    assert plain.shape == tiled.shape
    assert max(plain.shape[0] / 900, plain.shape[1] / 1500) >= 2
    assert (plain != tiled).any(2).sum(0).max() > 400  # a line from top to bottom
