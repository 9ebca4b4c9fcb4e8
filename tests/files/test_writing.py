import csv
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from pycocotools.coco import COCO

from boxmeld import BoxmeldWarning, files
from boxmeld.files import storage
from boxmeld.files.dataset.table import detections_of

ORDER = "label score x y w h"
OUTPUTS = {
    "a.json": {},
    "set.json.gz": {"format": "coco-dataset"},
    "a.csv": {},
    "a.tsv.gz": {},
    "kaggle.csv": {"fields": ORDER},
    "yolo": {},
}


def random_table(seed, count):
    chance = np.random.default_rng(seed)
    corners = chance.uniform(0, 300, (count, 2))
    return files.BoxTable(
        "random",
        detections_of(
            np.hstack([corners, corners + chance.uniform(3, 100, (count, 2))]).round(2),
            chance.random(count).round(5),
            chance.integers(0, 3, count),
            np.sort(chance.integers(0, 4, count)),
        ),
        [files.Entry(f"00{n}", f"00{n}.jpg", (640, 480)) for n in range(5)],
        [files.Entry(id) for id in (0, 7, 16777217)],
    )


@pytest.mark.parametrize("name", OUTPUTS)
@pytest.mark.parametrize(("seed", "count"), [(0, 0), (1, 1), (2, 30), (3, 200)])
def test_round_trip(name, seed, count, tmp_path, listed):
    table, options = random_table(seed, count), OUTPUTS[name]
    files.write(table, tmp_path / name, **options)
    files.write(table, tmp_path / "sizes.json", format="coco-dataset")
    back = files.read(tmp_path / name, fields=options.get("fields"), images=tmp_path / "sizes.json")
    assert listed(back.in_units(False, ""), 5) == listed(table, 5)
    assert name == "a.json" or len(back.images) == 5


def test_data_set_keeps_its_sections_and_opens_in_pycocotools(put, tmp_path):
    box = {"image_id": 3, "category_id": 9, "bbox": [1, 2, 30, 40], "iscrowd": 1}
    original = {
        "info": {"year": 2020},
        "images": [{"id": 3, "file_name": "a.jpg", "width": 50, "height": 60, "license": 2}],
        "categories": [{"id": 9, "name": "owl", "supercategory": "bird"}],
        "annotations": [box],
    }
    files.write(files.fuse([files.read(put("a.json", json.dumps(original)))]), tmp_path / "b.json")
    original["annotations"] = [{**box, "id": 1, "area": 1200, "score": 1}]
    assert COCO(tmp_path / "b.json").dataset == original


def test_csv_keeps_the_first_input_s_columns(put, tmp_path):
    first = put(
        "a.csv", "Note,XMin,XMax,YMin,YMax,ImageID,Conf\nmine,10,20,30,40,01,0.9\n,,,,,02,\n"
    )
    second = put("b.csv", "image,x,y,w,h,score\n01,10,30,10,10,0.5\n")
    files.write(files.fuse([files.read(first), files.read(second)]), tmp_path / "c.csv")
    assert (tmp_path / "c.csv").read_text().splitlines() == [
        "Note,XMin,XMax,YMin,YMax,ImageID,Conf",
        "mine,10.0,20.0,30.0,40.0,01,0.7",
        ",,,,,02,",
    ]


@pytest.mark.parametrize(
    "text", ["=1+1", "+A1", "-A1", "-2+cmd|a!A0", "-SUM(1)", "@SUM(A1)", "'=x", 'é, "a"\nb', "-3"]
)
def test_text_stays_text_in_a_spreadsheet(text, put, tmp_path, listed):
    box = {"image_id": text, "category_id": text, "bbox": [-1, 2, 30, 40], "score": 0.5}
    files.write(files.read(put("a.json", json.dumps([box]))), tmp_path / "b.csv")
    with open(tmp_path / "b.csv", encoding="utf-8", newline="") as stream:
        _, row = csv.reader(stream)
    assert row[:2] == [text if text[0] == "é" or text == "-3" else "'" + text] * 2
    assert [str(cell) for cell in listed(files.read(tmp_path / "b.csv"))[0][:2]] == [text] * 2


