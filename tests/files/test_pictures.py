import weakref

import numpy as np
import pytest
from PIL import Image

import boxmeld as bm
from boxmeld import files


def drawn_at(sheet, panel, x, y):
    """Whether there is a line near (x, y) of a black 640 by 320 photograph in one row of panels."""
    left, top = 12 + panel * 652 + x, 38 + y
    return np.asarray(sheet)[top - 2 : top + 3, left - 2 : left + 3].max() > 100


def test_draw_shows_each_source_and_the_fusion(put, tmp_path):
    Image.new("RGB", (320, 160)).save(photo := tmp_path / "x.png")
    rows = "x.png,0,.9,50,50,150,100\nx.png,0,.1,200,50,250,100\ny.png,0,.9,10,10,20,140\n"
    upright = files.read(put("a.csv", "image,label,score,x1,y1,x2,y2\n" + rows))
    sheet = files.draw([upright, files.read(put("b/x.txt", "").parent)], photo)
    assert [drawn_at(sheet, panel, 300, 150) for panel in range(3)] == [True, False, True]
    assert not drawn_at(sheet, 0, 500, 150)
    assert not drawn_at(sheet, 0, 40, 150)
    with pytest.raises(ValueError, match="no source has the image 'z'"):
        files.draw([upright], photo, image_id="z")


def test_draw_finds_results_through_a_data_set_and_scales_to_a_thumbnail(put, tmp_path):
    Image.new("RGB", (64, 32)).save(photo := tmp_path / "x.png")
    image = '{"id": 5, "file_name": "x.png", "width": 640, "height": 320}'
    found = put("a.json", '[{"image_id": 5, "category_id": 1, "bbox": [100, 100, 200, 100]}]')
    sources = [files.read(found), files.read(put("b.json", f'{{"images": [{image}]}}'))]
    assert drawn_at(files.draw(sources, photo), 0, 300, 150)


def test_draw_rotated_boxes_and_annotators(put, tmp_path):
    Image.new("RGB", (640, 320)).save(photo := tmp_path / "x.png")
    diamond = files.read(put("x.txt", "0 .5 .25 .625 .5 .5 .75 .375 .5 .9"))
    sheet = files.draw([diamond], photo)
    assert drawn_at(sheet, 1, 360, 200)
    assert not drawn_at(sheet, 1, 400, 240)
    rows = "image,who,x1,y1,x2,y2\ny,R0,,,,\nx,R1,100,100,300,200\nx,R2,,,,\n"
    sheet = files.draw([files.read(put("a.csv", rows), source_column="who")], photo)
    assert [drawn_at(sheet, panel, 300, 150) for panel in range(3)] == [True, False, True]


def test_predict_skips_what_it_cannot_read_and_holds_few_images(put, tmp_path, listed):
    alive, most = [], []

    def detector(image):
        alive.append(weakref.ref(image))
        most.append(sum(ref() is not None for ref in alive))
        return bm.Detections([[1, 2, image.shape[1] - 1, 9]], [0.5], [1])

    ensemble = bm.Ensemble([detector], class_names=[["cat", "dog"]], batch_size=2)
    broken = put("images/sub/05.jpg", "not an image")
    for number in range(20):
        Image.new("RGB", (10 + number, 10)).save(tmp_path / f"images/{number:02}.png")
    errors = []
    table = files.predict(ensemble, tmp_path / "images", on_unreadable=errors.append)
    assert listed(table) == [(f"{n:02}.png", "dog", 0.5, 1, 2, 9 + n, 9) for n in range(20)]
    assert [str(error).split(":")[0] for error in errors] == [str(broken)]
    assert max(most) <= 4
    with pytest.raises(ValueError, match="cannot read this image"):
        files.predict(ensemble, tmp_path / "images")