@pytest.mark.parametrize("text", ["-0Xyz_abc", "-1.5 10 -20 2e3", "-a-b_c.jpg", "+1 2"])
def test_what_cannot_run_gets_no_apostrophe(text, put, tmp_path):
    files.write(files.read(put("a.csv", f"image,x1,y1,x2,y2\n{text},1,2,3,4")), tmp_path / "b.csv")
    assert (tmp_path / "b.csv").read_text().splitlines()[1].startswith(text + ",")


def in_csv(put, *images):
    rows = "".join(f"{image},owl,.1,.1,.2,.2\n" for image in images)
    return files.read(put("in/a.csv", "image,label,x1,y1,x2,y2\n" + rows))


def test_an_image_id_stays_inside_the_folder(put, tmp_path, listed):
    files.write(in_csv(put, "../up.jpg", f"{tmp_path}/root", "..\\back"), tmp_path / "out")
    written = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.txt")}
    assert written == {"out/up.txt", "out/root.txt", "out/back.txt", "out/classes.txt"}
    assert listed(files.read(tmp_path / "out"))[0][1] == "owl"


@pytest.mark.parametrize("images", [["a/x.jpg", "b/x.jpg"], ["classes"], [".."], ["x" * 300]])
def test_images_that_cannot_have_a_file_each(images, put, tmp_path):
    with pytest.raises(ValueError, match=r"already taken|cannot be the name"):
        files.write(in_csv(put, *images), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_unusual_file_names(put, tmp_path):
    names = ["Screenshot at 9.41\u202fAM", "fotó"]
    files.write(in_csv(put, *names), tmp_path / "out")
    assert [image.name for image in files.read(tmp_path / "out").images] == names


def test_a_folder_is_replaced_only_if_nothing_is_lost(put, tmp_path):
    stale = put("out/a.txt", "stale")
    files.write(in_csv(put, "a"), stale.parent)
    assert stale.read_text() == "0 0.15 0.15 0.1 0.1 1.0\n"
    with pytest.raises(ValueError, match=r"would lose a\.txt"):
        files.write(in_csv(put, "b"), stale.parent)
    with pytest.raises(ValueError, match="in the way"):
        files.write(in_csv(put, "b"), put("plain", "mine"))
    assert {path.name for path in tmp_path.iterdir()} == {"in", "out", "plain"}


def test_an_interrupt_leaves_the_old_file(put):
    def interrupted(path):
        with storage.writing(path) as stream:
            stream.write(b"half")
            raise KeyboardInterrupt

    path = put("a.json", "old")
    with pytest.raises(KeyboardInterrupt):
        interrupted(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


@pytest.mark.skipif(os.name != "posix", reason="needs SIGTERM")
def test_sigterm_leaves_no_hidden_folder(put):
    path = put("a.json", "old")
    code = (
        "import os, sys, time; from boxmeld.files import storage\n"
        "with storage.writing(sys.argv[1]) as stream: os.kill(os.getpid(), 15); time.sleep(9)"
    )
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == -15
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_what_is_left_out_is_named_in_one_warning(put, tmp_path):
    box = {"image_id": 3, "category_id": 9, "bbox": [1, 2, 30, 40], "attributes": {"wet": True}}
    images = [{"id": 3, "file_name": "a.jpg", "width": 50, "height": 60, "license": 2}]
    annotations = [box, {**box, "iscrowd": 1}]
    content = {"info": {"year": 2020}, "images": images, "annotations": annotations}
    table = files.read(put("a.json", json.dumps(content)))
    with pytest.warns(BoxmeldWarning) as caught:
        files.write(table, tmp_path / "out")
    assert [str(warning.message).partition(": ")[2] for warning in caught] == [
        "attributes, 1 crowd region(s), info, license"
    ]
    files.write(table, tmp_path / "b.csv")
    back = files.read(tmp_path / "b.csv")
    assert (back.crowds.tolist(), back.fields["attributes"][0]) == ([0, 1], '{"wet": true}')


def test_normalised_boxes_need_sizes_for_coco(put, tmp_path):
    with pytest.raises(ValueError, match="images="):
        files.write(in_csv(put, "a"), tmp_path / "a.json")
